"""Timing a search on a few rows, to foretell how long it takes for all that will ask.

The rows lie in runs that are spread evenly, since an index may keep its rows sorted by how much
work they are. Every search of a trial gets the same runs.
"""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.runtime import policy, rates

# The middle of each eighth of the rows, in an order in which the first few are a fair sample too.
_PLACES = (np.array([3, 4, 1, 6, 2, 5, 0, 7]) + 0.5) / 8
_SHARE = 0.02  # Of the whole work, for each search.
_LONGEST = 100 * rates.SETUP  # A longer trial would tell no more.
_LOST = 2  # A search that is this many times behind after two runs gets no more of them.
_CROWDED = 100  # With so many pairs for each row, a run skips most of them as joined already.


class Trial:
    """The same few queries for each of several searches over n rows.

    `asking` is the share of rows that will ask, unless all pairs are wanted. `expected` is an
    estimate of the seconds that this will take.
    """

    def __init__(self, n: int, need: Need, asking: float | None, expected: float) -> None:
        self._need = need
        self._lists_pairs = asking is None and not need.k
        self._queries = n * (asking or 1)
        share = min(_SHARE, _LONGEST / max(expected, rates.SETUP))
        size = math.ceil(share * min(self._queries, n) / len(_PLACES))
        self._runs = [np.arange(size) + int(place * (n - size)) for place in _PLACES]

    def seconds(self, search: Search, to_beat: float = math.inf) -> float:
        """The time for all queries on one core, or infinity if a few rows cannot tell it."""
        clock = policy.current().clock
        self._count(search, self._runs[-1][:1])  # This loads kernels, and builds what is lazy.
        spent = seconds = 0.0
        rows = found = 0
        for number, run in enumerate(self._runs):
            started = clock()
            found += self._count(search, run)
            spent += clock() - started
            rows += len(run)
            seconds = spent * self._queries / rows
            if self._lists_pairs and found > _CROWDED * rows:
                return math.inf
            if number and seconds > _LOST * to_beat:
                break
        return seconds

    def _count(self, search: Search, rows: Rows) -> int:
        return sum(pairs.size for pairs in self._answer(search, rows))

    def _answer(self, search: Search, rows: Rows) -> Iterator[Pairs]:
        eps, k = self._need
        if self._lists_pairs:
            return search.pairs(rows, eps, _unjoined)
        return search.nearest(rows, k, eps) if k else search.within(rows, eps)


def _unjoined(rows: Rows) -> Rows:
    return rows
