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
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from gdbscan import api, text
from gdbscan.arrays import Array, Floats, Mask, Rows, boxed, first_equal_in_all, sample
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
    meaningful = list(itertools.filterfalse(is_placeholder, spellings))
    sampled = [meaningful[at] for at in sample(len(meaningful), _SAMPLED)]
    key = _cleaning(sampled, has_placeholders=len(meaningful) < len(spellings))
    # Codes that differ in one character are not the same, however long they are.
    if _share(sampled, _CODE.match) > 0.5 and sources is None:
        return Approach(Ball(0.0, "names", key=key))

    cleaned_of = dict(zip(spellings, map(key, spellings), strict=True))
    cleaned = [cleaned_of[value] if isinstance(value, str) else "" for value in values]
    distinct = _ListedValues.of(cleaned, groups, sources, run)
    if distinct.n <= _FEW:
        # Among so few, a typo's q-grams weigh much more than those that two spellings share.
        return Approach(Ball(_RADIUS_AMONG_FEW, api.metric("names", q=2), key=key))

    near = _SampledPairs(distinct, run)
    excess = near.excess(has_sources=sources is not None)
    if sources is not None:
        radius = max(near.radius_across_sources(), excess.for_groups())
        # Lists that word their names so differently also write their numbers differently.
        metric = api.metric("names", numbers=False) if radius > _REWORDED else "names"
        return Approach(Ball(radius, metric, key=key))
    if near.are_inflections():
        return Approach(Ball(0.0, "names", key=key))
    # Where a few things are named very often and in many ways, rare spellings bridge the common
    # ones. Cutting chains averages over rows, so it would ignore those bridges.
    are_repeated = sum(map(bool, cleaned)) >= _ROWS_PER_COMMON_VALUE * distinct.n
    if are_repeated and excess.duplicates >= _PAIRS_PER_COMMON_VALUE * excess.n_values:
        return Approach(Ball(excess.for_chains(), "names", key=key), split=False)
    return Approach(Ball(excess.for_groups(), "names", key=key))


def _cleaning(sampled: list[str], has_placeholders: bool) -> Callable[[Any], Any]:
    """The key that cleans a list, judged by a sample of it. A placeholder is such as "n/a"."""
    are_firms = _share(sampled, _has_legal_form) >= _SHARE_OF_FIRMS
    if has_placeholders:
        keeps_legal_forms = not are_firms
        return registry.lookup("key", "without_placeholders")(legal_forms=keeps_legal_forms)
    return text.without_legal_forms if are_firms else text.clean


def _has_legal_form(name: str) -> bool:
    return text.without_legal_forms(name) != text.clean(name)


def _share(strings: list[str], test: Callable[[str], Any]) -> float:
    return sum(bool(test(string)) for string in strings) / max(len(strings), 1)


class _ListedValues(NamedTuple):
    """An entry for each combination of a non-empty value, a source and a group, sorted so."""

    strings: Array
    groups: Rows
    sources: Rows
    space: Space
    """The metric "names" on the entries."""

    @classmethod
    def of(
        cls, strings: list[str], groups: Rows | None, sources: Rows | None, run: Run
    ) -> "_ListedValues":
        space = bind_space("names", Data(strings), run)
        texts = boxed(strings)
        every = np.arange(len(strings))
        groups = np.zeros_like(every) if groups is None else groups
        sources = np.zeros_like(every) if sources is None else sources
        first_alike = np.asarray(
            space.twins(every)
        )  # The first row that the metric takes as equal.
        is_first = first_equal_in_all([first_alike, groups, sources]) == every
        rows = np.flatnonzero(is_first & (texts != ""))
        rows = rows[np.lexsort((groups[rows], sources[rows], _value_ranks(space, rows)))]
        return cls(texts[rows], groups[rows], sources[rows], space.take(rows))

    @property
    def n(self) -> int:
        return len(self.strings)


def _value_ranks(space: Space, rows: Rows) -> Array:
    """The place of each row's value in an order that does not depend on the rows. Equals tie."""
    distinct, value_of_row = np.unique(np.asarray(space.twins(rows)), return_inverse=True)
    return space.rank(rows[distinct])[value_of_row]


