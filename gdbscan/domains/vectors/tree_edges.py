"""The lightest edges out of each component, from a k-d tree: one round of Borůvka's algorithm.

An edge weighs the largest of its length and its ends' core distances (McInnes and Healy 2017; the
search is that of March, Ram and Gray 2010). This search takes any core distances, and finds the
ties that OPTICS needs. `tree_forest.py` is quicker where neither is needed.

Invariant: it proposes every lightest edge of a component, and a few heavier ones. It may leave out
a tie that is no longer than an end's core distance, since the lists of nearest neighbours hold it.

The kernel compares *sums*, which are distances before their root is taken, and a *limit* is a
radius in the same terms. A core distance has no exact sum, so two sums bracket it.

A *position* is a point's place in the order of the tree. The points of one leaf, their *home*, walk
the tree together as `tree_walk.py` shows, each in one *lane* of a SIMD vector. A *mask* has a bit
for each lane. Importing this file imports numba.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows
from gdbscan.domains.vectors.lanes import (
    at_most,
    each_lane,
    first_lane,
    inlined,
    lane_floats,
    load,
    node_stack,
    not_equal,
    occupied,
    store,
    without_first,
)
from gdbscan.domains.vectors.limits import LimitTable
from gdbscan.domains.vectors.sums import SUM_MARGIN
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_sums import LaneGeometry, to_box, to_point
from gdbscan.domains.vectors.tree_walk import Labels, TreeWalker, descend, push_children
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import reachability
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

_NO_ROOM = -1


class _CoreDistances(NamedTuple):
    """By position, with `LANES` spare entries: each core distance, and the sums that bracket it."""

    distance: Floats
    sum_below: Floats
    """It rules edges out. It is NaN, which passes no test, if the core distance is infinite."""
    sum_above: Floats
    """A limit may be lowered to it, since it is never too small."""


class _Round(NamedTuple):
    """What the threads share during one round."""

    components: Labels
    cores: _CoreDistances
    limits: Floats
    """By component: no edge that weighs more is wanted. Each thread may lower them."""
    tie_margin: float
    """How far apart two sums with the same distance can be, beyond a relative error."""


class _ProposedEdges(NamedTuple):
    """Where the kernel writes edges. A sum is an edge's plain length, and not its weight."""

    tails: Rows
    heads: Rows
    sums: Floats


class TreeEdges:
    """Finds the edges for one array of core distances, which is by row."""

    def __init__(self, walker: TreeWalker, core: Floats) -> None:
        self.core = core
        self._walker = walker
        self._table = LimitTable(walker.space, core)
        distance = np.append(core[walker.tree.order], np.full(LANES, np.inf))
        below, above = self._table.bracket(distance)
        self._cores = _CoreDistances(distance, np.where(distance < np.inf, below, np.nan), above)

    def minimum_edges(
        self, positions: Rows, components: Labels, bounds: Floats, run: Run
    ) -> Iterator[Pairs]:
        """The lightest edges from these ascending positions, with rows and weights.

        No edge is wanted that weighs more than `bounds[component]`.
        """
        walker, space = self._walker, self._walker.space
        state = _Round(components, self._cores, self._limits(bounds), space.tie_margin)

        def search(positions: Rows) -> Iterator[Pairs]:
            capacity = BLOCK // 8
            while len(positions):
                tails, heads = np.empty((2, capacity), np.intp)
                edges = _ProposedEdges(tails, heads, np.empty(capacity))
                done, steps, size = _propose(walker.tree, walker.geometry, positions, state, edges)
                walker.count(steps)
                if not done:  # The edges of one leaf did not fit.
                    capacity *= 4
                lengths = space.norm.finish(edges.sums[:size])
                yield reachability(Pairs(tails[:size], heads[:size], lengths), self.core)
                positions = positions[done:]

        return run.stream(search, positions, threads=True)

    def _limits(self, bounds: Floats) -> Floats:
        """Each bound as a limit.

        `space.limit` is exact but slow, so it converts only the widest. That caps the limits from
        the table, which are quick but can be as loose as infinity.
        """
        widest = float(bounds.max())
        limits = np.full(len(bounds), self._walker.space.limit(widest))
        narrower = np.flatnonzero(bounds < widest)
        limits[narrower] = np.minimum(limits[narrower], self._table.above(bounds[narrower]))
        return limits


