"""The public neighbourhoods that follow a graph's edges: `Adjacent` and `Structural`.

Each binds to the data as the balls of one radius in a space of nodes. `Adjacent` uses shortest
paths, and `Structural` uses SCAN's similarity.
"""

from abc import ABC
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from gdbscan import checks
from gdbscan.arrays import Mask, Rows
from gdbscan.data import Data
from gdbscan.domains.graphs.communities import find_communities
from gdbscan.domains.graphs.edges import edge_similarities
from gdbscan.domains.graphs.nodes import ranks_by_name
from gdbscan.domains.graphs.paths import PathSpace
from gdbscan.domains.graphs.reading import read_graph, read_passing
from gdbscan.domains.graphs.structural import StructuralDistance, StructuralSpace
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.measures import in_run
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.communities import FindsCommunities
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


class _OnEdges(Neighborhood, ABC):
    """A neighbourhood that is the balls of a space of nodes."""

    reads_graph = True  # The objects are nodes, so a sparse matrix is read as a graph.

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> Any:
        """What a result keeps in place of the user's graph, to find neighbours again later."""
        assert isinstance(bound, Balls)
        return bound.space.graph_snapshot(graph)


@dataclass(frozen=True)
class Adjacent(_OnEdges):
    """Neighbours are joined by a path of at most `hops` edges, whatever their weights.

    Parameters
    ----------
    hops : int, default 1
        The most edges between two neighbours.
    where : callable, optional
        Only the edges count for which `where(attributes)` is true. It is given a dict, in which a
        matrix's value or a triple's third item is "weight".

    Notes
    -----
    The objects are the nodes of a graph, in any form that `scan` takes. A search costs as much as
    the nodes that it finds, whatever the size of the graph. `where` is called for every edge.

    Examples
    --------
    >>> graph = nx.Graph([(0, 1), (1, 2), (3, 4)])
    >>> gd.cluster(graph, gd.Adjacent(), gd.MinPoints(3)).labels
    array([ 0,  0,  0, -1, -1])
    >>> strong = gd.Adjacent(where=lambda edge: edge["weight"] > 1)
    >>> gd.cluster([("a", "b", 5), ("b", "c", 1)], strong, gd.MinPoints(2)).to_dict()
    {'a': 0, 'b': 0, 'c': -1}
    """

    hops: int = 1
    where: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        checks.whole("hops", self.hops, least=0)
        if self.where is not None and not callable(self.where):
            raise TypeError(
                f"where must be a function of an edge's attributes, not {checks.brief(self.where)}."
            )

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        balls = _OneHop if self.hops <= 1 else Balls
        graph = read_graph(data) if self.where is None else read_passing(data, self.where)
        return balls(PathSpace(graph), float(self.hops), "dijkstra", run)


class _OneHop(Balls):
    """Balls of at most one edge, in which all neighbours are equally far.

    They report no distances. So where `&` combines them with another neighbourhood, the distances
    of that one decide which core is nearest to a border node.
    """

    has_distances = False


@dataclass(frozen=True)
class Structural(_OnEdges, FindsCommunities):
    """SCAN's neighbours: adjacent nodes that share enough of the nodes around them.

    `|N[u] & N[v]| / sqrt(|N[u]| * |N[v]|)` must be at least `similarity`, where `N[u]` is `u` and
    all that are adjacent to it.

    Parameters
    ----------
    similarity : float
        From 0 to 1. Raise it if communities merge, and lower it if most nodes are left out.
    weight : str or True, optional
        The edge attribute that holds weights. True stands for "weight", which is also the values
        of a matrix. The similarity is then the cosine of two nodes' weight vectors, a node's weight
        to itself being its largest.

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
    weight: Hashable = None

    def __post_init__(self) -> None:
        checks.number("similarity", self.similarity, least=0)
        if self.similarity > 1:
            raise ValueError(f"similarity must be between 0 and 1, not {self.similarity}.")
        StructuralDistance(self.weight)  # It checks the weight.

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        space = in_run(StructuralDistance(self.weight).bind(data), run)
        # The distance is 1 minus the similarity. "edges" names the index.
        return Balls(space, space.radius(1 - float(self.similarity)), "edges", run)

    def communities(
        self, bound: Neighborhoods, data: Data, min_samples: float, run: Run
    ) -> tuple[Rows, Mask]:
        """The labels and the cores for `scan(graph, "auto")`, which uses no threshold.

        `bound` is what `bind` returned. Only its space is used, so `self.similarity` plays no part.
        """
        assert bound.space is not None
        space = bound.space.view(StructuralSpace)
        assert space is not None
        with run.step("similarities"):
            similarity = edge_similarities(space, run)
        return find_communities(
            space.graph, similarity, ranks_by_name(data.objects), min_samples, run
        )
