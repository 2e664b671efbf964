"""Choosing the pivots of a table, one after another (Bustos, Navarro and Chávez 2003).

A pivot *rules out* a pair if their distances to it differ by more than the radius of a query. Its
*column* is its distance to each of the n rows, and so costs n calls of the metric. Pivots are added
while they rule out enough of a sample of the pairs to save more calls than that.
"""

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, sample, sample_pairs
from gdbscan.indexes.brute import measured
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import check_triangles, shell

_MOST_PIVOTS = 128
_TRIAL = 4  # Pivots are judged this many at a time, since one alone may be unlucky.
_CANDIDATES = 8  # Each pivot is the best of this many random rows.


def choose_pivots(space: Space, need: Need, run: Run) -> tuple[Rows, list[Floats]]:
    """The pivots and their columns."""
    n = space.n
    all_rows = np.arange(n)
    rng = np.random.default_rng(0)
    p, q = sample_pairs(n, min(16 * n, BLOCK))  # The sampled pairs that no pivot rules out yet.
    all_calls = n**2 if need.k else n**2 / 2
    calls_per_pair = all_calls / max(len(p), 1)
    pairs_left = [len(p)]  # After 0, 1, 2, ... pivots.
    pivots: list[int] = []
    columns: list[Floats] = []
    pivot_radii: list[float] = []
    radius = need.eps  # That of a typical query. From the first pivot on, it is their median.
    while count := _pivots_due(pairs_left, calls_per_pair, n):
        chosen = _best_of(space, rng.integers(n, size=(count, _CANDIDATES)), p, q, radius)
        found = measured(space, np.tile(all_rows, count), np.repeat(chosen, n), run)
        for pivot, column in zip(chosen.tolist(), found.reshape(count, -1), strict=True):
            if pivots:  # These triangles cost nothing, and are far more than a spot check has.
                check_triangles(space.show, pivots[-1], pivot, all_rows, columns[-1], column)
            pivots.append(pivot)
            columns.append(column)
            pivot_radii.append(_radius_as_query(column, need))
            radius = sorted(pivot_radii)[len(pivot_radii) // 2]
            left = np.flatnonzero(_may_be_near(column, p, q, radius))
            p, q = p[left], q[left]
            pairs_left.append(len(p))
    return np.array(pivots), columns


def _radius_as_query(column: Floats, need: Need) -> float:
    """How far the pivot of this column would have to search: to its k-th nearest, or to eps."""
    rank = min(need.k or len(column), len(column)) - 1
    return min(need.eps, float(np.partition(column, rank)[rank]))


def _may_be_near(column: Floats, p: Rows, q: Rows, radius: float) -> Mask:
    """Which pairs the pivot of this column does not rule out."""
    low, high = shell(column, radius)
    return (low[p] <= column[q]) & (column[q] <= high[p])


def _pivots_due(pairs_left: list[int], calls_per_pair: float, n: int) -> int:
    """How many more pivots to add before their savings are judged again. 0 means stop.

    `pairs_left[i]` is the number of sampled pairs that i pivots leave, each of which stands for
    `calls_per_pair` calls. Another pivot is added as long as the last `_TRIAL` together have saved
    what they cost. That often settles several in advance, which an executor's workers then measure
    in one trip.
    """
    n_pivots = len(pairs_left) - 1
    # The calls that the last `_TRIAL` pivots have saved, the last `_TRIAL - 1`, and so on. If fewer
    # of them repay a whole trial, the next pivots are earned even if they save nothing.
    saved_by_last = (np.array(pairs_left[-1 - _TRIAL :]) - pairs_left[-1]) * calls_per_pair
    earned = int((saved_by_last >= _TRIAL * n).sum())
    free = _TRIAL + 1 - n_pivots  # The first few need no savings.
    doubling = max(n_pivots, 1)
    room = min(_MOST_PIVOTS, n) - n_pivots
    return min(max(earned, free), doubling, room)


def _best_of(space: Space, candidates: Rows, p: Rows, q: Rows, radius: float) -> Rows:
    """From each row of `candidates`, the one that rules out the most of a sample of the pairs.

    The sample is sized so that it takes a quarter of the calls that the pivot's column will.
    """
    count, width = candidates.shape
    pairs_each = min(space.n // (8 * width), 256)
    some = sample(len(p), count * pairs_each)
    evenly_shared = len(some) // count * count
    some = some[:evenly_shared].reshape(count, 1, -1)
    # The axes are: the end of the pair, the pivot to choose, its candidate, and the pair.
    ends, pivots = np.broadcast_arrays(np.array([p[some], q[some]]), candidates[:, :, None])
    to_p, to_q = space.distances(ends.ravel(), pivots.ravel()).reshape(ends.shape)
    low, high = shell(to_p, radius)
    ruled_out = ((to_q < low) | (to_q > high)).sum(axis=2)
    return candidates[np.arange(count), ruled_out.argmax(axis=1)]
