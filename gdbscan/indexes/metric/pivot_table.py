"""The index "pivots" for any metric with the triangle inequality. The M-tree shares its search.

A pivot is a row whose distance to every row is stored, and a row's "coordinates" are its distances
to the pivots. `pivots.py` chooses them and holds the table. A query has three stages:

1. A tree finds "spans": ranges of rows, in the tree's order, that may hold neighbours.
2. The table rules out most of those, and gives the others a lower bound on their distance.
3. The metric measures what is left, lowest bounds first, as in LAESA (Micó, Oncina and Vidal 1994).
   Early results then make later calls needless.

A query may also skip a whole "component": a set of rows that are known to be linked already.

Invariant: the first two stages only rule rows out, by the triangle inequality.
"""

import math
from collections.abc import Callable, Iterator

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
"""No row. It is the component of a deleted row, and that of a query which has none."""

_TYPICAL_PIVOTS = 16  # The cost estimate assumes so many, each measured against every row.
_TYPICAL_PRUNING = 20  # One pair in this many is measured. The truth shows only after the build.
_SORT_A_CANDIDATE = 10 * rates.PAIR  # A search for the nearest sorts them again in each round.
_SMALL_BESIDE_SORTING = 5  # A call that takes this many times longer is always worth pruning.
_LEAST_SHARE = 0.01  # A search for the nearest is assumed to measure at least this share of rows.
_SAMPLED_PAIRS = 21  # These estimate the intrinsic dimension. They are few, as calls may be costly.
_GROWTH_PER_DIMENSION = 2.5  # Each dimension multiplies the rows that such a search measures.
_MOST_DIMENSIONS = 6  # So small a sample must not rule out the pivots for many rows.

# Candidates are measured in pieces, between which those that have become needless are dropped. That
# has an overhead, so a piece takes this many seconds: the first in DBSCAN, the second in a forest.
_BETWEEN_LINKS = 2 * rates.SETUP
_BETWEEN_BOUNDS = 300 * rates.PYTHON_CALL
_FEWEST_EDGES = 128  # The smallest piece in a forest.
_SLOW_CALL = 10 * rates.SETUP  # Past this, one call at a time is enough to hide any overhead.


class PivotTable(Index):
    """The index "pivots". It measures only its table and the candidates, and so makes few calls."""

    needs_triangle = True
    suits_any_radius = True
    overhead = 1.0
    """A factor on `cost`, which a subclass with a slower search raises."""

    def cost(self, space: Space, need: Need) -> float:
        pairs = space.n**2 / 2
        share = 1 / _TYPICAL_PRUNING
        per_call = lone_cost(space)
        if need.k and not space.tiles and space.cost < _SMALL_BESIDE_SORTING * _SORT_A_CANDIDATE:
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


