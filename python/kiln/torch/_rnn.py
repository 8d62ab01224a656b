"""Recurrent networks. The modules are PyTorch's own with another forward pass, and the weights are read where they lie.

An eager training step of a small network is mostly host time. So all that follows from forms and settings is worked
out once, and a whole network is one node of the autograd graph.
"""

import math
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from .. import _core
from .._network import Network
from .._shapes import dense
from ._operation import Form, Operation, autocast, cached, describe, empty, form, is_recorded, is_supported, new_seed
from ._operator import Operator

Settings = tuple[Any, ...]
"""The fields of a Network, then a packed sequence's steps and batch (or zeros), and the cell state's type.
The forward pass adds whether it trains, and the backward pass which gradients are wanted."""

_SHARED = len(Network._fields) + 3
_SCHEMA = (
    "Tensor[] weights, str mode, int input, int hidden, int projection, int layers, int directions, bool bias, "
    "bool batch_first, float dropout, int steps, int batch, ScalarType cell_type"
)


def _swapped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return sizes[1], sizes[0], sizes[2]


def _form(tensor: Tensor | None) -> Form | None:
    return None if tensor is None else form(tensor)


@cached
def _reserve_line(net: Network, dtype: torch.dtype) -> tuple[int, int]:
    """Enough reserve space is the first number, and the second for each row: a formula that takes symbolic sizes."""

    def size(rows: int) -> int:
        x = describe(dense(dtype, (rows, 1, net.input)))
        return _core.rnn_reserve_bytes(_core.Problem(_core.RNN_FORWARD_TRAINING, x=x, **net.fields()))

    whole = 1024  # so many rows need no padding between the parts
    return size(1), (size(2 * whole) - size(whole)) // whole


class _Shape:
    """A network on an input of a given form."""

    def __init__(self, settings: Settings, x: Form) -> None:
        *fields, steps, batch, cell_type = settings
        net, (dtype, shape, _) = Network(*fields), x
        if shape[-1] != net.input:
            raise ValueError(f"rnn: the input has shape {list(shape)}, but input_size is {net.input}")
        packed = len(shape) == 2
        self._fields = net.fields() | ({"layout": _core.RNN_PACKED, "steps": steps, "batch": batch} if packed else {})
        self._swaps = net.batch_first and not packed
        self._weights = {slot: sizes for slot, sizes in enumerate(net.weight_shapes()) if sizes}
        self._table = array("Q", [0] * len(net.weight_shapes()))

        states = net.layers * net.directions, batch if packed else shape[not self._swaps]
        width = net.projection or net.hidden
        self.y = dense(dtype, (*shape[:-1], net.directions * width))
        self.hy = dense(dtype, (*states, width))
        self.cy = dense(cell_type, (*states, net.hidden)) if net.mode == "LSTM" else None
        self.dx = dense(dtype, shape)
        fixed, each = _reserve_line(net, dtype)
        self.reserve = dense(torch.uint8, (fixed + each * math.prod(shape[:-1]),))

    def operation(self, op: int, *forms: Form | None) -> Operation:
        """Takes as many as there are of x, y, hx, cx, hy and cy."""
        sequences = [f and (f[0], _swapped(f[1]), _swapped(f[2])) if self._swaps else f for f in forms[:2]]
        tensors = dict(zip(("x", "y", "hx", "cx", "hy", "cy"), map(describe, (*sequences, *forms[2:])), strict=False))
        precision = torch.backends.cudnn.rnn if self.y[0] == torch.float32 else None
        return Operation(_core.Problem(op, **self._fields, **tensors), precision)

    def table(self, weights: Sequence[Tensor], device: torch.device) -> tuple["array[int]", int]:
        """The array of kiln_rnn_weights, and all the bits of its addresses."""
        table, bits, dtype = self._table[:], 0, self.y[0]
        for (slot, shape), weight in zip(self._weights.items(), weights, strict=True):
            if weight.device != device:
                raise ValueError(f"rnn: a weight is on {weight.device}, but the input is on {device}")
            if weight.dtype != dtype:
                raise ValueError(f"rnn: the input is {dtype}, but a weight is {weight.dtype}")
            if weight.shape != shape:
                raise ValueError(f"rnn: a weight has shape {list(weight.shape)}, but needs {list(shape)}")
            if not weight.is_contiguous():
                raise ValueError(f"rnn: a weight has strides {list(weight.stride())}, but must be contiguous")
            table[slot] = address = weight.data_ptr()
            bits |= address
        return table, bits


