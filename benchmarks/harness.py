"""Runs rows of a benchmark side by side with their peers, and prints one table.

Each row runs in a process of its own, so that one row's memory cannot count against another.
"""

import math
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

# Rows are timed warm, so the processes that run them take the compiler at their first call.
os.environ["GDBSCAN_COMPILE"] = "always"

ROUNDS = 5
ENOUGH_SECONDS = 3


@dataclass(frozen=True)
class Race:
    """Two ways from the same raw objects to a result, and a comparison of the results."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    agree: Callable[[Any, Any], bool]
    target: float

    def measure(self) -> list[str]:
        ours = self.ours()  # also compiles
        memory = peak_megabytes()
        started = time.perf_counter()
        theirs = self.peer()
        times = [[math.inf, time.perf_counter() - started]]
        agree = self.agree(ours, theirs)
        del ours, theirs
        started = time.perf_counter()
        while len(times) < (2 if times[0][1] > ENOUGH_SECONDS else 3) or (
            len(times) <= ROUNDS and time.perf_counter() - started < ENOUGH_SECONDS
        ):
            times.append([seconds(self.ours), seconds(self.peer)])
        mine, theirs = map(min, zip(*times, strict=True))
        ratio = theirs / mine
        cells = f"{mine:.3f} s", f"{theirs:.3f} s", f"{ratio:.1f}x", f"{self.target:g}x"
        return [*cells, verdict(ratio >= self.target), memory, verdict(agree)]


@dataclass(frozen=True)
class Claim:
    """A run with no peer. `judge(result)` gives a figure, its target, whether that is met, and
    whether the result is right."""

    ours: Callable[[], Any]
    judge: Callable[[Any], tuple[str, str, bool, bool]]

    def measure(self) -> list[str]:
        result = self.ours()
        memory = peak_megabytes()
        figure, target, met, right = self.judge(result)
        return [
            f"{seconds(self.ours):.3f} s",
            "",
            figure,
            target,
            verdict(met),
            memory,
            verdict(right),
        ]


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_bytes() -> int:
    """Of this whole process, with the interpreter and the input. Linux counts in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def peak_megabytes() -> str:
    return f"{peak_bytes() / 1e6:.0f} MB"


def verdict(passed: bool) -> str:
    return "yes" if passed else "NO"


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def print_table(rows: dict[str, Callable[[], Race | Claim]]) -> bool:
    """Measure each row, and say whether all results were right."""
    print("| Work | gdbscan | Peer | Result | Target | Met | Peak memory | Results agree |")
    print("|---" * 8 + "|")
    right = True
    for name, row in rows.items():
        try:
            cells = in_new_process(_measure, row)
        except FileNotFoundError as error:
            cells = [f"skipped: {error}", *[""] * 6]
        for case, line in cells.items() if isinstance(cells, dict) else [("", cells)]:
            print("|", " | ".join([f"{name}: {case}" if case else name, *line]), "|", flush=True)
            right &= line[-1] != "NO"
    return right


def _measure(row: Callable[[], Race | Claim]) -> list[str] | dict[str, list[str]]:
    """A row that is slow to set up may give the cells of several cases, by name."""
    return row().measure()