class _SampledPairs:
    """A sample of the distinct values, each paired with the near values of its group."""

    def __init__(self, values: _ListedValues, run: Run) -> None:
        self._values = values
        self._sampled = np.sort(sample(values.n, _SAMPLED))
        enough = _ENOUGH_PAIRS * min(1, _LARGE / values.n)
        for radius in _SEARCH_RADII:
            self._radius = radius
            self._pairs, n_found = self._search(radius, run)
            if n_found > enough:
                break

    def excess(self, has_sources: bool) -> Excess:
        """The pairs that may be duplicates, by distance. Two values of one source are none."""
        pairs = self._pairs.where(~self._is_in_one_source()) if has_sources else self._pairs
        # A pair is found twice if its other end is sampled too, which has the chance sampled / n.
        times_found = 1 + len(self._sampled) / self._values.n
        counts = histogram(np.asarray(pairs.distance), self._radius) / times_found
        # With d pairs per value in the list, each value is an end of 2 * d. So the counts add up to
        # d * 2 * sampled / times_found, as if they were all pairs of a list of this many values.
        n_values = 2 * len(self._sampled) / times_found
        return Excess.of(counts, n_values)

    def radius_across_sources(self) -> float:
        """The radius that the sources show, or 0."""
        # For each sampled value, count the values of its group in its own source and in others.
        groups, sources = self._values.groups, self._values.sources
        keys = list(zip(groups.tolist(), sources.tolist(), strict=True))
        sizes = Counter(keys)
        n_own = np.array([sizes[keys[at]] for at in self._sampled.tolist()])
        n_others = np.bincount(groups)[groups[self._sampled]] - n_own
        if n_own.mean() < _LEAST_EVIDENCE:
            return 0.0  # Such short lists do not show what is alike by chance.
        is_own = self._is_in_one_source()
        ratio = float(np.mean(n_others / n_own))
        return across_sources(self._nearest(~is_own), self._nearest(is_own), ratio, self._radius)

    def are_inflections(self) -> bool:
        """Whether these are single words whose near pairs mostly differ in their endings.

        Such pairs are forms of a word, as "walked" and "walker" are, and not typos.
        """
        words = self._values.strings
        p, q, _ = self._pairs.within(TYPO_RADIUS)
        are_phrases = _share(words[self._sampled].tolist(), lambda word: " " in word) > 0.5
        if len(p) < _LEAST_EVIDENCE or are_phrases:
            return False
        pairs = zip(words[p], words[q], strict=True)
        at_end = sum(Prefix.similarity(a, b) >= min(len(a), len(b)) - _ENDING for a, b in pairs)
        return bool(at_end > _SHARE_OF_INFLECTIONS * len(p))

    def _is_in_one_source(self) -> Mask:
        sources = self._values.sources
        return np.asarray(sources[self._pairs.p] == sources[self._pairs.q])

    def _nearest(self, keep: Mask) -> Floats:
        """Each sampled value's least distance among the pairs to `keep`, or infinity."""
        pairs = self._pairs.where(keep)
        least = np.full(self._values.n, np.inf)
        np.minimum.at(least, pairs.p, np.asarray(pairs.distance))
        return least[self._sampled]

    def _search(self, radius: float, run: Run) -> tuple[Pairs, int]:
        """The sample's pairs within its groups, and the number of all its pairs."""
        space, groups = self._values.space, self._values.groups
        need = Need(radius)
        choice = choose_index("auto", space, need, len(self._sampled) / space.n)
        index = choice.build(space, need, run)
        blocks = []
        n_found = 0
        for pairs in run.stream(
            lambda rows: index.within(rows, radius), self._sampled, index.threads
        ):
            n_found += pairs.size
            in_one_group = groups[pairs.p] == groups[pairs.q]
            blocks.append(pairs.where(in_one_group & (pairs.p != pairs.q)))
        return Pairs.concatenate(blocks), n_found - len(self._sampled)  # Each has found itself too.
