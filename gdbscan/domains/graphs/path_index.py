"""The index "dijkstra", which finds the neighbours of a graph's nodes under shortest paths.

It builds nothing, and searches the graph from each node as far as is needed. `_PathSearch` answers
the general queries. `_Voronoi` answers DBSCAN's three questions (which nodes are cores, which cores
are linked, and which cores each other node is near) without listing the neighbours of any core.

A sum of edge lengths depends a little on its order. The space's `rounding` and `margin` bound that
error, and results within it of the radius are measured again.
"""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, run_starts
from gdbscan.domains.graphs import dijkstra
from gdbscan.domains.graphs.paths import PathSpace
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import PairBuffer, Pairs, kth_distances
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.run import Run

_NEIGHBORS_PER_NODE = 10  # A guess, for the estimate of cost.


class Dijkstra(Index):
    """Bounded searches in the graph. There is nothing to build."""

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(PathSpace) else "it needs shortest paths in a graph"

    def cost(self, space: Space, need: Need) -> float:
        return space.n * _NEIGHBORS_PER_NODE * rates.PAIR

    def build(self, space: Space, need: Need, run: Run) -> Search:
        paths = space.view(PathSpace)
        assert paths is not None
        return _PathSearch(paths)


class _PathSearch(Search):
    """Searches in the graph. `space.nodes` turns rows into nodes, and `as_rows` turns them back."""

    threads = True  # Several threads may search at once.
    space: PathSpace

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return map(self.space.as_rows, self.space.balls(self.space.nodes[rows], eps))

    def nearest(self, rows: Rows, k: int, eps: float, ties: bool = True) -> Iterator[Pairs]:
        for found in self.space.balls(self.space.nodes[rows], eps, self._rows_at_node, k, ties):
            pairs = self.space.as_rows(found)
            # With a margin, the search has also settled nodes that only nearly tie.
            yield pairs.nearest(k) if self.space.margin else pairs

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats:
        """Each row's k-th distance, by searches that need not list the nodes that tie with it."""
        search = functools.partial(self.nearest, k=k, eps=eps, ties=False)
        return kth_distances(run.stream(search, np.arange(self.n), threads=True), k, self.n)

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        """A few pairs that contain a minimum spanning forest under the core distances `core`.

        With `ties`, they must serve every such forest. For a subset of the nodes, the result is
        None, and the caller searches for the edges.
        """
        space = self.space
        if not space.is_whole:
            return None
        is_core = core < np.inf
        # A path ties with one of its halves if the other is so tiny that rounding loses it. What
        # counts as tiny follows from a bound on the longest path that the forest can need.
        tiny = -1.0
        if ties:
            longest_edge = space.weighted.lengths.max(initial=0)
            longest_path = core.max(initial=0, where=is_core)
            longest_path += longest_edge * (1 + np.count_nonzero(~is_core))
            tiny = space.rounding * min(longest_path, eps)

        def search(rows: Rows) -> Iterator[Pairs]:
            found = dijkstra.run_kernel(
                dijkstra.skeleton, len(rows), space.weighted, rows, float(eps), core, tiny
            )
            return map(Pairs._make, found)

        return run.stream(search, np.flatnonzero(is_core), threads=True)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        """`_Voronoi` if all nodes are rows and the core test adds up weights, or else None."""
        if isinstance(core, Additive) and self.space.is_whole:
            return _Voronoi(balls, core, run, self.space, eps)
        return None

    @functools.cached_property
    def _rows_at_node(self) -> Rows:
        """1 for each node that is a row, and else 0. As weights, they make a search count rows."""
        return np.bincount(self.space.nodes, minlength=self.space.graph.n)


