"""Where a new object would hang in a hierarchy, if it changed nothing there."""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, run_starts
from gdbscan.pairs import Pairs

_WEIGHED = 256  # under weights, a core distance is sought among no more neighbours than this


class Reach(NamedTuple):
    limits: Floats
    """By label: the highest level at which an object joins. The last entry is for noise."""
    radii: Floats
    """By row: its core distance."""
    masses: Floats
    min_samples: float
    """The mass within a core distance, of which the new object is 1."""

    @property
    def k(self) -> int:
        """How many nearest rows to ask for."""
        most = len(self.masses) if self.masses.max(initial=1) <= 1 else _WEIGHED
        return max(1, math.ceil(min(self.min_samples - 1, most)))

    def lowest(self, lists: Pairs, k: int) -> tuple[Pairs, Floats]:
        """From the k nearest rows `q`, in order: those within `p`'s core distance that have the
        least mutual reachability, and that level. A row at distance 0 comes before all."""
        distance, starts = np.asarray(lists.distance), run_starts(lists.p)
        sizes, masses = np.diff(starts, append=lists.size), self.masses[lists.q]

        def least(values: Floats) -> Floats:
            return np.repeat(np.minimum.reduceat(values, starts), sizes)

        totals = np.cumsum(masses)
        totals -= np.repeat(totals[starts] - masses[starts], sizes)
        enough = totals >= self.min_samples - 1
        enough[(starts + sizes - 1)[sizes >= k]] = True
        core = least(np.where(enough, distance, np.inf))
        levels = np.where(distance <= core, np.maximum(core, self.radii[lists.q]), np.inf)
        levels[distance == 0] = -1
        lowest = levels == least(levels)
        return lists.where(lowest), levels[lowest]
