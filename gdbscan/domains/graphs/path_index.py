"""The index for shortest paths: the graph itself, searched from each node as far as needed."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, run_starts
from gdbscan.domains.graphs import dijkstra
from gdbscan.domains.graphs.paths import PathSpace
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Answers, Cores, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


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

    def nearest(self, rows: Rows, k: int, eps: float, ties: bool = True) -> Iterator[Pairs]:
        for found in self.space.balls(self.space.nodes[rows], eps, self._is_row, k, ties):
            pairs = self.space.as_rows(found)
            yield pairs.nearest(k) if self.space.margin else pairs

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats:
        search = functools.partial(self.nearest, k=k, eps=eps, ties=False)
        return kth_distances(run.stream(search, np.arange(self.n), threads=True), k, self.n)

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        space, is_core = self.space, core < np.inf
        if not space.whole:
            return None
        # A path ties with one of its halves if the other is lost in its rounding.
        longest = core.max(initial=0, where=is_core)
        longest += space.edges[2].max(initial=0) * (1 + np.count_nonzero(~is_core))
        options = float(eps), core, space.rounding * min(longest, eps) if ties else -1.0

        def search(rows: Rows) -> Iterator[Pairs]:
            found = dijkstra.rounds(dijkstra.skeleton, len(rows), space.edges, rows, *options)
            return map(Pairs._make, found)

        return run.stream(search, np.flatnonzero(is_core), threads=True)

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
        self._kept: list[Pairs] | None = []

    def cores(self) -> Mask:
        is_core, room = np.zeros(len(self.rows), bool), budget(len(self.rows))
        if self.core.is_out_of_reach:
            return is_core
        for pairs in self._light_balls(is_core):
            room -= pairs.size
            if self._kept is not None and room >= 0:
                self._kept.append(pairs)
            else:
                self._kept = None
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if not is_core.any():
            return self.rows
        owner, away = self.rows.copy(), np.where(is_core, 0, np.nan)
        for pairs in self._touching(is_core):
            nearest = pairs.where(run_starts(pairs.p))
            owner[nearest.p], away[nearest.p] = nearest.q, nearest.distance
        sure, possible = (self._eps * (1 + way * self._space.rounding) for way in (-1, 1))
        options = owner, away, sure, possible, self.clusters.parent, self.clusters.size
        found = dijkstra.rounds(dijkstra.link_cells, len(owner), self._space.edges, *options)
        p, q = map(np.concatenate, zip(*found, strict=True))

        # Where rounding could matter, the cores nearby are asked for their whole balls.
        apart = self.clusters.roots(owner[p]) != self.clusters.roots(owner[q])
        nearby = np.zeros_like(is_core)
        for pairs in self._balls(np.unique(p[apart]), possible):
            nearby[pairs.q] = True
        for pairs in self._balls(np.flatnonzero(nearby & is_core), self._eps):
            self.clusters.link(pairs.p, pairs.q, is_core)
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        for pairs in self._touching(is_core):
            yield Pairs(pairs.p, pairs.q) if self._space.margin else pairs

    def _touching(self, is_core: Mask) -> Iterator[Pairs]:
        """The cores in the ball of each other node, nearest first but for rounding."""
        for pairs in self._light_balls(is_core) if self._kept is None else self._kept:
            yield pairs.where(is_core[pairs.q] & ~is_core[pairs.p])

    def _light_balls(self, is_core: Mask) -> Iterator[Pairs]:
        """Mark the cores, and give the balls of all other nodes."""
        space, core, doubtful = self._space, self.core, np.zeros_like(is_core)
        options = self._eps, core.weights, core.threshold, space.rounding, is_core

        def search(rows: Rows) -> Iterator[Any]:
            return dijkstra.rounds(dijkstra.light_balls, len(rows), space.edges, rows, *options)

        for p, q, distance in self.run.stream(search, np.flatnonzero(~is_core), threads=True):
            doubtful[p[distance > self._eps]] = True
            yield Pairs(p, q, distance).where(~doubtful[p])
        for pairs in self._balls(np.flatnonzero(doubtful), self._eps):
            block = pairs.by_row()
            is_core[block.rows] = core.test(block)
            yield pairs

    def _balls(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.run.stream(functools.partial(self._space.balls, eps=eps), rows, threads=True)
