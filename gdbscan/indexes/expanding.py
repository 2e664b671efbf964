"""Searches with no radius given, from indexes that need one.

Most rows are settled by a small ball, where a filter is quick. So the radius rises in steps, for
ever fewer rows, for as long as a step costs less than the search that it spares them.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Rows, sample
from gdbscan.indexes.brute import Brute
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_SAMPLE = 16
_SECONDS_A_PAIR = 1e-7  # to list a neighbour and sort it in

Probe = Callable[[Pairs], float]
"""From one row's widest ball, the radius that settles it."""


class ExpandingSearch:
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

    @property
    def shrinks(self) -> bool:
        """Whether the widest search narrows its own radii as it goes."""
        return not self.last.plan.exhaustive and self.widest.finds_minimum_edges

    @property
    def is_dense(self) -> bool:
        """Whether listing the widest balls costs about as much as comparing all pairs."""
        return 3 * self._listing > Brute().cost(self.space, self.need)

    @functools.cached_property
    def _listing(self) -> float:
        return choose_index(self._option, self.space, Need(self.need.eps)).cost

    @functools.cached_property
    def _narrowest(self) -> float:
        return choose_index(self._option, self.space, Need(0)).cost

    def step(
        self, rows: Rows, above: float, probe: Probe, lists: bool = False
    ) -> tuple[Search, float]:
        """The next search for these unsettled rows, and its radius, which is more than `above`.

        `lists` says that the widest search would be asked for whole balls.
        """
        space, share = self.space, len(rows) / self.space.n
        widest = self._listing if lists else self.last.cost
        direct = 2 * share * widest
        is_quick = direct < 0.02 + 10 * _SAMPLE * space.n * space.cost
        if is_quick or self.shrinks or 3 * self._narrowest >= widest:
            return self.widest, self.need.eps
        some = rows[sample(len(rows), _SAMPLE)]
        parts = np.array_split(np.arange(space.n), 1 + int(_SAMPLE * space.n * space.cost / 0.05))
        balls = Pairs.concatenate(space.within(some, part, self.need.eps) for part in parts)
        radii = np.array([probe(balls.where(balls.p == row)) for row in some])
        per_pair = len(rows) / len(some) * _SECONDS_A_PAIR
        direct += lists * balls.size * per_pair
        for eps in np.unique(np.quantile(radii, [0.3, 0.6, 0.9], method="lower")).tolist():
            if above < eps < self.need.eps:
                choice = choose_index(self._option, space, Need(eps), share)
                cost = choice.cost + balls.within(eps).size * per_pair
                if 1.5 * cost < direct * np.mean(radii <= eps):
                    del balls
                    return choice.build(space, Need(eps), self.run), eps
        return self.widest, self.need.eps

    def nearest(self, rows: Rows, k: int, ties: bool = True) -> Iterator[Pairs]:
        """`Search.nearest`, or `any_nearest` if not `ties`. Each row comes in one block."""

        def kth(ball: Pairs) -> float:
            return (
                np.partition(np.asarray(ball.distance), k - 1)[k - 1]
                if ball.size >= k
                else math.inf
            )

        eps = -math.inf
        while len(rows) and eps < self.need.eps:
            search, eps = self.step(rows, eps, kth)
            ask = functools.partial(search.nearest if ties else search.any_nearest, k=k, eps=eps)
            settled = np.zeros(self.space.n, bool)
            blocks = self.run.stream(ask, rows, search.threads and self.space.threads)
            for pairs in coalesced(blocks):  # on workers, each `confirm` waits for a round trip
                if eps < self.need.eps:
                    owners, which, sizes = np.unique(pairs.p, False, True, True)
                    settled[owners[sizes >= k]] = True
                    pairs = pairs.where(sizes[which] >= k)
                self.space.confirm(pairs, pairs.longest)
                yield pairs
            rows = rows[~settled[rows]]
            del search, ask  # before the next is built
