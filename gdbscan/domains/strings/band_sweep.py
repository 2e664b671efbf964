"""The loops of the index of bands. Importing this file imports numba."""

from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bands import WORDS, Blocks
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import STEPS
from gdbscan.domains.strings.packed import Packed
from gdbscan.domains.strings.scorers import INDELS, SWAPS
from gdbscan.domains.strings.slices import filled, get, none, put
from gdbscan.jit import borrowing, kernel, trailing_zeros

COUNTER = 32
"""A state starts with so many slices for the digits of the distances. Then each row of a column
has two: where the distance rises from the row above, and where it falls."""

_ONE = np.uint64(1)


@kernel
def fill(some: Rows, text: Packed, blocks: Blocks) -> None:
    for block in some:
        start, height = blocks.starts[block], blocks.heights[block]
        if start == blocks.starts[block + 1]:
            continue
        for lane in range(blocks.firsts[block + 1] - blocks.firsts[block]):
            place, bit = blocks.firsts[block] + lane, _ONE << np.uint64(lane & 63)
            end = text.starts[place + 1]
            for at in range(text.starts[place], end):
                row, kind = start + height + at - end, blocks.kinds[text.codes[np.uint64(at)]]
                blocks.table[np.uint64(row), lane >> 6] |= bit
                blocks.table[np.uint64(row + kind * height), lane >> 6] |= bit


@kernel
def sweep(
    places: Rows,
    ahead: bool,
    names: Array,
    ends: Rows,
    out: Array,
    room: int,
    text: Packed,
    bounds: Bounds,
    blocks: Blocks,
    state: Array,
) -> int:
    firsts, heights, pads, starts, kinds, table = blocks
    codes, loss, limits, edits = text.codes, bounds.loss, bounds.limit, bounds.steps
    shared = np.empty(len(heights), np.int32)  # the name of all of a block's places, or -1
    for block in range(len(heights)):
        differs = False
        for q in range(np.uint64(firsts[block]), np.uint64(firsts[block + 1])):
            differs |= names[q] != names[firsts[block]]
        shared[block] = -1 if differs else names[firsts[block]]

    count = steps = own = 0
    for turn, p in enumerate(places):
        at, b, name = text.starts[p], text.starts[p + 1] - text.starts[p], names[p]
        while ahead and firsts[own + 1] <= p:
            own += 1
        for block in range(own, len(heights)):
            height, pad, first = heights[block], pads[block], firsts[block]
            if height < b - loss[b]:
                break
            if height - pad - loss[height - pad] > b or shared[block] == name:
                continue
            limit, alive = limits[max(height, b)], filled(1)
            if starts[block] < starts[block + 1]:
                shape = starts[block], height, pad, at, b, limit
                alive = _within(table, state, kinds, codes, shape, edits)
                steps += 10 + b * (limit + 1) // 8
            if none(alive):
                continue
            put(state, 0, alive)
            least, last = p + 1 if ahead else 0, firsts[block + 1]
            for word in range(WORDS):
                bits = state[0, word]
                while bits:
                    q = min(first + 64 * word + trailing_zeros(bits), last)
                    out[count], bits = q, bits & (bits - _ONE)
                    count += (least <= q) & (q < last) & (names[min(q, last - 1)] != name)
                    steps += 1
        ends[turn] = count
        if count >= room or steps >= STEPS:
            return turn + 1
    return len(places)


@borrowing
def _within(table: Array, state: Array, kinds: Rows, codes: Array, shape: Any, edits: int) -> Any:
    """Which of a block's strings are within the limit of the b characters from `at` on.

    Each has a row of the table for each position. Padding matches nothing and costs nothing.
    The distance is counted along the diagonal that ends in the answer, where it never falls.
    """
    start, height, pad, at, b, limit = shape
    goal = height - b
    low = (max(goal - limit, 0) + goal - limit + 1) >> 1
    high = (min(goal + limit, pad) + goal + limit) >> 1
    alive, digits = filled(np.intp(goal + limit >= 0)), 0
    while limit >> digits:  # the count starts so high that it overflows past the limit
        put(state, digits, filled(~(limit + min(goal, 0)) >> digits & 1))
        digits += 1
    for i in range(min(high, height)):
        put(state, COUNTER + 2 * i, get(table, start + i))
        put(state, COUNTER + 2 * i + 1, filled(0))
        if i < goal:
            alive = alive & ~_add(state, digits, get(table, start + i))

    letter = start
    for j in range(b):
        before, letter = letter, start + kinds[codes[np.uint64(at + j)]] * height
        if j + high < height:
            put(state, COUNTER + 2 * (j + high), get(table, start + j + high))
            put(state, COUNTER + 2 * (j + high) + 1, filled(0))
        gains, loses, level = filled(1), filled(0), filled(1)  # from the cell on the left
        for i in range(max(j + low, 0), min(j + high + 1, height)):
            rises, falls = get(state, COUNTER + 2 * i), get(state, COUNTER + 2 * i + 1)
            equal = get(table, letter + i)
            if edits == SWAPS and i and j:  # the second half of a swap is free
                equal = equal | get(table, letter + i - 1) & get(table, before + i)
            same = equal | falls | loses  # as the cell before it on the diagonal
            if i == j + goal:
                level = same
            fell, lost = same & gains, (equal | loses) & rises
            if edits == INDELS:
                rose, gains = (rises | falls) & ~fell, ~lost
            else:
                rose, gains = loses | ~(same | gains), falls | ~(same | rises)
            put(state, COUNTER + 2 * i, rose)
            put(state, COUNTER + 2 * i + 1, fell)
            loses = lost
        alive = alive & ~_add(state, digits, ~level)
        if edits == INDELS and j + goal >= 0:
            alive = alive & ~_add(state, digits, ~level & get(table, start + j + goal))
        if none(alive):
            break
    return alive


@borrowing
def _add(state: Array, digits: int, carry: Any) -> Any:
    """Add a bit to each count, and say which overflow."""
    for k in range(digits):
        digit = get(state, k)
        put(state, k, digit ^ carry)
        carry = carry & digit
    return carry
