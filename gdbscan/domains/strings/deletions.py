"""The index "deletions" (FastSS; Bocek, Hunt and Stiller 2007), for short strings and few edits.

If two strings are within k edits, then deleting k characters of the longer gives a *variant* that
the shorter also has. For example, "cart" and "cut" both have the variant "ct". So the candidates of
a string are those that share a variant with it. They are found in three steps, each on threads:

1. Each variant becomes an *entry*: 32 bits of hash, followed by its string's id (see `packed`).
2. The entries are sorted, a partition at a time (see `partitions`). Those with one hash then form a
   posting list in order of id. Most hashes occur once, and are dropped before the sort.
3. Each string gets a *reference* to each of its posting lists: its id, followed by a position in
   the entries. Sorting the references brings together those that one query must follow.

Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, batches
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors
from gdbscan.domains.strings.filtering import (
    HASH_BITS,
    MAX_WORK,
    CandidateSearch,
    Filter,
    bounds_in,
    hash_slot,
    strings_in,
)
from gdbscan.domains.strings.partitions import partition_bits, partitioned
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import FETCHED_AHEAD, FilterQuery, P, Q
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run, current_run

ENTRIES_PER_TASK = Tunable(1 << 17)
"""So many entries stay in the cache between the kernel that makes them and the one that reads."""

_MAX_ENTRIES = 2**31  # A reference has 32 bits for a position.
_MAX_TASKS = 4096  # Each has a counter for each partition, so a larger index takes larger tasks.
_SUMS_PER_TILE = 1 << 13  # The prefix sums of a tile of strings take 32 kB, and fit the cache.
_SLOTS_PER_ENTRY = 8  # About one in so many lone entries then escapes `_drop_lone_entries`.
_LOW_HALF = np.uint64(2**32 - 1)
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
        for size, lengths in _lengths_by_size(text.histogram, bounds).items():
            entries = sum(int(text.histogram[each]) * math.comb(each, size) for each in lengths)
            equal_by_chance = entries**2 / 2 * text.alphabet_size**-size
            seconds += _STORE_AN_ENTRY * entries + _TEST_A_CANDIDATE * equal_by_chance
            seconds += _START_A_LENGTH * len(lengths)
        return seconds

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _DeletionSearch(space, need, run)


def _lengths_by_size(counts: Rows, bounds: Bounds) -> dict[int, list[int]]:
    """For each size of variant that some string looks up: the lengths that have such variants."""
    lengths = np.flatnonzero(counts)
    smallest = shortest_neighbors(bounds)[lengths]
    sizes = set(smallest.tolist())
    return {size: lengths[(smallest <= size) & (size <= lengths)].tolist() for size in sizes}


class _HashTask(NamedTuple):
    """Strings of one length with consecutive ids, whose variants are to be hashed."""

    first_id: int
    n: int
    length: int
    depths: Rows
    """The numbers of characters that their variants lack, ascending."""
    variants: Rows
    """For each of those, how many variants a string has."""
    per_string: int
    """The sum of those."""


class _References(NamedTuple):
    items: Array
    """The references, sorted."""
    starts: Rows
    """An id has `items[starts[id] : starts[id + 1]]`."""


class _DeletionSearch(CandidateSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        counts = space.encoded.histogram
        self._factors = np.random.default_rng(0).integers(2**32, size=len(counts), dtype=np.uint32)
        tasks = self._hash_tasks(counts)
        bits = partition_bits(sum(task.n * task.per_string for task in tasks))
        self._entries, starts = partitioned(self._entries_of, tasks, 64 - bits, bits, run)

        # Only the front of each partition stays in use.
        self._starts = starts[:-1]
        spans = list(itertools.starmap(slice, itertools.pairwise(starts.tolist())))
        self._sizes = np.array(
            run.map(lambda span: _posting_lists(self._entries[span], bits), spans)
        )

    def propose(self, request: FilterQuery, pairs: Array) -> tuple[int, int]:
        references = self._to_later if request.later_only else self._to_all
        is_listed = np.zeros(self.n, bool)
        return _follow(request, references, self._entries, is_listed, pairs)

    def _hash_tasks(self, counts: Rows) -> list[_HashTask]:
        depths: dict[int, list[int]] = {}
        for size, lengths in sorted(_lengths_by_size(counts, self.bounds).items(), reverse=True):
            for length in lengths:
                depths.setdefault(length, []).append(length - size)
        variants = {key: [math.comb(key, depth) for depth in each] for key, each in depths.items()}
        total = sum(int(counts[length]) * sum(per_depth) for length, per_depth in variants.items())
        entries_per_task = max(ENTRIES_PER_TASK(), total // _MAX_TASKS)

        tasks = []
        for length, per_depth in variants.items():
            first_id, count = int(self.text.first_of_length[length]), int(counts[length])
            step = 1 + entries_per_task // sum(per_depth)
            shared = length, np.array(depths[length]), np.array(per_depth), sum(per_depth)
            for skipped in range(0, count, step):
                tasks.append(_HashTask(first_id + skipped, min(step, count - skipped), *shared))
        return tasks

    def _entries_of(self, task: _HashTask) -> Array:
        deepest = int(task.depths[-1])
        shape = deepest + 1, task.length + 1
        tile = min(1 + _SUMS_PER_TILE // math.prod(shape), task.n)
        sums = np.zeros((*shape, tile), np.uint32)
        entries = np.empty(task.n * task.per_string, np.uint64)
        codes = self.text.codes[self.text.starts[task.first_id] :]
        deleted = np.empty(deepest, np.intp)
        _hash_variants(
            task, codes, self._factors, sums, np.empty(tile, np.uint32), deleted, entries
        )
        return entries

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
        bits = min(partition_bits(int(self._sizes.sum())), id_bits)
        ids_per_partition = 2 ** (id_bits - bits)
        tasks = list(batches(self._sizes, ENTRIES_PER_TASK()))
        run = current_run()
        items, cuts = partitioned(produce, tasks, int(HASH_BITS) + id_bits - bits, bits, run)
        starts = np.empty(self.n + 1, np.intp)

        def sort(partition: int) -> None:
            part = items[cuts[partition] : cuts[partition + 1]]
            part.sort()
            first = partition * ids_per_partition
            ids = np.arange(first, min(first + ids_per_partition, self.n + 1), dtype=np.uint64)
            starts[first : first + len(ids)] = cuts[partition] + part.searchsorted(ids << HASH_BITS)

        run.map(sort, range(self.n // ids_per_partition + 1))
        return _References(items, starts)


def _posting_lists(entries: Array, bits: int) -> int:
    """Move a partition's posting lists to its front, and return their total size."""
    counts = np.zeros(min(_SLOTS_PER_ENTRY * len(entries), _MAX_ENTRIES), np.uint8)
    size = _drop_lone_entries(entries, bits, counts)
    entries[:size].sort()
    return _drop_repeats(entries, size) if size else 0


