"""The index "words", for the metric "token_set", which is rapidfuzz's `fuzz.token_set_ratio`.

That distance takes each string as a set of words, and is the lesser of two ratios. The index has a
lower bound for each, and sends a pair to rapidfuzz if either is within the radius eps. Below, a and
b are the lengths of two strings, written as their distinct words with one space between.

1. The bound on words. If the shared words, written likewise, have the length s, the first ratio is
   (m - s) / (m + s), where m = min(a, b). It is within eps if (1 + eps) * s >= (1 - eps) * m.
   Posting lists, which give the strings of each word, yield s.
2. The bound on characters. The second ratio is the Indel distance of the other words, over a + b.
   If the strings have c characters in common, in any order, each of the other a + b - 2 * c takes
   an edit. So this ratio can be within eps only if 2 * c >= (1 - eps) * (a + b).
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Groups, Rows, first_equal, offsets, ranks, sample
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.bounds import MARGIN, Bounds
from gdbscan.domains.strings.compare import UNSURE
from gdbscan.domains.strings.filtering import MAX_WORK, Filter, FilterQuery, FilterSearch
from gdbscan.domains.strings.packed import BYTE_VALUES, WORD_BITS, Encoded, encode
from gdbscan.domains.strings.scorers import TOKEN_SET
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import STEPS, P, Q
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel, trailing_zeros
from gdbscan.runtime.run import Run

_BUCKETS = 48  # Characters are counted in so many buckets, so rare ones share theirs.
_TOO_LONG = 2**16  # So many characters could overflow a count, so such a string is not filtered.
_TILE = 2048  # The counts of so many strings stay in the cache.
# These two are in seconds.
_SPLIT_A_STRING = 3 * rates.PYTHON_CALL
_SCAN_A_PAIR = 40 * rates.SIMD_LANE


class Words(Filter):
    """Proposes the strings that share enough words, or enough characters, with the query."""

    building = 0.01  # Building the index takes this share of the estimated time.
    skips_joined = True  # Pairs within one cluster are skipped, so dense data costs no more.

    def refusal(self, space: Space, need: Need) -> str | None:
        strings = space.view(StringSpace)
        if strings is not None and strings.scorer == TOKEN_SET:
            return None
        return "it needs strings under 'token_set'"

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        # A sample shows what share of the pairs passes the bound on characters.
        some = _word_table(space.pick(sample(space.n, 50)))
        a, b = np.meshgrid(some.lengths, some.lengths)
        matched = np.minimum(some.counts[:, None], some.counts[..., None]).sum(axis=0)
        passes = _passes_by_characters(matched, a, b, bounds.eps) | (a * b == 0)
        measuring = 2 * space.cost * float(np.triu(passes, 1).mean())
        return _SPLIT_A_STRING * space.n + space.n**2 * (_SCAN_A_PAIR + measuring)

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _WordSearch(space, need, run)


class _WordTable(NamedTuple):
    """The distinct words of each string, and the strings of each word."""

    lengths: Array
    """The length of each string's words with spaces between.

    It is 0 for a string that has no word or is too long. All pairs of such a string pass.
    """
    counts: Array
    """`counts[bucket, string]` is how many of those characters fall in this bucket."""
    word_starts: Rows
    words: Rows
    """A string has the words `words[word_starts[string] : word_starts[string + 1]]`."""
    word_lengths: Rows
    """For each item of `words`, its length with one space."""
    posting_starts: Rows
    postings: Rows
    """A word is in the strings `postings[posting_starts[word] : posting_starts[word + 1]]`."""


def _word_table(strings: list[str]) -> _WordTable:
    word_sets = [set() if len(text) >= _TOO_LONG else set(text.split()) for text in strings]
    text = encode(StringColumn.of(list(map(" ".join, word_sets))))
    words = list(itertools.chain.from_iterable(word_sets))
    word_counts = np.fromiter(map(len, word_sets), np.intp)
    string_of_word = np.repeat(np.arange(len(strings)), word_counts)
    by_word = Groups(first_equal(words))
    return _WordTable(
        lengths=text.lengths.astype(np.float64),
        counts=_character_counts(text),
        word_starts=offsets(word_counts),
        words=by_word.labels,
        word_lengths=np.fromiter(map(len, words), np.intp) + 1,
        posting_starts=by_word.starts,
        postings=string_of_word[by_word.rows],
    )


def _character_counts(text: Encoded) -> Array:
    """`_WordTable.counts`. The most frequent characters fall in different buckets."""
    n = len(text.lengths)
    codes = np.delete(text.codes, text.starts[1:] - 1)  # This drops the NUL after each string.
    # The bytes, from the most frequent down, are dealt to the buckets in turn.
    buckets = ranks(np.argsort(-np.bincount(codes, minlength=BYTE_VALUES))) % _BUCKETS
    counts = np.zeros((_BUCKETS, n), np.uint16)
    # For each character, this is the flat index of `counts[its bucket, its string]`.
    cells = (buckets * n)[codes] + np.repeat(np.arange(n), text.lengths)
    np.add.at(counts.ravel(), cells, np.uint16(1))
    return counts


class _WordSearch(FilterSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._table = _word_table(space.pick(self.text.rows))

    def propose(self, request: FilterQuery, pairs: Array) -> tuple[int, int]:
        eps = min(self.bounds.eps, 1) + MARGIN
        shared, matched = np.zeros(self.n, np.int32), np.empty(_TILE, np.uint16)
        return _scan(request, self._table, eps, shared, matched, pairs)

    def count_steps(self, pairs: Array, components: Array) -> tuple[Array, int]:
        """No kernel counts this distance, so all candidates are left to rapidfuzz."""
        pairs[:, STEPS] = UNSURE
        return pairs, 0


@borrowing
def _passes_by_words(shared: int, a: float, b: float, eps: float) -> bool:
    """The bound on words. `shared` is their length with a space after each, even the last."""
    return (1 + eps) * max(shared - 1, 0) >= (1 - eps) * min(a, b)


@borrowing
def _passes_by_characters(matched: Any, a: Any, b: Any, eps: float) -> Any:
    """The bound on characters, for one pair or for arrays of them."""
    return 2 * matched >= (1 - eps) * (a + b)


@kernel
def _scan(
    request: FilterQuery, table: _WordTable, eps: float, shared: Array, matched: Array, pairs: Array
) -> tuple[int, int]:
    """List candidates in `pairs`. Returns the numbers of answered queries and of pairs.

    `shared` and `matched` are working space. The former must be all zeros, and is left so.
    Indices are cast to unsigned types, for which numba skips its test for a negative index.
    """
    queries, later_only, components, capacity = request
    lengths = table.lengths
    n = len(lengths)
    found = 0
    for query, p in enumerate(queries):
        a, component = lengths[p], components[p]
        _add_shared_words(table, p, shared)
        for tile_start in range(p + 1 if later_only else 0, n, _TILE):
            size = min(_TILE, n - tile_start)
            _count_matched(table.counts, p, tile_start, size, matched)
            for offset in range(0, size, WORD_BITS):
                passed = np.uint64(0)  # A bit for each string. With no branch, this vectorizes.
                for k in range(np.uint64(min(WORD_BITS, size - offset))):
                    in_tile = np.uint64(offset) + k
                    q = np.uint64(tile_start) + in_tile
                    by_words = _passes_by_words(shared[q], a, lengths[q], eps)
                    by_characters = _passes_by_characters(matched[in_tile], a, lengths[q], eps)
                    passes = (by_words | by_characters) & (components[q] != component)
                    passed |= np.uint64(passes) << k
                while passed:
                    pairs[found, P] = p
                    pairs[found, Q] = tile_start + offset + trailing_zeros(passed)
                    found += 1
                    passed &= passed - np.uint64(1)
        shared[:] = 0
        if found >= capacity or query * n >= MAX_WORK:
            return query + 1, found
    return len(queries), found


@borrowing
def _add_shared_words(table: _WordTable, p: int, shared: Array) -> None:
    """Add to `shared`, for each string, the length of the words that p has too."""
    for at in range(table.word_starts[p], table.word_starts[p + 1]):
        word = table.words[at]
        start, stop = table.posting_starts[word], table.posting_starts[word + 1]
        for k in range(np.uint64(start), np.uint64(stop)):
            shared[np.uint64(table.postings[k])] += table.word_lengths[at]


@borrowing
def _count_matched(counts: Array, p: int, start: int, size: int, matched: Array) -> None:
    """Write how many characters p has in common with each of so many strings from `start` on."""
    matched[:] = 0
    for bucket in range(_BUCKETS):
        in_query = counts[bucket, p]
        if in_query:
            others = counts[bucket, start : start + size]
            for i in range(size):
                matched[i] += min(others[i], in_query)
