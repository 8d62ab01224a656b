"""kiln.torch.convert, and Hugging Face's attention."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import kiln.torch
from kiln.torch import _ahead, _conv, _prepared
from kiln.torch._operation import form
from support import assert_close


class Named(nn.Conv2d):
    def __init__(self):
        super().__init__(8, 8, 1)
        self.note = "kept"


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(3, 8, 4, padding="same", padding_mode="reflect"), Named(), Doubled(8, 8, 1)
        )
        self.up = nn.ConvTranspose1d(8, 8, 3, stride=2)
        self.gru = nn.GRU(8, 8, batch_first=True)
        self.cell = nn.LSTMCell(8, 4)

    def forward(self, x):
        x = self.images(x).flatten(2)
        return self.cell(self.gru(self.up(x, output_size=[2 * x.shape[2] + 2]).mT)[0][:, -1])[0]


def kiln_nodes(y):
    seen, waiting = set(), [y.grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            seen.add(node)
            waiting += [child for child, _ in node.next_functions]
    return sorted(node.name() for node in seen if node.name().startswith("Kiln"))


def test_a_converted_model_keeps_everything_and_agrees(device):
    model, x = Network().to(device), torch.randn(2, 3, 5, 6, device=device)
    parametrizations.weight_norm(model.up)
    parametrizations.weight_norm(model.gru, "weight_hh_l0")
    model.images[0].register_forward_hook(lambda _module, _inputs, y: y + 1)
    stock = Network().double()
    stock.images = copy.deepcopy(model.images).cpu().double()
    parametrizations.weight_norm(stock.up)
    parametrizations.weight_norm(stock.gru, "weight_hh_l0")
    stock.load_state_dict(model.state_dict())
    parameters = dict(model.named_parameters())

    assert kiln.torch.convert(kiln.torch.convert(model)) is model
    assert all(parameters.pop(name) is p for name, p in model.named_parameters()) and not parameters
    assert list(model.state_dict()) == list(stock.state_dict())
    got, want = model(x), stock(x.cpu().double())
    assert kiln_nodes(got) == ["KilnConvBackward"] * 3 + ["KilnRnnBackward"]
    assert_close(got, want)
    got.sum().backward(), want.sum().backward()
    for mine, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert_close(mine.grad, theirs.grad)


def test_the_report_gives_reasons():
    model = nn.ModuleDict({"net": Network(), "lazy": nn.LazyConv1d(4, 3), "wide": nn.RNN(2, 2).double()})
    assert kiln.torch.report(model).left["net.up"] == "it has not been converted"
    report = kiln.torch.report(kiln.torch.convert(model))
    assert report.converted == ["net.images.0", "net.images.1", "net.up", "net.gru"]
    assert report.left == {
        "net.images.2": "its class Doubled has its own forward",
        "net.cell": "it is a cell, and kiln runs whole sequences",
        "lazy": "it is lazy; run the model once before converting it",
        "wide": "its weights are torch.float64 on cpu",
    }
    assert str(report).startswith("4 layers run on kiln, and 4 are left to PyTorch\n  kiln     net.images.0\n")


def test_pickles_and_copies_stay_converted():
    model, x = kiln.torch.convert(Network()), torch.randn(1, 3, 5, 5)
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert kiln.torch.report(other) == kiln.torch.report(model)
        assert isinstance(other.images[1], Named) and other.images[1].note == "kept"
        assert torch.equal(other(x), model(x))


def test_float64_goes_back_to_pytorch():
    stock, x = Network().double(), torch.randn(1, 3, 5, 5).double()
    assert torch.equal(kiln.torch.convert(copy.deepcopy(stock))(x), stock(x))


def test_parametrisations_can_be_removed_and_leave_the_original_alone():
    stock = parametrizations.spectral_norm(nn.Conv1d(2, 2, 1)).eval()
    layer, x = kiln.torch.convert(copy.deepcopy(stock)), torch.randn(2, 5)
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is kiln.torch.Conv1d and not kiln_nodes(stock(x))
    assert_close(layer(x), stock(x))


def test_a_converted_model_compiles_whole():
    model, x = kiln.torch.convert(Network()), torch.randn(2, 3, 5, 6)
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))


@pytest.mark.parametrize("family", ["Llama", "Gemma2"])
def test_language_models_agree_with_eager_attention(device, family):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 50, "head_dim": 16}
    extra = {"sliding_window": 4, "attn_logit_softcapping": 2.0} if family == "Gemma2" else {}
    config = getattr(transformers, family + "Config")(
        **sizes, **extra, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3, pad_token_id=0
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="kiln").to(device).eval()
    tokens = torch.randint(3, 50, (2, 9), device=device)
    padded = torch.arange(9, device=device) >= torch.tensor([[0], [3]], device=device)

    def run():
        settings = {"max_new_tokens": 5, "do_sample": False}
        return model(tokens).logits, model.generate(tokens, attention_mask=padded, **settings)

    logits, generated = run()
    assert kiln_nodes(logits) == ["KilnAttentionBackward"] * 2
    model.set_attn_implementation("eager")
    want_logits, want_generated = run()
    assert_close(logits, want_logits)
    assert torch.equal(generated, want_generated)


def test_importing_kiln_does_not_import_transformers():
    subprocess.run(
        [sys.executable, "-c", "import sys, kiln.torch; assert 'transformers' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_resnets_problems_are_all_guessed_ahead(layout):
    import transformers

    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32, 64, 128], depths=[2, 2, 1])
    model = kiln.torch.convert(transformers.ResNetModel(config).to(memory_format=layout))
    x = torch.randn(2, 3, 64, 48).contiguous(memory_format=layout)
    layers = [reference() for reference in _ahead._waiting[model.embedder.embedder.convolution]]
    _conv._operation.cache_clear()
    _prepared.forget_calls()
    guessed = set(_ahead.guess(layers, form(x), True))
    model(x.requires_grad_()).pooler_output.square().sum().backward()
    assert _conv._operation.cache_info().currsize == len(guessed)
    assert all(operation._plans for operation in guessed)
