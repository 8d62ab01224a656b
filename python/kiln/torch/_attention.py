"""Attention and its gradients."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor
from torch.nn import functional

from .. import _core
from .._shapes import causal_of, dense, rows_like
from ._operation import Form, Operation, autocast, cached, describe, empty, form, is_recorded, new_seed
from ._operator import Operator
from ._prepared import Draft, Slot, prepared

Causal = Literal["first", "last"] | None

_INPUTS = "q", "k", "v", "mask", "bias", "sinks", "query_lengths", "key_lengths", "block_table"
_NUMBERS = "seed", "offset", "descale_q", "descale_k", "descale_v"  # the arguments that a description lacks
_FORWARD_NAMES = *_INPUTS, *_NUMBERS
_BACKWARD_NAMES = *_FORWARD_NAMES, "o", "lse", "d_o"
_DIFFERENTIABLE = "q", "k", "v", "bias", "sinks"
_BIAS = _INPUTS.index("bias")
_ABSENT = (None,) * (len(_FORWARD_NAMES) - 3)  # all that may follow q, k and v
_RUN = 8  # elements that keep 16-bit rows aligned


class Settings(NamedTuple):
    """The fields of a kiln_attention that are no tensors."""

    scale: float = 0
    softcap: float = 0
    window: int = 0
    causal: int = _core.NOT_CAUSAL
    dropout: float = 0
    flags: int = 0


Tensors = dict[str, Tensor]
"""By their names in the C structs."""


def _named(names: Sequence[str], tensors: Sequence[Any]) -> dict[str, Any]:
    return {name: tensor for name, tensor in zip(names, tensors, strict=False) if tensor is not None}


def _result_forms(settings: tuple[Any, ...], given: dict[str, Form]) -> dict[str, Form | None]:
    """The last two settings are o's type and whether lse is wanted, or backward whether dbias and dsinks are."""
    q, v = given["q"], given["v"]
    if "d_o" not in given:
        o = rows_like(q, settings[-2] or q[0], v[1][-1] if v[1] else 0)
        return {"o": o, "lse": dense(torch.float32, q[1][:3]) if settings[-1] else None}
    return {
        "d" + name: rows_like(given[name], given[name][0], given[name][1][-1]) if wanted else None
        for name, wanted in zip(_DIFFERENTIABLE, (True, True, True, *settings[-2:]), strict=True)
    }


@cached
def _operation(settings: tuple[Any, ...], names: tuple[str, ...], *forms: Form) -> tuple[Operation, dict[str, Any]]:
    given = {name: f for name, f in zip(names, forms, strict=True) if name not in _NUMBERS}
    results = _result_forms(settings, given)
    op = _core.ATTENTION_BACKWARD if "d_o" in given else _core.ATTENTION_FORWARD
    tensors = {name: describe(f) for name, f in (given | results).items()}
    problem = _core.Problem(op, **Settings(*settings[:-2])._asdict(), **tensors)
    return Operation(problem, torch.backends.cuda.matmul if given["q"][0] == torch.float32 else None), results


def _allocate(settings: tuple[Any, ...], *inputs: Any) -> tuple[Tensor | None, ...]:
    forms = {name: form(tensor) for name, tensor in _named(_BACKWARD_NAMES, inputs).items()}
    return tuple(like and empty(like, inputs[0].device) for like in _result_forms(settings, forms).values())


def _script(draft: Draft, settings: tuple[Any, ...], *inputs: Any) -> tuple[Slot | None, ...]:
    slots = _named(_BACKWARD_NAMES, inputs)
    operation, forms = _operation(settings, tuple(slots), *[slot.form for slot in slots.values()])
    results = {name: like and draft.empty(like) for name, like in forms.items()}
    draft.run(operation, slots | results)
    return tuple(results.values())


_compute = prepared(_script, "matmul")


def _keep(ctx: Any, settings: tuple[Any, ...], inputs: Sequence[Any], results: tuple[Tensor, Tensor]) -> None:
    if results[1] is None:
        raise ValueError("attention: the gradients need with_lse")
    ctx.save_for_backward(*inputs, *results)
    ctx.settings = settings[:-2]
    ctx.set_materialize_grads(False)


