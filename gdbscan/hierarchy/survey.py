"""The one pass over the data that OPTICS and HDBSCAN share."""

import math

import numpy as np

from gdbscan.arrays import Floats, batches, ranges
from gdbscan.engine.additive import Additive
from gdbscan.engine.pairs import Pairs, budget
from gdbscan.engine.protocols import Cores
from gdbscan.engine.run import Run
from gdbscan.engine.twins import Twins, worthwhile_twins
from gdbscan.hierarchy.core_distances import core_balls, counts_to, first_guess
from gdbscan.hierarchy.spanning import Spanning, Witness, longer_than_cores
from gdbscan.indexes.base import Need
from gdbscan.indexes.metric.pivots import measured
from gdbscan.indexes.rising import Rising
from gdbscan.predicates.ball import Balls
from gdbscan.spaces.base import Space
from gdbscan.spaces.precomputed import DenseSpace

_NEAR = 6  # neighbours of each row that are kept to start the forest


class Survey:
    """One set of twins to a row: their core distances and spanning forest.

    `witness` sees every pair within either's core distance, and then the forest's rivals.
    """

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
        self.twins, self.core, self.run = Twins(rows, rows), core, run
        twins = worthwhile_twins(balls)
        if twins and (merged := core.merged(twins.sets, len(twins.firsts))):
            self.twins, self.core, space = twins, merged, space.take(twins.firsts)
        if not space.n:
            return
        need = Need(balls.eps, first_guess(self.core, space.n))
        self.searches = Rising(space, need, balls.index, run)
        if (
            self.searches.last.name == "brute"
            and not space.tiles
            and space.n**2 <= 2 * budget(space.n)
        ):
            self.searches = Rising(_Remembered(space, balls.eps, run), need, "brute", run)

    def measure(self, witness: Witness | None = None) -> tuple[Floats, Pairs]:
        n = len(self.twins.firsts)
        if not n or (isinstance(self.core, Additive) and self.core.is_out_of_reach):
            return np.full(n, np.inf), Pairs.concatenate([])
        with self.run.step("cores"):
            radii, near = self._core_distances(witness)
        with self.run.step("tree"):
            forest = Spanning(self.searches, radii, witness).forest(near)
            if self.searches.space.opaque:
                bridges = longer_than_cores(forest, radii)
                self.searches.space.confirm(bridges, bridges.longest)
        return radii, forest

    def _core_distances(self, witness: Witness | None) -> tuple[Floats, Pairs]:
        """With a few pairs of each ball, unless the index can do without the balls."""
        (eps, k), near = self.searches.need, []
        if not witness and counts_to(self.core, k):
            radii = self.searches.widest.kth_distances(k, eps, self.run)
            if radii is not None:
                return radii, Pairs.concatenate([])
        radii = np.full(len(self.twins.firsts), np.inf)
        counts, sizes = np.bincount(self.twins.sets), np.zeros(len(radii), np.intp)
        for pairs in core_balls(self.searches, self.core, radii):
            others = pairs.where(pairs.p != pairs.q)
            stride = others.size // (_NEAR * (pairs.size - others.size) + 1) + 1
            near.append(Pairs(others.p[::stride].copy(), others.q[::stride].copy()))
            if not isinstance(self.core, Additive):
                np.add.at(sizes, pairs.p, counts[pairs.q])
            if witness:
                witness(others)
        if (sizes := np.repeat(sizes, counts * (radii < np.inf))).any():
            self.typical_size = math.ceil(np.median(sizes))
        return radii, Pairs.concatenate(near)

    def of_all_rows(self, radii: Floats, forest: Pairs) -> tuple[Floats, Pairs]:
        """Twins hang on the first of them, at their core distance. Edges come lightest first."""
        firsts, sets = self.twins
        if len(firsts) < len(sets):
            radii, first = radii[sets], firsts[sets]
            later = np.flatnonzero((first != np.arange(len(sets))) & (radii < np.inf))
            forest = Pairs.concatenate(
                [forest.renumbered(firsts), Pairs(first[later], later, radii[later])]
            )
        return radii, forest.where(np.argsort(np.asarray(forest.distance)))


class _Remembered(DenseSpace):
    """All distances, measured once: few enough to keep, and costly to ask for again."""

    def __init__(self, space: Space, eps: float, run: Run) -> None:
        space.spot_check(eps)
        rows, matrix = np.arange(space.n), np.zeros((space.n, space.n))
        for batch in batches(rows):
            p, q = np.repeat(rows[batch], rows[batch]), ranges(0 * rows[batch], rows[batch])
            matrix[p, q] = matrix[q, p] = measured(space, p, q, run, eps)
        super().__init__(matrix)
        self._asked = space

    def confirm(self, pairs: Pairs, eps: float) -> None:
        self._asked.confirm(pairs, eps)
