"""A dense matrix of distances, scanned in whole rows. Its entries propose; the space decides."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows
from gdbscan.indexes.brute import Brute, BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import DenseSpace


class Matrix(Brute):
    def refusal(self, space: Space, need: Need) -> str | None:
        return None if isinstance(space, DenseSpace) else "it needs a dense precomputed matrix"

    def cost(self, space: Space, need: Need) -> float:
        return super().cost(space, need) / 2

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _MatrixSearch(space)


class _MatrixSearch(BruteSearch):
    space: DenseSpace

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for some, tile in self._strips(rows):
            yield self._close(some, tile, np.full(len(some), eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        k = min(k, self.n)
        for some, tile in self._strips(rows):
            kth = np.partition(tile, k - 1)[:, k - 1].astype(float)
            yield self._close(some, tile, kth.clip(0, eps)).nearest(k)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        def search(rows: Rows) -> Iterator[Pairs]:
            for some, tile in self._strips(rows):
                tile = np.maximum(tile, forest.core)
                np.putmask(tile, forest.components[some, None] == forest.components, np.inf)
                least = np.maximum(tile.min(axis=1), forest.core[some])
                np.minimum.at(forest.bounds, forest.components[some], least)
                radii = np.where(least < np.inf, forest.radii(some), -np.inf)
                yield forest.best_edges(self._close(some, tile, radii))

        return run.stream(search, rows, threads=True)

    def _strips(self, rows: Rows) -> Iterator[tuple[Rows, Array]]:
        height = max(1, BLOCK // 2 // self.n)
        for top in range(0, len(rows), height):
            some = rows[top : top + height]
            yield some, self.space.strip(some)[:, : self.n]

    def _close(self, rows: Rows, tile: Array, radii: Floats) -> Pairs:
        i, q = np.divmod(np.flatnonzero(tile <= self.space.widened(radii)[:, None]), self.n)
        return Pairs(rows[i], q, self.space.distances(rows[i], q)).within(radii[i])
