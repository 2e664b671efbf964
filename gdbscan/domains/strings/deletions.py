"""The index "deletions" (FastSS; Bocek, Hunt and Stiller 2007), for short strings and few edits.

If two strings are within k edits, then deleting k characters of the longer gives a *variant* that
the shorter also has. For example, "cart" and "cut" both have the variant "ct". So the candidates of
a string are those that share a variant with it. They are found in three steps, each on threads:

1. Each variant becomes an *entry*: 32 bits of hash, followed by its string's id (see `variants`).
2. The entries are sorted, a partition at a time. Those with one hash then form a posting list in
   order of id. Most hashes occur once, and are dropped before the sort.
3. Each string gets a *reference* to each of its posting lists: its id, followed by a position in
   the entries. Sorting the references brings together those that one query must follow.

A *partition* has the entries, or the references, with the same highest bits (Manegold, Boncz and
Kersten 2002). It fits in the processor's cache, and is one thread's task.

An *id* numbers the strings by descending length. Indices are cast to unsigned types, for which
numba skips its test for a negative index.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gdbscan.arrays import Array, Rows, batches, offsets
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import (
    MAX_WORK,
    Filter,
    FilterQuery,
    FilterSearch,
    bounds_in,
    strings_in,
)
from gdbscan.domains.strings.hashing import entry_hash, entry_id, hash_slot
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.variants import lengths_by_size, variant_entries, variant_tasks
from gdbscan.domains.strings.verify import FETCHED_AHEAD, P, Q
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run, current_run

T = TypeVar("T")

ENTRIES_PER_TASK = Tunable(1 << 17)
"""So many entries stay in the cache between the kernel that makes them and the one that reads."""

_POSITION_BITS = 32  # A reference has so many bits for a position.
_MAX_ENTRIES = 2**31
_SLOTS_PER_ENTRY = 8  # About one in so many lone entries then escapes `_drop_lone_entries`.
_ITEMS_PER_PARTITION = 1 << 16  # So many take half a megabyte.
_MAX_PARTITION_BITS = 10  # With more partitions, writing to all at once would miss the cache too.
_COUNT_ONLY = np.empty(0, np.uint64)
_ONE = np.uint64(1)

# These three are in seconds.
_STORE_AN_ENTRY = 1.5 * rates.RANDOM_ACCESS
_TEST_A_CANDIDATE = 2 * rates.RANDOM_ACCESS
_START_A_LENGTH = 20 * rates.PYTHON_CALL


class Deletions(Filter):
    """Proposes the strings that share a deletion variant with the query."""

    building = 0.6  # Building the index takes this share of the estimated time.

    def refusal(self, space: Space, need: Need) -> str | None:
        if refusal := super().refusal(space, need):
            return refusal
        space = strings_in(space)
        counts = space.encoded.histogram
        deletions = bounds_in(space, need.eps).max_unmatched
        limit = min(2**24 + 128 * space.n, _MAX_ENTRIES)  # This keeps the memory linear.
        total = 0
        for length in np.flatnonzero(counts)[::-1].tolist():
            # Deleting half gives the most variants, and 32 deletions are past any limit.
            depth = min(int(deletions[length]), length // 2, 32)
            total += int(counts[length]) * math.comb(length, depth)
            if total > limit:
                return f"the strings have more than {limit:,} deletion variants at this radius"
        return None

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        text = space.encoded
        seconds = 0.0
        for size, lengths in lengths_by_size(text.histogram, bounds).items():
            entries = sum(int(text.histogram[each]) * math.comb(each, size) for each in lengths)
            equal_by_chance = entries**2 / 2 * text.alphabet_size**-size
            seconds += _STORE_AN_ENTRY * entries + _TEST_A_CANDIDATE * equal_by_chance
            seconds += _START_A_LENGTH * len(lengths)
        return seconds

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _DeletionSearch(space, need, run)


class _References(NamedTuple):
    items: Array
    """The references, sorted."""
    starts: Rows
    """An id has `items[starts[id] : starts[id + 1]]`."""


class _DeletionSearch(FilterSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        tasks = variant_tasks(self.text, space.encoded.histogram, self.bounds, ENTRIES_PER_TASK())
        bits = _partition_bits(sum(task.n * task.per_string for task in tasks))
        factors = np.random.default_rng(0).integers(
            2**32, size=len(space.encoded.histogram), dtype=np.uint32
        )
        self._entries, cuts = _partitioned(
            lambda task: variant_entries(task, self.text, factors), tasks, 64 - bits, bits, run
        )
        # Only the front of each partition stays in use: `_sizes[i]` entries from `_starts[i]` on.
        partitions = np.split(self._entries, cuts[1:-1])
        self._starts = cuts[:-1]
        self._sizes = np.array(run.map(lambda part: _posting_lists(part, bits), partitions))

    def propose(self, request: FilterQuery, pairs: Array) -> tuple[int, int]:
        references = self._to_later if request.later_only else self._to_all
        is_listed = np.zeros(self.n, bool)
        return _follow(request, references, self._entries, is_listed, pairs)

    @functools.cached_property
    def _to_later(self) -> _References:
        """References to the rest of each posting list, which holds the higher ids."""
        return self._references(later_only=True)

    @functools.cached_property
    def _to_all(self) -> _References:
        """References to whole posting lists."""
        return self._references(later_only=False)

    def _references(self, later_only: bool) -> _References:
        def produce(some: slice) -> Array:
            out = np.empty(self._sizes[some].sum(), np.uint64)
            count = _refer(self._entries, self._starts[some], self._sizes[some], later_only, out)
            return out[:count]

        # The references are partitioned by the highest bits of their ids. Sorting each partition
        # then sorts them all.
        id_bits = self.n.bit_length()
        bits = min(_partition_bits(int(self._sizes.sum())), id_bits)
        ids_per_partition = 2 ** (id_bits - bits)
        tasks = list(batches(self._sizes, ENTRIES_PER_TASK()))
        run = current_run()
        items, cuts = _partitioned(produce, tasks, _POSITION_BITS + id_bits - bits, bits, run)
        starts = np.empty(self.n + 1, np.intp)

        def sort(partition: int) -> None:
            part = items[cuts[partition] : cuts[partition + 1]]
            part.sort()
            first = partition * ids_per_partition
            stop = min(first + ids_per_partition, self.n + 1)
            least_of_each_id = _reference(np.arange(first, stop, dtype=np.uint64), np.uint64(0))
            starts[first:stop] = cuts[partition] + part.searchsorted(least_of_each_id)

        run.map(sort, range(self.n // ids_per_partition + 1))
        return _References(items, starts)


def _partition_bits(items: int) -> int:
    """How many of their highest bits should partition about so many items."""
    return min(max((items // _ITEMS_PER_PARTITION).bit_length(), 1), _MAX_PARTITION_BITS)


def _partitioned(
    produce: Callable[[T], Array], tasks: Sequence[T], shift: int, bits: int, run: Run
) -> tuple[Array, Rows]:
    """The items of all tasks grouped by `item >> shift`, and where each partition starts.

    The items are produced twice, and never stored out of order: once to count how many each task
    has for each partition, and once to write them to the places that follow from those counts. So
    `produce` must give the same items each time, and all must be below `2 ** (shift + bits)`.
    """
    counts = np.zeros((len(tasks), 2**bits), np.intp)
    numbers = range(len(tasks))
    run.map(lambda i: _scatter(produce(tasks[i]), shift, counts[i], _COUNT_ONLY), numbers)

    starts = offsets(counts.sum(axis=0))
    # `cursors[task, partition]` is where that task writes its first item of that partition.
    cursors = starts[:-1] + np.cumsum(counts, axis=0) - counts
    items = np.empty(starts[-1], np.uint64)
    run.map(lambda i: _scatter(produce(tasks[i]), shift, cursors[i], items), numbers)
    return items, starts


@kernel
@borrowing
def _scatter(items: Array, shift: int, cursors: Rows, out: Array) -> None:
    """Write each item at its partition's cursor, unless `out` is empty, and advance that cursor."""
    for i in range(len(items)):
        partition = items[i] >> np.uint64(shift)
        if len(out):
            out[np.uint64(cursors[partition])] = items[i]
        cursors[partition] += 1


