"""What the hash tables of the string indexes share. A hash has 32 bits.

An *entry* is a hash followed by the id of a string, in one uint64. Sorting entries brings equal
hashes together, in order of id.
"""

import numpy as np

from gdbscan.runtime.jit import borrowing

HASH_BITS = np.uint64(32)
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio, for Fibonacci hashing."""


@borrowing
def hash_of(word: np.uint64) -> np.uint64:
    """The hash of a 64-bit number."""
    return (word * MULTIPLIER) >> HASH_BITS


@borrowing
def folded(word: np.uint64) -> np.uint64:
    """Mix the upper half of a number into the lower, from where a product spreads it again."""
    return word ^ (word >> HASH_BITS)


@borrowing
def hash_slot(hashed: np.uint32 | np.uint64, size: int) -> np.uint64:
    """Scale a hash to a slot of a table of this size, which is quicker than a remainder."""
    return (np.uint64(hashed) * np.uint64(size)) >> HASH_BITS


@borrowing
def make_entry(hashed: np.uint32 | np.uint64, string_id: int) -> np.uint64:
    return (np.uint64(hashed) << HASH_BITS) | np.uint64(string_id)


@borrowing
def entry_hash(entry: np.uint64) -> np.uint64:
    return entry >> HASH_BITS


@borrowing
def entry_id(entry: np.uint64) -> np.uint32:
    return np.uint32(entry & np.uint64(0xFFFFFFFF))
