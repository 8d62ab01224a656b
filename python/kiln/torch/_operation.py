"""Running any of kiln's problems on PyTorch tensors: devices, forms, plans and PyTorch's switches.

A family's module describes a problem once for each combination of forms and settings, in a function under `@cached`
that returns an Operation. _prepared.py runs it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _core, _devices
from .._shapes import FormOf

Form = FormOf[torch.dtype]

cached = functools.lru_cache(maxsize=4096)

_FLOATS = torch.float32, torch.float16, torch.bfloat16
_TYPES = {
    torch.float32: _core.F32,
    torch.float16: _core.F16,
    torch.bfloat16: _core.BF16,
    torch.float64: _core.F64,
    torch.int8: _core.I8,
    torch.int32: _core.I32,
    torch.float8_e4m3fn: _core.F8_E4M3,
    torch.float8_e5m2: _core.F8_E5M2,
    torch.float8_e4m3fnuz: _core.F8_E4M3_FNUZ,
    torch.float8_e5m2fnuz: _core.F8_E5M2_FNUZ,
    torch.bool: _core.BOOL,
    torch.int64: _core.I64,
    torch.uint8: _core.U8,
    torch.uint16: _core.U16,
}


def form(tensor: Tensor) -> Form:
    return tensor.dtype, tensor.shape, tensor.stride()


def empty(like: Form, device: torch.device) -> Tensor:
    return torch.empty_strided(like[1], like[2], dtype=like[0], device=device)


def describe(tensor: Form | None) -> tuple[int, tuple[int, ...], tuple[int, ...]] | None:
    """A form as a field of a _core.Problem."""
    if tensor is None:
        return None
    dtype, shape, stride = tensor
    if dtype not in _TYPES:
        raise NotImplementedError(f"kiln has no type for {dtype}")
    return _TYPES[dtype], shape, stride


def autocast(*tensors: Tensor | None) -> Sequence[Any]:
    """The tensors as autocast hands them to an operation that runs in low precision. The first is never None."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    assert tensors[0] is not None
    device_type = tensors[0].device.type
    if not torch.is_autocast_enabled(device_type):
        return tensors
    dtype = torch.get_autocast_dtype(device_type)
    return [t.to(dtype) if t is not None and t.is_floating_point() and t.dtype != torch.float64 else t for t in tensors]


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether a call must go through an autograd.Function. Unseen, it would silently drop out of a derivative."""
    if forward_ad._current_level >= 0:
        return True
    if torch.is_grad_enabled():
        for tensor in tensors:  # any() would take longer than the loop
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def is_supported(tensor: Tensor) -> bool:
    """Whether kiln computes in its type and on its device."""
    return tensor.dtype in _FLOATS and (tensor.is_cuda or tensor.is_cpu or tensor.is_meta)


def new_seed(device: torch.device) -> Tensor:
    """Drawn on the device, so that it follows torch.manual_seed and changes from one replay of a graph to the next."""
    return torch.randint(1 << 62, (1,), device=device)


def open_device(device: torch.device) -> _core.Device:
    """PyTorch for ROCm calls AMD's GPUs "cuda" too."""
    return _devices.open_device(str(device).replace("cuda", "hip") if torch.version.hip else str(device))


class Operation:
    """A problem, and its plans for the devices and switches that it has met."""

    def __init__(self, problem: _core.Problem, precision: Any = None) -> None:
        """`precision` is the PyTorch object whose fp32_precision may allow TF32, and is only for problems in f32."""
        self.problem = problem
        self._precision = precision
        self._plans: dict[tuple[torch.device, int, bool, int], _core.Plan] = {}

    def flags(self, device: torch.device) -> int:
        allowed = self._precision is not None and device.type == "cuda" and self._precision.fp32_precision == "tf32"
        return _core.ALLOW_TF32 if allowed else 0

    def plan(self, device: torch.device, flags: int = 0) -> _core.Plan:
        flags |= self.flags(device)
        benchmark = torch._C._get_cudnn_benchmark()
        key = device, flags, benchmark, torch.get_num_threads()
        plan = self._plans.get(key)
        if plan is None:
            # Timing would break a capture. Its winner may also differ from run to run, and with it the rounding.
            measure = (
                benchmark
                and not (torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
                and not (device.type == "cuda" and torch.cuda.is_current_stream_capturing())
            )
            options = _core.Options(_core.MEASURE if measure else _core.ESTIMATE, flags)
            plan = self._plans[key] = _core.Plan(open_device(device), self.problem, options)
        return plan
