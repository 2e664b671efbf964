"""Multisets as arrays of numbers, and their space under the Jaccard distance.

That distance is 1 minus the size of two multisets' intersection, their *overlap*, over the size of
their union. `SetSpace` serves every metric that can turn its objects into multisets, such as
"jaccard" and "weisfeiler_lehman". The metric does that in a `Reader`.

A set is a multiset whose counts are all 1. Each element gets an *id* when it is first read, and
then a *token*, which numbers the ids from the most frequent on. An empty set holds one token that
no other set has, which puts it at 0 from other empty sets and at 1 from the rest.

Nothing here is compiled, so that small inputs need not wait for numba.
"""

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, Self, TypeVar, cast

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Array,
    Floats,
    Rows,
    batches,
    first_equal,
    offsets,
    pack,
    ranges,
    ranks,
    run_starts,
    runs_as_bytes,
    unpack,
)
from gdbscan.data import Data
from gdbscan.growable import appended
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import SetView
from gdbscan.runtime import rates
from gdbscan.runtime.run import current_run

EMPTY = 0
"""The id of what an empty set holds."""

Layers = list[dict[Hashable, int]]
"""A map from elements to ids, split into a few dicts from the largest to the smallest.

A space that is extended by new objects shares the large dicts with the original instead of
copying them.
"""

V = TypeVar("V")

MARGIN = 1e-9
"""Filters ask for this much less similarity than the radius does, so rounding loses no pair."""

# A scan spends these seconds on each pair, and on each entry of a row in `OverlapProduct`.
_TEST_A_PAIR = 2 * rates.OPERATION
_MULTIPLY_AN_ENTRY = 20 * rates.SIMD_LANE
_LAYER_RATIO = 4  # Each dict of `Layers` is more than this many times as large as the next.


class Vocabulary:
    """Gives equal ids to equal elements. The `known` ones keep theirs, and are left unchanged."""

    def __init__(self, known: Layers) -> None:
        self._known = known
        self._first_new = EMPTY + 1 + sum(map(len, known))
        # Looking up an element that it lacks gives that element the next id.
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
        """All ids, known and new. Only dicts of like size are merged, so an id is seldom copied."""
        layers = list(self._known)
        ids = dict(self.new_ids)
        while layers and len(layers[-1]) <= _LAYER_RATIO * len(ids):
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
        # A key packs an entry's row and its token, so that sorting the keys orders the entries.
        rows = np.arange(len(batch.lengths))
        keys_of_empty = pack(rows[batch.lengths == 0], tokens[EMPTY])
        keys = np.append(pack(np.repeat(rows, batch.lengths), tokens[batch.ids]), keys_of_empty)
        if batch.counts is None:
            keys.sort()
            firsts = run_starts(keys)
            counts = np.diff(firsts, append=len(keys)) if batch.repeats else np.ones_like(firsts)
            keys = keys[firsts]
        else:
            order = np.argsort(keys)
            counts = np.append(batch.counts, np.ones_like(keys_of_empty))[order]
            keys = keys[order]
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

    def sliced(self, rows: slice) -> "Multisets":
        """`take` for consecutive rows, whose entries need no copy."""
        starts = self.starts[rows.start : rows.stop + 1]
        at = slice(starts[0], starts[-1])
        return Multisets(starts - starts[0], self.tokens[at], self.counts[at], self.sizes[rows])

    def owners(self) -> Rows:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.sizes)), np.diff(self.starts))

    def prefix_entries(self, share: float) -> tuple[Rows, Rows]:
        """The entries of each set's prefix, and the size of the suffix at each of them.

        The suffix at an entry is its set without the rarer tokens. The prefix is the entries whose
        suffix is at least this share of the set. Rare tokens are stored last: with the share 0.75,
        the set {1, 4, 7, 9} has the prefix entries 7 and 9, with the suffix sizes 3 and 4.
        """
        lengths = np.diff(self.starts)
        totals = offsets(self.counts)
        suffix_sizes = totals[1:] - np.repeat(totals[self.starts[:-1]], lengths)
        least = np.ceil(self.sizes * (share - MARGIN)).astype(np.intp)
        entries = np.flatnonzero(suffix_sizes >= np.repeat(least, lengths))
        return entries, suffix_sizes[entries]


def paired_overlaps(sets: Multisets, p: Rows, q: Rows) -> Rows:
    """The size of the intersection of each `p[i]` and `q[i]`."""
    overlaps = np.empty(len(p), np.intp)
    for batch in batches(sets.lengths(p) + sets.lengths(q)):
        a, b = sets.take(p[batch]), sets.take(q[batch])
        # Both arrays are sorted by pair and token, so a binary search finds each shared token.
        wanted = pack(a.owners(), a.tokens)
        held = pack(b.owners(), b.tokens)
        at = np.searchsorted(held[:-1], wanted)
        shared = np.minimum(a.counts, b.counts[at]) * (held[at] == wanted)
        overlaps[batch] = np.diff(offsets(shared)[a.starts])
    return overlaps


