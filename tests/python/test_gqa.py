"""Generation with a cache, held to ONNX Runtime's GroupQueryAttention on the CPU; and gqa_softmax, held to PyTorch."""

import random
from dataclasses import dataclass

import onnx
import onnxruntime
import pytest
import torch

from kiln.torch import gqa_softmax, group_query_attention
from support import assert_close, needs_cuda

STEPS = 50
CAPACITY = 160
PAGE = 16
UNUSED = 77  # what the caches start with


@dataclass
class Model:
    dtype: torch.dtype = torch.float32
    prompts: tuple = (37, 9)
    chunk: int = 0  # tokens that follow the prompt in one call; ONNX Runtime wants one sequence for that
    heads: int = 6
    kv_heads: int = 2
    size: int = 64
    pairs: int = 0
    interleaved: bool = False
    scale: float = 0.0
    softcap: float = 0.0
    window: int = 0
    packed: bool = False
    paged: bool = False
    extras: tuple = ()  # of bias, sinks and positions

    def random(self, *shape):
        return torch.randn(shape).to(self.dtype)

    def constants(self):
        angles = torch.arange(CAPACITY)[:, None] * 100 ** -torch.linspace(0, 1, self.pairs)
        tables = {"cos": angles.cos().to(self.dtype), "sin": angles.sin().to(self.dtype)} if self.pairs else {}
        return tables | ({"sinks": self.random(self.heads) + 1} if "sinks" in self.extras else {})

    def calls(self):
        """The arguments of each call, with q, k and v packed as (batch, tokens, all heads, head size)."""
        batch, totals, constants = len(self.prompts), torch.tensor(self.prompts, dtype=torch.int32), self.constants()
        for number, tokens in enumerate([max(self.prompts)] + [self.chunk] * bool(self.chunk) + [1] * STEPS):
            totals = totals + (tokens if number else 0)
            call = {
                "qkv": self.random(batch, tokens, self.heads + 2 * self.kv_heads, self.size),
                "seqlens_k": totals - 1,
            }
            if "bias" in self.extras:
                call["bias"] = self.random(batch, self.heads, tokens, CAPACITY)
            if "positions" in self.extras and number:
                call["positions"] = torch.randint(0, CAPACITY, (batch, tokens))
            yield call | constants

    def split(self, qkv):
        return qkv.split([self.heads, self.kv_heads, self.kv_heads], 2)


class Oracle:
    """It works in f32, whatever the model's type."""

    INPUTS = ("q", "k", "v", "past_k", "past_v", "seqlens_k", "total", "cos", "sin", "positions", "bias", "sinks")

    def __init__(self, model):
        self.model, self.sessions = model, {}
        self.caches = list(torch.zeros(2, len(model.prompts), model.kv_heads, CAPACITY, model.size))

    def session(self, feeds):
        m, helper, outputs = self.model, onnx.helper, ["o", "present_k", "present_v"]
        inputs = [name if name in feeds else "" for name in self.INPUTS]
        attributes = {"num_heads": m.heads, "kv_num_heads": m.kv_heads, "scale": m.scale, "softcap": m.softcap}
        attributes |= {
            "local_window_size": m.window or -1,
            "do_rotary": int(m.pairs > 0),
            "rotary_interleaved": int(m.interleaved),
        }
        graph = helper.make_graph(
            [helper.make_node("GroupQueryAttention", inputs, outputs, domain="com.microsoft", **attributes)],
            "gqa",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(t.dtype), None)
                for n, t in feeds.items()
            ],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        saved = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        return onnxruntime.InferenceSession(saved, options, ["CPUExecutionProvider"])

    def __call__(self, qkv, **tensors):
        total = tensors["seqlens_k"].max() + 1
        parts = {"q": qkv} if self.model.packed else dict(zip("qkv", self.model.split(qkv), strict=True))
        tensors |= {name: t.flatten(2) for name, t in parts.items()}
        tensors |= {"past_k": self.caches[0], "past_v": self.caches[1], "total": total}
        if "bias" in tensors:
            tensors["bias"] = tensors["bias"][..., :total]
        feeds = {name: (t.float() if t.is_floating_point() else t).contiguous().numpy() for name, t in tensors.items()}
        if tuple(feeds) not in self.sessions:
            self.sessions[tuple(feeds)] = self.session(feeds)
        o, *self.caches = map(torch.from_numpy, self.sessions[tuple(feeds)].run(None, feeds))
        return o.unflatten(2, (self.model.heads, -1)).transpose(1, 2)


