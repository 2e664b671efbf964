"""A table of each object's distances to a few pivots (LAESA; Micó, Oncina and Vidal 1994).

By the triangle inequality, two objects are at least as far apart as their distances to any pivot
differ. So a neighbour of a query lies in a shell around each pivot, and all other rows are ruled
out with no call of the metric. An object's distances to the pivots are its *coordinates*.

`selection.py` chooses the pivots, and `pivot_table.py` runs the queries. This file filters "spans"
(ranges of rows in the order of a tree) by the table: by coarse 7-bit coordinates, and then exactly.

Rows with one *component* number are linked already, so a query skips those of its own.

Invariant: the filter never drops a row within the radius. `shell` allows for rounding.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, ranges
from gdbscan.growable import appended
from gdbscan.indexes.metric.halves import Halves, QueryKey, Spans
from gdbscan.indexes.metric.selection import choose_pivots
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import ROUNDING, shell

FINITE = 1e100
"""Stands for an infinite distance in a mean or a variance."""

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
        self.rows, columns = choose_pivots(space, need, run)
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
