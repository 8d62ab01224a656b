"""The C tests hold every solver against the reference. These hold the reference against PyTorch in float64."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from conv_cases import geometries
from kiln import _core
from suites.activation import FORMULAS
from support import assert_close, problem_of, run_reference, scalars, tensors

shapes = st.lists(st.integers(1, 5), min_size=2, max_size=5)


@st.composite
def functions(draw, modes=tuple(FORMULAS)):
    """A kiln_function, and the same in PyTorch."""
    mode = draw(st.sampled_from(modes))
    abc = draw(st.sampled_from([(0.25, 1.5, 2.0), (0.75, 1.25, 1.5)]))
    return (getattr(_core, mode.upper()), *abc), lambda x: FORMULAS[mode](x, *abc)


def convolve(x, w, g):
    """PyTorch pads both ends alike, so the padding is added, or cut from a transposed result, on its own."""
    ends = [end for pad, extra in reversed(list(zip(g.pad, g.pad_extra, strict=True))) for end in (pad, pad + extra)]
    none = [0] * len(g.pad)
    if not g.transposed:
        return torch.convolution(functional.pad(x, ends), w, None, g.stride, none, g.dilation, False, none, g.groups)
    y = torch.convolution(
        x.contiguous(), w.contiguous(), None, g.stride, none, g.dilation, True, g.output_pad, g.groups
    )
    return functional.pad(y, [-end for end in ends])


@settings(max_examples=150)
@given(st.data(), geometries(asymmetric=True), functions(), scalars, scalars, scalars)
def test_conv_forward_with_epilogue(data, case, function, alpha, beta, gamma):
    x, w, g = data.draw(tensors(case.x)), data.draw(tensors(case.w)), case.geometry
    want = alpha * convolve(x, w, g)
    y = data.draw(tensors(want.shape, repeats=False))
    bias, residual = data.draw(st.none() | tensors(want.shape[1:2])), data.draw(st.none() | tensors(want.shape))
    want += beta * y
    if bias is not None:
        want += bias.reshape(-1, *[1] * len(g.pad))
    if residual is not None:
        want += gamma * residual
    operands = {"x": x, "w": w, "y": y, "bias": bias, "residual": residual}
    problem = problem_of(_core.CONV_FORWARD, function=function[0], **operands, **g._asdict())
    run_reference(problem, alpha=alpha, beta=beta, gamma=gamma, **operands)
    assert_close(y, function[1](want))


@settings(max_examples=150)
@given(st.data(), geometries(asymmetric=True), scalars, scalars)
def test_conv_backward(data, case, alpha, beta):
    x, w, g = data.draw(tensors(case.x)).requires_grad_(), data.draw(tensors(case.w)).requires_grad_(), case.geometry
    y = convolve(x, w, g)
    dy = data.draw(tensors(y.shape))
    dx, dw = data.draw(tensors(case.x, repeats=False)), data.draw(tensors(case.w, repeats=False))
    want = [alpha * new + beta * old for new, old in zip(torch.autograd.grad(y, (x, w), dy), (dx, dw), strict=True)]
    args = {"x": x, "w": w, "dy": dy, "dx": dx, "dw": dw, "alpha": alpha, "beta": beta}
    run_reference(problem_of(_core.CONV_BACKWARD_DATA, x=dx, w=w, y=dy, **g._asdict()), **args)
    run_reference(problem_of(_core.CONV_BACKWARD_WEIGHTS, x=x, w=dw, y=dy, **g._asdict()), **args)
    assert_close(dx, want[0])
    assert_close(dw, want[1])


@settings(max_examples=150)
@given(st.data(), shapes, functions(), scalars, scalars)
def test_activation(data, shape, function, alpha, beta):
    x, dy = data.draw(tensors(shape)).requires_grad_(), data.draw(tensors(shape))
    y, dx = data.draw(tensors(shape, repeats=False)), data.draw(tensors(shape, repeats=False))
    plain = function[1](x)
    want_y, want_dx = alpha * plain + beta * y, alpha * torch.autograd.grad(plain, x, dy)[0] + beta * dx
    for op, operands in (
        (_core.ACTIVATION_FORWARD, {"x": x, "y": y}),
        (_core.ACTIVATION_BACKWARD, {"x": x, "dy": dy, "dx": dx}),
    ):
        run_reference(problem_of(op, function=function[0], **operands), alpha=alpha, beta=beta, **operands)
    assert_close(y, want_y)
    assert_close(dx, want_dx)


@given(
    st.data(),
    shapes,
    functions(("identity", "sigmoid", "scaled_tanh", "tanh", "relu", "softplus", "leaky_relu", "elu")),
)
def test_activation_gradient_from_y(data, shape, function):
    x = data.draw(tensors(shape)).requires_grad_()
    operands = {"y": function[1](x), "dy": data.draw(tensors(shape)), "dx": data.draw(tensors(shape, repeats=False))}
    run_reference(problem_of(_core.ACTIVATION_BACKWARD, function=function[0], **operands), **operands)
    assert_close(operands["dx"], torch.autograd.grad(operands["y"], x, operands["dy"])[0])


@given(st.data(), shapes, scalars, scalars)
def test_bias(data, shape, alpha, beta):
    x, y = data.draw(tensors(shape)), data.draw(tensors(shape, repeats=False))
    bias = data.draw(tensors(shape[1:2], repeats=False))
    want = alpha * (x + bias.reshape(-1, *[1] * (len(shape) - 2))) + beta * y
    run_reference(problem_of(_core.BIAS_FORWARD, x=x, y=y, bias=bias), x=x, y=y, bias=bias, alpha=alpha, beta=beta)
    assert_close(y, want)

    want = alpha * x.sum([0, *range(2, len(shape))]) + beta * bias
    run_reference(problem_of(_core.BIAS_BACKWARD, y=x, bias=bias), dy=x, dbias=bias, alpha=alpha, beta=beta)
    assert_close(bias, want)
