"""An index on its own, for questions about neighbours rather than clusters."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows, offsets
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.indexes.members import MemberIndex
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_TYPICAL_K = 8  # With no largest radius, the index is chosen for this many nearest neighbours.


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
        The largest radius that will be asked for. A small one lets the filters for strings and
        sets serve.
    {n_jobs}

    Notes
    -----
    The index is built at once. A query then takes at most one distance for each member, and
    usually far fewer.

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
        self._index.search(self._run)

    @property
    def stats(self) -> dict[str, Any]:
        """The `index`, the `reason` for it, and the `distance_calls` so far."""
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
        return self._query(objects, lambda search, rows: search.within(rows, radius))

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
        eps = self._index.need.eps
        return self._query(objects, lambda search, rows: search.nearest(rows, int(k), eps))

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
        if self._index.choice.plan.needs_triangle and members.triangle and not space.triangle:
            raise ValueError(
                "With these objects the metric no longer keeps the triangle inequality, which "
                "this index needs. Fill their missing values."
            )
        self._index.insert(space, self._run)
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
            if not self._index.is_live(int(row)):
                raise ValueError(f"Row {row} is no member: it was never added, or is removed.")
        self._index.delete(np.unique(np.array(rows, np.intp)), self._run)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": self._run.n_jobs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _run=Run(state["_run"]))
        choice, calls = self._index.choice, self._index.members.calls
        self._run.choices.append((choice.name, choice.reason))
        self._run.counters.append(lambda: calls.value)

    def __copy__(self) -> "Lookup":
        return copy.deepcopy(self)  # Two that shared their members would spoil each other.

    def _extended(self, objects: Any) -> Space:
        space = self._index.members.extended(Data(objects).select(self._key))
        # The index may date from a time when there was one object.
        space.spot_check(self._index.need.eps)
        return space

    def _query(self, objects: Any, ask: Callable[[Search, Rows], Iterator[Pairs]]) -> list[Found]:
        """Ask about new objects, or about each row, and sort the answers into a list for each."""
        space = self._index.members
        search = self._index.search(self._run)
        if objects is None:
            first = 0
            rows = self._index.live_rows()
        else:
            first = space.n
            space = self._extended(objects)
            rows = np.arange(first, space.n)
            search = self._index.search_for_new(space, self._run)
        threads = search.threads and space.threads
        pairs = Pairs.concatenate(self._run.stream(lambda some: ask(search, some), rows, threads))
        space.confirm(pairs, pairs.longest)
        distance = np.asarray(pairs.distance)
        order = np.lexsort((pairs.q, distance, pairs.p))
        ends = offsets(np.bincount(pairs.p - first, minlength=space.n - first))[1:]
        return [Found(pairs.q[some], distance[some]) for some in np.split(order, ends)[:-1]]
