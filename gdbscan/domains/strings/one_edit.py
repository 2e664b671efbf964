"""The index "one_edit", for the commonest radius: a hash join for each length and position.

Two strings of one length that differ only at position i are equal without it, and so is a string
that is one shorter and lacks it. So the join for a length and a position takes the strings of that
length, called the *longer* ones, and the *shorter* ones. Each pair turns up in one join only.

The positions are taken a *window* of up to eight at a time, which is one machine word. Only the few
strings that equal another outside the window take part in its joins. For example, with the window
"ar" of "cart", those are the strings of length 3 or 4 that start with "c" and end with "t".

All pairs are listed when the index is built. If they outgrow their budget, the index "deletions"
takes over, or "segments" for long strings. An *id* numbers the strings by descending length.

Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

import threading
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, batches, offsets, ranges
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.deletions import Deletions
from gdbscan.domains.strings.filtering import (
    MAX_WORK,
    Filter,
    bounds_in,
    decide,
    hash_slot,
    strings_in,
)
from gdbscan.domains.strings.packed import Packed, pack_by_length
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES
from gdbscan.domains.strings.segments import Segments
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import STEPS, UNSURE, P, Q
from gdbscan.indexes.precomputed import EntrySearch
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run

LEAST_PER_TASK = Tunable(1 << 16)
"""A thread's task takes windows until so many strings have been hashed for them."""

_OVERFLOW = -1
_NO_PAIR = -1
_WINDOWS_PER_STRING = 3  # Fewer windows take fewer passes, but let more strings into the joins.
_WIDEST_WINDOW = 8
_STRINGS_PER_WORD = 4  # The filter has 32 slots in a word, so few strings share one by chance.
_SLOTS_PER_MEMBER = 4  # With so many slots in a join's table, few members share one by chance.
_STEPS_PER_PAIR = 32  # A join gives up after so many steps for each row of its output array.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, for Fibonacci hashing.
_ONE = np.uint64(1)
_HALF = np.uint64(32)

# These are seconds: for one string in one window, and for each distinct length.
_JOIN_IN_A_WINDOW = 2 * rates.RANDOM_ACCESS
_START_A_LENGTH = 5 * rates.PYTHON_CALL


class OneEdit(Filter):
    """Lists all pairs of strings that are equal but for one position."""

    building = 1  # All of the estimated time goes into building, which lists the pairs.

    def refusal(self, space: Space, need: Need) -> str | None:
        if refusal := super().refusal(space, need):
            return refusal
        bounds = bounds_in(strings_in(space), need.eps)
        if bounds.edit_factor * bounds.max_unmatched[-1] > 1:
            return "the radius is more than one edit"
        return None

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        counts = space.encoded.histogram
        lengths = np.flatnonzero(counts)
        windows = float(counts[lengths] @ _window_counts(lengths))
        return _JOIN_IN_A_WINDOW * windows + _START_A_LENGTH * len(lengths)

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        pairs = _all_pairs(space, need.eps, run)
        if pairs is not None:
            return EntrySearch(space, pairs, need.eps)
        fallback = Segments() if Deletions().refusal(space, need) else Deletions()
        return fallback.search(space, need, run)


