"""Hashes, such as SimHash or perceptual ones: integers that are compared bit by bit."""

from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Array, Floats
from gdbscan.data import Data
from gdbscan.domains.vectors.rows import refuse
from gdbscan.domains.vectors.space import Norm

_WORD = 64


@dataclass(frozen=True)
class Bits(Norm):
    """The number of bits that differ, which is the squared distance of rows of 0 and 1."""

    has_coordinates = False

    width: int
    """How many bits a hash has. A negative one is in two's complement."""

    @classmethod
    def of(cls, values: Array) -> "Bits":
        """As wide as a signed type, or else as the words that these hashes fill."""
        if values.dtype.kind == "i":
            return cls(8 * values.dtype.itemsize)
        length = int(values.max(initial=1)).bit_length()
        return cls(-(-length // _WORD) * _WORD)

    def embed(self, values: Array, data: Data) -> Floats:
        hashes = values[:, 0]
        refuse(data, np.flatnonzero(hashes % 1 != 0), "is no integer, as the clustered hashes are.")
        if hashes.dtype.kind not in "iu" or self.width > _WORD:
            hashes = np.array([int(number) for number in hashes], object)
        refuse(
            data,
            np.flatnonzero((hashes >= 2**self.width) | (hashes < -(2 ** (self.width - 1)))),
            f"does not fit in the {self.width} bits of the other hashes. Cluster them together, "
            "as integers of 0 or more.",
        )
        if hashes.dtype.kind == "O":
            words = [hashes >> shift & 2**_WORD - 1 for shift in range(0, self.width, _WORD)]
            hashes = np.stack(words, axis=1)
        octets = hashes.astype("<u8").reshape(len(values), -1).view(np.uint8)
        return np.unpackbits(octets, 1, self.width, "little").astype(np.float64)

    def finish(self, sums: Floats) -> Floats:
        return sums


def holds_hashes(values: Array) -> bool:
    """Whether these rows are one column of integers."""
    if values.shape[1] != 1 or not len(values):
        return False
    if values.dtype.kind == "O":
        return all(isinstance(cell, int) for cell in values.flat)
    return values.dtype.kind in "iu"
