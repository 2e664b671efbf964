"""Neighbourhoods that are written down, so that asking again costs no search."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from gdbscan.arrays import Groups, Rows, batches
from gdbscan.engine.pairs import Pairs, budget
from gdbscan.engine.protocols import Joined, Neighborhoods


class Stored(Neighborhoods):
    """The relation that holds for these pairs of distinct rows, each given once."""

    threads = True

    def __init__(self, n: int, pairs: Pairs) -> None:
        self.n, self._pairs = n, pairs

    @classmethod
    def if_small(cls, n: int, blocks: Iterable[Pairs]) -> "Stored | None":
        """Store these pairs, unless they outgrow the budget."""
        kept, room = [], budget(n)
        for pairs in blocks:
            kept.append(pairs)
            room -= pairs.size
            if room < 0:
                return None
        return cls(n, Pairs.concatenate(kept))

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        every, by_row = self._both_ways
        for batch in batches(by_row.sizes[rows]):
            yield every.where(by_row.members(rows[batch]))

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        size = self._pairs.size
        start, stop = (int(turn) * size // self.n for turn in (turns[0], turns[-1] + 1))
        yield self._pairs.where(slice(start, stop))

    @functools.cached_property
    def _both_ways(self) -> tuple[Pairs, Groups]:
        itself = Pairs(np.arange(self.n), np.arange(self.n), np.zeros(self.n))
        every = Pairs.concatenate([self._pairs, self._pairs.flipped(), itself])
        return every, Groups(every.p, self.n)
