"""Brute force: compare all pairs, a tile of rows by columns at a time. It serves every space.

A *tile* is a block of the distance matrix, which one call of `Space.within` works out. Spaces that
have `tiles` do that far quicker than pair by pair, through BLAS or rapidfuzz.

A search for the nearest has no radius to begin with. So it goes through the columns in random order
and in *stages* of growing size, and what each stage finds narrows the radius of the next.
"""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, sample
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run

LONGEST_CALL = 50 * rates.SETUP
"""Seconds for one call into a space. Its overhead is then nothing, and Ctrl-C is heard soon."""
TILE_HEIGHT = 256
"""The most rows in a tile."""

_STAGE_GROWTH = 8  # Each stage of `nearest` takes this many times more columns than all before.
_TYPICAL_STAGES = 3  # A cost estimate assumes so many.
_GROUP = 64  # This many rows with like radii share the largest of them.
_LONE_PAIR = 20  # A space that compares tiles takes this many times longer for a pair on its own.
_CHEAP_CALL = 3 * rates.PAIR  # Below this, the overhead of one row at a time would hold up threads.
_CHEAP_HEIGHT = 32  # So many rows then go together.


def tile_area(space: Space) -> int:
    """How many pairs to compare in one call."""
    return int(min(2 * BLOCK, LONGEST_CALL / space.cost + 1))


def lone_cost(space: Space) -> float:
    """Seconds to measure and list one pair, outside a tile."""
    return _LONE_PAIR * space.cost + rates.PAIR if space.tiles else space.cost


def measured(space: Space, p: Rows, q: Rows, run: Run, cutoff: float = np.inf) -> Floats:
    """`space.distances`, with threads and progress."""

    def chunk(some: Rows) -> Iterator[tuple[Rows, Floats]]:
        yield some, space.distances(p[some], q[some], cutoff)

    distance = np.empty(len(p))
    # `run.waiters` is set if there is an executor, whose workers share one long request best.
    threads = space.threads and not run.waiters
    for some, values in run.stream(chunk, np.arange(len(p)), threads):
        distance[some] = values
    return distance


def query_cost(space: Space, k: int) -> float:
    """Seconds to scan for one object's ball, or with `k` for its nearest."""
    listed = min(space.n, _TYPICAL_STAGES * _STAGE_GROWTH * k) if space.tiles else 0
    return space.n * _pair_cost(space, k) + listed * lone_cost(space)


def _pair_cost(space: Space, k: int) -> float:
    # Without tiles there are no stages, so a search for the nearest lists and sorts every pair.
    return space.cost + (rates.PAIR / 2 if k and not space.tiles else 0)


class Brute(Index):
    """The index "brute". It builds nothing, and needs no claim about the metric."""

    building = 0  # No share of `cost` goes into `build`.
    exhaustive = True  # It compares every pair, however small the radius.
    suits_any_radius = True  # A search that was built for a wide radius serves a narrow one.
    suits_trial = True  # Its time for a few rows predicts that of a whole run.

    def cost(self, space: Space, need: Need) -> float:
        stages = rates.SETUP / 2 if need.k and space.tiles else 0
        return stages + space.n**2 / 2 * _pair_cost(space, need.k)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return BruteSearch(space)


