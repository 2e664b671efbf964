"""Reads a sparse adjacency matrix into a `Graph` in CSR form.

A stored entry is an edge both ways, even if it is zero. Loops are dropped. The *mirror* of the
entry (u, v) is (v, u). A `Number` says that the entries' values are to be read, as lengths or as
weights, and which values are valid.

The usual matrix is sorted and symmetric already, and is only checked and copied. Any other is
rebuilt from its entries.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, run_starts
from gdbscan.data.edge_lengths import AUTO
from gdbscan.data.edge_list import EdgeList
from gdbscan.data.graph import Graph, takes_kernels
from gdbscan.domains.graphs.attributes import Number, show_edge
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import SHORTEST_SLICE, Run, current_run

ASYMMETRY = 1e-6
"""The values of an edge's two directions may differ by this share, which allows for float32."""

_ENTRIES_PER_SEARCH = 4  # A search in a row takes as long as checking this many entries.
_ENTRIES_PER_TASK = 32 * BLOCK  # Ctrl-C is heard between tasks.
_SLICES_PER_TASK = 8  # A task of `_is_simple` needs this many times `SHORTEST_SLICE` entries.


def read_matrix(matrix: Any, number: Number | None) -> Graph:
    n = matrix.shape[0]
    if number is not None and number.name not in (True, AUTO, "weight"):
        raise ValueError(
            f"A matrix has no edge attribute {number.name!r}: its values are the {number.noun}s. "
            "Pass weight='weight' for those, or weight=None to count edges."
        )
    if number is not None and matrix.dtype.kind not in "fiub":
        raise ValueError(f"The {number.noun}s of edges must be real numbers, not {matrix.dtype}.")
    graph = _from_canonical_matrix(matrix, number)
    if graph is not None:
        return graph

    p, q, values = _entries(matrix)
    if number is None:
        return Graph.simple(n, p, q, current_run())

    edges = Pairs(p, q, values.astype(np.float64)).where(p != q)
    lengths = np.asarray(edges.distance)
    is_valid = number.are_valid(lengths)
    if not is_valid.all():
        i = np.argmin(is_valid)
        raise number.invalid(show_edge(int(edges.p[i]), int(edges.q[i])), lengths[i])
    # Merge the repeats of each cell, list every edge from both ends, and merge the two directions.
    # SciPy adds True and True to True, so repeated truth values are not ambiguous.
    merge = _merge_directions if matrix.dtype == bool else _merge_repeats
    blocks = list(Graph.of_blocks(n, [edges]).changed(merge).edges(np.arange(n)))
    both_ways = Graph.of_blocks(n, [*blocks, *map(Pairs.flipped, blocks)])
    return both_ways.changed(_merge_directions)


def _entries(matrix: Any) -> tuple[Rows, Rows, Array]:
    """The row, column and value of each entry that is an edge."""
    stored = matrix.tocoo()
    if matrix.format == "bsr" or matrix.dtype == bool:
        # Zeros that only fill a block are no edges, and neither is False.
        stored = stored.copy()
        stored.eliminate_zeros()
    p, q = (coordinate.astype(np.intp) for coordinate in stored.coords)
    return p, q, stored.data


def as_edge_list(matrix: Any) -> EdgeList:
    p, q, values = _entries(matrix)
    return EdgeList(list(range(matrix.shape[0])), p, q, {"weight": lambda: values})


def _from_canonical_matrix(matrix: Any, number: Number | None) -> Graph | None:
    """The graph of the usual matrix, which needs no sorting and no mending. None for any other."""
    if matrix.format not in ("csr", "csc") or (matrix.dtype == bool and not matrix.data.all()):
        return None
    run = current_run()
    graph = Graph(matrix.indptr.astype(np.intp), np.empty(matrix.nnz, np.int32))
    run.map_slices(lambda part: np.copyto(graph.heads[part], matrix.indices[part]), matrix.nnz)
    if not _is_simple(graph, run):
        return None
    if number is None:
        return graph
    values = matrix.data.astype(np.float64)
    # The pattern is symmetric, so the values are too if they read the same by row as by column.
    is_symmetric = np.array_equal(matrix.tocsr().data, matrix.tocsc().data)
    if is_symmetric and number.are_valid(values).all():
        return graph._replace(lengths=values)
    return None


