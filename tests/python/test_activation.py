"""Activations and bias against PyTorch in float64: the reference, and each device's solver."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from kiln import _core
from kiln.torch import _activation
from kiln.torch._bias import bias_gradient
from support import assert_close, problem_of, run_reference, tensors

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
# Each mode's a, b and c, and its formula with them.
MODES = {
    "IDENTITY": ((0, 0, 0), torch.clone),
    "SIGMOID": ((0, 0, 0), torch.sigmoid),
    "SCALED_TANH": ((0.75, 1.5, 0), lambda x: 1.5 * torch.tanh(0.75 * x)),
    "RELU": ((0, 0, 0), torch.relu),
    "SOFTPLUS": ((0, 0, 0), lambda x: functional.softplus(x, threshold=50)),
    "ABS": ((0, 0, 0), torch.abs),
    "POWER": ((2, 0.5, 1.5), lambda x: (2 + 0.5 * x).relu() ** 1.5),
    "CLIPPED_RELU": ((2.5, 0, 0), lambda x: x.clamp(0, 2.5)),
    "LEAKY_RELU": ((0.125, 0, 0), lambda x: functional.leaky_relu(x, 0.125)),
    "ELU": ((1.5, 0, 0), lambda x: functional.elu(x, 1.5)),
    "CLAMP": ((-1.5, 2.5, 0), lambda x: x.clamp(-1.5, 2.5)),
    "GELU": ((0, 0, 0), functional.gelu),
    "GELU_TANH": ((0, 0, 0), lambda x: functional.gelu(x, approximate="tanh")),
    "SILU": ((0, 0, 0), functional.silu),
    "TANH": ((0, 0, 0), torch.tanh),
}


def case(mode, dtype):
    """The function, x and dy, and the true y and dx. x avoids the corners, where the slope is a convention."""
    abc, formula = MODES[mode]
    x, dy = (3 * torch.randn(2, 3, 8, 45)).to(dtype)
    x[torch.isin(x.double(), torch.tensor([0, -1.5, 2.5]))] = 1
    wide = x.double().clone().requires_grad_()
    y = formula(wide)
    return (getattr(_core, mode), *abc), x, dy, y.detach(), torch.autograd.grad(y, wide, dy.double())[0]


@pytest.mark.parametrize("mode", MODES)
def test_the_reference_is_the_formula(mode):
    function, x, dy, y, dx = case(mode, torch.float64)
    got = torch.full_like(x, torch.nan)
    run_reference(problem_of(_core.ACTIVATION_FORWARD, function=function, x=x, y=got), x=x, y=got)
    assert_close(got, y)
    from_y = mode in {"IDENTITY", "SIGMOID", "SCALED_TANH", "RELU", "SOFTPLUS", "LEAKY_RELU", "ELU", "TANH"}
    for known in [{"x": x}, {"y": y}] if from_y else [{"x": x}]:
        operands = {"dy": dy, "dx": torch.full_like(x, torch.nan), **known}
        run_reference(problem_of(_core.ACTIVATION_BACKWARD, function=function, **operands), **operands)
        assert_close(operands["dx"], dx)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", MODES)
def test_both_passes_agree_with_pytorch(device, mode, dtype):
    function, x, dy, y, dx = case(mode, dtype)
    x, dy = x.to(device), dy.to(device)
    assert_close(_activation.forward(function, x, torch.full_like(x, torch.nan)), y)
    assert_close(_activation.backward(function, x, dy, dx=dy), dx)


@settings(max_examples=20)
@given(data=st.data(), shape=st.lists(st.integers(1, 12), min_size=2, max_size=4), dtype=st.sampled_from(FLOATS))
def test_any_strides_agree_with_pytorch(device, data, shape, dtype):
    x = data.draw(tensors(shape, dtype, device))
    y = data.draw(tensors(shape, dtype, device, repeats=False))
    assert_close(_activation.forward((_core.SILU, 0, 0, 0), x, y), functional.silu(x.double()))
    assert_close(bias_gradient(x, torch.float32), x.double().transpose(0, 1).flatten(1).sum(1))
