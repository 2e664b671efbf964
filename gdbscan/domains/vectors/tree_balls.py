"""Lists balls and nearest neighbours from a k-d tree, with their distances.

Queries that share a leaf, their *home*, walk the tree together as a *packet* (Wald et al. 2001), in
the way that `tree_walk.py` shows. Each has one *lane* of a SIMD vector, and a *mask* has a bit for
each lane. A node is entered if its box is near any lane, and a leaf is measured against just those.

A *position* is a point's place in the order of the tree. The kernel compares *sums*, which are
distances before their root is taken, with *limits*, which are radii in the same terms. Importing
this file imports numba.
"""

from collections.abc import Callable, Iterator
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
from gdbscan.domains.vectors.sums import SUM_MARGIN
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_sums import LaneGeometry, packet_to_box, to_query
from gdbscan.domains.vectors.tree_walk import Labels, TreeWalker, descend, push_children
from gdbscan.indexes.shrinking import replace_largest
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.simd import LANES

NO_LABELS = Labels(np.empty(0), np.empty(0))
_NO_ROOM = -1


class TreeQueries(NamedTuple):
    """The rows to search from, in the order of the tree."""

    rows: Rows
    positions: Rows
    """Each row's position. A row that is not in the tree has one that is near it."""
    limits: Floats
    """The largest sum that each row wants."""


class _Options(NamedTuple):
    """What the kernel looks for. `search_balls` describes the first three."""

    labels: Labels
    k: int
    later_only: bool
    tie_margin: float
    """How far apart two sums with the same distance can be, beyond a relative error."""


class _Packet(NamedTuple):
    """The queries that walk together, by lane."""

    points: Floats
    """`points[0, axis, lane]`."""
    heaps: Floats
    """A max-heap of each one's k least sums."""
    limits: Floats
    """Each falls to just above the top of its heap, as a slightly larger sum may be a tie."""
    labels: Floats


class _Results(NamedTuple):
    """Where the kernel writes its results."""

    query: Rows
    """For each pair, the index of its query. `row` and `sum` are by pair too."""
    row: Rows
    sum: Floats
    kth: Floats
    """For each query, its k-th sum."""

    @classmethod
    def empty(cls, n_pairs: int, n_queries: int) -> "_Results":
        query, row = np.empty(n_pairs, np.intp), np.empty(n_pairs, np.intp)
        return cls(query, row, np.empty(n_pairs), np.empty(n_queries))


