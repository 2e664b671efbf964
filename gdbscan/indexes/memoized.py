"""A hierarchy meets a pair several times. Among few costly objects, it is measured once."""

import numpy as np

from gdbscan.arrays import Floats, Rows, batches, ranges
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.indexes.metric.pivots import measured
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import DenseSpace

_COSTLY = 1e-6  # seconds a pair, from which looking it up first pays


def memoized_searches(space: Space, need: Need, option: str | Index, run: Run) -> ExpandingSearch:
    searches = ExpandingSearch(space, need, option, run)
    if space.tiles or space.n**2 > 2 * budget(space.n):
        return searches
    if searches.last.plan.exhaustive:
        return ExpandingSearch(_AllPairs(space, need.eps, run), need, "matrix", run)
    if searches.last.plan.needs_triangle and not space.uses_cutoff and space.cost > _COSTLY:
        return ExpandingSearch(_PairsSoFar(space), need, option, run)
    return searches


class _AllPairs(DenseSpace):
    def __init__(self, space: Space, eps: float, run: Run) -> None:
        space.spot_check(eps)
        rows, matrix = np.arange(space.n), np.zeros((space.n, space.n))
        for batch in batches(rows):
            p, q = np.repeat(rows[batch], rows[batch]), ranges(0 * rows[batch], rows[batch])
            matrix[p, q] = matrix[q, p] = measured(space, p, q, run, eps)
        super().__init__(matrix)
        self._asked = space

    def confirm(self, pairs: Pairs, eps: float) -> None:
        self._asked.confirm(pairs, eps)


class _PairsSoFar(Space):
    tiles = False

    def __init__(self, space: Space) -> None:
        super().__init__(space.n)
        self.triangle, self.opaque = space.triangle, space.opaque
        self.threads, self.cost = space.threads, space.cost
        self._asked, self._rows = space, np.arange(space.n)
        self._known = np.full(space.n**2, -1.0)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        p, q, n = self._rows[p], self._rows[q], self._asked.n
        keys = np.minimum(p, q) * n + np.maximum(p, q)
        new = np.unique(keys[self._known[keys] < 0])
        self._known[new] = self._asked.distances(new // n, new % n)
        return self._known[keys]

    def keep(self, rows: Rows) -> None:
        self._rows = self._rows[rows]

    def show(self, row: int) -> str:
        return self._asked.show(self._rows[row])

    def spot_check(self, eps: float) -> None:
        self._asked.spot_check(eps)

    def confirm(self, pairs: Pairs, eps: float) -> None:
        self._asked.confirm(pairs.renumbered(self._rows), eps)
