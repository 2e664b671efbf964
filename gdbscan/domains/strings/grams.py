"""The count filter on q-grams (Ukkonen 1992), which the index "signatures" applies to long strings.

A q-gram is a substring of length q, and an edit destroys at most q of them. So if two strings are
within k edits, each has at most q * k that the other lacks. A string's q-grams are hashed into a
set of bits. A collision can only make two strings look closer, so no neighbour is lost.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, batches
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.hashing import hash_of, hash_slot
from gdbscan.domains.strings.packed import WORD_BITS, Encoded, Packed, octets_of
from gdbscan.runtime.jit import borrowing, kernel, popcount
from gdbscan.runtime.run import Run

_CHARACTERS_PER_TASK = 1 << 18
_LONGEST_GRAM = 8  # So many characters are one of `Packed.octets`.
_GRAMS_PER_CHARACTER = 8  # With this many possible q-grams, few are shared by chance.
_BITS_PER_CHARACTER = 3  # A set is then at most a third full.
_MOST_DESTROYED = 0.7  # If the edits may destroy a larger share of q-grams, nothing is pruned.


class GramSets(NamedTuple):
    """The hashed q-grams of some strings."""

    q: int
    bits: Array
    """A row of uint64 for each string. It has no columns where the filter would not pay."""
    sizes: Rows
    """How many bits each set has."""


def gram_sets(text: Packed, whole: Encoded, bounds: Bounds, run: Run) -> GramSets:
    """The sets of these strings, by id. `whole` has the same strings, with their statistics."""
    q, words = _plan(whole, bounds)
    bits = np.zeros((len(text.rows), words), np.uint64)
    if words:
        parts = batches(np.diff(text.starts), _CHARACTERS_PER_TASK)
        run.map(
            lambda part: _hash_grams(text.octets, text.starts[part.start :], q, bits[part]),
            list(parts),
        )
    return GramSets(q, bits, np.bitwise_count(bits).sum(axis=1, dtype=np.intp))


def sample_gram_sets(some: Encoded, whole: Encoded, bounds: Bounds) -> GramSets:
    """The sets that some strings of the `whole` would get, by row and with no kernel."""
    q, words = _plan(whole, bounds)
    is_set = np.zeros((len(some.lengths), words * WORD_BITS), bool)
    if words:
        octets = octets_of(np.append(some.codes, np.zeros(8, np.uint8)))
        for row, (start, length) in enumerate(zip(some.starts, some.lengths, strict=False)):
            grams = octets[start : start + max(length - q + 1, 0)]
            is_set[row, _bit_of(grams, q, words).view(np.intp)] = True
    bits = np.packbits(is_set, axis=1).view(np.uint64)
    return GramSets(q, bits, np.bitwise_count(bits).sum(axis=1, dtype=np.intp))


def _plan(text: Encoded, bounds: Bounds) -> tuple[int, int]:
    """The length of the q-grams, and the words of each set, which are 0 if it would not pay."""
    length = len(text.codes) // len(text.lengths) - 1  # The mean, without each string's NUL.
    possible = _GRAMS_PER_CHARACTER * (length + 1)
    # This solves alphabet_size**q = possible. The 0.01 keeps the logarithm's base above 1.
    q = min(round(math.log(possible, text.alphabet_size + 0.01)), _LONGEST_GRAM)
    destroyed = q * bounds.max_edits[length]
    if bounds.is_jaro or length <= WORD_BITS or destroyed >= _MOST_DESTROYED * length:
        return q, 0
    bits = 2 ** (_BITS_PER_CHARACTER * length).bit_length()  # This is the next power of two.
    return q, bits // WORD_BITS


@borrowing
def share_enough(grams: GramSets, p: int, other: int, edits: int) -> bool:
    """Whether the q-grams of two ids allow them to be within so many of Levenshtein's edits."""
    shared = 0
    for word in range(grams.bits.shape[1]):
        shared += popcount(grams.bits[p, word] & grams.bits[other, word])
    return bool(max(grams.sizes[p], grams.sizes[other]) - shared <= grams.q * edits)


@borrowing
def _bit_of(octets: Any, q: int, words: int) -> Any:
    """The bit, in a set of so many words, of the q-gram that starts these eight characters."""
    unused = np.uint64(WORD_BITS - 8 * q)
    gram = (octets << unused) >> unused  # This clears all but the first q characters.
    return hash_slot(hash_of(gram), words * WORD_BITS)


@kernel
@borrowing
def _hash_grams(octets: Array, starts: Rows, q: int, bits: Array) -> None:
    """Set a bit for each q-gram of as many strings as `bits` has rows."""
    for p in range(len(bits)):
        for at in range(starts[p], starts[p + 1] - q + 1):
            bit = _bit_of(octets[np.uint64(at)], q, bits.shape[1])
            bits[p, bit // np.uint64(WORD_BITS)] |= np.uint64(1) << (bit % np.uint64(WORD_BITS))
