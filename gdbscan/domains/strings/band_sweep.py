"""Takes each query of the index "bands" through the blocks of strings. It imports numba.

A *block* has up to 1,024 strings of like length, and the blocks are in order of descending length.
A string's *id* is its position in that order. A block's *height* is the length of its longest
string, and its *pad* is how much shorter its shortest is.

`band_table` counts the *steps*, which are the scorer's edits, from a query to all strings of a
block at once. It works on *slices*, which have a bit for each of those strings, called its *lane*.
This file chooses the blocks, and reports the strings that are left.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.domains.strings.band_blocks import (
    BLOCK_SIZE,
    EMPTIED,
    WORDS_PER_SLICE,
    Letters,
    StringBlocks,
    zero_slices,
)
from gdbscan.domains.strings.band_table import (
    SLICES_PER_CELL,
    BandCounts,
    BandTask,
    count_edits,
    count_mismatches,
    filled,
    get,
    is_empty,
    put,
    with_spare,
)
from gdbscan.domains.strings.bounds import MARGIN
from gdbscan.domains.strings.filtering import MAX_WORK
from gdbscan.domains.strings.packed import WORD_BITS
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES, SWAPS, Scorer
from gdbscan.indexes.shrinking import Scan, finish_query, offer, start_query
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel, trailing_zeros
from gdbscan.runtime.simd import aligned_empty

_COUNTER_DIGITS = 32  # No count of steps has more binary digits.
_WORK_PER_PAIR = 4
_MIXED = -1  # The label of a block whose strings have different labels.
_NO_BLOCK = -1
_ONE = np.uint64(1)


class _Steps(NamedTuple):
    """How steps bound the distance, which is at least `steps / factor`, or a ratio of that."""

    kind: int
    factor: float
    is_ratio: bool
    divides_by_sum: bool


class _BandScratch(NamedTuple):
    heap: Floats
    """For `offer`, which keeps the current radius in `heap[0]`."""
    counter: Array
    """A slice for each binary digit of the strings' counts of steps."""
    column: Array
    """For `count_edits`."""
    block_labels: Rows
    """For each block, the label that all of its strings have, or `_MIXED`."""
    failed_limits: Rows
    """For each block, a number of steps within which it has no string for the query, or -1."""
    failed_prefixes: Rows
    """For each block, the length of the query's prefix that sufficed to show that."""


class _BandQuery(NamedTuple):
    row: int
    length: int
    home: int
    """The block in which it lies, or would lie."""
    first_wanted: int
    """The least id that it may find."""


def sweep(
    request: Scan, text: Letters, scorer: Scorer, blocks: StringBlocks, tallest: int, out: Pairs
) -> tuple[int, int]:
    """Write each query's neighbours to `out`. Returns the numbers of answered queries and of pairs.

    `text` has an item for each query, and `tallest` is the greatest height of a block with slices.
    """
    steps = _Steps(
        scorer.step_kind, float(scorer.step_factor), scorer.normalized, scorer.divides_by_sum
    )
    scratch = _BandScratch(
        np.empty(max(request.k, 1)),
        aligned_empty((_COUNTER_DIGITS, WORDS_PER_SLICE), np.uint64),
        zero_slices(SLICES_PER_CELL * tallest),
        *np.zeros((3, len(blocks.heights)), np.intp),
    )
    # numba drops the branches for an argument that is None, and so compiles only one kind of step.
    swaps, indels, mismatches = (
        True if steps.kind == kind else None for kind in (SWAPS, INDELS, MISMATCHES)
    )
    return _sweep(request, text, steps, blocks, scratch, out, swaps, indels, mismatches)


