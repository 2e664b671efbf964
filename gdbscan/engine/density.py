"""Cores by a Gaussian kernel density, for which an index may have bounds of its own."""

from collections.abc import Callable

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.pairs import Block
from gdbscan.protocols.cores import Cores


class KernelDensity(Cores):
    """A neighbour at the distance d adds its weight times `exp(-d**2 / (2 * bandwidth**2))`.

    `enough(terms)` is the test that terms reach `total`, by a sum that no order changes.
    """

    threads = needs_distances = True

    def __init__(
        self, total: float, bandwidth: float, weights: Floats, enough: Callable[[Floats], Cores]
    ) -> None:
        self.total = total
        self.bandwidth = bandwidth
        self.weights = weights
        self._enough = enough
        self.monotone = self.is_aggregate = bool(weights.min(initial=0) >= 0)

    def test(self, block: Block) -> Mask:
        assert block.distances is not None
        with np.errstate(over="ignore", under="ignore"):
            terms = np.exp(-0.5 * (block.distances / self.bandwidth) ** 2)
            terms *= self.weights[block.neighbors]
            enough = self._enough(terms)
        return enough.test(Block(block.rows, block.indptr, np.arange(len(terms))))

    def counting(self, counted: Mask) -> Cores:
        return KernelDensity(self.total, self.bandwidth, self.weights * counted, self._enough)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        exact = super().merged(sets, n)
        if exact is None:
            return None
        totals = np.bincount(sets, self.weights, n).astype(np.float64)
        return _MergedDensity(self, totals, exact)

    def take(self, rows: Rows) -> Cores:
        return KernelDensity(self.total, self.bandwidth, self.weights[rows], self._enough)


class _MergedDensity(KernelDensity):
    """Its summed weights are rounded, so they serve only for bounds, and `exact` decides."""

    def __init__(self, whole: KernelDensity, weights: Floats, exact: Cores) -> None:
        super().__init__(whole.total, whole.bandwidth, weights, whole._enough)
        self._exact = exact

    def test(self, block: Block) -> Mask:
        return self._exact.test(block)

    def counting(self, counted: Mask) -> Cores:
        return self._exact.counting(counted)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        return self._exact.merged(sets, n)

    def take(self, rows: Rows) -> Cores:
        return _MergedDensity(self, self.weights[rows], self._exact.take(rows))
