#!/usr/bin/env python3
"""Times whole models called eagerly, stock against converted, in inference and in a training step."""

import argparse
import copy
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import kiln.torch
from networks import NETWORKS, Network
from rehearsal import convolutions_of, rehearse
from timing import keep_freed_memory, time_calls

Step = Callable[[Tensor], Tensor]

AGREEMENT = {torch.float32: 1e-3, torch.float16: 5e-2}  # relative L2 distance, after dozens of layers


def _is_language_model(model: nn.Module) -> bool:
    return hasattr(model, "lm_head")


def _logits(output: Any) -> Tensor:
    logits: Tensor = getattr(output, "logits", output)
    return logits


def inference(model: nn.Module, x: Tensor) -> Step:
    """For a language model, one step of decoding with x in its cache."""
    model.eval()
    if not _is_language_model(model):
        return torch.no_grad()(lambda x: _logits(model(x)))
    with torch.no_grad():
        cache = model(x, logits_to_keep=1)[1]

    @torch.no_grad()
    def decode(x: Tensor) -> Tensor:
        logits = _logits(model(x[:, -1:], None, None, cache))  # its name depends on the version of transformers
        cache.crop(-1)
        return logits

    return decode


def training(model: nn.Module, _: Tensor) -> Step:
    """Forward, backward and the optimiser. Its rate is 0, so that both sides keep the same weights."""
    optimiser = torch.optim.SGD(model.train().parameters(), lr=0)

    def step(x: Tensor) -> Tensor:
        optimiser.zero_grad()
        logits = _logits(model(x))
        logits.square().mean().backward()
        optimiser.step()
        return logits.detach()

    return step


def _first_result(step: Step, x: Tensor) -> Tensor:
    torch.manual_seed(0)  # for dropout
    return step(x).float().cpu()


def compare(name: str, network: Network, device: torch.device, options: argparse.Namespace) -> bool:
    on_gpu = device.type == "cuda"
    dtype, shape = (torch.float16, network.gpu_input) if on_gpu else (torch.float32, network.cpu_input)
    with device:
        stock = network.make().to(dtype)
        x = torch.randint(10_000, shape) if len(shape) == 2 else torch.randn(shape, dtype=dtype)
    if options.channels_last and len(shape) > 3:
        layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        stock, x = stock.to(memory_format=layout), x.contiguous(memory_format=layout)  # type: ignore[call-overload]
    converted: Any = kiln.torch.convert(copy.deepcopy(stock), batch_norm=options.batch_norm)
    if _is_language_model(converted):
        converted.set_attn_implementation("kiln")

    def with_benchmark(step: Step, benchmark: bool) -> Step:
        def switched(x: Tensor) -> Tensor:
            torch.backends.cudnn.benchmark = benchmark
            return step(x)

        return switched

    if on_gpu and len(shape) > 3:
        rehearse(convolutions_of(lambda: training(copy.deepcopy(stock), x)(x)))
    agreed = True
    for mode in training, inference:
        mine, theirs = with_benchmark(mode(converted, x), False), with_benchmark(mode(stock, x), True)
        start = time.perf_counter()
        got = _first_result(mine, x)
        first, want = time.perf_counter() - start, _first_result(theirs, x)
        distance = float((got - want).norm() / want.norm().clamp(min=1e-30))
        ours, peers = time_calls([mine, theirs], [x], options.seconds)
        verdict = "" if distance <= AGREEMENT[dtype] else "  DISAGREE"
        agreed &= not verdict
        figures = f"{ours * 1e3:9.2f} {peers * 1e3:9.2f} {peers / ours:6.2f} {first:8.1f} {distance:9.0e}"
        print(f"{name:14} {mode.__name__:10} {figures}{verdict}", flush=True)
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=NETWORKS, help="the default is all of them")
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--batch-norm", action="store_true", help="convert the batch norms too")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long each row is timed, at least twice a side")
    options = parser.parse_args()
    if options.device.type == "cpu":
        keep_freed_memory()
    print(f"{'model':14} {'mode':10} {'kiln_ms':>9} {'stock_ms':>9} {'ratio':>6} {'first_s':>8} {'distance':>9}")
    agreed = [compare(name, NETWORKS[name], options.device, options) for name in options.model or NETWORKS]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
