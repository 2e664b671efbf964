"""Tests the candidate pairs that a string index has proposed.

`verify` counts each pair's *steps* in compiled code. A step is an edit of the kind that the scorer
counts, such as an insertion or a swap. `decide` then turns steps into distances, and has rapidfuzz
measure the pairs that are still `UNSURE`. This file loops over pairs; `compare` handles one pair.

Candidates come in an array `pairs`, with a row for each: the ids of the query and the candidate,
and then their steps. An *id* is a string's position in `Packed`. A query's rows are consecutive.
Each kernel moves the rows that pass to the front, and returns how many they are. To avoid a branch,
it writes every row, and advances only past those that pass.

Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.compare import (
    UKKONEN_DIAGONALS,
    UNSURE,
    Span,
    jaro_may_pass,
    mark_positions,
    mismatches,
    myers,
    span_of,
    ukkonen,
)
from gdbscan.domains.strings.packed import BYTE_VALUES, WORD_BITS, Packed
from gdbscan.domains.strings.scorers import EDITS, MISMATCHES
from gdbscan.domains.strings.space import StringSpace
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Joined
from gdbscan.runtime.jit import borrowing, kernel

P, Q, STEPS = range(3)
"""The columns of `pairs`."""
FETCHED_AHEAD = 256
"""So many scattered reads are made in a row before they are needed, to overlap the cache misses."""

_SHORT_FOR_UKKONEN = 16  # Up to this mean length, Myers' algorithm is the quicker at any radius.
_FEW_STEPS = 4  # On longer strings, Ukkonen's is the quicker if the radius allows no more steps.
_FEW_PAIRS = 30  # rapidfuzz measures so many quickly, which may spare compiling a kernel.


def verify(pairs: Array, text: Packed, bounds: Bounds) -> Array:
    """The pairs that may be neighbours, with their steps or `UNSURE`. `pairs` is overwritten."""
    if bounds.is_jaro:
        kept = _test_jaro(pairs, text.codes, text.starts, bounds, text.exact, _no_positions())
        return pairs[:kept]
    if bounds.step_kind == MISMATCHES:
        kept = _test_hamming(pairs, text.codes, text.starts, bounds.max_steps)
        return pairs[:kept]

    mean_length = text.starts[-1] // len(text.rows)
    if mean_length > _SHORT_FOR_UKKONEN and bounds.max_steps[mean_length] <= _FEW_STEPS:
        pairs[:, STEPS] = UNSURE
        return _by_ukkonen(pairs, text, bounds)
    pairs = _by_myers(pairs, text, bounds)
    unsure = np.count_nonzero(pairs[:, STEPS] == UNSURE)
    return pairs if unsure <= _FEW_PAIRS else _by_ukkonen(pairs, text, bounds)


def decide(
    space: StringSpace, p: Rows, q: Rows, steps: Array, eps: float, joined: Joined | None
) -> Pairs:
    """Those of these pairs of rows that are within eps, given the steps that a kernel counted.

    `joined` gives the cluster of each row so far. A pair within one cluster is not worth measuring.
    """
    scorer, text = space.scorer, space.encoded
    distance = steps.astype(np.float64)
    if scorer.normalized:
        combine = np.add if scorer.divides_by_sum else np.maximum
        distance /= np.maximum(combine(text.lengths[p], text.lengths[q]), 1)
    # If some characters share a byte, any count of steps may be too low.
    exact_up_to = scorer.exact_up_to if text.exact else -1
    is_exact = (steps != UNSURE) & (steps <= exact_up_to)
    if not is_exact.all():
        in_doubt = np.flatnonzero(~is_exact)
        distance[in_doubt] = np.nan  # A pair that is not measured below is dropped.
        if joined:
            in_doubt = in_doubt[joined(p[in_doubt]) != joined(q[in_doubt])]
        distance[in_doubt] = space.distances(p[in_doubt], q[in_doubt], eps)
    return Pairs(p, q, distance).within(eps)


def _by_myers(pairs: Array, text: Packed, bounds: Bounds) -> Array:
    """Drop the pairs with too many of Levenshtein's edits. Other kinds of step stay `UNSURE`."""
    are_steps = bounds.step_kind == EDITS
    kept = _test_myers(pairs, text.codes, text.starts, bounds.max_edits, are_steps, _no_positions())
    return pairs[:kept]


def _by_ukkonen(pairs: Array, text: Packed, bounds: Bounds) -> Array:
    """Count the steps that are `UNSURE`, and drop the pairs with too many."""
    scratch = np.empty(UKKONEN_DIAGONALS, np.intp)
    kept = _test_ukkonen(
        pairs, text.octets, text.starts, bounds.max_steps, bounds.step_kind, scratch
    )
    return pairs[:kept]


