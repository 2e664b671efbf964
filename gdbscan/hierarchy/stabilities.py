"""The stability of HDBSCAN's clusters, their selection, and the scores of the rows.

The definitions are those of Campello, Moulavi and Sander (2013). A *level* is a radius, and its
*lambda* is one over it, so lambda grows with density. A cluster of the condensed tree is *born* at
the lambda at which it splits from its parent, and *dies* where it splits or loses its last row. Its
*stability* is the sum over its rows of the range of lambda for which each stays in it.

Invariant: no selected cluster lies inside another.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.basins import side_by_side
from gdbscan.hierarchy.condensed import ROOT, CondensedTree
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.run import Run

SUM_ROUNDING = 1e-12
"""The share by which rounding may change a sum of weights."""

# Stabilities that differ by less than this share count as equal, so that the order in which they
# were summed does not decide a selection.
_STABILITY_ROUNDING = 1e-10

# The binary exponents between which the lowest level, and the largest stability, need no scaling.
# Floats reach from about 2**-1022 to 2**1023.
_LEVEL_EXPONENTS = (-1000, 500)
_STABILITY_EXPONENTS = (-500, 1000)


class SelectionOptions(NamedTuple):
    """The arguments of `hdbscan` that pick clusters from a hierarchy."""

    min_cluster_size: float
    cluster_selection_method: str
    cluster_selection_epsilon: float
    allow_single_cluster: bool

    def checked(self, weighted: bool) -> "SelectionOptions":
        """These options, or an error. Under weights, sizes need not be whole numbers."""
        if weighted:
            checks.number("min_cluster_size", self.min_cluster_size, least=math.ulp(0))
        else:
            checks.whole("min_cluster_size", self.min_cluster_size, least=2)
        checks.one_of("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf"))
        checks.number("cluster_selection_epsilon", self.cluster_selection_epsilon, least=0)
        return self


def check_max_cluster_size(max_cluster_size: Any, min_cluster_size: float) -> None:
    """Refuse a largest size that is no number, or that allows no cluster. None is no limit."""
    if max_cluster_size is None:
        return
    checks.number("max_cluster_size", max_cluster_size, least=0)
    if max_cluster_size < min_cluster_size:
        raise ValueError(
            errors.argument("max_cluster_size", max_cluster_size)
            + " is below "
            + errors.argument("min_cluster_size", min_cluster_size)
            + ", so no cluster could be selected. Raise it, or leave it out for no limit."
        )


def lowest_level(forest: Pairs, core: Floats, weights: Floats) -> float:
    """The least level above 0 in a sorted forest, or infinity. `core` and `weights` are by row."""
    edges = np.asarray(forest.distance)
    first_above_zero = edges.searchsorted(0, "right")
    lightest_edge = edges[first_above_zero] if first_above_zero < len(edges) else math.inf
    # A row of weight 2 counts as two rows, with an edge between them at its core distance.
    inside_rows = core[weights > 1]
    return float(inside_rows[inside_rows > 0].min(initial=lightest_edge))


class Stabilities:
    """A condensed tree in terms of lambda, and the scores that follow from it.

    Parameters
    ----------
    tree : CondensedTree
    weights : ndarray of float64
        By row.
    lowest : float
        The lowest level above 0. Level 0 takes twice its lambda, in place of infinity.
    run : Run

    Attributes
    ----------
    birth, death : ndarray of float64
        By cluster: the lambdas at which it appears, and at which it splits or vanishes.
    exit : ndarray of float64
        By row: the lambda at which it falls out of its last cluster.
    size : ndarray of float64
        By cluster: the weight of its rows at its birth.
    stability : ndarray of float64
        By cluster.
    """

    def __init__(self, tree: CondensedTree, weights: Floats, lowest: float, run: Run) -> None:
        self.tree = tree
        # A lambda is `_unit` over its level. The unit is 1 unless the lowest level is extremely
        # small or large. It is then a power of two that keeps the lambdas within the range of
        # floats.
        self._unit = math.ldexp(1, _excess(math.frexp(lowest)[1], *_LEVEL_EXPONENTS))
        self._lambda_at_zero = 2 * self._unit / lowest if lowest < math.inf else 1.0
        self.birth = self.lambdas(tree.birth_level)
        self.exit = np.empty(len(weights))

        def convert(rows: slice) -> None:
            self.exit[rows] = self.lambdas(tree.exit_level[rows])

        run.map_slices(convert, len(weights))
        self.death = self.birth.copy()
        np.maximum.at(self.death, tree.parent[1:], self.birth[1:])
        own_size, _ = side_by_side(
            run,
            len(weights),
            lambda: np.bincount(tree.last_cluster, weights, len(tree.parent)),
            lambda: np.maximum.at(self.death, tree.last_cluster, self.exit),
        )
        self.size = np.asarray(own_size, float)
        self._last_death = self.death.copy()  # The latest death of the cluster or of any below it.
        _pass_up(tree.parent, self.size, self._last_death)
        self.stability = self._stabilities(weights, run)

    def lambdas(self, levels: Floats) -> Floats:
        """The lambda of each level. It is finite even at level 0."""
        with np.errstate(divide="ignore", over="ignore"):
            return np.minimum(self._unit / levels, self._lambda_at_zero)

    def select(self, options: SelectionOptions, max_size: float, slack: float) -> Rows:
        """By row: its selected cluster, or -1. No cluster heavier than `max_size` is selected.

        `slack` is a rounding error. A level that close to `cluster_selection_epsilon` equals it.
        """
        is_allowed = self.size <= max_size * (1 + SUM_ROUNDING)
        is_allowed[ROOT] &= bool(options.allow_single_cluster)
        if options.cluster_selection_method == "eom":
            is_chosen = self.most_stable(is_allowed)
        else:
            is_chosen = self.tree.is_leaf & is_allowed
        epsilon = options.cluster_selection_epsilon
        if not epsilon:
            return self.clusters_of_rows(is_chosen)

        is_chosen = self._merged_below(epsilon - slack, is_chosen, is_allowed)
        clusters = self.clusters_of_rows(is_chosen)
        if is_chosen[ROOT]:  # It keeps the rows that stay until epsilon, or else until its death.
            clusters[self.tree.exit_level > max(epsilon + slack, self._root_death_level())] = NOISE
        return clusters

    def most_stable(self, is_allowed: Mask) -> Mask:
        """Excess of mass: the allowed clusters that are as stable as the best selection below."""
        stability = np.where(is_allowed, self.stability, -1)  # -1 loses to the empty selection.
        best_below = np.zeros(len(stability))
        _sum_best_selections(self.tree.parent, stability, best_below)
        return stability * (1 + _STABILITY_ROUNDING) >= best_below

    def clusters_of_rows(self, is_chosen: Mask) -> Rows:
        """By row: the highest chosen cluster that holds it, or -1."""
        clusters = self.tree.topmost(is_chosen)[self.tree.last_cluster]
        if is_chosen[ROOT]:  # It is born at infinity, so it also holds rows that nothing connects.
            clusters[self.exit == 0] = NOISE
        return clusters

    def row_scores(self, selected: Rows, run: Run) -> tuple[Floats, Floats]:
        """The probability and the outlier score of each row, given its selected cluster."""
        probabilities = np.empty(len(selected))
        outlier_scores = np.empty(len(selected))

        def score(rows: slice) -> None:
            probabilities[rows] = self.probabilities(selected[rows], self.exit[rows])
            outlier_scores[rows] = self.glosh(self.tree.last_cluster[rows], self.exit[rows])

        run.map_slices(score, len(selected))
        return probabilities, outlier_scores

    def probabilities(self, selected: Rows, exits: Floats) -> Floats:
        """For some rows, their exit as a share of the death of their selected cluster.

        It is at most 1, and 0 for noise, whose `selected` is -1.
        """
        death = self.death[selected]
        is_defined = (selected != NOISE) & (death > 0)
        return np.divide(np.minimum(exits, death), death, np.zeros(len(death)), where=is_defined)

    def glosh(self, last_clusters: Rows, exits: Floats) -> Floats:
        """The outlier scores of rows that leave these clusters at these lambdas.

        This is GLOSH (Campello, Moulavi, Zimek and Sander 2015): how early a row leaves, compared
        with the last row of that cluster or of any below it.
        """
        last_death = self._last_death[last_clusters]
        return 1 - np.divide(exits, last_death, np.zeros(len(exits)), where=last_death > 0)

    def _stabilities(self, weights: Floats, run: Run) -> Floats:
        tree = self.tree
        sizes = self.size
        # No stability exceeds the total weight times the last death. If that product is extreme,
        # the weights are scaled by a power of two to keep it within the range of floats.
        largest_exponent = math.frexp(sizes[ROOT])[1] + math.frexp(self._last_death[ROOT])[1]
        if excess := _excess(largest_exponent, *_STABILITY_EXPONENTS):
            weights = np.ldexp(weights, -excess)
            sizes = np.ldexp(sizes, -excess)
        # A row stays until it falls out, or else until it passes into a child cluster.
        by_row = np.empty(len(weights))

        def until_falling_out(rows: slice) -> None:
            by_row[rows] = (self.exit[rows] - self.birth[tree.last_cluster[rows]]) * weights[rows]

        run.map_slices(until_falling_out, len(weights))
        by_child = sizes * (self.birth - self.birth[tree.parent])
        count = len(tree.parent)
        fallen_out = np.bincount(tree.last_cluster, by_row, count)
        return np.asarray(fallen_out + np.bincount(tree.parent, by_child, count), float)

    def _merged_below(self, level: float, is_chosen: Mask, is_allowed: Mask) -> Mask:
        """A chosen cluster born below this level gives way to its parent (Malzer and Baum 2020)."""
        tree = self.tree
        is_chosen = tree.topmost(is_chosen) == np.arange(len(is_chosen))
        gives_way = ((tree.birth_level < level) & is_allowed[tree.parent]).tolist()
        for cluster, parent in tree.bottom_up():
            if gives_way[cluster] and is_chosen[cluster]:
                is_chosen[parent] = True
        return is_chosen

    def _root_death_level(self) -> float:
        """The level at which the root splits or, if it never does, loses its last row."""
        if len(self.tree.parent) > 1:
            return float(self.tree.birth_level[1])
        return float(self.tree.exit_level.min(initial=math.inf))


def _excess(exponent: int, lowest: int, highest: int) -> int:
    """How far a binary exponent lies outside this range.

    Lambdas and stabilities that would leave the range of floats are all scaled by that power of
    two, which changes no comparison and no ratio.
    """
    return exponent - min(max(exponent, lowest), highest)


@tiered
def _pass_up(parent: Rows, size: Floats, death: Floats) -> None:
    """Give each cluster the total size and the latest death of itself and all below it."""
    for cluster in range(len(parent) - 1, ROOT, -1):
        above = parent[cluster]
        size[above] += size[cluster]
        if death[cluster] > death[above]:
            death[above] = death[cluster]


@tiered
def _sum_best_selections(parent: Rows, stability: Floats, best_below: Floats) -> None:
    """Fill `best_below`, all 0 at first, with the stability of the best selection below each."""
    for cluster in range(len(parent) - 1, ROOT, -1):
        own, below = stability[cluster], best_below[cluster]
        best_below[parent[cluster]] += own if own > below else below
