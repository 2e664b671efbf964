"""Filter and verify, the plan that all string indexes follow.

A filter proposes candidate pairs, among which are all pairs of neighbours. A kernel then counts the
edits of each (see `verify`), and rapidfuzz decides the pairs that the kernel cannot.

To add an index, subclass `Filter` for its cost and `CandidateSearch` for its candidates, and list
it in `plugin`. Filters refer to a string by its *id*, which is its position in order of descending
length (see `packed`). The engine knows only rows, so `FilterSearch` translates between the two.
"""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, ranks
from gdbscan.domains.strings.bounds import Bounds, bounds_for
from gdbscan.domains.strings.packed import pack_by_length
from gdbscan.domains.strings.space import SECONDS_PER_CALL, StringSpace
from gdbscan.domains.strings.verify import STEPS, UNSURE, FilterQuery, P, Q, drop_joined, verify
from gdbscan.engine.union_find import CachedLabels
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing
from gdbscan.runtime.run import Run

MAX_WORK = 1 << 24
"""A kernel returns after about this many steps of its loops, so that Ctrl-C is heard."""
HASH_BITS = np.uint64(32)
"""The width of a hash."""

_PACK_A_STRING = 10 * rates.RANDOM_ACCESS  # In seconds.
_LIST_A_PAIR = rates.PAIR / 2  # Seconds for each of a pair's two directions.
_WORK_PER_LABEL = 8  # Components are looked up again after so many random accesses for each id.
_SHARE_ERROR = 1e-3  # A few pairs of the sample are neighbours by luck, even in sparse data.
_WORTH_A_SAMPLE = 20 * rates.SETUP  # Only a longer search repays measuring the density.


class Filter(Index):
    """An index for strings under an edit distance.

    Attributes
    ----------
    skips_joined : bool
        Whether it passes over neighbours that are in one cluster already, so that dense data
        costs it no more.
    """

    compiled = True  # It needs numba.
    extends = False  # A built filter cannot answer queries about new strings.
    suits_trial = True  # A few queries predict the time of a whole run, so "auto" may time them.
    skips_joined = False

    def refusal(self, space: Space, need: Need) -> str | None:
        strings = space.view(StringSpace)
        if strings is None or not strings.scorer.edit_factor:
            return "it needs strings under a built-in edit distance"
        return None

    def cost(self, space: Space, need: Need) -> float:
        space = strings_in(space)
        if space.n**2 / 2 * space.cost < rates.SETUP:
            return rates.SETUP  # All pairs take less, so even the estimate would be a waste.
        bounds = bounds_in(space, need.eps)
        seconds = _PACK_A_STRING * space.n + self.estimate(space, bounds)
        # Listing the neighbours takes time too, in proportion to their share of all pairs.
        may_be_dense = bounds.max_steps[-1] > 1 and seconds > _WORTH_A_SAMPLE
        if need.k or (may_be_dense and not self.skips_joined):
            seconds += _LIST_A_PAIR * space.n**2 * max(space.share(need.eps) - _SHARE_ERROR, 0)
        return seconds

    @abstractmethod
    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        """Seconds to build the filter and to propose all candidates."""

    def build(self, space: Space, need: Need, run: Run) -> Search:
        space = strings_in(space)
        if space.emptied is None:
            return self.search(space, need, run)
        # An emptied string is one that a key has cleaned down to nothing, and is near no other.
        # To a filter they would all look like each other's neighbours, so they are left out.
        kept = np.flatnonzero(space.emptied < 0)
        if not len(kept):
            return BruteSearch(space)
        return _WithoutEmptied(space, kept, self.search(space.take(kept), need, run))

    @abstractmethod
    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        """Build the filter, for a space with no emptied strings."""


class FoundPairs(NamedTuple):
    """What a filter has found for the first queries of a `FilterQuery`."""

    done: int
    """How many of the queries it has answered."""
    pairs: Array
    """A row for each pair: two ids, and their steps or `UNSURE` (see `verify`)."""
    measured: int
    """How many distances that took."""


