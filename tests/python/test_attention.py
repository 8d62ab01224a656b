"""Attention and the merge, held to PyTorch in float64."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import kiln.torch
from attention_formula import dropout_mask, formula, widened
from kiln.torch import attention, merge_attention
from support import BOUNDS, assert_close

TYPES = [torch.float32, torch.float16, torch.bfloat16]
FP8_BOUNDS = {
    torch.float8_e4m3fn: 5e-2,
    torch.float8_e5m2: 1e-1,
    torch.float8_e4m3fnuz: 5e-2,
    torch.float8_e5m2fnuz: 1e-1,
}
OPTIONS = [
    "first",
    "last",
    "window",
    "scale",
    "softcap",
    "mask",
    "bias",
    "sinks",
    "query_lengths",
    "key_lengths",
    "dropout",
]
TWO_PASSES = 2  # the backward pass starts from the forward pass's rounded result


def rows(r, *shape, dtype):
    """BHSD or BSHD."""
    batch, heads, count, size = shape
    if r.random() < 0.5:
        return torch.randn(shape).to(dtype)
    return torch.randn(batch, count, heads, size).to(dtype).transpose(1, 2)


def random_problem(seed, options, dtype, device):
    r = random.Random(seed)
    batch, kv_heads, group = r.randint(1, 3), r.randint(1, 2), r.choice([1, 1, 2, 3])
    queries, keys = (
        r.choice([1, 3, r.randint(4, 40), r.randint(65, 200)]),
        r.choice([r.randint(2, 60), r.randint(65, 300)]),
    )
    size, value_size = r.choice([(64, 64), (64, 64), (128, 128), (40, 40), (7, 19), (192, 128), (512, 260)])
    scores = [whole if r.random() < 0.6 else 1 for whole in (batch, kv_heads * group, queries)] + [keys]
    hidden = torch.rand(scores) < 0.1
    choices = {
        "first": ("causal", "first"),
        "last": ("causal", "last"),
        "window": ("window", r.randint(2, keys)),
        "scale": ("scale", r.choice([1.5, -0.5]) / math.sqrt(size)),
        "softcap": ("softcap", r.choice([1.5, 30])),
        "mask": ("mask", torch.rand(scores) < 0.7),
        "bias": ("bias", torch.randn(scores).masked_fill(hidden, -torch.inf).to(r.choice([dtype, torch.float32]))),
        "sinks": ("sinks", (torch.randn(kv_heads * group) + 2).to(dtype)),
        "query_lengths": ("query_lengths", torch.randint(queries // 2, queries + 1, (batch,), dtype=torch.int32)),
        "key_lengths": ("key_lengths", torch.randint(0, keys + 1, (batch,), dtype=torch.int32)),
        "dropout": ("dropout", r.choice([0.125, 0.5])),
    }
    problem = dict(choices[option] for option in options)
    problem["q"] = rows(r, batch, kv_heads * group, queries, size, dtype=dtype)
    problem["k"] = rows(r, batch, kv_heads, keys, size, dtype=dtype)
    problem["v"] = rows(r, batch, kv_heads, keys, value_size, dtype=dtype)
    problem["seed"] = torch.tensor([r.getrandbits(63), r.getrandbits(40)])
    return {
        n: t.to(device).requires_grad_(t.is_floating_point()) if torch.is_tensor(t) else t for n, t in problem.items()
    }


def assert_within(got, want, dtype, slack=1):
    """For results whose own type may be finer than the inputs'."""
    assert_close(got, want, slack * max(BOUNDS[dtype] / BOUNDS[got.dtype], 1))


def assert_same_lse(got, want, dtype):
    assert torch.equal(got.isneginf().cpu(), want.isneginf())
    assert_within(got.nan_to_num(torch.nan, neginf=0), want.nan_to_num(neginf=0), dtype)


def assert_same_gradients(o, mine, want, theirs):
    d_o = torch.randn(o.shape).to(o.dtype)
    (o * d_o.to(o.device)).sum().backward()
    (want * d_o).sum().backward()
    for name, t in mine.items():
        if torch.is_tensor(t) and t.requires_grad:
            assert_within(t.grad, theirs[name].grad, o.dtype, TWO_PASSES)


