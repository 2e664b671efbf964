"""Reads a SciPy adjacency matrix. A stored entry is an edge both ways, even if it is zero."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows, run_starts
from gdbscan.data.graph import AUTO, Graph, bad_length
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered

_ROUNDING = 1e-6  # relative, and wide enough for float32


def from_matrix(matrix: Any, weight: Hashable) -> Graph:
    n = matrix.shape[0]
    if matrix.shape != (n, n):
        raise ValueError(f"An adjacency matrix must be square, but this is {matrix.shape}.")
    if weight not in (None, AUTO, "weight"):
        raise ValueError(
            f"A matrix has no edge attribute {weight!r}: its values are the lengths. "
            "Leave weight out, or pass weight=None to count edges."
        )
    if weight is not None and matrix.dtype.kind not in "fiub":
        raise ValueError(f"The lengths of edges must be real numbers, not {matrix.dtype}.")
    if graph := _as_it_is(matrix, weight):
        return graph
    stored = matrix.tocoo()
    if matrix.format == "bsr" or matrix.dtype == bool:
        # Zeros that only fill a block are no edges, and neither is False.
        stored = stored.copy()
        stored.eliminate_zeros()
    p, q = (coordinate.astype(np.intp) for coordinate in stored.coords)
    edges = Pairs(p, q, None if weight is None else stored.data.astype(np.float64)).where(p != q)
    if weight is None:
        keys = np.sort(np.concatenate([edges.keys(), edges.flipped().keys()]))
        keys = keys[run_starts(keys)]
        return Graph.of(n, Pairs(keys >> 32, keys & 0xFFFFFFFF))
    assert edges.distance is not None
    for i in np.flatnonzero(~(edges.distance >= 0))[:1]:
        raise bad_length(int(edges.p[i]), int(edges.q[i]), edges.distance[i])
    # SciPy adds True and True to True, which is also the least.
    merged = _merged if matrix.dtype == bool else _unrepeated
    blocks = list(Graph.of_blocks(n, [edges]).changed(merged).edges(np.arange(n)))
    both_ways = Graph.of_blocks(n, [*blocks, *map(Pairs.flipped, blocks)])
    return both_ways.changed(lambda edges: _merged(edges, must_agree=True))


def _as_it_is(matrix: Any, weight: Hashable) -> Graph | None:
    """The usual matrix needs no sorting and no mending."""
    if matrix.format not in ("csr", "csc") or (matrix.dtype == bool and not matrix.data.all()):
        return None
    graph = Graph(matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32))
    if not _is_simple(graph.heads, graph.indptr):
        return None
    if weight is None:
        return graph
    if np.array_equal(matrix.tocsr().data, matrix.tocsc().data) and (matrix.data >= 0).all():
        return graph._replace(lengths=matrix.data.astype(np.float64))
    return None


def _unrepeated(edges: Pairs) -> Pairs:
    """Each entry once and in order. A repeat is an error if its sum is not its least part."""
    edges = edges.where(np.argsort(edges.keys()))
    starts, lengths = run_starts(edges.keys()), np.asarray(edges.distance)
    p, q = edges.p[starts], edges.q[starts]
    least, total = np.minimum.reduceat(lengths, starts), np.add.reduceat(lengths, starts)
    if (least != total).any():
        i = np.argmax(least != total)
        raise ValueError(
            f"The entry ({p[i]}, {q[i]}) is stored more than once. SciPy adds that up to "
            f"{total[i]}, but the shortest of parallel edges is {least[i]} long. Call the matrix's "
            "sum_duplicates() for the sum, or pass a networkx.MultiGraph for the shortest."
        )
    return Pairs(p, q, least)


def _merged(edges: Pairs, must_agree: bool = False) -> Pairs:
    """Each edge once and in order, with its least length."""
    edges = edges.where(np.argsort(edges.keys()))
    starts, lengths = run_starts(edges.keys()), np.asarray(edges.distance)
    p, q, least = edges.p[starts], edges.q[starts], np.minimum.reduceat(lengths, starts)
    most = np.maximum.reduceat(lengths, starts) if must_agree else least
    for i in np.flatnonzero(~np.isclose(least, most, _ROUNDING, 0))[:1]:
        raise ValueError(
            f"The matrix is that of a directed graph: the edge between {p[i]} and {q[i]} is "
            f"{least[i]} long one way and {most[i]} the other. Make it undirected, with one "
            "length for each edge."
        )
    return Pairs(p, q, least)


@tiered
def _is_simple(heads: Array, indptr: Rows) -> bool:
    """Whether rows are sorted, with no loop or repeat, and each entry has its mirror image."""
    mirror = indptr[:-1].copy()  # in each row, the first entry that no earlier row has matched
    for u in range(len(indptr) - 1):
        last = u
        for edge in range(mirror[u], indptr[u + 1]):
            v = heads[edge]
            if v <= last or mirror[v] == indptr[v + 1] or heads[mirror[v]] != u:
                return False
            mirror[v] += 1
            last = v
    return True
