"""Links DBSCAN's cores in a k-d tree, without listing their neighbours.

The points are divided among *units*. A unit is a leaf, or a *clique*: a node whose points are all
cores and all neighbours. Cores are linked first within each unit, and then from each unit to the
earlier ones. A *piece* is a connected component of the cores within one leaf, so one link to a
piece links all of it.

A *position* is a point's place in the order of the tree. A *mask* has a bit for each point of a
leaf, or *lane*. A *sum* is a distance before its root is taken, and the *limit* is the largest sum
within eps. A *step* measures a leaf against one box or one point.

Invariant: threads share the union-find array `parent` without a lock. They always link a root to
a lower one, so no cycle can form, and do so by compare-and-swap, so no link is lost.
Importing this file imports numba.
"""

import functools
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows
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
    replaced,
    store,
    without_first,
)
from gdbscan.domains.vectors.tree import Tree, bottom_up
from gdbscan.domains.vectors.tree_sums import LaneGeometry, between_boxes, to_box, to_point
from gdbscan.domains.vectors.tree_walk import TreeWalker, descend
from gdbscan.engine.union_find import find
from gdbscan.runtime.atomics import compare_and_swap
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

# A node's *summary* is one of its cores if all of them are linked, and otherwise one of these.
NO_CORES = -2
_SEVERAL_SETS = -1

_UNITS_PER_TASK = 4096  # One task links within this many units, divided by the number of axes.


class LinkedCores(NamedTuple):
    """The cores and their links. `link_within_units` fills in all three."""

    cores: Rows
    """By node: for a leaf, the mask of its cores."""
    pieces: Array
    """By position: for a core, the mask of its piece."""
    parent: Rows
    """By position: the union-find array."""


def link_within_units(
    walker: TreeWalker, limit: float, units: Rows, is_core: Mask, linked: LinkedCores, run: Run
) -> None:
    """Fill in `linked` for each unit on its own. `is_core` is by position."""

    def link(some: Rows) -> None:
        walker.count(_link_within(walker.tree, walker.geometry, some, limit, is_core, linked))

    n_tasks = len(units) * walker.space.d // _UNITS_PER_TASK + 1
    run.map(link, np.array_split(units, min(n_tasks, len(units))))


def link_between_units(
    walker: TreeWalker, limit: float, units: Rows, linked: LinkedCores, run: Run
) -> None:
    """Add all the links that `link_within_units` has left."""
    summary = summaries(walker.tree, linked, run)
    walker.walk_on_threads(run, _link_between, units, limit, linked, summary)


def summaries(tree: Tree, linked: LinkedCores, run: Run) -> Rows:
    """Each node's summary. A point that is linked to that core already can skip the whole node."""
    summary = np.empty_like(tree.start)
    bottom_up(tree, functools.partial(_summarise, tree.start, tree.right, linked, summary), run)
    return summary


@borrowing
def link_to_lower(parent: Rows, p: int, q: int) -> tuple[int, int]:
    """Join two sets of a union-find array that threads share, under the lower of their roots.

    It returns that root and the one that was linked to it, which are equal if the sets were one.
    """
    while True:
        p, q = find(parent, p), find(parent, q)
        if q < p:
            p, q = q, p
        if p == q or compare_and_swap(parent, q, q, p):  # It fails if q has just been linked.
            return p, q


@kernel
@borrowing
def _link_within(
    tree: Tree,
    geometry: LaneGeometry,
    units: Rows,
    limit: float,
    is_core: Mask,
    linked: LinkedCores,
) -> int:
    """Fill in `linked` for these units, and return the steps."""
    steps = 0
    for unit in units:
        if tree.right[unit]:
            _link_clique(tree, unit, linked)
        else:
            steps += _link_pieces(tree, geometry, unit, limit, is_core, linked)
    return steps


@inlined
def _link_clique(tree: Tree, clique: int, linked: LinkedCores) -> None:
    """Make one set of a clique that has several leaves. Each leaf is one piece."""
    cores, pieces, parent = linked
    first = position = tree.start[clique]
    i = tree.block[clique]  # The last leaf before the clique is `tree.leaves[i]`.
    while position < tree.stop[clique]:
        i += 1
        leaf = tree.leaves[i]
        position = tree.stop[leaf]
        cores[leaf] = occupied(tree, leaf)
        for member in range(tree.start[leaf], position):
            pieces[member] = cores[leaf]
            parent[member] = first


@inlined
def _link_pieces(
    tree: Tree, geometry: LaneGeometry, leaf: int, limit: float, is_core: Mask, linked: LinkedCores
) -> int:
    """Grow the pieces of a leaf, each from its first core. Return the steps."""
    cores, pieces, parent = linked
    first = tree.start[leaf]
    unreached = steps = 0
    for lane in range(tree.stop[leaf] - first):
        unreached |= is_core[first + lane] << lane
    cores[leaf] = unreached
    while unreached:
        leader = first_lane(unreached)
        piece = seeds = 1 << leader
        unreached ^= piece
        while seeds and unreached:
            steps += 1
            sums = to_point(tree, geometry, leaf, leaf, first_lane(seeds))
            hits = unreached & at_most(sums, limit)
            seeds = without_first(seeds) | hits
            piece |= hits
            unreached ^= hits
        for lane in each_lane(piece):
            pieces[first + lane] = piece
            parent[first + lane] = first + leader
    return steps


