"""The choice behind `Clustering.representatives`: one row to stand for each cluster.

A row's *value* is the part of its object that was compared, such as the columns of the `key`. The
value with the greatest total weight in a cluster wins. Values that tie are the *candidates*, and of
those the medoid wins: the one that has a finite distance to the most values of the cluster, and
then the least sum of those distances. The value is then shown by its heaviest object.

For strings the heaviest object comes first, since a key only cleans or cuts a string. Under
`key=str.lower`, "Ann", "ANN", "ann", "Anne" and "Anne" are four objects with two values. The value
"ann" is the heavier, but the object "Anne" wins.

An exact medoid costs the square of a cluster's size. So in a large cluster the candidates are
measured against a small sample of the values (the *probes*), the better ones against a larger
sample, and so on, as in correlated sequential halving (Baharav and Tse 2019). A *tile* is the
rectangle of all distances between two sets of rows, which some spaces compute very cheaply.
"""

import copy
import itertools
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Array,
    Floats,
    Groups,
    Mask,
    Rows,
    batches,
    first_equal,
    first_equal_in_all,
    first_equal_rows,
    offsets,
    ranges,
)
from gdbscan.data import Data, is_sparse
from gdbscan.data.equality import sparse_rows
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.precomputed import is_matrix
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.results.recipe import Recipe
from gdbscan.runtime import rates

# Sizes of clusters, in distinct values.
_LARGEST_EXACT = 256  # Up to this size the medoid is exact. The last round has this many probes.
_HUGE = 20_000  # From this size on, fewer probes are used, since each may search a whole graph.
_SMALLEST_TILED = 48  # Smaller clusters are measured many at a time, as a tile has a fixed cost.

_DISTANCES_AT_ONCE = 8 * BLOCK  # This bounds the memory of a round.


def representatives(
    data: Data, recipe: Recipe | None, labels: Rows, weights: Floats, near: Neighborhoods
) -> Rows:
    """The representative row of each label. `near` measures the distances."""
    # All arrays below have an entry for each of these rows, and "first" ones hold positions in it.
    rows = np.flatnonzero(labels >= 0)
    cluster = labels[rows]
    first_of_object, first_of_value = _objects_and_values(data, recipe, labels, rows, near)
    object_weight = np.bincount(first_of_object, weights[rows])[first_of_object]
    value_weight = np.bincount(first_of_value, weights[rows])[first_of_value]

    def medoids(first: Rows, is_candidate: Mask) -> Rows:
        is_first = first == np.arange(len(rows))
        return _Medoids(near).by_label(rows[is_first], cluster[is_first], is_candidate[is_first])

    if _are_strings(data):
        is_heaviest = _is_greatest(object_weight, cluster)
        return medoids(first_of_object, _is_greatest(value_weight, cluster, among=is_heaviest))

    winning_rows = medoids(first_of_value, _is_greatest(value_weight, cluster))
    winning_values = rows.searchsorted(winning_rows)  # Each is the first position of its value.
    heaviest_of_value = _first_greatest(object_weight, first_of_value)
    return rows[heaviest_of_value[winning_values]]


def _first_greatest(scores: Array, groups: Rows) -> Rows:
    """By group: the position of the first of its greatest scores."""
    greatest = np.flatnonzero(_is_greatest(scores, groups))
    first = np.full(len(groups), len(groups))
    np.minimum.at(first, groups[greatest], greatest)
    return first


def _is_greatest(scores: Array, groups: Rows, among: Mask | bool = True) -> Mask:
    """Whether each score is the greatest in its group. Only those that are `among` compete."""
    scores = np.where(among, scores, -np.inf)
    greatest = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(greatest, groups, scores)
    return np.asarray((scores == greatest[groups]) & among)