_shape_of = cached(_Shape)
_operation_of = cached(_Shape.operation)


def _address(lengths: Tensor | None) -> int:
    return 0 if lengths is None else lengths.data_ptr()


def _empties(device: torch.device, *forms: Form | None) -> Any:
    return tuple([like and empty(like, device) for like in forms])


def _results(shape: _Shape, trains: bool, device: torch.device) -> Any:
    return _empties(device, shape.y, shape.hy, shape.cy, shape.reserve if trains else None)


def _forward(settings: Settings, x: Tensor, *tensors: Any) -> Any:
    hx, cx, lengths, seed, *weights = tensors
    x_form, device, trains = form(x), x.device, settings[_SHARED]
    shape = _shape_of(settings[:_SHARED], x_form)
    table, bits = shape.table(weights, device)
    y, hy, cy, reserve = results = _results(shape, trains, device)
    op = _core.RNN_FORWARD_TRAINING if trains else _core.RNN_FORWARD
    _operation_of(shape, op, x_form, shape.y, _form(hx), _form(cx), shape.hy, shape.cy).run(
        device,
        {"x": x, "hx": hx, "cx": cx, "y": y, "hy": hy, "cy": cy, "reserve": reserve, "device_seed": seed},
        bits,
        weights=table.buffer_info()[0],
        lengths=_address(lengths),
        reserve_bytes=shape.reserve[1][0],
    )
    return results


def _gradients(shape: _Shape, wanted: Settings, device: torch.device, weights: Sequence[Tensor]) -> Any:
    """Of x, hx, cx and the weights."""
    forms = [like if wants else None for like, wants in zip((shape.dx, shape.hy, shape.cy), wanted, strict=False)]
    return *_empties(device, *forms), [torch.empty_like(weight) for weight in weights] if wanted[3] else []


def _backward(settings: Settings, x: Tensor, *tensors: Any) -> Any:
    lengths, reserve, dy, dhy, dcy, *weights = tensors
    x_form, device = form(x), x.device
    shape = _shape_of(settings[:_SHARED], x_form)
    dx, dhx, dcx, dweights = results = _gradients(shape, settings[_SHARED:], device, weights)
    shared = {"lengths": _address(lengths), "reserve_bytes": reserve.numel()}
    table, bits = shape.table(weights, device)
    _operation_of(shape, _core.RNN_BACKWARD_DATA, shape.dx, *map(_form, (dy, dhx, dcx, dhy, dcy))).run(
        device,
        {"dy": dy, "dhy": dhy, "dcy": dcy, "dx": dx, "dhx": dhx, "dcx": dcx, "reserve": reserve},
        bits,
        weights=table.buffer_info()[0],
        **shared,
    )
    if dweights:
        table, bits = shape.table(dweights, device)
        _operation_of(shape, _core.RNN_BACKWARD_WEIGHTS, x_form).run(
            device, {"x": x, "reserve": reserve}, bits, dweights=table.buffer_info()[0], **shared
        )
    return results


def _keep(ctx: Any, settings: Settings, tensors: list[Any], results: Any) -> None:
    x, _, _, lengths, _, *weights = tensors
    if not settings[_SHARED]:
        raise ValueError("rnn: the gradients need `trains`")
    ctx.save_for_backward(x, lengths, results[3], *weights)
    ctx.set_materialize_grads(False)
    ctx.facts = settings[:_SHARED], results[0].shape


