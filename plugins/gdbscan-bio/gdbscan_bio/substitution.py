"""The metric `substitution`: edit distance in which each exchange of two letters has its own cost.

The costs come from a named matrix of scores, such as BLOSUM62, or from the user. The table of
prefixes is filled in `kernels.edit_distances`, and `reduced` has the index.
"""

import math
import numbers
import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import gdbscan as gd
from gdbscan_bio.sequences import (
    Encoded,
    Floats,
    Rows,
    SequenceSpace,
    read_sequences,
    substitution_scores,
)

_SECONDS_A_LETTER = 1e-8  # At a small radius, each letter fills only a few cells of the table.


class EditCosts(NamedTuple):
    """What each edit costs."""

    alphabet: str
    substitutions: Floats
    """For each two codes: a symmetric table with zeros on its diagonal."""
    gap: float


@dataclass(frozen=True)
class Substitution(gd.Measure):
    """The least total cost of substitutions and gaps that turn one sequence into another.

    Parameters
    ----------
    matrix : str or mapping, default "BLOSUM62"
        The name of a matrix of scores `s` that Biopython has, such as "PAM250" or "NUC.4.4". The
        letters a and b then cost `(s[a, a] + s[b, b]) / 2 - s[a, b]`, and at least 0. Or else the
        costs of some pairs of letters, such as `{"AG": 0.5, "CT": 0.5}`. Any other pair costs 1.
    gap : float, optional
        The cost of inserting or deleting one letter. By default, that of the dearest substitution.

    Examples
    --------
    >>> transitions = gd.metric("substitution", matrix={"AG": 0.5, "CT": 0.5})
    >>> gd.dbscan(["ACGT", "GCGT", "CCGT"], 0.5, 2, metric=transitions).labels
    array([ 0,  0, -1])
    """

    matrix: str | Mapping[str, float] = "BLOSUM62"
    gap: float | None = None

    def __post_init__(self) -> None:
        if self.gap is not None and not (_is_cost(self.gap) and self.gap > 0):
            raise ValueError(f"gap must be a finite number above 0, not {self.gap!r}.")
        if isinstance(self.matrix, Mapping):
            _listed_costs(self.matrix)  # This raises if a pair or a cost is invalid.
            # A copy keeps the user's later changes to the mapping out of this frozen metric.
            object.__setattr__(self, "matrix", dict(self.matrix))
        elif not isinstance(self.matrix, str):
            raise TypeError(
                "matrix must be a name such as 'BLOSUM62' or costs such as {'AG': 0.5}, not a "
                f"{type(self.matrix).__name__}."
            )

    def bind(self, data: gd.Data) -> gd.Space:
        if isinstance(self.matrix, str):
            alphabet, table = _costs_of_scores(self.matrix)
        else:
            alphabet, table = _listed_costs(self.matrix)
        costs = EditCosts(alphabet, table, float(self.gap or table.max()))
        return EditSpace(costs, read_sequences(data, alphabet, "substitution"))


def _costs_of_scores(name: str) -> tuple[str, Floats]:
    alphabet, scores = substitution_scores(name)
    own = scores.diagonal()
    return alphabet, np.maximum(np.add.outer(own, own) / 2 - scores, 0)


def _listed_costs(listed: Mapping[str, float]) -> tuple[str, Floats]:
    alphabet = string.ascii_uppercase + "*-"
    table = 1 - np.eye(len(alphabet))
    seen: dict[frozenset[str], float] = {}
    for pair, cost in listed.items():
        letters = frozenset(str(pair).upper())
        is_pair = len(str(pair)) == len(letters) == 2 and letters <= set(alphabet)
        if not (is_pair and _is_cost(cost)):
            raise ValueError(
                "matrix must map two different letters to a finite cost of 0 or more, as "
                f"{{'AG': 0.5}} does, and not {pair!r} to {cost!r}."
            )
        if seen.setdefault(letters, cost) != cost:
            raise ValueError(f"matrix gives {pair!r} two costs, but order is no matter. Keep one.")
        a, b = map(alphabet.index, letters)
        table[a, b] = table[b, a] = cost
    return alphabet, table


def _is_cost(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf


class EditSpace(SequenceSpace):
    """Sequences under a weighted edit distance."""

    tiles = False  # Pairs are too costly for a search to measure any of them twice.

    def __init__(self, costs: EditCosts, sequences: list[str]) -> None:
        super().__init__(sequences)
        self.costs = costs
        self._codes, bounds = Encoded.of(sequences, costs.alphabet)
        self._starts = bounds[:-1]
        self._ends = bounds[1:]
        self.cost = _SECONDS_A_LETTER * (1 + len(self._codes) / max(self.n, 1))

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        from gdbscan_bio import kernels

        _, substitutions, gap = self.costs
        # Fresh arrays of one type keep numba from compiling a variant for each kind of view.
        p, q = np.array(p, np.intp), np.array(q, np.intp)
        return kernels.edit_distances(
            self._codes, self._starts, self._ends, substitutions, gap, p, q, float(cutoff)
        )

    def keep(self, rows: Rows) -> None:
        super().keep(rows)
        self._starts = self._starts[rows]
        self._ends = self._ends[rows]

    def extended(self, data: gd.Data) -> "EditSpace":
        new = read_sequences(data, self.costs.alphabet, "substitution")
        return EditSpace(self.costs, [*self.sequences, *new])
