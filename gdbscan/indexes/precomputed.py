"""Indexes for `metric="precomputed"`. A matrix of distances is its own index.

A sparse matrix lists its pairs already. A dense one is scanned in whole rows: its entries propose
pairs, and the space decides, since rounding may make the two directions differ.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows
from gdbscan.engine.stored import Stored
from gdbscan.indexes.brute import Brute, BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import DenseSpace, SparseSpace


class Entries(Index):
    """The index "entries", for a sparse matrix."""

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(SparseSpace) else "it needs a sparse precomputed matrix"

    def cost(self, space: Space, need: Need) -> float:
        return space.n * rates.RANDOM_ACCESS

    def build(self, space: Space, need: Need, run: Run) -> Search:
        sparse = space.view(SparseSpace)
        assert sparse is not None
        return EntrySearch(space, sparse.entries, need.eps)


class EntrySearch(Search):
    """A search among pairs that are listed already, each once and with its distance."""

    threads = True

    def __init__(self, space: Space, entries: Pairs, eps: float) -> None:
        super().__init__(space)
        self._stored = Stored(space.n, entries.within(eps))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (pairs.within(eps) for pairs in self._stored.neighbors(rows))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return (pairs.within(eps) for pairs in self._stored.pairs(positions, joined))


class Matrix(Brute):
    """The index "matrix", for a dense matrix."""

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(DenseSpace) else "it needs a dense precomputed matrix"

    def cost(self, space: Space, need: Need) -> float:
        return super().cost(space, need) / 2  # Whole rows are read faster than tiles.

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _MatrixSearch(space)


class _MatrixSearch(BruteSearch):
    """A scan of strips: a few rows of the matrix, with all their columns."""

    @property
    def _dense(self) -> DenseSpace:
        dense = self.space.view(DenseSpace)
        assert dense is not None
        return dense

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for some, strip in self._strips(rows):
            yield self._close(some, strip, np.full(len(some), eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        k = min(k, self.n)
        for some, strip in self._strips(rows):
            kth = np.partition(strip, k - 1)[:, k - 1].astype(float)
            yield self._close(some, strip, kth.clip(0, eps)).nearest(k)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees.

        An edge weighs the largest of its distance and its two core distances. Each row's lightest
        entry first lowers `forest.bounds` for its tree, and only entries near that bound are
        measured.
        """

        def search(chunk: Rows) -> Iterator[Pairs]:
            for some, strip in self._strips(chunk):
                weights = np.maximum(strip, forest.core)
                np.putmask(weights, forest.components[some, None] == forest.components, np.inf)
                least = np.maximum(weights.min(axis=1), forest.core[some])
                np.minimum.at(forest.bounds, forest.components[some], least)
                radii = np.where(least < np.inf, forest.radii(some), -np.inf)
                yield forest.best_edges(self._close(some, weights, radii))

        return run.stream(search, rows, threads=True)

    def _strips(self, rows: Rows) -> Iterator[tuple[Rows, Array]]:
        height = max(1, BLOCK // 2 // self.n)
        for top in range(0, len(rows), height):
            some = rows[top : top + height]
            yield some, self._dense.strip(some)[:, : self.n]

    def _close(self, rows: Rows, strip: Array, radii: Floats) -> Pairs:
        """The pairs within each row's radius, of those whose entries are about that small."""
        proposed = np.flatnonzero(strip <= self._dense.widened(radii)[:, None])
        i, q = np.divmod(proposed, self.n)
        return Pairs(rows[i], q, self.space.distances(rows[i], q)).within(radii[i])
