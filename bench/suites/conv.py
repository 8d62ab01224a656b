"""Convolution: the three passes, channels-first and channels-last. The filters of a transposed problem are its output
channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kiln import _core
from kiln._shapes import Geometry, conv_shape, dense
from kiln.torch._conv import W, X, Y, run_pass
from kiln.torch._operation import Form, describe, empty
from suite import Case, Row, Work

PASSES = {"forward": Y, "data": X, "weights": W}


@dataclass
class Problem:
    batch: dict[str, int]  # by the type of device
    x: tuple[int, ...]  # without the batch
    w: tuple[int, ...]
    geometry: Geometry

    def forms(self, device_type: str, dtype: torch.dtype, channels_last: bool) -> list[Form]:
        x = dense(dtype, (self.batch[device_type], *self.x), channels_last)
        w = dense(dtype, self.w, channels_last)
        return [x, w, dense(dtype, conv_shape(x[1], w[1], self.geometry), channels_last)]


def peer(target: int, like: Form, g: Geometry, a: Tensor, b: Tensor) -> Tensor:
    # PyTorch's 1-D call copies its input to channels-first. With a height of 1 it takes either layout as it is.
    lift = a.dim() == 3
    stride, pad, dilation = ((1, *g.stride), (0, *g.pad), (1, *g.dilation)) if lift else (g.stride, g.pad, g.dilation)
    settings = stride, pad, dilation, bool(g.transposed), [0] * len(stride), g.groups
    tensors = [a, b]
    if target != Y:  # the backward call takes its result's shape and layout from a tensor that it does not read
        tensors.insert(target, empty((a.dtype, like[1], like[2]), a.device))
    x, w, *dy = [t.unsqueeze(2) for t in tensors] if lift else tensors
    if target == Y:
        result = torch.convolution(x, w, None, *settings)
    else:
        wanted = [target == X, target == W, False]
        result = torch.ops.aten.convolution_backward.default(*dy, x, w, None, *settings, wanted)[target]
    return result.squeeze(2) if lift else result


def make(problem: Problem, target: int, channels_last: bool, device: torch.device, dtype: torch.dtype) -> Work:
    g = problem.geometry
    forms = problem.forms(device.type, dtype, channels_last)
    flops = 2 * math.prod(forms[X if g.transposed else Y][1]) * math.prod(problem.w[1:])
    like = forms.pop(target)
    theirs = partial(peer, target, like, g)
    return Work(
        inputs=[empty(form, device).uniform_(-1, 1) for form in forms],
        kiln=lambda a, b: run_pass(a, b, target, like, g),
        truth=theirs,
        peers=[theirs],
        flops=flops,
        searches=True,
    )


def cases(row: Row) -> Iterator[Case]:
    channels, filters, groups = row.number("channels"), row.number("filters"), row.number("groups")
    image, taps, transposed = row.sizes("input"), row.sizes("kernel"), row.number("transposed", 0)
    geometry = Geometry(
        row.sizes("stride"), row.sizes("dilation"), row.sizes("pad", 0), groups=groups, transposed=transposed
    )
    if any(len(sizes) != len(image) for sizes in (taps, geometry.stride, geometry.dilation, geometry.pad)):
        raise ValueError(f"input has {len(image)} axes, and so must kernel, stride, pad and dilation")
    if channels % groups or filters % groups:
        raise ValueError(f"{channels} channels and {filters} filters do not both split into {groups} groups")
    w = (channels, filters // groups, *taps) if transposed else (filters, channels // groups, *taps)
    problem = Problem(
        {"cuda": row.number("gpu_batch"), "cpu": row.number("cpu_batch")}, (channels, *image), w, geometry
    )
    forms = dict(zip("xwy", map(describe, problem.forms("cpu", torch.float32, False)), strict=True))
    _core.conv_output_shape(_core.Problem(_core.CONV_FORWARD, **forms, **geometry._asdict()))  # kiln's own checks
    for name, target in PASSES.items():
        for layout in ("first", "last"):
            yield Case(row["group"], row["name"], name, layout, partial(make, problem, target, layout == "last"))
