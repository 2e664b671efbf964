"""`Lookup`: an index on its own, for questions about neighbours rather than clusters.

Its "members" are the objects that can be found. A query's `Need` is its radius and its k. One
`MemberIndex` serves the widest need, and takes insertions and deletions. Under "auto", a narrower
need may get an index of its own, as `indexes/queries.py` decides.
"""

import copy
import functools
import math
import operator
from collections import UserList
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self, cast

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows, low_half, offsets, pack, run_starts, shortest_first
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.indexes.choice import choose_index
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.indexes.queries import MemberIndex, QueryIndex
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

LONGEST_PLAIN_LIST = Tunable(5000)
"""The answers for more objects than this are made as they are read."""

_TYPICAL_K = 8  # With no largest radius, the index is chosen for this many nearest neighbours.
_KEPT_NEEDS = 3  # Each radius or k may have an index of its own, so only a few are kept.
_COSTLY = 50 * rates.PYTHON_CALL  # A metric this slow gets its index before the first query.
_FEW_PAIRS = 500  # Below this, one slow sort is quicker than several fast ones.


class Found(NamedTuple):
    """One object's neighbours, nearest first and then by row.

    Attributes
    ----------
    rows : ndarray of int
        The members that were found.
    distances : ndarray of float64
        The distance of each from the object.

    Examples
    --------
    >>> gd.Lookup([0, 1, 5]).nearest(2, [4])[0]
    Found(rows=array([2, 1]), distances=array([1., 3.]))
    """

    rows: Rows
    distances: Floats


