"""A grid in NumPy alone, for inputs that are too small to wait for the compiler.

Cells are as wide as the radius along up to three axes, so neighbours lie in adjacent cells. Once
the rows are sorted by cell, three cells in a line are one run of rows.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Rows, batches, ranges, ranks
from gdbscan.domains.vectors.space import Vectors
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_AXES = 3
_BITS = 20  # of a cell's number on one axis. Points farther out share the outermost cells.


class Cells(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        if not isinstance(space, Vectors) or space.power == 0:
            return "it needs dense rows of numbers under a metric such as 'euclidean' or 'cosine'"
        return None

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, Vectors)
        share = 1 if need.k or need.eps == math.inf else 0.02 if space.d <= _AXES else 0.7
        return 1e-4 + space.n * (5e-7 + share * space.n / 2 * space.cost)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, Vectors)
        search = CellSearch(space, need.eps)
        return search if search.pays else BruteSearch(space)


class CellSearch(BruteSearch):
    """A *place* is a position in the order of the cells. Only whole balls gain from them."""

    threads = False  # its NumPy calls are so short that threads only wait for each other
    space: Vectors

    def __init__(self, space: Vectors, eps: float) -> None:
        super().__init__(space)
        cells = _cells(space, eps)
        strides = 1 << _BITS * np.arange(cells.shape[1])
        keys = cells @ strides
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        steps = itertools.product((-1, 0, 1), repeat=len(strides) - 1)
        self._lines = np.sort([np.dot(step, strides[1:]) for step in steps]).astype(np.intp)
        """What to add to a cell's key for the middle of each run beside it."""

    @property
    def pays(self) -> bool:
        """Whether so few rows share cells that this beats whole tiles."""
        met = self._runs(np.arange(0, self.n, self.n // 30 + 1), self._lines)[1].sum(axis=0).mean()
        in_tile = min(self.space.cost, 4e-9) if self.space.power == 2 else self.space.cost
        return bool(met * (6 + 4 * self.space.d) * 1e-9 < self.n * in_tile)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        places = ranks(self._order)[rows]
        for p, q in self._proposals(places, *self._runs(places, self._lines)):
            yield self.space.close(p, q, eps)

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        starts, sizes = self._runs(turns, self._lines[self._lines >= 0])
        sizes[0], starts[0] = starts[0] + sizes[0] - turns - 1, turns + 1  # only later places
        for p, q in self._proposals(turns, starts, sizes):
            names = joined(self._all)
            apart = np.flatnonzero(names[p] != names[q])
            yield self.space.close(p[apart], q[apart], eps)

    def extended(self, space: Space) -> Search:
        return BruteSearch(self.space).over(space)

    def _runs(self, places: Rows, lines: Rows) -> tuple[Rows, Rows]:
        """For each line and place, the start and size of a run."""
        middles = lines[:, None] + self._keys[places]
        starts = self._keys.searchsorted(middles - 1)
        return starts, self._keys.searchsorted(middles + 2) - starts

    def _proposals(self, places: Rows, starts: Rows, sizes: Rows) -> Iterator[tuple[Rows, Rows]]:
        totals = sizes.sum(axis=0)
        for some in batches(totals, BLOCK // 16):
            others = ranges(starts[:, some].T.ravel(), sizes[:, some].T.ravel())
            yield np.repeat(self._order[places[some]], totals[some]), self._order[others]


@np.errstate(over="ignore", invalid="ignore")
def _cells(space: Vectors, eps: float) -> Rows:
    """Each row's cell along the axes that vary most, from 1 to 2 ** _BITS - 2."""
    some = np.sort(space.points[:: space.n // 64 + 1], axis=0)
    lower, origin, upper = some[len(some) * np.arange(1, 4) // 4]
    axes = np.argsort(lower - upper)[:_AXES]
    side = space.widest_gap(eps) + 2 * space.rounding
    cells = (space.points[:, axes] - origin[axes]) / (side * (1 + 1e-6) + 1e-300)
    if not side < 1e290:  # an offset that overflows may then be a near one
        cells[:] = 0
    return np.clip(cells + 2 ** (_BITS - 1), 1, 2**_BITS - 2).astype(np.intp)
