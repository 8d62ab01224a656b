"""Converted batch norms, against PyTorch's in float64."""

import copy

import pytest
import torch
from torch import nn

import kiln.torch
from support import assert_close


def pair(kind, device, dtype=torch.float32, **settings):
    stock = kind(6, **settings)
    for tensor in stock.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape).to(dtype) + 1)
    return kiln.torch.convert(copy.deepcopy(stock).to(device, dtype), batch_norm=True), stock.to(dtype).double()


def results(module, x, dy, create_graph=False):
    x = x.detach().requires_grad_()
    y = module(x)
    gradients = torch.autograd.grad(y, (x, *module.parameters()), dy, create_graph=create_graph)
    if create_graph:
        return torch.autograd.grad(gradients[0].square().sum(), module.weight)
    return y, *gradients, module.running_mean, module.running_var


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("kind", "shape", "last", "x_type", "own_type"),
    [
        (nn.BatchNorm1d, (9, 6), False, torch.float32, torch.float32),
        (nn.BatchNorm1d, (3, 6, 11), False, torch.bfloat16, torch.float32),
        (nn.BatchNorm2d, (3, 6, 5, 4), True, torch.float16, torch.float16),
        (nn.BatchNorm3d, (2, 6, 3, 5, 4), False, torch.float32, torch.float32),
    ],
)
def test_results_statistics_and_gradients(device, training, kind, shape, last, x_type, own_type):
    mine, theirs = (module.train(training) for module in pair(kind, device, own_type, eps=0.01, momentum=0.25))
    for _ in range(2):
        x, dy = torch.randn(2, *shape).to(x_type)
        x = x.contiguous(memory_format=torch.channels_last) if last else x
        got = results(mine, x.to(device), dy.to(device))
        assert "Kiln" in got[0].grad_fn.name()
        assert got[0].stride() == got[1].stride() == x.stride()
        for tensor, wanted in zip(got, results(theirs, x.double(), dy.double()), strict=True):
            assert_close(tensor, wanted)
    assert mine.num_batches_tracked.item() == theirs.num_batches_tracked.item()


@pytest.mark.parametrize("training", [True, False])
def test_second_derivative(device, training):
    mine, theirs = (module.train(training) for module in pair(nn.BatchNorm2d, device))
    x, dy = torch.randn(2, 3, 6, 5, 4)
    assert_close(*results(mine, x.to(device), dy.to(device), True), *results(theirs, x.double(), dy.double(), True))


def test_only_converted_when_asked_and_the_unusual_is_left():
    model = nn.Sequential(nn.BatchNorm2d(6), nn.BatchNorm2d(6, affine=False))
    assert kiln.torch.report(kiln.torch.convert(model)) == kiln.torch.Report()
    report = kiln.torch.report(kiln.torch.convert(model, batch_norm=True))
    assert (report.converted, list(report.left)) == (["0"], ["1"])
    x = torch.randn(2, 6, 3, 3)
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))


def test_bad_input_is_refused():
    module = kiln.torch.BatchNorm2d(6)
    with pytest.raises(ValueError, match="must be 5 contiguous"):
        module(torch.randn(2, 5, 3, 3))
    with pytest.raises(ValueError, match="more than 1 value"):
        module(torch.randn(1, 6, 1, 1))
    assert module(torch.randn(0, 6, 3, 3)).shape == (0, 6, 3, 3)
    assert module.running_var.eq(1).all()
