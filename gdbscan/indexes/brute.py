"""All pairs, a tile at a time. Serves every space."""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Rows, sample
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_TILE_SECONDS = 0.05  # how long a thread may be deaf to Ctrl-C


def tile_area(space: Space) -> int:
    """How many pairs to compare in one call."""
    return int(min(2 * BLOCK, _TILE_SECONDS / space.cost + 1))


class Brute(Index):
    building = 0
    exhaustive = True

    def cost(self, space: Space, need: Need) -> float:
        return space.n**2 / 2 * space.cost

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return BruteSearch(space)


class BruteSearch(Search):
    threads = True
    exhaustive = True

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.finds_minimum_edges = space.tiles
        self._all = np.arange(space.n)
        self._area = tile_area(space)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        height = max(1, self._area // self.n)
        for top in range(0, len(rows), height):
            yield Pairs.concatenate(self._tiles(rows[top : top + height], self._all, eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        if not self.space.tiles or self.n < 64 * k:
            yield from super().nearest(rows, k, eps)
            return
        # Each stage searches eight times more rows, as far as the k-th nearest of the earlier ones.
        # Queries with like radii share a tile.
        height = max(1, min(256, 16 * self._area // self.n))
        for top in range(0, len(rows), height):
            some = np.sort(rows[top : top + height])
            best, radii, done = Pairs.concatenate([]), np.full(len(some), eps), 0
            while done < self.n:
                others, blocks = self._shuffled[done : 8 * done + 8 * k], [best]
                for group in np.array_split(np.argsort(radii), len(some) // 64 + 1):
                    for pairs in self._tiles(some[group], others, radii[group].max()):
                        blocks.append(pairs.within(radii[some.searchsorted(pairs.p)]))
                best, done = Pairs.concatenate(blocks).nearest(k), done + len(others)
                radii = np.minimum(
                    eps, kth_distances([best._replace(p=some.searchsorted(best.p))], k, len(some))
                )
            yield best

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        def search(rows: Rows) -> Iterator[Pairs]:
            for some in np.array_split(rows, len(rows) // 256 + 1):
                names, done = forest.components[some], 0
                while done < self.n:  # the first few others bring the bounds down for the rest
                    others = self._shuffled[
                        done : done + min(4 * done + 256, self._area // len(some) + 1)
                    ]
                    done, radius = done + len(others), forest.radii(some).max()
                    wanted = forest.core[others] <= radius
                    if (names == names[0]).all():
                        wanted &= forest.components[others] != names[0]
                    yield from map(forest.best_edges, self._tiles(some, others[wanted], radius))

        order = np.lexsort((forest.components[rows], forest.radii(rows)))
        return run.stream(search, rows[order], self.space.threads)

    def extended(self, space: Space) -> Search:
        return self.over(space)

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

    @functools.cached_property
    def _shuffled(self) -> Rows:
        return sample(self.n, self.n)

    def _tiles(self, rows: Rows, others: Rows, eps: float) -> Iterator[Pairs]:
        width = max(1, self._area // len(rows))
        for left in range(0, len(others), width):
            yield self.space.within(rows, others[left : left + width], eps)
