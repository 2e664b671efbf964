"""Filter and verify, the plan that all string indexes follow.

A filter proposes candidate pairs, among which are all pairs of neighbours. A kernel then counts the
edits of each (see `verify`), and rapidfuzz decides the pairs that the kernel cannot.

To add an index, subclass `Filter` for its cost and `FilterSearch` for its candidates, and list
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
from gdbscan.domains.strings.measuring import SECONDS_PER_CALL
from gdbscan.domains.strings.packed import pack_by_length
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import STEPS, P, Q, decide, drop_joined, verify
from gdbscan.engine.union_find import CachedLabels
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

MAX_WORK = 1 << 24
"""A kernel returns after about this many steps of its loops, so that Ctrl-C is heard."""

_PACK_A_STRING = 10 * rates.RANDOM_ACCESS  # In seconds.
_LIST_A_PAIR = rates.PAIR / 2  # Seconds for each of a pair's two directions.
_LEAST_CAPACITY = 1000  # Even on few strings, a kernel may propose so many pairs at a time.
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
        if strings is None or not strings.scorer.is_edit_distance:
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
        kept = np.flatnonzero(space.emptied < 0)  # It has -1 for each ordinary string.
        if not len(kept):
            return BruteSearch(space)
        return _WithoutEmptied(space, kept, self.search(space.take(kept), need, run))

    @abstractmethod
    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        """Build the filter, for a space with no emptied strings."""


class FilterQuery(NamedTuple):
    """What a filter is asked. It answers the queries in order, and may stop after any of them."""

    queries: Rows
    """The ids of the strings whose neighbours are wanted."""
    later_only: bool
    """Whether only neighbours with a higher id are wanted, so that each pair is found once."""
    components: Array
    """A label for each id. Strings with equal labels are joined already, and need no test."""
    capacity: int
    """The filter must stop once it has written this many results."""


class _Components(NamedTuple):
    """The component of each id, as all threads share it during one pass of the engine."""

    joined: Joined | None
    """The pass's function from rows to their clusters so far. With None, no pair is skipped."""
    labels: CachedLabels[Array]


class FilterSearch(Search):
    """Verifies the candidates that a subclass proposes, and gives them as balls or pairs."""

    threads = True  # Several threads may search at once.
    space: StringSpace

    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space)
        self.text = pack_by_length(space.encoded, run)
        self.bounds = bounds_in(space, need.eps)
        self._components: _Components | None = None  # Those of the latest pass.

    @abstractmethod
    def propose(self, request: FilterQuery, pairs: Array) -> tuple[int, int]:
        """Write the ids of each query and each of its candidates, once, to a row of `pairs`.

        Returns how many queries were answered, and how many rows were written.
        """

    def count_steps(self, pairs: Array, components: Array) -> tuple[Array, int]:
        """The candidates that pass `verify`, with their steps, and how many it has compared."""
        apart = drop_joined(pairs, components)
        return verify(pairs[:apart], self.text, self.bounds), apart

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for answered, pairs in self._search(self._id_of_row[rows], eps, None):
            itself = self.text.rows[answered]
            yield Pairs.concatenate([Pairs(itself, itself, np.zeros(len(itself))), pairs])

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """Each pair once. The `positions`, whose meaning is up to the search, are ids."""
        return (pairs for _, pairs in self._search(positions, eps, joined))

    @functools.cached_property
    def _id_of_row(self) -> Rows:
        return ranks(self.text.rows)

    def _search(
        self, queries: Rows, eps: float, joined: Joined | None
    ) -> Iterator[tuple[Rows, Pairs]]:
        """Yield the ids of some queries at a time, and their pairs.

        Without `joined`, those are whole balls. With it, they are the neighbours of higher id,
        except some that are in the query's cluster already.
        """
        space, row_of_id = self.space, self.text.rows
        components = self._components_under(joined)
        work_per_distance = max(2, space.cost / rates.RANDOM_ACCESS)
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined.
        capacity = min(BLOCK // 4, max(self.n, _LEAST_CAPACITY))
        capacity = int(min(capacity, SECONDS_PER_CALL / space.cost + 1))
        while len(queries):
            request = FilterQuery(queries, joined is not None, components.get(), capacity)
            # The query that uses up the capacity may add every string.
            candidates = np.empty((capacity + self.n + 1, 3), np.int32)
            done, count = self.propose(request, candidates)
            found, compared = self.count_steps(candidates[:count], request.components)
            space.calls.value += compared
            components.charge(compared * work_per_distance)
            p, q = row_of_id.take(found[:, P]), row_of_id.take(found[:, Q])
            yield queries[:done], decide(space, p, q, found[:, STEPS], eps, joined)
            queries = queries[done:]

    def _components_under(self, joined: Joined | None) -> CachedLabels[Array]:
        """The labels of this pass, which its first call makes."""
        components = self._components
        if components is None or components.joined != joined:
            rows = self.text.rows
            look_up = None if joined is None else lambda: joined(rows).astype(np.int32)
            singletons = np.arange(self.n, dtype=np.int32)
            labels = CachedLabels(singletons, look_up, cost=_WORK_PER_LABEL * self.n)
            components = self._components = _Components(joined, labels)
        return components.labels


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


def strings_in(space: Space) -> StringSpace:
    """The strings of a space that a filter has not refused."""
    strings = space.view(StringSpace)
    assert strings is not None
    return strings


def bounds_in(space: StringSpace, eps: float) -> Bounds:
    """The bounds of this radius for all lengths that the space has."""
    return bounds_for(space.scorer, eps, max(len(space.encoded.histogram) - 1, 0))
