"""Shapes, strides and settings, for any array library. Sizes may be symbolic, so all of it is plain arithmetic."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from . import _core

Type = TypeVar("Type")
Sizes = int | Sequence[int]
FormOf = tuple[Type, tuple[int, ...], tuple[int, ...]]
"""A tensor without its data: type, shape and strides."""

CAUSAL = {None: _core.NOT_CAUSAL, "first": _core.CAUSAL_FIRST, "last": _core.CAUSAL_LAST}


def dense(dtype: Type, shape: Sequence[int], channels_last: bool = False) -> FormOf[Type]:
    """The form without gaps that is row-major, or has axis 1 innermost."""
    stride, step = [0] * len(shape), 1
    for axis in (1, *range(len(shape) - 1, 1, -1), 0) if channels_last else reversed(range(len(shape))):
        stride[axis] = step
        step = step * max(shape[axis], 1)
    return dtype, tuple(shape), tuple(stride)


def is_channels_last(tensor: FormOf[Any]) -> bool:
    """Whether the strides rise in channels-last order, gaps or not. A tie goes to channels-first, as in PyTorch."""
    _, shape, stride = tensor
    covered = stride[1]
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if stride[axis] < covered:
            return False
        covered = stride[axis] * shape[axis]
    return True if 0 < stride[1] < covered <= stride[0] else False  # noqa: SIM210 (a symbolic truth is no bool)


def rows_like(like: FormOf[Any], dtype: Type, width: int) -> FormOf[Type]:
    """The form without gaps of (batch, heads, rows, width), with the heads inside the rows if `like` has them so."""
    _, shape, stride = like
    if len(shape) != 4:
        return dense(dtype, shape)  # kiln has a sentence for that
    batch, heads, rows, _ = shape
    if not 0 < stride[1] < stride[2]:
        return dense(dtype, (batch, heads, rows, width))
    outer, row, head, column = dense(dtype, (batch, rows, heads, width))[2]
    return dtype, (batch, heads, rows, width), (outer, head, row, column)


def causal_of(name: str | None) -> int:
    if name not in CAUSAL:
        raise ValueError(f'attention: causal is {name!r}, but must be "first", "last" or None')
    return CAUSAL[name]


def per_axis(name: str, value: Any, axes: int, least: int) -> tuple[int, ...]:
    """One number for each axis. `name` starts the sentence of an error."""
    values = tuple(map(operator.index, value if isinstance(value, tuple | list) else (value,)))
    if len(values) not in (1, axes):
        raise ValueError(f"{name} is {value}, but must be one number or {axes}")
    if min(values) < least:
        raise ValueError(f"{name} is {value}, but must be at least {least}")
    return values * (axes // len(values))


class Geometry(NamedTuple):
    """The settings of a kiln_conv."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    pad: tuple[int, ...]
    pad_extra: tuple[int, ...] = ()
    output_pad: tuple[int, ...] = ()
    groups: int = 1
    transposed: int = 0


def _named_padding(name: str, taps: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """The padding of both ends together, for each axis."""
    if name == "valid":
        return [0] * len(stride)
    if name != "same":
        raise ValueError(f'conv: padding is "{name}", but the only names are "same" and "valid"')
    if max(stride) > 1:
        raise ValueError(f'conv: padding="same" needs a stride of 1, but it is {stride}')
    return [max(operator.index(size) - 1, 0) * step for size, step in zip(taps, dilation, strict=True)]


def geometry_of(
    taps: Sequence[int],
    transposed: bool,
    stride: Sizes,
    padding: Sizes | str,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Geometry:
    """From the arguments as PyTorch takes them."""
    axes = len(taps)
    stride, dilation = per_axis("conv: stride", stride, axes, 1), per_axis("conv: dilation", dilation, axes, 1)
    if isinstance(padding, str) and not transposed:
        totals = _named_padding(padding, taps, stride, dilation)
    else:
        totals = [2 * pad for pad in per_axis("conv: padding", padding, axes, 0)]
    return Geometry(
        stride,
        dilation,
        pad=tuple(total // 2 for total in totals),
        pad_extra=tuple(total % 2 for total in totals),
        output_pad=per_axis("conv: output_padding", output_padding, axes, 0),
        groups=per_axis("conv: groups", groups, 1, 1)[0],
        transposed=int(transposed),
    )


def conv_shape(x: Sequence[int], w: Sequence[int], g: Geometry) -> tuple[int, ...]:
    """The shape of y. Where a size makes no sense it is 0, and planning then says what is wrong."""
    shape = [x[0], w[1] * g.groups if g.transposed else w[0]]
    for i, stride in enumerate(g.stride):
        overhang = (w[i + 2] - 1) * g.dilation[i] - 2 * g.pad[i] - (g.pad_extra[i] if g.pad_extra else 0)
        if g.transposed:
            size = (x[i + 2] - 1) * stride + overhang + 1 + (g.output_pad[i] if g.output_pad else 0)
        else:
            size = (x[i + 2] - overhang - 1) // stride + 1
        shape.append(size if size > 0 else 0)
    return tuple(shape)
