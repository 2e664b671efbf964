"""What the index "blocks" builds: float32 *sketches* of the points, which rule most pairs out.

Two lower bounds save work. *Projection*: the axes are the principal ones, most variance first, and
the squared distance along the first few, a *stage* at a time, is at most the whole. *Pivots*: rows
are grouped around centres, and two groups that lie far apart along the line between their centres
are never compared.

Invariant: each bound allows for float32's rounding, and NaN, which stands for a point too far out,
rules nothing out. `block_search.py` searches the sketches.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, offsets, ranges, sample
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.runtime.simd import LANES, aligned_empty

UNDERFLOW = 1e-30
"""More than a float32 square can lose by underflow."""

_OVERFLOW = 1e30  # Products of sketches with a larger square may overflow.
_MAX_EXPONENT = 400  # Of the scale, so that its square stays in the range of float64.
_STAGE_ENDS = 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024
_MAX_ROTATED_AXES = 1100  # Past this, finding the principal axes costs more than it saves.
_PIVOT_AXES = 128
_GROUP_SIZE = 128
_MAX_GROUPS = 1500
_ROWS_PER_PRODUCT = 2048


def relative_error(d: int) -> float:
    """A square from the sketches is off by less than this share of |x|^2 + |y|^2."""
    return (d + 64) * 2.0**-22


class Projection:
    """The map from points to their sketches: a shift, a scale and a rotation, from a sample."""

    def __init__(self, points: Floats) -> None:
        n, d = points.shape
        some = points[sample(n, min(2000, 200 + 4 * d))]
        few = np.sort(some[:64], axis=0)
        self._origin = few[len(few) // 2]
        some = some / 4 - self._origin / 4  # Quarters cannot overflow.
        # Nine rows in ten are within this size. Outliers must decide neither scale nor axes.
        typical = float(np.sort(abs(some).max(axis=1))[len(some) * 9 // 10])
        exponent = min(max(math.frexp(typical)[1], -_MAX_EXPONENT), _MAX_EXPONENT)
        self.scale = 2.0**-exponent
        some = np.clip(some, -typical, typical) / (typical or 1)
        self._axes = None
        if d <= _MAX_ROTATED_AXES and n >= 8 * d:
            _, axes = eigh(some.T @ some)
            self._axes = axes[:, ::-1].copy()
        # A stage that leaves out few axes would not pay for its test.
        self.stage_ends = np.array([*(end for end in _STAGE_ENDS if end * 1.3 < d), d])
        self._error = relative_error(d)

    @np.errstate(over="ignore", invalid="ignore")
    def sketch(self, points: Floats) -> tuple[Array, Array]:
        """The sketches, and their squared lengths by stage, less an allowance for rounding."""
        moved = points - self._origin
        moved *= self.scale
        if self._axes is not None:
            moved = moved @ self._axes
        sketches = moved.astype(np.float32)
        squares = np.add.reduceat(sketches * sketches, [0, *self.stage_ends[:-1]], axis=1)
        total = squares.sum(axis=1)
        squares[:, 0] -= self._error * total + UNDERFLOW
        too_far = ~(total < _OVERFLOW)
        sketches[too_far] = 0
        squares[too_far] = np.nan
        return sketches, squares

    def errors(self, squares: Array) -> Floats:
        """For each point, more than its pairs' squares may lose to rounding and the allowance."""
        return 2.5 * self._error * abs(squares.sum(axis=1, dtype=np.float64)) + 10 * UNDERFLOW


class Panels(NamedTuple):
    """The sketches by group, `LANES` to a panel. A *position* is `panel * LANES + lane`."""

    order: Rows
    """The row at each position, or -1 where a group's last panel is not full."""
    occupied: Rows
    """For each panel, the mask of the lanes that hold a row."""
    group: Rows
    """Each panel's group."""
    sketches: Array
    """`sketches[panel, axis, lane]`."""
    squares: Array
    """`squares[panel, stage, lane]`."""
    errors: Floats
    """`errors[panel, lane]`."""
    stage_ends: Rows
    """The axes after which a pair may be ruled out."""


