"""SCAN: the communities of a graph, by the structural similarity of adjacent nodes."""

from typing import Any

from gdbscan.api import cluster, neighborhood
from gdbscan.binding import at_least
from gdbscan.docstrings import documented
from gdbscan.engine.borders import BorderOption
from gdbscan.results.communities import Communities
from gdbscan.runtime.progress import ProgressOption


@documented
def scan(
    graph: Any,
    similarity: float = 0.5,
    min_samples: float = 3,
    *,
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
    graph : networkx.Graph or sparse matrix
        An undirected graph. Edge weights are ignored.
    similarity : float, default 0.5
        From 0 to 1. Raise it if communities merge.
    min_samples : float, default 3
        The neighbours that a core node needs, itself included.
    {weights}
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
    """
    clustering = cluster(
        graph,
        neighborhood("structural", similarity),
        at_least(min_samples, weights),
        weights=weights,
        border=border,
        n_jobs=n_jobs,
        progress=progress,
        executor=executor,
    )
    return Communities(clustering)
