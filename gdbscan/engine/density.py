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

    def take(self, rows: Rows) -> Cores:
        return KernelDensity(self.total, self.bandwidth, self.weights[rows], self._enough)
