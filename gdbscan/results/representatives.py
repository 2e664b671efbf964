"""One row to stand for each cluster: its heaviest value, and among equals the most central."""

from collections.abc import Callable

import numpy as np

from gdbscan.arrays import Floats, Groups, Rows, batches, offsets, ranges

Distances = Callable[[Rows, Rows], Floats]

# An exact medoid costs a cluster's size squared. So past 256 values, all that tie are measured
# against a few members, and the best against many: (members to measure against, values to keep).
_ROUNDS = ((8, 256), (256, 1))


def representatives(labels: Rows, same: Rows, weights: Floats, distances: Distances) -> Rows:
    """A row for each label. `same` is the first row with the same value in the same cluster."""
    totals = np.bincount(same, weights, len(labels))
    rows = np.flatnonzero((same == np.arange(len(labels))) & (labels >= 0))
    heaviest = np.full(labels.max(initial=-1) + 1, -np.inf)
    np.maximum.at(heaviest, labels[rows], totals[rows])
    members = Groups(labels[rows])
    tied = rows[totals[rows] == heaviest[labels[rows]]]

    for probes, keep in _ROUNDS:
        crowded = np.bincount(labels[tied])[labels[tied]] > keep
        spread = np.zeros((2, len(tied)))
        spread[:, crowded] = _spread(tied[crowded], labels, members, rows, probes, distances)
        tied = tied[np.lexsort((tied, *spread, labels[tied]))]
        sizes = np.bincount(labels[tied])
        tied = tied[ranges(offsets(sizes)[:-1], np.minimum(sizes, keep))]
    return tied


def _spread(
    tied: Rows, labels: Rows, members: Groups, rows: Rows, probes: int, distances: Distances
) -> Floats:
    """From each tied row to evenly spaced values of its cluster: the total of the finite
    distances, and the number of the others."""
    spread = np.zeros((2, len(tied)))
    counts = np.minimum(members.sizes[labels[tied]], probes)
    for batch in batches(counts):
        owner = np.repeat(np.arange(batch.stop - batch.start), counts[batch])
        p, count = tied[batch][owner], counts[batch][owner]
        step = ranges(np.zeros_like(counts[batch]), counts[batch])
        q = rows[members.rows[members.starts[labels[p]] + step * members.sizes[labels[p]] // count]]
        apart = np.flatnonzero(p != q)
        distance = distances(p[apart], q[apart])
        far = np.isinf(distance)
        terms = np.where(far, 0, distance), far
        spread[:, batch] = [np.bincount(owner[apart], term, owner[-1] + 1) for term in terms]
    return spread
