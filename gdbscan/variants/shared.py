"""SNN's relations. Lists are the rows of a sparse matrix of ones, so two share their product."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Groups, Mask, Rows, batches
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import is_small


class Shared(Neighborhoods):
    """Lists that have at least `least` in common. The more, the nearer."""

    threads = has_distances = True

    def __init__(self, lists: Any, least: int) -> None:
        self.n, self.lists, self._least = lists.shape[0], lists, least
        self._length = int(np.diff(lists.indptr).max(initial=0))

    def prepare(self) -> None:
        self._listers = self.lists.T.tocsr()
        self._work = self.lists @ np.diff(self._listers.indptr).astype(np.intp)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for batch in batches(self._work[rows], 4 * BLOCK):
            some = rows[batch]
            common = self.lists[some] @ self._listers
            found = np.flatnonzero(common.data >= self._least)
            p, q = some[common.indptr.searchsorted(found, "right") - 1], common.indices[found]
            others = Pairs(p, q.astype(np.intp)).where(p != q)
            yield Pairs.concatenate([Pairs(some, some), others])

    def test(self, p: Rows, q: Rows) -> Mask:
        return (self._common(p, q) >= self._least) | (p == q)

    def effort(self) -> float:
        return 3e-9 * self.n * self._length**2

    def distances(self, p: Rows, q: Rows) -> Floats:
        return np.where(p == q, 0.0, self._length - self._common(p, q))

    def _common(self, p: Rows, q: Rows) -> Rows:
        if not is_small(self.n):
            return _count_common(self.lists.indptr, self.lists.indices, *np.array([p, q]))
        common = np.empty(len(p), np.intp)
        for batch in batches(np.full(len(p), self._length)):
            common[batch] = np.diff(self.lists[p[batch]].multiply(self.lists[q[batch]]).indptr)
        return common


class Mutual(Shared):
    """The same, for objects that are in each other's lists."""

    def __init__(self, lists: Any, least: int, mutual: Any = None) -> None:
        super().__init__(lists, least)
        self._mutual = lists.multiply(lists.T).tocsr() if mutual is None else mutual

    def prepare(self) -> None:
        pass

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (pairs.where(Shared.test(self, *pairs[:2])) for pairs in self._listed(rows))

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        for pairs in self._listed(turns):
            pairs = pairs.where(pairs.p < pairs.q)
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield pairs.where(super().test(pairs.p, pairs.q))

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = self._mutual[p, q] > 0 if len(p) else np.zeros(0, bool)
        holds[holds] = super().test(p[holds], q[holds])
        return holds

    def _listed(self, rows: Rows) -> Iterator[Pairs]:
        for batch in batches(np.full(len(rows), self._length**2), 32 * BLOCK):
            i, q = self._mutual[rows[batch]].tocoo().coords
            yield Pairs(rows[batch][i], q.astype(np.intp))


class Spread(Neighborhoods):
    """A relation between values, as one between the rows that have them."""

    threads = has_distances = True

    def __init__(self, inner: Neighborhoods, of_row: Rows) -> None:
        self.n, self.inner, self.of_row = len(of_row), inner, of_row

    def prepare(self) -> None:
        self.inner.prepare()
        self._rows = Groups(self.of_row, self.inner.n)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        asked = Groups(self.of_row[rows], self.inner.n)
        for pairs in self.inner.neighbors(np.flatnonzero(asked.sizes)):
            near = Groups(pairs.p, self.inner.n)
            sizes = np.bincount(pairs.p, self._rows.sizes[pairs.q], len(near)).astype(np.intp)
            owners = rows[asked.members(np.flatnonzero(near.sizes))]
            for batch in batches(sizes[self.of_row[owners]]):
                values = self.of_row[owners[batch]]
                q = self._rows.members(pairs.q[near.members(values)])
                yield Pairs(np.repeat(owners[batch], sizes[values]), q)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.inner.test(self.of_row[p], self.of_row[q])

    def effort(self) -> float:
        return self.inner.effort()

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(self.of_row[p], self.of_row[q])

    def twins(self, rows: Rows) -> Rows:
        _, first, which = np.unique(self.of_row[rows], return_index=True, return_inverse=True)
        return first[which]

    def take(self, rows: Rows) -> "Spread":
        return Spread(self.inner, self.of_row[rows])


@kernel
def _count_common(indptr: Array, members: Array, p: Rows, q: Rows) -> Rows:
    """The list of `p[i]` is marked, and stays so while `p` repeats."""
    common, marked = np.empty(len(p), np.intp), np.zeros(len(indptr), np.uint8)
    for i in range(len(p)):
        if i == 0 or p[i] != p[i - 1]:
            for row, mark in (p[max(i - 1, 0)], 0), (p[i], 1):
                for member in members[indptr[row] : indptr[row + 1]]:
                    marked[np.uintp(member)] = mark
        total = 0
        for member in members[indptr[q[i]] : indptr[q[i] + 1]]:
            total += marked[np.uintp(member)]
        common[i] = total
    return common
