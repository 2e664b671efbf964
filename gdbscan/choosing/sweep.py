"""`sweep` and its table: what DBSCAN finds at each of many radii. `radii` does the clustering."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats
from gdbscan.binding import bind, core_or_count
from gdbscan.choosing.radii import cluster_at_radii
from gdbscan.choosing.validity import dimension, validity
from gdbscan.data import Key, Record
from gdbscan.docstrings import documented
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.measures import MetricOption
from gdbscan.protocols.indexes import Index
from gdbscan.results.scores import Truth
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run

MAX_RADII = 10_000

# The columns that every sweep has, and how they print. All others are scores.
_FORMATS = {"eps": ".6g", "n_clusters": ",", "noise": ",", "largest": ".1%"}
_SCORE_FORMAT = ".3f"


@documented
def sweep(
    data: Any,
    radii: Iterable[float],
    min_samples: float | None = None,
    *,
    core: Any = None,
    truth: Any = None,
    noise: str = "singletons",
    dbcv: bool = False,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str = "count",
    border: str = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> "Sweep":
    """Tabulate what `dbscan` finds at each of many radii.

    Parameters
    ----------
    {data}
    radii : iterable of float
        From 1 to 10,000 finite radii in any order, such as `suggest_eps(data).radii()`.
    min_samples : float, default 5
        The neighbours that a core needs, itself included. With `weights`, their total weight.
    core : core predicate, optional
        In place of `min_samples`. It need not stay true as the radius grows.
    truth : callable, column, Clustering, or a label for each row, optional
        Known classes, which add the scores `ari` and `pair_f`. -1 is noise, and a row whose label
        is missing is not scored.
    noise : {"singletons", "class"}, default "singletons"
        For those scores, whether each noise row is a cluster of its own, or all are one.
    dbcv : bool, default False
        Whether to add the score of `gd.dbcv`, whose time is quadratic at each radius.
    {metric}
    {key}
    {index}
    {weights}
    {duplicates}
    border : {"nearest", "first", "noise"}, default "nearest"
        The cluster that a border object joins: that of its nearest core, the one with the lowest
        label, or none.
    {n_jobs}
    {progress}

    Returns
    -------
    Sweep
        A row for each distinct radius, smallest first.

    Notes
    -----
    Memory is linear. One search serves all radii whose pairs fit in it, so where the search takes
    the time, a sweep costs little more than one run. At worst each radius has a run of its own.

    Examples
    --------
    >>> gd.sweep([0, 1, 2, 10, 12, 14], [1, 2, 8], min_samples=2)
    eps  n_clusters  noise  largest
      1           1      3    50.0%
      2           2      0    50.0%
      8           1      0   100.0%
    """
    radii = _read_radii(radii)
    checks.one_of("The border of a sweep", border, checks.BORDERS)
    with Run(n_jobs, progress) as run:
        ball = Ball(radii[-1], metric, index=index)
        predicate = core_or_count(core, min_samples, 5, weights)
        bound = bind(data, ball, predicate, key, None, weights, duplicates, run)
        data = bound.data
        balls = bound.neighborhoods
        assert isinstance(balls, Balls)
        known = None if truth is None else Truth(truth, data, noise)
        dim = dimension(data.select(key), metric) if dbcv else 0
        exact_radii = np.array([balls.space.radius(eps) for eps in radii])
        rows = []
        for labels, _ in cluster_at_radii(exact_radii, balls, bound.cores, border, data, run):
            counts = np.bincount(labels + 1, minlength=1)
            sizes = counts[1:]
            largest = sizes.max(initial=0) / max(data.n, 1)
            row = {"n_clusters": len(sizes), "noise": counts[0], "largest": largest}
            if known:
                scores = known.scores(labels)
                row |= {name: scores[name] for name in ("ari", "pair_f")}
            if dbcv:
                row["dbcv"] = validity(balls.space, labels, dim, run)
            rows.append(row)
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Sweep({"eps": radii, **columns}, data.n, run.stats())


def _read_radii(radii: Any) -> Floats:
    """The distinct radii in ascending order."""
    if isinstance(radii, str) or not isinstance(radii, Iterable):
        raise TypeError(f"radii must be several, such as [1, 2, 3], not {checks.brief(radii)}.")
    radii = list(itertools.islice(radii, MAX_RADII + 1))
    if not 0 < len(radii) <= MAX_RADII:
        raise ValueError(f"A sweep takes from 1 to {MAX_RADII:,} radii. About 20 show enough.")
    for eps in radii:
        checks.number("A radius", eps, least=0)
        if eps == math.inf:
            raise ValueError("A sweep takes only finite radii. Leave out the infinite one.")
    return np.unique(np.array(radii, float))


class Sweep:
    """The table that `sweep` returns, with a row for each radius, smallest first.

    `table.noise` or `table["noise"]` is a column, and `table[0]` is a row.

    Attributes
    ----------
    columns : dict of ndarray
        `eps`, `n_clusters`, `noise` (a number of rows) and `largest` (the largest cluster's share
        of all rows), and then those of `ari`, `pair_f` and `dbcv` that were asked for.
    n : int
        The number of objects.
    stats : dict
        The `index` that was used and the `reason`, `distance_calls`, and `seconds` by step.

    Examples
    --------
    >>> gd.sweep([0, 1, 2, 10, 12, 14], [1, 2, 8], min_samples=2).n_clusters
    array([1, 2, 1])
    """

    def __init__(self, columns: dict[str, Array], n: int, stats: dict[str, Any]) -> None:
        self.columns = columns
        self.n = n
        self.stats = stats

    def best(self, score: str | None = None) -> Record:
        """Return the row with the highest score.

        Parameters
        ----------
        score : {"ari", "pair_f", "dbcv"}, optional
            By default `ari`, or else `dbcv`.

        Returns
        -------
        Record
            A dict of the row's cells, which are attributes too. Of equal rows it is the first.

        Examples
        --------
        >>> gd.sweep([0, 1, 10, 12], [1, 2, 9], 2, truth=["a", "a", "b", "b"]).best().eps
        2.0
        """
        scores = [name for name in self.columns if name not in _FORMATS]
        if not scores:
            raise ValueError("This sweep has no score. Pass it truth=, or dbcv=True.")
        score = score or scores[0]
        checks.one_of("score", score, scores)
        values = self.columns[score]
        if np.isnan(values).all():
            raise ValueError("No radius gives the two clusters that DBCV needs. Try other radii.")
        return Record(self[int(np.nanargmax(values))])

    def to_frame(self) -> Any:
        """Return the table as a data frame.

        Returns
        -------
        pandas.DataFrame
            `polars.DataFrame(table.columns)` makes the other kind.

        Examples
        --------
        >>> gd.sweep([0, 1, 10, 12], [1, 2, 9], 2).to_frame().shape
        (3, 4)
        """
        import pandas

        return pandas.DataFrame(self.columns)

    def __getitem__(self, at: str | int) -> Any:
        if isinstance(at, str):
            checks.one_of("A column of this sweep", at, self.columns)
            return self.columns[at]
        return Record((name, values[at].item()) for name, values in self.columns.items())

    def __getattr__(self, name: str) -> Array:
        # While a pickle is being loaded there are no columns yet, and asking would recurse.
        if name not in vars(self).get("columns", ()):
            raise AttributeError(f"This sweep has no column {name!r}.")
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["eps"])

    def __iter__(self) -> Iterator[Record]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        columns = []
        for name, values in self.columns.items():
            spec = _FORMATS.get(name, _SCORE_FORMAT)
            cells = [name, *(format(value, spec) for value in values.tolist())]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) for cell in cells])
        return "\n".join("  ".join(line) for line in zip(*columns, strict=True))
