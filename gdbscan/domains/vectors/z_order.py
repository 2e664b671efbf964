"""Sorts points by the cells of a fine grid, along a Z-order curve (Morton 1966).

A cell's *Morton code* interleaves the bits of its numbers along the axes. Each prefix of a code is
a cell of a coarser grid, so one sort gives all the splits of the tree of the index "grid".

Cells decide no distance: a far outlier is put in an edge cell, and does no harm.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.sorting import sort

_TABLE_BITS = 11  # One look-up spreads out this many bits. An axis has up to twice as many.
_OUTLIERS = 500  # The grid's extent ignores one in this many points at each end of an axis.


class _MortonGrid(NamedTuple):
    """Along an axis, x is in the cell `(x / 4 - corner) * scale`.

    Coordinates are divided by 4 so that their differences cannot overflow.
    """

    corner: Floats
    scale: float
    bits: int
    """How many bits a cell's number has along one axis."""
    spread: Rows
    """A table for interleaving: `spread[i]` is i with its bit b moved to bit `b * d`."""


class Cells(NamedTuple):
    """The points along a Z-order curve."""

    order: Rows
    """The rows in the order of their cells."""
    codes: Rows
    """The Morton code of each of those cells. They ascend."""


def sort_by_cell(points: Floats, run: Run) -> Cells:
    """Sort the rows by one integer key each, which holds the Morton code and the row."""
    n, d = points.shape
    row_bits = n.bit_length()
    grid = _fit_grid(points, bits=min((63 - row_bits) // d, 2 * _TABLE_BITS))
    keys = np.empty(n, np.intp)
    order = np.empty(n, np.intp)

    def separate(part: slice) -> None:
        """Move the row out of each key's low bits, which leaves the Morton code."""
        np.bitwise_and(keys[part], (1 << row_bits) - 1, out=order[part])
        keys[part] >>= row_bits

    run.map_slices(lambda part: _fill_keys(points[part], part.start, grid, row_bits, keys), n)
    sort(keys, run)
    run.map_slices(separate, n)
    return Cells(order, keys)


def _fit_grid(points: Floats, bits: int) -> _MortonGrid:
    """A cube around most of a sample, with a border of a quarter of its width on each side."""
    n, d = points.shape
    some = np.sort(points[sample(n, 1000)], axis=0) / 4
    low = some[len(some) // _OUTLIERS]
    high = some[-1 - len(some) // _OUTLIERS]
    width = float((high - low).max())
    side = max(width * 1.5, 1e-290)  # The scale must stay finite.
    numbers = np.arange(1 << _TABLE_BITS)
    moved = [((numbers >> bit) & 1) << (bit * d) for bit in range(min(bits, _TABLE_BITS))]
    return _MortonGrid(low - (side - width) / 2, 2**bits / side, bits, np.sum(moved, axis=0))


@kernel
@borrowing
def _fill_keys(points: Floats, first: int, grid: _MortonGrid, row_bits: int, keys: Rows) -> None:
    """Write the sort keys of these points, which are the rows from `first` on.

    A key has the Morton code in its high bits, and the row in its low `row_bits`.
    """
    corner, scale, bits, spread = grid
    d = points.shape[1]
    last_cell = (1 << bits) - 1.0
    # A cell's number is spread out in two halves, each by one look-up. Shifting the code by one bit
    # for each axis then interleaves the axes: x = 0b11 and y = 0b00 give 0b1010.
    upper_shift = _TABLE_BITS * d if bits > _TABLE_BITS else 0
    for i in range(len(points)):
        code = 0
        for axis in range(d):
            x = (points[i, axis] / 4 - corner[axis]) * scale
            cell = np.intp(min(max(x, 0.0), last_cell))
            upper = spread[cell >> _TABLE_BITS] << upper_shift
            lower = spread[cell & ((1 << _TABLE_BITS) - 1)]
            code = (code << 1) | upper | lower
        keys[first + i] = (code << row_bits) | (first + i)
