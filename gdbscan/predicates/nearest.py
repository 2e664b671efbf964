"""The k-nearest-neighbour graph, and the mutual one (Brito, Chávez, Quiroz and Yukich 1997).

Invariant: with r(p) the distance from p to its k-th nearest other row, q is among the nearest of p
exactly when d(p, q) <= r(p). So ties are all in, and no order of rows matters.

Both predicates are therefore balls with a radius r(p) for each row, as in `radii.py`. The search
that finds the radii also keeps the "arcs", the pairs of a row and each of its nearest, if they fit
in memory. "Fitted" rows are those that were clustered, as opposed to the new ones of `predict`.
"""

import functools
import math
import weakref
from collections.abc import Hashable, Iterator, MutableMapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import PairBuffer, Pairs, kth_distances
from gdbscan.predicates.measures import MetricNeighborhood, MetricOption, bind_space
from gdbscan.predicates.neighborhood import Extend, Fitted
from gdbscan.predicates.one_way import StoredArcs
from gdbscan.predicates.queries import BallQueries, CoverQueries, NewBalls
from gdbscan.predicates.radii import VariableBalls
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.radii import AnyRadiusSearch
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


@dataclass(frozen=True)
class _ByNearest(MetricNeighborhood):
    """The parameters of a search for the `k` nearest."""

    k: int
    metric: MetricOption = None
    _: KW_ONLY
    key: Key | None = None
    index: str | Index = "auto"

    def __post_init__(self) -> None:
        checks.whole("k", self.k)

    @property
    def _need(self) -> Need:
        """What the index is asked for: any radius, and one row more, as it finds the row itself."""
        return Need(math.inf, int(self.k) + 1)

    def _own_nearest(self, fitted: Fitted, radii: Floats) -> Extend:
        """For `predict`: relate a new object to its k nearest fitted rows.

        Of those, a row q is kept only if the new object is within `radii[q]` of it.
        """
        assert isinstance(fitted.bound, _NearestGraph)
        queries = BallQueries(fitted.bound.space, self._need, self.index)

        def extend(new: Data, run: Run) -> Neighborhoods:
            return fitted.among_members(_NewNearest(queries, new.select(self.key), radii, run))

        return extend


@documented
@dataclass(frozen=True)
class Nearest(_ByNearest):
    """An object's neighbours are its `k` nearest others. This is a one-way relation.

    It needs `directed=True`, a `priority`, or `.symmetrized(...)`.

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
    It costs one k-nearest-neighbour search of all rows, which `near` and `near.reversed()` share
    within a call. `by=` and `&` only drop pairs afterwards.

    Examples
    --------
    >>> near = gd.Nearest(2)
    >>> core = gd.MinPoints(3)
    >>> gd.cluster([0, 1, 2, 100, 130, 160, 900], near.symmetrized("either"), core).labels
    array([0, 0, 0, 1, 1, 1, 1])

    References
    ----------
    Bryant and Cios (2018), "RNN-DBSCAN: a density-based clustering algorithm using reverse nearest
    neighbor density estimates".
    """

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return _NearestGraph(_NearestSearch.shared(self, data, run), self.index, run)

    def extender(self, fitted: Fitted) -> Extend:
        balls = fitted.bound
        assert isinstance(balls, _NearestGraph)
        if fitted.outgoing:
            # A new object takes its own k nearest. Infinite radii drop none of them.
            return self._own_nearest(fitted, np.full(balls.n, np.inf))
        # Otherwise it takes the members within whose radii it lies.
        queries = CoverQueries(balls, fitted.members)
        return lambda new, run: queries.covering(new.select(self.key), run)


@documented
@dataclass(frozen=True)
class MutualNearest(_ByNearest):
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

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return _MutualGraph(_NearestSearch.shared(self, data, run), self.index, run)

    def extender(self, fitted: Fitted) -> Extend:
        assert isinstance(fitted.bound, _MutualGraph)
        return self._own_nearest(fitted, fitted.bound.radii)


