"""The count filter on q-grams (Ukkonen 1992), which the index "signatures" applies to long strings.

A q-gram is a substring of length q, and an edit destroys at most q of them. So if two strings are
within k edits, each has at most q * k that the other lacks. A string's q-grams are hashed into a
set of bits. A collision can only make two strings look closer, so no neighbour is lost.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.packed import WORD, Encoded, Packed
from gdbscan.runtime.jit import borrowing, kernel, popcount

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, for Fibonacci hashing.
_LONGEST_GRAM = 8  # So many characters are one of `Packed.octets`.
_GRAMS_PER_CHARACTER = 8  # With this many possible q-grams, few are shared by chance.
_BITS_PER_CHARACTER = 3  # A set is then at most a third full.
_MOST_DESTROYED = 0.7  # If the edits may destroy a larger share of q-grams, nothing is pruned.


class GramSets(NamedTuple):
    """The hashed q-grams of each string of a `Packed`."""

    q: int
    bits: Array
    """A row of uint64 for each string. It has no columns where the filter would not pay."""
    sizes: Rows
    """How many bits each set has."""


def gram_sets(text: Packed, whole: Encoded, bounds: Bounds) -> GramSets:
    """The sets of these strings, of a size that suits the `whole` from which they come."""
    length = int(whole.lengths.mean())
    possible = _GRAMS_PER_CHARACTER * (length + 1)
    q = min(round(math.log(possible, whole.alphabet_size + 0.01)), _LONGEST_GRAM)
    edits = bounds.edit_factor * bounds.max_unmatched[length]
    pays = bounds.edit_factor and length > WORD and q * edits < _MOST_DESTROYED * length
    width = (_BITS_PER_CHARACTER * length).bit_length()
    bits = np.zeros((len(text.rows), 2**width // WORD if pays else 0), np.uint64)
    if pays:
        _hash_grams(text, q, width, bits)
    return GramSets(q, bits, np.bitwise_count(bits).sum(axis=1, dtype=np.intp))


@borrowing
def share_enough(grams: GramSets, p: int, other: int, edits: int) -> bool:
    """Whether the q-grams of two ids allow them to be within so many of Levenshtein's edits."""
    shared = 0
    for word in range(grams.bits.shape[1]):
        shared += popcount(grams.bits[p, word] & grams.bits[other, word])
    return bool(max(grams.sizes[p], grams.sizes[other]) - shared <= grams.q * edits)


@kernel
def _hash_grams(text: Packed, q: int, width: int, bits: Array) -> None:
    """Set one of each string's `2 ** width` bits for each of its q-grams."""
    unused = np.uint64(WORD - 8 * q)  # The high bits of eight characters that lie past a q-gram.
    for p in range(len(bits)):
        for at in range(text.starts[p], text.starts[p + 1] - q + 1):
            gram = text.octets[np.uint64(at)] << unused >> unused
            bit = gram * _MULTIPLIER >> np.uint64(WORD - width)
            bits[p, bit // np.uint64(WORD)] |= np.uint64(1) << bit % np.uint64(WORD)
