"""`metric="precomputed"`: distances that the user has in a square matrix, dense or sparse.

The matrix is checked to be symmetric and not negative, with zeros on its diagonal. Entries such as
`1 - similarity` carry rounding errors, so each check allows an absolute tolerance, the "slack".
`indexes/precomputed.py` searches these spaces.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, Floats, Rows, ranges, run_starts, sample
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.data.frames import index_of
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates
from gdbscan.spaces.claims import ROUNDING

_SAMPLED_ENTRIES = 1 << 16  # So many show the scale of a matrix.
_TILE_SIDE = 512  # A tile and its mirror image stay in the cache.
_LEAST_SLACK = 1e-12


@dataclass(frozen=True)
class Precomputed(Measure):
    """The data is a square matrix, whose entry (i, j) is the distance of rows i and j."""

    def bind(self, data: Data) -> Space:
        matrix = _read_matrix(data)
        if matrix.shape != (data.n, data.n) or matrix.dtype.kind not in "fiub":
            raise ValueError(
                errors.argument("metric", "precomputed")
                + " needs a square matrix of numbers, but this has the shape "
                f"{matrix.shape} and the type {matrix.dtype}. SciPy's squareform makes one from "
                "the result of pdist."
            )
        return SparseSpace(matrix) if is_sparse(matrix) else DenseSpace(matrix)

    def read_leniently(self, data: Data) -> Data | None:
        """For `load`: the matrix as an earlier release read it, which `bind` would now refuse.

        Of an entry that a sparse matrix stores several times, the least value is kept.
        """
        if not is_sparse(data.values):
            return None
        from scipy.sparse import coo_array

        stored = data.values.tocoo()
        order = np.argsort(stored.data)
        coordinates = np.array(stored.coords)[:, order]
        coordinates, firsts = np.unique(coordinates, axis=1, return_index=True)
        return Data(coo_array((stored.data[order][firsts], tuple(coordinates)), stored.shape))


class DenseSpace(Space):
    """A dense matrix. Where rounding makes the two directions differ, the smaller counts."""

    cost = 3 * rates.OPERATION  # An entry is gathered, compared and listed.
    opaque = True  # Nothing is known of the distances, such as the triangle inequality.

    def __init__(self, matrix: Array) -> None:
        super().__init__(len(matrix))
        self._matrix = matrix
        self._rows = np.arange(self.n)  # A subset keeps the whole matrix, and these rows of it.
        self._is_whole = True
        sampled_rows = sample(self.n, _SAMPLED_ENTRIES // (self.n + 1) + 1)
        self._slack = _slack(matrix[sampled_rows])
        for top in range(0, self.n, _TILE_SIDE):
            for left in range(top, self.n, _TILE_SIDE):
                self._check_tile(top, left)
        _check_diagonal(self._rows, matrix.diagonal(), self._slack)

    def _check_tile(self, top: int, left: int) -> None:
        """Check a square of the matrix, and its mirror image across the diagonal."""
        there = self._matrix[top : top + _TILE_SIDE, left : left + _TILE_SIDE]
        back = self._matrix[left : left + _TILE_SIDE, top : top + _TILE_SIDE].T
        if np.array_equal(there, back) and there.min() >= 0:
            return
        with np.errstate(invalid="ignore"):
            differs = ~(abs(np.subtract(there, back, dtype=float)) <= self._slack)
        p, q = np.nonzero(differs | (there < 0) | (back < 0))
        _check_entries(p + top, q + left, there[p, q], back[p, q], self._slack)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        p, q = self._rows[p], self._rows[q]
        smaller = np.minimum(self._matrix[p, q], self._matrix[q, p]).astype(float)
        return np.where(p == q, 0, smaller.clip(0))

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        tile = self._matrix[np.ix_(self._rows[rows], self._rows[others])]
        near = tile <= self.widened(np.array([eps]))
        i, j = np.nonzero(near | (rows[:, None] == others))
        return self.close(rows[i], others[j], eps)

    def strip(self, rows: Rows) -> Array:
        """These rows' entries for all rows. A distance is at most its entry, or else 0."""
        if self._is_whole:
            return self._matrix[rows]
        return self._matrix[np.ix_(self._rows[rows], self._rows)]

    def widened(self, radii: Floats) -> Floats:
        """The largest entry that a pair within each radius can have, allowing for asymmetry."""
        with np.errstate(over="ignore"):
            return radii * (1 + 2 * ROUNDING) + 2 * self._slack

    def keep(self, rows: Rows) -> None:
        self._rows = self._rows[rows]
        self._is_whole = False

    def graph_snapshot(self, graph: Any) -> None:
        """The matrix says it all, so a result keeps no graph."""


