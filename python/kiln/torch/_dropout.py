"""Dropout, with autograd. The backward pass draws the mask again, so none is stored."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from ._operation import Form, Operation, cached, describe, form, is_recorded


@cached
def _operation(op: int, x: Form, y: Form, mask: Form | None) -> Operation:
    return Operation(_core.Problem(op, x=describe(x), y=describe(y), mask=describe(mask)))


def run(op: int, x: Tensor, y: Tensor, p: float, seed: Tensor | None, mask: Tensor | None = None) -> Tensor:
    operation = _operation(op, form(x), form(y), None if mask is None else form(mask))
    operation.run(x.device, {"x": x, "y": y, "mask": mask, "device_seed": seed}, probability=p)
    return y


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float, seed: Tensor, inplace: bool) -> Tensor:
        ctx.p, ctx.seed = p, seed
        if inplace:
            ctx.mark_dirty(x)
        return run(_core.DROPOUT_DRAW, x, x if inplace else torch.empty_like(x), p, seed)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None]:
        return _dropout(dy, ctx.p, ctx.seed, False), None, None, None


def _dropout(x: Tensor, p: float, seed: Tensor, inplace: bool) -> Tensor:
    if inplace or is_recorded(x):  # autograd must hear of any change in place
        result: Tensor = _Dropout.apply(x, p, seed, inplace)
        return result
    return run(_core.DROPOUT_DRAW, x, torch.empty_like(x), p, seed)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """torch.nn.functional.dropout. Its seed comes from the generator of the input's device."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability is {p}, but must be from 0 to 1")
    if not training or p == 0:
        return input
    return _dropout(input, p, torch.empty((), dtype=torch.int64, device=input.device).random_(), inplace)
