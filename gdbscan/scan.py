"""SCAN: the communities of a graph, by the structural similarity of adjacent nodes."""

from collections.abc import Hashable
from typing import Any, Literal

from gdbscan import checks, errors
from gdbscan.api import cluster, neighborhood
from gdbscan.binding import at_least
from gdbscan.docstrings import documented
from gdbscan.engine.borders import BorderOption
from gdbscan.protocols.communities import FindsCommunities
from gdbscan.results.clustering import Clustering
from gdbscan.results.communities import Communities
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run


@documented
def scan(
    graph: Any,
    similarity: float | Literal["auto"] = 0.5,
    min_samples: float = 3,
    *,
    weight: Hashable = None,
    weights: Any = None,
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Communities:
    """Find the communities of a graph, and the hubs and outliers between them: SCAN.

    Two adjacent nodes are neighbours if the cosine similarity of their closed adjacency sets is at
    least `similarity`.

    Parameters
    ----------
    graph : graph, sparse matrix, or edges
        An undirected graph of NetworkX or igraph, a sparse adjacency matrix, or its edges: a data
        frame, an array, or a list of pairs or of triples with a weight.
    similarity : float or "auto", default 0.5
        From 0 to 1. Raise it if communities merge. "auto" needs no threshold, and takes none of
        `weights`, `border` and `executor`.
    min_samples : float, default 3
        The neighbours that a core node needs, itself included.
    weight : str or True, optional
        The attribute or column that holds the weights of the *edges*, which are otherwise ignored.
        True stands for "weight", which is also a matrix's values and a triple's third item. The
        similarity is then the cosine of two nodes' weight vectors, a node's weight to itself being
        its largest.
    weights : callable, node attribute, or a number for each node, optional
        How many objects each *node* stands for. `min_samples` is then a total weight.
    {border}
    {n_jobs}
    {progress}
    {executor}

    Returns
    -------
    Communities
        A label for each node, with the masks `hubs` and `outliers`.

    Notes
    -----
    For m edges, time is O(m^1.5) at worst, and memory is O(m).

    References
    ----------
    Xu, Yuruk, Feng and Schweiger (2007), "SCAN: a structural clustering algorithm for networks".

    Examples
    --------
    >>> gd.scan(nx.barbell_graph(4, 0), 0.7).n_clusters
    2
    >>> gd.scan(nx.barbell_graph(4, 0), "auto").filled().labels
    array([0, 0, 0, 0, 1, 1, 1, 1])
    """
    if isinstance(similarity, str):
        if similarity != "auto":
            raise ValueError(
                errors.argument("similarity")
                + f" must be a number from 0 to 1 or 'auto', not {checks.brief(similarity)}."
            )
        if weights is not None:
            raise _needs_threshold("weights", " To weigh the edges, pass weight=.")
        if border != "nearest":
            raise _needs_threshold("border")
        if executor is not None:
            raise _needs_threshold("executor")
        with Run(n_jobs, progress) as run:
            return _without_threshold(graph, min_samples, weight, run)
    clustering = cluster(
        graph,
        neighborhood("structural", similarity, weight),
        at_least(min_samples, weights),
        weights=weights,
        border=border,
        n_jobs=n_jobs,
        progress=progress,
        executor=executor,
    )
    return Communities(clustering)


def _without_threshold(graph: Any, min_samples: float, weight: Hashable, run: Run) -> Communities:
    """`scan` for `similarity="auto"`.

    The structural predicate at similarity 0 relates all adjacent nodes, and its `communities`
    method finds the clusters. The result keeps that relation for `filled` and `explain`.
    """
    core = at_least(min_samples, None)
    adjacent = neighborhood("structural", 0, weight)
    assert isinstance(adjacent, FindsCommunities)
    with run.step("bind"):
        recipe, nodes = Recipe.bound(graph, adjacent, None, None, "nearest", run, core=core)
    labels, is_core = adjacent.communities(recipe.parts[0], nodes, min_samples, run)
    return Communities(Clustering(labels, is_core, nodes, recipe, None, run.stats()))


def _needs_threshold(name: str, remedy: str = "") -> ValueError:
    return ValueError(
        errors.argument(name)
        + " has no meaning with "
        + errors.argument("similarity", "auto")
        + f". Leave it out, or give a similarity from 0 to 1.{remedy}"
    )
