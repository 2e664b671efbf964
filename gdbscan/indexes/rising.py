"""Searches with no radius given, from indexes that need one.

Most rows are settled by a small ball, where a filter is quick. So the radius rises in steps, for
ever fewer rows, for as long as a step costs less than the search that it spares them.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.engine.pairs import Pairs, kth_distances
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.choice import choose_index
from gdbscan.spaces.base import Space

_SAMPLE = 24
_BUILD = 0.2  # the share of an index's cost that does not fall with the number of queries

Probe = Callable[[Search, Rows], Floats]
"""For each of these rows, the radius that settles it."""


class Rising:
    """The searches of one space. `need.eps` is the largest radius."""

    def __init__(self, space: Space, need: Need, option: str | Index, run: Run) -> None:
        self.space, self.need, self.run, self._option = space, need, run, option
        self.last = choose_index(option, space, need)
        self._widest: Search | None = None

    @property
    def widest(self) -> Search:
        """The search for the largest radius."""
        if self._widest is None:
            self._widest = self.last.build(self.space, self.need, self.run)
        return self._widest

    def step(self, rows: Rows, above: float, probe: Probe) -> tuple[Search, float]:
        """The next search for these unsettled rows, and its radius, which is more than `above`."""
        space, share = self.space, len(rows) / self.space.n
        direct = 2 * share * self.last.cost
        if not space.tiles or direct < 0.02 + 20 * _SAMPLE * space.n * space.cost:
            return self.widest, self.need.eps
        radii = probe(BruteSearch(space), rows[sample(len(rows), _SAMPLE)])
        best, chosen = 0.0, None
        for eps in np.unique(np.quantile(radii, [0.1, 0.3, 0.6, 0.9], method="lower")).tolist():
            if above < eps < self.need.eps:
                choice = choose_index(self._option, space, Need(eps))
                worth = direct * np.mean(radii <= eps) / (choice.cost * (_BUILD + 2 * share))
                if worth > max(best, 1.5):
                    best, chosen = worth, (choice, eps)
        if chosen is None:
            return self.widest, self.need.eps
        return chosen[0].build(space, Need(chosen[1]), self.run), chosen[1]

    def nearest(self, rows: Rows, k: int) -> Iterator[Pairs]:
        """`Search.nearest` for these rows. Each comes in one block."""

        def kth(search: Search, some: Rows) -> Floats:
            return kth_distances(search.nearest(some, k, self.need.eps), k, self.space.n)[some]

        eps = -math.inf
        while len(rows) and eps < self.need.eps:
            search, eps = self.step(rows, eps, kth)
            settled = np.zeros(self.space.n, bool)
            for pairs in self.stream(search, _asking(search, k, eps), rows):
                if eps < self.need.eps:
                    owners, which, sizes = np.unique(pairs.p, False, True, True)
                    settled[owners[sizes >= k]] = True
                    pairs = pairs.where(sizes[which] >= k)
                yield pairs
            rows = rows[~settled[rows]]

    def stream(
        self, search: Search, ask: Callable[[Rows], Iterator[Pairs]], rows: Rows
    ) -> Iterator[Pairs]:
        """Run a search on threads, and test the pairs that it accepts for symmetry."""
        for pairs in self.run.stream(ask, rows, search.threads and self.space.threads):
            self.space.confirm(pairs, float(np.max(np.asarray(pairs.distance), initial=0)))
            yield pairs


def _asking(search: Search, k: int, eps: float) -> Callable[[Rows], Iterator[Pairs]]:
    return lambda rows: search.nearest(rows, k, eps)
