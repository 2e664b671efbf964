"""Strings that take in new ones without a pass over the old, and a quick scan for a few."""

import copy
import functools
import itertools
from typing import Any, Self

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.data import Data
from gdbscan.domains.strings.bounds import Bounds, bounds_for, unpaired
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import Encoded
from gdbscan.domains.strings.sequences import as_strings
from gdbscan.domains.strings.space import StringSpace
from gdbscan.growable import appended
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel, popcount
from gdbscan.runtime.policy import is_small

_FEW = 64  # for more queries than this, rapidfuzz's own scan repays its preparation


class GrowingStrings(StringSpace):
    """Keeps the sequences as they came, and makes a `StringSpace` of those that are measured.

    Tokens are then numbered afresh, which changes no distance.
    """

    def __init__(self, space: StringSpace, data: Data) -> None:
        Space.__init__(self, data.n)
        self.scorer, self.triangle, self.cost = space.scorer, space.triangle, space.cost
        self.is_ratio = space.is_ratio
        self.calls, self._items, self._longest = space.calls, data.boxed, 0
        self._lengths, self._signatures = np.empty(0, np.int32), np.empty(0, np.uint64)
        self._sketch()

    @property
    def strings(self) -> list[str]:
        return self._whole.strings

    @property
    def encoded(self) -> Encoded:
        return self._whole.encoded

    @property
    def emptied(self) -> Rows | None:  # type: ignore[override]
        return self._whole.emptied

    def take(self, rows: Rows) -> StringSpace:  # type: ignore[override]
        space = StringSpace(self.scorer, Data(self._items[rows].tolist()))
        space.calls = self.calls
        if space.emptied is not None:  # a row that is taken twice must still be near itself
            space.emptied = np.where(space.emptied < 0, -1, rows)
        return space

    def extended(self, data: Data) -> Self:
        data, space = data.unwrapped(), copy.copy(self)
        as_strings(data)
        if self.n and data.n and type(self._items[0]) is not type(data.objects[0]):
            as_strings(Data([self._items[0], data.objects[0]]))  # one kind, old and new
        space.n, space._items = self.n + data.n, appended(self._items, data.boxed)
        space._sketch()
        vars(space).pop("_whole", None)
        return space

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self._is_worth_whole(len(p)):
            return self._whole.measure(p, q, cutoff)
        first = np.arange(len(p))
        return self.take(np.concatenate([p, q])).measure(first, first + len(p), cutoff)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if len(self._signatures) and len(rows) <= _FEW:
            bounds, room = _bounds(self.scorer, eps, self._longest), len(others) // 4 + _FEW
            others = np.ascontiguousarray(others)
            p, q = _sift(rows, others, self._lengths, self._signatures, bounds, room)
            if len(p) < room:
                return self.close(p, q, eps)
        if self._is_worth_whole(len(others)):
            return self._whole.within(rows, others, eps)
        return self.within_taken(rows, others, eps)

    def rank(self, rows: Rows) -> Rows:
        return self.take(rows).rank(np.arange(len(rows)))

    def twins(self, rows: Rows) -> Rows:
        return self.take(rows).twins(np.arange(len(rows)))

    @functools.cached_property
    def _whole(self) -> StringSpace:
        return self.take(np.arange(self.n))

    def _is_worth_whole(self, count: int) -> bool:
        return 2 * count > self.n or "_whole" in vars(self)

    def _sketch(self) -> None:
        """Find the lengths and signatures that are missing, if `_sift` would use them."""
        if not is_small(self.n) and (self.scorer.edits or self.scorer.prefix_weight is not None):
            items = self._items[len(self._lengths) :].tolist()
            lengths = np.fromiter(map(len, items), np.int32, len(items))
            self._longest = int(lengths.max(initial=self._longest))
            self._signatures = appended(self._signatures, _signatures(lengths, _codes(items)))
            self._lengths = appended(self._lengths, lengths)


_bounds = functools.lru_cache(16)(bounds_for)


def _codes(items: list[Any]) -> Array:
    try:
        codes = np.frombuffer("".join(items).encode("utf-32-le", "surrogatepass"), np.uint32)
    except TypeError:
        codes = np.fromiter(map(_code, itertools.chain.from_iterable(items)), np.intp)
    return codes.astype(np.uint8)


def _code(token: Any) -> int:
    """Unlike `hash`, the same in the process that loads a pickle."""
    if isinstance(token, str):
        return sum(map(ord, token))
    return hash(token) if isinstance(token, int | float | np.number) and token == token else 0


@kernel
def _signatures(lengths: Array, codes: Array) -> Array:
    """A bit for each fact such as "has a second e", as in `Packed`, but fixed for all time."""
    signatures, seen, end = np.zeros(len(lengths), np.uint64), np.empty(64, np.uint8), 0
    for row in range(len(lengths)):
        start, end, seen[:] = end, end + lengths[row], 0
        for code in codes[start:end]:
            seen[code % 64] += 27  # past the other letters
            signatures[row] |= np.uint64(1) << np.uint64((code + seen[code % 64]) % 64)
    return signatures


@kernel
def _sift(
    rows: Rows, others: Rows, lengths: Array, signatures: Array, bounds: Bounds, room: int
) -> tuple[Rows, Rows]:
    """The pairs that neither their lengths nor their signatures rule out, while there is room."""
    p, q, count = np.empty(room, np.intp), np.empty(room, np.intp), 0
    most, first, strays = np.empty(len(bounds.loss), np.intp), others[0] if len(others) else 0, 0
    for i in range(len(others)):
        strays |= others[i] ^ (first + i)
    scanned = signatures[others] if strays else signatures[first : first + len(others)]
    for row in rows:
        length, signature = np.intp(lengths[row]), signatures[row]
        for other_length in range(len(most)):
            spare = unpaired(bounds, length, other_length, MAX_PREFIX)  # type: ignore[arg-type]
            most[other_length] = spare if spare >= abs(length - other_length) else -1
        widest = most.max()
        for start in range(0, len(others), 64):
            passed = np.uint64(0)
            for k in range(np.uint64(min(64, len(others) - start))):
                near = popcount(scanned[np.uint64(start) + k] ^ signature) <= widest
                passed |= np.uint64(near) << k
            while passed and count < room:
                rest = passed & (passed - np.uint64(1))
                other, passed = others[start + popcount((passed ^ rest) - np.uint64(1))], rest
                p[count], q[count] = row, other
                count += popcount(signatures[other] ^ signature) <= most[lengths[other]]
    return p[:count], q[:count]
