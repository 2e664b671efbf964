"""The cleaning, the metric and the radius for a list of strings.

Invariant: the sample is drawn from the values in their own order, so no order of rows changes it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from gdbscan import api, text
from gdbscan.arrays import Floats, Rows, boxed, first_equal_in_all, sample
from gdbscan.data import Data
from gdbscan.deduplication.radius import PLAIN, Excess, across_sources, counts
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import bind_space
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_SAMPLED = 1500
_FEW = 60  # So few values are seldom alike by chance, and too few to show how often.
_AMONG_FEW = 0.45  # Their radius takes in one typo in a word of six letters.
_REACHES = 0.6, 0.75, 0.9  # The sample's balls grow through these radii until they are full.
_ENOUGH = 16_000  # They are full with this many pairs.
_LARGE = 10_000  # Past this many values, fewer pairs must do, since wide balls are slow to search.
_TELLING = 12  # A smaller count of rows or pairs shows nothing.
_FIRMS = 0.05  # A list is one of firms if this share of its values has a legal form.
_REWORDED = 0.8  # Past this radius, two sources differ in more than spelling.
_CODE = re.compile(r"(?!.*[^\W\d]{4}).*\d")  # It has a digit, and no word of four letters.


class Approach(NamedTuple):
    """How to cluster."""

    ball: Ball
    split: bool = True
    """Whether chains are then cut."""


def choose(values: list[Any], groups: Rows | None, sources: Rows | None, run: Run) -> Approach:
    """How to find the duplicates of these strings, within their groups and across their sources."""
    spellings = sorted({value for value in values if isinstance(value, str)})
    shown = [spellings[at] for at in sample(len(spellings), _SAMPLED)]
    are_firms = _share(shown, lambda name: text.without_legal_forms(name) != text.clean(name))
    key = text.without_legal_forms if are_firms >= _FIRMS else text.clean
    # Codes that differ in one character are not the same, however long they are.
    if _share(shown, _CODE.match) > 0.5 and sources is None:
        return Approach(Ball(0.0, "names", key=key))
    cleaned = dict(zip(spellings, map(key, spellings), strict=True))
    strings = [cleaned[value] if isinstance(value, str) else "" for value in values]
    near = _Surroundings(strings, groups, sources, run)
    if near.n <= _FEW:
        # Among so few, a typo's q-grams weigh much more than those that two spellings share.
        return Approach(Ball(_AMONG_FEW, api.metric("names", q=2), key=key))

    excess = near.excess()
    if sources is not None:
        radius = max(near.across_sources(), excess.for_groups())
        # Lists that word their names so differently also write their numbers differently.
        metric = api.metric("names", numbers=False) if radius > _REWORDED else "names"
        return Approach(Ball(radius, metric, key=key))
    if near.are_inflections():
        return Approach(Ball(0.0, "names", key=key))
    # Where a few things are named very often and in many ways, rare spellings bridge the common
    # ones. An average over rows would hear only the common ones.
    if sum(map(bool, strings)) >= 4 * near.n and excess.duplicates >= 2 * excess.values:
        return Approach(Ball(excess.for_chains(), "names", key=key), split=False)
    return Approach(Ball(excess.for_groups(), "names", key=key))


def _share(strings: list[str], test: Callable[[str], Any]) -> float:
    return sum(bool(test(string)) for string in strings) / max(len(strings), 1)


class _Surroundings:
    """A sample of the distinct values, each with the others of its group that are within `reach`.

    With sources, a value that several of them have counts once for each.
    """

    def __init__(
        self, strings: list[str], groups: Rows | None, sources: Rows | None, run: Run
    ) -> None:
        self.strings = strings
        self._has_sources = sources is not None
        space = bind_space("names", Data(strings), run)
        every = np.arange(len(strings))
        groups = np.zeros_like(every) if groups is None else groups
        sources = np.zeros_like(every) if sources is None else sources
        first = first_equal_in_all([np.asarray(space.twins(every)), groups, sources])
        rows = np.flatnonzero((first == every) & (boxed(strings) != ""))
        self.n = len(rows)
        if self.n <= _FEW:
            return
        distinct, value = np.unique(np.asarray(space.twins(rows)), return_inverse=True)
        ranks = space.rank(rows[distinct])[value]
        rows = rows[np.lexsort((groups[rows], sources[rows], ranks))]
        self._rows, self._groups, self._sources = rows, groups[rows], sources[rows]
        self._asked = np.sort(sample(self.n, _SAMPLED))
        space = space.take(rows)
        for self._reach in _REACHES:
            self._pairs, is_full = self._search(space, run)
            if is_full:
                break

    def excess(self) -> Excess:
        """The pairs of values that may be duplicates, by distance."""
        p, q, distance = self._pairs
        may_match = (self._sources[p] != self._sources[q]) | (not self._has_sources)
        # A pair of two sampled values has been found from both ends.
        repeats = 1 + len(self._asked) / self.n
        pairs = counts(np.asarray(distance)[may_match], self._reach) / repeats
        return Excess.of(pairs, 2 * len(self._asked) / repeats)

    def across_sources(self) -> float:
        """The radius that the sources show, or 0."""
        keys = list(zip(self._groups.tolist(), self._sources.tolist(), strict=True))
        sizes = Counter(keys)
        own = np.array([sizes[keys[row]] for row in self._asked.tolist()])
        others = np.bincount(self._groups)[self._groups[self._asked]] - own
        if own.mean() < _TELLING:
            return 0.0  # Such short lists do not show what is alike by chance.
        is_own = self._sources[self._pairs.p] == self._sources[self._pairs.q]
        ratio = float(np.mean(others / own))
        return across_sources(self._nearest(~is_own), self._nearest(is_own), ratio, self._reach)

    def are_inflections(self) -> bool:
        """Whether these are single words, and the near ones differ in endings, as typos do not."""
        words = boxed(self.strings)[self._rows]
        p, q, _ = self._pairs.within(PLAIN)
        if len(p) < _TELLING or _share(words[self._asked].tolist(), lambda word: " " in word) > 0.5:
            return False
        pairs = zip(words[p], words[q], strict=True)
        at_end = sum(Prefix.similarity(a, b) >= min(len(a), len(b)) - 2 for a, b in pairs)
        return bool(at_end > 0.6 * len(p))

    def _nearest(self, keep: Any) -> Floats:
        pairs = self._pairs.where(keep)
        least = np.full(self.n, np.inf)
        np.minimum.at(least, pairs.p, np.asarray(pairs.distance))
        return least[self._asked]

    def _search(self, space: Space, run: Run) -> tuple[Pairs, bool]:
        """The sample's pairs, and whether its balls are full. They count rows of all groups."""
        need = Need(self._reach)
        choice = choose_index("auto", space, need, len(self._asked) / self.n)
        index = choice.build(space, need, run)

        def search(rows: Rows) -> Iterator[Pairs]:
            return index.within(rows, self._reach)

        blocks, size = [], 0
        for pairs in run.stream(search, self._asked, index.threads):
            size += pairs.size
            is_peer = self._groups[pairs.p] == self._groups[pairs.q]
            blocks.append(pairs.where(is_peer & (pairs.p != pairs.q)))
        is_full = size - len(self._asked) > _ENOUGH * min(1, _LARGE / self.n)
        return Pairs.concatenate(blocks), is_full
