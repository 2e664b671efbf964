"""The command: what reading and writing a file add to the function, each in a new process.

The table's peak memory is that of the process that starts the command, not the command's.
"""

import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import Claim, seconds
from inputs import words

import gdbscan as gd

N, ROUNDS = 1_000_000, 3
EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "companies.csv"

# The function's time has the import and the loading of compiled code, but not that of the objects.
FUNCTION = """
import pickle, sys, time
data, eps = pickle.load(sys.stdin.buffer)
started = time.perf_counter()
import gdbscan
labels = gdbscan.dbscan(data, eps).labels
pickle.dump((time.perf_counter() - started, labels), sys.stdout.buffer)
"""


def strings():
    values = words(600_000) + words(N - 600_000)
    return values, {"name": values}, 1


def points():
    values = np.random.default_rng(0).normal(size=(N, 2)).round(6)
    return values, {"x": values[:, 0], "y": values[:, 1]}, 0.005


def vectors():
    values = np.random.default_rng(1).normal(size=(N, 3)).round(4)
    return values, {"vector": values.tolist()}, 0.02


def command(*arguments):
    line = [sys.executable, "-m", "gdbscan", "cluster", *map(str, arguments)]
    return subprocess.run(line, check=True, capture_output=True).stdout


def million_rows(make, format, **style):
    data, columns, eps = make()
    folder = tempfile.TemporaryDirectory()
    source, output = (Path(folder.name, f"{name}.{format}") for name in ("in", "out"))
    kind = format.replace("jsonl", "ndjson")
    frame = pl.DataFrame(columns).with_row_index("id").with_columns(note=pl.lit("paid, in full"))
    getattr(frame, f"write_{kind}")(source, **style)
    ours = partial(command, source, "--column", ",".join(columns), "--eps", eps, "-o", output)

    def judge(_):
        with_objects = {"input": pickle.dumps((data, eps)), "capture_output": True, "check": True}
        call = partial(subprocess.run, [sys.executable, "-c", FUNCTION], cwd=folder.name)
        calls = [pickle.loads(call(**with_objects).stdout) for _ in range(ROUNDS)]
        function, labels = min(calls, key=lambda call: call[0])
        more = min(seconds(ours) for _ in range(ROUNDS)) - function
        written = getattr(pl, f"read_{kind}")(output, **style)["cluster"]
        return f"{more:.2f} s more", "2 s more", more <= 2, np.array_equal(written, labels)

    return Claim(ours, judge)


def small_file():
    ours = partial(command, EXAMPLE, "--column", "name", "--clean", "--eps", 2, "--min-samples", 2)

    def judge(output):
        written = pl.read_csv(output)
        labels = gd.dbscan(written["name"], 2, 2, key=gd.text.clean).labels
        taken = min(seconds(ours) for _ in range(ROUNDS))
        return f"{taken:.2f} s", "1 s", taken < 1, np.array_equal(written["cluster"], labels)

    return Claim(ours, judge)


ROWS = {
    "Command: the example file, from start to end": small_file,
    **{
        f"Command: 1M {make.__name__}, {format}": partial(million_rows, make, format)
        for make in (strings, points)
        for format in ("csv", "jsonl", "parquet")
    },
    "Command: 1M points, csv with semicolons and decimal commas": partial(
        million_rows, points, "csv", separator=";", decimal_comma=True
    ),
    "Command: 1M vectors, lists in parquet": partial(million_rows, vectors, "parquet"),
}