def _derive(ctx: Any, dy: Tensor | None, dhy: Tensor | None, dcy: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError("rnn: kiln has no second derivative, so create_graph must be False")
    (settings, y_shape), (x, lengths, reserve, *weights), needs = ctx.facts, ctx.saved_tensors, ctx.needs_input_grad
    if dy is None:
        dy = x.new_zeros(y_shape)
    *states, dweights = _BACKWARD((*settings, *needs[:3], any(needs[5:])), x, lengths, reserve, dy, dhy, dcy, *weights)
    return *states, None, None, *(dweights or [None] * len(weights))


_FORWARD = Operator(
    f"rnn(Tensor x, Tensor? hx, Tensor? cx, Tensor? lengths, Tensor? seed, {_SCHEMA}, bool trains)"
    " -> (Tensor, Tensor, Tensor?, Tensor?)",
    _forward,
    lambda settings, x, *_: _results(_Shape(settings[:_SHARED], form(x)), settings[_SHARED], x.device),
    _keep,
    _derive,
)
# It is not declared to write to the reserve: it only uses scratch parts of it, which every call fills before it reads.
_BACKWARD = Operator(
    f"rnn_backward(Tensor x, Tensor? lengths, Tensor reserve, Tensor dy, Tensor? dhy, Tensor? dcy, {_SCHEMA},"
    " bool dx, bool dhx, bool dcx, bool dweights) -> (Tensor?, Tensor?, Tensor?, Tensor[])",
    _backward,
    lambda settings, x, *rest: _gradients(_Shape(settings[:_SHARED], form(x)), settings[_SHARED:], x.device, rest[5:]),
)


def run_network(
    net: Network, x: Tensor, batch_sizes: Tensor | None, hx: Tensor | None, cx: Tensor | None, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """y, hy and cy of a batch. `batch_sizes` is a PackedSequence's, and the weights are in PyTorch's order."""
    packing, lengths = (0, 0), None
    if batch_sizes is not None:
        # Sequence b lasts for as many steps as have a batch larger than b.
        lengths = batch_sizes.bincount()[1:].flip(0).cumsum(0, dtype=torch.int32).flip(0)
        packing = len(batch_sizes), len(lengths)
    x, hx, cx, *weights = tensors = autocast(x, hx, cx, *[weight.contiguous() for weight in weights])
    drops = net.dropout > 0 and net.layers > 1
    settings = *net, *packing, (x if cx is None else cx).dtype, drops or is_recorded(*tensors)
    y, hy, cy, _ = _FORWARD(settings, x, hx, cx, lengths, new_seed(x.device) if drops else None, *weights)
    return y, hy, cy


# ---- torch.nn's modules ----


def network_of(module: torch.nn.RNNBase) -> Network:
    return Network(
        module.mode,
        module.input_size,
        module.hidden_size,
        module.proj_size,
        module.num_layers,
        2 if module.bidirectional else 1,
        module.bias,
        module.batch_first,
        module.dropout if module.training else 0.0,
    )


def _reordered(states: Sequence[Tensor | None], order: Tensor | None) -> Sequence[Tensor | None]:
    if order is None:
        return states
    for state in states:
        if state is not None and (state.dim() != 3 or state.shape[1] != len(order)):
            raise ValueError(f"rnn: a state has shape {list(state.shape)}, but there are {len(order)} sequences")
    return [None if state is None else state.index_select(1, order) for state in states]


def allow_compiling() -> None:
    """Otherwise torch.compile refuses to look into any subclass of PyTorch's recurrent modules."""
    torch._dynamo.config.allow_rnn = True


class _Module(torch.nn.RNNBase):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        allow_compiling()

    def flatten_parameters(self) -> None:
        """Does nothing, because kiln needs no particular layout."""

    def _run(self, input: Tensor | PackedSequence, hx: Tensor | None, cx: Tensor | None) -> tuple[Any, ...]:
        net, weights = network_of(self), [weight for part in self.all_weights for weight in part]
        if isinstance(input, PackedSequence):
            hx, cx = _reordered((hx, cx), input.sorted_indices)
            y, *states = run_network(net, input.data, input.batch_sizes, hx, cx, weights)
            return PackedSequence(y, *input[1:]), *_reordered(states, input.unsorted_indices)
        if input.dim() not in (2, 3):
            raise ValueError(f"rnn: the input has shape {list(input.shape)}, but needs 3 axes, or 2 unbatched")
        for state in hx, cx:
            if state is not None and state.dim() != input.dim():
                raise ValueError(f"rnn: a state has shape {list(state.shape)}, but the input has {input.dim()} axes")
        if input.dim() == 3:
            return run_network(net, input, None, hx, cx, weights)
        hx, cx = (None if state is None else state.unsqueeze(1) for state in (hx, cx))
        results = run_network(net._replace(batch_first=False), input.unsqueeze(1), None, hx, cx, weights)
        return tuple(None if result is None else result.squeeze(1) for result in results)

    def forward(self, input: Any, hx: Any = None) -> Any:
        if not is_supported(input.data if isinstance(input, PackedSequence) else input):
            return super().forward(input, hx)
        if self.mode != "LSTM":
            return self._run(input, hx, None)[:2]
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise ValueError("rnn: an LSTM's hx must be a pair of tensors, h and c")
        y, hy, cy = self._run(input, *(hx or (None, None)))
        return y, (hy, cy)


class LSTM(_Module, torch.nn.LSTM):
    """As torch.nn.LSTM."""


class GRU(_Module, torch.nn.GRU):
    """As torch.nn.GRU."""


class RNN(_Module, torch.nn.RNN):
    """As torch.nn.RNN."""