def check(problem):
    wide = widened(problem)
    (o, lse), (want, want_lse) = attention(**problem, return_lse=True), formula(**wide)
    assert_close(o, want)
    assert_same_lse(lse, want_lse, o.dtype)
    assert_same_gradients(o, problem, want, wide)


@pytest.mark.parametrize("number", range(len(OPTIONS)), ids=OPTIONS)
def test_each_option_alone(device, number):
    check(random_problem(number, [OPTIONS[number]], TYPES[number % 3], device))


@pytest.mark.parametrize("seed", range(100, 130))
def test_options_together(device, seed):
    r = random.Random(-seed * 7)
    check(random_problem(seed, r.sample(OPTIONS, r.choice([0, 2, 3, 5, 11])), TYPES[seed % 3], device))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_pages_hold_the_keys_in_any_order(device, dtype):
    q, k, v = (torch.randn(3, heads, count, 64).to(device, dtype) for heads, count in ((4, 5), (2, 96), (2, 96)))
    options = {"causal": "last", "key_lengths": torch.tensor([96, 5, 50], dtype=torch.int32, device=device)}
    order = torch.randperm(18, device=device)
    pages = [t.unflatten(2, (6, 16)).transpose(1, 2).flatten(0, 1)[order] for t in (k, v)]
    table = order.argsort().view(3, 6).int()
    table[1, 1:] = -7  # past the length
    assert_close(
        attention(q, *pages, block_table=table, **options), formula(**widened({"q": q, "k": k, "v": v} | options))[0]
    )


def test_what_is_hidden_or_past_a_length_may_be_nan(device):
    q, k, v = torch.randn(3, 2, 2, 70, 64, device=device).half()
    options = {
        name: torch.tensor([70, 33], dtype=torch.int32, device=device) for name in ("query_lengths", "key_lengths")
    }
    options["mask"] = torch.arange(70, device=device) != 9
    want = formula(**widened({"q": q, "k": k, "v": v} | options))[0]
    q[1, :, 33:] = k[1, :, 33:] = v[1, :, 33:] = k[:, :, 9] = torch.nan
    assert_close(attention(q, k, v, **options), want)
    k[0, 1, 40, 3] = torch.nan
    assert attention(q, k, v, **options).isnan().flatten(2).all(2).tolist() == [[False, True], [False, False]]


def test_scores_that_keep_rising_do_not_overflow(device):
    q, k, v = torch.randn(3, 1, 2, 600, 64, device=device)
    problem = {"q": q, "k": k, "v": v, "bias": torch.arange(600, device=device) / 4 - 75, "causal": "first"}
    assert_close(attention(**problem), formula(**widened(problem))[0])


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_nothing_to_see_gives_zeros(device, queries, keys):
    q, k, v = (torch.randn(1, 2, count, 64, device=device, requires_grad=True) for count in (queries, keys, keys))
    o = attention(q, k, v)
    o.sum().backward()
    assert o.shape == q.shape
    assert not any(t.any() for t in (o, q.grad, k.grad, v.grad))


# ---- Dropout ----


def test_the_mask_drops_its_share():
    assert dropout_mask((2, 3, 100, 101), 0.3, 1, 2).double().mean() == pytest.approx(0.7, abs=0.01)


def test_pytorchs_generator_seeds_dropout(device):
    q, k, v = torch.randn(3, 1, 2, 20, 64, device=device)

    def dropped(seed, chance=0.5):
        torch.manual_seed(seed)
        return kiln.torch.scaled_dot_product_attention(q, k, v, dropout_p=chance)

    assert torch.equal(dropped(1), dropped(1))
    assert not torch.equal(dropped(1), dropped(2))
    assert not dropped(1, chance=1).any()


# ---- PyTorch's signature ----