class FilterSearch(Search):
    """Turns what `find` finds into balls and pairs."""

    threads = True  # Several threads may search at once.
    space: StringSpace

    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space)
        self.text = pack_by_length(space.encoded, run)
        self.bounds = bounds_in(space, need.eps)
        self._components: tuple[Joined | None, CachedLabels[Array]] | None = None

    @abstractmethod
    def find(self, request: FilterQuery) -> FoundPairs:
        """The pairs that may be neighbours, for one query or more."""

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for done, pairs in self._search(self._ids[rows], eps, None):
            itself = self.text.rows[done]
            yield Pairs.concatenate([Pairs(itself, itself, np.zeros(len(done))), pairs])

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return (pairs for _, pairs in self._search(positions, eps, joined))

    @functools.cached_property
    def _ids(self) -> Rows:
        return ranks(self.text.rows)

    def _search(
        self, queries: Rows, eps: float, joined: Joined | None
    ) -> Iterator[tuple[Rows, Pairs]]:
        """Yield the ids of some queries at a time, and their pairs.

        Without `joined`, those are whole balls. With it, they are the neighbours of higher id,
        except some that are in the query's cluster already.
        """
        space = self.space
        components = self._components_under(joined)
        work_per_distance = max(2, space.cost / rates.RANDOM_ACCESS)
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined.
        capacity = int(min(BLOCK // 4, max(space.n, 1000), SECONDS_PER_CALL / space.cost + 1))
        while len(queries):
            found = self.find(FilterQuery(queries, joined is not None, components.get(), capacity))
            space.calls.value += found.measured
            components.charge(found.measured * work_per_distance)
            p, q = self.text.rows.take(found.pairs[:, P]), self.text.rows.take(found.pairs[:, Q])
            yield queries[: found.done], decide(space, p, q, found.pairs[:, STEPS], eps, joined)
            queries = queries[found.done :]

    def _components_under(self, joined: Joined | None) -> CachedLabels[Array]:
        """The component of each id. All threads and chunks of one pass share these labels."""
        known = self._components
        if known is None or known[0] != joined:
            rows = self.text.rows
            look_up = None if joined is None else lambda: joined(rows).astype(np.int32)
            singletons = np.arange(self.n, dtype=np.int32)
            known = joined, CachedLabels(singletons, look_up, cost=_WORK_PER_LABEL * self.n)
            self._components = known
        return known[1]


class CandidateSearch(FilterSearch):
    """A filter that only proposes candidates, and leaves them to `verify`."""

    @abstractmethod
    def propose(self, request: FilterQuery, pairs: Array) -> tuple[int, int]:
        """Write the ids of each query and each of its candidates, once, to a row of `pairs`.

        Returns how many queries were answered, and how many rows were written.
        """

    def find(self, request: FilterQuery) -> FoundPairs:
        # The query that uses up the capacity may add every string.
        pairs = np.empty((request.capacity + self.n + 1, 3), np.int32)
        done, count = self.propose(request, pairs)
        count = drop_joined(pairs[:count], request.components)
        return FoundPairs(done, verify(pairs[:count], self.text, self.bounds), count)


class _WithoutEmptied(Search):
    """A search of the `kept` rows. Each other row is alone in its ball."""

    def __init__(self, space: Space, kept: Rows, inner: Search) -> None:
        super().__init__(space)
        self.threads = inner.threads
        self._kept = kept
        self._inner = inner
        self._inner_rows = np.full(space.n, -1)
        self._inner_rows[kept] = np.arange(len(kept))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        inner_rows = self._inner_rows[rows]
        asked = inner_rows[inner_rows >= 0]
        if len(asked):
            for pairs in self._inner.within(asked, eps):
                yield pairs.renumbered(self._kept)
        alone = rows[inner_rows < 0]
        if len(alone):
            yield Pairs(alone, alone, np.zeros(len(alone)))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        positions = positions[positions < self._inner.n]
        if not len(positions):
            return
        for pairs in self._inner.pairs(positions, eps, lambda rows: joined(self._kept[rows])):
            yield pairs.renumbered(self._kept)


def decide(
    space: StringSpace, p: Rows, q: Rows, steps: Array, eps: float, joined: Joined | None
) -> Pairs:
    """Those of these pairs of rows that are within eps. rapidfuzz measures the ones in doubt.

    `steps` has the edits that a kernel has counted for each pair, or `UNSURE`.
    """
    scorer, text = space.scorer, space.encoded
    distance = steps.astype(np.float64)
    if scorer.normalized:
        combine = np.add if scorer.divides_by_sum else np.maximum
        distance /= np.maximum(combine(text.lengths[p], text.lengths[q]), 1)
    exact_up_to = scorer.exact_up_to if text.exact else -1  # Shared bytes may hide edits.
    is_exact = (steps != UNSURE) & (steps <= exact_up_to)
    if not is_exact.all():
        in_doubt = np.flatnonzero(~is_exact)
        distance[in_doubt] = np.nan  # This drops the pairs that are joined already.
        if joined:
            in_doubt = in_doubt[joined(p[in_doubt]) != joined(q[in_doubt])]
        distance[in_doubt] = space.distances(p[in_doubt], q[in_doubt], eps)
    return Pairs(p, q, distance).within(eps)


def strings_in(space: Space) -> StringSpace:
    """The strings of a space that a filter has not refused."""
    strings = space.view(StringSpace)
    assert strings is not None
    return strings


def bounds_in(space: StringSpace, eps: float) -> Bounds:
    """The bounds of this radius for all lengths that the space has."""
    return bounds_for(space.scorer, eps, max(len(space.encoded.histogram) - 1, 0))


@borrowing
def hash_slot(hashed: np.uint32 | np.uint64, size: int) -> np.uint64:
    """Scale a hash to a slot of a table of this size, which is quicker than a remainder."""
    return np.uint64(hashed) * np.uint64(size) >> HASH_BITS