def _is_simple(graph: Graph, run: Run) -> bool:
    """Whether rows are sorted, with no loop or repeat, and each entry has its mirror.

    That is so if the entries above the diagonal have distinct mirrors, and are half of all.
    """
    indptr, heads, _ = graph
    if not takes_kernels(graph.n, len(heads) // 2):
        entries = Pairs(graph.tails(), heads.astype(np.intp))
        keys, mirrors = entries.keys(), np.sort(entries.flipped().keys())
        is_tidy = (keys[:-1] < keys[1:]).all() and (entries.p != entries.q).all()
        return bool(is_tidy) and np.array_equal(keys, mirrors)

    def count_mirrored(rows: slice) -> int:
        expected = np.zeros(graph.n, np.intp)
        return _count_mirrored(indptr, heads, rows.start, rows.stop, expected)

    counts = run.map(count_mirrored, _shares_of_rows(graph, run))
    return min(counts) >= 0 and 2 * sum(counts) == len(heads)


def _shares_of_rows(graph: Graph, run: Run) -> list[slice]:
    """The tasks of `_is_simple`: runs of rows with about as many entries above the diagonal."""
    # Each task but the first does a binary search in each row that it touches. So a second one
    # pays only in a large graph, and many only if the rows are long.
    least_entries = _ENTRIES_PER_SEARCH * graph.n + _SLICES_PER_TASK * SHORTEST_SLICE()
    wanted = max(run.workers, len(graph.heads) // _ENTRIES_PER_TASK)
    n_tasks = min(wanted, len(graph.heads) // least_entries)
    if n_tasks <= 1:
        return [slice(0, graph.n)]
    p, q, _ = graph.sampled_edges()
    sampled_rows = p[p < q]
    step = len(sampled_rows) // n_tasks + 1
    cuts = sorted({0, *sampled_rows[step::step].tolist(), graph.n})
    return [slice(start, stop) for start, stop in pairwise(cuts)]


@kernel
@borrowing
def _count_mirrored(indptr: Rows, heads: Array, start: int, stop: int, expected: Rows) -> int:
    """How many entries these rows have above the diagonal.

    The result is -1 if those are not strictly ascending in each row, or if one lacks its mirror.
    Rows come in order, so the mirrors in any one row must be found one after the other.
    `expected` starts as zeros, and gets for each row the entry after the last mirror found there.
    """
    n = len(indptr) - 1
    found = 0
    for u in range(start, stop):
        previous = n
        e = indptr[u + 1] - 1  # The row is read backwards, down to the diagonal.
        while e >= indptr[u] and heads[np.uintp(e)] > u:
            if heads[np.uintp(e)] >= previous:
                return -1
            previous = heads[np.uintp(e)]
            v = np.uint32(previous)  # Unsigned indices spare numba's test for negative ones.
            mirror = max(expected[v], indptr[v])
            end = indptr[v + 1]
            if start and not expected[v]:  # This skips the mirrors of earlier tasks' rows.
                mirror = _last_up_to(heads, mirror, end, u)
            if mirror == end or heads[np.uintp(mirror)] != u:
                return -1
            expected[v] = mirror + 1
            found += 1
            e -= 1
    return found


@borrowing
def _last_up_to(heads: Array, first: int, end: int, u: int) -> int:
    """By binary search, the last of the entries `first:end` whose head is at most u, or `first`."""
    size = end - first
    while size > 1:
        half = size // 2
        first += half * (heads[np.uintp(first + half)] <= u)
        size -= half
    return first


def _merge_repeats(edges: Pairs) -> Pairs:
    """Each entry once and in order. A repeat is an error if its sum is not its least part."""
    p, q, least, total = _reduce_parallel(edges, np.add)
    if (least != total).any():
        i = np.argmax(least != total)
        raise ValueError(
            f"The entry ({p[i]}, {q[i]}) is stored more than once. SciPy adds that up to "
            f"{total[i]}, but the shortest of parallel edges is {least[i]} long. Call the matrix's "
            "sum_duplicates() for the sum, or pass a networkx.MultiGraph for the shortest."
        )
    return Pairs(p, q, least)


def _merge_directions(edges: Pairs) -> Pairs:
    """Each edge once and in order. Its lengths must agree, but for rounding."""
    p, q, least, most = _reduce_parallel(edges, np.maximum)
    agree = np.isclose(least, most, rtol=ASYMMETRY, atol=0)
    if not agree.all():
        i = np.argmin(agree)
        raise ValueError(
            f"The matrix is that of a directed graph: the edge between {p[i]} and {q[i]} is "
            f"{least[i]} one way and {most[i]} the other. Make it undirected, with one value for "
            "each edge."
        )
    return Pairs(p, q, least)


def _reduce_parallel(edges: Pairs, reduction: np.ufunc) -> tuple[Rows, Rows, Floats, Floats]:
    """For each set of parallel edges: its two ends, its least length, and its reduced lengths."""
    edges = edges.where(np.argsort(edges.keys()))
    starts = run_starts(edges.keys())
    lengths = np.asarray(edges.distance)
    least = np.minimum.reduceat(lengths, starts)
    return edges.p[starts], edges.q[starts], least, reduction.reduceat(lengths, starts)
