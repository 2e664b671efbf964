"""Float32 copies of the points, arranged so that products rule most pairs out early.

Two bounds save work. *Projection*: the axes are the principal ones, most variance first, and the
squared distance along the first few is a lower bound of the whole. *Pivots*: rows are grouped
around centres, and two groups that lie far apart along the line between theirs are never compared.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, offsets, ranges, sample
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.domains.vectors.tree import LANES, aligned

_MOST_ROTATED = 1100  # axes; past this, finding the principal ones costs more than it saves
_PIVOT_AXES = 128
_GROUP, _MOST_GROUPS = 128, 1500
_STEP = 2048  # rows to a matrix product


def rounding(d: int) -> float:
    """A square from the sketches is off by less than this share of |x|^2 + |y|^2."""
    return (d + 64) * 2.0**-22


class Frame:
    """The map from points to their sketches, learnt from a sample."""

    def __init__(self, points: Floats) -> None:
        n, d = points.shape
        some = points[sample(n, min(2000, 200 + 4 * d))]
        self._origin = np.sort(some[:64], axis=0)[len(some[:64]) // 2]
        some = some / 4 - self._origin / 4
        typical = float(np.sort(abs(some).max(axis=1))[len(some) * 9 // 10])
        self.scale = 2.0 ** -min(max(math.frexp(typical)[1], -400), 400)
        some = np.clip(some, -typical, typical) / (typical or 1)
        self._axes = None
        if d <= _MOST_ROTATED and n >= 8 * d:
            self._axes = eigh(some.T @ some)[1][:, ::-1].copy()
        stages = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
        self.ends = np.array([*(end for end in stages if end * 1.3 < d), d])
        """The axes after which a pair may be ruled out."""
        self.rounding = rounding(d)

    @np.errstate(over="ignore", invalid="ignore")
    def sketch(self, points: Floats) -> tuple[Array, Array]:
        """The sketches, and the squared lengths of their stages, less the rounding.

        A point too far out for float32 gets lengths that are NaN, which rule nothing out.
        """
        moved = points - self._origin
        moved *= self.scale
        sketches = (moved if self._axes is None else moved @ self._axes).astype(np.float32)
        squares = np.add.reduceat(sketches * sketches, [0, *self.ends[:-1]], axis=1)
        total = squares.sum(axis=1)
        squares[:, 0] -= self.rounding * total + 1e-30
        too_far = ~(total < 1e30)
        sketches[too_far], squares[too_far] = 0, np.nan
        return sketches, squares

    def errors(self, squares: Array) -> Floats:
        """For each point, how much the squares of its pairs may have lost to the allowance."""
        return 2.5 * self.rounding * abs(squares.sum(axis=1, dtype=np.float64)) + 1e-29


class Panels(NamedTuple):
    """The sketches by group, `LANES` to a panel. A *place* is `panel * LANES + lane`."""

    order: Rows
    """The row at each place, or -1 where a group's last panel is not full."""
    filled: Rows
    """For each panel, the mask of the lanes that hold a row."""
    group: Rows
    sketches: Array
    """`sketches[panel, axis, lane]`."""
    squares: Array
    """`squares[panel, stage, lane]`."""
    errors: Floats
    """`errors[panel, lane]`."""
    ends: Rows


class Sketches:
    def __init__(self, points: Floats) -> None:
        n, d = points.shape
        self.frame = frame = Frame(points)
        sketches, squares = np.empty((n, d), np.float32), np.empty((n, len(frame.ends)), np.float32)
        for part in _steps(n):
            sketches[part], squares[part] = frame.sketch(points[part])
        self.group, self.apart = _pivots(sketches[:, :_PIVOT_AXES], squares)
        """Each row's group, and a lower bound of the squares between any two groups."""

        groups = Groups(self.group, len(self.apart))
        self.first_panel = offsets(-(-groups.sizes // LANES))
        order = np.full(self.first_panel[-1] * LANES, -1)
        order[ranges(self.first_panel[:-1] * LANES, groups.sizes)] = groups.rows
        filled = (order >= 0).reshape(-1, LANES) @ (1 << np.arange(LANES))
        sketches, squares = _by_lane(sketches, order), _by_lane(squares, order)
        self.panels = Panels(
            order,
            filled,
            self.group[order[::LANES]],
            sketches,
            squares,
            frame.errors(squares),
            frame.ends,
        )
        self.rows = groups.rows
        self.place = np.empty(n, np.intp)
        self.place[self.rows] = np.flatnonzero(order >= 0)


def _steps(n: int) -> list[slice]:
    return [slice(top, top + _STEP) for top in range(0, n, _STEP)]


def _by_lane(array: Array, order: Rows) -> Array:
    rows = order.reshape(-1, LANES)
    panels = aligned((len(rows), array.shape[1], LANES), np.float32)
    for i in range(0, len(rows), 16):
        panels[i : i + 16] = array[rows[i : i + 16]].transpose(0, 2, 1)
    return panels


def _pivots(sketches: Array, squares: Array) -> tuple[Rows, Floats]:
    n = len(sketches)
    count = min(n // _GROUP + 1, _MOST_GROUPS)
    some = sketches[sample(n, 24 * count)]
    centres = some[:count].copy()
    for _ in range(2):  # rounds of k-means; any centres would give true bounds
        nearest = Groups(_nearest(some, centres))
        used = nearest.sizes > 0
        sums = np.add.reduceat(some[nearest.rows], nearest.starts[:-1][used])
        centres = sums / nearest.sizes[used, None].astype(np.float32)
    group = _nearest(sketches, centres)

    # reach[i, j]: how far group i gets in the direction from its centre to j's, times their gap.
    groups, reach = Groups(group, len(centres)), np.zeros((len(centres),) * 2)
    radius = np.zeros(len(centres))
    for i, centre in enumerate(centres):
        for part in _steps(groups.sizes[i]):
            rows = groups[i][part]
            along = (sketches[rows] - centre) @ centres.T
            reach[i] = np.maximum(reach[i], (along - along[:, i, None]).max(axis=0))
            radius[i] = np.maximum(radius[i], squares[rows].sum(axis=1).max())
    wide = centres.astype(np.float64)
    lengths = (wide * wide).sum(axis=1)
    between = lengths[:, None] + lengths - 2 * wide @ wide.T
    # Each product above is off by far less than this. It also covers the sketches' own rounding.
    size = 2 * abs(radius) + lengths
    margin = 1e-4 * (size[:, None] + size) + 1e-30
    gaps = np.fmax(between - reach - reach.T - margin, 0)  # fmax: NaN rules nothing out
    apart = gaps**2 / (abs(between) + 1e-6 * (lengths[:, None] + lengths) + 1e-30) * 0.999
    np.fill_diagonal(apart, -1)  # so that a search starts at home
    return group, apart


def _nearest(sketches: Array, centres: Array) -> Rows:
    halves = (centres * centres).sum(axis=1) / 2
    parts = (sketches[part] @ centres.T - halves for part in _steps(len(sketches)))
    return np.concatenate([scores.argmax(axis=1) for scores in parts])
