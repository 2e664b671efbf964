"""From a NetworkX graph or a SciPy adjacency matrix to a `Graph` that shares nothing with it.

Loops are dropped. Of parallel edges the shortest stays.
"""

import contextlib
from collections.abc import Hashable
from itertools import chain, count, repeat
from operator import contains, itemgetter, methodcaller
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, Floats, Rows, offsets, run_starts, unpack
from gdbscan.checks import brief
from gdbscan.data import Data, is_sparse
from gdbscan.data.edge_lengths import compound_length_names, cost_names, length_names
from gdbscan.data.graph import AUTO, Graph
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered

_ASYMMETRY = 1e-6  # By this share an edge's two entries may differ. It is wide enough for float32.


def read_graph(data: Data, weight: Hashable = None) -> Graph:
    """With a `weight`, edges have lengths if the graph has any, and come shortest first."""
    source = data.values if data.graph is None else data.graph
    if isinstance(source, Graph):  # A result's snapshot, whose lengths were chosen already.
        graph = source._replace(lengths=None) if weight is None else source
    elif is_sparse(source):
        graph = _from_matrix(source, weight)
    elif data.graph is not None:
        graph = _from_networkx(source, weight)
    else:
        raise TypeError(
            f"Expected a NetworkX graph or a SciPy sparse adjacency matrix, not {brief(source)}. "
            + errors.wording(
                "Pass networkx.Graph(edges) for a list of edges, or scipy.sparse.csr_array(array).",
                "Pass --graph if the file lists edges.",
            )
        )
    return graph if graph.lengths is None else graph.shortest_first()


def _bad_length(u: Any, v: Any, length: Any) -> ValueError:
    return ValueError(
        f"The edge between {brief(u)} and {brief(v)} has the length {length}. It must be a "
        "number, 0 or more; mend or remove the edge."
    )


# Matrices. A stored entry is an edge both ways, even if it is zero.


def _from_matrix(matrix: Any, weight: Hashable) -> Graph:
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
    graph = _from_canonical_matrix(matrix, weight)
    if graph is not None:
        return graph

    stored = matrix.tocoo()
    if matrix.format == "bsr" or matrix.dtype == bool:
        # Zeros that only fill a block are no edges, and neither is False.
        stored = stored.copy()
        stored.eliminate_zeros()
    p, q = (coordinate.astype(np.intp) for coordinate in stored.coords)
    if weight is None:
        edges = Pairs(p, q).where(p != q)
        keys = np.sort(np.concatenate([edges.keys(), edges.flipped().keys()]))
        return Graph.of(n, Pairs(*unpack(keys[run_starts(keys)])))

    edges = Pairs(p, q, stored.data.astype(np.float64)).where(p != q)
    lengths = np.asarray(edges.distance)
    is_valid = lengths >= 0
    if not is_valid.all():
        i = np.argmin(is_valid)
        raise _bad_length(int(edges.p[i]), int(edges.q[i]), lengths[i])
    # SciPy adds True and True to True, so repeated truth values are not ambiguous.
    merge = _merge_directions if matrix.dtype == bool else _merge_repeats
    blocks = list(Graph.of_blocks(n, [edges]).changed(merge).edges(np.arange(n)))
    both_ways = Graph.of_blocks(n, [*blocks, *map(Pairs.flipped, blocks)])
    return both_ways.changed(_merge_directions)


def _from_canonical_matrix(matrix: Any, weight: Hashable) -> Graph | None:
    """The graph of the usual matrix, which needs no sorting and no mending. None for any other."""
    if matrix.format not in ("csr", "csc") or (matrix.dtype == bool and not matrix.data.all()):
        return None
    graph = Graph(matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32))
    if not _is_simple(graph.heads, graph.indptr):
        return None
    if weight is None:
        return graph
    is_symmetric = np.array_equal(matrix.tocsr().data, matrix.tocsc().data)
    if is_symmetric and (matrix.data >= 0).all():
        return graph._replace(lengths=matrix.data.astype(np.float64))
    return None


