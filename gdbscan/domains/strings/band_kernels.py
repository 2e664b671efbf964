"""The kernels of the index "bands". Importing this file imports numba.

They fill the table of edit distances between a query and all strings of a block at once, with the
differences of Myers (1999) and the transpositions of Hyyrö (2003). A *slice* is one value with a
bit for each of those strings. Its operations are defined at the end of this file.

Each string's edits are counted in binary, in a `counter` with a slice for each digit. It starts so
that it overflows when the string is past the limit. The slice `alive` has the strings that are not.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import lower_builtin, type_callable

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bands import WORDS_PER_SLICE, StringBlocks
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import MAX_WORK
from gdbscan.domains.strings.packed import WORD, Packed
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES, SWAPS
from gdbscan.domains.strings.verify import UNSURE, FilterQuery
from gdbscan.runtime.jit import borrowing, kernel, trailing_zeros
from gdbscan.runtime.simd import Code, operation, register_vector

_ONE = np.uint64(1)
_MIXED = -1


class _BandComparison(NamedTuple):
    """One block, by its items of `StringBlocks`, and one query."""

    start: int
    height: int
    pad: int
    query_start: int
    query_length: int
    limit: int
    """The most steps between neighbours."""


@kernel
def fill_slices(some: Rows, text: Packed, blocks: StringBlocks, pads_in_front: bool) -> None:
    """Set the bits of `blocks.table` for some of the blocks."""
    for block in some:
        start, height = blocks.starts[block], blocks.heights[block]
        if start == blocks.starts[block + 1]:
            continue
        for lane in range(blocks.first_ids[block + 1] - blocks.first_ids[block]):
            p = blocks.first_ids[block] + lane
            word = lane // WORD
            bit = _ONE << np.uint64(lane % WORD)
            at = text.starts[p]
            length = text.starts[p + 1] - at
            top = start + height - length if pads_in_front else start
            for i in range(length):
                symbol = blocks.symbols[text.codes[np.uint64(at + i)]]
                blocks.table[np.uint64(top + i), word] |= bit
                blocks.table[np.uint64(top + i + symbol * height), word] |= bit


@kernel
def sweep(
    request: FilterQuery,
    text: Packed,
    bounds: Bounds,
    blocks: StringBlocks,
    counter: Array,
    column: Array,
    out: Array,
) -> tuple[int, int]:
    """Write pairs to `out` as `verify` does. Returns how many queries and how many pairs.

    `counter` and `column` are scratch slices.
    """
    queries, later_only, components, capacity = request
    first_ids, heights, pads, starts, symbols, table, exact = blocks
    codes, rows, unmatched = text.codes, text.rows, bounds.max_unmatched

    block_components = np.empty(len(heights), np.int32)
    for block in range(len(heights)):
        component = components[first_ids[block]]
        is_mixed = False
        for q in range(np.uint64(first_ids[block]), np.uint64(first_ids[block + 1])):
            is_mixed |= components[q] != component
        block_components[block] = _MIXED if is_mixed else component

    found = work = first_block = 0
    for query, p in enumerate(queries):
        at = text.starts[p]
        length = text.starts[p + 1] - at
        component = components[p]
        while later_only and first_ids[first_block + 1] <= p:
            first_block += 1
        for block in range(first_block, len(heights)):
            height, pad = heights[block], pads[block]
            if height < length - unmatched[length]:
                break
            shortest = height - pad
            if shortest - unmatched[shortest] > length or block_components[block] == component:
                continue
            limit = bounds.max_steps[max(height, length)]
            has_slices = starts[block] < starts[block + 1]
            task = _BandComparison(starts[block], height, pad, at, length, limit)
            work += 10 + length * (limit + 1) // 2
            if not has_slices:
                alive, digits = filled(1), 0
            elif bounds.step_kind == MISMATCHES:
                alive, digits = _count_mismatches(table, symbols, codes, task, counter)
            else:
                kind = bounds.step_kind
                alive, digits = _count_edits(table, symbols, codes, task, counter, column, kind)
            if is_empty(alive):
                continue

            put(counter, digits, alive)  # In an array, its words can be read one by one.
            first, last = first_ids[block], first_ids[block + 1]
            for word in range((last - first + WORD - 1) // WORD):
                bits = counter[digits, word]
                while bits:
                    lane = trailing_zeros(bits)
                    bits &= bits - _ONE
                    q = first + WORD * word + lane
                    work += 1
                    if q < last and components[q] != component and (q > p or not later_only):
                        spare = _read_spare(counter, digits, word, lane)
                        out[0, found] = rows[p]
                        out[1, found] = rows[q]
                        out[2, found] = limit - spare if exact and has_slices else UNSURE
                        found += 1
        if found >= capacity or work >= MAX_WORK:
            return query + 1, found
    return len(queries), found


@borrowing
def _count_edits(
    table: Array,
    symbols: Rows,
    codes: Array,
    task: _BandComparison,
    counter: Array,
    column: Array,
    kind: int,
) -> Any:
    """Which of a block's strings are within the limit, and how many digits the counter has.

    The table has a row i for each position of the block, and a column j for each of the query.
    `column` has three slices for each row: where the distance rises from the cell above, where it
    falls, and where it is that of the cell before it on the diagonal. Padding matches nothing and
    costs nothing. The count follows the diagonal `goal`, which ends in the answer.
    """
    start, height, pad, query_start, query_length, limit = task
    goal = height - query_length
    low = (max(goal - limit, 0) + goal - limit + 1) >> 1  # The first and last diagonal of the band.
    high = (min(goal + limit, pad) + goal + limit) >> 1
    alive, digits = _reset(counter, limit + min(goal, 0))
    for i in range(min(high, height)):
        put(column, 3 * i, get(table, start + i))
        put(column, 3 * i + 1, filled(0))
        if i < goal:
            alive = alive & ~_add(counter, digits, get(table, start + i))

    letter = start  # Where the slices of the query's character start.
    for j in range(query_length):
        previous = letter
        letter = start + symbols[codes[np.uint64(query_start + j)]] * height
        if j + high < height:  # One more row enters the band.
            put(column, 3 * (j + high), get(table, start + j + high))
            put(column, 3 * (j + high) + 1, filled(0))
        top = max(j + low, 0)
        gains, loses = filled(1), filled(0)  # How the cell above differs from the one on its left.
        was_same = get(column, 3 * top - 1) if kind == SWAPS and top else filled(1)
        goal_is_same = filled(1)
        for i in range(top, min(j + high + 1, height)):
            rises, falls = get(column, 3 * i), get(column, 3 * i + 1)
            equal = get(table, letter + i)
            if kind == SWAPS:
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
            if kind == INDELS:
                rose = (rises | falls) & ~fell
                gains = ~lost
            else:
                rose = loses | ~(same | gains)
                gains = falls | ~(same | rises)
            put(column, 3 * i, rose)
            put(column, 3 * i + 1, fell)
            loses = lost
        alive = alive & ~_add(counter, digits, ~goal_is_same)
        if kind == INDELS and j + goal >= 0:  # A replacement takes two steps.
            alive = alive & ~_add(counter, digits, ~goal_is_same & get(table, start + j + goal))
        if is_empty(alive):
            break
    return alive, digits


@borrowing
def _count_mismatches(
    table: Array, symbols: Rows, codes: Array, task: _BandComparison, counter: Array
) -> Any:
    """`_count_edits` for Hamming's distance, with the padding at the end."""
    start, height, _, query_start, query_length, limit = task
    alive, digits = _reset(counter, limit + min(height - query_length, 0))
    for i in range(height):
        equal = ~get(table, start + i)  # Past the query's end, only padding matches.
        if i < query_length:
            equal = get(table, start + i + symbols[codes[np.uint64(query_start + i)]] * height)
        alive = alive & ~_add(counter, digits, ~equal)
        if is_empty(alive):
            break
    return alive, digits


@borrowing
def _reset(counter: Array, spare: int) -> Any:
    """Start each count so that it overflows past `spare` more. Returns `alive` and the digits."""
    digits = 0
    while spare >> digits > 0:
        put(counter, digits, filled(~spare >> digits & 1))
        digits += 1
    return filled(np.intp(spare >= 0)), digits


@borrowing
def _add(counter: Array, digits: int, carry: Any) -> Any:
    """Add a bit to each count, and say which overflow."""
    for k in range(digits):
        digit = get(counter, k)
        put(counter, k, digit ^ carry)
        carry = carry & digit
    return carry


@borrowing
def _read_spare(counter: Array, digits: int, word: int, lane: int) -> int:
    """How many more steps one string's count could take before it overflows."""
    spare = 0
    for k in range(digits):
        spare += np.intp(~counter[k, word] >> np.uint64(lane) & _ONE) << k  # type: ignore[assignment]
    return spare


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
