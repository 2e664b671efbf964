"""What `a & b` and `a | b` become once their operands, the "parts", are bound to data.

An intersection searches with one part, the "proposer", and lets the others test the pairs that it
finds. A union searches with both parts. `Subset` narrows any relation to some of its rows.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, first_equal_in_all, unpack
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.grouped import Grouped
from gdbscan.protocols.predicates import Joined, Neighborhoods


def both(parts: list[Neighborhoods]) -> Neighborhoods:
    """The intersection of these parts.

    Parts such as `Same` that only divide the rows into groups are merged into one `Grouped`. It
    searches each group by itself, provided that the other parts can be narrowed by `take`.
    """
    groupings, others = _groupings_and_others(parts)
    if not others:
        return Grouped(first_equal_in_all(groupings), None)
    inner = _Both(others) if len(others) > 1 else others[0]
    if not groupings:
        return inner
    groups = first_equal_in_all(groupings)
    offers_take = not inner.n or inner.take(np.arange(1)) is not None
    return Grouped(groups, inner) if offers_take else _Both([*others, Grouped(groups, None)])


def _groupings_and_others(parts: list[Neighborhoods]) -> tuple[list[Rows], list[Neighborhoods]]:
    """Flatten an intersection. A grouping has, for each row, the first row of its group."""
    groupings: list[Rows] = []
    others: list[Neighborhoods] = []
    for part in itertools.chain.from_iterable(map(_conjuncts, parts)):
        if isinstance(part, Grouped):
            groupings.append(part.first)
            others += _conjuncts(part.inner) if part.inner else []
        else:
            others.append(part)
    return groupings, others


class _Combined(Neighborhoods):
    """What an intersection and a union share. Distances are those of the first part with any."""

    needs_check = False

    def __init__(self, parts: list[Neighborhoods]) -> None:
        self.parts = parts
        self.n = parts[0].n
        self.symmetric = all(part.symmetric for part in parts)
        self._with_distances = next((part for part in parts if part.has_distances), None)
        self.has_distances = self._with_distances is not None
        self.calls_function = any(part.calls_function for part in parts)
        self.threads = all(part.threads for part in parts)

    def distances(self, p: Rows, q: Rows) -> Floats:
        if self._with_distances is None:
            return super().distances(p, q)
        return self._with_distances.distances(p, q)

    def rank(self, rows: Rows) -> Rows:
        """The key by which a border object picks among equally near cores."""
        if self.symmetric or self._with_distances is None:
            return rows
        return self._with_distances.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        """Rows are duplicates if they are so in every part. None if some part cannot tell."""
        firsts = [part.twins(rows) for part in self.parts]
        known = [first for first in firsts if first is not None]
        return first_equal_in_all(known) if len(known) == len(self.parts) else None

    def take(self, rows: Rows) -> Neighborhoods | None:
        subsets = [part.take(rows) for part in self.parts]
        known = [subset for subset in subsets if subset is not None]
        return type(self)(known) if len(known) == len(self.parts) else None


class _Both(_Combined):
    """An intersection. The part with the least `effort` lists pairs, and the others test them.

    The parts that call no user's function are its "guards". They go first, so that a user's
    function sees only the pairs that they accept.
    """

    def __init__(self, parts: list[Neighborhoods]) -> None:
        super().__init__(parts)
        self._guards = [part for part in parts if not part.calls_function]
        self._functions = [part for part in parts if part.calls_function]
        self._may_propose = self._guards or self._functions

    def prepare(self) -> None:
        self._proposer = min(self._may_propose, key=lambda part: part.effort())
        self._proposer.prepare()
        self.threads &= self._proposer.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return map(self._filtered, self._proposer.neighbors(rows))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        for pairs in self._proposer.pairs(positions, joined):
            # Rows that are in one cluster already need no test.
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield self._filtered(pairs)
            # The proposer lists a pair once, but a one-way filter must see both directions.
            if self._proposer.symmetric and not self.symmetric:
                yield self._filtered(pairs.flipped())

    def test(self, p: Rows, q: Rows) -> Mask:
        return _all_hold(self._guards + self._functions, p, q)

    def effort(self) -> float:
        return min(part.effort() for part in self._may_propose)

    def subset_effort(self) -> float:
        return min(part.subset_effort() for part in self._may_propose)

    def distances(self, p: Rows, q: Rows) -> Floats:
        if not (self._with_distances and self._with_distances.calls_function):
            return super().distances(p, q)
        # A pair that the guards keep from the function is infinitely far.
        allowed = _all_hold(self._guards, p, q)
        distance = np.full(len(p), np.inf)
        distance[allowed] = self._with_distances.distances(p[allowed], q[allowed])
        return distance

    def within_groups(self, groups: Rows) -> Neighborhoods | None:
        """The intersection within groups. It is enough that one guard keeps them apart."""
        for guard in self._guards:
            if split := guard.within_groups(groups):
                return _Both([split if part is guard else part for part in self.parts])
        return None

    def _filtered(self, pairs: Pairs) -> Pairs:
        """The proposed pairs that pass. They keep distances only if the proposer defines those."""
        filters = [part for part in self._guards + self._functions if part is not self._proposer]
        pairs = pairs.where(_all_hold(filters, pairs.p, pairs.q))
        return pairs if self._proposer is self._with_distances else Pairs(pairs.p, pairs.q)


class Either(_Combined):
    """The union of two parts: the first's pairs, and those that only the second has."""

    def prepare(self) -> None:
        for part in self.parts:
            part.prepare()
            self.threads &= part.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        first, second = self.parts
        # A block must hold whole neighbourhoods, and the two parts cut their blocks differently.
        for block in coalesced(first.neighbors(rows)):
            for from_second in coalesced(second.neighbors(np.unique(block.p))):
                from_first = block.where(np.isin(block.p, from_second.p))
                yield Pairs(*unpack(np.union1d(from_first.keys(), from_second.keys())))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        if not self.symmetric:
            yield from super().pairs(positions, joined)
            return
        first, second = self.parts
        for p, q, _ in first.pairs(positions, joined):
            yield Pairs(p, q)
        for p, q, _ in second.pairs(positions, joined):
            yield Pairs(p, q).where(~first.test(p, q))

    def test(self, p: Rows, q: Rows) -> Mask:
        first, second = self.parts
        holds = first.test(p, q)
        undecided = np.flatnonzero(~holds)
        holds[undecided] = second.test(p[undecided], q[undecided])
        return holds

    def effort(self) -> float:
        return sum(part.effort() for part in self.parts)

    def subset_effort(self) -> float:
        return sum(part.subset_effort() for part in self.parts)


