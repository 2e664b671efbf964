"""The space of multisets under the Jaccard distance: the share of their union that only one holds.

It serves every metric that can turn its objects into multisets, which it does through a `Reader`.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Self, TypeVar, cast

import numpy as np

from gdbscan.arrays import Floats, Rows, batches, first_equal, ranks
from gdbscan.data import Data
from gdbscan.domains.sets.multisets import (
    Batch,
    Layers,
    Multisets,
    OverlapProduct,
    Vocabulary,
    paired_overlaps,
    runs_as_bytes,
)
from gdbscan.growable import appended
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import SetView
from gdbscan.runtime import rates

V = TypeVar("V")

Reader = Callable[[Data, Vocabulary], Iterable[Batch]]
"""Checks the objects, and gives the ids of their elements."""

MARGIN = 1e-9
"""Filters ask for this much less similarity than the radius does, so rounding loses no pair."""

_TEST_A_PAIR = 2 * rates.OPERATION
_MULTIPLY_AN_ENTRY = 20 * rates.SIMD_LANE


class SetSpace(Space):
    """The multisets that `read` makes of these objects, and later of new ones."""

    triangle = True
    is_pairwise = True
    is_ratio = True
    diameter = 1.0
    suits_workers = False
    _is_extended = False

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
        if self._is_extended and 4 * (len(rows) + len(others)) < self.n:
            return self.within_taken(rows, others, eps)  # A product of all rows would not repay.
        self.calls.value += len(rows) * len(others)
        overlaps = self._product.overlaps(rows, others)

        # A similarity of t takes an overlap of t / (1 + t) times the sum of both sizes.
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
        self.sets = self.sets.take(rows)
        vars(self).pop("_product", None)

    def extended(self, data: Data) -> Self:
        space = copy.copy(self)
        space._append(data)
        space._is_extended = True
        return space

    def twins(self, rows: Rows) -> Rows:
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
        for batch in read:
            np.add.at(frequencies, batch.ids[batch.ids >= first_new] - first_new, 1)
        new_tokens = first_new + ranks(np.argsort(-frequencies))
        self._token_of_id = appended(self._token_of_id, new_tokens)

        added = Multisets.concatenate(Multisets.of(batch, self._token_of_id) for batch in read)
        self.sets = self.sets.followed_by(added)
        self.n += data.n
        vars(self).pop("_product", None)