@pytest.mark.parametrize(
    ("q", "k", "v", "mask", "options"),
    [
        ((2, 4, 9), (2, 4, 13), (2, 4, 13), None, {"is_causal": True}),
        ((2, 4, 9), (2, 2, 13), (2, 2, 13), (2, 1, 9, 13), {"enable_gqa": True, "scale": 0.2}),
        ((2, 6, 9), (2, 2, 13), (2, 3, 13), None, {"enable_gqa": True}),
        ((9,), (13,), (13,), (9, 13), {"scale": 0}),
        ((3, 9), (1, 13), (3, 13), (3, 1, 13), {}),
        ((2, 1, 4, 9), (1, 3, 4, 13), (4, 13), (3, 1, 9, 13), {}),
    ],
)
@pytest.mark.parametrize("boolean", [False, True])
def test_scaled_dot_product_attention(device, q, k, v, mask, options, boolean):
    shapes = {"query": q, "key": k, "value": v}
    mine = {name: torch.randn(*shape, 64, device=device, requires_grad=True) for name, shape in shapes.items()}
    if mask:
        scores = torch.randn(mask, device=device)
        mine["attn_mask"] = scores > -0.5 if boolean else scores.requires_grad_()
    theirs = widened(mine)
    o, want = (
        kiln.torch.scaled_dot_product_attention(**mine, **options),
        F.scaled_dot_product_attention(**theirs, **options),
    )
    assert_close(o, want)
    assert_same_gradients(o, mine, want, theirs)


# ---- FP8 ----


def quantised(t, dtype):
    descale = t.abs().max() / 200
    return (t / descale).to(dtype), descale


def fp8_error(device, dtype, queries, keys, out_dtype):
    """v has a mean, so that o keeps its size and a sum that drifts with its length shows."""
    real = torch.randn(1, 1, queries, 32), torch.randn(1, 1, keys, 32), torch.randn(1, 1, keys, 32) + 1
    stored, descales = zip(*(quantised(t, dtype) for t in real), strict=True)
    want = F.scaled_dot_product_attention(*(t.double() * by for t, by in zip(stored, descales, strict=True)))
    o = attention(*(t.to(device) for t in stored), descales=[t.to(device) for t in descales], out_dtype=out_dtype)
    return float((o.cpu().double() - want).norm() / want.norm())


@pytest.mark.parametrize("dtype", FP8_BOUNDS, ids=str)
def test_fp8_meets_its_bound(device, dtype):
    assert fp8_error(device, dtype, 70, 50, dtype) <= FP8_BOUNDS[dtype]
    assert fp8_error(device, dtype, 70, 50, torch.bfloat16) <= BOUNDS[torch.bfloat16]


@pytest.mark.parametrize(("dtype", "queries"), [(torch.float8_e4m3fn, 64), (torch.float8_e5m2fnuz, 1)], ids=str)
def test_fp8_error_does_not_grow_with_the_keys(device, dtype, queries):
    """Rounding o would hide the sums' error, so it is in f32. Errors within f32's own bound count as equal."""
    short, middle, long = (
        fp8_error(device, dtype, queries, keys, torch.float32) for keys in (1 << 10, 1 << 14, 1 << 17)
    )
    assert short <= BOUNDS[torch.bfloat16]
    assert max(middle, long) <= max(short, BOUNDS[torch.float32])


# ---- The merge ----


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_merged_parts_equal_the_whole(device, dtype):
    q, k, v = (torch.randn(2, 3, count, 64).to(device, dtype) for count in (9, 150, 150))
    sinks, mask = torch.randn(3, device=device), torch.rand(9, 150, device=device) < 0.8
    mask[2, :70] = mask[4] = False
    parts = [
        attention(
            q, k[:, :, keys], v[:, :, keys], mask=mask[:, keys], sinks=own, out_dtype=torch.float32, return_lse=True
        )
        for keys, own in ((slice(0, 70), None), (slice(70, 71), sinks), (slice(71, 150), None))
    ]
    o, lse = merge_attention(*map(torch.stack, zip(*parts, strict=True)), out_dtype=dtype)
    want, want_lse = formula(**widened({"q": q, "k": k, "v": v, "mask": mask, "sinks": sinks}))
    assert_close(o, want)
    assert_same_lse(lse, want_lse, dtype)


def test_an_empty_part_has_no_effect_on_a_merge(device):
    part_o, part_lse = torch.randn(2, 1, 1, 2, 8, device=device), torch.full((2, 1, 1, 2), -torch.inf, device=device)
    part_o[1], part_lse[0, 0, 0, 0] = torch.nan, 1000
    o, lse = merge_attention(part_o, part_lse)
    assert o[0, 0].tolist() == [part_o[0, 0, 0, 0].tolist(), [0] * 8]
    assert lse.flatten().tolist() == [1000, -math.inf]


# ---- Bad input ----


