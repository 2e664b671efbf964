"""The search for neighbours within groups: `Same` or `by=`, alone or with another neighbourhood.

That other neighbourhood is `inner`. There are three routes:

- A small group has each of its pairs tested, and many such groups share one call.
- A large group gets a search of its own, over `inner.take(rows)`. Without `inner` it is a clique,
  in which all rows are neighbours.
- If the groups are many and `inner.within_groups` offers it, one search serves them all.

The index of a large group may also find that group's cores, links and borders by itself, without
listing pairs. `Grouped.answers` collects those, and leaves the other groups to the engine.

A group is numbered by its first row, so some numbers have an empty group. A "position" counts the
rows as sorted by group. The search of a large group numbers that group's rows from 0.
"""

import copy
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Groups, Mask, Rows, batches, first_equal_in_all, ranges
from gdbscan.engine.additive import Additive
from gdbscan.engine.formulas import Gated
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.stored import Stored
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

OWN_ANSWERS_FROM = Tunable(2000)
"""From this size of group on, it pays to let an index find cores, links and borders itself.

So such a group is never tested pair by pair, and a few of them do not share one search.
"""

ONE_SEARCH_FROM = Tunable(400_000)
"""The number of pairs in all groups from which one search for them all repays its start."""

_TESTS_PER_ROW = 3  # Such a search costs as much as this many tests for each row.
_SMALL_GROUP = 64  # Up to this size, testing all pairs costs less than starting a search.
_SMALL_CLIQUE = 256  # The same, where there is nothing to test.
_TESTED_AT_ONCE = BLOCK // 8


def first_in_group(groups: Rows) -> Rows:
    """For each position, the first that has the same group number."""
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return firsts[inverse]


