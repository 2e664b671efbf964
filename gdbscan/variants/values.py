"""The distinct values of a space, and their nearest neighbours.

Equal objects have equal surroundings, so each value is searched once, and counts for its rows.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Groups, Rows, first_equal, run_starts
from gdbscan.data import Data
from gdbscan.domains.vectors.grid import sort_by_cell
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import build_tree
from gdbscan.engine.additive import Additive
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run

_LARGE = 10_000  # pairs: a block that is not worth copying to join it to others
_GRID_AXES = 4


class Values:
    """`space` has a row for each value, in the order of their first rows.

    Where a space cannot tell equal objects, the values are those of `data`, or else all rows.
    """

    def __init__(self, space: Space, data: Data | None = None) -> None:
        rows = np.arange(space.n)
        first = space.twins(rows) if space.n else rows
        if first is None:
            first = rows if data is None else first_equal(data.hashables())
        self.of_row = (np.cumsum(first == rows) - 1)[first]
        self.rows = Groups(self.of_row)
        self.n, self.counts = len(self.rows), self.rows.sizes
        self.space = space if self.n == space.n else space.take(np.flatnonzero(first == rows))


class Nearest:
    """Around each row, the smallest ball whose weight is `enough`, or all that it can reach."""

    def __init__(self, space: Space, enough: Additive, index: str | Index, run: Run) -> None:
        self._space, self._enough, self._run = space, enough, run
        # Any k rows weigh enough if the k lightest do.
        reached = np.flatnonzero(np.cumsum(np.sort(enough.weights)) >= enough.threshold)
        self.k = int(reached[0]) + 1 if len(reached) else space.n
        self._by_count = bool((enough.weights == 1).all())
        if space.n:
            self._searches = ExpandingSearch(space, Need(math.inf, self.k), index, run)

    def __iter__(self) -> Iterator[Pairs]:
        """Every row's ball, whole in one block."""
        if self._space.n:
            rows = search_order(self._space, self._run)
            lists = self._searches.nearest(rows, self.k)
            for are_small, some in itertools.groupby(lists, lambda pairs: pairs.size < _LARGE):
                yield from map(self._trimmed, (coalesced if are_small else iter)(some))

    def of(self, row: int) -> Rows:
        lists = self._searches.widest.nearest(np.array([row]), self.k, math.inf)
        return self._trimmed(Pairs.concatenate(lists)).q

    def _trimmed(self, pairs: Pairs) -> Pairs:
        if self._by_count:
            return pairs
        is_long = np.full(self._space.n, self.k != self._enough.threshold)
        is_long[pairs.p[self._enough.weights[pairs.q] != 1]] = True
        long = pairs.where(is_long[pairs.p])
        long = long.where(np.lexsort((np.asarray(long.distance), long.p)))
        weights, starts = self._enough.weights[long.q], run_starts(long.p)
        totals = np.cumsum(weights)  # may wrap, but not before a row has enough
        totals -= np.repeat((totals - weights)[starts], np.diff(starts, append=long.size))
        reached = long.where(totals >= self._enough.threshold)
        radii = np.full(self._space.n, np.inf)
        np.minimum.at(radii, reached.p, np.asarray(reached.distance))
        return pairs.within(radii[pairs.p])


def search_order(space: Space, run: Run) -> Rows:
    """All rows, near ones together if that is cheap to arrange: they then share their search."""
    if isinstance(space, Vectors) and not is_small(space.n):
        few = space.d <= _GRID_AXES
        return sort_by_cell(space.points, run)[0] if few else build_tree(space.points, run).order
    return np.arange(space.n)


def check_enough_rows(k: int, needed: int, n: float) -> None:
    if 0 < n < needed:
        raise ValueError(f"k={k} needs {needed} objects, but only {n:g} count here. Lower k.")
