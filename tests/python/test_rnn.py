"""Recurrent networks against PyTorch in float64: the modules, and the options that only the C interface has."""

import copy
import io
import itertools
import random

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import kiln.torch
from kiln import _core
from kiln.torch import _prepared
from kiln.torch._operation import Operation, open_device
from support import CPU, assert_close, needs_cuda, problem_of

CELLS = ["lstm", "gru", "tanh", "relu"]
SLACK = 2  # docs/rnn.md's bound, over that of a convolution
GRADIENT_SLACK = 4


def module_of(family, cell, *sizes, **settings):
    if cell in ("tanh", "relu"):
        return family.RNN(*sizes, nonlinearity=cell, **settings)
    return getattr(family, cell.upper())(*sizes, **settings)


def pair(cell, device, dtype, *sizes, **settings):
    """kiln's module, and PyTorch's with the same weights in float64."""
    mine = module_of(kiln.torch, cell, *sizes, **settings).to(device, dtype)
    theirs = module_of(torch.nn, cell, *sizes, **settings).double()
    theirs.load_state_dict(mine.state_dict())
    return mine, theirs


def flat(result):
    y, states = result
    return [y.data if isinstance(y, PackedSequence) else y, *(states if isinstance(states, tuple) else [states])]


def draw_network(r, cell):
    """A ReLU's gradient jumps at 0, so in 16 bits it would show where the rounding fell, and nothing else."""
    dtype = torch.float32 if cell == "relu" else r.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16])
    hidden = r.choice([5, 32, 70])
    settings = {"num_layers": r.choice([1, 2, 3]), "bidirectional": r.random() < 0.5, "bias": r.random() < 0.7}
    if cell == "lstm" and r.random() < 0.4:
        settings["proj_size"] = r.choice([3, hidden - 2])
    return dtype, hidden, settings


def draw_states(r, module, batch, dtype):
    slices = module.num_layers * (1 + module.bidirectional)
    widths = [module.proj_size or module.hidden_size] + [module.hidden_size] * (module.mode == "LSTM")
    return [torch.randn(slices, *batch, width).to(dtype) for width in widths] if r.random() < 0.7 else []


# ---- The modules ----


@pytest.mark.parametrize(("cell", "form", "seed"), [*itertools.product(CELLS, ["batch", "packed", "single"], range(3))])
def test_modules_match_pytorch(device, cell, form, seed):
    r = random.Random(f"{cell} {form} {seed}")
    dtype, hidden, settings = draw_network(r, cell)
    first, width, steps, batch = r.random() < 0.5, r.choice([1, 8, 21]), r.choice([1, 4, 9]), r.choice([1, 3, 20])
    mine, theirs = pair(cell, device, dtype, width, hidden, batch_first=first, **settings)
    shape = [steps] if form == "single" else [batch, steps] if first else [steps, batch]
    inputs = [torch.randn(*shape, width).to(dtype), *draw_states(r, mine, [batch] * (form != "single"), dtype)]
    lengths = [r.randint(1, steps) for _ in range(batch)]
    used = r.choice([slice(None), slice(None), slice(1), slice(1, 2)])

    def run(module, on, in_type):
        x, *states = leaves = [t.to(on, in_type, copy=True).requires_grad_() for t in inputs]
        x = pack_padded_sequence(x, lengths, first, enforce_sorted=False) if form == "packed" else x
        hx = tuple(states) if len(states) == 2 else states[0] if states else None
        with torch.no_grad():
            inferred = flat(module(x, hx))
        results = flat(module(x, hx))
        torch.manual_seed(seed)
        gradients = [torch.randn(t.shape).to(dtype).to(on, in_type) for t in results]
        wanted = [*leaves, *module.parameters()]
        return inferred + results, torch.autograd.grad(results[used], wanted, gradients[used], materialize_grads=True)

    (got, got_gradients), (want, want_gradients) = run(mine, device, dtype), run(theirs, CPU, torch.float64)
    for a, b in zip(got, want, strict=True):
        assert_close(a, b, SLACK)
    for a, b in zip(got_gradients, want_gradients, strict=True):
        assert_close(a, b, GRADIENT_SLACK)


def test_dropout_is_a_mask_between_layers(device):
    """With identity weights and positive inputs, the output shows the mask, and so must the gradient."""
    module = kiln.torch.RNN(32, 32, 3, nonlinearity="relu", bias=False, dropout=0.25, device=device)
    with torch.no_grad():
        for w, r in module.all_weights:
            w.copy_(torch.eye(32)), r.zero_()
    x = torch.ones(20, 20, 32, device=device, requires_grad=True)
    torch.manual_seed(1)
    y, hy = module(x)
    y.sum().backward()
    assert_close(y, (y > 0) / 0.75**2)
    assert (y > 0).float().mean().item() == pytest.approx(0.75**2, abs=0.02)
    assert_close(x.grad, y)
    assert hy[0].eq(1).all()
    assert not module(x)[0].equal(y)
    torch.manual_seed(1)
    with torch.no_grad():
        assert module(x)[0].equal(y)
    assert module.eval()(x)[0].eq(1).all()


