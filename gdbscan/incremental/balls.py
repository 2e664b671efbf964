"""Finds the ball of each point for `Incremental`: in a cache, or else through the index.

A point's *ball* is the set of points within eps of it. The cache keeps the balls that have been
searched, as adjacency lists, while they fit the memory budget for pairs. A deletion then needs no
search and no distance. Deleted points stay in the balls, where they weigh nothing.

Invariant: a ball is either cached whole or unknown. So clearing the cache is always safe.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, batches, distinct
from gdbscan.data import Data
from gdbscan.growable import Columns
from gdbscan.incremental.journal import shallow
from gdbscan.indexes.growing import GrowingIndex
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

_UNKNOWN = -1  # The size of a ball that is not cached.
_END = -1  # The edge after the last of a list.
_MOST_EDGES = np.iinfo(np.int32).max
_FEW_BALLS = 8  # Up to this many balls are read as one block of pairs, whatever their sizes.
_SHORT_LIST = 64  # Python walks a list of up to this length in less time than a kernel's call.


class CachedBalls:
    """Range queries in a space that grows, with a row for each point."""

    def __init__(self, space: Space, ball: Ball) -> None:
        self.space = space
        self.eps = space.radius(ball.eps)
        self.cache = BallCache(space.n)
        self._index = GrowingIndex(space, Need(self.eps), ball.index)

    def extended(self, data: Data, run: Run) -> "CachedBalls":
        """A copy with a row for each of these objects. It shares the cache.

        Only the new rows may ask for their balls until `cache.link_back` has been called.
        """
        balls = shallow(self)
        balls.space = self.space.extended(data)
        balls._index = self._index.grown(balls.space, run)
        self.cache.extend(self.space.n, data.n)
        return balls

    def within(self, rows: Rows, run: Run) -> Iterator[Pairs]:
        """Each of these ascending rows `p`, paired once with each point `q` in its ball.

        A ball may come in several blocks.
        """
        is_cached = self.cache.has(rows)
        cached = np.count_nonzero(is_cached)
        if cached:
            yield from self.cache.balls(rows[is_cached])
        if cached < len(rows):
            unknown = rows[~is_cached]
            recording = _Recording(self.cache, unknown)
            for pairs in self._index.balls(unknown, run):
                recording.add(pairs)
                yield pairs
            recording.finish()

    def ball(self, row: int, run: Run) -> list[int]:
        """One row's neighbours, for a loop in Python."""
        if (ball := self.cache.ball(row)) is None:
            ball = Pairs.concatenate(self.within(np.array([row]), run)).q.tolist()
        return ball

    def prefetch(self, rows: Rows, run: Run) -> None:
        """Search at once for balls that would be asked for one by one."""
        unknown = rows[~self.cache.has(rows)]
        if len(unknown):
            recording = _Recording(self.cache, distinct(unknown))
            for pairs in self._index.balls(recording.rows, run):
                recording.add(pairs)
            recording.finish()

    def for_engine(self, run: Run) -> Balls:
        """The same balls, as the engine takes them. They get an index of their own."""
        return Balls(self.space, self.eps, self._index.index, run)

    def stats(self) -> dict[str, Any]:
        choice = self._index.built_choice
        return {
            "index": choice.name if choice else None,
            "reason": choice.reason if choice else "none is built",
            "distance_calls": self.space.calls.value,
        }


