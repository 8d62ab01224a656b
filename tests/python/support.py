"""What the tests of all families share."""

from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st

from kiln import _core
from kiln.torch._operation import describe, form, open_device

BOUNDS = {torch.float64: 1e-13, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
CPU = torch.device("cpu")
ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(_core.__file__).parents[2]

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
floats = st.sampled_from([torch.float32, torch.float16, torch.bfloat16])
# Numbers that a float holds exactly, since kiln's scalars are floats.
scalars = st.sampled_from([1.0, 0.0, -0.5, 1.75])


def needs_built(path):
    return pytest.mark.skipif(not (BUILD / path).exists(), reason=f"{path} is not built beside this module")


def assert_close(got, want, slack=1):
    """Holds the relative L2 error to the bound of got's type. A result below 1, the inputs' size, has cancelled."""
    assert got.shape == want.shape
    got64, want64 = got.detach().cpu().double(), want.detach().cpu().double()
    assert (got64 - want64).norm() <= slack * BOUNDS[got.dtype] * max(want64.norm(), 1)


@st.composite
def tensors(draw, shape, dtype=torch.float64, device=CPU, repeats=True):
    """Normal numbers in a layout that is often awkward. With `repeats`, an axis may have a stride of 0."""
    layout = draw(st.sampled_from(["first", "last", "first", "last", "shuffled", "sliced", "expanded"]))
    axes = list(range(len(shape)))
    order = axes[:1] + axes[2:] + axes[1:2] if layout == "last" else axes
    order = draw(st.permutations(axes)) if layout == "shuffled" else order
    extra = int(layout == "sliced")
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1 << 16)))
    whole = torch.randn([shape[axis] + extra for axis in order], generator=generator, dtype=torch.float64)
    tensor = whole.to(device, dtype).permute([order.index(axis) for axis in axes])[(slice(extra, None),) * len(shape)]
    if layout == "expanded" and repeats and tensor.numel():
        return tensor.narrow(draw(st.sampled_from(axes)), 0, 1).expand(shape)
    return tensor


def problem_of(op, **fields):
    """Takes tensors for their descriptions."""
    return _core.Problem(op, **{k: describe(form(v)) if torch.is_tensor(v) else v for k, v in fields.items()})


def execute(plan, **args):
    """Takes tensors on the CPU for their addresses, and brings the workspace."""
    args |= {"workspace": torch.empty(plan.workspace, dtype=torch.uint8), "workspace_bytes": plan.workspace}
    plan.execute({k: v.data_ptr() if torch.is_tensor(v) else v for k, v in args.items()})


def run_reference(problem, **args):
    execute(_core.Plan(open_device(CPU), problem, _core.Options(choice="reference")), **args)