def test_modules_behave_as_modules(device):
    mine, theirs = pair("lstm", device, torch.float32, 8, 32, 2)
    x = torch.randn(6, 3, 8)
    want = theirs(x.double())[0]
    x = x.to(device)
    assert isinstance(mine, torch.nn.LSTM)
    torch.save(mine, saved := io.BytesIO())
    for same in copy.deepcopy(mine), torch.load(io.BytesIO(saved.getvalue()), weights_only=False):
        assert_close(same(x)[0], want, SLACK)

    head, state = mine(x[:2])
    assert_close(torch.cat([head, mine(x[2:], state)[0]]), want, SLACK)
    assert mine(x[:, :0])[0].shape == (6, 0, 32)
    with torch.autocast(device.type, torch.bfloat16):
        y = mine(x)[0]
    assert y.dtype == torch.bfloat16
    assert_close(y, want, SLACK)

    mine.weight_hh_l0.data = mine.weight_hh_l0.data.T.contiguous().T
    torch.nn.utils.parametrizations.weight_norm(mine, "weight_ih_l1")
    y = mine(x)[0]
    assert_close(y, want, SLACK)
    first, again = (torch.autograd.grad(y.sum(), mine.weight_hh_l0, retain_graph=True)[0] for _ in range(2))
    assert first.equal(again)
    assert_close(first, torch.autograd.grad(want.sum(), theirs.weight_hh_l0)[0], GRADIENT_SLACK)


def test_refusals():
    lstm, x, h = kiln.torch.LSTM(3, 4), torch.zeros(5, 2, 3), torch.zeros(1, 2, 4)
    packed = pack_padded_sequence(x, [2, 5], enforce_sorted=False)
    for args, words in [
        ([x[..., :2]], "input_size is 3"),
        ([x[None]], "needs 3 axes"),
        ([x.half()], "a weight is torch.float32"),
        ([x, h], "a pair of tensors"),
        ([x, (h[:, :1], h)], "hx"),
        ([x[0], (h, h)], "the input has 2 axes"),
        ([packed, (h.repeat(1, 2, 1), h)], "there are 2 sequences"),
    ]:
        with pytest.raises(ValueError, match=words):
            lstm(*args)
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(lstm(x)[0].sum(), lstm.weight_hh_l0, create_graph=True)
    lstm.weight_hh_l0.data = torch.zeros(16, 3)
    with pytest.raises(ValueError, match=r"needs \[16, 4\]"):
        lstm(x)


@pytest.mark.parametrize(("cell", "batch"), [("lstm", 1), ("gru", 7), ("tanh", 150)])
def test_bits_do_not_depend_on_the_threads(cell, batch, monkeypatch):
    module, x = module_of(kiln.torch, cell, 40, 200, bidirectional=True), torch.randn(6, batch, 40)
    before, results = torch.get_num_threads(), []
    try:
        for threads, crew in (1, 1), (2, 1), (2, 2), (3, 2), (3, 3):
            torch.set_num_threads(threads)

            def plan(operation, device, _, crew=crew):
                choices = [text for text, _, _ in _core.find(open_device(device), operation.problem, _core.Options())]
                choice = next((text for text in choices if f"crew={crew}" in text), None)
                return _core.Plan(open_device(device), operation.problem, _core.Options(choice=choice))

            monkeypatch.setattr(Operation, "plan", plan)
            _prepared.forget_calls()
            y = module(x)[0]
            results.append(torch.cat([t.flatten() for t in (y, *torch.autograd.grad(y.sum(), module.parameters()))]))
    finally:
        torch.set_num_threads(before)
    assert all(result.equal(results[0]) for result in results)


@needs_cuda
def test_a_captured_step_draws_new_masks():
    module, x = kiln.torch.LSTM(8, 32, 2, dropout=0.5, device="cuda"), torch.randn(6, 3, 8, device="cuda")

    def step():
        y = module(x)[0]
        return y.detach(), torch.autograd.grad(y.sum(), module.weight_hh_l0)[0]

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.manual_seed(1)
        want = step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            got = step()
        torch.manual_seed(1)
        graph.replay()
        assert all(map(torch.equal, got, want))
        graph.replay()
        assert not got[0].equal(want[0])


# ---- The C interface: MIOpen's flat buffer and gate order, skip input, and padded sequences in any order ----


