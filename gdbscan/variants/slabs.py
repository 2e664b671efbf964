"""The search of COPAC and ERiC, whose neighbours may be any distance apart.

A point's neighbours have as many dimensions as it has, and lie in a thin slab across its weakest
axis. One matrix product tests a tile of pairs for that. It only proposes: the models decide.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Groups, Rows
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Joined
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.spaces.base import Space
from gdbscan.variants.pca import Subspaces

_HEIGHT, _WIDTH = 32, 4096  # a tile stays in the processor's cache


class Slabs(Index):
    """For subspaces whose distance is at least the offset of each point from the other."""

    def cost(self, space: Space, need: Need) -> float:
        return 1e-9 * space.n**2

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, Subspaces)
        return _SlabSearch(space)


class _SlabSearch(Search):
    """A *place* is an index into the rows as they are sorted by dimensionality."""

    threads = True
    space: Subspaces

    def __init__(self, space: Subspaces) -> None:
        super().__init__(space)
        self._by_dim = Groups(space.dims, space.d + 1)
        self._rows = self._by_dim.rows
        points = space.points[self._rows] - np.median(space.points, axis=0)
        normals = space.axes[self._rows, -1]
        # With these extra columns, a plane times a point is the point's height above the plane.
        self._planes = np.column_stack([normals, -np.einsum("ij,ij->i", normals, points)])
        self._points = np.column_stack([points, np.ones(self.n)])
        self._rounding = abs(points).sum(axis=1) * (space.d + 8) * 2.0**-50

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for dim in np.unique(self.space.dims[rows]).tolist():
            own = rows[self.space.dims[rows] == dim]
            start, stop = self._by_dim.starts[dim : dim + 2]
            if dim == self.space.d:
                yield Pairs(own, own, np.zeros(len(own)))
                continue
            places = start + self._by_dim[dim].searchsorted(own)
            height = max(1, min(_HEIGHT, 4 * BLOCK // (stop - start)))
            for top in range(0, len(places), height):
                tiles = self._proposed(places[top : top + height], start, stop, eps)
                yield Pairs.concatenate(self._decided(p, q, eps) for p, q in tiles)

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        # A turn is a place, and looks ahead.
        dims = self.space.dims[self._rows[turns]]
        for dim in np.unique(dims[dims < self.space.d]).tolist():
            places, stop = turns[dims == dim], self._by_dim.starts[dim + 1]
            for top in range(0, len(places), _HEIGHT):
                some, names = places[top : top + _HEIGHT], joined(self._rows[places[top] : stop])
                tiles = self._proposed(some, some[0], stop, eps, names.astype(np.int32))
                for p, q in tiles:
                    yield self._decided(p[p < q], q[p < q], eps)

    def _proposed(
        self, places: Rows, start: int, stop: int, eps: float, names: Rows | None = None
    ) -> Iterator[tuple[Rows, Rows]]:
        """The places from `start` to `stop` in the slabs of these, but for those of equal name."""
        for left in range(start, stop, _WIDTH):
            others = slice(left, min(left + _WIDTH, stop))
            rounding = self._rounding[places].max() + self._rounding[others].max()
            reach = eps * (1 + 1e-9) + rounding + 1e-150  # squares of less underflow
            heights = self._planes[places] @ self._points[others].T
            near = np.abs(heights, out=heights) <= reach
            if names is not None:
                near &= names[places - start, None] != names[left - start : others.stop - start]
            heights = np.matmul(self._points[places], self._planes[others].T, out=heights)
            near &= np.abs(heights, out=heights) <= reach
            i, j = np.divmod(np.flatnonzero(near), near.shape[1])
            yield places[i], left + j

    def _decided(self, p: Rows, q: Rows, eps: float) -> Pairs:
        return self.space.close(self._rows[p], self._rows[q], eps)
