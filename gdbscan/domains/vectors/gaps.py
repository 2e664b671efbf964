"""Metrics that depend on the gaps of two rows alone, fitted so that no digit of a gap is lost.

Nearly always the sums of the points are the metric's own. They are not if the points had to be
rounded, or if a power of a gap leaves float64's range. `distances` then starts from the values.
"""

import math
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.digits import differences, origin_of, shifted
from gdbscan.domains.vectors.space import Norm
from gdbscan.domains.vectors.sums import GREATEST_SUM, LEAST_SUM, row_sums, terms


class Gaps(Norm):
    """`metric`, on points that are the rows less an origin. Its distance is the gaps' length."""

    rescales = True

    def __init__(self, metric: Norm, values: Any) -> None:
        self._metric = metric
        self._origin = np.zeros(1, int) if is_sparse(values) else origin_of(values)

    @property
    def origin(self) -> Floats:
        """Where the points' zero lies among the values."""
        return self._origin.astype(np.float64)

    @property
    def power(self) -> float:
        return self._metric.power

    @property
    def triangle(self) -> bool:
        return self._metric.triangle

    @property
    def is_ratio(self) -> bool:
        return self._metric.is_ratio

    def convert_radius(self, eps: Any) -> float | None:
        return self._metric.convert_radius(eps)

    def read(self, data: Data) -> Any:
        return self._metric.read(data)

    def finish(self, sums: Floats) -> Floats:
        return self._metric.finish(sums)

    def embed(self, values: Array, data: Data) -> Floats:
        return shifted(values, self._origin)[0]

    def embed_sparse(self, values: Any) -> Any:
        return values

    def rounding(self, values: Array, points: Floats) -> float:
        if points is values or shifted(values, self._origin)[1]:
            return 0
        return float(abs(points).max()) * 2.0**-52

    def gaps(self, left: Array, right: Array) -> Floats:
        """The gaps of paired rows of values, in the units of the points."""
        return differences(left, right)[0]

    def distances(self, left: Array, right: Array) -> Floats:
        gaps = self.gaps(left, right)
        owners = np.repeat(np.arange(len(gaps)), gaps.shape[1])
        return self.mended(row_sums(gaps.copy(), self.power), gaps.ravel(), owners)

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def mended(self, sums: Floats, gaps: Floats, owners: Array) -> Floats:
        """The distances of these sums, even of those out of range. Each gap has its sum's place."""
        distances = self.finish(sums)
        is_lost = (sums < LEAST_SUM) | (sums > GREATEST_SUM)
        if self.power in (0, 1, math.inf) or not is_lost.any():
            return distances
        wanted = is_lost[owners] & (gaps != 0)
        gaps, owners = abs(gaps[wanted]), owners[wanted]
        units = np.zeros(len(sums))
        np.maximum.at(units, owners, gaps)
        if self.power == 2:  # a power of two rescales exactly
            units = np.ldexp(0.5, np.frexp(units)[1])
        scaled = np.bincount(owners, terms(gaps / units[owners], self.power), len(sums))
        rescued = self.rescaled(self.finish(np.nan_to_num(scaled, nan=1.0)), units)
        return np.where(is_lost, rescued, distances)

    def rescaled(self, distances: Floats, units: Floats) -> Floats:
        """The distances of gaps that are `units` times as long."""
        return distances * units

    def longest(self, eps: Any) -> Any:
        return eps


class SquaredGaps(Gaps):
    """The same where the distance is the square of that length."""

    def rescaled(self, distances: Floats, units: Floats) -> Floats:
        # Rows that differ are never at 0, however small the square.
        return np.where(distances > 0, np.maximum(distances * units * units, math.ulp(0)), 0)

    def longest(self, eps: Any) -> Any:
        return np.sqrt(eps + math.ulp(0))
