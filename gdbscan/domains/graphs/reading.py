"""From a NetworkX graph or a SciPy adjacency matrix to a `Graph` that shares nothing with it.

Loops are dropped. Of parallel edges the shortest stays. A stored zero is an edge.
"""

from collections.abc import Callable, Hashable, Iterable
from itertools import chain, count
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, batches, offsets, run_starts
from gdbscan.checks import brief
from gdbscan.data import Data, is_sparse
from gdbscan.domains.graphs.graph import Graph, shortest_first
from gdbscan.engine.pairs import Pairs
from gdbscan.jit import tiered

AUTO = "auto"
_ROUNDING = 1e-6  # relative, and wide enough for float32


def read_graph(data: Data, weight: Hashable = None) -> Graph:
    """With a `weight`, edges have lengths if the graph has any, and come shortest first."""
    source = data.values if data.graph is None else data.graph
    if is_sparse(source):
        graph = _from_matrix(source, weight)
    elif data.graph is not None:
        graph = _from_networkx(source, weight)
    else:
        raise TypeError(
            f"Expected a NetworkX graph or a SciPy sparse adjacency matrix, not {brief(source)}. "
            "Pass networkx.Graph(edges) for a list of edges, or scipy.sparse.csr_array(array)."
        )
    if graph.lengths is None:
        return graph
    edges = Pairs(graph.tails(), graph.heads, graph.lengths)
    order = shortest_first(edges.p, graph.lengths)
    return Graph.of(graph.n, edges.where(order[graph.lengths[order] < np.inf]))


def _from_networkx(source: Any, weight: Hashable) -> Graph:
    if source.is_directed():
        raise ValueError(
            "The graph is directed, but being neighbours must be mutual. Make it undirected: "
            "graph.to_undirected(), with reciprocal=True to keep only the edges that go both ways."
        )
    nodes, adjacency = list(source), dict(source.adjacency())
    around = list(map(adjacency.__getitem__, nodes))
    degrees = np.fromiter(map(len, around), np.intp, len(nodes))
    indptr, rows_of = offsets(degrees), _numbering(nodes)
    heads = np.empty(indptr[-1], np.int32)
    for batch in batches(degrees):  # in parts, for Ctrl-C
        heads[indptr[batch.start] : indptr[batch.stop]] = rows_of(
            chain.from_iterable(around[batch])
        )
    graph = Graph(indptr, heads)
    edges = Pairs(graph.tails(), heads)
    if weight is not None:
        lengths = _lengths(source, around, weight)
        if lengths is not None:
            _check_lengths(edges := edges._replace(distance=lengths), nodes)
            graph = graph._replace(lengths=lengths)
    loops = edges.p == edges.q
    return Graph.of(len(nodes), edges.where(~loops)) if loops.any() else graph


def _numbering(nodes: list[Any]) -> Callable[[Iterable[Any]], Array]:
    """A function from nodes to their rows. For small integers a table is faster than a dict."""
    if set(map(type, nodes)) == {int} and min(nodes) >= 0 and max(nodes) < 16 * len(nodes):
        numbers = np.fromiter(nodes, np.intp, len(nodes))
        table = np.empty(numbers.max() + 1, np.int32)
        table[numbers] = np.arange(len(nodes))
        return lambda some: table[np.fromiter(some, np.intp)]
    rows = dict(zip(nodes, count()))
    return lambda some: np.fromiter(map(rows.__getitem__, some), np.int32)


def _lengths(source: Any, around: list[Any], weight: Hashable) -> Floats | None:
    name = "weight" if weight == AUTO else weight
    multiple = source.is_multigraph()

    def edges() -> Iterable[Any]:
        return chain.from_iterable(map(methodcaller("values"), around))

    def attributes() -> Iterable[Any]:
        return chain.from_iterable(map(methodcaller("values"), edges())) if multiple else edges()

    try:
        lengths = np.fromiter(map(itemgetter(name), attributes()), np.float64)
    except (KeyError, TypeError, ValueError):
        if weight == AUTO and name not in chain.from_iterable(attributes()):
            return None
        for u, v, known in source.edges(data=True):
            if u != v:
                _check_attribute(u, v, known, name)
        # Only loops lack a length, and they need none.
        found = (known.get(name) for known in attributes())
        lengths = np.array([length if _is_number(length) else 0 for length in found], np.float64)
    if multiple and len(lengths):
        starts = offsets(np.fromiter(map(len, edges()), np.intp))[:-1]
        lengths = np.minimum.reduceat(lengths, starts)
    return lengths


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _check_attribute(u: Any, v: Any, known: Any, name: Hashable) -> None:
    edge = f"The edge between {brief(u)} and {brief(v)}"
    if name not in known:
        raise ValueError(
            f"{edge} has no attribute {name!r}; it has {list(known)}. Give every edge a length, "
            "and name it in gd.metric('shortest_path', weight=...). weight=None counts edges."
        ) from None
    if not _is_number(known[name]):
        raise ValueError(f"{edge} has {name}={brief(known[name])}. It must be a number.") from None


def _check_lengths(edges: Pairs, nodes: Any) -> None:
    assert edges.distance is not None
    for i in np.flatnonzero(~(edges.distance >= 0) & (edges.p != edges.q))[:1]:
        raise ValueError(
            f"The edge between {brief(nodes[edges.p[i]])} and {brief(nodes[edges.q[i]])} has the "
            f"length {edges.distance[i]}. It must be 0 or more; mend or remove the edge."
        )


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
    if weight is None and matrix.format in ("csr", "csc"):
        graph = Graph(matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32))
        if _is_simple(graph.heads, graph.indptr):
            return graph
    stored = matrix.tocoo()
    p, q = (coordinate.astype(np.intp) for coordinate in stored.coords)
    edges = Pairs(p, q, None if weight is None else stored.data.astype(np.float64)).where(p != q)
    if weight is None:
        keys = np.sort(np.concatenate([edges.keys(), edges.flipped().keys()]))
        keys = keys[run_starts(keys)]
        return Graph.of(n, Pairs(keys >> 32, keys & 0xFFFFFFFF))
    _check_lengths(edges, range(n))
    edges, _ = _merged(edges)
    edges, longest = _merged(Pairs.concatenate([edges, edges.flipped()]))
    assert edges.distance is not None
    for i in np.flatnonzero(~np.isclose(edges.distance, longest, _ROUNDING, 0))[:1]:
        raise ValueError(
            f"The matrix is that of a directed graph: the edge between {edges.p[i]} and "
            f"{edges.q[i]} is {edges.distance[i]} long one way and {longest[i]} the other. Make "
            "it undirected, with one length for each edge."
        )
    return Graph.of(n, edges)


def _merged(edges: Pairs) -> tuple[Pairs, Floats]:
    """Each edge once and in order, with its least length; and its greatest."""
    edges = edges.where(np.argsort(edges.keys(), kind="stable"))
    starts = run_starts(edges.keys())
    assert edges.distance is not None
    least, most = (pick.reduceat(edges.distance, starts) for pick in (np.minimum, np.maximum))
    return Pairs(edges.p[starts], edges.q[starts], least), most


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