@kernel
@borrowing
def _propose(
    tree: Tree, geometry: LaneGeometry, positions: Rows, state: _Round, edges: _ProposedEdges
) -> tuple[int, int, int]:
    """Write the edges of as many of these ascending positions as fit, leaf by leaf.

    It returns how many positions are done, the steps of their walks, and the number of edges.
    """
    component, core_below = state.components.of_position, state.cores.sum_below
    tails, heads, sums = edges
    stack = node_stack()
    done = size = steps = 0
    while done < len(positions) and steps < geometry.max_steps:
        top = descend(tree, positions[done], stack)
        home = stack[top - 1]
        lanes = 0
        after_home = done
        while after_home < len(positions) and positions[after_home] < tree.stop[home]:
            lanes |= 1 << (positions[after_home] - tree.start[home])
            after_home += 1
        end, walked = _walk(tree, geometry, lanes, stack, top, state, edges, size)
        steps += walked
        if end == _NO_ROOM:
            break
        # Keep the edges that are still within their limits, as rows, with no branch to mispredict.
        for i in range(size, end):
            p, q = tails[i], heads[i]
            least_weight = max(sums[i], core_below[p], core_below[q])
            tails[size], heads[size], sums[size] = tree.order[p], tree.order[q], sums[i]
            size += least_weight <= state.limits[np.uintp(component[p])]
        done = after_home
    return done, steps, size


@inlined
def _walk(
    tree: Tree,
    geometry: LaneGeometry,
    searching: int,
    stack: Rows,
    top: int,
    state: _Round,
    edges: _ProposedEdges,
    end: int,
) -> tuple[int, int]:
    """Walk from the `searching` lanes of the leaf on top of the stack, and write from `end` on.

    Each edge lowers its component's limit. It returns the new end, or `_NO_ROOM`, and the steps.
    """
    component, component_of_node = state.components.of_position, state.components.of_node
    core_distance = state.cores.distance
    core_below, core_above = state.cores.sum_below, state.cores.sum_above
    shared_limits = state.limits
    home = stack[top - 1]
    first = tree.start[home]
    own_components, own_cores = load(component, first), load(core_below, first)
    measured = lane_floats()
    limits = lane_floats()  # A recent limit of each lane's component.
    store(0.0, limits)
    for lane in each_lane(searching):
        limits[lane] = shared_limits[np.uintp(component[first + lane])]

    steps = 0
    while top and searching:
        top -= 1
        node = stack[top]
        near = searching & not_equal(own_components, component_of_node[node])
        near &= at_most(own_cores, load(limits, 0))
        if not near:
            continue
        steps += 1
        near &= at_most(to_box(tree, geometry, home, node), load(limits, 0))
        if near and tree.right[node]:
            top = push_children(tree, node, home, stack, top)
            continue
        for lane in each_lane(near):  # The node is a leaf, whose points start at `others`.
            p, others = first + lane, tree.start[node]
            own = np.uintp(component[p])
            limit = limits[lane] = shared_limits[own]
            hits = occupied(tree, node) & not_equal(load(component, others), component[p])
            hits &= at_most(load(core_below, others), limit)
            if not hits:
                continue
            steps += 1
            sums = to_point(tree, geometry, node, home, lane)
            hits &= at_most(sums, limit)
            if hits and end + LANES > len(edges.sums):
                return _NO_ROOM, steps
            # An edge to a point in p's core ball that is no sparser weighs p's core distance. No
            # edge of p is lighter, and its ties lie in that ball too, so it ends p's search.
            in_core_ball = hits & at_most(sums, core_below[p])
            unbeatable = in_core_ball & at_most(load(core_distance, others), core_distance[p])
            if unbeatable:
                hits = 1 << first_lane(unbeatable)
                searching &= ~(1 << lane)
            store(sums, measured)
            while hits:
                hit = first_lane(hits)
                hits = without_first(hits)
                edges.tails[end], edges.heads[end], edges.sums[end] = p, others + hit, measured[hit]
                end += 1
                last_tie = measured[hit] * (1 + SUM_MARGIN) + state.tie_margin
                most_weight = max(last_tie, core_above[p], core_above[others + hit])
                if most_weight < limit:
                    limit = limits[lane] = shared_limits[own] = most_weight
                    hits &= at_most(sums, limit)
    return end, steps
