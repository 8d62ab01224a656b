"""Attention, forward and backward; the group "decode" has no backward pass. The causal mask is aligned to the last key,
`window` counts visible keys, and a CPU uses a batch of 1.

The peer's back ends are called as the operators that scaled_dot_product_attention dispatches to. That gives each its
best form of the mask, and times a backward pass without autograd around it, on both sides. The peer also gets two
routes that a PyTorch user has to ask for: a group's heads folded into the queries, and FlexAttention.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as functorch_config
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

import kiln.torch
from kiln import _core
from kiln.torch._attention import Settings, backward_pass
from suite import Case, Route, Row, Work

aten = torch.ops.aten
FEW_QUERIES = 16  # which is decoding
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

    @property
    def needs_mask(self) -> bool:
        """PyTorch's flag is_causal is not enough."""
        return bool(self.window) or (self.causal and self.queries not in (1, self.keys))

    def sees(self, query: Tensor, key: Tensor) -> Tensor:
        position, reach = query + (self.keys - self.queries), self.window or self.keys + self.queries
        return (key > position - reach) & (key <= position + (0 if self.causal else reach - 1))

    def visible(self, device: torch.device) -> Tensor:
        return self.sees(torch.arange(self.queries, device=device)[:, None], torch.arange(self.keys, device=device))

    def batch(self, device: torch.device) -> int:
        return self.gpu_batch if device.type == "cuda" else 1

    def product_flops(self, device: torch.device) -> int:
        return 2 * self.batch(device) * self.heads * int(self.visible(device).count_nonzero()) * self.head_size


class Backend:
    """`forward` gives o, lse, and whatever else `backward` wants of it."""

    def __init__(self, problem: Problem, like: Tensor) -> None:
        self.problem, self.like = problem, like
        self.is_causal = problem.causal and problem.queries == problem.keys and not problem.window

    @cached_property
    def bias(self) -> Tensor | None:
        """The mask, where the flag is not enough."""
        p, like = self.problem, self.like
        if not p.needs_mask:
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


class Flex(Backend):
    """It skips hidden tiles under any mask. Its backward pass exists only under autograd."""

    @cached_property
    def attend(self) -> Callable[[Tensor, Tensor, Tensor], Any]:
        p = self.problem
        torch.compiler.reset()  # or it gives up after a few shapes
        blocks: BlockMask = create_block_mask(
            lambda _b, _h, query, key: p.sees(query, key), None, None, p.queries, p.keys, self.like.device
        )
        return partial(torch.compile(flex_attention, dynamic=False), block_mask=blocks, enable_gqa=True)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> Sequence[Any]:
        inputs = [t.detach().requires_grad_(training) for t in (q, k, v)]
        with functorch_config.patch(donated_buffer=False):
            return self.attend(*inputs), inputs

    def backward(self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor, kept: Kept) -> Any:
        own_o, inputs = kept()
        return torch.autograd.grad(own_o, inputs, d_o, retain_graph=True)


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


def folded_route(kind: type[Backend], p: Problem, like: Tensor) -> Route:
    """The heads of a group become more queries of one head, so that k and v are read once."""
    group = p.heads // p.kv_heads
    backend = kind(replace(p, heads=p.kv_heads, queries=group * p.queries, causal=False, window=0), like)
    mask = Backend(p, like).bias
    backend.bias = None if mask is None else mask.repeat(1, 1, group, 1)

    def route(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        o: Tensor = backend.forward(q.reshape(len(q), p.kv_heads, -1, p.head_size), k, v, False)[0]
        return o.reshape(q.shape)

    return route


def backends_of(p: Problem, like: Tensor) -> list[Backend]:
    if not like.is_cuda:
        return [CpuFlash(p, like)]
    if like.dtype == torch.float32:
        return [Efficient(p, like)]
    kinds = [Flash, Cudnn, *[Efficient] * (p.heads == p.kv_heads), *[Flex] * p.needs_mask]
    return [kind(p, like) for kind in kinds]


def forward_routes(p: Problem, like: Tensor) -> list[Route]:
    routes = [forward_route(backend) for backend in backends_of(p, like)]
    if like.is_cuda and p.heads > p.kv_heads and p.queries <= FEW_QUERIES and p.queries < p.keys:
        kinds = [Efficient] if like.dtype == torch.float32 else [Cudnn, Efficient if p.needs_mask else Flash]
        routes += [folded_route(kind, p, like) for kind in kinds]
    return routes


def first_that_works(passes: Sequence[Kept]) -> Sequence[Any]:
    for forward in passes[:-1]:
        with contextlib.suppress(RuntimeError):
            return forward()
    return passes[-1]()


def random_rows(p: Problem, heads: int, rows: int, layout: str, device: torch.device, dtype: torch.dtype) -> Tensor:
    shape = (heads, rows) if layout == "bhsd" else (rows, heads)
    tensor = torch.empty(p.batch(device), *shape, p.head_size, device=device, dtype=dtype).uniform_(-1.7, 1.7)
    return tensor if layout == "bhsd" else tensor.transpose(1, 2)


def random_inputs(p: Problem, layout: str, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    shapes = (p.heads, p.queries), (p.kv_heads, p.keys), (p.kv_heads, p.keys)
    return [random_rows(p, heads, rows, layout, device, dtype) for heads, rows in shapes]


def make(p: Problem, backward: bool, layout: str, device: torch.device, dtype: torch.dtype) -> Work:
    q, k, v = inputs = random_inputs(p, layout, device, dtype)
    product = p.product_flops(device)
    if not backward:
        mine = partial(kiln.torch.attention, causal="last" if p.causal else None, window=p.window)
        return Work(inputs, mine, partial(truth, p), forward_routes(p, q), flops=2 * product)

    settings = Settings(window=p.window, causal=_core.CAUSAL_LAST if p.causal else _core.NOT_CAUSAL)

    def gradients(q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, d_o: Tensor) -> list[Tensor]:
        return list(backward_pass(settings, {"q": q, "k": k, "v": v, "o": o, "lse": lse, "d_o": d_o})[:3])

    backends = backends_of(p, q)
    passes = [cache(partial(backend.forward, q, k, v, True)) for backend in backends]
    o, lse, *_ = first_that_works(passes)
    d_o = random_rows(p, p.heads, p.queries, layout, device, dtype)
    inputs += [torch.empty_like(q).copy_(o), lse.flatten(2)[..., : p.queries].contiguous(), d_o]
    peers: list[Route] = [partial(backend.backward, kept=kept) for backend, kept in zip(backends, passes, strict=True)]
    return Work(inputs, gradients, partial(truth, p), peers, flops=5 * product)


def problem_of(row: Row) -> Problem:
    heads, kv_heads, queries, keys = map(row.number, ("heads", "kv_heads", "queries", "keys"))
    causal, window = row.number("causal", 0) > 0, row.number("window", 0)
    if heads % kv_heads:
        raise ValueError(f"{heads} heads do not split among {kv_heads} kv_heads")
    if causal and queries > keys:
        raise ValueError(f"a causal problem has {queries} queries, but only {keys} keys")
    if window and not causal and queries != keys:
        raise ValueError(f"a window without a causal mask needs as many queries as keys, not {queries} and {keys}")
    return Problem(row.number("gpu_batch"), heads, kv_heads, queries, keys, row.number("head_dim"), causal, window)


def cases(row: Row) -> Iterator[Case]:
    problem = problem_of(row)
    for name in ("forward",) if row["group"] == "decode" else ("forward", "backward"):
        for layout in ("bhsd", "bshd"):
            yield Case(row["group"], row["name"], name, layout, partial(make, problem, name == "backward", layout))
