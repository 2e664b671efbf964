"""HDBSCAN's minimum spanning forest from a k-d tree, by Borůvka's algorithm.

An edge weighs the largest of its length and its ends' core distances. In each round, every
component finds its lightest edge to another, and those edges join the components. `TreeSearch`
calls this where any one minimum forest will do and the core distances came from this tree.
`tree_edges.py` serves all other cases.

All weights here are *sums*, which are distances before their root is taken. The root is monotone,
so a forest that is minimal in sums is minimal in distances too.

Points are named by their *position* in the order of the tree, and a component by its root in a
union-find array. The points of one leaf, their *home*, walk the tree together as `tree_walk.py`
shows, each in one *lane* of a SIMD vector. A *mask* has a bit for each lane.

Invariant: each position that is not a root stores the edge by which it stopped being one, so these
edges are the forest. Importing this file imports numba.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows, offsets
from gdbscan.domains.vectors.lanes import (
    at_most,
    below,
    each_lane,
    first_lane,
    inlined,
    lane_floats,
    larger,
    load,
    node_stack,
    not_equal,
    occupied,
    store,
)
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_links import link_to_lower
from gdbscan.domains.vectors.tree_sums import LaneGeometry, to_box, to_point
from gdbscan.domains.vectors.tree_walk import TreeWalker, descend, label_nodes, push_children
from gdbscan.pairs import Pairs
from gdbscan.runtime.atomics import compare_and_swap
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

_NO_EDGE = -1
_SAMPLE_SIZE = 100  # The largest component is guessed from this many points. Any guess is safe.


class _GrowingForest(NamedTuple):
    """The forest so far, by position. `LANES` further entries let a vector load from any leaf."""

    core: Floats
    """The core distances, as sums."""
    components: Floats
    """The component of each position at the start of the round. SIMD compares them as floats."""
    lower: Floats
    """No edge from this position to another component weighs less."""
    parent: Rows
    """The union-find array."""
    tails: Rows
    """With `heads` and `weights`, the edge that each position stores."""
    heads: Rows
    weights: Floats


class _Candidates(NamedTuple):
    """The edges that one round has found so far. An edge is stored at its *tail*, or near end."""

    bounds: Floats
    """By component: only lighter edges are wanted. A thread may overwrite another's lower bound,
    but that only prunes less. `_offer` decides which edge is the lightest."""
    tail_of_component: Rows
    """The position at which its lightest edge starts, or `_NO_EDGE`."""
    head_of_tail: Rows
    """The far end of the lightest edge that a position has found."""
    weight_of_tail: Floats
    """The weight of that edge."""


def minimum_forest(walker: TreeWalker, core: Floats, eps: float, run: Run) -> Pairs:
    """The forest's edges up to eps, in no order.

    `core` has each position's core distance as a sum, and `LANES` spare entries.
    """
    tree = walker.tree
    n = len(tree.order)
    components, lower, weights, bounds, weight_of_tail = np.empty((5, n + LANES))
    parent, tails, heads, tail_of_component, head_of_tail = np.empty((5, n + LANES), np.intp)
    components[n:] = lower[n:] = 0
    forest = _GrowingForest(core, components, lower, parent, tails, heads, weights)
    candidates = _Candidates(bounds, tail_of_component, head_of_tail, weight_of_tail)
    too_heavy = math.nextafter(walker.space.limit(eps), math.inf)  # The least sum beyond eps.
    tasks = walker.tasks()

    def initialize(leaves: Rows) -> None:
        _join_within_leaves(tree, walker.geometry, leaves, forest, too_heavy)
        positions = slice(tree.start[leaves[0]], tree.stop[leaves[-1]])
        candidates.bounds[positions] = too_heavy
        candidates.tail_of_component[positions] = _NO_EDGE

    def find_candidates() -> None:
        # Given `parent`, this also brings `components` up to date, in place.
        of_node = label_nodes(tree, components, run, parent).of_node
        # Every edge between components has an end outside the largest, which need not search.
        largest = int(statistics.mode(components[: n : n // _SAMPLE_SIZE + 1].tolist()))
        bounds[largest] = -np.inf
        run.map(lambda some: walker.walk(_search, some, forest, of_node, candidates), tasks, rows=n)
        bounds[largest] = too_heavy

    def take(part: slice) -> int:
        return _take_lightest(forest, candidates, too_heavy, part.start, part.stop)

    run.map(initialize, tasks)
    walker.count(n)
    while True:
        find_candidates()
        n_added = sum(run.map_slices(take, n))
        if not n_added:
            return _edges_by_row(walker, forest, run)


def _edges_by_row(walker: TreeWalker, forest: _GrowingForest, run: Run) -> Pairs:
    """The edges that the positions hold, with rows for their ends and distances for their sums."""
    space, tree = walker.space, walker.tree
    n = len(tree.order)

    def holders(part: slice) -> Rows:
        positions = np.arange(part.start, part.stop)
        return positions[forest.parent[part] != positions]

    def convert(i: int) -> None:
        held, part = found[i], slice(starts[i], starts[i + 1])
        p[part] = tree.order[forest.tails[held]]
        q[part] = tree.order[forest.heads[held]]
        distance[part] = space.norm.finish(forest.weights[held])

    found = run.map_slices(holders, n)
    starts = offsets(np.array([len(held) for held in found]))
    p, q = np.empty((2, starts[-1]), np.intp)
    distance = np.empty(starts[-1])
    run.map(convert, range(len(found)))
    return Pairs(p, q, distance)


@kernel
@borrowing
def _join_within_leaves(
    tree: Tree, geometry: LaneGeometry, leaves: Rows, forest: _GrowingForest, too_heavy: float
) -> None:
    """Join each point to a denser one of its leaf that lies in its core ball, if there is one.

    That edge weighs the point's own core distance, and none of its edges can weigh less. Each
    such edge leads to a denser point, so no cycle can form. This also initializes `forest`.
    """
    core, components, lower, parent, tails, heads, weights = forest
    for leaf in leaves:
        first = tree.start[leaf]
        cores = load(core, first)
        for lane in range(tree.stop[leaf] - first):
            p = first + lane
            sums = to_point(tree, geometry, leaf, leaf, lane)
            # A denser point has a smaller core distance, or an equal one and an earlier lane.
            earlier = (1 << lane) - 1
            denser = at_most(larger(sums, cores), core[p]) & occupied(tree, leaf)
            denser &= not_equal(cores, core[p]) | earlier
            has_edge = (denser != 0) & (core[p] < too_heavy)
            parent[p] = heads[p] = first + first_lane(denser) if has_edge else p
            components[p] = tails[p] = p
            lower[p] = weights[p] = core[p]


@kernel
@borrowing
def _search(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    forest: _GrowingForest,
    of_node: Floats,
    candidates: _Candidates,
) -> tuple[int, int]:
    """Update the candidates from some of these leaves. Return how many, and their walks' steps.

    `of_node` is the component of each node's points, or NaN if they are in several. Unsigned
    indices spare numba's test for a sign.
    """
    components, lower = forest.components, forest.lower
    limits = lane_floats()  # A recent bound of each lane's component.
    done = steps = 0
    while done < len(leaves) and steps < geometry.max_steps:
        home = leaves[done]
        done += 1
        first = tree.start[home]
        if np.isnan(of_node[home]):
            for lane in range(LANES):
                limits[lane] = candidates.bounds[np.uintp(components[np.uintp(first + lane)])]
        else:
            store(candidates.bounds[np.uintp(of_node[home])], limits)
        searching = occupied(tree, home) & below(load(lower, first), load(limits, 0))
        if not searching:
            continue

        improved, walked = _walk(
            tree, geometry, home, searching, limits, forest, of_node, candidates
        )
        steps += walked
        _raise_lower_bounds(lower, first, tree.stop[home], limits)
        for lane in each_lane(improved):
            p = first + lane
            _offer(candidates.tail_of_component, candidates.weight_of_tail, int(components[p]), p)
    return done, steps


@inlined
def _raise_lower_bounds(lower: Floats, first: int, stop: int, limits: Floats) -> None:
    """Raise `lower[first:stop]` to the lanes' final limits, for later rounds. It spoils `limits`.

    A lane that has searched has no edge below its limit, or it would have lowered the limit to that
    edge. Any other lane's limit is at most its `lower`, which therefore stays.
    """
    store(larger(load(lower, first), load(limits, 0)), limits)
    for lane in range(stop - first):
        lower[np.uintp(first + lane)] = limits[lane]


@inlined
def _walk(
    tree: Tree,
    geometry: LaneGeometry,
    home: int,
    searching: int,
    limits: Floats,
    forest: _GrowingForest,
    of_node: Floats,
    candidates: _Candidates,
) -> tuple[int, int]:
    """Walk from the `searching` lanes of a leaf, and lower their limits to the edges they find.

    It returns the mask of the lanes that have found one, and the steps.
    """
    core, components, lower = forest.core, forest.components, forest.lower
    first = tree.start[home]
    measured = lane_floats()
    stack = node_stack()
    top = descend(tree, first, stack)
    improved = steps = 0
    while top:
        top -= 1
        node = stack[top]
        near = searching & not_equal(load(components, first), of_node[node])
        if not near:
            continue
        steps += 1
        least_weights = larger(to_box(tree, geometry, home, node), load(lower, first))
        near &= below(least_weights, load(limits, 0))
        if near and tree.right[node]:
            top = push_children(tree, node, home, stack, top)
            continue
        for lane in each_lane(near):  # The node is a leaf, whose points start at `others`.
            steps += 1
            p, others = np.uintp(first + lane), tree.start[node]
            own = np.uintp(components[p])
            limit = limits[lane] = min(limits[lane], candidates.bounds[own])
            lengths = to_point(tree, geometry, node, home, lane)
            weights = larger(larger(lengths, load(core, others)), core[p])
            hits = occupied(tree, node) & not_equal(load(components, others), components[p])
            hits &= below(weights, limit)
            if not hits:
                continue
            store(weights, measured)
            while hits:  # Move on to a lighter lane for as long as there is one.
                lightest = first_lane(hits)
                hits &= below(weights, measured[lightest])
            weight = measured[lightest]
            limits[lane] = candidates.bounds[own] = candidates.weight_of_tail[p] = weight
            candidates.head_of_tail[p] = others + lightest
            improved |= 1 << lane
    return improved, steps


@borrowing
def _offer(tail_of_component: Rows, weight_of_tail: Floats, component: int, tail: int) -> None:
    """Choose the edge from `tail` for the component, unless its chosen edge is no heavier."""
    while True:
        old = tail_of_component[component]
        if old != _NO_EDGE and weight_of_tail[old] <= weight_of_tail[tail]:
            return
        # The swap fails if another thread was first.
        if compare_and_swap(tail_of_component, component, old, tail):
            return


@kernel
@borrowing
def _take_lightest(
    forest: _GrowingForest, candidates: _Candidates, too_heavy: float, first: int, stop: int
) -> int:
    """Add the edge of each component from `first` up to `stop`, and reset its candidates.

    An edge that would close a cycle is left out. All edges of such a cycle weigh the same, so it
    does not matter which. It returns how many edges it has added.
    """
    added = 0
    for component in range(first, stop):
        tail = candidates.tail_of_component[np.uintp(component)]
        if tail == _NO_EDGE:
            continue
        candidates.tail_of_component[component] = _NO_EDGE
        candidates.bounds[component] = too_heavy
        head = candidates.head_of_tail[tail]
        root, absorbed = link_to_lower(forest.parent, component, head)
        if absorbed != root:
            forest.tails[absorbed], forest.heads[absorbed] = tail, head
            forest.weights[absorbed] = candidates.weight_of_tail[tail]
            added += 1
    return added
