"""One row to stand for each cluster: its heaviest value, and among equals the most central.

The most central is infinitely far from the fewest values, and then has the least total distance.
"""

import copy
import itertools
from typing import Any

import numpy as np

from gdbscan.arrays import (
    BLOCK,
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
from gdbscan.collector import uncollected
from gdbscan.data import Data, is_sparse
from gdbscan.data.equality import sparse_rows
from gdbscan.domains.graphs.paths import PathSpace
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.extending import is_matrix
from gdbscan.results.recipe import Recipe

# An exact medoid costs a cluster's size squared. So in a larger cluster than this, all that tie
# are measured against a few values, the better ones against more, and the best against this many.
_EXACT = 256
_HUGE = 20_000  # without tiles, each probe of such a cluster may be a search of a whole graph
_WHOLE_GRAPH = 3000  # nodes, up to which each of them can afford a search of all
_TILED = 48  # from this size on, a cluster repays a call of a space's `within`


def representatives(
    data: Data, recipe: Recipe | None, labels: Rows, weights: Floats, near: Neighborhoods
) -> Rows:
    """A row for each label.

    A value is what was compared, and of the rows that have it the heaviest object stands for it.
    Strings go by their own spelling first, since a key for them only cleans or cuts them.
    """
    rows = np.flatnonzero(labels >= 0)
    if recipe and is_sparse(data.values) and any(map(is_matrix, recipe.parts)):
        same_object = np.arange(len(rows))  # equal rows of such a matrix need not be one object
    else:
        same_object = _first_equal(data, labels, rows)
    if recipe:
        compared = recipe.compared()
        firsts = [same_object if d is data else _first_equal(d, labels, rows) for d in compared]
    else:
        twins = near.twins(rows) if len(rows) else None
        firsts = [same_object if twins is None else first_equal_in_all([labels[rows], twins])]
    same_value = first_equal_in_all(firsts)

    def heaviest(first: Rows, groups: Rows, allowed: Mask) -> Mask:
        """The allowed rows whose equals weigh most in their group."""
        totals = np.where(allowed, np.bincount(first, weights[rows])[first], -np.inf)
        most = np.full(len(labels), -np.inf)
        np.maximum.at(most, groups, totals)
        return totals == most[groups]

    own, every = labels[rows], np.ones(len(rows), bool)
    places = np.arange(len(rows))
    if _are_strings(data):
        is_tied = heaviest(same_value, own, heaviest(same_object, own, every))
        kept = same_object == places
        return _best(rows[kept], is_tied[kept], labels, near)
    kept = same_value == places
    chosen = _best(rows[kept], heaviest(same_value, own, every)[kept], labels, near)
    standing, fit = np.full(len(rows), len(rows)), heaviest(same_object, same_value, every)
    np.minimum.at(standing, same_value[fit], places[fit])
    return rows[standing[rows.searchsorted(chosen)]]


def _are_strings(data: Data) -> bool:
    if data.are_nodes or not isinstance(data.values, list):
        return False
    return all(issubclass(kind, str | bytes) for kind in set(map(type, data.values)))


def _best(rows: Rows, is_tied: Mask, labels: Rows, near: Neighborhoods) -> Rows:
    """For each label, the most central of the tied among these rows, which differ in value."""
    own = labels[rows]
    values = Groups(own)
    chosen = np.empty(len(values), np.intp)
    chosen[own[is_tied]] = rows[is_tied]
    tiles = isinstance(near, Balls) and near.space.tiles and near.space.cost < 1e-7
    is_open = np.bincount(own[is_tied], minlength=len(values)) > 1
    is_large = values.sizes > (_TILED if tiles else _EXACT)
    for label in np.flatnonzero(is_open & is_large).tolist():
        members, tied = rows[values[label]], rows[values[label][is_tied[values[label]]]]
        for probes, kept in _rounds(len(members), tiles):
            if len(tied) > kept:
                tied = np.sort(_most_central(tied, _spaced(members, probes), near, tiles)[:kept])
        chosen[label] = _most_central(tied, _spaced(members, _EXACT), near, tiles)[0]
    small = np.flatnonzero(is_open & ~is_large)
    for batch in batches(values.sizes[small] ** 2):
        at = values.members(small[batch])
        chosen[small[batch]] = _medoids(
            rows[at], values.sizes[small[batch]], is_tied[at], near, tiles
        )
    return chosen


def confined(part: Any, labels: Rows) -> Neighborhoods:
    """This part, or a copy in which a large graph's paths stay inside their cluster.

    Where there are hubs, a search across even a small cluster would reach most of the graph.
    """
    if isinstance(space := getattr(part, "space", None), PathSpace) and space.n > _WHOLE_GRAPH:
        part = copy.copy(part)
        part.space = space.confined(labels)
    return part


@uncollected()
def _first_equal(data: Data, labels: Rows, rows: Rows) -> Rows:
    """For each of these rows, the position of the first with the same value and label."""
    values = data.values if (matrix := data.matrix()) is None else matrix
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind in "iuf"
    if is_numeric and not np.isnan(values.min(initial=0)):
        first = first_equal_rows(values[rows])
    else:
        keys = sparse_rows(values) if is_sparse(values) else data.hashables()
        first = first_equal(itertools.compress(keys, (labels >= 0).tolist()))
    if np.array_equal(labels[rows[first]], labels[rows]):
        return first
    return first_equal_in_all([labels[rows], first])  # as under `by=`


def _rounds(size: int, tiles: bool) -> list[tuple[int, int]]:
    """How many values to measure against, and how many rows to keep."""
    if size >= _HUGE:
        return [(8, 4096), (64, 64)] if tiles else [(4, 4)]
    return [(16, size // 3), (64, size // 24)] if size > _EXACT else []


def _spaced(rows: Rows, most: int) -> Rows:
    return rows if len(rows) <= most else rows[np.arange(1, 2 * most, 2) * len(rows) // (2 * most)]


def _most_central(tied: Rows, probes: Rows, near: Neighborhoods, tiles: bool) -> Rows:
    """Ascending rows of one cluster, in the order of their distances from the probes."""
    reached, total, step = np.zeros(len(tied)), np.zeros(len(tied)), 8 * BLOCK // len(tied) + 1
    for some in np.split(probes, range(step, len(probes), step)):
        if tiles and isinstance(near, Balls):
            space, places = near.space.take(np.append(tied, some)), np.arange(len(tied) + len(some))
            _, at, distance = space.within(places[len(tied) :], places[: len(tied)], np.inf)
        else:
            at = np.tile(np.arange(len(tied)), len(some))
            distance = near.distances(np.repeat(some, len(tied)), tied[at])
        _add(reached, total, at, np.asarray(distance))
    return tied[np.lexsort((total, -reached))]


def _medoids(rows: Rows, sizes: Rows, is_tied: Mask, near: Neighborhoods, tiles: bool) -> Rows:
    """Of clusters that follow each other in `rows`. Each pair is measured once."""
    starts, places = offsets(sizes), np.arange(len(rows))
    later = np.repeat(starts[1:], sizes) - places - 1
    pairs = Pairs(np.repeat(places, later), ranges(places + 1, later))
    p, q, _ = pairs.where(is_tied[pairs.p] | is_tied[pairs.q])
    own = near.take(rows) if tiles else None  # objects that lie together are quicker to fetch
    distance = own.distances(p, q) if own else near.distances(rows[p], rows[q])
    reached, total = np.zeros(len(rows)), np.zeros(len(rows))
    _add(reached, total, np.append(q, p), np.tile(distance, 2))
    for score in -reached, total:
        score = np.where(is_tied, score, np.inf)
        is_tied = is_tied & (score == np.repeat(np.minimum.reduceat(score, starts[:-1]), sizes))
    return np.minimum.reduceat(np.where(is_tied, rows, rows.max()), starts[:-1])


def _add(reached: Floats, total: Floats, at: Rows, distance: Floats) -> None:
    finite = distance < np.inf
    reached += np.bincount(at, finite, len(reached))
    total += np.bincount(at, np.where(finite, distance, 0), len(total))
