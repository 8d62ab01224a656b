"""torch.nn's batch norms, running on kiln in eager calls. A compiler does better by fusing PyTorch's own."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._shapes import dense, is_channels_last
from ._operation import Form, Operation, cached, describe, is_recorded, is_supported
from ._operator import is_plain, quick_apply
from ._prepared import Draft, Slot, prepared

Settings = tuple[bool, float, float]
"""Whether it trains, epsilon and the momentum."""

_NONE = type(None)
_OPS = {
    (True, False): _core.BATCH_NORM_TRAINING,
    (False, False): _core.BATCH_NORM_INFERENCE,
    (True, True): _core.BATCH_NORM_TRAINING_BACKWARD,
    (False, True): _core.BATCH_NORM_INFERENCE_BACKWARD,
}


@cached
def _operation(
    training: bool, x: Form, y: Form, dx: Form | None, scale: torch.dtype, running: Form | None
) -> Operation:
    parameters = dense(scale, (1, x[1][1], *[1] * (len(x[1]) - 2)))
    forms = {"x": x, "y": y, "dx": dx, "parameters": parameters}
    statistics = describe(running)
    types = {"running_type": statistics and statistics[0], "saved_type": _core.F32 if training else None}
    tensors = {name: describe(like) for name, like in forms.items()}
    return Operation(_core.Problem(_OPS[training, dx is not None], **tensors, **types))


def _check_vectors(x: Slot, **pair: Slot) -> None:
    """kiln is told of neither one's own form."""
    channels, dtype = x.form[1][1], next(iter(pair.values())).form[0]
    for name, slot in pair.items():
        kind, shape, stride = slot.form
        if kind != dtype or shape != (channels,) or (channels > 1 and stride != (1,)):
            raise ValueError(
                f"batch norm: {name} is {kind} {list(shape)} with strides {list(stride)}, "
                f"but must be {channels} contiguous {dtype}"
            )


def _like(draft: Draft, x: Slot) -> Slot:
    return draft.empty(dense(x.form[0], x.form[1], len(x.form[1]) > 3 and is_channels_last(x.form)))


def _forward_script(draft: Draft, settings: Settings, x: Slot, scale: Slot, bias: Slot, *running: Slot) -> Any:
    """y, and in training the batch's mean and inverse deviation."""
    training, epsilon, momentum = settings
    slots = dict(zip(("running_mean", "running_variance"), running, strict=True))
    _check_vectors(x, weight=scale, bias=bias)
    _check_vectors(x, **slots)
    y = _like(draft, x)
    saved = [draft.empty(dense(torch.float32, scale.form[1])) for _ in running if training]
    slots |= zip(("saved_mean", "saved_inverse_deviation"), saved, strict=False)
    operation = _operation(training, x.form, y.form, None, scale.form[0], running[0].form)
    draft.run(operation, slots | {"x": x, "y": y, "scale": scale, "bias": bias}, epsilon=epsilon, momentum=momentum)
    return y, *saved


def _backward_script(draft: Draft, settings: Settings, dy: Slot, x: Slot, scale: Slot, *statistics: Slot) -> Any:
    training, epsilon, _ = settings
    names = ("saved_mean", "saved_inverse_deviation") if training else ("running_mean", "running_variance")
    slots = dict(zip(names, statistics, strict=True))
    _check_vectors(x, weight=scale)
    _check_vectors(x, **slots)
    results = {"dx": _like(draft, x), "dscale": draft.empty(scale.form), "dbias": draft.empty(scale.form)}
    running = None if training else statistics[0].form
    operation = _operation(training, x.form, dy.form, results["dx"].form, scale.form[0], running)
    draft.run(operation, slots | results | {"x": x, "dy": dy, "scale": scale}, epsilon=epsilon)
    return tuple(results.values())


_forward, _backward = prepared(_forward_script, "conv"), prepared(_backward_script, "conv")


class KilnBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, bias: Tensor, rest: tuple[Settings, Tensor, Tensor]) -> Any:
        ctx.settings, *running = rest
        y, *saved = _forward(ctx.settings, x, scale, bias, *running)
        ctx.save_for_backward(x, scale, *(saved or running))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        tensors = dy, *ctx.saved_tensors
        if is_plain(tensors) and not is_recorded(*tensors):
            return *_backward(ctx.settings, *tensors), None
        # PyTorch's own has a second derivative, and can be traced.
        (training, epsilon, _), (_, x, scale, *pair) = ctx.settings, tensors
        statistics = [None, None, *pair] if training else [*(t.float() for t in pair), None, None]
        theirs = torch.ops.aten.native_batch_norm_backward
        return *theirs(dy, x, scale.float(), *statistics, training, epsilon, [True] * 3), None


_record = quick_apply(KilnBatchNorm)


class _BatchNorm(nn.modules.batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Any:
        tensors: Any = input, self.weight, self.bias, self.running_mean, self.running_var
        if not (is_plain(tensors) and _NONE not in map(type, tensors) and is_usual(self) and is_supported(input)):
            return super().forward(input)
        self._check_input_dim(input)
        if input.numel() <= input.shape[1]:  # PyTorch has its own rules for one value in a channel, or none
            return super().forward(input)
        if self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
        settings = self.training, self.eps, self.momentum
        if is_recorded(*tensors[:3]):
            return _record(*tensors[:3], (settings, *tensors[3:]))
        return _forward(settings, *tensors)[0]


def is_usual(module: nn.modules.batchnorm._BatchNorm) -> bool:
    return module.affine and module.track_running_stats and module.momentum is not None


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """As torch.nn.BatchNorm1d."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """As torch.nn.BatchNorm2d."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """As torch.nn.BatchNorm3d."""
