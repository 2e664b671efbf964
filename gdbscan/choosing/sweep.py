"""`sweep` and its table: what DBSCAN finds at each of many radii, or SCAN at many similarities.

This file checks the arguments and scores each clustering. The module `radii` does the clustering.
A similarity s is swept as the radius 1 - s.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Rows
from gdbscan.binding import bind, core_or_count
from gdbscan.choosing.radii import cluster_at_radii
from gdbscan.choosing.validity import dimension, validity
from gdbscan.data import Key, Record
from gdbscan.docstrings import documented
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.measures import MetricOption
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.indexes import Index
from gdbscan.registry import registry
from gdbscan.results.scores import Truth
from gdbscan.results.views import recall_note
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run

MAX_RADII = 10_000

# The columns that every sweep has, and how they print. All others are scores.
_FORMATS = {"eps": ".6g", "similarity": ".6g", "n_clusters": ",", "noise": ",", "largest": ".1%"}
_SCORE_FORMAT = ".3f"


@documented
def sweep(
    data: Any,
    radii: Iterable[float] | None = None,
    min_samples: float | None = None,
    *,
    similarities: Iterable[float] | None = None,
    weight: Any = None,
    core: Any = None,
    truth: Any = None,
    noise: str = "singletons",
    dbcv: bool = False,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    by: Any = None,
    where: Any = None,
    weights: Any = None,
    duplicates: str = "count",
    border: str = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> "Sweep":
    """Tabulate what `dbscan` finds at each of many radii, or `scan` at many similarities.

    Parameters
    ----------
    {data}
    radii : iterable of float
        From 1 to 10,000 finite radii in any order, such as `suggest_eps(data).radii()`.
    min_samples : float, optional
        The neighbours that a core needs, itself included. With `weights`, their total weight. The
        default is 5 or, with `similarities`, 3 as in `scan`.
    similarities : iterable of float, optional
        In place of `radii`, for a graph: structural similarities from 0 to 1.
    weight : str or True, optional
        With `similarities`: the weights of the edges, as in `scan`.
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
    {by}
    {where}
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
        A row for each distinct radius or similarity, smallest first.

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
    >>> gd.sweep(nx.barbell_graph(4, 0), similarities=[0.3, 0.7])
    similarity  n_clusters  noise  largest
           0.3           1      0   100.0%
           0.7           2      0    50.0%
    """
    checks.one_of("The border of a sweep", border, checks.BORDERS)
    if similarities is None:
        if weight is not None:
            raise ValueError(
                "weight= goes with similarities=. For radii, pass metric=gd.metric(name, "
                "weight=...); for the weights of the objects, weights=."
            )
        axis = _radius_axis(radii, metric, index)
    else:
        if not (radii is None and metric is None and key is None and index == "auto"):
            raise ValueError(
                "similarities= sweeps SCAN over the edges of a graph. Leave out the radii, metric, "
                "key and index, and pass min_samples by name."
            )
        axis = _similarity_axis(similarities, weight)
    if dbcv and not (by is None and where is None and similarities is None):
        raise ValueError(
            "DBCV needs a distance for every pair, and groups, where= and similarities leave some "
            "with none. Leave it out, or score by known labels."
        )
    with Run(n_jobs, progress) as run:
        predicate = core_or_count(core, min_samples, axis.default_min_samples, weights)
        bound = bind(data, axis.widest, predicate, key, by, weights, duplicates, run, where=where)
        data = bound.data
        balls = bound.recipe.parts[0]
        assert isinstance(balls, Balls)
        known = None if truth is None else Truth(truth, data, noise)
        dim = dimension(data.select(key), metric) if dbcv else 0
        exact_radii = np.array([balls.space.radius(eps) for eps in axis.radii])
        rows = []
        for labels, _ in cluster_at_radii(exact_radii, bound, border, run):
            row = _summary(labels, known)
            if dbcv:
                row["dbcv"] = validity(balls.space, labels, dim, run)
            rows.append(row)
    if similarities is not None:
        rows.reverse()  # The highest similarity was the smallest radius.
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Sweep({axis.name: axis.values, **columns}, data.n, run.stats())


class _Axis(NamedTuple):
    """What is swept."""

    name: str
    values: Floats
    """The table's first column, in ascending order."""
    radii: Floats
    """The radii that those stand for, in ascending order too."""
    widest: Neighborhood
    """The neighbourhood of the largest radius."""
    default_min_samples: int


def _radius_axis(given: Any, metric: MetricOption, index: str | Index) -> _Axis:
    radii = _read_values(given, "radii", "A radius", [1, 2, 3])
    return _Axis("eps", radii, radii, Ball(radii[-1], metric, index=index), default_min_samples=5)


def _similarity_axis(given: Any, weight: Any) -> _Axis:
    values = _read_values(given, "similarities", "A similarity", [0.3, 0.5, 0.7])
    if values[-1] > 1:
        raise ValueError(f"A similarity must be between 0 and 1, not {values[-1]}.")
    widest = registry.lookup("neighborhood", "structural")(values[0], weight=weight)
    return _Axis("similarity", values, 1 - values[::-1], widest, default_min_samples=3)


def _summary(labels: Rows, truth: Truth | None) -> dict[str, float]:
    """The cells of the table that follow from the labels alone."""
    counts = np.bincount(labels + 1, minlength=1)  # Noise has the label -1, and so comes first.
    sizes = counts[1:]
    largest = sizes.max(initial=0) / max(len(labels), 1)
    row = {"n_clusters": len(sizes), "noise": counts[0], "largest": largest}
    if truth:
        scores = truth.scores(labels)
        row |= {name: scores[name] for name in ("ari", "pair_f")}
    return row


def _read_values(values: Any, name: str, one: str, example: list[float]) -> Floats:
    """The distinct radii or similarities in ascending order.

    For error messages, `name` is the argument's name and `one` is what a single value is called.
    """
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be several, such as {example}, not {checks.brief(values)}.")
    values = list(itertools.islice(values, MAX_RADII + 1))
    if not 0 < len(values) <= MAX_RADII:
        raise ValueError(f"A sweep takes from 1 to {MAX_RADII:,} {name}. About 20 show enough.")
    for value in values:
        checks.number(one, value, least=0)
        if value == math.inf:
            raise ValueError(f"A sweep takes only finite {name}. Leave out the infinite one.")
    return np.unique(np.array(values, float))


class Sweep:
    """The table that `sweep` returns, with a row for each radius or similarity, smallest first.

    `table.noise` or `table["noise"]` is a column, and `table[0]` is a row.

    Attributes
    ----------
    columns : dict of ndarray
        `eps` or `similarity`, `n_clusters`, `noise` (a number of rows) and `largest` (the largest
        cluster's share of all rows), then those of `ari`, `pair_f` and `dbcv` that were asked for.
    parameter : {"eps", "similarity"}
        The name of the first column.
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

    @property
    def parameter(self) -> str:
        """What was swept: "eps" or "similarity", which is the name of the first column."""
        return next(iter(self.columns))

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
        return len(self.columns[self.parameter])

    def __iter__(self) -> Iterator[Record]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        columns = []
        for name, values in self.columns.items():
            spec = _FORMATS.get(name, _SCORE_FORMAT)
            cells = [name, *(format(value, spec) for value in values.tolist())]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) for cell in cells])
        lines = ["  ".join(line) for line in zip(*columns, strict=True)]
        if note := recall_note(self.stats):
            lines.append(note.removeprefix("; "))
        return "\n".join(lines)
