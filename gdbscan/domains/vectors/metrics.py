"""The usual metrics for rows of numbers: Minkowski's, cosine, correlation and haversine.

Each is a `Norm`, which defines a distance in three parts. `embed` turns each row into a point. The
*gaps* of two points, their differences along the axes, are raised to `power` and added to a *sum*.
`finish` turns that sum into the distance. `fitted` returns the metric as adapted to given rows.

`plugin.py` gives each metric its names. The last few follow conventions of scikit-learn, for the
estimators in `gdbscan.sklearn`.
"""

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats
from gdbscan.data import Data
from gdbscan.data.coordinates import is_longitude_first
from gdbscan.domains.vectors.csr import unit_rows
from gdbscan.domains.vectors.norm import Gaps, Norm, PeriodicGaps, SquaredGaps
from gdbscan.domains.vectors.rows import (
    KEY,
    are_numbers,
    as_plain_numbers,
    refuse,
    starts_with_number,
)
from gdbscan.domains.vectors.sums import (
    by_parts,
    differences,
    long_columns,
    roots,
    row_sums,
)
from gdbscan.protocols.spaces import Measure, Space

EARTH_RADIUS = 6371.0088
"""The mean radius in km."""

_COSINE_STEPS = 1e14  # A cosine distance is rounded to a multiple of 1 over this.


@dataclass(frozen=True)
class Minkowski(Norm):
    """The p-norm of the gaps: Manhattan for p = 1, Euclidean for 2, and Chebyshev for inf.

    With a `box`, space is periodic. It is one side for all axes or one for each, and an axis whose
    side is infinite or None does not wrap.
    """

    p: float = 2
    box: Any = None

    def __post_init__(self) -> None:
        checks.number("Minkowski's p", self.p, least=0.01)
        if self.box is not None:
            object.__setattr__(self, "box", _checked_box(self.box))

    @property
    def power(self) -> float:
        return float(self.p)

    @property
    def triangle(self) -> bool:
        return self.p >= 1

    def is_default_for(self, data: Data) -> bool:
        """Whether `metric=None` should mean this metric: Euclidean is the one for numbers."""
        return self == Minkowski(2) and are_numbers(data)

    def fitted(self, values: Any) -> Norm:
        return Gaps(self, values) if self.box is None else PeriodicGaps(self, values, self.box)

    def embed_sparse(self, values: Any) -> Any:
        """The points of sparse rows, or None if the rows must be made dense."""
        return values if self.box is None else None

    def finish(self, sums: Floats) -> Floats:
        if self.p in (1, math.inf):
            return sums
        return np.sqrt(sums) if self.p == 2 else roots(sums, self.power)


def _checked_box(box: Any) -> float | tuple[float, ...]:
    """One side as a float, or several as a tuple."""
    is_one = not isinstance(box, Iterable) or getattr(box, "ndim", 1) == 0
    sides = [np.asarray(box).item()] if is_one else list(box)
    sides = [math.inf if side is None else side for side in sides]
    is_length = (
        isinstance(side, Real) and side is not True and float(side) > 1e-300 for side in sides
    )
    if not sides or isinstance(box, Mapping | Set) or not all(is_length):
        raise ValueError(
            f"box must be a positive length, or a list with one for each axis, not "
            f"{checks.brief(box)}. An axis that does not wrap has the length inf."
        )
    return float(sides[0]) if is_one else tuple(map(float, sides))


@dataclass(frozen=True)
class SquaredEuclidean(Norm):
    """The sum of the squared gaps."""

    triangle = False

    def fitted(self, values: Any) -> Norm:
        return SquaredGaps(self, values)

    def embed_sparse(self, values: Any) -> Any:
        return values

    def finish(self, sums: Floats) -> Floats:
        return sums


@dataclass(frozen=True)
class Cosine(Norm):
    """One less the cosine of the angle, which is half the squared distance of unit vectors.

    Rows of zeros point along one more axis, so they are 0 from each other and 1 from all else.
    """

    triangle = False  # The triangle inequality does not hold.
    is_ratio = True  # A radius is widened by a rounding error, so that `1 - 0.8` takes in 1/5.
    is_angular = True  # Every point has the length 1.

    def embed(self, values: Array, data: Data) -> Floats:
        points = np.empty((len(values), values.shape[1] + 1))

        def normalize(part: slice) -> None:
            rows = self._centred(values[part])
            # This division makes parallel rows equal, and keeps their squares in range.
            largest = np.abs(rows).max(axis=1, keepdims=True)
            rows /= np.where(largest == 0, 1, largest)
            squares = row_sums(rows.copy(order="F"), 2)  # In this order it needs no further copy.
            lengths = np.sqrt(np.maximum(squares, 1))[:, None]
            np.divide(rows, lengths, out=points[part, :-1])
            points[part, -1:] = largest == 0

        by_parts(normalize, *values.shape)
        return points

    def embed_sparse(self, values: Any) -> Any:
        return unit_rows(values)

    def finish(self, sums: Floats) -> Floats:
        # Rounding off the noise leaves right angles at 1 and (1,1,0), (1,0,1) at 0.5 exactly.
        return np.rint(np.minimum(sums, 4) * (_COSINE_STEPS / 2)) / _COSINE_STEPS

    def _centred(self, rows: Array) -> Floats:
        """A copy of the rows, as seen from the point at which the angle is taken."""
        return rows.astype(np.float64)


