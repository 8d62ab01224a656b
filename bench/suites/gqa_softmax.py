"""The causal softmax of GQA's scores. There is no peer: "of floor" is the share of the copy rate, over the columns that
must be read and written. Several tokens follow a past if `total` is larger than `tokens`."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import kiln.torch
from suite import Case, Row, Work


def make(row: Row, device: torch.device, dtype: torch.dtype) -> Work:
    batch = row.number("gpu_batch" if device.type == "cuda" else "cpu_batch")
    heads, tokens, total, capacity = map(row.number, ("heads", "tokens", "total", "capacity"))
    window = row.number("window", 0)
    columns, ends = torch.arange(capacity, device=device), torch.arange(total - tokens, total, device=device)[:, None]
    visible = (columns <= ends) & (columns > ends - (window or capacity))
    x = torch.empty(batch, heads, tokens, capacity, device=device, dtype=dtype).uniform_(-8, 8)

    def mine(x: Tensor, y: Tensor, seqlens_k: Tensor) -> Tensor:
        return kiln.torch.gqa_softmax(x, seqlens_k, window=window, chunked=total > tokens, out=y)

    return Work(
        inputs=[x, torch.zeros_like(x), torch.full((batch,), total - 1, device=device, dtype=torch.int32)],
        kiln=mine,
        truth=lambda x, *_: x.masked_fill_(~visible, -torch.inf).softmax(-1),
        bytes=batch * heads * (int(visible.count_nonzero()) + tokens * total) * x.element_size(),
    )


def cases(row: Row) -> Iterator[Case]:
    _, _, _, tokens, total, capacity = map(
        row.number, ("gpu_batch", "cpu_batch", "heads", "tokens", "total", "capacity")
    )
    row.number("window", 0)
    if not tokens <= total <= capacity:
        raise ValueError(f"total is {total}, but must lie between {tokens} tokens and a capacity of {capacity}")
    yield Case(row["group"], row["name"], "forward", "dense", partial(make, row))
