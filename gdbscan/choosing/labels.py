"""Labels that a user hands back."""

from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.data import Data, is_series


def read_labels(labels: Any, n: int) -> Rows:
    """From a `Clustering` or n integers: labels below n, in the same order, with -1 as noise."""
    labels = Data(labels).values if is_series(labels) else getattr(labels, "labels", labels)
    labels = np.asarray(labels)
    if labels.ndim != 1 or (labels.size and labels.dtype.kind not in "iu"):
        raise TypeError("labels must be a Clustering, or an integer for each row with -1 as noise.")
    if len(labels) != n:
        raise ValueError(f"There are {len(labels):,} labels for {n:,} rows. Give one a row.")
    dense = np.full(n, -1)
    dense[labels >= 0] = np.unique(labels[labels >= 0], return_inverse=True)[1]
    return dense
