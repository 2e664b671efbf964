"""The hash joins of the index "one_edit", which find all strings that differ in one position.

Two strings of one length that differ only at position i are equal without it, and so is a string
that is one shorter and lacks it. So the join for a length and a position takes the strings of that
length, called the *longer* ones, and the *shorter* ones. Each pair turns up in one join only.

The positions are taken a *window* of up to eight at a time, which is one machine word. Only the few
strings that equal another outside the window take part in its joins, as its *members*. With the
window "ar" of "cart", those are the strings of length 3 or 4 that start with "c" and end with "t".

A string has up to three numbers:

- its *id*, which is its place among all strings by descending length;
- its number `s` among a window's strings, which is its id less that of the first;
- its number `m` among the members. There the shorter come first, since they are selected first.

`octets[i]` is the eight characters from i on as one number, the first in the lowest byte. Indices
are cast to unsigned types, for which numba skips its test for a negative index.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.hashing import MULTIPLIER, folded, hash_of, hash_slot
from gdbscan.domains.strings.packed import Packed
from gdbscan.domains.strings.verify import STEPS, P, Q
from gdbscan.runtime.jit import borrowing, kernel

WIDEST_WINDOW = 8

_WINDOWS_PER_STRING = 3  # Fewer windows take fewer passes, but let more strings into the joins.
_STRINGS_PER_WORD = 4  # The filter has 32 slots in a word, so few strings share one by chance.
_SLOTS_PER_MEMBER = 4  # With so many slots in a join's table, few members share one by chance.
_WORK_PER_PAIR = 32  # The joins give up after so many steps for each row of their output array.
_OVERFLOW = -1
_NO_PAIR = -1
_ONE = np.uint64(1)
_BYTE_BITS = np.uint64(8)


class _Window(NamedTuple):
    """A window, and its strings. These are numbered from 0, the longer ones first."""

    length: int
    """The length of the longer strings."""
    number: int
    """Its place among the windows of that length, from 0."""
    total: int
    """How many windows that length has."""
    first_id: int
    """The id of its first string."""
    origin: int
    """Where that string's characters start."""
    n_longer: int
    n_strings: int


class _JoinScratch(NamedTuple):
    """Working arrays, which each window or join overwrites."""

    outside: Array
    """For each string, the hash of its characters outside the window."""
    flags: Array
    """A filter with two bits for each slot: that a longer string has it, and that another has."""
    members: Array
    """The string of each member."""
    words: Array
    """Each member's characters from the window's start on."""
    hashes: Array
    """Each member's hash in the current join."""
    table: Array
    """For each slot of the join's hash table, the last longer member that has it."""
    earlier: Array
    """For each member, the longer member that had its slot before, or else the member count."""
    chained: Array
    """The members that have an earlier one."""


