"""The benchmark, on tiny problems. Nothing here depends on a time."""

import csv
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

import chart
import compare
from measure import Bench, WrongResultError
from suite import FOLDER, SUITES, Case, Work, read_cases
from timing import Rates

HEADER = "group name gpu_batch cpu_batch channels filters groups input kernel stride pad dilation transposed"
GOOD = ["image small 2 2 8 16 2 9x8 3x3 2x1 1x1 1x2 0", "audio up 2 2 8 8 1 19 4 2 1 1 1"]


def write_list(path, rows):
    path.write_text("".join(row.replace(" ", "\t") + "\n" for row in [HEADER, *rows]))
    return path


@pytest.mark.parametrize("suite", SUITES)
def test_own_lists_are_clean(suite):
    cases, complaints = read_cases(suite, None)
    assert cases
    assert not complaints


def test_untidy_list_reads_like_a_clean_one(tmp_path):
    clean = write_list(tmp_path / "clean.tsv", GOOD)
    untidy = tmp_path / "untidy.tsv"
    untidy.write_bytes(("\ufeff" + clean.read_text().replace("\t", " \t ").replace("\n", " \r\n\r\n")).encode())
    assert repr(read_cases("conv", untidy)) == repr(read_cases("conv", clean))


@pytest.mark.parametrize(
    ("row", "sentence"),
    [
        ("a b 1 1 8", "5 cells"),
        ("a b 1 1 many 8 1 9 3 1 0 1 0", 'channels is "many"'),
        ("a b 1 1 8 8 1 9x9 3 1 0 1 0", "input has 2 axes"),
        ("a b 1 1 8 8 3 9 3 1 0 1 0", "3 groups"),
        ("a b 1 1 8 8 1 2 3 1 0 1 0", "the filter covers 3 places"),
    ],
)
def test_bad_row_is_named_and_the_rest_kept(tmp_path, row, sentence):
    cases, (complaint,) = read_cases("conv", write_list(tmp_path / "list.tsv", [GOOD[0], "", row, GOOD[1]]))
    assert len(cases) == 12
    assert "list.tsv:4: " in complaint
    assert sentence in complaint


def test_whole_run(tmp_path, device):
    problems, output = write_list(tmp_path / "list.tsv", GOOD), tmp_path / "out.tsv"
    options = [
        "--device",
        str(device),
        "--quick",
        "--threads",
        "1",
        "--layout",
        "l*",
        "--effort",
        "both",
        "--tsv",
        output,
    ]
    command = [sys.executable, FOLDER / "compare.py", "conv", "--problems", problems, *options]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "6 measured, 0 failed" in run.stdout
    rows = list(csv.DictReader(output.read_text().splitlines(), delimiter="\t"))
    assert [row["pass"] for row in rows] == ["forward", "data", "weights"] * 2
    assert all(float(row["peer_us"]) > 0 and row["choice"].startswith("conv.") for row in rows)
    assert all(float(row["measuring_us"]) > 0 and row["measuring_choice"].startswith("conv.") for row in rows)


@pytest.mark.parametrize(
    ("mine", "theirs", "sentence"),
    [(1.001, 1, "kiln's error is 0.001"), (torch.nan, 1, "nan"), (1, 2, "peer's error is 1")],
)
def test_wrong_result_is_not_timed(mine, theirs, sentence):
    work = Work([torch.ones(4)], kiln=lambda x: x * mine, truth=lambda x: x, peers=[lambda x: x * theirs])
    with pytest.raises(WrongResultError, match=sentence):
        Bench("cpu", "f32", None, "estimate", 0).run(Case("", "", "", "", lambda *_: work), Rates(1, 1))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_failures_do_not_lose_the_other_cases(monkeypatch):
    class Stub:
        """Runs a case by calling it, and starts no threads."""

        def __init__(self, *_):
            self.rates, self.compile, self.describe = lambda: Rates(1, 1), lambda *_: None, str
            self.run = lambda case, _: case()

    monkeypatch.setattr(compare, "Bench", Stub)
    monkeypatch.setattr(sys, "argv", ["compare.py", "conv"])
    cases = [lambda: int("x"), lambda: os._exit(9), lambda: 1 / 0, lambda: "fine"]
    outcomes = [outcome for _, outcome in compare.outcomes(cases, compare.parse_options())]
    assert [outcome.split()[0] for outcome in outcomes] == ["ValueError:", "the", "ZeroDivisionError:", "fine"]
    assert outcomes[1] == "the process died (exit code 9)"


def test_a_chart_has_each_groups_mean(tmp_path):
    (table := tmp_path / "conv.tsv").write_text("group\tratio\na<b\t2\na<b\t8\nc\t0.5\nc\t-\n")
    drawing = ElementTree.fromstring(chart.draw([chart.read_panel(f"Title={table}", ["group"])]))
    words = [element.text for element in drawing.iter() if element.text and element.text.strip()]
    assert words[-6:-1] == ["Title", "a<b", "4.00", "c", "0.50"]
    with pytest.raises(ValueError, match="no column layout"):
        chart.read_panel(str(table), ["layout"])
