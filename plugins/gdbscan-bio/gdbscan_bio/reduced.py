"""The index `reduced_alphabet`, which lets gdbscan's own string indexes serve `substitution`.

Letters that are cheap to exchange are merged into one, which gives a reduced alphabet. Suppose that
each gap, and each exchange of two letters that were not merged, costs more than `eps / (k + 1)`.
Two sequences within `eps` then have at most k such edits. So their reduced forms are within a
Levenshtein distance of k, and gdbscan's search for those gives the candidates.

A larger k needs fewer merges, and so gives fewer false candidates, but is slower to search. The
index takes the k that is cheapest by estimate.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import gdbscan as gd
from gdbscan_bio.sequences import Rows
from gdbscan_bio.substitution import EditSpace

_MORE_EDITS = 4  # This many values of k are tried, from the least that the gaps allow.
_MOST_EDITS = 1000  # No filter prunes at a wider radius.
_SAMPLED_ROWS = 300  # All pairs of these show the share of candidates.
_SECONDS_A_CANDIDATE = 1e-7  # To list one, apart from measuring it.
_SECONDS_AN_EDIT = 3e-10  # The search for candidates, for each pair and each edit that it allows.
_ROUNDING = 1e-9  # A relative margin for the rounding of summed costs.


class _Reduction(NamedTuple):
    """A reduced alphabet, and the most edits that neighbours can have in it."""

    letters: dict[int, str]
    """For `str.translate`: each letter's stand-in."""
    max_edits: int
    seconds: float
    """The estimate for a whole search."""


class ReducedAlphabet(gd.Index):
    """Finds candidates by Levenshtein's distance in a reduced alphabet."""

    extends = False  # Its search cannot answer for new sequences, so `predict` does not keep it.

    def refusal(self, space: gd.Space, need: gd.Need) -> str | None:
        edits = space.view(EditSpace)
        if edits is None:
            return "it needs the metric 'substitution'"
        if need.eps / edits.costs.gap > _MOST_EDITS:
            return f"it needs a radius of at most {_MOST_EDITS} gaps"
        return None

    def cost(self, space: gd.Space, need: gd.Need) -> float:
        return _best_reduction(space, need.eps).seconds

    def build(self, space: gd.Space, need: gd.Need, run: gd.Run) -> gd.Search:
        letters, max_edits, _ = _best_reduction(space, need.eps)
        reduced = [sequence.translate(letters) for sequence in _edit_space(space).sequences]
        candidates = gd.Ball(max_edits, "levenshtein").bind(gd.Data(reduced), run)
        candidates.prepare()
        return _ReducedSearch(space, candidates)


class _ReducedSearch(gd.Search):
    """Measures the pairs that are neighbours in their reduced forms."""

    def __init__(self, space: gd.Space, candidates: gd.Neighborhoods) -> None:
        super().__init__(space)
        self.threads = candidates.threads
        self._candidates = candidates

    def within(self, rows: Rows, eps: float) -> Iterator[gd.Pairs]:
        for p, q, _ in self._candidates.neighbors(rows):
            yield self.space.close(p, q, eps)

    def pairs(
        self, positions: Rows, eps: float, joined: Callable[[Rows], Rows]
    ) -> Iterator[gd.Pairs]:
        for p, q, _ in self._candidates.pairs(positions, joined):
            yield self.space.close(p, q, eps)


def _edit_space(space: gd.Space) -> EditSpace:
    edits = space.view(EditSpace)
    assert edits is not None  # The index has refused any other.
    return edits


def _best_reduction(space: gd.Space, eps: float) -> _Reduction:
    """The reduction with which a search is expected to be quickest."""
    edits = _edit_space(space)
    widened = eps * (1 + _ROUNDING)
    used = set("".join(edits.sequences))
    sample = np.random.default_rng(0).permutation(edits.sequences)[:_SAMPLED_ROWS]
    least = math.floor(widened / edits.costs.gap)
    reductions = []
    for max_edits in range(least, least + _MORE_EDITS):
        letters = _merged_letters(edits, used, widened / (max_edits + 1))
        reduced = [sequence.translate(letters) for sequence in sample]
        reductions.append(_Reduction(letters, max_edits, _seconds(edits, reduced, max_edits)))
    return min(reductions, key=lambda reduction: reduction.seconds)


def _merged_letters(space: EditSpace, used: set[str], cheap: float) -> dict[int, str]:
    """A table for `str.translate` that maps each used letter to a stand-in.

    Two letters share a stand-in if a chain of exchanges joins them, each costing at most `cheap`.
    """
    from scipy.sparse.csgraph import connected_components

    alphabet, substitutions, _ = space.costs
    codes = [code for code, letter in enumerate(alphabet) if letter in used]
    _, classes = connected_components(substitutions[np.ix_(codes, codes)] <= cheap)
    # Any distinct letters will do as stand-ins, so class i gets letter i of the alphabet.
    return {ord(alphabet[code]): alphabet[own] for code, own in zip(codes, classes, strict=True)}


def _seconds(space: EditSpace, sample: list[str], max_edits: int) -> float:
    """The time to find and measure the candidates, if these reduced forms are typical."""
    levenshtein = gd.metric("levenshtein").bind(gd.Data(sample))
    p, q = np.triu_indices(len(sample), 1)
    share = np.count_nonzero(levenshtein.test(p, q, max_edits)) / max(len(p), 1)
    n_pairs = space.n**2 / 2
    measuring = share * n_pairs * (space.cost + _SECONDS_A_CANDIDATE)
    return float(measuring + n_pairs * (max_edits + 1) * _SECONDS_AN_EDIT)
