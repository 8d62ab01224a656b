"""The operations of generation, which have no derivatives: GQA, its softmax, and the merge of partial results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._shapes import rows_like
from ._operation import Form, Operation, cached, describe, empty, form, is_recorded
from ._operator import Operator


@cached
def _operation(op: int, **fields: Any) -> Operation:
    precision = torch.backends.cuda.matmul if op == _core.GQA and fields["q"][0] == torch.float32 else None
    described = {name: describe(f) if isinstance(f, tuple) else f for name, f in fields.items()}
    return Operation(_core.Problem(op, **described), precision)


def _operator(op: int, schema: str, results: tuple[str, ...], allocate: Callable[..., Any]) -> Callable[..., Any]:
    """The schema and `results` use the names in the C structs. A setting that the struct lacks is `dtype`."""
    parsed = torch._C.parse_schema(schema)
    names = [a.name for a in parsed.arguments if "Tensor" in str(a.type)]
    setting_names = [a.name for a in parsed.arguments[len(names) :] if a.name != "dtype"]
    written = [a.name for a in parsed.arguments if a.is_write]

    def compute(settings: tuple[Any, ...], *inputs: Any) -> Any:
        made = allocate(settings, *inputs)
        tensors = dict(zip([*names, *results], (*inputs, *(made if len(results) > 1 else [made])), strict=False))
        forms: dict[str, Form] = {name: form(tensor) for name, tensor in tensors.items() if tensor is not None}
        _operation(op, **forms, **dict(zip(setting_names, settings, strict=False))).run(inputs[0].device, tensors)
        torch.autograd.graph.increment_version([tensors[name] for name in written])
        return made

    operator = Operator(schema, compute, allocate)

    def call(settings: tuple[Any, ...], *inputs: Any) -> Any:
        if is_recorded(*inputs):
            raise NotImplementedError(f"{parsed.name} has no derivative; call it under torch.no_grad()")
        return operator(settings, *inputs)

    return call


_gqa = _operator(
    _core.GQA,
    "gqa(Tensor q, Tensor k, Tensor v, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor seqlens_k, Tensor? bias, "
    "Tensor? sinks, Tensor? block_table, Tensor? cos, Tensor? sin, Tensor? positions, "
    "float scale, float softcap, int window, int interleaved) -> Tensor",
    ("o",),
    lambda _, q, *__: empty(rows_like(form(q), q.dtype, q.shape[-1] if q.dim() else 0), q.device),
)
_softmax = _operator(
    _core.GQA_SOFTMAX,
    "gqa_softmax(Tensor x, Tensor(a!) y, Tensor seqlens_k, int window, int chunked) -> ()",
    (),
    lambda *_: None,
)
_merge = _operator(
    _core.ATTENTION_MERGE,
    "merge(Tensor part_o, Tensor part_lse, ScalarType? dtype) -> (Tensor, Tensor)",
    ("o", "lse"),
    lambda settings, o, _: (
        o.new_empty(o.shape[1:], dtype=settings[0]),
        o.new_empty(o.shape[1:4], dtype=torch.float32),
    ),
)


def group_query_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    seqlens_k: Tensor,
    *,
    scale: float = 0,
    softcap: float = 0,
    window: int = 0,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    block_table: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    interleaved: bool = False,
) -> Tensor:
    """Appends k and v to the caches, in place, and attends to them. The arguments are those of kiln_gqa."""
    tensors = q, k, v, k_cache, v_cache, seqlens_k, bias, sinks, block_table, cos, sin, positions
    o: Tensor = _gqa((scale, softcap, window, int(interleaved)), *tensors)
    return o


def gqa_softmax(
    x: Tensor, seqlens_k: Tensor, *, window: int = 0, chunked: bool = False, out: Tensor | None = None
) -> Tensor:
    """The causal softmax of scores, as in kiln_gqa_softmax. `out` may be x; without it, unused columns are zeros."""
    y = torch.zeros_like(x) if out is None else out
    _softmax((window, int(chunked)), x, y, seqlens_k)
    return y


def merge_attention(part_o: Tensor, part_lse: Tensor, *, out_dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
    """Joins the results over separate ranges of keys, stacked on axis 0, into o and lse."""
    results: tuple[Tensor, Tensor] = _merge((out_dtype,), part_o, part_lse)
    return results