@documented
class Lookup:
    """Exact range and nearest-neighbour queries among a set of objects, its members.

    Parameters
    ----------
    {data}
    {metric}
    {key}
    index : str or Index, default "auto"
        How neighbours are found. `add` and `remove` need "mtree".
    max_eps : float, default infinity
        The largest radius that will be asked for. It also limits `nearest`.
    {n_jobs}

    Notes
    -----
    An index that is named is built at once. "auto" chooses for each radius and each k, and builds
    an index as soon as the queries repay it.

    Examples
    --------
    >>> names = gd.Lookup(["Meyer", "Meier", "Okafor"])
    >>> names.within(1, ["Mayer"])
    [Found(rows=array([0]), distances=array([1.]))]
    """

    def __init__(
        self,
        data: Any,
        metric: MetricOption = None,
        *,
        key: Key | None = None,
        index: str | Index = "auto",
        max_eps: float = math.inf,
        n_jobs: int | None = -1,
    ) -> None:
        checks.number("max_eps", max_eps, least=0)
        self._key = key
        self._max_eps = max_eps
        self._run = Run(n_jobs)
        space = bind_space(metric, Data(data).select(key), self._run)
        if not space.n:
            raise ValueError("There is nothing to look up. Start with one object or more.")
        need = Need(space.radius(max_eps), 0 if max_eps < math.inf else _TYPICAL_K)
        self._index = MemberIndex(space, need, index)
        self._queries: dict[Need, QueryIndex] = {}
        # Building now tests the claims of a user's metric at once. For a costly metric, it also
        # lets all later queries share the distances that the build measures.
        if index != "auto" or space.opaque or space.cost > _COSTLY:
            self._index.ensure_built(self._run)

    @property
    def stats(self) -> dict[str, Any]:
        """The `index` of the latest query, the `reason` for it, and all `distance_calls` so far."""
        if not self._run.choices:
            self._index.ensure_built(self._run)
        return self._run.stats()

    def within(self, eps: float, objects: Any = None) -> list[Found]:
        """Find the members within a distance of each object.

        Parameters
        ----------
        eps : float
            The radius of the closed ball, at most `max_eps`.
        objects : collection, optional
            New objects to search around. By default, each row.

        Returns
        -------
        list of Found
            One for each object. A removed row stays in the list, and has no neighbours.

        Examples
        --------
        >>> [found.rows.tolist() for found in gd.Lookup([0, 1, 5]).within(1)]
        [[0, 1], [1, 0], [2]]
        """
        checks.number("eps", eps, least=0)
        if eps > self._index.need.eps:
            raise ValueError(f"eps={eps} is past max_eps={self._max_eps}. Build with a larger one.")
        radius = self._index.members.radius(min(eps, self._max_eps))
        return self._query(objects, Need(radius))

    def nearest(self, k: int, objects: Any = None) -> list[Found]:
        """Find the k nearest members of each object, and all that tie with them.

        Parameters
        ----------
        k : int
            How many. A member is its own nearest, and none past `max_eps` is found.
        objects : collection, optional
            New objects to search around. By default, each row.

        Returns
        -------
        list of Found
            One for each object. A removed row stays in the list, and has no neighbours.

        Examples
        --------
        >>> gd.Lookup([0, 2, 5]).nearest(1, [1])[0].rows
        array([0, 1])
        """
        checks.whole("k", k)
        return self._query(objects, Need(self._index.need.eps, int(k)))

    def add(self, objects: Any) -> Rows:
        """Make members of these objects. If it fails, none is added.

        Parameters
        ----------
        objects : collection
            Objects of the same kind as the members.

        Returns
        -------
        ndarray of int
            Their rows.

        Examples
        --------
        >>> gd.Lookup([0, 1], index="mtree").add([5, 6])
        array([2, 3])
        """
        members = self._index.members
        space = self._extended(objects)
        plan = self._index.ensure_built(self._run).plan
        if plan.needs_triangle and members.triangle and not space.triangle:
            raise ValueError(
                "With these objects the metric no longer keeps the triangle inequality, which "
                "this index needs. Fill their missing values."
            )
        self._index.insert(space, self._run)
        self._queries = {}
        return np.arange(members.n, space.n)

    def remove(self, rows: Any) -> None:
        """Drop these members. The others keep their rows.

        Parameters
        ----------
        rows : iterable of int
            Rows that are members.

        Examples
        --------
        >>> numbers = gd.Lookup([0, 1, 5], index="mtree")
        >>> numbers.remove([1])
        >>> numbers.nearest(1, [2])[0].rows
        array([0])
        """
        rows = list(rows)
        for row in rows:
            checks.whole("A row", row, least=0)
            if row >= self._index.members.n or not self._index.is_live[int(row)]:
                raise ValueError(f"Row {row} is no member: it was never added, or is removed.")
        self._index.delete(np.unique(np.array(rows, np.intp)), self._run)
        self._queries = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": (self._run.n_jobs, self._run.choices), "_queries": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        n_jobs, choices = state["_run"]
        vars(self).update(state, _run=Run(n_jobs))
        calls = self._index.members.calls
        self._run.choices = choices
        self._run.counters.append(lambda: calls.value)

    def __copy__(self) -> "Lookup":
        return copy.deepcopy(self)  # Two that shared their members would spoil each other.

    def _extended(self, objects: Any) -> Space:
        space = self._index.members.extended(Data(objects).select(self._key))
        # Test the metric's claims on a sample, which the build could not do if there was only one
        # object then.
        space.spot_check(self._index.need.eps)
        return space

    def _query(self, objects: Any, need: Need) -> list[Found]:
        """Ask about new objects, or about each row, and list the answers in their order."""
        with policy.current().warm_up.recording():
            return self._query_members(need) if objects is None else self._query_new(objects, need)

    def _query_new(self, objects: Any, need: Need) -> list[Found]:
        """The neighbours of new objects."""
        space = self._extended(objects)
        rows = np.arange(self._index.members.n, space.n)
        if not len(rows):
            return []
        # The widest index is built if the user has named it, or if several needs could share it.
        has_other_needs = any(other != need for other in self._queries)
        if self._index.is_named or has_other_needs:
            self._index.ensure_built(self._run)
        self._run.choices = []  # `stats` names only the index of the latest query.
        search = self._query_index(need).search_for_new(space, self._run)
        return _listed(self._answers(search, space, rows, need), rows)

    def _query_members(self, need: Need) -> list[Found]:
        """The neighbours of each member."""
        space = self._index.members
        rows = np.flatnonzero(self._index.is_live)
        self._run.choices = []
        if self._index.is_named:
            choice = self._index.ensure_built(self._run)
        else:
            # The k nearest are priced as for a hierarchy, and balls as a query by every row.
            cheapest = choose_index("auto", space, need, asking=None if need.k else 1)
            choice = self._index.reused_for(cheapest, need)
        if need.k and not self._index.is_named:  # Indexes for smaller radii may answer most rows.
            searches = ExpandingSearch(space, need, "auto", self._run, widest_choice=choice)
            blocks = iter(self._run.map(_sorted, list(searches.nearest(rows, need.k))))
        else:
            search = choice.build(space, need, self._run)  # A built index is not built again.
            blocks = self._answers(search, space, rows, need)
        return _listed(blocks, np.arange(space.n))

    def _query_index(self, need: Need) -> QueryIndex:
        """What serves new objects with this need. Those of the latest few needs are kept."""
        index = self._queries.get(need)
        if index is None:
            index = QueryIndex(self._index.members, need, self._index.index, self._index)
        others = [item for item in self._queries.items() if item[0] != need]
        self._queries = dict([*others, (need, index)][-_KEPT_NEEDS:])
        return index

    def _answers(self, search: Search, space: Space, rows: Rows, need: Need) -> Iterator[Pairs]:
        """The neighbours of these rows, in sorted blocks."""
        eps, k = need

        def ask(some: Rows) -> Iterator[Pairs]:
            blocks = search.nearest(some, k, eps) if k else search.within(some, eps)
            return map(_sorted, coalesced(blocks))

        for pairs in self._run.stream(ask, rows, search.threads and space.threads):
            space.confirm(pairs, pairs.longest)
            yield pairs