@tiered
def _is_simple(heads: Array, indptr: Rows) -> bool:
    """Whether rows are sorted, with no loop or repeat, and each entry has its mirror image."""
    unmatched = indptr[:-1].copy()  # In each row, the first entry that no earlier row has mirrored.
    for u in range(len(indptr) - 1):
        last = u
        for edge in range(unmatched[u], indptr[u + 1]):
            v = heads[edge]
            if v <= last or unmatched[v] == indptr[v + 1] or heads[unmatched[v]] != u:
                return False
            unmatched[v] += 1
            last = v
    return True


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
            f"{least[i]} long one way and {most[i]} the other. Make it undirected, with one "
            "length for each edge."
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


def _from_networkx(source: Any, weight: Hashable) -> Graph:
    """An *entry* is an edge as one of its ends lists it, and a *record* is the entry's dict."""
    import networkx

    if source.is_directed():
        raise ValueError(
            "The graph is directed, but being neighbours must be mutual. Make it undirected: "
            "graph.to_undirected(), with reciprocal=True to keep only the edges that go both ways."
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
    # An entry that is its own mirror must be a loop. If not, the ends do not share their dicts.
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
    if weight is not None:
        one_way = np.flatnonzero((entries <= mirror) & ~is_loop)
        found = _read_lengths(records[one_way].tolist(), source, weight)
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


def _read_lengths(records: list[Any], source: Any, weight: Hashable) -> Floats | None:
    """The length of each record, or None if edges are to be counted.

    A record holds an edge's attributes or, in a multigraph, those of parallel edges by key.
    """
    attributes = records
    if source.is_multigraph():
        attributes = [edge for parallel in records for edge in parallel.values()]
    name = _length_attribute(attributes) if weight == AUTO else weight
    if name is None:
        return None
    with contextlib.suppress(KeyError, TypeError, ValueError):
        lengths = np.fromiter(map(itemgetter(name), attributes), np.float64, len(attributes))
        if (lengths >= 0).all():
            if len(attributes) == len(records):
                return lengths
            starts = offsets(np.fromiter(map(len, records), int))[:-1]
            return np.minimum.reduceat(lengths, starts)
    # Some length is missing or wrong. A slow pass finds the edge, for the message.
    faults = (_edge_error(u, v, edge, name) for u, v, edge in source.edges(data=True) if u != v)
    raise next(filter(None, faults))


def _length_attribute(attributes: list[Any]) -> str | None:
    """NetworkX's own `weight` if any edge has it, or else the one name that stands for a length."""
    if any(map(contains, attributes, repeat("weight"))):
        return "weight"
    present = set(chain.from_iterable(attributes))
    names = sorted(length_names(present)) or _numeric(compound_length_names(present), attributes)
    if not names:
        costs = _numeric(cost_names(present), attributes)
        if costs:
            raise ValueError(
                f"The edge attribute {costs[0]!r} may or may not be the edges' length. Pass "
                f"metric=gd.metric('shortest_path', weight={costs[0]!r}) to add it up along "
                "paths, or weight=None there to count edges."
            )
        return None
    for other in names[1:]:
        if any(edge.get(other) != edge.get(names[0]) for edge in attributes):
            raise ValueError(
                f"Both {names[0]!r} and {other!r} could be the lengths of the edges. Name one in "
                "metric=gd.metric('shortest_path', weight=...). weight=None counts edges."
            )
    return names[0]


def _numeric(names: list[str], attributes: list[Any]) -> list[str]:
    """Those of these attributes, in order, that hold a number on some edge."""
    return [
        name for name in sorted(names) if any(_is_number(edge.get(name)) for edge in attributes)
    ]


def _is_number(value: Any) -> bool:
    """Numerals count too, since some file formats give every attribute as text."""
    if isinstance(value, bool | np.bool_):
        return False
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _edge_error(u: Any, v: Any, edge: Any, name: Hashable) -> ValueError | None:
    """What is wrong with this edge's length, if anything."""
    if name not in edge:
        return ValueError(
            f"The edge between {brief(u)} and {brief(v)} has no attribute {name!r}; it has "
            f"{list(edge)}. Give every edge a length, and name it in "
            "gd.metric('shortest_path', weight=...). weight=None counts edges."
        )
    with contextlib.suppress(TypeError, ValueError):
        if np.fromiter([edge[name]], np.float64)[0] >= 0:
            return None
    return _bad_length(u, v, brief(edge[name]))
