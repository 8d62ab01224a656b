"""The gradient of a bias for each channel."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from ._operation import Form, Operation, cached, dense, describe, form, is_recorded


@cached
def _operation(dy: Form, dtype: torch.dtype) -> Operation:
    return Operation(_core.Problem(_core.BIAS_BACKWARD, y=describe(dy), bias=describe(dense(dtype, dy[1][1:2]))))


def _sum_channels(dy: Tensor, dtype: torch.dtype) -> Tensor:
    dbias = dy.new_empty(dy.shape[1], dtype=dtype)
    _operation(form(dy), dtype).run(dy.device, {"dy": dy, "dbias": dbias})
    return dbias


class _BiasGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dy: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.dy = form(dy)
        return _sum_channels(dy, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        dtype, shape, _ = ctx.dy
        return gradient.to(dtype).reshape(shape[1], *[1] * (len(shape) - 2)).expand(shape), None


def bias_gradient(dy: Tensor, dtype: torch.dtype) -> Tensor:
    """Sums dy over every axis but its channels."""
    compute = _BiasGradient.apply if is_recorded(dy) else _sum_channels
    return compute(dy, dtype)
