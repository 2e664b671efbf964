"""What the string indexes share: a filter proposes pairs, a kernel tests them, rapidfuzz decides
those that the kernel cannot.

In `pairs` each place looks ahead, to strings that are no longer than its own.
"""

import functools
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, ranks
from gdbscan.domains.strings.bounds import Bounds, bounds_for
from gdbscan.domains.strings.packed import pack
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import UNSURE, verify
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

STEPS = 1 << 24
"""A filter returns after about this many steps, so that Ctrl-C is heard."""


class Filter(Index):
    compiled = True
    skips_joined = False
    """Whether it passes over the neighbours that are in one cluster already."""

    def refusal(self, space: Space, need: Need) -> str | None:
        if not isinstance(space, StringSpace) or not space.scorer.edits:
            return "it needs strings under a built-in edit distance"
        return None

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, StringSpace)
        if space.n**2 / 2 * space.cost < rates.SETUP:
            return rates.SETUP  # all pairs take less; even the estimate would be a waste
        bounds = bounds_in(space, need.eps)
        seconds = 1e-7 * space.n + self.estimate(space, bounds)
        may_be_dense = bounds.limit[-1] > 1 and seconds > 0.02  # and a sample is worth its time
        if need.k or (may_be_dense and not self.skips_joined):
            seconds += 5e-8 * space.n**2 * space.share(need.eps)
        return seconds

    @abstractmethod
    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        """Seconds to build the filter and to propose all pairs."""

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, StringSpace)
        if space.emptied is None:
            return self.search(space, need, run)
        # To a filter, emptied strings would all look like each other's neighbours.
        kept = np.flatnonzero(space.emptied < 0)
        if not len(kept):
            return BruteSearch(space)
        return _WithoutEmptied(space, kept, self.search(space.take(kept), need, run))

    @abstractmethod
    def search(self, space: Space, need: Need, run: Run) -> Search:
        """`build`, for a space in which no string is emptied."""


class _WithoutEmptied(Search):
    """A search of the `kept` rows. Each other row is alone in its ball."""

    def __init__(self, space: Space, kept: Rows, inner: Search) -> None:
        super().__init__(space)
        self._kept, self._inner = kept, inner
        self.threads = inner.threads
        self._inner_rows = np.full(space.n, -1)
        self._inner_rows[kept] = np.arange(len(kept))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        inner_rows = self._inner_rows[rows]
        if len(asked := inner_rows[inner_rows >= 0]):
            for pairs in self._inner.within(asked, eps):
                yield pairs.renumbered(self._kept)
        if len(alone := rows[inner_rows < 0]):
            yield Pairs(alone, alone, np.zeros(len(alone)))

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        turns = turns[turns < self._inner.n]
        if not len(turns):
            return
        for pairs in self._inner.pairs(turns, eps, lambda rows: joined(self._kept[rows])):
            yield pairs.renumbered(self._kept)


class FilterSearch(Search):
    threads = True
    space: StringSpace

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space)
        self.text = pack(self.space.encoded, run)
        self.bounds = bounds_in(self.space, need.eps)
        self._own_names = np.arange(space.n, dtype=np.int32)

    @abstractmethod
    def find(self, places: Rows, ahead: bool, names: Array, room: int) -> tuple[int, Array, int]:
        """Search around `places`, other than among their own names, until `room` is used up.

        Returns how many were done, what `decided` takes, and how many pairs were measured.
        """

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for done, pairs in self._search(self._places[rows], eps, None):
            itself = self.text.rows[done]
            yield Pairs.concatenate([Pairs(itself, itself, np.zeros(len(done))), pairs])

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return (pairs for _, pairs in self._search(turns, eps, joined))

    @functools.cached_property
    def _places(self) -> Rows:
        return ranks(self.text.rows)

    def _search(
        self, places: Rows, eps: float, joined: Joined | None
    ) -> Iterator[tuple[Rows, Pairs]]:
        space, names, stale = self.space, self._own_names, 0.0
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined.
        room = int(min(BLOCK // 4, max(space.n, 1000), 0.05 / space.cost + 1))
        while len(places):
            if joined and stale > space.n:  # by now new names cost less than they save
                names, stale = joined(self.text.rows).astype(np.int32), 0
            done, found, measured = self.find(places, joined is not None, names, room)
            space.calls.value += measured
            stale += measured * max(2, space.cost / 1e-8)
            yield places[:done], decided(space, found, eps, joined)
            places = places[done:]


class ProposingSearch(FilterSearch):
    @abstractmethod
    def propose(
        self, places: Rows, ahead: bool, names: Array, ends: Rows, out: Array, room: int
    ) -> int:
        """Write other places to `out`, each once for each of `places`, until `room` is used up.

        Those for `places[i]` end at `ends[i]`. Returns how many of `places` were done.
        """

    def find(self, places: Rows, ahead: bool, names: Array, room: int) -> tuple[int, Array, int]:
        ends, proposed = np.empty(len(places), np.intp), np.empty(room + self.n + 1, np.int32)
        done = self.propose(places, ahead, names, ends, proposed, room)
        out = np.empty((3, ends[done - 1] + 1), np.intp)
        found, measured = verify(places, ends[:done], proposed, self.text, self.bounds, names, out)
        return done, out[:, :found], measured


def decided(space: StringSpace, found: Array, eps: float, joined: Joined | None) -> Pairs:
    """Those of the rows `found[0]` and `found[1]`, `found[2]` steps apart, that are within eps."""
    p, q, steps = found
    scorer, lengths = space.scorer, space.encoded.lengths
    distance = steps.astype(np.float64)
    if scorer.normalized:
        distance /= np.maximum(
            (np.add if scorer.by_both else np.maximum)(lengths[p], lengths[q]), 1
        )
    sure = (steps != UNSURE) & (steps <= (scorer.agrees if space.encoded.exact else -1))
    if not sure.all():
        unsure = np.flatnonzero(~sure)
        distance[unsure] = np.nan
        if joined:
            unsure = unsure[joined(p[unsure]) != joined(q[unsure])]
        distance[unsure] = space.distances(p[unsure], q[unsure], eps)
    return Pairs(p, q, distance).within(eps)


def bounds_in(space: StringSpace, eps: float) -> Bounds:
    return bounds_for(space.scorer, eps, max(len(space.encoded.histogram) - 1, 0))
