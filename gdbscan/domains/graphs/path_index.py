"""The index for shortest paths: the graph itself, searched from each node as far as needed."""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.domains.graphs.paths import PathSpace
from gdbscan.engine.additive import Additive
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Answers, Cores, Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.engine.textbook import Textbook
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.spaces.base import Space


class Dijkstra(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        return None if isinstance(space, PathSpace) else "it needs shortest paths in a graph"

    def cost(self, space: Space, need: Need) -> float:
        return 1e-6 * space.n

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _PathSearch(space)


class _PathSearch(Search):
    threads = True
    space: PathSpace

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return map(self.space.as_rows, self.space.balls(self.space.nodes[rows], eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        for found in self.space.balls(self.space.nodes[rows], eps, self._is_row, k):
            pairs = self.space.as_rows(found)
            yield pairs.nearest(k) if self.space.margin else pairs

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        if isinstance(core, Additive) and self.space.whole:
            return _Voronoi(balls, core, run, self.space, eps)
        return None

    @functools.cached_property
    def _is_row(self) -> Rows:
        return np.bincount(self.space.nodes, minlength=self.space.graph.n)


class _Voronoi(Textbook):
    """Answers that never list a core's ball, so their time does not grow with the radius.

    Give each node to its nearest core. An edge between the cells of two cores lies on a path
    between them, which links them if it is short enough. No other link is needed: along any path
    between two neighbouring cores, every edge that changes cells passes this test.
    """

    core: Additive

    def __init__(
        self, balls: Neighborhoods, core: Additive, run: Run, space: PathSpace, eps: float
    ) -> None:
        super().__init__(balls, core, run)
        self._space, self._eps = space, eps

    def cores(self) -> Mask:
        is_core = np.zeros(len(self.rows), bool)
        if self.core.weights.sum(dtype=float) < self.core.threshold * (1 - 1e-9):
            return is_core
        p, _, distance = self._reach(self.rows, self.core.weights, self.core.threshold)
        is_core[p] = True
        doubtful = p[np.asarray(distance) > self._eps]  # the other direction decides
        for block in map(Pairs.by_row, self._balls(doubtful, self._eps)):
            is_core[block.rows] = self.core.test(block)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if not is_core.any():
            return self.rows
        self._owned = self._reach(np.flatnonzero(~is_core), is_core.astype(np.intp), 1)
        owner, away = self.rows.copy(), np.where(is_core, 0, np.nan)
        owner[self._owned.p], away[self._owned.p] = self._owned.q, self._owned.distance
        sure, possible = (self._eps * (1 + way * self._space.rounding) for way in (-1, 1))

        doubts = []
        for edges in self._space.graph.edges(np.flatnonzero(away >= 0)):
            p, q, length = edges.where(edges.p < edges.q)
            path = away[p] + length + away[q]
            self.clusters.link(owner[p[path <= sure]], owner[q[path <= sure]], is_core)
            doubts.append(Pairs(p, q).where((path > sure) & (path <= possible)))

        # Where rounding could matter, the cores nearby are asked for their whole balls.
        p, q, _ = Pairs.concatenate(doubts)
        apart = self.clusters.roots(owner[p]) != self.clusters.roots(owner[q])
        nearby = np.zeros_like(is_core)
        for pairs in self._balls(np.unique(p[apart]), possible):
            nearby[pairs.q] = True
        for pairs in self._balls(np.flatnonzero(nearby & is_core), self._eps):
            self.clusters.link(pairs.p, pairs.q, is_core)
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        return (pairs.where(is_core[pairs.q]) for pairs in self._balls(self._owned.p, self._eps))

    def _reach(self, rows: Rows, weights: Rows, enough: int) -> Pairs:
        search = functools.partial(self._space.reach, eps=self._eps, weights=weights, enough=enough)
        return Pairs.concatenate(self.run.stream(search, rows, threads=True))

    def _balls(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.run.stream(functools.partial(self._space.balls, eps=eps), rows, threads=True)
