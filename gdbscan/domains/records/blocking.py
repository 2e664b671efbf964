"""Blocking: which pairs of records are worth comparing at all.

A record's tokens are its few rarest words. Each token, and each two of them, are a key. The keys of
the largest blocks are dropped, until the pairs that share a key grow only as the records do.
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
from gdbscan.domains.records.agreement import TextColumn, mixed

_TOKENS = 6
_FIRST, _SECOND = np.triu_indices(_TOKENS)  # The two tokens of each key, which may be the same.
_IS_SINGLE = _FIRST == _SECOND
_ROW_BITS = 26  # One integer holds a hash above and a row below, so one sort makes the blocks.
MOST_ROWS = 1 << _ROW_BITS

# The mean number of others with which a record may share a key of one token, and again one of two.
# A narrow table gets more, since its pairs are cheap and have few keys to share.
_FEWEST_PARTNERS = 4
_PARTNERS_OF_ONE_COLUMN = 100
_PARTNERS_IN_ANY_TABLE = 100_000
# A partner that shares so many keys is likely a duplicate, and counts for little.
_MANY_KEYS = 4
_DISCOUNT = 0.1
_LARGEST_BLOCK = 1000
_SAMPLED_RECORDS = 300


class Keys(NamedTuple):
    """The keys of some records."""

    tokens: Rows
    """By row, with 0 where a record has too few."""
    is_kept: Mask
    """By row and key."""

    def share_one(self, p: Rows, q: Rows) -> Mask:
        """Whether each `p[i]` and `q[i]` share a key."""
        own, other = self.tokens[p].T, self.tokens[q].T
        is_shared = (own[:, None] == other[None]).any(axis=1)
        return np.asarray((is_shared[_FIRST] & is_shared[_SECOND] & self.is_kept[p].T).any(axis=0))

    def partners(self) -> Any:
        """A sparse matrix of how many keys each two records share. Hashes may add a few."""
        from scipy import sparse

        n = len(self.tokens)
        rows, starts = _blocks(_entries(self.tokens, self.is_kept))
        sizes = np.diff(starts, append=len(rows))
        rows, sizes = rows[np.repeat(sizes > 1, sizes)].astype(np.int32), sizes[sizes > 1]
        ones, starts = np.ones(len(rows), np.int8), offsets(sizes).astype(np.int32)
        blocks = sparse.csr_array((ones, rows, starts), (len(sizes), n))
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
        exists = rarest[:, _SECOND] != 0
        most = max(_FEWEST_PARTNERS, _PARTNERS_OF_ONE_COLUMN // max(len(columns), 2) ** 2)
        dropped = [
            _largest_blocks(_entries(rarest, exists & is_of_size), len(rows), most)
            for is_of_size in (_IS_SINGLE, ~_IS_SINGLE)
        ]
        self._dropped = np.sort(np.concatenate(dropped))
        self.keys = self._keys(rarest)

    def keys_of(self, columns: list[TextColumn], rows: Rows) -> Keys:
        """The keys of these rows of another table."""
        return self._keys(self._rarest(len(rows), *_all_tokens(columns, rows)))

    def _keys(self, tokens: Rows) -> Keys:
        # Few keys are dropped, so a table of their hashes' first bits rules out most at once.
        may_be_dropped = np.zeros(1 << 18, bool)
        may_be_dropped[self._dropped >> 46] = True
        is_kept = tokens[:, _SECOND] != 0
        for part in cached_slices(*is_kept.shape):
            hashes = _hashes(tokens[part])
            is_dropped = may_be_dropped[hashes >> 46]
            is_dropped[is_dropped] = found_in(self._dropped, hashes[is_dropped]) >= 0
            is_kept[part] &= ~is_dropped
        return Keys(tokens, is_kept)

    def _rarest(self, n: int, rows: Rows, tokens: Rows) -> Rows:
        """Each row's rarest tokens, from tokens in ascending order."""
        starts = run_starts(tokens)
        counts = np.append(self._counts, 0)[found_in(self._known, tokens[starts])]
        # A word that occurs once is most often a misspelling, and comes last.
        order = low_half(
            np.sort(pack(np.where(counts > 1, counts, 2 * MOST_ROWS), np.arange(len(counts))))
        )
        by_row = np.sort(pack(rows, np.repeat(ranks(order), np.diff(starts, append=len(tokens)))))
        sizes = np.bincount(rows, minlength=n)
        exists = np.arange(_TOKENS) < sizes[:, None]
        at = (offsets(sizes)[:-1, None] + np.arange(_TOKENS))[exists]
        rarest = np.zeros((n, _TOKENS), np.intp)
        rarest[exists] = tokens[starts[order]][low_half(by_row[at])]
        return rarest


