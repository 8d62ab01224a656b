"""Softmax and log-softmax, with autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from ._operation import Form, Operation, axes_of, cached, describe, form, is_recorded


@cached
def _operation(op: int, axes: tuple[int, ...], log: bool, **forms: Form) -> Operation:
    tensors = {name: describe(f) for name, f in forms.items()}
    return Operation(_core.Problem(op, axes=sum(1 << axis for axis in axes), log=int(log), **tensors))


def forward(x: Tensor, axes: tuple[int, ...], log: bool) -> Tensor:
    y = torch.empty_like(x)
    _operation(_core.SOFTMAX_FORWARD, axes, log, x=form(x), y=form(y)).run(x.device, {"x": x, "y": y})
    return y


def backward(y: Tensor, dy: Tensor, axes: tuple[int, ...], log: bool) -> Tensor:
    dx = torch.empty_like(y)
    operation = _operation(_core.SOFTMAX_BACKWARD, axes, log, y=form(y), dy=form(dy), dx=form(dx))
    operation.run(y.device, {"y": y, "dy": dy, "dx": dx})
    return dx


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, axes: tuple[int, ...], log: bool) -> Tensor:
        y = forward(x, axes, log)
        ctx.save_for_backward(y)
        ctx.axes, ctx.log = axes, log
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        (y,) = ctx.saved_tensors
        if not is_recorded(y, dy):
            return backward(y, dy, ctx.axes, ctx.log), None, None
        # A higher derivative is wanted, and PyTorch can take those of the formula.
        if ctx.log:
            return dy - y.exp() * dy.sum(ctx.axes, keepdim=True), None, None
        return y * (dy - (y * dy).sum(ctx.axes, keepdim=True)), None, None


def _softmax(x: Tensor, dim: int | Sequence[int], dtype: torch.dtype | None, log: bool) -> Tensor:
    if dtype is not None:
        x = x.to(dtype)
    elif x.is_cuda and torch.is_autocast_enabled("cuda") and x.dtype in (torch.float16, torch.bfloat16):
        x = x.float()
    if x.dim() == 0:
        return _softmax(x[None], dim, dtype, log)[0]
    return (_Softmax.apply if is_recorded(x) else forward)(x, axes_of(dim, x.dim()), log)


def softmax(input: Tensor, dim: int | Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """torch.softmax, which also takes several axes."""
    return _softmax(input, dim, dtype, log=False)


def log_softmax(input: Tensor, dim: int | Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """torch.log_softmax, which also takes several axes."""
    return _softmax(input, dim, dtype, log=True)
