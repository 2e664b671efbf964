"""Neighbours within groups: `Same`, alone or together with another neighbourhood."""

import copy
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Groups, Mask, Rows, batches, first_equal_in_all, ranges
from gdbscan.engine.additive import Additive
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.stored import Stored
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Answers, Cores, Joined, Neighborhoods
from gdbscan.runtime.run import Run

_SMALL_GROUP = 64  # up to this size, testing all pairs costs less than starting a search
_SMALL_CLIQUE = 256  # the same, where there is nothing to test
_OWN_ANSWERS = 2000  # from this size on, an index's own answers repay their fixed cost


class Grouped(Neighborhoods):
    """Rows of one group that are also neighbours under `inner`, if there is one.

    Large groups get a search each. The small ones are tested together, pair by pair.
    """

    def __init__(self, first: Rows, inner: Neighborhoods | None) -> None:
        self.n, self.first, self.inner = len(first), first, inner
        self.has_distances = inner is not None and inner.has_distances
        self.calls_function = inner is not None and inner.calls_function
        self.threads = inner is None or inner.threads

    def prepare(self) -> None:
        self._groups = Groups(self.first)
        self._searches: dict[int, Neighborhoods] = {}
        self._is_large = self._groups.sizes > self._largest_tested()
        for group in np.flatnonzero(self._is_large).tolist():
            members = self._groups[group]
            search = self.inner.take(members) if self.inner else _Clique(len(members))
            assert search is not None
            search.prepare()
            self._searches[group] = search
            self.threads &= search.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        groups = self.first[rows]
        large = self._is_large[groups]
        small = groups[~large]
        yield from self._tested(rows[~large], self._groups.starts[small], self._groups.sizes[small])
        for group in np.unique(groups[large]).tolist():
            members = self._groups[group]
            for pairs in self._searches[group].neighbors(
                members.searchsorted(rows[groups == group])
            ):
                yield pairs.renumbered(members)

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        # A turn is a place in the rows as they are sorted by group.
        groups = self.first[self._groups.rows[turns]]
        large = self._is_large[groups]
        places, ends = turns[~large], self._groups.starts[groups[~large] + 1]
        yield from self._tested(self._groups.rows[places], places + 1, ends - places - 1)
        for group in np.unique(groups[large]).tolist():
            own = turns[groups == group] - self._groups.starts[group]
            yield from self._searched(group, own, joined)

    def answers(self, core: Cores, run: Run) -> Answers | None:
        if not isinstance(core, Additive):
            return None
        parts, rest = [], copy.copy(self)
        rest._searches = dict(self._searches)
        for group, search in self._searches.items():
            members = self._groups[group]
            within = Additive(core.weights[members], core.threshold)
            if len(members) >= _OWN_ANSWERS and (own := search.answers(within, run)):
                parts.append((members, own))
                rest._searches[group] = Stored(len(members), Pairs.concatenate([]))
        return _Overlaid(OnePass(rest, core, run), parts) if parts else None

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = np.asarray(self.first[p] == self.first[q])
        if self.inner:
            left = np.flatnonzero(holds & (p != q))
            holds[left] = self.inner.test(p[left], q[left])
        return holds

    def effort(self) -> float:
        sizes = np.bincount(self.first)
        return 1e-8 * float(sizes @ sizes)

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(p, q) if self.inner else super().distances(p, q)

    def rank(self, rows: Rows) -> Rows:
        return self.inner.rank(rows) if self.inner else rows

    def twins(self, rows: Rows) -> Rows | None:
        if self.inner is None:
            return self._firsts(rows)
        inner = self.inner.twins(rows)
        return None if inner is None else first_equal_in_all([self.first[rows], inner])

    def take(self, rows: Rows) -> "Grouped":
        return Grouped(self._firsts(rows), self.inner and self.inner.take(rows))

    def _largest_tested(self) -> float:
        """The size up to which a group's pairs are all tested."""
        if self.inner is None:
            return _SMALL_CLIQUE
        sizes = self._groups.sizes
        if not ((sizes > _SMALL_GROUP) & (sizes < _OWN_ANSWERS)).any():
            return _SMALL_GROUP
        return min(max(self.inner.subset_effort(), _SMALL_GROUP), _OWN_ANSWERS - 1)

    def _firsts(self, rows: Rows) -> Rows:
        return first_equal_in_all([self.first[rows], np.zeros_like(rows)])

    def _tested(self, rows: Rows, starts: Rows, sizes: Rows) -> Iterator[Pairs]:
        for batch in batches(sizes, BLOCK // 8):
            q = self._groups.rows[ranges(starts[batch], sizes[batch])]
            p = np.repeat(rows[batch], sizes[batch])
            yield Pairs(p, q).where(self.test(p, q))

    def _searched(self, group: int, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        members = self._groups[group]
        for pairs in self._searches[group].pairs(turns, lambda rows: joined(members[rows])):
            yield pairs.renumbered(members)


class _Overlaid(Answers):
    """Some groups answer for themselves. In `rest` their rows have no neighbours."""

    def __init__(self, rest: Answers, parts: list[tuple[Rows, Answers]]) -> None:
        self._rest, self._parts = rest, parts

    def cores(self) -> Mask:
        is_core = self._rest.cores()
        for rows, own in self._parts:
            is_core[rows] = own.cores()
        return is_core

    def links(self, is_core: Mask) -> Rows:
        names = self._rest.links(is_core)
        for rows, own in self._parts:
            names[rows] = rows[own.links(is_core[rows])]
        return names

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        yield from self._rest.borders(is_core)
        for rows, own in self._parts:
            if is_core[rows].any():
                yield from (pairs.renumbered(rows) for pairs in own.borders(is_core[rows]))


class _Clique(Neighborhoods):
    """All rows are neighbours. The first few join the rest, whose pairs then need no listing."""

    threads = True

    def __init__(self, n: int) -> None:
        self.n = n

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (Pairs.around(row, np.arange(self.n)) for row in rows.tolist())

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        for row in turns.tolist():
            names = joined(np.arange(row, self.n))
            apart = np.flatnonzero(names != names[0])
            if not len(apart):
                return
            yield Pairs.around(row, row + apart)
