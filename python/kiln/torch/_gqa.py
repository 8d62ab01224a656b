"""The operations of generation, which have no derivatives: GQA, its softmax, and the merge of partial results."""

import torch
from torch import Tensor

from .. import _core
from ._attention import Tensors, present, rows_like
from ._operation import Form, Operation, cached, describe, empty, form, is_recorded


@cached
def _operation(op: int, settings: tuple[tuple[str, float], ...], names: tuple[str, ...], *forms: Form) -> Operation:
    fields = {name: describe(f) for name, f in zip(names, forms, strict=True)}
    precision = torch.backends.cuda.matmul if op == _core.GQA and forms[0][0] == torch.float32 else None
    return Operation(_core.Problem(op, **dict(settings), **fields), precision)


def _run(op: int, family: str, tensors: Tensors, **settings: float) -> None:
    if is_recorded(*tensors.values()):
        raise NotImplementedError(f"{family} has no derivative; call it under torch.no_grad()")
    operation = _operation(op, tuple(settings.items()), tuple(tensors), *map(form, tensors.values()))
    operation.run(next(iter(tensors.values())).device, {**tensors})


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
    o = empty(rows_like(form(q), q.dtype, q.shape[-1] if q.dim() else 0), q.device)
    tensors = present(q=q, k=k, v=v, k_cache=k_cache, v_cache=v_cache, seqlens_k=seqlens_k, o=o, bias=bias, sinks=sinks)
    tensors |= present(block_table=block_table, cos=cos, sin=sin, positions=positions)
    _run(_core.GQA, "gqa", tensors, scale=scale, softcap=softcap, window=window, interleaved=int(interleaved))
    torch.autograd.graph.increment_version((k_cache, v_cache))
    return o


def gqa_softmax(
    x: Tensor, seqlens_k: Tensor, *, window: int = 0, chunked: bool = False, out: Tensor | None = None
) -> Tensor:
    """The causal softmax of scores, as in kiln_gqa_softmax. `out` may be x; without it, unused columns are zeros."""
    y = torch.zeros_like(x) if out is None else out
    tensors = {"x": x, "y": y, "seqlens_k": seqlens_k}
    _run(_core.GQA_SOFTMAX, "gqa_softmax", tensors, window=window, chunked=int(chunked))
    torch.autograd.graph.increment_version(y)
    return y


def merge_attention(part_o: Tensor, part_lse: Tensor, *, out_dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
    """Joins the results over separate ranges of keys, stacked on axis 0, into o and lse."""
    o = part_o.new_empty(part_o.shape[1:], dtype=out_dtype)
    lse = part_o.new_empty(part_o.shape[1:4], dtype=torch.float32)
    _run(_core.ATTENTION_MERGE, "merge", {"part_o": part_o, "part_lse": part_lse, "o": o, "lse": lse})
    return o, lse
