"""Filter and refine, for rows that float64 cannot measure exactly, such as times in nanoseconds.

The compiled indexes work on *points* of float64, and compare *sums*, which are distances before
their root is taken. If the points had to be rounded, or their squares overflow, those sums are not
exact. `indexes.py` then builds the index over an `Approximation` of the rows, and wraps it in a
`RefinedSearch`. The index proposes candidates within a wider radius, and the exact space measures
each of them again.

The approximate distance is the Euclidean one, or the largest difference along an axis. A *length*
is a distance between points, and `norm.longest(eps)` is the length that the radius eps allows.

Invariant: apart from a known margin for rounding, the approximate distance is at most the true
one, so no neighbour is missed. The Hamming distance is its own approximation, since rounding never
makes equal numbers differ.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.data import Data
from gdbscan.domains.vectors.hamming import Hamming
from gdbscan.domains.vectors.metrics import Minkowski
from gdbscan.domains.vectors.norm import Norm
from gdbscan.domains.vectors.space import Vectors, dense_rows
from gdbscan.domains.vectors.sums import SUM_MARGIN, UNDERFLOW_MARGIN
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_CLIP = 1e140  # Squares of clipped points stay finite, and clipping lengthens no gap.


class LabelledSearch(Search):
    """A search that can leave out the rows with a query's own label. Refining edges needs that."""

    @abstractmethod
    def pairs_across(self, rows: Rows, limits: Floats, labels: Rows, run: Run) -> Iterator[Pairs]:
        """The pairs (p, q) with p in `rows`, different labels, and a sum up to `limits[p]`."""


class Approximation:
    """The approximate space of these rows, and how their radii translate into it.

    With `squares` its distance is Euclidean, in multiples of `unit`. Otherwise it is the largest
    difference along an axis. `unit` is by default the size of a typical row.
    """

    def __init__(self, exact: Vectors, squares: bool, unit: float | None = None) -> None:
        self.exact = exact
        self.squares = squares
        self.unit = unit or (_typical_size(exact.points) if squares else 1.0)
        self._is_hamming = exact.power == 0  # With this power, a sum counts the gaps.
        # `_margin` is the most that rounding adds to an approximate distance.
        gap_error = 2 * exact.rounding / self.unit
        if squares:
            with np.errstate(over="ignore"):
                points = np.clip(exact.points / self.unit, -_CLIP, _CLIP)
            self._is_clipped = bool(abs(points).max() == _CLIP)
            self._margin = (gap_error + 1 / _CLIP) * math.sqrt(exact.d)
        else:
            points = exact.points
            self._is_clipped = False
            self._margin = gap_error
        self.space = Vectors(self._norm_for(points), points, Data(range(exact.n)))
        self.space.calls = exact.calls

    def _norm_for(self, points: Floats) -> Norm:
        """The metric of the approximate space."""
        if self._is_hamming:
            return Hamming(columns=self.exact.d)
        if self.exact.is_periodic:
            # Periodic points are inexact only if their sums leave float64's range. `indexes.py`
            # then passes `squares=False`, so the points are unscaled and the sides still fit.
            return Minkowski(math.inf, self.exact.norm.sides).fitted(points)
        return Minkowski(2 if self.squares else math.inf)

    @np.errstate(over="ignore")
    def outer(self, eps: Any) -> Any:
        """An approximate radius that holds every pair within eps."""
        if self._is_hamming:
            return eps
        # A distance may have been rounded down to a subnormal eps.
        length = self.exact.norm.longest(eps + math.ulp(0))
        return length / self.unit * (1 + SUM_MARGIN) + self._margin

    @np.errstate(over="ignore")
    def limits(self, radii: Floats) -> Floats:
        """Approximate sums that hold every pair within these radii."""
        outer = self.outer(radii)
        if self._is_hamming:
            return np.asarray(outer * self.exact.d + 0.5)  # Half a column allows for rounding.
        return np.asarray(outer * outer if self.squares else outer)

    def inner(self, eps: float) -> float:
        """An approximate radius that holds only pairs within eps. Negative if none is known."""
        exact = self.exact
        if exact.power < 1 or eps < UNDERFLOW_MARGIN or self._is_clipped:
            return -1
        # The corner of a cube is this many times as far from its centre as a face is.
        corner = 1 if self.squares else exact.d ** (1 / exact.power)
        length = float(exact.norm.longest(eps))
        return length / self.unit / corner * (1 - SUM_MARGIN) - self._margin


