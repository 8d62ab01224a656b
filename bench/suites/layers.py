"""The layers around convolution and attention. All but CTC are bound by memory, so "of floor" is a share of the copy
rate, with each input and result counted once.

`setting` is the axes that are normalised or reduced, or along which a second input repeats; a pooling's window, stride
and padding; the length of LRN's window; or CTC's number of labels. CTC's shape is steps by classes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kiln import _core
from kiln._shapes import dense
from kiln.torch import _layers
from kiln.torch._operation import empty
from suite import Case, Route, Row, Work

Axes = tuple[int, ...]
REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "sum": partial(torch.sum, keepdim=True),
    "mean": partial(torch.mean, keepdim=True),
    "max": partial(torch.amax, keepdim=True),
    "norm2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes, keepdim=True),
}
PROBABILITY, EPSILON, MOMENTUM = 0.25, 1e-5, 0.1


def softmax(log: bool, x: Tensor, axes: Axes) -> Work:
    peer = partial(torch.log_softmax if log else torch.softmax, dim=axes[0])
    return Work([x], partial(_layers.softmax, axes=axes, log=log), peer, [peer])


def softmax_backward(log: bool, x: Tensor, axes: Axes) -> Work:
    def peer(y: Tensor, dy: Tensor) -> Tensor:
        return (torch._log_softmax_backward_data if log else torch._softmax_backward_data)(dy, y, axes[0], y.dtype)

    y = torch.empty_like(x).copy_((torch.log_softmax if log else torch.softmax)(x, axes[0]))
    gain = 1 if log else min(x.shape[axes[0]], 4096)  # keeps an f16 gradient out of the subnormals
    dy = x.flip(0) * gain
    return Work([y, dy], partial(_layers.softmax, axes=axes, log=log), peer, [peer])


def reduction(mode: str, x: Tensor, axes: Axes) -> Work:
    def peer(x: Tensor) -> Tensor:
        return REDUCTIONS[mode](x, axes)

    return Work([x], partial(_layers.reduce, getattr(_core, f"REDUCE_{mode.upper()}"), axes=axes), peer, [peer])


def argmax(x: Tensor, axes: Axes) -> Work:
    peer = partial(torch.max, dim=axes[0], keepdim=True)
    return Work([x], partial(_layers.reduce, _core.REDUCE_MAX, axes=axes, indices=True), peer, [peer])


def fill(x: Tensor, _: Axes) -> Work:
    def peer(x: Tensor) -> Tensor:
        return torch.full_like(x, 1.5)

    mine = partial(_layers.arithmetic, _core.ARITHMETIC_SET, value=1.5)
    return Work([x], lambda x: mine(torch.empty_like(x)), peer, [peer], bytes=x.nbytes)


def scale(x: Tensor, _: Axes) -> Work:
    mine, peer = partial(_layers.arithmetic, _core.ARITHMETIC_TRANSFORM, alpha=1.5), partial(torch.mul, other=1.5)
    return Work([x], lambda x: mine(torch.empty_like(x), x), peer, [peer])


def relayout(x: Tensor, _: Axes) -> Work:
    def other(x: Tensor) -> Tensor:
        return empty(dense(x.dtype, x.shape, x.is_contiguous()), x.device)

    mine = partial(_layers.arithmetic, _core.ARITHMETIC_TRANSFORM)
    return Work([x], lambda x: mine(other(x), x), torch.clone, [lambda x: other(x).copy_(x)])


def binary(op: int, peer: Callable[[Tensor, Tensor], Tensor], x: Tensor, axes: Axes) -> Work:
    b = x.flip(0)[tuple(slice(1 if axis in axes else None) for axis in range(x.dim()))].clone()
    return Work([x, b], lambda a, b: _layers.arithmetic(op, torch.empty_like(a), a, b), peer, [peer])


def dropout(x: Tensor, _: Axes) -> Work:
    seed = torch.tensor(1, device=x.device)

    def mine(x: Tensor) -> Tensor:
        return _layers.dropout(_core.DROPOUT_DRAW, x, torch.empty_like(x), PROBABILITY, seed)

    def truth(x: Tensor) -> Tensor:
        return x * (mine(torch.ones_like(x, dtype=torch.float32)) != 0) / (1 - PROBABILITY)

    return Work([x], mine, truth, [partial(torch.dropout, p=PROBABILITY, train=True)], comparable=False)


def for_channels(x: Tensor, **vectors: Tensor) -> dict[str, Tensor]:
    return {name: vector.view(1, -1, *[1] * (x.dim() - 2)) for name, vector in vectors.items()}


def batch_norm(training: bool, x: Tensor, _: Axes) -> Work:
    def mine(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        vectors = {"scale": scale, "bias": bias, "running_mean": mean, "running_variance": variance}
        if training:
            vectors |= {"saved_mean": torch.empty_like(mean), "saved_inverse_deviation": torch.empty_like(mean)}
        op = _core.BATCH_NORM_TRAINING if training else _core.BATCH_NORM_INFERENCE
        return _layers.batch_norm(op, {"x": x, **for_channels(x, **vectors)}, epsilon=EPSILON, momentum=MOMENTUM)

    def peer(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return functional.batch_norm(x, mean, variance, scale, bias, training, MOMENTUM, EPSILON)

    def native(*inputs: Tensor) -> Tensor:
        result: Tensor = torch.ops.aten.native_batch_norm(*inputs, training, MOMENTUM, EPSILON)[0]
        return result

    vectors = [torch.rand(x.shape[1], device=x.device) + 0.5 for _ in range(4)]
    return Work([x, *vectors], mine, peer, [peer, native] if x.is_cuda else [peer])


def batch_norm_backward(x: Tensor, _: Axes) -> Work:
    def mine(x: Tensor, dy: Tensor, scale: Tensor, mean: Tensor, inverse: Tensor) -> list[Tensor]:
        dscale, dbias = torch.empty_like(scale), torch.empty_like(scale)
        vectors = for_channels(x, scale=scale, saved_mean=mean, saved_inverse_deviation=inverse)
        vectors |= for_channels(x, dscale=dscale, dbias=dbias)
        return [_layers.batch_norm(_core.BATCH_NORM_TRAINING_BACKWARD, {"x": x, "dy": dy, **vectors}), dscale, dbias]

    def native(x: Tensor, dy: Tensor, scale: Tensor, mean: Tensor, inverse: Tensor) -> Any:
        wanted = [True] * 3
        return torch.ops.aten.native_batch_norm_backward(dy, x, scale, None, None, mean, inverse, True, EPSILON, wanted)

    def cudnn(x: Tensor, dy: Tensor, scale: Tensor, mean: Tensor, inverse: Tensor) -> Any:
        reserve = x.new_empty(0, dtype=torch.uint8)
        return torch.ops.aten.cudnn_batch_norm_backward(x, dy, scale, None, None, mean, inverse, EPSILON, reserve)

    scale = torch.rand(x.shape[1], device=x.device) + 0.5
    saved = torch.native_batch_norm(x, scale, None, None, None, True, MOMENTUM, EPSILON)[1:]
    return Work([x, x.flip(0), scale, *saved], mine, native, [native, cudnn] if x.is_cuda and x.dim() > 2 else [native])


def pooling_settings(mode: int, x: Tensor, setting: Axes) -> dict[str, Any]:
    window, stride, pad = ((size,) * (x.dim() - 2) for size in setting)
    return {"mode": mode, "window": window, "stride": stride, "pad": pad}


def pooling(largest: bool, x: Tensor, setting: Axes) -> Work:
    """PyTorch always writes a maximum's indices, so kiln does too, in the one byte that it needs for each."""
    settings = pooling_settings(_core.POOL_MAX if largest else _core.POOL_AVERAGE_PADDED, x, setting)

    def mine(x: Tensor) -> list[Tensor]:
        return _layers.pool(x, torch.uint8 if largest else None, **settings)

    def peer(x: Tensor) -> Any:
        return getattr(functional, f"{'max' if largest else 'avg'}_pool{x.dim() - 2}d")(x, *setting)

    return Work([x], lambda x: mine(x)[0], peer, [peer], bytes=sum(t.nbytes for t in (x, *mine(x))))


