"""The functions on DLPack arrays: NumPy's on the CPU, and PyTorch's standing in for any other library's on a GPU."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

import kiln
from support import assert_close


@pytest.fixture
def check(device):
    """Holds function(*arrays) to formula(*tensors in float64), with and without `out`."""

    def array(tensor):
        return tensor.numpy() if device.type == "cpu" else tensor.to(device)

    def run(function, formula, *tensors):
        arrays = [array(t) for t in tensors]
        want = formula(*(t.double() if t.is_floating_point() else t for t in tensors))
        got = function(*arrays)
        assert type(got) is type(arrays[0])
        assert_close(torch.as_tensor(got), want)
        out = array(torch.full((*want.shape, 2), torch.nan, dtype=tensors[0].dtype))[..., 1]
        assert function(*arrays, out=out) is out
        assert_close(torch.as_tensor(out), want)

    return run


def randn(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_conv(check, dtype):
    check(
        lambda x, w, b, r, **out: kiln.conv(x, w, b, padding="same", groups=2, residual=r, activation="relu", **out),
        lambda x, w, b, r: (functional.conv2d(x, w, b, padding=1, groups=2) + r).relu(),
        *randn((2, 4, 7, 6), (6, 2, 3, 3), (6,), (2, 6, 7, 6), dtype=dtype),
    )
    check(
        lambda x, w, **out: kiln.conv(x, w, transposed=True, stride=3, output_padding=1, **out),
        lambda x, w: functional.conv_transpose1d(x, w, stride=3, output_padding=1),
        *randn((2, 4, 7), (4, 5, 2), dtype=dtype),
    )


def test_attention(check):
    check(
        lambda q, k, v, bias, **out: kiln.attention(q, k, v, bias=bias, scale=0.5, **out),
        lambda q, k, v, bias: functional.scaled_dot_product_attention(q, k, v, bias, scale=0.5, enable_gqa=True),
        *randn((2, 4, 5, 8), (2, 2, 9, 8), (2, 2, 9, 16), (5, 9)),
    )


@pytest.mark.parametrize(("cell", "options"), [("lstm", {"proj_size": 3}), ("gru", {"bias": False}), ("lstm", {})])
def test_rnn(device, cell, options):
    module = getattr(torch.nn, cell.upper())(4, 6, 2, bidirectional=True, **options).requires_grad_(False)
    x, lengths = torch.randn(5, 3, 4), [2, 5, 3]
    weights = [[weight.to(device) for weight in part] for part in module.all_weights]
    got = kiln.rnn(x.to(device), weights, cell=cell, bidirectional=True, lengths=np.array(lengths))
    y, states = module.double()(torch.nn.utils.rnn.pack_padded_sequence(x.double(), lengths, enforce_sorted=False))
    want = torch.nn.utils.rnn.pad_packed_sequence(y)[0], *(states if cell == "lstm" else [states])
    for array, wanted in zip(got, want, strict=True):
        assert_close(array, wanted)


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda x, **o: kiln.activation(x, ("leaky_relu", 0.25), **o), lambda x: functional.leaky_relu(x, 0.25)),
        (lambda x, **o: kiln.softmax(x, 1, log=True, **o), lambda x: x.log_softmax(1)),
        (lambda x, **o: kiln.lrn(x, 4, alpha=0.5, **o), lambda x: functional.local_response_norm(x, 4, 0.5)),
        (lambda x, **o: kiln.pool(x, 3, ceil_mode=True, **o), lambda x: functional.max_pool2d(x, 3, ceil_mode=True)),
        (lambda x, **o: kiln.reduce(x, "mean", (0, -1), **o), lambda x: x.mean((0, -1))),
        (lambda x, **o: kiln.reduce(x, "max", **o), lambda x: x.max()),
        (lambda x, **o: kiln.reduce(x, "sum", 1, keepdims=True, **o), lambda x: x.sum(1, keepdim=True)),
        (lambda x, **o: kiln.combine(x[:, :, :1], x[0, 0], "multiply", **o), lambda x: x[:, :, :1] * x[0, 0]),
    ],
)
def test_layers(check, function, formula):
    check(function, formula, torch.randn(2, 6, 7, 8))


def test_batch_norm(check):
    x, mean, variance, scale, bias = randn((4, 3, 5), *[(3,)] * 4)
    check(kiln.batch_norm, functional.batch_norm, x, mean, variance.abs_(), scale, bias)
    theirs = [t.double() for t in (x, mean, variance)]
    y = kiln.batch_norm(x.numpy(), mean.numpy(), variance.numpy(), training=True)
    assert_close(torch.as_tensor(y), functional.batch_norm(*theirs, training=True))
    assert_close(torch.stack([mean, variance]), torch.stack(theirs[1:]))


def test_ctc_loss(check):
    numbers = [torch.tensor(n, dtype=torch.int32) for n in ([[1, 2, 2], [3, 1, 1]], [7, 5], [3, 2])]
    check(
        kiln.ctc_loss,
        lambda x, *rest: functional.ctc_loss(x.log_softmax(2), *rest, reduction="none"),
        torch.randn(7, 2, 4),
        *numbers,
    )


def test_dropout_in_place():
    x = np.ones(10_000, np.float32)
    first = kiln.dropout(x, 0.75, seed=3)
    assert set(first) == {0, 4} and abs(first.mean() - 1) < 0.1
    assert np.array_equal(kiln.dropout(x, 0.75, seed=3, out=x), first)


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_other_libraries_get_their_own_arrays(name, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU's memory
    library = pytest.importorskip(name)
    tensors = randn((2, 4, 7, 6), (6, 4, 3, 3))
    x, w = (library.asarray(t.numpy()) for t in tensors)
    y = kiln.softmax(kiln.conv(x * 2, w), 1)
    assert type(y) is type(x)
    assert y.__dlpack_device__() == x.__dlpack_device__()
    assert_close(torch.tensor((y + 1).tolist()), functional.conv2d(2 * tensors[0], tensors[1]).softmax(1) + 1)
    if name == "cupy":
        assert kiln.activation(x, "relu", out=x).min() == 0
    else:
        with pytest.raises(ValueError, match="read-only"):
            kiln.activation(x, "relu", out=x)


def test_reversed_broadcast_and_empty_arrays():
    x = np.broadcast_to(np.arange(-2, 3, dtype=np.float32)[::-1], (2, 5))
    assert kiln.activation(x, "relu").tolist() == [[2, 1, 0, 0, 0]] * 2
    assert kiln.conv(np.ones((0, 2, 5), np.float32), np.ones((3, 2, 2), np.float32)).shape == (0, 3, 4)
    assert kiln.conv(np.full((1, 2, 2), 100, np.int8), np.full((1, 2, 2), 100, np.int8)).tolist() == [[[40000]]]


X, W = np.ones((1, 2, 5), np.float32), np.ones((4, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "sentence"),
    [
        (lambda: kiln.conv(X, W, groups=3), ValueError, "2 input channels do not split into 3 groups"),
        (lambda: kiln.conv(X, W[0]), ValueError, r"w \[2, 3\]"),
        (lambda: kiln.conv(X.tolist(), W), TypeError, "conv: x is a list"),
        (lambda: kiln.conv(X, None), TypeError, "conv: w is a NoneType"),
        (lambda: kiln.conv(X.astype(np.complex64), W), TypeError, "x has the type complex64"),
        (lambda: kiln.conv(X.astype(float), W.astype(float)), NotImplementedError, "f64"),
        (lambda: kiln.conv(X, W, out=X), ValueError, r"y has shape \[1,2,5\]"),
        (lambda: kiln.softmax(X, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
        (lambda: kiln.softmax(X, 3), ValueError, "axis is 3"),
        (lambda: kiln.activation(X, "swish"), ValueError, "one of identity, sigmoid"),
        (lambda: kiln.activation(X, "elu"), ValueError, "elu takes 1 parameters"),
        (lambda: kiln.batch_norm(X, X[0, 0], X[0, 0]), ValueError, r"running_mean is f32 \[5\].*must be f32 \[2\]"),
        (lambda: kiln.rnn(X, [[W[0], W[0]]], cell="tanh"), ValueError, r"must be f32 \[3, 5\]"),
        (lambda: kiln.rnn(X, []), ValueError, "weights has 0 lists"),
    ],
)
def test_bad_arguments(call, error, sentence):
    with pytest.raises(error, match=sentence):
        call()
    assert X.min() == X.max() == 1


def test_kiln_needs_no_other_package():
    subprocess.run(
        [sys.executable, "-c", "import sys, kiln; assert not {'numpy', 'torch'} & {*sys.modules}"], check=True
    )
