"""Scaling up distances that are so tiny that arithmetic on them would lose digits.

Below 2**-1022 floats are subnormal: they have fewer digits, and their reciprocals overflow. A power
of two changes no digit, so results that depend only on ratios of distances stay the same.
"""

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.protocols.spaces import Space

# Distances are tiny if all are below `_TINY`. `_FACTOR` lifts even the least float, 2**-1074, out
# of the subnormal range.
_FACTOR = 2.0**100
_TINY = 2.0**-900


def are_tiny(distances: Floats) -> bool:
    """Whether all finite ones are near the subnormal floats, and not all are 0."""
    return bool(0 < distances.max(initial=0, where=distances < np.inf) < _TINY)


def magnified(distances: Floats) -> Floats:
    """The same distances, or a multiple of them if they are tiny."""
    return distances * _FACTOR if are_tiny(distances) else distances


class Magnified(Space):
    """A multiple of another space's distances."""

    def __init__(self, space: Space) -> None:
        super().__init__(space.n)
        self._space = space
        self.threads = space.threads

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        return self._space.distances(p, q) * _FACTOR

    def keep(self, rows: Rows) -> None:
        self._space = self._space.take(rows)
