"""The radius of duplicate strings, from a histogram of distances between 0 and 1.

`strings.choose` measures the distances from a sample to all other values, and calls this module.
Pairs of unrelated strings grow steadily more common with their distance. The pairs in excess of
that growth are taken for duplicates, and the radius covers the bins in which they prevail. A list
with no excess gets a radius that merges next to nothing.

The constants were fitted on the lists of benchmarks/dedupe_quality.py, which also checks them.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats

STEP = 0.05
"""The width of a bin of distances. Each radius is a multiple of it."""

TYPO_RADIUS = 0.5
"""The largest radius that needs no evidence. It takes in about one typo in a name of two words."""

WIDEST = 0.7
"""The largest radius within one list. Only strings from several sources are matched past it."""

GROWTH = 1.5
"""From bin to bin, unrelated pairs become at least this many times as common."""

ODDS = 1.7
"""How many duplicate pairs make up for merging one unrelated pair.

It is below 2, since the estimate of the unrelated pairs is an upper bound.
"""

_ODDS_IN_CHAINS = 4  # The same if chains are not cut, so that one wrong pair joins two clusters.
_HARMLESS_SHARE = 0.002  # So many unrelated pairs for each value may be merged without evidence.
_HARMLESS_PAIRS = 1.5  # A short list may have this many all the same.
_ENOUGH_DUPLICATES = 30  # Fewer duplicate pairs do not justify a radius past `TYPO_RADIUS`.
_MOST_EXTRA_BINS = 3  # The radius is widened by this many bins if every value has a duplicate.
_ROUNDING = 1e-9  # It keeps a distance such as 0.15 from slipping into the next bin.


class Excess(NamedTuple):
    """The pairs in each bin of distances, and how many of them may be unrelated."""

    pairs: Floats
    unrelated: Floats
    values: float
    """The number of values that these pairs are of."""

    @classmethod
    def of(cls, pairs: Floats, values: float) -> "Excess":
        """Bound the unrelated pairs of each bin by all later bins, scaled back by `GROWTH`."""
        growth = GROWTH ** np.arange(len(pairs))
        # A count is raised by its Poisson error, and by a half so that no bound is 0.
        upper_counts = pairs + np.sqrt(pairs) + 0.5
        scaled_to_first_bin = upper_counts / growth
        least_from_here_on = np.minimum.accumulate(scaled_to_first_bin[::-1])[::-1]
        return cls(pairs, np.minimum(least_from_here_on * growth, pairs), values)

    @property
    def duplicates(self) -> float:
        """About how many pairs are duplicates."""
        return float((self.pairs - self.unrelated)[: self._duplicate_bins(ODDS)].sum())

    def for_groups(self) -> float:
        """The radius if chains are cut: the largest average distance within a cluster."""
        bins = self._duplicate_bins(ODDS)
        if bins:
            # The bound on unrelated pairs is too high, and most so where duplicates abound.
            share_with_duplicate = min(1.0, 2 * self.duplicates / self.values)
            bins += round(_MOST_EXTRA_BINS * share_with_duplicate**0.5)
        widest = WIDEST if self.duplicates >= _ENOUGH_DUPLICATES else TYPO_RADIUS
        radius = min(bins * STEP, widest)
        return round(max(radius, self._harmless_radius()), 2)

    def for_chains(self) -> float:
        """The radius if chains are not cut: the longest link between duplicates."""
        radius = self._duplicate_bins(_ODDS_IN_CHAINS) * STEP
        return round(max(radius, self._harmless_radius()), 2)

    def _duplicate_bins(self, odds: float) -> int:
        """How many of the first bins are best merged, if an unrelated pair counts `odds` times.

        It is 0 if the gain from merging them is within the error of their count.
        """
        gains = np.cumsum(self.pairs - odds * self.unrelated)
        best = int(gains.argmax())
        error = np.sqrt(self.pairs[: best + 1].sum())
        return best + 1 if gains[best] > error else 0

    def _harmless_radius(self) -> float:
        """The largest radius up to `TYPO_RADIUS` within which next to no unrelated pair lies."""
        allowed = max(_HARMLESS_SHARE * self.values, _HARMLESS_PAIRS)
        bins = int((np.cumsum(self.unrelated) <= allowed).sum())
        return min(TYPO_RADIUS, bins * STEP)


def histogram(distances: Floats, max_radius: float) -> Floats:
    """How many of these distances lie in each bin up to a radius. A bin holds its upper end."""
    within = distances[distances <= max_radius]
    bins = np.maximum(np.ceil(within / STEP - _ROUNDING) - 1, 0)
    return np.bincount(bins.astype(np.intp), minlength=round(max_radius / STEP)).astype(float)


def across_sources(others: Floats, own: Floats, ratio: float, max_radius: float) -> float:
    """The radius for lists without duplicates of their own, or 0 if they share nothing.

    `others` is each sampled row's distance to the nearest row of another source, and `own` that to
    the nearest of its own, which is surely unrelated. The other sources have `ratio` times as many
    rows. Each array below has a share of the rows for each radius.
    """
    near_other = np.cumsum(histogram(others, max_radius)) / len(others)
    near_own = np.cumsum(histogram(own, max_radius)) / len(own)
    by_chance = 1 - (1 - near_own) ** ratio
    error = np.sqrt((near_other + by_chance) / len(others))

    # The rows beyond chance and the sample's error have a true match. The floor on the divisor
    # keeps the estimate finite where chance alone gives every row a neighbour.
    beyond_chance = (near_other - by_chance - error) / np.maximum(1 - by_chance, STEP)
    unmatched = 1 - np.max(beyond_chance, initial=0)

    # A chance neighbour of an unmatched row is no gain. If both are unmatched, it is also a loss.
    gains = near_other - (unmatched + unmatched**2) * by_chance
    best = int(gains.argmax())
    return round((best + 1) * STEP, 2) if gains[best] > 2 * error[best] else 0.0
