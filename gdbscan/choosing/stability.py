"""The radius at which the clusters of the single-linkage tree are most stable.

A component of the tree lives from the radius at which it forms to that at which it merges. Its
stability is its rows times that span, much as in HDBSCAN (Campello, Moulavi and Sander 2013). The
best radius is the one whose components have the largest sum of stabilities.

Invariant: a component that forms and merges at one radius counts for nothing, so no order of tied
edges changes the result.
"""

import math

import numpy as np

from gdbscan.arrays import LARGEST, Floats
from gdbscan.hierarchy.condensed import Dendrogram, subtree_sums
from gdbscan.spaces.magnified import magnified

_LONE_ROW = 1 / 6  # What a row on its own counts for. At 1, leaving all rows apart would win.
_CHAIN_PENALTY = 1 / 3  # The share of the sum that is lost if one component holds all the pairs.
_LARGEST_SHARE = 0.6  # No cluster may hold more of both the rows and the distinct values,
_FEW_VALUES = 10  # unless it has so few values that they may well be spellings of one name.


def most_stable_radius(tree: Dendrogram, rows: Floats, max_eps: float) -> float:
    """The best radius, given the rows that each leaf stands for. A later duplicate has none."""
    n = len(rows)
    formed = np.concatenate([np.zeros(n), tree.height[n:]])
    finite = formed[formed < np.inf]
    radii = np.unique(finite)
    # What never merges lives on past the last merge, as far as the search has shown.
    if len(finite) < len(formed):
        radii = np.unique(np.append(radii, min(max_eps, 2 * float(radii[-1]), LARGEST)))
    birth = np.minimum(np.searchsorted(radii, formed), len(radii) - 1)
    death = birth[tree.parent]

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
    values = _component_sums(tree, np.sign(rows))
    heights = magnified(radii)
    spans = heights[death] - heights[birth]
    stability = total(np.where(sizes > 1, sizes, _LONE_ROW * sizes) * spans)

    # A chain through unrelated objects shows as one component that holds most of the pairs.
    chained = _pairs(largest(sizes)) / np.maximum(total(_pairs(sizes)), 1)
    score = stability * (1 - _CHAIN_PENALTY * np.minimum(chained, 1))

    has_most_rows = sizes > _LARGEST_SHARE * sizes[-1]
    has_most_values = values > max(_LARGEST_SHARE * values[-1], _FEW_VALUES)
    score[birth[has_most_rows & has_most_values].min(initial=len(radii)) :] = 0
    # Rounding in the running sums must not decide between equal scores.
    return float(radii[np.argmax(score >= (1 - 1e-9) * score.max())])


def _component_sums(tree: Dendrogram, by_leaf: Floats) -> Floats:
    by_node = np.zeros(len(tree.parent))
    by_node[: len(by_leaf)] = by_leaf
    return subtree_sums(tree.parent, by_node, math.inf)


def _pairs(sizes: Floats) -> Floats:
    return sizes * (sizes - 1) / 2
