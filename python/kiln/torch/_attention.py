"""Attention and its gradients."""

import math
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import _core
from ._operation import Form, Operation, autocast, cached, dense, describe, empty, form, is_recorded

Causal = Literal["first", "last"] | None

_CAUSAL = {None: _core.NOT_CAUSAL, "first": _core.CAUSAL_FIRST, "last": _core.CAUSAL_LAST}
_DIFFERENTIABLE = "q", "k", "v", "bias", "sinks"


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


def present(**tensors: Tensor | None) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def rows_like(like: Form, dtype: torch.dtype, width: int) -> Form:
    """The form without gaps of (batch, heads, rows, width), with the heads inside the rows if `like` has them so."""
    _, shape, stride = like
    if len(shape) != 4:
        return dense(dtype, shape)  # kiln has a sentence for that
    batch, heads, rows, _ = shape
    if not 0 < stride[1] < stride[2]:
        return dense(dtype, (batch, heads, rows, width))
    outer, row, head, column = dense(dtype, (batch, rows, heads, width))[2]
    return dtype, (batch, heads, rows, width), (outer, head, row, column)


def _operation(op: int, settings: Settings, forms: dict[str, Form]) -> Operation:
    problem = _core.Problem(op, **settings._asdict(), **{name: describe(f) for name, f in forms.items()})
    return Operation(problem, torch.backends.cuda.matmul if forms["q"][0] == torch.float32 else None)


@cached
def _forward_operation(
    settings: Settings, dtype: torch.dtype | None, with_lse: bool, names: tuple[str, ...], *forms: Form
) -> tuple[Operation, dict[str, Form]]:
    given = dict(zip(names, forms, strict=True))
    q, v = given["q"], given["v"]
    results = {"o": rows_like(q, dtype or q[0], v[1][-1] if v[1] else 0)}
    if with_lse:
        results["lse"] = dense(torch.float32, q[1][:3])
    return _operation(_core.ATTENTION_FORWARD, settings, given | results), results


@cached
def _backward_operation(
    settings: Settings, wanted: tuple[str, ...], names: tuple[str, ...], *forms: Form
) -> tuple[Operation, dict[str, Form]]:
    given = dict(zip(names, forms, strict=True))
    results = {"d" + name: rows_like(given[name], given[name][0], given[name][1][-1]) for name in wanted}
    return _operation(_core.ATTENTION_BACKWARD, settings, given | results), results


def _run(operation: Operation, forms: dict[str, Form], tensors: Tensors, numbers: Tensors) -> Tensors:
    device = tensors["q"].device
    results = {name: empty(like, device) for name, like in forms.items()}
    operation.run(device, {**tensors, **numbers, **results})
    return results


def forward_pass(
    settings: Settings, tensors: Tensors, numbers: Tensors, with_lse: bool, dtype: torch.dtype | None = None
) -> Tensors:
    """Gives o, and perhaps lse. `numbers` are the arguments that a description lacks: the seed and the scales."""
    planned = _forward_operation(settings, dtype, with_lse, tuple(tensors), *map(form, tensors.values()))
    return _run(*planned, tensors, numbers)


def backward_pass(
    settings: Settings, tensors: Tensors, numbers: Tensors, wanted: tuple[str, ...] = ("q", "k", "v")
) -> Tensors:
    """Gives the gradients of the `wanted` tensors, from those of the forward pass, its results and d_o."""
    return _run(*_backward_operation(settings, wanted, tuple(tensors), *map(form, tensors.values())), tensors, numbers)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, settings: Settings, numbers: Tensors, dtype: torch.dtype | None, names: list[str], *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        results = forward_pass(settings, dict(zip(names, inputs, strict=True)), numbers, True, dtype)
        ctx.save_for_backward(*inputs, *results.values(), *numbers.values())
        ctx.facts = settings, names, list(numbers)
        ctx.set_materialize_grads(False)
        return results["o"], results["lse"]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
        if d_lse is not None:
            raise NotImplementedError("attention: no gradient flows through lse; detach it")
        settings, names, number_names = ctx.facts
        gradients: Tensors = {}
        if d_o is not None:
            tensors = dict(zip([*names, "o", "lse", *number_names], ctx.saved_tensors, strict=True))
            numbers = {name: tensors.pop(name) for name in number_names}
            needed = {"q", "k", "v"} | {n for n, needs in zip(names, ctx.needs_input_grad[4:], strict=True) if needs}
            wanted = tuple(name for name in _DIFFERENTIABLE if name in needed)
            gradients = backward_pass(settings, tensors | {"d_o": d_o.to(tensors["q"].dtype)}, numbers, wanted)
        return None, None, None, None, *(gradients.get("d" + name) for name in names)


