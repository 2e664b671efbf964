"""The loops of the index of bands. Importing this file imports numba."""

from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bands import Blocks
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import STEPS
from gdbscan.domains.strings.packed import Packed
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES, SWAPS
from gdbscan.domains.strings.slices import filled, get, none, put
from gdbscan.domains.strings.verify import UNSURE
from gdbscan.runtime.jit import borrowing, kernel, trailing_zeros

_ONE = np.uint64(1)


@kernel
def fill(some: Rows, text: Packed, blocks: Blocks, pads_in_front: bool) -> None:
    for block in some:
        start, height = blocks.starts[block], blocks.heights[block]
        if start == blocks.starts[block + 1]:
            continue
        for lane in range(blocks.firsts[block + 1] - blocks.firsts[block]):
            place, bit = blocks.firsts[block] + lane, _ONE << np.uint64(lane & 63)
            at, length = text.starts[place], text.starts[place + 1] - text.starts[place]
            top = start + (height - length) * pads_in_front
            for i in range(length):
                kind = blocks.kinds[text.codes[np.uint64(at + i)]]
                blocks.table[np.uint64(top + i), lane >> 6] |= bit
                blocks.table[np.uint64(top + i + kind * height), lane >> 6] |= bit


@kernel
def sweep(
    places: Rows,
    ahead: bool,
    names: Array,
    room: int,
    out: Array,
    text: Packed,
    bounds: Bounds,
    blocks: Blocks,
    counter: Array,
    column: Array,
) -> tuple[int, int]:
    """Write rows and steps as `verify` does. Returns how many places were done, and pairs found."""
    firsts, heights, pads, starts, kinds, table, exact = blocks
    codes, rows, loss = text.codes, text.rows, bounds.loss
    shared = np.empty(len(heights), np.int32)  # the name of all of a block's places, or -1
    for block in range(len(heights)):
        differs, name = False, names[firsts[block]]
        for q in range(np.uint64(firsts[block]), np.uint64(firsts[block + 1])):
            differs |= names[q] != name
        shared[block] = -1 if differs else name

    found = work = own = 0
    for turn, p in enumerate(places):
        at, b, name = text.starts[p], text.starts[p + 1] - text.starts[p], names[p]
        while ahead and firsts[own + 1] <= p:
            own += 1
        for block in range(own, len(heights)):
            height, pad, first, last = heights[block], pads[block], firsts[block], firsts[block + 1]
            if height < b - loss[b]:
                break
            if height - pad - loss[height - pad] > b or shared[block] == name:
                continue
            limit, sliced = bounds.limit[max(height, b)], starts[block] < starts[block + 1]
            shape = starts[block], height, pad, at, b, limit
            work += 10 + b * (limit + 1) // 2
            if not sliced:
                alive, digits = filled(1), 0
            elif bounds.steps == MISMATCHES:
                alive, digits = _mismatches(table, kinds, codes, shape, counter)
            else:
                alive, digits = _edits(table, kinds, codes, shape, counter, column, bounds.steps)
            if none(alive):
                continue
            put(counter, digits, alive)
            for word in range((last - first + 63) >> 6):
                bits = counter[digits, word]
                while bits:
                    lane, bits = trailing_zeros(bits), bits & (bits - _ONE)
                    q, work = first + 64 * word + lane, work + 1
                    if q < last and names[q] != name and (q > p or not ahead):
                        spare = np.intp(0)
                        for k in range(digits):
                            spare += np.intp(~counter[k, word] >> np.uint64(lane) & _ONE) << k
                        out[0, found], out[1, found] = rows[p], rows[q]
                        out[2, found] = limit - spare if exact and sliced else UNSURE
                        found += 1
        if found >= room or work >= STEPS:
            return turn + 1, found
    return len(places), found


@borrowing
def _edits(
    table: Array, kinds: Rows, codes: Array, shape: Any, counter: Array, column: Array, steps: int
) -> Any:
    """Which of a block's strings are within the limit of the b characters from `at` on.

    `column` has three slices for each of their positions: where the distance rises from the cell
    above, where it falls, and where it is that of the cell before it on the diagonal. Padding
    matches nothing and costs nothing. The count follows the diagonal that ends in the answer.
    """
    start, height, pad, at, b, limit = shape
    goal = height - b
    low = (max(goal - limit, 0) + goal - limit + 1) >> 1
    high = (min(goal + limit, pad) + goal + limit) >> 1
    alive, digits = _reset(counter, limit + min(goal, 0))
    for i in range(min(high, height)):
        put(column, 3 * i, get(table, start + i))
        put(column, 3 * i + 1, filled(0))
        if i < goal:
            alive = alive & ~_add(counter, digits, get(table, start + i))

    letter = start
    for j in range(b):
        before, letter = letter, start + kinds[codes[np.uint64(at + j)]] * height
        if j + high < height:
            put(column, 3 * (j + high), get(table, start + j + high))
            put(column, 3 * (j + high) + 1, filled(0))
        top = max(j + low, 0)
        gains, loses = filled(1), filled(0)  # over the cell on the left
        was = get(column, 3 * top - 1) if steps == SWAPS and top else filled(1)
        level = filled(1)
        for i in range(top, min(j + high + 1, height)):
            rises, falls = get(column, 3 * i), get(column, 3 * i + 1)
            equal = get(table, letter + i)
            if steps == SWAPS:
                if i and j:
                    equal = equal | ~was & get(table, letter + i - 1) & get(table, before + i)
                was = get(column, 3 * i + 2)
                put(column, 3 * i + 2, equal | falls | loses)
            same = equal | falls | loses
            if i == j + goal:
                level = same
            fell, lost = same & gains, (equal | loses) & rises
            if steps == INDELS:
                rose, gains = (rises | falls) & ~fell, ~lost
            else:
                rose, gains = loses | ~(same | gains), falls | ~(same | rises)
            put(column, 3 * i, rose)
            put(column, 3 * i + 1, fell)
            loses = lost
        alive = alive & ~_add(counter, digits, ~level)
        if steps == INDELS and j + goal >= 0:  # a replacement takes two
            alive = alive & ~_add(counter, digits, ~level & get(table, start + j + goal))
        if none(alive):
            break
    return alive, digits


@borrowing
def _mismatches(table: Array, kinds: Rows, codes: Array, shape: Any, counter: Array) -> Any:
    """`_edits` for Hamming's distance, with the padding at the end."""
    start, height, _, at, b, limit = shape
    alive, digits = _reset(counter, limit + min(height - b, 0))
    for i in range(height):
        equal = ~get(table, start + i)
        if i < b:
            equal = get(table, start + i + kinds[codes[np.uint64(at + i)]] * height)
        alive = alive & ~_add(counter, digits, ~equal)
        if none(alive):
            break
    return alive, digits


@borrowing
def _reset(counter: Array, spare: int) -> Any:
    """Start each count so that it overflows past `spare` more. Returns who is left, and digits."""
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
