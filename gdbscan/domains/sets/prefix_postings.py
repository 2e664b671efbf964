"""The posting lists and the signatures of the index "prefix", for sets under the Jaccard distance.

A *token* is the number of an element. A set's *prefix* is its few rarest tokens, and its *suffix*
at a token is that token and all commoner ones. Each token has a *posting list* of the sets with
that token in their prefix.

In a set's *signature*, each element flips one hashed bit. So two sets differ in at least as many
elements as their signatures differ in bits. The same holds once those are *folded* into one word.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, low_half, offsets, pack, ranges
from gdbscan.domains.sets.multisets import Multisets, SetSpace
from gdbscan.domains.strings.hashing import hash_of, hash_slot
from gdbscan.domains.vectors.csr import row_batches
from gdbscan.runtime import sorting
from gdbscan.runtime.jit import borrowing, kernel, popcount
from gdbscan.runtime.run import current_run

WORD_BITS = 64

_OCCURRENCES = 32  # A signature records at most this many occurrences of one token.
_BITS_PER_TOKEN = 4  # With this many bits of a signature for each token, few differences cancel.
_FEWEST_WORDS, _MOST_WORDS = 2, 64  # These limit the size of a signature.


class Postings(NamedTuple):
    """The rows with a token in their prefix: `rows[starts[token] : starts[token + 1]]`.

    Each list is in order of size. The other arrays hold what `screen` needs for each posting, so
    that it reads memory in sequence.
    """

    starts: Rows
    rows: Rows
    sizes: Floats
    suffix_sizes: Floats
    folded: Array


class _Prefixes(NamedTuple):
    """The prefixes of some consecutive rows."""

    rows: slice
    lengths: Rows
    """How many postings each row has. The other arrays have an item for each posting."""
    tokens: Array
    suffix_sizes: Rows


def build_postings(space: SetSpace, share: float, smallest_first: Rows, folded: Array) -> Postings:
    """The postings that find a set if this share of it lies in the query.

    `smallest_first` has the rows in order of size, and `folded` has each row's folded signature.
    """
    run, sets = current_run(), space.sets
    parts = run.map(lambda some: _prefixes(sets, some, share), row_batches(np.diff(sets.starts)))
    lengths = np.empty(space.n, np.intp)
    for part in parts:
        lengths[part.rows] = part.lengths

    # Postings are numbered row by row, from the smallest set on. Sorting them by token and then
    # by that number makes the lists, each in order of size.
    numbers = offsets(lengths[smallest_first])
    count = numbers[-1]
    first_number = np.empty(space.n, np.intp)
    first_number[smallest_first] = numbers[:-1]
    keys, rows, suffix_sizes = (np.empty(count, np.intp) for _ in range(3))

    def number(part: _Prefixes) -> None:
        at = ranges(first_number[part.rows], part.lengths)
        keys[at] = pack(part.tokens.astype(np.intp), at)
        rows[at] = np.repeat(np.arange(part.rows.start, part.rows.stop), part.lengths)
        suffix_sizes[at] = part.suffix_sizes

    run.map(number, parts)
    sorting.sort(keys, run)
    least_keys = np.arange(space.n_tokens + 1) << 32  # `pack` puts the token in the upper half.
    postings = Postings(
        starts=keys.searchsorted(least_keys),
        rows=keys,  # To save memory, `fill` overwrites each key with its row.
        sizes=np.empty(count),
        suffix_sizes=np.empty(count),
        folded=np.empty(count, np.uint64),
    )

    def fill(some: slice) -> None:
        at = low_half(keys[some])
        postings.rows[some] = owners = rows[at]
        postings.sizes[some] = sets.sizes[owners]
        postings.suffix_sizes[some] = suffix_sizes[at]
        postings.folded[some] = folded[owners]

    run.map_slices(fill, count)
    return postings


def _prefixes(sets: Multisets, rows: slice, share: float) -> _Prefixes:
    some = sets.sliced(rows)
    entries, suffix_sizes = some.prefix_entries(share)
    lengths = np.diff(entries.searchsorted(some.starts))
    return _Prefixes(rows, lengths, some.tokens[entries], suffix_sizes)


def signature_words(sets: Multisets) -> int:
    """How many words a signature of such sets should have."""
    bits = _BITS_PER_TOKEN * len(sets.tokens) // max(len(sets.sizes), 1)
    return int(np.clip(np.ceil(bits / WORD_BITS), _FEWEST_WORDS, _MOST_WORDS))


@kernel
@borrowing
def sign(sets: Multisets, first: int, signatures: Array, folded: Array) -> None:
    """Fill in `signatures`, which start as zeros, and `folded`, for the rows from `first` on."""
    word_bits = np.uint64(WORD_BITS)
    for row in range(len(signatures)):
        folded[row] = 0
        for at in range(sets.starts[first + row], sets.starts[first + row + 1]):
            # Each occurrence of a token counts as an element of its own.
            for occurrence in range(min(sets.counts[at], _OCCURRENCES)):
                element = np.uint64(sets.tokens[at] + 1_000_003 * occurrence)
                bit = hash_slot(hash_of(element), WORD_BITS * signatures.shape[1])
                flip = np.uint64(1) << (bit % word_bits)
                signatures[row, bit // word_bits] ^= flip
                folded[row] ^= flip


# The kernel of `prefix_probe` reads the lists through these. A range of postings is `low:high`.


@borrowing
def postings_of_sizes(
    postings: Postings, token: int, smallest: float, largest: float
) -> tuple[int, int]:
    """The range of the token's rows that have these sizes."""
    if token + 1 >= len(postings.starts):  # Only objects added after the build have this token.
        return 0, 0
    low, high = postings.starts[token], postings.starts[token + 1]
    low = first_larger(postings, low, high, np.ceil(smallest) - 1)
    return low, first_larger(postings, low, high, largest)


@borrowing
def first_larger(postings: Postings, low: int, high: int, size: float) -> int:
    """The first posting of a range whose set is larger than this, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if postings.sizes[middle] > size else (middle + 1, high)
    return low


@borrowing
def skip_joined(
    postings: Postings, low: int, high: int, components: Rows, p: int, jumps: Rows
) -> int:
    """The first posting outside the component of row p. Rows stay joined, so `jumps` records it."""
    component = components[p]
    at = low
    while at < high and components[postings.rows[at]] == component:
        at = max(at + 1, jumps[at])
    if at > low:
        jumps[low] = at
    return at


@borrowing
def screen(
    postings: Postings, low: int, high: int, size: int, share: float, folded: np.uint64
) -> np.uint64:
    """A bit for each of a range's first 64 postings that may be near a set of this size.

    Their intersection must be this share of the sum of their sizes. The loop vectorizes.
    """
    sizes, suffix_sizes, words = postings.sizes, postings.suffix_sizes, postings.folded
    passed = np.uint64(0)
    for j in range(np.uint64(max(min(high - low, WORD_BITS), 0))):
        at = np.uint64(low) + j
        total = size + sizes[at]
        is_alike = popcount(words[at] ^ folded) <= (1 - 2 * share) * total
        passed |= np.uint64(is_alike & (suffix_sizes[at] >= share * total)) << j
    return passed
