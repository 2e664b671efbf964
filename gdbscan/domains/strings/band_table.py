"""Fills the table of edit distances between a query and 1,024 strings at once, for "bands".

It works in the differences between adjacent cells (Myers 1999), with the transpositions of Hyyrö
(2003). A *slice* is one value with a bit for each string of a *block*, and its operations are
defined at the end of this file. Importing that imports numba.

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

from gdbscan.arrays import Array
from gdbscan.domains.strings.band_blocks import WORDS_PER_SLICE
from gdbscan.runtime.jit import borrowing
from gdbscan.runtime.simd import Code, operation, register_vector

SLICES_PER_CELL = 3
# A cell's slices say where it is 1 more than the cell above, where it is 1 less, and where it
# equals the cell above and to the left. Only swaps need the last.
_RISES, _FALLS, _SAME = range(SLICES_PER_CELL)


class BandTask(NamedTuple):
    """One block and one query. The edit table has a row for each position of the block."""

    table: Array
    """`table[start + symbol_offsets[block, symbol] + i]` says which strings have it in row i."""
    symbol_offsets: Array
    block: int
    start: int
    """`table[start + i]` says which strings have any character in row i, and not padding."""
    height: int
    """The length of the block's longest string."""
    pad: int
    """The padding of its shortest."""
    symbols: Array
    """The query is `symbols[query_start:][:query_length]`."""
    query_start: int
    query_length: int
    limit: int
    """The most steps between neighbours. It is never less than `query_length - height`."""


class BandCounts(NamedTuple):
    """The outcome of a `BandTask`. The counts themselves are left in the `counter`."""

    alive: Any
    """The slice of the strings that are within the limit."""
    digits: int
    """How many slices of the counter are in use."""
    prefix: int
    """So many of the query's first characters suffice for this outcome."""


@borrowing
def count_mismatches(task: BandTask, alive: Any, counter: Array) -> BandCounts:
    """As `count_edits`, for Hamming's distance. The strings are padded at their ends."""
    digits = _reset(counter, task.limit + min(task.height - task.query_length, 0))
    for i in range(task.height):
        equal = ~get(task.table, task.start + i)  # Past the query's end, only padding matches.
        if i < task.query_length:
            equal = get(task.table, _slices_of(task, i) + i)
        alive = alive & ~_add(counter, digits, ~equal)
        if is_empty(alive):
            break
    return BandCounts(alive, digits, task.query_length)


