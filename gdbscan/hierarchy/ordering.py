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
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, interleaved
from gdbscan.data.graph import Graph
from gdbscan.engine.duplicates import Duplicates
from gdbscan.hierarchy.candidates import CandidateEdges
from gdbscan.hierarchy.reachability import ReachabilityGraph
from gdbscan.runtime.jit import borrowing, tiered

_VERTEX_MASK = 0xFFFFFFFF  # The part of a `_heap_key` that is the vertex.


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
    """By vertex: how it has been reached so far."""

    reach: Floats
    """The least reachability. It is minus infinity once all its rows are processed."""
    source: Rows
    """The row that gave that reachability."""
    next_row: Rows
    """Its lowest unprocessed row, or -1."""


class _Heap(NamedTuple):
    """The vertices that have been reached, and have an unprocessed row."""

    keys: Rows
    """By position: a `_heap_key`."""
    levels: Floats
    """By position: the `reach` of that vertex, repeated to spare a cache miss."""
    slot: Rows
    """By vertex: its position, or -1 if it has never been in the heap."""
    size: Rows
    """The number of entries, as an array of one item that kernels can change."""


def cluster_order(
    graph: ReachabilityGraph, core: Floats, candidates: CandidateEdges
) -> ClusterOrder:
    """The ordering of all rows. `core` and `candidates` are those of the graph's vertices."""
    vertices, seeds, heap = _initial_state(graph.duplicates, core, candidates)
    n = len(vertices.vertex_of)
    result = ClusterOrder(np.empty(n, np.intp), np.full(n, np.inf), np.full(n, -1))
    lowest_row = np.zeros(1, np.intp)  # Its one item is at most the lowest unprocessed row.

    def search_dropped_edges(vertex: int) -> None:
        radius = min(candidates.longest_dropped[vertex], graph.searches.need.eps)
        for ball in graph.searches.widest.within(np.array([vertex]), radius):
            levels = np.maximum(np.asarray(ball.distance), core[vertex])
            _update_seeds(ball.q, levels, vertices.first_row[vertex], seeds, heap)

    def fill(positions: Rows) -> Iterator[None]:
        while len(positions):
            n_filled, vertex = _expand_order(positions, vertices, seeds, heap, lowest_row, result)
            if vertex >= 0:
                search_dropped_edges(vertex)
            positions = positions[n_filled:]
            yield None  # This lets the run show progress and hear Ctrl-C.

    if graph.all_joined_at < np.inf:
        # No edge is stored at the metric's largest distance. Row 0 reaches every row at that level.
        _update_seeds(np.arange(len(core)), np.full(len(core), graph.all_joined_at), 0, seeds, heap)
    # The run hands the positions to `fill` in ascending batches.
    for _ in graph.run.stream(fill, np.arange(n), threads=False):
        pass
    if n:  # Row 0 comes first and is reached by no row, though it may have been seeded above.
        result.reachability[0] = np.inf
        result.predecessor[0] = -1
    return result


