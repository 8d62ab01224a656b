"""Activations, forward and backward. There is no peer: the floor is the copy rate, so "of floor" is the figure."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from kiln import _core
from kiln.torch import _activation
from suite import Case, Row, Work

# Each mode in PyTorch, from x, a, b and c.
FORMULAS: dict[str, Callable[[Tensor, float, float, float], Tensor]] = {
    "identity": lambda x, a, b, c: x.clone(),
    "sigmoid": lambda x, a, b, c: x.sigmoid(),
    "scaled_tanh": lambda x, a, b, c: b * (a * x).tanh(),
    "relu": lambda x, a, b, c: x.relu(),
    "softplus": lambda x, a, b, c: functional.softplus(x, threshold=40),
    "abs": lambda x, a, b, c: x.abs(),
    "power": lambda x, a, b, c: torch.where(a + b * x > 1e-6, (a + b * x).clamp(min=1e-6) ** c, 0),
    "clipped_relu": lambda x, a, b, c: x.relu().clamp(max=a),
    "leaky_relu": lambda x, a, b, c: functional.leaky_relu(x, a),
    "elu": lambda x, a, b, c: functional.elu(x, a),
    "clamp": lambda x, a, b, c: x.clamp(a, b),
    "gelu": lambda x, a, b, c: functional.gelu(x),
    "gelu_tanh": lambda x, a, b, c: functional.gelu(x, approximate="tanh"),
    "silu": lambda x, a, b, c: functional.silu(x),
    "tanh": lambda x, a, b, c: x.tanh(),
}


def make(
    mode: str,
    abc: tuple[float, float, float],
    elements: dict[str, int],
    backward: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> Work:
    function = getattr(_core, mode.upper()), *abc
    x = torch.empty(elements[device.type], device=device, dtype=dtype).uniform_(-4, 4)
    for corner in (0, *abc[:2]):  # where the slope is a matter of convention
        x.masked_fill_(x == corner, 0.5)
    if not backward:
        kiln = partial(_activation.forward, function)
        return Work([x, torch.zeros_like(x)], kiln, truth=lambda x, _: FORMULAS[mode](x, *abc))

    def gradient(x: Tensor, dy: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(FORMULAS[mode](x.requires_grad_(), *abc), x, dy)

    return Work([x, x.flip(0), torch.zeros_like(x)], partial(_activation.backward, function), truth=gradient)


def cases(row: Row) -> Iterator[Case]:
    mode = row["name"]
    if mode not in FORMULAS:
        raise ValueError(f'name is "{mode}", but must be one of {", ".join(FORMULAS)}')
    abc = float(row["a"]), float(row["b"]), float(row["c"])
    elements = {"cuda": row.number("gpu_elements"), "cpu": row.number("cpu_elements")}
    for name in ("forward", "backward"):
        yield Case(row["group"], mode, name, "dense", partial(make, mode, abc, elements, name == "backward"))