@dataclass(frozen=True)
class Correlation(Cosine):
    """One less Pearson's correlation: the cosine distance of the rows less their means."""

    def embed_sparse(self, values: Any) -> None:
        return None

    def _centred(self, rows: Array) -> Floats:
        if long_columns(rows).any():  # Integers beyond 2**53 are shifted before they are rounded.
            rows, _ = differences(rows, rows[:, :1])
        rows = rows.astype(np.float64)
        _, exponents = np.frexp(abs(rows).max(axis=1, keepdims=True))
        rows = np.ldexp(rows, -exponents)  # This is exact, and keeps the mean from overflowing.
        rows = rows - rows[:, :1]  # A constant row becomes exactly 0.
        return rows - rows.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Haversine(Norm):
    """The great-circle distance of (latitude, longitude) in degrees, in the units of `radius`.

    The points lie on the unit sphere, and `finish` turns their chord into its arc.
    Columns whose names tell which is which may come in either order.
    """

    radius: float = EARTH_RADIUS
    reads_names = True  # The command then passes a frame, with its columns' names.

    def __post_init__(self) -> None:
        checks.number("The sphere's radius", self.radius, least=1e-300)

    def arranged(self, values: Any, names: list[Any] | None, clustered: list[Any] | None) -> Any:
        """The values with latitude first. `clustered` names the columns of the clustered rows."""
        if not any(isinstance(name, str | tuple) for name in names or ()):
            names = clustered  # New rows with no names are like the clustered ones.
        if names and len(names) == values.shape[1] == 2 and is_longitude_first(names):
            return values[:, [1, 0]]
        return values

    def embed(self, values: Array, data: Data) -> Floats:
        if len(values) and values.shape[1] != 2:
            raise ValueError(
                f"haversine needs two columns, latitude and longitude, not {values.shape[1]}. "
                "Pass " + KEY + " to pick them."
            )
        latitude, longitude = values.reshape(-1, 2).T.astype(np.float64)
        refuse(
            data,
            np.flatnonzero(abs(latitude) > 90),
            "has a latitude beyond 90 degrees. Unless the columns are named such as lat and lon, "
            "the order is latitude, then longitude.",
        )
        # One location is one point, even at the poles or 360 degrees further east.
        north = np.radians(latitude)
        east = np.radians(longitude - 360 * np.floor(longitude / 360 + 0.5))
        from_axis = np.where(abs(latitude) == 90, 0, np.cos(north))
        return np.stack([from_axis * np.cos(east), from_axis * np.sin(east), np.sin(north)], 1)

    def finish(self, sums: Floats) -> Floats:
        return 2 * self.radius * np.arcsin(np.minimum(np.sqrt(sums) / 2, 1))


@dataclass(frozen=True)
class NumbersOr(Measure):
    """One name for two metrics: one for rows of numbers, and one for all other objects."""

    numbers: Measure
    others: Measure

    def bind(self, data: Data) -> Space:
        return (self.numbers if starts_with_number(data) else self.others).bind(data)

    def read_leniently(self, data: Data) -> Data | None:
        """For loading a saved result: the rows as numbers, even if `bind` would refuse them."""
        return as_plain_numbers(data)


# The conventions of scikit-learn, which its estimators ask the registry for.


@dataclass(frozen=True)
class Radians(Haversine):
    """The great-circle distance of coordinates in radians, with no check of their range."""

    radius: float = 1.0

    def embed(self, values: Array, data: Data) -> Floats:
        if values.shape[1] != 2:
            raise ValueError("haversine is only valid in 2 dimensions: latitude and longitude.")
        north, east = values.T.astype(np.float64)
        from_axis = np.cos(north)
        return np.stack([from_axis * np.cos(east), from_axis * np.sin(east), np.sin(north)], 1)


@dataclass(frozen=True)
class Powered(Minkowski):
    """A Minkowski distance to its power p.

    scikit-learn compares that with `eps ** p`. This rounds differently from taking the root, and
    so decides some ties at eps the other way.
    """

    box: None = field(default=None, init=False)
    triangle = False

    def fitted(self, values: Any) -> Norm:
        return self

    def finish(self, sums: Floats) -> Floats:
        return sums


@dataclass(frozen=True)
class LoneZeros(Cosine):
    """The cosine distance under which a row of zeros is 1 from every other row.

    The data has `columns` columns and `zeros` such rows. Each gets a further axis of its own.
    """

    columns: int = 0
    zeros: int = 0

    def bind(self, data: Data) -> Space:
        from scipy import sparse

        values = sparse.csr_array(super().read(data))
        rows = np.flatnonzero((values != 0).sum(axis=1) == 0)
        if len(rows) > self.zeros:
            raise ValueError(
                f"{len(rows)} rows are all zeros. Give this metric the options zeros={len(rows)} "
                f"and columns={values.shape[1]}, or use 'cosine'."
            )
        entries = np.ones(len(rows)), (rows, np.arange(len(rows)))
        axes = sparse.csr_array(entries, (data.n, self.zeros))
        return super().bind(Data(sparse.hstack([values, axes], "csr")))

    def read(self, data: Data) -> Any:
        from scipy import sparse

        values = super().read(data)
        if values.shape[1] != self.columns:  # `bind` has added the axes.
            return values
        padding = sparse.csr_array((data.n, self.zeros))
        return sparse.hstack([sparse.csr_array(values), padding], "csr")
