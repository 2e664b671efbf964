"""The approximate index "hnsw", for clustering embeddings.

`search.py` answers gdbscan's queries, and `graph.py` holds every call of faiss.
"""

import math
import numbers
from dataclasses import dataclass, fields

import gdbscan as gd

__all__ = ["HNSW"]

# The seconds for one dimension of one row, for each neighbour that is sought. It was measured on
# text embeddings.
_SECONDS_PER_NEIGHBOUR = 1e-8

# The bounds on the default number of links. With fewer, clusters of real embeddings come apart.
_FEWEST_LINKS = 20
_MOST_LINKS = 32


@gd.hookimpl
def gdbscan_indexes() -> dict[str, gd.Index]:
    return {"hnsw": HNSW()}


@dataclass(frozen=True)
class HNSW(gd.Index):
    """A hierarchical navigable small world graph, which finds most neighbours of each vector.

    It serves dense vectors under the Euclidean and cosine distances. Each neighbour that it reports
    is a true one, with its exact distance, but it may miss some. The result's `stats["recall"]` is
    the share of their nearest neighbours that it finds for a sample of rows.

    Parameters
    ----------
    links : int, optional
        The paper's M. In the base layer a vector is linked to this many nearest vectors, which
        NN-descent finds, and to as many others. Raise it first if the recall is too low. By
        default it is twice HDBSCAN's `min_samples`, but from 20 to 32. For DBSCAN it is 32.
    ef_construction : int, default 32
        How many candidates a search keeps while a vector is inserted into the upper layers.
    ef_search : int, default 16
        The fewest candidates that a search keeps. The search for a new vector keeps four times as
        many. A row needs no search if its links already give it enough candidates.

    Notes
    -----
    Larger values raise the recall and the time. For n vectors of d dimensions, time grows about as
    n d log n, and the index takes 2 d + 12 `links` bytes for each.

    References
    ----------
    Malkov and Yashunin (2020), "Efficient and robust approximate nearest neighbor search using
    Hierarchical Navigable Small World graphs".

    Dong, Charikar and Li (2011), "Efficient k-nearest neighbor graph construction for generic
    similarity measures".

    Examples
    --------
    >>> result = gd.dbscan([[0, 0], [0, 1], [5, 5]], 1, 2, index=HNSW(ef_search=64))
    >>> result.labels, result.stats["recall"]
    (array([ 0,  0, -1]), 1.0)
    """

    links: int | None = None
    ef_construction: int = 32
    ef_search: int = 16

    approximate = True  # It may miss neighbours, so it serves only where `index=` names it.
    suits_any_radius = True  # A graph that was built for one radius serves any smaller one.
    building = 0.8  # This share of `cost` goes into `build`, and the rest into the queries.

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if not isinstance(value, numbers.Integral) or value < 2:
                raise ValueError(f"{field.name} must be a whole number from 2 up, not {value!r}.")

    def refusal(self, space: gd.Space, need: gd.Need) -> str | None:
        """Why this index cannot serve the space, or None if it can."""
        view = space.view(gd.PointView)
        if view is None or view.power != 2:
            return "it needs dense vectors under the Euclidean or the cosine distance"
        return None

    def cost(self, space: gd.Space, need: gd.Need) -> float:
        """The expected seconds on one core to build the graph and search from every row."""
        view = space.view(gd.PointView)
        if view is None:
            return math.inf
        links = self._links_for(need)
        searched = max(self.ef_search, need.k) if need.k > links else 0
        return view.points.size * (links + searched) * _SECONDS_PER_NEIGHBOUR

    def build(self, space: gd.Space, need: gd.Need, run: gd.Run) -> gd.Search:
        # Every run of gdbscan imports this package, and only those that use it should load faiss.
        from gdbscan_faiss.graph import Graph
        from gdbscan_faiss.search import GraphSearch, points_of

        graph = Graph(points_of(space), self._links_for(need), int(self.ef_construction), run)
        search = GraphSearch(space, graph, int(self.ef_search), need.k)
        # A run may build several indexes, as for the groups of `by=`. It reports the worst.
        run.notes["recall"] = min(search.recall(run), run.notes.get("recall", 1.0))
        return search

    def _links_for(self, need: gd.Need) -> int:
        if self.links is not None:
            return int(self.links)
        if not need.k:  # A search by radius may need any number of neighbours.
            return _MOST_LINKS
        return min(max(2 * need.k, _FEWEST_LINKS), _MOST_LINKS)
