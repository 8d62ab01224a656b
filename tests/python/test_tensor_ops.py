"""Softmax, reductions, tensor arithmetic and dropout against PyTorch in float64, on every device."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kiln import _core
from kiln.torch import _layers
from support import assert_close, floats, needs_cuda, problem_of, run_reference, scalars, tensors

shapes = st.lists(st.sampled_from([1, 2, 3, 8, 13, 24]), min_size=1, max_size=4)
few = settings(max_examples=25)


def axes_in(shape):
    return st.lists(st.sampled_from(range(len(shape))), min_size=1, unique=True).map(sorted)


def bits(axes):
    return sum(1 << axis for axis in axes)


def rows_of(x, axes):
    """The chosen axes as one, which comes last."""
    return x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))


def true_softmax(x, dy, axes, log):
    """y and dx, as rows."""
    x = rows_of(x.detach().double(), axes).requires_grad_()
    y = (torch.log_softmax if log else torch.softmax)(x, -1)
    return y, *torch.autograd.grad(y, x, rows_of(dy.double(), axes))


@few
@given(data=st.data(), shape=shapes, log=st.booleans())
def test_softmax_s_reference(data, shape, log):
    axes, x, dy = data.draw(axes_in(shape)), data.draw(tensors(shape)), data.draw(tensors(shape))
    y, dx = (data.draw(tensors(shape, repeats=False)) for _ in range(2))
    for op, operands in (
        (_core.SOFTMAX_FORWARD, {"x": x, "y": y}),
        (_core.SOFTMAX_BACKWARD, {"y": y, "dy": dy, "dx": dx}),
    ):
        run_reference(problem_of(op, axes=bits(axes), log=int(log), **operands), **operands)
    for got, want in zip((y, dx), true_softmax(x, dy, axes, log), strict=True):
        assert_close(rows_of(got, axes), want)


def check_softmax(x, dy, axes, log):
    y = _layers.softmax(x, axes=axes, log=log)
    true_y, true_dx = true_softmax(x, dy, axes, log)
    # Scaled, so that assert_close does not take the small weights of a long row for a cancellation.
    assert_close(rows_of(y, axes) * 64, true_y * 64)
    assert_close(rows_of(_layers.softmax(y, dy, axes=axes, log=log), axes), true_dx, slack=3)


@few
@given(data=st.data(), shape=shapes, dtype=floats, log=st.booleans())
def test_softmax_with_any_strides(device, data, shape, dtype, log):
    x, dy = (data.draw(tensors(shape, dtype, device)) for _ in range(2))
    check_softmax(x, dy, data.draw(axes_in(shape)), log)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((3, 50257), 1), ((1, 1 << 20), 1), ((40000, 12), 0)])
def test_softmax_of_long_rows_that_are_mostly_masked(device, shape, axis, log):
    x, dy = torch.randn(2, *shape, device=device)
    check_softmax(8 * x, dy, [axis], log)
    x.narrow(axis, 0, shape[axis] - 100).fill_(-torch.inf)
    want = (torch.log_softmax if log else torch.softmax)(x.double(), axis)
    torch.testing.assert_close(_layers.softmax(x, axes=[axis], log=log).double(), want, rtol=1e-5, atol=0)


REDUCTIONS = {
    "SUM": lambda x: [x.sum(-1)],
    "PRODUCT": lambda x: [x.prod(-1)],
    "MIN": lambda x: x.min(-1),
    "MAX": lambda x: x.max(-1),
    "ABS_MAX": lambda x: x.abs().max(-1),
    "MEAN": lambda x: [x.mean(-1)],
    "NORM1": lambda x: [x.norm(1, -1)],
    "NORM2": lambda x: [x.norm(2, -1)],
}


def check_reduction(mode, x, axes):
    want, *indices = REDUCTIONS[mode](rows_of(x.cpu().double(), axes))
    got = _layers.reduce(getattr(_core, f"REDUCE_{mode}"), x, axes, indices=bool(indices))
    exact = {"y": torch.empty(got[0].shape, dtype=torch.float64), "x": x.cpu().double()}
    exact |= {"indices": torch.empty(got[0].shape, dtype=torch.int32)} if indices else {}
    run_reference(problem_of(_core.REDUCE, mode=getattr(_core, f"REDUCE_{mode}"), **exact), **exact)
    for y in got[0], exact["y"]:
        assert_close(y.reshape(want.shape), want)
    for positions in [got[1], exact["indices"]] if indices else []:
        assert positions.flatten().tolist() == indices[0].flatten().tolist()


@pytest.mark.parametrize("mode", REDUCTIONS)
@settings(max_examples=6)
@given(data=st.data(), shape=shapes, dtype=floats)
def test_reductions_with_any_strides(device, mode, data, shape, dtype):
    x = data.draw(tensors(shape, dtype, device))
    check_reduction(mode, x.tanh() if mode == "PRODUCT" else x / 8 if mode == "NORM1" else x, data.draw(axes_in(shape)))


@pytest.mark.parametrize("mode", ["SUM", "MIN", "NORM2"])
@pytest.mark.parametrize("axes", [[0, 1, 2], [0, 2], [0, 1]])
def test_long_reductions_with_many_ties(device, mode, axes):
    check_reduction(mode, torch.randint(-9, 99, (40, 4, 2500), device=device).float(), axes)


@few
@given(data=st.data(), shape=shapes, dtype=floats, factors=st.tuples(scalars, scalars, scalars))
def test_arithmetic_with_any_strides(device, data, shape, dtype, factors):
    formulas = {"ADD": torch.add, "MULTIPLY": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}
    name = data.draw(st.sampled_from([*formulas, "TRANSFORM"]))
    alpha, beta, gamma = factors
    spread = st.tuples(*(st.sampled_from([size, size, 1]) for size in shape))
    a, b = (data.draw(tensors(data.draw(spread), data.draw(floats), device)) for _ in range(2))
    y = data.draw(tensors(shape, dtype, device, repeats=False))
    want = formulas.get(name, lambda a, _: a)(alpha * a.double(), gamma * b.double()) + beta * y.double()
    op, blend = getattr(_core, f"ARITHMETIC_{name}"), {"alpha": alpha, "beta": beta, "gamma": gamma}
    exact = {"y": y.cpu().double(), "a": a.cpu().double(), "b": b.cpu().double()}
    run_reference(problem_of(op, **exact), **exact, **blend)
    assert_close(exact["y"], want)
    assert_close(_layers.arithmetic(op, y, a, b, **blend), want)
    assert (_layers.arithmetic(_core.ARITHMETIC_SET, y, value=-2.5) == -2.5).all()


def philox(key, counter):
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [second >> 32 ^ counter[1] ^ key[0], second % 2**32, first >> 32 ^ counter[3] ^ key[1], first % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


@settings(max_examples=12)
@given(data=st.data(), shape=shapes, dtype=floats, p=st.sampled_from([0.25, 0.5, 0.875]))
def test_dropout_draws_the_documented_mask_in_any_layout(device, data, shape, dtype, p):
    assert philox([0, 0], [0, 0, 0, 0]) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's test vector
    x, y = data.draw(tensors(shape, dtype, device)), data.draw(tensors(shape, dtype, device, repeats=False))
    assume(x.numel() < 10000)
    words = [word for block in range(x.numel() // 8 + 1) for word in philox([7, 5], [block, 0, 0, 0])]
    draws = torch.tensor([word >> shift & 0xFFFF for word in words for shift in (0, 16)], device=device)
    kept = (draws[: x.numel()] >= 65536 * p).reshape(shape)
    mask, seed = torch.empty_like(kept), torch.tensor(5 << 32 | 7, device=device)
    assert_close(_layers.dropout(_core.DROPOUT_DRAW, x, y, p, seed, mask), x.double() * kept / (1 - p))
    assert torch.equal(mask, kept)
    assert_close(_layers.dropout(_core.DROPOUT_APPLY, x, y, p, None, ~mask), x.double() * ~kept / (1 - p))


def drop(x, seed):
    return _layers.dropout(_core.DROPOUT_DRAW, x, torch.empty_like(x), 0.2, seed)


def test_neighbouring_seeds_drop_independently(device):
    x = torch.ones(8, 32, 16, 16, device=device)
    first, second = (drop(x, torch.tensor(seed, device=device)) == 0 for seed in (1, 2))
    assert first.float().mean().item() == pytest.approx(0.2, abs=0.01)
    assert (first & second).float().mean().item() == pytest.approx(0.04, abs=0.005)


@needs_cuda
def test_a_captured_dropout_follows_its_seed():
    x, seed, graph = torch.ones(4096, device="cuda"), torch.tensor(1, device="cuda"), torch.cuda.CUDAGraph()
    first = drop(x, seed)
    with torch.cuda.graph(graph):
        y = drop(x, seed)
    seed += 1
    graph.replay()
    assert torch.equal(y, drop(x, seed))
    assert not torch.equal(y, first)
