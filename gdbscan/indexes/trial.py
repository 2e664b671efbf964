"""Timing a search on a few rows, to foretell how long it takes for all that will ask.

`choice.py` uses this to pick among indexes whose estimates are close. The sample is up to eight
*batches* of consecutive rows. They are spread evenly, since an index may keep its rows sorted by
how much work they are. Every search of a trial gets the same batches.
"""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.runtime import policy, rates

MANY_ROWS = 2000
"""Among so many rows, each batch of a trial is long enough to tell work from overhead."""

# The middle of each eighth of the rows, in an order in which the first few are a fair sample too.
_PLACES = (np.array([3, 4, 1, 6, 2, 5, 0, 7]) + 0.5) / 8
_SHARE = 0.02  # The trial of one search may take this share of the job's time.
_LONGEST = 100 * rates.SETUP  # A longer trial would tell no more.
_LEEWAY = 2  # After b batches, a search has lost if it takes 1 + _LEEWAY / b times the best time.
_NEGLIGIBLE = 15 * rates.SETUP  # No rival could save enough of this time.
_FEW_ROWS = 3  # In a batch of no more rows, the overhead of the call cannot be told from the work.
_DENSE_DEGREE = 100  # With so many pairs for each row, a run skips most of them as joined already.


class Trial:
    """The same few queries for each of several searches over n rows.

    `asking` is the share of rows that will ask, unless all pairs are wanted. `expected` is an
    estimate of the seconds that this will take on one core, and `workers` will share them.
    """

    def __init__(
        self, n: int, need: Need, asking: float | None, expected: float, workers: int
    ) -> None:
        self._need = need
        self._lists_pairs = asking is None and not need.k
        self._queries = n * (asking or 1)
        # The trial takes this share of the queries, and so about this share of the time. It runs
        # on one core, while the job's time is divided among the workers.
        share = min(_SHARE / workers, _LONGEST / max(expected, rates.SETUP))
        self._most_rows = share * min(self._queries, n)
        size = math.ceil(self._most_rows / len(_PLACES))
        # Batches are made large enough to tell work from overhead, if that takes little time.
        few_rows_seconds = _FEW_ROWS * expected / self._queries
        if n >= MANY_ROWS and few_rows_seconds < _LONGEST:
            size = max(size, _FEW_ROWS + 1)
        self._batches = [np.arange(size) + int(place * (n - size)) for place in _PLACES]

    def seconds(self, search: Search, to_beat: float = math.inf) -> float:
        """The predicted time for all queries on one core.

        The first search has no time `to_beat`. A rival stops early once it is clearly slower.
        Infinity means that a few rows cannot tell, in which case the first search stays.
        """
        is_first = to_beat == math.inf
        overhead = self._overhead(search)
        spent = predicted = 0.0
        n_rows = n_pairs = 0
        for n_batches, batch in enumerate(self._batches, 1):
            taken, found = self._timed(search, batch)
            # The overhead is taken off, but no less than one row's share of the time is left.
            spent += max(taken - overhead, taken / len(batch))
            n_rows += len(batch)
            n_pairs += found
            predicted = spent * self._queries / n_rows

            is_dense = self._lists_pairs and n_pairs > _DENSE_DEGREE * n_rows
            is_mostly_overhead = n_batches > 1 and spent < overhead * n_batches
            if is_dense or (is_first and is_mostly_overhead):
                return math.inf
            has_lost = predicted > to_beat * (1 + _LEEWAY / n_batches)
            knows_enough = n_batches > 1 and (predicted < _NEGLIGIBLE or n_rows >= self._most_rows)
            if has_lost or knows_enough:
                break
        return predicted

    def _overhead(self, search: Search) -> float:
        """The seconds of a call for one row. A whole run shares those among far more rows."""
        one_row = self._batches[0][:1]
        self._timed(search, one_row)  # This loads kernels, and builds what is lazy.
        if len(self._batches[0]) <= _FEW_ROWS:
            return 0.0
        seconds, _ = self._timed(search, one_row)
        return seconds

    def _timed(self, search: Search, rows: Rows) -> tuple[float, int]:
        """The seconds that these rows take, and how many pairs they find."""
        clock = policy.current().clock
        started = clock()
        found = sum(pairs.size for pairs in self._answer(search, rows))
        return clock() - started, found

    def _answer(self, search: Search, rows: Rows) -> Iterator[Pairs]:
        eps, k = self._need
        if self._lists_pairs:
            return search.pairs(rows, eps, _unjoined)
        # Ties can be nearly all rows, and a hierarchy does without them.
        return search.any_nearest(rows, k, eps) if k else search.within(rows, eps)


def _unjoined(rows: Rows) -> Rows:
    """The components before any link is made: each row is its own."""
    return rows
