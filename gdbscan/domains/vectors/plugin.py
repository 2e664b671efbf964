"""The metrics and indexes for rows of numbers. "hamming" is registered with the strings."""

import math

from gdbscan.domains.vectors import days, hamming, metrics, scipy_metrics, whitened
from gdbscan.domains.vectors.indexes import Blocks, Grid, KDTree, SciPyTree
from gdbscan.domains.vectors.inverted import Inverted
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {
        **dict.fromkeys(["euclidean", "l2", "minkowski"], metrics.Minkowski(2)),
        **dict.fromkeys(["manhattan", "cityblock", "l1"], metrics.Minkowski(1)),
        "chebyshev": metrics.Minkowski(math.inf),
        "sqeuclidean": metrics.SquaredEuclidean(),
        "cosine": metrics.Cosine(),
        "correlation": metrics.Correlation(),
        "haversine": metrics.Haversine(),
        "days": days.Days(),
        "mahalanobis": whitened.Mahalanobis(),
        "seuclidean": whitened.StandardizedEuclidean(),
        **{name: scipy_metrics.SciPyMetric(name) for name in scipy_metrics.NAMES},
        "sklearn_haversine": metrics.Radians(),
        "sklearn_minkowski": metrics.Powered(),
        "sklearn_hamming": hamming.Mismatches(),
        "hamming_bits": hamming.PackedBits(),
        "sklearn_cosine": metrics.LoneZeros(),
    }


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {
        **dict.fromkeys(["ckdtree", "cells"], SciPyTree()),  # "cells" is kept for older code.
        "grid": Grid(),
        "kdtree": KDTree(),
        "blocks": Blocks(),
        "inverted": Inverted(),
    }
