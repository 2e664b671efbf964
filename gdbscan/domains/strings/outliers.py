"""Measures strings that are far longer than the rest, such as a document in a column of names.

`space` calls such a string an *outlier*, and sends its pairs here. Reading all of it for each short
string would take longer than all other pairs together. Under an edit distance, a short prefix of
the outlier gives the same answer, as `_sufficient_prefix` explains.
"""

import numpy as np
from rapidfuzz import process

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.domains.strings.scorers import Scorer
from gdbscan.runtime.policy import Tunable

MIN_LENGTH = Tunable(2000)
"""No shorter string is an outlier."""

_TIMES_THE_MEDIAN = 16  # An outlier is also at least this many times the median length.
_CHARACTERS_A_CALL = 10**8  # rapidfuzz returns after so many, so that Ctrl-C is heard.


def find_outliers(lengths: Rows) -> Mask | None:
    """Which strings are outliers, or None if none is."""
    median = np.quantile(lengths, 0.5, method="lower")
    is_outlier = lengths >= max(MIN_LENGTH(), _TIMES_THE_MEDIAN * median)
    return is_outlier if is_outlier.any() else None


def mean_length_and_area(lengths: Rows, is_outlier: Mask) -> tuple[float, float]:
    """The mean length, and the mean size of a pair's table of edits, for an estimate of time.

    An outlier counts in full only against another outlier.
    """
    length = float(np.where(is_outlier, MIN_LENGTH(), lengths).mean())
    shares = lengths[is_outlier] / len(lengths)
    # This sums length * length over all pairs of two different outliers, divided by n**2.
    between_outliers = float(shares.sum() ** 2 - shares @ shares)
    return length, length**2 + between_outliers


def scores_against(scorer: Scorer, long: str, short: list[str], cutoff: float) -> Floats:
    """rapidfuzz's score of one long string and each of some short ones."""
    if scorer.count_edits is None:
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
        edits = _scores_in_batches(prefix, short, scorer=scorer.count_edits)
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
