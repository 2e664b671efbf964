"""The balls of new objects under metric="precomputed".

There is nothing to measure, so the user gives each new object as a row of distances to the fitted
objects, which are those that were clustered. In a sparse matrix, an entry that is not stored is no
neighbour. The "members" are the fitted objects that a new one may join, usually the cores.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, Floats, Mask, Rows, batches, ranges, run_starts
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.spaces.precomputed import DenseSpace, PairTable, SparseSpace, stored_entries

_ROUNDING = 1e-6  # A distance such as `1 - similarity` may fall this far below 0.


class PrecomputedBalls(Neighborhoods):
    """A relation over the members and then the new objects. Only the new rows may be asked.

    `matrix` has a row for each new object and a column for each of the `n_fitted` objects, of
    which `members` are some.
    """

    has_distances = True
    threads = True

    def __init__(self, matrix: Data, n_fitted: int, members: Rows, eps: float) -> None:
        self.n = len(members) + matrix.n
        self._n_members = len(members)
        self._eps = eps
        values = _read_distances(matrix, n_fitted)
        kind = _SparseEntries if is_sparse(values) else _DenseEntries
        self._entries = kind(values, members)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        starts, sizes = self._entries.spans(rows - self._n_members)
        for batch in batches(sizes):
            new = rows[batch]
            candidates = self._entries.members_at(ranges(starts[batch], sizes[batch]))
            p = np.append(np.repeat(new, sizes[batch]), new)
            q = np.append(candidates, new)
            yield Pairs(p, q, self.distances(p, q)).within(self._eps)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.distances(p, q) <= self._eps

    def distances(self, p: Rows, q: Rows) -> Floats:
        """NaN where the matrix does not say, as between two new objects."""
        distance = np.where(p == q, 0, np.nan)
        known = np.flatnonzero((p >= self._n_members) & (q < self._n_members))
        distance[known] = self._entries.distances(p[known] - self._n_members, q[known])
        return distance


class _DenseEntries:
    """The distances from new objects to members, both numbered from 0."""

    def __init__(self, matrix: Array, members: Rows) -> None:
        self._matrix = matrix
        self._members = members

    def spans(self, new: Rows) -> tuple[Rows, Rows]:
        """For each new object, the position of its first entry and the number of its entries."""
        return np.zeros_like(new), np.full(len(new), len(self._members))

    def members_at(self, positions: Rows) -> Rows:
        """The member of each entry at these positions."""
        return positions

    def distances(self, new: Rows, members: Rows) -> Floats:
        return np.asarray(self._matrix[new, self._members[members]].clip(0))


class _SparseEntries:
    """As `_DenseEntries`, for the stored entries of a sparse matrix."""

    def __init__(self, matrix: Any, members: Rows) -> None:
        stored = stored_entries(matrix)
        member_of_column = np.full(matrix.shape[1], -1)
        member_of_column[members] = np.arange(len(members))
        distance = stored.data.astype(np.float64).clip(0)
        pairs = Pairs(stored.row.astype(np.intp), member_of_column[stored.col], distance)
        pairs = pairs.where(pairs.q >= 0)
        # Of an entry that is stored several times, the least value counts.
        pairs = pairs.where(np.lexsort((np.asarray(pairs.distance), pairs.keys())))
        self._table = PairTable(pairs.where(run_starts(pairs.keys())))

    def spans(self, new: Rows) -> tuple[Rows, Rows]:
        return self._table.spans(new)

    def members_at(self, positions: Rows) -> Rows:
        return self._table.pairs.q[positions]

    def distances(self, new: Rows, members: Rows) -> Floats:
        return self._table.distances(new, members)


def is_matrix(bound: Neighborhoods) -> bool:
    """Whether these neighbourhoods read their distances from a precomputed matrix."""
    space = bound.space
    return space is not None and any(space.view(kind) for kind in (DenseSpace, SparseSpace))


def is_same_matrix(first: Data, second: Data) -> bool:
    """Whether both hold the same matrix, as when `predict` is given the fitted one again."""
    a, b = _cells(first), _cells(second)
    if first.n != second.n or is_sparse(a) != is_sparse(b):
        return False
    if not is_sparse(a):
        return np.array_equal(a, b)
    return a.shape == b.shape and all(map(np.array_equal, _sorted_entries(a), _sorted_entries(b)))


def _read_distances(matrix: Data, n_fitted: int) -> Any:
    """An array or a sparse matrix of the right shape, with no negative entry and no NaN."""
    values = _cells(matrix)
    if not is_sparse(values):
        try:
            values = np.asarray(values, np.float64)
        except (TypeError, ValueError):
            values = matrix.boxed  # It has one dimension, and so fails the next test.
    if values.shape != (matrix.n, n_fitted):
        raise ValueError(
            "Under "
            + errors.argument("metric", "precomputed")
            + f", each new object is a row of distances to the {n_fitted} clustered ones. "
            f"Pass numbers of the shape ({matrix.n}, {n_fitted}), not {values.shape}."
        )
    least = (values.tocoo().data if is_sparse(values) else values).min(initial=0)
    if not least >= -_ROUNDING:
        raise ValueError(f"A distance is {least}. It must be 0 or more; use inf for never.")
    return values


def _cells(data: Data) -> Any:
    """The values, without a frame's names and index."""
    if not is_frame(data.values):
        return data.values
    matrix = data.matrix()
    return [list(record.values()) for record in data.objects] if matrix is None else matrix


def _sorted_entries(matrix: Any) -> list[Array]:
    """The rows, columns and values of a sparse matrix, in an order that its format does not set."""
    stored = matrix.tocoo()
    order = np.lexsort(stored.coords)
    return [column[order] for column in (*stored.coords, stored.data)]
