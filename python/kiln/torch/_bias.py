"""The gradient of a bias for each channel."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._shapes import dense
from ._operation import Form, Operation, cached, describe, form
from ._operator import Operator
from ._prepared import Draft, Slot, prepared


@cached
def _operation(dy: Form, dtype: torch.dtype) -> Operation:
    return Operation(_core.Problem(_core.BIAS_BACKWARD, y=describe(dy), bias=describe(dense(dtype, dy[1][1:2]))))


def _allocate(settings: tuple[torch.dtype], dy: Tensor) -> Tensor:
    return dy.new_empty(dy.shape[1], dtype=settings[0])


def draft_bias_gradient(draft: Draft, settings: tuple[torch.dtype], dy: Slot) -> Slot:
    dbias = draft.empty(dense(settings[0], dy.form[1][1:2]))
    draft.run(_operation(dy.form, *settings), {"dy": dy, "dbias": dbias})
    return dbias


def _keep(ctx: Any, _settings: object, tensors: list[Tensor], _dbias: Tensor) -> None:
    ctx.dy = form(tensors[0])


def _derive(ctx: Any, gradient: Tensor) -> tuple[Tensor]:
    dtype, shape, _ = ctx.dy
    return (gradient.to(dtype).reshape(shape[1], *[1] * (len(shape) - 2)).expand(shape),)


BIAS_GRADIENT = Operator(
    "bias_gradient(Tensor dy, ScalarType dtype) -> Tensor",
    prepared(draft_bias_gradient, "conv"),
    _allocate,
    _keep,
    _derive,
)


def bias_gradient(dy: Tensor, dtype: torch.dtype) -> Tensor:
    """Sums dy over every axis but its channels."""
    dbias: Tensor = BIAS_GRADIENT((dtype,), dy)
    return dbias
