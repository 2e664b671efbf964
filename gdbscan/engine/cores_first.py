"""The three questions for a core test that is no plain sum: the cores first, and then the rest.

Each operand of a formula is decided in the quickest way that it allows, and only for the rows that
the operands before it leave open. Links and borders then need nothing but the mask of the cores, so
an index can answer for them whatever the test was.
"""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows, sample
from gdbscan.engine.additive import Additive
from gdbscan.engine.duplicates import collapse
from gdbscan.engine.formulas import Gated, ShortCircuit, ungated
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.textbook import Textbook, lists
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run

ARCS_PER_SUBSET = Tunable(1 << 20)
"""Starting a search in one more subset takes as long as listing so many arcs."""

_SPARE = 4  # A subset should show a typical row so many times the weight that it needs.
_FEWEST_SUBSETS = 4


def cores_of(neighborhoods: Neighborhoods, core: Cores, run: Run) -> Mask:
    """`find_cores` for neighbourhoods that serve nothing else, and are not prepared yet."""
    if not neighborhoods.n:
        return np.empty(0, bool)
    sets: Rows | slice = slice(None)
    if collapsed := collapse(neighborhoods, core):
        duplicates, core = collapsed
        distinct = neighborhoods.take(duplicates.firsts)
        assert distinct is not None
        neighborhoods = distinct
        sets = duplicates.sets
    neighborhoods.prepare()
    return find_cores(neighborhoods, core, run)[sets]


def find_cores(neighborhoods: Neighborhoods, core: Cores, run: Run) -> Mask:
    """Which rows are cores? The neighbourhoods must be prepared, and may be one-way."""
    allowed, test = ungated(core, neighborhoods.n)
    if test is None or not allowed.any():
        return allowed
    if isinstance(test, ShortCircuit):
        passed = find_cores(neighborhoods, Gated(allowed, test.first), run)
        undecided = allowed & (passed == test.ask_if)
        second = find_cores(neighborhoods, Gated(undecided, test.second), run)
        return np.where(undecided, second, passed)
    if isinstance(test, Additive):
        return allowed & _heavy_enough(neighborhoods, test, run)
    gated = Gated(allowed, test)
    own = neighborhoods.answers(gated, run) if neighborhoods.symmetric else None
    return (own or Textbook(neighborhoods, gated, run)).cores()


def _heavy_enough(neighborhoods: Neighborhoods, core: Additive, run: Run) -> Mask:
    """The cores under a sum of weights, for which no list needs sorting."""
    if neighborhoods.symmetric:
        return (neighborhoods.answers(core, run) or OnePass(neighborhoods, core, run)).cores()
    totals = core.weights.copy()
    is_core = totals >= core.threshold
    if is_core.all():
        return is_core
    arcs = 0
    may_split = True
    for size in _count_arcs(neighborhoods, core, totals, is_core, run):
        arcs += size
        if may_split and arcs > budget(neighborhoods.n):
            may_split = False
            degree = arcs / max(int(np.count_nonzero(totals > core.weights)), 1)
            if subsets := _subsets(neighborhoods, core, degree):
                break
    else:
        return is_core
    return _heavy_by_subsets(neighborhoods, subsets, core, run)


def _count_arcs(
    neighborhoods: Neighborhoods, core: Additive, totals: Rows, is_core: Mask, run: Run
) -> Iterator[int]:
    """Add up the arcs of a one-way relation, and yield the size of each block."""

    def count(arcs: Pairs) -> int:
        core.add(totals, is_core, arcs.p, arcs.q)
        return arcs.size

    return Textbook(neighborhoods, core, run).map_pairs(count)


def _subsets(neighborhoods: Neighborhoods, core: Additive, degree: float) -> list[Rows]:
    """A partition into subsets that are each dense enough for most cores, if that saves time."""
    n = neighborhoods.n
    affordable = degree * core.weights.mean() / (_SPARE * core.threshold)
    count = int(min(affordable, math.sqrt(degree * n / ARCS_PER_SUBSET()), n))
    if count < _FEWEST_SUBSETS or neighborhoods.take(np.arange(1)) is None:
        return []
    return [np.sort(rows) for rows in np.array_split(sample(n, n), count)]


def _heavy_by_subsets(
    neighborhoods: Neighborhoods, subsets: list[Rows], core: Additive, run: Run
) -> Mask:
    """A core of a subset is one of the whole. Only the other rows list all their neighbours."""
    is_core = core.weights >= core.threshold
    for rows in subsets:
        subset = neighborhoods.take(rows)
        assert subset is not None
        subset.prepare()
        own = core.take(rows)
        is_own_core = is_core[rows]
        for _ in _count_arcs(subset, own, own.weights.copy(), is_own_core, run):
            pass
        is_core[rows] = is_own_core
    totals = np.zeros(len(is_core), np.intp)
    for pairs in lists(neighborhoods, np.flatnonzero(~is_core), run):
        core.add(totals, is_core, pairs.p, pairs.q)
    return is_core


class CoresFirst(Answers):
    """Finds the cores, and leaves the other two questions to the answers for known cores."""

    def __init__(self, neighborhoods: Neighborhoods, core: Cores, run: Run) -> None:
        self._neighborhoods = neighborhoods
        self._core = core
        self._run = run

    def cores(self) -> Mask:
        known = Gated(find_cores(self._neighborhoods, self._core, self._run))
        own = self._neighborhoods.answers(known, self._run)
        self._rest = own or _FromCores(self._neighborhoods, known, self._run)
        return self._rest.cores()

    def links(self, is_core: Mask) -> Rows:
        return self._rest.links(is_core)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        return self._rest.borders(is_core)

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        return self._rest.deciding_borders(is_core)


class _FromCores(Textbook):
    """Where the cores are few, only they search, as in DBSCAN++ (Jang and Jiang 2019)."""

    _touching: PairBuffer | None = None

    def links(self, is_core: Mask) -> Rows:
        cores = np.flatnonzero(is_core)
        # A pass over all pairs meets each once, and so costs as much as half of all searches.
        if 2 * len(cores) > len(self.rows):
            return super().links(is_core)
        self._touching = PairBuffer(budget(len(self.rows)))
        near = self.neighborhoods
        for pairs in self.run.stream(near.neighbors, cores, near.threads):
            is_linked = self.clusters.link(pairs.p, pairs.q, is_core)
            self._touching.add(pairs.where(~is_linked).flipped())
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._touching is None or self._touching.overflowed:
            return super().borders(is_core)
        return iter([self._touching.concatenated()])
