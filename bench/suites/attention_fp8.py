"""Attention's forward pass on E4M3. PyTorch has none, so the peer is kiln itself on the same numbers in bf16.

The column "layout" gives the type of the FP8 side's output, which decides whether its weights may be FP8 too.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import kiln.torch
from measure import TYPES
from suite import Case, Row, Work
from suites.attention import Problem, problem_of, random_inputs, truth

OUTPUTS = {"e4m3": (torch.float8_e4m3fn, 5e-2), "bf16": (torch.bfloat16, 8e-3)}  # with their error bounds
V_DESCALE = 64  # keeps a mean of thousands of values among E4M3's normal numbers


def make(p: Problem, output: str, device: torch.device, dtype: torch.dtype) -> Work:
    narrow = [t.to(torch.float8_e4m3fn) for t in random_inputs(p, "bhsd", device, torch.bfloat16)]
    descales = [torch.tensor(float(descale), device=device) for descale in (1, 1, V_DESCALE)]
    wide = [t.bfloat16() * descale for t, descale in zip(narrow, descales, strict=True)]
    attend = partial(kiln.torch.attention, causal="last" if p.causal else None, window=p.window)
    out_dtype, bound = OUTPUTS[output]

    def fp8(*inputs: Tensor) -> Tensor:
        return attend(*inputs[:3], descales=tuple(descales), out_dtype=out_dtype)

    return Work(
        [*narrow, *wide],
        fp8,
        lambda *inputs: truth(p, *inputs[3:]),
        [lambda *inputs: attend(*inputs[3:])],
        flops=p.product_flops(device),  # of two products at twice the rate
        bytes=sum(t.nbytes for t in narrow) + narrow[0].numel() * out_dtype.itemsize,
        slack=bound / max(bound for like, bound in TYPES.values() if like == dtype),
    )


def cases(row: Row) -> Iterator[Case]:
    for output in OUTPUTS:
        yield Case(row["group"], row["name"], "forward", output, partial(make, problem_of(row), output))