class SparseSpace(Space):
    """A stored entry counts both ways, even if it is zero. A missing one is never a neighbour."""

    cost = rates.PAIR

    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.shape[0])
        stored = stored_entries(matrix)
        p, q = (coordinate.astype(np.intp) for coordinate in stored.coords)
        distance = stored.data.astype(np.float64)
        stride = len(distance) // _SAMPLED_ENTRIES + 1
        self._slack = _slack(distance[::stride])
        _check_diagonal(p[p == q], distance[p == q], self._slack)
        self._table = self._checked_table(Pairs(p, q, distance).where(p != q))

    @property
    def entries(self) -> Pairs:
        """Each stored pair once, with p < q, in order."""
        return self._table.pairs

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        stored = self._table.distances(np.minimum(p, q), np.maximum(p, q))
        return np.where(p == q, 0, stored)

    def keep(self, rows: Rows) -> None:
        # Reads only these rows' entries, since `by=` takes a subset for each of many groups.
        p, q, distance = self.entries.where(ranges(*self._table.spans(rows)))
        order = np.argsort(rows)
        # A q that is not among the rows gets some other row's position, and is dropped below.
        new_p, new_q = order.take(rows.searchsorted([p, q], sorter=order), mode="clip")
        self._table = self._checked_table(Pairs(new_p, new_q, distance).where(rows[new_q] == q))

    def graph_snapshot(self, graph: Any) -> None:
        """The matrix says it all, so a result keeps no graph."""

    def _checked_table(self, pairs: Pairs) -> "PairTable":
        """Each pair once, with the least of its entries, which must all agree."""
        pairs = Pairs(np.minimum(pairs.p, pairs.q), np.maximum(pairs.p, pairs.q), pairs.distance)
        pairs = pairs.where(np.argsort(pairs.keys()))
        assert pairs.distance is not None
        starts = run_starts(pairs.keys())
        p, q = pairs.p[starts], pairs.q[starts]
        least = np.minimum.reduceat(pairs.distance, starts)
        greatest = np.maximum.reduceat(pairs.distance, starts)
        _check_entries(p, q, least, greatest, self._slack)
        return PairTable(Pairs(p, q, least.clip(0)))


class PairTable:
    """Looks up the distances of distinct `pairs`, which are sorted by `p` and then by `q`."""

    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        # A last entry that matches nothing keeps every search in bounds.
        self._keys = np.append(pairs.keys(), np.iinfo(np.intp).max)
        self._distances = np.append(np.asarray(pairs.distance), np.nan)

    def distances(self, p: Rows, q: Rows) -> Floats:
        """NaN for a pair that is not in the table."""
        asked = Pairs(p, q).keys()
        positions = self._keys.searchsorted(asked)
        return np.where(self._keys[positions] == asked, self._distances[positions], np.nan)

    def spans(self, p: Rows) -> tuple[Rows, Rows]:
        """For each of these `p`, the position of its first pair and the number of its pairs."""
        starts, stops = self.pairs.p.searchsorted([p, p + 1])
        return starts, stops - starts


def stored_entries(matrix: Any) -> Any:
    """A sparse matrix in COO form, if it is clear which of its entries are distances."""
    stored = matrix.tocoo()
    p, q = (coordinate.astype(np.intp) for coordinate in stored.coords)
    is_zero = stored.data == 0
    if matrix.format == "bsr" and matrix.blocksize != (1, 1) and (is_zero & (p != q)).any():
        raise ValueError(
            "A zero in this BSR matrix may be a distance, or may only fill up its block. Pass "
            "matrix.tocsr(), after its eliminate_zeros() if the zeros are no distances."
        )
    if getattr(matrix, "has_canonical_format", True):  # Formats that lack it allow no repeats.
        return stored
    keys = Pairs(p, q).keys()
    ascending = np.sort(keys)
    repeated = ascending[1:][ascending[1:] == ascending[:-1]]
    doubtful = np.flatnonzero(~is_zero & np.isin(keys, repeated))
    if len(doubtful):
        raise ValueError(
            f"The matrix stores the entry ({p[doubtful[0]]}, {q[doubtful[0]]}) more than once. "
            "To SciPy that means their sum. Store each entry once or, if the sum is the "
            "distance, call sum_duplicates() on the matrix."
        )
    return stored


