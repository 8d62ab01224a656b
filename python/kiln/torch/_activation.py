"""Activations, for the tests and benchmarks. The caller brings the result, which may be one of the inputs."""

from torch import Tensor

from .. import _core
from ._operation import Form, Operation, cached, describe, form
from ._prepared import execute

Function = tuple[int, float, float, float]
"""A kiln_function: the mode, a, b and c."""


@cached
def _operation(op: int, function: Function, **forms: Form) -> Operation:
    return Operation(_core.Problem(op, function=function, **{name: describe(f) for name, f in forms.items()}))


def forward(function: Function, x: Tensor, y: Tensor) -> Tensor:
    execute(_operation(_core.ACTIVATION_FORWARD, function, x=form(x), y=form(y)), {"x": x, "y": y})
    return y


def backward(function: Function, x: Tensor, dy: Tensor, dx: Tensor) -> Tensor:
    operation = _operation(_core.ACTIVATION_BACKWARD, function, x=form(x), dy=form(dy), dx=form(dx))
    execute(operation, {"x": x, "dy": dy, "dx": dx})
    return dx
