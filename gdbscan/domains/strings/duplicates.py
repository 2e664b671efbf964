"""Finds the equal strings among many, on threads, for `StringSpace.twins`.

All threads insert into one hash table with linear probing. A slot belongs to the first string that
claims it, by compare-and-swap, and then holds the least position of any string equal to that one.
So the result does not depend on the order of the threads.

Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.hashing import MULTIPLIER, folded, hash_of
from gdbscan.domains.strings.packed import Encoded
from gdbscan.runtime.atomics import compare_and_swap
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

_FREE = -1


def first_equal_strings(text: Encoded, rows: Rows, run: Run) -> Rows:
    """For each of these rows, the position among them of the first with the same bytes."""
    rows = np.require(rows, np.intp, ["C", "W"])
    table = np.full(2 ** (2 * len(rows)).bit_length(), _FREE, np.int32)  # At most half full.
    slots = np.empty(len(rows), np.intp)
    run.map_slices(
        lambda part: _insert(part.start, part.stop, rows, text.codes, text.starts, table, slots),
        len(rows),
    )
    return table[slots].astype(np.intp)


@kernel
@borrowing
def _insert(
    first: int, last: int, rows: Rows, codes: Array, starts: Rows, table: Array, slots: Rows
) -> None:
    """Enter these positions of `rows` in the table, and write the slot of each to `slots`."""
    mask = len(table) - 1
    # Hashing in a loop of its own lets the cache misses of the next loop overlap.
    for i in range(first, last):
        hashed = np.uint64(0)
        for at in range(np.uint64(starts[rows[i]]), np.uint64(starts[rows[i] + 1])):
            hashed = (hashed + codes[at] + np.uint64(1)) * MULTIPLIER
        slots[i] = np.intp(hash_of(folded(hashed))) & mask

    for i in range(first, last):
        while True:
            holder = table[slots[i]]
            if holder != _FREE and not _are_equal(codes, starts, rows[i], rows[holder]):
                slots[i] = (slots[i] + 1) & mask
                continue
            # An earlier equal string keeps the slot. If it is free or has a later one, i takes it.
            # The swap fails if another thread has just changed the slot, which is then read again.
            if 0 <= holder < i or compare_and_swap(table, slots[i], holder, i):
                break


@borrowing
def _are_equal(codes: Array, starts: Rows, p: int, q: int) -> bool:
    size = starts[p + 1] - starts[p]
    if starts[q + 1] - starts[q] != size:
        return False
    for k in range(size):
        if codes[np.uint64(starts[p] + k)] != codes[np.uint64(starts[q] + k)]:
            return False
    return True
