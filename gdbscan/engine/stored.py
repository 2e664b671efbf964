"""Neighbourhoods that are written down, so that asking again costs no search."""

from collections.abc import Iterable, Iterator

import numpy as np

from gdbscan.arrays import Groups, Rows, batches
from gdbscan.engine.pairs import Pairs, budget
from gdbscan.engine.protocols import Joined, Neighborhoods


class Stored(Neighborhoods):
    """The relation that holds for these pairs of distinct rows, each given once."""

    threads = True

    def __init__(self, n: int, pairs: Pairs) -> None:
        self.n, self._size = n, pairs.size
        itself = Pairs(np.arange(n), np.arange(n), np.zeros(n))
        self._all = Pairs.concatenate([pairs, pairs.flipped(), itself])
        self._by_row = Groups(self._all.p, n)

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
        for batch in batches(self._by_row.sizes[rows]):
            yield self._all.where(self._by_row.members(rows[batch]))

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        start, stop = (int(turn) * self._size // self.n for turn in (turns[0], turns[-1] + 1))
        yield self._all.where(slice(start, stop))
