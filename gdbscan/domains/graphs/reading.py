"""Reads the user's graph into a `Graph` in CSR form, which shares no memory with the original.

The graph may be a list of edges, a sparse matrix or a NetworkX graph, and each has a section below.
Loops are dropped. A `Quantity` from `attributes.py` says which number to read for each edge, if
any. An *entry* is an edge as one of its two ends lists it, and its *mirror* is the entry of the
same edge at the other end. In a matrix, those are the cells (u, v) and (v, u).
"""

from collections.abc import Callable, Hashable
from itertools import chain, count, pairwise
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, offsets, run_starts, unpack
from gdbscan.checks import brief
from gdbscan.data import Data, is_graph, is_sparse
from gdbscan.data.edge_list import DIRECTED, EdgeList, read_edges
from gdbscan.data.graph import AUTO, Graph, takes_kernels
from gdbscan.domains.graphs.attributes import (
    InColumns,
    InDicts,
    Length,
    Number,
    Passing,
    Quantity,
    Weight,
    show_edge,
)
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import SHORTEST_SLICE, Run, current_run

_ASYMMETRY = 1e-6  # An edge's two entries may differ by this share, which allows for float32.
_ENTRIES_PER_SEARCH = 4  # A search in a row takes as long as checking this many entries.
_SLICES_PER_TASK = 8  # A task of `_is_simple` needs this many times `SHORTEST_SLICE` entries.


def read_graph(data: Data, weight: Hashable = None) -> Graph:
    """With a `weight`, edges have lengths if the graph has any, and come shortest first."""
    graph = _read(data, None if weight is None else Length(weight))
    return graph if graph.lengths is None else graph.shortest_first()


def read_weighted(data: Data, weight: Hashable) -> Graph:
    """With a `weight`, the graph's `lengths` are the weights of its edges."""
    return _read(data, None if weight is None or weight is False else Weight(weight))


def read_passing(data: Data, test: Callable[[Any], Any]) -> Graph:
    """The edges whose attributes pass the test. Of parallel edges, one is enough."""
    return _read(data, Passing(test)).shortest_first()


def _read(data: Data, quantity: Quantity | None) -> Graph:
    source = data.values if data.graph is None else data.graph
    if isinstance(source, Graph):  # A result's snapshot, which was read in this way already.
        return source._replace(lengths=None) if quantity is None else source
    if is_graph(source):
        return _from_networkx(source, quantity)
    if isinstance(source, EdgeList):
        return _from_edge_list(source, quantity)
    if not is_sparse(source):
        read_edges(source)  # This raises a more exact error if they are not edges at all.
        raise TypeError(
            f"This call takes each row of {brief(source)} as an object, not as an edge. Pass a "
            "networkx.Graph of these edges."
        )
    if source.shape != (source.shape[0], source.shape[0]):
        raise ValueError(f"An adjacency matrix must be square, but this is {source.shape}.")
    if quantity is None or isinstance(quantity, Number):
        return _from_matrix(source, quantity)
    return _from_edge_list(_entries_as_edges(source), quantity)


# Lists of edges.


def _from_edge_list(source: EdgeList, quantity: Quantity | None) -> Graph:
    n = len(source.names)
    if quantity is None:
        return Graph.simple(n, source.p, source.q, current_run())
    kept = np.flatnonzero(source.p != source.q)
    values = quantity.read(InColumns(source, kept))
    if values is None:
        return _from_edge_list(source, None)

    p = source.p[kept].astype(np.intp)
    q = source.q[kept].astype(np.intp)
    keys = Pairs(np.minimum(p, q), np.maximum(p, q)).keys()
    order = np.argsort(keys)
    keys, values = keys[order], values[order]
    starts = run_starts(keys)
    p, q = unpack(keys[starts])
    if len(starts) < len(keys):
        if isinstance(quantity, Weight) and not source.is_multigraph:
            values = _one_weight_each(source.names, p, q, values, starts)
        else:
            values = quantity.merged(values, starts)
    edges = Pairs(p, q, values)
    return Graph.of_blocks(n, [edges, edges.flipped()])


def _one_weight_each(nodes: list[Any], p: Rows, q: Rows, weights: Floats, starts: Rows) -> Floats:
    """The weight of each run of repeats of one edge, where the runs begin at `starts`.

    An edge may be listed again, as from its other end, but not with another weight.
    """
    least = np.minimum.reduceat(weights, starts)
    most = np.maximum.reduceat(weights, starts)
    agree = np.isclose(least, most, rtol=_ASYMMETRY, atol=0)
    if not agree.all():
        i = np.argmin(agree)
        raise ValueError(
            f"The {show_edge(nodes[p[i]], nodes[q[i]])} is listed with the weights {least[i]} and "
            f"{most[i]}, as if it were directed or parallel. List it once, with their sum or "
            "their mean. In a networkx.MultiGraph, weights add up."
        )
    return least


# Matrices. A stored entry is an edge both ways, even if it is zero.


def _from_matrix(matrix: Any, number: Number | None) -> Graph:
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


