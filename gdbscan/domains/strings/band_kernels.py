"""The kernels of the index "bands", whose layout `bands` describes. Importing this imports numba.

They fill the table of edit distances between a query and all 1,024 strings of a *block* at once, in
the differences between adjacent cells (Myers 1999), and with the transpositions of Hyyrö (2003). A
*slice* is one value with a bit for each of those strings, and a string's *lane* is its bit. The
operations on slices are defined at the end of this file.

A block's *height* is the length of its longest string, and its *pad* is how much shorter its
shortest is. The strings are padded to the height, in front except under Hamming's distance.

A *step* is an edit of the kind that the scorer counts. Each string's steps are counted in binary,
in a `counter` with a slice for each digit. The count starts at such a value that it overflows when
the string is past the limit. The slice `alive` has the strings whose count has not overflowed.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import lower_builtin, type_callable

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bands import (
    BLOCK_SIZE,
    WORDS_PER_SLICE,
    BandScratch,
    Letters,
    Steps,
    StringBlocks,
)
from gdbscan.domains.strings.bounds import MARGIN
from gdbscan.domains.strings.filtering import MAX_WORK
from gdbscan.domains.strings.packed import WORD_BITS
from gdbscan.domains.strings.scorers import INDELS
from gdbscan.indexes.shrinking import Scan, drop_beyond, offer
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel, trailing_zeros
from gdbscan.runtime.simd import Code, operation, register_vector

_ONE = np.uint64(1)
_MIXED = -1  # The label of a block whose strings have different labels.


class _BandComparison(NamedTuple):
    """One block, by its items of `StringBlocks`, and one query."""

    block: int
    start: int
    height: int
    pad: int
    query_start: int
    query_length: int
    limit: int
    """The most steps between neighbours."""


@kernel
@borrowing
def fill_slices(some: Rows, text: Letters, blocks: StringBlocks, pads_in_front: bool) -> None:
    """Set the bits of `blocks.table` for some of the blocks. `text` has the strings by id."""
    for block in some:
        start, height = blocks.starts[block], blocks.heights[block]
        if start == blocks.starts[block + 1]:
            continue
        for lane in range(blocks.first_ids[block + 1] - blocks.first_ids[block]):
            p = blocks.first_ids[block] + lane
            word = lane // WORD_BITS
            bit = _ONE << np.uint64(lane % WORD_BITS)
            at, length = text.starts[p], text.lengths[p]
            top = start + height - length if pads_in_front else start
            for i in range(length):
                symbol = text.symbols[np.uint64(at + i)]
                blocks.table[np.uint64(top + i), word] |= bit
                blocks.table[np.uint64(top + i + blocks.offsets[block, symbol]), word] |= bit


@kernel
@borrowing
def sweep(
    request: Scan,
    text: Letters,
    steps: Steps,
    blocks: StringBlocks,
    scratch: BandScratch,
    out: Pairs,
    swaps: bool | None,
    indels: bool | None,
    mismatches: bool | None,
) -> tuple[int, int]:
    """Write each query's neighbours to `out`. Returns the numbers of answered queries and of pairs.

    `text` has an item for each query. `heap[0]` is the current radius, which `offer` shrinks in a
    search for the nearest. Of `swaps`, `indels` and `mismatches`, the kind of step that is counted
    is True and the rest are None, so that numba drops their branches. For Levenshtein's edits, all
    three are None.

    `request.labels` is empty unless rows with the query's label may be skipped. `request.core` is
    empty except in Borůvka's rounds, where `offer` turns each distance into mutual reachability.
    """
    first_ids, heights, pads, starts, offsets, table, rows, _ = blocks
    heap, counter, column, block_labels, failed_limits, failed_prefixes = scratch
    labels = request.labels
    count = len(heights)
    if len(labels):
        _label_blocks(first_ids, rows, labels, block_labels)

    found = work = 0
    for query in range(len(request.queries)):
        p = request.queries[query]
        # With `later_only`, a query comes as an id, and only higher ids are wanted. After these
        # lines, p is a row in either case.
        first_id = p + 1 if request.later_only else 0
        if request.later_only:
            p = rows[p]
        at, length, home = text.starts[query], text.lengths[query], text.homes[query]
        for j in range(len(heap)):
            heap[j] = request.radii[query]
        first = found
        work += 1 + count // 8
        # A block that was too far from a prefix of an earlier query is too far from any query with
        # the same prefix and length. The failures that this query does not inherit are forgotten.
        shared = _shared_with_previous(text, query)
        for block in range(count):
            failed_limits[block] = failed_limits[block] if failed_prefixes[block] <= shared else -1

        # The blocks are visited outwards from the query's own, so the radius shrinks early. `up` is
        # the next towards the longer strings, and `down` the next towards the shorter.
        up, down = -1 if request.later_only else home - 1, home
        if length < 0:  # An emptied string is alone in its ball.
            up, down = -1, count
            if p < len(rows) and not request.later_only:
                found = offer(request, heap, p, p, 0.0, out, found)
        # No mutual reachability is below the query's core distance, so a smaller radius ends it.
        least = request.core[p] if len(request.core) else 0.0
        while (up >= 0 or down < count) and least <= heap[0]:
            goes_down = up < 0 or (down < count and down - home <= home - 1 - up)
            block = down if goes_down else up
            height, pad = heights[block], pads[block]
            gap = max(length - height, height - pad - length, 0)  # The least difference in length.
            if gap > _limit(steps, heap[0], length, height if goes_down else height - pad):
                up, down = (up, count) if goes_down else (-1, down)  # This direction is finished.
                continue
            up, down = (up, down + 1) if goes_down else (up - 1, down)
            if len(labels) and block_labels[block] == labels[p]:
                continue

            limit = _limit(steps, heap[0], length, height)
            if limit <= failed_limits[block]:
                continue

            work += 10 + length * (min(limit, height) + 1) // 2  # About half the band is filled.
            first_lane = first_id - first_ids[block]
            size = first_ids[block + 1] - first_ids[block]
            alive = filled(1)
            if first_lane > 0 or size < BLOCK_SIZE:
                alive = _lanes(counter, first_lane, size)
            task = _BandComparison(block, starts[block], height, pad, at, length, limit)
            digits = 0
            if starts[block] == starts[block + 1]:
                # With no slices, all strings are offered at the lower bound `gap`.
                limit = gap
            elif mismatches is not None:
                alive, digits = _count_mismatches(
                    table, offsets, text.symbols, task, alive, counter
                )
            else:
                symbols = text.symbols
                alive, digits, read = _count_edits(
                    table, offsets, symbols, task, alive, counter, column, swaps, indels
                )
                if is_empty(alive):
                    if first_lane <= 0:  # Only a test of all its strings rules the block out.
                        failed_limits[block], failed_prefixes[block] = limit, read
                    continue

            # The nearest strings are read first, and may spare the reading of the others.
            taken = gap
            while not is_empty(alive) and taken <= _limit(steps, heap[0], length, height):
                level = alive  # These become the strings that took exactly so many steps.
                # Their counters hold the complement of `limit - taken`, so each XOR gives them a 1.
                for k in range(digits):
                    level = level & (get(counter, k) ^ filled((limit - taken) >> k & 1))
                alive = alive & ~level
                put(counter, digits, level)  # In an array, its words can be read one by one.
                for word in range(0 if is_empty(level) else WORDS_PER_SLICE):
                    bits = counter[digits, word]
                    while bits:
                        q = first_ids[block] + WORD_BITS * word + trailing_zeros(bits)
                        bits &= bits - _ONE
                        work += 4
                        distance = taken / steps.factor
                        if steps.is_ratio:
                            distance /= _scale(steps, length, blocks.lengths[q])
                        found = offer(request, heap, p, rows[q], distance, out, found)
                taken += 1
        if request.k:
            found = drop_beyond(request, heap[0], out, first, found)
        if found >= request.capacity or work >= MAX_WORK:
            return query + 1, found
    return len(request.queries), found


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
def _shared_with_previous(text: Letters, query: int) -> int:
    """The common prefix of this query and the one before, or -1 unless they have one length."""
    length = text.lengths[query]
    if not query or length != text.lengths[query - 1]:
        return -1
    current, other = text.starts[query], text.starts[query - 1]
    shared = 0
    while shared < length and text.symbols[current + shared] == text.symbols[other + shared]:
        shared += 1
    return shared


@borrowing
def _scale(steps: Steps, a: int, b: int) -> int:
    """The denominator of a normalized distance between strings of these lengths."""
    return max(a + b if steps.divides_by_sum else max(a, b), 1)


@borrowing
def _limit(steps: Steps, radius: float, a: int, b: int) -> int:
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
    """The slice with the lanes from `start` up to `stop`. It overwrites `counter[0]`."""
    for word in range(WORDS_PER_SLICE):
        counter[0, word] = _low_bits(stop - WORD_BITS * word) & ~_low_bits(start - WORD_BITS * word)
    return get(counter, 0)


@borrowing
def _low_bits(count: int) -> np.uint64:
    return ~np.uint64(0) if count >= WORD_BITS else (_ONE << np.uint64(max(count, 0))) - _ONE


@borrowing
def _count_edits(
    table: Array,
    offsets: Array,
    symbols: Array,
    task: _BandComparison,
    alive: Any,
    counter: Array,
    column: Array,
    swaps: bool | None,
    indels: bool | None,
) -> Any:
    """The `alive` strings that are within the limit, the counter's digits, and the columns read.

    The table has a row i for each position of the block, and a column j for each of the query.
    `column` has three slices for each row: where the distance rises from the cell above, where it
    falls, and where it is that of the cell before it on the diagonal. Padding matches nothing and
    costs nothing. The count follows the diagonal `goal`, which ends in the answer.
    """
    block, start, height, pad, query_start, query_length, limit = task
    goal = height - query_length
    # The band has the diagonals d = i - j from `low` to `high`. An alignment starts on one from 0
    # to `pad`, ends on `goal`, and takes a step for each move to the next diagonal. So it can visit
    # d only if the distance from 0..pad to d, plus that from d to `goal`, is within the limit.
    low = (max(goal - limit, 0) + goal - limit + 1) >> 1
    high = (min(goal + limit, pad) + goal + limit) >> 1
    # If the query is the longer, the diagonal starts at -goal steps, which come off the limit.
    # Otherwise it starts at the number of characters in the first `goal` rows, added just below.
    digits = _reset(counter, limit + min(goal, 0))
    for i in range(min(high, height)):
        put(column, 3 * i, get(table, start + i))
        put(column, 3 * i + 1, filled(0))
        if i < goal:
            alive = alive & ~_add(counter, digits, get(table, start + i))

    letter = start  # Where the slices of the query's character start.
    for j in range(query_length):
        previous = letter
        letter = start + offsets[np.uint64(block), symbols[np.uint64(query_start + j)]]
        if j + high < height:  # One more row enters the band.
            put(column, 3 * (j + high), get(table, start + j + high))
            put(column, 3 * (j + high) + 1, filled(0))
        top = max(j + low, 0)
        # `gains` and `loses` say where the cell above is 1 more or less than the one on its left.
        # For row i, `rises` and `falls` are of the previous column, and `rose` and `fell` of this.
        gains, loses = filled(1), filled(0)
        was_same = get(column, 3 * top - 1) if swaps is not None and top else filled(1)
        goal_is_same = filled(1)
        for i in range(top, min(j + high + 1, height)):
            rises, falls = get(column, 3 * i), get(column, 3 * i + 1)
            equal = get(table, letter + i)
            if swaps is not None:
                if i and j:
                    swapped = get(table, letter + i - 1) & get(table, previous + i)
                    equal = equal | ~was_same & swapped
                was_same = get(column, 3 * i + 2)
                put(column, 3 * i + 2, equal | falls | loses)
            same = equal | falls | loses
            if i == j + goal:
                goal_is_same = same
            fell = same & gains
            lost = (equal | loses) & rises
            if indels is not None:
                rose = (rises | falls) & ~fell
                gains = ~lost
            else:
                rose = loses | ~(same | gains)
                gains = falls | ~(same | rises)
            put(column, 3 * i, rose)
            put(column, 3 * i + 1, fell)
            loses = lost
        alive = alive & ~_add(counter, digits, ~goal_is_same)
        if indels is not None and j + goal >= 0:  # A replacement takes two steps.
            alive = alive & ~_add(counter, digits, ~goal_is_same & get(table, start + j + goal))
        if is_empty(alive):
            return alive, digits, j + 1
    return alive, digits, query_length


@borrowing
def _count_mismatches(
    table: Array, offsets: Array, symbols: Array, task: _BandComparison, alive: Any, counter: Array
) -> Any:
    """The `alive` strings within the limit of Hamming's distance, and the counter's digits."""
    block, start, height, _, query_start, query_length, limit = task
    digits = _reset(counter, limit + min(height - query_length, 0))
    for i in range(height):
        equal = ~get(table, start + i)  # Past the query's end, only padding matches.
        if i < query_length:
            equal = get(table, start + i + offsets[block, symbols[np.uint64(query_start + i)]])
        alive = alive & ~_add(counter, digits, ~equal)
        if is_empty(alive):
            break
    return alive, digits


@borrowing
def _reset(counter: Array, spare: int) -> int:
    """Start each count so that it overflows past `spare` more, and return its digits."""
    digits = 0
    while spare >> digits > 0:
        put(counter, digits, filled(~spare >> digits & 1))
        digits += 1
    return digits


@borrowing
def _add(counter: Array, digits: int, carry: Any) -> Any:
    """Add a bit to each count, and say which overflow."""
    for k in range(digits):
        digit = get(counter, k)
        put(counter, k, digit ^ carry)
        carry = carry & digit
    return carry


# Slices. `&`, `|`, `^` and `~` on one become whatever SIMD the processor has, and in an array of
# uint64 it is a row. Each `operation` writes LLVM instructions, and is called without its `code`.


class _SliceType(types.Type):
    """numba's type of a slice."""