class BallCache:
    """Adjacency lists. Each row has a linked list of edges, so that a ball can grow in place.

    A row has its `first` edge and its `size`. An edge has the neighbour at its `head`, its
    `distance`, and the `next` edge of the same row.
    """

    def __init__(self, n: int) -> None:
        no_edges = np.empty(0, np.int32)
        self.lists = Columns(first=np.empty(n, np.intp), size=np.full(n, _UNKNOWN))
        self._edges = Columns(next=no_edges, head=no_edges, distance=np.empty(0))

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A pickled cache is empty."""
        return BallCache, (self.lists.n,)

    def extend(self, kept: int, count: int) -> None:
        """Keep the first `kept` rows, and append `count` rows whose balls are unknown."""
        self.lists = self.lists.appended(count, after=kept, size=_UNKNOWN)

    def clear(self) -> None:
        self.lists.size[:] = _UNKNOWN
        self._edges = self._edges.appended(0, after=0)  # No edge is kept, but their buffers are.

    def has(self, rows: Rows) -> Mask:
        return np.asarray(self.lists.size[rows] != _UNKNOWN)

    def balls(self, rows: Rows) -> Iterator[Pairs]:
        """The balls of rows that it `has`."""
        lists, edges = self.lists, self._edges
        blocks = batches(lists.size[rows]) if len(rows) > _FEW_BALLS else [slice(None)]
        for batch in blocks:
            yield Pairs(
                *_walk(rows[batch], lists.first, lists.size, edges.next, edges.head, edges.distance)
            )

    def ball(self, row: int) -> list[int] | None:
        """One row's neighbours, or None if they are unknown."""
        # An array's `data` is a memoryview, which gives plain integers quickly.
        size = self.lists.size.data[row]
        if size == _UNKNOWN:
            return None
        if size > _SHORT_LIST:
            return next(self.balls(np.array([row]))).q.tolist()
        next_edge, heads = self._edges.next.data, self._edges.head.data
        edge = self.lists.first.data[row]
        ball = []
        while edge != _END:
            ball.append(heads[edge])
            edge = next_edge[edge]
        return ball

    def link_back(self, first_new: int) -> None:
        """Put the rows from `first_new` on into the cached balls of the earlier ones.

        Being neighbours is mutual, so the new rows' balls show which old balls they belong in.
        """
        new = np.arange(first_new, self.lists.n)
        if not self.has(new).all():  # Without the new balls, the old ones cannot be completed.
            self.clear()
            return
        for pairs in self.balls(new):
            is_cached_earlier = (pairs.q < first_new) & self.has(pairs.q)
            back = is_cached_earlier.nonzero()[0]
            if len(back) and not self.store(pairs.where(back).flipped()):
                return
            np.add.at(self.lists.size, pairs.q[back], 1)

    def store(self, pairs: Pairs) -> bool:
        """Add each pair to the list of its `p`. If they do not fit, clear all and return False."""
        used = self._edges.n
        if used + pairs.size > min(budget(self.lists.n), _MOST_EDGES):
            self.clear()
            return False
        heads = pairs.q.astype(np.int32)
        self._edges = self._edges.appended(pairs.size, head=heads, distance=pairs.distance)
        _push(np.ascontiguousarray(pairs.p), used, self.lists.first, self._edges.next)
        return True


class _Recording:
    """Puts the balls of these ascending, unknown rows into a cache, block by block, if they fit."""

    def __init__(self, cache: BallCache, rows: Rows) -> None:
        self.rows = rows
        self._cache = cache
        self._sizes = np.zeros(len(rows), np.intp)
        self._fits = True
        cache.lists.first[rows] = _END

    def add(self, pairs: Pairs) -> None:
        self._fits = self._fits and self._cache.store(pairs)
        if self._fits:
            np.add.at(self._sizes, self.rows.searchsorted(pairs.p), 1)

    def finish(self) -> None:
        """Only now are the balls whole, and so count as cached."""
        if self._fits:
            self._cache.lists.size[self.rows] = self._sizes


@tiered
def _push(rows: Rows, first_edge: int, first: Rows, next_edge: Array) -> None:
    """Put edge `first_edge + i` at the front of the list of `rows[i]`."""
    for i, row in enumerate(rows):
        next_edge[first_edge + i] = first[row]
        first[row] = first_edge + i


@tiered
def _walk(
    rows: Rows, first: Rows, sizes: Rows, next_edge: Array, heads: Array, distances: Floats
) -> tuple[Rows, Rows, Floats]:
    """The edges in these rows' lists, as the arrays of a `Pairs`.

    `first` and `sizes` are by row. `next_edge`, `heads` and `distances` are by edge.
    """
    count = 0
    for row in rows:
        count += sizes[row]
    p, q, distance = np.empty(count, np.intp), np.empty(count, np.intp), np.empty(count)
    for row in rows:
        edge = first[row]
        while edge != _END:
            count -= 1
            p[count] = row
            q[count] = heads[edge]
            distance[count] = distances[edge]
            edge = next_edge[edge]
    return p, q, distance
