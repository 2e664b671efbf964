"""Reading the labels that a user supplies, and scoring clusters against known classes.

`Clustering.score`, `compare` and `sweep` use `Truth`. The plots and `dbcv` use `read_labels`.
"""

import math
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Rows, first_equal, pack
from gdbscan.data import Data, frames, is_series
from gdbscan.data.alignment import aligned
from gdbscan.data.keys import by_node
from gdbscan.engine.gdbscan import NOISE
from gdbscan.results.base import Result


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