def max_pooling_backward(x: Tensor, setting: Axes) -> Work:
    settings, name = pooling_settings(_core.POOL_MAX, x, setting), f"max_pool{x.dim() - 2}d_with_indices"
    sizes = settings["window"], settings["stride"], settings["pad"], (1,) * (x.dim() - 2), False
    dy, taps = _layers.pool(x, torch.uint8, **settings)

    def peer(x: Tensor, dy: Tensor, _: Tensor, positions: Tensor) -> Any:
        return getattr(torch.ops.aten, f"{name}_backward")(dy, x, *sizes, positions)

    def mine(x: Tensor, dy: Tensor, taps: Tensor, _: Tensor) -> Tensor:
        return _layers.pool_backward(x, dy, taps, **settings)

    positions = getattr(torch.ops.aten, name)(x, *sizes)[1]
    return Work([x, dy, taps, positions], mine, peer, [peer], bytes=x.nbytes + dy.nbytes + taps.nbytes)


def average_pooling_backward(x: Tensor, setting: Axes) -> Work:
    settings = pooling_settings(_core.POOL_AVERAGE_PADDED, x, setting)

    def peer(x: Tensor, dy: Tensor) -> Any:
        backward = getattr(torch.ops.aten, f"avg_pool{x.dim() - 2}d_backward")
        return backward(dy, x, settings["window"], settings["stride"], settings["pad"], False, True, None)

    def channels_first(x: Tensor, dy: Tensor) -> Any:
        """With padding, the CUDA kernel for channels-last gives wrong gradients in PyTorch 2.11."""
        return peer(x.contiguous(), dy.contiguous())

    (dy,) = _layers.pool(x, **settings)
    peers: list[Route] = [peer] if x.is_contiguous() else [peer, channels_first]
    mine = partial(_layers.pool_backward, **settings)
    return Work([x, dy], mine, channels_first, peers, bytes=x.nbytes + dy.nbytes)


