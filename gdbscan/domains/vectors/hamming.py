"""The Hamming distance on numbers: the bits in which hashes differ, or the columns of rows.

Users name three metrics: `Hamming` is "hamming", `PackedBits` is "hamming_bits", and `Mismatches`
follows scikit-learn. `read` turns the objects into a matrix of *values*, whose entries are *cells*.
`dense_space` then chooses a space. Hashes and small integers get one of `packed_rows.py`, which
holds each row in 64-bit *words*, and other rows get the ordinary `Vectors`. A space of hashes
measures with `_FittedBits`, which knows their width.

The *sum* of two rows counts what differs, and `finish` makes it the distance.
"""

import contextlib
import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, Floats, boxed, packed_words
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.norm import Gaps, Norm
from gdbscan.domains.vectors.packed_rows import WORD_BITS, Categories, PackedRows, as_bytes
from gdbscan.domains.vectors.rows import categorical_columns, read_rows, refuse
from gdbscan.domains.vectors.sparse import densified
from gdbscan.domains.vectors.sums import MAX_EXACT_INTEGER
from gdbscan.protocols.spaces import Space

_LONGEST_HASH = 1023  # In bits. A longer integer is beyond the range of float64.
_MANY_HASHES = 8  # This many hexadecimal hashes almost surely contain a letter.
_USE_BITS = errors.argument("metric", "hamming_bits")
# The value of each ASCII character as a hexadecimal digit, or 255 if it is none.
_NIBBLES = np.array(["0123456789abcdef".find(chr(code).lower()) for code in range(128)]).astype("B")


@dataclass(frozen=True)
class Mismatches(Norm):
    """The fraction of the columns that differ, as in SciPy and scikit-learn."""

    columns: int = 1
    """The number of columns, which is filled in once the rows are known."""
    power = 0.0  # The sum of two rows counts the columns that differ.
    is_ratio = True  # A radius is widened by a rounding error, so that `1 - 0.8` takes in 1/5.

    def read(self, data: Data) -> Any:
        return read_rows(data, takes_categories=True)

    def dense_space(self, values: Array, data: Data) -> Space:
        return self._packed_if_small(Categories, values, data)

    def fitted(self, values: Any) -> Norm:
        return Gaps(replace(self, columns=values.shape[1]), values)

    def embed_sparse(self, values: Any) -> Any:
        return values

    def finish(self, sums: Floats) -> Floats:
        return sums / self.columns

    def _packed_if_small(self, kind: type[Categories], values: Array, data: Data) -> Space:
        """A space of this kind if the values fit in bytes, and otherwise the ordinary one."""
        codes = as_bytes(values) if values.shape[1] > 1 and len(values) else None
        if codes is None:
            return super().dense_space(values, data)
        return kind(replace(self, columns=values.shape[1]), values, data, codes)


@dataclass(frozen=True)
class Hamming(Mismatches):
    """Like `Mismatches`, but one column of integers holds hashes, which differ by their bits.

    - Several columns: the distance is the fraction of them that differ.
    - One column of integers: it is the number of bits that differ.
    - One column of categories or floats: it is 0 or 1. Floats beyond 2**53 are refused, since they
      may be hashes that have lost bits.
    """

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
        if _holds_hashes(values):
            return _Hashes(_FittedBits.of(values), values, data)
        return self._packed_if_small(_CheckedCategories, values, data)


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
        return _Hashes(_FittedBits.of(values, reader=self), values, data)

    def finish(self, sums: Floats) -> Floats:
        return sums


