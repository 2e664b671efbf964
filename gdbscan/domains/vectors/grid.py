"""Points sorted by the cells of a fine grid, along a Z-order curve (Morton 1966).

Each prefix of a cell's Morton code is a cell of a coarser grid, so one sort gives all the splits
of a tree. Cells decide no distance: a far outlier is put in an edge cell and does no harm.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_TABLE_BITS = 11  # One look-up spreads out this many bits. An axis has up to twice as many.
_POINTS_PER_TASK = 1 << 17
_OUTLIERS = 500  # The grid's extent ignores one in this many points at each end of an axis.


class _Grid(NamedTuple):
    """Along an axis, x is in the cell `(x / 4 - corner) * scale`. Quarters cannot overflow."""

    corner: Floats
    scale: float
    bits: int
    """Of a cell's number along one axis."""
    spread: Rows
    """Each number of `_TABLE_BITS` bits, with its bits moved as far apart as there are axes."""


def sort_by_cell(points: Floats, run: Run) -> tuple[Rows, Rows]:
    """The rows in the order of their cells, and those cells' Morton codes."""
    n, d = points.shape
    row_bits = n.bit_length()
    grid = _fit_grid(points, bits=min((63 - row_bits) // d, 2 * _TABLE_BITS))
    keys = np.empty(n, np.intp)
    run.map(
        lambda first: _fill_keys(
            points[first : first + _POINTS_PER_TASK], first, grid, row_bits, keys
        ),
        range(0, n, _POINTS_PER_TASK),
    )
    keys.sort()
    order = keys & ((1 << row_bits) - 1)
    keys >>= row_bits
    return order, keys


def _fit_grid(points: Floats, bits: int) -> _Grid:
    """A cube around most of a sample, with a border of a quarter of its width on each side."""
    n, d = points.shape
    some = np.sort(points[sample(n, 1000)], axis=0) / 4
    low = some[len(some) // _OUTLIERS]
    high = some[-1 - len(some) // _OUTLIERS]
    width = float((high - low).max())
    side = max(width * 1.5, 1e-290)  # The scale must stay finite.
    numbers = np.arange(1 << _TABLE_BITS)
    moved = [((numbers >> bit) & 1) << (bit * d) for bit in range(min(bits, _TABLE_BITS))]
    return _Grid(low - (side - width) / 2, 2**bits / side, bits, np.sum(moved, axis=0))


@kernel
def _fill_keys(points: Floats, first: int, grid: _Grid, row_bits: int, keys: Rows) -> None:
    """For the rows from `first` on, write the Morton code followed by the row's number."""
    corner, scale, bits, spread = grid
    d = points.shape[1]
    last_cell = 2.0**bits - 1
    for i in range(len(points)):
        code = 0
        for axis in range(d):
            cell = int(min(max((points[i, axis] / 4 - corner[axis]) * scale, 0.0), last_cell))
            upper = spread[cell >> _TABLE_BITS] << min(_TABLE_BITS * d, 63)
            lower = spread[cell & ((1 << _TABLE_BITS) - 1)]
            code = (code << 1) | upper | lower
        keys[first + i] = (code << row_bits) | (first + i)
