"""Reads the user's graph into a `Graph` in CSR form, which shares no memory with the original.

The graph may be a list of edges, a NetworkX graph, or a sparse matrix, which `matrices.py` reads.
Loops are dropped. A `Quantity` from `attributes.py` says which number to read for each edge, if
any. An *entry* is an edge as one of its two ends lists it, and its *mirror* is the entry of the
same edge at the other end.
"""

from collections.abc import Callable, Hashable
from itertools import chain, count
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, offsets, run_starts, unpack
from gdbscan.checks import brief
from gdbscan.data import Data, is_graph, is_sparse
from gdbscan.data.edge_list import DIRECTED, EdgeList, read_edges
from gdbscan.data.graph import Graph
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
from gdbscan.domains.graphs.matrices import ASYMMETRY, as_edge_list, read_matrix
from gdbscan.pairs import Pairs
from gdbscan.runtime.run import current_run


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
        return read_matrix(source, quantity)
    return _from_edge_list(as_edge_list(source), quantity)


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
    agree = np.isclose(least, most, rtol=ASYMMETRY, atol=0)
    if not agree.all():
        i = np.argmin(agree)
        raise ValueError(
            f"The {show_edge(nodes[p[i]], nodes[q[i]])} is listed with the weights {least[i]} and "
            f"{most[i]}, as if it were directed or parallel. List it once, with their sum or "
            "their mean. In a networkx.MultiGraph, weights add up."
        )
    return least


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
    adjacency = list(map(itemgetter(1), source.adjacency()))  # A dict of records for each node.
    if list(map(itemgetter(0), source.adjacency())) != nodes:  # Some views have another order.
        adjacency = [source.adj[node] for node in nodes]
    degrees = np.fromiter(map(len, adjacency), np.intp, len(nodes))
    tails = np.repeat(np.arange(len(nodes)), degrees)

    is_view = networkx.is_frozen(source)
    has_plain_dicts = type(source) in (networkx.Graph, networkx.MultiGraph) and not is_view
    values = dict.values if has_plain_dicts else methodcaller("values")
    records = np.fromiter(chain.from_iterable(map(values, adjacency)), object, len(tails))

    mirror = _mirror_entries(nodes, adjacency, tails, records) if has_plain_dicts else None
    if mirror is None:
        row_of = dict(zip(nodes, count()))
        listed = chain.from_iterable(adjacency)
        heads = np.fromiter(map(row_of.__getitem__, listed), np.intp, len(tails))
        mirror = np.arange(len(tails))  # So the record of every entry is read.
    else:
        heads = tails[mirror]

    edges = Pairs(tails, heads)
    if quantity is not None:
        lengths = _read_records(nodes, edges, records, mirror, source.is_multigraph(), quantity)
        edges = Pairs(tails, heads, lengths)
    is_loop = tails == heads
    return Graph.of(len(nodes), edges.where(~is_loop) if is_loop.any() else edges)


def _mirror_entries(
    nodes: list[Any], adjacency: list[Any], tails: Rows, records: Array
) -> Rows | None:
    """For each entry, that of the same edge at its other end. No node is hashed to find it.

    NetworkX keeps one dict for both ends of an edge, and an array of objects holds addresses.
    The result is None if several edges share a dict, or if the ends of one do not.
    """
    addresses = np.frombuffer(records.tobytes(), np.intp)
    order = np.argsort(addresses)
    addresses = addresses[order]
    firsts = np.flatnonzero(addresses[:-1] == addresses[1:])
    if (np.diff(firsts) == 1).any():
        return None
    there, back = order[firsts], order[firsts + 1]
    entries = np.arange(len(records))
    mirror = entries.copy()
    mirror[there] = back
    mirror[back] = there
    unpaired = tails[mirror == entries].tolist()  # Only a loop is its own mirror.
    return mirror if all(nodes[u] in adjacency[u] for u in unpaired) else None


def _read_records(
    nodes: list[Any],
    edges: Pairs,
    records: Array,
    mirror: Rows,
    is_multigraph: bool,
    quantity: Quantity,
) -> Floats | None:
    """The value of each entry but the loops, or None if edges are to be counted.

    Of an entry and its mirror, only the first is read. In a multigraph, a record holds the
    attributes of parallel edges by key.
    """
    read = np.flatnonzero((np.arange(edges.size) <= mirror) & (edges.p != edges.q))
    p, q, _ = edges.where(read)
    dicts = records[read].tolist()
    if is_multigraph:
        sizes = np.fromiter(map(len, dicts), np.intp, len(dicts))
        p, q = p.repeat(sizes), q.repeat(sizes)
        dicts = [edge for parallel in dicts for edge in parallel.values()]
    found = quantity.read(InDicts(nodes, p, q, dicts))
    if found is None:
        return None
    if is_multigraph:
        found = quantity.merged(found, offsets(sizes)[:-1])
    values = np.empty(edges.size)
    values[read] = values[mirror[read]] = found
    return values
