"""An index on its own, for questions about neighbours rather than clusters."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows, offsets
from gdbscan.data import Data, Key
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run


class Found(NamedTuple):
    """One object's neighbours, nearest first and then by row."""

    rows: Rows
    distances: Floats


class Lookup:
    """Range and nearest-neighbour queries. With `index="mtree"`, objects may come and go.

    `max_eps` is the largest radius that will be asked for: a small one lets filters serve.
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
        self._key, self._run = key, Run(n_jobs)
        space = bind_space(metric, Data(data).select(key), self._run)
        self._max_eps = max_eps
        self._need = Need(space.radius(max_eps), 0 if max_eps < math.inf else 8)
        if not space.n:
            raise ValueError("There is nothing to look up. Start with one object or more.")
        self._space, self._live = space, np.ones(space.n, bool)
        self._choice = choose_index(index, space, self._need)
        self._built: Search | None = self._build()

    @property
    def stats(self) -> dict[str, Any]:
        """The `index`, the `reason` for it, and the `distance_calls` so far."""
        return self._run.stats()

    def within(self, eps: float, objects: Any = None) -> list[Found]:
        """The members within `eps` of each new object or, by default, of each row.

        A removed row keeps its place in the list, and has no neighbours.
        """
        checks.number("eps", eps, least=0)
        if eps > self._need.eps:
            raise ValueError(f"eps={eps} is past max_eps={self._max_eps}. Build with a larger one.")
        radius = self._space.radius(min(eps, self._max_eps))
        return self._ask(objects, lambda search, rows: search.within(rows, radius))

    def nearest(self, k: int, objects: Any = None) -> list[Found]:
        """The k nearest members within `max_eps`, ties included. A member is its own nearest."""
        checks.whole("k", k)
        return self._ask(objects, lambda search, rows: search.nearest(rows, int(k), self._need.eps))

    def add(self, objects: Any) -> Rows:
        """Make members of these objects, and return their rows."""
        old, space = self._space.n, self._extended(objects)
        if self._outgrows(space):
            raise ValueError(
                "With these objects the metric no longer keeps the triangle inequality, which "
                "this index needs. Fill their missing values."
            )
        search, self._built = self._search, None  # half an insertion is built anew, without them
        search.insert(space)
        self._built, self._space = search, space
        self._live = np.append(self._live, np.ones(space.n - old, bool))
        return np.arange(old, space.n)

    def remove(self, rows: Any) -> None:
        """Drop these members. The others keep their rows."""
        for row in (rows := list(rows)):
            checks.whole("A row", row, least=0)
            if row >= len(self._live) or not self._live[int(row)]:
                raise ValueError(f"Row {row} is no member: it was never added, or is removed.")
        rows = np.unique(np.array(rows, np.intp))
        self._search.delete(rows)
        self._live[rows] = False

    def __getstate__(self) -> dict[str, Any]:
        """The index is left out, and built again when it is needed."""
        return vars(self) | {"_built": None, "_run": self._run.n_jobs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _run=Run(state["_run"]))
        self._run.choices.append((self._choice.name, self._choice.reason))
        calls = self._space.calls
        self._run.counters.append(lambda: calls.value)

    def __copy__(self) -> "Lookup":
        return copy.deepcopy(self)  # two that shared their members would spoil each other

    @property
    def _search(self) -> Search:
        if self._built is None:
            self._built = self._build()
        return self._built

    def _build(self) -> Search:
        search = self._choice.build(self._space, self._need, self._run)
        if not self._live.all():
            search.delete(np.flatnonzero(~self._live))
        return search

    def _extended(self, objects: Any) -> Space:
        space = self._space.extended(Data(objects).select(self._key))
        space.spot_check(self._need.eps)  # the index may date from a time of one object
        return space

    def _outgrows(self, space: Space) -> bool:
        """Whether new objects void the index's proofs, as missing values do under Gower."""
        return self._choice.plan.needs_triangle and self._space.triangle and not space.triangle

    def _ask(self, objects: Any, ask: Callable[[Search, Rows], Iterator[Pairs]]) -> list[Found]:
        space, live = self._space, np.flatnonzero(self._live)
        search, first, rows, names = self._search, 0, live, np.arange(space.n)
        if objects is not None:
            first, space = space.n, self._extended(objects)
            rows, names = np.arange(first, space.n), np.arange(space.n)
            if not self._outgrows(space) and (extended := search.extended(space)):
                search = extended
            else:
                names = np.append(live, rows)
                search = BruteSearch(space.take(live)).extended(space.take(names))
                rows = np.arange(len(live), len(names))
        threads = search.threads and search.space.threads
        blocks = self._run.stream(lambda r: ask(search, r), rows, threads) if search.n else []
        p, q, distance = pairs = Pairs.concatenate(blocks).renumbered(names)
        assert distance is not None
        space.confirm(pairs, float(distance.max(initial=0)))
        order = np.lexsort((q, distance, p))
        cuts = offsets(np.bincount(p - first, minlength=space.n - first))
        return [Found(q[some], distance[some]) for some in np.split(order, cuts[1:])[:-1]]
