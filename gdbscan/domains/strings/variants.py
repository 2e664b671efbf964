"""Hashes the *variants* of strings, for the index "deletions": what is left after a few deletions.

A variant's *depth* is how many characters it lacks, and its *size* is how many it keeps. Its hash
is the sum of `(byte + 1) * factors[position]`, with random factors.

No variant is written out. After j deletions, characters lie j positions further forward. So let
`sums[j, i]` add up a string's first i characters as if they had moved so far. Any variant's hash is
a few differences of these sums. With only position i deleted, it is
`sums[0, i] + sums[1, length] - sums[1, i + 1]`.

The strings are taken a *tile* at a time, with the loop over them innermost, which vectorizes. An
*id* numbers the strings by descending length.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors
from gdbscan.domains.strings.hashing import make_entry
from gdbscan.domains.strings.packed import Packed
from gdbscan.runtime.jit import borrowing, kernel

_MAX_TASKS = 4096  # Each takes memory of its own later, so a larger index takes larger tasks.
_SUMS_PER_TILE = 1 << 13  # The sums of a tile take 32 kB, and fit the cache.


class VariantTask(NamedTuple):
    """`n` strings of one length with consecutive ids, whose variants are to be hashed."""

    first_id: int
    n: int
    length: int
    depths: Rows
    """The depths of their variants, ascending."""
    per_depth: Rows
    """For each of those, how many variants a string has."""
    per_string: int
    """The sum of those."""


def lengths_by_size(histogram: Rows, bounds: Bounds) -> dict[int, list[int]]:
    """For each size of variant that some string looks up: the lengths that have such variants."""
    lengths = np.flatnonzero(histogram)
    smallest = shortest_neighbors(bounds)[lengths]
    sizes = set(smallest.tolist())
    return {size: lengths[(smallest <= size) & (size <= lengths)].tolist() for size in sizes}


def variant_tasks(
    text: Packed, histogram: Rows, bounds: Bounds, per_task: int
) -> list[VariantTask]:
    """Tasks for all strings, with about so many variants each."""
    depths_by_length = defaultdict(list)
    for size, lengths in sorted(lengths_by_size(histogram, bounds).items(), reverse=True):
        for length in lengths:
            depths_by_length[length].append(length - size)

    whole_lengths = []
    for length, depths in depths_by_length.items():
        first_id, n = int(text.first_of_length[length]), int(histogram[length])
        counts = [math.comb(length, depth) for depth in depths]
        task = VariantTask(first_id, n, length, np.array(depths), np.array(counts), sum(counts))
        whole_lengths.append(task)

    total = sum(task.n * task.per_string for task in whole_lengths)
    per_task = max(per_task, total // _MAX_TASKS)
    tasks = []
    for task in whole_lengths:
        step = 1 + per_task // task.per_string
        for done in range(0, task.n, step):
            tasks.append(task._replace(first_id=task.first_id + done, n=min(step, task.n - done)))
    return tasks


def variant_entries(task: VariantTask, text: Packed, factors: Array) -> Array:
    """An entry for each variant of a task: its hash, followed by its string's id."""
    deepest = int(task.depths[-1])
    shape = deepest + 1, task.length + 1
    tile = min(1 + _SUMS_PER_TILE // math.prod(shape), task.n)
    sums = np.zeros((*shape, tile), np.uint32)
    per_string = np.empty(tile, np.uint32)
    deleted = np.empty(deepest, np.intp)
    entries = np.empty(task.n * task.per_string, np.uint64)
    codes = text.codes[text.starts[task.first_id] :]
    _hash_variants(task, codes, factors, sums, per_string, deleted, entries)
    return entries


@kernel
@borrowing
def _hash_variants(
    task: VariantTask,
    codes: Array,
    factors: Array,
    sums: Array,
    hashes: Array,
    deleted: Rows,
    entries: Array,
) -> None:
    """Write the entries of a task, whose strings start `codes`.

    The rest is working space: `sums[j, i, s]` and `hashes[s]` for each string s of a tile, and
    `deleted` for the ascending positions that the current variant lacks.
    """
    first_id, n, length, depths, per_depth, _ = task
    written = 0
    for first in range(0, n, len(hashes)):
        count = min(len(hashes), n - first)
        _fill_sums(codes, first, count, length, factors, sums, hashes)
        for k in range(len(depths)):
            depth = depths[k]
            for j in range(depth):
                deleted[j] = j
            for _ in range(per_depth[k]):
                for s in range(count):
                    hashes[s] = sums[depth, length, s]
                for j in range(depth):
                    i = deleted[j]
                    for s in range(count):
                        hashes[s] += sums[j, i, s] - sums[j + 1, i + 1, s]
                for s in range(count):
                    entries[np.uint64(written + s)] = make_entry(hashes[s], first_id + first + s)
                written += count
                _next_combination(deleted, depth, length)


@borrowing
def _fill_sums(
    codes: Array, first: int, count: int, length: int, factors: Array, sums: Array, scratch: Array
) -> None:
    """Write the `sums` of so many strings, from the `first` in `codes` on."""
    for i in range(length):
        for s in range(count):  # Gathering the characters first lets the loop below vectorize.
            scratch[s] = codes[np.uint64((first + s) * length + i)] + 1
        for j in range(min(len(sums), i + 1)):
            factor = factors[i - j]
            for s in range(count):
                sums[j, i + 1, s] = sums[j, i, s] + scratch[s] * factor


@borrowing
def _next_combination(chosen: Rows, k: int, n: int) -> None:
    """Advance `chosen[:k]` to the next k ascending numbers below n, in lexicographic order."""
    if not k:
        return
    j = k - 1
    while j > 0 and chosen[j] == n - k + j:
        j -= 1
    chosen[j] += 1
    for later in range(j + 1, k):
        chosen[later] = chosen[later - 1] + 1
