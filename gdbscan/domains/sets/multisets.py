"""Multisets as arrays of numbers, and the sizes of their intersections.

A set is a multiset whose counts are all 1. Each element gets an *id* when it is first read, and
then a *token*, which numbers the ids from the most frequent on. An empty set holds one token that
no other set has, which puts it at 0 from other empty sets and at 1 from the rest.

Nothing here is compiled, so that small inputs need not wait for numba.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, batches, offsets, pack, ranges, run_starts, unpack
from gdbscan.growable import appended

EMPTY = 0
"""The id of what an empty set holds."""

Layers = list[dict[Hashable, int]]
"""The ids so far, each in one of a few dicts, so that new objects copy no large one."""


class Vocabulary:
    """Gives equal ids to equal elements. The `known` ones keep theirs, and are left unchanged."""

    def __init__(self, known: Layers) -> None:
        self._known = known
        self._first_new = EMPTY + 1 + sum(map(len, known))
        self.new_ids: dict[Hashable, int] = defaultdict(itertools.count(self._first_new).__next__)

    def __len__(self) -> int:
        return self._first_new + len(self.new_ids)

    def number(self, elements: Iterable[Hashable]) -> Array:
        """The id of each of these elements."""
        if not self._known:
            return np.fromiter(map(self.new_ids.__getitem__, elements), np.int32)
        elements = list(elements)
        distinct = dict.fromkeys(elements)
        ids: dict[Hashable, int] = {}
        for layer in self._known:
            ids |= {element: layer[element] for element in distinct if element in layer}
        ids |= {element: self.new_ids[element] for element in distinct if element not in ids}
        return np.fromiter(map(ids.__getitem__, elements), np.int32)

    def layers(self) -> Layers:
        """The known ids with the new. Only layers of like size merge, so each id seldom moves."""
        layers = list(self._known)
        ids = dict(self.new_ids)
        while layers and len(layers[-1]) <= 4 * len(ids):
            ids = layers.pop() | ids
        return [*layers, ids] if ids else layers


class Batch(NamedTuple):
    """Some objects as they were read: `lengths[i]` of the `ids` for each, in no order."""

    lengths: Rows
    ids: Array
    counts: Array | None = None
    """A count above 0 for each id, which then occurs once in its object."""
    repeats: bool = False
    """Without `counts`: whether an id counts as often as it occurs."""


class Multisets(NamedTuple):
    """In CSR form: a row has the *entries* `starts[row] : starts[row + 1]`, by ascending token."""

    starts: Rows
    tokens: Array
    counts: Array
    sizes: Rows
    """The sum of each row's counts."""

    @classmethod
    def of(cls, batch: Batch, tokens: Rows) -> "Multisets":
        """The multisets of a batch. `tokens` has the token of each id."""
        rows = np.arange(len(batch.lengths))
        empty_rows = pack(rows[batch.lengths == 0], tokens[EMPTY])
        keys = np.append(pack(np.repeat(rows, batch.lengths), tokens[batch.ids]), empty_rows)
        if batch.counts is None:
            keys.sort()
            kept = run_starts(keys)
            counts = np.diff(kept, append=len(keys)) if batch.repeats else np.ones_like(kept)
        else:
            kept = np.argsort(keys)
            counts = np.append(batch.counts, np.ones_like(empty_rows))[kept]
        keys = keys[kept]
        starts = np.append(np.searchsorted(keys, pack(rows, np.zeros_like(rows))), len(keys))
        sizes = np.diff(offsets(counts)[starts])
        # The cast keeps the lower half of each key, which is its token.
        return cls(starts, keys.astype(np.int32), counts.astype(np.int32), sizes)

    @classmethod
    def concatenate(cls, parts: Iterable["Multisets"]) -> "Multisets":
        no_entries = np.empty(0, np.int32)
        no_rows = cls(np.zeros(1, np.intp), no_entries, no_entries, np.empty(0, np.intp))
        starts, tokens, counts, sizes = zip(no_rows, *parts, strict=True)
        lengths = np.concatenate(list(map(np.diff, starts)))
        return cls(offsets(lengths), *map(np.concatenate, (tokens, counts, sizes)))

    def followed_by(self, other: "Multisets") -> "Multisets":
        """These rows and then the other's, in amortized time for the other's alone."""
        if not len(self.sizes):
            return other
        moved = other._replace(starts=other.starts[1:] + self.starts[-1])
        return Multisets(*map(appended, self, moved))

    def lengths(self, rows: Rows) -> Rows:
        """How many distinct tokens each of these rows has."""
        return self.starts[rows + 1] - self.starts[rows]

    def take(self, rows: Rows) -> "Multisets":
        lengths = self.lengths(rows)
        at = ranges(self.starts[rows], lengths)
        return Multisets(offsets(lengths), self.tokens[at], self.counts[at], self.sizes[rows])

    def owners(self) -> Rows:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.sizes)), np.diff(self.starts))


