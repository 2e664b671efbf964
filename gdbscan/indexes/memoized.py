"""A cache of distances, since a hierarchy meets a pair several times and should measure it once.

The cache, or memo, is a square matrix. So it is used only for a costly metric, and only where the
matrix fits the memory budget for pairs: among a thousand objects or so.
"""

from typing import TypeVar

import numpy as np

from gdbscan.arrays import Floats, Rows, batches, ranges, run_starts
from gdbscan.indexes.brute import measured
from gdbscan.indexes.expanding import ExpandingSearch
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
    index = searches.widest_choice.plan
    if index.exhaustive:
        # Every pair would be measured anyway, and a full matrix has a quicker index of its own.
        return ExpandingSearch(_FullMemo(space, need.eps, run), need, "auto", run)
    # The memo needs whole distances, so it would waste a metric's early exit at a cutoff.
    if index.needs_triangle and not space.uses_cutoff and space.cost > COSTLY_DISTANCE():
        return ExpandingSearch(_Memo(space), need, option, run)
    return searches


class _Memo(Space):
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
        self._known = np.full(space.n**2, _UNKNOWN)  # The source's matrix, flattened.

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        cells = self._cells(p, q)
        new = np.sort(cells[self._known[cells] == _UNKNOWN])
        new = new[run_starts(new)]
        self._known[new] = self._source.distances(*np.divmod(new, self._source.n))
        return self._known[cells]

    def keep(self, rows: Rows) -> None:
        """Drop all other rows. `take` calls this on a copy, which shares the known distances."""
        self._rows = self._rows[rows]

    def show(self, row: int) -> str:
        return self._source.show(self._rows[row])

    def spot_check(self, eps: float) -> None:
        self._source.spot_check(eps)

    def confirm(self, pairs: Pairs, eps: float) -> None:
        """Let the source test the pairs that a search has accepted for symmetry."""
        self._source.confirm(pairs.renumbered(self._rows), eps)

    def _cells(self, p: Rows, q: Rows) -> Rows:
        """The place of each pair in `_known`, above the diagonal."""
        p, q = self._rows[p], self._rows[q]
        return np.minimum(p, q) * self._source.n + np.maximum(p, q)


class _FullMemo(_Memo):
    """A memo that measures all pairs at once, exactly up to eps, and so is a precomputed matrix."""

    def __init__(self, space: Space, eps: float, run: Run) -> None:
        super().__init__(space)
        space.spot_check(eps)
        matrix = self._known.reshape(self.n, self.n)
        np.fill_diagonal(matrix, 0)
        for batch in batches(self._rows):
            rows = self._rows[batch]  # Row i is paired with the i rows before it.
            p = np.repeat(rows, rows)
            q = ranges(np.zeros_like(rows), rows)
            distance = measured(space, p, q, run, eps)
            # A pair that has no distance gives NaN, and counts as infinitely far.
            matrix[p, q] = matrix[q, p] = np.fmin(distance, np.inf)
        self._dense = DenseSpace(matrix)
        self.triangle = False  # Distances past eps may be too long or too short.
        self.opaque = self._dense.opaque
        self.threads = self._dense.threads
        self.tiles = self._dense.tiles
        self.cost = self._dense.cost

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        return self._known[self._cells(p, q)]

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        return self._dense.within(rows, others, eps)

    def keep(self, rows: Rows) -> None:
        super().keep(rows)
        self._dense = self._dense.take(rows)

    def view(self, kind: type[V]) -> V | None:
        """It shows itself as a `DenseSpace`, so that the index "matrix" serves."""
        return self._dense.view(kind)

    def spot_check(self, eps: float) -> None:
        """The source was checked before it was measured."""
