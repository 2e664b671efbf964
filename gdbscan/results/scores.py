"""Scoring clusters against known classes, by the pairs of rows that they put together.

`Truth` scores one labelling, for `Clustering.score` and `sweep`. `compare` puts the scores of
several side by side. `read_labels` reads the labels that a user supplies, here and for the plots.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Rows, first_equal, pack
from gdbscan.checks import brief
from gdbscan.data import Data, frames, is_series
from gdbscan.data.alignment import aligned, by_node
from gdbscan.engine.gdbscan import NOISE
from gdbscan.results.base import Result


def compare(results: Mapping[Any, Any], truth: Any, *, noise: str = "singletons") -> "ScoreTable":
    """Score several clusterings of the same objects against known classes.

    Parameters
    ----------
    results : dict
        By name, a `Clustering`, or an integer for each row with -1 as noise. Such plain labels
        are in the order of the first `Clustering`'s rows, or else in that of `truth`.
    truth : callable, column, Clustering, dict by node, or a label for each row
        The classes. -1 is noise, and a row whose label is missing is not scored.
    noise : {"singletons", "class"}, default "singletons"
        Whether each noise row is a cluster of its own, or all are one.

    Returns
    -------
    ScoreTable
        By name, the scores of `Clustering.score`, `n_clusters`, and the number of `noise` rows.
        It prints as a table, and has `to_frame()`.

    Notes
    -----
    It costs one sort of the rows for each clustering.

    Examples
    --------
    >>> gd.compare({"dbscan": gd.dbscan([0, 1, 5, 7], 1, 2), "one": [0, 0, 0, 0]}, list("aabb"))
              ari  pair_f  pair_precision  pair_recall  n_clusters  noise
    dbscan  0.571   0.667           1.000        0.500           1      2
    one     0.000   0.500           0.333        1.000           1      0
    """
    if not isinstance(results, Mapping) or not results:
        raise TypeError(
            f"compare takes a dict such as {{'name': result, ...}}, not {brief(results)}."
        )
    known = [data for data in map(_objects_of, [*results.values(), truth]) if data is not None]
    shared = known[0] if known else _rows_of(truth)
    rows = {}
    for name, result in results.items():
        data = _objects_of(result) or shared
        try:
            labels = read_labels(data.in_row_order("labels", result), shared.n)
        except (TypeError, ValueError) as error:
            raise type(error)(f"In the result {brief(name)}: {error}") from None
        rows[name] = Truth(truth, data, noise).scores(labels) | {
            "n_clusters": int(labels.max(initial=NOISE)) + 1,
            "noise": int(np.count_nonzero(labels == NOISE)),
        }
    return ScoreTable(rows)


def _objects_of(labels: Any) -> Data | None:
    """The objects of a `Clustering`. Plain labels have none."""
    return getattr(labels, "_data", None) if isinstance(labels, Result) else None


def _rows_of(truth: Any) -> Data:
    """Rows for plain labels: those of the truth itself."""
    if callable(truth) or isinstance(truth, str | int | Mapping):
        raise TypeError(
            f"Plain labels have no objects in which to look up truth={brief(truth)}. Pass a label "
            "for each row."
        )
    return Data(truth if is_series(truth) else np.arange(len(truth)))


class ScoreTable(Mapping[Any, dict[str, float]]):
    """The table that `compare` returns. `table[name]["ari"]` is one of its scores."""

    def __init__(self, rows: dict[Any, dict[str, float]]) -> None:
        self._rows = rows

    def to_frame(self) -> Any:
        """The table as a pandas frame, with the names as its index."""
        import pandas

        return pandas.DataFrame(list(self.values()), index=list(self))

    def __getitem__(self, name: Any) -> dict[str, float]:
        return self._rows[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        names = [str(name) if str(name).isprintable() else repr(str(name)) for name in self]
        width = max(map(len, names))
        lines = [name.ljust(width) for name in ("", *names)]
        rows = list(self.values())
        for column in rows[0]:
            spec = "," if isinstance(rows[0][column], int) else ".3f"
            cells = [column, *(format(row[column], spec) for row in rows)]
            width = max(map(len, cells))
            lines = [f"{line}  {cell:>{width}}" for line, cell in zip(lines, cells, strict=True)]
        return "\n".join(lines)


def read_labels(labels: Any, n: int) -> Rows:
    """The labels of a `Clustering`, or n integers, renumbered from 0 with no gaps.

    A smaller label stays the smaller, and any negative one becomes -1, which is noise. So [70, -5,
    20, 70] gives [1, -1, 0, 1].
    """
    if is_series(labels):
        labels = Data(labels).values
    # The result for a Dask collection has labels too, and is no `Clustering`.
    labels = np.asarray(getattr(labels, "labels", labels))
    if labels.ndim != 1 or (labels.size and labels.dtype.kind not in "iu"):
        raise TypeError("labels must be a Clustering, or an integer for each row with -1 as noise.")
    if len(labels) != n:
        raise ValueError(f"There are {len(labels):,} labels for {n:,} rows. Give one a row.")
    is_clustered = labels >= 0
    renumbered = np.full(n, NOISE)
    renumbered[is_clustered] = np.unique(labels[is_clustered], return_inverse=True)[1]
    return renumbered


def _in_node_order(name: str, values: Any, data: Data) -> Any:
    """Values by node, in the order of the rows. A loaded result has no graph to ask."""
    if not data.are_nodes:
        return values
    if frames.index_of(values) is not None:
        return aligned(name, values, data.objects).to_numpy()
    if isinstance(values, str) and data.graph is None:
        raise ValueError(
            f"This result has not kept the nodes' attribute {values!r}. Pass a dict by node."
        )
    return by_node(name, values, data.objects)


class Truth:
    """A known class for each row. -1 is noise, and a row whose label is missing is not scored.

    `noise` says whether noise rows are "singletons", or together one "class".
    """

    def __init__(self, truth: Any, data: Data, noise: str) -> None:
        checks.one_of("noise", noise, ("singletons", "class"))
        self._noise_is_a_class = noise == "class"
        if isinstance(truth, Result):
            truth = getattr(truth, "labels", truth)
        column = data.column("truth", _in_node_order("truth", truth, data))
        values = column.values.tolist() if isinstance(column.values, np.ndarray) else column.objects
        try:
            classes = first_equal(values)  # Each class is numbered by its first row.
        except TypeError:
            raise TypeError(
                "truth must give each row one label, such as a name, unlike " + column.show(0) + "."
            ) from None
        missing_classes = []
        noise_classes = []
        for row in np.flatnonzero(classes == np.arange(data.n)).tolist():
            if checks.is_missing(values[row]):
                missing_classes.append(row)
            elif values[row] == NOISE:
                noise_classes.append(row)
        self._is_scored = ~np.isin(classes, missing_classes)
        self._classes = np.where(np.isin(classes, noise_classes), NOISE, classes)[self._is_scored]
        if data.n and not self._is_scored.any():
            raise ValueError("Every label of the truth is missing. Fill some in, or leave it out.")

    def scores(self, labels: Rows) -> dict[str, float]:
        """The adjusted Rand index (Hubert and Arabie 1985), and the F-measure with its two parts.

        All count the pairs of rows that share a cluster, a class, or both.
        """
        # Adding 1 makes noise group 0, which holds no pairs if its rows are singletons.
        clusters = labels[self._is_scored] + 1
        classes = self._classes + 1
        first_group = 0 if self._noise_is_a_class else 1
        # Each row's cell in the contingency table of clusters and classes, as one integer.
        cells = pack(clusters, classes)[(clusters >= first_group) & (classes >= first_group)]
        both = _count_pairs(np.unique(cells, return_counts=True)[1])
        found = _count_pairs(np.bincount(clusters)[first_group:])
        known = _count_pairs(np.bincount(classes)[first_group:])
        total = math.comb(len(clusters), 2)
        # By chance, found * known / total pairs would share both. The adjusted Rand index is (both
        # - chance) / ((found + known) / 2 - chance). Its numerator and denominator are multiplied
        # by 2 * total here, which keeps them exact integers.
        above_chance = 2 * (both * total - found * known)
        most_above_chance = (found + known) * total - 2 * found * known
        return {
            "ari": _ratio(above_chance, most_above_chance),
            "pair_f": _ratio(2 * both, found + known),
            "pair_precision": _ratio(both, found),
            "pair_recall": _ratio(both, known),
        }


def _ratio(part: int, whole: int) -> float:
    """`part / whole`, or a perfect 1 if there was no pair to get wrong."""
    return part / whole if whole else 1.0


def _count_pairs(sizes: Array) -> int:
    """How many pairs lie within groups of these sizes."""
    return int(sizes @ (sizes - 1)) // 2