def miopen_buffer(module, parts, skip):
    """`parts` has a tensor for each of the module's parameters."""
    order = {"LSTM": [0, 1, 3, 2], "GRU": [1, 0, 2]}.get(module.mode, [0])
    parts, pieces = dict(zip((name for name, _ in module.named_parameters()), parts, strict=True)), []
    for kinds in ["weight_ih", "weight_hh", "weight_hr"], ["bias_ih", "bias_hh"]:
        for layer, kind, suffix in itertools.product(range(module.num_layers), kinds, ["", "_reverse"]):
            part = parts.get(f"{kind}_l{layer}{suffix}")
            if part is not None and not (skip and layer == 0 and kind == "weight_ih"):
                pieces.append(part if kind == "weight_hr" else part.reshape(len(order), -1)[order])
    return torch.cat([piece.detach().flatten() for piece in pieces])


def padded_truth(module, x, states, lengths):
    """One sequence at a time, since PyTorch cannot pack an empty one."""
    ys, ends = [], []
    for b, length in enumerate(lengths):
        own = [state[:, b] for state in states]
        y = x.new_zeros(0, states[0].shape[2] * (1 + module.bidirectional))
        if length:
            y, *own = flat(module(x[:length, b], tuple(own) if len(own) == 2 else own[0]))
        ys.append(torch.nn.functional.pad(y, (0, 0, 0, len(x) - length), value=-7))
        ends.append(own)
    return [torch.stack(parts, 1) for parts in (ys, *zip(*ends, strict=True))]


@pytest.mark.parametrize(("cell", "seed"), [*itertools.product(CELLS, range(4))])
def test_the_c_interface_matches_pytorch(device, cell, seed):
    r = random.Random(f"{cell} {seed}")
    dtype, hidden, settings = draw_network(r, cell)
    skip, lengths = seed % 2, r.sample([0, 1, 3, 5, 5], 5)
    module = module_of(torch.nn, cell, hidden if skip else 8, hidden, **settings).to(dtype).double()
    for w, *_ in module.all_weights[: skip * (1 + module.bidirectional)]:
        w.data = torch.eye(hidden, dtype=torch.float64).repeat(len(w) // hidden, 1)
    x = torch.randn(5, 5, module.input_size).to(dtype).double().requires_grad_()
    states = []
    while not states:
        states = [state.double().requires_grad_() for state in draw_states(r, module, [5], dtype)]
    want = padded_truth(module, x, states, lengths)
    gradients = [torch.randn(t.shape).to(dtype).double() for t in want]
    dx, *rest = torch.autograd.grad(want, [x, *states, *module.parameters()], gradients)
    dead = (torch.arange(5)[:, None] >= torch.tensor(lengths))[..., None]
    want_gradients = [dx.masked_fill(dead, -7), *rest[: len(states)], miopen_buffer(module, rest[len(states) :], skip)]

    given = {"x": x.masked_fill(dead, torch.nan), "dy": gradients[0].masked_fill(dead, torch.nan)}
    given |= dict(zip(["hx", "cx"], states, strict=False)) | dict(zip(["dhy", "dcy"], gradients[1:], strict=False))
    given["w"] = miopen_buffer(module, module.parameters(), skip)
    wanted = dict(zip(["y", "hy", "cy"], want, strict=False))
    wanted |= dict(zip([*["dx", "dhx", "dcx"][: 1 + len(states)], "dw"], want_gradients, strict=True))
    t = {name: tensor.detach().to(device, dtype) for name, tensor in given.items()}
    t |= {name: torch.full(tensor.shape, torch.nan, device=device, dtype=dtype) for name, tensor in wanted.items()}
    for name in ["x", "y", "dx", "dy"] * (seed // 2):
        t[name] = t[name].transpose(0, 1).contiguous().transpose(0, 1)

    fields = {name: t.get(name) for name in ["x", "y", "hx", "cx", "hy", "cy"]}
    fields |= {"cell": getattr(_core, f"RNN_{cell.upper()}"), "gate_order": _core.RNN_MIOPEN_ORDER, "skip_input": skip}
    fields |= {"layers": module.num_layers, "directions": 1 + module.bidirectional, "bias": int(module.bias)}
    fields |= {"hidden": hidden, "projection": module.proj_size, "layout": _core.RNN_PADDED}
    size = _core.rnn_reserve_bytes(problem_of(_core.RNN_FORWARD, **fields))
    t["reserve"] = torch.full([size], 255, dtype=torch.uint8, device=device)
    on_host = torch.tensor(lengths, dtype=torch.int32)
    for op in _core.RNN_FORWARD_TRAINING, _core.RNN_BACKWARD_DATA, _core.RNN_BACKWARD_WEIGHTS:
        _prepared.execute(
            Operation(problem_of(op, **fields)), t, lengths=on_host.data_ptr(), reserve_bytes=size, padding=-7
        )
    for name, tensor in wanted.items():
        live = tensor != -7
        assert t[name].cpu()[~live].eq(-7).all()
        assert_close(t[name].cpu()[live], tensor[live], GRADIENT_SLACK if name.startswith("d") else SLACK)