def _sorted(pairs: Pairs) -> Pairs:
    """The same pairs by `p`, then by distance, and then by `q`."""
    distance = np.asarray(pairs.distance)
    if pairs.size < _FEW_PAIRS:
        return pairs.where(np.lexsort((pairs.q, distance, pairs.p)))
    pairs = pairs.where(shortest_first(pairs.p, distance))
    p, q, distance = pairs.p, pairs.q, np.asarray(pairs.distance)
    is_new = (p[1:] != p[:-1]) | (distance[1:] != distance[:-1])
    if is_new.all():
        return pairs
    tie_numbers = offsets(is_new)  # Pairs with equal `p` and distance share a number.
    # Sort `q` within each run of ties.
    return pairs._replace(q=low_half(np.sort(pack(tie_numbers, q))))


def _listed(blocks: Iterable[Pairs], rows: Rows) -> list[Found]:
    """A `Found` for each of these consecutive rows, from sorted blocks that hold whole lists."""
    p, q, distance = Pairs.concatenate(blocks)
    starts = run_starts(p)
    # A row with no pairs keeps the empty span from 0 to 0.
    spans = np.zeros((2, len(rows)), np.intp)
    positions = p[starts] - rows[0]
    spans[0, positions] = starts
    spans[1, positions] = np.append(starts, len(p))[1:]
    found = _LazyList.of(q, np.asarray(distance), spans)
    return cast(list[Found], found) if len(rows) > LONGEST_PLAIN_LIST() else found.data


class _LazyList(UserList[Found]):
    """A list that makes each `Found` as it is read, until it is changed or sliced.

    To make and keep very many would take the garbage collector longer than the search took.
    """

    _rows: Rows
    _distances: Floats
    _spans: Rows

    @classmethod
    def of(cls, rows: Rows, distances: Floats, spans: Rows) -> Self:
        """Item i has the rows and distances from `spans[0, i]` up to `spans[1, i]`."""
        found = cls.__new__(cls)
        found._rows, found._distances, found._spans = rows, distances, spans
        return found

    @functools.cached_property
    def data(self) -> list[Found]:  # type: ignore[override]
        return list(map(self._item, *self._spans.tolist()))

    def __len__(self) -> int:
        return len(self.data) if self._is_made else self._spans.shape[1]

    def __iter__(self) -> Iterator[Found]:
        return iter(self.data) if self._is_made else map(self._item, *self._spans.tolist())

    def __getitem__(self, i: Any) -> Any:
        if self._is_made or isinstance(i, slice):
            return self.data[i]
        return self._item(*self._spans[:, operator.index(i)])

    def __copy__(self) -> Self:
        return self.copy()

    @property
    def _is_made(self) -> bool:
        return "data" in vars(self)

    def _item(self, start: int, stop: int) -> Found:
        return Found(self._rows[start:stop], self._distances[start:stop])
