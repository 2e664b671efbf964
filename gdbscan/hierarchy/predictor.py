"""`predict` for a hierarchy: where a new object would attach, if it changed nothing there.

The new object gets a core distance from its nearest fitted rows. Of the rows within that distance,
it *attaches* to the one of least mutual reachability (Campello, Moulavi and Sander 2013), which is
the greatest of the two core distances and their own distance. That value is the *level* of the
attachment. The object takes the row's label if the level is within the *limit* of that cluster.

The base class `Predictor` runs the search, from the `Recipe` that records the clustering call. It
keeps one fitted row of each set of duplicates, and calls those the *members*. It asks `_pick` here
which member each new object attaches to. HDBSCAN and OPTICS differ only in their core distances and
limits.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows, run_starts
from gdbscan.engine.borders import Border
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.stabilities import Stabilities
from gdbscan.indexes.core_distances import weighted_radii
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.predictor import EQUAL, Placement, Predictor
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run

_MOST_WEIGHED = 256  # Under weights, a core distance is sought among no more neighbours than this.


class Prediction(NamedTuple):
    """What `Selection.predict(objects, scores=True)` gives: three arrays, by object."""

    labels: Rows
    """The cluster that it joins, or -1."""
    strengths: Floats
    """Like `probabilities`: how late it would leave that cluster, from 0 (noise) to 1."""
    outlier_scores: Floats
    """Its GLOSH score, from 0 to 1."""


class CoreRule(NamedTuple):
    """The core distances of the fitted rows, and what gives a new object its own."""

    core_distances: Floats
    """By row."""
    weights: Floats
    """By row."""
    min_samples: float
    """The total weight that a core needs. A new object adds 1 to that of its neighbours."""


class AttachingPredictor(Predictor):
    """Labels new objects by the fitted rows that they attach to.

    `limits` has, by label, the highest level at which an object joins that cluster. Objects that
    attach above every limit are noise. They get a placement only under `places_noise`.
    """

    def __init__(
        self,
        recipe: Recipe,
        labels: Rows,
        cores: CoreRule,
        limits: Floats,
        places_noise: bool = False,
    ) -> None:
        # Noise is searched too, since it counts towards a new object's core distance.
        all_rows = np.ones(len(labels), bool)
        eps = math.inf if places_noise else float(limits.max(initial=0))
        super().__init__(recipe, labels, all_rows, eps)
        self._cores = cores
        self._limits = np.append(limits, 0)  # The label of noise, -1, picks the last.

    def labels_at(self, placement: Placement) -> Rows:
        """The label of the row that each object attaches to, or noise if it is past the limit."""
        labels = super().labels_at(placement)
        return np.where(placement.levels <= self._limits[labels], labels, NOISE)

    def _pick(
        self, pairs: Pairs, near: Neighborhoods, rule: Border, labels: Rows
    ) -> tuple[Pairs, Rows]:
        """Pick one of the members `q` near each new object `p`. The border `rule` breaks ties.

        It returns those pairs, with their levels as `distance`, and the objects that equal rows of
        several clusters. The base class looks the latter up among the fitted rows by their values.
        """
        if pairs.distance is None:  # A combination of predicates may list pairs without them.
            pairs = pairs._replace(distance=near.distances(pairs.p, pairs.q))
        tied, levels = self._least_reachability(pairs.nearest(self._nearest_needed))

        equal = tied.where(levels == EQUAL)
        is_other_cluster = (np.diff(equal.p) == 0) & (np.diff(labels[equal.q]) != 0)
        doubtful = equal.p[1:][is_other_cluster]

        p, q, _ = rule.best(tied, labels)  # This keeps one pair for each object.
        first_tied = tied.p.searchsorted(p)  # All pairs of an object have the level of its first.
        return Pairs(p, q, levels[first_tied]), doubtful

    def _least_reachability(self, lists: Pairs) -> tuple[Pairs, Floats]:
        """For each new object `p`, the members `q` of least mutual reachability, and that level.

        `lists` has the nearest members of each object, sorted by `p` and then by distance.
        """
        cores = self._cores_of_members
        distance = np.asarray(lists.distance)
        starts = run_starts(lists.p)
        sizes = np.diff(starts, append=lists.size)
        radii = weighted_radii(lists, cores.weights, cores.min_samples - 1)
        # If a list of full length still weighs too little, its farthest member sets the core
        # distance, since no more neighbours are sought. A shorter list that is too light gives
        # infinity.
        farthest = np.where(sizes >= self._nearest_needed, distance[starts + sizes - 1], np.inf)
        own_core_distance = np.repeat(np.minimum(radii, farthest), sizes)

        # Within the object's core distance, the distance itself is never the greatest of the three.
        levels = np.maximum(own_core_distance, cores.core_distances[lists.q])
        levels[distance > own_core_distance] = np.inf
        levels[distance == 0] = EQUAL  # This level is negative, so an equal row always wins.
        is_lowest = levels == np.repeat(np.minimum.reduceat(levels, starts), sizes)
        return lists.where(is_lowest), levels[is_lowest]

    @functools.cached_property
    def _cores_of_members(self) -> CoreRule:
        """The rule over `_members`, each of which carries the weight of its duplicates."""
        core_distances, weights, min_samples = self._cores
        member_of_row = self._duplicates.sets  # Every row has one, since all rows are searched.
        totals = np.bincount(member_of_row, weights).astype(float)
        return CoreRule(core_distances[self._members], totals, min_samples)

    @functools.cached_property
    def _nearest_needed(self) -> int:
        """How many of the nearest members are sought, to find a new object's core distance."""
        _, weights, min_samples = self._cores
        sought = min_samples - 1  # The object itself adds 1.
        if weights.max(initial=1) > 1:  # `min_samples` may then be a huge total of a few rows.
            sought = min(sought, _MOST_WEIGHED)
        else:
            sought = min(sought, len(weights))
        return max(1, math.ceil(sought))


