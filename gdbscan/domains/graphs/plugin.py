"""The metrics, indexes and neighbourhoods for the nodes of a graph."""

from collections.abc import Callable

from gdbscan.domains.graphs.edges import Edges
from gdbscan.domains.graphs.path_index import Dijkstra
from gdbscan.domains.graphs.paths import ShortestPath
from gdbscan.domains.graphs.predicates import Adjacent, Structural
from gdbscan.domains.graphs.structural import StructuralDistance
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"shortest_path": ShortestPath(), "structural": StructuralDistance()}


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"dijkstra": Dijkstra(), "edges": Edges()}


@hookimpl
def gdbscan_neighborhoods() -> dict[str, Callable[..., Neighborhood]]:
    return {"adjacent": Adjacent, "structural": Structural}
