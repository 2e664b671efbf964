"""Bound neighbourhoods, combined."""

import itertools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, first_equal_in_all
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.grouped import Grouped
from gdbscan.protocols.predicates import Joined, Neighborhoods


def both(parts: list[Neighborhoods]) -> Neighborhoods:
    """The intersection. Groups split the search, if the other parts can be split."""
    groups, rest = [], []
    for part in itertools.chain.from_iterable(map(_operands, parts)):
        if isinstance(part, Grouped):
            groups.append(part.first)
            rest += _operands(part.inner) if part.inner else []
        else:
            rest.append(part)
    inner = _Both(rest) if len(rest) > 1 else rest[0] if rest else None
    if inner and not groups:
        return inner
    if inner and inner.n and inner.take(np.arange(1)) is None:
        return _Both([*rest, Grouped(first_equal_in_all(groups), None)])
    return Grouped(first_equal_in_all(groups), inner)


class _Combined(Neighborhoods):
    """Distances are those of the first part that has any."""

    def __init__(self, parts: list[Neighborhoods]) -> None:
        self.parts, self.n = parts, parts[0].n
        self._measured = next((part for part in parts if part.has_distances), None)
        self.has_distances = self._measured is not None
        self.calls_function = any(part.calls_function for part in parts)
        self.threads = all(part.threads for part in parts)

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self._measured.distances(p, q) if self._measured else super().distances(p, q)

    def twins(self, rows: Rows) -> Rows | None:
        firsts = [first for part in self.parts if (first := part.twins(rows)) is not None]
        return first_equal_in_all(firsts) if len(firsts) == len(self.parts) else None

    def take(self, rows: Rows) -> Neighborhoods | None:
        parts = [subset for part in self.parts if (subset := part.take(rows)) is not None]
        return type(self)(parts) if len(parts) == len(self.parts) else None


class _Both(_Combined):
    """The part with the least effort proposes pairs, and the others test them in order.

    A user's function sees only the pairs that all parts without one accept: its guards.
    """

    def __init__(self, parts: list[Neighborhoods]) -> None:
        super().__init__(parts)
        self._guards = [part for part in parts if not part.calls_function]
        self._in_order = self._guards + [part for part in parts if part.calls_function]

    def prepare(self) -> None:
        self._proposer = min(self._guards or self.parts, key=lambda part: part.effort())
        self._proposer.prepare()
        self._filters = [part for part in self._in_order if part is not self._proposer]
        self.threads &= self._proposer.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return map(self._filtered, self._proposer.neighbors(rows))

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        for pairs in self._proposer.pairs(turns, joined):
            yield self._filtered(pairs.where(joined(pairs.p) != joined(pairs.q)))

    def test(self, p: Rows, q: Rows) -> Mask:
        return _all_hold(self._in_order, p, q)

    def effort(self) -> float:
        return min(part.effort() for part in self._guards or self.parts)

    def subset_effort(self) -> float:
        return min(part.subset_effort() for part in self._guards or self.parts)

    def distances(self, p: Rows, q: Rows) -> Floats:
        if not (self._measured and self._measured.calls_function):
            return super().distances(p, q)
        allowed = _all_hold(self._guards, p, q)
        distance = np.full(len(p), np.inf)
        distance[allowed] = self._measured.distances(p[allowed], q[allowed])
        return distance

    def _filtered(self, pairs: Pairs) -> Pairs:
        pairs = pairs.where(_all_hold(self._filters, pairs.p, pairs.q))
        return pairs if self._proposer is self._measured else Pairs(pairs.p, pairs.q)


class Either(_Combined):
    """The union of two parts: the first's pairs, and those that only the second has."""

    def prepare(self) -> None:
        for part in self.parts:
            part.prepare()
            self.threads &= part.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        first, second = self.parts
        for some in coalesced(first.neighbors(rows)):
            for more in coalesced(second.neighbors(np.unique(some.p))):
                keys = np.union1d(some.where(np.isin(some.p, more.p)).keys(), more.keys())
                yield Pairs(keys >> 32, keys & 0xFFFFFFFF)

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        first, second = self.parts
        for p, q, _ in first.pairs(turns, joined):
            yield Pairs(p, q)
        for p, q, _ in second.pairs(turns, joined):
            yield Pairs(p, q).where(~first.test(p, q))

    def test(self, p: Rows, q: Rows) -> Mask:
        first, second = self.parts
        holds = first.test(p, q)
        rest = np.flatnonzero(~holds)
        holds[rest] = second.test(p[rest], q[rest])
        return holds

    def effort(self) -> float:
        return sum(part.effort() for part in self.parts)

    def subset_effort(self) -> float:
        return sum(part.subset_effort() for part in self.parts)


def _operands(part: Neighborhoods) -> list[Neighborhoods]:
    return part.parts if isinstance(part, _Both) else [part]


def _all_hold(parts: list[Neighborhoods], p: Rows, q: Rows) -> Mask:
    holds = np.ones(len(p), bool)
    for part in parts:
        left = np.flatnonzero(holds & (p != q))
        holds[left] = part.test(p[left], q[left])
    return holds


# Any neighbourhoods, among some of their rows.


def distinct(neighborhoods: Neighborhoods, rows: Rows) -> Rows:
    """The first of each set of twins among these rows."""
    first = neighborhoods.twins(rows) if len(rows) else None
    return rows if first is None else rows[first == np.arange(len(rows))]


def among(neighborhoods: Neighborhoods, rows: Rows) -> Neighborhoods:
    """`take`, also where the predicate offers none."""
    return neighborhoods.take(rows) or Subset(neighborhoods, rows)


class Subset(Neighborhoods):
    def __init__(self, whole: Neighborhoods, rows: Rows) -> None:
        self.n, self.has_distances = len(rows), whole.has_distances
        self._whole, self._rows, self._places = whole, rows, np.full(whole.n, -1)
        self._places[rows] = np.arange(self.n)

    def prepare(self) -> None:
        self._whole.prepare()

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for pairs in self._whole.neighbors(self._rows[rows]):
            yield pairs.where(self._places[pairs.q] >= 0).renumbered(self._places)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self._whole.test(self._rows[p], self._rows[q])

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self._whole.distances(self._rows[p], self._rows[q])
