"""How well labels agree with known ones, counted over pairs of rows."""

import math
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Rows, first_equal
from gdbscan.data import Data
from gdbscan.engine.gdbscan import NOISE
from gdbscan.results.clustering import Clustering


class Truth:
    """A known label for each row. -1 is noise, and a row whose label is missing is not scored."""

    def __init__(self, spec: Any, data: Data, noise: str) -> None:
        checks.one_of("noise", noise, ("singletons", "class"))
        column = data.column("truth", spec.labels if isinstance(spec, Clustering) else spec)
        values = column.values.tolist() if isinstance(column.values, np.ndarray) else column.objects
        try:
            first = first_equal(values)
        except TypeError:
            raise TypeError(
                f"truth must give each row one label, such as a name, unlike {column.show(0)}."
            ) from None
        distinct = np.flatnonzero(first == np.arange(data.n)).tolist()
        unknown = [row for row in distinct if checks.is_missing(values[row])]
        lone = [row for row in set(distinct).difference(unknown) if values[row] == NOISE]
        self._known, self._apart = ~np.isin(first, unknown), noise == "singletons"
        self._classes = np.where(np.isin(first, lone), NOISE, first)[self._known]
        if data.n and not self._known.any():
            raise ValueError("Every label of the truth is missing. Fill some in, or leave it out.")

    def scores(self, labels: Rows) -> tuple[float, float]:
        """The adjusted Rand index (Hubert and Arabie 1985), and the F-measure of pairs."""
        ours, theirs = labels[self._known] + 1, self._classes + 1
        first = int(self._apart)  # noise is now label 0
        joint = (ours << 32 | theirs)[(ours >= first) & (theirs >= first)]
        both = _pairs(np.unique(joint, return_counts=True)[1])
        found, known = (_pairs(np.bincount(some)[first:]) for some in (ours, theirs))
        if both == found == known:
            return 1.0, 1.0
        every = math.comb(len(ours), 2)
        ari = 2 * (both * every - found * known) / ((found + known) * every - 2 * found * known)
        return ari, 2 * both / (found + known)


def _pairs(sizes: Array) -> int:
    return int(sizes @ (sizes - 1)) // 2
