"""The space of strings for `predict` and `Incremental`, which takes in new ones cheaply.

`StringSpace` reads all of its objects when it is made. This space only keeps them, with a length
and a signature for each. A signature is a 64-bit summary of a string's characters (see
`signatures`). The two rule out most pairs when a few new strings are compared with all of the old,
and a small `StringSpace` measures the rest.
"""

import copy
import functools
import itertools
from typing import Any, Self

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, offsets
from gdbscan.data import Data
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.bounds import Bounds, bounds_for, unmatched_in_both
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import WORD_BITS, Encoded
from gdbscan.domains.strings.reading import read_strings
from gdbscan.domains.strings.signatures import fixed_signatures
from gdbscan.domains.strings.space import StringSpace
from gdbscan.growable import appended, with_capacity
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros
from gdbscan.runtime.policy import is_small, prefers_kernel

_FEW_QUERIES = 64  # For more queries, rapidfuzz's scan repays the work of preparing the strings.
_SPARE_CANDIDATES = 64  # The filter may pass a quarter of the others, and so many more.

_cached_bounds = functools.lru_cache(16)(bounds_for)


class GrowingStrings(StringSpace):
    """Keeps the objects as they came, and makes a `StringSpace` of those that are measured.

    Tokens are then numbered afresh, which changes no distance. What needs all strings at once comes
    from `_whole`, a `StringSpace` of all rows that is made on first use.

    It inherits so that the string indexes accept it, but has none of the base class's private
    state. So it overrides the methods that read that state, and replaces `keep` by `take`. The rest
    (`pick`, `close`, `share`, `view`, ...) read only public attributes. A new one of those must be
    copied in `__init__`, or if it depends on the strings, be a property that asks `_whole`.
    """

    def __init__(self, space: StringSpace, data: Data) -> None:
        # `StringSpace.__init__` is skipped, since it would read every object.
        Space.__init__(self, data.n)
        self.scorer = space.scorer
        self.triangle = space.triangle
        self.is_ratio = space.is_ratio
        self.cost = space.cost
        self.calls = space.calls
        self._objects = data.boxed
        self._longest = 0
        self._lengths = np.empty(0, np.int32)
        self._signatures = np.empty(0, np.uint64)
        self._add_signatures()
        # With spare room at their ends, these arrays take new rows without being copied.
        self._objects = with_capacity(self._objects)
        self._lengths = with_capacity(self._lengths)
        self._signatures = with_capacity(self._signatures)

    @property
    def strings(self) -> list[str] | StringColumn:  # type: ignore[override]
        return self._whole.strings

    @property
    def is_text(self) -> bool:
        """False for lists of tokens, where a token's character depends on all other tokens."""
        return not self.n or isinstance(self._objects[0], str | bytes | bytearray)

    @property
    def column(self) -> StringColumn:
        return self._whole.column

    @property
    def encoded(self) -> Encoded:
        return self._whole.encoded

    @property
    def emptied(self) -> Rows | None:  # type: ignore[override]
        return self._whole.emptied

    def take(self, rows: Rows) -> StringSpace:  # type: ignore[override]
        space = StringSpace(self.scorer, Data(self._objects[rows].tolist()))
        space.calls = self.calls
        # A string that cleaning has emptied is near only those with the same number in `emptied`.
        # The numbers are made the original rows, so a row that is taken twice is near itself.
        if space.emptied is not None:
            space.emptied = np.where(space.emptied < 0, -1, rows)
        return space

    def extended(self, data: Data) -> Self:
        data = data.unwrapped()
        read_strings(data)  # This checks the new objects.
        if self.n and data.n and type(self._objects[0]) is not type(data.objects[0]):
            read_strings(Data([self._objects[0], data.objects[0]]))  # They must be of the old kind.
        space = copy.copy(self)
        space.n = self.n + data.n
        space._objects = appended(self._objects, data.boxed)
        space._add_signatures()
        space._forget_cached()
        vars(space).pop("_whole", None)
        return space

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self._is_worth_reading_all(len(p)):
            return self._whole.measure(p, q, cutoff)
        both = self.take(np.concatenate([p, q]))
        rows_of_p = np.arange(len(p))
        return both.measure(rows_of_p, rows_of_p + len(p), cutoff)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """By the filter if it applies and passes few pairs, and otherwise by rapidfuzz's scan."""
        all_have_signatures = 0 < len(self._signatures) == self.n
        if all_have_signatures and len(rows) <= _FEW_QUERIES:
            bounds = _cached_bounds(self.scorer, eps, self._longest)
            capacity = len(others) // 4 + _SPARE_CANDIDATES
            others = np.ascontiguousarray(others)
            p, q = _candidates(rows, others, self._lengths, self._signatures, bounds, capacity)
            was_cut_short = len(p) == capacity
            if not was_cut_short:
                return self.close(p, q, eps)
        if self._is_worth_reading_all(len(others)):
            return self._whole.within(rows, others, eps)
        return self.within_taken(rows, others, eps)

    def rank(self, rows: Rows) -> Rows:
        return self.take(rows).rank(np.arange(len(rows)))

    def twins(self, rows: Rows) -> Rows:
        return self.take(rows).twins(np.arange(len(rows)))

    @functools.cached_property
    def _whole(self) -> StringSpace:
        return self.take(np.arange(self.n))

    def _is_worth_reading_all(self, count: int) -> bool:
        """Whether to measure so many rows in a space of all rows, and not in one of their own."""
        is_read_already = "_whole" in vars(self)
        return is_read_already or 2 * count > self.n

    def _add_signatures(self) -> None:
        """Find the lengths and signatures of all rows that lack them, or leave that for later."""
        if not (self.scorer.is_edit_distance or self.scorer.is_jaro):
            return  # Signatures say nothing about this distance.
        if is_small(self.n) or not prefers_kernel(self.n):
            return  # The filter would not yet repay the wait for its kernels.
        codes, starts, lengths = _as_bytes(self._objects[len(self._lengths) :].tolist())
        self._longest = int(lengths.max(initial=self._longest))
        self._signatures = appended(self._signatures, fixed_signatures(codes, starts, lengths))
        self._lengths = appended(self._lengths, lengths)


