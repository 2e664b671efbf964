"""How a saved file holds graphs and sparse matrices.

`encode` gives a value's tag and fields, or raises `Foreign` if the format cannot hold it. On
loading, the entry of `DECODERS` for that tag gets those fields. A file may come from anyone, so a
decoder checks them: `expect`, `sequence`, `mapping`, `array` and `rows` raise for a wrong value,
and `hashable` for items with so many equal hashes that a dict would take quadratic time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Array, offsets
from gdbscan.data import is_graph
from gdbscan.data.graph import Graph
from gdbscan.results.fields import array, expect, mapping, rows, sequence
from gdbscan.saving.checked import Description, Foreign, hashable

_GRAPH_CLASSES = "Graph", "MultiGraph", "DiGraph", "MultiDiGraph"


def encode(value: Any) -> Description:
    """A NetworkX graph, a SciPy sparse matrix, or this package's own CSR `Graph`."""
    if type(value) is Graph:
        return "edges", {"matrix": _as_matrix(value)}
    if is_graph(value):
        return "graph", _graph_fields(value)
    return _encode_sparse(value)


def _encode_sparse(value: Any) -> Description:
    from scipy.sparse import spmatrix

    if value.ndim != 2:
        raise Foreign(value)
    stored = value.tocoo()  # `tocsr` would add up repeated entries.
    order = np.argsort(stored.row, kind="stable")
    return "sparse", {
        "indptr": offsets(np.bincount(stored.row, minlength=value.shape[0])),
        "indices": stored.col[order],
        "values": stored.data[order],
        "width": int(value.shape[1]),
        "legacy": isinstance(value, spmatrix),  # A `csr_matrix`, and not a `csr_array`.
    }


def _as_matrix(graph: Graph) -> Any:
    from scipy.sparse import csr_array

    lengths = np.ones(len(graph.heads)) if graph.lengths is None else graph.lengths
    return csr_array((lengths, graph.heads, graph.indptr), shape=(graph.n, graph.n))


def _graph_fields(graph: Any) -> dict[str, Any]:
    if (
        not type(graph).__module__.startswith("networkx.")
        or type(graph).__name__ not in _GRAPH_CLASSES
    ):
        raise Foreign(graph)
    positions = {node: position for position, node in enumerate(graph)}
    edges = graph.edges(data=True, keys=True) if graph.is_multigraph() else graph.edges(data=True)
    return {
        "kind": type(graph).__name__,
        "attributes": dict(graph.graph),
        "nodes": list(graph),
        "node_attributes": [dict(known) for _, known in graph.nodes(data=True)],
        "edges": [[positions[u], positions[v], *rest] for u, v, *rest in edges],
    }


def _graph(kind: str, attributes: Any, nodes: Any, node_attributes: Any, edges: Any) -> Any:
    import networkx

    expect(kind in _GRAPH_CLASSES, "a graph's kind")
    graph = getattr(networkx, kind)()
    graph.graph.update(mapping(attributes))
    graph.add_nodes_from(zip(hashable(nodes), map(mapping, sequence(node_attributes)), strict=True))
    edges = [(nodes[u], nodes[v], *key, mapping(known)) for u, v, *key, known in sequence(edges)]
    if graph.is_multigraph():
        hashable([(u, v, key) for u, v, key, _ in edges])
    graph.add_edges_from(edges)
    return graph


def _sparse(indptr: Array, indices: Array, values: Array, width: int, legacy: bool) -> Any:
    from scipy.sparse import csr_array, csr_matrix

    count = len(array(values, "biufc", None))
    indptr = rows(indptr, None, count + 1)
    indices = rows(indices, count, width)
    expect(indptr[0] == 0 and indptr[-1] == count and (np.diff(indptr) >= 0).all(), "a matrix")
    kind = csr_matrix if legacy else csr_array
    return kind((values, indices, indptr), shape=(len(indptr) - 1, width))


def _edges(matrix: Any) -> Graph:
    expect(matrix.shape[0] == matrix.shape[1] and matrix.dtype == float, "a graph")
    return Graph(matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32), matrix.data)


DECODERS: dict[str, Callable[..., Any]] = {"graph": _graph, "sparse": _sparse, "edges": _edges}
