"""A grid in NumPy alone, for inputs that are too small to wait for the compiler.

This is the cell method of Bentley, Stanat and Williams (1977). Invariant: cells are at least as
wide as the radius along up to three axes, so neighbours lie in adjacent cells. Once the rows are
sorted by cell, three cells in a line are one *run* of rows.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Rows, batches, ranges, ranks
from gdbscan.domains.vectors.space import NEEDS_DENSE_ROWS, NEEDS_OPEN_SPACE, Vectors, dense_rows
from gdbscan.domains.vectors.sums import UNDERFLOW_MARGIN
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

_AXES = 3
_BITS = 20  # Of a cell's number on one axis. Points farther out share the outermost cells.
_SIDE_MARGIN = 1e-6  # It covers the rounding of a cell's number.
_MAX_SIDE = 1e290  # With larger cells, an offset that overflows may be that of a neighbour.


class Cells(Index):
    """The grid, or brute force where too many rows turn out to share cells."""

    def refusal(self, space: Space, need: Need) -> str | None:
        vectors = space.view(Vectors)
        if vectors is None or vectors.power == 0:
            return NEEDS_DENSE_ROWS
        return NEEDS_OPEN_SPACE if vectors.is_periodic else None

    def cost(self, space: Space, need: Need) -> float:
        if need.k or need.eps == math.inf:
            share_measured = 1.0
        elif dense_rows(space).d <= _AXES:
            share_measured = 0.02
        else:
            share_measured = 0.7
        sorting = 100 * rates.PYTHON_CALL + space.n * 500 * rates.OPERATION
        return sorting + share_measured * space.n**2 / 2 * space.cost

    def build(self, space: Space, need: Need, run: Run) -> Search:
        search = CellSearch(dense_rows(space), need.eps)
        return search if search.pays else BruteSearch(space)


class CellSearch(BruteSearch):
    """Balls from the grid. Nearest neighbours gain nothing from it, and come from brute force.

    A *position* is an index into the rows as they are sorted by cell. A cell's *key* packs its
    numbers along the axes, with the first axis in the lowest bits.
    """

    threads = False  # Its NumPy calls are so short that threads only wait for each other.
    space: Vectors

    def __init__(self, space: Vectors, eps: float) -> None:
        super().__init__(space)
        cells = _cells(space, eps)
        strides = 1 << (_BITS * np.arange(cells.shape[1]))
        keys = cells @ strides
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        # Added to a cell's key, each of these gives the middle cell of one run around it.
        steps = itertools.product((-1, 0, 1), repeat=len(strides) - 1)
        self._shifts = np.sort([np.dot(step, strides[1:]) for step in steps]).astype(np.intp)

    @property
    def pays(self) -> bool:
        """Whether so few rows share cells that this beats whole tiles."""
        _, sizes = self._runs(np.arange(0, self.n, self.n // 30 + 1), self._shifts)
        candidates = sizes.sum(axis=0).mean()
        per_candidate = (6 + 4 * self.space.d) * rates.OPERATION
        per_pair_of_tile = self.space.cost
        if self.space.power == 2:
            per_pair_of_tile = min(per_pair_of_tile, 4 * rates.OPERATION)
        return bool(candidates * per_candidate < self.n * per_pair_of_tile)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        positions = ranks(self._order)[rows]
        for p, q in self._candidates(positions, *self._runs(positions, self._shifts)):
            yield self.space.close(p, q, eps)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        starts, sizes = self._runs(positions, self._shifts[self._shifts >= 0])
        # The first run is the row's own, of which only the later positions are wanted.
        stops = starts[0] + sizes[0]
        starts[0] = positions + 1
        sizes[0] = stops - starts[0]
        for p, q in self._candidates(positions, starts, sizes):
            labels = joined(np.arange(self.n))
            apart = np.flatnonzero(labels[p] != labels[q])
            yield self.space.close(p[apart], q[apart], eps)

    def extended(self, space: Space) -> Search:
        return BruteSearch(self.space).over(space)

    def _runs(self, positions: Rows, shifts: Rows) -> tuple[Rows, Rows]:
        """For each shift and position, the start and the size of a run."""
        middles = shifts[:, None] + self._keys[positions]
        starts = self._keys.searchsorted(middles - 1)
        return starts, self._keys.searchsorted(middles + 2) - starts

    def _candidates(
        self, positions: Rows, starts: Rows, sizes: Rows
    ) -> Iterator[tuple[Rows, Rows]]:
        """In batches, the row at each position paired with the rows of its runs."""
        totals = sizes.sum(axis=0)
        for some in batches(totals, BLOCK // 16):
            others = ranges(starts[:, some].T.ravel(), sizes[:, some].T.ravel())
            yield np.repeat(self._order[positions[some]], totals[some]), self._order[others]


@np.errstate(over="ignore", invalid="ignore")
def _cells(space: Vectors, eps: float) -> Rows:
    """Each row's cell along the axes that vary most, from 1 to 2 ** _BITS - 2."""
    some = np.sort(space.points[:: space.n // 64 + 1], axis=0)
    lower_quartile, median, upper_quartile = some[len(some) * np.arange(1, 4) // 4]
    axes = np.argsort(lower_quartile - upper_quartile)[:_AXES]
    side = space.widest_gap(eps) + 2 * space.rounding
    cells = (space.points[:, axes] - median[axes]) / (side * (1 + _SIDE_MARGIN) + UNDERFLOW_MARGIN)
    if not side < _MAX_SIDE:
        cells[:] = 0
    return np.clip(cells + 2 ** (_BITS - 1), 1, 2**_BITS - 2).astype(np.intp)
