"""The index "deletions" (FastSS; Bocek, Hunt and Stiller 2007), for short strings and few edits.

If two strings are within k edits, then deleting k characters of the longer gives a *variant* that
the shorter also has. Variants are hashed and never stored. Each gets a numbered *entry*, and the
entries that hash alike form a linked *chain* in order of id. A string finds its candidates along
the chains of its entries. Ids number the strings by descending length (see `packed`).

Variants of one size share a hash table, which is dropped once their chains are linked.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows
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
from gdbscan.domains.strings.packed import Packed
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import Candidates, FilterQuery
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

ENTRIES_PER_CALL = Tunable(1 << 22)
"""Building pauses after so many entries, so that Ctrl-C is heard."""

_END = 0  # Entries count from 1, so that fresh memory is an empty table.
_ID, _NEXT = 0, 1  # The columns of `links`: an entry's string, and the next entry of its chain.
_MAX_ENTRY = 2**31 - 2
# The kernels make so many look-ups in a row, so that their cache misses overlap.
_HASHES_PER_BATCH = 1024
_CHAINS_PER_BATCH = 256
_LINK_AN_ENTRY = 2 * rates.RANDOM_ACCESS
_TEST_A_CANDIDATE = 8 * rates.OPERATION
_START_A_LENGTH = 20 * rates.PYTHON_CALL


class Deletions(Filter):
    """Proposes the strings that share a deletion variant with the query."""

    building = 0.6

    def refusal(self, space: Space, need: Need) -> str | None:
        if refusal := super().refusal(space, need):
            return refusal
        space = strings_in(space)
        counts = space.encoded.histogram
        deletions = bounds_in(space, need.eps).max_unmatched
        limit = min(2**24 + 128 * space.n, _MAX_ENTRY)  # This keeps the memory linear.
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
            entries = _entry_count(text.histogram, size, lengths)
            equal_by_chance = entries**2 / 2 * text.alphabet_size**-size
            seconds += _LINK_AN_ENTRY * entries + _TEST_A_CANDIDATE * equal_by_chance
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


def _entry_count(counts: Rows, size: int, lengths: list[int]) -> int:
    return sum(int(counts[length]) * math.comb(length, size) for length in lengths)


class _EntryLayout(NamedTuple):
    """By length: where the entries of such strings lie. A string's are together, by size."""

    first: Rows
    """The first entry of the first such string."""
    per_string: Rows
    followed: Rows
    """How many of a string's entries, from its first on, a query follows."""


class _EqualLengths(NamedTuple):
    """Consecutive strings of one length, whose variants of one size are to be linked."""

    first_id: int
    n: int
    length: int
    first_entry: int
    """The entry of the first string's first variant of that size."""
    stride: int
    """How much further on those of the next string are."""


