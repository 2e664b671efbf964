"""What a radius implies for two strings: how many of their characters may be unmatched.

An alignment of two strings matches some characters of one with equal characters of the other. The
rest are *unmatched*. Each edit leaves at most one more character of each string unmatched, so a
radius limits their number, and with it the difference in length. The string indexes prune by these
bounds alone, so they serve any scorer that declares them (see `scorers`).

A *step* is an edit of the kind that the kernels in `verify` count for a scorer.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.domains.strings.jaro import BONUS_BELOW
from gdbscan.domains.strings.scorers import INDELS, Scorer
from gdbscan.runtime.jit import borrowing

MARGIN = 1e-9
"""Bounds are widened by this much, so that rounding loses no pair."""


class Bounds(NamedTuple):
    """A scorer and a radius, in a form that kernels can read."""

    max_unmatched: Rows
    """For each length of the longer string, how many of its characters may be unmatched."""
    max_edits: Rows
    """For each such length, the largest Levenshtein distance of neighbours, unless `is_jaro`."""
    step_kind: int
    """Which edits count as a step: `Scorer.step_kind`."""
    max_steps: Rows
    """For each such length, the most steps between two neighbours."""
    eps: float
    is_jaro: bool
    """Whether the distance is Jaro's or Winkler's, which count no edits."""
    prefix_weight: float
    """Winkler's weight, or 0."""


def bounds_for(scorer: Scorer, eps: float, longest: int) -> Bounds:
    """The bounds for strings of up to the `longest` length."""
    lengths = np.arange(longest + 1)
    eps = min(eps, 2 * longest + 1.0)  # No distance is larger.
    edits = np.floor(eps * scorer.length_factor * lengths + MARGIN if scorer.normalized else eps)
    max_unmatched = np.minimum(edits, lengths).astype(np.intp)
    return Bounds(
        max_unmatched=max_unmatched,
        max_edits=scorer.edit_factor * max_unmatched,
        step_kind=scorer.step_kind,
        max_steps=np.minimum(edits * scorer.step_factor, 2 * lengths).astype(np.intp),
        eps=eps,
        is_jaro=scorer.is_jaro,
        prefix_weight=scorer.prefix_weight or 0.0,
    )


def shortest_neighbors(bounds: Bounds) -> Rows:
    """Under an edit distance, for each length: the least length of a neighbour. It never falls."""
    return np.arange(len(bounds.max_unmatched)) - bounds.max_unmatched


def neighbor_lengths(
    scorer: Scorer, eps: float, shortest: int, longest: int
) -> tuple[float, float]:
    """Under an edit distance: the least and greatest length of a neighbour of such strings."""
    if not scorer.normalized:
        return shortest - eps, longest + eps
    # At least this share of the longer string is matched, and so present in the shorter.
    matched_share = 1 - eps * scorer.length_factor - MARGIN
    greatest = longest / matched_share if matched_share > 0 else np.inf
    return shortest * matched_share, greatest


@borrowing
def unmatched_in_both(bounds: Bounds, a: int, b: int, prefix: int) -> int:
    """The most unmatched characters in two neighbours of lengths a and b, together.

    `prefix` is the length of their common prefix, which only Winkler's bonus depends on. A result
    below `abs(a - b)` means that there are no such neighbours.
    """
    if bounds.step_kind == INDELS:
        return bounds.max_steps[max(a, b)]
    if not bounds.is_jaro:
        # Both strings have equally many matches, so the shorter has abs(a - b) fewer unmatched.
        return 2 * bounds.max_unmatched[max(a, b)] - abs(a - b)
    # With m matches and no transposition, Jaro's distance is (2 - m/a - m/b) / 3. Transpositions
    # only add to it, so solving for m at the radius gives the fewest matches of two neighbours.
    matches = (2 - 3 * jaro_radius(bounds, prefix)) * a * b / max(a + b, 1)
    return a + b - 2 * int(np.ceil(matches - MARGIN * a))


@borrowing
def jaro_radius(bounds: Bounds, prefix: int) -> float:
    """The largest Jaro distance that Winkler's bonus for this common prefix brings within eps."""
    # The bonus multiplies a distance below `BONUS_BELOW` by 1 - prefix * weight.
    with_bonus = min(bounds.eps / (1 - prefix * bounds.prefix_weight), BONUS_BELOW)
    return max(bounds.eps, with_bonus) + MARGIN
