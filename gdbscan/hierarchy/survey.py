"""The one pass over the data that OPTICS and HDBSCAN share."""

import math

import numpy as np

from gdbscan.arrays import LARGEST, Floats
from gdbscan.engine.additive import Additive
from gdbscan.engine.duplicates import Duplicates
from gdbscan.hierarchy.spanning import Spanning, lightest_first, longer_than_cores
from gdbscan.indexes.core_distances import Witness, core_distances, counts_to, first_guess
from gdbscan.indexes.memoized import memoized_searches
from gdbscan.pairs import Block, Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Cores
from gdbscan.runtime.run import Run

_NEAR = 6  # neighbours of each row that are kept to start the forest


class Survey:
    """One set of twins to a row: their core distances and spanning forest."""

    def __init__(self, balls: Balls, core: Cores, run: Run) -> None:
        if not core.monotone:
            raise ValueError(
                "A hierarchy needs a core predicate that stays true as the radius grows: no "
                "negative weights, and Core(fn, monotone=True). For any other, use gd.sweep."
            )
        space, rows = balls.space, np.arange(balls.n)
        self.typical_size = 1
        """How many rows make a core: those of mean weight, or else the median in a core's ball."""
        if isinstance(core, Additive) and (total := core.weights.sum(dtype=float)):
            self.typical_size = max(1, math.ceil(min(core.threshold * balls.n / total, 2**62)))
        self.twins, self.core, self.run = Duplicates.none(balls.n), core, run
        twins = Duplicates.if_many(balls)
        if twins and (merged := core.merged(twins.sets, len(twins.firsts))):
            self.twins, self.core, space = twins, merged, space.take(twins.firsts)
        self.has_cores = space.n > 0 and not (isinstance(core, Additive) and core.is_out_of_reach)
        """False if it is plain that there are none. Then there are no `searches` either."""
        self.top = math.inf
        """The diameter, if all rows are cores of one cluster there. Searches stop short of it."""
        if not self.has_cores:
            return
        if isinstance(core, Additive) and space.diameter <= min(balls.eps, LARGEST):
            is_enough = core.test(Block(rows[:1], np.array([0, balls.n]), rows))[0]
            self.top = space.diameter if is_enough else math.inf
        eps = balls.eps if self.top == math.inf else math.nextafter(self.top, 0)
        need = Need(eps, first_guess(self.core, space.n))
        self.searches = memoized_searches(space, need, balls.index, run)

    def measure(
        self, witness: Witness | None = None, rivals: Witness | None = None
    ) -> tuple[Floats, Pairs]:
        """The core distances and the forest.

        `witness` sees each core ball whole and once, but for its centre and rows at the `top`.
        `Spanning` says what `rivals` is told.
        """
        radii, near = self._balls(witness)
        if not self.has_cores:
            return radii, near
        with self.run.step("tree"):
            forest = Spanning(self.searches, radii, rivals).forest(near, self.top)
            if self.searches.space.opaque:
                bridges = longer_than_cores(forest, radii)
                self.searches.space.confirm(bridges, bridges.longest)
        return np.minimum(radii, self.top), forest

    def core_distances(self) -> Floats:
        """Of all rows, with no forest."""
        return np.minimum(self._balls(None)[0], self.top)[self.twins.sets]

    def _balls(self, witness: Witness | None) -> tuple[Floats, Pairs]:
        """The core distances, with a few pairs of each ball unless the index can do without."""
        counts, near = np.bincount(self.twins.sets), []
        sizes = np.zeros_like(counts)
        if not self.has_cores:
            return np.full(len(counts), np.inf), Pairs.concatenate([])

        def keep(pairs: Pairs) -> None:
            others = pairs.where(pairs.p != pairs.q)
            stride = others.size // (_NEAR * (pairs.size - others.size) + 1) + 1
            near.append(Pairs(others.p[::stride].copy(), others.q[::stride].copy()))
            if not isinstance(self.core, Additive):
                np.add.at(sizes, pairs.p, counts[pairs.q])
            if witness:
                witness(others)

        with self.run.step("cores"):
            (eps, k), radii = self.searches.need, None
            if not witness and counts_to(self.core, k):
                radii = self.searches.widest.kth_distances(k, eps, self.run)
            if radii is None:
                ties = witness is not None or not isinstance(self.core, Additive)
                radii = core_distances(self.searches, self.core, keep, ties)
        if sizes.any() and (radii < np.inf).any():
            self.typical_size = math.ceil(np.median(np.repeat(sizes, counts * (radii < np.inf))))
        return radii, Pairs.concatenate(near)

    def of_all_rows(self, radii: Floats, forest: Pairs) -> tuple[Floats, Pairs]:
        """Twins hang on the first of them, at their core distance. Edges come lightest first."""
        firsts, sets = self.twins
        if len(firsts) < len(sets):
            radii, first = radii[sets], firsts[sets]
            later = np.flatnonzero((first != np.arange(len(sets))) & (radii < np.inf))
            hung = Pairs(first[later], later, radii[later])
            forest = lightest_first([forest.renumbered(firsts), hung])
        return radii, forest
