"""Distances that add up a cost for each column of an alignment: `tcrdist` and `bases`.

Each metric writes every sequence as a row of equal width, and gives a table with the cost of each
two codes. `ColumnSpace` does the rest. gdbscan's scan of all pairs hands it tiles of rows by other
rows, and `kernels.sums_within` measures a tile with one byte for each pair.
"""

from abc import abstractmethod
from dataclasses import dataclass, fields

import numpy as np

import gdbscan as gd
from gdbscan_bio.sequences import (
    AMINO_ACIDS,
    Bytes,
    Encoded,
    Floats,
    Rows,
    SequenceSpace,
    read_sequences,
    substitution_scores,
)

_FULL_BYTE = 255  # The kernel's one-byte sums saturate here, so it serves only smaller radii.
# A cell is one column of one pair. NumPy is done with fewer than this before numba has started.
_SMALL = 2**24
_CELLS_AT_ONCE = 2**20  # NumPy looks up the costs of this many cells in one step.
_SECONDS_A_CELL = 2e-11  # One lane of the kernel's vector additions.

_LONGEST_CDR3 = 100  # Real ones have up to about 40 residues, and each row is as wide as any.
_GAP_POSITION = 6  # A CDR3 of 11 residues or more has its gap after this many.
_DEAREST_RESIDUE = 4  # TCRdist's cost of two residues is min(4, 4 - their score in BLOSUM62).
_TRIMMED = len(AMINO_ACIDS)  # The code of a residue that counts only towards the length.
_GAP = _TRIMMED + 1

_BASES = "ACGTN"


class ColumnMeasure(gd.Measure):
    """A metric whose distance is a sum of whole costs over the columns of aligned sequences."""

    @abstractmethod
    def read(self, data: gd.Data) -> list[str]:
        """The sequences, if the metric can measure them."""

    @abstractmethod
    def aligned(self, sequences: list[str]) -> Bytes:
        """A row of codes for each sequence, of the shape (n, width)."""

    @abstractmethod
    def costs(self) -> Rows:
        """The cost of each two codes: a symmetric table with zeros on its diagonal."""

    def bind(self, data: gd.Data) -> gd.Space:
        return ColumnSpace(self, self.read(data))


