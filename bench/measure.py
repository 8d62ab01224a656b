"""Checking and timing cases on one device."""

import contextlib
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from unittest import mock

import torch
from torch import Tensor

from kiln import _core
from kiln.torch._operation import Operation, open_device
from kiln.torch._prepared import Draft, forget_calls
from rehearsal import Call, rehearse
from suite import Case, Route, Work
from timing import GraphTimer, Rates, keep_freed_memory, measure_rates, time_calls

# Each type with the relative L2 error that one pass may have.
TYPES = {
    "f32": (torch.float32, 1e-5),
    "tf32": (torch.float32, 1e-3),
    "f16": (torch.float16, 1e-3),
    "bf16": (torch.bfloat16, 8e-3),
}
EFFORTS = {"estimate": [False], "measure": [True], "both": [False, True]}  # whether kiln measures
CASES_AT_ONCE = 48  # whose data is held while their peers compile
PEER_SLACK = 30  # the peer may trade accuracy for speed, as with Winograd, but must solve the same problem
COMPILED_AHEAD = 12  # candidates for each problem, when kiln is to measure them


class WrongResultError(Exception):
    pass


# What a case can raise and still leave the process fit for the next one.
HARMLESS = (WrongResultError, ValueError, NotImplementedError)


@dataclass
class Result:
    kiln: float  # seconds
    peer: float | None
    floor: float
    error: float
    choice: str
    measuring: "Result | None" = None  # when both efforts are timed, the rest is the estimating one's


@dataclass
class _Side:
    """kiln at one effort, checked."""

    route: Route
    choice: str
    error: float
    peers: list[Route]
    touched: int


