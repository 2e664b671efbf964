"""An index on its own, for questions about neighbours rather than clusters."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows, offsets
from gdbscan.data import Data, Key
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.choice import choose_index
from gdbscan.predicates.measures import MetricOption, bind_space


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
        self._need = Need(float(max_eps), 0 if max_eps < math.inf else 8)
        space = bind_space(metric, Data(data).select(key), self._run)
        if not space.n:
            raise ValueError("There is nothing to look up. Start with one object or more.")
        choice = choose_index(index, space, self._need)
        self._search = choice.build(space, self._need, self._run)
        self._live = np.ones(space.n, bool)

    @property
    def stats(self) -> dict[str, Any]:
        """The `index`, the `reason` for it, and the `distance_calls` so far."""
        return self._run.stats()

    def within(self, eps: float, objects: Any = None) -> list[Found]:
        """The members within `eps` of each new object or, by default, of each member."""
        checks.number("eps", eps, least=0)
        if eps > self._need.eps:
            raise ValueError(
                f"eps={eps} is past max_eps={self._need.eps}. Build with a larger one."
            )
        return self._ask(objects, lambda search, rows: search.within(rows, float(eps)))

    def nearest(self, k: int, objects: Any = None) -> list[Found]:
        """The k nearest members within `max_eps`, ties included. A member is its own nearest."""
        checks.whole("k", k)
        return self._ask(objects, lambda search, rows: search.nearest(rows, int(k), self._need.eps))

    def add(self, objects: Any) -> Rows:
        """Make members of these objects, and return their rows."""
        old = self._search.n
        self._search.insert(self._search.space.extended(Data(objects).select(self._key)))
        self._live = np.append(self._live, np.ones(self._search.n - old, bool))
        return np.arange(old, self._search.n)

    def remove(self, rows: Any) -> None:
        """Drop these members. The others keep their rows."""
        for row in (rows := list(rows)):
            checks.whole("A row", row, least=0)
            if row >= len(self._live) or not self._live[int(row)]:
                raise ValueError(f"Row {row} is no member: it was never added, or is removed.")
        rows = np.unique(np.array(rows, np.intp))
        self._search.delete(rows)
        self._live[rows] = False

    def _ask(self, objects: Any, ask: Callable[[Search, Rows], Iterator[Pairs]]) -> list[Found]:
        search, first, rows = self._search, 0, np.flatnonzero(self._live)
        if objects is not None:
            space = search.space.extended(Data(objects).select(self._key))
            first, rows = search.n, np.arange(search.n, space.n)
            search = search.extended(space) or BruteSearch(search.space).extended(space)
        threads = search.threads and search.space.threads
        p, q, distance = Pairs.concatenate(
            self._run.stream(lambda r: ask(search, r), rows, threads)
        )
        assert distance is not None
        order = np.lexsort((q, distance, p))
        cuts = offsets(np.bincount(p - first, minlength=search.space.n - first))
        return [Found(q[some], distance[some]) for some in np.split(order, cuts[1:])[:-1]]
