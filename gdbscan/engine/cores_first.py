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
        return allowed & _additive_cores(neighborhoods, test, run)
    gated = Gated(allowed, test)
    by_index = neighborhoods.answers(gated, run) if neighborhoods.symmetric else None
    return (by_index or Textbook(neighborhoods, gated, run)).cores()


def _additive_cores(neighborhoods: Neighborhoods, core: Additive, run: Run) -> Mask:
    """The cores under a sum of weights, which can take the pairs in any order."""
    if neighborhoods.symmetric:
        return (neighborhoods.answers(core, run) or OnePass(neighborhoods, core, run)).cores()
    # A row counts as its own neighbour, but no arc says so. Its total starts at its weight.
    totals = core.weights.copy()
    is_core = totals >= core.threshold
    if is_core.all():
        return is_core
    # Count arcs until they are known to be many, and then decide once whether subsets would pay.
    arcs = 0
    has_decided = False
    for size in _count_arcs(neighborhoods, core, totals, is_core, run):
        arcs += size
        if not has_decided and arcs > budget(neighborhoods.n):
            has_decided = True
            rows_seen = max(int(np.count_nonzero(totals > core.weights)), 1)
            if subsets := _subsets(neighborhoods, core, degree=arcs / rows_seen):
                break
    else:
        return is_core
    return _additive_cores_by_subsets(neighborhoods, subsets, core, run)


def _count_arcs(
    neighborhoods: Neighborhoods, core: Additive, totals: Rows, is_core: Mask, run: Run
) -> Iterator[int]:
    """Go through the arcs of a one-way relation, and yield the size of each block of them.

    As the blocks are taken, this updates two arguments in place. Each arc from p to q adds the
    weight of q to `totals[p]`, and `is_core[p]` is set once that total reaches the threshold.
    """

    def count(arcs: Pairs) -> int:
        core.add(totals, is_core, arcs.p, arcs.q)
        return arcs.size

    return Textbook(neighborhoods, core, run).map_pairs(count)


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


def _additive_cores_by_subsets(
    neighborhoods: Neighborhoods, subsets: list[Rows], core: Additive, run: Run
) -> Mask:
    """Find the cores within each subset. Only the remaining rows list all their neighbours."""
    is_core = core.weights >= core.threshold
    for rows in subsets:
        subset = neighborhoods.take(rows)
        assert subset is not None
        subset.prepare()
        subset_test = core.take(rows)
        subset_totals = subset_test.weights.copy()
        is_core_in_subset = is_core[rows]
        for _ in _count_arcs(subset, subset_test, subset_totals, is_core_in_subset, run):
            pass
        is_core[rows] = is_core_in_subset
    # `lists` gives whole neighbourhoods, which include the row itself. So these totals start at 0.
    totals = np.zeros(len(is_core), np.intp)
    for pairs in lists(neighborhoods, np.flatnonzero(~is_core), run):
        core.add(totals, is_core, pairs.p, pairs.q)
    return is_core


class CoresFirst(Answers):
    """Finds the cores with `find_cores`. The index, or else `_FromCores`, then finds the rest."""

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
