"""A search for rows whose sums are not exact: a rough space proposes, and the reference decides.

The rough distance is the points' largest gap, or their Euclidean length. Less what rounding adds,
neither exceeds the length of the true gaps. Under Hamming it is the metric itself, since rounding
never parts equal numbers.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.data import Data
from gdbscan.domains.vectors.metrics import Hamming, Minkowski
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Answers, Cores, Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_CLIP = 1e140  # squares of clipped points stay finite, and clipping lengthens no gap
_SLACK = 1e-9  # covers the rounding of any sum


class Rough:
    """The rough space of these rows, and how their radii translate."""

    def __init__(self, exact: Vectors, squares: bool, unit: float | None = None) -> None:
        """With `squares`, the rough distance is Euclidean, in multiples of the `unit`."""
        self.exact, self.squares = exact, squares
        self.unit = unit or (_typical(exact.points) if squares else 1.0)
        self._margin = 2 * exact.rounding / self.unit
        points, d = exact.points, exact.d
        self._is_clipped = False
        if squares:
            with np.errstate(over="ignore"):
                points = np.clip(points / self.unit, -_CLIP, _CLIP)
            self._is_clipped = bool(abs(points).max() == _CLIP)
            self._margin = (self._margin + 1 / _CLIP) * math.sqrt(d)
        norm = Hamming(d) if exact.power == 0 else Minkowski(2 if squares else math.inf)
        self.space = Vectors(norm, points, Data(range(exact.n)))
        self.space.calls = exact.calls

    @np.errstate(over="ignore")
    def outer(self, eps: Any) -> Any:
        """A rough radius that holds every pair within eps."""
        if self.exact.power == 0:
            return eps
        # A distance may have been rounded down to the subnormal eps.
        return self.exact.norm.longest(eps + math.ulp(0)) / self.unit * (1 + _SLACK) + self._margin

    @np.errstate(over="ignore")
    def limits(self, radii: Floats) -> Floats:
        """Rough sums that hold every pair within these radii."""
        outer = self.outer(radii)
        if self.exact.power == 0:
            return np.asarray(outer * self.exact.d + 0.5)
        return np.asarray(outer * outer if self.squares else outer)

    def inner(self, eps: float) -> float:
        """A rough radius that holds only pairs within eps. It is negative if none is known."""
        exact = self.exact
        if exact.power < 1 or eps < 1e-300 or self._is_clipped:
            return -1
        corner = 1 if self.squares else exact.d ** (1 / exact.power)
        return float(exact.norm.longest(eps)) / self.unit / corner * (1 - _SLACK) - self._margin


class RefinedSearch(Search):
    space: Vectors

    def __init__(self, rough: Rough, search: Search) -> None:
        super().__init__(rough.exact)
        self._rough, self._search = rough, search
        self.n, self.threads = search.n, search.threads
        self.finds_minimum_edges = hasattr(search, "unlike")
        self._core = self._rough_core = np.empty(0)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for p, q, _ in self._search.within(rows, self._rough.outer(eps)):
            yield self.space.close(p, q, eps)

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for p, q, _ in self._search.pairs(turns, self._rough.outer(eps), joined):
            yield self.space.close(p, q, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """Ask for ever more of the roughly nearest, until the next could not be among the k."""
        asked = k + 2
        while len(rows):
            left = [rows[:0]]
            for proposed in coalesced(self._search.nearest(rows, asked, self._rough.outer(eps))):
                owners, p, counts = np.unique(proposed.p, return_inverse=True, return_counts=True)
                found = Pairs(p, proposed.q, self.space.distances(proposed.p, proposed.q)).nearest(
                    k
                )
                needed = self._rough.outer(_farthest(found, len(owners)))
                is_open = _farthest(proposed._replace(p=p), len(owners)) < needed
                is_open &= (counts >= asked) & (counts < self.n)
                left.append(owners[is_open])
                yield found._replace(p=owners[found.p]).where(~is_open[found.p]).within(eps)
            rows, asked = np.concatenate(left), 3 * asked

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """The roughly lightest edges give each tree a bound, and all edges within it follow."""
        rough, names = self._rough, forest.components
        if self._core is not forest.core:  # the search prepares anew for each new array
            self._core, self._rough_core = forest.core, rough.outer(forest.core)
        rough_forest = Forest(names, self._rough_core, np.array(rough.outer(forest.bounds)))
        for p, q, _ in self._search.minimum_edges(rows, rough_forest, run):
            yield forest.best_edges(Pairs(p, q, self.space.distances(p, q)))
        radii = forest.bounds[names]
        rows = rows[forest.core[rows] <= radii[rows]]
        for p, q, _ in self._search.unlike(rows, rough.limits(radii), names, run):  # type: ignore[attr-defined]
            yield forest.best_edges(Pairs(p, q, self.space.distances(p, q)))

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        inner = self._rough.inner(eps)
        narrower = self._search.answers(balls, inner, core, run) if inner >= 0 else None
        return _Confirming(balls, core, run, narrower.cores) if narrower else None

    def extended(self, space: Space) -> Search | None:
        assert isinstance(space, Vectors)
        rough = Rough(space, self._rough.squares, self._rough.unit)
        search = self._search.extended(rough.space)
        return RefinedSearch(rough, search) if search else None


class _Confirming(Textbook):
    """A core at a smaller radius is a core, so only the other rows' balls are listed."""

    def __init__(self, balls: Neighborhoods, core: Cores, run: Run, sure: Callable[[], Mask]):
        super().__init__(balls, core, run)
        self._sure = sure

    def cores(self) -> Mask:
        is_core, balls = self._sure().copy(), self.neighborhoods
        doubtful = np.flatnonzero(~is_core)
        for pairs in self.run.stream(balls.neighbors, doubtful, balls.threads):
            if pairs.size:
                block = pairs.by_row()
                is_core[block.rows] = self.core.test(block)
        return is_core


def _typical(points: Floats) -> float:
    """A power of two near the size of most rows."""
    sizes = np.sort(abs(points[sample(len(points), 101)]).max(axis=1))
    return math.ldexp(0.5, math.frexp(sizes[len(sizes) // 2])[1])


def _farthest(pairs: Pairs, count: int) -> Floats:
    farthest = np.zeros(count)
    np.maximum.at(farthest, pairs.p, np.asarray(pairs.distance))
    return farthest
