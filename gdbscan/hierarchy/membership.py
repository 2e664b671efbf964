"""Soft memberships for HDBSCAN: how strongly each row belongs to each selected cluster.

A row's *level* for a cluster is the radius at which it could link to it. For its own cluster, that
is its core distance. For another, it is its least mutual reachability (the greatest of two core
distances and their distance) to one of that cluster's *exemplars*, a few members that stand for it.
As in fuzzy c-means, a row's memberships are in proportion to the inverse squares of its levels.

Invariant: a member's largest membership is that of its own cluster. Its core distance is below the
level at which that cluster was born, and no edge out of the cluster is.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import BLOCK, LARGEST, Floats, Groups, Rows, cached_slices, ranks
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.masked import masked
from gdbscan.hierarchy.parts import balls_and_mask
from gdbscan.results.recipe import Recipe
from gdbscan.results.representatives import evenly_spaced
from gdbscan.runtime.run import Run

_EXEMPLARS = 16  # A membership costs this many distances. So many trace a cluster's rough shape.


def membership_vectors(
    recipe: Recipe, labels: Rows, core: Floats, outlier_scores: Floats, run: Run
) -> Floats:
    """The memberships, as rows by clusters. `labels`, `core` and `outlier_scores` are by row.

    Those of a member add up to 1, and those of a noise row to 1 less its outlier score.
    """
    levels = _levels(recipe, _exemplars(labels, recipe.rank_by_value), core, run)
    members = np.flatnonzero(labels != NOISE)
    levels[members, labels[members]] = np.minimum(core[members], LARGEST)
    totals = np.where(labels == NOISE, 1 - outlier_scores, 1)

    def normalize(rows: slice) -> None:
        own = levels[rows]
        lowest = own.min(axis=1, initial=LARGEST, keepdims=True)
        # As shares of the lowest level, the squares cannot overflow, and level 0 is no exception.
        closeness = np.divide(lowest, own, np.ones_like(own), where=own > lowest) ** 2
        sums = np.maximum(closeness.sum(axis=1), 1)  # A sum is below 1 only if it is 0.
        own[:] = closeness * (totals[rows] / sums)[:, None]

    run.map(normalize, cached_slices(*levels.shape))
    return levels


def _exemplars(labels: Rows, rank_by_value: Callable[[Rows], Rows]) -> list[Rows]:
    """By label: all members if they are few, or else some that are evenly spaced by value."""
    members = np.flatnonzero(labels != NOISE)
    members = members[ranks(rank_by_value(members))]
    clusters = Groups(labels[members])
    return [members[evenly_spaced(clusters[label], _EXEMPLARS)] for label in range(len(clusters))]


def _levels(recipe: Recipe, exemplars: list[Rows], core: Floats, run: Run) -> Floats:
    """Each row's least mutual reachability to the exemplars of each cluster, or infinity."""
    n = len(core)
    balls, mask = balls_and_mask(recipe)
    space = balls.space if mask is None else masked(balls, mask, run).space
    height = BLOCK // _EXEMPLARS // 4  # A block of so many rows keeps its pairs in the cache.

    def columns(some_labels: Rows) -> Iterator[tuple[int, slice, Floats]]:
        for label in some_labels.tolist():
            for start in range(0, n, height):
                rows = np.arange(start, min(start + height, n))
                p, q, distance = space.within(exemplars[label], rows, balls.eps)
                least = np.full(len(rows), np.inf)
                np.minimum.at(least, q - start, np.maximum(np.asarray(distance), core[p]))
                yield label, slice(start, start + height), np.maximum(least, core[rows])

    levels = np.empty((n, len(exemplars)))
    for label, part, column in run.stream(columns, np.arange(len(exemplars)), space.threads):
        levels[part, label] = column
    return levels
