"""The radius of duplicates, from the distances between a sample and all other values.

Pairs of unrelated strings grow steadily more common with their distance. Duplicates are the excess
over that growth. A list with no excess gets a radius that merges next to nothing.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats

STEP = 0.05
"""The width of a bin of distances. Each radius is a multiple of it."""

PLAIN = 0.5
"""The largest radius that needs no evidence. It takes in about one typo in a name of two words."""

GROWTH = 1.5  # From bin to bin, unrelated pairs become at least this many times as common.
_BY_CHANCE = 0.002  # So many pairs for each value may be merged without evidence.
_SURE = 30  # Fewer duplicate pairs than this do not show how far duplicates reach.
WIDEST = 0.7  # Past this, only strings from several sources are matched.
ODDS = 1.7  # What an unrelated pair costs. It is below 2, since their number is an upper bound.
_ODDS_IN_CHAINS = 4  # The same, where one wrong pair joins two clusters.


class Excess(NamedTuple):
    """The pairs in each bin of distances, and how many of them may be unrelated."""

    pairs: Floats
    unrelated: Floats
    values: float
    """The number of values that these pairs are of."""

    @classmethod
    def of(cls, pairs: Floats, values: float) -> "Excess":
        """Each bin bounds the unrelated pairs of all bins before it. Its count has an error."""
        growth = GROWTH ** np.arange(len(pairs))
        bounds = np.minimum.accumulate(((pairs + np.sqrt(pairs) + 0.5) / growth)[::-1])[::-1]
        return cls(pairs, np.minimum(bounds * growth, pairs), values)

    @property
    def duplicates(self) -> float:
        """About how many pairs are duplicates."""
        return float((self.pairs - self.unrelated)[: self._clear(ODDS)].sum())

    def for_groups(self) -> float:
        """The largest average distance between two groups of duplicates."""
        clear = self._clear(ODDS)
        # The bound is cautious, and most so where duplicates abound.
        share = min(1.0, 2 * self.duplicates / self.values)
        radius = (clear + round(3 * share**0.5)) * STEP if clear else 0.0
        widest = WIDEST if self.duplicates >= _SURE else PLAIN
        return round(max(min(radius, widest), self._harmless()), 2)

    def for_chains(self) -> float:
        """The longest link between duplicates, where one wrong link would join two clusters."""
        return round(max(self._clear(_ODDS_IN_CHAINS) * STEP, self._harmless()), 2)

    def _clear(self, odds: float) -> int:
        """How many bins hold mostly duplicates, if an unrelated pair counts `odds` times."""
        gains = np.cumsum(self.pairs - odds * self.unrelated)
        best = int(gains.argmax())
        return best + 1 if gains[best] > np.sqrt(self.pairs[: best + 1].sum()) else 0

    def _harmless(self) -> float:
        """The largest radius up to `PLAIN` within which next to no unrelated pair lies."""
        allowed = max(_BY_CHANCE * self.values, 1.5)
        return min(PLAIN, int((np.cumsum(self.unrelated) <= allowed).sum()) * STEP)


def counts(distances: Floats, reach: float) -> Floats:
    """How many of these distances lie in each bin up to `reach`. A bin holds its upper end."""
    size = round(reach / STEP)
    bins = np.maximum(np.ceil(distances[distances <= reach] / STEP - 1e-9) - 1, 0)
    return np.bincount(bins.astype(np.intp), minlength=size).astype(float)


def across_sources(others: Floats, own: Floats, ratio: float, reach: float) -> float:
    """The radius for lists without duplicates of their own, or 0 if they share nothing.

    `others` is each sampled row's distance to the nearest row of another source, and `own` that to
    the nearest of its own, which is surely unrelated. The other sources have `ratio` times as many
    rows. A wrong match needs two rows that both lack a true one.
    """
    found = np.cumsum(counts(others, reach)) / len(others)
    by_chance = 1 - (1 - np.cumsum(counts(own, reach)) / len(own)) ** ratio
    # Only the excess beyond the sample's error counts.
    error = np.sqrt((found + by_chance) / len(others))
    matched = np.max((found - by_chance - error) / np.maximum(1 - by_chance, STEP), initial=0)
    gains = found - ((1 - matched) + (1 - matched) ** 2) * by_chance
    best = int(gains.argmax())
    return round((best + 1) * STEP, 2) if gains[best] > 2 * error[best] else 0.0