@kernel
@borrowing
def _sweep(
    request: Scan,
    text: Letters,
    steps: _Steps,
    blocks: StringBlocks,
    scratch: _BandScratch,
    out: Pairs,
    swaps: bool | None,
    indels: bool | None,
    mismatches: bool | None,
) -> tuple[int, int]:
    """`sweep`. Of the last three, that for the scorer's kind of step is True, and the rest None."""
    heap, counter, column, block_labels, failed_limits, failed_prefixes = scratch
    labels = request.labels  # If there are any, a query skips the rows with its own label.
    if len(labels):
        _label_blocks(blocks.first_ids, blocks.rows, labels, block_labels)

    found = work = 0
    for i in range(len(request.queries)):
        query = _query_at(request, text, blocks.rows, i)
        start_query(request, i, heap)
        _forget_failures(failed_limits, failed_prefixes, _shared_with_previous(text, i))
        first = found
        work += 1 + len(blocks.heights) // 8
        up = _NO_BLOCK if request.later_only else query.home - 1
        down = query.home
        if query.length == EMPTIED:  # A key has left nothing of it, so it is near only itself.
            up, down = _NO_BLOCK, len(blocks.heights)
            if query.row < len(blocks.rows) and not request.later_only:
                found = offer(request, heap, query.row, query.row, 0.0, out, found)

        # In Borůvka's rounds, no edge is lighter than the query's core distance.
        least = request.core[query.row] if len(request.core) else 0.0
        while least <= heap[0]:
            block, up, down = _next_block(blocks, steps, query, heap[0], up, down)
            if block == _NO_BLOCK:
                break
            if len(labels) and block_labels[block] == labels[query.row]:
                continue
            limit = _limit(steps, heap[0], query.length, blocks.heights[block])
            if limit <= failed_limits[block]:
                continue

            task = _task(blocks, block, text, i, limit)
            work += 10 + query.length * (min(limit, task.height) + 1) // 2  # This is half the band.
            first_id, stop_id = blocks.first_ids[block], blocks.first_ids[block + 1]
            wanted = _lanes(counter, query.first_wanted - first_id, stop_id - first_id)
            if task.start == blocks.starts[block + 1]:  # It has no slices, so no step is counted.
                counts = BandCounts(wanted, 0, 0)
            elif mismatches is not None:
                counts = count_mismatches(task, wanted, counter)
            else:
                counts = count_edits(task, wanted, counter, column, swaps, indels)

            if not is_empty(counts.alive):
                found, offered = _report(
                    request, steps, blocks, query, task, counts, scratch, out, found
                )
                work += _WORK_PER_PAIR * offered
            elif query.first_wanted <= first_id:  # Only a test of all its strings rules it out.
                failed_limits[block], failed_prefixes[block] = limit, counts.prefix

        found = finish_query(request, heap, out, first, found)
        if found >= request.capacity or work >= MAX_WORK:
            return i + 1, found
    return len(request.queries), found


@borrowing
def _query_at(request: Scan, text: Letters, row_of_id: Rows, i: int) -> _BandQuery:
    asking = request.queries[i]
    if request.later_only:  # The query comes as an id, and only higher ids are wanted.
        return _BandQuery(row_of_id[asking], text.lengths[i], text.homes[i], asking + 1)
    return _BandQuery(asking, text.lengths[i], text.homes[i], 0)


@borrowing
def _task(blocks: StringBlocks, block: int, text: Letters, i: int, limit: int) -> BandTask:
    start, height, pad = blocks.starts[block], blocks.heights[block], blocks.pads[block]
    symbols, at, length = text.symbols, text.starts[i], text.lengths[i]
    return BandTask(
        blocks.table, blocks.symbol_offsets, block, start, height, pad, symbols, at, length, limit
    )


@borrowing
def _next_block(
    blocks: StringBlocks, steps: _Steps, query: _BandQuery, radius: float, up: int, down: int
) -> tuple[int, int, int]:
    """The next block whose lengths fit, or `_NO_BLOCK`, and the new values of `up` and `down`.

    Those are the next blocks towards the longer strings and towards the shorter. The blocks are
    visited outwards from the query's own, so a search for the nearest shrinks its radius early.
    """
    end = len(blocks.heights)
    while up >= 0 or down < end:
        if up < 0 or (down < end and down - query.home < query.home - up):
            longest = blocks.heights[down]
            if _gap(blocks, down, query.length) <= _limit(steps, radius, query.length, longest):
                return down, up, down + 1
            down = end
        else:
            shortest = blocks.heights[up] - blocks.pads[up]
            if _gap(blocks, up, query.length) <= _limit(steps, radius, query.length, shortest):
                return up, up - 1, down
            up = _NO_BLOCK
    return _NO_BLOCK, up, down


