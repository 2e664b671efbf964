"""SUBCLU (Kailing, Kriegel and Kroeger 2004): DBSCAN in every set of columns that has a cluster.

One more column never shortens a distance. So a set of columns has clusters only if its subsets
have, and only among the rows that are clustered in all of them. The search therefore goes from
single columns to ever larger sets, or *subspaces*, as the Apriori algorithm does with item sets.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import NOISE, gdbscan
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import MinPoints
from gdbscan.protocols.indexes import Index
from gdbscan.results.clustering import Clustering
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.local import column_names, euclidean

Subspace = tuple[int, ...]
"""The positions of some columns, in ascending order."""


@documented
def subclu(
    data: Any,
    eps: float,
    min_samples: int,
    *,
    max_dim: int | None = None,
    max_subspaces: int = 5000,
    key: Key | None = None,
    index: str | Index = "auto",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> dict[tuple[Any, ...], Clustering]:
    """SUBCLU: the DBSCAN clusters of each set of columns that has any.

    Parameters
    ----------
    data : array, data frame or sequence of rows
        The points, in Euclidean space. The input is never changed.
    eps : float
        The largest Euclidean distance of two neighbours, in the columns of a set.
    min_samples : int
        The least number of neighbours of a core, itself included.
    max_dim : int, optional
        The most columns in a set.
    max_subspaces : int, default 5000
        A run that would have to search more sets than this is refused.
    {key}
    {index}
    {border}
    {n_jobs}
    {progress}

    Returns
    -------
    dict
        A `Clustering` for each tuple of columns, smaller sets first. Columns go by name if they
        have names.

    Notes
    -----
    It costs one DBSCAN for each set that is searched, of which there may be `2**d - 1`.

    References
    ----------
    Kailing, Kriegel and Kröger (2004), "Density-connected subspace clustering for high-dimensional
    data".

    Examples
    --------
    >>> list(gd.subclu([[0, 0], [0, 5], [0, 9]], 1, 3))
    [(0,)]
    """
    checks.number("eps", eps, least=0)
    ball = Ball(eps, "euclidean", index=index)
    core = MinPoints(min_samples)
    checks.whole("max_subspaces", max_subspaces)
    if max_dim is not None:
        checks.whole("max_dim", max_dim)
    data = Data(data)
    found: dict[tuple[Any, ...], Clustering] = {}
    with Run(n_jobs, progress) as run:
        keys = data.select(key)
        if isinstance(keys.values, np.ndarray) and keys.values.ndim > 2:
            raise ValueError("SUBCLU needs rows and columns. Reshape the array to two axes.")
        points = euclidean(keys, run).values
        n, d = points.shape
        names = column_names(data, key, d)  # What the user calls the columns.
        selectors = column_names(keys, None, d)  # What picks them from the keys.

        def cluster_in(subspace: Subspace, rows: Rows) -> tuple[Rows, Mask]:
            """The labels and cores of all rows, if only these are clustered, in these columns."""
            projected = Data(points[:, subspace][rows])
            balls = ball.bind(projected, run)
            objects = Data(data.boxed[rows]) if callable(border) else projected
            # Larger sets must still search border objects, so even border="noise" labels them here.
            rule = border_rule("first" if border == "noise" else border, balls, objects)
            labels, is_core = np.full(n, NOISE), np.zeros(n, bool)
            labels[rows], is_core[rows] = gdbscan(balls, core.bind(projected, None), rule, run)
            return labels, is_core

        search = _bottom_up(cluster_in, n, d, min_samples, max_dim or d, int(max_subspaces))
        for subspace, labels, is_core in search:
            if border == "noise":
                labels = np.where(is_core, labels, NOISE)
            # A result keeps only the arguments from which its balls can be built again when they
            # are needed, so thousands of results take little memory.
            own_ball = replace(ball, key=[selectors[j] for j in subspace]) if d > 1 else ball
            recipe = Recipe(data, own_ball, key, None, border, run.n_jobs, core=core)
            name = tuple(names[j] for j in subspace)
            found[name] = Clustering(labels, is_core, data, recipe, None, run.stats())
    return found


def _bottom_up(
    cluster_in: Callable[[Subspace, Rows], tuple[Rows, Mask]],
    n: int,
    d: int,
    min_samples: int,
    max_dim: int,
    max_subspaces: int,
) -> Iterator[tuple[Subspace, Rows, Mask]]:
    """Each subspace that has clusters, with its labels and cores. Smaller ones come first."""
    candidates: list[Subspace] = [(column,) for column in range(d)]
    # For each subspace of the last size that has clusters: the rows in them.
    kept: dict[Subspace, Mask] = {(): np.ones(n, bool)}
    searches_left = max_subspaces
    while candidates and len(candidates[0]) <= max_dim:
        searches_left -= len(candidates)
        if searches_left < 0:
            raise ValueError(_too_many(max_subspaces, len(candidates[0])))
        smaller = kept
        kept = {}
        for subspace in candidates:
            in_all = np.logical_and.reduce([smaller[subset] for subset in _subsets(subspace)])
            if in_all.sum() < min_samples:
                continue
            labels, is_core = cluster_in(subspace, np.flatnonzero(in_all))
            if is_core.any():
                kept[subspace] = labels != NOISE
                yield subspace, labels, is_core
        # One candidate past the limit is enough to show that there are too many.
        candidates = list(itertools.islice(_candidates(kept), searches_left + 1))


def _candidates(kept: dict[Subspace, Mask]) -> Iterator[Subspace]:
    """The sets of one more column whose subsets were all kept, in order, as in Apriori.

    Two sets that differ only in their last column are joined: (0, 1) and (0, 2) give (0, 1, 2),
    provided that (1, 2) was kept too. `kept` is sorted, so such siblings are adjacent.
    """
    for _, siblings in itertools.groupby(kept, key=lambda subspace: subspace[:-1]):
        for first, second in itertools.combinations(siblings, 2):
            joined = first + second[-1:]
            if all(subset in kept for subset in _subsets(joined)):
                yield joined


def _subsets(subspace: Subspace) -> Iterator[Subspace]:
    return itertools.combinations(subspace, len(subspace) - 1)


def _too_many(limit: int, size: int) -> str:
    remedy = "Use fewer columns"
    if size > 1:
        remedy = "Pass " + errors.argument("max_dim", size - 1)
        remedy += ", a smaller " + errors.argument("eps")
        remedy += " or a larger " + errors.argument("min_samples")
    return (
        f"SUBCLU would search more than {limit:,} sets of columns by those of size {size}. "
        + remedy
        + ", or raise "
        + errors.argument("max_subspaces")
        + "."
    )