class _NearestSearch:
    """The `radii` and the `stored` arcs of all rows. Each is found when it is first needed.

    One follows from the other, and the index decides which comes first:

    - Usually it lists the nearest, which are the arcs. The radii are read from those.
    - If it has `_direct_radii`, the arcs are the balls of those radii.
    """

    # The searches by their arguments. An entry lasts while some relation holds the search.
    _in_use: ClassVar[MutableMapping[Hashable, "_NearestSearch"]] = weakref.WeakValueDictionary()

    @classmethod
    def shared(cls, predicate: _ByNearest, data: Data, run: Run) -> "_NearestSearch":
        """The search of these objects. Operands of one run that ask for the same one share it."""
        compared_by_id = predicate.metric, predicate.key, predicate.index, data.values, run
        arguments = (predicate._need, *map(id, compared_by_id))
        search = cls._in_use.get(arguments)
        if search is None:
            search = cls._in_use[arguments] = cls(predicate, data, run)
        return search

    def __init__(self, predicate: _ByNearest, data: Data, run: Run) -> None:
        self._kept_alive = predicate, data  # So no other object gets an id that `shared` has seen.
        self.space = bind_space(predicate.metric, data.select(predicate.key), run)
        self._searches = ExpandingSearch(self.space, predicate._need, predicate.index, run)
        self._k = predicate._need.k  # It counts the row itself.

    @functools.cached_property
    def stored(self) -> StoredArcs | None:
        """Each row's nearest others, unless ties make them too many to keep."""
        n = self.space.n
        buffer = PairBuffer(budget(n) + n * self._k)
        return StoredArcs(n, buffer.blocks) if buffer.extend(self._arcs()) else None

    @functools.cached_property
    def radii(self) -> Floats:
        """Each row's distance from the last of its nearest."""
        n = self.space.n
        if self._direct_radii is not None:
            return self._direct_radii
        if self.stored:  # The arcs lack the row itself, hence the 1 less.
            return kth_distances(self.stored.blocks, self._k - 1, n)
        lists_without_ties = self._searches.nearest(np.arange(n), self._k, ties=False)
        return kth_distances(lists_without_ties, self._k, n)

    @functools.cached_property
    def _direct_radii(self) -> Floats | None:
        """The radii straight from the index, or None if they must come from lists of the nearest.

        Some indexes find the radii, and then the balls of those, sooner than they list the nearest.
        """
        searches = self._searches
        # `widest` is the search with no limit on the radius. One that `shrinks` its radii as it
        # goes needs no narrower search before it, and so can be asked directly.
        if self.space.n and searches.shrinks and isinstance(searches.widest, AnyRadiusSearch):
            return searches.widest.kth_distances(self._k, searches.need.eps, searches.run)
        return None

    def _arcs(self) -> Iterator[Pairs]:
        """Each row `p` with each of its nearest others `q`, ties included."""
        rows = np.arange(self.space.n)
        radii = self._direct_radii
        if radii is None:
            lists = self._searches.nearest(rows, self._k)
            return (pairs.where(pairs.p != pairs.q) for pairs in lists)
        search = self._searches.widest
        assert isinstance(search, AnyRadiusSearch)

        def balls(positions: Rows) -> Iterator[Pairs]:
            return search.pairs_within_radii(positions, radii, joined=None, once=False)

        return self._searches.run.stream(balls, rows, search.threads and self.space.threads)


class _NearestGraph(VariableBalls):
    """`Nearest`, bound. It lists the stored arcs or, if they were too many, searches the balls.

    It is one-way, unless `.symmetrized("both")` or the subclass has made it `symmetric`. It then
    keeps only the arcs that hold both ways.
    """

    def __init__(self, nearest: _NearestSearch, index: str | Index, run: Run) -> None:
        super().__init__(nearest.space, index, run)
        self._nearest = nearest

    @property
    def radii(self) -> Floats:
        return self._nearest.radii

    def prepare(self) -> None:
        if not self._nearest.stored:
            super().prepare()
            return
        self.threads = True
        if self.symmetric:
            _ = self.radii  # `_mutual` needs them, so they are found before any thread asks.

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        stored = self._nearest.stored
        if not stored:
            return super().neighbors(rows)
        lists = stored.neighbors(rows)
        return map(self._mutual, lists) if self.symmetric else lists

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        stored = self._nearest.stored
        if not stored:
            return super().pairs(positions, joined)
        blocks = stored.pairs(positions, joined)
        if not self.symmetric:
            return blocks
        return (self._mutual(arcs.where(arcs.p < arcs.q)) for arcs in blocks)

    def effort(self) -> float:
        # In `a & b` the part with the least effort lists the pairs. That should be this one, since
        # even testing a pair needs the whole search.
        return 0

    def twins(self, rows: Rows) -> Rows | None:
        return self.space.twins(rows)  # Duplicates have equal radii.

    def _mutual(self, arcs: Pairs) -> Pairs:
        """Those of these arcs that hold the other way too."""
        return arcs.within(self.radii[arcs.q])


class _MutualGraph(_NearestGraph):
    """`MutualNearest`, bound. It has the pairs of `Nearest(k).symmetrized("both")`."""

    symmetric = True

    def rank(self, rows: Rows) -> Rows:
        """Of equally near cores a border joins the lowest row, as docs/semantics.md promises."""
        return rows

    def twins(self, rows: Rows) -> None:
        """No rows are merged, and `duplicates="once"` compares keys rather than distances."""
        return None

    def take(self, rows: Rows) -> None:
        """With no subsets on offer, `by=` filters the pairs, and does not search each group."""
        return None


class _NewNearest(NewBalls):
    """Of a new object's k nearest fitted rows, those whose `radii` reach it."""

    def __init__(self, queries: BallQueries, new: Data, radii: Floats, run: Run) -> None:
        super().__init__(queries, queries.members.extended(new), run)
        self._radii = np.append(radii, np.zeros(new.n))

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for pairs in super().neighbors(rows):
            nearest = pairs.nearest(self._k)
            yield nearest.within(self._radii[nearest.q])

    def test(self, p: Rows, q: Rows) -> Mask:
        # A distance alone does not tell, so the neighbours are listed.
        return Neighborhoods.test(self, p, q)
