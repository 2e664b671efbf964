"""Updates: against incdbscan and incdbscan-rs, and against a fresh run.

Both sides start from the same loaded set, which is not timed: incdbscan takes half a minute for it.
An `add` is timed with the reading of its objects' clusters. A removal is timed with the reading of
the nearest object that stays, so that no side can put off its work.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from harness import peak_megabytes, seconds, verdict
from inputs import words

import gdbscan as gd

N, EPS = 100_000, 0.25


def blobs(n, d):
    rng = np.random.default_rng(0)
    centres = rng.random((40, d)) * 100
    points = centres[rng.integers(40, size=n)] + rng.normal(size=(n, d)) * 2
    points[::10] = rng.random((len(points[::10]), d)) * 100
    return points


def cells(mine, theirs, target, right):
    met = verdict(theirs / mine >= target) if target else ""
    times = f"{mine * 1e3:.3f} ms", f"{theirs * 1e3:.3f} ms", f"{theirs / mine:.2f}x"
    return [*times, f"{target}x" if target else "", met, peak_megabytes(), verdict(right)]


class Ours:
    def __init__(self, points):
        self.model = gd.Incremental(EPS, 5)
        self.model.add(points[:N])
        self.add = lambda rows: self.model.add(points[rows])
        self.remove, self.read = self.model.remove, self.model.cluster_ids


class Theirs:
    def __init__(self, points, peer):
        model = __import__(peer).IncrementalDBSCAN(eps=EPS, min_pts=5)
        model.insert(points[:N])
        self.add = lambda rows: model.insert(points[rows])
        self.remove = lambda rows: model.delete(points[rows])
        self.read = lambda rows: model.get_cluster_labels(points[rows])


def mean_seconds(update, read, batches, reads):
    """For each batch. Where `reads` has None, nothing is read."""
    started = time.perf_counter()
    for rows, asked in zip(batches, reads, strict=True):
        update(rows)
        if asked is not None:
            read(asked)
    return (time.perf_counter() - started) / len(batches)


@dataclass(frozen=True)
class Updates:
    peer: str

    def measure(self):
        from scipy.spatial import KDTree

        points, target = blobs(N + 3100, 2), 2 if self.peer == "incdbscan" else None
        leaving, staying = np.split(np.random.default_rng(1).permutation(N), [5000])
        near = staying[KDTree(points[staying]).query(points[leaving])[1]]
        ones, thousands = N + np.arange(100)[:, None], N + np.arange(100, 3100).reshape(3, -1)
        work = {
            "add 1": ("add", ones, ones),
            "add 1,000": ("add", thousands, thousands),
            "remove 1": ("remove", leaving[:1000, None], near[:1000, None]),
            "remove 1, one read in 1,000": (
                "remove",
                leaving[1000:2000, None],
                [None] * 999 + [near[:1]],
            ),
            "remove 1,000": ("remove", leaving[2000:].reshape(3, -1), near[2000:].reshape(3, -1)),
        }

        def times(side):
            return [
                mean_seconds(getattr(side, verb), side.read, *rest) for verb, *rest in work.values()
            ]

        times(Ours(points))  # compiles
        mine, peers = times(ours := Ours(points)), times(theirs := Theirs(points, self.peer))
        result = ours.model.result()
        right = np.array_equal(result.labels, gd.dbscan(points[result.ids], EPS, 5).labels)
        if target:  # after deletions incdbscan-rs 0.2.0 differs from scikit-learn
            cores = result.ids[result.is_core]
            matches = set(zip(ours.read(cores), theirs.read(cores), strict=True))
            right &= len(matches) == result.n_clusters == len({label for _, label in matches})
        return {
            name: cells(a, b, target, right) for name, a, b in zip(work, mine, peers, strict=True)
        }


def baskets(n):
    return [set(row) for row in (np.random.default_rng(0).zipf(1.1, (n, 8)) % 10**6).tolist()]


@dataclass(frozen=True)
class Window:
    """The mean of adding an object and of removing the oldest, each followed by a reading."""

    make: Callable[[int], list]
    eps: float
    target: int | None = 100

    def measure(self):
        n, calls = 200_000, 1000
        objects = self.make(n + calls)
        for _ in range(2):  # the first round compiles
            model = gd.Incremental(self.eps, 3)
            model.add(objects[:n])
            started = time.perf_counter()
            for i in range(calls):
                model.cluster_ids(model.add([objects[n + i]]))
                model.remove([i])
                model.cluster_ids([i + 1])
            mine = (time.perf_counter() - started) / (2 * calls)
        fresh = partial(gd.dbscan, objects[calls:], self.eps, 3)
        right = np.array_equal(model.result().labels, fresh().labels)
        return cells(mine, min(seconds(fresh) for _ in range(3)), self.target, right)


ROWS = {
    "Incremental, 100k points (incdbscan)": partial(Updates, "incdbscan"),
    "Incremental, 100k points (incdbscan-rs)": partial(Updates, "incdbscan_rs"),
    "Incremental, 200k words, 1 edit (a fresh run)": partial(Window, words, 1),
    "Incremental, 200k words, 2 edits (a fresh run)": partial(Window, words, 2),
    "Incremental, 200k skewed sets (a fresh run)": partial(Window, baskets, 0.5, None),
}
