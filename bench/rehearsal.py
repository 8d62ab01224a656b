"""Letting cuDNN compile side by side, before anything is timed.

Its first search for a shape spends about a third of a second of one core on compiling. The process keeps the kernels,
but each thread keeps its own winners. So the thread that is timed searches again, quickly and with the GPU to itself.
"""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Call = Callable[[], object]


def rehearse(calls: Iterable[Call]) -> None:
    """What fails here fails again when it is timed."""

    def attempt(call: Call) -> None:
        with contextlib.suppress(Exception):
            call()

    # Otherwise each search hands all cached memory back to the driver.
    torch._C._cudnn_set_conv_benchmark_empty_cache(False)
    torch.cuda.synchronize()  # the threads use another stream
    torch.backends.cudnn.benchmark = True
    with ThreadPoolExecutor() as pool:
        pool.map(attempt, calls)
    torch.backends.cudnn.benchmark = False
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


class _Convolutions(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[str, Call] = {}

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in (torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default):
            forms = [(a.shape, a.stride()) if isinstance(a, Tensor) else a for a in args]
            self.calls[f"{op} {forms}"] = partial(op, *(a.detach() if isinstance(a, Tensor) else a for a in args))
        return op(*args, **(kwargs or {}))


def convolutions_of(step: Call) -> list[Call]:
    """Runs the step without searching, and gives each different call of PyTorch's convolution in it."""
    torch.backends.cudnn.benchmark = False
    with _Convolutions() as seen:
        step()
    return list(seen.calls.values())
