"""Twins are rows that a neighbourhood cannot tell apart. One of them can stand for all."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Groups, Mask, Rows, batches, sample
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Answers, Cores, Neighborhoods, deciding

_SAMPLE = 16  # a sample of sqrt(16 n) rows holds about 16 pairs of twins if the data holds n


class Twins(NamedTuple):
    firsts: Rows
    """The first row of each set."""
    sets: Rows
    """The set of each row."""


def worthwhile_twins(neighborhoods: Neighborhoods) -> Twins | None:
    """All twins, if a sample shows more pairs of them than rows. Fewer are not worth finding."""
    first = neighborhoods.twins(sample(neighborhoods.n, math.isqrt(_SAMPLE * neighborhoods.n)))
    if first is None or (sizes := np.bincount(first)) @ (sizes - 1) < _SAMPLE:
        return None
    rows = np.arange(neighborhoods.n)
    first = neighborhoods.twins(rows)
    assert first is not None
    return Twins(np.flatnonzero(first == rows), (np.cumsum(first == rows) - 1)[first])


def collapsed(
    neighborhoods: Neighborhoods,
    core: Cores,
    ask: Callable[[Neighborhoods, Cores], Answers],
    every_core: bool,
) -> Answers | None:
    """Ask about one row of each set of twins, if they are many and the core test can merge them."""
    if not (twins := worthwhile_twins(neighborhoods)):
        return None
    firsts, sets = twins
    merged = core.merged(sets, len(firsts))
    if merged is None:
        return None
    distinct = neighborhoods.take(firsts)
    assert distinct is not None
    return _Collapsed(ask(distinct, merged), firsts, sets, every_core)


class _Collapsed:
    """Answers for all rows, from those for one row of each set of twins with their total weight."""

    def __init__(self, answers: Answers, firsts: Rows, sets: Rows, every_core: bool) -> None:
        self._answers, self._firsts, self._set = answers, firsts, sets
        self._every_core = every_core

    def cores(self) -> Mask:
        return self._answers.cores()[self._set]

    def links(self, is_core: Mask) -> Rows:
        return self._answers.links(is_core[self._firsts])[self._set]

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        return self._of_all(self._answers.borders(is_core[self._firsts]))

    def deciding(self, is_core: Mask) -> Iterator[Pairs]:
        return self._of_all(deciding(self._answers, is_core[self._firsts]))

    def _of_all(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        twins = Groups(self._set)
        for pairs in blocks:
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
