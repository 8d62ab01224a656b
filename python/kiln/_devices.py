"""Opening kiln's devices."""

import functools
import os
import sys
from pathlib import Path

from . import _core

GPU_ALIGNMENT = 16  # bytes; a tensor that starts elsewhere needs a plan with UNALIGNED


def find_nvrtc() -> None:
    """Points kiln to the NVRTC from NVIDIA's package, which the cuda extra or PyTorch installed, if there is one."""
    found = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")]
    if found and not os.environ.get("KILN_NVRTC"):
        os.environ["KILN_NVRTC"] = str(found[0])


@functools.cache
def open_device(name: str) -> _core.Device:
    """Devices stay open, because they own the loaded kernels that captured graphs refer to."""
    if name != "cpu":
        find_nvrtc()
    return _core.Device(name)
