"""attn_implementation="kiln" for Hugging Face models."""

import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ._attention import attention

_MODELLING = "transformers.modeling_utils"


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """The masks are those made for "sdpa": there is none where it would hide nothing, or just the causal triangle."""
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    mask, bias = attention_mask, position_bias
    if mask is not None and mask.dtype != torch.bool:
        bias = mask if bias is None else mask + bias
        mask = None
    o = attention(
        query,
        key,
        value,
        causal="first" if causal and attention_mask is None and query.shape[2] > 1 else None,
        scale=scaling,
        softcap=softcap or 0,
        mask=mask,
        bias=bias,
        sinks=s_aux,
        dropout=dropout,
    )
    return o.transpose(1, 2).contiguous(), None


def _register(modelling: ModuleType) -> None:
    if not hasattr(modelling, "AttentionInterface") or not importlib.util.find_spec("transformers.masking_utils"):
        return  # before version 4.53; importing it must not fail because kiln is there
    masking = importlib.import_module("transformers.masking_utils")
    modelling.AttentionInterface.register("kiln", attend)
    masking.AttentionMaskInterface.register("kiln", masking.sdpa_mask)


class _Waiter(importlib.abc.MetaPathFinder):
    """Importing transformers takes seconds, so kiln waits for the program to do it."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != _MODELLING:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register(module)

        spec.loader.exec_module = execute_and_register
        return spec  # type: ignore[no-any-return]


def register() -> None:
    if _MODELLING in sys.modules:
        _register(sys.modules[_MODELLING])
    else:
        sys.meta_path.insert(0, _Waiter())
