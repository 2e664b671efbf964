"""Finds DBSCAN's cores in a k-d tree, where the test is a count or a sum of weights.

A *clique* is a node so small that its points are all neighbours, and so full that they are all
cores. It needs no search (Gunawan 2013). The points of each other leaf, their *home*, walk the tree
together as `tree_walk.py` shows, and each stops as soon as its neighbours weigh enough. A non-core
never stops early, so its walk meets all its neighbours. These are recorded for DBSCAN's borders.

A *position* is a point's place in the order of the tree. A *mask* has a bit for each point of a
leaf, or *lane*. A *sum* is a distance before its root is taken, and the *limit* is the largest sum
within eps. Importing this file imports numba.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Mask, Rows, batches, offsets
from gdbscan.domains.vectors.lanes import (
    at_most,
    count_lanes,
    each_lane,
    inlined,
    lane_integers,
    node_stack,
    occupied,
)
from gdbscan.domains.vectors.sums import row_sums
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_sums import LaneGeometry, to_box, to_far_corner, to_point
from gdbscan.domains.vectors.tree_walk import TreeWalker, descend, push_children
from gdbscan.engine.additive import Additive
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

# A *record* is a row of three numbers: a position, a leaf, and the mask of its neighbours there.
_POSITION, _LEAF, _NEIGHBORS = range(3)
_MAX_RECORDS = 1 << 17  # The most that one call of the kernel keeps.
_MANY_NEIGHBORS = 2 * LANES  # If a core needs more, it pays to count whole nodes within its ball.


class Units(NamedTuple):
    """Nodes that hold each point once: the largest cliques, and the leaves that lie in none."""

    nodes: Rows
    leaves: Rows
    """Those that are no cliques."""


class TreeCores(NamedTuple):
    """The cores, and what their search leaves for the links and the borders."""

    by_row: Mask
    by_position: Mask
    units: Units
    records: list[Array] | None
    """All neighbours of the non-cores, for `recorded_borders`, or None if they were not kept."""


class _Weights(NamedTuple):
    """The core test: a point is a core if the weights in its ball add up to the threshold."""

    of_position: Rows
    """Empty if points are only counted."""
    of_node: Rows
    threshold: int
    adds_whole_nodes: bool
    """Whether a node that lies inside a ball is added at once, which takes one more test."""


def find_cores(
    walker: TreeWalker, limit: float, core: Additive, known: Rows, run: Run
) -> TreeCores:
    """The cores. `known[leaf]` is a mask of points that are sure to be cores, and need no walk."""
    tree = walker.tree
    n = len(tree.order)
    weights = _tree_weights(tree, core)
    is_heavy = weights.of_node >= weights.threshold
    if not is_heavy[0]:  # Even all points together weigh too little for a core.
        return TreeCores(np.zeros(n, bool), np.zeros(n, bool), Units(tree.leaves, tree.leaves), [])
    units = choose_units(walker, limit, is_heavy, run)
    by_row, by_position = np.ones(n, bool), np.ones(n, bool)

    def search(leaves: Rows) -> Iterator[Array | None]:
        while len(leaves):
            records = np.empty((_MAX_RECORDS + 1, 3), np.uint32)  # The last row takes any excess.
            done, steps, size, is_complete = _clear_non_cores(
                tree, walker.geometry, leaves, limit, weights, known, by_position, by_row, records
            )
            walker.count(steps)
            leaves = leaves[done:]
            yield records[:size].copy() if is_complete else None

    kept: list[Array] | None = []
    budget_left = budget(n)
    for records in run.stream(search, units.leaves, threads=True):
        if records is None or len(records) > budget_left:
            kept = None
        elif kept is not None:
            kept.append(records)
            budget_left -= len(records)
    return TreeCores(by_row, by_position, units, kept)


def choose_units(walker: TreeWalker, limit: float, may_be_clique: Mask, run: Run) -> Units:
    """The units, given which nodes are cliques if they are small enough."""
    tree = walker.tree
    is_clique = may_be_clique.copy()

    @np.errstate(over="ignore")
    def keep_small(nodes: slice) -> None:
        diagonals = row_sums(tree.high[nodes] - tree.low[nodes], walker.space.power)
        is_clique[nodes] &= diagonals <= limit

    run.map_slices(keep_small, len(is_clique))
    # In preorder, a node lies in a clique exactly if an earlier clique stops after its start.
    covered = np.maximum.accumulate(np.append(0, tree.stop * is_clique))[:-1]
    is_leaf = tree.right == 0
    nodes = np.flatnonzero((tree.start >= covered) & (is_clique | is_leaf))
    return Units(nodes, nodes[~is_clique[nodes]])


def recorded_borders(tree: Tree, records: list[Array], cores: Rows, run: Run) -> Iterator[Pairs]:
    """The pairs of non-cores with cores, as rows. `cores[leaf]` is the mask of a leaf's cores."""
    narrow_cores = cores.astype(np.uint32)
    # Blocks grow with n, since the border rule has a cost of that size for each.
    sizes = np.array([len(some) for some in records])
    parts = list(batches(sizes, BLOCK // 8 + len(tree.order) // 16))

    def listed(batch: slice) -> Pairs:
        some = np.concatenate(records[batch])
        some[:, _NEIGHBORS] &= narrow_cores[some[:, _LEAF]]
        n_pairs = np.bitwise_count(some[:, _NEIGHBORS]).sum(dtype=np.intp)
        p, q = np.empty((2, n_pairs), np.intp)
        _list_records(tree.order, tree.start, some, p, q)
        return Pairs(p, q)

    for first in range(0, len(parts), run.workers):
        yield from run.map(listed, parts[first : first + run.workers])


def _tree_weights(tree: Tree, core: Additive) -> _Weights:
    """The core test in the order of the tree. Equal weights become a count."""
    least, greatest = int(core.weights.min()), int(core.weights.max())
    if least == greatest > 0:
        count = -(-core.threshold // greatest)  # It is rounded up.
        no_weights = np.empty(0, core.weights.dtype)
        return _Weights(no_weights, tree.stop - tree.start, count, count > _MANY_NEIGHBORS)
    weights = core.weights[tree.order]
    # A node's total may overflow int64, but the total without the low 30 bits cannot. Where that
    # alone passes the threshold, the full total is not used.
    is_over = node_totals(tree, weights >> 30) > (core.threshold >> 30)
    totals = np.minimum(node_totals(tree, weights), core.threshold)
    takes_many = core.threshold > _MANY_NEIGHBORS * float(weights.mean())
    return _Weights(weights, np.where(is_over, core.threshold, totals), core.threshold, takes_many)


def node_totals(tree: Tree, by_position: Array) -> Rows:
    """The total of these numbers over the points of each node."""
    totals = offsets(by_position)
    return totals[tree.stop] - totals[tree.start]


@kernel
@borrowing
def _clear_non_cores(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    limit: float,
    weights: _Weights,
    known: Rows,
    by_position: Mask,
    by_row: Mask,
    records: Array,
) -> tuple[int, int, int, bool]:
    """Clear the flags of the non-cores in some of these leaves, and record their neighbours.

    It returns the leaves done, the steps, the number of records, and whether none is missing.
    """
    is_complete = not weights.adds_whole_nodes  # A node that is added whole lists no neighbours.
    done = steps = size = 0
    while done < len(leaves) and steps < geometry.max_steps and size < _MAX_RECORDS // 2:
        home = leaves[done]
        done += 1
        lanes = occupied(tree, home) ^ known[home]
        non_cores, end, walked = _weigh(tree, geometry, home, lanes, limit, weights, records, size)
        steps += walked
        for lane in each_lane(non_cores):
            position = tree.start[home] + lane
            by_position[position] = by_row[tree.order[position]] = False
        is_complete &= end < _MAX_RECORDS
        if non_cores and is_complete:  # Keep the records of the non-cores, with no branch.
            for i in range(size, end):
                position = records[i, _POSITION]
                records[size, _POSITION] = position
                records[size, _LEAF] = records[i, _LEAF]
                records[size, _NEIGHBORS] = records[i, _NEIGHBORS]
                size += not by_position[position]
    return done, steps, size, is_complete


@inlined
def _weigh(
    tree: Tree,
    geometry: LaneGeometry,
    home: int,
    undecided: int,
    limit: float,
    weights: _Weights,
    records: Array,
    end: int,
) -> tuple[int, int, int]:
    """Walk from the `undecided` lanes of a leaf, and drop each once its neighbours weigh enough.

    It writes records from `end` on. It returns the lanes that remain, the new end, and the steps.
    """
    of_position, of_node, threshold, adds_whole_nodes = weights
    totals = lane_integers()  # The weight of each lane's neighbours so far.
    for lane in range(LANES):
        totals[lane] = 0
    stack = node_stack()
    stacked_lanes = node_stack()  # The lanes that need each node of the stack.
    top = descend(tree, tree.start[home], stack)
    for i in range(top):
        stacked_lanes[i] = undecided

    steps = 0
    while top and undecided:
        top -= 1
        steps += 1
        node = stack[top]
        near = stacked_lanes[top] & undecided & at_most(to_box(tree, geometry, home, node), limit)
        if near and adds_whole_nodes:
            around = near & at_most(to_far_corner(tree, geometry, home, node), limit)
            near ^= around
            for lane in each_lane(around):  # The whole node lies in the lane's ball.
                totals[lane] += of_node[node]
                undecided ^= (totals[lane] >= threshold) << lane  # This takes no branch.
        if near and tree.right[node]:
            stacked_lanes[top] = stacked_lanes[top + 1] = near
            top = push_children(tree, node, home, stack, top)
            continue
        for lane in each_lane(near):  # The node is a leaf.
            steps += 1
            hits = at_most(to_point(tree, geometry, node, home, lane), limit) & occupied(tree, node)
            records[end, _POSITION] = tree.start[home] + lane
            records[end, _LEAF] = node
            records[end, _NEIGHBORS] = hits
            end += (hits != 0) & (end < _MAX_RECORDS)
            if len(of_position):
                for hit in each_lane(hits):
                    totals[lane] += of_position[tree.start[node] + hit]
                    if totals[lane] >= threshold:  # A larger total could overflow.
                        break
            else:
                totals[lane] += count_lanes(hits)
            undecided ^= (totals[lane] >= threshold) << lane
    return undecided, end, steps


@kernel
@borrowing
def _list_records(order: Rows, start: Rows, records: Array, p: Rows, q: Rows) -> None:
    """Write the pairs of rows that these records stand for into `p` and `q`."""
    size = 0
    for i in range(len(records)):
        position, leaf = records[i, _POSITION], records[i, _LEAF]
        for lane in each_lane(records[i, _NEIGHBORS]):
            p[size], q[size] = order[position], order[start[leaf] + lane]
            size += 1
