"""The search of COPAC and ERiC, whose neighbours may be any distance apart.

A point's neighbours have as many dimensions as it has, and lie in a thin slab around its subspace.
The searches only propose those: the models decide.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.variants.pca import Subspaces
from gdbscan.variants.slab_tree import SlabTrees

_HEIGHT = 32


class Slabs(Index):
    """For subspaces whose distance is at least the offset of each point from the other."""

    def cost(self, space: Space, need: Need) -> float:
        return 1e-9 * space.n**2

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, Subspaces)
        return SlabTrees(space, run) if not is_small(space.n) else _SlabTiles(space)


class _SlabTiles(Search):
    """For small inputs: a matrix product measures a tile of pairs along their weakest axes."""

    space: Subspaces

    def __init__(self, space: Subspaces) -> None:
        super().__init__(space)
        points, normals = space.points - np.median(space.points, axis=0), space.axes[:, -1]
        # With these extra columns, a plane times a point is the point's height above the plane.
        self._planes = np.column_stack([normals, -np.einsum("ij,ij->i", normals, points)])
        self._points = np.column_stack([points, np.ones(self.n)])
        self._rounding = abs(points).max() * (space.d + 8) ** 2 * 2.0**-48

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for top in range(0, len(rows), _HEIGHT):
            some = rows[top : top + _HEIGHT]
            others = self._close(some, some[:, None] != np.arange(self.n), eps)
            yield Pairs.concatenate([Pairs(some, some, np.zeros(len(some))), others])

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        rows = np.arange(self.n)
        for top in range(0, len(turns), _HEIGHT):
            some, names = turns[top : top + _HEIGHT], joined(rows)
            yield self._close(some, (some[:, None] < rows) & (names[some, None] != names), eps)

    def _close(self, rows: Rows, wanted: Mask, eps: float) -> Pairs:
        dims, reach = self.space.dims, eps * (1 + 1e-9) + self._rounding + 1e-150  # underflow
        near = wanted & (dims[rows, None] == dims) & (dims < self.space.d)
        near &= abs(self._planes[rows] @ self._points.T) <= reach
        near &= abs(self._points[rows] @ self._planes.T) <= reach
        i, q = np.divmod(np.flatnonzero(near), self.n)
        return self.space.close(rows[i], q, eps)
