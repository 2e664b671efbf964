"""rapidfuzz computes the string distances. This file says what the indexes may assume of each."""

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

# The steps of the four distances that our own kernels can find.
EDITS, SWAPS, INDELS, MISMATCHES = range(4)


@dataclass(frozen=True)
class Scorer:
    function: Callable[..., Any]
    normalized: bool
    triangle: bool = False
    edits: int = 0
    """If not 0: at distance d, the longer string has at most d characters with no partner in a
    common subsequence, and the Levenshtein distance is at most `edits * d`."""
    steps: int = EDITS
    stretch: float = 1
    """At distance d, two strings are at most `stretch * d` of those steps apart."""
    agrees: float = math.inf
    """Up to so many steps, their number is the distance, or its numerator."""
    by_both: bool = False
    """Whether a normalized distance is divided by the sum of the lengths, not by the longer."""
    prefix_weight: float | None = None
    """Winkler's weight, if this is a Jaro distance."""
    count_edits: Callable[..., Any] | None = None
    """The distance before it is normalized, if it may insert a character anywhere for one edit."""
    slowness: float = 1
    """Its time for a pair, relative to Levenshtein's."""

    def max_edits(self, eps: float) -> float:
        """The largest Levenshtein distance of two strings within eps, or infinity."""
        if not self.edits or self.normalized or eps == math.inf:
            return math.inf
        return self.edits * math.floor(eps)

    def prepared(self, strings: list[str]) -> list[str]:
        return strings

    def score_cutoff(self, cutoff: float) -> float:
        """rapidfuzz rounds a ratio's cutoff, so it gets a wider one and the distance decides."""
        return min(cutoff + 1e-6, 1.0) if self.normalized else math.floor(min(cutoff, 2**40))

    def score_type(self, cutoff: float) -> type[np.number[Any]]:
        """The narrowest for a matrix of scores, in which `cutoff + 1` stands for all larger."""
        if self.normalized or not self.edits:
            return np.float64
        return np.uint8 if cutoff < 255 else np.int32

    def passing(self, scores: Array, cutoff: float) -> Mask:
        """Which scores may be of a distance within the cutoff."""
        return scores <= self.score_cutoff(cutoff)

    def distances(self, scores: Array) -> Floats:
        return scores.astype(np.float64, copy=False)


class _Damerau(Scorer):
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
        return max(0, 100 * (1 - cutoff) - 1e-4)

    def passing(self, scores: Array, cutoff: float) -> Mask:
        return scores >= self.score_cutoff(cutoff)

    def distances(self, scores: Array) -> Floats:
        distinct, inverse = np.unique(scores, return_inverse=True)
        return np.array(list(map(_one_division, distinct.tolist())), np.float64)[inverse]


@functools.lru_cache(1 << 16)
def _one_division(score: float) -> float:
    """The ratio of whole numbers behind a score: `1 - 70 / 100` would exceed 0.3."""
    return float(1 - Fraction(score / 100).limit_denominator(10**7))


def _both_forms(
    module: Any, kind: type[Scorer] = Scorer, triangle: bool = False, **facts: Any
) -> list[Scorer]:
    if module in (rf.Levenshtein, rf.Indel, rf.LCSseq, rf.OSA, rf.DamerauLevenshtein):
        facts["count_edits"] = module.distance
    return [
        kind(module.distance, "prefix_weight" in facts, triangle, **facts),
        kind(module.normalized_distance, True, **facts),
    ]


TOKEN_SET = _TokenSet(fuzz.token_set_ratio, normalized=True, slowness=100)
KNOWN = {
    scorer.function: scorer
    for scorer in [
        *_both_forms(rf.Levenshtein, triangle=True, edits=1),
        *_both_forms(rf.Hamming, triangle=True, edits=1, steps=MISMATCHES, slowness=3),
        *_both_forms(rf.Prefix, triangle=True, edits=1, agrees=0, slowness=3),
        *_both_forms(rf.Postfix, triangle=True, edits=1, agrees=0, slowness=3),
        *_both_forms(rf.Indel, triangle=True, edits=1, steps=INDELS, by_both=True),
        *_both_forms(rf.LCSseq, triangle=True, edits=2, steps=INDELS, stretch=2, agrees=0),
        *_both_forms(rf.OSA, edits=2, steps=SWAPS),
        *_both_forms(
            rf.DamerauLevenshtein,
            _Damerau,
            triangle=True,
            edits=2,
            steps=SWAPS,
            stretch=1.5,  # a swap across a gap takes 2 edits or more, and one step more than that
            agrees=2,
            slowness=50,
        ),
        *_both_forms(rf.Jaro, prefix_weight=0.0, slowness=2),
        *_both_forms(rf.JaroWinkler, prefix_weight=0.1, slowness=2),
    ]
}


def find_scorer(function: Callable[..., Any]) -> Scorer | None:
    """The scorer for a rapidfuzz distance, and None for any other function."""
    plain = function.func if isinstance(function, functools.partial) else function
    module, name = getattr(plain, "__module__", None) or "", getattr(plain, "__name__", "")
    if not module.startswith("rapidfuzz"):
        return None
    if not name.endswith("distance"):
        # In rapidfuzz 3, `__module__` names a compiled module that users never import.
        public = {**vars(rf), "fuzz": fuzz}
        owners = (key for key, value in public.items() if getattr(value, name, None) is plain)
        owner = min(owners, key=lambda key: "_" in key, default=module.rpartition(".")[2])
        instead = {"token_set_ratio": "'token_set'", "ratio": "Indel.normalized_distance"}.get(
            name,
            f"{owner}.{name.replace('similarity', 'distance')}"
            if name.endswith("similarity")
            else f"lambda a, b: 1 - fuzz.{name}(a, b) / 100",
        )
        raise ValueError(
            f"{owner}.{name} is a similarity: it grows with closeness. Use metric={instead}."
        )
    if plain is not function:
        return None  # its options may undo what is known, even symmetry
    return KNOWN.get(function) or Scorer(function, name.startswith("normalized"), slowness=50)
