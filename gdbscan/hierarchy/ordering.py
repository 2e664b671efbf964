"""The cluster ordering of OPTICS (Ankerst, Breunig, Kriegel and Sander 1999).

The algorithm outputs one row at a time, and then lowers the reachability of that row's neighbours.
It does not search for them, but follows the few edges that the module `candidates` has stored. The
*level* of an edge is the reachability that it offers to its target. Edges that did not fit in
memory are *dropped*, and their source searches for them again when its turn comes.

The paper's seed list, of the rows that are reachable but not yet processed, is a binary heap of
vertices. A *vertex* stands for a set of equal rows, which come out in row order. Only the first of
them updates other seeds, since the rest would add nothing.

Invariant: the next row in the order is the unprocessed one of least reachability, and of those the
lowest. If none is reachable, it is the lowest unprocessed row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, interleaved
from gdbscan.data.graph import Graph
from gdbscan.hierarchy.candidates import CandidateEdges
from gdbscan.hierarchy.reachability import ReachabilityGraph
from gdbscan.runtime.jit import borrowing, tiered

_VERTEX_MASK = 0xFFFFFFFF  # The part of a `_heap_key` that is the vertex.

# The two items of `_Seeds.counters`.
_HEAP_SIZE = 0
_LOWEST_UNPROCESSED = 1  # No unprocessed row is below this.


class ClusterOrder(NamedTuple):
    """The rows in order and, by row, their reachability and the row that gave it (or -1)."""

    order: Rows
    reachability: Floats
    predecessor: Rows


class _Vertices(NamedTuple):
    """The input of the ordering, which does not change."""

    starts: Rows
    """The edges out of vertex v are those from `starts[v]` up to `starts[v + 1]`."""
    targets: Array
    """By edge: the vertex that it leads to."""
    levels: Floats
    """By edge."""
    longest_dropped: Floats
    """By vertex: its longest edge that memory could not hold, or minus infinity."""
    core: Floats
    """By vertex: its core distance."""
    first_row: Rows
    """By vertex: the lowest of its rows."""
    vertex_of: Rows
    """By row."""
    next_duplicate: Rows
    """By row: the next row of the same vertex, or -1."""


class _Seeds(NamedTuple):
    """The seed list. The first four arrays are by vertex."""

    reach: Floats
    """The least reachability so far. It is minus infinity once all its rows are processed."""
    source: Rows
    """The row that gave that reachability."""
    next_row: Rows
    """Its lowest unprocessed row, or -1."""
    slot: Rows
    """Its position in the heap, or -1 if it has never been there."""
    keys: Rows
    """The heap, as one `_heap_key` for each entry."""
    levels: Floats
    """By position in the heap: the `reach` of that entry, repeated to spare a cache miss."""
    counters: Rows
    """The two numbers that the kernels keep between calls: `_HEAP_SIZE`, `_LOWEST_UNPROCESSED`."""


def cluster_order(
    graph: ReachabilityGraph, core: Floats, candidates: CandidateEdges
) -> ClusterOrder:
    """The ordering of all rows. `core` and `candidates` are those of the graph's vertices."""
    # These are the first row of each vertex, and the vertex of each row.
    firsts, sets = graph.duplicates
    n = len(sets)
    n_vertices = len(firsts)
    unset = np.full(n_vertices, -1)
    # These are laid out by vertex, so that one cache miss fetches all of a vertex's state.
    reach, source, next_row, slot, core, firsts = interleaved(
        np.full(n_vertices, np.inf), unset, firsts, unset, core, firsts
    )
    seeds = _Seeds(
        reach,
        source,
        next_row,
        slot,
        keys=np.empty(n_vertices, np.intp),
        levels=np.empty(n_vertices),
        counters=np.zeros(2, np.intp),
    )
    starts, targets, levels = Graph.of_blocks(n_vertices, candidates.buffer.blocks)
    vertices = _Vertices(
        starts,
        targets,
        np.asarray(levels),
        candidates.longest_dropped,
        core,
        first_row=firsts,
        vertex_of=sets,
        next_duplicate=_next_duplicates(sets),
    )
    result = ClusterOrder(np.empty(n, np.intp), np.full(n, np.inf), np.full(n, -1))

    def search_dropped_edges(vertex: int) -> None:
        radius = min(candidates.longest_dropped[vertex], graph.searches.need.eps)
        for ball in graph.searches.widest.within(np.array([vertex]), radius):
            reachability = np.maximum(np.asarray(ball.distance), core[vertex])
            _update_seeds(ball.q, reachability, firsts[vertex], seeds)

    def fill(positions: Rows) -> Iterator[None]:
        while len(positions):
            n_filled, incomplete = _expand_order(positions, vertices, seeds, result)
            if incomplete >= 0:
                search_dropped_edges(incomplete)
            positions = positions[n_filled:]
            yield None

    if graph.diameter < np.inf:
        # No edge is stored at the metric's largest distance. Row 0 reaches every row at that level.
        _update_seeds(np.arange(n_vertices), np.full(n_vertices, graph.diameter), 0, seeds)
    # The run hands out the positions in batches, so that it can show progress and hear Ctrl-C.
    for _ in graph.run.stream(fill, np.arange(n), threads=False):
        pass
    if n:  # Row 0 comes first and is reached by no row, though it may have been seeded above.
        result.reachability[0] = np.inf
        result.predecessor[0] = -1
    return result


