"""Which rows of a table of distances to pivots lie within a query's shells around all of them."""

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, ranges
from gdbscan.indexes.metric.halves import Spans
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import is_small
from gdbscan.spaces.claims import ROUNDING, shell

_TOPS = np.uint64(0x8080808080808080)


class Sieve:
    """Keeps the table with 7 bits for each distance too, so that one subtraction tests eight."""

    def __init__(self, table: Floats, bounding: int) -> None:
        self.table, self._bounding = table, bounding
        largest = table.max(axis=0, where=table < np.inf, initial=1e-300)
        self._scale = 127 / largest
        self._coarse = self._rounded(table)

    @property
    def is_compiled(self) -> bool:
        return not is_small(len(self.table))

    def append(self, rows: Floats) -> None:
        self.table = np.vstack([self.table, rows])
        self._coarse = np.vstack([self._coarse, self._rounded(rows)])

    def sift(self, spans: Spans, at: Floats, radii: Floats, names: Array, own: Array) -> Pairs:
        """Each query `p`, the rows `q` that no pivot rules out, and a lower bound on the distance.

        `at` has the queries' distances. Rows whose name is the query's `own` are left out.
        """
        low, high = shell(at, radii[:, None])
        if not self.is_compiled:
            return self._sift_arrays(spans, at, low, high, names, own)
        size = int((spans.stops - spans.starts).sum())
        p, q, bounds = np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
        coarse = self._coarse, self._rounded(low), self._rounded(high) | _TOPS
        fine = self.table, low, high
        found = _sift(p, q, bounds, *spans, *coarse, *fine, at, names, own, self._bounding)
        return Pairs(p[:found], q[:found], bounds[:found])

    @np.errstate(over="ignore")
    def _rounded(self, distances: Floats) -> Array:
        """Rounding keeps the order, so what lies between two values still does."""
        count, width = distances.shape
        rounded = np.zeros((count, -(-width // 16) * 16), np.uint8)
        rounded[:, :width] = np.minimum(distances * self._scale, 127)
        return rounded.view(np.uint64)

    @np.errstate(invalid="ignore")
    def _sift_arrays(
        self, spans: Spans, at: Floats, low: Floats, high: Floats, names: Array, own: Array
    ) -> Pairs:
        """`_sift` for a small table, which should not wait for the compiler."""
        sizes = spans.stops - spans.starts
        p, q = np.repeat(spans.queries, sizes), spans.members[ranges(spans.starts, sizes)]
        kept = np.flatnonzero(names[q] != own[p])
        for column, least, most in zip(self.table.T, low.T, high.T, strict=True):
            p, q = p[kept], q[kept]
            distance = column[q]
            kept = np.flatnonzero(~((distance < least[p]) | (distance > most[p])))
        p, q, bounds = p[kept], q[kept], np.zeros(len(kept))
        for j in range(self._bounding):
            a, b = self.table[:, j][q], at[:, j][p]
            np.fmax(bounds, np.maximum(a, b) * (1 - 4 * ROUNDING) - np.minimum(a, b), out=bounds)
        return Pairs(p, q, bounds)


@kernel
def _sift(
    p: Rows,
    q: Rows,
    bounds: Floats,
    queries: Rows,
    starts: Rows,
    stops: Rows,
    members: Rows,
    coarse: Array,
    least: Array,
    most: Array,
    table: Floats,
    low: Floats,
    high: Floats,
    at: Floats,
    names: Array,
    own: Array,
    bounding: int,
) -> int:
    found = np.uint64(0)
    for span in range(len(queries)):
        i, end = np.uint64(queries[span]), found + np.uint64(stops[span] - starts[span])
        for k in range(end - found):
            q[found + k] = members[np.uint64(starts[span]) + k]
        for word in range(0, coarse.shape[1], 2):  # each round keeps fewer, with no branch
            left, end = end, found
            for k in range(found, left):
                row, inside = np.uint64(q[k]), _TOPS
                for j in range(2):
                    w = np.uint64(word + j)
                    inside &= ((coarse[row, w] | _TOPS) - least[i, w]) & (
                        most[i, w] - coarse[row, w]
                    )
                q[end] = row
                end += np.uint64(inside == _TOPS)
        for k in range(found, end):
            row = np.uint64(q[k])
            if names[row] == own[i]:
                continue
            out = False
            for j in range(table.shape[1]):
                out |= (table[row, j] < low[i, j]) | (table[row, j] > high[i, j])
            if not out:
                bound = 0.0
                for j in range(bounding):
                    a, b = table[row, j], at[i, j]
                    if a != b:
                        bound = max(bound, max(a, b) * (1 - 4 * ROUNDING) - min(a, b))
                p[found], q[found], bounds[found] = i, row, bound
                found += np.uint64(1)
    return int(found)
