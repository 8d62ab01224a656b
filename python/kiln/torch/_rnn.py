"""Recurrent networks. The modules are PyTorch's own with another forward pass, and the weights are read where they lie.

An eager training step of a small network is mostly host time. So all that follows from forms and settings is worked
out once, and a whole network is one node of the autograd graph.
"""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from .. import _core
from ._operation import Form, Operation, autocast, cached, dense, describe, empty, form, is_recorded

_CELLS = {
    "RNN_RELU": (_core.RNN_RELU, 1),
    "RNN_TANH": (_core.RNN_TANH, 1),
    "LSTM": (_core.RNN_LSTM, 4),
    "GRU": (_core.RNN_GRU, 3),
}


class Network(NamedTuple):
    """A module's settings."""

    mode: str
    input: int
    hidden: int
    projection: int
    layers: int
    directions: int
    bias: bool
    batch_first: bool
    dropout: float

    def weight_shapes(self) -> list[tuple[int, ...] | None]:
        """For each field of each kiln_rnn_weights. Without those that are None, this is PyTorch's order too."""
        rows, width = _CELLS[self.mode][1] * self.hidden, self.projection or self.hidden
        bias = (rows,) if self.bias else None
        projection = (width, self.hidden) if self.projection else None
        inputs = [self.input] * self.directions + [self.directions * width] * self.directions * (self.layers - 1)
        return [shape for columns in inputs for shape in ((rows, columns), (rows, width), bias, bias, projection)]


class _Shape:
    """A network on inputs of given forms. `packing` is the steps and the batch of a packed sequence."""

    def __init__(
        self, net: Network, packing: tuple[int, int] | None, x: Form, hx: Form | None, cx: Form | None, *weights: Form
    ) -> None:
        dtype, shape, _ = x
        if shape[-1] != net.input:
            raise ValueError(f"rnn: the input has shape {list(shape)}, but input_size is {net.input}")
        self._net = net
        self._slots = _check_weights(net, dtype, weights)
        self._table = array("Q", [0] * len(net.weight_shapes()))
        self._swaps = net.batch_first and not packing
        steps, batch = packing or (shape[self._swaps], shape[not self._swaps])
        self._layout = {"layout": _core.RNN_PACKED, "steps": steps, "batch": batch} if packing else {}

        slices, width = net.layers * net.directions, net.projection or net.hidden
        self.y = dense(dtype, (*shape[:-1], net.directions * width))
        self.hy = dense(dtype, (slices, batch, width))
        self.cy = dense(cx[0] if cx else dtype, (slices, batch, net.hidden)) if net.mode == "LSTM" else None
        self.dx = dense(dtype, shape)
        self.inference = self.operation(_core.RNN_FORWARD, x, self.y, hx, cx, self.hy, self.cy)
        self.training = self.operation(_core.RNN_FORWARD_TRAINING, x, self.y, hx, cx, self.hy, self.cy)
        self.reserve_bytes = _core.rnn_reserve_bytes(self.training.problem)
        self.drops = net.dropout > 0 and net.layers > 1

    def operation(self, op: int, *forms: Form | None) -> Operation:
        """Takes as many as there are of x, y, hx, cx, hy and cy."""
        net = self._net
        sequences = [f and (f[0], _swapped(f[1]), _swapped(f[2])) if self._swaps else f for f in forms[:2]]
        tensors = map(describe, (*sequences, *forms[2:]))
        problem = _core.Problem(
            op,
            cell=_CELLS[net.mode][0],
            layers=net.layers,
            directions=net.directions,
            bias=int(net.bias),
            hidden=net.hidden,
            projection=net.projection,
            dropout=net.dropout,
            **self._layout,
            **dict(zip(("x", "y", "hx", "cx", "hy", "cy"), tensors, strict=False)),
        )
        return Operation(problem, torch.backends.cudnn.rnn if self.y[0] == torch.float32 else None)

    def table(self, weights: Sequence[Tensor], device: torch.device) -> tuple["array[int]", int]:
        """The array of kiln_rnn_weights, and all the bits of its addresses."""
        table, bits = self._table[:], 0
        for slot, weight in zip(self._slots, weights, strict=True):
            if weight.device != device:
                raise ValueError(f"rnn: a weight is on {weight.device}, but the input is on {device}")
            table[slot] = address = weight.data_ptr()
            bits |= address
        return table, bits


def _swapped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return sizes[1], sizes[0], sizes[2]


def _check_weights(net: Network, dtype: torch.dtype, weights: Sequence[Form]) -> list[int]:
    """Each weight's place in the array of kiln_rnn_weights."""
    shapes = {slot: shape for slot, shape in enumerate(net.weight_shapes()) if shape}
    for wanted, (its_dtype, shape, _) in zip(shapes.values(), weights, strict=True):
        if its_dtype != dtype:
            raise ValueError(f"rnn: the input is {dtype}, but a weight is {its_dtype}")
        if shape != wanted:
            raise ValueError(f"rnn: a weight has shape {list(shape)}, but needs {list(wanted)}")
    return list(shapes)


