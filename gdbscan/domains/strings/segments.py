"""Pigeonhole segments (Pass-Join; Li, Deng, Wang and Feng 2011), for long strings and few edits.

Cut a string into k + 1 segments, and k edits leave one of them whole. Indeed, some segment i is
whole with at most i edits before it and k - i after, which limits how far it can have moved.
"""

import numpy as np

from gdbscan.arrays import Array, Rows, offsets, ranges, sample
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import STEPS, Filter, ProposingSearch
from gdbscan.domains.strings.packed import Encoded, Packed
from gdbscan.domains.strings.space import StringSpace
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

_BASE = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


class Segments(Filter):
    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        counts, pieces = space.encoded.histogram, _pieces(bounds)
        present, lengths = offsets(counts > 0), np.arange(len(counts))
        fitting = present[1:] - present[lengths - bounds.loss]
        lookups = float(counts @ (fitting * (pieces**2 / 3 + 1)))
        mean = float(counts @ pieces) / space.n
        some = space.encoded.take(sample(space.n, int(5 * space.n**0.5 / mean) + 2))
        proposals = _equal_segments(some, pieces) * (space.n / len(some.lengths)) ** 2 * mean
        return 8e-8 * mean * space.n + 5e-8 * lookups + 2e-8 * proposals

    def search(self, space: Space, need: Need, run: Run) -> Search:
        return _Buckets(space, need, run)


def _pieces(bounds: Bounds) -> Rows:
    """By length: one more than the edits between such a string and its longest neighbour."""
    lengths = np.arange(len(bounds.loss))
    longest = np.searchsorted(lengths - bounds.loss, lengths, "right") - 1
    return bounds.edits * bounds.loss[longest] + 1


def _equal_segments(text: Encoded, pieces: Rows) -> float:
    """How many pairs of segments have one length of string, one position and one content."""
    cuts = pieces[text.lengths]
    starts, length, k = (np.repeat(a, cuts) for a in (text.starts[:-1], text.lengths, cuts))
    i, positions = ranges(0 * cuts, cuts), ranges(0 * cuts, text.lengths + 1)
    factors = np.random.default_rng(0).integers(2**40, size=positions.max() + 1)
    sums = offsets(text.codes * factors[positions])
    keys = (
        sums[starts + length * (i + 1) // k] - sums[starts + length * i // k] + (length << 20 | i)
    )
    counts = np.unique_counts(keys).counts
    return float(counts @ (counts - 1)) / 2


class _Buckets(ProposingSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        counts, self._pieces = self.space.encoded.histogram, _pieces(self.bounds)
        self._lengths = np.flatnonzero(counts)[::-1].copy()
        self._powers = np.cumprod(np.append(np.uint64(1), np.full(len(counts), _BASE)))
        # An entry is a segment's hash in the upper half, and its string's place in the lower.
        self._entries = np.empty(counts @ self._pieces, np.uint64)
        _cut(self.text, self._pieces, self._powers, self._entries)
        self._entries.sort()
        size = len(self._entries)
        slots = (self._entries >> _HALF) * np.uint64(size) >> _HALF
        self._directory = offsets(np.bincount(slots.view(np.intp), minlength=size))

    def propose(
        self, places: Rows, ahead: bool, names: Array, ends: Rows, out: Array, room: int
    ) -> int:
        table = self._lengths, self._pieces, self._powers, self._entries, self._directory
        return _look_up(places, ahead, ends, out, room, self.text, self.bounds, *table)


@borrowing
def _hash_prefixes(text: Packed, place: int, prefixes: Array) -> int:
    at, length = text.starts[place], text.starts[place + 1] - text.starts[place]
    for i in range(length):
        prefixes[i + 1] = prefixes[i] * _BASE + text.codes[at + i]
    return length


@borrowing
def _key(prefixes: Array, powers: Array, start: int, stop: int, length: int, i: int) -> np.uint64:
    """32 bits for a substring as the i-th segment of a string of this length."""
    key = (prefixes[stop] - prefixes[start] * powers[stop - start]) * _BASE
    return (key ^ key >> _HALF ^ np.uint64(length << 24 | i)) * _BASE >> _HALF


@kernel
def _cut(text: Packed, pieces: Rows, powers: Array, entries: Array) -> None:
    prefixes, count = np.zeros(len(powers), np.uint64), 0
    for place in range(len(text.rows)):
        b = _hash_prefixes(text, place, prefixes)
        for i in range(pieces[b]):
            key = _key(prefixes, powers, b * i // pieces[b], b * (i + 1) // pieces[b], b, i)
            entries[count] = key << _HALF | np.uint64(place)
            count += 1


@kernel
def _look_up(
    places: Rows,
    ahead: bool,
    ends: Rows,
    out: Array,
    room: int,
    text: Packed,
    bounds: Bounds,
    lengths: Rows,
    pieces: Rows,
    powers: Array,
    entries: Array,
    directory: Rows,
) -> int:
    prefixes, seen = np.zeros(len(powers), np.uint64), np.zeros(len(text.rows), np.bool_)
    count = steps = 0
    for turn, p in enumerate(places):
        a, own = _hash_prefixes(text, p, prefixes), count
        for b in lengths:
            if (ahead and b > a) or abs(a - b) > bounds.loss[max(a, b)]:
                continue
            k = pieces[b] - 1
            for i in range(k + 1):
                start, stop = b * i // (k + 1), b * (i + 1) // (k + 1)
                for move in range(
                    max(-i, a - b - k + i, -start), min(i, a - b + k - i, a - stop) + 1
                ):
                    key = _key(prefixes, powers, start + move, stop + move, b, i)
                    slot = np.intp(key * np.uint64(len(entries)) >> _HALF)
                    steps += 10 + directory[slot + 1] - directory[slot]
                    for at in range(directory[slot], directory[slot + 1]):
                        q = np.intp(np.uint32(entries[at]))
                        wanted = q > p if ahead else q != p
                        if entries[at] >> _HALF == key and wanted and not seen[q]:
                            out[count], seen[q] = q, True
                            count += 1
        for at in range(own, count):
            seen[out[at]] = False
        ends[turn] = count
        if count >= room or steps >= STEPS:
            return turn + 1
    return len(places)
