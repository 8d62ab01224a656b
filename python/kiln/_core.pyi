"""kiln's C interface, which include/kiln documents. Data and streams are addresses, and nothing here checks that an
address holds what a problem says, so this module is private. Planning and executing release the GIL."""

from collections.abc import Callable
from typing import Any

version: str

def __getattr__(name: str) -> int:
    """The headers' constants, without their KILN_."""

class Device:
    def __init__(self, name: str | None = None) -> None: ...
    name: str
    model: str
    isa: str
    units: int
    def synchronize(self) -> None:
        """Waits for the default stream."""

class View:
    """Keeps a DLPack array alive. `name` starts the sentence of an error."""

    def __init__(self, name: str, array: object, written: bool = False) -> None: ...
    form: tuple[int, tuple[int, ...], tuple[int, ...]]
    device: str
    address: int

def allocate(device: Device, form: tuple[int, tuple[int, ...], tuple[int, ...]], /) -> object:
    """A DLPack array in kiln's own memory."""

def type_name(type: int, /) -> str: ...

class Problem:
    """The description of the op's family, by field. A tensor is (type, shape, stride), a function (mode, a, b, c)."""

    def __init__(self, op: int, **fields: object) -> None: ...

class Options:
    def __init__(
        self, effort: int = 0, flags: int = 0, workspace_limit: int | None = None, choice: str | None = None
    ) -> None: ...

class Packed: ...

class Plan:
    def __init__(self, device: Device, problem: Problem, options: Options, /) -> None: ...
    choice: str
    workspace: int
    def execute(self, args: dict[str, object], stream: int = 0) -> None:
        """Takes the family's arguments by field; alpha, beta and gamma are plain numbers."""

    def pack(self, weights: int, stream: int = 0) -> Packed: ...

class Reader:
    """Reads tensors of a class that has DLPack's table of C functions."""

    def __init__(self, tensor_type: type, is_negated: Callable[[Any], bool], /) -> None: ...
    def signature(self, tensors: tuple[object, ...], /) -> bytes:
        """All that is known of the tensors or Nones, but for their data: forms, devices and alignment."""

class Step:
    """A plan, the number in the call of the tensor for each of its arguments, and its other arguments. A list of
    numbers becomes an array of addresses, with a null one for -1."""

    def __init__(self, plan: Plan, tensors: dict[str, int | list[int]], others: dict[str, object], /) -> None: ...

class Call:
    """Steps on some given tensors and some new ones, numbered in that order. `results` has the shape of what `run`
    returns, with numbers for the new tensors."""

    def __init__(
        self,
        reader: Reader,
        steps: list[Step],
        makers: list[Callable[[], Any]],
        make_workspace: Callable[[], Any] | None,
        results: object,
        /,
    ) -> None: ...
    def run(self, tensors: tuple[object, ...], /) -> Any:
        """On the current stream of the first tensor's device."""

def find(device: Device, problem: Problem, options: Options, /) -> list[tuple[str, float, int]]:
    """Each choice's text, seconds and workspace bytes, best first."""

def conv_output_shape(problem: Problem, /) -> list[int]: ...
def pooling_output_shape(problem: Problem, /) -> list[int]: ...
def rnn_reserve_bytes(problem: Problem, /) -> int: ...
