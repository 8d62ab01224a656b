"""kiln.torch's convolutions against torch.nn.functional's."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.nn import functional

import kiln.torch
from conv_cases import geometries
from kiln import _core
from kiln.torch import _conv, _prepared
from support import assert_close, needs_cuda, tensors


def exact(tensor):
    return None if tensor is None else tensor.detach().cpu().double().contiguous().requires_grad_()


def check(name, x, w, bias=None, **settings):
    """Compares the result and its gradients with PyTorch's in float64, and returns the result."""
    mine = [t.detach().requires_grad_() for t in (x, w, bias) if t is not None]
    theirs = [exact(t) for t in mine]
    got, want = getattr(kiln.torch, name)(*mine, **settings), getattr(functional, name)(*theirs, **settings)
    assert_close(got, want)
    dy = torch.randn_like(got)
    gradients = torch.autograd.grad(got, mine, dy), torch.autograd.grad(want, theirs, exact(dy))
    for gradient, wanted in zip(*gradients, strict=True):
        assert_close(gradient, wanted)
    return got


@pytest.fixture
def planned(monkeypatch):
    """The effort and flags of each plan made from here on."""
    seen, options = [], _core.Options
    monkeypatch.setattr(_core, "Options", lambda effort, flags: seen.append((effort, flags)) or options(effort, flags))
    _conv._operation.cache_clear()
    _prepared.forget_calls()
    return seen


@pytest.fixture
def layer(device):
    """x, w and a bias."""
    return [torch.randn(shape, device=device) for shape in ((2, 8, 9, 10), (16, 8, 3, 3), (16,))]


def test_random_problems(device):
    # On a GPU nearly every problem compiles kernels of its own.
    @settings(max_examples=100 if device.type == "cpu" else 8)
    @given(st.data(), geometries(), st.sampled_from([torch.float32, torch.float16, torch.bfloat16]))
    def one(data, case, dtype):
        g = case.geometry
        x, w = data.draw(tensors(case.x, dtype, device)), data.draw(tensors(case.w, dtype, device))
        filters = case.w[1] * g.groups if g.transposed else case.w[0]
        bias = data.draw(st.none() | tensors((filters,), dtype, device))
        arguments = {"stride": g.stride, "padding": g.pad, "dilation": g.dilation, "groups": g.groups}
        if g.transposed:
            check(f"conv_transpose{len(g.pad)}d", x, w, bias, output_padding=g.output_pad, **arguments)
        else:
            check(f"conv{len(g.pad)}d", x, w, bias, **arguments)

    one()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "settings",
    [
        {"padding": "same"},
        {"padding": "same", "dilation": (3, 2)},
        {"padding": "valid"},
        {"stride": [2], "padding": [1, 2]},
    ],
)
def test_ways_to_give_settings(device, settings):
    check("conv2d", torch.randn(2, 3, 9, 8, device=device), torch.randn(4, 3, 2, 3, device=device), **settings)


def test_positional_arguments_are_in_pytorchs_order():
    x, w = torch.randn(1, 4, 9), torch.randn(4, 2, 3)
    for name, rest in (("conv1d", (3, 4, 1, 2)), ("conv_transpose1d", (3, 4, 1, 2, 5))):
        assert_close(getattr(kiln.torch, name)(x, w, None, *rest), getattr(functional, name)(x, w, None, *rest))


def test_unbatched_input(layer):
    x, w, bias = layer
    assert check("conv2d", x[0], w, bias).shape == (16, 7, 8)


def test_empty_batch(layer):
    x, w, bias = layer
    assert check("conv2d", x[:0], w, bias).shape == (0, 16, 7, 8)


@pytest.mark.parametrize(("channels", "taps"), [(1, 3), (4, 1), (4, 3)])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "conv3d"])
def test_memory_format_is_pytorchs(name, channels, taps):
    axes = int(name[-2])
    formats = torch.contiguous_format, torch.channels_last if axes == 2 else torch.channels_last_3d
    for x_format, w_format in itertools.product(formats, repeat=2):
        x = torch.randn(2, channels, *[6] * axes).to(memory_format=x_format)
        w = torch.randn(*((channels, 5) if "transpose" in name else (5, channels)), *[taps] * axes)
        w = w.to(memory_format=w_format)
        assert getattr(kiln.torch, name)(x, w).stride() == getattr(functional, name)(x, w).stride()


def test_one_dimensional_result_is_contiguous():
    assert kiln.torch.conv1d(torch.randn(2, 9, 4).transpose(1, 2), torch.randn(5, 4, 3)).is_contiguous()


def test_autocast(device, layer):
    for tensor in layer:
        tensor.requires_grad_()
    with torch.autocast(device.type, dtype=torch.bfloat16):
        y = kiln.torch.conv2d(*layer)
    assert y.dtype == torch.bfloat16
    assert_close(y, functional.conv2d(*(exact(t.bfloat16()) for t in layer)))
    y.sum().backward()
    assert [t.grad.dtype for t in layer] == [torch.float32] * 3


