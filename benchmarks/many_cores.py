"""How calls scale with the number of cores: `python benchmarks/many_cores.py [word in a name]`.

The gain from a second thread, and the cost of 64 threads, are measured. So is the serial share:
the processor time of a call outside the work that it hands to `Run`, when one thread does it all.

The gains on 16 and 64 cores are ESTIMATES, by Amdahl's law. They know that a pass ends no sooner
than its longest task. They know nothing of memory bandwidth, or of the GIL inside a task.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from harness import in_new_process, seconds
from inputs import words
from rows_graphs import nearest_towns
from rows_strings import random_ids

import gdbscan as gd

ROUNDS = 3
GAIN = 1.75
SERIAL_SHARE = 0.1
COST_OF_64 = 1.2


class Passes:
    """Stands in for the threads of `Run`: it does their tasks in turn, and times them."""

    def __init__(self):
        self.passes = []
        """For each, the seconds of all its tasks and of the longest that cannot be cut."""
        self._depth = 0

    def __enter__(self):
        self._originals = stream, _ = gd.Run.stream, gd.Run.map

        def timed_stream(run, produce, rows, threads):
            totals = self._new_pass(threads)

            def timed(chunk):
                items = self._timed(totals, lambda: iter(produce(chunk)))
                while (item := self._timed(totals, partial(next, items, self))) is not self:
                    yield item

            return stream(gd.Run(1), timed, rows, threads)

        def timed_map(run, function, items, rows=0):
            totals = self._new_pass(True)
            return [self._timed(totals, partial(function, item), whole=True) for item in items]

        gd.Run.stream, gd.Run.map = timed_stream, timed_map
        return self

    def __exit__(self, *_):
        gd.Run.stream, gd.Run.map = self._originals

    def seconds_on(self, cores):
        return sum(max(total / cores, longest) for total, longest in self.passes)

    def _new_pass(self, is_parallel):
        totals = [0.0, 0.0]
        if is_parallel and not self._depth:
            self.passes.append(totals)
        return totals

    def _timed(self, totals, task, whole=False):
        self._depth += 1
        started = time.thread_time()
        result = task()
        took = time.thread_time() - started
        self._depth -= 1
        totals[0] += took
        totals[1] = max(totals[1], took * whole)
        return result


def estimate(call, cores):
    """The serial share of a call that is cut up for so many cores, and its gain on them."""
    with Passes() as passes:
        started = time.thread_time()
        call(n_jobs=cores)
        total = time.thread_time() - started
    serial = total - passes.seconds_on(1)
    return serial / total, total / (serial + passes.seconds_on(cores))


def peak_memory(call, n_jobs):
    tracemalloc.start()
    call(n_jobs=n_jobs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def marked(text, is_met):
    return text if is_met else f"**{text}**"


def measure(make):
    call, *from_list = make()
    call(n_jobs=2)  # It compiles.
    calls = [partial(call, n_jobs=n_jobs) for n_jobs in (1, 2, 64)]
    calls += [partial(other, n_jobs=2) for other in from_list]
    one, two, many, *listed = np.min([list(map(seconds, calls)) for _ in range(ROUNDS)], axis=0)
    share, on_16 = min(estimate(call, 16) for _ in range(2))
    _, on_64 = estimate(call, 64)
    return [
        f"{one:.3f} s",
        f"{two:.3f} s",
        marked(f"{one / two:.2f}x", one / two >= GAIN),
        marked(f"{share:.0%}", share <= SERIAL_SHARE),
        marked(f"{many / two - 1:+.0%}", many / two <= COST_OF_64),
        f"{peak_memory(call, 64) / peak_memory(call, 2):.1f}x",
        f"{on_16:.1f}x",
        f"{on_64:.1f}x",
        f"{listed[0] - two:+.3f} s" if listed else "",
        "yes" if np.array_equal(call(n_jobs=1).labels, call(n_jobs=64).labels) else "NO",
    ]


def blobs(n, d, centres=100):
    rng = np.random.default_rng(0)
    return rng.uniform(0, 100, (centres, d))[rng.integers(centres, size=n)] + rng.normal(
        size=(n, d)
    )


def column_and_list(objects, *arguments, **options):
    import pyarrow

    return [partial(gd.dbscan, x, *arguments, **options) for x in (pyarrow.array(objects), objects)]


def sets():
    from sklearn.feature_extraction.text import CountVectorizer

    matrix = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3), binary=True).fit_transform(
        words(200_000)
    )
    listed = list(map(set, matrix.tolil().rows))
    return [partial(gd.dbscan, x, 0.4, 3, metric="jaccard") for x in (matrix, listed)]


def tfidf_rows():
    from sklearn.feature_extraction.text import TfidfVectorizer

    rows = TfidfVectorizer(analyzer="char", ngram_range=(3, 3)).fit_transform(words(200_000))
    return [partial(gd.dbscan, rows, 0.3, 3, metric="cosine")]


def embeddings():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(500, 256))
    rows = centres[rng.integers(500, size=30_000)] + 0.7 * rng.normal(size=(30_000, 256))
    return [partial(gd.dbscan, rows.astype(np.float32), 0.3, 5, metric="cosine")]


def optics_cut(points, n_jobs):
    return gd.optics(points, 10, n_jobs=n_jobs).cut(0.3, "noise")


CALLS: dict[str, Callable[[], list[Callable[..., gd.Clustering]]]] = {
    "DBSCAN, 300k words, 1 edit": lambda: column_and_list(words(300_000), 1, 3),
    "DBSCAN, 100k words, 2 edits": lambda: column_and_list(words(100_000), 2, 5),
    "DBSCAN, 300k ids, 2 edits": lambda: column_and_list(random_ids(300_000), 2, 2),
    "DBSCAN, 1M points in 2-D": lambda: [partial(gd.dbscan, blobs(1_000_000, 2), 0.1, 10)],
    "DBSCAN, 200k points in 10-D": lambda: [partial(gd.dbscan, blobs(200_000, 10), 2.0, 10)],
    "DBSCAN, 200k sets of 3-grams": sets,
    "DBSCAN, 200k TF-IDF rows": tfidf_rows,
    "DBSCAN, 30k embeddings in 256-D": embeddings,
    "SCAN 0.5, 5M edges": lambda: [partial(gd.scan, nearest_towns(), 0.5, 5)],
    "HDBSCAN, 200k points in 2-D": lambda: [partial(gd.hdbscan, blobs(200_000, 2), 10)],
    "HDBSCAN, 1M points in 2-D": lambda: [partial(gd.hdbscan, blobs(1_000_000, 2), 10)],
    "HDBSCAN, 50k points in 10-D": lambda: [partial(gd.hdbscan, blobs(50_000, 10), 10)],
    "OPTICS and a cut, 200k points in 2-D": lambda: [partial(optics_cut, blobs(200_000, 2))],
}


def row(name):
    return measure(CALLS[name])


if __name__ == "__main__":
    print(
        f"| Work | 1 thread | 2 threads | Gain (target {GAIN}x) "
        f"| Serial share (target {SERIAL_SHARE:.0%}) | Time of n_jobs=64 "
        f"(target {COST_OF_64 - 1:+.0%}) | Its NumPy memory | Estimate, 16 cores "
        "| Estimate, 64 cores | From a Python list | Results agree |"
    )
    print("|---" * 11 + "|")
    for name in CALLS:
        if all(word in name for word in sys.argv[1:]):
            print("|", " | ".join([name, *in_new_process(row, name)]), "|", flush=True)