@borrowing
def _gap(blocks: StringBlocks, block: int, length: int) -> int:
    """The least difference between this length and one in the block. Each takes a step."""
    height = blocks.heights[block]
    return int(max(length - height, height - blocks.pads[block] - length, 0))


@borrowing
def _report(
    request: Scan,
    steps: _Steps,
    blocks: StringBlocks,
    query: _BandQuery,
    task: BandTask,
    counts: BandCounts,
    scratch: _BandScratch,
    out: Pairs,
    found: int,
) -> tuple[int, int]:
    """Offer a block's `alive` strings. Returns the new end of `out`, and how many it offered.

    Those with the fewest steps go first, and may shrink the radius so that the rest are not read.
    """
    heap, counter = scratch.heap, scratch.counter
    block, alive, digits = task.block, counts.alive, counts.digits
    offered = 0
    taken = _gap(blocks, block, query.length)
    while not is_empty(alive) and taken <= _limit(steps, heap[0], query.length, task.height):
        nearest = with_spare(counter, digits, alive, task.limit - taken)
        alive = alive & ~nearest
        if not is_empty(nearest):
            put(counter, digits, nearest)  # In this unused row, its words can be read one by one.
            for word in range(WORDS_PER_SLICE):
                bits = counter[digits, word]
                while bits:
                    q = blocks.first_ids[block] + WORD_BITS * word + trailing_zeros(bits)
                    bits &= bits - _ONE
                    distance = taken / steps.factor
                    if steps.is_ratio:
                        distance /= _scale(steps, query.length, blocks.lengths[q])
                    found = offer(request, heap, query.row, blocks.rows[q], distance, out, found)
                    offered += 1
        taken += 1
    return found, offered


@borrowing
def _forget_failures(limits: Rows, prefixes: Rows, shared: int) -> None:
    """A block that was too far from a prefix is so from the next query too, if that shares it."""
    for block in range(len(limits)):
        limits[block] = limits[block] if prefixes[block] <= shared else -1


@borrowing
def _label_blocks(first_ids: Rows, rows: Rows, labels: Rows, block_labels: Rows) -> None:
    """Write the label that all strings of each block have, or `_MIXED`."""
    for block in range(len(block_labels)):
        block_labels[block] = labels[rows[first_ids[block]]]
        for q in range(first_ids[block], first_ids[block + 1]):
            if labels[rows[q]] != block_labels[block]:
                block_labels[block] = _MIXED
                break


@borrowing
def _shared_with_previous(text: Letters, i: int) -> int:
    """The common prefix of this query and the one before, or -1 unless they have one length."""
    length = text.lengths[i]
    if i == 0 or length != text.lengths[i - 1]:
        return -1
    current, other = text.starts[i], text.starts[i - 1]
    shared = 0
    while shared < length and text.symbols[current + shared] == text.symbols[other + shared]:
        shared += 1
    return shared


@borrowing
def _scale(steps: _Steps, a: int, b: int) -> int:
    """The denominator of a normalized distance between strings of these lengths."""
    return max(a + b if steps.divides_by_sum else max(a, b), 1)


@borrowing
def _limit(steps: _Steps, radius: float, a: int, b: int) -> int:
    """The most steps within this radius between a string of length a and one of at most b."""
    longest = a + b if steps.kind == INDELS else max(a, b)
    if steps.factor == 1 and not steps.is_ratio:  # This spares two slow divisions.
        return int(min(radius, longest))
    scale = _scale(steps, a, b) if steps.is_ratio else 1
    limit = int(min(radius * steps.factor * scale + MARGIN, longest))
    # `MARGIN` admits one step too many if the radius is just below that step's distance.
    return limit - (limit / steps.factor / scale > radius)


@borrowing
def _lanes(counter: Array, start: int, stop: int) -> Any:
    """The slice with the lanes from `start` up to `stop`. It may overwrite `counter[0]`."""
    if start <= 0 and stop == BLOCK_SIZE:
        return filled(1)
    for word in range(WORDS_PER_SLICE):
        counter[0, word] = _low_bits(stop - WORD_BITS * word) & ~_low_bits(start - WORD_BITS * word)
    return get(counter, 0)


@borrowing
def _low_bits(count: int) -> np.uint64:
    return ~np.uint64(0) if count >= WORD_BITS else (_ONE << np.uint64(max(count, 0))) - _ONE