def _window_counts(lengths: Rows) -> Rows:
    """Into how many windows each length is cut. Empty strings have one, to find their equals."""
    return np.maximum(np.clip(lengths, 1, _WINDOWS_PER_STRING), -(-lengths // _WIDEST_WINDOW))


class _Windows(NamedTuple):
    """Some windows, with an item for each. Those of one length are consecutive."""

    length: Rows
    """The length of the longer strings."""
    number: Rows
    """Its place among the windows of that length, from 0."""
    total: Rows
    """How many windows that length has."""
    first_id: Rows
    """The first longer string. The shorter ones follow the last."""
    longer: Rows
    """How many strings are longer ones."""
    strings: Rows
    """How many there are of both kinds."""


def _all_windows(counts: Rows, first_of_length: Rows) -> _Windows:
    lengths = np.flatnonzero(counts)
    totals = _window_counts(lengths)
    length = np.repeat(lengths, totals)
    shorter = np.where(length > 0, counts[length - 1], 0)
    return _Windows(
        length=length,
        number=ranges(np.zeros_like(totals), totals),
        total=np.repeat(totals, totals),
        first_id=first_of_length[length],
        longer=counts[length],
        strings=counts[length] + shorter,
    )


def _all_pairs(space: StringSpace, eps: float, run: Run) -> Pairs | None:
    """Each pair within eps once, or None if they are past the budget."""
    text = pack_by_length(space.encoded, run)
    windows = _all_windows(space.encoded.histogram, text.first_of_length)
    capacity = budget(space.n)
    buffer = PairBuffer(capacity)
    lock = threading.Lock()

    def run_task(task: slice) -> None:
        some = _Windows(*(column[task] for column in windows))
        # The size of the output is a guess. If it overflows, the task runs again with more room.
        size = int(some.strings.sum()) + 1000
        while not buffer.overflowed:
            free = max(capacity - buffer.size, 0)
            out = np.empty((min(size, free), 3), np.int32)
            found = _join(some, text.codes, text.octets, text.starts, _arrays_for(some), out)
            if found != _OVERFLOW:
                pairs = _measured(space, text, out[:found], eps)
                with lock:
                    buffer.add(pairs)
                return
            if size >= free:
                buffer.overflowed = True
            size *= 4

    # Several tasks for each thread let the threads end together.
    fair_share = int(windows.strings.sum()) // (8 * run.workers)
    per_task = min(max(fair_share, LEAST_PER_TASK()), MAX_WORK // _WIDEST_WINDOW)
    run.map(run_task, list(batches(windows.strings, per_task)))
    return None if buffer.overflowed else _concatenated(buffer.blocks, run)


def _measured(space: StringSpace, text: Packed, found: Array, eps: float) -> Pairs:
    """Those of a join's pairs that are within eps under the space's own distance."""
    p, q, steps = text.rows.take(found[:, P]), text.rows.take(found[:, Q]), found[:, STEPS]
    space.calls.value += len(p)
    lengths = space.encoded.lengths
    if space.scorer.step_kind == INDELS:  # A replacement takes two of its steps.
        steps[lengths[p] == lengths[q]] = UNSURE
    elif space.scorer.step_kind == MISMATCHES:  # An insertion shifts all later characters.
        steps[lengths[p] != lengths[q]] = UNSURE
    return decide(space, p, q, steps, eps, None)


def _concatenated(blocks: list[Pairs], run: Run) -> Pairs:
    """`Pairs.concatenate`, on threads."""
    starts = offsets(np.array([block.size for block in blocks], np.intp))
    columns = [np.empty(starts[-1], kind) for kind in (np.intp, np.intp, np.float64)]

    def copy(i: int) -> None:
        for column, part in zip(columns, blocks[i], strict=True):
            column[starts[i] : starts[i + 1]] = part

    run.map(copy, range(len(blocks)))
    return Pairs(*columns)


class _JoinArrays(NamedTuple):
    """The working arrays of `_join`. A *member* is a string that takes part in a window's joins."""

    outside: Array
    """For each string, the hash of its characters outside the window."""
    flags: Array
    """A filter with two bits for each slot: that a longer string has it, and that another has."""
    members: Array
    """The place of each member among the strings."""
    words: Array
    """Each member's characters from the window's start on."""
    hashes: Array
    """Each member's hash in the current join."""
    table: Array
    """For each slot of the join's hash table, the last longer member that has it."""
    earlier: Array
    """For each member, the longer member that had its slot before."""
    active: Array
    """The members that have an earlier one."""


def _arrays_for(windows: _Windows) -> _JoinArrays:
    size = int(windows.strings.max()) + 1
    return _JoinArrays(
        outside=np.empty(size, np.uint32),
        flags=np.empty(size // _STRINGS_PER_WORD + 1, np.uint64),
        members=np.empty(size, np.uint32),
        words=np.empty(size, np.uint64),
        hashes=np.empty(size, np.uint32),
        table=np.empty(_SLOTS_PER_MEMBER * size, np.uint32),
        earlier=np.empty(size, np.uint32),
        active=np.empty(size, np.uint32),
    )


@kernel
@borrowing
def _join(
    windows: _Windows, codes: Array, octets: Array, starts: Rows, arrays: _JoinArrays, out: Array
) -> int:
    """Write two ids and their edits to each row of `out`. Returns how many, or `_OVERFLOW`.

    `codes`, `octets` and `starts` are those of `Packed`. Each window takes three steps: select its
    members, chain those with equal hashes for each position, and confirm the pairs in the chains.
    """
    outside, flags, members, words, hashes, table, earlier, active = arrays
    found = work = 0
    for w in range(len(windows.length)):
        length, number, total = windows.length[w], windows.number[w], windows.total[w]
        first_id, longer, strings = windows.first_id[w], windows.longer[w], windows.strings[w]
        start, stop = length * number // total, length * (number + 1) // total
        origin = starts[first_id]
        _hash_outside(octets, origin, windows, w, outside)
        first_longer, count = _select_members(outside, longer, strings, flags, members)
        for m in range(count):
            words[m] = octets[np.uint64(_start_of(members[m], origin, longer, length) + start)]

        # Empty strings have no position, but need one join.
        for i in range(start, max(stop, 1) if count else start):
            before = _low_bytes(i - start)  # The window's characters before position i.
            kept = _low_bytes(max(stop - start - 1, 0))  # The window less one character.
            for m in range(count):
                word = words[m]
                # A longer string loses its character i: the later ones move down by a byte.
                if m >= first_longer:
                    word = word & before | word >> np.uint64(8) & ~before
                hashes[m] = _mixed(word & kept, np.uint64(outside[members[m]]))

            for k in range(_chain(hashes, first_longer, count, table, earlier, active)):
                m = other = active[k]
                is_shorter = m < first_longer
                while earlier[other] != count:
                    other = earlier[other]
                    work += 1
                    if hashes[other] != hashes[m]:
                        continue
                    a = _start_of(members[m], origin, longer, length)
                    b = _start_of(members[other], origin, longer, length)
                    edits = _edits_at(codes, octets, a, b, length, i, is_shorter)
                    if edits != _NO_PAIR:
                        if found == len(out):
                            return _OVERFLOW
                        out[found, P] = first_id + members[m]
                        out[found, Q] = first_id + members[other]
                        out[found, STEPS] = edits
                        found += 1
                if work > _STEPS_PER_PAIR * len(out) + len(codes):
                    return _OVERFLOW
    return found


@borrowing
def _edits_at(
    codes: Array, octets: Array, a: int, b: int, length: int, i: int, is_shorter: bool
) -> int:
    """The 0 or 1 edits between two strings that are equal but for position i, or `_NO_PAIR`.

    The one that starts at b has this length, and the one at a has too, unless it `is_shorter`.
    """
    # Each pair must count in one join only. So equal strings count only at position 0, and of a run
    # of equal letters only the first may be deleted: "book" meets "bok" at position 1, not at 2.
    compared = b + i - 1 if is_shorter else a + i
    differs = length > 0 and codes[np.uint64(b + i)] != codes[compared]
    if not (differs or i == 0):
        return _NO_PAIR
    after = a + i + (not is_shorter)
    if _equal(octets, a, b, i) and _equal(octets, after, b + i + 1, length - i - 1):
        return 1 if differs or is_shorter else 0
    return _NO_PAIR


@borrowing
def _start_of(string: int, origin: int, longer: int, length: int) -> int:
    """Where one of a window's strings starts, if the first is at the `origin`."""
    shorter_before = max(string - longer, 0)
    return origin + string * length - shorter_before


@borrowing
def _hash_outside(octets: Array, origin: int, windows: _Windows, w: int, outside: Array) -> None:
    """Write each string's hash outside window w, by updating that of the window before if it can.

    A hash is the sum of one for each other window. The windows after this one lie one position
    further forward in the shorter strings.
    """
    length, number, total = windows.length[w], windows.number[w], windows.total[w]
    longer, strings = windows.longer[w], windows.strings[w]
    is_update = w > 0 and number > 0
    if not is_update:
        for s in range(strings):
            outside[s] = 0
    # An update adds the window before, and takes this one away.
    for other in range(number - 1 if is_update else 0, number + 1 if is_update else total):
        if other == number and not is_update:
            continue
        start = length * other // total
        characters = _low_bytes(length * (other + 1) // total - start)
        sign = -1 if other == number else 1
        at = origin + start
        for s in range(strings):
            if s == longer and other >= number:
                at -= 1
            hashed = _mixed(octets[np.uint64(at)] & characters, np.uint64(other))
            outside[s] += sign * np.intp(hashed)
            at += length - (s >= longer)


@borrowing
def _select_members(
    outside: Array, longer: int, strings: int, flags: Array, members: Array
) -> tuple[int, int]:
    """List the strings whose hash may be that of another, of which one at least is longer.

    The shorter members come first. Returns how many they are, and how many members there are. The
    loops have no branch: they write every string, and advance only past those that they keep.
    """
    size = longer // _STRINGS_PER_WORD + 1
    for k in range(size):
        flags[k] = 0
    for s in range(longer):
        slot, bit = _flag_of(outside[s], size)
        # This sets the slot's lower bit, and its upper bit too if the lower was set already.
        flags[slot] |= bit | (flags[slot] & bit) << _ONE
    count = 0
    for s in range(np.uint64(longer), np.uint64(strings)):
        slot, bit = _flag_of(outside[s], size)
        seen = flags[slot] & bit
        flags[slot] |= seen << _ONE
        members[np.uint64(count)] = s
        count += seen != 0
    shorter = count
    for s in range(longer):
        slot, bit = _flag_of(outside[s], size)
        members[np.uint64(count)] = s
        count += flags[slot] & bit << _ONE != 0
    return shorter, count


@borrowing
def _chain(
    hashes: Array, first_longer: int, count: int, table: Array, earlier: Array, active: Array
) -> int:
    """Fill in `earlier`, where `count` stands for none, and `active`, whose size it returns.

    The longer members enter the hash table, and the shorter ones only look it up.
    """
    slots = _SLOTS_PER_MEMBER * (count - first_longer)
    for k in range(slots):
        table[k] = count
    for m in range(np.uint64(first_longer), np.uint64(count)):
        slot = hash_slot(hashes[m], slots)
        earlier[m] = table[slot]
        table[slot] = m
    for m in range(first_longer):
        earlier[m] = table[hash_slot(hashes[m], slots)]
    size = 0
    for m in range(count):
        active[np.uint64(size)] = m
        size += earlier[m] != count
    return size


@borrowing
def _flag_of(hashed: np.uint32, size: int) -> tuple[np.uint64, np.uint64]:
    """The word of a filter of this size that has a hash's slot, and the slot's lower bit."""
    return hash_slot(hashed, size), _ONE << (np.uint64(hashed) & np.uint64(62))


@borrowing
def _mixed(word: np.uint64, seed: np.uint64) -> np.uint32:
    """A hash of 32 bits, each of which depends on all of the word and the seed."""
    product = word * _MULTIPLIER
    return np.uint32((product ^ product >> _HALF ^ seed << np.uint64(8)) * _MULTIPLIER >> _HALF)


@borrowing
def _low_bytes(count: int) -> np.uint64:
    """A word with its lowest `count` bytes set, or all eight."""
    return ~np.uint64(0) if count >= 8 else (_ONE << np.uint64(8 * count)) - _ONE


@borrowing
def _equal(octets: Array, a: int, b: int, length: int) -> bool:
    """Whether so many characters from these two places on are equal."""
    for k in range(0, length, 8):
        if (octets[np.uint64(a + k)] ^ octets[np.uint64(b + k)]) & _low_bytes(length - k):
            return False
    return True