@borrowing
def count_edits(
    task: BandTask,
    alive: Any,
    counter: Array,
    column: Array,
    swaps: bool | None,
    indels: bool | None,
) -> BandCounts:
    """Count the steps from the query to the `alive` strings, until none is within the limit.

    `column` is working space for the cells of one column j of the edit table. Padding comes in
    front, matches nothing and costs nothing. `swaps` and `indels` are True or None, which lets
    numba drop the branches of the other kinds of step.

    Five slices describe a cell. With `left_` or `above_` in front, they describe that neighbour.

    - `rises` and `falls` (Hyyrö's VP and VN): it is 1 more, or 1 less, than the cell above.
    - `gains` and `loses` (HP and HN): it is 1 more, or 1 less, than the cell on its left.
    - `same` (D0): it equals the cell above and to the left.
    """
    table, start, height, limit = task.table, task.start, task.height, task.limit
    goal = height - task.query_length  # The count follows this diagonal, which ends in the answer.
    low, high = _band(goal, task.pad, limit)
    # If the query is the longer, that diagonal starts at -goal steps, which come off the limit.
    # Otherwise it starts at the number of characters in the first `goal` rows.
    digits = _reset(counter, limit + min(goal, 0))
    for i in range(min(high, height)):
        _start_row(column, i, get(table, start + i))
        if i < goal:
            alive = alive & ~_add(counter, digits, get(table, start + i))

    slices_at = start  # `table[slices_at + i]` has the strings with the query's character in row i.
    for j in range(task.query_length):
        previous_slices_at, slices_at = slices_at, _slices_of(task, j)
        if j + high < height:  # One more row enters the band.
            _start_row(column, j + high, get(table, start + j + high))
        top = max(j + low, 0)
        above_gains, above_loses = filled(1), filled(0)
        above_left_same = filled(1)
        if swaps is not None and top:
            above_left_same = get(column, SLICES_PER_CELL * (top - 1) + _SAME)
        goal_is_same = filled(1)
        for i in range(top, min(j + high + 1, height)):
            cell = SLICES_PER_CELL * i  # It still holds column j - 1.
            left_rises, left_falls = get(column, cell + _RISES), get(column, cell + _FALLS)
            equal = get(table, slices_at + i)
            if swaps is not None:
                if i and j:  # A swap of the last two characters counts as a match.
                    swapped = get(table, slices_at + i - 1) & get(table, previous_slices_at + i)
                    equal = equal | (~above_left_same & swapped)
                above_left_same = get(column, cell + _SAME)
                put(column, cell + _SAME, equal | left_falls | above_loses)
            same = equal | left_falls | above_loses
            if i == j + goal:
                goal_is_same = same
            falls = same & above_gains
            loses = (equal | above_loses) & left_rises
            if indels is not None:
                # With no replacements, adjacent cells always differ by 1. Only a row of padding
                # equals the one above, and it does so in every column.
                rises = (left_rises | left_falls) & ~falls
                gains = ~loses
            else:
                rises = above_loses | ~(same | above_gains)
                gains = left_falls | ~(same | left_rises)
            above_gains, above_loses = gains, loses
            put(column, cell + _RISES, rises)
            put(column, cell + _FALLS, falls)
        alive = alive & ~_add(counter, digits, ~goal_is_same)
        if indels is not None and j + goal >= 0:  # A replacement takes two steps.
            alive = alive & ~_add(counter, digits, ~goal_is_same & get(table, start + j + goal))
        if is_empty(alive):
            return BandCounts(alive, digits, j + 1)
    return BandCounts(alive, digits, task.query_length)


@borrowing
def _band(goal: int, pad: int, limit: int) -> tuple[int, int]:
    """The lowest and the highest diagonal, as row less column, that an alignment can visit.

    It starts on one from 0 to `pad`, ends on `goal`, and takes a step for each move to the next.
    So it stays within `limit` of the goal. Outside 0..pad it gets only half that far, since it must
    go there and back. With goal 1, pad 2 and limit 5, the range -4..6 thus shrinks to -2..4.
    """
    low = (max(goal - limit, 0) + goal - limit + 1) >> 1
    high = (min(goal + limit, pad) + goal + limit) >> 1
    return low, high


@borrowing
def _slices_of(task: BandTask, j: int) -> int:
    """Where the block's slices for the query's character j start."""
    symbol = task.symbols[np.uint64(task.query_start + j)]
    return task.start + task.symbol_offsets[np.uint64(task.block), symbol]


@borrowing
def _start_row(column: Array, i: int, has_character: Any) -> None:
    """Before it is compared, a row is 1 more than the one above, except where it is padding."""
    put(column, SLICES_PER_CELL * i + _RISES, has_character)
    put(column, SLICES_PER_CELL * i + _FALLS, filled(0))


@borrowing
def _reset(counter: Array, spare: int) -> int:
    """Start each count so that it overflows past `spare` >= 0 more, and return its digits.

    A count holds the complement of its spare steps: for 0b101 it is 0b010, and the sixth overflows.
    """
    digits = 0
    while (spare >> digits) > 0:
        put(counter, digits, filled((~spare >> digits) & 1))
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


@borrowing
def with_spare(counter: Array, digits: int, among: Any, spare: int) -> Any:
    """Those strings `among` these whose count is exactly so many steps below the limit."""
    for k in range(digits):  # Their counters hold the complement of `spare`.
        among = among & (get(counter, k) ^ filled((spare >> k) & 1))
    return among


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
