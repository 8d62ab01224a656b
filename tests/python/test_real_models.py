"""Pretrained models from the Hugging Face hub give the same answers on kiln as on stock PyTorch."""

import copy
import wave

import numpy as np
import pytest
import torch
from PIL import Image

import kiln.torch

pytestmark = pytest.mark.slow

# From Debian's python-matplotlib-data and alsa-utils.
PHOTOGRAPH = "/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg"
SPEECH = "/usr/share/sounds/alsa/Front_Center.wav"


@pytest.fixture
def hub():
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
