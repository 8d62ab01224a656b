"""Checks kiln against PyTorch, then times the two in turns on the same data.

A ratio is the peer's time over kiln's, so more is better. "of floor" is the least time that the measured matrix and
copy rates allow, as a share of kiln's time. Filters take comma-separated shell patterns.
"""

import argparse
import dataclasses
import fnmatch
import multiprocessing
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean
from typing import TextIO

from measure import EFFORTS, HARMLESS, TYPES, Bench, Result
from suite import SUITES, Case, read_cases
from timing import Rates

FILTERS = {"group": "group", "name": "name", "pass": "pass_", "layout": "layout"}
COLUMNS = [*FILTERS, "kiln_us", "peer_us", "ratio", "floor_us", "of_floor", "error", "choice"]
MEASURING_COLUMNS = ["measuring_us", "measuring_choice"]
ROW = "{:<8} {:<28} {:<8} {:<6} {:>10} {:>10} {:>6} {:>9} {:>8} {:>7}  {}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    for option in FILTERS:
        parser.add_argument(f"--{option}", default="*", metavar="PATTERNS")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: KILN_DEVICE, or the best one)")
    parser.add_argument("--type", choices=TYPES, help="default: f16 on a GPU, f32 on a CPU")
    parser.add_argument("--threads", type=int, help="on a CPU, for both sides")
    parser.add_argument("--effort", choices=EFFORTS, default="estimate", help="kiln's, in planning")
    parser.add_argument("--seconds", type=float, help="of timing for each case (default: 0.02 on a GPU, 0.3 on a CPU)")
    parser.add_argument("--quick", dest="seconds", action="store_const", const=0, help="the fewest repetitions")
    parser.add_argument("--budget", type=float, default=float("inf"), help="start no case after so many seconds")
    parser.add_argument("--problems", type=Path, help="a list to use in place of the suite's own")
    parser.add_argument("--tsv", type=argparse.FileType("w", 1), help="also write the rows to this file")
    return parser.parse_args()


def is_selected(case: Case, options: argparse.Namespace) -> bool:
    return all(
        any(fnmatch.fnmatchcase(getattr(case, field), pattern) for pattern in getattr(options, option).split(","))
        for option, field in FILTERS.items()
    )


def work(cases: Sequence[Case], options: argparse.Namespace, rates: Rates | None, pipe: Connection) -> None:
    """Sends a heading and the rates, then each case's Result or what went wrong. Stops if it may be damaged."""
    try:
        bench = Bench(options.device, options.type, options.threads, options.effort, options.seconds)
    except (ValueError, RuntimeError) as error:
        sys.exit(str(error))
    is_first = rates is None  # a peer that spoilt the last process must not spoil this one
    rates = rates or bench.rates()
    bench.compile(cases, is_first)
    pipe.send((bench.describe(rates), rates))
    for case in cases:
        try:
            pipe.send(bench.run(case, rates))
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}".strip())
            if not isinstance(error, HARMLESS):
                pipe.send(None)
                return


def outcomes(cases: Sequence[Case], options: argparse.Namespace) -> Iterator[tuple[Case, Result | str]]:
    """Runs the cases in a child process, and in a new one after a crash: a GPU fault spoils a process for good."""
    waiting, rates = list(cases), None
    while waiting:
        pipe, child_end = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=work, args=(waiting, options, rates, child_end))
        child.start()
        child_end.close()
        started = False
        try:
            heading, measured = pipe.recv()
            if not rates:
                print(heading, ROW.format(*COLUMNS), sep="\n", flush=True)
            started, rates = True, measured
            while waiting and (outcome := pipe.recv()):
                yield waiting.pop(0), outcome
        except EOFError:
            child.join()
            if not started:
                sys.exit(f"the benchmark could not start (exit code {child.exitcode})")
            yield waiting.pop(0), f"the process died (exit code {child.exitcode})"
        finally:
            child.kill()
            child.join()


def report(case: Case, outcome: Result | str, tsv: TextIO | None) -> None:
    cells = [getattr(case, field) for field in FILTERS.values()]
    if isinstance(outcome, str):
        cells += ["-"] * 6 + [f"FAILED: {' '.join(outcome.split())}"]
    else:
        kiln, peer, floor = outcome.kiln, outcome.peer, outcome.floor
        cells += [f"{kiln * 1e6:.1f}", *([f"{peer * 1e6:.1f}", f"{peer / kiln:.2f}"] if peer else ["-", "-"])]
        cells += [f"{floor * 1e6:.1f}", f"{floor / kiln:.0%}", f"{outcome.error:.0e}", outcome.choice]
        if other := outcome.measuring:
            cells += [f"{other.kiln * 1e6:.1f}", other.choice]
    print(ROW.format(*cells), *cells[len(COLUMNS) :], sep="  | ", flush=True)
    if tsv:
        print(*cells, sep="\t", file=tsv)


def summary_line(title: str, results: Sequence[tuple[Case, Result]]) -> str:
    shares = [(result.floor / result.kiln, case) for case, result in results]
    ratios = [(result.peer / result.kiln, case) for case, result in results if result.peer]
    worst, case = min(ratios or shares, key=lambda pair: pair[0])
    ratio = f"ratio {geometric_mean(ratio for ratio, _ in ratios):5.2f}  " if ratios else ""
    return (
        f"{title:<26} {len(results):>3} cases  {ratio}{geometric_mean(share for share, _ in shares):4.0%} of floor  "
        f"worst {worst:{'.2f' if ratios else '.0%'}} {case.name} {case.pass_} {case.layout}"
    )


def summarise(results: Sequence[tuple[Case, Result]]) -> None:
    """Geometric means for each group, for each pass in each layout, and for all."""
    parts: dict[str, list[tuple[Case, Result]]] = {}
    for title in ("{0.group}", "{0.pass_} {0.layout}", "all"):
        for case, result in results:
            parts.setdefault(title.format(case), []).append((case, result))
    print("", *(summary_line(title, part) for title, part in parts.items()), sep="\n")
    if pairs := [(case, result, result.measuring) for case, result in results if result.measuring]:
        print(summary_line("all, measuring", [(case, other) for case, _, other in pairs]))
        over = [(case, dataclasses.replace(result, peer=other.kiln)) for case, result, other in pairs]
        print(summary_line("measuring as the peer", over))


def main() -> int:
    start = time.monotonic()
    options = parse_options()
    try:
        cases, complaints = read_cases(options.suite, options.problems)
    except OSError as error:
        sys.exit(str(error))
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    cases = [case for case in cases if is_selected(case, options)]
    if not cases:
        sys.exit("no case is left to run")
    if options.tsv:
        print(*COLUMNS, *(MEASURING_COLUMNS if options.effort == "both" else ()), sep="\t", file=options.tsv)

    results, failures = [], 0
    for case, outcome in outcomes(cases, options):
        report(case, outcome, options.tsv)
        if isinstance(outcome, Result):
            results.append((case, outcome))
        else:
            failures += 1
        if time.monotonic() - start > options.budget:
            break
    summarise(results)
    print(
        f"{len(results)} measured, {failures} failed, {len(cases) - len(results) - failures} left out by the budget, "
        f"{len(complaints)} bad rows, in {time.monotonic() - start:.0f} s"
    )
    return 1 if failures or complaints else 0


if __name__ == "__main__":
    sys.exit(main())
