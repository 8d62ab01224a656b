"""Batch normalisation, pooling, LRN and the CTC loss against PyTorch in float64, on every device."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from kiln import _core
from kiln.torch import _layers
from support import assert_close, floats, tensors

few = settings(max_examples=25)


def shapes(least_rank, most_rank):
    return st.lists(st.sampled_from([2, 3, 5, 8, 16]), min_size=least_rank, max_size=most_rank)


def exact(tensor):
    return tensor.cpu().double().contiguous().requires_grad_()


def check_batch_norm(x, dy, spatial, training, saves=True, relu=False):
    shape = [1, x.shape[1], *[1] * (x.dim() - 2)] if spatial else [1, *x.shape[1:]]
    names = ["scale", "bias", "running_mean", "running_variance", "dscale", "dbias"]
    names += ["saved_mean", "saved_inverse_deviation"] * saves
    mine = {name: torch.rand(shape).to(x.device) + 0.5 for name in names}
    true_x, scale, bias = exact(x), exact(mine["scale"].flatten()), exact(mine["bias"].flatten())
    mean, variance = (mine[name].flatten().cpu().double() for name in names[2:4])
    y = functional.batch_norm(true_x if spatial else true_x.flatten(1), mean, variance, scale, bias, training, 0.25)
    if relu:
        assume(y.abs().min() > 1e-5)  # or rounding would decide a slope
    y = (y.relu() if relu else y).view(x.shape)
    dx, dscale, dbias = torch.autograd.grad(y, (true_x, scale, bias), dy.cpu().double())

    forward, backward = (
        getattr(_core, f"BATCH_NORM_{'TRAINING' if training else 'INFERENCE'}{end}") for end in ("", "_BACKWARD")
    )
    others = {"function": (_core.RELU, 0, 0, 0) if relu else None, "epsilon": 1e-5, "momentum": 0.25}
    assert_close(_layers.batch_norm(forward, {"x": x, **mine}, **others), y)
    assert_close(_layers.batch_norm(backward, {"x": x, "dy": dy, **mine}, **others), dx)
    for name, want in {"running_mean": mean, "running_variance": variance, "dscale": dscale, "dbias": dbias}.items():
        assert_close(mine[name].flatten(), want)


@few
@given(data=st.data(), shape=shapes(1, 3), dtype=floats, switches=st.tuples(*[st.booleans()] * 4))
def test_batch_norm_with_any_strides(device, data, shape, dtype, switches):
    x, dy = (data.draw(tensors([9, *shape], dtype, device, repeats)) for repeats in (False, True))
    check_batch_norm(x, dy, *switches)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(6, 3, 150, 151), (100, 40, 7, 7)])
def test_batch_norm_s_variance_bears_a_large_mean(device, shape, layout):
    x, dy = (torch.randn(shape).to(device, memory_format=layout) for _ in range(2))
    check_batch_norm(x + 10000, dy, spatial=True, training=True, saves=False)


@st.composite
def windows(draw, sizes, dilated):
    def each(least, most):
        return tuple(draw(st.integers(least, most)) for _ in sizes)

    window = tuple(draw(st.sampled_from([min(size, n) for n in (1, 2, 3, 3, 5, 16)])) for size in sizes)
    dilation = each(1, 2 if dilated else 1)
    assume(all((w - 1) * d < size for w, d, size in zip(window, dilation, sizes, strict=True)))
    pad = tuple(draw(st.integers(0, w // 2)) for w in window)
    return {"window": window, "stride": each(1, 3), "pad": pad, "dilation": dilation, "round_up": draw(st.booleans())}


@few
@given(data=st.data(), shape=shapes(3, 5), dtype=floats, in_image=st.booleans())
def test_max_pooling_with_ties_and_any_strides(device, data, shape, dtype, in_image):
    x, how = data.draw(tensors(shape, dtype, device)), data.draw(windows(shape[2:], dilated=True))
    x = x.round() if data.draw(st.booleans()) else x
    want, places = getattr(functional, f"max_pool{len(shape) - 2}d")(true_x := exact(x), *how.values(), True)
    assume(want.isfinite().all())  # PyTorch's index for a window that meets no element lies outside its tensor
    dy = data.draw(tensors(want.shape, dtype, device))
    how |= {"mode": _core.POOL_MAX, "index_mode": int(in_image)}
    y, indices = _layers.pool(x, torch.int64 if in_image else torch.uint16, **how)
    assert torch.equal(y.cpu().double(), want)
    assert not in_image or torch.equal(indices.cpu(), places)
    assert_close(_layers.pool_backward(x, dy, indices, **how), *torch.autograd.grad(want, true_x, dy.cpu().double()))


@few
@given(data=st.data(), shape=shapes(3, 5), dtype=floats, padded=st.booleans())
def test_average_pooling_with_any_strides(device, data, shape, dtype, padded):
    x, how = data.draw(tensors(shape, dtype, device)), data.draw(windows(shape[2:], dilated=False))
    del how["dilation"]
    want = getattr(functional, f"avg_pool{len(shape) - 2}d")(true_x := exact(x), *how.values(), padded)
    dy = data.draw(tensors(want.shape, dtype, device))
    how["mode"] = _core.POOL_AVERAGE_PADDED if padded else _core.POOL_AVERAGE
    assert_close(*_layers.pool(x, **how), want)
    assert_close(_layers.pool_backward(x, dy, **how), *torch.autograd.grad(want, true_x, dy.cpu().double()))


def lrn_within_channel(x, size, weight, exponent, offset):
    squares = functional.pad(x * x, [size // 2, (size - 1) // 2] * 2)
    return x / (offset + weight * functional.avg_pool2d(squares, size, 1)) ** exponent


@few
@given(data=st.data(), dtype=floats, size=st.sampled_from([1, 2, 3, 5, 6]), within=st.booleans())
def test_lrn_with_any_strides(device, data, dtype, size, within):
    shape = data.draw(shapes(4, 4) if within else shapes(3, 5))
    x, dy = (data.draw(tensors(shape, dtype, device)) for _ in range(2))
    want = (lrn_within_channel if within else functional.local_response_norm)(true_x := exact(x), size, 1.5, 0.75, 2)
    how = {"mode": int(within), "before": size // 2, "after": (size - 1) // 2}
    how |= {"weight": 1.5, "exponent": 0.75, "offset": 2}
    assert_close(_layers.lrn(x, **how), want)
    assert_close(_layers.lrn(x, dy, **how), *torch.autograd.grad(want, true_x, dy.cpu().double()))


def check_ctc(x, most_labels, blank=0, normalised=False):
    steps, batch, classes = x.shape
    x = x.log_softmax(2, torch.float32) if normalised else x
    labels = (blank + torch.randint(1, classes, (batch, most_labels))) % classes
    lengths = [torch.randint(most // 2, most + 1, (batch,)) for most in (steps, most_labels)]
    log_p = (true_x := exact(x)).log_softmax(2)
    want = functional.ctc_loss(log_p, labels, *lengths, blank, "none")
    finite = functional.ctc_loss(log_p, labels, *lengths, blank, "none", zero_infinity=True)
    loss, dx = _layers.ctc(x, *(t.int().to(x.device) for t in (labels, *lengths)), blank=blank, input=int(normalised))
    assert torch.equal(loss.isinf().cpu(), want.isinf())
    assert_close(loss.masked_fill(loss.isinf(), 0), finite)
    assert_close(dx, *torch.autograd.grad(finite.sum(), true_x))


@few
@given(data=st.data(), shape=shapes(3, 3), dtype=floats, labels=st.integers(1, 7), normalised=st.booleans())
def test_ctc_with_repeats_and_impossible_samples(device, data, shape, dtype, labels, normalised):
    check_ctc(data.draw(tensors(shape, dtype, device)), labels, data.draw(st.integers(0, shape[2] - 1)), normalised)


def test_ctc_keeps_its_digits_over_many_steps(device):
    check_ctc(torch.randn(2400, 2, 29).to(device), 600)
