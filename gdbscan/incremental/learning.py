"""What a metric has learnt from the objects, and must learn again when they change."""

from collections.abc import Callable, Hashable

from gdbscan.data import Data
from gdbscan.domains.records.gower import GowerSpace
from gdbscan.domains.sets.jaccard import Jaccard, matrix_width
from gdbscan.domains.vectors.whitened import Mahalanobis, StandardizedEuclidean
from gdbscan.protocols.spaces import Measure, Space

_COLLECTIONS = "collections"


def is_settled(taken: Hashable, one_object: Callable[[], Data]) -> bool:
    """Whether what was `learnt` surely holds, with no look at all the objects."""
    return taken is None or (taken == _COLLECTIONS and matrix_width(one_object()) is None)


def learnt(measure: Measure, space: Space, keys: Data) -> Hashable:
    """What this space has taken from its objects, or None if its distances depend on no others."""
    if isinstance(measure, Mahalanobis) and measure.VI is None:
        return object()  # equal to nothing, since any change moves a covariance
    if isinstance(measure, StandardizedEuclidean) and measure.V is None:
        return object()
    if isinstance(measure, Jaccard) and isinstance(keys.values, list):
        # Lists of 0 and 1 are rows of a matrix only while all lists are such.
        return matrix_width(keys) or _COLLECTIONS
    if isinstance(space, GowerSpace):
        return space.triangle, *((c.name, c.range, c.codes is None) for c in space.columns)
    return None