def _entries_as_edges(matrix: Any) -> EdgeList:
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
    """Whether rows are sorted, with no loop or repeat, and each entry has its mirror image.

    That is so if the entries above the diagonal have distinct mirror images, and are half of all.
    """
    indptr, heads, _ = graph
    if not takes_kernels(graph.n, len(heads) // 2):
        entries = Pairs(graph.tails(), heads.astype(np.intp))
        keys, mirrors = entries.keys(), np.sort(entries.flipped().keys())
        is_tidy = (keys[:-1] < keys[1:]).all() and (entries.p != entries.q).all()
        return bool(is_tidy) and np.array_equal(keys, mirrors)

    def count(cut: tuple[int, int]) -> int:
        return _count_mirrored(indptr, heads, *cut, np.zeros(graph.n, np.intp))

    # Each task but the first does a binary search in each row that it touches. So a second one
    # pays only in a large graph, and many only if the rows are long.
    least_entries = _ENTRIES_PER_SEARCH * graph.n + _SLICES_PER_TASK * SHORTEST_SLICE()
    n_tasks = min(max(run.workers, len(heads) // (32 * BLOCK)), len(heads) // least_entries)
    cuts = [0, graph.n]
    if n_tasks > 1:  # A sample shows which rows have equal shares of the work.
        p, q, _ = graph.sampled_edges()
        rows_above_diagonal = p[p < q]
        step = len(rows_above_diagonal) // n_tasks + 1
        cuts = sorted({*cuts, *rows_above_diagonal[::step][1:].tolist()})
    counts = run.map(count, list(pairwise(cuts)))
    return min(counts) >= 0 and 2 * sum(counts) == len(heads)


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
        last = n
        e = indptr[u + 1] - 1
        while e >= indptr[u] and heads[np.uintp(e)] > u:
            if heads[np.uintp(e)] >= last:
                return -1
            last = heads[np.uintp(e)]
            v = np.uint32(last)
            mirror = max(expected[v], indptr[v])
            end = indptr[v + 1]
            if start and not expected[v]:  # A binary search skips the rows of earlier tasks.
                size = end - mirror
                while size > 1:
                    half = size // 2
                    mirror += half * (heads[np.uintp(mirror + half)] <= u)
                    size -= half
            if mirror == end or heads[np.uintp(mirror)] != u:
                return -1
            expected[v] = mirror + 1
            found += 1
            e -= 1
    return found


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
    agree = np.isclose(least, most, rtol=_ASYMMETRY, atol=0)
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


# NetworkX. Reading its dicts takes most of the time of a run, so the loops are those of `map`.


def _from_networkx(source: Any, quantity: Quantity | None) -> Graph:
    """Read a NetworkX graph. A *record* is the dict in which it keeps an entry's attributes."""
    import networkx

    if source.is_directed():
        raise ValueError(
            DIRECTED + "graph.to_undirected(), with reciprocal=True to keep only the edges that go "
            "both ways."
        )
    nodes = list(source)
    adjacency = list(map(itemgetter(1), source.adjacency()))
    if list(map(itemgetter(0), source.adjacency())) != nodes:  # Some views have another order.
        adjacency = list(map(source.adj.__getitem__, nodes))
    degrees = np.fromiter(map(len, adjacency), np.intp, len(nodes))
    tails = np.repeat(np.arange(len(nodes)), degrees)
    entries = np.arange(len(tails))

    is_view = networkx.is_frozen(source)
    has_plain_dicts = type(source) in (networkx.Graph, networkx.MultiGraph) and not is_view
    values = dict.values if has_plain_dicts else methodcaller("values")
    records = np.fromiter(chain.from_iterable(map(values, adjacency)), object, len(entries))

    mirror = _mirror_entries(records) if has_plain_dicts else None
    # An entry that is its own mirror must be a loop. If it is not, the ends do not share their
    # dicts, and each head is looked up by its node instead.
    unpaired = [] if mirror is None else tails[mirror == entries].tolist()
    if mirror is not None and all(nodes[u] in adjacency[u] for u in unpaired):
        heads = tails[mirror]
    else:
        mirror = entries
        row_of = dict(zip(nodes, count()))
        listed = chain.from_iterable(adjacency)
        heads = np.fromiter(map(row_of.__getitem__, listed), np.intp, len(entries))

    edges = Pairs(tails, heads)
    is_loop = tails == heads
    if quantity is not None:
        one_way = np.flatnonzero((entries <= mirror) & ~is_loop)
        found = _read_records(
            nodes, edges.where(one_way), records[one_way].tolist(), source.is_multigraph(), quantity
        )
        if found is not None:
            lengths = np.empty(len(entries))
            lengths[one_way] = lengths[mirror[one_way]] = found
            edges = Pairs(tails, heads, lengths)
    return Graph.of(len(nodes), edges.where(~is_loop) if is_loop.any() else edges)


def _mirror_entries(records: Array) -> Rows | None:
    """For each entry, that of the same edge at its other end. No node is hashed to find it.

    NetworkX keeps one dict for both ends of an edge, and an array of objects holds addresses.
    The result is None if several edges share a dict.
    """
    addresses = np.frombuffer(records.tobytes(), np.intp)
    order = np.argsort(addresses)
    addresses = addresses[order]
    firsts = np.flatnonzero(addresses[:-1] == addresses[1:])
    if (np.diff(firsts) == 1).any():
        return None
    there, back = order[firsts], order[firsts + 1]
    mirror = np.arange(len(records))
    mirror[there] = back
    mirror[back] = there
    return mirror


def _read_records(
    nodes: list[Any], edges: Pairs, records: list[Any], is_multigraph: bool, quantity: Quantity
) -> Floats | None:
    """The value of each record, or None if edges are to be counted.

    A record holds an edge's attributes or, in a multigraph, those of parallel edges by key.
    """
    if not is_multigraph:
        return quantity.read(InDicts(nodes, edges.p, edges.q, records))
    sizes = np.fromiter(map(len, records), np.intp, len(records))
    dicts = [edge for parallel in records for edge in parallel.values()]
    values = quantity.read(InDicts(nodes, edges.p.repeat(sizes), edges.q.repeat(sizes), dicts))
    return None if values is None else quantity.merged(values, offsets(sizes)[:-1])
