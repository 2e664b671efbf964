"""Twins are rows that a neighbourhood cannot tell apart. One of them can stand for all."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Groups, Mask, Rows, batches, sample
from gdbscan.engine.additive import Additive
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Answers, Neighborhoods

_SAMPLE = 16  # a sample of sqrt(16 n) rows holds about 16 pairs of twins if the data holds n


def worth_collapsing(neighborhoods: Neighborhoods) -> bool:
    """Whether a sample shows more pairs of twins than rows. Fewer are not worth finding."""
    rows = sample(neighborhoods.n, math.isqrt(_SAMPLE * neighborhoods.n))
    first = neighborhoods.twins(rows)
    if first is None:
        return False
    sizes = np.bincount(first)
    return bool(sizes @ (sizes - 1) >= _SAMPLE)


class Collapsed:
    """Answers for all rows, from those for one row of each set of twins with their total weight."""

    def __init__(
        self,
        neighborhoods: Neighborhoods,
        core: Additive,
        ask: Callable[[Neighborhoods, Additive], Answers],
        every_core: bool,
    ) -> None:
        rows = np.arange(neighborhoods.n)
        first = neighborhoods.twins(rows)
        assert first is not None
        self._firsts = np.flatnonzero(first == rows)
        self._set = (np.cumsum(first == rows) - 1)[first]
        distinct = neighborhoods.take(self._firsts)
        assert distinct is not None
        weights = core.totals(self._set, rows, distinct.n)
        self._answers = ask(distinct, Additive(weights, core.threshold))
        self._every_core = every_core

    def cores(self) -> Mask:
        return self._answers.cores()[self._set]

    def links(self, is_core: Mask) -> Rows:
        return self._answers.links(is_core[self._firsts])[self._set]

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        twins = Groups(self._set)
        for pairs in self._answers.borders(is_core[self._firsts]):
            if self._every_core:
                pairs = pairs.where(
                    np.repeat(np.arange(pairs.size), twins.sizes[pairs.q])
                )._replace(q=twins.members(pairs.q))
            else:
                pairs = pairs._replace(q=self._firsts[pairs.q])
            by_set = Groups(pairs.p, len(twins))
            rows = twins.members(np.flatnonzero(by_set.sizes))
            sizes = by_set.sizes[self._set[rows]]
            for batch in batches(sizes):
                cores = pairs.where(by_set.members(self._set[rows[batch]]))
                yield cores._replace(p=np.repeat(rows[batch], sizes[batch]))
