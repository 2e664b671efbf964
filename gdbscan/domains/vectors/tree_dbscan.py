"""DBSCAN's cores, links and borders from a k-d tree, without listing whole neighbourhoods.

`TreeSearch.answers` hands a `TreeAnswers` to the engine. It adapts the grid algorithm of Gunawan
(2013) to a tree. `tree_cores.py` finds the cores, and `tree_links.py` links them. The borders come
from the neighbours that the search for cores has recorded or, if it kept none, from another walk.

A *position* is a point's place in the order of the tree. A *mask* has a bit for each point of a
leaf, or *lane*. A *sum* is a distance before its root is taken, and the *limit* is the largest sum
within eps. Importing this file imports numba.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.domains.vectors.lanes import (
    at_most,
    each_lane,
    first_lane,
    lane_floats,
    load,
    node_stack,
    not_equal,
    occupied,
    store,
)
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_cores import TreeCores, find_cores, recorded_borders
from gdbscan.domains.vectors.tree_links import (
    NO_CORES,
    LinkedCores,
    link_between_units,
    link_within_units,
    summaries,
)
from gdbscan.domains.vectors.tree_sums import LaneGeometry, to_box, to_point
from gdbscan.domains.vectors.tree_walk import TreeWalker, descend, push_children
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.engine.union_find import find
from gdbscan.pairs import Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

SearchAcross = Callable[[Rows, Floats, Array, Run], Iterator[Pairs]]
"""The neighbours with other labels of some positions, given a limit and a label by position."""

# `_find_touched` gives each non-core a core of the one cluster in its ball, or one of these.
_NO_CLUSTER = -1
_SEVERAL_CLUSTERS = -2


class TreeAnswers(Textbook):
    """Finds the cores, links and borders where the core test is a count or a sum of weights.

    The engine asks once each, in this order: `cores` sets `_cores`, `links` fills in `_linked`, and
    `borders` or `deciding_borders` reads both. Those two fields are by position, so that near
    points are near in memory. The methods take and return rows.
    """

    _cores: TreeCores

    def __init__(
        self,
        walker: TreeWalker,
        search_across: SearchAcross,
        eps: float,
        balls: Neighborhoods,
        core: Cores,
        run: Run,
    ) -> None:
        super().__init__(balls, core, run)
        self._walker = walker
        self._tree = walker.tree
        self._search_across = search_across
        self._limit = walker.space.limit(eps)
        self._n = len(walker.tree.order)
        no_cores = np.zeros_like(walker.tree.start)
        self._linked = LinkedCores(no_cores, np.empty(self._n, np.uint32), self.clusters.parent)
        # The pairs of positions that were linked at a smaller radius, if `widened` made this.
        self._known_links: Pairs | None = None

    def widened(self, eps: float) -> Answers | None:
        """The answers at a larger radius, which start from the cores and links found so far."""
        wider = TreeAnswers(
            self._walker, self._search_across, eps, self.neighborhoods, self.core, self.run
        )
        cores, _, parent = self._linked
        non_roots = np.flatnonzero(parent != self.rows)
        wider._linked.cores[:] = cores
        wider._known_links = Pairs(non_roots, parent[non_roots])
        return wider

    def cores(self) -> Mask:
        assert isinstance(self.core, Additive)
        self._cores = find_cores(self._walker, self._limit, self.core, self._linked.cores, self.run)
        return self._cores.by_row

    def links(self, is_core: Mask) -> Rows:
        if not is_core.any():
            return self.rows
        units, by_position = self._cores.units.nodes, self._cores.by_position
        link_within_units(self._walker, self._limit, units, by_position, self._linked, self.run)
        if self._known_links is not None:  # These come second, as that call overwrites `parent`.
            self.clusters.link(self._known_links.p, self._known_links.q, by_position)
        link_between_units(self._walker, self._limit, units, self._linked, self.run)

        roots = np.empty_like(self.rows)

        def write_roots(positions: slice) -> None:
            _write_roots(
                self._tree.order, self._linked.parent, positions.start, positions.stop, roots
            )

        self.run.map_slices(write_roots, self._n)
        return roots

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._cores.records is None:
            return self._searched_borders(np.flatnonzero(~self._cores.by_position))
        return recorded_borders(self._tree, self._cores.records, self._linked.cores, self.run)

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        """Like `borders`, but one core may stand for all of a point's if they share a cluster."""
        if self._cores.records is not None:
            yield from self.borders(is_core)
            return
        # A short walk settles the points that touch one cluster. Only the others list their cores.
        touched = np.full(self._n, _NO_CLUSTER)
        summary = summaries(self._tree, self._linked, self.run)
        leaves = self._cores.units.leaves  # All non-cores lie in these.
        self._walker.walk_on_threads(
            self.run, _find_touched, leaves, self._limit, self._linked, summary, touched
        )
        decided = np.flatnonzero(touched >= 0)
        yield Pairs(decided, touched[decided]).renumbered(self._tree.order)
        yield from self._searched_borders(np.flatnonzero(touched == _SEVERAL_CLUSTERS))

    def _searched_borders(self, positions: Rows) -> Iterator[Pairs]:
        """The pairs of these non-cores with cores."""
        if len(positions):
            limits = np.broadcast_to(self._limit, self._n)
            # With the core flags as labels, a non-core's neighbours with another label are cores.
            yield from self._search_across(positions, limits, self._cores.by_position, self.run)


@kernel
@borrowing
def _write_roots(order: Rows, parent: Rows, first: int, stop: int, roots: Rows) -> None:
    """For the positions from `first` up to `stop`, write each root into `roots`, by row."""
    for position in range(first, stop):
        roots[np.uintp(order[position])] = find(parent, position)


@kernel
@borrowing
def _find_touched(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    limit: float,
    linked: LinkedCores,
    summary: Rows,
    touched: Rows,
) -> tuple[int, int]:
    """Fill in `touched` for the non-cores of some of these leaves. Return how many, and the steps.

    The non-cores of one leaf, their `home`, walk together as `tree_walk.py` shows. Once a lane has
    met a cluster, it skips each node whose cores are all in it, which `summary[node]` then names.
    So the walk is short however many cores lie in the ball.
    """
    cores, pieces, parent = linked
    stack = node_stack()
    met = lane_floats()  # The root of the cluster that each lane has met, or NaN.
    done = steps = 0
    while done < len(leaves) and steps < geometry.max_steps:
        home = leaves[done]
        done += 1
        searching = occupied(tree, home) ^ cores[home]
        store(np.nan, met)
        top = descend(tree, tree.start[home], stack)
        while top and searching:
            top -= 1
            steps += 1
            node = stack[top]
            near = searching & not_equal(load(met, 0), float(summary[node]))
            if not near or summary[node] == NO_CORES:
                continue
            near &= at_most(to_box(tree, geometry, home, node), limit)
            if near and tree.right[node]:
                top = push_children(tree, node, home, stack, top)
                continue
            for lane in each_lane(near):  # The node is a leaf.
                steps += 1
                position = tree.start[home] + lane
                hits = cores[node] & at_most(to_point(tree, geometry, node, home, lane), limit)
                while hits:
                    core = tree.start[node] + first_lane(hits)
                    hits &= ~np.intp(pieces[core])  # These cores are all linked to that one.
                    root = find(parent, core)
                    if touched[position] == _NO_CLUSTER:
                        touched[position] = core
                        met[lane] = root
                    elif root != met[lane]:
                        touched[position] = _SEVERAL_CLUSTERS
                        searching ^= 1 << lane
                        break
    return done, steps
