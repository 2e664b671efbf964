"""The index "dijkstra", which finds the neighbours of a graph's nodes under shortest paths.

It builds nothing, and searches the graph from each node as far as is needed. A node's *ball* is the
nodes within the radius of it. `_PathSearch` answers the general queries. `_Voronoi` answers
DBSCAN's three questions (which nodes are cores, which cores are linked, and which cores each other
node is near) without listing the ball of any core.

A sum of edge lengths depends a little on its order. The space's `rounding` bounds the relative
error of any sum, and results within it of the radius are measured again. Its `margin` bounds how
the sums from a path's two ends differ. If that is 0, a search from one end gives the distance.

The two kernels work in steps, as `dijkstra.run_kernel` asks: each starts at item `i`, stops after
about `budget` steps, and returns the next item, its steps and its results.
"""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, run_starts
from gdbscan.domains.graphs import dijkstra
from gdbscan.domains.graphs.dijkstra import Limits, PairArrays, Quota, WeightedGraph
from gdbscan.domains.graphs.paths import PathSpace
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.engine.union_find import union
from gdbscan.pairs import PairBuffer, Pairs, kth_distances
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_NEIGHBORS_PER_NODE = 10  # A guess, for the estimate of cost.
_NOTHING_IS_TINY = -1.0  # No length is this short, so a search may prune any path.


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
        # With a margin, a node that nearly ties may prove the nearer one from its other end.
        k_rows = Quota(self._rows_at_node, int(k), ties or self.space.margin > 0)
        for found in self.space.balls(self.space.nodes[rows], eps, k_rows):
            pairs = self.space.as_rows(found)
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
        # The search prunes paths that the forest can do without, but no part of one up to `tiny`.
        tiny = self._lost_in_rounding(core, eps) if ties else _NOTHING_IS_TINY
        limits = Limits(float(eps), core_distances=core, tiny=float(tiny))
        quota = Quota.unreachable(space.n)

        def search(rows: Rows) -> Iterator[Pairs]:
            return (pairs.where(pairs.p != pairs.q) for pairs in space.search(rows, limits, quota))

        return run.stream(search, np.flatnonzero(core < np.inf), threads=True)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        """`_Voronoi` if all nodes are rows and the core test adds up weights, or else None."""
        if isinstance(core, Additive) and self.space.is_whole:
            return _Voronoi(balls, core, run, self.space, eps)
        return None

    def _lost_in_rounding(self, core: Floats, eps: float) -> float:
        """The longest part of a forest's path that may add nothing to its sum.

        Such a path ties with the rest of itself, and so must not be pruned if ties matter.
        """
        is_core = core < np.inf
        longest_edge = self.space.weighted.lengths.max(initial=0)
        # Past the greatest core distance, a path is pruned at its next core.
        longest_path = core.max(initial=0, where=is_core)
        longest_path += longest_edge * (1 + np.count_nonzero(~is_core))
        return float(self.space.rounding * min(longest_path, eps))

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
        self._eps = float(eps)
        self._surely_within = self._eps * (1 - space.rounding)
        self._possibly_within = self._eps * (1 + space.rounding)
        self._non_core_balls = PairBuffer(policy.budget(space.n))

    def cores(self) -> Mask:
        """Which nodes are cores. The other nodes' balls are kept, as far as memory allows."""
        is_core = np.zeros(len(self.rows), bool)
        if not self.core.is_out_of_reach:  # Otherwise even all nodes together weigh too little.
            for pairs in self._mark_cores_and_list_rest(is_core):
                self._non_core_balls.add(pairs)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        """Link the cores of adjacent cells, and return each node's root in `clusters`."""
        if not is_core.any():
            return self.rows
        nearest_core, to_core = self._cells(is_core)
        tails, heads = self._link_adjacent_cells(nearest_core, to_core)
        # Rounding has left these edges in doubt. Both cores of one are in reach of its tail.
        roots = self.clusters.roots
        are_apart = roots(nearest_core[tails]) != roots(nearest_core[heads])
        self._link_cores_around(np.unique(tails[are_apart]), is_core)
        return roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        """Pairs of a node that is no core and a core within eps of it."""
        for pairs in self._cores_in_reach(is_core):
            # With a margin, a sum from one end may not be the distance, so it is left out.
            yield Pairs(pairs.p, pairs.q) if self._space.margin else pairs

    def _cells(self, is_core: Mask) -> tuple[Rows, Floats]:
        """Each node's nearest core and its distance from that, which is NaN if none is in reach."""
        nearest_core = self.rows.copy()
        to_core = np.where(is_core, 0, np.nan)
        for pairs in self._cores_in_reach(is_core):
            nearest = pairs.where(run_starts(pairs.p))
            nearest_core[nearest.p] = nearest.q
            to_core[nearest.p] = nearest.distance
        return nearest_core, to_core

    def _link_adjacent_cells(self, nearest_core: Rows, to_core: Floats) -> tuple[Rows, Rows]:
        """Link the cores across each edge, and return the edges that rounding leaves in doubt."""
        blocks = dijkstra.run_kernel(
            _link_cells,
            len(self.rows),
            self._space.weighted,
            nearest_core,
            to_core,
            self._surely_within,
            self._possibly_within,
            self.clusters.parent,
            self.clusters.size,
        )
        p, q = zip(*blocks, strict=True)
        return np.concatenate(p), np.concatenate(q)

    def _link_cores_around(self, nodes: Rows, is_core: Mask) -> None:
        """Link each core near these nodes with all cores in its ball, by exact distances."""
        is_nearby = np.zeros_like(is_core)
        for pairs in self._balls(nodes, self._possibly_within):
            is_nearby[pairs.q] = True
        for pairs in self._balls(np.flatnonzero(is_nearby & is_core), self._eps):
            self.clusters.link(pairs.p, pairs.q, is_core)

    def _cores_in_reach(self, is_core: Mask) -> Iterator[Pairs]:
        """The cores in the ball of each other node, nearest first but for rounding."""
        kept = self._non_core_balls
        # A second search marks nothing, since `is_core` is complete by now.
        balls = self._mark_cores_and_list_rest(is_core) if kept.overflowed else kept.blocks
        return (pairs.where(is_core[pairs.q] & ~is_core[pairs.p]) for pairs in balls)

    def _mark_cores_and_list_rest(self, is_core: Mask) -> Iterator[Pairs]:
        """Search from each node not yet marked in `is_core`. Mark it, or else yield its ball.

        The marks are complete once all blocks have been read. A few blocks may also hold the balls
        of cores, which `_cores_in_reach` drops.
        """
        limits = Limits(self._possibly_within)
        quota = Quota(self.core.weights, int(self.core.threshold), with_ties=False)
        arguments = limits, quota, self._eps, self._surely_within, is_core

        def search(rows: Rows) -> Iterator[PairArrays]:
            return dijkstra.run_kernel(
                _mark_cores, len(rows), self._space.weighted, rows, *arguments
            )

        # A ball with a distance just past eps is left out at first, and measured exactly below.
        in_doubt = np.zeros_like(is_core)
        for p, q, distance in self.run.stream(search, np.flatnonzero(~is_core), threads=True):
            in_doubt[p[distance > self._eps]] = True
            yield Pairs(p, q, distance).where(~in_doubt[p])
        yield from self._mark_by_exact_balls(np.flatnonzero(in_doubt), is_core)

    def _mark_by_exact_balls(self, nodes: Rows, is_core: Mask) -> Iterator[Pairs]:
        """Mark the cores among these nodes by exact distances, and yield the balls of all."""
        for pairs in self._balls(nodes, self._eps):
            block = pairs.by_row()
            is_core[block.rows] = self.core.test(block)
            yield pairs

    def _balls(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.run.stream(functools.partial(self._space.balls, eps=eps), rows, threads=True)


@kernel
def _mark_cores(
    i: int,
    budget: int,
    graph: WeightedGraph,
    sources: Rows,
    limits: Limits,
    quota: Quota,
    eps: float,
    surely_within: float,
    is_core: Mask,
) -> tuple[int, int, PairArrays]:
    """Mark the sources that meet the quota within eps, and return the others' balls.

    Distances are summed from the source only. Threads share `is_core`, since a mark that comes late
    costs only time.
    """
    tree = dijkstra.new_tree(graph)
    p, q, distance = dijkstra.new_pairs(budget + len(is_core))
    size = steps = 0
    while i < len(sources) and steps < budget:
        source = sources[i]
        i += 1
        if is_core[source]:
            continue
        count, work, has_enough = dijkstra.search(tree, graph, source, limits, quota)
        steps += work
        core_distance = tree.distance[count - 1]
        if has_enough and core_distance <= eps:
            is_core[source] = True
            # A node close by reaches the same weight through the source, so it is a core too.
            for s in range(count):
                if tree.distance[s] + core_distance > surely_within:
                    break
                is_core[tree.node[s]] = True
        else:
            for s in range(count):
                p[size], q[size], distance[size] = source, tree.node[s], tree.distance[s]
                size += 1
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def _link_cells(
    i: int,
    budget: int,
    graph: WeightedGraph,
    nearest_core: Rows,
    to_core: Floats,
    surely_within: float,
    possibly_within: float,
    parent: Rows,
    size: Rows,
) -> tuple[int, int, tuple[Rows, Rows]]:
    """Link the nearest cores of each edge's ends if the path between them is surely short enough.

    `parent` and `size` are the arrays of the union-find. The result is the edges whose path is only
    possibly short enough.
    """
    indptr, heads, lengths = graph
    p, q, _ = dijkstra.new_pairs(budget + len(nearest_core))
    doubtful = steps = 0
    while i < len(nearest_core) and steps < budget:
        for e in range(indptr[i], indptr[i + 1]):
            path = to_core[i] + lengths[e] + to_core[heads[e]]
            if i < heads[e] and path <= surely_within:
                union(parent, size, nearest_core[i], nearest_core[heads[e]])
            elif i < heads[e] and path <= possibly_within:
                p[doubtful], q[doubtful] = i, heads[e]
                doubtful += 1
        steps += indptr[i + 1] - indptr[i]
        i += 1
    return i, steps, (p[:doubtful].copy(), q[:doubtful].copy())
