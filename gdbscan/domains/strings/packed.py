"""Strings as arrays of bytes, longest first, each with a signature of its characters.

A string's *place* is its position in that order. Characters that share a byte only look closer
than they are, so every bound stays safe.
"""

import itertools
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from gdbscan.arrays import Array, Rows, offsets, ranges, sample
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_OCCURRENCES = 32  # of one character, that a signature can tell apart
_OWN_BITS = 48


class Encoded(NamedTuple):
    """In row order: `codes[starts[row] :][: lengths[row]]`."""

    codes: Array
    starts: Rows
    lengths: Rows
    exact: bool
    """Whether different characters have different bytes."""
    histogram: Rows
    """How many strings have each length."""
    variety: float
    """The size of an alphabet in which letters would meet as often by chance."""
    alike: float
    """How many characters two strings typically share at their start."""

    def take(self, rows: Rows) -> "Encoded":
        lengths = self.lengths[rows]
        codes = np.zeros(lengths.sum() + len(rows), np.uint8)
        starts = offsets(lengths + 1)
        codes[ranges(starts[:-1], lengths)] = self.codes[ranges(self.starts[rows], lengths)]
        codes.flags.writeable = False
        return self._replace(
            codes=codes,
            starts=starts,
            lengths=lengths,
            histogram=np.bincount(lengths),
        )


class Packed(NamedTuple):
    """By place: `codes[starts[place] : starts[place + 1]]`."""

    codes: Array
    starts: Rows
    signatures: Array
    """Bits for facts such as "has a second e". Each bit that differs proves one character of
    either string to have no partner in the other."""
    rows: Rows
    longer: Rows
    """`longer[length]` strings are longer than that, so that is the first place with it."""
    octets: Array
    """`octets[i]` is `codes[i : i + 8]` as one number, the first in the lowest byte."""
    exact: bool


def encode(strings: list[str], joined: str) -> Encoded:
    try:
        points = np.frombuffer(joined.encode("latin-1"), np.uint8)
        codes, exact = points, True
    except UnicodeEncodeError:
        points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
        used = np.zeros(points.max() + 1, bool)
        used[points] = True
        codes, exact = np.cumsum(used).astype(np.uint8)[points], bool(used.sum() <= 256)
    ends = np.flatnonzero(points == 0)
    if len(ends) == len(strings) - 1:
        starts = np.concatenate([[0], ends + 1, [len(points) + 1]])
    else:  # some strings hold NULs of their own
        starts = offsets(np.fromiter(map(len, strings), np.intp) + 1)
    lengths = np.diff(starts) - 1
    codes.flags.writeable = False  # one array type, so that kernels compile once
    some = sample(len(codes), 2000)
    counts = np.bincount(codes[some][points[some] > 0])
    some_strings = [strings[row][:1000] for row in sample(len(strings), 32).tolist()]
    alike = sum(map(Prefix.similarity, some_strings, some_strings[1:])) / 31
    variety = (1 + counts.sum() ** 2) / (1 + counts @ counts)
    return Encoded(codes, starts, lengths, exact, np.bincount(lengths), float(variety), alike)


def pack(text: Encoded, run: Run) -> Packed:
    n = len(text.lengths)
    longer = n - np.cumsum(text.histogram)
    rows, starts = np.empty(n, np.intp), np.zeros(n + 1, np.intp)
    _sort(text.lengths, longer.copy(), rows, starts)
    codes = np.empty(starts[-1] + 9, np.uint8)
    octets = np.ndarray(len(codes) - 7, "<u8", codes, strides=(1,))
    packed = Packed(codes, starts, np.empty(n, np.uint64), rows, longer, octets, text.exact)
    bits = _bits(text)
    cuts = np.linspace(0, n, min(1 + n // 10_000, 4 * run.workers) + 1).astype(np.intp)
    run.map(
        lambda span: _fill(span[0], span[1], text.codes, text.starts, bits, *packed[:4]),
        list(itertools.pairwise(cuts)),
    )
    return packed


def _bits(text: Encoded) -> Array:
    """The bit for each occurrence of each byte. Those that split strings evenly get their own."""
    rows = sample(len(text.lengths), 1000)
    counts = np.zeros((256, _OCCURRENCES))
    _count(rows, text.codes, text.starts, counts)
    share = counts.ravel() / len(rows)
    order = np.argsort(-share * (1 - share), kind="stable")
    rank = np.arange(len(order))
    bit = np.where(rank < _OWN_BITS, rank, _OWN_BITS + rank % (64 - _OWN_BITS)).astype(np.uint64)
    bits = np.zeros(len(order), np.uint64)
    bits[order] = np.where((rank < _OWN_BITS) | (share[order] < 0.2), np.uint64(1) << bit, 0)
    return bits.reshape(counts.shape)


@kernel
def _sort(lengths: Rows, free: Rows, rows: Rows, starts: Rows) -> None:
    for row in range(len(lengths)):
        place = free[lengths[row]]
        free[lengths[row]] += 1
        rows[place], starts[place + 1] = row, lengths[row]
    for place in range(len(lengths)):
        starts[place + 1] += starts[place]


@kernel
def _count(rows: Rows, codes: Array, starts: Rows, counts: Array) -> None:
    seen = np.zeros(256, np.intp)
    for row in rows:
        for i in range(starts[row], starts[row + 1] - 1):
            if seen[codes[i]] < _OCCURRENCES:
                counts[codes[i], seen[codes[i]]] += 1
            seen[codes[i]] += 1
        for i in range(starts[row], starts[row + 1] - 1):
            seen[codes[i]] = 0


@kernel
def _fill(
    first: int,
    last: int,
    source: Array,
    source_starts: Rows,
    bits: Array,
    codes: Array,
    starts: Rows,
    signatures: Array,
    rows: Rows,
) -> None:
    seen = np.zeros(256, np.uint64)
    for place in range(first, last):
        at, to = np.uint64(source_starts[rows[place]]), np.uint64(starts[place])
        length, signature = np.uint64(starts[place + 1] - starts[place]), np.uint64(0)
        for i in range(length):
            code = codes[to + i] = source[at + i]
            signature |= bits[code, min(seen[code], np.uint64(_OCCURRENCES - 1))]
            seen[code] += np.uint64(1)
        for i in range(length):
            seen[codes[to + i]] = 0
        signatures[place] = signature
