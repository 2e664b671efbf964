"""Collapsing duplicates: one row stands for all that are equal to it, and carries their weight.

Duplicates are rows that a neighbourhood cannot tell apart, as its method `twins` reports.
Invariant: they have the same neighbours, and so the same role and cluster.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from gdbscan.arrays import Groups, Mask, Rows, batches, sample
from gdbscan.pairs import Pairs
from gdbscan.protocols.cores import Answers, Cores

# A sample of sqrt(16 n) rows holds about 16 pairs of duplicates if the data holds n.
_SAMPLED_PAIRS = 16


class _Comparable(Protocol):
    """A `Space` or a `Neighborhoods`."""

    n: int

    def twins(self, rows: Rows) -> Rows | None: ...


class Duplicates(NamedTuple):
    """Rows grouped into sets of equal ones, in the order of their first rows."""

    firsts: Rows
    """The first row of each set."""
    sets: Rows
    """The set of each row."""

    @classmethod
    def of(cls, first: Rows) -> "Duplicates":
        """From the position of the first equal row for each row, as `twins` gives it."""
        is_first = first == np.arange(len(first))
        set_numbers = np.cumsum(is_first) - 1
        return cls(np.flatnonzero(is_first), set_numbers[first])

    @classmethod
    def none(cls, n: int) -> "Duplicates":
        """Each of n rows in a set of its own."""
        rows = np.arange(n)
        return cls(rows, rows)

    @classmethod
    def if_many(cls, objects: _Comparable) -> "Duplicates | None":
        """All sets of duplicates, or None if they are too few to repay the search for them.

        They repay it if a sample suggests that a row has one duplicate or more, on average.
        """
        first = objects.twins(sample(objects.n, math.isqrt(_SAMPLED_PAIRS * objects.n)))
        if first is None:
            return None
        sizes = np.bincount(first)
        # This counts each pair twice, so the test asks for half of `_SAMPLED_PAIRS` pairs.
        ordered_pairs = sizes @ (sizes - 1)
        if ordered_pairs < _SAMPLED_PAIRS:
            return None
        first = objects.twins(np.arange(objects.n))
        assert first is not None
        return cls.of(first)


def collapse(objects: _Comparable, core: Cores) -> tuple[Duplicates, Cores] | None:
    """The duplicates and the core test over their sets, if they are many and it can merge them."""
    duplicates = Duplicates.if_many(objects)
    if duplicates is None:
        return None
    merged = core.merged(duplicates.sets, len(duplicates.firsts))
    return None if merged is None else (duplicates, merged)


class CollapsedAnswers(Answers):
    """Answers for all rows, from the answers for the first row of each set.

    With `every_core`, a border object is shown each duplicate of a core, and not just the first.
    """

    def __init__(self, answers: Answers, duplicates: Duplicates, every_core: bool) -> None:
        self._answers = answers
        self._firsts, self._sets = duplicates
        self._every_core = every_core

    def cores(self) -> Mask:
        return self._answers.cores()[self._sets]

    def links(self, is_core: Mask) -> Rows:
        return self._answers.links(is_core[self._firsts])[self._sets]

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        return self._expanded(self._answers.borders(is_core[self._firsts]))

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        return self._expanded(self._answers.deciding_borders(is_core[self._firsts]))

    def _expanded(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Turn pairs of a border set `p` and a core set `q` into blocks of pairs of rows."""
        rows_by_set = Groups(self._sets)
        for pairs in blocks:
            pairs = self._with_core_rows(pairs, rows_by_set)
            pairs_by_set = Groups(pairs.p, len(rows_by_set))
            # Each row of a border set gets a copy of that set's pairs.
            borders = rows_by_set.members(np.flatnonzero(pairs_by_set.sizes))
            sizes = pairs_by_set.sizes[self._sets[borders]]
            for batch in batches(sizes):
                touching = pairs.where(pairs_by_set.members(self._sets[borders[batch]]))
                yield touching._replace(p=np.repeat(borders[batch], sizes[batch]))

    def _with_core_rows(self, pairs: Pairs, rows_by_set: Groups) -> Pairs:
        """Replace each set `q` by its first row, or by all of its rows if `every_core` is set."""
        if not self._every_core:
            return pairs._replace(q=self._firsts[pairs.q])
        repeated = pairs.where(np.repeat(np.arange(pairs.size), rows_by_set.sizes[pairs.q]))
        return repeated._replace(q=rows_by_set.members(pairs.q))