def _attend(
    settings: Settings, tensors: Tensors, numbers: Tensors, with_lse: bool, dtype: torch.dtype | None = None
) -> Tensors:
    if not is_recorded(*tensors.values()):
        return forward_pass(settings, tensors, numbers, with_lse, dtype)
    if tensors["q"].element_size() == 1:
        raise NotImplementedError("attention: FP8 gradients need scales, which only the C API takes")
    o, lse = _Attention.apply(settings, numbers, dtype, list(tensors), *tensors.values())
    return {"o": o, "lse": lse}


def _seed_numbers(dropout: float, seed: Tensor | None, device: torch.device) -> Tensors:
    """A new seed is drawn on the device, so that each replay of a captured graph drops other keys."""
    if not dropout:
        return {}
    if seed is None:
        return {"seed": torch.empty(1, dtype=torch.int64, device=device).random_()}
    if seed.dtype != torch.int64 or seed.shape != (2,):
        raise ValueError(f"attention: seed is {seed.dtype} {list(seed.shape)}, but must be two int64: seed and offset")
    return {"seed": seed[0], "offset": seed[1]}


def _descale_numbers(descales: tuple[Tensor, Tensor, Tensor]) -> Tensors:
    if len(descales) != 3 or any(t.dtype != torch.float32 or t.numel() != 1 for t in descales):
        raise ValueError("attention: descales must be three tensors of one float32 each, for q, k and v")
    return dict(zip(("descale_q", "descale_k", "descale_v"), descales, strict=True))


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
    if causal not in _CAUSAL:
        raise ValueError(f'attention: causal is {causal!r}, but must be "first", "last" or None')
    if descales is None:
        q, k, v = autocast(q, k, v)
    flags = 0 if scale is None else _core.ATTENTION_SCALE_AS_GIVEN
    numbers = _seed_numbers(dropout, seed, q.device)
    if descales is not None:
        flags |= _core.ATTENTION_SCALED
        numbers |= _descale_numbers(descales)
        if is_recorded(q, k, v, bias, sinks, *descales):
            raise NotImplementedError("attention: there is no derivative with descales")
    tensors = present(q=q, k=k, v=v, mask=_four_axes(mask), bias=_four_axes(bias), sinks=sinks)
    tensors |= present(query_lengths=query_lengths, key_lengths=key_lengths, block_table=block_table)
    settings = Settings(scale or 0, softcap, window, _CAUSAL[causal], dropout, flags)
    results = _attend(settings, tensors, numbers, return_lse, out_dtype)
    return (results["o"], results["lse"]) if return_lse else results["o"]


# ---- torch.nn.functional's arguments ----


def _with_one_batch_axis(tensors: Tensors, enable_gqa: bool) -> tuple[Tensors, tuple[int, ...]]:
    """Broadcasts as PyTorch does. Gives tensors of four axes, and the leading shape of the result."""
    shapes = ", ".join(f"{name} {list(t.shape)}" for name, t in tensors.items())
    if min(tensors[name].dim() for name in "qkv") < (3 if enable_gqa else 2):
        raise ValueError(f"attention: q, k and v need at least {3 if enable_gqa else 2} axes, but there are {shapes}")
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
        raise ValueError(f"attention: the leading axes do not broadcast among {shapes}") from None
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
    tensors = {"q": query, "k": key, "v": value}
    if attn_mask is not None:
        tensors["mask" if attn_mask.dtype == torch.bool else "bias"] = attn_mask
    settings = Settings(scale or 0, 0, 0, causal, dropout_p, 0 if scale is None else _core.ATTENTION_SCALE_AS_GIVEN)
    numbers = _seed_numbers(dropout_p, None, query.device)
    q, k, v = query.shape, key.shape, value.shape
    ready = len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and k[1] == v[1] and (enable_gqa or q[1] == k[1])
    if ready and (attn_mask is None or attn_mask.dim() == 4):
        return _attend(settings, tensors, numbers, False)["o"]
    tensors, leading = _with_one_batch_axis(tensors, enable_gqa)
    o = _attend(settings, tensors, numbers, False)["o"]
    return o.reshape(*leading, *o.shape[2:])
