"""Finds the k nearest neighbours of all objects, for SNN, LSDBC, COPAC and ERiC.

Equal objects have the same neighbours. So each distinct *value* is searched once, and weighs as
much as the rows that have it. "The k nearest" are then the smallest ball of weight k or more.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Groups, Rows, first_equal
from gdbscan.data import Data
from gdbscan.engine.additive import Additive
from gdbscan.engine.duplicates import Duplicates
from gdbscan.indexes.core_distances import smallest_balls, sufficient_k
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_LARGE_BLOCK = 10_000  # A block of this many pairs is not worth copying to join it to others.


class DistinctValues:
    """The values of a space, in the order of their first rows.

    If the space cannot tell which rows are equal, the objects of `data` are compared instead.
    Without `data`, each row is then a value of its own.
    """

    def __init__(self, space: Space, data: Data | None = None) -> None:
        # For each row, the first row that equals it. This is None if the space cannot tell.
        first = space.twins(np.arange(space.n)) if space.n else None
        if first is None and data is not None:
            first = first_equal(data.hashables())
        duplicates = Duplicates.none(space.n) if first is None else Duplicates.of(first)
        self.n = len(duplicates.firsts)
        self.of_row = duplicates.sets
        """The value of each row."""
        self.groups = Groups(self.of_row)
        """The rows of each value."""
        self.counts = self.groups.sizes
        self.space = space if self.n == space.n else space.take(duplicates.firsts)
        """The space that has one row for each value."""


class NearestBalls:
    """Around each row, the smallest ball that weighs enough, or else all rows that it can reach.

    `enough` has the weight of each row, and the threshold that a ball's total must meet.
    """

    def __init__(self, space: Space, enough: Additive, index: str | Index, run: Run) -> None:
        self._space = space
        self._enough = enough
        self._is_unweighted = bool((enough.weights == 1).all())
        self.k = sufficient_k(enough)
        """How many nearest rows are searched for: the fewest that surely weigh enough."""
        if space.n:
            self._searches = ExpandingSearch(space, Need(math.inf, self.k), index, run)

    def __iter__(self) -> Iterator[Pairs]:
        """The balls of all rows, in blocks of pairs. No ball is split between two blocks."""
        if not self._space.n:
            return
        lists = self._searches.nearest(np.arange(self._space.n), self.k)
        for are_small, blocks in itertools.groupby(lists, lambda pairs: pairs.size < _LARGE_BLOCK):
            join = coalesced if are_small else iter
            yield from map(self._trimmed, join(blocks))

    def of(self, row: int) -> Rows:
        """The members of one row's ball."""
        lists = self._searches.widest.nearest(np.array([row]), self.k, math.inf)
        return self._trimmed(Pairs.concatenate(lists)).q

    def _trimmed(self, lists: Pairs) -> Pairs:
        """Cut lists of the k nearest where they first have enough weight."""
        return lists if self._is_unweighted else smallest_balls(lists, self._enough, self.k)


def check_enough_rows(k: int, needed: int, n: float) -> None:
    """Refuse a `k` that needs more than the n objects that there are, unless there are none."""
    if 0 < n < needed:
        raise ValueError(f"k={k} needs {needed} objects, but only {n:g} count here. Lower k.")
