"""The containers in which neighbours pass from an index to the engine.

A "row" is the number of an object. `Pairs` lists pairs of rows, and `Block` has the same grouped by
row, for a core test. Searches yield them in blocks of bounded size, which keeps memory linear.
`PairBuffer` keeps blocks for a second pass, as long as they fit.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Floats,
    Mask,
    Rows,
    distinct,
    offsets,
    pack,
    run_starts,
    shortest_first,
    unpack,
)

_BLOCK_OVERHEAD = 100  # A waiting block takes about as much memory as this many pairs.


class Pairs(NamedTuple):
    """Pairs of rows, as neighbours pass from an index to the engine.

    Attributes
    ----------
    p, q : ndarray of int
        Row `q[i]` is a neighbour of row `p[i]`.
    distance : ndarray of float64, optional
        The distance of each pair, if it is known.

    Examples
    --------
    >>> gd.Pairs.around(0, [0, 4, 7], [0.0, 2.5, 1.0]).within(1).q
    array([0, 7])
    """

    p: Rows
    q: Rows
    distance: Floats | None = None

    @classmethod
    def around(cls, row: int, neighbors: Any, distances: Any = None) -> "Pairs":
        """One row's neighbours."""
        q = np.asarray(neighbors, np.intp)
        distance = None if distances is None else np.asarray(distances, np.float64)
        return cls(np.full(len(q), row, np.intp), q, distance)

    @classmethod
    def concatenate(cls, blocks: Iterable["Pairs"]) -> "Pairs":
        """These blocks as one. It has distances only if they all do."""
        empty = cls.around(0, [], [])  # NumPy needs one block at least.
        p, q, distances = zip(empty, *blocks, strict=True)
        known = all(distance is not None for distance in distances)
        return cls(
            np.concatenate(p), np.concatenate(q), np.concatenate(distances) if known else None
        )

    @property
    def size(self) -> int:
        """The number of pairs."""
        return len(self.p)

    @property
    def longest(self) -> float:
        """The largest distance, or 0."""
        return float(np.max(np.asarray(self.distance), initial=0))

    def where(self, keep: Mask | Rows | slice) -> "Pairs":
        """The pairs that a mask, positions or a slice pick."""
        if isinstance(keep, np.ndarray) and keep.dtype == bool:
            keep = np.flatnonzero(keep)  # faster than three masks
        distance = None if self.distance is None else self.distance[keep]
        return Pairs(self.p[keep], self.q[keep], distance)

    def within(self, eps: float | Floats) -> "Pairs":
        """The pairs whose distance is at most eps, which may differ for each pair."""
        near = np.asarray(self.distance) <= eps
        return self if near.all() else self.where(near)

    def flipped(self) -> "Pairs":
        """The same pairs, with `p` and `q` exchanged."""
        return Pairs(self.q, self.p, self.distance)

    def renumbered(self, rows: Rows) -> "Pairs":
        """Pairs found among a subset of rows, in the numbers of the whole."""
        return Pairs(rows[self.p], rows[self.q], self.distance)

    def keys(self) -> Rows:
        """One integer for each pair, which sorts by p and then by q."""
        return pack(self.p, self.q)

    def nearest(self, k: int) -> "Pairs":
        """For each `p`, its k least distances and all that tie with them."""
        assert self.distance is not None
        order = shortest_first(self.p, self.distance)
        starts = run_starts(self.p[order])
        sizes = np.diff(starts, append=self.size)
        kth_pairs = order[starts + np.minimum(sizes, k) - 1]  # The last, if a row has fewer.
        kth = self.distance[kth_pairs]
        return self.where(order[self.distance[order] <= np.repeat(kth, sizes)])

    def by_row(self, distances: bool = False) -> "Block":
        """The same pairs in CSR form, and with their distances only if those are asked for."""
        if distances:
            p, q, distance = self.where(np.argsort(self.keys()))
        else:
            p, q = unpack(np.sort(self.keys()))
            distance = None
        starts = run_starts(p)
        return Block(p[starts], np.append(starts, len(p)), q).with_distances(distance)