def _initial_state(
    duplicates: Duplicates, core: Floats, candidates: CandidateEdges
) -> tuple[_Vertices, _Seeds, _Heap]:
    """The state before any row is processed."""
    first_row, vertex_of = duplicates
    n = len(first_row)
    unset = np.full(n, -1)
    # These are laid out by vertex, so that one cache miss fetches all of a vertex's state.
    reach, source, next_row, slot, core, first_row = interleaved(
        np.full(n, np.inf), unset, first_row, unset, core, first_row
    )
    starts, targets, levels = Graph.of_blocks(n, candidates.buffer.blocks)
    vertices = _Vertices(
        starts,
        targets,
        np.asarray(levels),
        candidates.longest_dropped,
        core,
        first_row,
        vertex_of,
        _next_duplicates(vertex_of),
    )
    heap = _Heap(np.empty(n, np.intp), np.empty(n), slot, size=np.zeros(1, np.intp))
    return vertices, _Seeds(reach, source, next_row), heap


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
    positions: Rows,
    vertices: _Vertices,
    seeds: _Seeds,
    heap: _Heap,
    lowest_row: Rows,
    result: ClusterOrder,
) -> tuple[int, int]:
    """The paper's ExpandClusterOrder: fill these positions of the order, one row at a time.

    It stops early after a vertex with dropped edges, which the caller must search for. Returns how
    many positions are filled, and that vertex or -1.
    """
    reach, source, next_row = seeds
    for done in range(len(positions)):
        if heap.size[0]:
            p = heap.keys[0] & _VERTEX_MASK
        else:  # Nothing is reachable, so the lowest unprocessed row is next.
            while next_row[vertices.vertex_of[lowest_row[0]]] != lowest_row[0]:
                lowest_row[0] += 1
            p = vertices.vertex_of[lowest_row[0]]

        row = next_row[p]
        result.order[positions[done]] = row
        result.reachability[row] = reach[p]
        result.predecessor[row] = source[p]

        next_row[p] = vertices.next_duplicate[row]
        if next_row[p] < 0:
            reach[p] = -np.inf
        if heap.size[0]:
            _advance_top(heap, next_row[p], p)

        if row == vertices.first_row[p]:
            _offer(p, vertices.core[p], row, seeds, heap)  # The row reaches its own duplicates.
            for edge in range(vertices.starts[p], vertices.starts[p + 1]):
                _offer(np.intp(vertices.targets[edge]), vertices.levels[edge], row, seeds, heap)
            if vertices.longest_dropped[p] >= 0:
                return done + 1, p
    return len(positions), -1


@tiered
def _update_seeds(targets: Rows, levels: Floats, row: int, seeds: _Seeds, heap: _Heap) -> None:
    """The paper's OrderSeeds::update, along edges from this row to these vertices."""
    for edge in range(len(targets)):
        _offer(targets[edge], levels[edge], row, seeds, heap)


@borrowing
def _offer(vertex: Any, level: float, row: int, seeds: _Seeds, heap: _Heap) -> None:
    """Let the row reach the vertex at this level, if no row has done so at one as low."""
    if level < seeds.reach[vertex]:
        seeds.reach[vertex] = level
        seeds.source[vertex] = row
        _insert_or_decrease(heap, level, _heap_key(seeds.next_row[vertex], vertex))


# The binary heap.


@borrowing
def _heap_key(row: int, vertex: int) -> int:
    """A vertex and its next row in one integer, which sorts by the row."""
    return (row << 32) | vertex


@borrowing
def _insert_or_decrease(heap: _Heap, level: float, key: int) -> None:
    """Put a vertex into the heap at this level, or move it up if it is there already."""
    keys, levels, slot, size = heap
    at = slot[key & _VERTEX_MASK]
    if at < 0:
        at = size[0]
        size[0] += 1
    while at:
        parent = (at - 1) >> 1
        if not _comes_before(level, key, levels[parent], keys[parent]):
            break
        _store(heap, at, levels[parent], keys[parent])
        at = parent
    _store(heap, at, level, key)


@borrowing
def _advance_top(heap: _Heap, next_row: int, vertex: int) -> None:
    """Keep the vertex at the top in the heap under its next row, or remove it if that is -1."""
    keys, levels, _, _ = heap
    if next_row >= 0:
        level, key = levels[0], _heap_key(next_row, vertex)
    else:
        heap.size[0] -= 1
        level, key = levels[heap.size[0]], keys[heap.size[0]]
    # That entry now sinks from the top to its place.
    size = heap.size[0]
    at = 0
    while 2 * at + 1 < size:
        left = 2 * at + 1
        right = left + (left + 1 < size)  # With no right child, this is `left` again.
        child = left + _comes_before(levels[right], keys[right], levels[left], keys[left])
        if not _comes_before(levels[child], keys[child], level, key):
            break
        _store(heap, at, levels[child], keys[child])
        at = child
    _store(heap, at, level, key)


@borrowing
def _comes_before(level: float, key: int, other_level: float, other_key: int) -> bool:
    """The order of the heap. It has no branch, which the processor would often mispredict."""
    return (level < other_level) | ((level == other_level) & (key < other_key))


@borrowing
def _store(heap: _Heap, at: int, level: float, key: int) -> None:
    heap.slot[key & _VERTEX_MASK] = at
    heap.keys[at] = key
    heap.levels[at] = level
