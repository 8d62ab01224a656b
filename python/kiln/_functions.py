"""Convolution, attention and recurrent networks on DLPack arrays. docs/python.md describes them."""

import operator
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

from . import _core
from ._arrays import Array, Call, SupportsDLPack, constant
from ._layers import Function, function_of
from ._network import Network
from ._shapes import Sizes, causal_of, conv_shape, dense, geometry_of, is_channels_last, rows_like

_MODES = {"lstm": "LSTM", "gru": "GRU", "tanh": "RNN_TANH", "relu": "RNN_RELU"}


def conv(
    x: Array,
    w: SupportsDLPack,
    bias: SupportsDLPack | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Sizes = 0,
    residual: SupportsDLPack | None = None,
    activation: Function = "identity",
    out: Array | None = None,
) -> Array:
    """activation(conv(x, w) + bias + residual), for x of (batch, channels, 1 to 3 spatial axes)."""
    call = Call("conv", x=x, w=w).optional(bias=bias, residual=residual)
    (dtype, x_shape, _), w_shape = call.forms["x"], call.forms["w"][1]
    if not 3 <= len(x_shape) == len(w_shape) <= 5:
        raise ValueError(f"conv: x has shape {list(x_shape)} and w {list(w_shape)}, but both need 3, 4 or 5 axes")
    geometry = geometry_of(w_shape[2:], transposed, stride, padding, output_padding, dilation, groups)
    shape, last = conv_shape(x_shape, w_shape, geometry), is_channels_last(call.forms["x"])
    y = call.result("y", dense(_core.I32 if dtype == _core.I8 else dtype, shape, last), out)
    result: Array = call.run(_core.CONV_FORWARD, {**geometry._asdict(), "function": function_of(activation)}, y)
    return result


@overload
def attention(q: Array, k: Array, v: Array, *, return_lse: Literal[False] = False, **options: Any) -> Array: ...
@overload
def attention(q: Array, k: Array, v: Array, *, return_lse: Literal[True], **options: Any) -> tuple[Array, Array]: ...
def attention(  # type: ignore[misc]
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: Literal["first", "last"] | None = None,
    window: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    mask: Array | None = None,
    bias: Array | None = None,
    sinks: Array | None = None,
    query_lengths: Array | None = None,
    key_lengths: Array | None = None,
    block_table: Array | None = None,
    return_lse: bool = False,
    out: Array | None = None,
) -> Any:
    """Attention over (batch, heads, rows, head size). A mask or a bias may leave out leading axes."""
    lengths = {"query_lengths": query_lengths, "key_lengths": key_lengths}
    call = Call("attention", q=q, k=k, v=v).optional(
        mask=mask, bias=bias, sinks=sinks, block_table=block_table, **lengths
    )
    for name in {"mask", "bias"} & call.forms.keys():
        call.lift(name, 4)
    q_form, v_shape = call.forms["q"], call.forms["v"][1]
    results = [call.result("o", rows_like(q_form, q_form[0], v_shape[-1] if v_shape else 0), out)]
    if return_lse:
        results.append(call.result("lse", dense(_core.F32, q_form[1][:3])))
    settings = {"scale": scale or 0, "softcap": softcap, "window": window, "causal": causal_of(causal)}
    settings["flags"] = 0 if scale is None else _core.ATTENTION_SCALE_AS_GIVEN
    return call.run(_core.ATTENTION_FORWARD, settings, *results)


def _network(call: Call, mode: str, weights: Sequence[Sequence[object]], directions: int) -> Network:
    counts = sorted({len(part) for part in weights})
    if len(weights) % directions or len(counts) != 1 or not 2 <= counts[0] <= 5:
        raise ValueError(
            f"rnn: weights has {len(weights)} lists of {counts} arrays, but needs one list for each layer and each of "
            f"{directions} directions, all alike: W and R, perhaps both biases, perhaps the projection"
        )
    last = call.view("a weight", weights[0][-1 if counts[0] % 2 else 1]).form[1]
    if len(last) != 2:
        raise ValueError(f"rnn: a matrix of the first layer has shape {list(last)}, but needs 2 axes")
    projection, width = last[0] if counts[0] % 2 else 0, call.forms["x"][1][-1]
    return Network(mode, width, last[1], projection, len(weights) // directions, directions, counts[0] > 3, False, 0)


def rnn(
    x: Array,
    weights: Sequence[Sequence[SupportsDLPack]],
    *,
    cell: Literal["lstm", "gru", "tanh", "relu"] = "lstm",
    bidirectional: bool = False,
    hx: SupportsDLPack | None = None,
    cx: SupportsDLPack | None = None,
    lengths: Iterable[int] | None = None,
    out: Array | None = None,
) -> tuple[Array, ...]:
    """y, hy, and for an LSTM cy, from x of (steps, batch, width). `weights` is like a PyTorch module's all_weights."""
    call = Call("rnn", x=x).optional(hx=hx, cx=cx)
    dtype, shape, _ = call.forms["x"]
    if len(shape) != 3:
        raise ValueError(f"rnn: x has shape {list(shape)}, but needs 3 axes")
    net = _network(call, constant("rnn: cell", cell, _MODES), weights, 2 if bidirectional else 1)
    given = (weight for part in weights for weight in part)
    shapes = net.weight_shapes()
    table = array("Q", [call.plain("a weight", next(given), dtype, sizes) if sizes else 0 for sizes in shapes])
    counts = array("i", () if lengths is None else map(operator.index, lengths))
    if lengths is not None and len(counts) != shape[1]:
        raise ValueError(f"rnn: there are {len(counts)} lengths for {shape[1]} sequences")

    width, states = net.projection or net.hidden, (len(weights), shape[1])
    results = [call.result("y", dense(dtype, (*shape[:2], net.directions * width)), out)]
    results.append(call.result("hy", dense(dtype, (*states, width))))
    if cell == "lstm":
        results.append(call.result("cy", dense(call.forms.get("cx", [dtype])[0], (*states, net.hidden))))
    settings = {**net.fields(), "layout": _core.RNN_EQUAL if lengths is None else _core.RNN_PADDED}
    addresses = {"weights": table.buffer_info()[0], "lengths": counts.buffer_info()[0]}
    made: tuple[Array, ...] = call.run(_core.RNN_FORWARD, settings, *results, **addresses)
    return made
