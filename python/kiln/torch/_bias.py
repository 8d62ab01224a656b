"""The gradient of a bias for each channel."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._shapes import dense
from ._operation import Form, Operation, cached, describe, form
from ._operator import Operator


@cached
def _operation(dy: Form, dtype: torch.dtype) -> Operation:
    return Operation(_core.Problem(_core.BIAS_BACKWARD, y=describe(dy), bias=describe(dense(dtype, dy[1][1:2]))))


def _allocate(settings: tuple[torch.dtype], dy: Tensor) -> Tensor:
    return dy.new_empty(dy.shape[1], dtype=settings[0])


def _compute(settings: tuple[torch.dtype], dy: Tensor) -> Tensor:
    dbias = _allocate(settings, dy)
    _operation(form(dy), *settings).run(dy.device, {"dy": dy, "dbias": dbias})
    return dbias


def _keep(ctx: Any, _settings: object, tensors: list[Tensor], _dbias: Tensor) -> None:
    ctx.dy = form(tensors[0])


def _derive(ctx: Any, gradient: Tensor) -> tuple[Tensor]:
    dtype, shape, _ = ctx.dy
    return (gradient.to(dtype).reshape(shape[1], *[1] * (len(shape) - 2)).expand(shape),)


_BIAS_GRADIENT = Operator("bias_gradient(Tensor dy, ScalarType dtype) -> Tensor", _compute, _allocate, _keep, _derive)


def bias_gradient(dy: Tensor, dtype: torch.dtype) -> Tensor:
    """Sums dy over every axis but its channels."""
    dbias: Tensor = _BIAS_GRADIENT((dtype,), dy)
    return dbias
