"""Attention, forward and backward; the group "decode" has no backward pass. The causal mask is aligned to the last key,
`window` counts visible keys, and a CPU uses a batch of 1.

The peer's back ends are called as the operators that scaled_dot_product_attention dispatches to. That gives each its
best form of the mask, and times a backward pass without autograd around it, on both sides.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

import kiln.torch
from kiln import _core
from kiln.torch._attention import Settings, backward_pass
from suite import Case, Route, Row, Work

aten = torch.ops.aten
TRUTH_SCORES = 1 << 25  # held at once
Kept = Callable[[], Sequence[Any]]
"""The results of a back end's own forward pass, which runs when they are first asked for."""


@dataclass
class Problem:
    gpu_batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_size: int
    causal: bool
    window: int

    def visible(self, device: torch.device) -> Tensor:
        positions = torch.arange(self.keys - self.queries, self.keys, device=device)[:, None]
        keys = torch.arange(self.keys, device=device)
        reach = self.window or self.keys + self.queries
        return (keys > positions - reach) & (keys <= positions + (0 if self.causal else reach - 1))


class Backend:
    """`forward` gives o, lse, and whatever else `backward` wants of it."""

    def __init__(self, problem: Problem, like: Tensor) -> None:
        self.problem, self.like = problem, like
        self.is_causal = problem.causal and problem.queries == problem.keys and not problem.window

    @cached_property
    def bias(self) -> Tensor | None:
        """The mask, where the flag is not enough."""
        p, like = self.problem, self.like
        if self.is_causal or not (p.window or (p.causal and p.queries > 1)):
            return None
        return like.new_zeros(p.queries, p.keys).masked_fill_(~p.visible(like.device), -torch.inf)[None, None]

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> Sequence[Any]:
        raise NotImplementedError

    def backward(self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor, kept: Kept) -> Any:
        raise NotImplementedError


class CpuFlash(Backend):
    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> Sequence[Any]:
        return torch._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0, self.is_causal, attn_mask=self.bias)

    def backward(self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor, kept: Kept) -> Any:
        operator = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
        return operator(d_o, q, k, v, o, kept()[1], 0, self.is_causal, attn_mask=self.bias)


class Flash(Backend):
    """It takes (batch, rows, heads, head size), and has windows and the last-key alignment of its own."""

    def _settings(self) -> tuple[tuple[Any, ...], dict[str, int]]:
        p = self.problem
        window = {"window_size_left": p.window - 1, "window_size_right": 0 if p.causal else p.window - 1}
        return (None, None, p.queries, p.keys, 0, p.causal), window if p.window else {}

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> Sequence[Any]:
        settings, window = self._settings()
        o, *rest = aten._flash_attention_forward(*(t.transpose(1, 2) for t in (q, k, v)), *settings, False, **window)
        return o.transpose(1, 2), *rest

    def backward(self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor, kept: Kept) -> Any:
        settings, window = self._settings()
        tensors = [t.transpose(1, 2) for t in (d_o, q, k, v, o)]
        gradients = aten._flash_attention_backward(*tensors, kept()[1], *settings, *kept()[2:4], **window)
        return [t.transpose(1, 2) for t in gradients]


