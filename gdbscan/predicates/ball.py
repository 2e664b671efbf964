"""DBSCAN's neighbourhood: everything within a distance."""

import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.domains.vectors.days import DURATIONS, in_days
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricNeighborhood, MetricOption, bind_space
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Answers, Cores, Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.registry import registry
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import FunctionSpace

_SECONDS_A_PAIR = 1e-7  # to pass a proposed pair on and test it


@dataclass(frozen=True)
class Ball(MetricNeighborhood):
    """Neighbours are at most `eps` apart. With no `metric`, it follows the kind of object.

    For dates, `eps` is a timedelta or a number of days.
    """

    eps: float
    metric: MetricOption = None
    _: KW_ONLY
    key: Key | None = None
    index: str | Index = "auto"

    def __post_init__(self) -> None:
        if isinstance(self.eps, DURATIONS) and self.metric in (None, "days"):
            object.__setattr__(self, "eps", in_days(self.eps))
            object.__setattr__(self, "metric", "days")
        checks.number("eps", self.eps, least=0)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        space = bind_space(self.metric, data.select(self.key), run)
        if isinstance(self.index, str) and self.index != "auto":
            registry.lookup("index", self.index)  # an error even if this ball never searches
        return Balls(space, space.radius(self.eps), self.index, run)


class Balls(Neighborhoods):
    """The balls of one radius in a space. The index is built only if they are searched."""

    has_distances = True
    _search: Search

    def __init__(self, space: Space, eps: float, index: str | Index, run: Run) -> None:
        self.n, self.threads = space.n, space.threads
        self.space, self.eps, self.index, self._run = space, eps, index, run

    @property
    def calls_function(self) -> bool:  # type: ignore[override]
        return isinstance(self.space, FunctionSpace)

    def prepare(self) -> None:
        if not hasattr(self, "_search"):
            self._search = self._choice.build(self.space, Need(self.eps), self._run)
            self.threads = self.space.threads and self._search.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return map(self._confirmed, self._search.within(rows, self.eps))

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        return map(self._confirmed, self._search.pairs(turns, self.eps, joined))

    def answers(self, core: Cores, run: Run) -> Answers | None:
        return self._search.answers(self, self.eps, core, run)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.test(p, q, self.eps)

    def effort(self) -> float:
        return self._choice.cost + self.space.share(self.eps) * self.n**2 / 2 * _SECONDS_A_PAIR

    def subset_effort(self) -> float:
        return self.space.subset_effort(self.eps)

    def distances(self, p: Rows, q: Rows) -> Floats:
        return np.fmin(self.space.distances(p, q), np.inf)  # NaN is a pair with no distance

    def rank(self, rows: Rows) -> Rows:
        return self.space.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        return self.space.twins(rows)

    def take(self, rows: Rows) -> "Balls":
        return type(self)(self.space.take(rows), self.eps, self.index, self._run)

    @functools.cached_property
    def _choice(self) -> Choice:
        return choose_index(self.index, self.space, Need(self.eps))

    def _confirmed(self, pairs: Pairs) -> Pairs:
        self.space.confirm(pairs, self.eps)
        return pairs
