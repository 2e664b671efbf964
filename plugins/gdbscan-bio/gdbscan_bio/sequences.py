"""What the metrics share: reading sequences from the user's objects, and a base for their spaces.

A letter's code is its position in the metric's alphabet. Lower case stands for the same letters,
since sequence files use it to mark repeats or doubt.
"""

import functools
from abc import abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import gdbscan as gd

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]
Bytes = NDArray[np.uint8]

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_UNKNOWN = 255  # The code of a letter that is not in the alphabet.


class Encoded(NamedTuple):
    """Sequences as one run of codes. Sequence i is `codes[starts[i] : starts[i + 1]]`."""

    codes: Bytes
    starts: Rows

    @classmethod
    def of(cls, sequences: list[str], alphabet: str) -> "Encoded":
        table = np.full(256, _UNKNOWN, np.uint8)
        table[list(alphabet.encode())] = range(len(alphabet))
        letters = np.frombuffer("".join(sequences).encode("ascii", "replace"), np.uint8)
        lengths = np.fromiter(map(len, sequences), np.intp, len(sequences))
        return cls(table[letters], np.append(0, np.cumsum(lengths)))

    @property
    def lengths(self) -> Rows:
        return np.diff(self.starts)


def strings_of(data: gd.Data, what: str) -> list[str]:
    """The objects in upper case. `what` names the metric or method, for an error."""
    has_one_column = data.names is not None and len(data.names) == 1
    objects: list[Any] = data.columns()[0].objects if has_one_column else data.objects
    try:
        return list(map(str.upper, objects))
    except TypeError:
        row = next(row for row, value in enumerate(objects) if not isinstance(value, str))
    raise TypeError(
        f"{what} compares sequences as strings, but " + data.show(row) + " is none. "
        "Leave out the missing ones, convert the others with str(), or name their column."
    )


def read_sequences(data: gd.Data, alphabet: str, metric: str) -> list[str]:
    """The objects in upper case, if they have only letters of this alphabet."""
    sequences = strings_of(data, metric)
    codes, starts = Encoded.of(sequences, alphabet)
    unknown = np.flatnonzero(codes == _UNKNOWN)
    if len(unknown):
        row = int(starts.searchsorted(unknown[0], "right")) - 1
        letter = sequences[row][unknown[0] - starts[row]]
        raise ValueError(
            f"{metric} knows only the letters {alphabet}, but " + data.show(row) + " has "
            f"{letter!r}. Leave out such rows, or use another metric."
        )
    return sequences


@functools.cache
def substitution_scores(name: str) -> tuple[str, Floats]:
    """The alphabet and the scores of one of Biopython's substitution matrices."""
    from Bio.Align import substitution_matrices

    known = substitution_matrices.load()
    if name not in known:
        raise ValueError(f"There is no substitution matrix {name!r}. Choose from {known}.")
    matrix = substitution_matrices.load(name)
    if not isinstance(matrix.alphabet, str):
        raise ValueError(f"The matrix {name} scores codons, not letters. Choose another.")
    return matrix.alphabet, np.array(matrix)


class SequenceSpace(gd.Space):
    """A space whose objects are `sequences`. Equal ones are duplicates, and ties go by alphabet."""

    is_pairwise = True  # A distance depends on its two sequences alone.
    suits_workers = False  # The kernels run on threads, so other processes would gain nothing.

    def __init__(self, sequences: list[str]) -> None:
        super().__init__(len(sequences))
        self.sequences = np.array(sequences, object)

    @abstractmethod
    def extended(self, data: gd.Data) -> Self:
        """This space with new sequences as rows n and up, as for `predict`."""

    def keep(self, rows: Rows) -> None:
        """Narrow a shallow copy of the space to these rows, for `take`."""
        self.sequences = self.sequences[rows]

    def rank(self, rows: Rows) -> Rows:
        """Each row's place in alphabetical order, by which gdbscan breaks ties."""
        order = np.argsort(self.sequences[rows], kind="stable")
        return np.argsort(order)

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first with the same sequence."""
        first: dict[str, int] = {}
        positions = map(first.setdefault, self.sequences[rows].tolist(), range(len(rows)))
        return np.fromiter(positions, np.intp, len(rows))