class SelectionPredictor(AttachingPredictor):
    """HDBSCAN's: a new object joins a cluster below the level at which that split off.

    `selected` has, by label, that cluster's node in the condensed tree of `stabilities`.
    """

    def __init__(
        self,
        recipe: Recipe,
        labels: Rows,
        cores: CoreRule,
        stabilities: Stabilities,
        selected: Rows,
        places_noise: bool,
    ) -> None:
        tree = stabilities.tree
        birth = tree.birth_level[selected]
        just_below_birth = np.nextafter(birth, 0)  # At its birth level it is part of its parent.
        # The root is born at infinity, and so is a component that no edge joins to the others.
        # There the limit is the highest level at which one of its rows falls out.
        highest_exit = _highest_finite(tree.exit_level, labels, len(selected))
        limits = np.where(birth < np.inf, just_below_birth, highest_exit)
        super().__init__(recipe, labels, cores, limits, places_noise)
        self._stabilities = stabilities
        self._selected = np.append(selected, NOISE)  # The label of noise, -1, picks the last.

    def with_scores(self, objects: Any, by: Any, run: Run) -> Prediction:
        """The labels and the scores of new objects. Those of noise need `places_noise`."""
        stabilities = self._stabilities
        tree = stabilities.tree
        placement = self.place(objects, by, run)
        labels = self.labels_at(placement)
        attached = np.flatnonzero(placement.levels < np.inf)
        rows = placement.rows[attached]
        # An object stays in the tree only for as long as the row that it is attached to does.
        exit_levels = np.maximum(placement.levels[attached], tree.exit_level[rows])
        last_clusters = tree.ancestors_at(tree.last_cluster[rows], exit_levels)
        exits = stabilities.lambdas(exit_levels)

        strengths = np.zeros(len(labels))
        strengths[attached] = stabilities.probabilities(self._selected[labels[attached]], exits)
        outlier_scores = np.ones(len(labels))
        outlier_scores[attached] = stabilities.glosh(last_clusters, exits)
        return Prediction(labels, strengths, outlier_scores)


def valley_predictor(recipe: Recipe, labels: Rows, order: Rows, reachability: Floats) -> Predictor:
    """That of OPTICS, for clusters that are stretches of the `order`.

    A new object joins the cluster of its nearest row, if that row is no farther away than the
    highest reachability inside the cluster. The reachability of a valley's first row belongs to the
    wall, and so does not count.
    """
    earlier, later = order[:-1], order[1:]
    inside = later[labels[later] == labels[earlier]]
    limits = _highest_finite(reachability[inside], labels[inside], labels.max(initial=NOISE) + 1)
    # If every row is a core at any radius, the plain distance decides.
    all_cores = CoreRule(np.zeros(len(labels)), np.ones(len(labels)), min_samples=1)
    return AttachingPredictor(recipe, labels, all_cores, limits)


def cut_predictor(recipe: Recipe, labels: Rows, core_distances: Floats, eps: float) -> Predictor:
    """That for scikit-learn's cut of an ordering at eps. A new object joins its nearest core."""
    recipe = recipe.at(eps, "nearest", Run(recipe.n_jobs))
    is_core = (core_distances <= eps) & (labels != NOISE)
    # That cut may give a border row to another cluster than the nearest, or to none.
    return Predictor(recipe, labels, is_core, looks_up_all=True)


def _highest_finite(levels: Floats, labels: Rows, n_clusters: int) -> Floats:
    """By label: the highest of its finite levels, or 0."""
    is_counted = (labels != NOISE) & (levels < np.inf)
    highest = np.zeros(n_clusters)
    np.maximum.at(highest, labels[is_counted], levels[is_counted])
    return highest
