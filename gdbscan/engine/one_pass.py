"""DBSCAN in one pass over the pairs of neighbours, for a core test that adds up weights.

Each pair adds to the totals of both its rows. If both are cores by then, they are linked at once.
Otherwise the pair is kept, and is looked at again when all cores are known. Totals only grow, so a
pair of cores that are linked already can change nothing, and the index may skip it unmeasured.

If the kept pairs outgrow the memory budget they are dropped, and `Textbook` finds the links and
borders by searching again.

Each thread counts and links the pairs that it finds. Only the kept ones reach the calling thread.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import deciding
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import budget, is_small
from gdbscan.runtime.run import Run


class OnePass(Textbook):
    """The answers for an additive test. With `allowed`, no other row is a core.

    `Textbook` supplies `rows` (all row numbers), `clusters` (the union-find of the cores) and
    `map_pairs` (the pass itself). The engine calls `cores`, `links` and then one kind of `borders`.
    """

    core: Additive
    _kept: list[Pairs] | None
    """After `cores`: the pairs that are not linked yet, or None if they outgrew their budget."""
    _roots: Rows
    """After `links`, if the pairs were kept: each row's root in `clusters`."""

    def __init__(
        self, neighborhoods: Neighborhoods, core: Additive, run: Run, allowed: Mask | None = None
    ) -> None:
        super().__init__(neighborhoods, core, run)
        self._allowed = allowed

    def cores(self) -> Mask:
        # The pass pairs no row with itself, so each total starts at the row's own weight.
        totals = self.core.weights.copy()
        is_core = totals >= self.core.threshold
        if self._allowed is not None:
            is_core &= self._allowed
            totals[~self._allowed] = self.core.threshold  # A full total never makes a new core.

        buffer = PairBuffer(
            budget(len(self.rows)), compact=lambda blocks: self._link_again(blocks, is_core)
        )
        if not self.core.is_out_of_reach:
            for unlinked in self.count_and_link(totals, is_core):
                if unlinked.size:
                    buffer.add(unlinked)
        # The buffer refers to this object, so keeping it would leave the index to the collector.
        self._kept = None if buffer.overflowed else buffer.blocks
        return is_core

    def count_and_link(self, totals: Rows, is_core: Mask) -> Iterator[Pairs]:
        """Make the pass, updating `totals`, `is_core` and `clusters`. Yield the pairs to keep."""

        def step(pairs: Pairs) -> Pairs:
            self.core.add(totals, is_core, pairs.p, pairs.q)
            self.core.add(totals, is_core, pairs.q, pairs.p)
            return self._link(pairs, is_core)

        return self.map_pairs(step)

    def links(self, is_core: Mask) -> Rows:
        if self._kept is None:
            return super().links(is_core)
        self._kept = self._link_again(self._kept, is_core)
        self._roots = self.clusters.all_roots(self.run)
        return self._roots

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._kept is None:
            return super().borders(is_core)
        return iter([Pairs.concatenate(self._touching(is_core))])

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        """As `borders`, but an object next to only one cluster may get just one of its cores."""
        if self._kept is None or is_small(len(self.rows)):
            return self.borders(is_core)
        return deciding(self._touching(is_core), self._roots, self.run)

    def unlinked(self) -> list[Pairs] | None:
        """After `links`: the pairs that are not both cores, or None if not all were kept."""
        return None if self.core.is_out_of_reach else self._kept

    def _map(self, step: Callable[[Pairs], Pairs], blocks: list[Pairs]) -> list[Pairs]:
        """Apply `step` to each block of kept pairs, on threads if it is compiled."""
        blocks = list(coalesced(blocks))
        if self.clusters.suits_threads:
            return self.run.map(step, blocks)
        return [step(pairs) for pairs in blocks]

    def _touching(self, is_core: Mask) -> list[Pairs]:
        """The kept pairs that end in a core `q`."""

        def towards_cores(pairs: Pairs) -> Pairs:
            return Pairs.concatenate(way.where(is_core[way.q]) for way in (pairs, pairs.flipped()))

        assert self._kept is not None
        return self._map(towards_cores, self._kept)

    def _link_again(self, blocks: list[Pairs], is_core: Mask) -> list[Pairs]:
        """Link the kept pairs whose rows have become cores since, and return the others."""
        return self._map(lambda pairs: self._link(pairs, is_core), blocks)

    def _link(self, pairs: Pairs, is_core: Mask) -> Pairs:
        """Link the pairs of cores, and return the others."""
        return pairs.where(np.logical_not(self.clusters.link(pairs.p, pairs.q, is_core)))
