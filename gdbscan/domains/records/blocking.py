"""Blocking for the metric "fellegi_sunter": which pairs of records are worth comparing at all.

A record's *tokens* are the hashes of its few rarest words. Each token, and each two of them, are a
*key*. A *block* is the records that have one key, and a record's *partners* are the records with
which it shares a block. Only partners are compared. The keys of the largest blocks are dropped,
until the number of partners grows only as the number of records does.

An *entry* is one integer with the hash of a key or a token in its high bits and a row in its low
bits. So one sort of the entries puts each block together.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import (
    Mask,
    Rows,
    cached_slices,
    low_half,
    offsets,
    pack,
    ranges,
    ranks,
    run_starts,
)
from gdbscan.domains.records.cells import TextColumn, mixed

_TOKENS = 6  # A record has at most so many.
_FIRST, _SECOND = np.triu_indices(_TOKENS)  # The two tokens of each key, which may be the same.
_IS_SINGLE = _FIRST == _SECOND
_ROW_BITS = 26  # So many low bits of an entry hold the row.
MOST_ROWS = 1 << _ROW_BITS
_ROW_MASK = MOST_ROWS - 1
_FILTER_BITS = 18  # So many of a hash's high bits index the quick filter of dropped keys.

# The keys of one token, and again those of two, may give a record so many partners on average:
# `_PARTNERS_OF_ONE_COLUMN` over the square of the number of columns, but `_FEWEST_PARTNERS` at
# least. A narrow table gets more, since its pairs are cheap and have few keys to share.
_FEWEST_PARTNERS = 4
_PARTNERS_OF_ONE_COLUMN = 100
_PARTNERS_IN_ANY_TABLE = 100_000  # All records together get so many more.
# A partner that shares `_MANY_KEYS` is likely a duplicate, and counts only as `_DISCOUNT` of one.
_MANY_KEYS = 4
_DISCOUNT = 0.1
_LARGEST_BLOCK = 1000  # A block of more records is always dropped.
_SAMPLED_RECORDS = 300  # The partners are counted for about so many.


class Keys(NamedTuple):
    """The keys of some records."""

    tokens: Rows
    """A row of `_TOKENS` for each record, rarest first, with 0 where it has too few."""
    is_kept: Mask
    """By record and key. Key k is made of the tokens `_FIRST[k]` and `_SECOND[k]`."""

    def share_one(self, p: Rows, q: Rows) -> Mask:
        """Whether each `p[i]` and `q[i]` share a key."""
        of_p, of_q = self.tokens[p].T, self.tokens[q].T
        is_shared = (of_p[:, None] == of_q[None]).any(axis=1)  # By token of p, and by pair.
        return np.asarray((is_shared[_FIRST] & is_shared[_SECOND] & self.is_kept[p].T).any(axis=0))

    def partners(self) -> Any:
        """A sparse matrix of how many keys each two records share. Hashes may add a few."""
        from scipy import sparse

        n = len(self.tokens)
        rows, starts = _blocks(_entries(self.tokens, self.is_kept))
        sizes = np.diff(starts, append=len(rows))
        has_pair = sizes > 1
        members = rows[np.repeat(has_pair, sizes)].astype(np.int32)
        indptr = offsets(sizes[has_pair]).astype(np.int32)
        ones = np.ones(len(members), np.int8)
        blocks = sparse.csr_array((ones, members, indptr), (len(indptr) - 1, n))
        return blocks.T.tocsr() @ blocks


class Blocking:
    """What is learnt from some rows of a table: how rare each token is, and which keys to drop.

    `keys` are those of these rows. A row with `has_copy` counts twice.
    """

    def __init__(self, columns: list[TextColumn], rows: Rows, has_copy: Mask) -> None:
        owners, tokens = _all_tokens(columns, rows)
        starts = run_starts(tokens)
        self._known, self._counts = tokens[starts], np.add.reduceat(1 + has_copy[owners], starts)
        rarest = self._rarest(len(rows), owners, tokens)
        exists = _existing_keys(rarest)
        partners = max(_FEWEST_PARTNERS, _PARTNERS_OF_ONE_COLUMN // max(len(columns), 2) ** 2)
        dropped = [
            _keys_to_drop(_entries(rarest, exists & kind), len(rows), partners)
            for kind in (_IS_SINGLE, ~_IS_SINGLE)
        ]
        self._dropped = np.sort(np.concatenate(dropped))
        self.keys = self._keys(rarest)

    def keys_of(self, columns: list[TextColumn], rows: Rows) -> Keys:
        """The keys of these rows of another table."""
        return self._keys(self._rarest(len(rows), *_all_tokens(columns, rows)))

    def _keys(self, tokens: Rows) -> Keys:
        """The keys that these tokens make, with the dropped ones marked as not kept."""
        # Few keys are dropped, so a table of their hashes' first bits rules out most at once.
        may_be_dropped = np.zeros(1 << _FILTER_BITS, bool)
        shift = 64 - _FILTER_BITS
        may_be_dropped[self._dropped >> shift] = True
        is_kept = _existing_keys(tokens)
        for part in cached_slices(*is_kept.shape):
            hashes = _hashes(tokens[part])
            is_dropped = may_be_dropped[hashes >> shift]
            suspects = hashes[is_dropped]
            nearest = self._dropped.take(self._dropped.searchsorted(suspects), mode="clip")
            is_dropped[is_dropped] = nearest == suspects
            is_kept[part] &= ~is_dropped
        return Keys(tokens, is_kept)

    def _rarest(self, n: int, rows: Rows, tokens: Rows) -> Rows:
        """`Keys.tokens` for n rows. `rows[i]` has `tokens[i]`, and the tokens are ascending."""
        starts = run_starts(tokens)
        distinct = tokens[starts]
        order = self._rarest_first(distinct)
        rarity_ranks = np.repeat(ranks(order), np.diff(starts, append=len(tokens)))
        by_row = np.sort(pack(rows, rarity_ranks))  # Row after row, each from its rarest token on.

        sizes = np.bincount(rows, minlength=n)
        exists = np.arange(_TOKENS) < sizes[:, None]
        first_few = (offsets(sizes)[:-1, None] + np.arange(_TOKENS))[exists]
        rarest = np.zeros((n, _TOKENS), np.intp)
        rarest[exists] = distinct[order][low_half(by_row[first_few])]
        return rarest

    def _rarest_first(self, tokens: Rows) -> Rows:
        """The order of these distinct tokens by their learnt counts."""
        counts = look_up(self._known, self._counts, tokens, default=0)
        # A word that occurs once is most often a misspelling, and comes last.
        counts = np.where(counts > 1, counts, 2 * MOST_ROWS)
        return low_half(np.sort(pack(counts, np.arange(len(counts)))))  # A quick stable argsort.


def look_up(keys: Rows, values: Rows, wanted: Rows, default: int) -> Rows:
    """`values[i]` where the wanted key is `keys[i]`, and else the default. The keys must ascend."""
    if not len(keys):
        return np.full(len(wanted), default)
    at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], default)


def _all_tokens(columns: list[TextColumn], rows: Rows) -> tuple[Rows, Rows]:
    """Each distinct pair of a position in `rows` and a token of that record, sorted by token.

    It does not matter in which column a token is, since cells get swapped.
    """
    each = (column.tokens(rows) for column in columns)
    entries = np.concatenate([(tokens << _ROW_BITS) | positions for positions, tokens in each])
    entries.sort()
    entries = entries[run_starts(entries)]
    return entries & _ROW_MASK, entries | _ROW_MASK  # With its low bits set, no token is 0.


def _existing_keys(tokens: Rows) -> Mask:
    """By record and key. Absent tokens come last, so a key exists if its second token does."""
    return np.asarray(tokens[:, _SECOND] != 0)


def _hashes(tokens: Rows) -> Rows:
    """The hash of each row's keys. Its low bits are 0, and left for a row."""
    spread = mixed(tokens) << _ROW_BITS
    return np.asarray(spread[:, _FIRST] + spread[:, _SECOND])


