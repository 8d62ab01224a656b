"""What a suite gives the benchmark, and reading problem lists.

A suite is a module in suites/ with a function `cases(row)`, and a list of problems of the same name in this folder.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

FOLDER = Path(__file__).parent
SUITES = [module.name for module in pkgutil.iter_modules([str(FOLDER / "suites")])]

Route = Callable[..., Tensor | Sequence[Tensor]]
"""One way from a Work's inputs to its results."""


@dataclass
class Work:
    inputs: Sequence[Tensor]  # all that a route reads, so that it can be rotated out of the cache
    kiln: Route
    truth: Route  # is given the inputs in float64
    peers: Sequence[Route] = field(default_factory=list)  # the fastest counts; one that raises is passed over
    flops: float = 0
    bytes: int | None = None  # that must be touched; None means all inputs and results
    slack: float = 1  # a factor on the type's error bound, for work of several passes
    comparable: bool = True  # False if the peer cannot match the truth, as with random numbers of its own
    searches: bool = False  # a peer compiles when it is first called, and may do so on any thread
    eager: bool = False  # on a GPU, time plain calls instead of graph replays


@dataclass
class Case:
    group: str
    name: str
    pass_: str
    layout: str
    make: Callable[[torch.device, torch.dtype], Work]


class Row(dict[str, str]):
    """One problem, by column. Asking for what it lacks raises ValueError."""

    def __missing__(self, column: str) -> str:
        raise ValueError(f"there is no column {column}")

    def sizes(self, column: str, least: int = 1) -> tuple[int, ...]:
        """A cell such as 3x3."""
        parts = [part.strip() for part in self[column].split("x")]
        if not all(part.isdecimal() and int(part) >= least for part in parts):
            raise ValueError(f'{column} is "{self[column]}", but must be made of whole numbers from {least} up')
        return tuple(map(int, parts))

    def number(self, column: str, least: int = 1) -> int:
        first, *others = self.sizes(column, least)
        if others:
            raise ValueError(f'{column} is "{self[column]}", but must be one number')
        return first


def read_cases(suite: str, path: Path | None) -> tuple[list[Case], list[str]]:
    """The cases of a problem list, and a complaint for each bad row."""
    path = path or FOLDER / f"{suite}.tsv"
    expand = importlib.import_module(f"suites.{suite}").cases
    lines = enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1)
    rows = [(number, [cell.strip() for cell in line.strip().split("\t")]) for number, line in lines if line.strip()]
    cases: list[Case] = []
    complaints = []
    for number, cells in rows[1:]:
        header = rows[0][1]
        try:
            if len(cells) != len(header):
                raise ValueError(f"the row has {len(cells)} cells, but the header has {len(header)}")
            cases += list(expand(Row(zip(header, cells, strict=True))))
        except ValueError as error:
            complaints.append(f"{path}:{number}: {error}")
    return cases, complaints
