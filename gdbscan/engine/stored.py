"""Neighbourhoods that are held in memory as a list of pairs, so that asking again costs no search.

The engine uses them for a core test that needs several passes, if all pairs fit its memory budget.
"""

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
        """One thread's share of the stored pairs. It skips none, whatever is `joined` already."""
        # A run of positions stands for the same fraction of the list as it is of the n rows.
        start = int(positions[0]) * self._pairs.size // self.n
        stop = (int(positions[-1]) + 1) * self._pairs.size // self.n
        yield self._pairs.where(slice(start, stop))

    @functools.cached_property
    def _both_ways(self) -> tuple[Pairs, Groups]:
        """Each pair in both directions and each row with itself, and their grouping by `p`."""
        itself = Pairs(np.arange(self.n), np.arange(self.n), np.zeros(self.n))
        every = Pairs.concatenate([self._pairs, self._pairs.flipped(), itself])
        return every, Groups(every.p, self.n)
