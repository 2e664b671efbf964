"""Strings that grow in number, with a quick scan for the few that no index holds yet."""

import copy
from typing import Any, Self

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.data import Data
from gdbscan.domains.strings.bounds import MAX_PREFIX, Bounds, bounds_for, unpaired
from gdbscan.domains.strings.sequences import as_strings
from gdbscan.domains.strings.space import StringSpace
from gdbscan.engine.pairs import Pairs
from gdbscan.incremental.table import Table
from gdbscan.jit import SMALL, kernel, popcount
from gdbscan.spaces.base import Space

_FEW = 64  # for more queries than this, rapidfuzz's own scan repays its preparation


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
