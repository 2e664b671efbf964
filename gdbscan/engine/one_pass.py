"""The three questions, answered from one pass over unordered pairs, for additive cores.

Each pair adds to both ends' totals. It is linked at once if both are cores by then, and kept
otherwise. Totals only grow, so a pair of linked cores can change nothing and needs no distance.
If the kept pairs outgrow their budget they are dropped, and the textbook's passes take over.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


class OnePass(Textbook):
    """The answers for an additive test. With `allowed`, no other row is a core."""

    core: Additive
    _kept: PairBuffer

    def __init__(
        self, neighborhoods: Neighborhoods, core: Additive, run: Run, allowed: Mask | None = None
    ) -> None:
        super().__init__(neighborhoods, core, run)
        self._allowed = allowed

    def cores(self) -> Mask:
        totals = self.core.weights.copy()
        is_core = totals >= self.core.threshold
        self._bar(is_core)

        def link_again(blocks: list[Pairs]) -> list[Pairs]:
            return [self._link(pairs, is_core) for pairs in blocks]

        self._kept = PairBuffer(budget(len(self.rows)), compact=link_again)
        if self.core.is_out_of_reach:
            return is_core
        for pairs in self.pairs():
            self.core.add(totals, is_core, pairs.p, pairs.q)
            self.core.add(totals, is_core, pairs.q, pairs.p)
            self._bar(is_core, pairs.p)
            self._bar(is_core, pairs.q)
            unlinked = self._link(pairs, is_core)
            if unlinked.size:
                self._kept.add(unlinked)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if self._kept.overflowed:
            return super().links(is_core)
        self._kept.blocks = [self._link(pairs, is_core) for pairs in coalesced(self._kept.blocks)]
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._kept.overflowed:
            return super().borders(is_core)
        both_ways = (way for pairs in self._kept.blocks for way in (pairs, pairs.flipped()))
        return iter([Pairs.concatenate(way.where(is_core[way.q]) for way in both_ways)])

    def unlinked(self) -> list[Pairs] | None:
        if self.core.is_out_of_reach or self._kept.overflowed:
            return None
        return self._kept.blocks

    def _bar(self, is_core: Mask, rows: Rows | slice = slice(None)) -> None:
        """Unmark those of these rows that are not allowed."""
        if self._allowed is not None:
            is_core[rows] &= self._allowed[rows]

    def _link(self, pairs: Pairs, is_core: Mask) -> Pairs:
        """Link the pairs of cores, and return the others."""
        return pairs.where(np.logical_not(self.clusters.link(pairs.p, pairs.q, is_core)))
