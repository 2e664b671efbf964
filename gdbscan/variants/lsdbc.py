"""LSDBC (Bicici and Yuret 2007): clusters grow from the peaks of density until it has dropped.

Each object has a *list* of its k nearest others, and the distance to the last is its *radius*. The
smaller the radius, the higher the density. An object with no denser one in its list is a peak, and
becomes the *seed* of a cluster. The cluster takes the lists of its members, and *expands* through
those whose radius is at most a fixed factor times that of the seed.

This is no instance of Generalized DBSCAN: the lists are not symmetric, and what counts as dense
depends on the seed. So it has a loop of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.domains.vectors.space import NormSpace
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.predicates.weights import read_weights, weight_at_least
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Space
from gdbscan.results.clustering import Clustering
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import budget, is_small
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.nearest import DistinctValues, NearestBalls, check_enough_rows

_LARGEST_EXPONENT = 1000.0  # A larger power of 2 would overflow.
_MEMBERS_PER_CALL = 8  # Python steps through this many members of a list in the time of one call.
_ROUNDING = 1e-12  # The relative error that is forgiven in a sum of fractional weights.


@documented
def lsdbc(
    data: Any,
    k: int,
    alpha: float,
    *,
    dim: float | None = None,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str = "count",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Clustering:
    """LSDBC: clusters that are each dense in relation to their own peak.

    Parameters
    ----------
    {data}
    k : int
        An object's density follows from the distance to its k-th nearest other.
    alpha : float
        How many halvings of its peak's density a cluster spreads through.
    dim : float, optional
        The dimension in which a distance makes a density. By default, the number of columns.
    {metric}
    {key}
    {index}
    {weights}
    {duplicates}
    {n_jobs}
    {progress}

    Returns
    -------
    Clustering
        Its cores are the objects that were expanded.

    Notes
    -----
    It costs one search for the k nearest of each object, and keeps those lists.

    References
    ----------
    Biçici and Yuret (2007), "Locally scaled density based clustering".

    Examples
    --------
    >>> gd.lsdbc([0, 1, 2, 100, 110, 120], 2, 2).labels
    array([0, 0, 0, 1, 1, 1])
    """
    checks.whole("k", k)
    checks.number("alpha", alpha, least=0)
    checks.duplicates(duplicates)
    with Run(n_jobs, progress) as run:
        with run.step("bind"):
            data = Data(data)
            keys = data.select(key)
            space = bind_space(metric, keys, run)
            # Density goes as radius ** -dim, so alpha halvings of it multiply the radius by this.
            factor = 2 ** min(alpha / _dimension(dim, space), _LARGEST_EXPONENT)
            weights = None if weights is None else read_weights(weights, data)
            values = DistinctValues(space, keys if duplicates == "once" else None)
            row_weights = np.ones(data.n, np.intp) if weights is None else weights
            enough = _full_list_test(int(k), values, row_weights, duplicates)
            _check_total_weight(int(k), enough, row_weights)
        with run.step("neighbours"):
            nearest = NearestBalls(values.space, enough, index, run)
            lists = _collect_lists(nearest, enough, int(k))
        with run.step("links"), np.errstate(over="ignore"):
            seeds, expanded = _clusters(lists, nearest, factor)
    # Noise has the seed -1, which picks the appended label.
    label_of_seed = np.append(number_clusters(seeds, expanded), NOISE)
    labels = label_of_seed[seeds][values.of_row]
    is_core = expanded[values.of_row]
    # The result measures distances through these balls. No one radius fits all clusters.
    balls = Balls(space, np.inf, index, run)
    return Clustering(labels, is_core, data, balls, weights, run.stats())


def _dimension(dim: float | None, space: Space) -> float:
    """The dimension that the user gave, or else the number of columns."""
    if dim is not None:
        checks.number("dim", dim, least=0.01)
        return dim
    if not space.n:
        return 1
    vectors = space.view(NormSpace)  # type: ignore[type-abstract]
    if vectors is not None:
        return int(vectors.values.shape[1])
    raise ValueError(
        "LSDBC turns distances into densities by a dimension, which these objects do not show. "
        "Pass dim=, such as 2: only alpha / dim matters."
    )


def _full_list_test(k: int, values: DistinctValues, weights: Array, duplicates: str) -> Additive:
    """The test that a list of distinct values weighs as much as an object and k others.

    An `Additive` has an integer weight for each value, and a threshold that their sum must meet.
    """
    if weights.min(initial=0) < 0:
        raise ValueError("LSDBC takes no negative weights: a density must grow with the radius.")
    # Weights are capped at k + 1, since one row of that weight fills a list by itself.
    by_row = weight_at_least(k + 1, np.minimum(weights.astype(float), k + 1))
    assert isinstance(by_row, Additive)
    if duplicates == "once":  # A value then weighs as much as the heaviest of its rows.
        heaviest = np.zeros(values.n, np.intp)
        np.maximum.at(heaviest, values.of_row, by_row.weights)
        return Additive(heaviest, by_row.threshold)
    return by_row if values.n == len(weights) else by_row.merged(values.of_row, values.n)


def _check_total_weight(k: int, enough: Additive, row_weights: Array) -> None:
    """Refuse a k for which even all objects together do not fill a list."""
    full_lists = enough.weights.sum(dtype=float) / enough.threshold
    total = full_lists * (k + 1)  # In the user's units, a full list weighs k + 1.
    is_weighted = (row_weights != 1).any()
    if is_weighted and total < (k + 1) * (1 - _ROUNDING):
        raise ValueError(
            f"k={k} needs a total weight of {k + 1}, but all rows weigh {total:.12g}. A weight is "
            "a number of objects here, so scale the weights up or lower k."
        )
    check_enough_rows(k, k + 1, round(total, 6))


class _NeighborLists(NamedTuple):
    """The list of row p is `members[starts[p] : stops[p]]`."""

    radii: Floats
    """How far each list reaches. It is infinite for a row that cannot reach enough weight."""
    starts: Rows
    """For a list that was not kept, this is `-1 - row`."""
    stops: Rows
    members: Any
    """An array. Ties can make it too long to hold every list: see `_SearchedAgain`."""


class _SearchedAgain:
    """Stands in for `members` in Python, and searches again for each list that was not kept.

    The loop asks for a list by a slice, whose negative start then gives away the row.
    """

    def __init__(self, kept: Rows, nearest: NearestBalls) -> None:
        self._kept = kept
        self._nearest = nearest

    def __getitem__(self, span: slice) -> list[int]:
        members = self._kept[span] if span.start >= 0 else self._nearest.of(-1 - span.start)
        return list(members.tolist())


def _collect_lists(nearest: NearestBalls, enough: Additive, k: int) -> _NeighborLists:
    """Measure the radius of every list, and keep as many lists as the memory allows."""
    n = len(enough.weights)
    radii = np.zeros(n)
    totals = np.zeros(n, np.intp)
    has_enough = np.zeros(n, bool)
    starts = -1 - np.arange(n)  # No list is kept yet.
    stops = np.zeros(n, np.intp)
    kept = [np.empty(0, np.intp)]
    n_kept = 0
    for pairs in nearest:
        np.maximum.at(radii, pairs.p, np.asarray(pairs.distance))
        rows, indptr, members = pairs.by_row()
        # Any `nearest.k` rows weigh enough, so weights are added only if a list is shorter.
        has_enough[rows] = np.diff(indptr) >= nearest.k
        if not has_enough[rows].all():
            enough.add(totals, has_enough, pairs.p, pairs.q)  # This updates the first two.
        if n_kept + pairs.size <= budget(n) + n * k:
            starts[rows] = n_kept + indptr[:-1]
            stops[rows] = n_kept + indptr[1:]
            kept.append(members)
            n_kept += pairs.size
    radii[~has_enough] = np.inf
    return _NeighborLists(radii, starts, stops, np.concatenate(kept))


def _clusters(lists: _NeighborLists, nearest: NearestBalls, factor: float) -> tuple[Rows, Mask]:
    """`_grow_clusters` from the densest row down, compiled if that pays and all lists are kept."""
    n = len(lists.radii)
    order = np.argsort(lists.radii, kind="stable")
    order = order[lists.radii[order] < np.inf]  # A row with too few in reach is no peak.
    # Python makes two calls for each row, and then steps through its list.
    in_python = (2 * n + len(lists.members) / _MEMBERS_PER_CALL) * rates.PYTHON_CALL
    all_are_kept = lists.starts.min(initial=0) >= 0
    can_compile = all_are_kept and not is_small(n)
    if can_compile and policy.compiles(_grow_clusters, n, in_python, rates.COMPILE_LOOP):
        grow = kernel(_grow_clusters)
    else:
        grow = _grow_clusters
        lists = lists._replace(members=_SearchedAgain(lists.members, nearest))
    seeds = np.full(n, NOISE)
    expanded, is_no_peak = np.zeros(n, bool), np.zeros(n, bool)
    grow(order, lists, factor, seeds, expanded, is_no_peak, np.empty(n, np.intp))
    return seeds, expanded


@borrowing
def _grow_clusters(
    order: Rows,
    lists: _NeighborLists,
    factor: float,
    seeds: Rows,
    expanded: Mask,
    is_no_peak: Mask,
    stack: Rows,
) -> None:
    """The paper's loop, which tries the rows as seeds in this `order`.

    It writes the seed of each row's cluster to `seeds`, and marks as `expanded` the rows whose list
    was added to their cluster. Those have radii up to `factor` times that of the seed. The last two
    arguments are scratch space.
    """
    radii, starts, stops, members = lists
    for seed in order:
        if seeds[seed] != NOISE:
            continue
        for q in members[starts[seed] : stops[seed]]:
            if radii[q] < radii[seed]:
                is_no_peak[seed] = True  # It starts no cluster, and none expands through it.
                break
        if is_no_peak[seed]:
            continue
        seeds[seed] = seed
        limit = radii[seed] * factor
        stack[0] = seed
        size = 1
        while size:
            size -= 1
            p = stack[size]
            expanded[p] = True
            for q in members[starts[p] : stops[p]]:
                if seeds[q] == NOISE:
                    seeds[q] = seed
                    if not is_no_peak[q] and radii[q] <= limit:
                        stack[size] = q
                        size += 1
