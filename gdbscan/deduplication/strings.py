"""What `dedupe` chooses for a list of strings: the cleaning, the metric and the radius.

`choose` looks at a sample of the values and their neighbours, and `radius` turns their distances
into a radius. A group is a value of the argument `by`, and only rows of one group are compared. A
source is a list with no duplicates of its own. A chain is a cluster whose ends are far apart, which
`Clustering.split` cuts. Radii are in the metric "names", which runs from 0 to 1. docs/dedupe.md
states the rules for users.

Invariant: the sample is drawn from the sorted values, so no order of rows changes it.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from gdbscan import api, text
from gdbscan.arrays import Floats, Mask, Rows, boxed, first_equal_in_all, sample
from gdbscan.checks import is_placeholder
from gdbscan.data import Data
from gdbscan.deduplication.radius import TYPO_RADIUS, Excess, across_sources, histogram
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import bind_space
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.registry import registry
from gdbscan.runtime.run import Run

_SAMPLED = 1500  # How many values have their neighbours searched.
_FEW = 60  # Up to this many values get a fixed radius, as they are too few to estimate one from.
_RADIUS_AMONG_FEW = 0.45  # It takes in one typo in a word of six letters.
_SEARCH_RADII = 0.6, 0.75, 0.9  # The sample is searched at each, until it has enough pairs.
_ENOUGH_PAIRS = 16_000
_LARGE = 10_000  # Past this many values, fewer pairs must do, since wide balls are slow to search.
_LEAST_EVIDENCE = 12  # A smaller count of rows or pairs shows nothing.
_SHARE_OF_FIRMS = 0.05  # A list is one of firms if this share of its values has a legal form.
_REWORDED = 0.8  # Past this radius, two sources differ in more than spelling.
_ENDING = 2  # Inflections of a word differ only in this many last letters of the shorter one.
_SHARE_OF_INFLECTIONS = 0.6  # Typos fall anywhere, so far fewer of them are in the ending.
# A list names a few things often and in many ways if each distinct value has this many rows, and
# this many duplicate pairs.
_ROWS_PER_COMMON_VALUE = 4
_PAIRS_PER_COMMON_VALUE = 2
_CODE = re.compile(r"(?!.*[^\W\d]{4}).*\d")  # It has a digit, and no word of four letters.


class Approach(NamedTuple):
    """How to cluster."""

    ball: Ball
    split: bool = True
    """Whether chains are then cut."""


def choose(values: list[Any], groups: Rows | None, sources: Rows | None, run: Run) -> Approach:
    """How to find the duplicates of these strings, within their groups and across their sources."""
    spellings = sorted({value for value in values if isinstance(value, str)})
    names = list(itertools.filterfalse(is_placeholder, spellings))
    some = [names[at] for at in sample(len(names), _SAMPLED)]
    are_firms = _share(some, _has_legal_form) >= _SHARE_OF_FIRMS
    key = text.without_legal_forms if are_firms else text.clean
    if len(names) < len(spellings):
        key = registry.lookup("key", "without_placeholders")(legal_forms=not are_firms)
    # Codes that differ in one character are not the same, however long they are.
    if _share(some, _CODE.match) > 0.5 and sources is None:
        return Approach(Ball(0.0, "names", key=key))
    cleaned = dict(zip(spellings, map(key, spellings), strict=True))
    strings = [cleaned[value] if isinstance(value, str) else "" for value in values]
    near = _SampledPairs(strings, groups, sources, run)
    if near.n <= _FEW:
        # Among so few, a typo's q-grams weigh much more than those that two spellings share.
        return Approach(Ball(_RADIUS_AMONG_FEW, api.metric("names", q=2), key=key))

    excess = near.excess()
    if sources is not None:
        radius = max(near.across_sources(), excess.for_groups())
        # Lists that word their names so differently also write their numbers differently.
        metric = api.metric("names", numbers=False) if radius > _REWORDED else "names"
        return Approach(Ball(radius, metric, key=key))
    if near.are_inflections():
        return Approach(Ball(0.0, "names", key=key))
    # Where a few things are named very often and in many ways, rare spellings bridge the common
    # ones. Cutting chains averages over rows, so it would ignore those bridges.
    are_repeated = sum(map(bool, strings)) >= _ROWS_PER_COMMON_VALUE * near.n
    if are_repeated and excess.duplicates >= _PAIRS_PER_COMMON_VALUE * excess.values:
        return Approach(Ball(excess.for_chains(), "names", key=key), split=False)
    return Approach(Ball(excess.for_groups(), "names", key=key))


def _has_legal_form(name: str) -> bool:
    return text.without_legal_forms(name) != text.clean(name)


def _share(strings: list[str], test: Callable[[str], Any]) -> float:
    return sum(bool(test(string)) for string in strings) / max(len(strings), 1)


class _SampledPairs:
    """A sample of the distinct values, each paired with the near values of its group.

    `n` is the number of distinct values. One that several groups or sources have counts once for
    each. With at most `_FEW` of them nothing is searched, and no method may be called.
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
        # `twins` gives the first row that the metric cannot tell from each. Keep one non-empty row
        # for each combination of value, group and source.
        first = first_equal_in_all([np.asarray(space.twins(every)), groups, sources])
        rows = np.flatnonzero((first == every) & (boxed(strings) != ""))
        self.n = len(rows)
        if self.n <= _FEW:
            return

        # Sort the rows by value, source and group. All else refers to positions in this order.
        distinct, value = np.unique(np.asarray(space.twins(rows)), return_inverse=True)
        ranks = space.rank(rows[distinct])[value]
        rows = rows[np.lexsort((groups[rows], sources[rows], ranks))]
        self._rows = rows
        self._groups = groups[rows]
        self._sources = sources[rows]
        self._sampled = np.sort(sample(self.n, _SAMPLED))
        space = space.take(rows)
        for radius in _SEARCH_RADII:
            self._radius = radius
            self._pairs, has_enough = self._search(space, run)
            if has_enough:
                break

    def excess(self) -> Excess:
        """The pairs of values that may be duplicates, by distance."""
        p, q, distance = self._pairs
        may_match = (self._sources[p] != self._sources[q]) | (not self._has_sources)
        # A pair is found twice if its other end is sampled too, which has the chance sampled / n.
        repeats = 1 + len(self._sampled) / self.n
        pairs = histogram(np.asarray(distance)[may_match], self._radius) / repeats
        # Each pair has two ends, so with this count of values the pairs per value are the list's.
        return Excess.of(pairs, 2 * len(self._sampled) / repeats)

    def across_sources(self) -> float:
        """The radius that the sources show, or 0."""
        # For each sampled value, count the values of its group in its own source and in others.
        keys = list(zip(self._groups.tolist(), self._sources.tolist(), strict=True))
        sizes = Counter(keys)
        own = np.array([sizes[keys[row]] for row in self._sampled.tolist()])
        others = np.bincount(self._groups)[self._groups[self._sampled]] - own
        if own.mean() < _LEAST_EVIDENCE:
            return 0.0  # Such short lists do not show what is alike by chance.
        is_own = self._sources[self._pairs.p] == self._sources[self._pairs.q]
        ratio = float(np.mean(others / own))
        return across_sources(self._nearest(~is_own), self._nearest(is_own), ratio, self._radius)

    def are_inflections(self) -> bool:
        """Whether these are single words whose near pairs mostly differ in their endings.

        Such pairs are forms of a word, as "walked" and "walker" are, and not typos.
        """
        words = boxed(self.strings)[self._rows]
        p, q, _ = self._pairs.within(TYPO_RADIUS)
        are_phrases = _share(words[self._sampled].tolist(), lambda word: " " in word) > 0.5
        if len(p) < _LEAST_EVIDENCE or are_phrases:
            return False
        pairs = zip(words[p], words[q], strict=True)
        at_end = sum(Prefix.similarity(a, b) >= min(len(a), len(b)) - _ENDING for a, b in pairs)
        return bool(at_end > _SHARE_OF_INFLECTIONS * len(p))

    def _nearest(self, keep: Mask) -> Floats:
        """Each sampled value's least distance among the pairs to `keep`, or infinity."""
        pairs = self._pairs.where(keep)
        least = np.full(self.n, np.inf)
        np.minimum.at(least, pairs.p, np.asarray(pairs.distance))
        return least[self._sampled]

    def _search(self, space: Space, run: Run) -> tuple[Pairs, bool]:
        """The sample's pairs, and whether they are enough. Pairs across groups count for that."""
        need = Need(self._radius)
        choice = choose_index("auto", space, need, len(self._sampled) / self.n)
        index = choice.build(space, need, run)

        def search(rows: Rows) -> Iterator[Pairs]:
            return index.within(rows, self._radius)

        blocks, size = [], 0
        for pairs in run.stream(search, self._sampled, index.threads):
            size += pairs.size
            in_one_group = self._groups[pairs.p] == self._groups[pairs.q]
            blocks.append(pairs.where(in_one_group & (pairs.p != pairs.q)))
        n_pairs = size - len(self._sampled)  # Each value has also found itself.
        return Pairs.concatenate(blocks), n_pairs > _ENOUGH_PAIRS * min(1, _LARGE / self.n)
