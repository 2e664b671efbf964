"""Calls rapidfuzz on the rows of a `StringSpace`, and turns its scores into distances.

An *outlier* is a string that is far longer than the rest, such as a document in a column of names.
Reading all of it for each short string would take longer than all other pairs together. Under an
edit distance, a short prefix of it gives the same answer, as `_sufficient_prefix` explains.
"""

import functools
from collections.abc import Iterator
from typing import cast

import numpy as np
from rapidfuzz import process

from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.bounds import neighbor_lengths
from gdbscan.domains.strings.jaro import exact_distances, initials_of
from gdbscan.domains.strings.scorers import Scorer
from gdbscan.pairs import Pairs
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable

SECONDS_PER_CALL = 50 * rates.SETUP
"""How long one call of rapidfuzz may take, during which Ctrl-C is not heard."""
SHORTEST_OUTLIER = Tunable(2000)

_TIMES_THE_MEDIAN = 16  # An outlier is also at least this many times the median length.
_CHARACTERS_A_CALL = 10**8  # A call on an outlier returns after so many, so that Ctrl-C is heard.
_ROWS_PER_TILE = 64  # So many rows of like length repay a call of their own.


class Measurer:
    """rapidfuzz's distances between strings. `cost` is the seconds that a typical pair takes."""

    def __init__(self, scorer: Scorer, strings: list[str] | StringColumn, cost: float) -> None:
        self._scorer = scorer
        self._strings = strings
        self._prepared = scorer.prepared(cast(list[str], strings))
        self._pairs_per_call = int(SECONDS_PER_CALL / cost) + 1

    def paired(self, p: Rows, q: Rows, cutoff: float, is_outlier: Mask | None) -> Floats:
        """The distance of each `p[i]` and `q[i]`. One past the cutoff may be any value past it."""
        if is_outlier is None:
            return self._distances(self._paired_scores(p, q, cutoff), p, q)
        scores = np.empty(len(p))
        alike = is_outlier[p] == is_outlier[q]
        scores[alike] = self._paired_scores(p[alike], q[alike], cutoff)
        # Each outlier meets all of its short partners at once.
        long = np.where(is_outlier[p], p, q)
        short = np.where(is_outlier[p], q, p)
        for row in np.unique(long[~alike]).tolist():
            at = np.flatnonzero((long == row) & ~alike)
            partners = pick(self._prepared, short[at])
            scores[at] = _scores_against(self._scorer, self._prepared[row], partners, cutoff)
        return self._distances(scores, p, q)

    def tiles(self, rows: Rows, others: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        """Split the work of `within`: rows of like length, each with the others that may fit."""
        if not self._is_worth_splitting(rows, eps):
            yield rows, others
            return
        lengths, theirs = self._lengths[rows], self._lengths[others]
        for some in np.array_split(np.argsort(lengths), len(rows) // _ROWS_PER_TILE):
            least, most = neighbor_lengths(self._scorer, eps, lengths[some[0]], lengths[some[-1]])
            yield rows[some], others[(theirs >= least) & (theirs <= most)]

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """The pairs of one of `rows` and one of `others` that are within eps, by one call."""
        scorer = self._scorer
        queries, choices = pick(self._prepared, rows), pick(self._prepared, others)
        cutoff = scorer.score_cutoff(eps)
        if self._has_matcher():
            matcher = process.Matcher(choices, scorer=scorer.function)
            found = matcher.within(queries, score_cutoff=cutoff)
            p = np.repeat(rows, np.diff(found.indptr))
            return Pairs(p, others[found.indices], scorer.distances(found.scores)).within(eps)

        dtype = scorer.score_type(eps)
        matrix = process.cdist(
            queries, choices, scorer=scorer.function, score_cutoff=cutoff, dtype=dtype
        )
        scores = matrix.ravel()
        at = np.flatnonzero(scorer.passing(scores, eps))
        i = at // len(others)
        j = at - i * len(others)  # This is quicker than a remainder.
        p, q = rows[i], others[j]
        return Pairs(p, q, self._distances(scores[at], p, q)).within(eps)

    def _has_matcher(self) -> bool:
        """Whether rapidfuzz 4's `Matcher` serves, which sorts by length and fills no matrix."""
        return self._scorer.is_edit_distance and hasattr(process, "Matcher")

    def _is_worth_splitting(self, rows: Rows, eps: float) -> bool:
        """Whether the rows are many, and the shortest is too short to be near the longest."""
        if (
            not self._scorer.is_edit_distance
            or self._has_matcher()
            or len(rows) < 2 * _ROWS_PER_TILE
        ):
            return False
        lengths = self._lengths[rows]
        least, _ = neighbor_lengths(self._scorer, eps, lengths.max(), lengths.max())
        return bool(lengths.min() < least)

    def _paired_scores(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        step = self._pairs_per_call
        if len(p) > step:
            parts = (slice(at, at + step) for at in range(0, len(p), step))
            return np.concatenate([self._paired_scores(p[part], q[part], cutoff) for part in parts])
        return process.cpdist(
            pick(self._prepared, p),
            pick(self._prepared, q),
            scorer=self._scorer.function,
            score_cutoff=self._scorer.score_cutoff(cutoff),
            dtype=np.float64,
        )

    def _distances(self, scores: Array, p: Rows, q: Rows) -> Floats:
        """rapidfuzz's scores as distances. Those of Jaro are recomputed as exact ratios."""
        if not self._scorer.is_jaro or not len(scores):
            return self._scorer.distances(scores)
        return exact_distances(scores, p, q, self._lengths, self._initials)

    @functools.cached_property
    def _lengths(self) -> Rows:
        if isinstance(self._strings, StringColumn):
            return self._strings.lengths.astype(np.intp)
        return np.fromiter(map(len, self._strings), np.intp, len(self._strings))

    @functools.cached_property
    def _initials(self) -> Array | None:
        """Each string's first characters for Winkler's bonus, or None for any other scorer."""
        return initials_of(self._strings) if self._scorer.prefix_weight else None


def pick(strings: list[str] | StringColumn, rows: Rows) -> list[str]:
    """These rows as Python's strings."""
    if isinstance(strings, StringColumn):
        return strings.pick(rows)
    return [strings[row] for row in rows.tolist()]


def find_outliers(column: StringColumn) -> Mask | None:
    """Which strings are outliers, or None if none is."""
    lengths = column.lengths
    if lengths.max(initial=0) < SHORTEST_OUTLIER():
        return None
    median = int(np.quantile(lengths, 0.5, method="lower"))
    is_outlier = lengths >= max(SHORTEST_OUTLIER(), _TIMES_THE_MEDIAN * median)
    return is_outlier if is_outlier.any() else None


def seconds_per_pair(scorer: Scorer, column: StringColumn, is_outlier: Mask | None) -> float:
    """rapidfuzz takes a step for each 3 characters, and for each 80 cells of the edit table."""
    if is_outlier is None:
        length = max(len(column.codes) - 1, 0) / max(len(column), 1)
        cells = length**2
    else:  # An outlier counts in full only against another outlier.
        length = float(np.where(is_outlier, SHORTEST_OUTLIER(), column.lengths).mean())
        shares = column.lengths[is_outlier] / len(column)
        # This sums length * length over all pairs of two different outliers, divided by n**2.
        between_outliers = float(shares.sum() ** 2 - shares @ shares)
        cells = length**2 + between_outliers
    return scorer.slowness * rates.OPERATION * (1 + length / 3 + cells / 80)


def _scores_against(scorer: Scorer, long: str, short: list[str], cutoff: float) -> Floats:
    """rapidfuzz's score of one long string and each of some short ones."""
    if scorer.raw_distance is None:
        return _scores_in_batches(
            long, short, scorer=scorer.function, score_cutoff=scorer.score_cutoff(cutoff)
        )
    lengths = np.fromiter(map(len, short), np.intp, len(short))
    scale: Rows | int = 1
    if scorer.normalized:
        scale = len(long) + lengths if scorer.divides_by_sum else len(long)
    edits = (len(long) - lengths).astype(np.float64)  # The difference in length is a lower bound.
    if (edits / scale <= cutoff).any():
        prefix = _sufficient_prefix(long, set("".join(short)), int(lengths.max()))
        edits = _scores_in_batches(prefix, short, scorer=scorer.raw_distance)
        edits += len(long) - len(prefix)
    return edits / scale


def _sufficient_prefix(text: str, alphabet: set[str], length: int) -> str:
    """A prefix with all of the text's subsequences over this alphabet, up to this length.

    A string of that length aligns with the prefix as well as with the text, and so each further
    character costs one insertion. Each round takes in the next occurrence of every letter,
    so after r rounds the prefix has every such subsequence of r letters.
    """
    end = 0
    for _ in range(length):
        found = {letter: text.find(letter, end) for letter in alphabet}
        alphabet = {letter for letter, at in found.items() if at >= 0}
        end = max([end, *found.values()]) + 1
    return text[:end]


def _scores_in_batches(long: str, short: list[str], **options: object) -> Floats:
    """`process.cdist` of one long string, a few short ones at a time."""
    step = _CHARACTERS_A_CALL // (len(long) + 1)
    parts = (short[at : at + step] for at in range(0, len(short), step))
    return np.concatenate(
        [process.cdist([long], part, dtype=np.float64, **options)[0] for part in parts]  # type: ignore[call-overload]
    )