def _no_positions() -> Array:
    """The table that `mark_positions` fills, before the first query."""
    return np.zeros(BYTE_VALUES, np.uint64)


@kernel
@borrowing
def drop_joined(pairs: Array, components: Array) -> int:
    """Keep the pairs whose strings are in different components."""
    kept = 0
    for j in range(len(pairs)):
        p, q = np.uint32(pairs[j, P]), np.uint32(pairs[j, Q])
        pairs[np.uint64(kept), P] = p
        pairs[np.uint64(kept), Q] = q
        kept += components[p] != components[q]
    return kept


@kernel
@borrowing
def _test_myers(
    pairs: Array, codes: Array, starts: Rows, max_edits: Rows, are_steps: bool, positions: Array
) -> int:
    """Keep the pairs within `max_edits[longer length]` of Levenshtein's edits."""
    kept = 0
    query_id, query = -1, Span(0, 0)
    for j in range(len(pairs)):
        if j % FETCHED_AHEAD == 0:
            _prefetch(pairs, j, codes, starts)
        p, q = pairs[j, P], pairs[j, Q]
        if p != query_id:
            previous = query
            query_id, query = p, span_of(starts, p)
            mark_positions(positions, codes, previous, query)
        other = span_of(starts, q)
        limit = max_edits[np.uint64(max(query.length, other.length))]
        edits = myers(positions, codes, query, other, limit)
        is_counted = are_steps and query.length <= WORD_BITS
        _write(pairs, kept, p, q, edits if is_counted else UNSURE)
        kept += edits <= limit
    return kept


@kernel
@borrowing
def _test_ukkonen(
    pairs: Array, octets: Array, starts: Rows, max_steps: Rows, kind: int, scratch: Rows
) -> int:
    """Keep the pairs within `max_steps[longer length]` steps of this kind."""
    kept = 0
    for j in range(len(pairs)):
        if j % FETCHED_AHEAD == 0:
            _prefetch(pairs, j, octets, starts)
        p, q, steps = pairs[j, P], pairs[j, Q], int(pairs[j, STEPS])
        query, other = span_of(starts, p), span_of(starts, q)
        limit = max_steps[max(query.length, other.length)]
        if steps == UNSURE:
            steps = ukkonen(octets, query, other, limit, kind, scratch)
        _write(pairs, kept, p, q, steps)
        kept += steps <= limit
    return kept


@kernel
@borrowing
def _test_hamming(pairs: Array, codes: Array, starts: Rows, max_steps: Rows) -> int:
    """Keep the pairs with at most `max_steps[longer length]` mismatches."""
    kept = 0
    for j in range(len(pairs)):
        if j % FETCHED_AHEAD == 0:
            _prefetch(pairs, j, codes, starts)
        p, q = pairs[j, P], pairs[j, Q]
        query, other = span_of(starts, p), span_of(starts, q)
        steps = mismatches(codes, query, other)
        _write(pairs, kept, p, q, steps)
        kept += steps <= max_steps[max(query.length, other.length)]
    return kept


@kernel
@borrowing
def _test_jaro(
    pairs: Array, codes: Array, starts: Rows, bounds: Bounds, exact: bool, positions: Array
) -> int:
    """Keep the pairs that may be within the radius under Jaro's or Winkler's distance."""
    kept = 0
    query_id, query = -1, Span(0, 0)
    for j in range(len(pairs)):
        p, q = pairs[j, P], pairs[j, Q]
        if p != query_id:
            previous = query
            query_id, query = p, span_of(starts, p)
            mark_positions(positions, codes, previous, query)
        _write(pairs, kept, p, q, UNSURE)
        kept += jaro_may_pass(positions, codes, query, span_of(starts, q), bounds, exact)
    return kept


@borrowing
def _write(pairs: Array, at: int, p: int, q: int, steps: int) -> None:
    pairs[np.uint64(at), P] = p
    pairs[np.uint64(at), Q] = q
    pairs[np.uint64(at), STEPS] = steps


@borrowing
def _prefetch(pairs: Array, first: int, codes: Array, starts: Rows) -> None:
    """Read the first character of the next candidates, which brings them into the cache."""
    total = np.uint64(0)
    for j in range(first, min(first + FETCHED_AHEAD, len(pairs))):
        total += codes[np.uint64(starts[np.uint32(pairs[j, Q])])]
    # The compiler would drop reads that have no effect, so they decide a write. That write is
    # harmless: the pair's steps are not counted yet, or will be counted again.
    if total == np.uint64(1):
        pairs[first, STEPS] = UNSURE
