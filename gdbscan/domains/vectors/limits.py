"""Turns many radii into limits at once, by a table.

The searches for vectors compare *sums*, such as squared distances, and a *limit* is a radius in
those terms. `norm.finish` turns a sum into its distance. Its exact inverse, `space.limit`, is slow,
so a search that has a radius for each row brackets them between the sums of a table.
"""

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import SUM_MARGIN
from gdbscan.runtime.jit import borrowing, kernel

_TABLE_SIZE = 1 << 12
_MANY_VALUES = 1000  # For fewer look-ups, a kernel saves nothing.


class LimitTable:
    """Ascending sums with their distances. It serves any radii, and is finest among the given."""

    def __init__(self, space: Vectors, radii: Floats) -> None:
        finite = radii[(radii > 0) & (radii < np.inf)]
        least = space.limit(float(finite.min(initial=1)))
        greatest = space.limit(float(finite.max(initial=0)))
        # The bits of a positive float, read as an integer, grow about as its logarithm does.
        first, last = np.sort([least, greatest]).view(np.int64).tolist()
        sums = np.linspace(first, last, _TABLE_SIZE).astype(np.int64).view(np.float64)
        self._sums = np.concatenate([[0], sums * (1 + SUM_MARGIN), [np.inf]])
        with np.errstate(over="ignore", invalid="ignore"):
            self._distances = space.norm.finish(self._sums[:-1])

    def above(self, radii: Floats) -> Floats:
        """For each radius, a sum that no pair within it exceeds."""
        return self._sums[_upper_bounds(radii, self._distances)]

    def bracket(self, radii: Floats) -> tuple[Floats, Floats]:
        """For each radius, a sum whose distance is smaller (or else 0), and its sum `above`."""
        larger = _upper_bounds(radii, self._distances)
        # The entry before `larger` may equal the radius, and so may earlier ones.
        first_equal = self._distances.searchsorted(self._distances)
        smaller_sums = self._sums[np.maximum(first_equal - 1, 0)]
        return smaller_sums[larger - 1], self._sums[larger]


def sums_above(space: Vectors, radii: Floats) -> Floats:
    """For each radius, a sum that no pair within it exceeds."""
    return LimitTable(space, radii).above(radii)


def _upper_bounds(values: Floats, table: Floats) -> Rows:
    """`table.searchsorted(values, "right")`, for values that are at least `table[0]`."""
    if len(values) < _MANY_VALUES:
        return table.searchsorted(values, "right")
    last = np.zeros(len(values), np.uint32)
    _search_together(values, table, last)
    return last.astype(np.intp) + 1


@kernel
@borrowing
def _search_together(values: Floats, table: Floats, last: Array) -> None:
    """Raise each `last[i]` from 0 to the last entry of the table that is at most `values[i]`.

    Each step of the binary search is done for all values before the next. Their loads from the
    table then overlap, which is several times quicker than NumPy's search.
    """
    size = len(table)
    while size > 1:
        half = np.uint32(size // 2)
        for i in range(len(values)):
            last[i] += half * (table[last[i] + half] <= values[i])
        size -= size // 2
