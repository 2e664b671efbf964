"""The loops of the prefix index."""

import heapq
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.domains.sets.overlaps import MARGIN
from gdbscan.domains.sets.packed import Sets
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros

_STEPS = 1 << 24  # `probe` returns after about this many, so that Ctrl-C is heard
_OCCURRENCES = 32  # of one token, that a signature tells apart


class Postings(NamedTuple):
    """The rows with a token in their prefix: `rows[starts[token] : starts[token + 1]]`.

    They are in order of size. Beside each is what a first test needs, in arrays to run along.
    """

    starts: Rows
    rows: Rows
    sizes: Floats
    rests: Floats
    """The size of the set without the tokens that are rarer than this one."""
    folded: Array
    """Its signature, folded into one word."""


class Query(NamedTuple):
    """What `probe` looks for."""

    eps: float
    names: Rows
    """Rows of one name are joined already. Only `turns` and `core` make use of that."""
    jumps: Rows
    """By posting: where a run of joined rows ends, if that is known, or 0."""
    k: int = 0
    """If above 0, a row's radius shrinks to its kth least distance so far."""
    gap: float = 0.0
    """It shrinks this much further, which leaves out the rows that only tie."""
    turns: Rows = np.empty(0, np.intp)
    """If given, each row's turn, the largest sets first. Only the earlier row finds a pair."""
    core: Floats = np.empty(0)
    """If given, mutual reachability takes the place of the distance."""
    bounds: Floats = np.empty(0)
    """With `core`, by name: the lightest edge so far, which limits the radius of its rows."""


@kernel
def sign(sets: Sets, signatures: Array) -> None:
    """Each element flips one bit, so two sets differ in at least as many elements as bits."""
    bits = np.uint64(64 * signatures.shape[1])
    for row in range(len(signatures)):
        for at in range(sets.starts[row], sets.starts[row + 1]):
            for occurrence in range(min(sets.counts[at], _OCCURRENCES)):
                element = np.uint64(sets.tokens[at] + 1_000_003 * occurrence)
                mixed = element * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
                bit = mixed * bits >> np.uint64(32)
                signatures[row, bit >> np.uint64(6)] ^= np.uint64(1) << (bit & np.uint64(63))


