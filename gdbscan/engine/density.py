"""The core test of `MinDensity`: a Gaussian kernel density must reach a total.

It is a class of the engine so that an index can recognize it, read its bandwidth and weights, and
decide most rows from bounds on the density without listing their neighbours.
`domains/vectors/tree_density.py` does so, and its bounds hold only for the Gaussian kernel.
"""

from collections.abc import Callable

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.pairs import Block
from gdbscan.protocols.cores import Cores


class KernelDensity(Cores):
    """A neighbour at the distance d adds its weight times `exp(-d**2 / (2 * bandwidth**2))`.

    A row is a core if these terms add up to `total`. A sum of floats depends on its order, so the
    adding is left to an exact test of weights: `weight_test(w)` is the core test "the neighbours'
    weights `w` reach `total`". The attribute `total` is there for the indexes.
    """

    threads = needs_distances = True

    def __init__(
        self,
        total: float,
        bandwidth: float,
        weights: Floats,
        weight_test: Callable[[Floats], Cores],
    ) -> None:
        self.total = total
        self.bandwidth = bandwidth
        self.weights = weights
        self._weight_test = weight_test
        # Without negative weights, the density cannot fall with more neighbours (`monotone`), nor
        # with nearer ones (which `is_aggregate` also demands).
        self.monotone = self.is_aggregate = bool(weights.min(initial=0) >= 0)

    def test(self, block: Block) -> Mask:
        assert block.distances is not None
        with np.errstate(over="ignore", under="ignore"):
            terms = np.exp(-0.5 * (block.distances / self.bandwidth) ** 2)
            terms *= self.weights[block.neighbors]
            terms_reach_total = self._weight_test(terms)
        # A row adds another term to each ball that it is in. So each term stands as a neighbour of
        # its own, which is numbered by its position in `terms`.
        balls_of_terms = Block(block.rows, block.indptr, neighbors=np.arange(len(terms)))
        return terms_reach_total.test(balls_of_terms)

    def counting(self, counted: Mask) -> Cores:
        """The same test, in which only the `counted` rows add to a density."""
        return KernelDensity(self.total, self.bandwidth, self.weights * counted, self._weight_test)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        """The same test over n sets of duplicates, or None. `sets[row]` is the set of each row."""
        # The inherited test expands each set into its rows again, so it rounds no weight.
        exact = super().merged(sets, n)
        if exact is None:
            return None
        set_weights = np.bincount(sets, self.weights, n).astype(np.float64)
        return _MergedDensity(self, set_weights, exact)

    def take(self, rows: Rows) -> Cores:
        """The same test among these rows alone, numbered from 0."""
        return KernelDensity(self.total, self.bandwidth, self.weights[rows], self._weight_test)


class _MergedDensity(KernelDensity):
    """The density over sets of duplicates, each with the sum of its rows' weights.

    Those sums are rounded, so they serve only for an index's bounds. The test `exact` decides.
    """

    def __init__(self, whole: KernelDensity, weights: Floats, exact: Cores) -> None:
        super().__init__(whole.total, whole.bandwidth, weights, whole._weight_test)
        self._exact = exact

    def test(self, block: Block) -> Mask:
        return self._exact.test(block)

    def counting(self, counted: Mask) -> Cores:
        return self._exact.counting(counted)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        return self._exact.merged(sets, n)

    def take(self, rows: Rows) -> Cores:
        return _MergedDensity(self, self.weights[rows], self._exact.take(rows))
