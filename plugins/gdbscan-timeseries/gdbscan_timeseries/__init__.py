"""Elastic distances between series of numbers, of any lengths.

Every run of gdbscan imports this module, so numba is imported only once a metric is used.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gdbscan as gd

Floats = NDArray[np.float64]


@gd.hookimpl
def gdbscan_metrics() -> dict[str, gd.Measure]:
    return {"dtw": DTW(), "erp": ERP()}


@dataclass(frozen=True)
class DTW(gd.Measure):
    """Dynamic time warping: the root of the least sum of squares along a warping path.

    The path strays at most `window` steps from the diagonals through its two ends. DTW breaks the
    triangle inequality, so a lower bound does the pruning.
    """

    window: int | None = None

    def __post_init__(self) -> None:
        if self.window is not None and not (
            isinstance(self.window, int | np.integer) and self.window >= 0
        ):
            raise ValueError(f"window must be a whole number of steps, not {self.window!r}.")

    def bind(self, data: gd.Data) -> gd.Space:
        from gdbscan_timeseries import kernels

        window = int(min(2**31, math.inf if self.window is None else self.window))
        space = gd.Metric(
            kernels.dtw(window),
            lower_bound=kernels.dtw_bound,
            cutoff=True,
            prepare=lambda series: kernels.enveloped(_numbers(series), window),
        ).bind(data)
        space.opaque = False  # so that naming a tree cannot declare the triangle inequality
        return space


@dataclass(frozen=True)
class ERP(gd.Measure):
    """Edit distance with real penalty (Chen and Ng 2004), a metric.

    Matching x with y costs |x - y|, and skipping x costs |x - gap|.
    """

    gap: float = 0.0

    def __post_init__(self) -> None:
        if not math.isfinite(self.gap):
            raise ValueError(f"gap must be a finite number, not {self.gap}.")

    def bind(self, data: gd.Data) -> gd.Space:
        from gdbscan_timeseries import kernels

        return gd.Metric(
            kernels.erp,
            triangle=True,
            lower_bound=kernels.erp_bound,
            cutoff=True,
            prepare=lambda series: _numbers(series) - self.gap,
        ).bind(data)


def _numbers(series: Any) -> Floats:
    # A data frame's row comes as a dict.
    values = np.array(list(series.values()) if isinstance(series, dict) else series, np.float64)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ValueError("A series must be a flat list of one or more finite numbers.")
    return values
