"""Multisets under the Jaccard distance: the share of their union that only one of them holds."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

import numpy as np

from gdbscan.arrays import Floats, Rows, batches, first_equal, ranks
from gdbscan.data import Data
from gdbscan.domains.sets.overlaps import MARGIN, Product, paired_overlaps
from gdbscan.domains.sets.packed import Batch, Layers, Sets, Vocabulary, records
from gdbscan.growable import appended
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import SetView

V = TypeVar("V")

Reader = Callable[[Data, Vocabulary], Iterable[Batch]]
"""Checks the objects, and gives the ids of their elements."""


class SetSpace(Space):
    triangle = True
    is_pairwise = True
    suits_workers = False
    is_ratio = True
    diameter = 1.0
    _is_extended = False

    def __init__(self, read: Reader, data: Data) -> None:
        super().__init__(0)
        self._read, self.sets, self._tokens = read, Sets.concatenate([]), np.empty(0, np.intp)
        self._ids: Layers = []
        self._append(data)
        self.cost = 2e-9 + 2e-10 * len(self.sets.tokens) / max(self.n, 1)

    @property
    def n_tokens(self) -> int:
        return len(self._tokens)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        return self._jaccard(p, q, paired_overlaps(self.sets, p, q))

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self._is_extended and 4 * (len(rows) + len(others)) < self.n:
            return self.within_taken(rows, others, eps)  # a product of all would not repay
        self.calls.value += len(rows) * len(others)
        overlaps, sizes = self._product.overlaps(rows, others), self.sets.sizes
        # A similarity of t takes an overlap of t / (1 + t) times the sum of both sizes.
        t = max(0, 1 - eps - MARGIN)
        least = [(sizes[some] * t / (1 + t)).astype(overlaps.dtype) for some in (others, rows)]
        at = np.flatnonzero(overlaps >= np.maximum(np.add.outer(*least), t > 0))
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

    def extended(self, data: Data) -> "SetSpace":
        space = copy.copy(self)
        space._append(data)
        space._is_extended = True
        return space

    def twins(self, rows: Rows) -> Rows:
        parts = (self.sets.take(rows[batch]) for batch in batches(self.sets.lengths(rows)))
        packed = (records(np.column_stack([s.tokens, s.counts]), s.starts) for s in parts)
        return first_equal(itertools.chain.from_iterable(packed))

    @functools.cached_property
    def _product(self) -> Product:
        return Product(self.sets)

    def _jaccard(self, p: Rows, q: Rows, overlaps: Rows) -> Floats:
        union = self.sets.sizes[p] + self.sets.sizes[q] - overlaps
        return np.asarray((union - overlaps) / union)

    def _append(self, data: Data) -> None:
        """Add objects. Known elements keep their tokens; new ones follow, most frequent first."""
        vocabulary, first = Vocabulary(self._ids), self.n_tokens
        read = list(self._read(data, vocabulary))
        frequency = np.zeros(len(vocabulary) - first, np.intp)
        for batch in read:
            np.add.at(frequency, batch.ids[batch.ids >= first] - first, 1)
        self._tokens = appended(self._tokens, first + ranks(np.argsort(-frequency)))
        self._ids = vocabulary.layers()
        packed = Sets.concatenate(Sets.pack(batch, self._tokens) for batch in read)
        self.sets = self.sets.followed_by(packed)
        self.n += data.n
        vars(self).pop("_product", None)
