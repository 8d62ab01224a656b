"""The extension module."""

import pytest
import torch
from torch.nn import functional

from kiln import _core
from kiln.torch._operation import open_device
from support import CPU, assert_close, execute, problem_of


@pytest.fixture
def conv():
    """A problem, its tensors, and the right y."""
    operands = {"x": torch.randn(2, 16, 12, 12), "w": torch.randn(24, 16, 3, 3), "y": torch.empty(2, 24, 10, 10)}
    want = functional.conv2d(operands["x"].double(), operands["w"].double())
    return problem_of(_core.CONV_FORWARD, **operands), operands, want


def test_devices():
    assert _core.Device("cpu").name == "cpu"
    with pytest.raises(ValueError, match='"tpu" names no device'):
        _core.Device("tpu")
    with pytest.raises(RuntimeError, match=r"cuda:99|driver"):
        _core.Device("cuda:99")


def test_kiln_shares_pytorchs_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    units = _core.Device("cpu").units
    torch.set_num_threads(before)
    assert units == 3


@pytest.mark.parametrize("effort", [_core.ESTIMATE, _core.MEASURE])
def test_what_find_lists_can_be_forced(conv, effort):
    problem, operands, want = conv
    found = _core.find(open_device(CPU), problem, _core.Options(effort))
    assert found
    assert found == sorted(found, key=lambda choice: choice[1])
    for text, _, workspace in found:
        plan = _core.Plan(open_device(CPU), problem, _core.Options(choice=text))
        assert (plan.choice, plan.workspace) == (text, workspace)
        operands["y"].fill_(torch.nan)
        execute(plan, **operands)
        assert_close(operands["y"], want)


def test_workspace_limit(conv):
    assert _core.Plan(open_device(CPU), conv[0], _core.Options(workspace_limit=0)).workspace == 0


def test_packed_weights_are_a_snapshot(conv):
    problem, operands, want = conv
    plan = _core.Plan(open_device(CPU), problem, _core.Options(flags=_core.PACKED_WEIGHTS))
    packed = plan.pack(operands["w"].data_ptr())
    operands.pop("w").zero_()
    execute(plan, packed_w=packed, **operands)
    assert_close(operands["y"], want)


@pytest.mark.parametrize(
    ("fields", "error", "sentence"),
    [
        ({"strides": (1, 1)}, TypeError, "kiln_conv has no field strides"),
        ({"groups": "2"}, TypeError, "groups cannot be '2'"),
        ({"groups": 1 << 70}, TypeError, "groups cannot be"),
        ({"x": (_core.F32, (1, 2, 3), (1, 1))}, TypeError, "x cannot be"),
        ({"pad": (1, 1, 1, 1)}, ValueError, "4 values for 3"),
        ({"x": (_core.F32, (1,) * 9, (1,) * 9)}, ValueError, "x has rank 9"),
    ],
)
def test_bad_fields(fields, error, sentence):
    with pytest.raises(error, match=sentence):
        _core.Plan(open_device(CPU), _core.Problem(_core.CONV_FORWARD, **fields), _core.Options())


def test_unknown_op():
    with pytest.raises(ValueError, match="op 7 belongs to no family"):
        _core.Problem(7)


def test_missing_pointer(conv):
    problem, operands, _ = conv
    with pytest.raises(ValueError, match="w is NULL"):
        execute(_core.Plan(open_device(CPU), problem, _core.Options()), **operands | {"w": None})
