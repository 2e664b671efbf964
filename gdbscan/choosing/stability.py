"""The radius that `suggest_eps` proposes for strings and sets: where the clusters are most stable.

As the radius grows, the components of the single-linkage tree form and merge. A component *lives*
from the radius at which it forms to that at which it merges into a larger one. Its *stability* is
its number of rows times that span, much as in HDBSCAN (Campello, Moulavi and Sander 2013). The
score of a radius is the total stability of the components that live at it, less a penalty if one
of them dominates. The constants of the score are heuristic, and come from no paper.

Invariant: a component that forms and merges at one radius counts for nothing, so no order of tied
edges changes the result.
"""

import math

import numpy as np

from gdbscan.arrays import LARGEST, Floats
from gdbscan.hierarchy.dendrogram import Dendrogram, subtree_sums
from gdbscan.spaces.magnified import magnified

_LONE_ROW = 1 / 6  # What a row on its own counts for. At 1, leaving all rows apart would win.
_CHAIN_PENALTY = 1 / 3  # The share of the sum that is lost if one component holds all the pairs.
# A radius is ruled out once a cluster holds more than this share of both the rows and the distinct
# values, unless it has so few values that they may well be spellings of one name.
_LARGEST_SHARE = 0.6
_FEW_VALUES = 10
_SCORE_ROUNDING = 1e-9  # Scores this close are equal, whatever rounding did to the running sums.


def most_stable_radius(tree: Dendrogram, rows: Floats, max_eps: float) -> float:
    """The smallest radius that has the best score.

    `rows` has, for each leaf of the tree, how many rows have its value, or 0 if it repeats the
    value of an earlier leaf.
    """
    n = len(rows)
    formed = np.concatenate([np.zeros(n), tree.height[n:]])  # The n leaves form at the radius 0.
    radii = _candidate_radii(formed, max_eps)
    # These are positions in `radii`, for each node of the tree.
    birth = np.minimum(np.searchsorted(radii, formed), len(radii) - 1)
    death = birth[tree.parent]  # A component ends where its parent forms.

    def total(by_component: Floats) -> Floats:
        """For each radius, the sum over the components that live at it."""
        gained = np.bincount(birth, by_component, len(radii))
        lost = np.bincount(death, by_component, len(radii))
        return np.cumsum(gained - lost)

    def largest(by_component: Floats) -> Floats:
        """For each radius, the maximum over the components that have formed."""
        peak = np.zeros(len(radii))
        np.maximum.at(peak, birth, by_component)
        return np.maximum.accumulate(peak)

    sizes = _component_sums(tree, rows)
    n_values = _component_sums(tree, np.sign(rows))
    heights = magnified(radii)  # Tiny radii are scaled up, so that products do not underflow.
    spans = heights[death] - heights[birth]
    stability = total(np.where(sizes > 1, sizes, _LONE_ROW * sizes) * spans)

    # A chain through unrelated objects shows as one component that holds most of the pairs.
    chained = _pairs(largest(sizes)) / np.maximum(total(_pairs(sizes)), 1)
    score = stability * (1 - _CHAIN_PENALTY * np.minimum(chained, 1))

    has_most_rows = sizes > _LARGEST_SHARE * sizes[-1]
    has_most_values = n_values > max(_LARGEST_SHARE * n_values[-1], _FEW_VALUES)
    first_ruled_out = birth[has_most_rows & has_most_values].min(initial=len(radii))
    score[first_ruled_out:] = 0
    is_best = score >= (1 - _SCORE_ROUNDING) * score.max()
    return float(radii[np.argmax(is_best)])


def _candidate_radii(formed: Floats, max_eps: float) -> Floats:
    """The distinct radii at which components form, in ascending order."""
    radii = np.unique(formed[formed < np.inf])
    if np.isfinite(formed).all():
        return radii
    # Components that never merge live on until max_eps, or at most twice the last merge's radius.
    return np.unique(np.append(radii, min(max_eps, 2 * float(radii[-1]), LARGEST)))


def _component_sums(tree: Dendrogram, by_leaf: Floats) -> Floats:
    """For each node of the tree, the sum over its leaves. The root is the last node."""
    by_node = np.zeros(len(tree.parent))
    by_node[: len(by_leaf)] = by_leaf
    return subtree_sums(tree.parent, by_node, math.inf)


def _pairs(sizes: Floats) -> Floats:
    return sizes * (sizes - 1) / 2
