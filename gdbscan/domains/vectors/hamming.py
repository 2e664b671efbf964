"""The Hamming distance on numbers: the bits in which hashes differ, or the columns of rows.

The metrics come first. `Hamming` is "hamming", `PackedBits` is "hamming_bits", and `Mismatches`
follows scikit-learn. They read the user's objects as a matrix of *values*, and choose a space.

The spaces `_Hashes` and `_Categories` pack each row into 64-bit *words*, and measure by XOR and a
count of bits. A *position* is what can differ: one bit of a hash, or one column of a row. Rows that
cannot be packed get the ordinary space `Vectors`. That measures *points*, which have a float for
each position. The packed spaces make their points only if an index asks for them.
"""

import contextlib
import copy
import functools
import math
import warnings
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from gdbscan import errors
from gdbscan.arrays import (
    Array,
    Floats,
    Rows,
    bits_for,
    boxed,
    cached_slices,
    first_equal_rows,
    packed_words,
)
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.norm import Gaps, Norm
from gdbscan.domains.vectors.rows import (
    categorical_columns,
    cell_names,
    check_width,
    read_rows,
    refuse,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sparse import densified
from gdbscan.domains.vectors.sums import MAX_EXACT_INTEGER
from gdbscan.growable import appended, with_capacity
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import HammingView
from gdbscan.runtime import rates

V = TypeVar("V")

_WORD_BITS = 64
_LONGEST_HASH = 1023  # In bits. A longer integer is beyond the range of float64.
_MANY_HASHES = 8  # This many hexadecimal hashes almost surely contain a letter.
_USE_BITS = errors.argument("metric", "hamming_bits")
# The value of each ASCII character as a hexadecimal digit, or 255 if it is none.
_NIBBLES = np.array(["0123456789abcdef".find(chr(code).lower()) for code in range(128)]).astype("B")


@dataclass(frozen=True)
class Hamming(Norm):
    """The fraction of the columns that differ, as in SciPy and scikit-learn.

    One column of integers holds hashes, and their distance is the number of bits that differ.
    """

    columns: int = 1
    """The number of columns, which is filled in once the rows are known."""
    power = 0.0  # The sum of two rows counts the columns that differ.
    is_ratio = True  # A radius is widened by a rounding error, so that `1 - 0.8` takes in 1/5.

    def read(self, data: Data) -> Any:
        values = _read_integers(data, takes_categories=True)
        if values.shape[1] != 1:
            return values
        if is_sparse(values):
            values = values.toarray().astype(data.values.dtype)
        if categorical_columns(data):
            # The bits of a label mean nothing. As two equal columns, labels are 0 or 1 apart.
            return np.hstack([values, values])
        if values.dtype.kind in "fO" and not _holds_hashes(values):
            _refuse_rounded(values, data)
        return values

    def dense_space(self, values: Array, data: Data) -> Space:
        if _holds_hashes(values) and type(self) is Hamming:
            return _Hashes(Bits.of(values), values, data)
        codes = _as_bytes(values) if values.shape[1] > 1 and len(values) else None
        if codes is None:
            return super().dense_space(values, data)
        return _Categories(replace(self, columns=values.shape[1]), values, data, codes)

    def fitted(self, values: Any) -> Norm:
        return Gaps(replace(self, columns=values.shape[1]), values)

    def embed_sparse(self, values: Any) -> Any:
        return values

    def finish(self, sums: Floats) -> Floats:
        return sums / self.columns


@dataclass(frozen=True)
class Mismatches(Hamming):
    """The fraction of the columns that differ, even if there is one column of integers."""

    def read(self, data: Data) -> Any:
        return read_rows(data, takes_categories=True)


@dataclass(frozen=True)
class PackedBits(Norm):
    """The number of bits that differ, in integers, rows of integers, bytes or hexadecimal text."""

    def read(self, data: Data) -> Any:
        objects = data.unwrapped().values
        if isinstance(objects, list) and data.n and isinstance(objects[0], str | bytes | bytearray):
            return _read_octets(data.unwrapped())
        values = densified(_read_integers(data, takes_categories=False))
        if values.dtype.kind == "f":
            _refuse_rounded(values, data)
            refuse(data, np.flatnonzero((values % 1).any(axis=1)), "is no integer. Convert it.")
            return values.astype(np.int64)
        return values

    def dense_space(self, values: Array, data: Data) -> Space:
        return _Hashes(Bits.of(values, self), values, data)

    def finish(self, sums: Floats) -> Floats:
        return sums


@dataclass(frozen=True)
class Bits(Norm):
    """The number of bits in which two hashes differ, such as SimHashes or perceptual ones.

    That is the squared distance of their bits as rows of 0 and 1.
    """

    has_coordinates = False  # The unpacked bits are not offered to plugins as points.

    width: int
    """How many bits a cell has. A negative one is in two's complement."""
    reader: Norm | None = None
    """The metric that reads new hashes, unless they are plain integers."""

    @classmethod
    def of(cls, values: Array, reader: Norm | None = None) -> "Bits":
        """The metric for these hashes, whose cells are as wide as their type.

        One column of unsigned or Python integers takes as many whole words as its largest needs.
        """
        kind = values.dtype.kind
        if kind == "b":
            return cls(1, reader)
        if kind == "i" or (kind == "u" and values.shape[1] > 1):
            return cls(8 * values.dtype.itemsize, reader)
        length = int(values.max(initial=1)).bit_length()
        return cls(-(-length // _WORD_BITS) * _WORD_BITS, reader)

    def read(self, data: Data) -> Any:
        return self.reader.read(data) if self.reader else _read_integers(data, False)

    def words(self, values: Array, data: Data) -> Array:
        """Each row's bits in machine words."""
        if values.dtype.kind == "f" or not set(map(type, _objects_in(values))) <= {int}:
            fractional = np.flatnonzero((values % 1 != 0).any(axis=1))
            refuse(data, fractional, "is no integer, as the clustered hashes are.")
            values = boxed(list(map(int, values.flat))).reshape(values.shape)
        least = -(2 ** (self.width - 1)) if self.width > 1 else 0
        most = 2**self.width - 1
        if int(values.min(initial=0)) < least or int(values.max(initial=0)) > most:
            cells = values.astype(object)
            refuse(
                data,
                np.flatnonzero(((cells < least) | (cells > most)).any(axis=1)),
                f"does not fit in the {self.width} bits of the other hashes. Cluster them "
                "together, as integers of 0 or more.",
            )
        if self.width == 1:
            return packed_words(values.astype(np.uint8), 1)
        size = self.width // 8
        if values.dtype == object or self.width > _WORD_BITS:
            parts = [(cell & most).to_bytes(size, "little") for cell in values.ravel().tolist()]
            octets = np.frombuffer(b"".join(parts), np.uint8)
        else:
            octets = values.astype(f"<u{size}", order="C").view(np.uint8)
        return packed_words(octets.reshape(len(values), values.shape[1] * size), 8)

    def embed(self, values: Array, data: Data) -> Floats:
        if self.width == 1:
            return values.astype(np.float64)
        octets = self.words(values, data).view(np.uint8)
        count = self.width * values.shape[1]
        return np.unpackbits(octets, axis=1, count=count, bitorder="little").astype(np.float64)

    def finish(self, sums: Floats) -> Floats:
        return sums


class _PackedRows(Vectors):
    """Rows that are measured by their `words`, in which a position has `bits` bits."""

    words: Array
    bits = 1

    def __init__(self, norm: Norm, values: Array, data: Data, words: Array) -> None:
        super().__init__(norm, values[:0], data)  # No row is embedded yet.
        del self.points  # This uncovers the property below, which embeds the rows on demand.
        self.values = values
        self.words = words
        operations_per_word = 1 if self.bits == 1 else 3  # See `_mismatches`.
        self.cost = (1 + words.shape[1] * operations_per_word) * rates.OPERATION
        # The distance of two rows that differ in 0, 1, ..., d positions.
        self._distances = norm.finish(np.arange(self.d + 1.0))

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
        if "points" in vars(self):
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
            tops = np.uint64(sum(1 << top for top in range(self.bits - 1, _WORD_BITS, self.bits)))
            # `tops` has each position's highest bit. The addition carries into it if a lower bit
            # is set, so one bit remains for each position that is not 0. With 2 bits, the
            # positions 00 01 10 11 become 00 10 10 10.
            carried = (gaps & ~tops) + ~tops
            gaps = (carried | gaps) & tops
        return np.asarray(np.bitwise_count(gaps))


class _Hashes(_PackedRows):
    """Hashes, in which each bit is a position."""

    norm: Bits

    def __init__(self, norm: Bits, values: Array, data: Data) -> None:
        super().__init__(norm, values, data, norm.words(values, data))

    @property
    def _coding(self) -> Hashable:
        return self.norm.width

    def _packed(self, values: Array, data: Data) -> Array:
        return self.norm.words(values, data)


class _Categories(_PackedRows):
    """Rows of small integers. Each is stored as its excess over the least of them."""

    def __init__(self, norm: Hamming, values: Array, data: Data, codes: Array) -> None:
        self._least = int(codes.min())
        self._largest = int(codes.max())
        self.bits = bits_for(self._largest - self._least)
        super().__init__(norm, values, data, self._words_of(codes))

    def radius(self, eps: Any) -> float:
        """The radius to search with. It objects to one that seems to count columns or bits."""
        radius = super().radius(eps)
        if type(self.norm) is not Hamming:  # scikit-learn takes any radius.
            return radius
        subject = f"On {self.d} columns, 'hamming' is the fraction of the columns that differ"
        if 2 <= radius < math.inf:
            raise ValueError(
                f"{subject}, so a radius of {eps:g} takes in every row. For {eps:g} columns, pass "
                f"{eps:g} / {self.d}. To count the bits of packed bytes, pass " + _USE_BITS + "."
            )
        # A radius that is a whole number of bits, but not of bytes, suggests packed bits.
        counts_bits = (eps * self.d) % 1 and not (eps * self.d * 8) % 1
        if self.values.dtype == np.uint8 and self._largest > 127 and eps < 1 and counts_bits:
            remedy = "If they are packed bits, pass " + _USE_BITS + " and a number of bits."
            warnings.warn(f"{subject}. " + remedy, stacklevel=2)
        return radius

    @property
    def _coding(self) -> Hashable:
        return self._least, self.bits

    def _packed(self, values: Array, data: Data) -> Array | None:
        codes = _as_bytes(values)
        if codes is None or int(codes.min()) < self._least:
            return None
        return self._words_of(codes) if int(codes.max()) - self._least < 2**self.bits else None

    def _words_of(self, codes: Array) -> Array:
        codes = codes.view(np.uint8)
        return packed_words(
            codes - np.uint8(self._least % 256) if self._least else codes, self.bits
        )


def _as_bytes(values: Array) -> Array | None:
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


def _read_integers(data: Data, takes_categories: bool) -> Any:
    """`read_rows`, with a shortcut for a list of Python's integers, for which it can be slow."""
    objects = data.unwrapped().values
    is_list = isinstance(objects, list) and data.n and type(objects[0]) is int
    if is_list and not data.is_categorical and set(map(type, objects)) == {int}:
        for dtype in np.int64, np.uint64:
            with contextlib.suppress(OverflowError):
                return np.fromiter(objects, dtype, data.n)[:, None]
        if max(map(int.bit_length, objects)) <= _LONGEST_HASH:
            return boxed(objects)[:, None]
    return read_rows(data, takes_categories)


def _read_octets(data: Data) -> Array:
    """Bytes or hexadecimal text of one length, as a row of uint8 for each."""
    objects = data.objects
    is_text = isinstance(objects[0], str)
    kinds: set[Any] = {str} if is_text else {bytes, bytearray}
    size = len(objects[0])
    if not (set(map(type, objects)) <= kinds and set(map(len, objects)) == {size}):
        unlike = [
            not any(isinstance(item, kind) for kind in kinds) or len(item) != size
            for item in objects
        ]
        refuse(
            data,
            np.flatnonzero(unlike),
            f"is not {size} {'digits' if is_text else 'bytes'} long, like the first hash. Pad all "
            "to one length. NumPy's dtype S drops zeros at the end, so view it as uint8.",
        )
    if not size:
        raise ValueError("The hashes are empty. Give each at least one byte.")
    if not is_text:
        return np.frombuffer(b"".join(objects), np.uint8).reshape(data.n, size)
    digits = np.frombuffer("".join(objects).encode("ascii", "replace"), np.uint8)
    nibbles = _NIBBLES[digits].reshape(data.n, size)
    if nibbles.max() > 15:
        bad = np.flatnonzero((nibbles > 15).any(axis=1))
        refuse(data, bad, "is not hexadecimal. Use 'hamming' to compare characters.")
    if data.n >= _MANY_HASHES and 1 < nibbles.max() < 10:
        raise ValueError(
            "The hashes are text with no letter, so they may be decimal or hexadecimal. "
            + errors.wording(
                "Convert them with int(text) or int(text, 16)",
                "Pass --as hashes if they are decimal",
            )
            + "."
        )
    if size % 2:
        nibbles = np.hstack([np.zeros((data.n, 1), np.uint8), nibbles])
    return np.asarray(nibbles[:, ::2] << 4 | nibbles[:, 1::2])


def _refuse_rounded(values: Array, data: Data) -> None:
    """Raise an error if a hash is so large that, as a float, it may have lost bits."""
    long = np.flatnonzero((abs(values.astype(np.float64)) > MAX_EXACT_INTEGER).any(axis=1))
    refuse(
        data, long, "is among floats, which lose the last bits of a hash. Read them as integers."
    )


def _objects_in(values: Array) -> list[Any]:
    """The cells of an array of Python objects. Any other array has none."""
    return values.ravel().tolist() if values.dtype == object else []


def _holds_hashes(values: Array) -> bool:
    """Whether these rows are one column of integers."""
    if values.shape[1] != 1 or not len(values):
        return False
    return values.dtype.kind in "iuO" and set(map(type, _objects_in(values))) <= {int}
