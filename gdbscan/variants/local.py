"""Predicates that rest on a local model: something learnt of each point from its surroundings.

A variant gives its `Models`, which are a space with a distance of their own, and a `Local`
neighbourhood that fits them. They are fitted once in a call, and `MaxDim` sees them too.
"""

import copy
import weakref
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Rows, first_equal_rows
from gdbscan.data import Data, Key
from gdbscan.domains.vectors.metrics import Minkowski
from gdbscan.domains.vectors.rows import read_rows, refuse
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sparse import densified
from gdbscan.pairs import Block, Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.cores import CorePredicate
from gdbscan.predicates.gated import Gated
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Cores
from gdbscan.protocols.spaces import Space
from gdbscan.results.visitors import Extend, Host
from gdbscan.runtime.run import Run

_LARGEST = 1e150  # sums of squares stay finite
_bound: "weakref.WeakKeyDictionary[Data, list[tuple[Local, Balls]]]" = weakref.WeakKeyDictionary()


class Models(Space):
    """A model for each point. Every array among the attributes has a row for each."""

    origin: tuple[float, ...]
    """What was taken from each column to keep the digits of long integers."""

    def __init__(self, points: Floats, dims: Rows) -> None:
        super().__init__(len(points))
        self.points, self.dims, self.d = points, dims, points.shape[1]

    def gaps(self, p: Rows, q: Rows) -> Floats:
        return self.points.take(q, axis=0) - self.points.take(p, axis=0)

    def keep(self, rows: Rows) -> None:
        vars(self).update({name: array[rows] for name, array in self._arrays()})

    def followed_by(self, other: "Models") -> "Models":
        both = copy.copy(self)
        both.n += other.n
        vars(both).update({k: np.concatenate([a, vars(other)[k]]) for k, a in self._arrays()})
        return both

    def _arrays(self) -> list[tuple[str, Array]]:
        return [(name, a) for name, a in vars(self).items() if isinstance(a, np.ndarray)]

    def twins(self, rows: Rows) -> Rows:
        return first_equal_rows(self.points.take(rows, axis=0))


@dataclass(frozen=True)
class Local(Neighborhood):
    """Neighbours are close under the distance of their local models."""

    _: KW_ONLY
    key: Key | None = None
    index: str | Index = "auto"

    @abstractmethod
    def fit(self, space: Vectors, run: Run) -> Balls:
        """Learn the `Models` of these points, and return their balls."""

    @property
    @abstractmethod
    def surroundings(self) -> Need:
        """From which neighbours a point learns."""

    @abstractmethod
    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        """What each row finds in its surroundings. A neighbour stands for `counts` points."""

    @abstractmethod
    def model(self, points: Floats, learnt: Floats, run: Run) -> Models: ...

    def regrown(self, bound: Balls, models: Models, around: Balls, run: Run) -> Balls:
        """Balls like `bound` for more models, whose points have the surroundings `around`."""
        return Balls(models, bound.eps, bound.index, run)

    def visited(self, bound: Balls, data: Data) -> Extend:
        """A new point learns from the fitted points around it, whose models stay."""
        host = Host(euclidean(data.select(self.key), Run()), self.surroundings, self.index)

        def extend(new: Data, run: Run) -> Balls:
            around = host.visits(new.select(self.key), run)
            points, n = around.space.points, data.n  # type: ignore[attr-defined]
            _check_points(around.space, new)  # type: ignore[arg-type]
            blocks = map(Pairs.by_row, around.surroundings())
            found = [(b.rows, self.learn(points, b, np.ones(len(b.neighbors)))) for b in blocks]
            rows, learnt = map(np.concatenate, zip(*found, strict=True))
            own = self.model(points[n:], learnt[np.argsort(rows)], run)
            models = bound.space.followed_by(own)  # type: ignore[attr-defined]
            return self.regrown(bound, models, around, run)

        return extend

    def bind(self, data: Data, run: Run) -> Balls:
        known = _bound.setdefault(data, [])
        for predicate, balls in known:
            if predicate == self:
                return balls
        keys = data.select(self.key)
        space = euclidean(keys, run)
        _check_points(space, keys)
        balls = self.fit(space, run)
        balls.space.origin = tuple(space.norm.origin)  # type: ignore[attr-defined]
        calls = balls.space.calls
        run.counters.append(lambda: calls.value)
        known.append((self, balls))
        return balls

    def models(self, data: Data) -> Any:
        """The `Models` of this data, which are fitted unless they were before."""
        return self.bind(data, Run()).space


@dataclass(frozen=True)
class MaxDim(CorePredicate):
    """A core's local model has at most `n` dimensions; under PreDeCon, `n` preferred columns.

    The model is that of the call's neighbourhood, or that of the predicate `of`.
    """

    n: int
    of: Local | None = None

    def __post_init__(self) -> None:
        checks.whole("The number of dimensions (max_dim)", self.n, least=0)
        if not isinstance(self.of, Local | None):
            raise TypeError(f"of must be such as FourC(eps), not {checks.brief(self.of)}.")

    def bind(self, data: Data, weights: Array | None) -> Cores:
        known = [self.of] if self.of is not None else [local for local, _ in _bound.get(data, [])]
        if len(known) != 1:
            raise ValueError(
                f"MaxDim needs one local model of the objects, and finds {len(known)}. Use it "
                "beside one neighbourhood such as FourC(eps), with any key= given to that "
                "neighbourhood and not to the call, or name the model: MaxDim(n, of=FourC(eps))."
            )
        return Gated(known[0].models(data).dims <= self.n)


def euclidean(data: Data, run: Run) -> Vectors:
    """The objects as dense points."""
    values = densified(read_rows(data))
    space = Vectors(Minkowski(2).fitted(values), values, data)
    calls = space.calls
    run.counters.append(lambda: calls.value)
    return space


def _check_points(space: Vectors, last: Data) -> None:
    """Local models are made of the points, so these must be exact. `last` has the last rows."""
    points = space.points[space.n - last.n :]
    if max(points.max(initial=0), -points.min(initial=0)) > _LARGEST:
        huge = np.flatnonzero(abs(points).max(axis=1) > _LARGEST)
        refuse(last, huge, f"has a number beyond {_LARGEST:g}. Scale the columns down.")
    if space.rounding:
        raise ValueError(
            "A column of integers spans more than 2**53, so local models would lose its last "
            "digits. Use a coarser unit, or convert it with .astype(float) if that does no harm."
        )
    if space.is_tiny:
        raise ValueError(
            "Some rows differ only in numbers so small that their squares may vanish. Scale the "
            "columns up, or round the numbers."
        )


def column_names(data: Data, key: Key | None, d: int) -> list[Any]:
    """What the user calls each of the d columns that are clustered: by default, its position."""
    if key is None:
        names = data.names or []
    else:
        names = [] if callable(key) else list(key) if isinstance(key, list | tuple) else [key]
    return names if len(set(names)) == len(names) == d else list(range(d))
