"""DBCV (Moulavi, Jaskowiak, Campello, Zimek and Sander 2014): a score that needs no known labels.

Each cluster gets a minimum spanning tree under mutual reachability, which is the greatest of two
rows' core distances and their own distance. The tree's *internal* nodes are those that are no
leaves. A cluster's *sparseness* is its longest edge between internal nodes, and its *separation*
the least mutual reachability from one of them to an internal node of another cluster. A cluster
scores well if its sparseness is far below its separation.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Groups, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.protocols.indexes import Forest
from gdbscan.protocols.spaces import Space
from gdbscan.results.scores import read_labels
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.spaces.magnified import Magnified, are_tiny

MAX_CLUSTERED = 100_000  # The time is quadratic, and at this size it is minutes already.
_DEFAULT_DIMENSION = 2  # For objects that have no columns.


@documented
def dbcv(
    data: Any,
    labels: Any,
    *,
    metric: MetricOption = None,
    key: Key | None = None,
    dim: float | None = None,
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> float:
    """Score a clustering by its density-based validity (DBCV), which needs no known labels.

    Each cluster's sparsest inner link is compared with its way to the nearest other cluster.
    Clusters count by their share of all rows, so noise pulls the score towards 0.

    Parameters
    ----------
    {data}
    labels : Clustering, or an integer for each row
        The clusters. -1 is noise.
    {metric}
    {key}
    dim : float, optional
        The dimension of the data. By default the number of columns, or 2 if there are none.
    {n_jobs}
    {progress}

    Returns
    -------
    float
        From -1 to 1, and higher is better. It is NaN unless two clusters have two rows or more.

    Notes
    -----
    The time is quadratic in the clustered objects, of which there may be 100,000. Memory is linear.

    Examples
    --------
    >>> round(gd.dbcv([0, 1, 2, 51, 52, 53], [0, 0, 0, 1, 1, 1]), 2)
    0.97

    References
    ----------
    Moulavi, Jaskowiak, Campello, Zimek and Sander (2014), "Density-based clustering validation".
    """
    data = Data(data, Ball(0, metric).reads_graph)
    labels = read_labels(data.in_row_order("labels", labels), data.n)
    with Run(n_jobs, progress) as run:
        keys = data.select(key)
        space = bind_space(metric, keys, run)
        space.spot_check(math.inf)
        return validity(space, labels, dimension(keys, metric) if dim is None else dim, run)


def dimension(keys: Data, metric: MetricOption) -> int:
    """The number of columns, if the objects are rows of numbers."""
    if not keys.n or keys.are_nodes or (isinstance(metric, str) and metric == "precomputed"):
        return _DEFAULT_DIMENSION
    if not isinstance(keys.values, list):
        return int(math.prod(keys.values.shape[1:]))
    first = keys.values[0]
    cells = first if isinstance(first, list | tuple | np.ndarray) else [first]
    is_point = len(cells) and all(isinstance(cell, int | float | np.number) for cell in cells)
    return len(cells) if is_point else _DEFAULT_DIMENSION


def validity(space: Space, labels: Rows, dim: float, run: Run) -> float:
    """DBCV for labels that are numbered from 0."""
    checks.number("dim", dim, least=math.ulp(0))
    clustered = np.flatnonzero(labels >= 0)
    groups = Groups(labels[clustered])
    clusters = [clustered[groups[label]] for label in np.flatnonzero(groups.sizes > 1).tolist()]
    if len(clusters) < 2:
        return math.nan
    if len(clustered) > MAX_CLUSTERED:
        raise ValueError(
            f"DBCV compares all pairs, and {len(clustered):,} clustered objects are past its limit "
            f"of {MAX_CLUSTERED:,}. Score a sample of the rows."
        )
    # Distances near the smallest float would lose digits. Scaling them up changes no score.
    firsts = np.array([rows[0] for rows in clusters])
    if are_tiny(space.distances(firsts[:-1], firsts[1:])):
        space = Magnified(space)
    core = np.zeros(space.n)
    cluster_of_internal = np.full(space.n, -1)
    sparseness = np.zeros(len(clusters))
    with run.step("dbcv"):
        for cluster, rows in enumerate(clusters):
            core[rows] = _all_points_core_distances(space, rows, dim, run)
            tree = _spanning_tree(space, rows, core[rows])
            is_internal, sparseness[cluster] = _internal_nodes_and_sparseness(tree)
            cluster_of_internal[rows[is_internal]] = cluster
        separation = _separations(space, cluster_of_internal, core, len(clusters), run)
    sizes = [len(rows) for rows in clusters]
    return float(_cluster_scores(separation, sparseness) @ sizes / space.n)


def _cluster_scores(separation: Floats, sparseness: Floats) -> Floats:
    """(separation - sparseness) / max(separation, sparseness), made safe for 0 and infinity."""
    low, high = np.sort([separation, sparseness], axis=0)
    ratio = np.divide(low, high, np.ones(len(low)), where=low < high)
    return np.where(separation > sparseness, 1 - ratio, ratio - 1)


def _separations(space: Space, clusters: Rows, core: Floats, count: int, run: Run) -> Floats:
    """The weight of each cluster's minimum outgoing edge. Rows of the cluster -1 are ignored."""
    rows = np.flatnonzero(clusters >= 0)
    forest = Forest(clusters[rows], core[rows], np.full(count, np.inf))
    for _ in BruteSearch(space.take(rows)).minimum_edges(np.arange(len(rows)), forest, run):
        # Only the side effect is needed: the search lowers `forest.bounds` to the weight of each
        # cluster's lightest outgoing edge.
        pass
    return forest.bounds