def _with_lse_column(v: Tensor, o: Tensor, d_o: Tensor, d_lse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A score's gradient is p (d_o.v - d_o.o + d_lse). One more column of v, o and d_o brings in the last term."""
    unit = torch.eye(1, _RUN, dtype=o.dtype, device=o.device)
    return (
        functional.pad(v, (0, _RUN)),
        torch.cat([o, -d_lse[..., None].to(o.dtype) * unit], -1),
        torch.cat([d_o, unit.to(d_o.dtype).expand(*d_o.shape[:-1], -1)], -1),
    )


def _derive(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    q, k, v, *others, o, lse = ctx.saved_tensors
    if d_o is None or d_o.dtype != v.dtype:
        d_o = (torch.zeros_like(o) if d_o is None else d_o).to(v.dtype)
    if d_lse is not None:
        v, o, d_o = _with_lse_column(v, o, d_o, d_lse)
    wanted = (*ctx.needs_input_grad, False, False)[_BIAS : _BIAS + 2]  # the sinks follow the bias
    dq, dk, dv, dbias, dsinks = _BACKWARD(ctx.settings + wanted, q, k, v, *others, *_ABSENT[len(others) :], o, lse, d_o)
    return dq, dk, dv if d_lse is None else dv[..., :-_RUN], None, dbias, dsinks, *_ABSENT[3:]


def _schema(name: str, tensors: Sequence[str], last_settings: str, results: str) -> str:
    listed = ", ".join(f"Tensor{'?' if tensor in _FORWARD_NAMES[3:] else ''} {tensor}" for tensor in tensors)
    settings = "float scale, float softcap, int window, int causal, float dropout, int flags"
    return f"{name}({listed}, {settings}, {last_settings}) -> ({results})"


_FORWARD = Operator(
    _schema("attention", _FORWARD_NAMES, "ScalarType? dtype, bool with_lse", "Tensor, Tensor?"),
    _compute,
    _allocate,
    _keep,
    _derive,
)
_BACKWARD = Operator(
    _schema("attention_backward", _BACKWARD_NAMES, "bool dbias, bool dsinks", "Tensor, " * 3 + "Tensor?, Tensor?"),
    _compute,
    _allocate,
)


def backward_pass(settings: Settings, tensors: Tensors, dbias: bool = False, dsinks: bool = False) -> Any:
    """The gradients of q, k, v, bias and sinks, from the tensors of the forward pass, its results and d_o."""
    return _BACKWARD((*settings, dbias, dsinks), *[tensors.get(name) for name in _BACKWARD_NAMES])


def _attend(settings: tuple[Any, ...], dtype: torch.dtype | None, with_lse: bool, *inputs: Any) -> tuple[Tensor, Any]:
    """o, and lse or None. The inputs are the first few of _FORWARD_NAMES."""
    recorded = is_recorded(*inputs)
    if recorded and inputs[0].element_size() == 1:
        raise NotImplementedError("attention: FP8 gradients need scales, which only the C API takes")
    results: tuple[Tensor, Any] = _FORWARD((*settings, dtype, with_lse or recorded), *inputs)
    return results


def _seed_numbers(dropout: float, seed: Tensor | None, device: torch.device) -> tuple[Tensor | None, Tensor | None]:
    """The seed and the offset."""
    if not dropout:
        return None, None
    if seed is None:
        return new_seed(device), None
    if seed.dtype != torch.int64 or seed.shape != (2,):
        raise ValueError(f"attention: seed is {seed.dtype} {list(seed.shape)}, but must be two int64: seed and offset")
    return seed[0], seed[1]


def _check_descales(descales: tuple[Tensor, Tensor, Tensor]) -> None:
    if len(descales) != 3 or any(t.dtype != torch.float32 or t.numel() != 1 for t in descales):
        raise ValueError("attention: descales must be three tensors of one float32 each, for q, k and v")


def _four_axes(scores: Tensor | None) -> Tensor | None:
    return scores if scores is None or scores.dim() >= 4 else scores[(None,) * (4 - scores.dim())]


@overload
def attention(q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[False] = False, **options: Any) -> Tensor: ...
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...
def attention(  # type: ignore[misc]
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: Causal = None,
    window: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    query_lengths: Tensor | None = None,
    key_lengths: Tensor | None = None,
    block_table: Tensor | None = None,
    dropout: float = 0,
    seed: Tensor | None = None,
    descales: tuple[Tensor, Tensor, Tensor] | None = None,
    out_dtype: torch.dtype | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention over (batch, heads, rows, head size), with every option of kiln_attention. See docs/attention.md."""
    if descales is None:
        q, k, v = autocast(q, k, v)
    flags = 0 if scale is None else _core.ATTENTION_SCALE_AS_GIVEN
    numbers = _seed_numbers(dropout, seed, q.device)
    if descales is not None:
        flags |= _core.ATTENTION_SCALED
        _check_descales(descales)
        if is_recorded(q, k, v, bias, sinks, *descales):
            raise NotImplementedError("attention: there is no derivative with descales")
    inputs = q, k, v, _four_axes(mask), _four_axes(bias), sinks, query_lengths, key_lengths, block_table
    settings = scale or 0, softcap, window, causal_of(causal), dropout, flags
    results = _attend(settings, out_dtype, return_lse, *inputs, *numbers, *(descales or ()))
    return results if return_lse else results[0]


# ---- torch.nn.functional's arguments ----


def _with_one_batch_axis(tensors: Tensors, enable_gqa: bool) -> tuple[Tensors, tuple[int, ...]]:
    """Broadcasts as PyTorch does. Gives tensors of four axes, and the leading shape of the result."""

    def shapes() -> str:
        return ", ".join(f"{name} {list(t.shape)}" for name, t in tensors.items())

    if min(tensors[name].dim() for name in "qkv") < (3 if enable_gqa else 2):
        raise ValueError(f"attention: q, k and v need at least {3 if enable_gqa else 2} axes, but there are {shapes()}")
    rank = max(tensors[name].dim() for name in "qkv")
    lifted = {name: t[(None,) * max(4 - t.dim(), 0)] for name, t in tensors.items()}
    q_heads, k_heads, v_heads = (lifted[name].shape[-3] for name in "qkv")
    try:
        batch = torch.broadcast_shapes(*(lifted[name].shape[:-3] for name in "qkv"))
        if not enable_gqa:
            (q_heads,) = torch.broadcast_shapes([q_heads], [k_heads], [v_heads])
        kv_heads = math.lcm(k_heads, v_heads)
        for name, t in lifted.items():
            heads = {"q": q_heads, "k": kv_heads, "v": kv_heads}.get(name, t.shape[-3])
            spread = t.repeat_interleave(heads // t.shape[-3], -3) if 1 < t.shape[-3] < heads and name != "q" else t
            if name in "qkv" or math.prod(t.shape[:-3]) != 1:
                spread = spread.expand(*batch, heads, *t.shape[-2:])
            lifted[name] = spread.flatten(0, -4)
    except RuntimeError:
        raise ValueError(f"attention: the leading axes do not broadcast among {shapes()}") from None
    return lifted, (*batch, q_heads)[max(4 - rank, 0) :]


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As torch.nn.functional.scaled_dot_product_attention."""
    causal = _core.CAUSAL_FIRST if is_causal else _core.NOT_CAUSAL
    if variant := getattr(attn_mask, "variant", None):  # a torch.nn.attention.bias.CausalBias, which holds no data
        causal, attn_mask = _core.CAUSAL_LAST if variant.name == "LOWER_RIGHT" else _core.CAUSAL_FIRST, None
    query, key, value, attn_mask = autocast(query, key, value, attn_mask)
    settings = scale or 0, 0, 0, causal, dropout_p, 0 if scale is None else _core.ATTENTION_SCALE_AS_GIVEN
    q, k, v = query.shape, key.shape, value.shape
    ready = len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and k[1] == v[1] and (enable_gqa or q[1] == k[1])
    if ready and attn_mask is None and not dropout_p:
        return _attend(settings, None, False, query, key, value)[0]
    tensors, leading = {"q": query, "k": key, "v": value}, None
    if attn_mask is not None:
        tensors["mask" if attn_mask.dtype == torch.bool else "bias"] = attn_mask
    if not ready or (attn_mask is not None and attn_mask.dim() != 4):
        tensors, leading = _with_one_batch_axis(tensors, enable_gqa)
    inputs = [tensors.get(name) for name in _INPUTS]
    o = _attend(settings, None, False, *inputs, *_seed_numbers(dropout_p, None, query.device))[0]
    return o if leading is None else o.reshape(*leading, *o.shape[2:])
