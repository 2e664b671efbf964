"""The kernel of the index "prefix", which finds the sets within a Jaccard distance of a query.

It is the prefix filter (Chaudhuri, Ganti and Kaushik 2006), with the length and position filters of
PPJoin (Xiao, Wang, Lin and Yu 2008). A *token* is the number of an element, and the *overlap* of
two sets is the size of their intersection.

Take a set's tokens from the rarest on. The *suffix* at a token is that token and all commoner ones.
Two sets have nothing in common before their first shared token, so the suffix of each, from there
on, must hold all the overlap that the radius asks for. Only the first few tokens, a set's *prefix*,
have so large a suffix. So a query reads only the posting lists of its own prefix.

Two sets differ in at least as many elements as their *signatures* differ in bits, which rules out
most candidates before their overlap is counted. `prefix_postings` makes lists and signatures.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.domains.sets.multisets import MARGIN, Multisets
from gdbscan.domains.sets.prefix_postings import (
    WORD_BITS,
    Postings,
    first_larger,
    postings_of_sizes,
    screen,
    skip_joined,
)
from gdbscan.indexes.shrinking import replace_largest
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros

BALLS, SELF_JOIN, EDGES = range(3)
"""The kinds of query: neighbours of each row, each pair once, or a round of Borůvka's edges."""

_MAX_WORK = 1 << 24  # `probe` returns after about this many steps, so that Ctrl-C is heard.
_STEPS_PER_TOKEN = 10  # Finding the postings of one token counts as this many steps.


class Indexed(NamedTuple):
    """What `probe` searches."""

    sets: Multisets
    signatures: Array
    """A row of words for each set."""
    postings: Postings


class PrefixQuery(NamedTuple):
    """What `probe` looks for. It writes to `jumps` and `bounds`, which all threads share."""

    kind: int
    eps: float
    k: int = 0
    """If above 0, a row's radius shrinks to its k-th least distance so far."""
    gap: float = 0.0
    """The radius shrinks this much further, which leaves out the rows that only tie."""

    # `SELF_JOIN` and `EDGES` skip the pairs that are linked already.
    components: Rows = np.empty(0, np.intp)
    """A label for each row, which is equal for linked ones."""
    jumps: Rows = np.empty(0, np.intp)
    """By posting: where a run of linked rows ends if that is known, or else 0."""

    # Only `SELF_JOIN` has this.
    positions: Rows = np.empty(0, np.intp)
    """Each row's position by descending size. Only the earlier row finds a pair."""

    # Only `EDGES` has these. Its distance is the mutual reachability.
    core: Floats = np.empty(0)
    """Each row's core distance."""
    bounds: Floats = np.empty(0)
    """By component: its least outgoing edge so far, which limits its rows' radius."""


class Workspace(NamedTuple):
    """The arrays that `probe` writes. Later calls use them again, with no need to clear them."""

    stamp: Rows
    """One number, which each query raises by 1."""
    seen_by: Array
    """For each row, the stamp of the last query that met it."""
    query_counts: Array
    """For each token, its count in the current query. It starts and ends as zeros."""
    asking: Rows
    found: Rows
    distances: Floats
    """Pair i is the query `asking[i]` and the row `found[i]`, at `distances[i]`."""

    @classmethod
    def of(cls, n: int, n_tokens: int, pairs: int) -> "Workspace":
        """For about so many pairs. The last query of a call may add all n rows to them."""
        return cls(
            stamp=np.zeros(1, np.intp),
            seen_by=np.zeros(n, np.int32),
            query_counts=np.zeros(n_tokens, np.int32),
            asking=np.empty(pairs + n, np.intp),
            found=np.empty(pairs + n, np.intp),
            distances=np.empty(pairs + n),
        )


@kernel
@borrowing
def probe(
    rows: Rows, query: PrefixQuery, index: Indexed, heap: Floats, out: Workspace
) -> tuple[int, int, int]:
    """Search around `rows` while `out` has space. Returns the rows done, pairs found and measured.

    `heap` is working space for a row's `query.k` least distances.
    """
    starts, tokens, counts, _ = index.sets
    n = len(out.seen_by)
    done = count = measured = work = 0
    while done < len(rows) and count + n <= len(out.found) and work < _MAX_WORK:
        p = rows[done]
        out.stamp[0] += 1
        for at in range(query.k):
            heap[at] = np.inf
        for at in range(starts[p], starts[p + 1]):
            out.query_counts[tokens[at]] = counts[at]
        end, radius, overlaps, steps = _search_prefix(p, query, index, heap, out, count)
        for at in range(starts[p], starts[p + 1]):
            out.query_counts[tokens[at]] = 0

        if radius >= 1:  # Sets with no shared token are within it too, but no list leads to them.
            end = _add_disjoint(p, query, out, end)
            work += n
        count = _keep_within(p, heap[0] if query.k else np.inf, out, count, end)
        measured += overlaps
        work += steps + _STEPS_PER_TOKEN * (starts[p + 1] - starts[p])
        done += 1
    return done, count, measured