def _all_points_core_distances(space: Space, rows: Rows, dim: float, run: Run) -> Floats:
    """The power mean, with exponent -dim, of the distances to the cluster's unequal members."""
    search = BruteSearch(space.take(rows))

    def means(some: Rows) -> Iterator[tuple[Rows, Floats]]:
        for pairs in search.within(some, math.inf):
            p, _, distance = pairs.where(np.asarray(pairs.distance) > 0)
            nearest = np.full(len(rows), np.inf)
            np.minimum.at(nearest, p, np.asarray(distance))
            owners = np.flatnonzero(nearest < np.inf)
            # mean(d ** -dim) ** (-1 / dim) = nearest * mean((nearest / d) ** dim) ** (-1 / dim). In
            # the second form each power is at most 1, and cannot overflow.
            with np.errstate(invalid="ignore"):
                sums = np.bincount(p, (nearest[p] / distance) ** dim)[owners]
            yield owners, nearest[owners] * (sums / np.bincount(p)[owners]) ** (-1 / dim)

    core = np.zeros(len(rows))
    for owners, found in run.stream(means, np.arange(len(rows)), space.threads):
        core[owners] = found
    return core


def _spanning_tree(space: Space, rows: Rows, core: Floats) -> Pairs:
    """A minimum spanning tree of these rows, by Prim's algorithm. Its nodes are their positions.

    Many edges weigh the same core distance. Of those it takes the shortest, so that the leaves do
    not depend on the order of the rows. NumPy orders complex numbers by two keys, so an edge's key
    has its weight as the real part and its distance as the imaginary part.
    """
    outside = np.arange(1, len(rows))
    # For each node outside the tree: the key of its best edge into the tree, and the other end.
    best = np.full(len(outside), complex(np.inf, np.inf))
    source = np.zeros(len(outside), np.intp)
    newest = 0
    edges = []
    while len(outside):
        distance = space.distances(np.full(len(outside), rows[newest]), rows[outside])
        keys = np.empty(len(outside), complex)
        keys.imag = np.fmin(distance, np.inf)  # NaN is a pair with no distance.
        keys.real = np.maximum(keys.imag, np.maximum(core[newest], core[outside]))
        is_better = keys < best
        best[is_better] = keys[is_better]
        source[is_better] = newest
        at = best.argmin()
        newest = outside[at]
        edges.append((source[at], newest, best[at].real))
        # The last node outside fills the gap.
        for column in (outside, best, source):
            column[at] = column[-1]
        outside, best, source = outside[:-1], best[:-1], source[:-1]
    return Pairs(*map(np.array, zip(*edges, strict=True)))


def _internal_nodes_and_sparseness(tree: Pairs) -> tuple[Mask, float]:
    """Which nodes are no leaves, and the greatest weight of an edge between two of them.

    In a tree too small to have such nodes or such an edge, all of its nodes or edges count.
    """
    is_internal = np.bincount(np.append(tree.p, tree.q)) > 1
    internal_edges = tree.where(is_internal[tree.p] & is_internal[tree.q])
    sparseness = internal_edges.longest if internal_edges.size else tree.longest
    if not is_internal.any():
        is_internal[:] = True
    return is_internal, sparseness
