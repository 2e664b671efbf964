"""Searches with no radius given, such as for the k nearest, from indexes that need one.

OPTICS and HDBSCAN use this. A row is *settled* at a radius if its ball holds what the caller seeks,
such as k neighbours. The *widest* search is that at the largest radius, which settles every row.

Most rows are settled by a small ball, where a filter is quick. So the radius grows in steps, for
ever fewer rows, for as long as a step costs less than the search that it spares them. The radii
to try are quantiles of those that would settle a sample of the rows.

Invariant: the last step is the search at the largest radius, so the steps change only the time.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Rows, sample
from gdbscan.indexes.brute import LONGEST_CALL, Brute
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

_SAMPLE = 16  # The rows whose widest balls are listed, to plan a step.
_QUANTILES = [0.3, 0.6, 0.9]  # The shares of the sample that a step might settle.
_PLANNING = 20 * rates.SETUP  # The fixed cost of estimating those steps.
_LEAST_SAMPLINGS = 10  # A job is planned only if it takes this many times as long as the sample.
_MARGIN = 1.5  # A step must seem this many times cheaper than what it spares.
_ABOUT_EQUAL = 3  # Estimates within this factor cannot be told apart.

Probe = Callable[[Pairs], float]
"""From one row's widest ball, the radius that settles it."""


class ExpandingSearch:
    """The searches of one space at growing radii, up to `need.eps`.

    `option` is what `index=` names. `widest_choice` is the index for the largest radius, which is
    chosen here unless the caller has one.
    """

    def __init__(
        self,
        space: Space,
        need: Need,
        option: str | Index,
        run: Run,
        widest_choice: Choice | None = None,
    ) -> None:
        self.space = space
        self.need = need
        self.run = run
        self.widest_choice = widest_choice or choose_index(option, space, need)
        self._option = option

    @functools.cached_property
    def widest(self) -> Search:
        """The search of `widest_choice`, which is built at its first use."""
        return self.widest_choice.build(self.space, self.need, self.run)

    @property
    def shrinks(self) -> bool:
        """Whether the widest search narrows its own radii as it goes, and so needs no steps.

        One that can find a row's lightest edge does so, unless it is a scan (`exhaustive`). Any
        other index is built to find out.
        """
        return not self.widest_choice.plan.exhaustive and self.widest.finds_minimum_edges

    @property
    def is_dense(self) -> bool:
        """Whether listing the widest balls costs about as much as comparing all pairs.

        `hierarchy/spanning.py` asks this and `shrinks`, to decide whether to list whole balls.
        """
        return _ABOUT_EQUAL * self._listing_cost > Brute().cost(self.space, Need(self.need.eps))

    def nearest(self, rows: Rows, k: int, ties: bool = True) -> Iterator[Pairs]:
        """Each row's k nearest, in one block. With `ties`, all that tie with the k-th come too."""
        eps = -math.inf
        while len(rows) and eps < self.need.eps:
            search, eps = self.step(rows, eps, functools.partial(_kth_distance, k=k))
            ask = functools.partial(search.nearest if ties else search.any_nearest, k=k, eps=eps)
            is_settled = np.zeros(self.space.n, bool)
            threads = search.threads and self.space.threads
            # `confirm` tests a user's metric for symmetry. On an executor each call of it waits for
            # a round trip, so small blocks are merged first.
            for pairs in coalesced(self.run.stream(ask, search.arranged(rows), threads)):
                if eps < self.need.eps:  # Rows with fewer than k neighbours ask again, further out.
                    pairs = _full_lists(pairs, k)
                    is_settled[pairs.p] = True
                self.space.confirm(pairs, pairs.longest)
                yield pairs
            rows = rows[~is_settled[rows]]
            del search, ask  # This index is freed before the next is built.

    def step(
        self, rows: Rows, above: float, probe: Probe, whole_balls: bool = False
    ) -> tuple[Search, float]:
        """The next search for these unsettled rows, and its radius, which is more than `above`.

        `probe` gives the radius that settles a row. A spanning forest passes `whole_balls` if it
        would ask the widest search for those, and not for the k nearest.
        """
        planned = self._plan_step(rows, above, probe, whole_balls)
        if planned is None:
            return self.widest, self.need.eps
        choice, eps = planned
        return choice.build(self.space, Need(eps), self.run), eps

    def _plan_step(
        self, rows: Rows, above: float, probe: Probe, whole_balls: bool
    ) -> tuple[Choice, float] | None:
        """The least radius at which a `step` pays, with its index. None if no radius does."""
        share = len(rows) / self.space.n
        widest_cost = self._listing_cost if whole_balls else self.widest_choice.cost
        direct_cost = 2 * share * widest_cost  # Balls hold each pair twice.
        is_short_job = direct_cost < _PLANNING + _LEAST_SAMPLINGS * self._sampling_cost
        if is_short_job or self.shrinks:
            return None
        radius_matters = _ABOUT_EQUAL * self._narrowest_cost < widest_cost
        if not radius_matters:
            return None

        sampled = rows[sample(len(rows), _SAMPLE)]
        balls = self._widest_balls(sampled)
        settling_radii = np.array([probe(balls.where(balls.p == row)) for row in sampled])
        seconds_per_sampled_pair = len(rows) / len(sampled) * rates.PAIR
        if whole_balls:
            direct_cost += balls.size * seconds_per_sampled_pair
        for eps in np.unique(np.quantile(settling_radii, _QUANTILES, method="lower")).tolist():
            if not above < eps < self.need.eps:
                continue
            choice = choose_index(self._option, self.space, Need(eps), share)
            # An index that prunes by the triangle inequality narrows its radii by itself, so a
            # step gains it little. It has lost at the largest radius already.
            if choice.plan.needs_triangle and not self.widest_choice.plan.needs_triangle:
                continue
            step_cost = choice.cost + balls.within(eps).size * seconds_per_sampled_pair
            spared_cost = direct_cost * np.mean(settling_radii <= eps)
            if _MARGIN * step_cost < spared_cost:
                return choice, eps
        return None

    def _widest_balls(self, sampled: Rows) -> Pairs:
        """The balls of a few rows at the largest radius, by a scan."""
        n_calls = 1 + int(self._sampling_cost / LONGEST_CALL)
        parts = np.array_split(np.arange(self.space.n), n_calls)
        return Pairs.concatenate(self.space.within(sampled, part, self.need.eps) for part in parts)

    @property
    def _sampling_cost(self) -> float:
        """Seconds for `_widest_balls`."""
        return _SAMPLE * self.space.n * self.space.cost

    @functools.cached_property
    def _listing_cost(self) -> float:
        """Seconds to list all pairs within the largest radius."""
        return choose_index(self._option, self.space, Need(self.need.eps)).cost

    @functools.cached_property
    def _narrowest_cost(self) -> float:
        """Seconds to list all pairs at distance 0. No step costs less."""
        return choose_index(self._option, self.space, Need(0)).cost


def _full_lists(pairs: Pairs, k: int) -> Pairs:
    """The pairs of those rows `p` that have k or more."""
    _, owner, sizes = np.unique(pairs.p, return_inverse=True, return_counts=True)
    return pairs.where(sizes[owner] >= k)


def _kth_distance(ball: Pairs, k: int) -> float:
    if ball.size < k:
        return math.inf
    return float(np.partition(np.asarray(ball.distance), k - 1)[k - 1])