def runs_as_bytes(values: Array, starts: Rows) -> Iterable[bytes]:
    """The bytes of each run of `values`, so that a dict can compare whole runs."""
    blob = values.tobytes()
    cuts = (starts * values.strides[0]).tolist()
    return map(blob.__getitem__, map(slice, cuts, cuts[1:]))


def paired_overlaps(sets: Multisets, p: Rows, q: Rows) -> Rows:
    """The size of the intersection of each `p[i]` and `q[i]`."""
    overlaps = np.empty(len(p), np.intp)
    for batch in batches(sets.lengths(p) + sets.lengths(q)):
        a, b = sets.take(p[batch]), sets.take(q[batch])
        wanted = pack(a.owners(), a.tokens)
        held = pack(b.owners(), b.tokens)
        at = np.searchsorted(held[:-1], wanted)
        shared = np.minimum(a.counts, b.counts[at]) * (held[at] == wanted)
        overlaps[batch] = np.diff(offsets(shared)[a.starts])
    return overlaps


class OverlapProduct:
    """The sizes of the intersections of many rows with many, as a matrix product.

    Each pair of a token and a count that occurs in some row is a *feature*. One factor says which
    features a row has. The other has a row's own count of the feature's token, up to the feature's
    count. Their product is thus the sum of the lesser counts.
    """

    def __init__(self, sets: Multisets) -> None:
        from scipy import sparse

        self._sets = sets
        self._dtype = np.min_scalar_type(sets.sizes.max(initial=0))
        if sets.counts.max(initial=1) == 1:  # Plain sets need no sort, which would delay Ctrl-C.
            tokens = np.arange(sets.tokens.max(initial=0) + 1)
            counts = np.ones_like(tokens)
            features = sets.tokens
        else:
            keys, features = np.unique_inverse(pack(sets.tokens.astype(np.intp), sets.counts))
            tokens, counts = unpack(keys)
        self._feature_tokens = tokens
        self._feature_counts = counts.astype(self._dtype)
        ones = np.ones(len(features), self._dtype)
        self._has = sparse.csr_array((ones, features, sets.starts), (len(sets.sizes), len(tokens)))

    def overlaps(self, rows: Rows, others: Rows) -> Array:
        """A matrix with a row for each of `others`, and a column for each of `rows`."""
        has = self._has[others]
        sets = self._sets.take(rows)
        owners = sets.owners()
        tokens, token_of_entry = np.unique_inverse(sets.tokens)
        first_feature = np.searchsorted(self._feature_tokens, tokens)
        n_features = np.searchsorted(self._feature_tokens, tokens, "right") - first_feature

        overlaps = np.zeros((len(others), len(rows)), self._dtype)
        # The second factor is dense, so it is made for some of the tokens at a time.
        for some in batches(n_features * len(rows), 16 * BLOCK):
            at = np.flatnonzero((some.start <= token_of_entry) & (token_of_entry < some.stop))
            counts = np.zeros((some.stop - some.start, len(rows)), self._dtype)
            counts[token_of_entry[at] - some.start, owners[at]] = sets.counts[at]
            features = ranges(first_feature[some], n_features[some])
            by_feature = np.repeat(counts, n_features[some], axis=0)
            lesser = np.minimum(by_feature, self._feature_counts[features, None])
            overlaps += has[:, features] @ lesser
        return overlaps