@borrowing
def _search_prefix(
    p: int, query: PrefixQuery, index: Indexed, heap: Floats, out: Workspace, end: int
) -> tuple[int, float, int, int]:
    """Read the posting lists of p's prefix, and write the near rows to `out` from `end` on.

    Returns their new end, the radius by then, the overlaps counted and the steps taken.
    """
    sets, signatures, postings = index
    radius, least_distance = query.eps, 0.0
    if query.kind == EDGES:  # No mutual reachability is below p's core distance.
        radius = min(radius, query.bounds[query.components[p]] - query.gap)
        least_distance = query.core[p]
    size = suffix_size = sets.sizes[p]
    size_limit = size if query.kind == SELF_JOIN else np.inf
    folded = np.uint64(0)
    for word in range(signatures.shape[1]):
        folded ^= signatures[p, word]

    measured = steps = 0
    for at in range(sets.starts[p + 1] - 1, sets.starts[p] - 1, -1):  # The rarest token is last.
        similarity, share = _required(radius)
        if radius < least_distance or suffix_size < similarity * size:
            break
        # The overlap, at most `suffix_size`, must reach `share * (size + the other's size)`.
        largest = min(suffix_size / share - size, size_limit)
        low, high = postings_of_sizes(postings, sets.tokens[at], similarity * size, largest)
        while low < high and radius >= least_distance:
            if query.kind != BALLS:
                low = skip_joined(postings, low, high, query.components, p, query.jumps)
            passed = screen(postings, low, high, size, share, folded)
            radius_before = radius
            while passed:
                q = postings.rows[low + trailing_zeros(passed)]
                passed &= passed - np.uint64(1)
                if out.seen_by[q] == out.stamp[0] or _is_skipped(p, q, query):
                    continue
                out.seen_by[q] = out.stamp[0]
                if _differing_bits(signatures, p, q) > (1 - 2 * share) * (size + sets.sizes[q]):
                    continue
                distance = _distance(out.query_counts, size, sets, q)
                measured += 1
                steps += sets.starts[q + 1] - sets.starts[q]
                if query.kind == EDGES:
                    distance = max(distance, max(least_distance, query.core[q]))
                if distance <= radius:
                    out.found[end] = q
                    out.distances[end] = distance
                    end += 1
                    radius = _shrink(radius, p, distance, query, heap)
            low += WORD_BITS
            steps += WORD_BITS
            if radius < radius_before:  # The larger sets may no longer fit.
                similarity, share = _required(radius)
                high = first_larger(postings, low, high, suffix_size / share - size)
        suffix_size -= sets.counts[at]
    return end, radius, measured, steps


@borrowing
def _required(radius: float) -> tuple[float, float]:
    """The similarity that a radius asks for, and the overlap as a `share` of both sizes' sum.

    Two sets with that overlap differ in at most `1 - 2 * share` times that sum.
    """
    similarity = max(1 - radius - MARGIN, 0.0)
    return similarity, similarity / (1 + similarity)


@borrowing
def _shrink(radius: float, p: int, distance: float, query: PrefixQuery, heap: Floats) -> float:
    """Record that p has found a row at this distance, and return the radius for the rest."""
    if query.kind == EDGES:
        component = query.components[p]
        query.bounds[component] = min(query.bounds[component], distance)
    if not query.k:
        return radius
    replace_largest(heap[np.newaxis, :], 0, distance)
    return float(min(radius, heap[0] - query.gap))


@borrowing
def _add_disjoint(p: int, query: PrefixQuery, out: Workspace, end: int) -> int:
    """Add the rows that p has not met, which share nothing with it and so are at the distance 1."""
    for q in range(len(out.seen_by)):
        if out.seen_by[q] != out.stamp[0] and not _is_skipped(p, q, query):
            out.found[end] = q
            out.distances[end] = 1.0
            end += 1
    return end


@borrowing
def _is_skipped(p: int, q: int, query: PrefixQuery) -> bool:
    """Whether the query leaves this pair out: it is q's to report, or is linked already."""
    if query.kind == SELF_JOIN and query.positions[p] >= query.positions[q]:
        return True
    return query.kind != BALLS and bool(query.components[p] == query.components[q])


@borrowing
def _differing_bits(signatures: Array, p: int, q: int) -> int:
    differing = 0
    for word in range(signatures.shape[1]):
        differing += popcount(signatures[p, word] ^ signatures[q, word])
    return differing


@borrowing
def _distance(query_counts: Array, size: int, sets: Multisets, q: int) -> float:
    """The Jaccard distance of the set q from the query, which has this size."""
    overlap = 0
    for at in range(np.uint64(sets.starts[q]), np.uint64(sets.starts[q + 1])):
        overlap += min(query_counts[np.uint32(sets.tokens[at])], sets.counts[at])
    union = size + sets.sizes[q] - overlap
    return float((union - overlap) / union)


@borrowing
def _keep_within(p: int, radius: float, out: Workspace, first: int, last: int) -> int:
    """Drop what p found before its radius shrank past it, and return the new end."""
    end = first
    for at in range(first, last):
        distance = out.distances[at]
        out.asking[end] = p
        out.found[end] = out.found[at]
        out.distances[end] = distance
        end += distance <= radius
    return end
