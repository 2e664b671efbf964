"""A table of each object's distances to a few pivots (LAESA; Micó, Oncina and Vidal 1994).

By the triangle inequality, two objects are at least as far apart as their distances to any pivot
differ. So a neighbour of a query lies in a shell around each pivot, and all other rows are ruled
out with no call of the metric. An object's distances to the pivots are its *coordinates*.

This file chooses the pivots, and filters "spans" (ranges of rows in the order of a tree) by the
table: by coarse 7-bit coordinates, and then exactly. `pivot_table.py` runs the queries.

Rows with one *component* number are linked already, so a query skips those of its own.

Invariant: the filter never drops a row within the radius. `shell` allows for rounding.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, ranges, sample, sample_pairs
from gdbscan.growable import appended
from gdbscan.indexes.brute import measured
from gdbscan.indexes.metric.halves import Halves, QueryKey, Spans
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import ROUNDING, check_triangles, shell

FINITE = 1e100
"""Stands for an infinite distance in a mean or a variance."""

_MOST_PIVOTS = 128
_TRIAL = 4  # Pivots are judged this many at a time, since one alone may be unlucky.
_CANDIDATES = 8  # Each pivot is the best of this many random rows.
_MOST_JUDGING_PAIRS = 256  # Those are compared on at most this many pairs.

_BOUNDING_PIVOTS = 8  # A lower bound from these is tight enough to put candidates in order.
_LEAF = 32  # The most rows in a leaf of the tree.
_SAMPLE = 16  # The rows of a node by which its column is chosen.
# The lowest levels of the tree are not descended: the kernel filters all of their rows sooner.
_SPARED_LEVELS = 3

# A coarse coordinate has 7 bits in a byte. The top bit takes the borrow of a subtraction, so that
# one subtraction of 64-bit words compares eight of them.
_COARSE_MAX = 127
_TOP_BITS = np.uint64(0x8080808080808080)
_BYTES_AT_ONCE = 16  # The kernel tests two words in each round.
_SHRINK = 1 - 4 * ROUNDING  # It keeps a lower bound true in spite of rounding.


class _Members(NamedTuple):
    """What the kernel reads of the members, with a row for each."""

    coordinates: Floats
    coarse: Array
    """The coordinates in 7 bits each, packed into 64-bit words."""
    components: Array
    bounding: int
    """How many pivots go into a lower bound."""


class _Shells(NamedTuple):
    """What it reads of the queries, with a row for each."""

    coordinates: Floats
    low: Floats
    high: Floats
    """The least and the largest coordinates that a neighbour can have."""
    components: Array


class Pivots:
    """The table, and a tree over its columns that costs no call of the metric.

    Attributes
    ----------
    rows : ndarray of int
        The row of each pivot.
    table : ndarray of float64, shape (n, pivots)
        The coordinates of each row.
    tree : Halves
        The rows, halved by one coordinate at each node.
    """

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        self.rows, columns = _choose_pivots(space, need, run)
        self.table = np.column_stack(columns)
        # Only a search for the nearest gains from the tightest lower bound.
        self._bounding = len(columns) if need.k else min(len(columns), _BOUNDING_PIVOTS)
        largest = self.table.max(axis=0, where=self.table < np.inf, initial=1e-300)
        self._scale = _COARSE_MAX / largest
        self._coarse = self._coarsened(self.table)
        self._column_of_node = np.zeros(space.n + 1, np.intp)
        self.tree = Halves(space.n, _LEAF, self._split)

    def coordinates(self, space: Space, rows: Rows) -> Floats:
        """The distances from these rows to the pivots. Rows outside the table are measured."""
        is_known = rows < len(self.table)
        found = self.table[np.where(is_known, rows, 0)]
        if not is_known.all():
            p, q = np.broadcast_arrays(rows[~is_known, None], self.rows)
            found[~is_known] = space.distances(p.ravel(), q.ravel()).reshape(p.shape)
        return found

    def append(self, coordinates: Floats) -> None:
        """Add rows to the table. The tree does not get them."""
        self.table = appended(self.table, coordinates)
        self._coarse = appended(self._coarse, self._coarsened(coordinates))

    def spans(self, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        """The leaves of the tree that each query's ball may reach, past the position `after`."""
        spared = _SPARED_LEVELS if self._is_compiled else 0
        return self.tree.spans(self._key(coordinates), radii, after, spared)

    def around(self, coordinates: Floats, size: int) -> Spans:
        """For each query, this many rows that may well be near it."""
        n = len(self.tree.order)
        middles = self.tree.locate(self._key(coordinates), len(coordinates))
        starts = np.clip(middles - size // 2, 0, max(n - size, 0))
        stops = np.minimum(starts + size, n)
        return Spans(np.arange(len(coordinates)), starts, stops, self.tree.order)

    def filter(
        self, spans: Spans, coordinates: Floats, radii: Floats, components: Array, own: Array
    ) -> Pairs:
        """Each query `p`, the rows `q` of its spans that no pivot rules out, and a lower bound.

        Row `q` is also left out if `components[q]` is the query's `own[p]`.
        """
        low, high = shell(coordinates, radii[:, None])
        table = _Members(self.table, self._coarse, components, self._bounding)
        shells = _Shells(coordinates, low, high, own)
        if not self._is_compiled:
            return _filter_in_numpy(spans, table, shells)
        size = int((spans.stops - spans.starts).sum())
        p, q, bounds = np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
        coarse_shells = self._coarsened(low), self._coarsened(high) | _TOP_BITS
        count = _filter(spans, table, shells, coarse_shells, (p, q, bounds))
        return Pairs(p[:count], q[:count], bounds[:count])

    @property
    def _is_compiled(self) -> bool:
        return not is_small(len(self.table))

    def _key(self, coordinates: Floats) -> QueryKey:
        return lambda queries, nodes: coordinates[queries, self._column_of_node[nodes]]

    def _split(self, nodes: Rows, order: Rows, starts: Rows) -> Floats:
        """Split each node on the column that varies most in a sample of it."""
        sizes = np.diff(starts)
        positions = starts[:-1, None] + sizes[:, None] * np.arange(_SAMPLE) // _SAMPLE
        sampled = np.minimum(self.table[order[positions]], FINITE)
        self._column_of_node[nodes] = sampled.std(axis=1).argmax(axis=1)
        return self.table[order, np.repeat(self._column_of_node[nodes], sizes)]

    @np.errstate(over="ignore")
    def _coarsened(self, coordinates: Floats) -> Array:
        """The coordinates in 7 bits each, packed into 64-bit words.

        Rounding never reverses an order. So a coordinate inside a shell is inside the coarse shell
        too, and the coarse test drops no true neighbour.
        """
        count, width = coordinates.shape
        padding = -width % _BYTES_AT_ONCE
        coarse = np.zeros((count, width + padding), np.uint8)
        coarse[:, :width] = np.minimum(coordinates * self._scale, _COARSE_MAX)
        return coarse.view(np.uint64)


# Choosing the pivots.


def _choose_pivots(space: Space, need: Need, run: Run) -> tuple[Rows, list[Floats]]:
    """The pivots and their columns, one after another (Bustos, Navarro and Chávez 2003).

    A pivot's *column* is its distance to each of the n rows, and so costs n calls of the metric.
    Pivots are added while they rule out enough of a sample of the pairs to save more than that.
    """
    n = space.n
    all_rows = np.arange(n)
    rng = np.random.default_rng(0)
    p, q = sample_pairs(n, min(16 * n, BLOCK))  # The sampled pairs that no pivot rules out yet.
    all_calls = n**2 if need.k else n**2 / 2  # A search for the k nearest meets each pair twice.
    calls_per_pair = all_calls / max(len(p), 1)
    pairs_left = [len(p)]  # After 0, 1, 2, ... pivots.
    pivots: list[int] = []
    columns: list[Floats] = []
    pivot_radii: list[float] = []
    radius = need.eps  # That of a typical query. From the first pivot on, it is their median.
    while count := _pivots_due(pairs_left, calls_per_pair, n):
        chosen = _best_of(space, rng.integers(n, size=(count, _CANDIDATES)), p, q, radius)
        found = measured(space, np.tile(all_rows, count), np.repeat(chosen, n), run)
        for pivot, column in zip(chosen.tolist(), found.reshape(count, -1), strict=True):
            if pivots:  # These triangles cost nothing, and are far more than a spot check has.
                check_triangles(space.show, pivots[-1], pivot, all_rows, columns[-1], column)
            pivots.append(pivot)
            columns.append(column)
            pivot_radii.append(_radius_as_query(column, need))
            radius = sorted(pivot_radii)[len(pivot_radii) // 2]
            left = np.flatnonzero(_may_be_near(column, p, q, radius))
            p, q = p[left], q[left]
            pairs_left.append(len(p))
    return np.array(pivots), columns


def _radius_as_query(column: Floats, need: Need) -> float:
    """How far the pivot of this column would have to search: to its k-th nearest, or to eps."""
    k = need.k or len(column)  # A search by radius alone has k = 0.
    rank = min(k, len(column)) - 1
    return min(need.eps, float(np.partition(column, rank)[rank]))


def _may_be_near(column: Floats, p: Rows, q: Rows, radius: float) -> Mask:
    """Which pairs the pivot of this column does not rule out."""
    low, high = shell(column, radius)
    return (low[p] <= column[q]) & (column[q] <= high[p])


def _pivots_due(pairs_left: list[int], calls_per_pair: float, n: int) -> int:
    """How many more pivots to add before their savings are judged again. 0 means stop.

    `pairs_left[i]` is the number of sampled pairs that i pivots leave, each of which stands for
    `calls_per_pair` calls. Another pivot is added as long as the last `_TRIAL` together have saved
    what they cost. That often settles several in advance, which an executor's workers then measure
    in one trip.
    """
    n_pivots = len(pairs_left) - 1
    # The calls that the last `_TRIAL` pivots have saved, the last `_TRIAL - 1`, and so on. Each sum
    # that repays a trial earns one pivot. If the last 3 repay a trial of 4, then the next is earned
    # by the last 4, and the one after it by those 3, even if the next saves nothing.
    saved_by_last = (np.array(pairs_left[-1 - _TRIAL :]) - pairs_left[-1]) * calls_per_pair
    earned = int((saved_by_last >= _TRIAL * n).sum())
    free = 1 + _TRIAL - n_pivots  # The first pivot and one trial need no savings.
    # Pivots of one trip are chosen blind to each other, so a trip at most doubles their number.
    doubling = max(n_pivots, 1)
    room = min(_MOST_PIVOTS, n) - n_pivots
    return min(max(earned, free), doubling, room)


def _best_of(space: Space, candidates: Rows, p: Rows, q: Rows, radius: float) -> Rows:
    """From each row of `candidates`, the one that rules out the most of a sample of the pairs.

    The sample is sized so that it takes a quarter of the calls that the pivot's column will.
    """
    count, width = candidates.shape
    calls_per_pair = 2 * width  # Both ends are measured against each candidate.
    pairs_each = min(space.n // (4 * calls_per_pair), _MOST_JUDGING_PAIRS)
    some = sample(len(p), count * pairs_each)
    evenly_shared = len(some) // count * count
    some = some[:evenly_shared].reshape(count, 1, -1)
    # The axes are: the end of the pair, the pivot to choose, its candidate, and the pair.
    ends, pivots = np.broadcast_arrays(np.array([p[some], q[some]]), candidates[:, :, None])
    to_p, to_q = space.distances(ends.ravel(), pivots.ravel()).reshape(ends.shape)
    low, high = shell(to_p, radius)
    ruled_out = ((to_q < low) | (to_q > high)).sum(axis=2)
    return candidates[np.arange(count), ruled_out.argmax(axis=1)]


# Filtering by the table.


@np.errstate(invalid="ignore")
def _filter_in_numpy(spans: Spans, table: _Members, shells: _Shells) -> Pairs:
    """`_filter` for a small table, which should not wait for the compiler."""
    sizes = spans.stops - spans.starts
    p = np.repeat(spans.queries, sizes)
    q = spans.members[ranges(spans.starts, sizes)]
    kept = np.flatnonzero(table.components[q] != shells.components[p])
    for column, low, high in zip(table.coordinates.T, shells.low.T, shells.high.T, strict=True):
        p, q = p[kept], q[kept]
        distance = column[q]
        kept = np.flatnonzero(~((distance < low[p]) | (distance > high[p])))
    p, q = p[kept], q[kept]
    bounds = np.zeros(len(kept))
    for j in range(table.bounding):
        a, b = table.coordinates[:, j][q], shells.coordinates[:, j][p]
        np.fmax(bounds, np.maximum(a, b) * _SHRINK - np.minimum(a, b), out=bounds)
    return Pairs(p, q, bounds)


@kernel
def _filter(
    spans: Spans,
    table: _Members,
    shells: _Shells,
    coarse_shells: tuple[Array, Array],
    out: tuple[Rows, Rows, Floats],
) -> int:
    """Write the queries, rows and lower bounds that pass to `out`, and return their number.

    `coarse_shells` has the coarse `low`, and the coarse `high` with its top bits set. Indices are
    unsigned, which spares numba's test for negative ones.
    """
    queries, starts, stops, members = spans
    coordinates, coarse, components, bounding = table
    query_coordinates, low, high, own = shells
    coarse_low, coarse_high = coarse_shells
    p, q, bounds = out
    found = np.uint64(0)
    for span in range(len(queries)):
        query = np.uint64(queries[span])
        # The span's rows are copied to `q[found:end]`, behind the results, and thinned out there.
        end = found + np.uint64(stops[span] - starts[span])
        for k in range(end - found):
            q[found + k] = members[np.uint64(starts[span]) + k]

        for word in range(0, coarse.shape[1], 2):  # Each round keeps fewer rows, with no branch.
            last_end = end
            end = found
            for k in range(found, last_end):
                row = np.uint64(q[k])
                q[end] = row
                end += _is_in_coarse_shells(coarse, row, coarse_low, coarse_high, query, word)

        for k in range(found, end):  # The few that are left get the exact test.
            row = np.uint64(q[k])
            if components[row] != own[query] and _is_in_shells(coordinates, row, low, high, query):
                p[found] = query
                q[found] = row
                bounds[found] = _lower_bound(coordinates, row, query_coordinates, query, bounding)
                found += np.uint64(1)
    return int(found)


@borrowing
def _is_in_coarse_shells(
    coarse: Array, row: np.uint64, low: Array, high: Array, query: np.uint64, first_word: int
) -> np.uint64:
    """1 if the row's 16 coarse coordinates in these two words are in the query's shells, else 0."""
    inside = _TOP_BITS
    for j in range(2):
        word = np.uint64(first_word + j)
        # A byte keeps its top bit exactly if the subtraction does not go below 0.
        above_low = (coarse[row, word] | _TOP_BITS) - low[query, word]
        below_high = high[query, word] - coarse[row, word]
        inside &= above_low & below_high
    return np.uint64(inside == _TOP_BITS)


@borrowing
def _is_in_shells(
    table: Floats, row: np.uint64, low: Floats, high: Floats, query: np.uint64
) -> bool:
    outside = False
    for j in range(table.shape[1]):
        outside |= (table[row, j] < low[query, j]) | (table[row, j] > high[query, j])
    return not outside


@borrowing
def _lower_bound(
    table: Floats, row: np.uint64, queries: Floats, query: np.uint64, n_pivots: int
) -> float:
    """The largest gap between the two objects' distances to one of the first pivots."""
    bound = 0.0
    for j in range(n_pivots):
        a, b = table[row, j], queries[query, j]
        if a != b:  # Two infinite distances say nothing.
            bound = max(bound, max(a, b) * _SHRINK - min(a, b))
    return bound