class RefinedSearch(Search):
    """A search over the approximate space, with each of its pairs measured again."""

    space: Vectors

    def __init__(self, approximation: Approximation, search: Search) -> None:
        super().__init__(approximation.exact)
        self.n = search.n
        self.threads = search.threads
        self.finds_minimum_edges = isinstance(search, LabelledSearch)
        self._approximation = approximation
        self._search = search
        # The core distances that `minimum_edges` was last given, and their `outer` radii.
        self._core = self._approximate_core = np.empty(0)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for p, q, _ in self._search.within(rows, self._approximation.outer(eps)):
            yield self.space.close(p, q, eps)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for p, q, _ in self._search.pairs(positions, self._approximation.outer(eps), joined):
            yield self.space.close(p, q, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """Ask for ever more of the approximately nearest, until no other could be among the k."""
        radius = self._approximation.outer(eps)
        asked = k + 2  # A few more than k usually show that no other row can be nearer.
        while len(rows):
            unfinished = [np.empty(0, np.intp)]
            for proposed in coalesced(self._search.nearest(rows, asked, radius)):
                found, open_rows = self._nearest_among(proposed, k, asked)
                unfinished.append(open_rows)
                yield found.within(eps)
            rows = np.concatenate(unfinished)
            asked *= 3

    def _nearest_among(self, proposed: Pairs, k: int, asked: int) -> tuple[Pairs, Rows]:
        """The k nearest of the queries that these proposals settle, and the other queries."""
        # The queries are numbered from 0 meanwhile, so that short arrays can describe them.
        queries, numbers, counts = np.unique(proposed.p, return_inverse=True, return_counts=True)
        true_distances = self.space.distances(proposed.p, proposed.q)
        numbered = Pairs(numbers, proposed.q, true_distances).nearest(k)
        # Both are approximate radii: the one that covers the k-th true distance so far, and the
        # one that the proposals have reached.
        needed = self._approximation.outer(_farthest(numbered, len(queries)))
        searched = _farthest(proposed._replace(p=numbers), len(queries))
        may_have_more = (counts >= asked) & (counts < self.n)
        is_open = may_have_more & (searched < needed)
        found = numbered._replace(p=queries[numbered.p])
        return found.where(~is_open[numbered.p]), queries[is_open]

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm, in two passes.

        The first finds light edges in the approximate space, into whose units `outer` converts the
        forest. It need not be exact: any edge gives its component a bound, as `best_edges` lowers
        `forest.bounds` in place. The second pass lists every edge that may be within that bound.
        """
        search = self._search
        assert isinstance(search, LabelledSearch)
        outer = self._approximation.outer
        if self._core is not forest.core:  # Reusing one array spares the search its preparation.
            self._core = forest.core
            self._approximate_core = outer(forest.core)
        bounds = np.array(outer(forest.bounds))
        approximate = Forest(forest.components, self._approximate_core, bounds)
        for p, q, _ in search.minimum_edges(rows, approximate, run):
            yield forest.best_edges(Pairs(p, q, self.space.distances(p, q)))

        radii = forest.bounds[forest.components]
        rows = rows[forest.core[rows] <= radii[rows]]
        limits = self._approximation.limits(radii)
        for p, q, _ in search.pairs_across(rows, limits, forest.components, run):
            yield forest.best_edges(Pairs(p, q, self.space.distances(p, q)))

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        """DBSCAN's steps, begun by the index at the `inner` radius, where every pair is true."""
        inner = self._approximation.inner(eps)
        narrower = self._search.answers(balls, inner, core, run) if inner >= 0 else None
        return _Completed(balls, core, run, narrower) if narrower else None

    def extended(self, space: Space) -> Search | None:
        """A copy that takes new rows as queries, approximated in the same unit as the old."""
        old = self._approximation
        approximation = Approximation(dense_rows(space), old.squares, old.unit)
        search = self._search.extended(approximation.space)
        return RefinedSearch(approximation, search) if search else None


class _Completed(Textbook):
    """Completes the cores and links that the index has found at the `inner` radius.

    The engine asks an `Answers` for `cores`, `links` and `borders`, in that order. What `narrower`
    answers is true at eps too. The other rows and pairs are checked with exact distances, in the
    plain passes of `Textbook`. That base also holds `clusters`, the union-find of the cores.
    """

    def __init__(self, balls: Neighborhoods, core: Cores, run: Run, narrower: Answers) -> None:
        super().__init__(balls, core, run)
        self._narrower = narrower

    def cores(self) -> Mask:
        self._is_sure = self._narrower.cores()  # The cores at the inner radius, kept for `links`.
        is_core = self._is_sure.copy()
        balls = self.neighborhoods
        for pairs in self.run.stream(balls.neighbors, np.flatnonzero(~is_core), balls.threads):
            if pairs.size:
                block = pairs.by_row()
                is_core[block.rows] = self.core.test(block)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        # With the sure links made first, the pass over the pairs skips nearly all of them.
        sure = np.flatnonzero(self._is_sure)
        components = self._narrower.links(self._is_sure)[sure]
        member = np.empty(len(is_core), np.intp)  # Any one core of each component.
        member[components] = sure
        self.clusters.link(sure, member[components], is_core)
        return super().links(is_core)


def _typical_size(points: Floats) -> float:
    """A power of two near the size of most rows."""
    sizes = np.sort(abs(points[sample(len(points), 101)]).max(axis=1))
    return math.ldexp(0.5, math.frexp(sizes[len(sizes) // 2])[1])


def _farthest(pairs: Pairs, count: int) -> Floats:
    """The largest distance of each `p` below `count`."""
    farthest = np.zeros(count)
    np.maximum.at(farthest, pairs.p, np.asarray(pairs.distance))
    return farthest
