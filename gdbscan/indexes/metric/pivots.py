"""A table of each object's distances to a few pivots (LAESA; Micó, Oncina and Vidal 1994).

By the triangle inequality, two objects are at least as far apart as their distances to any pivot
differ. So a neighbour of a query lies in a shell around each pivot, and all other rows are ruled
out with no call of the metric. An object's distances to the pivots are its *coordinates*.

`pivot_table.py` runs the queries. This file chooses the pivots, and filters "spans" (ranges of rows
in the order of a tree) by the table: first by coarse 7-bit coordinates, and then exactly.

Invariant: the filter never drops a row within the radius. `shell` allows for rounding.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, ranges, sample, sample_pairs
from gdbscan.growable import appended
from gdbscan.indexes.metric.halves import Halves, QueryKey, Spans
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import ROUNDING, check_triangles, shell

MOST_PIVOTS = 128
FINITE = 1e100
"""Stands for an infinite distance in a mean or a variance."""

_TRIAL = 4  # Pivots are judged this many at a time, since one alone may be unlucky.
_CANDIDATES = 8  # Each pivot is the best of this many random rows.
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
        coarse = np.zeros((count, width + -width % _BYTES_AT_ONCE), np.uint8)
        coarse[:, :width] = np.minimum(coordinates * self._scale, _COARSE_MAX)
        return coarse.view(np.uint64)


def measured(space: Space, p: Rows, q: Rows, run: Run, cutoff: float = np.inf) -> Floats:
    """`space.distances`, with threads and progress."""

    def chunk(some: Rows) -> Iterator[tuple[Rows, Floats]]:
        yield some, space.distances(p[some], q[some], cutoff)

    distance = np.empty(len(p))
    # `run.waiters` is set if there is an executor, whose workers share one long request best.
    threads = space.threads and not run.waiters
    for some, values in run.stream(chunk, np.arange(len(p)), threads):
        distance[some] = values
    return distance


# Choosing the pivots.


def _choose_pivots(space: Space, need: Need, run: Run) -> tuple[Rows, list[Floats]]:
    """The pivots and their columns. They are added while they save more calls than they cost."""
    n = space.n
    everyone = np.arange(n)
    rng = np.random.default_rng(0)
    # A sample of pairs, from which each new pivot removes those that it proves to be far apart.
    p, q = sample_pairs(n, min(16 * n, BLOCK))
    all_calls = n**2 if need.k else n**2 / 2
    calls_per_pair = all_calls / max(len(p), 1)
    pivots: list[int] = []
    columns: list[Floats] = []
    pairs_left = [len(p)]  # After 0, 1, 2, ... pivots.
    kth_distances = []  # Of each pivot. Their median stands for the radius of a query.
    radius = need.eps
    while count := _pivots_due(pairs_left, calls_per_pair, n):
        chosen = _best_of(space, rng.integers(n, size=(count, _CANDIDATES)), p, q, radius)
        found = measured(space, np.tile(everyone, count), np.repeat(chosen, n), run)
        for pivot, column in zip(chosen.tolist(), found.reshape(count, -1), strict=True):
            if pivots:  # These triangles cost nothing, and are far more than a spot check has.
                check_triangles(space.show, pivots[-1], pivot, everyone, columns[-1], column)
            pivots.append(pivot)
            columns.append(column)
            rank = min(need.k or n, n) - 1
            kth_distances.append(min(need.eps, np.partition(column, rank)[rank]))
            radius = sorted(kth_distances)[len(kth_distances) // 2]
            low, high = shell(column, radius)
            possible = np.flatnonzero((low[p] <= column[q]) & (column[q] <= high[p]))
            p, q = p[possible], q[possible]
            pairs_left.append(len(p))
    return np.array(pivots), columns


def _pivots_due(pairs_left: list[int], calls_per_pair: float, n: int) -> int:
    """How many more pivots to add before their savings are judged again. 0 means stop.

    `pairs_left[i]` is the number of sampled pairs that i pivots leave, each of which stands for
    `calls_per_pair` calls. A pivot costs n calls. Another is added as long as the last `_TRIAL`
    together have saved what they cost. That often settles several in advance, which an executor's
    workers then measure in one trip.
    """
    have = len(pairs_left) - 1
    # Each count from which the savings already repay `_TRIAL` pivots earns one more pivot, even if
    # the new ones save nothing. The first `_TRIAL + 1` need no savings, and a round at most doubles
    # the pivots.
    saved_since = (np.array(pairs_left[-1 - _TRIAL :]) - pairs_left[-1]) * calls_per_pair
    earned = int((saved_since >= _TRIAL * n).sum())
    on_trial = _TRIAL + 1 - have
    return min(max(earned, on_trial), max(have, 1), min(MOST_PIVOTS, n) - have)


def _best_of(space: Space, candidates: Rows, p: Rows, q: Rows, radius: float) -> Rows:
    """From each row of candidates, the one that rules out the most of a sample of the pairs.

    This is incremental selection (Bustos, Navarro and Chávez 2003). The sample is sized so that it
    takes a quarter of the calls that the pivot's column will.
    """
    count, width = candidates.shape
    pairs_each = min(space.n // (8 * width), 256)
    some = sample(len(p), count * pairs_each)
    some = some[: len(some) // count * count].reshape(count, 1, -1)
    # The axes are: the end of the pair, the pivot to choose, its candidate, and the pair.
    ends, pivots = np.broadcast_arrays(np.array([p[some], q[some]]), candidates[:, :, None])
    to_p, to_q = space.distances(ends.ravel(), pivots.ravel()).reshape(ends.shape)
    low, high = shell(to_p, radius)
    ruled_out = ((to_q < low) | (to_q > high)).sum(axis=2)
    return candidates[np.arange(count), ruled_out.argmax(axis=1)]


# Filtering.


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
        i = np.uint64(queries[span])
        # The span's rows are copied behind the results so far, and thinned out there.
        end = found + np.uint64(stops[span] - starts[span])
        for k in range(end - found):
            q[found + k] = members[np.uint64(starts[span]) + k]

        for word in range(0, coarse.shape[1], 2):  # Each round keeps fewer rows, with no branch.
            last_end = end
            end = found
            for k in range(found, last_end):
                row = np.uint64(q[k])
                inside = _TOP_BITS
                for j in range(2):
                    w = np.uint64(word + j)
                    # A byte keeps its top bit exactly if the subtraction does not go below 0.
                    above_low = (coarse[row, w] | _TOP_BITS) - coarse_low[i, w]
                    below_high = coarse_high[i, w] - coarse[row, w]
                    inside &= above_low & below_high
                q[end] = row
                end += np.uint64(inside == _TOP_BITS)

        for k in range(found, end):  # The few that are left get the exact test.
            row = np.uint64(q[k])
            if components[row] == own[i]:
                continue
            outside = False
            for j in range(coordinates.shape[1]):
                outside |= (coordinates[row, j] < low[i, j]) | (coordinates[row, j] > high[i, j])
            if not outside:
                bound = 0.0
                for j in range(bounding):
                    a, b = coordinates[row, j], query_coordinates[i, j]
                    if a != b:  # Two infinite distances say nothing.
                        bound = max(bound, max(a, b) * _SHRINK - min(a, b))
                p[found], q[found], bounds[found] = i, row, bound
                found += np.uint64(1)
    return int(found)
