"""Metrics that are Euclidean after a linear map, which is given or learnt from the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, cached_slices, first_equal_rows
from gdbscan.data import Data
from gdbscan.data.holders import check_dimensions
from gdbscan.domains.vectors.digits import differences, long_columns
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.domains.vectors.gaps import Gaps
from gdbscan.domains.vectors.rows import refuse
from gdbscan.domains.vectors.space import Norm

MAX_WHITENED = 4096  # dimensions: the covariance takes their square in memory, their cube in time
_PRODUCTS = 4 * 10**9  # multiplications to a call of BLAS
_FLAT = 1e-12  # a direction with less than this share of the largest variance has only rounding


class _Euclidean(Norm):
    def finish(self, sums: Floats) -> Floats:
        return np.sqrt(sums)


@dataclass(frozen=True, eq=False)
class Mahalanobis(_Euclidean):
    """`VI` is the inverse of the covariance; by default, of the rows' own."""

    VI: Any = None

    @property
    def is_pairwise(self) -> bool:
        return self.VI is not None

    def fitted(self, values: Array) -> Norm:
        check_dimensions(values.shape[1], MAX_WHITENED, "'mahalanobis'")
        d, origin = values.shape[1], _origin(values)
        if self.VI is None:
            scaled = _moved(values, origin)
            scales = _inverse_deviations(scaled)
            scaled *= scales
            variances, axes = eigh(_covariance(scaled) if scales.any() else np.eye(d))
            variances[variances < _FLAT * variances[-1]] = 0
            return _Mapped(self, origin, scales[:, None] * axes * _inverse(np.sqrt(variances)))
        matrix = _option("VI", self.VI, (d, d))
        scales = np.sqrt(abs(matrix.diagonal()))
        unit = (matrix / 2 + matrix.T / 2) * _inverse(scales) * _inverse(scales)[:, None]
        weights, axes = eigh(unit)
        if weights[0] < -1e-8 or matrix[scales == 0].any():
            raise ValueError("VI is not positive semi-definite. Pass the inverse of a covariance.")
        return _Mapped(self, origin, scales[:, None] * axes * np.sqrt(np.maximum(weights, 0)))


@dataclass(frozen=True, eq=False)
class StandardizedEuclidean(_Euclidean):
    """`V` is the variance of each column; by default, the rows' own."""

    V: Any = None

    @property
    def is_pairwise(self) -> bool:
        return self.V is not None

    def fitted(self, values: Array) -> Norm:
        origin = _origin(values)
        if self.V is None:
            return _Mapped(self, origin, _inverse_deviations(_moved(values, origin)))
        variances = _option("V", self.V, values.shape[1:])
        if variances.min() <= 0:
            raise ValueError("V must hold a positive variance for each column.")
        return _Mapped(self, origin, _inverse(np.sqrt(variances)))


class _Mapped(Gaps):
    """`factors` is a matrix, or one number for each column."""

    def __init__(self, metric: Norm, origin: Array, factors: Floats) -> None:
        self._metric, self._origin, self._factors = metric, origin, factors

    @property
    def is_pairwise(self) -> bool:
        return self._metric.is_pairwise

    def check_portable(self) -> None:
        # Even with its scales given, the map rounds by the data's centre.
        raise ValueError(
            "This metric learns from all of the data, which no worker has. Scale the columns "
            "first, and use a metric such as 'euclidean'. Or call .compute() to cluster in one "
            "process."
        )

    def embed(self, values: Array, data: Data) -> Floats:
        points = self._mapped(_moved(values, self._origin))
        refuse(data, np.flatnonzero(~np.isfinite(points).all(axis=1)), "is too large. Rescale it.")
        return points

    def embed_sparse(self, values: Any) -> None:
        return None

    def rounding(self, values: Array, points: Floats) -> float:
        if not len(values):
            return 0
        # The map's own rounding is part of the metric, unless the origin swallows whole gaps.
        moved = _moved(values, self._origin)
        if values.dtype.kind == "f":
            if (values[first_equal_rows(moved)] == values).all():
                return 0
        elif not _is_long(values, self._origin) or differences(values, self._origin)[1]:
            return 0
        sizes, factors = abs(moved).max(axis=0), abs(self._factors)
        largest = (sizes @ factors if factors.ndim == 2 else sizes * factors).max()
        return float(largest) * (len(sizes) + 4) * 2.0**-51

    def gaps(self, left: Array, right: Array) -> Floats:
        return self._mapped(super().gaps(left, right))

    @np.errstate(over="ignore", invalid="ignore")
    def _mapped(self, rows: Floats) -> Floats:
        """Overwrites the rows."""
        # Not `@`: BLAS rounds a row by its place in the matrix, which would part equal rows.
        form = "ij,jk->ik" if self._factors.ndim == 2 else "ij,j->ij"
        for part in cached_slices(*rows.shape):
            rows[part] = np.einsum(form, rows[part], self._factors)
        return rows


def _origin(values: Array) -> Array:
    """A middle value of each column. Unlike the mean, it leaves whole numbers whole."""
    if not len(values):
        return np.zeros(values.shape[1])
    middle, parts = len(values) // 2, cached_slices(values.shape[1], len(values) // 16)
    middles = [np.partition(values[:, part], middle, axis=0)[middle].copy() for part in parts]
    return np.concatenate(middles)


def _is_long(values: Array, origin: Array) -> bool:
    return bool(long_columns(values).any() or long_columns(origin[None]).any())


def _moved(values: Array, origin: Array) -> Floats:
    if _is_long(values, origin):
        return np.ascontiguousarray(differences(values, origin)[0])
    moved = values.astype(np.float64, order="C")
    with np.errstate(over="ignore"):
        moved -= origin.astype(np.float64)
    return moved


@np.errstate(over="ignore", invalid="ignore")
def _inverse_deviations(moved: Floats) -> Floats:
    """1 over the standard deviation of each column, or 0 if it is constant."""
    if len(moved) < 2:
        return np.zeros(moved.shape[1])
    # Powers of two, which rescale exactly, keep the squares in range.
    exponents = np.frexp(np.maximum(moved.max(axis=0), -moved.min(axis=0)))[1]
    deviations = np.std(np.ldexp(moved, -exponents), axis=0, ddof=1)
    inverses = np.ldexp(_inverse(deviations), -exponents)
    unfit = np.flatnonzero(~np.isfinite(inverses + deviations))
    if len(unfit):
        raise ValueError(f"The variance of column {unfit[0]} is out of range. Rescale the column.")
    return inverses


def _covariance(rows: Floats) -> Floats:
    """Overwrites the rows. It takes so few at a time that Ctrl-C is heard."""
    n, d = rows.shape
    rows -= rows.mean(axis=0)
    total, height = np.zeros((d, d)), _PRODUCTS // d**2 + 1
    for top in range(0, n, height):
        some = rows[top : top + height]
        total += some.T @ some
    return total * (1 / (n - 1))


def _inverse(scales: Floats) -> Floats:
    """1 / scale, but 0 for a direction in which the rows do not vary."""
    return np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)


def _option(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    array = np.array(value, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite numbers of the shape {shape}, to match the columns. "
            f"It has the shape {array.shape}."
        )
    return array