class Kiln:
    """Its caches lie between guard zones."""

    def __init__(self, model, device):
        batch, rows = len(model.prompts), PAGE if model.paged else CAPACITY
        count = batch * CAPACITY // rows
        self.model, self.device = model, device
        self.memory = torch.full(
            (2, count + 2, model.kv_heads, rows, model.size), UNUSED, dtype=model.dtype, device=device
        )
        self.table = torch.randperm(count).view(batch, -1).to(device, torch.int32) if model.paged else None

    def __call__(self, qkv, **tensors):
        m = self.model
        q, k, v = (
            t.transpose(1, 2) if m.packed else t.transpose(1, 2).contiguous() for t in m.split(qkv.to(self.device))
        )
        settings = {"scale": m.scale, "softcap": m.softcap, "window": m.window, "interleaved": m.interleaved}
        tensors = {name: t.to(self.device) for name, t in tensors.items()}
        return group_query_attention(q, k, v, *self.memory[:, 1:-1], block_table=self.table, **settings, **tensors)

    def caches(self):
        assert (self.memory[:, [0, -1]] == UNUSED).all()
        inside = self.memory[:, 1:-1]
        return inside[:, self.table].transpose(2, 3).flatten(3, 4) if self.model.paged else inside


MODELS = {
    "plain": Model(),
    "rotary": Model(torch.float16, (70, 1, 33), heads=8, size=128, pairs=64, packed=True),
    "interleaved": Model(torch.bfloat16, pairs=16, interleaved=True, scale=0.1, kv_heads=1),
    "window": Model(pairs=32, window=20, softcap=2.0, packed=True, heads=2),
    "chunked": Model(torch.float16, (45,), chunk=23, pairs=32, window=60),
    "paged": Model(prompts=(100, 17, 32), paged=True, pairs=8, interleaved=True, size=48),
    "extras": Model(pairs=32, extras=("bias", "sinks", "positions")),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_prompt_and_fifty_steps(device, name):
    model = MODELS[name]
    mine, oracle = Kiln(model, device), Oracle(model)
    for call in model.calls():
        o, want = mine(**call), oracle(**call)
        totals = call["seqlens_k"].view(-1, 1, 1, 1) + 1
        padding = (torch.arange(o.shape[2])[:, None] >= totals).expand(o.shape)
        assert not o.cpu()[padding].any()
        assert_close(o, want.masked_fill(padding, 0))
    used = (torch.arange(CAPACITY)[:, None] < totals).expand(oracle.caches[0].shape)
    for cache, want in zip(mine.caches().cpu(), oracle.caches, strict=True):
        assert_close(cache[used], want[used])
        assert (cache[~used] == UNUSED).all()


@needs_cuda
@pytest.mark.parametrize("name", ["rotary", "paged"])
def test_one_graph_serves_a_whole_generation(name):
    model, device = MODELS[name], torch.device("cuda", 0)
    mine, oracle = Kiln(model, device), Oracle(model)
    prompt, *steps = model.calls()
    mine(**prompt), oracle(**prompt)
    held = {name: t.to(device) for name, t in steps[0].items()}
    Kiln(model, device)(**held)  # compiles, on other caches
    held["seqlens_k"] -= 1
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        held["seqlens_k"] += 1
        o = mine(**held)
    for step in steps:
        held["qkv"].copy_(step["qkv"])
        graph.replay()
        assert_close(o, oracle(**step))


# ---- Bad input ----


def step_of(model, tokens, length):
    qkv = model.random(len(model.prompts), tokens, model.heads + 2 * model.kv_heads, model.size)
    lengths = torch.tensor([40] * (len(model.prompts) - 1) + [length], dtype=torch.int32)
    return {"qkv": qkv, "seqlens_k": lengths} | model.constants()


def refused_or_clamped(model, device, words, call, clamped, table_entries=None):
    """A CPU refuses `call` and writes nothing. A GPU does what `clamped` does."""
    bad, good = Kiln(model, device), Kiln(model, device)
    if model.paged:
        bad.table = good.table.clone()
    if table_entries:
        bad.table[0, 2], good.table[0, 2] = table_entries
    if device.type == "cpu":
        with pytest.raises(ValueError, match=words):
            bad(**call)
    else:
        assert torch.equal(bad(**call), good(**call | clamped))
    assert torch.equal(bad.memory, good.memory)
    assert (bad.memory[:, [0, -1]] == UNUSED).all()


@pytest.mark.parametrize("length", [-1, -2, -(2**31), CAPACITY, 2**31 - 1])
@pytest.mark.parametrize(("name", "tokens"), [("rotary", 1), ("rotary", 70), ("paged", 1)])
def test_a_bad_length_never_leaves_the_cache(device, name, tokens, length):
    call = step_of(MODELS[name], tokens, length)
    clamped = {"seqlens_k": call["seqlens_k"].clamp(-1, CAPACITY - 1)}
    refused_or_clamped(MODELS[name], device, rf"seqlens_k\[2\] is {length}, outside 0 to 159", call, clamped)


@pytest.mark.parametrize(("page", "nearest"), [(-1, 0), (10, 9), (2**31 - 1, 9)])
def test_a_bad_page_never_leaves_the_cache(device, page, nearest):
    model = Model(prompts=(1,), paged=True, pairs=8, interleaved=True, size=48)
    refused_or_clamped(model, device, rf"block_table\[0,2\] is {page}", step_of(model, 1, 40), {}, (page, nearest))


@pytest.mark.parametrize("position", [-1, CAPACITY, 2**40])
def test_a_bad_position_never_leaves_the_tables(device, position):
    call = step_of(MODELS["extras"], 1, 50) | {"positions": torch.tensor([[3], [position]])}
    clamped = {"positions": call["positions"].clamp(0, CAPACITY - 1)}
    refused_or_clamped(MODELS["extras"], device, f"at position {position}, but cos has rows", call, clamped)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"k": (2, 2, 4, 8)}, "k has shape .* axis 2 .* must be 3"),
        ({"v_cache": (2, 2, 11, 8)}, "v_cache has shape .* axis 2 .* must be 10"),
        ({"q": (2, 3, 3, 8)}, "3 heads of q do not split among the 2"),
        ({"cos": (10, 4)}, "sin"),
        ({"cos": (10, 5), "sin": (10, 5)}, "at most 4 pairs"),
    ],
)
def test_refusals(device, changes, words):
    shapes = {
        "q": (2, 4, 3, 8),
        "k": (2, 2, 3, 8),
        "v": (2, 2, 3, 8),
        "k_cache": (2, 2, 10, 8),
        "v_cache": (2, 2, 10, 8),
    }
    tensors = {name: torch.zeros(shape, device=device) for name, shape in (shapes | changes).items()}
    with pytest.raises(ValueError, match=words):
        group_query_attention(**tensors, seqlens_k=torch.full((2,), 2, dtype=torch.int32, device=device))