_shape_of = cached(_Shape)
_operation_of = cached(_Shape.operation)


def _form(tensor: Tensor | None) -> Form | None:
    return None if tensor is None else form(tensor)


def _address(lengths: Tensor | None) -> int:
    return 0 if lengths is None else lengths.data_ptr()


def _forward(
    shape: _Shape, lengths: Tensor | None, tensors: Sequence[Any], keeps: bool
) -> tuple[tuple[Tensor, Tensor, Tensor | None], Tensor | None]:
    """y, hy and cy from x, hx, cx and the weights; and with `keeps` the reserve space."""
    x, hx, cx, *weights = tensors
    device = x.device
    table, bits = shape.table(weights, device)
    y, hy, cy = empty(shape.y, device), empty(shape.hy, device), shape.cy and empty(shape.cy, device)
    reserve = torch.empty(shape.reserve_bytes, dtype=torch.uint8, device=device) if keeps else None
    # Drawn on the device, so that it follows torch.manual_seed and changes from one replay of a graph to the next.
    seed = torch.empty((), dtype=torch.int64, device=device).random_() if shape.drops else None
    (shape.training if keeps else shape.inference).run(
        device,
        {"x": x, "hx": hx, "cx": cx, "y": y, "hy": hy, "cy": cy, "reserve": reserve, "device_seed": seed},
        bits,
        weights=table.buffer_info()[0],
        lengths=_address(lengths),
        reserve_bytes=shape.reserve_bytes,
    )
    return (y, hy, cy), reserve


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, facts: tuple[_Shape, Tensor | None], *tensors: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        results, reserve = _forward(*facts, tensors, True)
        ctx.save_for_backward(reserve, tensors[0], *tensors[3:])
        ctx.set_materialize_grads(False)
        ctx.facts = facts
        return results

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dhy: Tensor | None, dcy: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("rnn: kiln has no second derivative, so create_graph must be False")
        shape, lengths = ctx.facts
        reserve, x, *weights = ctx.saved_tensors
        _, needs_x, needs_hx, needs_cx, *needs_weights = ctx.needs_input_grad
        device = x.device
        shared = {"lengths": _address(lengths), "reserve_bytes": shape.reserve_bytes}
        if dy is None:
            dy = x.new_zeros(shape.y[1])

        dhx_form, dcx_form = shape.hy if needs_hx else None, shape.cy if needs_cx else None
        dx = empty(shape.dx, device) if needs_x else None
        dhx, dcx = dhx_form and empty(dhx_form, device), dcx_form and empty(dcx_form, device)
        table, bits = shape.table(weights, device)
        forms = shape.dx, form(dy), dhx_form, dcx_form, _form(dhy), _form(dcy)
        _operation_of(shape, _core.RNN_BACKWARD_DATA, *forms).run(
            device,
            {"dy": dy, "dhy": dhy, "dcy": dcy, "dx": dx, "dhx": dhx, "dcx": dcx, "reserve": reserve},
            bits,
            weights=table.buffer_info()[0],
            **shared,
        )
        if not any(needs_weights):
            return None, dx, dhx, dcx, *[None] * len(weights)

        gradients = [torch.empty_like(weight) for weight in weights]
        table, bits = shape.table(gradients, device)
        _operation_of(shape, _core.RNN_BACKWARD_WEIGHTS, form(x)).run(
            device, {"x": x, "reserve": reserve}, bits, dweights=table.buffer_info()[0], **shared
        )
        return None, dx, dhx, dcx, *gradients


def run_network(
    net: Network, x: Tensor, batch_sizes: Tensor | None, hx: Tensor | None, cx: Tensor | None, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """y, hy and cy of a batch. `batch_sizes` is a PackedSequence's, and the weights are in PyTorch's order."""
    packing = lengths = None
    if batch_sizes is not None:
        # Sequence b lasts for as many steps as have a batch larger than b.
        lengths = batch_sizes.bincount()[1:].flip(0).cumsum(0, dtype=torch.int32).flip(0)
        packing = len(batch_sizes), len(lengths)
    tensors = autocast(x, hx, cx, *[weight.contiguous() for weight in weights])
    shape = _shape_of(net, packing, *map(_form, tensors))
    if is_recorded(*tensors):
        results: tuple[Tensor, Tensor, Tensor | None] = _Recurrence.apply((shape, lengths), *tensors)
        return results
    return _forward(shape, lengths, tensors, shape.drops)[0]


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


class _Module(torch.nn.RNNBase):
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