class Grouped(Neighborhoods):
    """Rows of one group that are also neighbours under `inner`, if there is one.

    `first` has the first row of each row's group. `inner` must offer `take`.
    """

    needs_check = False

    def __init__(self, first: Rows, inner: Neighborhoods | None) -> None:
        self.n = len(first)
        self.first = first
        self.inner = inner
        self.symmetric = inner is None or inner.symmetric
        self.has_distances = inner is not None and inner.has_distances
        self.calls_function = inner is not None and inner.calls_function
        self.threads = inner is None or inner.threads

    def prepare(self) -> None:
        groups = Groups(self.first)
        if together := self._one_search(groups.sizes):
            # That search keeps the groups apart by itself, so all rows pass for one large group.
            groups = Groups(np.zeros(self.n, np.intp))
            searches = {0: together}
        else:
            large = np.flatnonzero(groups.sizes > self._largest_tested(groups.sizes))
            searches = {group: self._search_among(groups[group]) for group in large.tolist()}
        for search in searches.values():
            search.prepare()
            self.threads &= search.threads
        self._groups = groups
        self._searches = searches  # By the number of each large group.
        self._is_large = np.zeros(len(groups), bool)
        self._is_large[list(searches)] = True

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        group_of = self._groups.labels[rows]
        is_large = self._is_large[group_of]
        yield from self._tested_in_group(rows[~is_large], group_of[~is_large])
        for group in np.unique(group_of[is_large]).tolist():
            members = self._groups[group]
            asked = members.searchsorted(rows[group_of == group])
            for pairs in self._searches[group].neighbors(asked):
                yield pairs.renumbered(members)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of all pairs: those of the rows at these positions."""
        rows = self._groups.rows[positions]
        group_of = self._groups.labels[rows]
        is_large = self._is_large[group_of]
        if self.symmetric:  # It is enough to test each row against the later ones of its group.
            next_positions = positions[~is_large] + 1
            yield from self._tested_from(rows[~is_large], group_of[~is_large], next_positions)
        else:
            for pairs in self._tested_in_group(rows[~is_large], group_of[~is_large]):
                yield pairs.where(pairs.p != pairs.q)
        for group in np.unique(group_of[is_large]).tolist():
            within_group = positions[group_of == group] - self._groups.starts[group]
            yield from self._searched(group, within_group, joined)

    def answers(self, core: Cores, run: Run) -> Answers | None:
        """The cores, links and borders, if the index of some group finds them by itself."""
        if not self.symmetric:
            return None
        by_index: dict[int, Answers] = {}
        for group, search in self._searches.items():
            if search.n < OWN_ANSWERS_FROM():
                continue
            if answers := search.answers(core.take(self._groups[group]), run):
                by_index[group] = answers
        if not by_index:
            return None
        rest = self._answers_without(list(by_index), core, run)
        return _GroupAnswers(rest, [(self._groups[group], by_index[group]) for group in by_index])

    def _answers_without(self, answered: list[int], core: Cores, run: Run) -> Answers:
        """The engine's own answers, from a copy in which these groups have no pairs."""
        no_pairs = Pairs.concatenate([])
        emptied = {group: Stored(self._searches[group].n, no_pairs) for group in answered}
        rest = copy.copy(self)
        rest._searches = self._searches | emptied
        if isinstance(core, Additive):  # A sum of weights needs only one pass over the pairs.
            return OnePass(rest, core, run)
        # Any other test reads whole neighbourhoods, so it must not see the rows of those groups.
        is_left = np.ones(self.n, bool)
        is_left[self._groups.members(np.array(answered))] = False
        return Textbook(rest, Gated(is_left, core), run)

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = np.asarray(self.first[p] == self.first[q])
        if self.inner:
            undecided = np.flatnonzero(holds & (p != q))
            holds[undecided] = self.inner.test(p[undecided], q[undecided])
        return holds

    def effort(self) -> float:
        sizes = np.bincount(self.first)
        pairs_in_groups = float(sizes @ sizes)
        return pairs_in_groups * rates.RANDOM_ACCESS

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(p, q) if self.inner else super().distances(p, q)

    def rank(self, rows: Rows) -> Rows:
        return self.inner.rank(rows) if self.inner else rows

    def twins(self, rows: Rows) -> Rows | None:
        """The position of each row's first duplicate, which must be in the same group."""
        if self.inner is None:
            return first_in_group(self.first[rows])
        inner = self.inner.twins(rows)
        return None if inner is None else first_equal_in_all([self.first[rows], inner])

    def take(self, rows: Rows) -> "Grouped":
        inner = self.inner.take(rows) if self.inner else None
        return Grouped(first_in_group(self.first[rows]), inner)

    def _search_among(self, members: Rows) -> Neighborhoods:
        search = self.inner.take(members) if self.inner else _Clique(len(members))
        assert search is not None
        return search

    def _one_search(self, sizes: Rows) -> Neighborhoods | None:
        """One search for groups of these sizes, if `inner` offers it and their pairs are many."""
        if self.inner is None:
            return None
        pairs_in_groups = sizes @ sizes
        if pairs_in_groups < ONE_SEARCH_FROM() + _TESTS_PER_ROW * self.n:
            return None
        # The more groups there are, the larger one must be to justify starting a search for each.
        n_groups = np.count_nonzero(sizes)
        if sizes.max() >= OWN_ANSWERS_FROM() * n_groups:
            return None
        # `within_groups` needs the groups numbered from 0 with no gaps.
        numbers = np.cumsum(sizes > 0) - 1
        return self.inner.within_groups(numbers[self.first])

    def _largest_tested(self, sizes: Rows) -> float:
        """The size up to which a group's pairs are all tested."""
        if self.inner is None:
            return _SMALL_CLIQUE
        largest = OWN_ANSWERS_FROM() - 1
        # The estimate takes time, so it is made only if some group depends on it.
        if not ((sizes > _SMALL_GROUP) & (sizes <= largest)).any():
            return _SMALL_GROUP
        # One row's search costs `subset_effort` tests, so a smaller group is quicker to test.
        return min(max(self.inner.subset_effort(), _SMALL_GROUP), largest)

    def _tested_in_group(self, rows: Rows, group_of: Rows) -> Iterator[Pairs]:
        """Test each row against all of its group, which is `group_of[i]`."""
        return self._tested_from(rows, group_of, self._groups.starts[group_of])

    def _tested_from(self, rows: Rows, group_of: Rows, starts: Rows) -> Iterator[Pairs]:
        """Test each row against those from the position `starts[i]` to the end of its group."""
        sizes = self._groups.starts[group_of + 1] - starts
        for batch in batches(sizes, _TESTED_AT_ONCE):
            p = np.repeat(rows[batch], sizes[batch])
            q = self._groups.rows[ranges(starts[batch], sizes[batch])]
            yield Pairs(p, q).where(self.test(p, q))

    def _searched(self, group: int, within_group: Rows, joined: Joined) -> Iterator[Pairs]:
        """`pairs` of one large group's search, in the row numbers of the whole."""
        members = self._groups[group]
        search = self._searches[group]
        for pairs in search.pairs(within_group, lambda rows: joined(members[rows])):
            yield pairs.renumbered(members)


class _GroupAnswers(Answers):
    """The cores, links and borders of all groups, put together from several sources.

    `answered` has the rows and the index's own answers of each large group. `rest` answers for all
    other rows, and sees no neighbours in those groups.
    """

    def __init__(self, rest: Answers, answered: list[tuple[Rows, Answers]]) -> None:
        self._rest = rest
        self._answered = answered

    def cores(self) -> Mask:
        is_core = self._rest.cores()
        for rows, of_index in self._answered:
            is_core[rows] = of_index.cores()
        return is_core

    def links(self, is_core: Mask) -> Rows:
        components = self._rest.links(is_core)
        for rows, of_index in self._answered:
            components[rows] = rows[of_index.links(is_core[rows])]
        return components

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        yield from self._rest.borders(is_core)
        for rows, of_index in self._answered:
            if is_core[rows].any():
                yield from (pairs.renumbered(rows) for pairs in of_index.borders(is_core[rows]))


class _Clique(Neighborhoods):
    """All rows are neighbours. Once the first few have linked the rest, no pair is listed."""

    threads = True

    def __init__(self, n: int) -> None:
        self.n = n

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (Pairs.around(row, np.arange(self.n)) for row in rows.tolist())

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        for row in positions.tolist():
            components = joined(np.arange(row, self.n))
            apart = np.flatnonzero(components != components[0])
            if not len(apart):
                return  # All later rows are joined with this one, and so with each other.
            yield Pairs.around(row, row + apart)