class BruteSearch(Search):
    """A scan. It saves time only by small radii, and by skipping rows that are linked already."""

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

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of all pairs within eps.

        `joined` maps rows to their clusters so far. A pair within one cluster may be skipped.
        """
        # Each row meets the later ones. In dense data the first few then make cores of the rest,
        # and link them, so that most other pairs are skipped.
        height = self._height
        for top in range(0, len(positions), height):
            rows = positions[top : top + height]
            components = joined(rows)
            if height > 1 and not self.space.tiles:
                # Each pair is costly, so those among `rows` are measured one way only.
                i, j = np.triu_indices(len(rows), 1)
                apart = components[i] != components[j]
                yield self.space.close(rows[i[apart]], rows[j[apart]], eps)
                later = self._all[rows[-1] + 1 :]
            else:
                later = self._all[rows[0] + 1 :]
            if (components == components[0]).all():
                later = later[joined(later) != components[0]]
            for pairs in self._tiles(rows, later, eps):
                pairs = pairs.where(pairs.p < pairs.q)
                yield pairs.where(joined(pairs.p) != joined(pairs.q)) if height > 1 else pairs

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        has_several_stages = self.n >= _STAGE_GROWTH**2 * k
        if not (self.space.tiles and has_several_stages):
            yield from super().nearest(rows, k, eps)
            return
        height = max(1, min(TILE_HEIGHT, 16 * self._area // self.n))
        for top in range(0, len(rows), height):
            yield self._nearest_in_stages(np.sort(rows[top : top + height]), k, eps)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees."""

        def search(chunk: Rows) -> Iterator[Pairs]:
            for some in np.array_split(chunk, len(chunk) // TILE_HEIGHT + 1):
                yield from self._edges_in_stages(some, forest)

        by_radius = np.lexsort((forest.components[rows], forest.radii(rows)))
        return run.stream(search, rows[by_radius], self.space.threads)

    def extended(self, space: Space) -> Search:
        return self.over(space)

    def _nearest_in_stages(self, rows: Rows, k: int, eps: float) -> Pairs:
        """Each stage searches more columns, as far as the k-th nearest among the earlier ones."""
        best = Pairs.concatenate([])
        radii = np.full(len(rows), eps)
        done = 0
        while done < self.n:
            others = self._shuffled[done : _STAGE_GROWTH * (done + k)]
            done += len(others)
            best = Pairs.concatenate([best, *self._within_radii(rows, others, radii)]).nearest(k)
            by_position = best._replace(p=rows.searchsorted(best.p))
            radii = np.minimum(eps, kth_distances([by_position], k, len(rows)))
        return best

    def _within_radii(self, rows: Rows, others: Rows, radii: Floats) -> Iterator[Pairs]:
        """The pairs within a radius for each of these ascending rows."""
        for group in np.array_split(np.argsort(radii), len(rows) // _GROUP + 1):
            for pairs in self._tiles(rows[group], others, radii[group].max()):
                yield pairs.within(radii[rows.searchsorted(pairs.p)])

    def _edges_in_stages(self, rows: Rows, forest: Forest) -> Iterator[Pairs]:
        """The first few columns bring the trees' bounds down, for a smaller radius in the rest."""
        trees = forest.components[rows]
        is_one_tree = (trees == trees[0]).all()
        done = 0
        while done < self.n:
            width = min(4 * done + TILE_HEIGHT, self._area // len(rows) + 1)
            others = self._shuffled[done : done + width]
            done += len(others)
            radius = forest.radii(rows).max()
            wanted = forest.core[others] <= radius  # No edge is lighter than its core distances.
            if is_one_tree:
                wanted &= forest.components[others] != trees[0]
            yield from map(forest.best_edges, self._tiles(rows, others[wanted], radius))

    @property
    def _height(self) -> int:
        """How many rows meet the later ones together. One alone skips the most joined pairs."""
        if self.space.tiles:
            return min(TILE_HEIGHT, int(self._area**0.5))
        is_cheap = self.space.threads and self.space.cost < _CHEAP_CALL and not is_small(self.n)
        return _CHEAP_HEIGHT if is_cheap else 1

    @functools.cached_property
    def _shuffled(self) -> Rows:
        """All rows in random order, so that the first few are a fair sample."""
        return sample(self.n, self.n)

    def _tiles(self, rows: Rows, others: Rows, eps: float) -> Iterator[Pairs]:
        width = max(1, self._area // len(rows))
        for left in range(0, len(others), width):
            yield self.space.within(rows, others[left : left + width], eps)