def test_the_caches_may_not_be_one(device):
    q, cache = torch.zeros(1, 1, 1, 64, device=device), torch.zeros(1, 1, 4, 64, device=device)
    with pytest.raises(ValueError, match=r"k_cache .* overlaps v_cache"):
        group_query_attention(q, q, q, cache, cache, torch.zeros(1, dtype=torch.int32, device=device))


# ---- gqa_softmax ----


def softmax_formula(x, before, totals, window, chunked):
    """`before` is what the output held."""
    x, totals, (tokens, capacity) = x.cpu().double(), totals.view(-1, 1, 1, 1), x.shape[2:]
    past = (totals - tokens).clamp(min=0) if chunked or tokens == 1 else 0
    columns, ends = torch.arange(capacity), torch.arange(tokens)[:, None] + 1 + past
    seen = (columns < ends) & (columns >= ends - (window or capacity))
    y = x.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num(0)
    return torch.where(columns < torch.maximum(ends, totals), y, before.cpu().double())


@pytest.mark.parametrize("seed", range(18))
def test_gqa_softmax(device, seed):
    r = random.Random(seed)
    tokens, capacity = [(1, 40_000), (1, 301), (5, 64), (70, 70), (33, 1100), (2, 4100)][seed // 3]
    window, chunked = r.choice([0, 0, 1, r.randint(2, capacity)]), r.random() < 0.5
    totals = torch.tensor([capacity, r.randint(1, capacity), r.randint(1, tokens)])
    x = (4 * torch.randn(3, 2, tokens, capacity)).to(device, [torch.float32, torch.float16, torch.bfloat16][seed % 3])
    x[1, 1, 0] = -torch.inf
    y = x if seed % 2 else torch.full_like(x, UNUSED)
    want, untouched = (softmax_formula(x, before, totals, window, chunked) for before in (y, y * torch.nan))
    untouched = untouched.isnan()
    gqa_softmax(x, (totals - 1).to(device, torch.int32), window=window, chunked=chunked, out=y)
    assert torch.equal(y.cpu().double()[untouched], want[untouched])
    assert_close(y.cpu()[~untouched], want[~untouched])


@pytest.mark.parametrize("length", [-1, -(2**31), 64, 2**31 - 1])
def test_gqa_softmax_with_a_bad_length(device, length):
    x = torch.randn(2, 2, 5, 64, device=device)
    lengths = torch.tensor([20, length], dtype=torch.int32, device=device)
    bad, good = torch.full((2, 4, 2, 5, 64), float(UNUSED), device=device)
    if device.type == "cpu":
        with pytest.raises(ValueError, match=rf"seqlens_k\[1\] is {length}, outside 0 to 63"):
            gqa_softmax(x, lengths, chunked=True, out=bad[1:3])
    else:
        gqa_softmax(x, lengths, chunked=True, out=bad[1:3])
        good[1:3] = gqa_softmax(x, lengths.clamp(-1, 63), chunked=True, out=good[1:3].clone())
    assert torch.equal(bad, good)
