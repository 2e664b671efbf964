"""The index "pivots" for any metric with the triangle inequality. The M-tree shares its search.

A pivot is a row whose distance to every row is stored, and a row's "coordinates" are its distances
to the pivots. `pivots.py` holds the table. A query has three stages:

1. A tree finds "spans": ranges of rows, in the tree's order, that may hold neighbours.
2. The table rules out most of those, and gives the others a lower bound on their distance.
3. The metric measures what is left, lowest bounds first, as in LAESA (Micó, Oncina and Vidal 1994).
   Early results then make later calls needless.

A query also skips the rows of its own "component", which are known to be linked with it already.
Deleted rows have the component NONE. So does a query that has no component, which thus skips them.

An `extended` search has a space with further rows, from `n` on, which the tree lacks. `scanner`
serves those for `Incremental`, by stage 2 alone.

Invariant: the first two stages only rule rows out, by the triangle inequality.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches, offsets, ranges, sample_pairs
from gdbscan.engine.union_find import CachedLabels
from gdbscan.indexes.brute import lone_cost
from gdbscan.indexes.metric.halves import Spans
from gdbscan.indexes.metric.pivots import Pivots
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Index, Need, Search, reachability
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell

NONE = -1
"""No component, or no position."""

# For the estimate of the cost.
_TYPICAL_PIVOTS = 16  # Each is measured against every row.
_TYPICAL_PRUNING = 20  # One pair in this many is measured. The truth shows only after the build.
_SORT_A_CANDIDATE = 10 * rates.PAIR  # A search for the nearest sorts them again in each round.
_CHEAP_CALL = 5 * _SORT_A_CANDIDATE  # Beside a call that is quicker, that sorting counts.
_LEAST_SHARE = 0.01  # A search for the nearest is assumed to measure at least this share of rows.
_SAMPLED_PAIRS = 21  # These estimate the intrinsic dimension. They are few, as calls may be costly.
_GROWTH_PER_DIMENSION = 2.5  # Each dimension multiplies the rows that such a search measures.
_MOST_DIMENSIONS = 6  # So small a sample must not rule out the pivots for many rows.

# Candidates are measured in pieces, between which those that have become needless are dropped. That
# has an overhead, so a piece must take some time.
_PIECE_SECONDS = 2 * rates.SETUP
_FOREST_PIECE_SECONDS = 300 * rates.PYTHON_CALL
_FEWEST_EDGES = 128  # The smallest piece in a forest.
_SLOW_CALL = 10 * rates.SETUP  # Past this, one call at a time is enough to hide any overhead.


class PivotTable(Index):
    """The index "pivots". It measures only its table and the candidates, and so makes few calls."""

    needs_triangle = True
    suits_any_radius = True
    overhead = 1.0
    """A factor on `cost`, which a subclass with a slower search raises."""

    def cost(self, space: Space, need: Need) -> float:
        """Seconds to fill the table, to test each pair by it, and to measure a `share` of them."""
        pairs = space.n**2 / 2
        share = 1 / _TYPICAL_PRUNING
        per_call = lone_cost(space)
        # With cheap calls a scan may find the k nearest sooner, so the estimate must be finer.
        has_cheap_calls = not space.tiles and space.cost < _CHEAP_CALL
        if need.k and has_cheap_calls:
            share = max(_LEAST_SHARE, _share_near_the_nearest(space, need.k))
            per_call += _SORT_A_CANDIDATE
        calls = _TYPICAL_PIVOTS * space.n + share * pairs
        filtering = 3 * rates.OPERATION * pairs  # The table's test of each pair.
        return self.overhead * (calls * per_call + filtering + 5 * rates.SETUP)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return PivotSearch(space, need, run)


def _share_near_the_nearest(space: Space, k: int) -> float:
    """The share of rows that a search for the k nearest must measure.

    It grows with the intrinsic dimension (Chávez, Navarro, Baeza-Yates and Marroquín 2001).
    """
    distances = space.distances(*sample_pairs(space.n, _SAMPLED_PAIRS))
    if not (len(distances) and np.isfinite(distances).all() and np.ptp(distances)):
        return 1 / _TYPICAL_PRUNING
    distances = distances / distances.max()
    dimension = distances.mean() ** 2 / (2 * distances.var())
    return float(min(1, k * _GROWTH_PER_DIMENSION ** min(dimension, _MOST_DIMENSIONS) / space.n))


class _Queries(NamedTuple):
    """One batch of queries. Each field has an entry for each."""

    rows: Rows
    coordinates: Floats
    radii: Floats
    component: Array
    """The component whose rows the query skips, or NONE."""
    after: Rows
    """The position up to which it skips all rows, or NONE."""


class PivotSearch(Search):
    """A search by a table of pivots. A metric tree overrides `order` and `spans`.

    Attributes
    ----------
    pivots : Pivots
        The table.
    singletons : ndarray of int
        Each row's component while nothing is linked: the row itself, or NONE once it is deleted.
    """

    threads = True
    finds_minimum_edges = True
    _unindexed: Floats
    """The coordinates of the rows from `n` on, as far as `scanner` has met them."""

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space)
        self.pivots = Pivots(space, need, run)
        self.singletons = np.arange(space.n)
        self._forget_unindexed()

    @property
    def order(self) -> Rows:
        """The row at each position."""
        return self.pivots.tree.order

    def spans(self, rows: Rows, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        """Where each row's neighbours may be, among those at a position past `after`."""
        return self.pivots.spans(coordinates, radii, after)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for batch in _cut(rows, self._batch_size):
            for found in self._candidates(self._queries(batch, eps), self.singletons):
                asking = batch[found.p]
                yield Pairs.concatenate(
                    self.space.close(asking[piece], found.q[piece], eps)
                    for piece in self._pieces(found.size)
                )

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """Each row meets those at later positions. `joined` maps rows to their clusters so far."""

        def look_up() -> Rows:
            return np.where(self.singletons == NONE, NONE, joined(self.singletons))

        order = self.order
        labels = CachedLabels(self.singletons, look_up, cost=self.n)
        for batch in _cut(positions, self._batch_size):
            components = labels.get()  # These may be stale, but `joined` never is.
            rows = order[batch]
            queries = self._queries(rows, eps)._replace(component=components[rows], after=batch)
            for found in self._candidates(queries, components):
                # Likely neighbours go first: they make and join cores, which spares later calls.
                found = _least_first(found)
                labels.charge(found.size)
                for piece in self._pieces(found.size):
                    p, q = rows[found.p[piece]], found.q[piece]
                    apart = joined(p) != joined(q)
                    yield self.space.close(p[apart], q[apart], eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        # Longer lists mean fewer queries at a time.
        for batch in _cut(rows, max(1, self._batch_size // (1 + k // 64))):
            queries = self._queries(batch, eps)
            queries = queries._replace(radii=self._first_radii(queries, k))
            for found in self._candidates(queries, self.singletons):
                best, _ = self._closest(queries, found, k)
                yield best._replace(p=batch[best.p])

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees."""

        def search(chunk: Rows) -> Iterator[Pairs]:
            for batch in _cut(chunk, self._batch_size):
                queries = self._queries(batch, forest.radii(batch))
                queries = queries._replace(component=forest.components[batch])
                for found in self._candidates(queries, forest.components):
                    yield from self._best_edges(found._replace(p=batch[found.p]), forest)

        for group in forest.one_of_each_first(rows):
            yield from run.stream(search, group, self.space.threads)

    def _best_edges(self, candidates: Pairs, forest: Forest) -> Iterator[Pairs]:
        """Measure the lightest first, which shrinks `forest.radii` and so rules out later ones."""
        least_weights = _least_first(reachability(candidates, forest.core))
        step = max(_FEWEST_EDGES, int(_FOREST_PIECE_SECONDS / self.space.cost))
        for start in range(0, least_weights.size, step):
            some = least_weights.where(slice(start, start + step))
            p, q, _ = some.within(forest.radii(some.p))
            if len(p):
                yield forest.best_edges(self.space.close(p, q, forest.radii(p).max()))

    def extended(self, space: Space) -> Search | None:
        # New objects can void the inequality, as a missing value does under Gower's distance.
        return self.over(space) if space.triangle == self.space.triangle else None

    def scanner(self) -> Callable[[Rows, Rows, float], Pairs]:
        """A function that compares rows with the new rows from `n` on, which the tree lacks.

        Those get coordinates too, so that the pivots filter the scan.
        """
        new = np.arange(self.n + len(self._unindexed), self.space.n)
        if len(new):
            more = self.pivots.coordinates(self.space, new)
            self._unindexed = np.vstack([self._unindexed, more])
        return self._filtered_scan

    def _forget_unindexed(self) -> None:
        self._unindexed = np.empty((0, len(self.pivots.rows)))

    def _filtered_scan(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        is_unindexed = rows >= self.n
        coordinates = self.pivots.table[np.where(is_unindexed, 0, rows)]
        coordinates[is_unindexed] = self._unindexed[rows[is_unindexed] - self.n]
        lows, highs = shell(coordinates, eps)
        columns = self._unindexed[others - self.n].T
        possible = np.ones((len(rows), len(others)), bool)
        for low, high, column in zip(lows.T, highs.T, columns, strict=True):
            possible &= (low[:, None] <= column) & (column <= high[:, None])
        i, j = np.nonzero(possible)
        return self.space.close(rows[i], others[j], eps)

    @property
    def _batch_size(self) -> int:
        """Queries at a time: enough to hide NumPy's overhead, few enough to hear Ctrl-C."""
        # The pivots usually leave less than a 64th of all rows, so the candidates fit in a block.
        by_memory = min(max(64 * BLOCK / self.n, 16), 1024)
        return int(min(by_memory, 1 + _SLOW_CALL / self.space.cost))

    def _pieces(self, size: int) -> Iterator[slice]:
        """Cut so many candidates into the pieces that are measured in one call."""
        fewest = 8 if self.space.cost < _SLOW_CALL else 1
        step = int(max(_PIECE_SECONDS / self.space.cost, fewest))
        return (slice(start, start + step) for start in range(0, size, step))

    def _queries(self, rows: Rows, radii: float | Floats) -> _Queries:
        """Queries that skip only the deleted rows."""
        nothing = np.full(len(rows), NONE)
        coordinates = self.pivots.coordinates(self.space, rows)
        return _Queries(rows, coordinates, np.full(len(rows), radii, float), nothing, nothing)

    def _candidates(self, queries: _Queries, components: Array) -> Iterator[Pairs]:
        """The rows that the tree and the table cannot rule out. `components` is by row.

        In each block, `p` is an index into `queries`, `q` is a candidate, and `distance` is a lower
        bound. All candidates of a query come in one block.
        """
        rows, coordinates, radii, own_component, after = queries
        spans = self.spans(rows, coordinates, radii, after)
        first_span = offsets(np.bincount(spans.queries, minlength=len(rows)))
        rows_per_query = np.diff(offsets(spans.stops - spans.starts)[first_span])
        for batch in batches(rows_per_query):
            some = spans.part(first_span[batch.start], first_span[batch.stop])
            yield self.pivots.filter(some, coordinates, radii, components, own_component)

    def _first_radii(self, queries: _Queries, k: int) -> Floats:
        """Upper bounds on the k-th distances, from rows that lie close by in the pivots' tree."""
        _, coordinates, radii, own_component, _ = queries
        # Several times k rows, and a leaf's worth more, leave a choice of k with low bounds.
        spans = self.pivots.around(coordinates, 4 * k + 32)
        found = self.pivots.filter(spans, coordinates, radii, self.singletons, own_component)
        _, radii = self._closest(queries, found, k, rounds=1)
        return radii

    def _closest(
        self, queries: _Queries, found: Pairs, k: int, rounds: float = math.inf
    ) -> tuple[Pairs, Floats]:
        """The k nearest of these candidates, and the queries' radii cut to their k-th distances.

        Each round measures twice as many of a query's candidates, the least lower bounds first,
        and then drops those whose bound is past its radius. In `found` and in the result, `p` is
        an index into `queries`.
        """
        found = found.where(np.lexsort((np.asarray(found.distance), found.p)))
        sizes = np.bincount(found.p)
        rank = ranges(np.zeros_like(sizes), sizes)  # The place of each in its query's list.
        radii = queries.radii
        best = Pairs.concatenate([])
        due_ranks = k
        while found.size and rounds:
            is_due = rank < due_ranks
            query, q, _ = found.where(is_due)
            distances = [
                self.space.distances(
                    queries.rows[query[piece]], q[piece], radii[query[piece]].max()
                )
                for piece in self._pieces(len(q))
            ]
            best = Pairs.concatenate([best, Pairs(query, q, np.concatenate([[], *distances]))])
            best = best.within(radii[best.p]).nearest(k)
            radii = np.minimum(radii, kth_distances([best], k, len(radii)))
            is_left = ~is_due & (np.asarray(found.distance) <= radii[found.p])
            found = found.where(is_left)
            rank = rank[is_left]
            due_ranks *= 2
            rounds -= 1
        return best, radii


def _cut(items: Rows, size: int) -> Iterator[Rows]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _least_first(pairs: Pairs) -> Pairs:
    return pairs.where(np.argsort(np.asarray(pairs.distance)))
