"""kiln's operations on PyTorch tensors, with the signatures and behaviour of torch.nn.functional."""

from ._attention import attention, scaled_dot_product_attention
from ._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ._gqa import gqa_softmax, group_query_attention, merge_attention
from ._rnn import GRU, LSTM, RNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]
__all__ += ["attention", "gqa_softmax", "group_query_attention", "merge_attention", "scaled_dot_product_attention"]
