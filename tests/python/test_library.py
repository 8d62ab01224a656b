"""The operations as PyTorch's compiler and its other machinery see them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import kiln.torch
from support import assert_close


def randn(device, *shapes, grad=True):
    return [torch.randn(shape, device=device, requires_grad=grad) for shape in shapes]


def convolution(device, n):
    def function(x, w, bias):
        y = kiln.torch.conv2d(x.contiguous(memory_format=torch.channels_last), w, bias, padding="same")
        return kiln.torch.conv_transpose2d(y, w, stride=2, output_padding=1)

    return function, randn(device, (2, 8, n, n + 4), (8, 8, 2, 3), (8,))


def attention(device, n):
    def function(q, k, v, bias):
        o = kiln.torch.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return o + kiln.torch.attention(q, k, v, bias=bias, window=4)

    return function, randn(device, (3, 4, n, 16), (3, 2, n + 1, 16), (3, 2, n + 1, 16), (n, n + 1))


def generation(device, n):
    def function(q, k, v, cache, lengths, scores):
        k_cache, v_cache = cache.clone(), cache + 1
        o = kiln.torch.group_query_attention(q, k, v, k_cache, v_cache, lengths)
        merged, _ = kiln.torch.merge_attention(torch.stack([o, q]), torch.stack([o, q])[..., 0])
        return torch.cat([t.flatten() for t in (merged, k_cache, kiln.torch.gqa_softmax(scores, lengths))])

    *tensors, scores = randn(device, (3, 4, 1, 16), *[(3, 2, 1, 16)] * 2, (3, 2, n, 16), (3, 4, 1, n), grad=False)
    return function, [*tensors, torch.tensor([1, 4, 2], dtype=torch.int32, device=device), scores]


def recurrence(device, n):
    lstm = kiln.torch.LSTM(8, 16, 2, batch_first=True, bidirectional=True, device=device)
    return lambda x, h, c: lstm(x, (h, c))[0], randn(device, (3, n, 8), (4, 3, 16), (4, 3, 16))


CASES = [convolution, attention, generation, recurrence]


def with_gradients(function, inputs):
    y = function(*inputs)
    leaves = [t for t in inputs if t.requires_grad]
    return [y, *(torch.autograd.grad(y, leaves, y.detach().cos()) if leaves else ())]


class Calls(TorchDispatchMode):
    """The first call of each of kiln's operations."""

    def __init__(self):
        super().__init__()
        self.first = {}

    def __torch_dispatch__(self, op, _types, args=(), _kwargs=None):
        if op.namespace == "kiln":
            self.first.setdefault(op, args)
        return op(*args, **(_kwargs or {}))


@pytest.mark.parametrize(
    ("case", "names"),
    [
        (convolution, {"conv", "bias_gradient"}),
        (attention, {"attention", "attention_backward"}),
        (generation, {"gqa", "gqa_softmax", "merge"}),
        (recurrence, {"rnn", "rnn_backward"}),
    ],
)
def test_opcheck(device, case, names):
    with Calls() as calls:
        with_gradients(*case(device, 5))
    assert {op._opname for op in calls.first} == names
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills what a recurrence leaves unused of its reserve
    try:
        for op, args in calls.first.items():
            detached = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
            torch.library.opcheck(op, detached if op._opname.endswith("backward") else args)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("case", CASES)
def test_one_compiled_graph_serves_every_size(device, case):
    function, _ = case(device, 5)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for n in (5, 9):
        inputs = case(device, n)[1]
        with torch._dynamo.config.patch(error_on_recompile=True):
            got = with_gradients(compiled, inputs)
        for tensor, wanted in zip(got, with_gradients(function, inputs), strict=True):
            assert_close(tensor, wanted)


@pytest.mark.parametrize("case", [convolution, attention, recurrence])
def test_autocast_under_compile_and_inference_mode(device, case):
    function, inputs = case(device, 6)
    with torch.autocast(device.type, dtype=torch.bfloat16), torch.inference_mode():
        got = torch.compile(function, backend="eager", fullgraph=True)(*inputs)
        assert got.dtype == torch.bfloat16
        assert torch.equal(got, function(*inputs))


@pytest.mark.parametrize("case", CASES)
def test_meta_tensors_get_shapes_and_strides(case):
    results = [function(*inputs) for function, inputs in (case("cpu", 5), case("meta", 5))]
    assert len({(y.shape, y.stride(), y.dtype) for y in results}) == 1


def test_export():
    model, x = kiln.torch.convert(torch.nn.Conv1d(4, 6, 3, stride=2)), torch.randn(2, 4, 21)
    exported = torch.export.export(model, (x[..., :9].clone(),), dynamic_shapes=({2: torch.export.Dim.AUTO},))
    assert "kiln.conv" in exported.graph_module.code
    assert torch.equal(exported.module()(x), model(x))
