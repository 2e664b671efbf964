"""The core distance: the smallest radius at which a monotone core predicate holds."""

import math
from collections.abc import Callable

import numpy as np

from gdbscan.arrays import LARGEST, Floats, Rows, offsets, ranges, run_starts, shortest_first
from gdbscan.engine.additive import Additive
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import Block, Pairs, kth_distances
from gdbscan.protocols.predicates import Cores
from gdbscan.runtime.jit import tiered

Witness = Callable[[Pairs], None]


def first_guess(core: Cores, n: int) -> int:
    """How many neighbours to ask for at first."""
    if not isinstance(core, Additive) or not core.weights.any():
        return min(8, n)
    enough = core.threshold / max(core.weights.min(), core.weights.mean() / 2)
    return min(max(math.ceil(enough), 1), n)


def counts_to(core: Cores, k: int) -> bool:
    """Whether the core distance is simply that of the k-th neighbour."""
    if not isinstance(core, Additive) or np.ptp(core.weights):
        return False
    return (k - 1) * int(core.weights[0]) < core.threshold <= k * int(core.weights[0])


def core_distances(searches: ExpandingSearch, core: Cores, witness: Witness, ties: bool) -> Floats:
    """Each row's core distance. `witness` sees its ball of that radius, whole and once.

    A row that never becomes a core has infinity, and its ball is the widest. Without `ties`, a ball
    may lack rows at its very edge, which only a sum of weights can do without.
    """
    n, k = searches.space.n, searches.need.k
    rows, radii, sizes = np.arange(n), np.full(n, np.inf), np.zeros(n, np.intp)

    def seen(pairs: Pairs) -> Pairs:
        witness(pairs := pairs.within(LARGEST))
        return pairs

    if counts_to(core, k):
        return kth_distances(map(seen, searches.nearest(rows, k, ties)), k, n)
    while len(rows):
        sizes[rows] = 0
        for pairs in searches.nearest(rows, k, ties):
            pairs = pairs.within(LARGEST)
            pairs = pairs.where(shortest_first(pairs.p, np.asarray(pairs.distance)))
            starts = np.append(run_starts(pairs.p), pairs.size)
            own = pairs.p[starts[:-1]]
            radii[own], sizes[own] = _least_radii(core, pairs, starts), np.diff(starts)
            done = (radii[pairs.p] < np.inf) | (sizes[pairs.p] < k) | (sizes[pairs.p] == n)
            witness(pairs.where(done & (np.asarray(pairs.distance) <= radii[pairs.p])))
        rows = np.flatnonzero((radii == np.inf) & (sizes >= k) & (sizes < n))
        k = min(4 * k, n)
    return radii


def _least_radii(core: Cores, lists: Pairs, starts: Rows) -> Floats:
    """For each list, sorted by distance: where it first makes a core, or infinity."""
    distance = np.append(np.asarray(lists.distance), np.inf)
    if isinstance(core, Additive):
        return distance[_reaching(lists.q, starts, core.weights, core.threshold)]
    # A ball takes in all rows at one distance together.
    new = np.union1d(run_starts(distance), starts)
    low, last = new.searchsorted(starts[:-1]), new.searchsorted(starts[1:])
    high, rows = last.copy(), lists.p[starts[:-1]]
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        sizes = new[middle + 1] - starts[open_]
        keys = np.sort(lists.where(ranges(starts[open_], sizes)).keys())
        passed = core.test(Block(rows[open_], offsets(sizes), keys & 0xFFFFFFFF))
        high[open_[passed]], low[open_[~passed]] = middle[passed], middle[~passed] + 1
    return np.where(low < last, distance[new[low]], np.inf)


@tiered
def _reaching(q: Rows, starts: Rows, weights: Rows, threshold: int) -> Rows:
    """Where each list's weights reach the threshold, or -1."""
    found = np.full(len(starts) - 1, -1)
    for i in range(len(found)):
        total = 0
        for at in range(starts[i], starts[i + 1]):
            total += weights[q[at]]
            if total >= threshold:
                found[i] = at
                break
    return found
