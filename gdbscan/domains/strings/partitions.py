"""Radix partitioning on threads (Manegold, Boncz and Kersten 2002), for the index "deletions".

Work on a table that is larger than the processor's cache waits for memory at every step. So 64-bit
*items* are first grouped by their highest bits into *partitions*, each of which fits in the cache
and is one thread's task.

The items are produced twice, and never stored out of order: once to count how many each task has
for each partition, and once to write them to the places that follow from those counts.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from gdbscan.arrays import Array, Rows, offsets
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

T = TypeVar("T")

_ITEMS_PER_PARTITION = 1 << 16  # So many take half a megabyte.
_MAX_BITS = 10  # With more partitions, writing to all of them at once would miss the cache too.
_COUNT_ONLY = np.empty(0, np.uint64)


def partition_bits(items: int) -> int:
    """How many of their highest bits should partition about so many items."""
    return min(max((items // _ITEMS_PER_PARTITION).bit_length(), 1), _MAX_BITS)


def partitioned(
    produce: Callable[[T], Array], tasks: Sequence[T], shift: int, bits: int, run: Run
) -> tuple[Array, Rows]:
    """The items of all tasks grouped by `item >> shift`, and where each partition starts.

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
