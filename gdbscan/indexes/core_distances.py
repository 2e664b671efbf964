"""The core distance: the smallest radius at which a monotone core predicate holds.

It generalizes the distance to the k-th neighbour in OPTICS (Ankerst, Breunig, Kriegel and Sander
1999) to weights, and to any predicate that stays true as a ball grows. Each row's k nearest
neighbours are its *list*. The rows that their lists do not make cores ask again, with a larger k.

Invariant: a ball takes in all rows at one distance together, so ties never depend on order.
"""

import math
from collections.abc import Callable

import numpy as np

from gdbscan.arrays import LARGEST, Array, Floats, Rows, ranges, run_starts, shortest_first
from gdbscan.engine.additive import Additive
from gdbscan.engine.formulas import ungated
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.cores import Cores

Witness = Callable[[Pairs], None]
"""A function that is shown pairs as they are found."""

_FIRST_K = 8  # For a predicate that gives no hint of the size of a core's ball.
_GROWTH = 4  # Each round asks for this many times more neighbours.


def first_guess(core: Cores, n: int) -> int:
    """How many neighbours to ask for at first. It is enough for most rows."""
    if not isinstance(core, Additive) or not core.weights.any():
        return min(_FIRST_K, n)
    # A neighbour is assumed to weigh half the mean, or the least weight if that is more.
    enough = core.threshold / max(core.weights.min(), core.weights.mean() / 2)
    return min(max(math.ceil(enough), 1), n)


def sufficient_k(core: Additive) -> int:
    """The least k such that any k rows weigh enough, or else the number of rows."""
    reached = np.flatnonzero(np.cumsum(np.sort(core.weights)) >= core.threshold)
    return int(reached[0]) + 1 if len(reached) else len(core.weights)


def counts_to(core: Cores, k: int) -> bool:
    """Whether the core distance is simply that of the k-th neighbour."""
    if not isinstance(core, Additive) or np.ptp(core.weights):
        return False
    weight = int(core.weights[0])
    return (k - 1) * weight < core.threshold <= k * weight


def core_distances(
    searches: ExpandingSearch, core: Cores, witness: Witness, ties: bool, every_ball: bool = True
) -> Floats:
    """Each row's core distance. `witness` sees its ball of that radius, whole and once.

    A row that never becomes a core has infinity, and its ball is that of the largest radius. If
    `ties` is False, a ball may lack rows at its very edge. That is allowed only if `core` is a sum
    of weights. If `every_ball` is False, the rows that can be no cores at any radius do not search.
    """
    n, k = searches.space.n, searches.need.k
    may_be_core, _ = ungated(core, n)
    rows = np.arange(n) if every_ball else np.flatnonzero(may_be_core)
    if not counts_to(core, k):
        return _by_growing_lists(searches, rows, core, witness, ties)

    def witnessed(lists: Pairs) -> Pairs:
        lists = lists.within(LARGEST)
        witness(lists)
        return lists

    return kth_distances(map(witnessed, searches.nearest(rows, k, ties)), k, n)


def _by_growing_lists(
    searches: ExpandingSearch, rows: Rows, core: Cores, witness: Witness, ties: bool
) -> Floats:
    """`core_distances` of these rows, from lists of the k nearest for ever larger k."""
    n, k = searches.space.n, searches.need.k
    radii = np.full(n, np.inf)
    while len(rows):
        needs_more = np.zeros(n, bool)
        for lists in searches.nearest(rows, k, ties):
            lists = _sorted(lists.within(LARGEST))
            starts = run_starts(lists.p)
            owners = lists.p[starts]
            if isinstance(core, Additive):
                radii[owners] = weighted_radii(lists, core.weights, core.threshold)
            else:
                radii[owners] = _bisected_radii(lists, core)
            # A list that is short, or has every row, would not grow with k.
            sizes = np.diff(starts, append=lists.size)
            needs_more[owners] = (radii[owners] == np.inf) & (k <= sizes) & (sizes < n)
            is_in_ball = np.asarray(lists.distance) <= radii[lists.p]
            witness(lists.where(is_in_ball & ~needs_more[lists.p]))
        rows = np.flatnonzero(needs_more)
        k = min(_GROWTH * k, n)
    return radii


def smallest_balls(lists: Pairs, core: Additive, k: int) -> Pairs:
    """Cut each list of the k nearest down to the smallest ball that weighs enough, if one does."""
    # A list is that ball already if k is the threshold, and all of its rows weigh 1.
    may_be_too_long = np.full(len(core.weights), k != core.threshold)
    may_be_too_long[lists.p[core.weights[lists.q] != 1]] = True
    long = _sorted(lists.where(may_be_too_long[lists.p]))
    radii = np.full(len(core.weights), np.inf)
    radii[long.p[run_starts(long.p)]] = weighted_radii(long, core.weights, core.threshold)
    return lists.within(radii[lists.p])


def weighted_radii(lists: Pairs, weights: Array, threshold: float) -> Floats:
    """For each list, the distance at which its weights reach the threshold, or infinity.

    The pairs are sorted by `p`, and then by distance. `weights` has an entry for each row `q`.
    """
    if not lists.size:
        return np.empty(0)
    starts = run_starts(lists.p)
    weights = weights[lists.q]
    # One running sum serves all lists, and the sum before each list is then subtracted. That undoes
    # any overflow of integers, unless a list overflows by itself, after it has weighed enough.
    totals = np.cumsum(weights)
    totals -= np.repeat(totals[starts] - weights[starts], np.diff(starts, append=lists.size))
    reaching = np.where(totals >= threshold, np.asarray(lists.distance), np.inf)
    return np.minimum.reduceat(reaching, starts)


def _bisected_radii(lists: Pairs, core: Cores) -> Floats:
    """As `weighted_radii` for any monotone predicate, by a binary search in all lists at once."""
    distance = np.append(np.asarray(lists.distance), np.inf)
    starts = run_starts(lists.p)
    stops = np.append(starts, lists.size)[1:]
    # A step is a run of pairs at one distance. Step i is `steps[i] : steps[i + 1]`.
    steps = np.union1d(run_starts(distance), np.append(starts, lists.size))
    # For each list, the first step whose ball passes is sought from `low` up to `high`.
    past_last = steps.searchsorted(stops)
    low = steps.searchsorted(starts)
    high = past_last.copy()
    while len(undecided := np.flatnonzero(low < high)):
        middle = (low[undecided] + high[undecided]) // 2
        sizes = steps[middle + 1] - starts[undecided]
        balls = lists.where(ranges(starts[undecided], sizes))
        passed = core.test(balls.by_row(core.needs_distances))
        high[undecided[passed]] = middle[passed]
        low[undecided[~passed]] = middle[~passed] + 1
    return np.where(low < past_last, distance[steps[low]], np.inf)


def _sorted(lists: Pairs) -> Pairs:
    return lists.where(shortest_first(lists.p, np.asarray(lists.distance)))
