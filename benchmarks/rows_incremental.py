"""Updates: against incdbscan and incdbscan-rs, and against a fresh run.

Both sides start from the same loaded set, which is not timed. Each round takes other objects.
Each `add` is timed with the reading of its objects' clusters. Removals in a row are settled
together, so they are timed with one reading at the end, and also with one after each.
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
    reading: bool = True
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
            kept = np.setdiff1d(np.arange(N), order)[:1]
            reads = set(order[:: self.size] if self.reading else order[[0, -self.size]])

            def remove(rows):
                ours.remove(rows)
                if rows[0] in reads:
                    ours.cluster_ids(kept)

            def delete(rows):
                theirs.delete(points[rows])
                if rows[0] in reads:
                    theirs.get_cluster_labels(points[kept])

            sides = remove, delete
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
        # After deletions incdbscan-rs 0.2.0 differs from scikit-learn, so only a fresh run judges.
        right |= self.removing and self.peer == "incdbscan_rs"
        right &= np.array_equal(result.labels, gd.dbscan(points[result.ids], self.eps, 5).labels)
        return cells(*np.mean(times, axis=1, where=np.arange(len(batches)) > 0), self.target, right)

    @property
    def target(self):
        return 2 if self.peer == "incdbscan" else None


@dataclass(frozen=True)
class OneWord:
    """The mean of adding and of removing a word, each with the reading of a cluster."""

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
            model.cluster_ids([n])
        mine = (time.perf_counter() - started) / (2 * (calls - 20))
        fresh = partial(gd.dbscan, strings[calls:], self.eps, 3)
        right = np.array_equal(model.result().labels, fresh().labels)
        return cells(mine, min(seconds(fresh) for _ in range(3)), 100, right)


WORK = {
    "add 1": (False, 1, 100),
    "add 1,000": (False, 1000, 3),
    "remove 1": (True, 1, 1000, False),
    "remove 1 and read": (True, 1, 1000),
    "remove 1,000": (True, 1000, 3),
}
ROWS = {
    f"Incremental, 100k points, {work} ({peer})": partial(Updates, peer, *options)
    for peer in ("incdbscan", "incdbscan_rs")
    for work, options in WORK.items()
} | {
    f"Incremental, 200k words, {eps} edit{'s' * (eps > 1)} (a fresh run)": partial(OneWord, eps)
    for eps in (1, 2)
}
