"""rapidfuzz computes the string distances. This file says what the indexes may assume of each.

A `Scorer` is a rapidfuzz function together with those facts. The indexes' kernels do not compute
every distance. They count *steps*, which are edits of one of the four kinds below, and a scorer
says how its distance relates to their number.

For example, OSA counts "ab" and "ba" as 1 apart. A swap is one step of the kind `SWAPS`, so its
`step_factor` is 1. It is two of Levenshtein's edits, so its `edit_factor` is 2.

To let the indexes serve another of rapidfuzz's distances, add a line to `KNOWN`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from rapidfuzz import distance as rf
from rapidfuzz import fuzz

from gdbscan.arrays import Array, Floats, Mask

# The kinds of step that this package's kernels can count.
EDITS = 0  # Insertions, deletions and replacements.
SWAPS = 1  # The same, and swaps of adjacent characters.
INDELS = 2  # Insertions and deletions.
MISMATCHES = 3  # Replacements, and characters past the end of the other string.

_CUTOFF_MARGIN = 1e-6  # rapidfuzz rounds the cutoff of a ratio, so it gets a wider one.
_LARGEST_CUTOFF = 2**40  # This stands for infinity, which rapidfuzz refuses for a count.


@dataclass(frozen=True)
class Scorer:
    """A function of rapidfuzz, and what is known of it. The defaults assume nothing.

    For a normalized distance, "distance d" below means its numerator.
    """

    function: Callable[..., Any]
    normalized: bool
    """Whether its distances are ratios from 0 to 1."""
    triangle: bool = False
    """Whether the triangle inequality holds."""
    edit_factor: int = 0
    """At distance d, Levenshtein's is at most `edit_factor * d`. It is 0 if no such bound holds.

    Any other value declares an *edit distance*, which promises one more thing: at most d characters
    of the longer string lie outside a longest common subsequence.
    """
    step_kind: int = EDITS
    """The steps that the kernels count in its place."""
    step_factor: float = 1
    """At distance d, two strings are at most `step_factor * d` of those steps apart."""
    exact_up_to: float = math.inf
    """Up to so many steps, their number is the distance. Past that, rapidfuzz is asked."""
    divides_by_sum: bool = False
    """Whether a normalized distance is divided by the sum of the lengths, not by the longer."""
    prefix_weight: float | None = None
    """Winkler's weight, if this is a Jaro distance."""
    raw_distance: Callable[..., Any] | None = None
    """The distance before it is normalized, by which `measuring` compares a very long string.

    It takes only a prefix of that string, and adds 1 for each further character. So this is None
    unless a character can be inserted anywhere for one edit.
    """
    slowness: float = 1
    """rapidfuzz's time for a pair, relative to that of Levenshtein's distance."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The functions of rapidfuzz 3 cannot be pickled, so a scorer goes by its function's name.
        return _scorer_named, (_public_module(self.function), self.function.__name__)

    @property
    def is_edit_distance(self) -> bool:
        return self.edit_factor > 0

    @property
    def is_jaro(self) -> bool:
        return self.prefix_weight is not None

    @property
    def length_factor(self) -> int:
        """The denominator of a normalized distance is at most this times the longer length."""
        return 2 if self.divides_by_sum else 1

    def max_edits(self, eps: float) -> float:
        """The largest Levenshtein distance of two strings within eps, or infinity."""
        if not self.is_edit_distance or self.normalized or eps == math.inf:
            return math.inf
        return self.edit_factor * math.floor(eps)

    def prepared(self, strings: list[str]) -> list[str]:
        """The strings as `function` must get them."""
        return strings

    def score_cutoff(self, cutoff: float) -> float:
        """rapidfuzz's `score_cutoff`. It may be too wide, since the distance decides."""
        if self.normalized:
            return min(cutoff + _CUTOFF_MARGIN, 1.0)
        return math.floor(min(cutoff, _LARGEST_CUTOFF))

    def score_type(self, cutoff: float) -> type[np.number[Any]]:
        """The narrowest type for a matrix of scores. Any past the cutoff is `cutoff + 1`."""
        if self.normalized or not self.is_edit_distance:
            return np.float64
        return np.uint8 if cutoff < 255 else np.int32

    def passing(self, scores: Array, cutoff: float) -> Mask:
        """Which scores may be of a distance within the cutoff."""
        return scores <= self.score_cutoff(cutoff)

    def distances(self, scores: Array) -> Floats:
        """The distances that these scores stand for."""
        return scores.astype(np.float64, copy=False)


class _Damerau(Scorer):
    """The Damerau-Levenshtein distance, with a remedy for a fault in rapidfuzz."""

    def prepared(self, strings: list[str]) -> list[str]:
        # Between strings of unlike width, rapidfuzz 4.0 can take U+0141 for U+0041 in a
        # transposition. So all characters are moved to one width.
        joined = "".join(strings)
        alphabet = [] if joined.isascii() else sorted(set(joined))
        if not alphabet or alphabet[-1] <= "\xff":
            return strings
        first = 0 if len(alphabet) <= 256 else 0x10000
        table = {ord(char): first + i for i, char in enumerate(alphabet)}
        return [text.translate(table) for text in strings]