class _DeletionSearch(CandidateSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._counts = counts = space.encoded.histogram
        self._lengths = _lengths_by_size(counts, self.bounds)

        # To find the later strings, which are no longer, the smallest variants are enough.
        per_string = np.zeros(len(counts), np.intp)
        smallest_variants = np.zeros(len(counts), np.intp)
        self._offsets = {}  # By size and length: where those variants lie among a string's.
        for size in sorted(self._lengths):
            for length in self._lengths[size]:
                self._offsets[size, length] = per_string[length]
                per_string[length] += math.comb(length, size)
                if not smallest_variants[length]:
                    smallest_variants[length] = per_string[length]
        totals = per_string * counts
        first = 1 + totals.sum() - np.cumsum(totals)
        self._layout = _EntryLayout(first, per_string, smallest_variants)

        self._links = np.empty((1 + totals.sum(), 2), np.int32)
        self._links[_END] = _END
        self._factors = np.random.default_rng(0).integers(2**64, size=len(counts), dtype=np.uint64)
        largest_first = sorted(self._lengths, key=self._entries_of_size, reverse=True)
        tasks = [self._link_chains(size, ENTRIES_PER_CALL()) for size in largest_first]
        while tasks:
            is_paused = run.map(lambda task: next(task, False), tasks)
            tasks = list(itertools.compress(tasks, is_paused))

    def propose(self, request: FilterQuery, candidates: Candidates) -> int:
        if request.later_only:
            chain_starts = self._links[:, _NEXT]
            layout = self._layout
        else:
            chain_starts = self._heads
            layout = self._layout._replace(followed=self._layout.per_string)
        return _follow_chains(request, self.text, layout, self._links, chain_starts, candidates)

    @functools.cached_property
    def _heads(self) -> Array:
        """The first entry of each entry's chain. It is strided, so one kernel serves it too."""
        heads = np.arange(len(self._links) - 1, -1, -1, dtype=np.int32)[::-1]
        step = ENTRIES_PER_CALL()
        for start in range(1, len(heads), step):
            _pass_on_heads(self._links, heads, start, min(start + step, len(heads)))
        return heads

    def _entries_of_size(self, size: int) -> int:
        return _entry_count(self._counts, size, self._lengths[size])

    def _link_chains(self, size: int, pause_after: int) -> Iterator[bool]:
        """Link the variants of this size, from the last id to the first. It yields to pause."""
        table = np.zeros(2 * self._entries_of_size(size), np.int32)
        # Scattered writes to a large fresh table would fault in all of its pages with no pause.
        for start in range(4 * pause_after, len(table), 4 * pause_after):
            table[start : start + 4 * pause_after] = _END
            yield True
        linked = 0
        for length in self._lengths[size]:
            choices = itertools.combinations(range(length), length - size)
            deleted = np.array(list(choices), np.uint64)
            count = int(self._counts[length])
            stride = self._layout.per_string[length]
            first_entry = self._layout.first[length] + self._offsets[size, length]
            step = 1 + pause_after // len(deleted)
            for skipped in reversed(range(0, count, step)):
                strings = _EqualLengths(
                    first_id=int(self.text.first_of_length[length]) + skipped,
                    n=min(step, count - skipped),
                    length=length,
                    first_entry=int(first_entry + skipped * stride),
                    stride=int(stride),
                )
                codes = self.text.codes[self.text.starts[strings.first_id] :]
                _link_variants(codes, strings, deleted, self._factors, table, self._links)
                linked += strings.n * len(deleted)
                if linked > pause_after:
                    linked = 0
                    yield True


@kernel
def _link_variants(
    codes: Array, strings: _EqualLengths, deleted: Array, factors: Array, table: Array, links: Array
) -> None:
    """Put the variants of these strings, whose bytes start `codes`, at the front of their chains.

    Each row of `deleted` has the positions that one variant lacks, and `table` has the front of
    each chain. A variant's hash is the sum of `code * factors[position]`. Its j-th deletion moves
    all later characters one position back, which adds `shift[j, where]` whatever the others are.
    """
    first_id, count, length, first_entry, stride = strings
    variants, depth = deleted.shape
    shift = np.empty((depth, length), np.uint64)
    hashes = np.empty(_HASHES_PER_BATCH + variants, np.uint64)
    waiting = 0
    for s in range(count - 1, -1, -1):
        text = codes[s * length :]
        whole = np.uint64(0)
        for i in range(length):
            whole += text[i] * factors[i]
        hashes[waiting : waiting + variants] = whole
        for j in range(depth):
            later = np.uint64(0)
            for i in range(length - 1, j - 1, -1):
                own = text[np.uint64(i)] * factors[np.uint64(i - j)]
                shift[j, np.uint64(i)] = later - own
                later += text[np.uint64(i)] * factors[np.uint64(max(i - j - 1, 0))] - own
            for v in range(variants):
                hashes[np.uint64(waiting + v)] += shift[j, deleted[v, j]]
        waiting += variants
        if waiting < _HASHES_PER_BATCH and s:
            continue

        # Many look-ups in a row, with no branch between them, overlap their cache misses.
        batch = waiting // variants
        for t in range(batch):
            string = s + batch - 1 - t
            first = first_entry + string * stride
            for v in range(variants):
                slot = hash_slot(hashes[np.uint64(t * variants + v)] >> HASH_BITS, len(table))
                front = np.int64(table[slot])
                entry = first + v
                # A string with two equal variants enters their chain once.
                is_repeated = np.uint64(front - first) < np.uint64(variants)
                links[np.uint64(entry), _ID] = first_id + string
                links[np.uint64(entry), _NEXT] = _END if is_repeated else front
                table[slot] = front if is_repeated else entry
        waiting = 0


@kernel
def _pass_on_heads(links: Array, heads: Array, start: int, stop: int) -> None:
    """Give each entry's head to the next in its chain, which always has a higher number."""
    for entry in range(start, stop):
        heads[links[entry, _NEXT]] = heads[entry]


@kernel
def _follow_chains(
    request: FilterQuery,
    text: Packed,
    layout: _EntryLayout,
    links: Array,
    chain_starts: Array,
    candidates: Candidates,
) -> int:
    """`propose`. For each entry, `chain_starts` says from where on its chain is wanted."""
    queries, capacity = request.queries, request.capacity
    first, per_string, followed = layout
    ids, ends = candidates
    is_listed = np.zeros(len(text.starts), np.bool_)
    # The i-th query of a batch has the chains `chains[chain_ends[i] : chain_ends[i + 1]]`.
    chains = np.empty(_CHAINS_PER_BATCH + followed.max() + 1, np.uint32)
    chain_ends = np.zeros(_CHAINS_PER_BATCH + 1, np.uint32)
    count = work = np.uint64(0)
    done = 0
    while done < len(queries):
        # Most chains are empty. Collect the others for many queries at once, with no branch.
        batch = 0
        active = np.uint64(0)
        while active < _CHAINS_PER_BATCH and batch < min(_CHAINS_PER_BATCH, len(queries) - done):
            p = queries[done + batch]
            length = text.starts[p + 1] - text.starts[p]
            entry = first[length] + (p - text.first_of_length[length]) * per_string[length]
            for k in range(followed[length]):
                chains[active] = start = chain_starts[np.uint64(entry + k)]
                active += np.uint64(start != _END)
            batch += 1
            chain_ends[batch] = active

        # This only prefetches the first links. Adding to `work` keeps it in the compiled code.
        for k in range(active):
            link = chains[k]
            for _ in range(4):
                link = np.uint32(links[link, _NEXT])
            work += np.uint64(link != _END)

        for i in range(batch):
            p = queries[done]
            own_start = count
            is_listed[p] = True  # A string is no candidate of its own.
            for k in range(chain_ends[i], chain_ends[i + 1]):
                link = chains[k]
                while link != _END:
                    q = np.uint32(links[link, _ID])
                    link = np.uint32(links[link, _NEXT])
                    if not is_listed[q]:
                        is_listed[q] = True
                        ids[count] = q
                        count += np.uint64(1)
                    work += np.uint64(1)
            is_listed[p] = False
            for k in range(own_start, count):
                is_listed[np.uint32(ids[k])] = False
            ends[done] = count
            done += 1
            if count >= capacity or work >= MAX_WORK:
                return done
    return done
