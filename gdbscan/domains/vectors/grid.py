"""Points sorted by the cells of a fine grid, along a Z-curve.

Each prefix of a cell's number is a cell of a coarser grid, so one sort gives all the splits of
a tree. Cells decide no distance: a far outlier is put in an edge cell and does no harm.
"""

import numpy as np

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_HALF = 11  # bits that one look-up spreads out; an axis has up to twice as many
_TASK = 1 << 17


def sort_by_cell(points: Floats, run: Run) -> tuple[Rows, Rows]:
    """The rows in the order of their cells, and those cells' numbers."""
    n, d = points.shape
    row_bits = n.bit_length()
    bits = min((63 - row_bits) // d, 2 * _HALF)
    some = np.sort(points[sample(n, 1000)], axis=0) / 4  # quarters cannot overflow below
    low, high = some[len(some) // 500], some[-1 - len(some) // 500]
    span = max(float((high - low).max()) * 1.5, 1e-290)
    corner = low - (span - (high - low).max()) / 2

    numbers = np.arange(1 << _HALF)
    spread = np.sum([(numbers >> bit & 1) << bit * d for bit in range(min(bits, _HALF))], axis=0)
    keys = np.empty(n, np.intp)
    run.map(
        lambda i: _keys(
            points[i : i + _TASK], i, corner, 2**bits / span, bits, spread, row_bits, keys
        ),
        range(0, n, _TASK),
    )
    keys.sort()
    order = keys & (1 << row_bits) - 1
    keys >>= row_bits
    return order, keys


@kernel
def _keys(
    points: Floats,
    first: int,
    corner: Floats,
    scale: float,
    bits: int,
    spread: Rows,
    row_bits: int,
    keys: Rows,
) -> None:
    """The cell's number, with the bits of its axes interleaved, and then the row."""
    d, last = points.shape[1], 2.0**bits - 1
    for i in range(len(points)):
        code = 0
        for axis in range(d):
            cell = int(min(max((points[i, axis] / 4 - corner[axis]) * scale, 0.0), last))
            upper = spread[cell >> _HALF] << min(_HALF * d, 63)
            code = code << 1 | upper | spread[cell & (1 << _HALF) - 1]
        keys[first + i] = code << row_bits | first + i
