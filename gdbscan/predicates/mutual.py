"""The mutual k-nearest-neighbour graph (Brito, Chávez, Quiroz and Yukich 1997).

Invariant: with r(p) the distance from p to its k-th nearest other row, p and q are neighbours
exactly when d(p, q) <= min(r(p), r(q)). So ties are all in, and no order of rows matters.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.engine.stored import Stored
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import PairBuffer, Pairs, kth_distances
from gdbscan.predicates.ball import BallQueries, NewBalls
from gdbscan.predicates.measures import MetricNeighborhood, MetricOption, bind_space
from gdbscan.predicates.neighborhood import Extend, Fitted
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


@documented
@dataclass(frozen=True)
class MutualNearest(MetricNeighborhood):
    """Each of two neighbours is among the `k` nearest others of the other.

    There is no radius, so the neighbourhoods follow the local density.

    Parameters
    ----------
    k : int
        How many nearest objects count, apart from the object itself. All that tie with the k-th
        count too.
    {metric}
    {key}
    {index}

    Notes
    -----
    It costs one k-nearest-neighbour search of all rows. `by=` and `&` only drop pairs afterwards.

    Examples
    --------
    >>> gd.cluster([0, 1, 2, 100, 130, 160, 900], gd.MutualNearest(2), gd.MinPoints(3)).labels
    array([ 0,  0,  0,  1,  1,  1, -1])

    References
    ----------
    Brito, Chávez, Quiroz and Yukich (1997), "Connectivity of the mutual k-nearest-neighbor graph
    in clustering and outlier detection".
    """

    k: int
    metric: MetricOption = None
    _: KW_ONLY
    key: Key | None = None
    index: str | Index = "auto"

    def __post_init__(self) -> None:
        checks.whole("k", self.k)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        space = bind_space(self.metric, data.select(self.key), run)
        return _MutualGraph(ExpandingSearch(space, self._need, self.index, run))

    def extender(self, fitted: Fitted) -> Extend:
        """A new object lists its nearest among all fitted rows, whose own radii stay."""
        graph = fitted.bound
        assert isinstance(graph, _MutualGraph)
        queries = BallQueries(graph.space, self._need, self.index)

        def extend(new: Data, run: Run) -> Neighborhoods:
            mutual = _NewMutual(queries, new.select(self.key), graph.radii, run)
            return fitted.among_members(mutual)

        return extend

    @property
    def _need(self) -> Need:
        # A search finds the object itself too.
        return Need(math.inf, int(self.k) + 1)


class _SearchOutcome(NamedTuple):
    """What one search for the nearest neighbours of all rows has found."""

    radii: Floats
    stored: Stored | None
    """The mutual pairs, unless ties make them too many to keep."""


class _MutualGraph(Neighborhoods):
    """`MutualNearest`, bound to a space. The search runs when it is first needed."""

    has_distances = True
    needs_check = False
    space: Space

    def __init__(self, searches: ExpandingSearch) -> None:
        self.space = searches.space
        self.n = self.space.n
        self._searches = searches
        self._k = searches.need.k

    @property
    def radii(self) -> Floats:
        """Each row's distance from the last of its nearest."""
        return self._nearest.radii

    def prepare(self) -> None:
        if self._nearest.stored:
            self.threads = True
        else:
            self.threads = self.space.threads and self._searches.widest.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        radii, stored = self._nearest
        if stored:
            return stored.neighbors(rows)
        lists = self._searches.widest.nearest(rows, self._k, math.inf)
        return (pairs.within(radii[pairs.q]) for pairs in lists)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        stored = self._nearest.stored
        return stored.pairs(positions, joined) if stored else super().pairs(positions, joined)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.distances(p, q) <= np.minimum(self.radii[p], self.radii[q])

    def distances(self, p: Rows, q: Rows) -> Floats:
        return np.fmin(self.space.distances(p, q), np.inf)

    @functools.cached_property
    def _nearest(self) -> _SearchOutcome:
        buffer = PairBuffer(budget(self.n) + self.n * self._k)

        def keep(pairs: Pairs) -> Pairs:
            # A mutual pair is in both of its lists, so one direction is enough.
            buffer.add(pairs.where(pairs.p < pairs.q))
            return pairs

        lists = self._searches.nearest(np.arange(self.n), self._k)
        radii = kth_distances(map(keep, lists), self._k, self.n)
        if buffer.overflowed:
            return _SearchOutcome(radii, None)
        pairs = buffer.concatenated()
        return _SearchOutcome(radii, Stored(self.n, pairs.within(radii[pairs.q])))


class _NewMutual(NewBalls):
    """Of a new object's k nearest fitted rows, those whose `radii` reach it."""

    def __init__(self, queries: BallQueries, new: Data, radii: Floats, run: Run) -> None:
        super().__init__(queries, queries.members.extended(new), run)
        self._radii = np.append(radii, np.zeros(new.n))

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for pairs in super().neighbors(rows):
            nearest = pairs.nearest(self._queries.need.k)
            yield nearest.within(self._radii[nearest.q])

    def test(self, p: Rows, q: Rows) -> Mask:
        # A distance alone does not tell, so the neighbours are listed.
        return Neighborhoods.test(self, p, q)