def _posting_lists(entries: Array, bits: int) -> int:
    """Move a partition's posting lists to its front, and return their total size."""
    counts = np.zeros(min(_SLOTS_PER_ENTRY * len(entries), _MAX_ENTRIES), np.uint8)
    size = _drop_lone_entries(entries, bits, counts)
    entries[:size].sort()
    return _drop_repeats(entries, size) if size else 0


@borrowing
def _reference(string_id: Any, position: Any) -> Any:
    return (string_id << np.uint64(_POSITION_BITS)) | position


@borrowing
def _position(reference: np.uint64) -> np.uint64:
    return reference & np.uint64(2**_POSITION_BITS - 1)


@borrowing
def _slot_in_partition(entry: np.uint64, bits: int, size: int) -> np.uint64:
    """A slot of a table of this size. It ignores the highest `bits`, which a partition shares."""
    return hash_slot(np.uint32(entry_hash(entry) << np.uint64(bits)), size)


@kernel
@borrowing
def _drop_lone_entries(entries: Array, bits: int, counts: Array) -> int:
    """Move to the front the entries whose hash may occur twice, and return how many they are.

    `counts` is a table of zeros, in which each slot counts up to 2.
    """
    for i in range(len(entries)):
        slot = _slot_in_partition(entries[i], bits, len(counts))
        counts[slot] += counts[slot] < 2
    kept = np.uint64(0)
    for i in range(len(entries)):
        slot = _slot_in_partition(entries[i], bits, len(counts))
        entries[kept] = entries[i]
        kept += np.uint64(counts[slot] > 1)
    return np.intp(kept)  # type: ignore[return-value]


