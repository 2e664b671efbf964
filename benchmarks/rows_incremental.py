"""Updates: against incdbscan and incdbscan-rs, and against a fresh run.

Both sides start from the same loaded set, which is not timed. Each round takes other objects.
Timed with each update is the reading of its new objects' clusters.
"""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from harness import peak_megabytes, seconds, verdict
from inputs import words

import gdbscan as gd

N = 100_000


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


@dataclass(frozen=True)
class Updates:
    """The mean time of a call, over `calls` calls that each add or remove `size` points."""

    peer: str
    removing: bool
    size: int
    calls: int
    d: int = 2
    eps: float = 0.25

    def measure(self):
        points = blobs(N + self.size * (self.calls + 1), self.d)
        ours = gd.Incremental(self.eps, 5)
        theirs = __import__(self.peer).IncrementalDBSCAN(eps=self.eps, min_pts=5)
        ours.add(points[:N])
        theirs.insert(points[:N])
        if self.removing:
            order = np.random.default_rng(1).permutation(N)[: len(points) - N]
            sides = ours.remove, lambda rows: theirs.delete(points[rows])
        else:
            order = np.arange(N, len(points))
            sides = (
                lambda rows: ours.cluster_ids(ours.add(points[rows])),
                lambda rows: (theirs.insert(points[rows]), theirs.get_cluster_labels(points[rows])),
            )
        batches = order.reshape(-1, self.size)
        times = [[seconds(partial(side, rows)) for rows in batches] for side in sides]
        result = ours.result()
        labels = theirs.get_cluster_labels(points[result.ids])
        matches = set(zip(result.labels[result.is_core], labels[result.is_core], strict=True))
        right = len(matches) == result.n_clusters == len({label for _, label in matches})
        right &= np.array_equal(result.labels, gd.dbscan(points[result.ids], self.eps, 5).labels)
        return cells(*np.mean(times, axis=1, where=np.arange(len(batches)) > 0), self.target, right)

    @property
    def target(self):
        return 2 if self.peer == "incdbscan" else None


@dataclass(frozen=True)
class OneWord:
    """The mean of adding a word and reading its cluster, and of removing one."""

    eps: int

    def measure(self):
        n, calls = 200_000, 500
        strings, model = words(n + calls), gd.Incremental(self.eps, 3)
        model.add(strings[:n])
        for i in range(calls):
            if i == 20:  # the first ones compile
                started = time.perf_counter()
            model.cluster_ids(model.add([strings[n + i]]))
            model.remove([i])
        mine = (time.perf_counter() - started) / (2 * (calls - 20))
        fresh = partial(gd.dbscan, strings[calls:], self.eps, 3)
        right = np.array_equal(model.result().labels, fresh().labels)
        return cells(mine, min(seconds(fresh) for _ in range(3)), 100, right)


ROWS = {
    f"Incremental, 100k points, {verb} {size:,} ({peer})": partial(
        Updates, peer, verb == "remove", size, calls
    )
    for peer in ("incdbscan", "incdbscan_rs")
    for verb in ("add", "remove")
    for size, calls in ((1, 200), (1000, 3))
} | {
    f"Incremental, 200k words, {eps} edit{'s' * (eps > 1)} (a fresh run)": partial(OneWord, eps)
    for eps in (1, 2)
}