@pytest.mark.parametrize(("wanted", "plans"), [(0, 2), (1, 2), (2, 1)])
def test_only_the_needed_passes_are_planned(layer, wanted, plans):
    _conv._operation.cache_clear()
    _prepared.forget_calls()
    layer[wanted].requires_grad_()
    y = kiln.torch.conv2d(*layer)
    y.sum().backward()
    assert _conv._operation.cache_info().currsize == plans


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_second_derivatives(device, name):
    def penalty_gradients(module, inputs):
        y = getattr(module, name)(*inputs, stride=2, padding=1, groups=2)
        first = torch.autograd.grad(y.square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)

    inputs = [torch.randn(s, device=device, requires_grad=True) for s in ((2, 4, 6, 5), (4, 2, 3, 3), (4,))]
    want = penalty_gradients(functional, [exact(t) for t in inputs])
    for gradient, wanted in zip(penalty_gradients(kiln.torch, inputs), want, strict=True):
        assert_close(gradient, wanted)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_is_refused(layer):
    x, w, _ = layer
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        kiln.torch.conv2d(forward_ad.make_dual(x, x.clone()), w)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no tracer")
@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused(layer):
    with pytest.raises(NotImplementedError, match="cannot be traced"):
        torch.jit.trace(lambda x, w: kiln.torch.conv2d(x, w, padding=1), layer[:2])


def test_plans_are_reused_but_weights_are_read_afresh(layer, planned):
    x, w, _ = layer
    first = kiln.torch.conv2d(x, w)
    assert torch.equal(kiln.torch.conv2d(x, w.mul_(2)), 2 * first)
    assert planned == [(_core.ESTIMATE, 0)]


def test_pytorchs_switches(device, layer, planned, monkeypatch):
    want = functional.conv2d(*map(exact, layer))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    assert_close(kiln.torch.conv2d(*layer), want)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert_close(kiln.torch.conv2d(*layer), want, slack=100)
    assert planned == [(_core.MEASURE, 0), (_core.ESTIMATE, _core.ALLOW_TF32 if device.type == "cuda" else 0)]


def test_tensors_may_start_anywhere(device, layer):
    shifted = [torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape) for t in layer]
    check("conv2d", *shifted)


def test_threads_share_plans(layer):
    want = functional.conv2d(*map(exact, layer))
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda _: kiln.torch.conv2d(*layer), range(16)):
            assert_close(got, want)


@pytest.mark.parametrize(
    ("change", "error", "sentence"),
    [
        ({"groups": 3}, ValueError, "4 input channels do not split into 3 groups"),
        ({"groups": 0}, ValueError, "groups is 0"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"stride": (1, 1, 1)}, ValueError, "one number or 2"),
        ({"stride": 1.5}, TypeError, "float"),
        ({"padding": -1}, ValueError, "padding is -1"),
        ({"padding": "full"}, ValueError, '"full"'),
        ({"padding": "same", "stride": 2}, ValueError, "needs a stride of 1"),
        ({"dilation": 4}, ValueError, "covers 9 places, but x has only 8"),
        ({"input": torch.zeros(8, 8)}, ValueError, r"shape \[8, 8\]"),
        ({"weight": torch.zeros(6, 4, 3)}, ValueError, r"shape \[6, 4, 3\]"),
        ({"weight": torch.zeros(6, 4, 3, 3).half()}, ValueError, "w is f16, but x is f32"),
        ({"weight": torch.zeros(6, 4, 3, 3, device="meta")}, ValueError, "w is on meta"),
        ({"bias": torch.zeros(5)}, ValueError, r"bias has shape \[5\]"),
        ({"input": torch.zeros(1, 4, 8, 8).long()}, NotImplementedError, "int64"),
        (
            {"input": torch.zeros(1, 4, 8, 8).double(), "weight": torch.zeros(6, 4, 3, 3).double()},
            NotImplementedError,
            "f64",
        ),
        ({"input": torch.zeros(1, 4, 8, 8).cfloat().conj().imag}, NotImplementedError, "resolve_neg"),
    ],
)
def test_bad_arguments(change, error, sentence):
    with pytest.raises(error, match=sentence):
        kiln.torch.conv2d(**{"input": torch.zeros(1, 4, 8, 8), "weight": torch.zeros(6, 4, 3, 3)} | change)


@needs_cuda
def test_work_goes_to_the_current_stream():
    x, w = torch.zeros(2, 8, 9, 10, device="cuda"), torch.randn(16, 8, 3, 3, device="cuda")
    kiln.torch.conv2d(x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # on any other stream the convolution would still see zeros
        y = kiln.torch.conv2d(x.normal_(), w)
        assert_close(y, functional.conv2d(exact(x), exact(w)))


@needs_cuda
def test_capture_of_a_step_that_was_never_planned(planned, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    x, w = (torch.randn(shape, device="cuda", requires_grad=True) for shape in ((2, 8, 9, 10), (16, 8, 3, 3)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kiln.torch.conv2d(x, w)
        got = torch.autograd.grad(y, (x, w), y.detach())
    assert planned == [(_core.ESTIMATE, 0)] * 3
    x.detach().normal_()
    graph.replay()
    theirs = exact(x), exact(w)
    want = functional.conv2d(*theirs)
    for gradient, wanted in zip(got, torch.autograd.grad(want, theirs, want.detach()), strict=True):
        assert_close(gradient, wanted)
