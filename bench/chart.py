#!/usr/bin/env python3
"""Draws compare.py's --tsv files as an SVG chart: a bar for each group's geometric mean ratio, and a dot for each case.

A file gives a panel, whose title may come before it, as in "Convolution, f16=conv.tsv". The scale is logarithmic.
"""

import argparse
import csv
import math
import sys
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from statistics import geometric_mean

Panel = tuple[str, dict[str, list[float]]]
"""A title, and the ratios of each bar."""

LABELS, PLOT, FIGURES = 200, 440, 60  # widths
ROW, HEADING, FOOT = 20, 28, 44  # heights
FASTER, SLOWER, INK, GRID = "#7fb2e5", "#f0a878", "#24292f", "#d8dee4"


def read_panel(argument: str, columns: Sequence[str]) -> Panel:
    title, _, name = argument.rpartition("=")
    bars: dict[str, list[float]] = {}
    for row in csv.DictReader(Path(name).read_text(encoding="utf-8-sig").splitlines(), delimiter="\t"):
        if missing := [column for column in (*columns, "ratio") if row.get(column) is None]:
            raise ValueError(f"{name} has no column {missing[0]}")
        if row["ratio"] != "-":  # it failed, or has no peer
            bars.setdefault(", ".join(row[column] for column in columns), []).append(max(float(row["ratio"]), 0.005))
    if not bars:
        raise ValueError(f"{name} has no ratios")
    return title or Path(name).stem, bars


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


class Scale:
    """Whole powers of two, with 1 inside."""

    def __init__(self, ratios: Sequence[float]) -> None:
        self.powers = range(min(math.floor(math.log2(min(ratios))), -1), max(math.ceil(math.log2(max(ratios))), 1) + 1)

    def x(self, ratio: float) -> float:
        return LABELS + PLOT * (math.log2(ratio) - self.powers[0]) / (len(self.powers) - 1)

    def grid(self, bottom: int) -> Iterator[str]:
        for power in self.powers:
            x = self.x(2**power)
            yield f'<path d="M{x:.0f} {HEADING}V{bottom}" stroke="{GRID if power else INK}"/>'
            yield _text(x, bottom + 15, f"{2**power:g}", 'text-anchor="middle"')

    def bar(self, top: int, label: str, ratios: Sequence[float]) -> Iterator[str]:
        mean = geometric_mean(ratios)
        left, right = sorted((self.x(1), self.x(mean)))
        colour = FASTER if mean >= 1 else SLOWER
        yield _text(LABELS - 8, top + 14, label, 'text-anchor="end"')
        yield f'<rect x="{left:.0f}" y="{top + 3}" width="{right - left:.0f}" height="{ROW - 6}" fill="{colour}"/>'
        dots = "".join(f"M{self.x(ratio):.0f} {top + ROW // 2}h0" for ratio in ratios)
        yield f'<path d="{dots}" stroke="{INK}" stroke-opacity=".55" stroke-width="3" stroke-linecap="round"/>'
        yield _text(LABELS + PLOT + FIGURES - 12, top + 14, f"{mean:.2f}", 'text-anchor="end" font-weight="bold"')


def draw(panels: Sequence[Panel]) -> str:
    scale = Scale([ratio for _, bars in panels for ratios in bars.values() for ratio in ratios])
    shapes, top = [], 0
    for title, bars in panels:
        shapes.append(_text(8, top + HEADING - 8, title, 'font-weight="bold"'))
        top += HEADING
        for label, ratios in bars.items():
            shapes += scale.bar(top, label, ratios)
            top += ROW
    width, height = LABELS + PLOT + FIGURES, top + FOOT
    caption = "PyTorch's time over kiln's. Bars are geometric means, and dots are cases."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *scale.grid(top),
        *shapes,
        _text(LABELS + PLOT / 2, height - 9, caption, 'text-anchor="middle"'),
        "</svg>\n",
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", metavar="[TITLE=]FILE")
    parser.add_argument("--by", action="append", metavar="COLUMNS", help="that make a bar, for each file in turn")
    options = parser.parse_args()
    by = options.by or ["group"]
    try:
        panels = [read_panel(file, by[min(i, len(by) - 1)].split(",")) for i, file in enumerate(options.files)]
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    sys.stdout.write(draw(panels))


if __name__ == "__main__":
    main()
