"""The metrics that the indexes serve, each as an embedding, a power and a finish."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.rows import cached_slices, holds_numbers, refuse
from gdbscan.domains.vectors.space import Norm
from gdbscan.domains.vectors.sums import row_sums
from gdbscan.spaces.base import Measure, Space

EARTH_RADIUS = 6371.0088  # the mean radius in km


@dataclass(frozen=True)
class Minkowski(Norm):
    """Manhattan for p = 1, Euclidean for 2, Chebyshev for inf."""

    p: float = 2

    def __post_init__(self) -> None:
        checks.number("Minkowski's p", self.p, least=0.01)

    @property
    def power(self) -> float:
        return float(self.p)

    @property
    def triangle(self) -> bool:
        return self.p >= 1

    def fitted(self, values: Any) -> Norm:
        # Powers of gaps can leave float64's range if all numbers are huge, or all are tiny.
        # A power of two, which rescales exactly, brings them back.
        cells = values.data if is_sparse(values) else values.ravel()
        for some in cells[:: 1 + len(cells) // 100], cells:  # a few clear ordinary data
            exponents = np.frexp(some[some != 0].astype(np.float64))[1]
            if self.p in (1, math.inf) or (abs(exponents) * self.power < 500).any():
                return self
        if not len(exponents) or exponents.min() < 0 < exponents.max():
            return self
        exponent = int(exponents[abs(exponents).argmin()])
        return _Rescaled(self.p, math.ldexp(1, max(min(exponent, 1000), -1000)))

    def embed_sparse(self, values: Any) -> Any:
        return values

    def finish(self, sums: Floats) -> Floats:
        if self.p in (1, math.inf):
            return sums
        return np.sqrt(sums) if self.p == 2 else np.float_power(sums, 1 / self.power)


@dataclass(frozen=True)
class _Rescaled(Minkowski):
    unit: float = 1

    @np.errstate(over="ignore")
    def embed(self, values: Array, data: Data) -> Floats:
        return np.nan_to_num(values.astype(np.float64) / self.unit)  # a new row may overflow

    def embed_sparse(self, values: Any) -> Any:
        return values / self.unit

    @np.errstate(over="ignore")
    def finish(self, sums: Floats) -> Floats:
        return super().finish(sums) * self.unit


@dataclass(frozen=True)
class SquaredEuclidean(Norm):
    triangle = False

    def embed_sparse(self, values: Any) -> Any:
        return values

    def finish(self, sums: Floats) -> Floats:
        return sums


@dataclass(frozen=True)
class Hamming(Norm):
    """The fraction of the columns that differ, as in SciPy and scikit-learn."""

    columns: int = 1
    power = 0.0

    def fitted(self, values: Any) -> Norm:
        return replace(self, columns=values.shape[1])

    def embed_sparse(self, values: Any) -> Any:
        return values

    def finish(self, sums: Floats) -> Floats:
        return sums / self.columns


@dataclass(frozen=True)
class Cosine(Norm):
    """Half the squared distance of unit vectors. Zero vectors point along an axis of their own."""

    triangle = False

    def embed(self, values: Array, data: Data) -> Floats:
        points = np.empty((len(values), values.shape[1] + 1))
        for part in cached_slices(*values.shape):
            rows = self._centred(values[part].astype(np.float64))
            # This division makes parallel rows equal, and keeps their squares in range.
            largest = np.abs(rows).max(axis=1, keepdims=True)
            rows /= np.where(largest == 0, 1, largest)
            lengths = np.sqrt(np.maximum(row_sums(rows.copy(), 2), 1))[:, None]
            np.divide(rows, lengths, out=points[part, :-1])
            points[part, -1:] = largest == 0
        return points

    def embed_sparse(self, values: Any) -> Any:
        from scipy import sparse

        points, sizes = values.copy(), np.diff(values.indptr)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        points.data /= np.repeat(abs(points).max(axis=1).toarray(), sizes)
        points.data /= np.repeat(np.sqrt(np.bincount(owners, points.data**2, len(sizes))), sizes)
        return sparse.hstack([points, sparse.csr_array((sizes == 0)[:, None] * 1.0)], "csr")

    def finish(self, sums: Floats) -> Floats:
        # Rounding off the noise leaves right angles at 1 and (1,1,0), (1,0,1) at 0.5 exactly.
        return np.rint(np.minimum(sums, 4) * 0.5e14) / 1e14

    def _centred(self, rows: Floats) -> Floats:
        return rows


@dataclass(frozen=True)
class Correlation(Cosine):
    """Cosine of the rows less their means."""

    def embed_sparse(self, values: Any) -> None:
        return None

    def _centred(self, rows: Floats) -> Floats:
        rows = np.ldexp(rows, -np.frexp(abs(rows).max(axis=1, keepdims=True))[1])  # no overflow
        rows = rows - rows[:, :1]  # a constant row becomes exactly 0
        return rows - rows.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Haversine(Norm):
    """The great-circle distance of (latitude, longitude) in degrees, in the units of `radius`."""

    radius: float = EARTH_RADIUS

    def __post_init__(self) -> None:
        checks.number("The sphere's radius", self.radius, least=1e-300)

    def embed(self, values: Array, data: Data) -> Floats:
        if len(values) and values.shape[1] != 2:
            raise ValueError(
                f"haversine needs two columns, latitude and longitude, not {values.shape[1]}. "
                "Pass key= to pick them."
            )
        latitude, longitude = values.reshape(-1, 2).T.astype(np.float64)
        refuse(
            data,
            np.flatnonzero(abs(latitude) > 90),
            "has a latitude beyond 90 degrees. The order is latitude, then longitude.",
        )
        # One place is one point: at the poles, and a whole turn further on.
        ring = np.where(abs(latitude) == 90, 0, np.cos(np.radians(latitude)))
        east = np.radians(longitude - 360 * np.floor(longitude / 360 + 0.5))
        return np.stack([ring * np.cos(east), ring * np.sin(east), np.sin(np.radians(latitude))], 1)

    def finish(self, sums: Floats) -> Floats:
        return 2 * self.radius * np.arcsin(np.minimum(np.sqrt(sums) / 2, 1))


@dataclass(frozen=True)
class NumbersOr(Measure):
    """One name for two metrics: one for rows of numbers, and one for all other objects."""

    numbers: Measure
    others: Measure

    def bind(self, data: Data) -> Space:
        return (self.numbers if holds_numbers(data) else self.others).bind(data)
