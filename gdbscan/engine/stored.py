"""Neighbourhoods that are written down, so that asking again costs no search."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from gdbscan.arrays import Groups, Rows, batches
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.runtime.policy import budget


class Stored(Neighborhoods):
    """The relation that holds for these pairs of distinct rows, each given once."""

    threads = True

    def __init__(self, n: int, pairs: Pairs) -> None:
        self.n = n
        self._pairs = pairs

    @classmethod
    def if_small(cls, n: int, blocks: Iterable[Pairs]) -> "Stored | None":
        """Store these pairs, unless they outgrow the budget."""
        buffer = PairBuffer(budget(n))
        return cls(n, buffer.concatenated()) if buffer.extend(blocks) else None

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        every, by_row = self._both_ways
        for batch in batches(by_row.sizes[rows]):
            yield every.where(by_row.members(rows[batch]))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        start = int(positions[0]) * self._pairs.size // self.n
        stop = (int(positions[-1]) + 1) * self._pairs.size // self.n
        yield self._pairs.where(slice(start, stop))

    @functools.cached_property
    def _both_ways(self) -> tuple[Pairs, Groups]:
        itself = Pairs(np.arange(self.n), np.arange(self.n), np.zeros(self.n))
        every = Pairs.concatenate([self._pairs, self._pairs.flipped(), itself])
        return every, Groups(every.p, self.n)