@pytest.mark.parametrize("name", ["query_lengths", "key_lengths"])
@pytest.mark.parametrize("length", [-1, -(2**31), 21, 2**31 - 1])
def test_a_bad_length_is_refused_on_a_cpu_and_clamped_on_a_gpu(device, name, length):
    q, k, v = torch.randn(3, 2, 2, 20, 64, device=device)
    lengths = torch.tensor([7, length], dtype=torch.int32, device=device)
    if device.type == "cpu":
        with pytest.raises(ValueError, match=rf"{name}\[1\] is {length}, outside 0 to 20"):
            attention(q, k, v, **{name: lengths})
    else:
        assert torch.equal(attention(q, k, v, **{name: lengths}), attention(q, k, v, **{name: lengths.clamp(0, 20)}))


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"q": zeros(4, 5, 8)}, ValueError, "q has shape .* needs the 4 axes"),
        ({"q": zeros(2, 3, 5, 8)}, ValueError, "3 heads of q do not split among the 2"),
        ({"k": zeros(2, 2, 6, 9)}, ValueError, "k has shape .* axis 3 .* must be 8"),
        ({"v": zeros(2, 2, 7, 8)}, ValueError, "v has shape .* axis 2 .* must be 6"),
        ({"v": zeros(2, 2, 6, 513)}, NotImplementedError, "the limit is 512"),
        ({"k": zeros(2, 2, 6, 8, dtype=torch.float16)}, ValueError, "k is f16, but must be f32"),
        ({"out_dtype": torch.float16}, ValueError, "o is f16, but must be f32"),
        ({"mask": zeros(5, 6)}, ValueError, "mask is f32, but must be bool"),
        ({"bias": zeros(3, 5, 6)}, ValueError, "bias has shape .* must be 4 or 1"),
        ({"sinks": zeros(2)}, ValueError, "sinks has shape .* must be 4"),
        ({"key_lengths": zeros(2, dtype=torch.int64)}, ValueError, "key_lengths is i64, but must be i32"),
        ({"causal": True}, ValueError, "causal is True"),
        ({"window": -1}, ValueError, "window is -1"),
        ({"scale": math.inf}, ValueError, "scale is inf"),
        ({"softcap": -1}, ValueError, "softcap is -1"),
        ({"softcap": math.nan}, ValueError, "softcap is nan"),
        ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
        ({"dropout": 0.5, "seed": zeros(2)}, ValueError, "must be two int64"),
        ({"descales": [zeros(1)] * 2}, ValueError, "three tensors"),
    ],
)
def test_refusals(device, changes, error, words):
    problem = {"q": zeros(2, 4, 5, 8), "k": zeros(2, 2, 6, 8), "v": zeros(2, 2, 6, 8)} | changes
    with pytest.raises(error, match=words):
        attention(**{name: t.to(device) if torch.is_tensor(t) else t for name, t in problem.items()})


@pytest.mark.parametrize("options", [[], ["softcap", "sinks", "bias", "dropout"]])
def test_gradients_flow_through_lse(device, options):
    def gradients(function, problem):
        o, lse = function(**problem)
        return torch.autograd.grad(o.sin().sum() + lse.sin().sum(), [t for t in problem.values() if is_leaf(t)])

    def is_leaf(t):
        return torch.is_tensor(t) and t.requires_grad

    problem = random_problem(3, options, torch.float32, device)
    got = gradients(lambda **named: attention(**named, return_lse=True), problem)
    for gradient, wanted in zip(got, gradients(formula, widened(problem)), strict=True):
        assert_close(gradient, wanted, TWO_PASSES)


def test_missing_derivatives_are_refused():
    q, k, v = torch.randn(3, 1, 1, 4, 8, requires_grad=True)
    with pytest.raises(NotImplementedError, match="takes no block_table"):
        attention(q, k, v, block_table=zeros(1, 1, dtype=torch.int32)).sum().backward()
    with pytest.raises(NotImplementedError, match="merge has no derivative"):
        merge_attention(q[None], q[None, ..., 0])


def test_a_merge_refuses_parts_that_differ(device):
    with pytest.raises(ValueError, match=r"part_lse has shape .* axis 0 .* must be 3"):
        merge_attention(zeros(3, 1, 2, 4, 8).to(device), zeros(2, 1, 2, 4).to(device))