@borrowing
def window_counts(lengths: Any) -> Any:
    """Into how many windows each length is cut. Empty strings have one, to find their equals."""
    wanted = np.minimum(np.maximum(lengths, 1), _WINDOWS_PER_STRING)
    return np.maximum(wanted, (lengths + WIDEST_WINDOW - 1) // WIDEST_WINDOW)


def join_windows(
    text: Packed, lengths: Rows, numbers: Rows, most: int, capacity: int
) -> Array | None:
    """A row of two ids and their edits for each pair, or None if they are past the capacity.

    Window i is number `numbers[i]` of the length `lengths[i]`. None has more strings than `most`.
    The windows of a length must follow each other with no gap, since each updates the hashes of the
    one before. Only the first of a call may have any number.
    """
    size = most + 1
    scratch = _JoinScratch(
        outside=np.empty(size, np.uint32),
        flags=np.empty(size // _STRINGS_PER_WORD + 1, np.uint64),
        members=np.empty(size, np.uint32),
        words=np.empty(size, np.uint64),
        hashes=np.empty(size, np.uint32),
        table=np.empty(_SLOTS_PER_MEMBER * size, np.uint32),
        earlier=np.empty(size, np.uint32),
        chained=np.empty(size, np.uint32),
    )
    out = np.empty((capacity, 3), np.int32)
    found = _join(text, lengths, numbers, scratch, out)
    return None if found == _OVERFLOW else out[:found]


@kernel
@borrowing
def _join(text: Packed, lengths: Rows, numbers: Rows, scratch: _JoinScratch, out: Array) -> int:
    """Write the pairs to `out`. Returns how many they are, or `_OVERFLOW`."""
    outside, members, octets = scratch.outside, scratch.members, text.octets
    found = work = 0
    for w in range(len(lengths)):
        window = _window(text, lengths[w], numbers[w])
        start, stop = _positions(window, window.number)
        if w > 0 and window.number > 0:  # `outside` has the hashes for the window before.
            _add_hashes(octets, window, window.number - 1, 1, outside)
            _add_hashes(octets, window, window.number, -1, outside)
        else:
            _hash_outside(octets, window, outside)
        n_shorter, n_members = _select_members(outside, window, scratch.flags, members)
        if not n_members:
            continue
        for m in range(n_members):
            scratch.words[m] = octets[np.uint64(_start_of(window, members[m]) + start)]

        for i in range(start, max(stop, 1)):  # Empty strings have no position, but need one join.
            _hash_members(scratch, n_shorter, n_members, i - start, stop - start)
            found, work = _join_at(text, window, i, scratch, n_shorter, n_members, out, found, work)
            if found == _OVERFLOW:
                return _OVERFLOW
    return found


@borrowing
def _hash_members(
    scratch: _JoinScratch, n_shorter: int, n_members: int, dropped: int, width: int
) -> None:
    """Write the members' `hashes`, the longer ones' without the window's character `dropped`."""
    outside, members, words, hashes = (
        scratch.outside,
        scratch.members,
        scratch.words,
        scratch.hashes,
    )
    before = _low_bytes(dropped)
    kept = _low_bytes(max(width - 1, 0))
    for m in range(n_members):
        word = words[m]
        if m >= n_shorter:  # The characters after the dropped one move down a byte.
            word = (word & before) | ((word >> _BYTE_BITS) & ~before)
        hashes[m] = _hash(word & kept, np.uint64(outside[members[m]]))


@borrowing
def _join_at(
    text: Packed,
    window: _Window,
    i: int,
    scratch: _JoinScratch,
    n_shorter: int,
    n_members: int,
    out: Array,
    found: int,
    work: int,
) -> tuple[int, int]:
    """Add the pairs of position i to `out`. Returns the new `found`, or `_OVERFLOW`, and `work`."""
    codes, octets = text.codes, text.octets
    _, _, members, _, hashes, table, earlier, chained = scratch
    # Each member is compared with the earlier ones in its slot.
    for k in range(_chain(hashes, n_shorter, n_members, table, earlier, chained)):
        m = other = chained[k]
        while earlier[other] != n_members:
            other = earlier[other]
            work += 1
            if hashes[other] != hashes[m]:
                continue
            edits = _edits_at(codes, octets, window, members[m], members[other], i)
            if edits == _NO_PAIR:
                continue
            if found == len(out):
                return _OVERFLOW, work
            out[found, P] = window.first_id + members[m]
            out[found, Q] = window.first_id + members[other]
            out[found, STEPS] = edits
            found += 1
        if work > _WORK_PER_PAIR * len(out) + len(codes):
            return _OVERFLOW, work
    return found, work


@borrowing
def _window(text: Packed, length: int, number: int) -> _Window:
    n = len(text.rows)
    first_id = text.first_of_length[length]
    end_of_longer = text.first_of_length[length - 1] if length >= 1 else n
    end_of_shorter = text.first_of_length[length - 2] if length >= 2 else n
    n_longer, n_strings = end_of_longer - first_id, end_of_shorter - first_id
    origin = text.starts[first_id]
    return _Window(length, number, window_counts(length), first_id, origin, n_longer, n_strings)


@borrowing
def _positions(window: _Window, number: int) -> tuple[int, int]:
    """Where the window with this number starts and stops in the longer strings."""
    return window.length * number // window.total, window.length * (number + 1) // window.total


@borrowing
def _start_of(window: _Window, string: int) -> int:
    """Where the characters of one of a window's strings start."""
    shorter_before = max(string - window.n_longer, 0)
    return window.origin + string * window.length - shorter_before


@borrowing
def _hash_outside(octets: Array, window: _Window, outside: Array) -> None:
    """Write each string's hash outside the window: the sum of its hashes in all other windows."""
    for s in range(window.n_strings):
        outside[s] = 0
    for number in range(window.total):
        if number != window.number:
            _add_hashes(octets, window, number, 1, outside)


@borrowing
def _add_hashes(octets: Array, window: _Window, number: int, sign: int, outside: Array) -> None:
    """Add each string's hash in the window with this number, or with the sign -1 subtract it."""
    start, stop = _positions(window, number)
    characters = _low_bytes(stop - start)
    at = window.origin + start
    for s in range(window.n_strings):
        # Past the character that they lack, the shorter strings have a window one position earlier.
        # The current window is read so too, to subtract just what was added while it lay ahead.
        if s == window.n_longer and number >= window.number:
            at -= 1
        outside[s] += sign * np.intp(_hash(octets[np.uint64(at)] & characters, np.uint64(number)))
        at += window.length - (s >= window.n_longer)


@borrowing
def _select_members(
    outside: Array, window: _Window, flags: Array, members: Array
) -> tuple[int, int]:
    """List the strings whose hash may be that of another, of which one at least is longer.

    Returns how many of them are shorter, and how many there are. The loops have no branch: they
    write every string, and advance only past those that they keep.
    """
    size = window.n_longer // _STRINGS_PER_WORD + 1
    for k in range(size):
        flags[k] = 0
    for s in range(window.n_longer):
        word, bit = _flag_of(outside[s], size)
        seen = flags[word] & bit
        flags[word] |= bit | (seen << _ONE)
    count = 0
    for s in range(np.uint64(window.n_longer), np.uint64(window.n_strings)):
        word, bit = _flag_of(outside[s], size)
        seen = flags[word] & bit
        flags[word] |= seen << _ONE
        members[np.uint64(count)] = s
        count += seen != 0
    n_shorter = count
    for s in range(window.n_longer):
        word, bit = _flag_of(outside[s], size)
        seen_again = flags[word] & (bit << _ONE)
        members[np.uint64(count)] = s
        count += seen_again != 0
    return n_shorter, count


@borrowing
def _flag_of(hashed: np.uint32, size: int) -> tuple[np.uint64, np.uint64]:
    """The word of a filter of this size that has a hash's slot, and the slot's lower bit."""
    even_bit = np.uint64(hashed) & np.uint64(62)
    return hash_slot(hashed, size), _ONE << even_bit


@borrowing
def _chain(
    hashes: Array, n_shorter: int, n_members: int, table: Array, earlier: Array, chained: Array
) -> int:
    """Fill in `earlier` and `chained`, and return the size of the latter.

    The longer members enter the hash table, and the shorter ones only look it up.
    """
    slots = _SLOTS_PER_MEMBER * (n_members - n_shorter)
    for k in range(slots):
        table[k] = n_members
    for m in range(np.uint64(n_shorter), np.uint64(n_members)):
        slot = hash_slot(hashes[m], slots)
        earlier[m] = table[slot]
        table[slot] = m
    for m in range(n_shorter):
        earlier[m] = table[hash_slot(hashes[m], slots)]
    size = 0
    for m in range(n_members):
        chained[np.uint64(size)] = m
        size += earlier[m] != n_members
    return size


@borrowing
def _edits_at(
    codes: Array, octets: Array, window: _Window, string: int, longer: int, i: int
) -> int:
    """The 0 or 1 edits between two strings that are equal but for position i, or `_NO_PAIR`."""
    a, b = _start_of(window, string), _start_of(window, longer)
    is_shorter = string >= window.n_longer
    # Each pair must count in one join only, so past position 0 the longer string's character i must
    # differ from a rival. For a replacement, that is the other string's character i. For a deletion
    # it is its own previous one: "book" meets "bok" at position 1, and not at 2.
    rival = b + i - 1 if is_shorter else a + i
    differs = window.length > 0 and codes[np.uint64(b + i)] != codes[rival]
    if not (differs or i == 0):
        return _NO_PAIR
    rest = a + i if is_shorter else a + i + 1
    if _equal(octets, a, b, i) and _equal(octets, rest, b + i + 1, window.length - i - 1):
        return 1 if differs or is_shorter else 0
    return _NO_PAIR


@borrowing
def _equal(octets: Array, a: int, b: int, length: int) -> bool:
    """Whether so many characters from these two places on are equal."""
    for k in range(0, length, 8):
        if (octets[np.uint64(a + k)] ^ octets[np.uint64(b + k)]) & _low_bytes(length - k):
            return False
    return True


@borrowing
def _hash(word: np.uint64, seed: np.uint64) -> np.uint32:
    """A hash in which each bit depends on all of the word and the seed."""
    return np.uint32(hash_of(folded(word * MULTIPLIER) ^ (seed << _BYTE_BITS)))


@borrowing
def _low_bytes(count: int) -> np.uint64:
    """A word with its lowest `count` bytes set, or all eight."""
    return ~np.uint64(0) if count >= 8 else (_ONE << np.uint64(8 * count)) - _ONE
