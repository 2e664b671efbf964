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
from gdbscan.arrays import Mask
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
        # `fields` pick columns from the keys, and `names` are what the user calls them.
        fields = column_names(keys, None, points.shape[1])
        names = column_names(data, key, points.shape[1])

        def search(subspace: Subspace, among: Mask) -> Mask:
            """Cluster these rows in these columns, and add any clusters to `found`.

            Return which rows are within eps of a core.
            """
            rows = np.flatnonzero(among)
            projected = Data(points[:, subspace][rows])
            balls = ball.bind(projected, run)
            objects = Data(data.boxed[rows]) if callable(border) else projected
            # border="noise" has no rule, and would leave border objects unlabelled. Larger sets
            # must still search those, so they are labelled here, and made noise again below.
            rule = border_rule(border, balls, objects) or border_rule("first", balls, objects)
            labels = np.full(data.n, NOISE)
            is_core = np.zeros(data.n, bool)
            labels[rows], is_core[rows] = gdbscan(balls, core.bind(projected, None), rule, run)
            clustered = labels != NOISE
            if clustered.any():
                labels = np.where(is_core, labels, NOISE) if border == "noise" else labels
                columns = [fields[j] for j in subspace]
                ball_in_subspace = replace(ball, key=columns) if len(fields) > 1 else ball
                # The result keeps only the arguments from which its balls can be built again when
                # they are needed, so thousands of results take little memory.
                recipe = Recipe(data, ball_in_subspace, key, None, border, run.n_jobs, core=core)
                name = tuple(names[column] for column in subspace)
                found[name] = Clustering(labels, is_core, data, recipe, None, run.stats())
            return clustered

        n, d = data.n, points.shape[1]
        _search_bottom_up(search, n, d, min_samples, max_dim or d, int(max_subspaces))
    return found


def _search_bottom_up(
    search: Callable[[Subspace, Mask], Mask],
    n: int,
    d: int,
    min_samples: int,
    max_dim: int,
    max_subspaces: int,
) -> None:
    """Call `search` for each subspace that may have clusters, with the rows that may be in them."""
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
            among = np.logical_and.reduce([smaller[subset] for subset in _subsets(subspace)])
            if among.sum() < min_samples:
                continue
            clustered = search(subspace, among)
            if clustered.any():
                kept[subspace] = clustered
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
