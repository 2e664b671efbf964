"""All pairs, a tile at a time. Serves every space."""

import copy
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Rows
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Joined
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.spaces.base import Space

_TILE_SECONDS = 0.05  # how long a thread may be deaf to Ctrl-C


class Brute(Index):
    def refusal(self, space: Space, need: Need) -> None:
        return None

    def cost(self, space: Space, need: Need) -> float:
        return space.n**2 / 2 * space.cost

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return BruteSearch(space)


class BruteSearch(Search):
    threads = True

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._all = np.arange(space.n)
        self._area = int(min(2 * BLOCK, _TILE_SECONDS / space.cost + 1))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        height = max(1, self._area // self.n)
        for top in range(0, len(rows), height):
            yield Pairs.concatenate(self._tiles(rows[top : top + height], self._all, eps))

    def extended(self, space: Space) -> Search:
        search = copy.copy(self)
        search.space = space
        return search

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        # Rows look ahead: in dense data the first few make cores of the rest, and join them.
        height = min(256, int(self._area**0.5)) if self.space.tiles else 1
        for top in range(0, len(turns), height):
            rows = turns[top : top + height]
            others = self._all[rows[0] + 1 :]
            own = joined(rows)
            if (own == own[0]).all():
                others = others[joined(others) != own[0]]
            for pairs in self._tiles(rows, others, eps):
                pairs = pairs.where(pairs.p < pairs.q)
                yield pairs.where(joined(pairs.p) != joined(pairs.q)) if height > 1 else pairs

    def _tiles(self, rows: Rows, others: Rows, eps: float) -> Iterator[Pairs]:
        width = max(1, self._area // len(rows))
        for left in range(0, len(others), width):
            yield self.space.within(rows, others[left : left + width], eps)
