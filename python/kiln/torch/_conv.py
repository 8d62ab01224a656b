"""Convolution.

The sum of y * conv(x, w) is linear in each of x, w and y, and the three passes are its three derivatives: each makes
one of those tensors from the other two. So the gradient of any pass is another pass, to any order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._shapes import Geometry, Sizes, conv_shape, dense, geometry_of, is_channels_last
from ._bias import BIAS_GRADIENT, draft_bias_gradient
from ._operation import Form, Operation, autocast, cached, describe, empty, form, is_recorded
from ._operator import Operator, is_plain
from ._prepared import Draft, Slot, form_of, prepared

Pass = tuple[Any, ...]
"""The tensor to make (X, W or Y), its shape, whether it is channels-last, and the fields of a Geometry."""

X, W, Y = range(3)
# By the tensor that a pass makes: its op, and the names of its result and of its two operands.
_PASSES = {
    X: (_core.CONV_BACKWARD_DATA, "dx", "w", "dy"),
    W: (_core.CONV_BACKWARD_WEIGHTS, "dw", "x", "dy"),
    Y: (_core.CONV_FORWARD, "y", "x", "w"),
}


@cached
def _operation(settings: Pass, a: Form, b: Form, bias: Form | None) -> tuple[Operation, Form]:
    target, shape, channels_last, *geometry = settings
    result = dense(a[0], shape, channels_last)
    forms = [a, b]
    forms.insert(target, result)
    x, w, y = map(describe, forms)
    problem = _core.Problem(_PASSES[target][0], x=x, w=w, y=y, bias=describe(bias), **Geometry(*geometry)._asdict())
    precision = torch.backends.cudnn.conv if a[0] == torch.float32 else None  # type: ignore[attr-defined]
    return Operation(problem, precision), result


def _allocate(settings: Pass, a: Tensor, _b: Tensor, _bias: Tensor | None) -> Tensor:
    return empty(dense(a.dtype, *settings[1:3]), a.device)


def _draft_pass(draft: Draft, settings: Pass, a: Any, b: Any, bias: Slot | None = None) -> Slot:
    operation, result_form = _operation(settings, a.form, b.form, form_of(bias))
    result = draft.empty(result_form)
    _, result_name, a_name, b_name = _PASSES[settings[0]]
    draft.run(operation, {a_name: a, b_name: b, "bias": bias, result_name: result})
    return result


def _keep(ctx: Any, settings: Pass, tensors: Sequence[Any], _result: Tensor) -> None:
    a, b, bias = tensors
    needs_a, needs_b, needs_bias = ctx.needs_input_grad[:3]
    ctx.save_for_backward(a if needs_b else None, b if needs_a else None)
    lone_form = None if needs_a == needs_b else form(a if needs_a else b)  # of one that is wanted but not saved
    ctx.wanted = settings, lone_form, needs_bias and bias.dtype


def _gradients(wanted: Any, gradient: Any, a: Any, b: Any, *functions: Callable[..., Any]) -> Any:
    """Of a, b and the bias. The functions work on tensors or on a draft's slots, whichever these are."""
    (target, _, _, *geometry), lone_form, bias_type = wanted
    get_form, run, sum_bias = functions
    tensors = [a, b]
    tensors.insert(target, gradient)

    def derive(made: int) -> Any:
        settings = _gradient_pass(made, lone_form or get_form(tensors[made]), Geometry(*geometry))
        return run(settings, *tensors[:made], *tensors[made + 1 :], None)

    return (
        None if b is None else derive(W if target == X else X),
        None if a is None else derive(W if target == Y else Y),
        sum_bias((bias_type,), gradient) if bias_type else None,
    )


def _draft_gradients(draft: Draft, wanted: Any, gradient: Slot, a: Slot | None, b: Slot | None) -> Any:
    return _gradients(wanted, gradient, a, b, form_of, partial(_draft_pass, draft), partial(draft_bias_gradient, draft))


_all_gradients = prepared(_draft_gradients, "conv")


