"""The neighbours of new objects in a space, for `predict`.

The "members" are the clustered rows that a new object may join. There are two questions:

- Which members lie in the ball of a new object? `BallQueries` answers that.
- In the balls of which members does it lie, if each has its own radius? `CoverQueries` does.

Both keep their indexes from one batch of new objects to the next. For each batch they give a
relation whose rows are the members and then the new objects. Only the new rows may be asked.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.data import Data
from gdbscan.indexes.queries import QueryIndex
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.predicates.checked import self_pairs
from gdbscan.predicates.measures import InSpace
from gdbscan.predicates.radii import VariableBalls, radius_classes
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.registry import registry
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

# Under `by=`, a search for each group is built anew at each `predict`. That pays only for this
# many new objects, and only if there are no more than this many members for each of them.
_MANY_NEW = 200
_MEMBERS_PER_NEW = 200


class BallQueries:
    """Finds the balls of new objects among the members.

    Parameters
    ----------
    members : Space
        A row for each member.
    need : Need
        The radius. If its `k` is not 0, a ball may be cut to its k nearest members.
    index : str or Index
        What the call's `index=` named.
    k_in_group : int
        The `k` for a search that has been narrowed to the members of one group.
    """

    def __init__(self, members: Space, need: Need, index: str | Index, k_in_group: int = 0) -> None:
        self.members = members
        self.need = need
        self.index = index
        self._k_in_group = k_in_group
        self.query_index = QueryIndex(members, need, _index_for_queries(index, members))

    def balls(self, new: Data, run: Run) -> "NewBalls":
        """The balls of these objects, which are the rows after the members."""
        return NewBalls(self, self.members.extended(new), run)

    def take(self, rows: Rows) -> "BallQueries":
        """Queries among the members of one group."""
        need = Need(self.need.eps, self._k_in_group)
        return BallQueries(self.members.take(rows), need, self.index)


def _index_for_queries(index: str | Index, members: Space) -> str | Index:
    """The index for new objects. One that was named for the clustering need not suit them."""
    if index == "auto":
        return index
    plan = registry.lookup("index", index) if isinstance(index, str) else index
    # A named index is kept only where "auto" could not pick it again. That is so for an approximate
    # index, and for a tree over a user's function: naming the tree is what declares that the
    # function obeys the triangle inequality.
    declares_triangle = members.opaque and not members.triangle
    return index if declares_triangle or plan.approximate else "auto"


class NewBalls(InSpace):
    """Each new object lists itself and the members within `eps` of it."""

    _search: Search  # `prepare` sets it, unless there are no members or no new objects.

    def __init__(self, queries: BallQueries, space: Space, run: Run) -> None:
        super().__init__(space, run)
        self.eps = queries.need.eps
        self._k = queries.need.k
        self._queries = queries
        self._n_members = queries.members.n

    def prepare(self) -> None:
        if 0 < self._n_members < self.n:
            self._search = self._queries.query_index.search_for_new(self.space, self._run)
            self.threads = self.space.threads and self._search.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        answered = [np.empty(0, np.intp)]
        for pairs in self._members_near(rows):
            # A row's pair with itself must be in the block of its ball.
            askers = np.unique(pairs.p)
            answered.append(askers)
            yield Pairs.concatenate([pairs, self_pairs(askers)])
        alone = np.setdiff1d(rows, np.concatenate(answered), assume_unique=True)
        yield self_pairs(alone)

    def _members_near(self, rows: Rows) -> Iterator[Pairs]:
        if not self._n_members:
            return
        if self._k:
            blocks = self._search.nearest(rows, self._k, self.eps)
        else:
            blocks = self._search.within(rows, self.eps)
        for pairs in blocks:
            pairs = pairs.where(pairs.q < self._n_members)
            self.space.confirm(pairs, self.eps)  # This checks a user's function for symmetry.
            yield pairs

    def surroundings(self) -> Iterator[Pairs]:
        """Every new object's ball. With a `k`, its k nearest and their ties, counting itself."""
        self.prepare()
        new_rows = np.arange(self._n_members, self.n)

        def search(rows: Rows) -> Iterator[Pairs]:
            return coalesced(self.neighbors(rows))

        for pairs in self._run.stream(search, new_rows, self.threads):
            if pairs.size:
                yield pairs.nearest(self._k) if self._k else pairs

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.test(p, q, self.eps)

    def effort(self) -> float:
        return self._queries.query_index.scan_cost(self.space)

    def subset_effort(self) -> float:
        return self.space.subset_effort(self.eps)

    def take(self, rows: Rows) -> "NewBalls | None":
        """The balls within one group of `by=`, or None if too few objects are new to repay that."""
        n_new = self.n - self._n_members
        if n_new < max(_MANY_NEW, self._n_members // _MEMBERS_PER_NEW):
            return None
        queries = self._queries.take(rows[rows < self._n_members])
        subset = NewBalls(queries, self.space.take(rows), self._run)
        # `Where` sets these two on its relation.
        subset.has_distances = self.has_distances
        subset.symmetric = self.symmetric
        return subset


class _RadiusClass(NamedTuple):
    """Members whose radii are within a factor of two, and their index for the largest of those."""

    rows: Rows
    queries: QueryIndex


class CoverQueries:
    """Finds the members whose own balls hold a new object. `members` are rows of `balls`."""

    def __init__(self, balls: VariableBalls, members: Rows) -> None:
        self.members = balls.space.take(members)
        self.radii = balls.radii[members]
        self.classes = []
        for rows in radius_classes(self.radii, classes_per_doubling=1):
            queries = QueryIndex(self.members.take(rows), Need(self.radii[rows].max()), "auto")
            self.classes.append(_RadiusClass(rows, queries))

    def covering(self, new: Data, run: Run) -> InSpace:
        """The relation for one batch of new objects."""
        return _Covering(self, new, run)


class _Covering(InSpace):
    """Each new object lists itself and the members whose balls hold it."""

    symmetric = False

    def __init__(self, queries: CoverQueries, new: Data, run: Run) -> None:
        super().__init__(queries.members.extended(new), run)
        self._classes = queries.classes
        self._n_members = queries.members.n
        self._radii = np.append(queries.radii, np.zeros(new.n))
        self._new = new

    def prepare(self) -> None:
        self._searches = [
            queries.search_for_new(queries.members.extended(self._new), self._run)
            for _, queries in self._classes
        ]
        self.threads = self.space.threads and all(search.threads for search in self._searches)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        # A block must hold whole lists from all classes, so rows are halved until theirs fit.
        waiting = [rows]
        while waiting:
            asked = waiting.pop()
            buffer = PairBuffer(budget(self.n) + self.n)
            if buffer.extend(self._found(asked)):
                yield Pairs.concatenate([*buffer.blocks, self_pairs(asked)])
            else:
                waiting += np.array_split(asked, 2)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.distances(p, q) <= self._radii[q]

    def _found(self, rows: Rows) -> Iterator[Pairs]:
        """The members that cover these new rows, class by class."""
        for (members, queries), search in zip(self._classes, self._searches, strict=True):
            # In the space of a class, the new rows follow just its own members.
            shift = self._n_members - len(members)
            for pairs in search.within(rows - shift, queries.need.eps):
                p, q, distance = pairs.where(pairs.q < len(members))
                yield Pairs(p + shift, members[q], distance).within(self._radii[members[q]])
