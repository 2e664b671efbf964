"""Each object's distances to a few pivots (LAESA; Micó, Oncina and Vidal 1994).

Two objects are at least as far apart as their distances to any pivot differ.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, sample, sample_pairs
from gdbscan.indexes.metric.halves import Halves, Spans
from gdbscan.indexes.metric.sieve import Sieve
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import check_triangles, shell

MOST_PIVOTS = 128
_TRIAL = 4  # pivots are judged this many at a time, since one alone may be unlucky
_LEAF = 32


class Pivots(Sieve):
    """The table, and a tree over its columns that costs no distance call."""

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        self.rows, columns = _choose(space, need, run)
        # Only a search for the nearest gains from the tightest lower bound.
        super().__init__(np.column_stack(columns), len(columns) if need.k else min(len(columns), 8))
        self._columns = np.zeros(space.n + 1, np.intp)
        self.tree = Halves(space.n, _LEAF, self._split)

    def coordinates(self, space: Space, rows: Rows) -> Floats:
        """The distances from these rows to the pivots. Rows outside the table are measured."""
        known = rows < len(self.table)
        found = self.table[np.where(known, rows, 0)]
        if not known.all():
            p, q = np.broadcast_arrays(rows[~known, None], self.rows)
            found[~known] = space.distances(p.ravel(), q.ravel()).reshape(p.shape)
        return found

    def spans(self, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        def key(i: Rows, nodes: Rows) -> Floats:
            return coordinates[i, self._columns[nodes]]

        # The compiled sieve is through the last levels' rows sooner than NumPy is through them.
        return self.tree.spans(key, radii, after, spared=3 if self.is_compiled else 0)

    def around(self, coordinates: Floats, size: int) -> Spans:
        """For each query, this many rows that may well be near it."""
        n, count = len(self.tree.order), len(coordinates)
        homes = self.tree.homes(lambda i, nodes: coordinates[i, self._columns[nodes]], count)
        starts = np.clip(homes - size // 2, 0, max(n - size, 0))
        return Spans(np.arange(count), starts, np.minimum(starts + size, n), self.tree.order)

    def _split(self, nodes: Rows, order: Rows, starts: Rows) -> Floats:
        """Split each node on the column that varies most in a sample of it."""
        sizes = np.diff(starts)
        some = self.table[order[starts[:-1, None] + sizes[:, None] * np.arange(16) // 16]]
        self._columns[nodes] = np.minimum(some, 1e100).std(axis=1).argmax(axis=1)
        return self.table[order, np.repeat(self._columns[nodes], sizes)]


def _choose(space: Space, need: Need, run: Run) -> tuple[Rows, list[Floats]]:
    """Add pivots while they save more calls than they cost, as a sample of pairs shows."""
    everyone, rng = np.arange(space.n), np.random.default_rng(0)
    p, q = sample_pairs(space.n, min(16 * space.n, BLOCK))
    calls_a_pair = space.n**2 / (1 if need.k else 2) / max(len(p), 1)
    pivots: list[int] = []
    columns: list[Floats] = []
    left, radii, radius = [len(p)], [], need.eps

    def due() -> int:
        """How many more will come whatever they save. Workers measure those in one trip."""
        saved = (np.array(left[-1 - _TRIAL :]) - len(p)) * calls_a_pair
        sure = max(int((saved >= _TRIAL * space.n).sum()), _TRIAL + 1 - len(pivots))
        return min(sure, len(pivots) or 1, min(MOST_PIVOTS, space.n) - len(pivots))

    while count := due():
        chosen = _best_of(space, rng.integers(space.n, size=(count, 8)), p, q, radius)
        found = measured(space, np.tile(everyone, count), np.repeat(chosen, space.n), run)
        for pivot, column in zip(chosen.tolist(), found.reshape(count, -1), strict=True):
            if pivots:  # these triangles cost nothing, and are far more than a spot check has
                check_triangles(space.show, pivots[-1], pivot, everyone, columns[-1], column)
            pivots.append(pivot)
            columns.append(column)
            k = min(need.k or space.n, space.n) - 1
            radii.append(min(need.eps, np.partition(column, k)[k]))
            radius = sorted(radii)[len(radii) // 2]
            low, high = shell(column, radius)
            possible = np.flatnonzero((low[p] <= column[q]) & (column[q] <= high[p]))
            p, q = p[possible], q[possible]
            left.append(len(p))
    return np.array(pivots), columns


def _best_of(space: Space, candidates: Rows, p: Rows, q: Rows, radius: float) -> Rows:
    """Of each row, the one that parts most of some pairs, for a quarter of a pivot's calls
    (Bustos 2003)."""
    count, width = candidates.shape
    some = sample(len(p), count * min(space.n // (8 * width), 256))
    some = some[: len(some) // count * count].reshape(count, 1, -1)
    ends, pivots = np.broadcast_arrays(np.array([p[some], q[some]]), candidates[:, :, None])
    a, b = space.distances(ends.ravel(), pivots.ravel()).reshape(ends.shape)
    low, high = shell(a, radius)
    return candidates[np.arange(count), ((b < low) | (b > high)).sum(axis=2).argmax(axis=1)]


def measured(space: Space, p: Rows, q: Rows, run: Run, cutoff: float = np.inf) -> Floats:
    """`space.distances`, with threads and progress."""

    def chunk(some: Rows) -> Iterator[tuple[Rows, Floats]]:
        yield some, space.distances(p[some], q[some], cutoff)

    distance = np.empty(len(p))
    threads = space.threads and not run.waiters  # workers share one long request best
    for some, values in run.stream(chunk, np.arange(len(p)), threads):
        distance[some] = values
    return distance
