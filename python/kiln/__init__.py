"""Deep-learning primitives for CPUs and GPUs, on any DLPack array. kiln.torch offers them to PyTorch, with autograd."""

from . import _core
from ._functions import attention, conv, rnn
from ._layers import activation, batch_norm, combine, ctc_loss, dropout, lrn, pool, reduce, softmax

__all__ = [
    "activation",
    "attention",
    "batch_norm",
    "combine",
    "conv",
    "ctc_loss",
    "dropout",
    "lrn",
    "pool",
    "reduce",
    "rnn",
    "softmax",
]
__version__ = _core.version
