"""Single passes of the other layers, for the tests and benchmarks. None knows of autograd."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._shapes import dense
from ._operation import Form, Operation, cached, describe, empty, form
from ._prepared import execute

Tensors = dict[str, Tensor | None]


@cached
def _operation(op: int, settings: tuple[tuple[str, Any], ...], **forms: Form) -> Operation:
    return Operation(_core.Problem(op, **dict(settings), **{name: describe(f) for name, f in forms.items()}))


def _described(op: int, settings: Mapping[str, Any], **tensors: Tensor | None) -> Operation:
    return _operation(op, tuple(settings.items()), **{name: form(t) for name, t in tensors.items() if t is not None})


def softmax(*inputs: Tensor, axes: Sequence[int], log: bool) -> Tensor:
    """y from x, or dx from y and dy."""
    op, names = (_core.SOFTMAX_FORWARD, "x y") if len(inputs) == 1 else (_core.SOFTMAX_BACKWARD, "y dy dx")
    out = torch.empty_like(inputs[0])
    tensors: Tensors = dict(zip(names.split(), (*inputs, out), strict=True))
    execute(_described(op, {"axes": sum(1 << axis for axis in axes), "log": int(log)}, **tensors), tensors)
    return out


def dropout(op: int, x: Tensor, y: Tensor, p: float, seed: Tensor | None, mask: Tensor | None = None) -> Tensor:
    tensors = {"x": x, "y": y, "mask": mask}
    execute(_described(op, {}, **tensors), {**tensors, "device_seed": seed}, probability=p)
    return y


def arithmetic(op: int, y: Tensor, *inputs: Tensor, **scalars: float) -> Tensor:
    """The inputs are a and b, as far as the op has them. The scalars are alpha, beta, gamma and value."""
    tensors: Tensors = dict(zip("yab", (y, *inputs), strict=False))
    execute(_described(op, {}, **tensors), tensors, **scalars)
    return y


def reduce(mode: int, x: Tensor, axes: Sequence[int], indices: bool = False) -> list[Tensor]:
    """The result, in x's rank, and its indices if they are asked for."""
    results = {"y": x.new_empty([1 if axis in axes else size for axis, size in enumerate(x.shape)])}
    if indices:
        results["indices"] = torch.empty_like(results["y"], dtype=torch.int64)
    execute(_described(_core.REDUCE, {"mode": mode}, x=x, **results), {"x": x, **results})
    return list(results.values())


def batch_norm(
    op: int, tensors: Mapping[str, Tensor], function: tuple[int, float, float, float] | None = None, **scalars: float
) -> Tensor:
    """y, or dx if there is a dy. The tensors and scalars have the names of kiln_batch_norm_args."""
    x, dy = tensors["x"], tensors.get("dy")
    out = torch.empty_like(x)
    settings: dict[str, Any] = {"function": function}
    for pair in ("running", "saved"):
        if mean := describe(form(tensors[f"{pair}_mean"]) if f"{pair}_mean" in tensors else None):
            settings[f"{pair}_type"] = mean[0]
    y, dx = (out, None) if dy is None else (dy, out)
    operation = _described(op, settings, x=x, y=y, dx=dx, parameters=tensors["scale"])
    execute(operation, {**tensors, "y" if dy is None else "dx": out}, **scalars)
    return out


def pool(x: Tensor, index_type: torch.dtype | None = None, **settings: Any) -> list[Tensor]:
    """The result, and its indices if they have a type. The settings are kiln_pooling's, with tuples for its arrays."""
    shape = _core.pooling_output_shape(_described(_core.POOLING_FORWARD, settings, x=x).problem)
    results = {"y": empty(dense(x.dtype, shape, x.stride(1) == 1), x.device)}
    if index_type is not None:
        results["indices"] = torch.empty_like(results["y"], dtype=index_type)
    execute(_described(_core.POOLING_FORWARD, settings, x=x, **results), {"x": x, **results})
    return list(results.values())


def pool_backward(x: Tensor, dy: Tensor, indices: Tensor | None = None, **settings: Any) -> Tensor:
    """x gives only the form of the result."""
    dx = torch.empty_like(x)
    operation = _described(_core.POOLING_BACKWARD, settings, x=dx, y=dy, indices=indices)
    execute(operation, {"dx": dx, "dy": dy, "indices": indices})
    return dx


def lrn(x: Tensor, dy: Tensor | None = None, **settings: Any) -> Tensor:
    """y, or dx if there is a dy. The settings are kiln_lrn's."""
    out = torch.empty_like(x)
    if dy is None:
        execute(_described(_core.LRN_FORWARD, settings, x=x, y=out), {"x": x, "y": out})
    else:
        execute(_described(_core.LRN_BACKWARD, settings, x=x, y=dy, dx=out), {"x": x, "dy": dy, "dx": out})
    return out


def ctc(x: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor, **settings: int) -> list[Tensor]:
    """Each sample's loss, in f32, and its gradient. The settings are kiln_ctc's."""
    loss, dx = x.new_empty(x.shape[1], dtype=torch.float32), torch.empty_like(x)
    tensors: Tensors = {"x": x, "labels": labels, "loss": loss, "dx": dx}
    lengths = {"input_lengths": input_lengths, "label_lengths": label_lengths}
    execute(_described(_core.CTC_LOSS, settings, **tensors), {**tensors, **lengths})
    return [loss, dx]
