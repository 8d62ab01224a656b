"""Moving a model's layers to kiln. Only their classes change: what they hold and what refers to them stays."""

import functools
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from ._ahead import expect
from ._batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d, is_usual
from ._modules import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._operation import is_supported
from ._rnn import GRU, LSTM, RNN, allow_compiling

Model = TypeVar("Model", bound=nn.Module)

_CONVOLUTIONS = Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
_NORMS = BatchNorm1d, BatchNorm2d, BatchNorm3d
_OURS = *_CONVOLUTIONS, *_NORMS, LSTM, GRU, RNN
_REPLACEMENTS: dict[type, type] = {ours.__bases__[-1]: ours for ours in _OURS}
_NAMES = frozenset(ours.__name__ for ours in _OURS if ours not in _NORMS)


def _obstacle(module: nn.Module, batch_norm: bool) -> str | None:
    """Why a layer cannot run on kiln: None if it can, and "" if it is no layer of kiln's kinds."""
    if isinstance(module, nn.RNNCellBase):
        return "it is a cell, and kiln runs whole sequences"
    if getattr(module, "original_name", None) in _NAMES:
        return "it is compiled by TorchScript"
    is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
    if not isinstance(module, tuple(_REPLACEMENTS)) or (is_norm and not batch_norm):
        return ""
    if is_norm and not is_usual(module):  # type: ignore[arg-type]
        return "it has no weights, no running statistics or no momentum"
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy; run the model once before converting it"
    for cls in type(module).__mro__:
        if cls in _REPLACEMENTS or cls in _OURS:
            break
        if own := [name for name in ("forward", "_conv_forward") if name in vars(cls)]:
            return f"its class {cls.__name__} has its own {own[0]}"
    return None


def _restore(original: type) -> Any:
    return object.__new__(_converted_class(original))


@functools.cache
def _converted_class(original: type) -> type:
    if original in _REPLACEMENTS:
        return _REPLACEMENTS[original]
    ours = next(_REPLACEMENTS[cls] for cls in original.__mro__ if cls in _REPLACEMENTS)

    def reduce(self: Any, _protocol: int) -> Any:  # pickle could not find this class by its name
        return _restore, (original,), self.__getstate__()

    return type(original.__name__, (original, ours), {"__reduce_ex__": reduce})


def convert(model: Model, *, batch_norm: bool = False) -> Model:
    """Makes the model's convolutions, transposed convolutions and recurrent networks run on kiln, in place, and its
    batch norms too if asked."""
    for module in model.modules():
        if isinstance(module, _OURS) or _obstacle(module, batch_norm) is not None:
            continue
        cls: type = type(module)
        if parametrize.is_parametrized(module):
            # PyTorch expects the class with the parametrised attributes on top, and shares it between copies.
            module.__class__ = type(cls.__name__, (_converted_class(cls.__bases__[0]),), dict(vars(cls)))
        else:
            module.__class__ = _converted_class(cls)
        if isinstance(module, nn.RNNBase):
            allow_compiling()
    expect(model, _CONVOLUTIONS)
    return model


@dataclass
class Report:
    """Layers go by their names in the model."""

    converted: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """With the reason."""

    def __str__(self) -> str:
        lines = [f"{len(self.converted)} layers run on kiln, and {len(self.left)} are left to PyTorch"]
        lines += [f"  kiln     {name or '(the model)'}" for name in self.converted]
        return "\n".join(lines + [f"  PyTorch  {name or '(the model)'}: {why}" for name, why in self.left.items()])


def report(model: nn.Module) -> Report:
    """Which of the model's convolutions and recurrent layers run on kiln as it is now, and why the others do not.
    Batch norms count once any has been converted."""
    result, batch_norm = Report(), any(isinstance(module, _NORMS) for module in model.modules())
    for name, module in model.named_modules():
        why = _obstacle(module, batch_norm)
        if why is None and not isinstance(module, _OURS):
            why = "it has not been converted"
        if why is None and (odd := [p for p in module.parameters() if not is_supported(p)]):
            why = f"its weights are {odd[0].dtype} on {odd[0].device}"
        if why is None:
            result.converted.append(name)
        elif why:
            result.left[name] = why
    return result
