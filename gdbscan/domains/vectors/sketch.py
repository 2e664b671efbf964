"""Builds the index "blocks": 16-bit copies of the points, from which most pairs can be ruled out.

The *sketch* of a point is its coordinates as 16-bit multiples of a scale factor, its *unit*.
Processors multiply such integers twice as fast as float32, and add them exactly. A *cell* is an
int32 that holds two of them. A *square* is a squared Euclidean distance or length. `Sketched`
states the bounds of a square, which `block_products.py` computes.

Two lower bounds save most of the products:

- The points are rotated to their principal axes, largest variance first. The square along the
  first few axes is at most the whole square. So the axes are cut into *stages*, and a pair is
  dropped after the first stage that puts it beyond the radius.
- The rows are grouped around centres from k-means. Two groups that lie far apart along the line
  between their centres are never compared.

The sketches of each group are stored in *panels* of `LANES` rows, which SIMD handles at once.

Invariant: each bound allows for all rounding. A point that is too large for float32 gets NaN,
which rules nothing out.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, cached_slices, offsets, ranges, sample
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, aligned_empty
from gdbscan.runtime.threads import blas_limit

UNDERFLOW = 1e-30
"""More than a float32 square can lose by underflow."""

SLACK = 1 + 2.0**-9
"""A square from the sketches is divided by this. Rounding a point by e then costs the bound only
a multiple of e^2, and not of e times the distance. `relative_error` has the derivation."""

_LENGTH = 32000  # A sketch is this many units long. So it fits 16 bits, and its products 32.
_LEAST_LENGTH = 1e-16  # A shorter point gets the unit of this length, and loses under `UNDERFLOW`.
_OVERFLOW = 1e30  # Products of sketches with a larger square may overflow.
_MAX_EXPONENT = 400  # The scale is within 2 to this power, so that its square fits float64.
_STAGE_AXES = 16, 32, 64, 96, 144, 208, 320, 512, 768, 1024  # The axes up to each stage's end.
_MAX_ROTATED_AXES = 1100  # Past this, finding the principal axes costs more than it saves.
_MIN_ROWS_PER_AXIS = 8  # With fewer rows, it does too.
_LEADING_AXES = 128  # The groups are found along this many of the first axes.
_GROUP_SIZE = 128  # The mean number of rows in a group, until there are `_MAX_GROUPS`.
_MAX_GROUPS = 1500  # Tables with an entry for each pair of groups must stay small.
_SAMPLE_PER_GROUP = 24  # k-means sees this many rows for each centre.
_ROWS_PER_PRODUCT = 512  # A thread multiplies this many rows at a time.


def relative_error(d: int) -> float:
    """The factor r that bounds what rounding to sketches does to the square of points x and y.

    Of the true square and the rounded one, neither exceeds `SLACK * other + r * (|x|^2 + |y|^2)`.
    Rounding moves x by at most e = |x| sqrt(d) / (2 _LENGTH). For any t > 0, (a + b)^2 is at most
    (1 + t) a^2 + (1 + 1/t) b^2. Here a is the distance, b the two points' e, and 1 + t the slack.
    The last term covers the few steps in float32.
    """
    return SLACK / (SLACK - 1) * d / (2 * _LENGTH**2) + 2.0**-19


class Sketched(NamedTuple):
    """The sketches of some points, with a row for each point in each array.

    Let xy be the dot product of the integers of points x and y, up to the end of a stage. Then::

        lower = squares[x, stage] + squares[y, stage] - units[x] * units[y] * xy
        upper = lower * SLACK**2 + errors[x] + errors[y]

    Their true square is at least `lower` at any stage, and at most `upper` at the last.
    """

    cells: Array
    units: Array
    """Each unit times `sqrt(2 / SLACK)`, so that `lower` needs no other factor."""
    squares: Array
    """The squared length up to the end of each stage, less an allowance for rounding."""
    errors: Floats

    def take(self, rows: Rows | slice) -> "Sketched":
        return Sketched._make(column[rows] for column in self)


class Projection:
    """The map from points to their sketches: a shift, a scale and a rotation, from a sample."""

    def __init__(self, points: Floats) -> None:
        n, d = points.shape
        sampled = points[sample(n, min(2000, 200 + 4 * d))]
        few = np.sort(sampled[:64], axis=0)
        self._origin = few[len(few) // 2]  # The median of a few rows along each axis.
        centred = sampled / 4 - self._origin / 4  # Quarters cannot overflow.
        # Nine rows in ten are within this size. Outliers must decide neither scale nor axes.
        typical = float(np.sort(abs(centred).max(axis=1))[len(centred) * 9 // 10])
        exponent = min(max(math.frexp(typical)[1], -_MAX_EXPONENT), _MAX_EXPONENT)
        # The scale only keeps squares within float32's range, so that factor of 4 does no harm.
        self.scale = 2.0**-exponent
        self._axes = None
        if d <= _MAX_ROTATED_AXES and n >= _MIN_ROWS_PER_AXIS * d:
            clipped = np.clip(centred, -typical, typical) / (typical or 1)
            _, axes = eigh(clipped.T @ clipped)
            self._axes = axes[:, ::-1] * self.scale
        # A stage that leaves out few axes would not pay for its test.
        early_ends = [n_axes // 2 for n_axes in _STAGE_AXES if n_axes * 1.3 < d]
        self.stage_ends = np.array([*early_ends, (d + 1) // 2])  # In cells.
        self._error = relative_error(d)

    def empty(self, n: int) -> Sketched:
        """Uninitialized arrays for the sketches of n points."""
        return Sketched(
            np.empty((n, self.stage_ends[-1]), np.int32),
            np.empty(n, np.float32),
            np.empty((n, len(self.stage_ends)), np.float32),
            np.empty(n),
        )

    @np.errstate(over="ignore", invalid="ignore")
    def sketch(self, points: Floats, sketched: Sketched) -> Floats:
        """Write the sketches into `sketched`, and return the projected points before rounding.

        A point that is too large for float32 is returned as 0, so that k-means can take it.
        """
        moved = points - self._origin
        moved = moved * self.scale if self._axes is None else moved @ self._axes
        cells, units, squares, errors = sketched
        _round(moved, self.stage_ends, self._error, cells.view(np.int16), units, squares, errors)
        return moved


@kernel
@borrowing
def _round(
    points: Floats,
    stage_ends: Rows,
    error: float,
    integers: Array,
    units: Array,
    squares: Array,
    errors: Floats,
) -> None:
    """Fill in the fields of `Sketched`. A point that is too far out becomes 0, with NaN squares."""
    d = points.shape[1]
    for i in range(len(points)):
        total = 0.0
        for axis in range(d):
            total += points[i, axis] * points[i, axis]
        if not total < _OVERFLOW:
            total = np.nan
            for axis in range(d):
                points[i, axis] = 0
        unit = (math.sqrt(total) if total > _LEAST_LENGTH**2 else _LEAST_LENGTH) / _LENGTH
        per_unit = 1 / unit
        integers[i, -1] = 0  # An odd number of axes leaves one to spare.
        for axis in range(d):
            integers[i, axis] = np.rint(points[i, axis] * per_unit)
        allowance = error * total + UNDERFLOW
        square = first = 0  # The square of the integers before the axis `first`.
        for stage in range(len(stage_ends)):
            stop = 2 * stage_ends[stage]
            for axis in range(np.uintp(first), np.uintp(stop)):
                integer = np.intp(integers[i, axis])
                square += integer * integer  # type: ignore[assignment]
            first = stop
            squares[i, stage] = (square * unit * unit - allowance) / SLACK
        units[i] = unit * math.sqrt(2 / SLACK)
        errors[i] = 2.5 * allowance  # It undoes the allowance, adds it once more, and has a margin.


class Panels(NamedTuple):
    """The sketches by group, `LANES` to a panel. A *position* is `panel * LANES + lane`."""

    order: Rows
    """The row at each position, or -1 where a group's last panel is not full."""
    occupied: Rows
    """For each panel, the mask of the lanes that hold a row."""
    group: Rows
    """Each panel's group."""
    cells: Array
    """`cells[panel, cell, lane]`."""
    units: Array
    """`units[panel, lane]`."""
    squares: Array
    """`squares[panel, stage, lane]`."""
    errors: Floats
    """`errors[panel, lane]`."""
    stage_ends: Rows
    """The numbers of cells after which two points may be ruled out."""


