"""The core test of `MinPoints` and its like: the weights of the neighbours must reach a threshold.

Such a test needs no whole neighbourhoods, since pairs can be added to running totals in any order.
`OnePass` and several indexes rely on that. The weights are integers, so the sums are exact.
"""

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.pairs import Block
from gdbscan.protocols.cores import Cores
from gdbscan.runtime.atomics import compare_and_swap
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.policy import doing_without, prefers_kernel

MAX_THRESHOLD = 2**61  # A total plus one more weight then stays well within an int64.
_MARGIN = 1e-9  # For the rounding of a sum in floats.


class Additive(Cores):
    """A bound core test that adds up a weight for each neighbour: the kind that has fast paths.

    Sums are exact in any order, and cannot overflow because they stop at the threshold.

    Parameters
    ----------
    weights : ndarray of int64
        Each row's weight, from 0 to the threshold.
    threshold : int
        The total that makes a core, at most 2**61.

    Examples
    --------
    >>> core = gd.Additive(np.array([1, 3, 1]), 4)
    >>> core.test(gd.Pairs.around(0, [0, 1]).by_row())
    array([ True])
    """

    threads = monotone = True

    def __init__(self, weights: Rows, threshold: int) -> None:
        self.weights = weights
        self.threshold = threshold

    @property
    def is_out_of_reach(self) -> bool:
        """Whether all rows together are surely too light."""
        return bool(self.weights.sum(dtype=float) < self.threshold * (1 - _MARGIN))

    def test(self, block: Block) -> Mask:
        owners = np.repeat(np.arange(len(block.rows)), np.diff(block.indptr))
        return self.totals(owners, block.neighbors, len(block.rows)) >= self.threshold

    def counting(self, counted: Mask) -> "Additive":
        """The same test, in which only the `counted` rows add their weight."""
        return Additive(self.weights * counted, self.threshold)

    def merged(self, sets: Rows, n: int) -> "Additive":
        """The same test over n sets of duplicates, each of which weighs as much as its rows."""
        return Additive(self.totals(sets, np.arange(len(sets)), n), self.threshold)

    def take(self, rows: Rows) -> "Additive":
        return Additive(self.weights[rows], self.threshold)

    def totals(self, owners: Rows, rows: Rows, size: int) -> Rows:
        """For each owner below `size`, the weight of its rows, up to the threshold."""
        totals = np.zeros(size, np.intp)
        self.add(totals, np.zeros(size, bool), owners, rows)
        return totals

    def add(self, totals: Rows, reached: Mask, owners: Rows, rows: Rows) -> None:
        """Add the weight of `rows[i]` to `totals[owners[i]]`, up to the threshold.

        An owner whose total thereby gets to the threshold is marked in `reached`. Several threads
        may call this at once if it takes the compiled loop, as it does once `prefers_kernel` holds.
        """
        if prefers_kernel(len(totals)):
            _add(owners, rows, self.weights, self.threshold, totals, reached)
        else:
            self._add_in_numpy(totals, reached, owners, rows)

    @doing_without()
    def _add_in_numpy(self, totals: Rows, reached: Mask, owners: Rows, rows: Rows) -> None:
        unfilled = np.flatnonzero(totals[owners] < self.threshold)
        owners = owners[unfilled]
        weights = self.weights[rows[unfilled]]
        np.add.at(totals, owners, weights)
        is_full = totals[owners] >= self.threshold
        if weights.sum(dtype=float) > 2 * MAX_THRESHOLD:  # Some totals may have wrapped around.
            is_full |= np.bincount(owners, weights)[owners] > 2 * MAX_THRESHOLD
        full = owners[is_full]
        totals[full] = self.threshold
        reached[full] = True


@tiered
def _add(
    owners: Rows, rows: Rows, weights: Rows, threshold: int, totals: Rows, reached: Mask
) -> None:
    for i in range(len(owners)):
        add_weight(totals, reached, weights[rows[i]], threshold, owners[i])


@borrowing
def add_weight(totals: Rows, reached: Mask, weight: int, threshold: int, owner: int) -> None:
    """Add to `totals[owner]` atomically, and mark the owner if it reaches the threshold."""
    before = totals[owner]
    while before < threshold:  # A full total is only read, so threads do not contend for it.
        after = min(before + weight, threshold)
        if compare_and_swap(totals, owner, before, after):
            if after == threshold:
                reached[owner] = True
            return
        before = totals[owner]
