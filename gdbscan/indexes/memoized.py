"""A cache of distances, since a hierarchy meets a pair several times and should measure it once.

The cache, or memo, is a square matrix. So it is used only for a costly metric, and only where the
matrix fits the memory budget for pairs: among a thousand objects or so.
"""

from typing import TypeVar

import numpy as np

from gdbscan.arrays import Floats, Rows, batches, ranges, run_starts
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.indexes.metric.pivots import measured
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import DenseSpace

V = TypeVar("V")

COSTLY_DISTANCE = Tunable(rates.PAIR)
"""The seconds for a distance from which looking it up first pays."""

_UNKNOWN = -1.0


def memoized_searches(space: Space, need: Need, option: str | Index, run: Run) -> ExpandingSearch:
    """The searches of a hierarchy, over a memo of the space if that saves time."""
    searches = ExpandingSearch(space, need, option, run)
    is_cheap_to_measure = space.tiles  # Such a space measures whole rectangles of pairs at once.
    fits_in_memory = space.n**2 <= 2 * budget(space.n)
    if is_cheap_to_measure or not fits_in_memory:
        return searches
    index = searches.last.plan
    if index.exhaustive:
        # Every pair would be measured anyway, and a full matrix has a quicker index of its own.
        memo = DistanceMemo(space)
        memo.fill(need.eps, run)
        return ExpandingSearch(memo, need, "auto", run)
    # The memo needs whole distances, so it would waste a metric's early exit at a cutoff.
    if index.needs_triangle and not space.uses_cutoff and space.cost > COSTLY_DISTANCE():
        return ExpandingSearch(DistanceMemo(space), need, option, run)
    return searches


class DistanceMemo(Space):
    """Another space, each of whose pairs is measured when it is first asked for."""

    tiles = False

    def __init__(self, space: Space) -> None:
        super().__init__(space.n)
        self.triangle = space.triangle
        self.opaque = space.opaque
        self.threads = space.threads
        self.cost = space.cost
        self._source = space
        self._rows = np.arange(space.n)  # The source's row for each of this space.
        self._known = np.full(space.n**2, _UNKNOWN)  # The matrix, flattened.
        self._dense: DenseSpace | None = None  # `fill` sets this.

    def fill(self, eps: float, run: Run) -> None:
        """Measure all pairs now, exactly up to eps. The memo is then a precomputed matrix."""
        self._source.spot_check(eps)
        matrix = self._known.reshape(self.n, self.n)
        np.fill_diagonal(matrix, 0)
        for batch in batches(self._rows):
            rows = self._rows[batch]  # Row i is paired with the i rows before it.
            p = np.repeat(rows, rows)
            q = ranges(np.zeros_like(rows), rows)
            distance = measured(self._source, p, q, run, eps)
            # A pair that has no distance gives NaN, and counts as infinitely far.
            matrix[p, q] = matrix[q, p] = np.fmin(distance, np.inf)
        self._dense = dense = DenseSpace(matrix)
        self.triangle = False  # Distances past eps may be too long or too short.
        self.opaque = dense.opaque
        self.threads = dense.threads
        self.tiles = dense.tiles
        self.cost = dense.cost

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        n = self._source.n
        p, q = self._rows[p], self._rows[q]
        cells = np.minimum(p, q) * n + np.maximum(p, q)
        if self._dense is None:
            new = np.sort(cells[self._known[cells] == _UNKNOWN])
            new = new[run_starts(new)]
            self._known[new] = self._source.distances(*np.divmod(new, n))
        return self._known[cells]

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self._dense is None:
            return super().within(rows, others, eps)
        return self._dense.within(rows, others, eps)

    def keep(self, rows: Rows) -> None:
        self._rows = self._rows[rows]
        if self._dense is not None:
            self._dense = self._dense.take(rows)

    def view(self, kind: type[V]) -> V | None:
        """Once it is filled, the memo shows itself as a `DenseSpace`, so that "matrix" serves."""
        return super().view(kind) if self._dense is None else self._dense.view(kind)

    def show(self, row: int) -> str:
        return self._source.show(self._rows[row])

    def spot_check(self, eps: float) -> None:
        if self._dense is None:  # `fill` has done it already.
            self._source.spot_check(eps)

    def confirm(self, pairs: Pairs, eps: float) -> None:
        """Let the source test the pairs that a search has accepted for symmetry."""
        self._source.confirm(pairs.renumbered(self._rows), eps)
