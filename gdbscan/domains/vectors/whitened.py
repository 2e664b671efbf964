"""Metrics that are Euclidean after a linear map, which is given or learnt from the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats
from gdbscan.data import Data
from gdbscan.data.holders import check_dimensions
from gdbscan.domains.vectors.rows import cached_slices, refuse
from gdbscan.domains.vectors.space import Norm

MAX_WHITENED = 4096  # dimensions: the covariance takes their square in memory, their cube in time
_FLAT = 1e-12  # a direction with less than this share of the largest variance has only rounding


class _Euclidean(Norm):
    def finish(self, sums: Floats) -> Floats:
        return np.sqrt(sums)


@dataclass(frozen=True, eq=False)
class Mahalanobis(_Euclidean):
    """`VI` is the inverse of the covariance; by default, of the rows' own."""

    VI: Any = None

    def fitted(self, values: Array) -> Norm:
        check_dimensions(values.shape[1], MAX_WHITENED, "'mahalanobis'")
        d, origin = values.shape[1], _origin(values)
        if self.VI is None:
            scales = _inverse(np.sqrt(_variances(values, origin)))
            scaled = (values - origin) * scales
            correlations = np.cov(scaled.T).reshape(d, d) if scales.any() else np.eye(d)
            variances, axes = np.linalg.eigh(correlations)
            variances[variances < _FLAT * variances[-1]] = 0
            return _Mapped(origin, scales[:, None] * axes * _inverse(np.sqrt(variances)))
        matrix = _option("VI", self.VI, (d, d))
        scales = np.sqrt(abs(matrix.diagonal()))
        unit = (matrix + matrix.T) / 2 * np.outer(_inverse(scales), _inverse(scales))
        weights, axes = np.linalg.eigh(unit)
        if weights[0] < -1e-8 or matrix[scales == 0].any():
            raise ValueError("VI is not positive semi-definite. Pass the inverse of a covariance.")
        return _Mapped(origin, scales[:, None] * axes * np.sqrt(np.maximum(weights, 0)))


@dataclass(frozen=True, eq=False)
class StandardizedEuclidean(_Euclidean):
    """`V` is the variance of each column; by default, the rows' own."""

    V: Any = None

    def fitted(self, values: Array) -> Norm:
        origin, shape = _origin(values), values.shape[1:]
        variances = _variances(values, origin) if self.V is None else _option("V", self.V, shape)
        if self.V is not None and variances.min() <= 0:
            raise ValueError("V must hold a positive variance for each column.")
        return _Mapped(origin, _inverse(np.sqrt(variances)))


class _Mapped(_Euclidean):
    """`factors` is a matrix, or one number for each column."""

    def __init__(self, origin: Floats, factors: Floats) -> None:
        self._origin, self._factors = origin, factors

    @np.errstate(over="ignore", invalid="ignore")
    def embed(self, values: Array, data: Data) -> Floats:
        # Not `@`: BLAS rounds a row by its place in the matrix, which would part equal rows.
        form = "ij,jk->ik" if self._factors.ndim == 2 else "ij,j->ij"
        points = np.subtract(values, self._origin, order="C")
        for part in cached_slices(*points.shape):
            points[part] = np.einsum(form, points[part], self._factors)
        refuse(data, np.flatnonzero(~np.isfinite(points).all(axis=1)), "is too large. Rescale it.")
        return points


def _origin(values: Array) -> Floats:
    """A middle value of each column. Unlike the mean, it leaves whole numbers whole."""
    if not len(values):
        return np.zeros(values.shape[1])
    middle, parts = len(values) // 2, cached_slices(values.shape[1], len(values) // 16)
    middles = [np.partition(values[:, part], middle, axis=0)[middle].copy() for part in parts]
    return np.concatenate(middles, dtype=np.float64)


@np.errstate(over="ignore", invalid="ignore")
def _variances(values: Array, origin: Floats) -> Floats:
    if len(values) < 2:
        return np.zeros(values.shape[1])
    variances = np.var(values - origin, axis=0, ddof=1)
    for column in np.flatnonzero(~np.isfinite(variances))[:1]:
        raise ValueError(f"The variance of column {column} overflows. Rescale the column.")
    return variances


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
