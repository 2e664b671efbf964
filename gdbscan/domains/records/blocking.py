"""Blocking for the metric "fellegi_sunter": which pairs of records are worth comparing at all.

A record's *tokens* are the hashes of its few rarest words. Each token, and each two of them, are a
*key*. A *block* is the records that have one key, and a record's *partners* are the records with
which it shares a block. Only partners are compared. The keys of the largest blocks are dropped,
until the number of partners grows only as the number of records does.

Tokens, keys and *entries* are integers with a hash in the high bits. The low `_ROW_BITS` are all 1
in a token, so that 0 can mean none. They are 0 in a key, and an entry is a key with a row there. So
one sort of the entries puts each block together.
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
_SIZE_BITS = _LARGEST_BLOCK.bit_length()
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

    `keys` are those of these rows. `has_copy` marks those that the table repeats: they count twice.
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
        # Hashes are signed, and the negative ones index the table from its end.
        first_bits_dropped = np.zeros(1 << _FILTER_BITS, bool)
        shift = 64 - _FILTER_BITS
        first_bits_dropped[self._dropped >> shift] = True
        is_kept = _existing_keys(tokens)
        for part in cached_slices(*is_kept.shape):
            hashes = _hashes(tokens[part])
            is_suspect = first_bits_dropped[hashes >> shift]
            suspects = hashes[is_suspect]
            nearest = self._dropped.take(self._dropped.searchsorted(suspects), mode="clip")
            is_kept[part][is_suspect] &= nearest != suspects
        return Keys(tokens, is_kept)

    def _rarest(self, n: int, rows: Rows, tokens: Rows) -> Rows:
        """`Keys.tokens` for n rows. `rows[i]` has `tokens[i]`, and the tokens are ascending."""
        # Each token is replaced by its rank, which is 0 for the rarest.
        starts = run_starts(tokens)
        distinct = tokens[starts]
        order = self._rarest_first(distinct)
        token_of_rank = distinct[order]
        token_ranks = np.repeat(ranks(order), np.diff(starts, append=len(tokens)))

        # One sort gives each row a run of rising ranks, of which it takes the first few.
        runs = np.sort(pack(rows, token_ranks))
        sizes = np.bincount(rows, minlength=n)
        run_heads = offsets(sizes)[:-1, None] + np.arange(_TOKENS)
        exists = np.arange(_TOKENS) < sizes[:, None]
        taken_ranks = low_half(runs[run_heads[exists]])
        rarest = np.zeros((n, _TOKENS), np.intp)
        rarest[exists] = token_of_rank[taken_ranks]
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
    return entries & _ROW_MASK, entries | _ROW_MASK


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
    allowed_in_sample = (partners * n + _PARTNERS_IN_ANY_TABLE) / step
    least_dropped_size = pairs_up_to_size.searchsorted(allowed_in_sample, "right")
    return entries[starts[sizes >= least_dropped_size]] & ~_ROW_MASK


def _sampled_partners(
    rows: Rows, starts: Rows, sizes: Rows, n: int, step: int
) -> tuple[Rows, Rows]:
    """For each partner of every `step`-th record: two numbers about the blocks they share.

    These are the size of the smallest, and how many there are. So a partner in blocks of 7 and 3
    records gives 3 and 2. A record counts among its own partners.

    Block b has the `sizes[b]` records from `rows[starts[b]]` on.
    """
    is_sampled = np.arange(n) % step == 0
    entries = np.flatnonzero(is_sampled[rows])
    blocks = starts.searchsorted(entries, "right") - 1
    is_small = sizes[blocks] <= _LARGEST_BLOCK
    entries, blocks = entries[is_small], blocks[is_small]
    block_sizes = sizes[blocks]

    # Each pair of a sampled record and a partner is listed once for each block that they share.
    place_in_sample = np.repeat(rows[entries] // step, block_sizes)
    pairs = (place_in_sample << _ROW_BITS) | rows[ranges(starts[blocks], block_sizes)]
    # With the size of the block in the lowest bits, a pair's smallest block sorts first.
    found = np.sort((pairs << _SIZE_BITS) | np.repeat(block_sizes, block_sizes))
    firsts = run_starts(found >> _SIZE_BITS)
    smallest_block = found[firsts] & ((1 << _SIZE_BITS) - 1)
    return smallest_block, np.diff(firsts, append=len(found))
