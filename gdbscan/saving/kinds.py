"""The classes of result, each with all of its fields and the check that each must pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Array
from gdbscan.hierarchy.condensed import SelectionOptions as Options
from gdbscan.hierarchy.hdbscan import Hierarchy, Selection
from gdbscan.hierarchy.optics import Ordering, Valleys
from gdbscan.incremental.snapshot import Snapshot
from gdbscan.pairs import Pairs
from gdbscan.results.clustering import Clustering
from gdbscan.results.communities import Communities
from gdbscan.saving.checked import array, expect, mapping, rows, sequence
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.eric import CorrelationHierarchy
from gdbscan.variants.predecon import Preferences

Check = Callable[[Any, int, int], Any]
"""From what was read, and the numbers of rows and of clusters, to the field's value."""


def _by_row(value: Any, n: int, k: int) -> Array:
    expect((array(value, "f", n) >= 0).all(), "a distance or score")
    return np.asarray(value, np.float64)


def _ids(value: Any, n: int, k: int) -> Array:
    return array(value, "i", n)


def _by_label(value: Any, n: int, k: int) -> list[Any]:
    expect(len(sequence(value)) == k, "a list by label")
    return sequence(value)


def _weights(value: Any, n: int, k: int) -> Array | None:
    if value is not None and array(value, "biufO", n).dtype == object:
        expect(set(map(type, value)) <= {int}, "a weight")
    elif value is not None:
        expect(np.isfinite(value).all(), "a weight")
    return value


def _whole(value: Any, n: int, k: int) -> int:
    expect(type(value) is int and 0 <= value < 2**62, "a count")
    return int(value)


def _options(value: Any, n: int, k: int) -> Options:
    return Options(*value).checked(weighted=True)


def _order(value: Any, n: int, k: int) -> Array:
    expect(np.bincount(order := rows(value, n, n), minlength=n).all(), "the order")
    return order


def _forest(value: Any, n: int, k: int) -> Pairs:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    p, q, heights = value
    size = len(heights)
    forest = Pairs(rows(p, size, n), rows(q, size, n), _by_row(heights, size, 0))
    trees = connected_components(csr_array((np.ones(size), (p, q)), shape=(n, n)), False)[0]
    expect(trees == n - size and (heights[:-1] <= heights[1:]).all(), "the spanning forest")
    return forest


_SHARED: dict[str, Check] = {"stats": lambda value, n, k: mapping(value)}
_CLUSTERING: dict[str, Check] = _SHARED | {
    "labels": lambda value, n, k: rows(value, n, k, -1),
    "is_core": lambda value, n, k: array(value, "b", n),
    "n_clusters": _whole,
    "_weights": _weights,
}
_CORRELATIONS: dict[str, Check] = _CLUSTERING | {
    "dimensionality": lambda value, n, k: array(value, "i", k),
    "centers": lambda value, n, k: array(value, "f", k, None),
    "_axes": lambda value, n, k: array(value, "f", k, None, None),
    "directions": _by_label,
}
_DENSITY: dict[str, Check] = _SHARED | {
    "core_distances": _by_row,
    "_forest": _forest,
    "_heaviness": _weights,
}
_SELECTION: dict[str, Check] = _CLUSTERING | {
    "options": _options,
    "probabilities": _by_row,
    "outlier_scores": _by_row,
    "selected": lambda value, n, k: rows(value, k, 2 * n),
}
_HIERARCHY: dict[str, Check] = _DENSITY | {
    "options": _options,
    "min_samples": lambda value, n, k: None if value is None else float(value),
    "counted": lambda value, n, k: None if value is None else array(value, "b", n),
    "_weights": _weights,
}
_ORDERING: dict[str, Check] = _DENSITY | {
    "order": _order,
    "reachability": _by_row,
    "predecessor": lambda value, n, k: rows(value, n, n, -1),
    "min_pts": _whole,
}

FIELDS: dict[type, dict[str, Check]] = {
    Clustering: _CLUSTERING,
    Communities: _CLUSTERING,
    Preferences: _CLUSTERING | {"preferred": _by_label},
    Correlations: _CORRELATIONS,
    CorrelationHierarchy: _CORRELATIONS | {"parents": _by_label},
    Snapshot: _CLUSTERING | {"ids": _ids, "cluster_ids": _ids},
    Selection: _SELECTION,
    Valleys: _CLUSTERING | {"ranges": lambda value, n, k: array(value, "i", None, 2)},
    Hierarchy: _HIERARCHY,
    Ordering: _ORDERING,
}
DENSITIES: dict[type, type] = {Selection: Hierarchy, Valleys: Ordering}
"""What each of these results was taken from."""
