"""kiln's operations on PyTorch tensors, with the signatures and behaviour of torch.nn.functional."""

from . import _transformers
from ._attention import attention, scaled_dot_product_attention
from ._batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from ._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ._convert import Report, convert, report
from ._gqa import gqa_softmax, group_query_attention, merge_attention
from ._modules import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._rnn import GRU, LSTM, RNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Report",
    "attention",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "gqa_softmax",
    "group_query_attention",
    "merge_attention",
    "report",
    "scaled_dot_product_attention",
]

_transformers.register()