class _Voronoi(Textbook):
    """Answers that never list a core's ball, so their time does not grow with the radius.

    The *cell* of a core is the nodes that have it as their nearest core. An edge between two cells
    lies on a path between their cores, which links them if it is within eps. No other link is
    needed: along any path between two neighbouring cores, every edge that changes cells passes
    this test. Mehlhorn (1988) uses the same cells for Steiner trees.

    `Textbook` supplies `rows` (all row numbers), `core` (the core test), `clusters` (the union-find
    of the cores) and `run`. The engine calls `cores`, `links` and `borders` in that order.
    """

    core: Additive

    def __init__(
        self, balls: Neighborhoods, core: Additive, run: Run, space: PathSpace, eps: float
    ) -> None:
        super().__init__(balls, core, run)
        self._space = space
        self._eps = eps
        self._non_core_balls = PairBuffer(policy.budget(space.n))

    def cores(self) -> Mask:
        """Which nodes are cores. The other nodes' balls are kept, as far as memory allows."""
        is_core = np.zeros(len(self.rows), bool)
        if not self.core.is_out_of_reach:  # Otherwise even all nodes together weigh too little.
            for pairs in self._mark_cores(is_core):
                self._non_core_balls.add(pairs)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        """Link the cores of adjacent cells, and return each node's root in `clusters`."""
        if not is_core.any():
            return self.rows
        nearest_core = self.rows.copy()
        to_core = np.where(is_core, 0, np.nan)
        for pairs in self._cores_in_reach(is_core):
            nearest = pairs.where(run_starts(pairs.p))
            nearest_core[nearest.p] = nearest.q
            to_core[nearest.p] = nearest.distance

        surely_within = self._eps * (1 - self._space.rounding)
        possibly_within = self._eps * (1 + self._space.rounding)
        doubtful_edges = dijkstra.run_kernel(
            dijkstra.link_cells,
            len(self.rows),
            self._space.weighted,
            nearest_core,
            to_core,
            surely_within,
            possibly_within,
            self.clusters.parent,
            self.clusters.size,
        )
        p, q = map(np.concatenate, zip(*doubtful_edges, strict=True))

        # Where rounding could matter, the cores nearby are asked for their whole balls.
        apart = self.clusters.roots(nearest_core[p]) != self.clusters.roots(nearest_core[q])
        is_nearby = np.zeros_like(is_core)
        for pairs in self._balls(np.unique(p[apart]), possibly_within):
            is_nearby[pairs.q] = True
        for pairs in self._balls(np.flatnonzero(is_nearby & is_core), self._eps):
            self.clusters.link(pairs.p, pairs.q, is_core)
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        """Pairs of a node that is no core and a core within eps of it."""
        for pairs in self._cores_in_reach(is_core):
            # With a margin, a sum from one end may not be the distance, so it is left out.
            yield Pairs(pairs.p, pairs.q) if self._space.margin else pairs

    def _cores_in_reach(self, is_core: Mask) -> Iterator[Pairs]:
        """The cores in the ball of each other node, nearest first but for rounding."""
        kept = self._non_core_balls
        for pairs in self._mark_cores(is_core) if kept.overflowed else kept.blocks:
            yield pairs.where(is_core[pairs.q] & ~is_core[pairs.p])

    def _mark_cores(self, is_core: Mask) -> Iterator[Pairs]:
        """Mark the cores, and yield the balls of all other nodes."""
        space = self._space
        arguments = self._eps, self.core.weights, self.core.threshold, space.rounding, is_core

        def search(rows: Rows) -> Iterator[dijkstra.PairArrays]:
            return dijkstra.run_kernel(
                dijkstra.mark_cores, len(rows), space.weighted, rows, *arguments
            )

        # A ball with a distance just past eps is left out at first, and measured exactly below.
        in_doubt = np.zeros_like(is_core)
        for p, q, distance in self.run.stream(search, np.flatnonzero(~is_core), threads=True):
            in_doubt[p[distance > self._eps]] = True
            yield Pairs(p, q, distance).where(~in_doubt[p])
        for pairs in self._balls(np.flatnonzero(in_doubt), self._eps):
            block = pairs.by_row()
            is_core[block.rows] = self.core.test(block)
            yield pairs

    def _balls(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.run.stream(functools.partial(self._space.balls, eps=eps), rows, threads=True)
