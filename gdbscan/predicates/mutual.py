"""Neighbours that are each among the other's nearest: a radius that follows the local density."""

import functools
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.engine.stored import Stored
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.predicates.measures import MetricNeighborhood, MetricOption, bind_space
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


@dataclass(frozen=True)
class MutualNearest(MetricNeighborhood):
    """Each of two neighbours is among the `k` nearest others of the other, all ties included."""

    k: int
    metric: MetricOption = None
    _: KW_ONLY
    key: Key | None = None
    index: str | Index = "auto"

    def __post_init__(self) -> None:
        checks.whole("k", self.k)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        space = bind_space(self.metric, data.select(self.key), run)
        return _Mutual(ExpandingSearch(space, Need(math.inf, int(self.k) + 1), self.index, run))


class _Mutual(Neighborhoods):
    has_distances = True

    def __init__(self, searches: ExpandingSearch) -> None:
        self._searches, self.space, self._k = searches, searches.space, searches.need.k
        self.n = self.space.n

    @property
    def radii(self) -> Floats:
        """Each row's distance from the last of its nearest."""
        return self._found[0]

    def prepare(self) -> None:
        self.threads = self._found[1] is not None or (
            self.space.threads and self._searches.widest.threads
        )

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        radii, stored = self._found
        if stored:
            return stored.neighbors(rows)
        lists = self._searches.widest.nearest(rows, self._k, math.inf)
        return (pairs.within(radii[pairs.q]) for pairs in lists)

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        stored = self._found[1]
        return stored.pairs(turns, joined) if stored else super().pairs(turns, joined)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.distances(p, q) <= np.minimum(self.radii[p], self.radii[q])

    def distances(self, p: Rows, q: Rows) -> Floats:
        return np.fmin(self.space.distances(p, q), np.inf)

    @functools.cached_property
    def _found(self) -> tuple[Floats, Stored | None]:
        """Each row's k-th distance, and the mutual pairs unless ties make them too many."""
        kept, room = [], budget(self.n) + self.n * self._k

        def lists() -> Iterator[Pairs]:
            nonlocal room
            for pairs in self._searches.nearest(np.arange(self.n), self._k):
                room -= pairs.size
                if room >= 0:
                    kept.append(pairs.where(pairs.p < pairs.q))
                yield pairs

        radii = kth_distances(lists(), self._k, self.n)
        pairs = Pairs.concatenate(kept)
        return radii, Stored(self.n, pairs.within(radii[pairs.q])) if room >= 0 else None