def among(neighborhoods: Neighborhoods, rows: Rows) -> Neighborhoods:
    """The relation among these rows alone, numbered from 0, even if it offers no `take`."""
    return neighborhoods.take(rows) or Subset(neighborhoods, rows)


class Subset(Neighborhoods):
    """Some rows of a relation. It searches the whole, and drops the neighbours outside them."""

    def __init__(self, whole: Neighborhoods, rows: Rows) -> None:
        self.n = len(rows)
        self.symmetric = whole.symmetric
        self.has_distances = whole.has_distances
        self._whole = whole
        self._rows = rows
        self._positions = np.full(whole.n, -1)
        self._positions[rows] = np.arange(self.n)

    def prepare(self) -> None:
        self._whole.prepare()

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for pairs in self._whole.neighbors(self._rows[rows]):
            yield pairs.where(self._positions[pairs.q] >= 0).renumbered(self._positions)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self._whole.test(self._rows[p], self._rows[q])

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self._whole.distances(self._rows[p], self._rows[q])


def _conjuncts(part: Neighborhoods) -> list[Neighborhoods]:
    return part.parts if isinstance(part, _Both) else [part]


def _all_hold(parts: list[Neighborhoods], p: Rows, q: Rows) -> Mask:
    """Whether every part accepts each pair. A part sees only what those before it accepted."""
    holds = np.ones(len(p), bool)
    for part in parts:
        undecided = np.flatnonzero(holds & (p != q))
        holds[undecided] = part.test(p[undecided], q[undecided])
    return holds
