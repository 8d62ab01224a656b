"""Convolution.

The sum of y * conv(x, w) is linear in each of x, w and y, and the three passes are its three derivatives: each makes
one of those tensors from the other two. So the gradient of any pass is another pass, to any order.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from ._bias import bias_gradient
from ._operation import Form, Operation, autocast, cached, dense, describe, empty, form, is_recorded

Sizes = int | Sequence[int]

X, W, Y = range(3)
# By the tensor that a pass makes: its op, and the names of its result and of its two operands.
_PASSES = {
    X: (_core.CONV_BACKWARD_DATA, "dx", "w", "dy"),
    W: (_core.CONV_BACKWARD_WEIGHTS, "dw", "x", "dy"),
    Y: (_core.CONV_FORWARD, "y", "x", "w"),
}


class Geometry(NamedTuple):
    """The settings of a kiln_conv."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    pad: tuple[int, ...]
    pad_extra: tuple[int, ...] = ()
    output_pad: tuple[int, ...] = ()
    groups: int = 1
    transposed: int = 0


def _is_channels_last(tensor: Form) -> bool:
    """Whether the strides rise in channels-last order, gaps or not. A tie goes to channels-first, as in PyTorch."""
    _, shape, stride = tensor
    covered = stride[1]
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if stride[axis] < covered:
            return False
        covered = stride[axis] * shape[axis]
    return 0 < stride[1] < covered <= stride[0]


def output_shape(x: Form, w: Form, geometry: Geometry) -> list[int]:
    problem = _core.Problem(_core.CONV_FORWARD, x=describe(x), w=describe(w), **geometry._asdict())
    return _core.conv_output_shape(problem)


@cached
def _operation(target: int, like: Form, a: Form, b: Form, bias: Form | None, g: Geometry) -> tuple[Operation, Form]:
    result = dense(like[0], like[1], _is_channels_last(like))
    forms = [a, b]
    forms.insert(target, result)
    x, w, y = map(describe, forms)
    problem = _core.Problem(_PASSES[target][0], x=x, w=w, y=y, bias=describe(bias), **g._asdict())
    precision = torch.backends.cudnn.conv if a[0] == torch.float32 else None  # type: ignore[attr-defined]
    return Operation(problem, precision), result


def _compute(a: Tensor, b: Tensor, bias: Tensor | None, target: int, like: Form, geometry: Geometry) -> Tensor:
    operation, result_form = _operation(target, like, form(a), form(b), None if bias is None else form(bias), geometry)
    device = a.device
    result = empty(result_form, device)
    _, result_name, a_name, b_name = _PASSES[target]
    operation.run(device, {a_name: a, b_name: b, "bias": bias, result_name: result})
    return result


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, settings: tuple[int, Form, Geometry]) -> Tensor:
        needs_a, needs_b = ctx.needs_input_grad[:2]
        ctx.save_for_backward(a if needs_b else None, b if needs_a else None)
        ctx.facts = settings, form(a), form(b), None if bias is None else bias.dtype
        return _compute(a, b, bias, *settings)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (target, _, geometry), a_form, b_form, bias_type = ctx.facts
        needs_a, needs_b, needs_bias, _ = ctx.needs_input_grad
        tensors = list(ctx.saved_tensors)
        tensors.insert(target, gradient)

        def derive(slot: int, like: Form) -> Tensor:
            first, second = tensors[:slot] + tensors[slot + 1 :]
            return run_pass(first, second, None, slot, like, geometry)

        return (
            derive(W if target == X else X, a_form) if needs_a else None,
            derive(W if target == Y else Y, b_form) if needs_b else None,
            bias_gradient(gradient, bias_type) if needs_bias else None,
            None,
        )


def run_pass(a: Tensor, b: Tensor, bias: Tensor | None, target: int, like: Form, geometry: Geometry) -> Tensor:
    """Makes X, W or Y from the other two, given in that order. The result has the type, shape and layout of `like`."""
    if is_recorded(a, b, bias):
        result: Tensor = _Pass.apply(a, b, bias, (target, like, geometry))
        return result
    return _compute(a, b, bias, target, like, geometry)


# ---- torch.nn.functional's arguments ----


def _per_axis(name: str, value: Any, axes: int, least: int) -> tuple[int, ...]:
    values = tuple(map(operator.index, value if isinstance(value, tuple) else (value,)))
    if len(values) not in (1, axes):
        raise ValueError(f"conv: {name} is {value}, but must be one number or {axes}")
    if min(values) < least:
        raise ValueError(f"conv: {name} is {value}, but must be at least {least}")
    return values * (axes // len(values))


def _named_padding(name: str, taps: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """The padding of both ends together, for each axis."""
    if name == "valid":
        return [0] * len(stride)
    if name != "same":
        raise ValueError(f'conv: padding is "{name}", but the only names are "same" and "valid"')
    if max(stride) > 1:
        raise ValueError(f'conv: padding="same" needs a stride of 1, but it is {stride}')
    return [max(size - 1, 0) * step for size, step in zip(taps, dilation, strict=True)]


@cached
def _resolve(x: Form, w: Form, axes: int, transposed: bool, *settings: Any) -> tuple[Form, Geometry]:
    """The form of y and the geometry, for a call's arguments."""
    stride, padding, output_padding, dilation, groups = settings
    if len(x[1]) != axes + 2:
        raise ValueError(f"conv: the input has shape {list(x[1])}, but needs {axes + 2} axes, or {axes + 1} unbatched")
    if len(w[1]) != axes + 2:
        raise ValueError(f"conv: the weight has shape {list(w[1])}, but needs {axes + 2} axes")
    if not x[0].is_floating_point:
        raise NotImplementedError(f"conv: the input is {x[0]}, but must be of a floating-point type")
    stride, dilation = _per_axis("stride", stride, axes, 1), _per_axis("dilation", dilation, axes, 1)
    if isinstance(padding, str) and not transposed:
        totals = _named_padding(padding, w[1][2:], stride, dilation)
    else:
        totals = [2 * pad for pad in _per_axis("padding", padding, axes, 0)]
    geometry = Geometry(
        stride,
        dilation,
        pad=tuple(total // 2 for total in totals),
        pad_extra=tuple(total % 2 for total in totals),
        output_pad=_per_axis("output_padding", output_padding, axes, 0),
        groups=_per_axis("groups", groups, 1, 1)[0],
        transposed=int(transposed),
    )
    channels_last = axes > 1 and (_is_channels_last(x) or _is_channels_last(w))
    return dense(x[0], output_shape(x, w, geometry), channels_last), geometry


def _convolve(x: Tensor, w: Tensor, bias: Tensor | None, axes: int, transposed: bool, *settings: object) -> Tensor:
    if x.dim() == axes + 1:
        return _convolve(x.unsqueeze(0), w, bias, axes, transposed, *settings).squeeze(0)
    x, w, bias = autocast(x, w, bias)
    hashable = [tuple(s) if isinstance(s, list) else s for s in settings]
    return run_pass(x, w, bias, Y, *_resolve(form(x), form(w), axes, transposed, *hashable))


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv1d."""
    return _convolve(input, weight, bias, 1, False, stride, padding, 0, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv2d."""
    return _convolve(input, weight, bias, 2, False, stride, padding, 0, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv3d."""
    return _convolve(input, weight, bias, 3, False, stride, padding, 0, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose1d."""
    return _convolve(input, weight, bias, 1, True, stride, padding, output_padding, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose2d."""
    return _convolve(input, weight, bias, 2, True, stride, padding, output_padding, dilation, groups)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose3d."""
    return _convolve(input, weight, bias, 3, True, stride, padding, output_padding, dilation, groups)
