"""What a result keeps of a graph: only what its predicate read, enough to bind that again."""

import copy
from typing import Any

import numpy as np

from gdbscan.data import Data, is_graph
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.paths import PathSpace, ShortestPath
from gdbscan.domains.graphs.predicates import Adjacent, Structural
from gdbscan.domains.graphs.structural import StructuralSpace
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.listed import Neighbors
from gdbscan.predicates.measures import as_measure
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.predicates.same import Same
from gdbscan.predicates.where import Where
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.groups import Given


def read_attributes(data: Data, keys: list[Any]) -> dict[Any, list[Any]]:
    """Each node's value of every attribute that one of these keys names."""
    if not is_graph(data.graph) or not data.n:
        return {}
    names = [name for key in keys for name in (key if isinstance(key, list | tuple) else [key])]
    return {
        name: [value for _, value in data.graph.nodes(data=name)]
        for name in data.graph.nodes[data.values[0]]
        if name is not None and any(name == other for other in names if np.ndim(other) == 0)
    }


def with_attributes(data: Data, attributes: dict[Any, list[Any]]) -> Data:
    if not attributes:
        return data
    import networkx

    graph = networkx.Graph()
    known = (
        dict(zip(attributes, row, strict=True)) for row in zip(*attributes.values(), strict=True)
    )
    graph.add_nodes_from(zip(data.values, known, strict=True))
    return Data(graph)


def edges_read(predicate: Neighborhood, bound: Neighborhoods, data: Data) -> Any:
    """Nothing, the arrays of a built-in predicate, or for any other a copy of the graph."""
    if type(predicate) in (Same, Given, Where, Neighbors):
        return None
    if type(predicate) in (Ball, Adjacent, Structural):
        space = bound.space  # type: ignore[attr-defined]
        if type(space) in (PathSpace, StructuralSpace):
            return space.graph
        if type(space).__module__.startswith("gdbscan."):
            return None
    return data.graph.copy()


def with_edges(predicate: Neighborhood, data: Data, edges: Any) -> tuple[Neighborhood, Data]:
    """A predicate and data that bind as the originals did."""
    if edges is None:
        return predicate, data
    if isinstance(edges, Graph):
        edges = as_matrix(edges)
        if isinstance(predicate, Ball):  # the lengths are now a matrix's values
            measure = as_measure(predicate.metric or "shortest_path")
            measure = ShortestPath() if isinstance(measure, ShortestPath) else measure
            predicate = Ball(predicate.eps, measure, index=predicate.index)
    data = copy.copy(data)
    data.graph = edges
    return predicate, data


def as_matrix(graph: Graph) -> Any:
    from scipy.sparse import csr_array

    lengths = np.ones(len(graph.heads)) if graph.lengths is None else graph.lengths
    return csr_array((lengths, graph.heads, graph.indptr), shape=(graph.n, graph.n))