def confined(part: Neighborhoods, labels: Rows) -> Neighborhoods:
    """This relation, or a copy that measures only inside each cluster, if that is quicker.

    `Clustering` builds from such relations the `near` that it passes to `representatives`.
    """
    if part.space is None:
        return part
    space = part.space.confined(labels)
    if space is not part.space:
        part = copy.copy(part)
        part.space = space
    return part


def _objects_and_values(
    data: Data, recipe: Recipe | None, labels: Rows, rows: Rows, near: Neighborhoods
) -> tuple[Rows, Rows]:
    """For each row, the position of its cluster's first equal object, and first equal value."""
    if recipe and is_sparse(data.values) and any(map(is_matrix, recipe.parts)):
        # Equal rows of a sparse matrix of distances need not be one object.
        first_of_object = np.arange(len(rows))
    else:
        first_of_object = _first_in_cluster(data, labels, rows)
    if recipe:
        firsts = [
            first_of_object if compared is data else _first_in_cluster(compared, labels, rows)
            for compared in recipe.compared()
        ]
        return first_of_object, first_equal_in_all(firsts)
    # Without the record of the call, the values are equal that the metric cannot tell apart.
    first = near.twins(rows) if len(rows) else None
    if first is None:
        return first_of_object, first_of_object
    return first_of_object, first_equal_in_all([labels[rows], first])


def _first_in_cluster(data: Data, labels: Rows, rows: Rows) -> Rows:
    """For each clustered row, the position of the first with the same value and label."""
    matrix = data.matrix()
    values = data.values if matrix is None else matrix
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind in "iuf"
    if is_numeric and not np.isnan(values.min(initial=0)):
        first = first_equal_rows(values[rows])
    else:
        keys = sparse_rows(values) if is_sparse(values) else data.hashables()
        first = first_equal(itertools.compress(keys, (labels >= 0).tolist()))
    if np.array_equal(labels[rows[first]], labels[rows]):
        return first
    return first_equal_in_all([labels[rows], first])  # Under `by=`, equal values can be apart.


def _are_strings(data: Data) -> bool:
    if data.are_nodes or not isinstance(data.values, list):
        return False
    return all(issubclass(kind, str | bytes) for kind in set(map(type, data.values)))


class _Elimination(NamedTuple):
    """One round of elimination."""

    probes: int
    """How many values each candidate is measured against."""
    survivors: int
    """How many of the best candidates go on to the next round."""


