"""The index "signatures", for Jaro's distances and for radii too wide to look anything up.

A *signature* is a 64-bit summary of a string's characters. Each bit stands for a *feature* such as
"has a second e". If two signatures differ in a bit, one string has a character that no alignment
can match in the other. So the number of differing bits bounds the edit distance from below.

The index compares the query's signature with that of every string of a fitting length. That visits
many pairs, but the loop is vectorized. `segments` and `growing` use signatures too. An *id* numbers
the strings by descending length.

Long strings have every character, and so all have the same signature. The pairs of them that pass
are therefore compared by their q-grams too (see `grams`).

Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, offsets, ranges, sample
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors, unmatched_in_both
from gdbscan.domains.strings.filtering import MAX_WORK, Filter, FilterQuery, FilterSearch
from gdbscan.domains.strings.grams import GramSets, gram_sets, sample_gram_sets, share_enough
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import (
    BYTE_VALUES,
    WORD_BITS,
    Encoded,
    Packed,
    slices_for_threads,
)
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import P, Q
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros
from gdbscan.runtime.run import Run

_OCCURRENCES = 32  # A signature tells so many occurrences of one character apart.
_UNSHARED_BITS = 48  # The best features get a bit each, and rare ones share the other bits.
_RARE = 0.2  # A feature is rare if it holds for less than this share of the strings.
_SAMPLED_LENGTH = 256  # A longer string has nearly every feature, so its rest is not read.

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
        shortest = np.arange(len(counts)) // 2 if bounds.is_jaro else shortest_neighbors(bounds)
        # A string meets the shorter ones that fit, and half of those of its own length.
        shorter = offsets(counts)
        scanned = float(counts @ (shorter[1:] - shorter[shortest] - counts / 2))
        signing = rates.SETUP + _SIGN_A_CHARACTER * len(space.encoded.codes)
        if not bounds.is_jaro and bounds.max_steps[-1] <= 1:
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
    signatures, lengths = _sample_signatures(some), some.lengths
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
    edits = bounds.max_edits[lengths[p]]
    longer = lengths[p[grams.sizes[p] - shared <= grams.q * edits]]

    # The rest are verified. If the longer string is past a machine word, that takes Ukkonen's
    # algorithm the square of the steps, and Jaro's distance is left to rapidfuzz.
    if_long = 3 * space.cost if bounds.is_jaro else rates.OPERATION * bounds.max_steps[longer] ** 2
    seconds = _TEST_A_CANDIDATE + np.where(longer > WORD_BITS, if_long, 0)
    return float(step * (comparing + seconds.sum()) / max(len(is_candidate), 1))


class _SignatureTable(NamedTuple):
    lengths: Rows
    """The lengths that some string has, in descending order."""
    signatures: Array
    """The signature of each id."""
    initials: Array
    """The first byte of each id."""
    grams: GramSets


class _SignatureSearch(FilterSearch):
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
    """List candidates in `pairs`. Returns the numbers of answered queries and of pairs."""
    queries, later_only, components, capacity = request
    lengths, signatures, initials, grams = table
    gram_words = grams.bits.shape[1]  # This is 0 where q-grams are not compared.
    count = work = 0
    for i, p in enumerate(queries):
        length = text.starts[p + 1] - text.starts[p]
        signature, component, initial = signatures[p], components[p], initials[p]
        for other_length in lengths:
            if later_only and other_length > length:
                continue
            # So many bits may differ. Only strings with one initial can have Winkler's bonus.
            with_bonus = unmatched_in_both(bounds, length, other_length, MAX_PREFIX)
            without_bonus = unmatched_in_both(bounds, length, other_length, 0)
            if with_bonus < abs(length - other_length):
                if other_length < length:  # The lengths descend, so the rest are too short as well.
                    break
                continue
            # The strings of one length have consecutive ids.
            first = max(text.first_of_length[other_length], p + 1 if later_only else 0)
            stop = text.first_of_length[other_length - 1] if other_length else len(components)
            work += (stop - first) * (1 + gram_words // 8) + 10
            edits = bounds.max_edits[max(length, other_length)]
            for start in range(first, stop, WORD_BITS):
                passed = np.uint64(0)  # A bit for each string. With no branch, this vectorizes.
                for k in range(np.uint64(min(WORD_BITS, stop - start))):
                    q = np.uint64(start) + k
                    allowed = with_bonus if initials[q] == initial else without_bonus
                    is_alike = popcount(signatures[q] ^ signature) <= allowed
                    passed |= np.uint64(is_alike & (components[q] != component)) << k
                while passed:
                    other = start + trailing_zeros(passed)
                    passed &= passed - np.uint64(1)
                    pairs[count, P] = p
                    pairs[count, Q] = other
                    count += not gram_words or share_enough(grams, p, other, edits)
        if count >= capacity or work >= MAX_WORK:
            return i + 1, count
    return len(queries), count


# Making signatures. A table `bits[byte, k]` has the bit of "has this byte more than k times".


def fitted_signatures(packed: Packed, text: Encoded, run: Run) -> Array:
    """The signature of each id, with bits that suit this text."""
    rows = sample(len(text.lengths), 1000)
    _, features = _features(text, rows)
    bits = _fitted_bits(features, len(rows))
    signatures = np.empty(len(packed.rows), np.uint64)

    def fill(part: slice) -> None:
        starts = packed.starts[part.start : part.stop + 1]
        signatures[part] = _signatures(packed.codes, starts, np.diff(starts), bits)

    run.map(fill, slices_for_threads(len(signatures), 4 * run.workers))
    return signatures


def fixed_signatures(codes: Array, starts: Rows, lengths: Array) -> Array:
    """Signatures whose bits do not depend on the data, so that strings can be added later."""
    return _signatures(codes, starts, lengths.astype(np.intp), _FIXED_BITS)


def _fixed_bits() -> Array:
    """Each further occurrence is 27 bits on, so that it misses the bits of the other letters."""
    byte, occurrence = np.indices((BYTE_VALUES, _OCCURRENCES), np.uint64)
    return np.asarray(np.uint64(1) << ((byte + 27 * (occurrence + 1)) % WORD_BITS))


_FIXED_BITS = _fixed_bits()


def _fitted_bits(features: Rows, strings: int) -> Array:
    """The table `bits`, fitted to the features of a sample of so many strings.

    The features that split the sample most evenly tell the most pairs apart, and get a bit each.
    """
    share = np.bincount(features, minlength=BYTE_VALUES * _OCCURRENCES) / strings
    best_first = np.argsort(-share * (1 - share), kind="stable")

    rank = np.arange(len(best_first))
    is_unshared = rank < _UNSHARED_BITS
    bit = np.where(is_unshared, rank, _UNSHARED_BITS + rank % (WORD_BITS - _UNSHARED_BITS))
    # A common feature would set a shared bit in nearly every signature, so it gets none.
    has_bit = is_unshared | (share[best_first] < _RARE)
    bits = np.zeros(len(best_first), np.uint64)
    bits[best_first] = np.where(has_bit, np.uint64(1) << bit.astype(np.uint64), 0)
    return bits.reshape(BYTE_VALUES, _OCCURRENCES)


def _sample_signatures(text: Encoded) -> Array:
    """The signatures of a few strings by row, for estimates of cost. No kernel is compiled."""
    rows, features = _features(text, np.arange(len(text.lengths)))
    signatures = np.zeros(len(text.lengths), np.uint64)
    np.bitwise_or.at(signatures, rows, _fitted_bits(features, len(signatures)).ravel()[features])
    return signatures


def _features(text: Encoded, rows: Rows) -> tuple[Rows, Rows]:
    """Each feature of these rows: its string's place among them, and its index in flat `bits`."""
    lengths = np.minimum(text.lengths[rows], _SAMPLED_LENGTH)
    owners = np.repeat(np.arange(len(rows)), lengths)
    keys = np.sort(owners * BYTE_VALUES + text.codes[ranges(text.starts[rows], lengths)])
    earlier = np.arange(len(keys)) - keys.searchsorted(keys)  # The equal bytes in its string.
    is_told_apart = earlier < _OCCURRENCES
    return owners[is_told_apart], (keys % BYTE_VALUES * _OCCURRENCES + earlier)[is_told_apart]


def _signatures(codes: Array, starts: Rows, lengths: Rows, bits: Array) -> Array:
    signatures = np.empty(len(lengths), np.uint64)
    _sign(codes, starts, lengths, bits, np.zeros(BYTE_VALUES, np.uint64), signatures)
    return signatures


@kernel
@borrowing
def _sign(
    codes: Array, starts: Rows, lengths: Rows, bits: Array, seen: Array, signatures: Array
) -> None:
    """Write each string's signature. `seen` counts its bytes, and is left all zeros."""
    for row in range(len(lengths)):
        start = np.uint64(starts[row])
        stop = start + np.uint64(lengths[row])
        signature = np.uint64(0)
        for i in range(start, stop):
            code = codes[i]
            if seen[code] < _OCCURRENCES:
                signature |= bits[code, seen[code]]
            seen[code] += np.uint64(1)
        for i in range(start, stop):
            seen[codes[i]] = 0
        signatures[row] = signature
