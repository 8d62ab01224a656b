"""Registering kiln's functions with torch.library.

PyTorch's dispatcher would add more host time to a call than a small kernel takes. So an eager call on plain tensors
goes straight to the function, and everything else (torch.compile, export, modes, subclasses) goes through
torch.ops.kiln. Both ways share the function and its node in the autograd graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._operation import is_recorded

Function = Callable[..., Any]
"""Takes a tuple of settings, and then tensors or Nones."""

_LIBRARY = torch.library.Library("kiln", "DEF")
_PLAIN = frozenset((Tensor, torch.nn.Parameter, type(None)))


def is_plain(tensors: Sequence[Any]) -> bool:
    """Whether nothing watches a call on these tensors, so that it may pass the dispatcher by."""
    return (
        not torch.compiler.is_compiling()
        and _PLAIN.issuperset(map(type, tensors))
        and not (
            tensors[0].is_meta
            or torch._C._len_torch_dispatch_stack()
            or torch._C._is_tracing()
            or torch._C._are_functorch_transforms_active()
        )
    )


def quick_apply(node: type) -> Callable[..., Any]:
    """An autograd.Function's apply, without the detours that torch.func needs, forward and backward."""
    node._backward_cls.apply = node.backward  # type: ignore[attr-defined]
    apply: Callable[..., Any] = vars(torch._C._FunctionBase)["apply"].__get__(None, node)
    return apply


class Operator:
    """In the schema the tensors come first, of which the last may be a list, and then the settings. Without a
    list, a call may leave off the last tensors if they are None.

    `compute` gives the results, and `allocate` the same without their values. `keep(ctx, settings, tensors, results)`
    saves what `derive(ctx, *gradients)` needs to give the gradient of each tensor; the list's are given one by one.
    """

    def __init__(
        self,
        schema: str,
        compute: Function,
        allocate: Function,
        keep: Callable[..., None] | None = None,
        derive: Callable[..., Sequence[Tensor | None]] | None = None,
    ) -> None:
        name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self._compute = compute
        self._op = getattr(torch.ops.kiln, name).default
        kinds = [str(argument.type) for argument in self._op._schema.arguments]
        self._has_list = "List[Tensor]" in kinds
        self._singles = sum("Tensor" in kind for kind in kinds) - self._has_list

        def forward(ctx: Any, *arguments: Any) -> Any:
            tensors, (run, settings) = arguments[:-1], arguments[-1]
            results = run(settings, *tensors)
            if keep:
                keep(ctx, settings, tensors, results)
            return results

        def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
            if not derive:
                raise NotImplementedError(f"kiln's {name} has no derivative")
            return *derive(ctx, *gradients), None

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self._node: Any = type(f"Kiln{name.title().replace('_', '')}", (torch.autograd.Function,), methods)
        self._record = quick_apply(self._node)

        _LIBRARY.impl(name, self._kernel(compute), "CompositeExplicitAutograd")
        _LIBRARY.impl(name, self._kernel(self._with_autograd), "Autograd")
        torch.library.register_fake(self._op, self._kernel(allocate), lib=_LIBRARY)

    def __call__(self, settings: tuple[Any, ...], *tensors: Any) -> Any:
        if not is_plain(tensors):
            return self._dispatch(settings, *tensors)
        return self.run_plain(settings, *tensors)

    def run_plain(self, settings: tuple[Any, ...], *tensors: Any) -> Any:
        if is_recorded(*tensors):
            return self._record(*tensors, (self._compute, settings))
        return self._compute(settings, *tensors)

    def _dispatch(self, settings: tuple[Any, ...], *tensors: Any) -> Any:
        if not torch.compiler.is_compiling() and torch._C._is_tracing():
            raise NotImplementedError("kiln cannot be traced by TorchScript; use torch.export or torch.compile")
        if self._has_list:
            return self._op(*tensors[: self._singles], list(tensors[self._singles :]), *settings)
        return self._op(*tensors, *[None] * (self._singles - len(tensors)), *settings)

    def _kernel(self, function: Function) -> Callable[..., Any]:
        """The reverse of _dispatch. Lists become tuples, which can be the keys of a cache."""

        def kernel(*arguments: Any) -> Any:
            listed = arguments[self._singles] if self._has_list else ()
            settings = [tuple(s) if isinstance(s, list) else s for s in arguments[self._singles + self._has_list :]]
            return function(tuple(settings), *arguments[: self._singles], *listed)

        return kernel

    def _below_autograd(self, settings: tuple[Any, ...], *tensors: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self._dispatch(settings, *tensors)

    def _with_autograd(self, settings: tuple[Any, ...], *tensors: Any) -> Any:
        if is_recorded(*tensors):
            return self._node.apply(*tensors, (self._below_autograd, settings))
        return self._below_autograd(settings, *tensors)
