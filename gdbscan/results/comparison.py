"""`compare`: the scores of several clusterings of the same objects, side by side."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gdbscan.checks import brief
from gdbscan.data import Data, is_series
from gdbscan.engine.gdbscan import NOISE
from gdbscan.results.clustering import Clustering
from gdbscan.results.scores import Truth, read_labels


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
    clusterings = [result for result in results.values() if isinstance(result, Clustering)]
    shared = clusterings[0]._data if clusterings else _rows_of(truth)
    rows = {}
    for name, result in results.items():
        data = result._data if isinstance(result, Clustering) else shared
        try:
            labels = read_labels(data.in_row_order("labels", result), shared.n)
        except (TypeError, ValueError) as error:
            raise type(error)(f"In the result {brief(name)}: {error}") from None
        rows[name] = Truth(truth, data, noise).scores(labels) | {
            "n_clusters": int(labels.max(initial=NOISE)) + 1,
            "noise": int(np.count_nonzero(labels == NOISE)),
        }
    return ScoreTable(rows)


def _rows_of(truth: Any) -> Data:
    """Rows for plain labels: those of the truth itself."""
    if isinstance(truth, Clustering):
        return truth._data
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