@kernel
@borrowing
def _drop_repeats(entries: Array, size: int) -> int:
    """Keep one of each of the first `size` entries, which are sorted. Returns how many are left.

    Repeats arise where two choices of deletions give one variant, as in "tt".
    """
    kept = 1
    previous = entries[0]
    for i in range(1, size):
        entry = entries[i]
        entries[np.uint64(kept)] = entry
        kept += entry != previous
        previous = entry
    if kept < len(entries):
        entries[kept] = ~previous  # Another hash ends the last posting list.
    return kept


@kernel
@borrowing
def _refer(entries: Array, starts: Rows, sizes: Rows, later_only: bool, out: Array) -> int:
    """Write the references of the entries in these ranges, and return how many they are."""
    count = np.uint64(0)
    for k in range(len(starts)):
        head = np.uint64(starts[k])  # Where the current posting list starts.
        stop = head + np.uint64(sizes[k])
        for at in range(head, stop):
            hashed = entry_hash(entries[at])
            head = head if entry_hash(entries[head]) == hashed else np.uint64(at)
            has_later = at + _ONE < stop and entry_hash(entries[at + _ONE]) == hashed
            wants_earlier = (head < at) & (not later_only)
            position = at + _ONE if later_only else head
            # Writing every reference, and keeping only the useful ones, avoids a branch.
            out[count] = _reference(np.uint64(entry_id(entries[at])), position)
            count += np.uint64(has_later | wants_earlier)
    return np.intp(count)  # type: ignore[return-value]


@kernel
@borrowing
def _follow(
    request: FilterQuery, references: _References, entries: Array, is_listed: Array, pairs: Array
) -> tuple[int, int]:
    """List in `pairs` the strings of each query's posting lists, each once.

    Returns the numbers of answered queries and of pairs. `is_listed` is False for each id, before
    and after.
    """
    queries = request.queries
    items, starts = references
    count = work = fetched = 0
    for i in range(len(queries)):
        p = queries[i]
        start, stop = starts[p], starts[p + 1]
        # Reading many posting lists' first entries in a row overlaps their cache misses. Queries
        # for later ids come in order, so the references that follow will be needed too.
        if stop > fetched or not request.later_only:
            fetched = min(stop + FETCHED_AHEAD, len(items)) if request.later_only else stop
            for k in range(np.uint64(start), np.uint64(fetched)):
                work += entries[_position(items[k])] == 0  # An unused read is compiled away.

        first = count
        is_listed[p] = True  # A string is no candidate of its own.
        for k in range(np.uint64(start), np.uint64(stop)):
            at = _position(items[k])
            hashed = entry_hash(entries[at])
            while at < len(entries) and entry_hash(entries[at]) == hashed:
                q = entry_id(entries[at])
                pairs[np.uint64(count), Q] = q
                count += not is_listed[q]
                is_listed[q] = True
                at += _ONE
                work += 1
        is_listed[p] = False
        for k in range(np.uint64(first), np.uint64(count)):
            pairs[k, P] = p
            is_listed[np.uint32(pairs[k, Q])] = False
        if count >= request.capacity or work >= MAX_WORK:
            return i + 1, count
    return len(queries), count
