"""Recurrent networks: inference, and a training step (forward, then the gradients of x and of all weights).

On a GPU a training step is called eagerly, as programs call it, and the weights lie in the one buffer that cuDNN wants.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kiln.torch._rnn import network_of, run_network
from suite import Case, Row, Work

# Each cell's module, and the function that the module calls.
CELLS: dict[str, tuple[Callable[..., torch.nn.RNNBase], Callable[..., Sequence[Tensor]]]] = {
    "lstm": (torch.nn.LSTM, torch.lstm),
    "gru": (torch.nn.GRU, torch.gru),
    "tanh": (torch.nn.RNN, torch.rnn_tanh),
    "relu": (partial(torch.nn.RNN, nonlinearity="relu"), torch.rnn_relu),
}
Forward = Callable[[Tensor, Tensor, Sequence[Tensor]], Sequence[Tensor]]
"""From x, one tensor for all initial states, and the weights, to y and the final states."""


@dataclass
class Problem:
    cell: str
    input: int
    hidden: int
    layers: int
    directions: int
    batch: int
    steps: int


@torch.no_grad()
def steady_relus(module: torch.nn.RNNBase) -> None:
    """A ReLU's gradient jumps at 0, where two right answers may differ. So half the units stay on, and half off."""
    for w, r, bias, _ in module.all_weights:
        w.div_(4)
        r.div_(4)
        bias[::2], bias[1::2] = 4, -4


def forwards(p: Problem, module: torch.nn.RNNBase, training: bool) -> tuple[Forward, Forward]:
    """kiln's and the peer's, both just below the modules."""
    net, function, has_cell = network_of(module), CELLS[p.cell][1], p.cell == "lstm"

    def kiln(x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        return [t for t in run_network(net, x, None, state, state if has_cell else None, weights) if t is not None]

    def peer(x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        hx = (state, state) if has_cell else state
        return function(x, hx, weights, True, p.layers, 0.0, training, p.directions == 2, False)

    return kiln, peer


def buffer_of(weights: Sequence[Tensor]) -> Tensor:
    return weights[0].detach().new_empty(0).set_(weights[0].untyped_storage())


def views_of(buffer: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """At the places that the weights have in their own buffer."""
    return [buffer.as_strided(w.shape, w.stride(), w.storage_offset()) for w in weights]


def make(p: Problem, training: bool, device: torch.device, dtype: torch.dtype) -> Work:
    # PyTorch gathers the weights for cuDNN in f16 but not in bf16, and would then copy them at each call.
    made_in = torch.float16 if device.type == "cuda" and dtype == torch.bfloat16 else dtype
    sizes = p.input, p.hidden, p.layers
    module = CELLS[p.cell][0](*sizes, bidirectional=p.directions == 2, device=device, dtype=made_in)
    if p.cell == "relu":
        steady_relus(module)
    weights = [weight.detach() for weight in module.parameters()]
    if made_in != dtype:
        weights = views_of(buffer_of(weights).to(dtype), weights)
    weights = [weight.detach().requires_grad_(training) for weight in weights]
    flops = 2 * p.steps * p.batch * sum(weight.numel() for weight in weights)

    def random(*shape: int) -> Tensor:
        return torch.empty(shape, device=device, dtype=dtype).uniform_(-1, 1)

    def infer(forward: Forward, x: Tensor, state: Tensor, *own: Tensor) -> Sequence[Tensor]:
        views = views_of(own[0], weights) if x.is_cuda else own
        with torch.no_grad():
            return forward(x, state, views)

    def train(forward: Forward, x: Tensor, state: Tensor, dy: Tensor, *own: Tensor) -> Sequence[Tensor]:
        y = forward(x, state, own)[0]
        return y, *torch.autograd.grad(y, (x, *own), dy)

    inputs = [random(p.steps, p.batch, p.input), random(p.layers * p.directions, p.batch, p.hidden)]
    kiln, peer = (partial(train if training else infer, forward) for forward in forwards(p, module, training))
    if training:
        inputs[0].requires_grad_()
        inputs += [random(p.steps, p.batch, p.directions * p.hidden), *weights]
        return Work(inputs, kiln, peer, [peer], 3 * flops, slack=4, eager=True)
    # Inputs are copied to rotate them out of a GPU's cache, and the buffer must stay whole.
    inputs += [buffer_of(weights)] if device.type == "cuda" else weights
    return Work(inputs, kiln, peer, [peer], flops, slack=2)


def cases(row: Row) -> Iterator[Case]:
    if row["cell"] not in CELLS:
        raise ValueError(f'cell is "{row["cell"]}", but must be one of {", ".join(CELLS)}')
    p = Problem(row["cell"], *map(row.number, ("input", "hidden", "layers", "directions", "batch", "steps")))
    if p.directions > 2:
        raise ValueError(f"directions is {p.directions}, but must be 1 or 2")
    for name in ("inference", "training"):
        yield Case(p.cell, row["name"], name, "time", partial(make, p, name == "training"))
