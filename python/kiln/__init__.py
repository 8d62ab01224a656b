"""Deep-learning primitives for CPUs and GPUs. kiln.torch offers them to PyTorch."""

from . import _core

__version__ = _core.version
