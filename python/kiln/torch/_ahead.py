"""Compiling a converted model's GPU kernels side by side, rather than one at a time as its layers are reached.

The first layer to run guesses the inputs of the others, without running any of the model's code. A wrong guess only
wastes a compilation.
"""

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._shapes import dense, is_channels_last, per_axis
from ._conv import operations_of
from ._operation import Form, Operation, autocast, form, open_device

_POOLS = nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d, nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d
_WORTH_GUESSING = 4  # processors; with fewer, wrong guesses cost more than right ones save

_waiting: weakref.WeakKeyDictionary[nn.Module, list[weakref.ref[nn.Module]]] = weakref.WeakKeyDictionary()


def expect(model: nn.Module, converted: tuple[type, ...]) -> None:
    layers = [m for m in model.modules() if isinstance(m, (*converted, *_POOLS))]
    references = [weakref.ref(layer) for layer in layers]
    _waiting.update((layer, references[i:]) for i, layer in enumerate(layers) if not isinstance(layer, _POOLS))


def _operations(layer: Any, x: Form, training: bool) -> tuple[list[Operation], Form]:
    sides = layer.out_channels, layer.in_channels
    outer, inner = reversed(sides) if layer.transposed else sides
    shape = outer, inner // layer.groups, *layer.kernel_size
    stored = [p.stride() for p in layer.parameters() if p.shape == shape]  # reading .weight may run a parametrisation
    w = (x[0], shape, stored[0]) if stored else dense(x[0], shape)
    bias = None if layer._parameters.get("bias") is None else dense(x[0], sides[:1])
    arguments = layer.stride, layer.padding, layer.output_padding, layer.dilation, layer.groups
    return operations_of(x, w, bias, training, len(layer.stride), layer.transposed, *arguments)


def guess(layers: Iterable[Any], x: Form, training: bool) -> Iterator[Operation]:
    """Takes each layer to read the latest result that has its number of channels, or else one as large as the last."""
    dtype, (batch, channels, *size), _ = x
    sizes, last = {channels: size}, is_channels_last(x)
    for layer in layers:
        with contextlib.suppress(ValueError, NotImplementedError):  # the layer does not fit the guess
            if isinstance(layer, _POOLS):
                strides = per_axis("stride", layer.stride, len(size), 1)
                size = [-(-extent // stride) for extent, stride in zip(size, strides, strict=True)]
            else:
                shape = batch, layer.in_channels, *sizes.get(layer.in_channels, size)
                operations, y = _operations(layer, dense(dtype, shape, last), training)
                (_, channels, *size), last = y[1], is_channels_last(y)
                yield from operations
            sizes[channels] = size


def compile_ahead(layer: nn.Module, x: Tensor) -> None:
    if not x.is_cuda or torch.compiler.is_compiling() or not _waiting or layer not in _waiting:
        return
    layers = [alive for reference in _waiting[layer] if (alive := reference()) is not None]
    for other in layers:
        _waiting.pop(other, None)
    processors = len(os.sched_getaffinity(0))
    if type(x) is not Tensor or x.dim() < 3 or processors < _WORTH_GUESSING or torch.cuda.is_current_stream_capturing():
        return
    device = open_device(x.device)
    with ThreadPoolExecutor(processors) as pool:  # what fails here fails again when its layer runs
        for operation in guess(layers, form(autocast(x)[0]), torch.is_grad_enabled()):
            pool.submit(_core.Plan, device, operation.problem, _core.Options(flags=operation.flags(x.device)))
