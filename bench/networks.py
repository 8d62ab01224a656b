"""The whole models of models.py, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import Tensor, nn


class UNet3d(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(self._stage(a, b) for a, b in pairwise((4, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose3d(a, b, 2, 2) for a, b in pairwise(reversed(widths)))
        self.up = nn.ModuleList(self._stage(2 * width, width) for width in reversed(widths[:-1]))
        self.head = nn.Conv3d(widths[0], 3, 1)

    @staticmethod
    def _stage(channels: int, width: int) -> nn.Module:
        halves = (
            (nn.Conv3d(c, width, 3, padding=1, bias=False), nn.BatchNorm3d(width), nn.ReLU()) for c in (channels, width)
        )
        return nn.Sequential(*(layer for half in halves for layer in half))

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for stage in self.down:
            skips.append(stage(nn.functional.max_pool3d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(10_000, 256)
        self.lstm = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(512, 17)

    def forward(self, x: Tensor) -> Any:
        return self.tags(self.lstm(self.words(x))[0])


def _llama() -> nn.Module:
    """The shape of SmolLM2-135M."""
    sizes: dict[str, Any] = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "vocab_size": 49152,
    }
    config = transformers.LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True)
    return transformers.LlamaForCausalLM(config)


def _classifier(family: str) -> Callable[[], nn.Module]:
    """Each family's default configuration is the model that the list names."""

    def make() -> Any:
        config, model = (getattr(transformers, family + name) for name in ("Config", "ForImageClassification"))
        return model(config(num_labels=1000))

    return make


@dataclass
class Network:
    make: Callable[[], nn.Module]
    gpu_input: tuple[int, ...]  # two axes mean tokens
    cpu_input: tuple[int, ...]


_IMAGES = (64, 3, 224, 224), (4, 3, 224, 224)
NETWORKS = {
    "resnet50": Network(_classifier("ResNet"), *_IMAGES),
    "convnext-t": Network(_classifier("ConvNext"), *_IMAGES),
    "mobilenetv2": Network(_classifier("MobileNetV2"), *_IMAGES),
    "unet3d": Network(UNet3d, (2, 4, 64, 64, 64), (1, 4, 32, 32, 32)),
    "bilstm-tagger": Network(Tagger, (32, 64), (8, 64)),
    "llama-135m": Network(_llama, (4, 1024), (1, 256)),
}