@dataclass(frozen=True)
class TCRdist(ColumnMeasure):
    """The distance between the CDR3 loops of two T-cell receptors, with a gap at a fixed place.

    Two different residues cost `min(4, 4 - score)` under BLOSUM62. The shorter sequence gets one
    gap after its sixth residue, or near its middle if it has fewer than 11. The parameters have
    the names and the defaults of scirpy's.

    Parameters
    ----------
    dist_weight : int, default 3
        The factor for the cost of two residues.
    gap_penalty : int, default 4
        The cost of each residue by which the lengths differ.
    ntrim, ctrim : int, default 3 and 2
        How many residues at the start and at the end are not compared.

    References
    ----------
    Dash et al. (2017), "Quantifiable predictive features define epitope-specific T cell receptor
    repertoires".

    Examples
    --------
    >>> cdr3 = ["CASSIRSSYEQYF", "CASSVRSSYEQYF", "CSARDGTGNGYTF"]
    >>> gd.dbscan(cdr3, 3, 2, metric="tcrdist").labels
    array([ 0,  0, -1])
    """

    dist_weight: int = 3
    gap_penalty: int = 4
    ntrim: int = 3
    ctrim: int = 2

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (isinstance(value, int | np.integer) and 0 <= value <= 10**6):
                raise ValueError(
                    f"{field.name} must be a whole number from 0 to a million, not {value!r}."
                )

    def read(self, data: gd.Data) -> list[str]:
        sequences = read_sequences(data, AMINO_ACIDS, "tcrdist")
        if max(map(len, sequences), default=0) > _LONGEST_CDR3:
            row = sequences.index(max(sequences, key=len))
            raise ValueError(
                f"tcrdist compares CDR3 of up to {_LONGEST_CDR3} residues, but "
                + data.show(row)
                + " is longer. For whole proteins use the metric 'substitution'."
            )
        return sequences

    def aligned(self, sequences: list[str]) -> Bytes:
        """The residues before a sequence's gap stand at the left, and the others at the right.

        Neither part shrinks as a sequence grows. So of two sequences, the longer has a residue
        wherever the shorter has one, and its other residues face the shorter's gap:

            CASSIRSSYEQYF
            CASSIR--YEQYF
            CAS--------YF
        """
        encoded = Encoded.of(sequences, AMINO_ACIDS)
        width = max(int(encoded.lengths.max(initial=0)), 2 * _GAP_POSITION)
        # These arrays have an item for each residue.
        row = np.repeat(np.arange(len(sequences)), encoded.lengths)
        length = encoded.lengths[row]
        position = np.arange(len(row)) - encoded.starts[row]
        is_before_gap = position < np.minimum(_GAP_POSITION, (length + 1) // 2)
        column = np.where(is_before_gap, position, width - length + position)
        is_trimmed = (position < self.ntrim) | (position >= length - self.ctrim)

        rows = np.full((len(sequences), width), _GAP, np.uint8)
        rows[row, column] = np.where(is_trimmed, _TRIMMED, encoded.codes)
        return rows

    def costs(self) -> Rows:
        alphabet, scores = substitution_scores("BLOSUM62")
        positions = [alphabet.index(letter) for letter in AMINO_ACIDS]
        of_residues = _DEAREST_RESIDUE - np.maximum(scores[np.ix_(positions, positions)], 0)
        table = np.zeros((_GAP + 1, _GAP + 1), np.intp)
        table[:_TRIMMED, :_TRIMMED] = self.dist_weight * of_residues
        table[_GAP, :] = table[:, _GAP] = self.gap_penalty
        np.fill_diagonal(table, 0)
        return table


@dataclass(frozen=True)
class Bases(ColumnMeasure):
    """The number of bases in which two reads of one length surely differ.

    It is Hamming's distance on A, C, G and T, in which an unread base N matches any. So it breaks
    the triangle inequality, and a read of many Ns can join clusters. The built-in "hamming" takes N
    for a fifth letter instead.

    Examples
    --------
    >>> gd.dbscan(["ACGT", "ANGT", "ACGA"], 0, 2, metric="bases").labels
    array([ 0,  0, -1])
    """

    def read(self, data: gd.Data) -> list[str]:
        sequences = read_sequences(data, _BASES, "bases")
        _check_lengths(sequences, data)
        return sequences

    def aligned(self, sequences: list[str]) -> Bytes:
        lengths = set(map(len, sequences)) or {0}
        if len(lengths) > 1:  # `read` has checked the old and the new reads, but each apart.
            raise ValueError(
                f"bases compares reads of one length, but these have {sorted(lengths)} bases. Cut "
                "the new reads to the length of the old."
            )
        return Encoded.of(sequences, _BASES).codes.reshape(len(sequences), lengths.pop())

    def costs(self) -> Rows:
        is_read = np.array([base != "N" for base in _BASES])
        return (np.outer(is_read, is_read) & ~np.eye(len(_BASES), dtype=bool)).astype(np.intp)


def _check_lengths(sequences: list[str], data: gd.Data) -> None:
    for row, sequence in enumerate(sequences):
        if len(sequence) != len(sequences[0]):
            raise ValueError(
                "bases compares reads of one length, but "
                + data.show(0)
                + " and "
                + data.show(row)
                + " have different ones. Cut them to one length, or use the metric 'levenshtein'."
            )


class ColumnSpace(SequenceSpace):
    """Sequences as rows of codes, under a table of costs."""

    uses_cutoff = False  # `measure` does the same work whatever the cutoff.

    def __init__(self, measure: ColumnMeasure, sequences: list[str]) -> None:
        super().__init__(sequences)
        self._measure = measure
        self._codes = measure.aligned(sequences)
        self._costs = measure.costs()
        self._width = max(self._codes.shape[1], 1)
        # A subset inherits this flag. Otherwise each of a large space's many groups would count as
        # small, and none would use the kernel.
        self._is_small = self.n**2 * self._width < _SMALL
        self.cost = self._width * _SECONDS_A_CELL

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        sums = np.empty(len(p))
        step = _CELLS_AT_ONCE // self._width + 1
        for start in range(0, len(p), step):
            some = slice(start, start + step)
            sums[some] = self._costs[self._codes[p[some]], self._codes[q[some]]].sum(axis=1)
        return sums

    def within(self, rows: Rows, others: Rows, eps: float) -> gd.Pairs:
        """The pairs of one of `rows` and one of `others` that are within eps: one tile."""
        if self._is_small or not 0 <= eps < _FULL_BYTE:
            return super().within(rows, others, eps)
        from gdbscan_bio import kernels

        costs = np.minimum(self._costs, _FULL_BYTE).astype(np.uint8)
        others = np.array(others, np.intp)  # A view would make numba compile another variant.
        pairs = np.empty(min(len(rows), kernels.LANES) * len(others), np.intp)
        sums = np.empty(len(pairs), np.uint8)
        blocks = []
        for top in range(0, len(rows), kernels.LANES):
            batch = rows[top : top + kernels.LANES]
            count = kernels.sums_within(
                self._codes[batch], self._codes, others, costs, int(eps), pairs, sums
            )
            # The kernel packs a pair as position in `others` * LANES + position in `batch`.
            positions, lanes = np.divmod(pairs[:count], kernels.LANES)
            blocks.append(gd.Pairs(batch[lanes], others[positions], sums[:count].astype(float)))
        self.calls.value += len(rows) * len(others)  # The run's count of distances.
        return gd.Pairs.concatenate(blocks)

    def keep(self, rows: Rows) -> None:
        super().keep(rows)
        self._codes = self._codes[rows]

    def extended(self, data: gd.Data) -> "ColumnSpace":
        return ColumnSpace(self._measure, [*self.sequences, *self._measure.read(data)])