class _TokenSet(Scorer):
    """`fuzz.token_set_ratio`, a similarity from 0 to 100, as a distance from 0 to 1."""

    def prepared(self, strings: list[str]) -> list[str]:
        # rapidfuzz's versions differ in what white space they split at, so all becomes plain.
        # Strings with no word would score 0 even against themselves.
        return [" ".join(text.split()) or "\U0010ffff" for text in strings]

    def score_cutoff(self, cutoff: float) -> float:
        return max(0, 100 * (1 - cutoff) - 100 * _CUTOFF_MARGIN)

    def passing(self, scores: Array, cutoff: float) -> Mask:
        return scores >= self.score_cutoff(cutoff)

    def distances(self, scores: Array) -> Floats:
        distinct, inverse = np.unique(scores, return_inverse=True)
        return np.array(list(map(_exact_distance, distinct.tolist())), np.float64)[inverse]


@functools.lru_cache(1 << 16)
def _exact_distance(score: float) -> float:
    """The ratio of whole numbers behind a score: `1 - 70 / 100` would exceed 0.3."""
    return float(1 - Fraction(score / 100).limit_denominator(10**7))


def _both_forms(
    module: Any,
    kind: type[Scorer] = Scorer,
    *,
    triangle: bool = False,
    is_ratio: bool = False,
    inserts_anywhere: bool = False,
    **facts: Any,
) -> list[Scorer]:
    """The scorers of a rapidfuzz module's `distance` and `normalized_distance`.

    `triangle` and `is_ratio` describe the first. `inserts_anywhere` gives both a `raw_distance`.
    """
    facts["raw_distance"] = module.distance if inserts_anywhere else None
    return [
        kind(module.distance, normalized=is_ratio, triangle=triangle, **facts),
        kind(module.normalized_distance, normalized=True, triangle=False, **facts),
    ]


TOKEN_SET = _TokenSet(fuzz.token_set_ratio, normalized=True, slowness=100)
KNOWN = {
    scorer.function: scorer
    for scorer in [
        *_both_forms(rf.Levenshtein, triangle=True, inserts_anywhere=True, edit_factor=1),
        *_both_forms(rf.Hamming, triangle=True, edit_factor=1, step_kind=MISMATCHES, slowness=3),
        # These two count all that lies outside a common prefix or suffix. Edits only bound that.
        *_both_forms(rf.Prefix, triangle=True, edit_factor=1, exact_up_to=0, slowness=3),
        *_both_forms(rf.Postfix, triangle=True, edit_factor=1, exact_up_to=0, slowness=3),
        *_both_forms(
            rf.Indel,
            triangle=True,
            inserts_anywhere=True,
            edit_factor=1,
            step_kind=INDELS,
            divides_by_sum=True,
        ),
        *_both_forms(
            rf.LCSseq,
            triangle=True,
            inserts_anywhere=True,
            # It counts the unmatched characters of the longer string. The other may have as many.
            edit_factor=2,
            step_kind=INDELS,
            step_factor=2,
            exact_up_to=0,
        ),
        *_both_forms(rf.OSA, inserts_anywhere=True, edit_factor=2, step_kind=SWAPS),
        *_both_forms(
            rf.DamerauLevenshtein,
            _Damerau,
            triangle=True,
            inserts_anywhere=True,
            edit_factor=2,
            step_kind=SWAPS,
            # A swap across a gap takes 2 edits or more, and one step more than that.
            step_factor=1.5,
            exact_up_to=2,
            slowness=50,
        ),
        *_both_forms(rf.Jaro, is_ratio=True, prefix_weight=0.0, slowness=2),
        *_both_forms(rf.JaroWinkler, is_ratio=True, prefix_weight=0.1, slowness=2),
    ]
}
"""The scorer of each of rapidfuzz's distance functions."""


def find_scorer(function: Callable[..., Any]) -> Scorer | None:
    """The scorer for a rapidfuzz distance, and None for any other function.

    It raises for a rapidfuzz similarity, which users easily mistake for a distance.
    """
    plain = function.func if isinstance(function, functools.partial) else function
    module = getattr(plain, "__module__", None) or ""
    name = getattr(plain, "__name__", "")
    if not module.startswith("rapidfuzz"):
        return None
    if not name.endswith("distance"):
        owner = _public_module(plain)
        raise ValueError(
            f"{owner}.{name} is a similarity: it grows with closeness. "
            f"Use metric={_matching_distance(owner, name)}."
        )
    if plain is not function:
        return None  # Its options may undo what is known, even symmetry.
    return KNOWN.get(function) or Scorer(function, name.startswith("normalized"), slowness=50)


def _scorer_named(module: str, name: str) -> Scorer | None:
    if module == "fuzz":
        return TOKEN_SET
    return find_scorer(getattr(getattr(rf, module), name))


def _public_module(function: Callable[..., Any]) -> str:
    """Where users import it from. In rapidfuzz 3, `__module__` names a compiled module instead."""
    modules = {**vars(rf), "fuzz": fuzz}
    owners = [key for key in modules if getattr(modules[key], function.__name__, None) is function]
    # A public name such as `Levenshtein` is preferred to one with an underscore.
    return min(owners, key=lambda key: "_" in key, default=function.__module__.rpartition(".")[2])


def _matching_distance(module: str, similarity: str) -> str:
    """What to pass as `metric=` in place of this similarity."""
    if similarity == "token_set_ratio":
        return "'token_set'"
    if similarity == "ratio":
        return "Indel.normalized_distance"
    if similarity.endswith("similarity"):
        return f"{module}.{similarity.replace('similarity', 'distance')}"
    return f"lambda a, b: 1 - fuzz.{similarity}(a, b) / 100"