def search_balls(
    walker: TreeWalker,
    queries: TreeQueries,
    labels: Callable[[], Labels] = lambda: NO_LABELS,
    k: int = 0,
    later_only: bool = False,
) -> Iterator[tuple[int, Pairs]]:
    """For each call of the kernel: how many more queries are done, and all their pairs.

    A query skips the rows with its own label. `labels` is asked before each call, so that it can
    give fresher ones as the caller links rows. A `k` above 0 keeps only the k nearest, with their
    ties. `later_only` keeps only the positions after the query's own.
    """
    space, tree = walker.space, walker.tree
    width = LANES  # The most queries in one packet.
    capacity = BLOCK // 4
    while len(queries.rows):
        options = _Options(labels(), k, later_only, space.tie_margin)
        scratch = np.zeros((1, space.d, LANES)), np.empty((width, max(k, 1)))
        found = _Results.empty(capacity, len(queries.rows))
        done, steps, size = _search_packets(
            tree, walker.geometry, space.points, queries, options, *scratch, found
        )
        walker.count(steps)
        if not done:  # The pairs of one packet did not fit, so make room or narrow the packet.
            if capacity < len(tree.order):
                capacity *= 4
            else:
                width = max(1, width // 4)
            continue
        query = found.query[:size]
        pairs = Pairs(queries.rows[query], found.row[:size], space.norm.finish(found.sum[:size]))
        if k:  # The margin for ties may have let in pairs past the k-th distance.
            pairs = pairs.within(space.norm.finish(found.kth[:done])[query])
        yield done, pairs
        queries = TreeQueries._make(column[done:] for column in queries)


@kernel
@borrowing
def _search_packets(
    tree: Tree,
    geometry: LaneGeometry,
    points: Floats,
    queries: TreeQueries,
    options: _Options,
    packet_points: Floats,
    heaps: Floats,
    results: _Results,
) -> tuple[int, int, int]:
    """Search for as many of the queries as fit, in packets of at most `len(heaps)`.

    It returns how many queries are done, the steps of their walks, and the number of pairs.
    """
    packet = _Packet(packet_points, heaps, lane_floats(), lane_floats())
    query, found, sums, kth = results
    stack = node_stack()
    done = size = steps = 0
    while done < len(queries.rows) and steps < geometry.max_steps:
        top = descend(tree, queries.positions[done], stack)
        count = _gather(points, queries, done, tree.stop[stack[top - 1]], options.labels, packet)
        positions = queries.positions[done : done + count]
        end, walked = _walk(tree, geometry, packet, positions, stack, top, options, results, size)
        steps += walked
        if end == _NO_ROOM:
            break
        # Keep the pairs that are within their final limit, with no branch to mispredict.
        for i in range(size, end):
            lane, position, pair_sum = query[i], found[i], sums[i]
            query[size], found[size], sums[size] = done + lane, tree.order[position], pair_sum
            size += pair_sum <= packet.limits[lane]
        for lane in range(count):
            kth[done + lane] = heaps[lane, 0]
        done += count
    return done, steps, size


@inlined
def _gather(
    points: Floats, queries: TreeQueries, first: int, stop: int, labels: Labels, packet: _Packet
) -> int:
    """Fill the packet with the queries from `first` on whose positions are below `stop`.

    It returns how many it has taken.
    """
    rows, positions, limits = queries
    most = min(len(packet.heaps), len(rows) - first)
    lane = 0
    while lane < most and positions[first + lane] < stop:
        query = first + lane
        for axis in range(points.shape[1]):
            packet.points[0, axis, lane] = points[rows[query], axis]
        for rank in range(packet.heaps.shape[1]):
            packet.heaps[lane, rank] = np.inf
        packet.limits[lane] = limits[query]
        packet.labels[lane] = labels.of_position[positions[query]] if len(labels.of_node) else 0
        lane += 1
    return lane


@inlined
def _walk(
    tree: Tree,
    geometry: LaneGeometry,
    packet: _Packet,
    positions: Rows,
    stack: Rows,
    top: int,
    options: _Options,
    results: _Results,
    end: int,
) -> tuple[int, int]:
    """Walk with the packet, whose home is on top of the stack, and write pairs from `end` on.

    For now, a pair's `query` is its lane, and its `row` a position. It returns the new end, or
    `_NO_ROOM`, and the steps.
    """
    labels, k, later_only, tie_margin = options
    has_labels = len(labels.of_node) > 0
    points, heaps, limits, own_labels = packet
    home = stack[top - 1]
    measured = lane_floats()
    steps = 0
    while top:
        top -= 1
        node = stack[top]
        near = (1 << len(positions)) - 1
        if has_labels:
            near &= not_equal(load(own_labels, 0), labels.of_node[node])
        if not near or (later_only and node < home):
            continue
        steps += 1
        near &= at_most(packet_to_box(tree, geometry, points, node), load(limits, 0))
        if near and tree.right[node]:
            top = push_children(tree, node, home, stack, top)
            continue
        for lane in each_lane(near):  # The node is a leaf.
            steps += 1
            sums = to_query(tree, geometry, node, points, lane)
            hits = at_most(sums, limits[lane]) & occupied(tree, node)
            if not hits:
                continue
            first = tree.start[node]
            if end + tree.stop[node] - first > len(results.sum):
                return _NO_ROOM, steps
            if later_only and node == home:
                hits &= -1 << (positions[lane] - first + 1)  # The lanes above the query's own.
            if has_labels:
                hits &= not_equal(load(labels.of_position, first), own_labels[lane])
            store(sums, measured)
            while hits:
                hit = first_lane(hits)
                hits = without_first(hits)
                results.query[end] = lane
                results.row[end] = first + hit
                results.sum[end] = measured[hit]
                end += 1
                if k and measured[hit] < heaps[lane, 0]:
                    replace_largest(heaps, lane, measured[hit])
                    last_tie = heaps[lane, 0] * (1 + SUM_MARGIN) + tie_margin
                    limits[lane] = min(limits[lane], last_tie)
                    hits &= at_most(sums, limits[lane])
    return end, steps
