"""The index "segments" (Pass-Join; Li, Deng, Wang and Feng 2011), for long strings and few edits.

Cut a string into k + 1 segments, and k edits leave one of them whole. Indeed, some segment i is
whole with at most i edits before it and k - i after, which limits how far it can have moved.

Every segment is hashed into one table. A query looks up those of its substrings that could be a
whole segment of a neighbour. Strings are known by their ids, longest first (see `packed`).
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, offsets, ranges, sample
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors
from gdbscan.domains.strings.filtering import MAX_WORK, Filter, FilterQuery, FilterSearch
from gdbscan.domains.strings.hashing import (
    MULTIPLIER,
    entry_hash,
    entry_id,
    folded,
    hash_of,
    hash_slot,
    make_entry,
)
from gdbscan.domains.strings.packed import WORD_BITS, Encoded, Packed, slices_for_threads
from gdbscan.domains.strings.signatures import fitted_signatures
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import P, Q
from gdbscan.protocols.indexes import Need, Search
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel, popcount
from gdbscan.runtime.run import Run
from gdbscan.runtime.sorting import sort

_BASE = MULTIPLIER  # The base of the polynomial hash.
# These four are in seconds.
_READ_A_CHARACTER = 4 * rates.OPERATION  # It goes into a segment's hash and into a signature.
_STORE_A_SEGMENT = 8 * rates.RANDOM_ACCESS
_LOOK_UP_A_SUBSTRING = 5 * rates.RANDOM_ACCESS
_TEST_A_CANDIDATE = 2 * rates.RANDOM_ACCESS


class Segments(Filter):
    """Proposes the strings of which the query holds a whole segment."""

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        counts = space.encoded.histogram
        segments = _segment_counts(bounds)
        # `fitting_lengths[a]` is how many lengths occur from that of a's shortest neighbour to a.
        lengths_below = offsets(counts > 0)
        fitting_lengths = lengths_below[1:] - lengths_below[shortest_neighbors(bounds)]
        # For each fitting length, a query tries about segments**2 / 3 positions in all.
        lookups = float(counts @ (fitting_lengths * (segments**2 / 3 + 1)))
        mean = float(counts @ segments) / space.n
        seconds = _STORE_A_SEGMENT * mean * space.n + _LOOK_UP_A_SUBSTRING * lookups
        seconds += rates.SETUP + _READ_A_CHARACTER * len(space.encoded.codes)
        if bounds.max_edits[-1] <= 1 and len(space.encoded.codes) <= WORD_BITS * space.n:
            return seconds  # "one_edit" is quicker for such strings, whatever a sample shows.
        # The equal segments in a sample of about 5 sqrt(n) segments are scaled up to all pairs.
        some = space.encoded.take(sample(space.n, int(5 * space.n**0.5 / mean) + 2))
        candidates = _equal_segments(some, segments) * (space.n / len(some.lengths)) ** 2 * mean
        return seconds + _TEST_A_CANDIDATE * candidates

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _SegmentSearch(space, need, run)


def _segment_counts(bounds: Bounds) -> Rows:
    """By length: one more than the edits between such a string and its longest neighbour."""
    lengths = np.arange(len(bounds.max_unmatched))
    longest = np.searchsorted(shortest_neighbors(bounds), lengths, "right") - 1
    return bounds.max_edits[longest] + 1


def _equal_segments(text: Encoded, segments: Rows) -> float:
    """How many pairs of segments have one length of string, one position and one content."""
    per_string = segments[text.lengths]
    zeros = np.zeros_like(per_string)
    # These have an item for each segment, which is the i-th of the `count` of its string.
    start = np.repeat(text.starts[:-1], per_string)
    length = np.repeat(text.lengths, per_string)
    count = np.repeat(per_string, per_string)
    i = ranges(zeros, per_string)

    # A segment's content is hashed as the sum of its bytes, each times a random factor for its
    # position. That is a difference of two running sums.
    positions = ranges(zeros, text.lengths + 1)
    factors = np.random.default_rng(0).integers(2**40, size=positions.max() + 1)
    sums = offsets(text.codes * factors[positions])
    contents = sums[start + length * (i + 1) // count] - sums[start + length * i // count]
    equal = np.unique_counts(contents + ((length << 20) | i)).counts
    return float(equal @ (equal - 1)) / 2


class _SegmentTable(NamedTuple):
    lengths: Rows
    """The lengths that some string has, in descending order."""
    segments: Rows
    """By length: into how many segments a string is cut."""
    powers: Array
    """The powers of `_BASE`."""
    entries: Array
    """Each segment's hash with its string's id (see `make_entry`), in ascending order."""
    directory: Rows
    """The entries of a `hash_slot` are `entries[directory[slot] : directory[slot + 1]]`."""


class _SegmentSearch(FilterSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        counts = space.encoded.histogram
        lengths = np.flatnonzero(counts)[::-1].copy()
        segments = _segment_counts(self.bounds)
        powers = np.cumprod(np.append(np.uint64(1), np.full(len(counts), _BASE)))
        entries = np.empty(counts @ segments, np.uint64)
        first_entries = offsets(np.repeat(segments[lengths], counts[lengths]))

        def hash_part(ids: slice) -> None:
            out = entries[first_entries[ids.start] :]
            prefixes = np.zeros_like(powers)
            _hash_segments(self.text, ids.start, ids.stop, segments, powers, prefixes, out)

        run.map(hash_part, slices_for_threads(self.n, 4 * run.workers))
        sort(entries, run)
        directory = _directory(entries, run)
        self._table = _SegmentTable(lengths, segments, powers, entries, directory)
        self._signatures = fitted_signatures(self.text, space.encoded, run)

    def propose(self, request: FilterQuery, pairs: Array) -> tuple[int, int]:
        text, max_unmatched = self.text, self.bounds.max_unmatched
        prefixes, is_listed = np.zeros_like(self._table.powers), np.zeros(self.n, bool)
        done, count = _look_up(
            request, text, max_unmatched, self._table, prefixes, is_listed, pairs
        )
        return done, _drop_by_signature(pairs[:count], text.starts, self._signatures, max_unmatched)


def _directory(entries: Array, run: Run) -> Rows:
    """`_SegmentTable.directory`, with as many slots as there are of these sorted entries."""
    size = len(entries)
    directory = np.full(size + 1, size)

    def fill(part: slice) -> None:
        # The first entry of a slot also starts the empty slots before it.
        some = entries[max(part.start - 1, 0) : part.stop]
        slots = np.asarray(hash_slot(entry_hash(some), size), np.intp)  # type: ignore[arg-type]
        if not part.start:
            slots = np.append(-1, slots)
        places = np.arange(part.start, part.stop)
        directory[slots[0] + 1 : slots[-1] + 1] = np.repeat(places, np.diff(slots))

    run.map_slices(fill, size)
    return directory


@borrowing
def _hash_prefixes(text: Packed, p: int, prefixes: Array) -> int:
    """Write the hash of each prefix of this string, and return its length."""
    start = text.starts[p]
    length = text.starts[p + 1] - start
    for i in range(length):
        prefixes[i + 1] = prefixes[i] * _BASE + text.codes[start + i]
    return length


@borrowing
def _key(prefixes: Array, powers: Array, start: int, stop: int, length: int, i: int) -> np.uint64:
    """The hash of a substring as the i-th segment of a string of this length."""
    # The difference is the substring's polynomial hash, as in Rabin and Karp's search.
    key = (prefixes[stop] - prefixes[start] * powers[stop - start]) * _BASE
    return hash_of(folded(key) ^ np.uint64((length << 24) | i))


@kernel
@borrowing
def _hash_segments(
    text: Packed,
    first_id: int,
    last_id: int,
    segments: Rows,
    powers: Array,
    prefixes: Array,
    entries: Array,
) -> None:
    """Write an entry for each segment of this range of ids. `prefixes` is for `_hash_prefixes`."""
    count = 0
    for p in range(first_id, last_id):
        length = _hash_prefixes(text, p, prefixes)
        for i in range(segments[length]):
            start = length * i // segments[length]
            stop = length * (i + 1) // segments[length]
            entries[count] = make_entry(_key(prefixes, powers, start, stop, length, i), p)
            count += 1


@kernel
@borrowing
def _look_up(
    request: FilterQuery,
    text: Packed,
    max_unmatched: Rows,
    table: _SegmentTable,
    prefixes: Array,
    is_listed: Array,
    pairs: Array,
) -> tuple[int, int]:
    """List candidates in `pairs`. Returns the numbers of answered queries and of pairs.

    The query has the length a, and its candidates the length b.
    `prefixes` is for `_hash_prefixes`, and `is_listed` is False for each id, before and after.
    """
    lengths, segments, powers, entries, directory = table
    later_only = request.later_only
    count = work = 0
    for query, p in enumerate(request.queries):
        a = _hash_prefixes(text, p, prefixes)
        first = count
        for b in lengths:
            if (later_only and b > a) or abs(a - b) > max_unmatched[max(a, b)]:
                continue
            k = segments[b] - 1
            for i in range(k + 1):
                start = b * i // (k + 1)
                stop = b * (i + 1) // (k + 1)
                # The i edits before the segment move it by at most i. The k - i after it must
                # make up the rest of a - b. And the moved segment must lie within the query.
                least_move = max(-i, a - b - k + i, -start)
                most_move = min(i, a - b + k - i, a - stop)
                for move in range(least_move, most_move + 1):
                    key = _key(prefixes, powers, start + move, stop + move, b, i)
                    slot = np.intp(hash_slot(key, len(entries)))
                    work += 10 + directory[slot + 1] - directory[slot]
                    for at in range(directory[slot], directory[slot + 1]):
                        q = np.intp(entry_id(entries[at]))
                        wanted = q > p if later_only else q != p
                        if entry_hash(entries[at]) == key and wanted and not is_listed[q]:
                            is_listed[q] = True
                            pairs[count, Q] = q
                            count += 1
        for at in range(first, count):
            pairs[at, P] = p
            is_listed[pairs[at, Q]] = False
        if count >= request.capacity or work >= MAX_WORK:
            return query + 1, count
    return len(request.queries), count


@kernel
@borrowing
def _drop_by_signature(pairs: Array, starts: Rows, signatures: Array, max_unmatched: Rows) -> int:
    """Move the pairs whose signatures are alike to the front, and return how many they are.

    This is a loop of its own, with no branch, so that its cache misses overlap.
    """
    kept = 0
    for j in range(len(pairs)):
        p, q = np.uint32(pairs[j, P]), np.uint32(pairs[j, Q])
        pairs[kept, P] = p
        pairs[kept, Q] = q
        most = 2 * max_unmatched[starts[p + 1] - starts[p]]
        # The query's bound does not hold for a longer string, which has a lower id.
        kept += (popcount(signatures[p] ^ signatures[q]) <= most) | (q < p)
    return kept