def merged_orders(n: int, orders: list[tuple[Rows, ClusterOrder]]) -> ClusterOrder:
    """The ordering of all n rows, from each unconnected part's ascending rows and its ordering.

    A *stretch* of the order runs from one row with no predecessor up to the next. It starts at the
    lowest row that is left, and never leaves that row's part. So the stretches of all parts need
    only be sorted by their first rows.
    """
    if len(orders) == 1:
        return orders[0][1]
    reachability = np.empty(n)
    predecessor = np.empty(n, np.intp)
    for rows, own in orders:
        reachability[rows] = own.reachability
        predecessor[rows] = np.where(own.predecessor < 0, -1, rows[own.predecessor])
    order = np.concatenate([rows[own.order] for rows, own in orders])
    is_start = predecessor[order] < 0
    start_of_stretch = order[is_start][np.cumsum(is_start) - 1]
    order = order[np.argsort(start_of_stretch, kind="stable")]
    return ClusterOrder(order, reachability, predecessor)


def _next_duplicates(sets: Rows) -> Rows:
    """For each row, the next row of the same set, or -1."""
    rows = Groups(sets).rows
    earlier, later = rows[:-1], rows[1:]
    same = sets[earlier] == sets[later]
    next_duplicate = np.full(len(sets), -1)
    next_duplicate[earlier[same]] = later[same]
    return next_duplicate


@tiered
def _expand_order(
    positions: Rows, vertices: _Vertices, seeds: _Seeds, result: ClusterOrder
) -> tuple[int, int]:
    """The paper's ExpandClusterOrder: fill these positions of the order, one row at a time.

    It stops early after a vertex with dropped edges, which the caller must search for. Returns how
    many positions are filled, and that vertex or -1.
    """
    starts, targets, edge_levels, longest_dropped, core, first_row, vertex_of, next_duplicate = (
        vertices
    )
    reach, source, next_row, slot, keys, levels, counters = seeds
    order, reachability, predecessor = result
    for done in range(len(positions)):
        # The next vertex is the top of the heap or, if that is empty, has the lowest row left.
        size = counters[_HEAP_SIZE]
        if size:
            p = keys[0] & _VERTEX_MASK
        else:
            lowest = counters[_LOWEST_UNPROCESSED]
            while next_row[vertex_of[lowest]] != lowest:
                lowest += 1
            counters[_LOWEST_UNPROCESSED] = lowest
            p = vertex_of[lowest]

        row = next_row[p]
        order[positions[done]] = row
        reachability[row] = reach[p]
        predecessor[row] = source[p]

        # The vertex leaves the heap, or stays there under its next duplicate.
        next_row[p] = next_duplicate[row]
        if next_row[p] < 0:
            reach[p] = -np.inf
        if size:
            if next_row[p] < 0:
                size -= 1
                level, key = levels[size], keys[size]
            else:
                level, key = reach[p], _heap_key(next_row[p], p)
            counters[_HEAP_SIZE] = size
            _replace_top(slot, keys, levels, size, level, key)
        if row != first_row[p]:
            continue

        # The loop starts one turn early. That turn stands for an edge from the vertex to itself at
        # its core distance, by which the row reaches its own duplicates.
        for edge in range(starts[p] - 1, starts[p + 1]):
            q, level = (p, core[p]) if edge < starts[p] else (targets[edge], edge_levels[edge])
            if level < reach[q]:
                reach[q] = level
                source[q] = row
                _insert_or_decrease(slot, keys, levels, counters, level, _heap_key(next_row[q], q))
        if longest_dropped[p] >= 0:
            return done + 1, p
    return len(positions), -1


@tiered
def _update_seeds(targets: Rows, edge_levels: Floats, row: int, seeds: _Seeds) -> None:
    """The paper's OrderSeeds::update, along edges from this row to these vertices."""
    reach, source, next_row, slot, keys, levels, counters = seeds
    for edge, q in enumerate(targets):
        level = edge_levels[edge]
        if level < reach[q]:
            reach[q] = level
            source[q] = row
            _insert_or_decrease(slot, keys, levels, counters, level, _heap_key(next_row[q], q))


@borrowing
def _heap_key(row: int, vertex: int) -> int:
    """A vertex and its next row in one integer, which sorts by the row."""
    return row << 32 | vertex


@borrowing
def _insert_or_decrease(
    slot: Rows, keys: Rows, levels: Floats, counters: Rows, level: float, key: int
) -> None:
    """Put a vertex into the heap at this level, or move it up if it is there already."""
    at = slot[key & _VERTEX_MASK]
    if at < 0:
        at = counters[_HEAP_SIZE]
        counters[_HEAP_SIZE] += 1
    while at:
        parent = (at - 1) >> 1
        if not _comes_before(level, key, levels[parent], keys[parent]):
            break
        _store(slot, keys, levels, at, levels[parent], keys[parent])
        at = parent
    _store(slot, keys, levels, at, level, key)


@borrowing
def _replace_top(slot: Rows, keys: Rows, levels: Floats, size: int, level: float, key: int) -> None:
    """Put this entry in place of the first of a heap of this size, and move it down."""
    at = 0
    while 2 * at + 1 < size:
        left = 2 * at + 1
        right = left + (left + 1 < size)  # With no right child, this is `left` again.
        child = left + _comes_before(levels[right], keys[right], levels[left], keys[left])
        if not _comes_before(levels[child], keys[child], level, key):
            break
        _store(slot, keys, levels, at, levels[child], keys[child])
        at = child
    _store(slot, keys, levels, at, level, key)


@borrowing
def _comes_before(level: float, key: int, other_level: float, other_key: int) -> bool:
    """The order of the heap. It has no branch, which the processor would often mispredict."""
    return (level < other_level) | ((level == other_level) & (key < other_key))


@borrowing
def _store(slot: Rows, keys: Rows, levels: Floats, at: int, level: float, key: int) -> None:
    slot[key & _VERTEX_MASK] = at
    keys[at] = key
    levels[at] = level