_SLICE = _SliceType("slice_of_bits")
_VECTOR = ir.VectorType(ir.IntType(64), WORDS_PER_SLICE)
_ZEROS = _VECTOR(None)
_ONES = _VECTOR([-1] * WORDS_PER_SLICE)
register_vector(_SliceType, _VECTOR)


def _define_operator(symbol: Any, instruction: str, operands: int) -> None:
    """Let this Python operator on slices become this method of llvmlite's builder."""

    def unary_type(a: Any) -> Any:
        return a if a == _SLICE else None

    def binary_type(a: Any, b: Any) -> Any:
        return a if a == b == _SLICE else None

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values)

    type_callable(symbol)(lambda context: unary_type if operands == 1 else binary_type)
    lower_builtin(symbol, *[_SliceType] * operands)(write)


_define_operator(operator.invert, "not_", 1)
_define_operator(operator.and_, "and_", 2)
_define_operator(operator.or_, "or_", 2)
_define_operator(operator.xor, "xor", 2)


def _address(code: Code, array: Any, row: Any) -> Any:
    first = code.ir.bitcast(code.pointer(array, 0, 0), _VECTOR.as_pointer())
    return code.ir.gep(first, [row])


@operation(_SLICE)
def get(code: Code, array: Any, row: Any) -> Any:
    """`array[row]` as a slice."""
    return code.ir.load(_address(code, array, row), align=8)


@operation(types.void)
def put(code: Code, array: Any, row: Any, bits: Any) -> None:
    """`array[row] = bits`."""
    code.ir.store(bits, _address(code, array, row), align=8)


@operation(_SLICE)
def filled(code: Code, bit: Any) -> Any:
    """The slice that has this bit, 0 or 1, for every string."""
    return code.ir.select(code.ir.trunc(bit, ir.IntType(1)), _ONES, _ZEROS)


@operation(types.boolean)
def is_empty(code: Code, bits: Any) -> Any:
    """Whether no bit is set."""
    nonzero_words = code.ir.icmp_unsigned("!=", bits, _ZEROS)
    flags = code.ir.bitcast(nonzero_words, ir.IntType(WORDS_PER_SLICE))
    return code.ir.icmp_unsigned("==", flags, flags.type(0))