class Sketches:
    """The sketches of all points, grouped by pivot and laid out in panels.

    Attributes
    ----------
    group, position : ndarray of int
        Of each row.
    rows : ndarray of int
        The rows in the order of their positions.
    first_panel : ndarray of int
        Group g has the panels `first_panel[g] : first_panel[g + 1]`.
    separation : ndarray of float64
        For any two groups, a lower bound of the squares between them.
    """

    def __init__(self, points: Floats) -> None:
        n, d = points.shape
        self.projection = projection = Projection(points)
        sketches = np.empty((n, d), np.float32)
        squares = np.empty((n, len(projection.stage_ends)), np.float32)
        for part in _slices(n):
            sketches[part], squares[part] = projection.sketch(points[part])

        leading = sketches[:, :_PIVOT_AXES]
        centres = _centres(leading)
        self.group = _nearest(leading, centres)
        groups = Groups(self.group, len(centres))
        self.separation = _separation(leading, squares, centres, groups)

        self.first_panel = offsets(-(-groups.sizes // LANES))
        self.rows = groups.rows
        positions = ranges(self.first_panel[:-1] * LANES, groups.sizes)
        self.position = np.empty(n, np.intp)
        self.position[self.rows] = positions
        order = np.full(self.first_panel[-1] * LANES, -1)
        order[positions] = self.rows
        squares = _by_lane(squares, order)
        self.panels = Panels(
            order=order,
            occupied=(order >= 0).reshape(-1, LANES) @ (1 << np.arange(LANES)),
            group=self.group[order[::LANES]],
            sketches=_by_lane(sketches, order),
            squares=squares,
            errors=projection.errors(squares),
            stage_ends=projection.stage_ends,
        )


def _slices(n: int) -> list[slice]:
    return [slice(top, top + _ROWS_PER_PRODUCT) for top in range(0, n, _ROWS_PER_PRODUCT)]


def _by_lane(array: Array, order: Rows) -> Array:
    """These rows of the array as `[panel, column, lane]`."""
    rows = order.reshape(-1, LANES)
    panels = aligned_empty((len(rows), array.shape[1], LANES), np.float32)
    step = 16  # So few panels are transposed within the cache.
    for i in range(0, len(rows), step):
        panels[i : i + step] = array[rows[i : i + step]].transpose(0, 2, 1)
    return panels


def _centres(sketches: Array) -> Array:
    """Two rounds of k-means on a sample. Any centres would give true bounds."""
    n = len(sketches)
    count = min(n // _GROUP_SIZE + 1, _MAX_GROUPS)
    some = sketches[sample(n, 24 * count)]
    centres = some[:count].copy()
    for _ in range(2):
        nearest = Groups(_nearest(some, centres))
        used = nearest.sizes > 0
        sums = np.add.reduceat(some[nearest.rows], nearest.starts[:-1][used])
        centres = sums / nearest.sizes[used, None].astype(np.float32)
    return centres


def _nearest(sketches: Array, centres: Array) -> Rows:
    """The nearest centre of each sketch."""
    halves = (centres * centres).sum(axis=1) / 2
    parts = (sketches[part] @ centres.T - halves for part in _slices(len(sketches)))
    return np.concatenate([scores.argmax(axis=1) for scores in parts])


def _separation(sketches: Array, squares: Array, centres: Array, groups: Groups) -> Floats:
    """The squared gap between any two groups, projected on the line through their centres."""
    # reach[i, j] is how far group i gets from its centre towards j's, times their distance.
    reach = np.zeros((len(centres), len(centres)))
    largest_square = np.zeros(len(centres))
    for i, centre in enumerate(centres):
        for part in _slices(groups.sizes[i]):
            rows = groups[i][part]
            along = (sketches[rows] - centre) @ centres.T
            reach[i] = np.maximum(reach[i], (along - along[:, i, None]).max(axis=0))
            largest_square[i] = np.maximum(largest_square[i], squares[rows].sum(axis=1).max())
    wide = centres.astype(np.float64)
    own_squares = (wide * wide).sum(axis=1)
    both_squares = own_squares[:, None] + own_squares
    between = both_squares - 2 * wide @ wide.T  # The centres' squared distances.

    # Each product above is off by far less than this. It also covers the sketches' own rounding.
    size = 2 * abs(largest_square) + own_squares
    margin = 1e-4 * (size[:, None] + size) + UNDERFLOW
    gaps = np.fmax(between - reach - reach.T - margin, 0)  # With `fmax`, NaN rules nothing out.
    between_at_most = abs(between) + 1e-6 * both_squares + UNDERFLOW
    separation = gaps**2 / between_at_most * 0.999
    np.fill_diagonal(separation, -1)  # A search then starts in its own group.
    return separation