@dataclass(frozen=True)
class _FittedBits(Norm):
    """What `Hamming` and `PackedBits` become once they have read hashes, and know their width.

    A hash's point is its bits as 0 and 1, so the squared distance counts the bits that differ.
    """

    has_coordinates = False  # The unpacked bits are not offered to plugins as points.

    width: int
    """How many bits a cell has. A cell that is negative is taken in two's complement."""
    reader: Norm | None = None
    """The metric whose `read` takes in new hashes. With None, they are plain integers."""

    @classmethod
    def of(cls, values: Array, reader: Norm | None = None) -> "_FittedBits":
        """The metric whose cells are wide enough for these hashes."""
        kind = values.dtype.kind
        if kind == "b":
            return cls(1, reader)
        if kind == "O" or (kind == "u" and values.shape[1] == 1):
            # Python's integers, and one column of unsigned ones, take whole words.
            longest = int(values.max(initial=1)).bit_length()
            return cls(math.ceil(longest / WORD_BITS) * WORD_BITS, reader)
        return cls(8 * values.dtype.itemsize, reader)

    def read(self, data: Data) -> Any:
        if self.reader is None:
            return _read_integers(data, takes_categories=False)
        return self.reader.read(data)

    def words(self, values: Array, data: Data) -> Array:
        """Each row's bits in machine words."""
        values = self._checked(values, data)
        if self.width == 1:
            return packed_words(values.astype(np.uint8), 1)
        size = self.width // 8
        if values.dtype == object or self.width > WORD_BITS:
            all_bits = 2**self.width - 1  # It turns a negative cell into its two's complement.
            parts = [(cell & all_bits).to_bytes(size, "little") for cell in values.ravel().tolist()]
            octets = np.frombuffer(b"".join(parts), np.uint8)
        else:
            octets = values.astype(f"<u{size}", order="C").view(np.uint8)
        return packed_words(octets.reshape(len(values), values.shape[1] * size), 8)

    def _checked(self, values: Array, data: Data) -> Array:
        """The values as integers. It refuses any that is none, or that needs more bits."""
        if values.dtype.kind == "f" or _has_other_objects_than_int(values):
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
        return values

    def embed(self, values: Array, data: Data) -> Floats:
        if self.width == 1:
            return values.astype(np.float64)
        octets = self.words(values, data).view(np.uint8)
        count = self.width * values.shape[1]
        return np.unpackbits(octets, axis=1, count=count, bitorder="little").astype(np.float64)

    def finish(self, sums: Floats) -> Floats:
        return sums


class _Hashes(PackedRows):
    """Hashes, which are compared bit by bit."""

    norm: _FittedBits

    def __init__(self, norm: _FittedBits, values: Array, data: Data) -> None:
        super().__init__(norm, values, data, norm.words(values, data), norm.width * values.shape[1])

    @property
    def _coding(self) -> Hashable:
        """All that the words depend on, apart from the values."""
        return self.norm.width

    def _packed(self, values: Array, data: Data) -> Array:
        """The words of new rows, for `extended`."""
        return self.norm.words(values, data)


class _CheckedCategories(Categories):
    """The space of "hamming" for rows of small integers, where users often mistake the radius."""

    def radius(self, eps: Any) -> float:
        """The radius to search with. It objects to one that seems to count columns or bits."""
        radius = super().radius(eps)
        subject = f"On {self.d} columns, 'hamming' is the fraction of the columns that differ"
        if 2 <= radius < math.inf:
            raise ValueError(
                f"{subject}, so a radius of {eps:g} takes in every row. For {eps:g} columns, pass "
                f"{eps:g} / {self.d}. To count the bits of packed bytes, pass " + _USE_BITS + "."
            )
        # Packed bits are suspected if some byte has its top bit set, and the radius is a whole
        # number of bits but not of bytes.
        uses_top_bit = self.values.dtype == np.uint8 and self.largest >= 2**7
        is_whole_bytes = (eps * self.d) % 1 == 0
        is_whole_bits = (eps * self.d * 8) % 1 == 0
        if uses_top_bit and eps < 1 and is_whole_bits and not is_whole_bytes:
            remedy = "If they are packed bits, pass " + _USE_BITS + " and a number of bits."
            warnings.warn(f"{subject}. " + remedy, stacklevel=2)
        return radius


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
    if is_text:
        return _read_hexadecimal(data, size)
    return np.frombuffer(b"".join(objects), np.uint8).reshape(data.n, size)


def _read_hexadecimal(data: Data, size: int) -> Array:
    """Texts of so many hexadecimal digits, as a row of uint8 for each."""
    digits = np.frombuffer("".join(data.objects).encode("ascii", "replace"), np.uint8)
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
    return np.asarray((nibbles[:, ::2] << 4) | nibbles[:, 1::2])


def _refuse_rounded(values: Array, data: Data) -> None:
    """Raise an error if a hash is so large that, as a float, it may have lost bits."""
    long = np.flatnonzero((abs(values.astype(np.float64)) > MAX_EXACT_INTEGER).any(axis=1))
    refuse(
        data, long, "is among floats, which lose the last bits of a hash. Read them as integers."
    )


def _has_other_objects_than_int(values: Array) -> bool:
    """Whether this is an array of Python's objects, some of which are no `int`."""
    return values.dtype == object and not set(map(type, values.ravel().tolist())) <= {int}


def _holds_hashes(values: Array) -> bool:
    """Whether these rows are one column of integers."""
    if values.shape[1] != 1 or not len(values):
        return False
    return values.dtype.kind in "iuO" and not _has_other_objects_than_int(values)
