"""The metrics "mahalanobis" and "seuclidean", which are Euclidean after a linear map.

The map *whitens* the rows: it gives them the same variance in every direction, or along every
axis. The user gives it, or `fitted` learns it from the rows. The mapped rows are the *points* that
are measured, so every Euclidean index serves these metrics.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, cached_slices, first_equal_rows
from gdbscan.data import Data
from gdbscan.data.containers import check_dimensions
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.domains.vectors.norm import Gaps, Norm
from gdbscan.domains.vectors.rows import refuse
from gdbscan.domains.vectors.sums import EPSILON, differences, long_columns

MAX_WHITENED = 4096
"""The most dimensions. The covariance takes their square in memory, and their cube in time."""

_PRODUCTS = 4 * 10**9  # The most multiplications in one call of BLAS, which Ctrl-C cannot stop.
_FLAT = 1e-12  # A direction with less than this share of the largest variance has only rounding.
_NEGATIVE = -1e-8  # With a unit diagonal, an eigenvalue below this is negative beyond rounding.


class _Euclidean(Norm):
    """The distance is the root of the sum of the squared differences."""

    def finish(self, sums: Floats) -> Floats:
        return np.sqrt(sums)


@dataclass(frozen=True, eq=False)
class Mahalanobis(_Euclidean):
    """The distance of Mahalanobis (1936). `VI` is the inverse covariance, by default the rows'."""

    VI: Any = None

    @property
    def is_pairwise(self) -> bool:
        """Whether a distance depends on its two rows alone, as it does if `VI` is given."""
        return self.VI is not None

    def fitted(self, values: Array) -> Norm:
        check_dimensions(values.shape[1], MAX_WHITENED, "'mahalanobis'")
        d = values.shape[1]
        origin = _origin(values)
        if self.VI is None:
            return _Mapped(self, origin, _learnt_map(_moved(values, origin)))
        return _Mapped(self, origin, _square_root(_option("VI", self.VI, (d, d))))


@dataclass(frozen=True, eq=False)
class StandardizedEuclidean(_Euclidean):
    """Euclidean, in standard deviations. `V` is each column's variance, by default the rows'."""

    V: Any = None

    @property
    def is_pairwise(self) -> bool:
        """Whether a distance depends on its two rows alone, as it does if `V` is given."""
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
    """The fitted metric, whose points are the rows less the origin, times the factors.

    `factors` is a matrix, or one number for each column.
    """

    def __init__(self, metric: Norm, origin: Array, factors: Floats) -> None:
        self._metric = metric
        self._origin = origin
        self._factors = factors

    def check_portable(self) -> None:
        """Refuse to run on Dask's workers, each of which would fit another map."""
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
        """How far a point may be off along an axis, or 0 if the points define the distances."""
        if not len(values):
            return 0
        moved = _moved(values, self._origin)
        if _loses_nothing(values, self._origin, moved):
            return 0  # The map's own rounding counts as part of the metric.
        sizes = abs(moved).max(axis=0)
        factors = abs(self._factors)
        largest = (sizes @ factors if factors.ndim == 2 else sizes * factors).max()
        roundings = 2 * (len(sizes) + 4)  # A product and a sum for each column, and a few more.
        return float(largest) * roundings * EPSILON

    def gaps(self, left: Array, right: Array) -> Floats:
        """The mapped differences of paired rows. Subtracting first keeps their digits."""
        return self._mapped(super().gaps(left, right))

    @np.errstate(over="ignore", invalid="ignore")
    def _mapped(self, rows: Floats) -> Floats:
        """The rows times the factors. It overwrites them."""
        # With `@`, the rounding of a row depends on its position, so equal rows could differ.
        form = "ij,jk->ik" if self._factors.ndim == 2 else "ij,j->ij"
        for part in cached_slices(*rows.shape):
            rows[part] = np.einsum(form, rows[part], self._factors)
        return rows


def _learnt_map(moved: Floats) -> Floats:
    """The matrix that whitens these rows, which it overwrites."""
    # The columns are standardized first. Otherwise `_FLAT` would discard one that merely has small
    # numbers.
    scales = _inverse_deviations(moved)
    moved *= scales
    variances, axes = eigh(_covariance(moved) if scales.any() else np.eye(len(scales)))
    variances[variances < _FLAT * variances[-1]] = 0
    return scales[:, None] * axes * _inverse(np.sqrt(variances))


def _square_root(matrix: Floats) -> Floats:
    """A matrix M such that `M @ M.T` is the symmetric part of this one."""
    scales = np.sqrt(abs(matrix.diagonal()))
    unit_diagonal = (matrix / 2 + matrix.T / 2) * _inverse(scales) * _inverse(scales)[:, None]
    weights, axes = eigh(unit_diagonal)
    if weights[0] < _NEGATIVE or matrix[scales == 0].any():
        raise ValueError("VI is not positive semi-definite. Pass the inverse of a covariance.")
    return scales[:, None] * axes * np.sqrt(np.maximum(weights, 0))


def _origin(values: Array) -> Array:
    """A middle value of each column. Unlike the mean, it leaves whole numbers whole."""
    if not len(values):
        return np.zeros(values.shape[1])
    middle = len(values) // 2
    parts = cached_slices(values.shape[1], len(values) // 16)
    middles = [np.partition(values[:, part], middle, axis=0)[middle].copy() for part in parts]
    return np.concatenate(middles)


def _is_long(values: Array, origin: Array) -> bool:
    """Whether either may hold an integer that float64 would round."""
    return bool(long_columns(values).any() or long_columns(origin[None]).any())


def _moved(values: Array, origin: Array) -> Floats:
    """A new array of the rows less the origin."""
    if _is_long(values, origin):
        return np.ascontiguousarray(differences(values, origin)[0])
    moved = values.astype(np.float64, order="C")
    with np.errstate(over="ignore"):
        moved -= origin.astype(np.float64)
    return moved


def _loses_nothing(values: Array, origin: Array, moved: Floats) -> bool:
    """Whether subtracting the origin has kept different rows apart, and rounded no long integer."""
    if values.dtype.kind == "f":
        return bool((values[first_equal_rows(moved)] == values).all())
    if not _is_long(values, origin):
        return True
    _, is_exact = differences(values, origin)
    return is_exact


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
    """The sample covariance. It overwrites the rows, and takes few at a time to hear Ctrl-C."""
    n, d = rows.shape
    rows -= rows.mean(axis=0)
    total = np.zeros((d, d))
    height = _PRODUCTS // d**2 + 1
    for top in range(0, n, height):
        some = rows[top : top + height]
        total += some.T @ some
    return total * (1 / (n - 1))


def _inverse(scales: Floats) -> Floats:
    """1 / scale, but 0 for a direction in which the rows do not vary."""
    return np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)


def _option(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    """An option of the metric as an array, checked against the columns."""
    array = np.array(value, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite numbers of the shape {shape}, to match the columns. "
            f"It has the shape {array.shape}."
        )
    return array
