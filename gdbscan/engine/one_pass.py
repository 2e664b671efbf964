"""The three questions, answered from one pass over unordered pairs, for additive cores.

Each pair adds to both ends' totals. It is linked at once if both are cores by then, and kept
otherwise. Totals only grow, so a pair of linked cores can change nothing and needs no distance.
If the kept pairs outgrow their budget they are dropped, and the textbook's passes take over.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.additive import Additive
from gdbscan.engine.pairs import Pairs, budget, coalesced
from gdbscan.engine.textbook import Textbook


class OnePass(Textbook):
    core: Additive
    _kept: list[Pairs] | None

    def cores(self) -> Mask:
        totals = self.core.weights.copy()
        is_core = totals >= self.core.threshold
        room = limit = budget(len(self.rows))
        self._kept = []
        if self.core.is_out_of_reach:
            return is_core
        for pairs in self.pairs():
            self.core.add(totals, is_core, pairs.p, pairs.q)
            self.core.add(totals, is_core, pairs.q, pairs.p)
            rest = self._link(pairs, is_core)
            if self._kept is not None and rest.size:
                self._kept.append(rest)
                room -= rest.size
                if room < 0:
                    kept = [self._link(old, is_core) for old in self._kept]
                    room = limit - sum(old.size for old in kept)
                    self._kept = kept if room > limit // 4 else None
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if self._kept is None:
            return super().links(is_core)
        self._kept = [self._link(pairs, is_core) for pairs in coalesced(self._kept)]
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._kept is None:
            return super().borders(is_core)
        both_ways = (way for pairs in self._kept for way in (pairs, pairs.flipped()))
        return iter([Pairs.concatenate(way.where(is_core[way.q]) for way in both_ways)])

    def unlinked(self) -> list[Pairs] | None:
        """After `links`: each pair with an end that is no core, if they have all been kept."""
        return None if self.core.is_out_of_reach else self._kept

    def _link(self, pairs: Pairs, is_core: Mask) -> Pairs:
        """Link the pairs of cores, and return the others."""
        return pairs.where(np.logical_not(self.clusters.link(pairs.p, pairs.q, is_core)))