@kernel
def probe(
    rows: Rows,
    query: Query,
    sets: Sets,
    signatures: Array,
    postings: Postings,
    seen: Array,
    held: Array,
    found: Rows,
    distances: Floats,
    ends: Rows,
) -> tuple[int, int]:
    """Search around `rows` while there is room. Returns how many rows and distances that took.

    The neighbours of `rows[i]` end at `found[ends[i]]`. `seen` (by row) and `held` (by token) start
    as zeros.
    """
    eps, names, jumps, k, gap, turns, core, bounds = query
    starts, tokens, counts, sizes = sets
    smaller_only = len(turns) > 0
    wants_edges = len(core) > 0
    skips_joined = smaller_only or wants_edges
    count = steps = measured = 0
    for i, p in enumerate(rows):
        size, radius, first = sizes[p], eps, count
        if wants_edges:
            radius = min(eps, bounds[names[p]] - gap)
        nearest_possible = core[p] if wants_edges else 0.0
        least = [-np.inf] * max(k, 1)  # a heap of the k least distances, negated
        folded = np.uint64(0)
        for word in range(signatures.shape[1]):
            folded ^= signatures[p, word]
        for at in range(starts[p], starts[p + 1]):
            held[tokens[at]] = counts[at]

        rest, steps = size, steps + 10 * (starts[p + 1] - starts[p])
        for at in range(starts[p + 1] - 1, starts[p] - 1, -1):
            t = max(1 - radius - MARGIN, 0.0)
            if rest < t * size or radius < nearest_possible:
                break
            share = t / (1 + t)  # of the sum of both sizes, that the overlap must reach
            largest = min(rest / share - size, size if smaller_only else np.inf)
            low, high = _fitting(postings, tokens[at], t * size, largest)
            while low < high and radius >= nearest_possible:
                before = radius
                start = _skip(postings, low, high, names, names[p], jumps) if skips_joined else low
                low, steps = min(start + 64, high), steps + 64
                passed = _screen(postings, start, max(low - start, 0), size, share, folded)
                while passed:
                    q = postings.rows[start + trailing_zeros(passed)]
                    passed &= passed - np.uint64(1)
                    if seen[q] == p + 1 or (smaller_only and not _is_due(p, q, turns, names)):
                        continue
                    if wants_edges and names[q] == names[p]:
                        continue
                    seen[q], total, differing = p + 1, size + sizes[q], 0
                    for word in range(signatures.shape[1]):
                        differing += popcount(signatures[p, word] ^ signatures[q, word])
                    if differing > (1 - 2 * share) * total:
                        continue
                    overlap = 0
                    for other in range(np.uint64(starts[q]), np.uint64(starts[q + 1])):
                        overlap += min(held[np.uint32(tokens[other])], counts[other])
                    measured, steps = measured + 1, steps + starts[q + 1] - starts[q]
                    distance = (total - 2 * overlap) / (total - overlap)
                    if wants_edges:
                        distance = max(distance, core[p], core[q])
                    if distance <= radius:
                        found[count], distances[count], count = q, distance, count + 1
                        if k:
                            heapq.heapreplace(least, -distance)
                            radius = min(radius, -least[0] - gap)
                        if wants_edges:
                            bounds[names[p]] = min(bounds[names[p]], distance)
                if radius < before:  # the larger sets may no longer fit
                    t = max(1 - radius - MARGIN, 0.0)
                    share = t / (1 + t)
                    high = _first_above(postings.sizes, low, high, rest / share - size)
            rest -= counts[at]

        for at in range(starts[p], starts[p + 1]):
            held[tokens[at]] = 0
        if radius >= 1:  # sets that share nothing are within it too
            steps += len(seen)
            for q in range(len(seen)):
                if seen[q] != p + 1 and (not smaller_only or _is_due(p, q, turns, names)):
                    found[count], distances[count], count = q, 1.0, count + 1
        ends[i] = count = _trim(found, distances, first, count, -least[0])
        if count + len(seen) > len(found) or steps > _STEPS:
            return i + 1, measured
    return len(rows), measured


@borrowing
def _fitting(postings: Postings, token: int, smallest: float, largest: float) -> tuple[int, int]:
    """Where the token's rows of these sizes start and end."""
    if token + 1 >= len(postings.starts):  # only new objects have it
        return 0, 0
    low, high = postings.starts[token], postings.starts[token + 1]
    low = _first_above(postings.sizes, low, high, np.ceil(smallest) - 1)
    return low, _first_above(postings.sizes, low, high, largest)


@borrowing
def _first_above(ordered: Floats, low: int, high: int, value: float) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if ordered[middle] > value else (middle + 1, high)
    return low


@borrowing
def _skip(postings: Postings, start: int, end: int, names: Rows, name: int, jumps: Rows) -> int:
    """Pass over the rows of this name. Rows stay joined, so the next search can jump them."""
    at = start
    while at < end and names[postings.rows[at]] == name:
        at = max(at + 1, jumps[at])
    if at > start:
        jumps[start] = at
    return at


@borrowing
def _screen(
    postings: Postings, start: int, length: int, size: int, share: float, folded: np.uint64
) -> np.uint64:
    """A bit for each of these postings that passes a first test. No branches: it vectorizes."""
    sizes, rests, words = postings.sizes, postings.rests, postings.folded
    passed = np.uint64(0)
    for j in range(np.uint64(length)):
        at = np.uint64(start) + j
        total = size + sizes[at]
        alike = popcount(words[at] ^ folded) <= (1 - 2 * share) * total
        passed |= np.uint64(alike & (rests[at] >= share * total)) << j
    return passed


@borrowing
def _is_due(p: int, q: int, turns: Rows, names: Rows) -> bool:
    """Whether this pair is still of use, and is p's to report."""
    return bool(names[p] != names[q] and turns[p] < turns[q])


@borrowing
def _trim(found: Rows, distances: Floats, first: int, last: int, radius: float) -> int:
    """Drop what was found before the radius shrank past it, and return the new end."""
    for at in range(first, last):
        found[first], distances[first] = found[at], distances[at]
        first += distances[at] <= radius
    return first
