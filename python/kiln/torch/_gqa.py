"""The operations of generation, which have no derivatives: GQA, its softmax, and the merge of partial results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._shapes import dense, rows_like
from ._operation import Form, Operation, cached, describe, empty, form, is_recorded
from ._operator import Operator
from ._prepared import Draft, prepared


@cached
def _operation(op: int, **fields: Any) -> Operation:
    precision = torch.backends.cuda.matmul if op == _core.GQA and fields["q"][0] == torch.float32 else None
    described = {name: describe(f) if isinstance(f, tuple) else f for name, f in fields.items()}
    return Operation(_core.Problem(op, **described), precision)


def _operator(op: int, schema: str, results_of: Callable[..., dict[str, Form]]) -> Callable[..., Any]:
    """The schema and the results, which follow from the settings and the forms, use the names in the C structs.
    A setting that the struct lacks is `dtype`."""
    parsed = torch._C.parse_schema(schema)
    names = [a.name for a in parsed.arguments if "Tensor" in str(a.type)]
    setting_names = [a.name for a in parsed.arguments[len(names) :] if a.name != "dtype"]
    written = [i for i, a in enumerate(parsed.arguments) if a.is_write]

    def as_returned(results: list[Any]) -> Any:
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def allocate(settings: tuple[Any, ...], first: Tensor, *_: Any) -> Any:
        return as_returned([empty(like, first.device) for like in results_of(settings, form(first)).values()])

    def script(draft: Draft, settings: tuple[Any, ...], *inputs: Any) -> Any:
        made = {name: draft.empty(like) for name, like in results_of(settings, inputs[0].form).items()}
        slots = dict(zip(names, inputs, strict=True)) | made
        forms = {name: slot.form for name, slot in slots.items() if slot is not None}
        draft.run(_operation(op, **forms, **dict(zip(setting_names, settings, strict=False))), slots)
        return as_returned(list(made.values()))

    run = prepared(script, "matmul")

    def compute(settings: tuple[Any, ...], *inputs: Any) -> Any:
        results = run(settings, *inputs)
        torch.autograd.graph.increment_version([inputs[i] for i in written])
        return results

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
    lambda _, q: {"o": rows_like(q, q[0], q[1][-1] if q[1] else 0)},
)
_softmax = _operator(
    _core.GQA_SOFTMAX,
    "gqa_softmax(Tensor x, Tensor(a!) y, Tensor seqlens_k, int window, int chunked) -> ()",
    lambda *_: {},
)
_merge = _operator(
    _core.ATTENTION_MERGE,
    "merge(Tensor part_o, Tensor part_lse, ScalarType? dtype) -> (Tensor, Tensor)",
    lambda settings, o: {"o": dense(settings[0] or o[0], o[1][1:]), "lse": dense(torch.float32, o[1][1:4])},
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
