"""Finding the cores by themselves, before any links, under any core test and any relation.

`find_cores` takes a combination such as `a & b` apart. It decides each operand in the quickest way
that the operand allows, and only for the rows that the earlier operands leave undecided.

An `Additive` test is a sum of the neighbours' weights. The middle of this file decides it over a
one-way relation, in which q may be a neighbour of p without the reverse. Such a pair is called an
arc. If the arcs are very many, the rows are split into random subsets: a row that is a core within
its subset is one in the whole, and needs no further search.

`CoresFirst`, at the end, clusters a symmetric relation in this order. Links and borders need
nothing but the mask of the cores, so an index can find them whatever the test was.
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

# Within its subset, a typical row should still find this many times the weight that a core needs.
_SAFETY_FACTOR = 4
_FEWEST_SUBSETS = 4  # Fewer would save too little to repay starting again.


def cores_of(neighborhoods: Neighborhoods, core: Cores, run: Run) -> Mask:
    """Which rows are cores? This is for a caller that wants no clusters.

    Unlike `find_cores`, it collapses duplicates and prepares the neighbourhoods itself.
    """
    if not neighborhoods.n:
        return np.empty(0, bool)
    collapsed = collapse(neighborhoods, core)
    if collapsed is None:
        neighborhoods.prepare()
        return find_cores(neighborhoods, core, run)
    duplicates, merged_core = collapsed
    distinct = _prepared_subset(neighborhoods, duplicates.firsts)
    return find_cores(distinct, merged_core, run)[duplicates.sets]


def find_cores(neighborhoods: Neighborhoods, core: Cores, run: Run) -> Mask:
    """Which rows are cores? The neighbourhoods must be prepared, and may be one-way."""
    # `allowed` marks the rows that may be cores, and `test` is what they must still pass.
    allowed, test = ungated(core, neighborhoods.n)
    if test is None or not allowed.any():
        return allowed
    if isinstance(test, ShortCircuit):
        passed = find_cores(neighborhoods, Gated(allowed, test.first), run)
        # `ask_if` is the result of the first test that leaves a row undecided: True in `a & b`, and
        # False in `a | b`.
        undecided = allowed & (passed == test.ask_if)
        second = find_cores(neighborhoods, Gated(undecided, test.second), run)
        return np.where(undecided, second, passed)
    if isinstance(test, Additive):
        if not neighborhoods.symmetric:
            return allowed & _one_way_cores(neighborhoods, test, run, may_split=True)
        answers = neighborhoods.answers(test, run) or OnePass(neighborhoods, test, run)
        return allowed & answers.cores()
    gated = Gated(allowed, test)
    by_index = neighborhoods.answers(gated, run) if neighborhoods.symmetric else None
    return (by_index or Textbook(neighborhoods, gated, run)).cores()


def _prepared_subset(neighborhoods: Neighborhoods, rows: Rows) -> Neighborhoods:
    subset = neighborhoods.take(rows)
    assert subset is not None
    subset.prepare()
    return subset


def _one_way_cores(neighborhoods: Neighborhoods, core: Additive, run: Run, may_split: bool) -> Mask:
    """The cores under a sum of weights, from one pass over the arcs.

    With `may_split`, it asks once, when the arcs prove many, whether subsets would be quicker.
    """
    # A row counts as its own neighbour, but no arc says so. Its total starts at its weight.
    totals = core.weights.copy()
    is_core = totals >= core.threshold
    if is_core.all():
        return is_core

    def add_to_totals(arcs: Pairs) -> int:
        core.add(totals, is_core, arcs.p, arcs.q)
        return arcs.size

    n_arcs = 0
    subsets: list[Rows] = []
    for n_added in Textbook(neighborhoods, core, run).map_pairs(add_to_totals):
        n_arcs += n_added
        if may_split and n_arcs > budget(neighborhoods.n):
            may_split = False
            rows_seen = max(int(np.count_nonzero(totals > core.weights)), 1)
            if subsets := _subsets(neighborhoods, core, degree=n_arcs / rows_seen):
                break
    return _cores_by_subsets(neighborhoods, subsets, core, run) if subsets else is_core


def _subsets(neighborhoods: Neighborhoods, core: Additive, degree: float) -> list[Rows]:
    """A random partition of the rows, or no subsets if that would not save time.

    `degree` is the mean number of arcs from a row.
    """
    n = neighborhoods.n
    # With s subsets a row keeps 1/s of its neighbours, and most cores must still be cores.
    most_that_stay_dense = degree * core.weights.mean() / (_SAFETY_FACTOR * core.threshold)
    # They cost `degree * n / s + s * ARCS_PER_SUBSET` arcs in all, which is least at this s.
    quickest = math.sqrt(degree * n / ARCS_PER_SUBSET())
    count = int(min(most_that_stay_dense, quickest, n))
    if count < _FEWEST_SUBSETS or neighborhoods.take(np.arange(1)) is None:
        return []
    return [np.sort(rows) for rows in np.array_split(sample(n, n), count)]


def _cores_by_subsets(
    neighborhoods: Neighborhoods, subsets: list[Rows], core: Additive, run: Run
) -> Mask:
    """Find the cores within each subset. Only the remaining rows list all their neighbours."""
    is_core = np.zeros(neighborhoods.n, bool)
    for rows in subsets:
        subset = _prepared_subset(neighborhoods, rows)
        is_core[rows] = _one_way_cores(subset, core.take(rows), run, may_split=False)
    # `lists` gives whole neighbourhoods, which include the row itself. So these totals start at 0.
    totals = np.zeros(len(is_core), np.intp)
    for pairs in lists(neighborhoods, np.flatnonzero(~is_core), run):
        core.add(totals, is_core, pairs.p, pairs.q)
    return is_core


class CoresFirst(Answers):
    """Finds the cores with `find_cores`. The index, or else `_FromCores`, then finds the rest."""

    _rest: Answers
    """The answers given the cores. The engine asks for `cores` first, which sets this."""

    def __init__(self, neighborhoods: Neighborhoods, core: Cores, run: Run) -> None:
        self._neighborhoods = neighborhoods
        self._core = core
        self._run = run

    def cores(self) -> Mask:
        # A `Gated` without a test stands for cores that are known already.
        known = Gated(find_cores(self._neighborhoods, self._core, self._run))
        by_index = self._neighborhoods.answers(known, self._run)
        self._rest = by_index or _FromCores(self._neighborhoods, known, self._run)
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
    """Each border object `p` with each core `q` next to it, if `links` has searched from cores."""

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
