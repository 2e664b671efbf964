"""Blocking: which pairs of records are worth comparing at all.

A record's tokens are its few rarest words. Each token, and each two of them, are a key. The keys of
the largest blocks are dropped, until the pairs that share a key grow only as the records do.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Mask, Rows, low_half, offsets, pack, ranges, run_starts
from gdbscan.domains.records.agreement import TextColumn, mixed

_TOKENS = 8
_FIRST, _SECOND = np.triu_indices(
    _TOKENS
)  # The tokens of each key. Those of a single are the same.
_IS_SINGLE = _FIRST == _SECOND
_ROW_BITS = 26  # One integer holds a hash above and a row below, so one sort makes the blocks.
MOST_ROWS = 1 << _ROW_BITS

# The mean number of others with which a record may share a key of one token, and a key of two.
_PARTNERS = {True: 10, False: 40}
_PARTNERS_IN_ANY_TABLE = 100_000
_LARGEST_BLOCK = 1000
_SAMPLED_RECORDS = 300


class Keys(NamedTuple):
    """The keys of some records."""

    tokens: Rows
    """By row, with 0 where a record has too few."""
    is_kept: Mask
    """By row and key."""

    def take(self, rows: Rows) -> "Keys":
        return Keys(self.tokens[rows], self.is_kept[rows])

    def share_one(self, p: Rows, q: Rows) -> Mask:
        """Whether each `p[i]` and `q[i]` share a key."""
        is_shared = (self.tokens[p][:, :, None] == self.tokens[q][:, None, :]).any(axis=2)
        return np.asarray((is_shared[:, _FIRST] & is_shared[:, _SECOND] & self.is_kept[p]).any(1))

    def incidence(self) -> Any:
        """A sparse matrix of the rows by the keys that two or more of them have."""
        from scipy import sparse

        n = len(self.tokens)
        entries = np.sort((_hashes(self.tokens) | np.arange(n)[:, None])[self.is_kept])
        sizes = np.diff(run_starts(entries >> _ROW_BITS), append=len(entries))
        rows = entries[np.repeat(sizes > 1, sizes)] & MOST_ROWS - 1
        starts = offsets(sizes[sizes > 1])
        return sparse.csc_array((np.ones(len(rows), np.int8), rows, starts), (n, len(starts) - 1))


class Blocking:
    """What is learnt from some rows of a table: how rare each token is, and which keys to drop."""

    def __init__(self, columns: list[TextColumn], n: int, learning: Rows) -> None:
        rows, tokens = _all_tokens(columns)
        is_learning = np.zeros(n, bool)
        is_learning[learning] = True
        self._known, self._counts = np.unique_counts(tokens[is_learning[rows]])
        rarest = self._rarest(n, rows, tokens)
        hashes, exists = _hashes(rarest[learning]), rarest[learning][:, _SECOND] != 0
        hashes |= np.arange(len(learning))[:, None]
        dropped = [
            _largest_blocks(hashes[exists & (is_single == _IS_SINGLE)], len(learning), partners)
            for is_single, partners in _PARTNERS.items()
        ]
        self._dropped = np.concatenate(dropped)
        self.keys = self._keys(rarest)

    def keys_of(self, columns: list[TextColumn], n: int) -> Keys:
        """The keys of new records."""
        return self._keys(self._rarest(n, *_all_tokens(columns)))

    def _keys(self, tokens: Rows) -> Keys:
        # Few keys are dropped, so a table of their hashes' first bits rules out most at once.
        hashes = _hashes(tokens)
        may_be_dropped = np.zeros(1 << 20, bool)
        may_be_dropped[self._dropped >> 44] = True
        is_dropped = may_be_dropped[hashes >> 44]
        is_dropped[is_dropped] = np.isin(hashes[is_dropped], self._dropped)
        return Keys(tokens, (tokens[:, _SECOND] != 0) & ~is_dropped)

    def _rarest(self, n: int, rows: Rows, tokens: Rows) -> Rows:
        """Each row's rarest tokens, from tokens in ascending order."""
        starts = run_starts(tokens)
        distinct = tokens[starts]
        at = self._known.searchsorted(distinct)
        counts = np.append(self._counts, 0)[at] * (np.append(self._known, 0)[at] == distinct)
        # A word that occurs once is most often a misspelling, and comes last.
        order = np.argsort(np.where(counts > 1, counts, MOST_ROWS), kind="stable")
        rank = np.repeat(np.argsort(order), np.diff(starts, append=len(tokens)))
        by_row = np.sort(pack(rows, rank))
        rows = by_row >> 32
        places = np.arange(len(rows)) - offsets(np.bincount(rows, minlength=n))[rows]
        is_rarest = places < _TOKENS
        rarest = np.zeros((n, _TOKENS), np.intp)
        rarest[rows[is_rarest], places[is_rarest]] = distinct[order][low_half(by_row[is_rarest])]
        return rarest


def _all_tokens(columns: list[TextColumn]) -> tuple[Rows, Rows]:
    """Rows and their tokens, by token. A word is one token in any column, as cells get swapped."""
    rows, tokens = map(np.concatenate, zip(*(column.tokens() for column in columns), strict=True))
    entries = np.sort(tokens << _ROW_BITS | rows)
    entries = entries[run_starts(entries)]
    return entries & MOST_ROWS - 1, entries >> _ROW_BITS << 1 | 1


def _hashes(tokens: Rows) -> Rows:
    """Of each row's keys, with room for a row in the low bits."""
    spread = mixed(tokens) << _ROW_BITS
    return np.asarray(spread[:, _FIRST] + spread[:, _SECOND])


def _largest_blocks(entries: Rows, n: int, partners: int) -> Rows:
    """The keys to drop so that a record shares the rest with about so many others."""
    entries = np.sort(entries)
    rows = entries & MOST_ROWS - 1
    starts = run_starts(entries >> _ROW_BITS)
    sizes = np.diff(starts, append=len(entries))
    # Duplicates share many keys. So for some records, find each partner's smallest block.
    step = n // _SAMPLED_RECORDS + 1
    asking = np.flatnonzero(rows % step == 0)
    blocks = starts.searchsorted(asking, "right") - 1
    is_small = sizes[blocks] <= _LARGEST_BLOCK
    asking, blocks = asking[is_small], blocks[is_small]
    pairs = np.repeat(rows[asking] // step * n, sizes[blocks])
    pairs += rows[ranges(starts[blocks], sizes[blocks])]
    found = np.sort(pairs * (_LARGEST_BLOCK + 1) + np.repeat(sizes[blocks], sizes[blocks]))
    smallest = np.sort(found[run_starts(found // (_LARGEST_BLOCK + 1))] % (_LARGEST_BLOCK + 1))
    budget = (partners * n + _PARTNERS_IN_ANY_TABLE) // step
    too_large = smallest[budget] if budget < len(smallest) else _LARGEST_BLOCK + 1
    return entries[starts[sizes >= too_large]] >> _ROW_BITS << _ROW_BITS
