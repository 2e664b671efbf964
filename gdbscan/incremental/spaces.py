"""Spaces whose `extended` takes time for the new objects only, and what a metric has learnt."""

import copy
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.data import Data
from gdbscan.domains.records.gower import GowerSpace
from gdbscan.domains.sets.jaccard import Jaccard, _width
from gdbscan.domains.strings.bounds import MAX_PREFIX, Bounds, bounds_for, unpaired
from gdbscan.domains.strings.sequences import as_strings
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.vectors.space import NormSpace, Vectors
from gdbscan.domains.vectors.whitened import Mahalanobis, StandardizedEuclidean
from gdbscan.engine.pairs import Pairs
from gdbscan.incremental.table import Table
from gdbscan.jit import SMALL, kernel, popcount
from gdbscan.spaces.base import Measure, Space

_FEW = 64  # for more queries than this, rapidfuzz's own scan repays its preparation


def growing(space: Space, keys: Data) -> Space:
    if type(space).extended is Space.extended:
        raise TypeError(
            "Incremental needs a metric that can measure new objects, which a distance matrix or "
            "a graph cannot. Add row numbers or nodes, with a function of two of them as metric."
        )
    if type(space) is Vectors:
        return GrowingVectors(space)
    return GrowingStrings(space, keys) if type(space) is StringSpace else space


def learnt(measure: Measure, space: Space, keys: Data) -> Hashable:
    """What this space has taken from its objects, or None if its distances depend on no others."""
    if isinstance(measure, Mahalanobis) and measure.VI is None:
        return object()  # equal to nothing, since any change moves a covariance
    if isinstance(measure, StandardizedEuclidean) and measure.V is None:
        return object()
    if isinstance(measure, Jaccard) and isinstance(keys.values, list):
        return _width(keys)  # lists of 0 and 1 are rows of a matrix only while all lists are such
    if isinstance(space, GowerSpace):
        return space.triangle, *((c.name, c.range, c.codes is None) for c in space._columns)
    return getattr(space.norm, "unit", None) if isinstance(space, NormSpace) else None


class GrowingVectors(Vectors):
    def __init__(self, space: Vectors) -> None:
        vars(self).update(vars(space))
        self._table: Table | None = None

    def keep(self, rows: Rows) -> None:
        super().keep(rows)
        self._table = None

    def extended(self, data: Data) -> Self:
        new, space = Vectors.extended(self.take(np.empty(0, np.intp)), data), copy.copy(self)
        names = ["points"] if self.points is self.values else ["points", "values"]
        table = self._table or Table(**{name: getattr(self, name) for name in names})
        table = table.appended(new.n, **{name: getattr(new, name) for name in names})
        space.n, space._table = table.n, table
        space.points, space.values = table.points, getattr(table, names[-1])
        return space


class GrowingStrings(Space):
    """Keeps the sequences as they came, and makes a `StringSpace` of those that are measured."""

    def __init__(self, space: StringSpace, keys: Data) -> None:
        super().__init__(keys.n)
        self.scorer, self.triangle, self.cost = space.scorer, space.triangle, space.cost
        self._table = Table(**_sketched(keys.unwrapped()))
        self._longest = int(self._table.length.max())

    def plain(self, rows: Rows) -> StringSpace:
        space = StringSpace(self.scorer, Data(self._table.item[rows]))
        space.calls = self.calls
        return space

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        first = np.arange(len(p))
        return self.plain(np.append(p, q)).measure(first, first + len(p), cutoff)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        bounded = self.scorer.edits or self.scorer.prefix_weight is not None
        if bounded and self.n > SMALL and len(rows) <= _FEW:
            bounds = bounds_for(self.scorer, eps, self._longest)
            p, q = _sift(rows, others, self._table.length, self._table.signature, bounds)
            if len(p) < len(others) + _FEW:
                return self.close(p, q, eps)
        names = np.append(rows, others)
        places = np.arange(len(names))
        pairs = self.plain(names).within(places[: len(rows)], places[len(rows) :], eps)
        return pairs.renumbered(names)

    def keep(self, rows: Rows) -> None:
        old = self._table
        self._table = Table(
            item=old.item[rows], length=old.length[rows], signature=old.signature[rows]
        )

    def extended(self, data: Data) -> Self:
        data, space = data.unwrapped(), copy.copy(self)
        as_strings(data)
        as_strings(Data([self._table.item[0], *data.objects[:1]]))  # one kind, old and new
        space._table = self._table.appended(data.n, **_sketched(data))
        space.n = space._table.n
        space._longest = int(space._table.length[self.n :].max(initial=self._longest))
        return space

    def rank(self, rows: Rows) -> Rows:
        return self.plain(rows).rank(np.arange(len(rows)))

    def twins(self, rows: Rows) -> Rows:
        return self.plain(rows).twins(np.arange(len(rows)))


def _sketched(data: Data) -> dict[str, Array]:
    return {
        "item": data.boxed,
        "length": np.fromiter(map(len, data.objects), np.int32, data.n),
        "signature": np.fromiter(map(_signature, data.objects), np.uint64, data.n),
    }


def _signature(sequence: Any) -> int:
    """A bit for each fact such as "has a second e", as in `Packed`, but fixed for all time."""
    bits, seen = 0, dict[int, int]()
    for code in map(ord if isinstance(sequence, str) else _code, sequence):
        seen[code] = bit = seen.get(code, code) + 27  # past the other letters
        bits |= 1 << bit % 64
    return bits


def _code(token: Any) -> int:
    """Unlike `hash`, the same in the process that loads a pickle."""
    if isinstance(token, str):
        return sum(map(ord, token))
    return hash(token) if isinstance(token, int | float | np.number) and token == token else 0


@kernel
def _sift(
    rows: Rows, others: Rows, lengths: Array, signatures: Array, bounds: Bounds
) -> tuple[Rows, Rows]:
    """The pairs that neither their lengths nor their signatures rule out."""
    p, q = np.empty(len(rows) * len(others), np.intp), np.empty(len(rows) * len(others), np.intp)
    most, count = np.empty(len(bounds.loss), np.intp), 0
    for row in rows:
        length, signature = np.intp(lengths[row]), signatures[row]
        for other_length in range(len(most)):
            spare = unpaired(bounds, length, other_length, MAX_PREFIX)  # type: ignore[arg-type]
            most[other_length] = spare if spare >= abs(length - other_length) else -1
        for other in others:
            at = np.uint64(other)
            if popcount(signatures[at] ^ signature) <= most[np.uint64(lengths[at])]:
                p[count], q[count] = row, other
                count += 1
    return p[:count], q[:count]