class Sketches:
    """The sketches of all points, grouped around centres and laid out in panels.

    Attributes
    ----------
    by_row : Sketched
    group, position : ndarray of int
        Of each row.
    rows : ndarray of int
        The rows in the order of their positions.
    first_panel : ndarray of int
        Group g has the panels `first_panel[g] : first_panel[g + 1]`.
    separation : ndarray of float64
        For any two groups, a lower bound of the squares between them.
    spacing : ndarray of float64
        For any two groups, the square between their centres.
    """

    def __init__(self, points: Floats, run: Run) -> None:
        with blas_limit.single():  # The threads of BLAS would compete with those of the run.
            self.projection = Projection(points)
            self.by_row = self.projection.empty(len(points))
            leading = self._sketch_all(points, run)
            centres = _centres(leading, run)
            self.group = _nearest(leading, centres, run)
            groups = Groups(self.group, len(centres))
            squares = self.by_row.squares[:, -1]
            self.separation, self.spacing = _separation(leading, squares, centres, groups, run)

        self.first_panel = offsets((groups.sizes + LANES - 1) // LANES)
        self.rows = groups.rows
        self.position = np.empty(len(points), np.intp)
        self.position[self.rows] = ranges(self.first_panel[:-1] * LANES, groups.sizes)
        self.panels = self._laid_out(run)

    def _sketch_all(self, points: Floats, run: Run) -> Array:
        """Fill in `by_row`, and return the points' coordinates along the leading axes."""
        n, d = points.shape
        leading = np.empty((n, min(d, _LEADING_AXES)), np.float32)

        def sketch(part: slice) -> None:
            projected = self.projection.sketch(points[part], self.by_row.take(part))
            leading[part] = projected[:, :_LEADING_AXES]

        run.map(sketch, _slices(n))
        return leading

    def _laid_out(self, run: Run) -> Panels:
        order = np.full(self.first_panel[-1] * LANES, -1)
        order[self.position] = np.arange(len(self.position))
        by_lane = order.reshape(-1, LANES)
        return Panels(
            order=order,
            occupied=(by_lane >= 0) @ (1 << np.arange(LANES)),
            group=self.group[order[::LANES]],
            cells=_transposed(self.by_row.cells, by_lane, run),
            units=self.by_row.units[by_lane],
            squares=_transposed(self.by_row.squares, by_lane, run),
            errors=self.by_row.errors[by_lane],
            stage_ends=self.projection.stage_ends,
        )


def _slices(n: int) -> list[slice]:
    return [slice(top, top + _ROWS_PER_PRODUCT) for top in range(0, n, _ROWS_PER_PRODUCT)]


def _transposed(array: Array, rows: Rows, run: Run) -> Array:
    """The array's rows `rows[panel, lane]` as `[panel, column, lane]`."""
    panels = aligned_empty((len(rows), array.shape[1], LANES), array.dtype.type)

    def transpose(part: slice) -> None:
        panels[part] = array[rows[part]].transpose(0, 2, 1)

    run.map(transpose, cached_slices(len(rows), 8 * array.shape[1]))
    return panels


def _centres(leading: Array, run: Run) -> Array:
    """The groups' centres, from two rounds of k-means on a sample. Any would give true bounds."""
    n = len(leading)
    count = min(n // _GROUP_SIZE + 1, _MAX_GROUPS)
    some = leading[sample(n, _SAMPLE_PER_GROUP * count)]
    centres = some[:count].copy()
    for _ in range(2):
        nearest = Groups(_nearest(some, centres, run))
        used = np.flatnonzero(nearest.sizes)
        sums = np.array([some[nearest[group]].sum(axis=0) for group in used.tolist()])
        centres = sums / nearest.sizes[used, None].astype(np.float32)
    return centres


def _nearest(leading: Array, centres: Array, run: Run) -> Rows:
    """The nearest centre of each point, along the leading axes."""
    # The nearest centre c of x has the largest xc - |c|^2 / 2.
    halves = (centres * centres).sum(axis=1) / 2

    def nearest(part: slice) -> Rows:
        return np.asarray((leading[part] @ centres.T - halves).argmax(axis=1))

    return np.concatenate(run.map(nearest, _slices(len(leading))))


def _separation(
    leading: Array, squares: Array, centres: Array, groups: Groups, run: Run
) -> tuple[Floats, Floats]:
    """The tables `Sketches.separation` and `Sketches.spacing`.

    Two groups are projected on the line through their centres. The square of the gap that remains
    between them is a lower bound for any pair of their points. With the centres D apart, `spacing`
    is D^2 and `gaps` is that gap times D, so the bound is `gaps**2 / spacing`.
    """
    # reach[i, j] is how far group i gets from its centre towards j's, times their distance.
    reach = np.zeros((len(centres), len(centres)))
    largest_square = np.zeros(len(centres))

    def measure(i: int) -> None:
        for part in _slices(groups.sizes[i]):
            rows = groups[i][part]
            products = (leading[rows] - centres[i]) @ centres.T  # (x - c_i) . c_j
            towards = products - products[:, i, None]  # (x - c_i) . (c_j - c_i)
            reach[i] = np.maximum(reach[i], towards.max(axis=0))
            largest_square[i] = np.maximum(largest_square[i], squares[rows].max())

    run.map(measure, range(len(centres)))
    centres64 = centres.astype(np.float64)
    centre_squares = (centres64 * centres64).sum(axis=1)
    both_squares = centre_squares[:, None] + centre_squares
    spacing = both_squares - 2 * centres64 @ centres64.T

    margin = _gap_margin(largest_square, centre_squares)
    gaps = np.fmax(spacing - reach - reach.T - margin, 0)  # With `fmax`, NaN rules nothing out.
    # Against rounding, the divisor is made a little larger, and the quotient a little smaller.
    spacing_at_most = abs(spacing) + 1e-6 * both_squares + UNDERFLOW
    separation = gaps**2 / spacing_at_most * 0.999
    np.fill_diagonal(separation, -1)  # Each row is near itself, whatever the rounding.
    return separation, spacing


def _gap_margin(largest_square: Floats, centre_squares: Floats) -> Floats:
    """For any two groups, far more than rounding can add to their entry of `gaps`.

    The error of a product in float32 is a small share of its factors' squared lengths. Those are
    given for each group: that of its longest point, and that of its centre.
    """
    magnitude = 2 * abs(largest_square) + centre_squares
    return 1e-4 * (magnitude[:, None] + magnitude) + UNDERFLOW