def _entries(tokens: Rows, is_wanted: Mask) -> Rows:
    """The sorted entries of the keys that `is_wanted` picks, by row and key."""
    rows = np.arange(len(tokens))[:, None]
    parts = cached_slices(*is_wanted.shape) or [slice(0)]
    entries = np.concatenate([(_hashes(tokens[at]) | rows[at])[is_wanted[at]] for at in parts])
    entries.sort()
    return entries


def _blocks(entries: Rows) -> tuple[Rows, Rows]:
    """The rows of these sorted entries, and where each block starts among them."""
    return entries & _ROW_MASK, run_starts(entries >> _ROW_BITS)


def _keys_to_drop(entries: Rows, n: int, partners: int) -> Rows:
    """The hashes of the largest blocks' keys, without which a record has about so many partners."""
    rows, starts = _blocks(entries)
    sizes = np.diff(starts, append=len(entries))
    step = n // _SAMPLED_RECORDS + 1
    # A pair is compared for as long as its smallest block is kept.
    smallest_block, shared_keys = _sampled_partners(rows, starts, sizes, n, step)
    weights = np.where(shared_keys < _MANY_KEYS, 1, _DISCOUNT)
    pairs_up_to_size = np.cumsum(np.bincount(smallest_block, weights, _LARGEST_BLOCK + 1))
    allowed = (partners * n + _PARTNERS_IN_ANY_TABLE) / step
    too_large = pairs_up_to_size.searchsorted(allowed, "right")
    return entries[starts[sizes >= too_large]] & ~_ROW_MASK


def _sampled_partners(
    rows: Rows, starts: Rows, sizes: Rows, n: int, step: int
) -> tuple[Rows, Rows]:
    """For each partner of every `step`-th record: two numbers about the blocks they share.

    These are the size of the smallest, and how many there are. Block b has the `sizes[b]` records
    from `rows[starts[b]]` on.
    """
    sampled = np.flatnonzero((np.arange(n) % step == 0)[rows])
    blocks = starts.searchsorted(sampled, "right") - 1
    is_small = sizes[blocks] <= _LARGEST_BLOCK
    sampled, blocks = sampled[is_small], blocks[is_small]
    block_sizes = sizes[blocks]

    # Number each pair of a sampled record and a partner, once for each block that they share.
    pairs = np.repeat(rows[sampled] // step * n, block_sizes)
    pairs += rows[ranges(starts[blocks], block_sizes)]
    # With the size of the block as its last digit, a pair's smallest block sorts first.
    base = _LARGEST_BLOCK + 1
    found = np.sort(pairs * base + np.repeat(block_sizes, block_sizes))
    firsts = run_starts(found // base)
    return found[firsts] % base, np.diff(firsts, append=len(found))