@kernel
@borrowing
def _summarise(start: Rows, right: Rows, linked: LinkedCores, summary: Rows, nodes: Rows) -> None:
    """Fill in the summaries of these ascending nodes, children first."""
    for i in range(len(nodes) - 1, -1, -1):
        summary[nodes[i]] = _summary_of(start, right, linked, summary, nodes[i])


@borrowing
def _summary_of(start: Rows, right: Rows, linked: LinkedCores, summary: Rows, node: int) -> int:
    """A node's summary, from those of its children or from its own pieces."""
    cores, pieces, parent = linked
    if right[node]:
        a, b = summary[node + 1], summary[right[node]]
        if a == NO_CORES or b == NO_CORES:
            return b if a == NO_CORES else a
        is_one_set = a >= 0 and b >= 0 and find(parent, a) == find(parent, b)
        return a if is_one_set else _SEVERAL_SETS

    found = NO_CORES
    unseen = cores[node]
    while unseen:  # One core of each piece is enough.
        core = start[node] + first_lane(unseen)
        unseen ^= pieces[core]
        root = find(parent, core)
        if found != NO_CORES and root != found:
            return _SEVERAL_SETS
        found = root
    return found


@kernel
@borrowing
def _link_between(
    tree: Tree,
    geometry: LaneGeometry,
    units: Rows,
    limit: float,
    linked: LinkedCores,
    summary: Rows,
) -> tuple[int, int]:
    """Link the cores of some of these units to earlier units. Return how many, and the steps.

    It is a dual-tree traversal. The two stacks hold pairs of any `node` and an `own` node, which
    lies within the unit. A pair is dropped if its boxes are too far apart, or if its cores are
    linked already. Otherwise the larger node is split, until both are leaves.
    """
    start, stop, right = tree.start, tree.stop, tree.right
    stack = node_stack()
    own_stack = node_stack()
    roots = lane_floats()  # A recent root of each lane of the unit. A stale one only costs time.
    done = steps = 0
    while done < len(units) and steps < geometry.max_steps:
        unit = units[done]
        done += 1
        if summary[unit] == NO_CORES:
            continue
        if summary[unit] == _SEVERAL_SETS:  # The unit is a leaf, since a clique is one set.
            for lane in range(stop[unit] - start[unit]):
                roots[lane] = linked.parent[start[unit] + lane]
        else:
            store(float(find(linked.parent, summary[unit])), roots)
        top = descend(tree, start[unit], stack)
        for i in range(top):
            own_stack[i] = unit

        while top:
            top -= 1
            node, own = stack[top], own_stack[top]
            if node >= unit or summary[node] == NO_CORES:
                continue
            steps += 1
            if right[own]:
                near = at_most(between_boxes(tree, geometry, own, node), limit)
            else:
                near = at_most(to_box(tree, geometry, own, node), limit) & linked.cores[own]
            if not near:
                continue
            node_root = _common_root(tree, linked, summary, node)
            near &= not_equal(load(roots, 0), float(node_root))
            if not near:
                continue
            if right[node] and stop[node] - start[node] >= stop[own] - start[own]:
                stack[top], own_stack[top] = node + 1, own
                stack[top + 1], own_stack[top + 1] = right[node], own
                top += 2
            elif right[own]:
                stack[top], own_stack[top] = node, right[own]
                stack[top + 1], own_stack[top + 1] = node, own + 1
                top += 2
            else:
                is_one_set = node_root != _SEVERAL_SETS
                steps += _link_leaves(
                    tree, geometry, own, near, node, is_one_set, limit, linked, roots
                )
    return done, steps


@inlined
def _common_root(tree: Tree, linked: LinkedCores, summary: Rows, node: int) -> int:
    """The root of all cores of a node that has some, or `_SEVERAL_SETS`."""
    core = summary[node]
    if core == _SEVERAL_SETS:  # Its sets may have been linked since.
        core = _summary_of(tree.start, tree.right, linked, summary, node)
        if core == _SEVERAL_SETS:
            return core
        summary[node] = core
    return find(linked.parent, core)


@inlined
def _link_leaves(
    tree: Tree,
    geometry: LaneGeometry,
    own: int,
    lanes: int,
    other: int,
    other_is_one_set: bool,
    limit: float,
    linked: LinkedCores,
    roots: Floats,
) -> int:
    """Link these lanes of the leaf `own` to their neighbours in the other. Return the steps."""
    cores, pieces, parent = linked
    steps = 0
    while lanes:
        lane = first_lane(lanes)
        lanes = without_first(lanes)
        steps += 1
        hits = cores[other] & at_most(to_point(tree, geometry, other, own, lane), limit)
        while hits:
            neighbor = tree.start[other] + first_lane(hits)
            hits &= ~np.intp(pieces[neighbor])  # One link to a piece is enough.
            root, _ = link_to_lower(parent, tree.start[own] + lane, neighbor)
            if roots[lane] != root:  # All lanes of this set get its new root.
                store(replaced(load(roots, 0), roots[lane], float(root)), roots)
            if other_is_one_set:  # Those lanes are then done with the other leaf.
                lanes &= not_equal(load(roots, 0), float(root))
                break
    return steps
