"""The forward pass of the smaller layers on DLPack arrays. docs/python.md describes them."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from . import _core
from ._arrays import Array, Call, Form, SupportsDLPack, constant
from ._shapes import Sizes, dense, is_channels_last, per_axis

Function = str | tuple[str, float] | tuple[str, float, float] | tuple[str, float, float, float]
"""An activation's name, perhaps with its parameters a, b and c."""


def _constants(prefix: str, names: str) -> dict[str, int]:
    return {name: getattr(_core, prefix + name.upper()) for name in names.split()}


_FUNCTIONS = _constants("", "identity sigmoid tanh relu softplus abs gelu gelu_tanh silu")
_PARAMETERS = {"scaled_tanh": 2, "power": 3, "clipped_relu": 1, "leaky_relu": 1, "elu": 1, "clamp": 2}
_FUNCTIONS |= _constants("", " ".join(_PARAMETERS))
_POOLS = _constants("POOL_", "max average average_padded sum")
_REDUCTIONS = _constants("REDUCE_", "sum product min max abs_max mean norm1 norm2")
_COMBINATIONS = _constants("ARITHMETIC_", "add multiply min max")


def function_of(function: Function) -> tuple[float, ...]:
    name, *numbers = (function,) if isinstance(function, str) else function
    mode, needed = constant("activation", str(name), _FUNCTIONS), _PARAMETERS.get(str(name), 0)
    if len(numbers) != needed:
        raise ValueError(f"activation: {name} takes {needed} parameters, as in (name, a, b), but has {len(numbers)}")
    return mode, *map(float, numbers), *[0] * (3 - needed)


def _axes(family: str, axis: Sizes | None, rank: int) -> set[int]:
    listed = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [operator.index(axis)]
    axes = {a % rank for a in listed if -rank <= a < rank}
    if len(axes) != len(listed):
        raise ValueError(f"{family}: axis is {axis}, but must name different ones of x's {rank} axes")
    return axes


def _like(x: Form) -> Form:
    return dense(x[0], x[1], len(x[1]) > 2 and is_channels_last(x))


def _same_shape(call: Call, op: int, settings: Mapping[str, object], out: object, **arguments: object) -> Any:
    return call.run(op, settings, call.result("y", _like(call.forms["x"]), out), **arguments)


def activation(x: Array, function: Function, *, out: Array | None = None) -> Array:
    """As in kiln.activation(x, "gelu") or kiln.activation(x, ("leaky_relu", 0.1))."""
    y: Array = _same_shape(Call("activation", x=x), _core.ACTIVATION_FORWARD, {"function": function_of(function)}, out)
    return y


def softmax(x: Array, axis: Sizes = -1, *, log: bool = False, out: Array | None = None) -> Array:
    """Over one axis or several."""
    call = Call("softmax", x=x)
    axes = sum(1 << a for a in _axes("softmax", axis, len(call.forms["x"][1])))
    y: Array = _same_shape(call, _core.SOFTMAX_FORWARD, {"axes": axes, "log": int(log)}, out)
    return y


def dropout(x: Array, probability: float, *, seed: int, offset: int = 0, out: Array | None = None) -> Array:
    """The same seed and offset drop the same elements on every device."""
    call = Call("dropout", x=x)
    y: Array = _same_shape(call, _core.DROPOUT_DRAW, {}, out, probability=probability, seed=seed, offset=offset)
    return y


