"""Soft memberships for HDBSCAN: how strongly each row belongs to each selected cluster.

A row's *level* for a cluster is the radius at which it could link to it. For its own cluster, that
is its core distance. For another, it is its least mutual reachability (the greatest of two core
distances and their distance) to one of that cluster's *exemplars*, a few members that stand for it.
As in fuzzy c-means, a row's memberships are in proportion to the inverse squares of its levels.

Invariant: a member's largest membership is that of its own cluster. Its core distance is below the
radius at which that cluster split off, while every edge out of the cluster weighs at least that.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, LARGEST, Floats, Groups, Rows, cached_slices
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.masked import masked
from gdbscan.hierarchy.parts import balls_and_mask
from gdbscan.results.recipe import Recipe
from gdbscan.results.representatives import evenly_spaced
from gdbscan.runtime.run import Run

_EXEMPLARS = 16  # For each cluster: enough to trace its rough shape, at one distance each per row.


def membership_vectors(
    recipe: Recipe, labels: Rows, core: Floats, outlier_scores: Floats, run: Run
) -> Floats:
    """The memberships, as rows by clusters. `labels`, `core` and `outlier_scores` are by row.

    Those of a member add up to 1, and those of a noise row to 1 less its outlier score.
    """
    levels = _levels(recipe, _exemplars(labels, recipe), core, run)
    members = np.flatnonzero(labels != NOISE)
    levels[members, labels[members]] = np.minimum(core[members], LARGEST)
    totals = np.where(labels == NOISE, 1 - outlier_scores, 1)

    def normalize(rows: slice) -> None:
        """Overwrite the levels of these rows with their memberships."""
        block = levels[rows]
        lowest = block.min(axis=1, initial=LARGEST, keepdims=True)
        # (lowest / level)**2 is in proportion to the inverse square, and cannot overflow. The
        # lowest level itself gets 1 without a division, so it may be 0.
        closeness = np.divide(lowest, block, np.ones_like(block), where=block > lowest) ** 2
        # A sum is at least 1, unless no cluster is in reach. Such a row keeps its zeros.
        sums = np.maximum(closeness.sum(axis=1), 1)
        block[:] = closeness * (totals[rows] / sums)[:, None]

    run.map(normalize, cached_slices(*levels.shape))
    return levels


def _exemplars(labels: Rows, recipe: Recipe) -> list[Rows]:
    """By label: all members if they are few, or else some that are evenly spaced by value."""
    members = np.flatnonzero(labels != NOISE)
    members = members[np.argsort(recipe.rank_by_value(members))]
    clusters = Groups(labels[members])
    return [members[evenly_spaced(clusters[label], _EXEMPLARS)] for label in range(len(clusters))]


def _levels(recipe: Recipe, exemplars: list[Rows], core: Floats, run: Run) -> Floats:
    """Each row's least mutual reachability to the exemplars of each cluster, or infinity."""
    n = len(core)
    # The mask hides the pairs that the call's `by=` and `where=` rule out.
    balls, mask = balls_and_mask(recipe)
    space = balls.space if mask is None else masked(balls, mask, run).space
    block_rows = BLOCK // _EXEMPLARS // 4  # The pairs of this many rows stay in the cache.

    def columns(some_labels: Rows) -> Iterator[tuple[int, slice, Floats]]:
        for label in some_labels.tolist():
            for start in range(0, n, block_rows):
                rows = np.arange(start, min(start + block_rows, n))
                p, q, distance = space.within(exemplars[label], rows, balls.eps)
                least = np.full(len(rows), np.inf)
                np.minimum.at(least, q - start, np.maximum(np.asarray(distance), core[p]))
                yield label, slice(start, start + block_rows), np.maximum(least, core[rows])

    levels = np.empty((n, len(exemplars)))
    for label, part, column in run.stream(columns, np.arange(len(exemplars)), space.threads):
        levels[part, label] = column
    return levels
