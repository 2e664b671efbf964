"""The balls that have been searched, kept up to date while they fit the budget of pairs.

A removal then needs no search and no distance. Forgetting is never wrong.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, batches
from gdbscan.incremental.table import Table
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import budget

_UNKNOWN = _END = -1


class Graph:
    """A linked list of edges for each row. It has the row's whole ball unless that is unknown."""

    def __init__(self, n: int) -> None:
        edges = np.empty(0, np.int32)
        self._lists = Table(first=np.empty(n, np.intp), size=np.full(n, _UNKNOWN))
        self._edges = Table(next=edges, head=edges, distance=np.empty(0))

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Graph, (self._lists.n,)

    def extend(self, old: int, count: int) -> None:
        """Let this many new rows follow the first `old`."""
        self._lists = self._lists.appended(count, old, size=_UNKNOWN)

    def forget(self) -> None:
        self._lists.size[:] = _UNKNOWN
        self._edges = self._edges.appended(0, 0)

    def knows(self, rows: Rows) -> Array:
        return self._lists.size[rows] != _UNKNOWN

    def balls(self, rows: Rows) -> Iterator[Pairs]:
        """Of rows that it `knows`."""
        lists, edges = self._lists, self._edges
        for some in map(rows.__getitem__, batches(lists.size[rows])) if len(rows) > 8 else [rows]:
            yield Pairs(
                *_walk(some, lists.first, lists.size, edges.next, edges.head, edges.distance)
            )

    def ball(self, row: int) -> list[int] | None:
        """The same for a loop in Python, or None if it is unknown."""
        if (size := self._lists.size.data[row]) == _UNKNOWN:
            return None
        if size > 64:
            return next(self.balls(np.array([row]))).q.tolist()
        edge, after, heads = (
            self._lists.first.data[row],
            self._edges.next.data,
            self._edges.head.data,
        )
        ball = []
        while edge != _END:
            ball.append(heads[edge])
            edge = after[edge]
        return ball

    def learning(self, rows: Rows, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Pass on the balls of these unknown rows, and keep them if there is room."""
        lists, sizes, fits = self._lists, np.zeros(len(rows), np.intp), True
        lists.first[rows] = _END
        for pairs in blocks:
            if fits := fits and self._store(pairs):
                np.add.at(sizes, rows.searchsorted(pairs.p), 1)
            yield pairs
        if fits:
            lists.size[rows] = sizes

    def announce(self, old: int) -> None:
        """Put the rows from `old` on into the known balls of the earlier ones."""
        new = np.arange(old, self._lists.n)
        if not self.knows(new).all():
            return self.forget()
        for pairs in self.balls(new):
            told = ((pairs.q < old) & self.knows(pairs.q)).nonzero()[0]
            if len(told) and not self._store(pairs.where(told).flipped()):
                return None
            np.add.at(self._lists.size, pairs.q[told], 1)

    def _store(self, pairs: Pairs) -> bool:
        used = self._edges.n
        if used + pairs.size > min(budget(self._lists.n), 2**31 - 1):
            self.forget()
            return False
        heads = pairs.q.astype(np.int32)
        edges = self._edges = self._edges.appended(pairs.size, head=heads, distance=pairs.distance)
        _chain(np.ascontiguousarray(pairs.p), used, self._lists.first, edges.next)
        return True


@tiered
def _chain(tails: Rows, used: int, first: Rows, after: Array) -> None:
    for i, tail in enumerate(tails):
        after[used + i], first[tail] = first[tail], used + i


@tiered
def _walk(
    rows: Rows, first: Rows, sizes: Rows, after: Array, heads: Array, distances: Floats
) -> tuple[Rows, Rows, Floats]:
    count = 0
    for row in rows:
        count += sizes[row]
    p, q, distance = np.empty(count, np.intp), np.empty(count, np.intp), np.empty(count)
    for row in rows:
        edge = first[row]
        while edge != _END:
            count -= 1
            p[count], q[count], distance[count] = row, heads[edge], distances[edge]
            edge = after[edge]
    return p, q, distance