def lrn(
    x: Array, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1, out: Array | None = None
) -> Array:
    """Local response normalisation across channels, with the arguments of PyTorch's."""
    settings = {"before": size // 2, "after": (size - 1) // 2, "offset": k, "weight": alpha, "exponent": beta}
    y: Array = _same_shape(Call("lrn", x=x), _core.LRN_FORWARD, settings, out)
    return y


def batch_norm(
    x: Array,
    mean: SupportsDLPack | None,
    variance: SupportsDLPack | None,
    scale: SupportsDLPack | None = None,
    bias: SupportsDLPack | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """For each channel, on axis 1. Training uses x's own statistics, and moves `mean` and `variance` if given."""
    call = Call("batch_norm", x=x)
    shape = call.forms["x"][1]
    if len(shape) < 2:
        raise ValueError(f"batch_norm: x has shape {list(shape)}, but needs a batch and channels")

    def pair(written: bool, **arrays: object) -> tuple[int, dict[str, int]]:
        dtype = next((call.view(name, a).form[0] for name, a in arrays.items() if a is not None), 0)
        return dtype, {name: call.plain(name, a, dtype, shape[1:2], written) for name, a in arrays.items()}

    running_type, running = pair(training, running_mean=mean, running_variance=variance)
    parameter_type, parameters = pair(False, scale=scale, bias=bias)
    form = dense(parameter_type or _core.F32, (1, shape[1], *[1] * (len(shape) - 2)))
    op = _core.BATCH_NORM_TRAINING if training else _core.BATCH_NORM_INFERENCE
    settings = {"parameters": form, "running_type": running_type}
    y: Array = _same_shape(call, op, settings, out, epsilon=epsilon, momentum=momentum, **running, **parameters)
    return y


def pool(
    x: Array,
    window: Sizes,
    mode: str = "max",
    *,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    out: Array | None = None,
) -> Array:
    """The mode is max, average, average_padded or sum. The stride is the window's unless it is given."""
    call = Call("pooling", x=x)
    dtype, shape, _ = form = call.forms["x"]
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"pooling: x has shape {list(shape)}, but needs 3, 4 or 5 axes")
    sizes = {"window": window, "stride": window if stride is None else stride, "dilation": dilation, "pad": padding}
    settings: dict[str, object] = {"mode": constant("pooling: mode", mode, _POOLS), "round_up": int(ceil_mode)}
    settings |= {n: per_axis(f"pooling: {n}", size, len(shape) - 2, int(n != "pad")) for n, size in sizes.items()}
    y_shape = _core.pooling_output_shape(_core.Problem(_core.POOLING_FORWARD, x=form, **settings))
    y: Array = call.run(
        _core.POOLING_FORWARD, settings, call.result("y", dense(dtype, y_shape, is_channels_last(form)), out)
    )
    return y


def reduce(
    x: Array, mode: str, axis: Sizes | None = None, *, keepdims: bool = False, out: Array | None = None
) -> Array:
    """The mode is sum, product, min, max, abs_max, mean, norm1 or norm2."""
    call = Call("reduce", x=x)
    dtype, shape, _ = call.forms["x"]
    axes = _axes("reduce", axis, len(shape))
    wanted = tuple(1 if a in axes else size for a, size in enumerate(shape) if keepdims or a not in axes)
    y = call.result("y", dense(dtype, wanted), out)
    y_type, y_shape, y_stride = call.forms["y"]
    if y_shape != wanted:
        raise ValueError(f"reduce: out has shape {list(y_shape)}, but needs {list(wanted)}")
    if not keepdims:
        steps = iter(y_stride)
        kept = [(1, 1) if a in axes else (size, next(steps)) for a, size in enumerate(shape)]
        call.forms["y"] = y_type, tuple(size for size, _ in kept), tuple(step for _, step in kept)
    result: Array = call.run(_core.REDUCE, {"mode": constant("reduce: mode", mode, _REDUCTIONS)}, y)
    return result


def combine(a: Array, b: SupportsDLPack, mode: str, *, out: Array | None = None) -> Array:
    """The mode is add, multiply, min or max, and the arrays broadcast."""
    call = Call("arithmetic", a=a, b=b)
    rank = max(len(form[1]) for form in call.forms.values())
    shapes = zip(call.lift("a", rank), call.lift("b", rank), strict=True)
    y = call.result("y", dense(call.forms["a"][0], [right if left == 1 else left for left, right in shapes]), out)
    result: Array = call.run(constant("arithmetic: mode", mode, _COMBINATIONS), {}, y)
    return result


def ctc_loss(
    x: Array,
    labels: SupportsDLPack,
    input_lengths: SupportsDLPack,
    label_lengths: SupportsDLPack,
    *,
    blank: int = 0,
    out: Array | None = None,
) -> Array:
    """Each sample's loss. x is logits or log-probabilities, (steps, batch, classes), and the rest is int32."""
    call = Call("ctc", x=x, labels=labels)
    dtype, batch = call.forms["x"][0], call.forms["x"][1][1:2]
    lengths = {"input_lengths": input_lengths, "label_lengths": label_lengths}
    addresses = {name: call.plain(name, array, _core.I32, batch) for name, array in lengths.items()}
    loss: Array = call.run(_core.CTC_LOSS, {"blank": blank}, call.result("loss", dense(dtype, batch), out), **addresses)
    return loss
