"""Spaces for the Hamming distance that pack each row into 64-bit *words*.

They measure by XOR and a count of bits. A *position* is what can differ: one bit of a hash, or one
column of a row. The *sum* of two rows is the number of positions that do.

The *values* are the user's numbers. The *points*, which have a float for each position and which
`Vectors` would measure, are made only if an index asks for them. `hamming.py` has the metrics.
"""

import copy
import functools
from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, TypeVar, cast

import numpy as np

from gdbscan.arrays import (
    Array,
    Floats,
    Rows,
    bits_for,
    cached_slices,
    first_equal_rows,
    packed_words,
)
from gdbscan.data import Data
from gdbscan.domains.vectors.norm import Norm
from gdbscan.domains.vectors.rows import cell_names, check_width
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sparse import densified
from gdbscan.growable import appended, with_capacity
from gdbscan.pairs import Pairs
from gdbscan.protocols.views import HammingView
from gdbscan.runtime import rates

V = TypeVar("V")

WORD_BITS = 64


class PackedRows(Vectors):
    """Rows that are measured by their `words`. A row has `d` positions of `bits` bits each."""

    words: Array
    bits = 1

    def __init__(self, norm: Norm, values: Array, data: Data, words: Array, d: int) -> None:
        self.d = d
        super().__init__(norm, values, data)
        self.words = words
        operations_per_word = 1 if self.bits == 1 else 3  # See `_mismatches`.
        self.cost = (1 + words.shape[1] * operations_per_word) * rates.OPERATION
        # The distance of two rows that differ in 0, 1, ..., d positions.
        self._distances = norm.finish(np.arange(self.d + 1.0))

    def _hold(self, values: Any, data: Data) -> None:
        """The base's constructor calls this. Here it leaves the `points` to the property below."""
        self.values = values

    @functools.cached_property
    def points(self) -> Floats:  # type: ignore[override]
        return np.require(self.norm.embed(self.values, Data([])), np.float64, ["C", "A", "W"])

    def sums(self, p: Rows, q: Rows) -> Floats:
        sums = np.empty(len(p))
        for part in cached_slices(len(p), self.words.shape[1]):
            gaps = self.words.take(p[part], axis=0) ^ self.words.take(q[part], axis=0)
            sums[part] = self._mismatches(gaps).sum(axis=1)
        return sums

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        self.calls.value += len(rows) * len(others)
        left, right = self.words[rows].T, np.ascontiguousarray(self.words[others].T)
        counts = np.zeros((len(rows), len(others)), np.min_scalar_type(self.d))
        for part in cached_slices(len(rows), len(others)):
            for own, theirs in zip(left, right, strict=True):
                counts[part] += self._mismatches(own[part, None] ^ theirs)
        most_mismatches = int(self._distances.searchsorted(eps, "right")) - 1
        found = np.flatnonzero(counts <= most_mismatches)
        i, j = np.divmod(found, len(others))
        return Pairs(rows[i], others[j], self._distances[counts.ravel()[found]])

    def view(self, kind: type[V]) -> V | None:
        """Offer the packed words to an index that asks for a `HammingView`."""
        if kind is HammingView:
            return cast(V, HammingView(self.words, self.bits, self._distances, True, self._coding))
        return super().view(kind)

    def keep(self, rows: Rows) -> None:
        """Narrow this copy to these rows, and forget what was cached about the others."""
        self.values = self.values[rows]
        self.words = self.words[rows]
        self.probe = None
        vars(self).pop("points", None)

    def extended(self, data: Data) -> Any:
        """A copy of this space with the new objects as rows n and up."""
        if not data.n:
            return copy.copy(self)
        values = self.norm.read(data)
        check_width(values, self.values)
        values = densified(self.norm.arranged(values, cell_names(data), self.names))
        words = self._packed(values, data)
        if words is None:  # The new rows cannot be packed like the old, so all are unpacked.
            plain = Vectors(self.norm.fitted(self.values), self.values, Data(range(self.n)))
            plain.names, plain.calls = self.names, self.calls
            return plain.extended(data)
        # The old rows move once into buffers with spare room, so `predict` does not copy them.
        self.values, self.words = with_capacity(self.values), with_capacity(self.words)
        space = copy.copy(self)
        space.n += data.n
        space.values = self._stacked(self.values, values)
        space.words = appended(self.words, words)
        space.probe = None
        if "points" in vars(self):  # They have been made already.
            space.points = appended(self.points, self.norm.embed(values, data))
        return space

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the index among them of the first one that equals it."""
        return first_equal_rows(self.words.take(rows, axis=0))

    @property
    @abstractmethod
    def _coding(self) -> Hashable:
        """All that the words depend on, apart from the values."""

    @abstractmethod
    def _packed(self, values: Array, data: Data) -> Array | None:
        """The words of new rows, or None if the coding cannot hold them."""

    def _mismatches(self, gaps: Array) -> Array:
        """How many positions of each word are not 0."""
        if self.bits > 1:
            tops = np.uint64(sum(1 << top for top in range(self.bits - 1, WORD_BITS, self.bits)))
            # `tops` has each position's highest bit. The addition carries into it if a lower bit
            # is set, so one bit remains for each position that is not 0. With 2 bits, the
            # positions 00 01 10 11 become 00 10 10 10.
            carried = (gaps & ~tops) + ~tops
            gaps = (carried | gaps) & tops
        return np.asarray(np.bitwise_count(gaps))


class Categories(PackedRows):
    """Rows of small integers. Each is stored as its excess over the least of them."""

    def __init__(self, norm: Norm, values: Array, data: Data, codes: Array) -> None:
        self._least = int(codes.min())
        self.largest = int(codes.max())
        self.bits = bits_for(self.largest - self._least)
        super().__init__(norm, values, data, self._words_of(codes), d=values.shape[1])

    @property
    def _coding(self) -> Hashable:
        return self._least, self.bits

    def _packed(self, values: Array, data: Data) -> Array | None:
        codes = as_bytes(values)
        if codes is None or int(codes.min()) < self._least:
            return None
        return self._words_of(codes) if int(codes.max()) - self._least < 2**self.bits else None

    def _words_of(self, codes: Array) -> Array:
        codes = codes.view(np.uint8)
        if self._least:
            codes = codes - np.uint8(self._least % 256)
        return packed_words(codes, self.bits)


def as_bytes(values: Array) -> Array | None:
    """The same numbers as uint8 or int8, or None if neither holds them."""
    if values.dtype.itemsize == 1:
        return values.view(np.uint8) if values.dtype == bool else values
    if values.dtype == object:
        return None
    for dtype in np.uint8, np.int8:
        codes = np.empty(values.shape, dtype)
        for part in cached_slices(*values.shape):
            with np.errstate(invalid="ignore"):
                codes[part] = values[part]
            if (codes[part] != values[part]).any():
                break
        else:
            return codes
    return None