def found_in(ascending: Rows, values: Rows) -> Rows:
    """The position of each value among these, or -1."""
    if not len(ascending):
        return np.full(len(values), -1)
    at = np.minimum(ascending.searchsorted(values), len(ascending) - 1)
    return np.where(ascending[at] == values, at, -1)


def _all_tokens(columns: list[TextColumn], rows: Rows) -> tuple[Rows, Rows]:
    """Positions and their tokens, by token. Columns do not matter, since cells get swapped."""
    each = (column.tokens(rows) for column in columns)
    entries = np.concatenate([tokens << _ROW_BITS | positions for positions, tokens in each])
    entries.sort()
    entries = entries[run_starts(entries)]
    return entries & MOST_ROWS - 1, entries | MOST_ROWS - 1


def _hashes(tokens: Rows) -> Rows:
    """Of each row's keys, with room for a row in the low bits."""
    spread = mixed(tokens) << _ROW_BITS
    return np.asarray(spread[:, _FIRST] + spread[:, _SECOND])


def _entries(tokens: Rows, is_wanted: Mask) -> Rows:
    """These keys with their rows, in ascending order."""
    rows = np.arange(len(tokens))[:, None]
    parts = cached_slices(*is_wanted.shape) or [slice(0)]
    entries = np.concatenate([(_hashes(tokens[at]) | rows[at])[is_wanted[at]] for at in parts])
    entries.sort()
    return entries


def _blocks(entries: Rows) -> tuple[Rows, Rows]:
    """The rows of the entries, and where each key's start."""
    return entries & MOST_ROWS - 1, run_starts(entries >> _ROW_BITS)


def _largest_blocks(entries: Rows, n: int, partners: int) -> Rows:
    """The keys to drop so that a record shares the rest with about so many others."""
    rows, starts = _blocks(entries)
    sizes = np.diff(starts, append=len(entries))
    # Duplicates share many keys. So for some records, find each partner's smallest block.
    step = n // _SAMPLED_RECORDS + 1
    asking = np.flatnonzero((np.arange(n) % step == 0)[rows])
    blocks = starts.searchsorted(asking, "right") - 1
    is_small = sizes[blocks] <= _LARGEST_BLOCK
    asking, blocks = asking[is_small], blocks[is_small]
    pairs = np.repeat(rows[asking] // step * n, sizes[blocks])
    pairs += rows[ranges(starts[blocks], sizes[blocks])]
    found = np.sort(pairs * (_LARGEST_BLOCK + 1) + np.repeat(sizes[blocks], sizes[blocks]))
    firsts = run_starts(found // (_LARGEST_BLOCK + 1))
    weights = np.where(np.diff(firsts, append=len(found)) < _MANY_KEYS, 1, _DISCOUNT)
    spent = np.cumsum(
        np.bincount(found[firsts] % (_LARGEST_BLOCK + 1), weights, _LARGEST_BLOCK + 1)
    )
    too_large = spent.searchsorted((partners * n + _PARTNERS_IN_ANY_TABLE) / step, "right")
    return entries[starts[sizes >= too_large]] >> _ROW_BITS << _ROW_BITS