def _as_bytes(objects: list[Any]) -> tuple[Array, Rows, Array]:
    """A byte for each character or token, and each object's start and length among those.

    Equal tokens get equal bytes, whatever other objects there are.
    """
    try:
        column = StringColumn.of(objects)
        return column.codes.astype(np.uint8), column.starts, column.lengths.astype(np.int32)
    except TypeError:  # They are bytes, or lists of tokens.
        lengths = np.fromiter(map(len, objects), np.int32, len(objects))
        hashes = np.fromiter(map(_stable_hash, itertools.chain.from_iterable(objects)), np.intp)
        return hashes.astype(np.uint8), offsets(lengths), lengths


def _stable_hash(token: Any) -> int:
    """Unlike `hash`, this is the same in the process that loads a pickle."""
    if isinstance(token, str):
        return sum(map(ord, token))
    is_number = isinstance(token, int | float | np.number) and token == token  # Not NaN.
    return hash(token) if is_number else 0


@kernel
def _candidates(
    rows: Rows, others: Rows, lengths: Array, signatures: Array, bounds: Bounds, capacity: int
) -> tuple[Rows, Rows]:
    """The pairs of `rows` and `others` that neither length nor signature rules out.

    `lengths` and `signatures` have an item for every row. It stops at `capacity` pairs.
    """
    p = np.empty(capacity, np.intp)
    q = np.empty(capacity, np.intp)
    count = 0

    # The others are usually consecutive rows, whose signatures need no copy.
    first = others[0] if len(others) else 0
    is_run = _are_consecutive(others, first)
    scanned = signatures[first : first + len(others)] if is_run else signatures[others]

    allowed = np.empty(len(bounds.max_unmatched), np.intp)
    for row in rows:
        signature = signatures[row]
        _allowed_bits(bounds, np.intp(lengths[row]), allowed)  # type: ignore[arg-type]
        most = allowed.max()  # The quick loop tests this alone, and reads no length.
        for start in range(0, len(others), WORD_BITS):
            passed = np.uint64(0)  # A bit for each string. With no branch, this vectorizes.
            for k in range(np.uint64(min(WORD_BITS, len(others) - start))):
                is_alike = popcount(scanned[np.uint64(start) + k] ^ signature) <= most
                passed |= np.uint64(is_alike) << k
            while passed and count < capacity:
                other = others[start + trailing_zeros(passed)]
                passed &= passed - np.uint64(1)
                if popcount(signatures[other] ^ signature) <= allowed[lengths[other]]:
                    p[count] = row
                    q[count] = other
                    count += 1
    return p[:count], q[:count]


@borrowing
def _allowed_bits(bounds: Bounds, length: int, allowed: Rows) -> None:
    """For each length of a neighbour, write how many bits of its signature may differ, or -1."""
    for other_length in range(len(allowed)):
        # The common prefix is unknown, so this allows for the largest bonus of Jaro-Winkler.
        unmatched = unmatched_in_both(bounds, length, other_length, MAX_PREFIX)
        allowed[other_length] = unmatched if unmatched >= abs(length - other_length) else -1


@borrowing
def _are_consecutive(rows: Rows, first: int) -> bool:
    differences = 0  # With no early return, the loop vectorizes.
    for i in range(len(rows)):
        differences |= rows[i] ^ (first + i)
    return differences == 0
