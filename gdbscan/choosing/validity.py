"""DBCV (Moulavi, Jaskowiak, Campello, Zimek and Sander 2014): a score that needs no truth.

A cluster is valid if its sparsest inner link is shorter than its way to any other cluster. Both
are measured in mutual reachability, between nodes that are no leaves of its spanning tree.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Groups, Mask, Rows
from gdbscan.choosing.labels import read_labels
from gdbscan.data import Data, Key
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.protocols.indexes import Forest
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.spaces.magnified import Magnified, are_tiny

MAX_CLUSTERED = 100_000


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
    """Density-based validity, from -1 to 1. Noise lowers it; under two clusters it is NaN.

    Args:
        labels: A `Clustering`, or an integer for each row, where -1 is noise.
        dim: The data's dimension. By default the number of columns, or 2 if there are none.

    The other arguments are those of `dbscan`. The time is quadratic in the clustered objects.
    """
    data = Data(data)
    labels = read_labels(data.in_row_order("labels", labels), data.n)
    with Run(n_jobs, progress) as run:
        keys = data.select(key)
        space = bind_space(metric, keys, run)
        space.spot_check(math.inf)
        return validity(space, labels, dimension(keys, metric) if dim is None else dim, run)


def dimension(keys: Data, metric: MetricOption) -> int:
    """The number of columns, if the objects are rows of numbers."""
    if not keys.n or keys.are_nodes or (isinstance(metric, str) and metric == "precomputed"):
        return 2
    if not isinstance(keys.values, list):
        return int(math.prod(keys.values.shape[1:]))
    first = keys.values[0]
    cells = first if isinstance(first, list | tuple | np.ndarray) else [first]
    is_point = len(cells) and all(isinstance(cell, int | float | np.number) for cell in cells)
    return len(cells) if is_point else 2


def validity(space: Space, labels: Rows, dim: float, run: Run) -> float:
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
    firsts = np.array([rows[0] for rows in clusters])
    if are_tiny(space.distances(firsts[:-1], firsts[1:])):
        space = Magnified(space)
    core, names, sparseness = np.zeros(space.n), np.full(space.n, -1), np.zeros(len(clusters))
    with run.step("dbcv"):
        for name, rows in enumerate(clusters):
            core[rows] = _all_points_core_distances(space, rows, dim, run)
            inner, sparseness[name] = _inner_tree(space, rows, core[rows])
            names[rows[inner]] = name
        rows = np.flatnonzero(names >= 0)
        forest = Forest(names[rows], core[rows], np.full(len(clusters), np.inf))
        for _ in BruteSearch(space.take(rows)).minimum_edges(np.arange(len(rows)), forest, run):
            pass  # the search lowers each cluster's bound to its separation
    low, high = np.sort([forest.bounds, sparseness], axis=0)
    ratio = np.divide(low, high, np.ones(len(low)), where=low < high)
    scores = np.where(forest.bounds > sparseness, 1 - ratio, ratio - 1)
    return float(scores @ list(map(len, clusters)) / space.n)


def _all_points_core_distances(space: Space, rows: Rows, dim: float, run: Run) -> Floats:
    """The power mean, with exponent -dim, of the distances to the cluster's unequal members."""
    search = BruteSearch(space.take(rows))

    def means(some: Rows) -> Iterator[tuple[Rows, Floats]]:
        for pairs in search.within(some, math.inf):
            p, _, distance = pairs.where(np.asarray(pairs.distance) > 0)
            nearest = np.full(len(rows), np.inf)
            np.minimum.at(nearest, p, np.asarray(distance))
            owners = np.flatnonzero(nearest < np.inf)
            with np.errstate(invalid="ignore"):  # scaled by the nearest, no power overflows
                sums = np.bincount(p, (nearest[p] / distance) ** dim)[owners]
            yield owners, nearest[owners] * (sums / np.bincount(p)[owners]) ** (-1 / dim)

    core = np.zeros(len(rows))
    for owners, found in run.stream(means, np.arange(len(rows)), space.threads):
        core[owners] = found
    return core


def _inner_tree(space: Space, rows: Rows, core: Floats) -> tuple[Mask, float]:
    """The inner nodes of a minimum spanning tree, and the heaviest edge between two of them.

    Many edges weigh the same core distance. Of those Prim's algorithm takes the shortest, so that
    the leaves do not depend on the order of the rows.
    """
    left, last = np.arange(1, len(rows)), 0
    best, source = np.full(len(left), complex(np.inf, np.inf)), np.zeros(len(left), np.intp)
    edges = []
    while len(left):
        offers = np.empty(len(left), complex)  # complex numbers sort by two keys
        offers.imag = np.fmin(space.distances(np.full(len(left), rows[last]), rows[left]), np.inf)
        offers.real = np.maximum(offers.imag, np.maximum(core[last], core[left]))
        better = offers < best
        best[better], source[better] = offers[better], last
        at = best.argmin()
        last = left[at]
        edges.append((source[at], last, best[at].real))
        left[at], best[at], source[at] = left[-1], best[-1], source[-1]
        left, best, source = left[:-1], best[:-1], source[:-1]
    tree = Pairs(*map(np.array, zip(*edges, strict=True)))
    inner = np.bincount(np.append(tree.p, tree.q)) > 1
    between = tree.where(inner[tree.p] & inner[tree.q])
    heaviest = np.max(np.asarray((between if between.size else tree).distance))
    return inner if inner.any() else ~inner, float(heaviest)
