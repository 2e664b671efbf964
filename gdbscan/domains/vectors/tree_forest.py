"""HDBSCAN's minimum spanning forest from a k-d tree, by Borůvka's algorithm.

An edge weighs the largest of its length and its ends' core distances. In each round, every
component finds its lightest edge to another, and those edges join the components. `TreeSearch`
calls this where any one minimum forest will do and the core distances came from this tree.
`TreeEdges` in `tree_hierarchy.py` serves all other cases.

All weights here are *sums*, which are distances before their root is taken. The root is monotone,
so a forest that is minimal in sums is minimal in distances too.

Points are named by their *position* in the order of the tree, and a component by its root in a
union-find array. The points of one leaf, their *home*, walk the tree together, each in one *lane*
of a SIMD vector. A *mask* is an integer with a bit for each lane.

Invariant: each position that is not a root stores the edge by which it stopped being one, so these
edges are the forest. Importing this file imports numba.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows, offsets
from gdbscan.domains.vectors.lanes import (
    LaneGeometry,
    at_most,
    first_lane,
    lane_floats,
    larger,
    load,
    node_stack,
    not_equal,
    occupied,
    store,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import (
    Tree,
    descend,
    leaves_by_task,
    link_to_lower,
    push_children,
)
from gdbscan.domains.vectors.tree_hierarchy import common_labels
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
    labels: Floats
    """The component of each position at the start of the round."""
    lower: Floats
    """No edge from this position to another component weighs less."""
    parent: Rows
    """The union-find array."""
    tails: Rows
    """With `heads` and `weights`, the edge that each position stores."""
    heads: Rows
    weights: Floats


class _Candidates(NamedTuple):
    """The edges that one round has found so far."""

    bounds: Floats
    """By component: only lighter edges are wanted. Threads lower them, and may undo each other."""
    tails: Rows
    """By component: the position at which its lightest edge starts, or `_NO_EDGE`."""
    heads: Rows
    """By position: the far end of its latest edge to lower a bound. `weights` has that weight."""
    weights: Floats


def minimum_forest(space: Vectors, tree: Tree, core: Floats, eps: float, run: Run) -> Pairs:
    """The forest's edges up to eps, in no order.

    `core` has each position's core distance as a sum, and `LANES` spare entries.
    """
    n = len(tree.order)
    labels, lower, weights, bounds, new_weights = np.empty((5, n + LANES))
    parent, tails, heads, new_tails, new_heads = np.empty((5, n + LANES), np.intp)
    labels[n:] = lower[n:] = 0
    growth = _GrowingForest(core, labels, lower, parent, tails, heads, weights)
    candidates = _Candidates(bounds, new_tails, new_heads, new_weights)
    geometry = LaneGeometry.of(space.geometry)
    too_heavy = math.nextafter(space.limit(eps), math.inf)  # The least sum beyond eps.

    def join(leaves: Rows) -> None:
        _join_within_leaves(tree, geometry, leaves, growth, too_heavy)
        positions = slice(tree.start[leaves[0]], tree.stop[leaves[-1]])
        candidates.bounds[positions] = too_heavy
        candidates.tails[positions] = _NO_EDGE

    def search(leaves: Rows) -> None:
        while len(leaves):
            done, steps = _lighter_edges(tree, geometry, leaves, growth, of_node, candidates)
            space.calls.value += steps * LANES
            leaves = leaves[done:]

    def take(part: slice) -> int:
        return _take_lightest(growth, candidates, too_heavy, part.start, part.stop)

    tasks = leaves_by_task(tree)
    run.map(join, tasks)
    space.calls.value += n * LANES
    while True:
        of_node = common_labels(tree, labels, run, parent)
        # Every edge between components has an end outside the largest, which need not search.
        largest = int(statistics.mode(labels[: n : n // _SAMPLE_SIZE + 1].tolist()))
        bounds[largest] = -np.inf
        run.map(search, tasks, rows=n)
        bounds[largest] = too_heavy
        if not sum(run.map_slices(take, n)):
            return _edges_by_row(space, tree, growth, run)


def _edges_by_row(space: Vectors, tree: Tree, growth: _GrowingForest, run: Run) -> Pairs:
    """The edges that the positions hold, with rows for their ends and distances for their sums."""
    n = len(tree.order)

    def holders(part: slice) -> Rows:
        positions = np.arange(part.start, part.stop)
        return positions[growth.parent[part] != positions]

    def convert(i: int) -> None:
        held, part = found[i], slice(starts[i], starts[i + 1])
        p[part] = tree.order[growth.tails[held]]
        q[part] = tree.order[growth.heads[held]]
        distance[part] = space.norm.finish(growth.weights[held])

    found = run.map_slices(holders, n)
    starts = offsets(np.array([len(held) for held in found]))
    p, q = np.empty((2, starts[-1]), np.intp)
    distance = np.empty(starts[-1])
    run.map(convert, range(len(found)))
    return Pairs(p, q, distance)


@kernel
@borrowing
def _join_within_leaves(
    tree: Tree, geometry: LaneGeometry, leaves: Rows, growth: _GrowingForest, too_heavy: float
) -> None:
    """Join each point to a denser one of its leaf that lies in its core ball, if there is one.

    That edge weighs the point's own core distance, and none of its edges can weigh less. Each
    such edge leads to a denser point, so no cycle can form. This also initializes `growth`.
    """
    _, start, stop, _, _, _, block, blocks, _ = tree
    core, labels, lower, parent, tails, heads, weights = growth
    for leaf in leaves:
        first = start[leaf]
        # A point is denser if its core distance is smaller.
        cores = load(core, first)
        for p in range(first, stop[leaf]):
            sums = to_point(geometry, blocks, block[leaf], blocks, block[leaf], p - first)
            denser = at_most(larger(sums, cores), core[p]) & occupied(start, stop, leaf)
            denser &= not_equal(cores, core[p]) | ((1 << (p - first)) - 1)  # Ties go by position.
            has_edge = (denser != 0) & (core[p] < too_heavy)
            parent[p] = heads[p] = first + first_lane(denser) if has_edge else p
            labels[p] = tails[p] = p
            lower[p] = weights[p] = core[p]


@kernel
@borrowing
def _lighter_edges(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    growth: _GrowingForest,
    of_node: Floats,
    candidates: _Candidates,
) -> tuple[int, int]:
    """Search from the points of these leaves for edges that are below their components' bounds.

    `of_node` is the component of each node's points, or NaN if they are in several. It updates the
    `candidates`, and returns how many leaves are done and the steps taken.
    """
    _, start, stop, right, low, high, block, blocks, _ = tree
    core, labels, lower, _, _, _, _ = growth
    bounds, tails, heads, weights = candidates
    limits = lane_floats()  # A recent bound of each lane's component.
    measured = lane_floats()
    stack = node_stack()
    done = steps = 0
    while done < len(leaves) and steps * blocks.shape[1] < geometry.max_steps:
        home = leaves[done]
        done += 1
        first = start[home]
        # The test is false for NaN, which marks a leaf with several components.
        if of_node[home] >= 0:
            store(bounds[np.uintp(of_node[home])], limits)
        else:
            for lane in range(LANES):
                limits[lane] = bounds[np.uintp(labels[np.uintp(first + lane)])]
        # A point searches only if its `lower` bound is below the bound of its component.
        searching = occupied(start, stop, home) & ~at_most(load(limits, 0), load(lower, first))
        if not searching:
            continue

        improved = 0  # The lanes that have found an edge.
        top = descend(stop, right, first, stack)
        while top:
            top -= 1
            node = stack[top]
            near = searching & not_equal(load(labels, first), of_node[node])
            if not near:
                continue
            steps += 1
            to_node = to_box(geometry, blocks, block[home], low, high, node)
            near &= ~at_most(load(limits, 0), larger(to_node, load(lower, first)))
            if near and right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            while near:  # The node is a leaf. Each lane that is near measures all its points.
                lane = first_lane(near)
                near = without_first(near)
                steps += 1
                p = np.uintp(first + lane)
                component = np.uintp(labels[p])
                limit = limits[lane] = min(limits[lane], bounds[component])
                to_leaf = to_point(geometry, blocks, block[node], blocks, block[home], lane)
                edges = larger(larger(to_leaf, load(core, start[node])), core[p])
                hits = not_equal(load(labels, start[node]), labels[p]) & occupied(start, stop, node)
                hits &= ~at_most(limit, edges)
                if not hits:
                    continue
                store(edges, measured)
                while hits:  # This ends with `hit` at the lightest of them.
                    hit = first_lane(hits)
                    hits &= ~at_most(measured[hit], edges)
                limits[lane] = bounds[component] = weights[p] = measured[hit]
                heads[p] = start[node] + hit
                improved |= 1 << lane

        # No edge of a point is lighter than its final limit, which later rounds can use.
        store(larger(load(lower, first), load(limits, 0)), measured)
        for lane in range(stop[home] - first):
            lower[np.uintp(first + lane)] = measured[lane]
        while improved:
            tail = first + first_lane(improved)
            improved = without_first(improved)
            _offer(tails, weights, np.intp(labels[tail]), tail)  # type: ignore[arg-type]
    return done, steps


@borrowing
def _offer(tails: Rows, weights: Floats, component: int, tail: int) -> None:
    """Choose the edge from `tail` for the component, unless its chosen edge is no heavier."""
    while True:
        old = tails[component]
        if old != _NO_EDGE and weights[old] <= weights[tail]:
            return
        if compare_and_swap(tails, component, old, tail):  # It fails if another thread was first.
            return


@kernel
@borrowing
def _take_lightest(
    growth: _GrowingForest, candidates: _Candidates, too_heavy: float, first: int, stop: int
) -> int:
    """Add the edge of each component from `first` up to `stop`, and reset its candidates.

    An edge that would close a cycle is left out. All edges of such a cycle weigh the same, so it
    does not matter which. It returns how many edges it has added.
    """
    _, _, _, parent, tails, heads, weights = growth
    bounds, new_tails, new_heads, new_weights = candidates
    added = 0
    for component in range(first, stop):
        tail = new_tails[np.uintp(component)]
        if tail == _NO_EDGE:
            continue
        new_tails[component] = _NO_EDGE
        bounds[component] = too_heavy
        head = new_heads[tail]
        root, absorbed = link_to_lower(parent, component, head)
        if absorbed != root:
            tails[absorbed], heads[absorbed], weights[absorbed] = tail, head, new_weights[tail]
            added += 1
    return added
