"""The neighbourhoods of SNN: two objects are related if their lists of nearest overlap enough.

`snn.py` finds the lists. They are the rows of a CSR matrix of ones, so the product of two rows
counts the objects that they share. Each list holds its own object.

`Sharing` is the relation for `mutual=False`, and `MutualSharing` that for the default. Under
`duplicates="once"` either relates distinct values, and `OverDuplicates` wraps it to relate rows.

The engine calls `prepare` once. It then asks for the `neighbors` of some rows, or for a share of
all `pairs`, or to `test` given pairs.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Groups, Mask, Rows, batches
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import is_small

_OPERATIONS_PER_PRODUCT = 3  # For one multiply-add of a sparse matrix product.


class Sharing(Neighborhoods):
    """Neighbours' lists have at least `least` objects in common. The more, the nearer."""

    threads = has_distances = True
    needs_check = False  # The relation is symmetric and lists each row itself, by construction.

    def __init__(self, lists: Any, least: int) -> None:
        self.n = lists.shape[0]
        self.lists = lists
        self._least = least
        self._length = int(np.diff(lists.indptr).max(initial=0))

    def prepare(self) -> None:
        self._reverse_lists = self.lists.T.tocsr()  # For each object, the lists that hold it.
        # For each row: how many multiply-adds its product with all lists takes.
        self._work = self.lists @ np.diff(self._reverse_lists.indptr).astype(np.intp)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for batch in batches(self._work[rows], 4 * BLOCK):
            asked = rows[batch]
            common = self.lists[asked] @ self._reverse_lists  # What each shares with every row.
            entries = np.flatnonzero(common.data >= self._least)
            # The CSR row in which each entry lies tells which row asked.
            p = asked[common.indptr.searchsorted(entries, "right") - 1]
            q = common.indices[entries].astype(np.intp)
            yield Pairs.concatenate([Pairs(asked, asked), Pairs(p, q).where(p != q)])

    def test(self, p: Rows, q: Rows) -> Mask:
        return (self._common(p, q) >= self._least) | (p == q)

    def effort(self) -> float:
        """The expected seconds to list all pairs."""
        return self.n * self._length**2 * _OPERATIONS_PER_PRODUCT * rates.OPERATION

    def distances(self, p: Rows, q: Rows) -> Floats:
        """How many objects short of a full list the two share. This is not the metric's value."""
        return np.where(p == q, 0.0, self._length - self._common(p, q))

    def _common(self, p: Rows, q: Rows) -> Rows:
        """How many objects the lists of `p[i]` and `q[i]` share."""
        common = np.empty(len(p), np.intp)
        in_scipy = len(p) * self._length * rates.RANDOM_ACCESS  # The seconds without the kernel.
        may_compile = not is_small(self.n)
        if may_compile and policy.compiles(_count_common, self.n, in_scipy, rates.COMPILE_LOOP):
            # Stacking makes both contiguous and of one type, so the kernel is compiled once.
            p, q = np.array([p, q])
            is_marked = np.zeros(self.n, np.uint8)
            _count_common(self.lists.indptr, self.lists.indices, p, q, is_marked, common)
            return common
        for batch in batches(np.full(len(p), self._length)):
            common[batch] = np.diff(self.lists[p[batch]].multiply(self.lists[q[batch]]).indptr)
        return common


class MutualSharing(Sharing):
    """`Sharing` among only the pairs that list each other, which the matrix `mutual` marks."""

    def __init__(self, lists: Any, least: int, mutual: Any) -> None:
        super().__init__(lists, least)
        self._mutual = mutual

    def prepare(self) -> None:
        """The mutual pairs are the candidates, so no reverse lists are needed."""

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for pairs in self._candidates(rows):
            yield pairs.where(super().test(pairs.p, pairs.q))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        """Each related pair once, but for those that `joined` has in one cluster already."""
        for pairs in self._candidates(positions):
            pairs = pairs.where(pairs.p < pairs.q)
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield pairs.where(super().test(pairs.p, pairs.q))

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = self._mutual[p, q] > 0 if len(p) else np.zeros(0, bool)
        holds[holds] = super().test(p[holds], q[holds])
        return holds

    def _candidates(self, rows: Rows) -> Iterator[Pairs]:
        """The mutual pairs of these rows, in blocks that take a bounded time to test."""
        steps_per_row = np.full(len(rows), self._length**2)
        for batch in batches(steps_per_row, 32 * BLOCK):
            i, q = self._mutual[rows[batch]].tocoo().coords
            yield Pairs(rows[batch][i], q.astype(np.intp))


class OverDuplicates(Neighborhoods):
    """A relation between distinct values, as one between the rows that have them."""

    threads = has_distances = True
    needs_check = False

    def __init__(self, inner: Neighborhoods, value_of_row: Rows) -> None:
        self.n = len(value_of_row)
        self.inner = inner
        self.value_of_row = value_of_row

    def prepare(self) -> None:
        self.inner.prepare()
        self._rows_by_value = Groups(self.value_of_row, self.inner.n)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        """Find the neighbours of the rows' values, and expand both ends of each pair to rows."""
        asked_by_value = Groups(self.value_of_row[rows], self.inner.n)
        for pairs in self.inner.neighbors(np.flatnonzero(asked_by_value.sizes)):
            by_value = Groups(pairs.p, self.inner.n)
            asked = rows[asked_by_value.members(np.flatnonzero(by_value.sizes))]
            yield from self._expanded(asked, pairs, by_value)

    def _expanded(self, rows: Rows, pairs: Pairs, by_value: Groups) -> Iterator[Pairs]:
        """Each row with all rows of the values near its own. `by_value` groups `pairs` by `p`."""
        rows_in_pair = self._rows_by_value.sizes[pairs.q]
        n_neighbors = np.bincount(pairs.p, rows_in_pair, self.inner.n).astype(np.intp)  # By value.
        for batch in batches(n_neighbors[self.value_of_row[rows]]):
            values = self.value_of_row[rows[batch]]
            near_values = pairs.q[by_value.members(values)]
            p = np.repeat(rows[batch], n_neighbors[values])
            yield Pairs(p, self._rows_by_value.members(near_values))

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.inner.test(self.value_of_row[p], self.value_of_row[q])

    def effort(self) -> float:
        return self.inner.effort()

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(self.value_of_row[p], self.value_of_row[q])

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first with the same value."""
        _, first, which = np.unique(self.value_of_row[rows], return_index=True, return_inverse=True)
        return first[which]

    def take(self, rows: Rows) -> "OverDuplicates":
        return OverDuplicates(self.inner, self.value_of_row[rows])


@kernel
@borrowing
def _count_common(
    indptr: Array, members: Array, p: Rows, q: Rows, is_marked: Array, common: Rows
) -> None:
    """Fill `common` with how many members the CSR lists of `p[i]` and `q[i]` share.

    `is_marked` starts as zeros. It marks the list of `p[i]`, and is reused while `p` repeats.
    """
    marked_row = -1
    for i in range(len(p)):
        # Unsigned indices spare numba's test for negative ones.
        if p[i] != marked_row:
            if marked_row >= 0:
                for entry in range(indptr[marked_row], indptr[marked_row + 1]):
                    is_marked[np.uintp(members[np.uintp(entry)])] = 0
            marked_row = p[i]
            for entry in range(indptr[marked_row], indptr[marked_row + 1]):
                is_marked[np.uintp(members[np.uintp(entry)])] = 1
        total = 0
        for entry in range(indptr[q[i]], indptr[q[i] + 1]):
            total += is_marked[np.uintp(members[np.uintp(entry)])]
        common[i] = total
