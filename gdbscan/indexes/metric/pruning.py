"""What the metric indexes share: a tree proposes leaves, pivots sift them, the metric decides."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches, offsets, ranges
from gdbscan.indexes.metric.halves import Spans
from gdbscan.indexes.metric.pivots import Pivots
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Index, Need, Search, reachability
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import FunctionSpace

_EDGES = 128  # or more are measured before their trees' bounds are looked at again


class PivotTable(Index):
    """The fewest calls: all that it measures before a candidate is the table."""

    needs_triangle = True
    overhead = 1.0

    def cost(self, space: Space, need: Need) -> float:
        pairs = space.n**2 / 2
        # How well pivots prune shows only once they are paid for. A twentieth is typical.
        calls = 16 * space.n + pairs / 20
        # A space that compares whole tiles takes far longer for a pair on its own.
        seconds = 20 * space.cost + 1e-7 if space.tiles else space.cost
        return self.overhead * (calls * seconds + 3e-9 * pairs + 0.005)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return PivotSearch(space, need, run)


class PivotSearch(Search):
    """A tree overrides `order` and `spans`."""

    threads = finds_minimum_edges = True

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space)
        self.pivots = Pivots(space, need, run)
        self.names = np.arange(space.n)
        """Each row's own number, or -1 once it is deleted."""

    @property
    def order(self) -> Rows:
        """The row of each turn."""
        return self.pivots.tree.order

    def spans(self, rows: Rows, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        """Where each row's neighbours may be, among those whose turn comes later than `after`."""
        return self.pivots.spans(coordinates, radii, after)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for found in self._candidates(rows, np.full(len(rows), eps), self.names):
            p = rows[found.p]
            yield Pairs.concatenate(
                self.space.close(p[piece], found.q[piece], eps) for piece in self._pieces(len(p))
            )

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        order, names, stale = self.order, self.names, 0
        for top in range(0, len(turns), self._height):
            if stale > self.n:  # by now new names cost less than they save
                names, stale = np.where(self.names < 0, -1, joined(self.names)), 0
            some = turns[top : top + self._height]
            rows = order[some]
            for found in self._candidates(rows, np.full(len(rows), eps), names, names[rows], some):
                # Likely neighbours go first: they make and join cores, which spares later calls.
                found = found.where(np.argsort(np.asarray(found.distance)))
                stale += found.size
                for piece in self._pieces(found.size):
                    p, q = rows[found.p[piece]], found.q[piece]
                    apart = joined(p) != joined(q)
                    yield self.space.close(p[apart], q[apart], eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        height = max(1, self._height // (1 + k // 64))
        for top in range(0, len(rows), height):
            some = rows[top : top + height]
            coordinates, radii = self.pivots.coordinates(self.space, some), np.full(len(some), eps)
            spans = self.pivots.around(coordinates, 4 * k + 32)
            seeds = self.pivots.sift(spans, coordinates, radii, self.names, np.full(len(some), -1))
            self._closest(some, seeds, k, radii, rounds=1)
            for found in self._candidates(some, radii.copy(), self.names, coordinates=coordinates):
                best = self._closest(some, found, k, radii)
                yield best._replace(p=some[best.p])

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        step = max(_EDGES, int(3e-4 / self.space.cost))

        def search(rows: Rows) -> Iterator[Pairs]:
            for found in self._candidates(
                rows, forest.radii(rows), forest.components, forest.components[rows]
            ):
                least = reachability(found._replace(p=rows[found.p]), forest.core)
                least = least.where(np.argsort(np.asarray(least.distance)))
                for start in range(0, least.size, step):
                    some = least.where(slice(start, start + step))
                    p, q, _ = some.within(forest.radii(some.p))
                    if len(p):
                        yield forest.best_edges(self._recalled(p, q, forest.radii(p).max()))

        for group in forest.one_of_each_first(rows):
            yield from run.stream(search, group, self.space.threads)

    def extended(self, space: Space) -> Search | None:
        # New objects can void the inequality, as a gap does under Gower's distance.
        return self.over(space) if space.triangle == self.space.triangle else None

    @property
    def _height(self) -> int:
        """Queries at a time: enough to hide NumPy's overhead, few enough to hear Ctrl-C."""
        return int(min(max(64 * BLOCK / self.n, 16), 1024, 1 + 0.01 / self.space.cost))

    @functools.cached_property
    def _known(self) -> Floats | None:
        """Room for all distances, if they are few and whole: each round asks for the same ones."""
        is_whole = isinstance(self.space, FunctionSpace) and not self.space.stops_early
        fits = self.n**2 <= 2 * budget(self.n)
        return np.full((self.n, self.n), np.nan) if is_whole and fits else None

    def _recalled(self, p: Rows, q: Rows, radius: float) -> Pairs:
        if (known := self._known) is None:
            return self.space.close(p, q, radius)
        new = np.isnan(known[p, q])
        known[p[new], q[new]] = known[q[new], p[new]] = self.space.distances(p[new], q[new])
        return Pairs(p, q, known[p, q]).within(radius)

    def _pieces(self, size: int) -> Iterator[slice]:
        step = int(max(0.002 / self.space.cost, 8 if self.space.cost < 0.01 else 1))
        return (slice(start, start + step) for start in range(0, size, step))

    def _candidates(
        self,
        rows: Rows,
        radii: Floats,
        names: Array,
        own: Array | None = None,
        after: Rows | None = None,
        coordinates: Floats | None = None,
    ) -> Iterator[Pairs]:
        """Positions in `rows`, rows that may lie within their radii, and lower bounds."""
        nobody = np.full(len(rows), -1)
        own, after = (nobody if given is None else given for given in (own, after))
        for top in range(0, len(rows), self._height):
            part = slice(top, top + self._height)
            at = (
                self.pivots.coordinates(self.space, rows[part])
                if coordinates is None
                else coordinates[part]
            )
            spans = self.spans(rows[part], at, radii[part], after[part])
            firsts = offsets(np.bincount(spans.queries, minlength=len(at)))
            sizes = np.diff(offsets(spans.stops - spans.starts)[firsts])
            for batch in batches(sizes):
                cut = slice(firsts[batch.start], firsts[batch.stop])
                some = Spans(spans.queries[cut], spans.starts[cut], spans.stops[cut], spans.members)
                found = self.pivots.sift(some, at, radii[part], names, own[part])
                yield found._replace(p=found.p + top)

    def _closest(
        self, rows: Rows, found: Pairs, k: int, radii: Floats, rounds: float = math.inf
    ) -> Pairs:
        """Measure candidates by rising lower bound, and shrink `radii` to the k-th distance."""
        found = found.where(np.lexsort((np.asarray(found.distance), found.p)))
        sizes = np.bincount(found.p)
        rank = ranges(np.zeros_like(sizes), sizes)
        best, reach = Pairs.concatenate([]), k
        while found.size and rounds:
            now = rank < reach
            p, q, _ = found.where(now)
            distance = [
                self.space.distances(rows[p[piece]], q[piece], radii[p[piece]].max())
                for piece in self._pieces(len(p))
            ]
            best = Pairs.concatenate([best, Pairs(p, q, np.concatenate([[], *distance]))])
            best = best.within(radii[best.p]).nearest(k)
            np.minimum(radii, kth_distances([best], k, len(rows)), out=radii)
            later = ~now & (np.asarray(found.distance) <= radii[found.p])
            found, rank, reach, rounds = found.where(later), rank[later], 2 * reach, rounds - 1
        return best
