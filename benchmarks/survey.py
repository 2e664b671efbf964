"""Seconds for each algorithm, interface and method of a result, on each kind of fresh input.

Give parts of kinds' names, or sizes, to run only those. A call stops after `TIME_LIMIT` seconds.
`wide` is DBSCAN at twice the radius, and `crowded` with min_samples=500.
The last column names the call that was deaf to Ctrl-C for longest.
"""

import copy
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from fresh import KINDS
from harness import in_new_process
from scipy import sparse

import gdbscan as gd
from gdbscan.sklearn import DBSCAN

SIZES, TIME_LIMIT = (100, 10_000, 1_000_000), 10
COLUMNS = [
    *("dbscan", "estimator", "command", "wide", "crowded", "sweep", "suggest"),
    *("predict", "explain", "canonical", "save", "snn", "lsdbc", "hdbscan", "optics", "cut", "xi"),
    *("scan", "predecon", "four_c", "copac", "eric", "subclu"),
]


class Watch:
    """Times calls, and the gaps in which Python ran no signal handler."""

    def __init__(self):
        self.cells, self.deafest = dict.fromkeys(COLUMNS, ""), (0.0, "")

    def time(self, name, call):
        """The call's result, or None if it took too long. Quick calls run again, warm."""
        try:
            result, seconds = self._once(name, call)
            if seconds < TIME_LIMIT / 3:
                seconds = min(seconds, self._once(name, call)[1])
        except TimeoutError:
            self.cells[name] = f"> {TIME_LIMIT}"
            return None
        self.cells[name] = f"{seconds:.2g}" if seconds > 1e-3 else "0.001"
        return result

    def _once(self, name, call):
        beats = [time.perf_counter()]

        def beat(*_):
            beats.append(time.perf_counter())
            if beats[-1] - beats[0] > TIME_LIMIT:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise TimeoutError

        signal.signal(signal.SIGALRM, beat)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        try:
            return call(), time.perf_counter() - beats[0]
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            gaps = np.diff([*beats, time.perf_counter()])
            self.deafest = max(self.deafest, (gaps.max(), name))


def table(data):
    if sparse.issparse(data):
        edges = sparse.triu(data)
        return pl.DataFrame({"source": edges.row, "target": edges.col, "weight": edges.data})
    if isinstance(data[0], set):
        return pl.DataFrame({"items": [list(map(str, items)) for items in data]})
    return pl.DataFrame(data)


def command(kind, data, folder):
    frame, source = table(data), folder / "in.parquet"
    frame.write_parquet(source)
    columns = [] if sparse.issparse(data) else ["--column", ",".join(frame.columns)]
    line = [source, *columns, *kind.flags.split(), "--eps", kind.eps, "-o", folder / "out.parquet"]
    line = [sys.executable, "-m", "gdbscan", "cluster", *map(str, line)]
    return partial(subprocess.run, line, check=True, capture_output=True)


def estimator(kind, data):
    if kind.metric == "haversine":
        return partial(DBSCAN(kind.eps / 6371.0088, metric="haversine", n_jobs=-1).fit, data)
    return partial(DBSCAN(kind.eps, metric=kind.metric or "euclidean", n_jobs=-1).fit, data)


def row(name, n):
    kind, watch = KINDS[name], Watch()
    data, options = kind.make(np.random.default_rng(n), n), {"metric": kind.metric}
    radii = np.linspace(0, kind.eps, 11)[1:]
    with tempfile.TemporaryDirectory() as folder:
        result = watch.time("dbscan", lambda: gd.dbscan(data, kind.eps, **options))
        if result is not None:
            if not sparse.issparse(data):
                given = np.radians(data) if kind.metric == "haversine" else data
                watch.time("estimator", estimator(kind, given))
                watch.time("predict", lambda: copy.copy(result).predict(data[:100]))
            if kind.flags is not None:
                watch.time("command", command(kind, data, Path(folder)))
            watch.time("wide", lambda: gd.dbscan(data, 2 * kind.eps, **options))
            watch.time("crowded", lambda: gd.dbscan(data, kind.eps, 500, **options))
            watch.time("sweep", lambda: gd.sweep(data, radii, **options))
            if result.n_clusters:
                largest = np.flatnonzero(
                    result.labels == np.bincount(result.labels + 1)[1:].argmax()
                )
                watch.time("explain", lambda: result.explain(largest[0], largest[-1]))
            watch.time("canonical", lambda: copy.copy(result).canonical())  # a copy has no cache
            if not isinstance(kind.metric, gd.Metric):
                watch.time("save", lambda: result.save(Path(folder, "saved")))
    if sparse.issparse(data):
        watch.time("scan", lambda: gd.scan(data))
    if kind.metric is None and isinstance(data, np.ndarray):
        on_coordinates(watch, data, kind.eps)
    if watch.time("suggest", lambda: gd.suggest_eps(data, **options)) is not None:
        by_nearest(watch, data, kind)
    return [*watch.cells.values(), "{:.1f} in {}".format(*watch.deafest)]


def on_coordinates(watch, data, eps):
    watch.time("predecon", lambda: gd.predecon(data, eps, 5, delta=0.01))
    watch.time("four_c", lambda: gd.four_c(data, eps, 5))
    watch.time("copac", lambda: gd.copac(data, 20, eps / 50, 5))
    watch.time("eric", lambda: gd.eric(data, 20, 5))
    watch.time("subclu", lambda: gd.subclu(data[:, :5], eps, 5))


def by_nearest(watch, data, kind):
    """These need each object's nearest at any distance, as `suggest_eps` does."""
    options = {"metric": kind.metric}
    watch.time("snn", lambda: gd.snn(data, 10, 4, 4, **options))
    watch.time("lsdbc", lambda: gd.lsdbc(data, 10, 2, dim=2, **options))
    if watch.time("hdbscan", lambda: gd.hdbscan(data, **options)) is not None:
        ordering = watch.time("optics", lambda: gd.optics(data, **options))
        if ordering is not None:
            watch.time("cut", lambda: ordering.cut(kind.eps))
            watch.time("xi", ordering.xi)


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()] or SIZES
    parts = [word for word in sys.argv[1:] if not word.isdigit()] or [""]
    print("| Input | Objects |", " | ".join(COLUMNS), "| Deaf |")
    print("|---" * (len(COLUMNS) + 3) + "|")
    for name, kind in KINDS.items():
        if any(part in name for part in parts):
            for n in sorted({min(n, kind.largest) for n in sizes}):
                print(
                    f"| {name} | {n:,} |", " | ".join(in_new_process(row, name, n)), "|", flush=True
                )