@kernel
@borrowing
def _hash_variants(
    task: _HashTask,
    codes: Array,
    factors: Array,
    sums: Array,
    hashes: Array,
    deleted: Rows,
    entries: Array,
) -> None:
    """Write the entries of a task, whose strings start `codes`.

    A variant's hash is the sum of `(code + 1) * factors[position]`. After j deletions, characters
    lie j positions further forward. `sums[j, i, s]` adds up the first i characters of string s as
    if they had moved so far, and a variant's hash is then a few differences of these sums. With
    only position i deleted, it is `sums[0, i, s] + sums[1, length, s] - sums[1, i + 1, s]`.

    The strings are taken a *tile* at a time, with the loop over them innermost, which vectorizes.
    `hashes` has an item for each string of a tile, and `deleted` a position for each deletion.
    """
    first_id, n, length, depths, variants, _ = task
    tile = len(hashes)
    written = 0
    for first in range(0, n, tile):
        size = min(tile, n - first)
        for i in range(length):
            for s in range(size):  # For now, `hashes` holds the characters at this position.
                hashes[s] = codes[np.uint64((first + s) * length + i)] + 1
            for j in range(min(len(sums), i + 1)):
                factor = factors[i - j]
                for s in range(size):
                    sums[j, i + 1, s] = sums[j, i, s] + hashes[s] * factor

        for k in range(len(depths)):
            depth = depths[k]
            for j in range(depth):
                deleted[j] = j
            for _ in range(variants[k]):
                for s in range(size):
                    hashes[s] = sums[depth, length, s]
                for j in range(depth):
                    i = deleted[j]
                    for s in range(size):
                        hashes[s] += sums[j, i, s] - sums[j + 1, i + 1, s]
                for s in range(size):
                    string_id = np.uint64(first_id + first + s)
                    entries[np.uint64(written + s)] = np.uint64(hashes[s]) << HASH_BITS | string_id
                written += size

                # Move on to the next choice of positions, in lexicographic order.
                j = depth - 1
                while j > 0 and deleted[j] == length - depth + j:
                    j -= 1
                if depth:
                    deleted[j] += 1
                    for later in range(j + 1, depth):
                        deleted[later] = deleted[later - 1] + 1


@kernel
@borrowing
def _drop_lone_entries(entries: Array, bits: int, counts: Array) -> int:
    """Move to the front the entries whose hash may occur twice, and return how many they are.

    `counts` is a table of zeros. The highest `bits` of all hashes are equal, so it ignores them.
    """
    for i in range(len(entries)):
        slot = hash_slot(entries[i] >> HASH_BITS << np.uint64(bits) & _LOW_HALF, len(counts))
        counts[slot] += counts[slot] < 2
    kept = np.uint64(0)
    for i in range(len(entries)):
        slot = hash_slot(entries[i] >> HASH_BITS << np.uint64(bits) & _LOW_HALF, len(counts))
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
            hashed = entries[at] >> HASH_BITS
            head = head if entries[head] >> HASH_BITS == hashed else np.uint64(at)
            has_later = at + _ONE < stop and entries[at + _ONE] >> HASH_BITS == hashed
            # Writing every reference, and keeping only the useful ones, avoids a branch.
            out[count] = entries[at] << HASH_BITS | (at + _ONE if later_only else head)
            count += np.uint64(has_later | ((head < at) & (not later_only)))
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
            fetched = min(stop + FETCHED_AHEAD * request.later_only, len(items))
            for k in range(np.uint64(start), np.uint64(fetched)):
                work += entries[items[k] & _LOW_HALF] == 0  # An unused read would be compiled away.

        first = count
        is_listed[p] = True  # A string is no candidate of its own.
        for k in range(np.uint64(start), np.uint64(stop)):
            at = items[k] & _LOW_HALF
            hashed = entries[at] >> HASH_BITS
            while at < len(entries) and entries[at] >> HASH_BITS == hashed:
                q = entries[at] & _LOW_HALF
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