class Cudnn(Backend):
    """Each new pass takes it a second or more to compile, so the backward one makes do without a forward one."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> Sequence[Any]:
        return tuple(aten._scaled_dot_product_cudnn_attention(q, k, v, self.bias, training, 0, self.is_causal))

    def backward(self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor, kept: Kept) -> Any:
        operator = aten._scaled_dot_product_cudnn_attention_backward
        unused_seed, lengths = q.new_empty((), dtype=torch.int64), (None, None, q.shape[2], k.shape[2])
        return operator(
            d_o, q, k, v, o, lse[..., None], unused_seed, unused_seed, self.bias, *lengths, 0, self.is_causal
        )


class Efficient(Backend):
    """The only fused back end for f32. It has no groups, so k and v are repeated."""

    def _operands(self, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor | None]:
        group = self.problem.heads // self.problem.kv_heads
        bias = None if self.bias is None else self.bias.expand(*q.shape[:3], -1)
        return [q, *(t.repeat_interleave(group, 1) if group > 1 else t for t in (k, v)), bias]

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> Sequence[Any]:
        operator = aten._scaled_dot_product_efficient_attention
        return tuple(operator(*self._operands(q, k, v), training, 0, self.is_causal))

    def backward(self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor, kept: Kept) -> Any:
        operator = aten._scaled_dot_product_efficient_attention_backward
        dq, dk, dv, _ = operator(
            d_o, *self._operands(q, k, v), o, *kept()[1:4], 0, [True] * 3 + [False], self.is_causal
        )
        return dq, *(t if t.shape == k.shape else t.unflatten(1, (k.shape[1], -1)).sum(2) for t in (dk, dv))


def truth(problem: Problem, q: Tensor, k: Tensor, v: Tensor, *o_lse_do: Tensor) -> Tensor | list[Tensor]:
    """The formula or its gradients, a few heads at a time."""
    hidden = ~problem.visible(q.device)
    flat = [t.flatten(0, 1).detach().requires_grad_(bool(o_lse_do)) for t in (q, k, v)]
    parts = []
    for heads in torch.arange(len(flat[0]), device=q.device).split(max(TRUTH_SCORES // hidden.numel(), 1)):
        kv_heads = heads // (problem.heads // problem.kv_heads)
        scores = flat[0][heads] @ flat[1][kv_heads].mT * problem.head_size**-0.5
        o = scores.masked_fill_(hidden, -torch.inf).softmax(-1) @ flat[2][kv_heads]
        if o_lse_do:
            o.backward(o_lse_do[2][heads // problem.heads, heads % problem.heads])
        parts.append(o.detach())
    if not o_lse_do:
        return torch.cat(parts).view(q.shape)
    return [t.grad.view(like.shape) for t, like in zip(flat, (q, k, v), strict=True) if t.grad is not None]


def forward_route(backend: Backend) -> Route:
    return lambda q, k, v: backend.forward(q, k, v, False)[0]


def first_that_works(passes: Sequence[Kept]) -> Sequence[Any]:
    for forward in passes[:-1]:
        with contextlib.suppress(RuntimeError):
            return forward()
    return passes[-1]()


def make(p: Problem, backward: bool, layout: str, device: torch.device, dtype: torch.dtype) -> Work:
    batch = p.gpu_batch if device.type == "cuda" else 1

    def random(heads: int, rows: int) -> Tensor:
        shape = (batch, heads, rows, p.head_size) if layout == "bhsd" else (batch, rows, heads, p.head_size)
        tensor = torch.empty(shape, device=device, dtype=dtype).uniform_(-1.7, 1.7)
        return tensor if layout == "bhsd" else tensor.transpose(1, 2)

    q, k, v = inputs = [random(p.heads, p.queries), random(p.kv_heads, p.keys), random(p.kv_heads, p.keys)]
    kinds = [CpuFlash] if device.type == "cpu" else [Efficient] if dtype == torch.float32 else [Flash, Cudnn]
    backends = [kind(p, q) for kind in kinds]
    product = 2 * batch * p.heads * int(p.visible(device).count_nonzero()) * p.head_size
    if not backward:
        mine = partial(kiln.torch.attention, causal="last" if p.causal else None, window=p.window)
        return Work(inputs, mine, partial(truth, p), [forward_route(b) for b in backends], flops=2 * product)

    settings = Settings(window=p.window, causal=_core.CAUSAL_LAST if p.causal else _core.NOT_CAUSAL)

    def gradients(q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor) -> list[Tensor]:
        return list(backward_pass(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, "d_o": d_o})[:3])

    passes = [cache(partial(backend.forward, q, k, v, True)) for backend in backends]
    o, lse, *_ = first_that_works(passes)
    inputs += [torch.empty_like(q).copy_(o), lse.flatten(2)[..., : p.queries].contiguous(), random(p.heads, p.queries)]
    peers: list[Route] = [partial(backend.backward, kept=kept) for backend, kept in zip(backends, passes, strict=True)]
    return Work(inputs, gradients, partial(truth, p), peers, flops=5 * product)


def cases(row: Row) -> Iterator[Case]:
    heads, kv_heads, queries, keys = map(row.number, ("heads", "kv_heads", "queries", "keys"))
    causal, window = row.number("causal", 0) > 0, row.number("window", 0)
    problem = Problem(row.number("gpu_batch"), heads, kv_heads, queries, keys, row.number("head_dim"), causal, window)
    if heads % kv_heads:
        raise ValueError(f"{heads} heads do not split among {kv_heads} kv_heads")
    if causal and queries > keys:
        raise ValueError(f"a causal problem has {queries} queries, but only {keys} keys")
    if window and not causal and queries != keys:
        raise ValueError(f"a window without a causal mask needs as many queries as keys, not {queries} and {keys}")
    for name in ("forward",) if row["group"] == "decode" else ("forward", "backward"):
        for layout in ("bhsd", "bshd"):
            yield Case(row["group"], row["name"], name, layout, partial(make, problem, name == "backward", layout))