class Block(NamedTuple):
    """Whole neighbourhoods in CSR form, as a core predicate gets them.

    Attributes
    ----------
    rows : ndarray of int
        The rows to test.
    indptr, neighbors : ndarray of int
        `rows[i]` has `neighbors[indptr[i] : indptr[i + 1]]`, in ascending order.
    distances : ndarray of float64, or None
        How far each of `neighbors` is from its row, for a test that `needs_distances`. It is no
        field of the tuple, which unpacks into the other three.

    Examples
    --------
    >>> block = gd.Pairs.around(3, [5, 3]).by_row()
    >>> block.rows, block.indptr, block.neighbors
    (array([3]), array([0, 2]), array([3, 5]))
    """

    rows: Rows
    indptr: Rows
    neighbors: Rows

    @property
    def distances(self) -> Floats | None:
        """The distance of each of `neighbors`, if the block has them."""
        return None

    def with_distances(self, distances: Floats | None) -> "Block":
        """The same neighbourhoods with these distances."""
        if distances is None:
            return Block(*self)
        block = _MeasuredBlock(*self)
        block.distances = distances
        return block

    def of_rows(self, keep: Mask) -> "Block":
        """The neighbourhoods of the rows that a mask picks."""
        if keep.all():
            return self
        sizes = np.diff(self.indptr)
        return self._picked(self.rows[keep], offsets(sizes[keep]), np.repeat(keep, sizes))

    def of_neighbors(self, keep: Mask) -> "Block":
        """The same rows, with only the entries of `neighbors` that a mask picks."""
        # Each list now starts at the number of kept entries that came before it.
        return self._picked(self.rows, offsets(keep)[self.indptr], keep)

    def _picked(self, rows: Rows, indptr: Rows, entries: Mask) -> "Block":
        distances = None if self.distances is None else self.distances[entries]
        return Block(rows, indptr, self.neighbors[entries]).with_distances(distances)


class _MeasuredBlock(Block):
    """Unlike a named tuple itself, a subclass can hold an attribute beside its fields."""

    distances: Floats | None = None


class PairBuffer:
    """Keeps blocks of pairs for as long as they fit. Past that, the caller searches again.

    Parameters
    ----------
    capacity : int
        The most pairs to keep, usually `budget(n)`.
    compact : callable, optional
        From the blocks to fewer pairs that serve as well. It is tried when they overflow.
    keep_partial : bool
        Whether the blocks that did fit stay after an overflow.
    """

    def __init__(
        self,
        capacity: int,
        compact: Callable[[list[Pairs]], list[Pairs]] | None = None,
        keep_partial: bool = False,
    ) -> None:
        self.blocks: list[Pairs] = []
        self.size = 0
        self.overflowed = False
        self._capacity = capacity
        self._compact = compact
        self._keep_partial = keep_partial

    def add(self, pairs: Pairs) -> bool:
        """Keep these pairs if they fit, and say whether they did. After an overflow, none do."""
        if self.overflowed:
            return False
        if self.size + pairs.size <= self._capacity:
            self.blocks.append(pairs)
            self.size += pairs.size
            return True
        if self._compact is not None:
            self.blocks = self._compact([*self.blocks, pairs])
            self.size = sum(block.size for block in self.blocks)
            # A buffer that stays nearly full would be compacted again at every block.
            if self.size <= 0.75 * self._capacity:
                return True
        self.overflowed = True
        if not self._keep_partial:
            self.blocks = []
            self.size = 0
        return False

    def extend(self, blocks: Iterable[Pairs]) -> bool:
        """Keep these blocks, and say whether all fit. It stops reading at an overflow."""
        return all(map(self.add, blocks))

    def concatenated(self) -> Pairs:
        return Pairs.concatenate(self.blocks)


def kth_distances(lists: Iterable[Pairs], k: int, n: int) -> Floats:
    """The k-th distance of each row below n, or infinity if it has too few neighbours.

    `lists` must hold each row's k nearest and their ties, and no farther ones.
    """
    sizes = np.zeros(n, np.intp)
    farthest = np.zeros(n)
    for pairs in lists:
        np.add.at(sizes, pairs.p, 1)
        np.maximum.at(farthest, pairs.p, np.asarray(pairs.distance))
    return np.where(sizes >= k, farthest, np.inf)


def distinct_pairs(pairs: Pairs) -> Pairs:
    """Each of these pairs once, in order and without its distance."""
    return Pairs(*unpack(distinct(pairs.keys())))


def coalesced(blocks: Iterable[Pairs]) -> Iterator[Pairs]:
    """Join small blocks, for steps that have a fixed cost for each."""
    waiting: list[Pairs] = []
    size = 0
    for pairs in blocks:
        waiting.append(pairs)
        size += pairs.size + _BLOCK_OVERHEAD
        if size >= BLOCK // 8:
            yield pairs if len(waiting) == 1 else Pairs.concatenate(waiting)
            waiting = []
            size = 0
    if waiting:
        yield Pairs.concatenate(waiting)
