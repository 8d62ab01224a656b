"""Recurrent networks. The modules are PyTorch's own with another forward pass, and the weights are read where they lie.

An eager training step of a small network is mostly host time. So all that follows from forms and settings is worked
out once, and a whole network is one node of the autograd graph.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from .. import _core
from .._network import Network
from .._shapes import dense
from ._operation import Form, Operation, autocast, cached, describe, empty, form, is_recorded, is_supported, new_seed
from ._operator import Operator
from ._prepared import Draft, Slot, form_of, prepared

Settings = tuple[Any, ...]
"""The fields of a Network, then a packed sequence's steps and batch (or zeros), and the cell state's type.
The forward pass adds whether it trains, and the backward pass which gradients are wanted."""
Make = Callable[[Form], Any]
"""Gives a tensor, or a draft's slot."""

_SHARED = len(Network._fields) + 3
_SCHEMA = (
    "Tensor[] weights, str mode, int input, int hidden, int projection, int layers, int directions, bool bias, "
    "bool batch_first, float dropout, int steps, int batch, ScalarType cell_type"
)


def _swapped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return sizes[1], sizes[0], sizes[2]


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
        self._table_shapes = net.weight_shapes()
        self.weights = [dense(dtype, sizes) for sizes in self._table_shapes if sizes]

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

    def table(self, weights: Sequence[Slot], device: torch.device) -> list[Slot | None]:
        """The array of kiln_rnn_weights."""
        if len(weights) != len(self.weights):
            raise ValueError(f"rnn: there are {len(weights)} weights, but the network has {len(self.weights)}")
        for weight, like in zip(weights, self.weights, strict=True):
            dtype, shape, stride = weight.form
            if weight.device != device:
                raise ValueError(f"rnn: a weight is on {weight.device}, but the input is on {device}")
            if dtype != like[0]:
                raise ValueError(f"rnn: the input is {like[0]}, but a weight is {dtype}")
            if shape != like[1]:
                raise ValueError(f"rnn: a weight has shape {list(shape)}, but needs {list(like[1])}")
            if any(size > 1 and step != needed for size, step, needed in zip(shape, stride, like[2], strict=True)):
                raise ValueError(f"rnn: a weight has strides {list(stride)}, but must be contiguous")
        given = iter(weights)
        return [next(given) if shape else None for shape in self._table_shapes]

    def results(self, make: Make, wanted: Settings) -> Any:
        """y, hy, cy, and the reserve if that is wanted."""
        return tuple([like and make(like) for like in (self.y, self.hy, self.cy, self.reserve if wanted[0] else None)])

    def gradients(self, make: Make, wanted: Settings) -> Any:
        """Of x, hx, cx and the weights."""
        states = zip((self.dx, self.hy, self.cy), wanted, strict=False)
        made = [make(like) if like and wants else None for like, wants in states]
        return *made, [make(like) for like in self.weights] if wanted[3] else []


_shape_of = cached(_Shape)
_operation_of = cached(_Shape.operation)


def _forward(draft: Draft, settings: Settings, x: Slot, *slots: Any) -> Any:
    hx, cx, lengths, seed, *weights = slots
    shape, trains = _shape_of(settings[:_SHARED], x.form), settings[_SHARED]
    table = shape.table(weights, draft.device)
    y, hy, cy, reserve = results = shape.results(draft.empty, (trains,))
    op = _core.RNN_FORWARD_TRAINING if trains else _core.RNN_FORWARD
    tensors = {"x": x, "y": y, "hx": hx, "cx": cx, "hy": hy, "cy": cy}
    draft.run(
        _operation_of(shape, op, *map(form_of, tensors.values())),
        tensors | {"reserve": reserve, "device_seed": seed, "weights": table},
        lengths=lengths,
        reserve_bytes=shape.reserve[1][0],
    )
    return results


def _backward(draft: Draft, settings: Settings, x: Slot, *slots: Any) -> Any:
    lengths, reserve, dy, dhy, dcy, *weights = slots
    shape = _shape_of(settings[:_SHARED], x.form)
    dx, dhx, dcx, dweights = results = shape.gradients(draft.empty, settings[_SHARED:])
    shared = {"lengths": lengths, "reserve_bytes": math.prod(reserve.form[1])}
    tensors = {"dy": dy, "dhx": dhx, "dcx": dcx, "dhy": dhy, "dcy": dcy}
    data = _operation_of(shape, _core.RNN_BACKWARD_DATA, shape.dx, *map(form_of, tensors.values()))
    draft.run(data, tensors | {"dx": dx, "reserve": reserve, "weights": shape.table(weights, draft.device)}, **shared)
    if dweights:
        tensors = {"x": x, "reserve": reserve, "dweights": shape.table(dweights, draft.device)}
        draft.run(_operation_of(shape, _core.RNN_BACKWARD_WEIGHTS, x.form), tensors, **shared)
    return results


def _allocator(outputs: Callable[..., Any]) -> Callable[..., Any]:
    def allocate(settings: Settings, x: Tensor, *_: Any) -> Any:
        return outputs(_Shape(settings[:_SHARED], form(x)), lambda like: empty(like, x.device), settings[_SHARED:])

    return allocate


def _keep(ctx: Any, settings: Settings, tensors: Sequence[Any], results: Any) -> None:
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
    prepared(_forward, "rnn"),
    _allocator(_Shape.results),
    _keep,
    _derive,
)
# It is not declared to write to the reserve: it only uses scratch parts of it, which every call fills before it reads.
_BACKWARD = Operator(
    f"rnn_backward(Tensor x, Tensor? lengths, Tensor reserve, Tensor dy, Tensor? dhy, Tensor? dcy, {_SCHEMA},"
    " bool dx, bool dhx, bool dcx, bool dweights) -> (Tensor?, Tensor?, Tensor?, Tensor[])",
    prepared(_backward, "rnn"),
    _allocator(_Shape.gradients),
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
