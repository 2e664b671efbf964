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

import itertools
import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, offsets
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
    push_children,
)
from gdbscan.domains.vectors.tree_hierarchy import common_labels
from gdbscan.engine.union_find import find, union
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES


class _GrowingForest(NamedTuple):
    """The forest so far, by position. `LANES` further entries let a vector load from any leaf."""

    core: Floats
    """The core distances, as sums."""
    labels: Floats
    """The component of each position at the start of the round."""
    lower: Floats
    """No edge from this position to another component weighs less."""
    bounds: Floats
    """By component: only lighter edges are wanted. Threads lower them, and may undo each other."""
    parent: Rows
    """With `size`, the union-find structure."""
    size: Rows
    tails: Rows
    """With `heads` and `weights`, the edge that each position stores."""
    heads: Rows
    weights: Floats


def minimum_forest(space: Vectors, tree: Tree, core: Floats, eps: float, run: Run) -> Pairs:
    """The edges up to eps, in no order. `core` is what `kth_sums` gives."""
    n = len(tree.order)
    labels, lower, bounds, weights = np.empty((4, n + LANES))
    parent, size, tails, heads = np.empty((4, n + LANES), np.intp)
    labels[n:] = lower[n:] = 0
    growth = _GrowingForest(core, labels, lower, bounds, parent, size, tails, heads, weights)
    geometry = LaneGeometry.of(space.geometry)
    too_heavy = math.nextafter(space.limit(eps), math.inf)  # The least sum beyond eps.

    def join(leaves: Rows) -> None:
        _join_within_leaves(tree, geometry, leaves, growth, too_heavy)

    def start_round(part: slice) -> None:
        _relabel(labels[part], parent)
        bounds[part] = too_heavy

    def search(leaves: Rows) -> list[list[Array]]:
        found = []
        while len(leaves):
            tails, heads = np.empty((2, len(leaves) * LANES), np.intp)
            edges = tails, heads, np.empty(len(tails))
            done, steps, size = _lighter_edges(tree, geometry, leaves, growth, of_node, *edges)
            space.calls.value += steps * LANES
            leaves = leaves[done:]
            found.append([column[:size].copy() for column in edges])
        return found

    tasks = leaves_by_task(tree)
    run.map(join, tasks)
    space.calls.value += n * LANES
    largest = 0  # A position in the largest component.
    while True:
        run.map_slices(start_round, n)
        # Every edge between components has an end outside the largest, which need not search.
        bounds[int(labels[largest])] = -np.inf
        of_node = common_labels(tree, labels, run)
        found = itertools.chain.from_iterable(run.map(search, tasks, rows=n))
        p, q, sums = map(np.concatenate, zip(*found, strict=True))
        if not len(p):
            return _edges_by_row(space, tree, growth, run)
        largest = _take_lightest(p, q, sums, growth, largest)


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
    core, labels, lower, _, parent, size, tails, heads, weights = growth
    for leaf in leaves:
        first = start[leaf]
        cores = load(core, first)
        for p in range(first, stop[leaf]):
            sums = to_point(geometry, blocks, block[leaf], blocks, block[leaf], p - first)
            denser = at_most(larger(sums, cores), core[p]) & occupied(start, stop, leaf)
            denser &= not_equal(cores, core[p]) | ((1 << (p - first)) - 1)  # Ties go by position.
            has_edge = (denser != 0) & (core[p] < too_heavy)
            parent[p] = heads[p] = first + first_lane(denser) if has_edge else p
            tails[p] = p
            size[p] = 0
            lower[p] = weights[p] = core[p]
        for p in range(first, stop[leaf]):
            labels[p] = root = find(parent, p)
            size[root] += 1


@kernel
@borrowing
def _relabel(labels: Floats, parent: Rows) -> None:
    """Replace each label, which was a root in the last round, by its root now."""
    for i in range(len(labels)):
        labels[i] = parent[np.uintp(labels[i])]


@kernel
@borrowing
def _lighter_edges(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    growth: _GrowingForest,
    of_node: Floats,
    tails: Rows,
    heads: Rows,
    sums: Floats,
) -> tuple[int, int, int]:
    """Search from the points of these leaves for edges that are below their components' bounds.

    `of_node` is the component of each node's points, or NaN if they are in several. Each point
    writes at most one edge into `tails`, `heads` and `sums`, and only if that has lowered the
    bound. It returns how many leaves are done, the steps taken, and the number of edges.
    """
    _, start, stop, right, low, high, block, blocks, _ = tree
    core, labels, lower, bounds, _, _, _, _, _ = growth
    limits = lane_floats()  # A recent bound of each lane's component.
    measured = lane_floats()
    stack = node_stack()
    done = size = steps = 0
    while done < len(leaves) and steps * blocks.shape[1] < geometry.max_steps:
        home = leaves[done]
        done += 1
        first = start[home]
        if of_node[home] >= 0:
            store(bounds[np.uintp(of_node[home])], limits)
        else:
            for lane in range(LANES):
                limits[lane] = bounds[np.uintp(labels[np.uintp(first + lane)])]
        # A point searches only if its `lower` bound is below the bound of its component.
        searching = occupied(start, stop, home) & ~at_most(load(limits, 0), load(lower, first))
        if not searching:
            continue

        improved = 0  # The lanes whose edge lies at `size + lane`.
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
                limits[lane] = bounds[component] = sums[size + lane] = measured[hit]
                heads[size + lane] = start[node] + hit
                improved |= 1 << lane

        # No edge of a point is lighter than its final limit, which later rounds can use.
        store(larger(load(lower, first), load(limits, 0)), measured)
        for lane in range(stop[home] - first):
            lower[np.uintp(first + lane)] = measured[lane]
        at = size  # Move the lanes' edges together, and drop those that have been beaten since.
        while improved:
            lane = first_lane(improved)
            improved = without_first(improved)
            tails[size], heads[size], sums[size] = first + lane, heads[at + lane], sums[at + lane]
            size += sums[size] <= bounds[np.uintp(labels[first + lane])]
    return done, steps, size


@kernel
@borrowing
def _take_lightest(p: Rows, q: Rows, sums: Floats, growth: _GrowingForest, largest: int) -> int:
    """Of the edges (p, q), take each component's lightest, unless it closes a cycle.

    It returns the root of the largest component. Afterwards each old root points straight at its
    new one.
    """
    _, labels, _, bounds, parent, size, tails, heads, weights = growth
    for i in range(len(p)):  # One thread may have overwritten another's lower bound.
        component = np.intp(labels[p[i]])
        bounds[component] = min(bounds[component], sums[i])
    for i in range(len(p)):
        component = np.intp(labels[p[i]])
        if sums[i] == bounds[component]:
            bounds[component] = -np.inf
            a, b = find(parent, component), find(parent, np.intp(labels[q[i]]))
            if a != b:
                union(parent, size, a, b)
                root = parent[a]
                absorbed = a + b - root
                tails[absorbed], heads[absorbed], weights[absorbed] = p[i], q[i], sums[i]
                largest = root if size[root] > size[largest] else largest
    for i in range(len(p)):
        a, b = np.intp(labels[p[i]]), np.intp(labels[q[i]])
        parent[a], parent[b] = find(parent, a), find(parent, b)
    return largest