def column_order(frame: Data) -> Rows | None:
    """Each row's column, if a frame's columns have the labels of its rows in another order."""
    index = index_of(frame.values)
    if index is None or frame.names is None:
        return None
    # A CSV file gives numbers in the index, and the same numbers as text in the header.
    rows, columns = list(map(str, index)), list(map(str, frame.names))
    if rows == columns or sorted(rows) != sorted(columns):
        return None
    positions = {name: position for position, name in enumerate(columns)}
    if len(positions) < len(columns):
        return None
    order = np.array([positions[name] for name in rows])
    matrix = _numbers(frame)
    if matrix.dtype.kind not in "fiub":
        return None
    # After reset_index the labels mislead. The right order is the one with zeros on the diagonal.
    by_label = np.abs(matrix[np.arange(frame.n), order].astype(float)).sum()
    by_position = np.abs(matrix.diagonal().astype(float)).sum()
    return None if by_position < by_label else order


def _read_matrix(data: Data) -> Any:
    """A sparse matrix or an array, whose shape and type are still to be checked."""
    matrix = data.values
    if is_sparse(matrix):
        return matrix
    if is_frame(matrix):
        matrix = _numbers(data)
        order = column_order(data)
        if order is not None:
            matrix = matrix[:, order]
    if not data.n:
        return np.empty((0, 0))
    try:
        matrix = np.asarray(matrix)
        # pandas' nullable columns give objects.
        return matrix.astype(np.float64) if matrix.dtype == object else matrix
    except (TypeError, ValueError):  # The rows differ in length, or hold no numbers.
        return data.boxed


def _numbers(frame: Data) -> Array:
    """A frame's cells, also where its columns hold their numbers as objects."""
    matrix = frame.matrix()
    if matrix is None:
        matrix = np.array([column.objects for column in frame.columns()], object).T
    with contextlib.suppress(TypeError, ValueError):
        return matrix.astype(np.float64) if matrix.dtype == object else matrix
    return matrix


def _slack(entries: Array) -> float:
    """How far rounding may have moved a small entry, as in `1 - similarity`."""
    values = np.unique(entries[np.isfinite(entries) & (entries > 0)]).astype(float)
    if not len(values):
        return _LEAST_SLACK
    # The scale is 1, moved into the range from the median to the largest value. The largest alone
    # would not do, since it may be a huge number that stands for "never".
    median = values[(len(values) - 1) // 2]
    scale = min(max(1, median), values[-1])
    return float(ROUNDING * scale + _LEAST_SLACK)


def _check_entries(p: Rows, q: Rows, there: Array, back: Array, slack: float) -> None:
    """Refuse distances that are NaN or negative, or that depend on the direction."""
    for values in (there, back):
        is_invalid = ~(values >= -slack)
        if is_invalid.any():
            i = is_invalid.argmax()
            raise ValueError(
                "The distance between "
                + _two_rows(p[i], q[i])
                + f" is {values[i]}. It must be 0 or "
                "more; use inf for objects that are never neighbours."
            )
    differs = ~np.isclose(there, back, rtol=ROUNDING, atol=slack)
    if differs.any():
        i = differs.argmax()
        raise ValueError(
            "The matrix is not symmetric: " + _two_rows(p[i], q[i]) + f" are both {there[i]} and "
            f"{back[i]} apart. Mend the asymmetry; for a dense triangle D, pass D + D.T."
        )


def _two_rows(p: int, q: int) -> str:
    return "rows " + errors.row_number(p) + " and " + errors.row_number(q)


def _check_diagonal(rows: Rows, diagonal: Array, slack: float) -> None:
    is_nonzero = ~(np.abs(diagonal) <= np.float64(slack))
    if is_nonzero.any():
        i = is_nonzero.argmax()
        raise ValueError(
            "The diagonal must be 0, but row "
            + errors.row_number(rows[i])
            + f" has {diagonal[i]} there. If these are "
            "similarities, turn them into distances first, for example by 1 - S."
        )
