"""The index "signatures", for Jaro's distances and for radii too wide to look anything up.

A signature is a 64-bit summary of a string's characters (see `packed`). Those of two neighbours
differ in no more bits than the strings have unmatched characters (see `bounds`). The index compares
the query's signature with that of every string of a fitting length. That visits many pairs, but the
loop is vectorized and spends a fraction of a nanosecond on each.

Long strings have every character, and so all have the same signature. The pairs of them that pass
are therefore compared by their q-grams too (see `grams`).

Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, offsets, sample
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors, unmatched_in_both
from gdbscan.domains.strings.filtering import MAX_WORK, CandidateSearch, Filter
from gdbscan.domains.strings.grams import GramSets, gram_sets, sample_gram_sets, share_enough
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import WORD_BITS, Packed, fitted_signatures, sample_signatures
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import FilterQuery, P, Q
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros
from gdbscan.runtime.run import Run

# These four are in seconds. A word is 64 bits of a set of q-grams.
_SIGN_A_CHARACTER = 4 * rates.OPERATION
_COMPARE_SIGNATURES = 25 * rates.SIMD_LANE
_COMPARE_A_WORD = 15 * rates.SIMD_LANE
_TEST_A_CANDIDATE = 40 * rates.OPERATION


class Signatures(Filter):
    """Proposes the strings that have nearly the query's characters, in any order."""

    building = 0.005  # Building the index takes this share of the estimated time.
    skips_joined = True  # Pairs within one cluster are skipped, so dense data costs no more.

    def refusal(self, space: Space, need: Need) -> str | None:
        strings = space.view(StringSpace)
        if strings is not None and strings.scorer.is_jaro:
            return None
        return super().refusal(space, need)

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        counts = space.encoded.histogram
        # Under Jaro's distances, the estimate takes a neighbour to be at least half as long.
        shortest = shortest_neighbors(bounds) if bounds.edit_factor else np.arange(len(counts)) // 2
        # A string meets the shorter ones that fit, and half of those of its own length.
        shorter = offsets(counts)
        scanned = float(counts @ (shorter[1:] - shorter[shortest] - counts / 2))
        signing = rates.SETUP + _SIGN_A_CHARACTER * len(space.encoded.codes)
        if bounds.edit_factor and bounds.max_steps[-1] <= 1:
            # "one_edit" is quicker, whatever a sample shows.
            return signing + rates.OPERATION * scanned
        verifying = _verifying_per_pair(space, bounds, shortest)
        return signing + _COMPARE_SIGNATURES * scanned + verifying * space.n**2 / 2

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _SignatureSearch(space, need, run)


def _verifying_per_pair(space: StringSpace, bounds: Bounds, shortest: Rows) -> float:
    """The seconds that verifying takes, on average over all pairs of a sample."""
    rows = sample(space.n, 40 + math.isqrt(space.n) // 2)
    some = space.encoded.take(rows[np.argsort(-space.encoded.lengths[rows])])
    signatures, lengths = sample_signatures(some), some.lengths
    p, q = np.triu_indices(len(rows), 1)

    # First come the filters on signature and length.
    distinct, which = np.unique(lengths, return_inverse=True)
    allowed = np.array([unmatched_in_both(bounds, a, a, 0) for a in distinct.tolist()])[which]
    differing = np.bitwise_count(signatures[p] ^ signatures[q])
    is_candidate = (differing <= allowed[p]) & (shortest[lengths[p]] <= lengths[q])

    # The pairs that pass are compared by their q-grams.
    grams = sample_gram_sets(some, space.encoded, bounds)
    step = 1 + len(p) * grams.bits.shape[1] // BLOCK  # This bounds the memory for huge strings.
    p, q = p[is_candidate][::step], q[is_candidate][::step]
    comparing = _COMPARE_A_WORD * grams.bits.shape[1] * len(p)
    shared = np.bitwise_count(grams.bits[p] & grams.bits[q]).sum(axis=1, dtype=np.intp)
    edits = bounds.edit_factor * bounds.max_unmatched[lengths[p]]
    a = lengths[p[grams.sizes[p] - shared <= grams.q * edits]]

    # The rest, whose longer lengths are `a`, are verified. Past a machine word, that takes
    # Ukkonen's kernel the square of the steps, and Jaro's distance is left to rapidfuzz.
    if_long = rates.OPERATION * bounds.max_steps[a] ** 2 if bounds.edit_factor else 3 * space.cost
    seconds = _TEST_A_CANDIDATE + np.where(a > WORD_BITS, if_long, 0)
    return float(step * (comparing + seconds.sum()) / max(len(is_candidate), 1))


class _SignatureTable(NamedTuple):
    lengths: Rows
    """The lengths that some string has, in descending order."""
    signatures: Array
    """The signature of each id."""
    initials: Array
    """The first byte of each id."""
    grams: GramSets


class _SignatureSearch(CandidateSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._table = _SignatureTable(
            lengths=np.flatnonzero(space.encoded.histogram)[::-1].copy(),
            signatures=fitted_signatures(self.text, space.encoded, run),
            initials=self.text.codes[self.text.starts[:-1]],
            grams=gram_sets(self.text, space.encoded, self.bounds, run),
        )

    def propose(self, request: FilterQuery, pairs: Array) -> tuple[int, int]:
        return _scan(request, self.text, self.bounds, self._table, pairs)


@kernel
@borrowing
def _scan(
    request: FilterQuery, text: Packed, bounds: Bounds, table: _SignatureTable, pairs: Array
) -> tuple[int, int]:
    """List candidates in `pairs`. Returns the numbers of answered queries and of pairs.

    The query has the length a, and its candidates the length b. Strings of one length have
    consecutive ids, the longest first. `words` is 0 where q-grams are not compared.
    """
    queries, later_only, components, capacity = request
    lengths, signatures, initials, grams = table
    words = grams.bits.shape[1]
    count = work = 0
    for i, p in enumerate(queries):
        a = text.starts[p + 1] - text.starts[p]
        signature, component, initial = signatures[p], components[p], initials[p]
        for b in lengths:
            if later_only and b > a:
                continue
            # Only strings with the same initial can have Winkler's bonus.
            with_bonus = unmatched_in_both(bounds, a, b, MAX_PREFIX)
            without_bonus = unmatched_in_both(bounds, a, b, 0)
            if with_bonus < abs(a - b):
                if b < a:  # The lengths descend, so the rest are too short as well.
                    break
                continue
            first = max(text.first_of_length[b], p + 1 if later_only else 0)
            last = text.first_of_length[b - 1] if b else len(components)
            work += (last - first) * (1 + words // 8) + 10
            edits = bounds.edit_factor * bounds.max_unmatched[max(a, b)]
            for start in range(first, last, WORD_BITS):
                passed = np.uint64(0)  # A bit for each string. With no branch, this vectorizes.
                for k in range(np.uint64(min(WORD_BITS, last - start))):
                    q = np.uint64(start) + k
                    allowed = with_bonus if initials[q] == initial else without_bonus
                    is_alike = popcount(signatures[q] ^ signature) <= allowed
                    passed |= np.uint64(is_alike & (components[q] != component)) << k
                while passed:
                    other = start + trailing_zeros(passed)
                    pairs[count, P] = p
                    pairs[count, Q] = other
                    count += not words or share_enough(grams, p, other, edits)
                    passed &= passed - np.uint64(1)
        if count >= capacity or work >= MAX_WORK:
            return i + 1, count
    return len(queries), count
