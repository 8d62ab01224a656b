#!/usr/bin/env python3
"""Times what an eager call costs the host, kiln against PyTorch, on problems so small that little else is left.

On a GPU the clock stops before the wait for the kernels. "record" is a forward pass that autograd records, and
"backward" is one node's share of a backward pass through several, since starting the engine costs both sides alike.
"""

import argparse
import copy
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import kiln.torch

CALLS = 16  # in a round; few enough that a GPU's queue never fills
MODES = "forward", "record", "backward"

Layer = Callable[[Tensor], Tensor]
"""Its result has the shape of its input, so that calls can be chained."""


def _sequence(module: nn.Module, x: Tensor) -> Any:
    return module(x)[0]


def _causal(function: Callable[..., Tensor]) -> Layer:
    return lambda x: function(x, x, x, is_causal=True)


def _modules(width: int, side: int) -> Iterator[tuple[str, nn.Module, Tensor]]:
    image, sequence = torch.rand(side // 4, width, side, side), torch.rand(side // 2, side // 2, width)
    last: Any = {"memory_format": torch.channels_last}
    yield "conv 1x1", nn.Conv2d(width, width, 1, bias=False), image
    yield "conv 3x3 bias", nn.Conv2d(width, width, 3, padding=1), image
    yield "conv 3x3 last", nn.Conv2d(width, width, 3, padding=1, bias=False).to(**last), image.to(**last)
    yield "conv depthwise", nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False), image
    yield "batch norm", nn.BatchNorm2d(width), image
    yield "lstm", nn.LSTM(width, width), sequence
    yield "gru 2 layers", nn.GRU(width, width // 2, 2, bidirectional=True), sequence


def layers(dtype: torch.dtype, large: bool) -> Iterator[tuple[str, Layer, Layer, Tensor]]:
    """A name, kiln's layer, PyTorch's, and an input."""
    for name, stock, x in _modules(128, 56) if large else _modules(16, 4):
        mine = kiln.torch.convert(copy.deepcopy(stock.to(dtype)), batch_norm=True)
        if isinstance(stock, nn.RNNBase):
            yield name, partial(_sequence, mine), partial(_sequence, stock), x.to(dtype)
        else:
            yield name, mine, stock, x.to(dtype)
    heads = torch.rand((4, 16, 1024, 64) if large else (1, 2, 8, 32), dtype=dtype)
    ours, theirs = kiln.torch.scaled_dot_product_attention, functional.scaled_dot_product_attention
    yield "attention", _causal(ours), _causal(theirs), heads


def _round(layer: Layer, x: Tensor, mode: str) -> float:
    """Seconds for each call."""
    y = x.detach().requires_grad_(mode != "forward")
    with torch.set_grad_enabled(mode != "forward"):
        start = time.perf_counter()
        for _ in range(CALLS):
            y = layer(y)
    if mode == "backward":
        start = time.perf_counter()
        y.backward(x)
    seconds = time.perf_counter() - start
    if x.is_cuda:
        torch.cuda.synchronize()
    return seconds / CALLS


def best_times(sides: Sequence[Layer], x: Tensor, mode: str, rounds: int) -> list[float]:
    times = [[_round(layer, x, mode) for layer in sides] for _ in range(rounds + 1)]
    return [min(column) for column in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--large", action="store_true", help="layers that fill a GPU, which take other solvers")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with options.device:
        rows = list(layers(torch.float16 if options.device.type == "cuda" else torch.float32, options.large))
    print(f"{'layer':16} {'mode':9} {'kiln_us':>8} {'stock_us':>8} {'more_us':>8}")
    for name, mine, stock, x in rows:
        for mode in MODES:
            ours, theirs = (1e6 * seconds for seconds in best_times([mine, stock], x, mode, options.rounds))
            print(f"{name:16} {mode:9} {ours:8.1f} {theirs:8.1f} {ours - theirs:+8.1f}", flush=True)


if __name__ == "__main__":
    main()