def _derive(ctx: Any, gradient: Tensor) -> Any:
    a, b = ctx.saved_tensors
    if is_plain((gradient, a, b)) and not is_recorded(gradient, a, b):
        return _all_gradients(ctx.wanted, gradient, a, b)
    return _gradients(ctx.wanted, gradient, a, b, form, _PASS, BIAS_GRADIENT)


_PASS = Operator(
    "conv(Tensor a, Tensor b, Tensor? bias, int target, SymInt[] shape, bool channels_last, int[] stride, "
    "int[] dilation, int[] pad, int[] pad_extra, int[] output_pad, int groups, int transposed) -> Tensor",
    prepared(_draft_pass, "conv"),
    _allocate,
    _keep,
    _derive,
)


def _gradient_pass(target: int, like: Form, geometry: Geometry) -> Pass:
    return target, like[1], is_channels_last(like), *geometry


def run_pass(a: Tensor, b: Tensor, target: int, like: Form, geometry: Geometry) -> Tensor:
    """Makes X, W or Y from the other two, given in that order. The result has the shape and layout of `like`."""
    result: Tensor = _PASS(_gradient_pass(target, like, geometry), a, b, None)
    return result


# ---- torch.nn.functional's arguments ----


def _forward_pass(
    settle: Callable[..., Geometry], x: Form, w: Form, axes: int, transposed: bool, *arguments: Any
) -> Pass:
    if len(x[1]) != axes + 2:
        raise ValueError(f"conv: the input has shape {list(x[1])}, but needs {axes + 2} axes, or {axes + 1} unbatched")
    if len(w[1]) != axes + 2:
        raise ValueError(f"conv: the weight has shape {list(w[1])}, but needs {axes + 2} axes")
    if not x[0].is_floating_point:
        raise NotImplementedError(f"conv: the input is {x[0]}, but must be of a floating-point type")
    geometry = settle(w[1][2:], transposed, *arguments)
    channels_last = axes > 1 and (is_channels_last(x) or is_channels_last(w))
    return Y, conv_shape(x[1], w[1], geometry), channels_last, *geometry


_known_forward_pass = cached(partial(_forward_pass, cached(geometry_of)))


def operations_of(x: Form, w: Form, bias: Form | None, training: bool, *call: Any) -> tuple[list[Operation], Form]:
    """What `convolve` would run, with its gradients if training, and the form of y."""
    settings = _forward_pass(geometry_of, x, w, *call)
    forward, y = _operation(settings, x, w, bias)
    gradients = [(X, x, w), (W, w, x)] if training else []
    geometry = Geometry(*settings[3:])
    return [forward, *(_operation(_gradient_pass(t, like, geometry), a, y, None)[0] for t, like, a in gradients)], y


def convolve(x: Tensor, w: Tensor, bias: Tensor | None, axes: int, transposed: bool, *arguments: object) -> Tensor:
    """The arguments are stride, padding, output padding, dilation and groups."""
    if x.dim() == axes + 1:
        return convolve(x.unsqueeze(0), w, bias, axes, transposed, *arguments).squeeze(0)
    x, w, bias = autocast(x, w, bias)
    if list in map(type, arguments):
        arguments = tuple(tuple(s) if isinstance(s, list) else s for s in arguments)
    if is_plain((x, w, bias)):
        y: Tensor = _PASS.run_plain(_known_forward_pass(form(x), form(w), axes, transposed, *arguments), x, w, bias)
    else:  # sizes may be symbolic
        y = _PASS(_forward_pass(geometry_of, form(x), form(w), axes, transposed, *arguments), x, w, bias)
    return y


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv1d."""
    return convolve(input, weight, bias, 1, False, stride, padding, 0, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv2d."""
    return convolve(input, weight, bias, 2, False, stride, padding, 0, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv3d."""
    return convolve(input, weight, bias, 3, False, stride, padding, 0, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose1d."""
    return convolve(input, weight, bias, 1, True, stride, padding, output_padding, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose2d."""
    return convolve(input, weight, bias, 2, True, stride, padding, output_padding, dilation, groups)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose3d."""
    return convolve(input, weight, bias, 3, True, stride, padding, output_padding, dilation, groups)