class _Medoids:
    """Finds the most central of some candidates in each cluster. Ties go to the lowest row."""

    def __init__(self, near: Neighborhoods) -> None:
        self._near = near
        self._tiled_space: Space | None = None  # The space, if its tiles are very cheap.
        if isinstance(near, Balls) and near.space.tiles and near.space.cost < rates.PAIR:
            self._tiled_space = near.space

    def by_label(self, rows: Rows, labels: Rows, is_candidate: Mask) -> Rows:
        """The medoid of each cluster. The rows differ in value, and have these labels."""
        clusters = Groups(labels)
        chosen = np.empty(len(clusters), np.intp)
        chosen[labels[is_candidate]] = rows[is_candidate]
        has_choice = np.bincount(labels[is_candidate], minlength=len(clusters)) > 1
        is_large = clusters.sizes > (_SMALLEST_TILED if self._tiled_space else _LARGEST_EXACT)

        for label in np.flatnonzero(has_choice & is_large).tolist():
            members = rows[clusters[label]]
            chosen[label] = self._of_large(members, members[is_candidate[clusters[label]]])

        small = np.flatnonzero(has_choice & ~is_large)
        for batch in batches(clusters.sizes[small] ** 2):
            some = small[batch]
            at = clusters.members(some)
            chosen[some] = self._of_small(rows[at], clusters.sizes[some], is_candidate[at])
        return chosen

    def _of_large(self, members: Rows, candidates: Rows) -> int:
        """The medoid of one cluster, after rounds that drop its least central candidates."""
        for probes, survivors in self._rounds(len(members)):
            if len(candidates) > survivors:
                ranked = self._ranked(candidates, evenly_spaced(members, probes))
                candidates = np.sort(ranked[:survivors])
        return int(self._ranked(candidates, evenly_spaced(members, _LARGEST_EXACT))[0])

    def _rounds(self, size: int) -> list[_Elimination]:
        """The rounds that come before the last, for a cluster of this size.

        The numbers trade time for centrality. Each round, and the last, costs at most about 20
        distances for each value, or a fixed number in a huge cluster.
        """
        if size <= _LARGEST_EXACT:
            return []
        if size < _HUGE:
            return [
                _Elimination(probes=16, survivors=size // 3),
                _Elimination(probes=64, survivors=size // 24),
            ]
        if self._tiled_space:
            return [_Elimination(probes=8, survivors=4096), _Elimination(probes=64, survivors=64)]
        return [_Elimination(probes=4, survivors=4)]

    def _ranked(self, candidates: Rows, probes: Rows) -> Rows:
        """Ascending candidates, sorted from the most to the least central among the probes."""
        sums = _DistanceSums(len(candidates))
        step = _DISTANCES_AT_ONCE // len(candidates) + 1
        for start in range(0, len(probes), step):
            sums.add(*self._distances(candidates, probes[start : start + step]))
        return candidates[np.lexsort((sums.total, -sums.reached))]

    def _distances(self, candidates: Rows, probes: Rows) -> tuple[Rows, Floats]:
        """For each pair of a candidate and a probe, that candidate's position and the distance."""
        if self._tiled_space:
            space = self._tiled_space.take(np.append(candidates, probes))
            of_candidates, of_probes = np.split(np.arange(space.n), [len(candidates)])
            tile = space.within(of_probes, of_candidates, np.inf)
            return tile.q, np.asarray(tile.distance)
        at = np.tile(np.arange(len(candidates)), len(probes))
        return at, self._near.distances(np.repeat(probes, len(candidates)), candidates[at])

    def _of_small(self, rows: Rows, sizes: Rows, is_candidate: Mask) -> Rows:
        """The exact medoids of clusters of these sizes, which follow each other in `rows`."""
        bounds = offsets(sizes)
        cluster = np.repeat(np.arange(len(sizes)), sizes)
        # Each pair is measured once, from its earlier row.
        positions = np.arange(len(rows))
        n_later = bounds[cluster + 1] - positions - 1
        pairs = Pairs(np.repeat(positions, n_later), ranges(positions + 1, n_later))
        p, q, _ = pairs.where(is_candidate[pairs.p] | is_candidate[pairs.q])
        # Objects that lie together in memory are quicker to fetch.
        gathered = self._near.take(rows) if self._tiled_space else None
        distance = gathered.distances(p, q) if gathered else self._near.distances(rows[p], rows[q])
        sums = _DistanceSums(len(rows))
        sums.add(np.append(q, p), np.tile(distance, 2))

        reaches_most = _is_greatest(sums.reached, cluster, among=is_candidate)
        is_medoid = _is_greatest(-sums.total, cluster, among=reaches_most)
        return np.minimum.reduceat(np.where(is_medoid, rows, rows.max()), bounds[:-1])


class _DistanceSums:
    """For each candidate, how many of its distances are finite, and the total of those."""

    def __init__(self, n: int) -> None:
        self.reached = np.zeros(n)
        self.total = np.zeros(n)

    def add(self, candidates: Rows, distance: Floats) -> None:
        is_finite = distance < np.inf
        self.reached += np.bincount(candidates, is_finite, len(self.reached))
        self.total += np.bincount(candidates, np.where(is_finite, distance, 0), len(self.total))


def evenly_spaced(rows: Rows, most: int) -> Rows:
    """All rows if they are few enough, or else the middle row of each of `most` equal slices."""
    if len(rows) <= most:
        return rows
    return rows[np.arange(1, 2 * most, 2) * len(rows) // (2 * most)]