class OverlapProduct:
    """The sizes of the intersections of many rows with many, as a matrix product.

    Each pair of a token and a count that occurs in some row is a *feature*. One factor says which
    features a row has. The other has a row's count of the feature's token, capped at the feature's
    count. Their product is thus the sum of the lesser counts. For example, {a: 2} has the feature
    (a, 2), for which {a: 5} has min(5, 2) = 2 in the other factor.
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


Reader = Callable[[Data, Vocabulary], Iterable[Batch]]
"""Checks the objects, and gives the ids of their elements."""


class SetSpace(Space):
    """The multisets that `read` makes of these objects, and later of new ones."""

    triangle = True  # The triangle inequality holds.
    is_pairwise = True  # A distance depends on its two objects alone.
    is_ratio = True  # A radius is widened by a rounding error, so that 1 - 0.8 includes 1/5.
    diameter = 1.0
    suits_workers = False  # Other processes would not measure any faster than threads do.
    _is_extended = False  # Whether `extended` has added objects after the first ones.

    def __init__(self, read: Reader, data: Data) -> None:
        super().__init__(0)
        self.sets = Multisets.concatenate([])
        self._read = read
        self._ids: Layers = []
        self._token_of_id = np.empty(0, np.intp)
        self._append(data)
        self.cost = _TEST_A_PAIR + _MULTIPLY_AN_ENTRY * len(self.sets.tokens) / max(self.n, 1)

    @property
    def n_tokens(self) -> int:
        return len(self._token_of_id)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        return self._jaccard(p, q, paired_overlaps(self.sets, p, q))

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """The pairs of one of `rows` and one of `others` that are within eps."""
        # Each extension must build `_product` anew over all rows. For a query of under a quarter of
        # them, `within_taken` builds one over just the rows of the query.
        if self._is_extended and 4 * (len(rows) + len(others)) < self.n:
            return self.within_taken(rows, others, eps)
        self.calls.value += len(rows) * len(others)
        overlaps = self._product.overlaps(rows, others)

        # overlap / (a + b - overlap) >= t for the sizes a and b means that the overlap is at least
        # (a + b) * t / (1 + t). The casts round that down, so no neighbour is lost.
        t = max(0, 1 - eps - MARGIN)
        for_others = (self.sets.sizes[others] * t / (1 + t)).astype(overlaps.dtype)
        for_rows = (self.sets.sizes[rows] * t / (1 + t)).astype(overlaps.dtype)
        needed = np.maximum(np.add.outer(for_others, for_rows), 1 if t > 0 else 0)
        at = np.flatnonzero(overlaps >= needed)

        p, q = rows[at % len(rows)], others[at // len(rows)]
        distance = self._jaccard(p, q, overlaps.ravel()[at].astype(np.intp))
        return Pairs(p, q, distance).where(distance <= eps)

    def view(self, kind: type[V]) -> V | None:
        if kind is SetView:
            return cast(V, SetView(self.sets.starts, self.sets.tokens, self.sets.counts))
        return super().view(kind)

    def keep(self, rows: Rows) -> None:
        """Narrow this copy of the space to these rows, and drop the cached product."""
        self.sets = self.sets.take(rows)
        vars(self).pop("_product", None)

    def extended(self, data: Data) -> Self:
        space = copy.copy(self)
        space._append(data)
        space._is_extended = True
        return space

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first one with the same multiset."""

        def as_bytes(batch: slice) -> Iterable[bytes]:
            sets = self.sets.take(rows[batch])
            return runs_as_bytes(np.column_stack([sets.tokens, sets.counts]), sets.starts)

        parts = map(as_bytes, batches(self.sets.lengths(rows)))
        return first_equal(itertools.chain.from_iterable(parts))

    @functools.cached_property
    def _product(self) -> OverlapProduct:
        return OverlapProduct(self.sets)

    def _jaccard(self, p: Rows, q: Rows, overlaps: Rows) -> Floats:
        union = self.sets.sizes[p] + self.sets.sizes[q] - overlaps
        return np.asarray((union - overlaps) / union)

    def _append(self, data: Data) -> None:
        """Add objects. Known elements keep their tokens; new ones follow, most frequent first."""
        vocabulary = Vocabulary(self._ids)
        read = list(self._read(data, vocabulary))
        self._ids = vocabulary.layers()

        first_new = self.n_tokens
        frequencies = np.zeros(len(vocabulary) - first_new, np.intp)
        run = current_run()
        for ids, counts in run.map(lambda batch: np.unique_counts(batch.ids), read):
            is_new = ids >= first_new
            frequencies[ids[is_new] - first_new] += counts[is_new]
        new_tokens = first_new + ranks(np.argsort(-frequencies))
        self._token_of_id = appended(self._token_of_id, new_tokens)

        added = run.map(lambda batch: Multisets.of(batch, self._token_of_id), read)
        self.sets = self.sets.followed_by(Multisets.concatenate(added))
        self.n += data.n
        vars(self).pop("_product", None)
