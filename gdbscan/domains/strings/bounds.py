"""What a radius implies for two strings: how many characters may lack a partner."""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.domains.strings.scorers import INDELS, Scorer
from gdbscan.runtime.jit import borrowing

MARGIN = 1e-9  # bounds only prune, so they lean towards keeping a pair


class Bounds(NamedTuple):
    loss: Rows
    """By the longer length: how many of its characters may lack a partner."""
    edits: int
    """The Levenshtein distance is at most `edits * loss`. For Jaro's distances this is 0."""
    steps: int
    limit: Rows
    """By the longer length: how many of the scorer's steps may part two neighbours."""
    eps: float
    prefix_weight: float


def bounds_for(scorer: Scorer, eps: float, longest: int) -> Bounds:
    lengths = np.arange(longest + 1)
    eps = min(eps, 2 * longest + 1.0)
    most = np.floor(eps * (1 + scorer.by_both) * lengths + MARGIN if scorer.normalized else eps)
    loss = np.minimum(most, lengths).astype(np.intp)
    limit = np.minimum(most * scorer.stretch, 2 * lengths).astype(np.intp)
    return Bounds(loss, scorer.edits, scorer.steps, limit, eps, scorer.prefix_weight or 0.0)


def partner_lengths(scorer: Scorer, eps: float, shortest: int, longest: int) -> tuple[float, float]:
    """Under an edit distance: the least and greatest length of a neighbour of such strings."""
    if not scorer.normalized:
        return shortest - eps, longest + eps
    kept = 1 - eps * (1 + scorer.by_both) - MARGIN
    return shortest * kept, longest / kept if kept > 0 else np.inf


@borrowing
def unpaired(bounds: Bounds, a: int, b: int, prefix: int) -> int:
    """The most characters without a partner in two neighbours of lengths a and b, together.

    Less than `abs(a - b)` means that there are no such neighbours.
    """
    if bounds.steps == INDELS:
        return bounds.limit[max(a, b)]
    if bounds.edits:
        return 2 * bounds.loss[max(a, b)] - abs(a - b)
    # With m matches and no transposition, Jaro's distance is (2 - m/a - m/b) / 3.
    matches = (2 - 3 * jaro_radius(bounds, prefix)) * a * b / max(a + b, 1)
    return a + b - 2 * int(np.ceil(matches - MARGIN * a))


@borrowing
def jaro_radius(bounds: Bounds, prefix: int) -> float:
    """The Jaro distance that Winkler's bonus for this common prefix brings within eps."""
    bonus = min(bounds.eps / (1 - prefix * bounds.prefix_weight), 0.3)  # none from 0.3 on
    return max(bounds.eps, bonus) + MARGIN