class PivotSearch(Search):
    """A search by a table of pivots. A metric tree overrides `order` and `spans`.

    Attributes
    ----------
    pivots : Pivots
        The table.
    singletons : ndarray of int
        Each member as a component of its own: its row, or NONE once it is deleted.
    """

    threads = True
    finds_minimum_edges = True

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space)
        self.pivots = Pivots(space, need, run)
        self.singletons = np.arange(space.n)
        self._unindexed = self.pivots.table[:0]  # The coordinates of the rows from n on.

    @property
    def order(self) -> Rows:
        """The row at each position."""
        return self.pivots.tree.order

    def spans(self, rows: Rows, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        """Where each row's neighbours may be, among those at a position past `after`."""
        return self.pivots.spans(coordinates, radii, after)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for found in self._candidates(rows, np.full(len(rows), eps), self.singletons):
            p = rows[found.p]
            yield Pairs.concatenate(
                self.space.close(p[piece], found.q[piece], eps) for piece in self._pieces(len(p))
            )

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        # The labels are each row's cluster so far. They may be stale, and are looked up again once
        # about n candidates have been charged to them. `joined` is always up to date.
        def look_up() -> Rows:
            return np.where(self.singletons == NONE, NONE, joined(self.singletons))

        order = self.order
        labels = CachedLabels(self.singletons, look_up, cost=self.n)
        for top in range(0, len(positions), self._batch_size):
            components = labels.get()
            some = positions[top : top + self._batch_size]
            rows = order[some]
            radii = np.full(len(rows), eps)
            for found in self._candidates(rows, radii, components, components[rows], after=some):
                # Likely neighbours go first: they make and join cores, which spares later calls.
                found = found.where(np.argsort(np.asarray(found.distance)))
                labels.charge(found.size)
                for piece in self._pieces(found.size):
                    p, q = rows[found.p[piece]], found.q[piece]
                    apart = joined(p) != joined(q)
                    yield self.space.close(p[apart], q[apart], eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        # Longer lists mean fewer queries at a time.
        batch_size = max(1, self._batch_size // (1 + k // 64))
        for top in range(0, len(rows), batch_size):
            some = rows[top : top + batch_size]
            coordinates = self.pivots.coordinates(self.space, some)
            radii = self._first_radii(some, coordinates, k, eps)
            candidates = self._candidates(
                some, radii.copy(), self.singletons, coordinates=coordinates
            )
            for found in candidates:
                best = self._closest(some, found, k, radii)
                yield best._replace(p=some[best.p])

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees."""
        step = max(_FEWEST_EDGES, int(_BETWEEN_BOUNDS / self.space.cost))

        def search(chunk: Rows) -> Iterator[Pairs]:
            trees = forest.components
            for found in self._candidates(chunk, forest.radii(chunk), trees, trees[chunk]):
                # An edge weighs `max(core[p], core[q], distance)`. `found` has lower bounds on the
                # distances, so `bounded` has lower bounds on the weights. The lightest are measured
                # first, which shrinks `forest.radii` and so rules out later ones.
                bounded = reachability(found._replace(p=chunk[found.p]), forest.core)
                bounded = bounded.where(np.argsort(np.asarray(bounded.distance)))
                for start in range(0, bounded.size, step):
                    some = bounded.where(slice(start, start + step))
                    p, q, _ = some.within(forest.radii(some.p))
                    if len(p):
                        yield forest.best_edges(self.space.close(p, q, forest.radii(p).max()))

        for group in forest.one_of_each_first(rows):
            yield from run.stream(search, group, self.space.threads)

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
        step = int(max(_BETWEEN_LINKS / self.space.cost, fewest))
        return (slice(start, start + step) for start in range(0, size, step))

    def _candidates(
        self,
        rows: Rows,
        radii: Floats,
        components: Array,
        own: Array | None = None,
        after: Rows | None = None,
        coordinates: Floats | None = None,
    ) -> Iterator[Pairs]:
        """The rows that the tree and the table cannot rule out for these queries.

        In each block, `p` is an index into `rows`, `q` is a candidate, and `distance` is a lower
        bound. All candidates of a query come in one block.

        Query i skips each row q with `components[q] == own[i]`, and the rows at positions up to
        `after[i]`. The queries' `coordinates` are looked up or measured unless they are given.
        """
        nothing = np.full(len(rows), NONE)
        own = nothing if own is None else own
        after = nothing if after is None else after
        for top in range(0, len(rows), self._batch_size):
            part = slice(top, top + self._batch_size)
            if coordinates is None:
                queries = self.pivots.coordinates(self.space, rows[part])
            else:
                queries = coordinates[part]
            spans = self.spans(rows[part], queries, radii[part], after[part])
            first_spans = offsets(np.bincount(spans.queries, minlength=len(queries)))
            rows_per_query = np.diff(offsets(spans.stops - spans.starts)[first_spans])
            for batch in batches(rows_per_query):
                some = spans.part(first_spans[batch.start], first_spans[batch.stop])
                found = self.pivots.filter(some, queries, radii[part], components, own[part])
                yield found._replace(p=found.p + top)

    def _first_radii(self, rows: Rows, coordinates: Floats, k: int, eps: float) -> Floats:
        """Upper bounds on the k-th distances, from rows that lie close by in the pivots' tree."""
        radii = np.full(len(rows), eps)
        # Several times k rows, and a leaf's worth more, leave a choice of k with low bounds.
        spans = self.pivots.around(coordinates, 4 * k + 32)
        no_component = np.full(len(rows), NONE)
        found = self.pivots.filter(spans, coordinates, radii, self.singletons, no_component)
        self._closest(rows, found, k, radii, rounds=1)
        return radii

    def _closest(
        self, rows: Rows, found: Pairs, k: int, radii: Floats, rounds: float = math.inf
    ) -> Pairs:
        """The k nearest of the candidates. It shrinks `radii` in place to the k-th distances.

        Each round measures twice as many of a query's candidates, the least lower bounds first,
        and then drops those whose bound is past its radius.
        """
        found = found.where(np.lexsort((np.asarray(found.distance), found.p)))
        sizes = np.bincount(found.p)
        rank = ranges(np.zeros_like(sizes), sizes)
        best = Pairs.concatenate([])
        measured_ranks = k
        while found.size and rounds:
            now = rank < measured_ranks
            p, q, _ = found.where(now)
            distances = [
                self.space.distances(rows[p[piece]], q[piece], radii[p[piece]].max())
                for piece in self._pieces(len(p))
            ]
            best = Pairs.concatenate([best, Pairs(p, q, np.concatenate([[], *distances]))])
            best = best.within(radii[best.p]).nearest(k)
            np.minimum(radii, kth_distances([best], k, len(rows)), out=radii)
            later = ~now & (np.asarray(found.distance) <= radii[found.p])
            found = found.where(later)
            rank = rank[later]
            measured_ranks *= 2
            rounds -= 1
        return best