def _tensors(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results


def _error(got: Sequence[Tensor], want: Sequence[Tensor]) -> float:
    """The largest relative L2 error among the results, or NaN."""
    errors = []
    for mine, theirs in zip(got, want, strict=True):
        if mine.shape != theirs.shape:
            raise WrongResultError(f"a result has shape {list(mine.shape)} instead of {list(theirs.shape)}")
        exact = theirs.detach().to(torch.float64 if theirs.dtype == torch.float64 else torch.float32)
        errors.append((mine.detach().to(exact.dtype) - exact).norm() / exact.norm().clamp(min=1e-30))
    return float(torch.stack([error.double() for error in errors]).max())


def _truth(work: Work) -> Sequence[Tensor]:
    wide = [t.detach().double().requires_grad_(t.requires_grad) if t.is_floating_point() else t for t in work.inputs]
    torch.backends.cudnn.enabled = False  # PyTorch's own kernels need no planning
    try:
        return _tensors(work.truth(*wide))
    finally:
        torch.backends.cudnn.enabled = True


def _with_benchmark(benchmark: bool, route: Route) -> Route:
    """The one switch sets the effort of both sides."""

    def switched(*inputs: Tensor) -> Tensor | Sequence[Tensor]:
        torch._C._set_cudnn_benchmark(benchmark)
        return route(*inputs)

    return switched


def _operations(work: Work) -> list[Operation]:
    """What kiln's route would run, without running it."""
    found: list[Operation] = []
    forget_calls()
    try:
        with mock.patch.object(Draft, "run", lambda _draft, operation, *_, **__: found.append(operation)):
            work.kiln(*work.inputs)
    finally:
        forget_calls()
    return found


class Bench:
    def __init__(
        self, device: str | None, type_name: str | None, threads: int | None, effort: str, seconds: float | None
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.kiln_device = _core.Device(device)
        self.device = torch.device(self.kiln_device.name)
        on_gpu = self.device.type == "cuda"
        self.type_name = type_name or ("f16" if on_gpu else "f32")
        self.dtype, self.bound = TYPES[self.type_name]
        self.efforts = EFFORTS[effort]
        self.seconds = (0.02 if on_gpu else 0.3) if seconds is None else seconds
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = self.type_name == "tf32"
        if on_gpu:
            torch.cuda.set_device(self.device)
        else:
            keep_freed_memory()
        self.graphs = GraphTimer() if on_gpu else None

    def describe(self, rates: Rates) -> str:
        device = self.kiln_device
        efforts = " and ".join("measuring" if measures else "estimating" for measures in self.efforts)
        return (
            f"{device.model} ({device.isa}, {device.units} {'multiprocessors' if self.graphs else 'threads'}), "
            f"{self.type_name}, kiln {_core.version} {efforts}, "
            f"PyTorch {torch.__version__}; matrix product {rates.flops / 1e12:.3g} TFLOP/s, "
            f"copy {rates.bytes / 1e9:.0f} GB/s"
        )

    def rates(self) -> Rates:
        return measure_rates(self.device, self.dtype, self.seconds)

    def compile(self, cases: Sequence[Case], peers_too: bool) -> None:
        """Compiles the cases' GPU kernels side by side. What fails here fails again, with its name, in `run`."""
        if not self.graphs:
            return
        device = open_device(self.device)  # kiln.torch's own, which keeps the kernels loaded

        def build(operation: Operation) -> None:
            flags = operation.flags(self.device)
            found = _core.find(device, operation.problem, _core.Options(flags=flags))
            for choice, _, _ in found[: COMPILED_AHEAD if any(self.efforts) else 1]:
                _core.Plan(device, operation.problem, _core.Options(flags=flags, choice=choice))

        with ThreadPoolExecutor() as pool:
            for first in range(0, len(cases), CASES_AT_ONCE):
                peers: list[Call] = []
                for case in cases[first : first + CASES_AT_ONCE]:
                    with contextlib.suppress(Exception):
                        work = case.make(self.device, self.dtype)
                        pool.map(build, _operations(work))
                        peers += [partial(peer, *work.inputs) for peer in work.peers if peers_too and work.searches]
                rehearse(peers)

    def _check(self, work: Work, got: Sequence[Tensor]) -> tuple[float, list[Route]]:
        """kiln's error, and the peer's routes that work. Two sides that agree are both right, so the slow truth is
        worked out only to settle a difference."""
        bound = self.bound * work.slack
        peers, refusal = [], None
        for route in work.peers:
            try:
                peer = _with_benchmark(True, route)
                peers.append((peer, _tensors(peer(*work.inputs))))
            except RuntimeError as raised:
                refusal = raised
        if refusal and not peers:
            raise refusal
        errors = [_error(got, theirs) for _, theirs in peers]
        if errors and all(error <= bound for error in errors):
            return max(errors), [peer for peer, _ in peers]
        truth = _truth(work)
        error = _error(got, truth)
        if not error <= bound:
            raise WrongResultError(f"kiln's error is {error:.2g}, over the bound of {bound:.2g}")
        right = [peer for peer, theirs in peers if not work.comparable or _error(theirs, truth) <= PEER_SLACK * bound]
        if peers and not right:
            raise WrongResultError(f"the peer's error is {_error(peers[0][1], truth):.2g}, and kiln's {error:.2g}")
        return error, right

    def _checked(self, work: Work, measures: bool, operations: Sequence[Operation]) -> _Side:
        route = _with_benchmark(measures, work.kiln)
        got = _tensors(route(*work.inputs))
        choice = " + ".join(operation.plan(self.device).choice for operation in operations)
        try:
            error, peers = self._check(work, got)
        except WrongResultError as wrong:
            raise WrongResultError(f"{wrong} ({choice})") from None
        touched = work.bytes or sum({t.data_ptr(): t.nbytes for t in (*work.inputs, *got)}.values())
        return _Side(route, choice, error, peers, touched)

    def run(self, case: Case, rates: Rates) -> Result:
        torch.manual_seed(zlib.crc32(f"{case.group} {case.name} {case.pass_} {case.layout}".encode()))
        torch.backends.cudnn.benchmark = False  # making the data may run kiln
        work = case.make(self.device, self.dtype)
        operations = _operations(work)
        sides = [self._checked(work, measures, operations) for measures in self.efforts]
        routes, touched = [*(side.route for side in sides), *sides[0].peers], sides[0].touched
        if self.graphs and not work.eager:
            times = self.graphs.time(routes, work.inputs, touched, self.seconds)
        else:
            times = time_calls(routes, work.inputs, self.seconds)
        peer, floor = min(times[len(sides) :], default=None), rates.floor(work.flops, touched)
        first, *others = (
            Result(t, peer, floor, side.error, side.choice) for side, t in zip(sides, times, strict=False)
        )
        first.measuring = others[0] if others else None
        return first
