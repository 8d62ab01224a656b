"""Attends to a context that is split across ranks. Only the partial results travel, never the keys or the values.

torchrun --standalone --nproc-per-node 2 examples/split_attention.py [RESULT.pt]
"""

import os
import sys

import torch
from torch import Tensor, distributed

import kiln.torch

HEADS, KV_HEADS, SIZE, QUERIES = 8, 2, 64, 32
PAGES, PAGE_KEYS = 16, 1024


def queries() -> Tensor:
    return torch.randn(1, HEADS, QUERIES, SIZE, generator=torch.Generator().manual_seed(PAGES))


def context(pages: range) -> Tensor:
    """The keys and the values of some pages."""
    shape = 2, 1, KV_HEADS, PAGE_KEYS, SIZE
    return torch.cat([torch.randn(shape, generator=torch.Generator().manual_seed(page)) for page in pages], -2)


def gathered(mine: Tensor) -> Tensor:
    everyones = mine.new_empty(distributed.get_world_size(), *mine.shape)
    distributed.all_gather(list(everyones), mine)
    return everyones


def main() -> None:
    enough_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if enough_gpus else torch.device("cpu")
    distributed.init_process_group("nccl" if enough_gpus else "gloo", device_id=device if enough_gpus else None)
    rank = distributed.get_rank()

    k, v = context(range(rank, PAGES, distributed.get_world_size())).to(device)
    part_o, part_lse = kiln.torch.attention(queries().to(device), k, v, return_lse=True)
    o, _ = kiln.torch.merge_attention(gathered(part_o), gathered(part_lse))

    print(f"rank {rank} held {k.shape[2]} of {PAGES * PAGE_KEYS} keys, and the result's norm is {o.norm():.6f}")
    if rank == 0 and sys.argv[1:]:
        torch.save(o, sys.argv[1])
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
