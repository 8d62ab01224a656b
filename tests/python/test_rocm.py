"""AMD's GPUs from Python. The arrays are on the C tests' double of ROCm, which is loaded in a process of its own."""

import os
import subprocess
import sys

import pytest
import torch

from kiln.torch import _operation
from support import BUILD, needs_built

DOUBLE = BUILD / "tests/rocm"

RELU_ON_THE_SECOND_GPU = """
import ctypes, os
from kiln import _core, _devices, _shapes, activation

x = _core.allocate(_devices.open_device("hip:1"), _shapes.dense(_core.F32, [4]))
hip = ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamdhip64.so.6")
hip.hipSetDevice(1)
numbers = (ctypes.c_float * 4)(-1, 2, -3, 4)
hip.hipMemcpyAsync(ctypes.c_void_p(_core.View("x", x).address), numbers, ctypes.c_size_t(16), 4, None)
y = activation(x, "relu")
hip.hipMemcpyAsync(numbers, ctypes.c_void_p(_core.View("y", y).address), ctypes.c_size_t(16), 4, None)
print(y.__dlpack_device__(), list(numbers))
"""


@needs_built(DOUBLE / "lib/libamdhip64.so.6")
def test_arrays_of_dlpacks_rocm_kind_go_in_and_come_out():
    environment = {**os.environ, "ROCM_PATH": str(DOUBLE), "KILN_HIPRTC": "", "KILN_CACHE_DIR": str(DOUBLE / "cache")}
    printed = subprocess.check_output([sys.executable, "-c", RELU_ON_THE_SECOND_GPU], env=environment, text=True)
    assert printed == "(10, 1) [0.0, 2.0, 0.0, 4.0]\n"


@pytest.mark.parametrize(("hip", "name"), [("6.4.0", "hip:1"), (None, "cuda:1")])
def test_a_cuda_device_is_amds_in_pytorch_for_rocm(monkeypatch, hip, name):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(_operation._devices, "open_device", lambda asked: asked)
    assert _operation.open_device(torch.device("cuda", 1)) == name
    assert _operation.open_device(torch.device("cpu")) == "cpu"
