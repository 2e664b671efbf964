"""The radius of duplicate strings, from a histogram of distances between 0 and 1.

`strings.choose` measures the distances from a sample to all other values, and calls this module.
The distance is the metric "names", which blends the cosine distance of 3-grams with edit distance.
Pairs of unrelated strings grow steadily more common with their distance. The pairs in excess of
that growth are taken for duplicates, and the radius covers the bins in which they prevail. A list
with no excess gets a radius that merges next to nothing.

DBSCAN makes *chains*: if a is near b and b is near c, all three are one cluster, however far a is
from c. As a rule `dedupe` then *cuts* the chains with `Clustering.split`, which regroups each
cluster by average distance. Where it does not, one wrong pair joins two whole clusters.

`across_sources` has another estimate, for several lists that each have no duplicates.

The constants were fitted on the lists of benchmarks/dedupe_quality.py, which also checks them.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats

STEP = 0.05
"""The width of a bin of distances. Each radius is a multiple of it."""

TYPO_RADIUS = 0.5
"""The largest radius that needs no evidence of duplicates.

Under the metric "names", it takes in about one typo in a name of two words.
"""

WIDEST = 0.7
"""The largest radius that `for_groups` gives. It does not cap `for_chains` or `across_sources`."""

GROWTH = 1.5
"""From bin to bin, unrelated pairs become at least this many times as common."""

ODDS = 1.7
"""How many duplicate pairs make up for merging one unrelated pair.

It is below 2, since the estimate of the unrelated pairs is an upper bound.
"""

_ODDS_IN_CHAINS = 4  # `ODDS` for chains that are left uncut, where a wrong pair does more harm.
_HARMLESS_SHARE = 0.002  # This many unrelated pairs for each value may be merged without evidence.
_HARMLESS_PAIRS = 1.5  # However short the list is, this many unrelated pairs may be merged.
_ENOUGH_DUPLICATES = 30  # Fewer duplicate pairs do not justify a radius past `TYPO_RADIUS`.
_MOST_EXTRA_BINS = 3  # The radius is widened by this many bins if every value has a duplicate.
# `across_sources` divides by the share of rows that have no neighbour by chance. This floor on that
# share keeps the quotient finite.
_LEAST_SHARE_ALONE = 0.05
_ROUNDING = 1e-9  # It keeps a distance such as 0.15 from slipping into the next bin.


class Excess(NamedTuple):
    """The pairs in each bin of distances, and how many of them may be unrelated."""

    pairs: Floats
    unrelated: Floats
    n_values: float
    """The number of strings, scaled to the sample as `pairs` is."""

    @classmethod
    def of(cls, pairs: Floats, n_values: float) -> "Excess":
        """Bound the unrelated pairs of each bin from above.

        They grow by at least `GROWTH` from bin to bin. So for every j >= i, bin i has at most
        `pairs[j] / GROWTH ** (j - i)` of them, and the least of those is the bound.
        """
        growth = GROWTH ** np.arange(len(pairs))
        # A count is raised by its Poisson error, and by a half so that no bound is 0.
        upper_counts = pairs + np.sqrt(pairs) + 0.5
        scaled_to_first_bin = upper_counts / growth
        least_from_here_on = np.minimum.accumulate(scaled_to_first_bin[::-1])[::-1]
        return cls(pairs, np.minimum(least_from_here_on * growth, pairs), n_values)

    @property
    def duplicates(self) -> float:
        """About how many pairs are duplicates."""
        return float((self.pairs - self.unrelated)[: self._duplicate_bins(ODDS)].sum())

    def for_groups(self) -> float:
        """The radius if chains are cut: the largest average distance within a cluster."""
        bins = self._duplicate_bins(ODDS)
        if bins:
            # The bound on unrelated pairs is too high, and most so where duplicates abound.
            share_with_duplicate = min(1.0, 2 * self.duplicates / self.n_values)
            bins += round(_MOST_EXTRA_BINS * share_with_duplicate**0.5)
        widest = WIDEST if self.duplicates >= _ENOUGH_DUPLICATES else TYPO_RADIUS
        radius = min(bins * STEP, widest)
        return round(max(radius, self._harmless_radius()), 2)

    def for_chains(self) -> float:
        """The radius if chains are left uncut: the longest link between duplicates.

        Only the end of the histogram limits it.
        """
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
        allowed = max(_HARMLESS_SHARE * self.n_values, _HARMLESS_PAIRS)
        bins = int((np.cumsum(self.unrelated) <= allowed).sum())
        return min(TYPO_RADIUS, bins * STEP)


def histogram(distances: Floats, max_radius: float) -> Floats:
    """How many of these distances lie in each bin up to a radius. A bin holds its upper end."""
    within = distances[distances <= max_radius]
    bins = np.maximum(np.ceil(within / STEP - _ROUNDING) - 1, 0)
    return np.bincount(bins.astype(np.intp), minlength=round(max_radius / STEP)).astype(float)


def across_sources(others: Floats, own: Floats, ratio: float, max_radius: float) -> float:
    """The radius for lists without duplicates of their own, or 0 if they share nothing.

    Each list is a *source*. `others` is each sampled row's distance to the nearest row of another
    source, and `own` that to the nearest of its own, which is surely unrelated. The other sources
    have `ratio` times as many rows. Each array below has a share of the rows for each radius.
    """
    near_other = np.cumsum(histogram(others, max_radius)) / len(others)
    near_own = np.cumsum(histogram(own, max_radius)) / len(own)
    # A row has no chance neighbour in the other sources if it has none in `ratio` lists as long as
    # its own.
    by_chance = 1 - (1 - near_own) ** ratio
    error = np.sqrt((near_other + by_chance) / len(others))

    # If a share m of the rows has a true match within the radius, near_other is m + (1 - m) *
    # by_chance. This solves for m, less the sample's error.
    matched = (near_other - by_chance - error) / np.maximum(1 - by_chance, _LEAST_SHARE_ALONE)
    unmatched = 1 - np.max(matched, initial=0)

    # The gain is the right matches less the wrong ones. A share `unmatched * by_chance` of the rows
    # has a neighbour but no true match, so the rest of `near_other` is right. Such a neighbour is
    # wrongly merged only if no true match takes it first, which has the chance `unmatched`. So
    # `unmatched**2 * by_chance` of the rows are wrong.
    gains = near_other - (unmatched + unmatched**2) * by_chance
    best = int(gains.argmax())
    return round((best + 1) * STEP, 2) if gains[best] > 2 * error[best] else 0.0