def lrn(backward: bool, x: Tensor, setting: Axes) -> Work:
    (size,) = setting
    mine = partial(_layers.lrn, before=size // 2, after=(size - 1) // 2, offset=2, weight=1, exponent=0.75)
    forward = partial(functional.local_response_norm, size=size, alpha=1, beta=0.75, k=2)
    if not backward:
        return Work([x], mine, forward, [forward])

    def truth(x: Tensor, dy: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(forward(x.requires_grad_()), x, dy)

    y = forward(leaf := x.detach().requires_grad_())
    return Work([x, x.flip(0)], mine, truth, [lambda _, dy: torch.autograd.grad(y, leaf, dy, retain_graph=True)])


def ctc(x: Tensor, setting: Axes) -> Work:
    x = x.transpose(0, 1).contiguous()
    (steps, batch, classes), (count,) = x.shape, setting
    labels = torch.randint(1, classes, (batch, count), dtype=torch.int32, device=x.device)
    lengths = [torch.full_like(labels[:, 0], length) for length in (steps, count)]

    def peer(x: Tensor, labels: Tensor, *_: Tensor) -> list[Tensor]:
        x = x.detach().requires_grad_()
        log_p = x.log_softmax(2, torch.promote_types(x.dtype, torch.float32))
        loss = torch.ctc_loss(log_p, labels, [steps] * batch, [count] * batch, 0, 0)
        return [loss, *torch.autograd.grad(loss.sum(), x)]

    # PyTorch keeps the logarithms of whole paths in f32, which leaves its gradient only three or four digits.
    return Work([x, labels, *lengths], _layers.ctc, peer, [peer], comparable=False, eager=True)


PASSES: dict[str, dict[str, Callable[[Tensor, Axes], Work]]] = {
    "softmax": {"forward": partial(softmax, False), "backward": partial(softmax_backward, False)},
    "log_softmax": {"forward": partial(softmax, True), "backward": partial(softmax_backward, True)},
    **{mode: {"forward": partial(reduction, mode)} for mode in REDUCTIONS},
    **{work.__name__: {"forward": work} for work in (argmax, fill, scale, relayout, dropout)},
    "add": {"forward": partial(binary, _core.ARITHMETIC_ADD, torch.add)},
    "multiply": {"forward": partial(binary, _core.ARITHMETIC_MULTIPLY, torch.mul)},
    "batch_norm": {
        "training": partial(batch_norm, True),
        "forward": partial(batch_norm, False),
        "backward": batch_norm_backward,
    },
    "max_pool": {"forward": partial(pooling, True), "backward": max_pooling_backward},
    "avg_pool": {"forward": partial(pooling, False), "backward": average_pooling_backward},
    "lrn": {"forward": partial(lrn, False), "backward": partial(lrn, True)},
    "ctc": {"training": ctc},
}


def make(
    work: Callable[[Tensor, Axes], Work],
    shapes: dict[str, Sequence[int]],
    axes: Axes,
    channels_last: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> Work:
    return work(empty(dense(dtype, shapes[device.type], channels_last), device).uniform_(-2, 2), axes)


def cases(row: Row) -> Iterator[Case]:
    if row["op"] not in PASSES:
        raise ValueError(f'op is "{row["op"]}", but must be one of {", ".join(PASSES)}')
    rest = row.sizes("shape")
    shapes: dict[str, Sequence[int]] = {
        "cuda": (row.number("gpu_batch"), *rest),
        "cpu": (row.number("cpu_batch"), *rest),
    }
    axes = () if row["setting"] == "-" else row.sizes("setting", least=0)
    for layout in ("first", "last") if len(rest) > 2 else ("first",):
        for name, work in PASSES[row["op"]].items():
            made = partial(make, work, shapes, axes, layout == "last")
            yield Case(row["group"], f"{row['op']}_{row['name']}", name, layout, made)
