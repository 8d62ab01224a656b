"""Timing several routes against each other, and measuring what a device can do."""

import ctypes
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from suite import Route

LEAST_ROUNDS, MOST_ROUNDS = 2, 50
ROUND_SECONDS = 1e-3  # long enough to hide the clock and the launch of a graph
LONG_ROUND_SECONDS = 0.25  # of calls on the host, which then vary too little to be repeated in a quick run
L2_FILLS = 3  # data touched between two uses of one input, in sizes of the L2 cache
MOST_COPIES = 512


def keep_freed_memory() -> None:
    """Otherwise both sides are timed mostly on the page faults of each new result."""
    trim_threshold, most_mappings = -1, -4  # mallopt's parameters
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(most_mappings, 0)


def _clock(route: Route, inputs: Sequence[Tensor], calls: int) -> float:
    """Seconds for each call, as the host sees them."""
    wait: Callable[[], None] = torch.cuda.synchronize if inputs[0].is_cuda else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        route(*inputs)
    wait()
    return (time.perf_counter() - start) / calls


def _rounds(seconds: float, round_seconds: float) -> int:
    return min(max(int(seconds / round_seconds), LEAST_ROUNDS), MOST_ROUNDS)


def time_calls(routes: Sequence[Route], inputs: Sequence[Tensor], seconds: float) -> list[float]:
    """Each route's best time for a plain call. The routes take turns, for about `seconds` in all."""
    best = [_clock(route, inputs, 1) for route in routes]
    if not seconds and sum(best) > LONG_ROUND_SECONDS:
        return best
    calls = [math.ceil(ROUND_SECONDS / once) for once in best]
    for _ in range(_rounds(seconds, sum(once * count for once, count in zip(best, calls, strict=True)))):
        for i, route in enumerate(routes):
            best[i] = min(best[i], _clock(route, inputs, calls[i]))
    return best


class GraphTimer:
    """Times routes on the current GPU by replaying them from graphs. It makes its own stream the current one."""

    def __init__(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        self._l2_bytes: int = torch.cuda.get_device_properties().L2_cache_size
        self._pool = torch.cuda.graph_pool_handle()
        # A pool lives only as long as one of its graphs, and filling a new one for each case is slow.
        self._keeper = self._capture(lambda: torch.zeros(1, device="cuda"), [[]], 1)

    def _capture(self, route: Route, copies: Sequence[Sequence[Tensor]], laps: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        held: deque[object] = deque(maxlen=len(copies))  # so that the results rotate too
        graph.capture_begin(pool=self._pool)
        try:
            held.extend(route(*inputs) for _ in range(laps) for inputs in copies)
        finally:
            graph.capture_end()
        return graph

    @staticmethod
    def _replay(graphs: Sequence[torch.cuda.CUDAGraph], rounds: int) -> list[float]:
        """Each graph's best time. Nothing waits until all is queued, so the GPU does not wait for the host."""
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(rounds * len(graphs) + 1)]
        marks[0].record()
        for i, mark in enumerate(marks[1:]):
            graphs[i % len(graphs)].replay()
            mark.record()
        marks[-1].synchronize()
        times = [start.elapsed_time(stop) / 1e3 for start, stop in pairwise(marks)]
        return [min(times[i :: len(graphs)]) for i in range(len(graphs))]

    def time(self, routes: Sequence[Route], inputs: Sequence[Tensor], touched: int, seconds: float) -> list[float]:
        """As time_calls, for routes that have run before and touch so many bytes."""
        count = min(math.ceil(L2_FILLS * self._l2_bytes / max(touched, 1)), MOST_COPIES)
        copies = [inputs]
        copies += [[t.detach().clone().requires_grad_(t.requires_grad) for t in inputs] for _ in range(count - 1)]
        laps = [math.ceil(ROUND_SECONDS / (count * _clock(route, inputs, 1))) for route in routes]
        graphs = [self._capture(route, copies, n) for route, n in zip(routes, laps, strict=True)]
        first = self._replay(graphs, 1)  # includes uploading them
        best = self._replay(graphs, _rounds(seconds, sum(first)))
        return [total / (count * n) for total, n in zip(best, laps, strict=True)]


@dataclass
class Rates:
    flops: float  # a second, in a large matrix product
    bytes: float  # read and written a second, in a large copy

    def floor(self, flops: float, touched: int) -> float:
        return max(flops / self.flops, touched / self.bytes)


def measure_rates(device: torch.device, dtype: torch.dtype, seconds: float) -> Rates:
    on_gpu = device.type == "cuda"
    side, copy_bytes = (8192, 1 << 30) if on_gpu else (1024, 1 << 27)
    # Most CPUs multiply 16-bit numbers by way of f32, and PyTorch does that slowly.
    a, b = torch.randn(2, side, side, device=device, dtype=dtype if on_gpu else torch.float32)
    source, target = torch.ones(2, copy_bytes // 4, device=device)
    products: list[Route] = [lambda a, b: a @ b.T]
    if not on_gpu:  # oneDNN uses wider vectors than MKL does on some makers' processors
        products.append(lambda a, b: torch.nn.functional.linear(a.to_mkldnn(), b.to_mkldnn()))
    for product in products:
        product(a, b)
    product_seconds = min(time_calls(products, [a, b], seconds))
    repeats = 8 if on_gpu else 1  # so that waiting for the GPU adds next to nothing
    (copy_seconds,) = time_calls([lambda s, t: [t.copy_(s) for _ in range(repeats)]], [source, target], seconds)
    return Rates(2 * side**3 / product_seconds, 2 * copy_bytes * repeats / copy_seconds)
