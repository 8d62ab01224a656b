"""Pretrained models from the Hugging Face hub give the same answers on kiln as on stock PyTorch."""

import copy
import wave

import numpy as np
import pytest
import torch
from PIL import Image

import kiln.torch
from support import assert_close

pytestmark = pytest.mark.slow

# From Debian's python-matplotlib-data and alsa-utils.
PHOTOGRAPH = "/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg"
SPEECH = "/usr/share/sounds/alsa/Front_Center.wav"


@pytest.fixture
def hub():
    """Not imported above, because the quick tests load this file too."""
    import transformers

    return transformers


def both(loader, name, device):
    stock = loader.from_pretrained(name, dtype=torch.float32)
    return stock.to(device), loader.from_pretrained(name, dtype=torch.float32, attn_implementation="kiln").to(device)


def test_resnet_has_the_same_top_five(hub, device):
    stock = hub.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").to(device)
    converted = kiln.torch.convert(copy.deepcopy(stock))
    assert len(kiln.torch.report(converted).converted) == 53
    pixels = torch.from_numpy(np.asarray(Image.open(PHOTOGRAPH).resize((224, 224)), np.float32) / 255)
    x = ((pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).permute(2, 0, 1)
    with torch.inference_mode():
        want, got = (model(x[None].to(device)).logits[0].topk(5).indices.tolist() for model in (stock, converted))
    assert got == want
    assert "military uniform" in [stock.config.id2label[label] for label in got]


def test_whisper_writes_the_same_transcript(hub, device):
    with wave.open(SPEECH) as file:
        samples = np.frombuffer(file.readframes(file.getnframes() // 3 * 3), np.int16) / 32768
    processor = hub.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    features = processor(samples.reshape(-1, 3).mean(1), sampling_rate=16_000, return_tensors="pt").input_features
    stock, converted = both(hub.WhisperForConditionalGeneration, "openai/whisper-tiny", device)
    assert len(kiln.torch.report(kiln.torch.convert(converted)).converted) == 2
    want, got = (
        processor.batch_decode(model.generate(features.to(device), language="en"), skip_special_tokens=True)[0]
        for model in (stock, converted)
    )
    assert got == want
    assert "center" in got.lower()


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_language_model_picks_the_same_tokens(hub, device, name):
    prompt = hub.AutoTokenizer.from_pretrained(name)("A kiln is an oven that", return_tensors="pt").to(device)
    settings = {"min_new_tokens": 24, "max_new_tokens": 24, "do_sample": False}
    want, got = (model.generate(**prompt, **settings) for model in both(hub.AutoModelForCausalLM, name, device))
    assert torch.equal(got, want)


# ---- The same architectures with random weights, for machines that cannot reach the hub ----

WHISPER_TINY = {"d_model": 384, "encoder_attention_heads": 6, "decoder_attention_heads": 6}
SMOL_LM = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}


@pytest.mark.parametrize(
    ("family", "head", "sizes", "shape"),
    [
        ("Llama", "ForCausalLM", SMOL_LM | {"num_hidden_layers": 4}, (1, 7)),
        ("Whisper", "ForConditionalGeneration", WHISPER_TINY, (1, 80, 3000)),
        ("GPT2", "LMHeadModel", {"n_layer": 4}, (1, 7)),
        ("ResNet", "ForImageClassification", {"num_labels": 1000}, (1, 3, 224, 224)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@torch.inference_mode()
def test_random_weights_give_the_same_scores(hub, device, family, head, sizes, shape):
    with device:
        stock = getattr(hub, family + head)(getattr(hub, family + "Config")(**sizes)).eval()
        x = torch.randint(1000, shape) if len(shape) == 2 else torch.randn(shape)
    converted = kiln.torch.convert(copy.deepcopy(stock))
    if family == "ResNet":
        want, got = (model(x).logits for model in (stock, converted))
    else:
        converted.set_attn_implementation("kiln")
        settings = {"min_new_tokens": 6, "max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}
        generate = hub.GenerationMixin.generate  # Whisper's own wants its languages
        want, got = (torch.cat(generate(model, x, **settings).logits) for model in (stock, converted))
    assert torch.equal(got.topk(5).indices, want.topk(5).indices)
    assert_close(got, want, slack=10)
