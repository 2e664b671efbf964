"""Neighbourhoods that follow a graph's edges."""

from abc import ABC
from dataclasses import dataclass
from typing import Any

from gdbscan import checks
from gdbscan.data import Data
from gdbscan.domains.graphs.paths import ShortestPath
from gdbscan.domains.graphs.reading import read_graph
from gdbscan.domains.graphs.structural import StructuralSpace
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.measures import in_run
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


class _OnEdges(Neighborhood, ABC):
    """A neighbourhood that is the balls of a space of nodes."""

    reads_graph = True

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> Any:
        assert isinstance(bound, Balls)
        return bound.space.graph_snapshot(graph)


@dataclass(frozen=True)
class Adjacent(_OnEdges):
    """Neighbours are joined by a path of at most `hops` edges, whatever their weights.

    Parameters
    ----------
    hops : int, default 1
        The most edges between two neighbours.

    Notes
    -----
    The objects are the nodes of a NetworkX graph or of a sparse adjacency matrix. A search costs
    as much as the nodes that it finds, whatever the size of the graph.

    Examples
    --------
    >>> graph = nx.Graph([(0, 1), (1, 2), (3, 4)])
    >>> gd.cluster(graph, gd.Adjacent(), gd.MinPoints(3)).labels
    array([ 0,  0,  0, -1, -1])
    """

    hops: int = 1

    def __post_init__(self) -> None:
        checks.whole("hops", self.hops, least=0)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        balls = _OneHop if self.hops <= 1 else Balls
        return balls(ShortestPath(None).bind(data), float(self.hops), "dijkstra", run)


class _OneHop(Balls):
    """Adjacent nodes all tie, so in `a & b` the other part says which core is nearest."""

    has_distances = False


@dataclass(frozen=True)
class Structural(_OnEdges):
    """SCAN's neighbours: adjacent nodes that share enough of the nodes around them.

    `|N[u] & N[v]| / sqrt(|N[u]| * |N[v]|)` must be at least `similarity`, where `N[u]` is `u` and
    all that are adjacent to it. Weights are ignored.

    Parameters
    ----------
    similarity : float
        From 0 to 1. Raise it if communities merge, and lower it if most nodes are left out.

    Notes
    -----
    Each edge is tested at most once, in time that follows the lower degree of its ends.

    References
    ----------
    Xu, Yuruk, Feng and Schweiger, "SCAN: a structural clustering algorithm for networks", 2007.

    Examples
    --------
    >>> gd.cluster(nx.barbell_graph(3, 0), gd.Structural(0.7), gd.MinPoints(3)).labels
    array([0, 0, 0, 1, 1, 1])
    """

    similarity: float

    def __post_init__(self) -> None:
        checks.number("similarity", self.similarity, least=0)
        if self.similarity > 1:
            raise ValueError(f"similarity must be between 0 and 1, not {self.similarity}.")

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        space = in_run(StructuralSpace(read_graph(data)), run)
        return Balls(space, space.radius(1 - float(self.similarity)), "edges", run)
