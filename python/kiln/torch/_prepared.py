"""Calls that are worked out once for each combination of settings, forms and switches, and then only repeated.

A family writes what a call does as a script: a function of a Draft, the settings, and a Slot for each tensor. The
script sees forms and no data, so what it drafts serves every later call that looks the same, from C++.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._devices import GPU_ALIGNMENT
from ._operation import Form, Operation, cached, form

Script = Callable[..., Any]
"""Gives the call's results: a Slot that it made, None, or tuples and lists of those."""

_fills_memory = torch._C._get_deterministic_algorithms
_READER = _core.Reader(Tensor, Tensor.is_neg)


class Slot(int):
    """Stands for a tensor, by its number in the call."""

    form: Form
    device: torch.device
    is_aligned = True
    is_negated = False


def form_of(slot: Slot | None) -> Form | None:
    return None if slot is None else slot.form


class Draft:
    """A call on the device of its first tensor."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self.device: torch.device = tensors[0].device
        self.inputs = [None if tensor is None else self._input(i, tensor) for i, tensor in enumerate(tensors)]
        self._makers: list[Callable[[], Tensor]] = []
        self._steps: list[_core.Step] = []
        self._workspace = 0

    @staticmethod
    def _input(number: int, tensor: Tensor) -> Slot:
        slot = Slot(number)
        slot.form, slot.device = form(tensor), tensor.device
        slot.is_aligned, slot.is_negated = tensor.data_ptr() % GPU_ALIGNMENT == 0, tensor.is_neg()
        return slot

    def _maker(self, like: Form) -> Callable[[], Tensor]:
        """Inductor's allocators take a third of the time. They know only the current GPU, and never fill memory."""
        dtype, shape, stride = like[0], tuple(like[1]), tuple(like[2])
        on_gpu = self.device.type == "cuda"
        if _fills_memory() or (on_gpu and self.device.index != torch.cuda.current_device()):
            return functools.partial(torch.empty_strided, shape, stride, dtype=dtype, device=self.device)
        quick: Any = torch._C._dynamo.guards
        return functools.partial(
            quick._empty_strided_cuda if on_gpu else quick._empty_strided_cpu, shape, stride, dtype
        )

    def empty(self, like: Form) -> Slot:
        """A tensor that each call makes afresh."""
        slot = Slot(len(self.inputs) + len(self._makers))
        slot.form, slot.device = like, self.device
        self._makers.append(self._maker(like))
        return slot

    def _check(self, name: str, slot: Slot) -> None:
        if slot.device != self.device:
            raise ValueError(f"{name} is on {slot.device}, but the operation runs on {self.device}")
        if slot.is_negated:
            raise NotImplementedError(f"{name} is a lazily negated view; call resolve_neg() on it first")

    def run(self, operation: Operation, slots: Mapping[str, Slot | list[Slot | None] | None], /, **others: Any) -> None:
        """Arguments go by their names in the C struct. A list becomes an array of addresses, and a Slot among the
        others is one that the host reads."""
        numbers: dict[str, int | list[int]] = {name: slot for name, slot in others.items() if isinstance(slot, Slot)}
        constants = {name: value for name, value in others.items() if name not in numbers}
        is_aligned = True
        for name, given in slots.items():
            for slot in given if isinstance(given, list) else [given]:
                if slot is not None:
                    self._check(name, slot)
                    is_aligned &= slot.is_aligned
            if given is not None:
                numbers[name] = [-1 if s is None else s for s in given] if isinstance(given, list) else given
        plan = operation.plan(self.device, 0 if is_aligned or self.device.type == "cpu" else _core.UNALIGNED)
        self._steps.append(_core.Step(plan, numbers, constants))
        self._workspace = max(self._workspace, plan.workspace)

    def finish(self, results: object) -> _core.Call:
        workspace = self._maker((torch.uint8, (self._workspace,), (1,))) if self._workspace else None
        return _core.Call(_READER, self._steps, self._makers, workspace, results)


_caches: list[Any] = []


def prepared(script: Script, kind: str) -> Callable[..., Any]:
    """A function of hashable settings and then tensors. `kind` names PyTorch's switch for TF32: conv, rnn or matmul."""
    place_for: Callable[..., list[_core.Call]] = cached(lambda *_: [])
    _caches.append(place_for)
    signature, precision = _READER.signature, torch._C._get_fp32_precision_getter
    benchmark, threads = torch._C._get_cudnn_benchmark, torch.get_num_threads

    def call(settings: object, *tensors: Any) -> Any:
        if tensors[0].is_cuda:
            switches = benchmark(), _fills_memory(), torch._C._cuda_getDevice(), precision("cuda", kind)
        else:
            switches = benchmark(), _fills_memory(), threads(), ""
        place = place_for(settings, signature(tensors), switches)
        if not place:
            draft = Draft(tensors)
            place.append(draft.finish(script(draft, settings, *draft.inputs)))
        return place[0].run(tensors)

    return call


def _one_problem(draft: Draft, settings: tuple[Any, ...], *slots: Slot | None) -> None:
    operation, names, others = settings
    draft.run(operation, dict(zip(names, slots, strict=True)), **dict(others))


_execute = prepared(_one_problem, "matmul")


def execute(operation: Operation, tensors: Mapping[str, Tensor | None], /, **others: object) -> None:
    """Runs a problem on tensors that the caller brings, of which the first is not None."""
    _execute((operation, tuple(tensors), tuple(others.items())), *tensors.values())


def forget_calls() -> None:
    for cache in _caches:
        cache.cache_clear()
