"""Running any of kiln's problems on DLPack arrays. A call works on the default stream and waits for its end."""

import functools
import sys
import threading
from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from . import _core
from ._devices import GPU_ALIGNMENT, open_device
from ._shapes import FormOf, dense


class SupportsDLPack(Protocol):
    def __dlpack__(self, *arguments: Any, **named: Any) -> Any: ...


Array = TypeVar("Array", bound=SupportsDLPack)
Form = FormOf[int]

_IMMUTABLE = "jax", "jaxlib"  # on a GPU they hand their arrays out without DLPack's read-only flag


class _Workspaces(threading.local):
    """Each thread keeps its largest on each device, because a GPU takes longer to allocate than to convolve."""

    def __init__(self) -> None:
        self._held: dict[str, _core.View] = {}

    def address(self, device: str, size: int) -> int:
        if device not in self._held or self._held[device].form[1][0] < size:
            self._held[device] = _core.View("workspace", _core.allocate(open_device(device), dense(_core.U8, [size])))
        return self._held[device].address


_workspaces = _Workspaces()


@functools.lru_cache(maxsize=4096)
def _plan(device: str, flags: int, op: int, /, **fields: object) -> _core.Plan:
    return _core.Plan(open_device(device), _core.Problem(op, **fields), _core.Options(flags=flags))


def _package_of(array: object) -> str:
    return type(array).__module__.partition(".")[0]


def constant(what: str, name: str, choices: Mapping[str, Any]) -> Any:
    if name not in choices:
        raise ValueError(f"{what} is {name!r}, but must be one of {', '.join(choices)}")
    return choices[name]


class Call:
    """Collects a call's arrays by their names in the C structs. The first decides the device and the library."""

    def __init__(self, family: str, **inputs: object) -> None:
        self._family = family
        self._views: list[_core.View] = []
        self._addresses: dict[str, int] = {}
        self.forms: dict[str, Form] = {}
        name, self._first = next(iter(inputs.items()))
        self._device = _core.View(f"{family}: {name}", self._first).device
        for name, array in inputs.items():
            self.describe(name, array)

    def optional(self, **inputs: object) -> "Call":
        for name, array in inputs.items():
            if array is not None:
                self.describe(name, array)
        return self

    def view(self, name: str, array: object, written: bool = False) -> _core.View:
        if written and _package_of(array) in _IMMUTABLE:
            raise ValueError(f"{self._family}: {name} is read-only")
        view = _core.View(f"{self._family}: {name}", array, written)
        if view.device != self._device:
            raise ValueError(f"{self._family}: {name} is on {view.device}, but the operation runs on {self._device}")
        self._views.append(view)
        return view

    def describe(self, name: str, array: object, written: bool = False) -> None:
        view = self.view(name, array, written)
        self.forms[name], self._addresses[name] = view.form, view.address

    def lift(self, name: str, rank: int) -> tuple[int, ...]:
        """Adds leading axes of size 1 to a form, and gives its shape."""
        dtype, shape, stride = self.forms[name]
        more = (1,) * (rank - len(shape))
        self.forms[name] = dtype, more + shape, more + stride
        return more + shape

    def plain(self, name: str, array: object, dtype: int, shape: tuple[int, ...], written: bool = False) -> int:
        """The address of an array that the problem does not describe, so that kiln cannot check it."""
        if array is None:
            return 0
        view = self.view(name, array, written)
        its_type, its_shape, stride = view.form
        row_major = dense(dtype, shape)[2]
        if (its_type, its_shape) != (dtype, shape) or any(
            size > 1 and step != wanted for size, step, wanted in zip(shape, stride, row_major, strict=True)
        ):
            raise ValueError(
                f"{self._family}: {name} is {_core.type_name(its_type)} {list(its_shape)} with strides {list(stride)}, "
                f"but must be {_core.type_name(dtype)} {list(shape)} without gaps"
            )
        return view.address

    def result(self, name: str, like: Form, out: Any = None) -> Any:
        """`out` if there is one, and else a new array."""
        if out is None:
            out = _core.allocate(open_device(self._device), like)
            self.describe(name, out)
            return _Made(out)
        self.describe(name, out, written=True)
        return out

    def _adopted(self, result: Any) -> Any:
        if not isinstance(result, _Made):
            return result
        first: Any = self._first
        home = sys.modules.get(_package_of(first))
        library = first.__array_namespace__() if hasattr(first, "__array_namespace__") else home
        return getattr(library, "from_dlpack", lambda array: array)(result.array)

    def run(self, op: int, settings: Mapping[str, object], *results: Any, **arguments: object) -> Any:
        """Gives the one result or all of them, as arrays of the first input's library."""
        unaligned = self._device != "cpu" and any(view.address % GPU_ALIGNMENT for view in self._views)
        plan = _plan(self._device, _core.UNALIGNED if unaligned else 0, op, **self.forms, **settings)
        workspace = {"workspace": _workspaces.address(self._device, plan.workspace), "workspace_bytes": plan.workspace}
        plan.execute({**self._addresses, **arguments, **workspace})
        open_device(self._device).synchronize()
        adopted = tuple(map(self._adopted, results))
        return adopted if len(adopted) > 1 else adopted[0]


class _Made:
    """A result that is handed to its library only when it is written: JAX takes what it is given as final."""

    def __init__(self, array: object) -> None:
        self.array = array
