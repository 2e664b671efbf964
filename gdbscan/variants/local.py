"""The base classes of PreDeCon, 4C, COPAC and ERiC, in which each point has a local model.

A point's *surroundings* are its Euclidean ball, or its k nearest points. Its *model* is what it
learns from them, such as the directions in which they spread. The distance of two points then
follows from their two models, and a variant's neighbourhoods are the balls under that distance.

A variant defines two steps: `learn` makes a summary of each point's surroundings, and `model` turns
the summaries into `LocalModels`. It inherits `surroundings` and `fit`, which calls those two steps,
from one of two bases: `LocalBall` in `local_ball.py` for PreDeCon and 4C, or `NearestPCA` in
`copac.py` for COPAC and ERiC.

The core predicate `MaxDim`, which limits the dimensionality of a core's model, is here too.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, cast

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Rows, first_equal_rows
from gdbscan.data import Data, Key
from gdbscan.domains.vectors.metrics import Minkowski
from gdbscan.domains.vectors.rows import read_rows, refuse
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sparse import densified
from gdbscan.engine.formulas import Gated
from gdbscan.pairs import Block, Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.cores import CorePredicate
from gdbscan.predicates.measures import in_run
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.queries import BallQueries, NewBalls
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_LARGEST_COORDINATE = 1e150  # Sums of squares then stay finite.


class LocalModels(Space):
    """A model for each point, and the distance that follows from two of them.

    A subclass defines `measure`. Each array among its attributes must have a row for each point.

    Parameters
    ----------
    points : ndarray of float64, shape (n, d)
        The points.
    dims : ndarray of int, shape (n,)
        The dimensionality of each point's model, which `MaxDim` tests.

    Attributes
    ----------
    d : int
        The number of columns.
    origin : tuple of float
        What was subtracted from each column, so that long integers keep their digits as floats.

    Examples
    --------
    >>> class Manhattan(gd.LocalModels):
    ...     def measure(self, p, q, cutoff):
    ...         return abs(self.gaps(p, q)).sum(axis=1)
    >>> Manhattan(np.eye(2), np.ones(2, int)).distances(np.array([0]), np.array([1]))
    array([2.])
    """

    # `LocalNeighborhood.bind` sets these three after the fit. By the last two, a core predicate
    # knows the models that it can reuse.
    origin: tuple[float, ...]
    predicate: "LocalNeighborhood"
    data: Data

    def __init__(self, points: Floats, dims: Rows) -> None:
        super().__init__(len(points))
        self.points = points
        self.dims = dims
        self.d = points.shape[1]

    def gaps(self, p: Rows, q: Rows) -> Floats:
        """The vector from each point `p[i]` to `q[i]`."""
        return self.points.take(q, axis=0) - self.points.take(p, axis=0)

    def keep(self, rows: Rows) -> None:
        """Narrow every array among the attributes to these rows, for `take`."""
        for name, array in self._arrays().items():
            setattr(self, name, array[rows])

    def twins(self, rows: Rows) -> Rows:
        """The first duplicate of each row. Equal points have equal models."""
        return first_equal_rows(self.points.take(rows, axis=0))

    def followed_by(self, other: Self) -> Self:
        """These models, and then the other's as rows n and up."""
        both = copy.copy(self)
        both.n += other.n
        for name, array in self._arrays().items():
            setattr(both, name, np.concatenate([array, vars(other)[name]]))
        return both

    def _arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True)
class LocalNeighborhood(Neighborhood):
    """Neighbours are close under the distance of their local models."""

    _: KW_ONLY
    key: Key | None = None
    index: str | Index = "auto"

    @property
    @abstractmethod
    def surroundings(self) -> Need:
        """The Euclidean neighbours from which a point learns: a radius, or a number of nearest."""

    @abstractmethod
    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        """A summary of the surroundings of each of the block's rows, such as their covariance.

        `block.neighbors[i]` stands for `counts[i]` equal points.
        """

    @abstractmethod
    def model(self, points: Floats, summaries: Floats, run: Run) -> LocalModels:
        """The models of these points, from what `learn` gave for each."""

    @abstractmethod
    def fit(self, space: Vectors, run: Run) -> Balls:
        """Learn the models of these points, and return their balls."""

    def extended_balls(
        self, fitted: Balls, models: LocalModels, around: NewBalls, run: Run
    ) -> Balls:
        """For `predict`: balls like the `fitted` ones, over the old and the new `models`.

        `around` has the Euclidean surroundings of the new points.
        """
        return Balls(models, fitted.eps, fitted.index, run)

    def bind(self, data: Data, run: Run) -> Balls:
        """Read and check the points, and `fit` them. The `space` of the balls is their models."""
        keys = data.select(self.key)
        space = euclidean(keys, run)
        _check_points(space, keys)
        balls = self.fit(space, run)
        models = models_of(balls)
        models.origin = tuple(space.norm.origin)  # type: ignore[attr-defined]
        models.predicate = self
        models.data = data
        balls.space = in_run(models, run)  # The run counts its distances, and may lend it workers.
        return balls

    def extender(self, fitted: Fitted) -> Extend:
        """For `predict`. A new point learns from the fitted ones, whose models do not change."""
        old_balls = cast(Balls, fitted.bound)  # What `bind` returned.
        old_points = euclidean(fitted.data.select(self.key), Run())
        old_index = BallQueries(old_points, self.surroundings, self.index)

        def extend(new: Data, run: Run) -> Neighborhoods:
            around = old_index.balls(new.select(self.key), run)
            old_and_new = cast(Vectors, around.space)
            _check_points(old_and_new, new)
            summaries = self._summaries_of_new(old_and_new.points, around.surroundings())
            new_models = self.model(old_and_new.points[old_points.n :], summaries, run)
            models = models_of(old_balls).followed_by(new_models)
            balls = self.extended_balls(old_balls, models, around, run)
            # Of the old points, only those that a new one may join are kept, such as the cores.
            return fitted.among_members(balls)

        return extend

    def _summaries_of_new(self, points: Floats, surroundings: Iterable[Pairs]) -> Floats:
        """What new points learn from these blocks, in the order of their rows."""
        blocks = [pairs.by_row() for pairs in surroundings]
        summaries = [self.learn(points, block, np.ones(len(block.neighbors))) for block in blocks]
        order = np.argsort(np.concatenate([block.rows for block in blocks]))
        return np.concatenate(summaries)[order]

    def reuse_or_fit(self, parts: list[Neighborhoods], data: Data) -> LocalModels:
        """This predicate's models of the data, which are fitted anew unless `parts` have them.

        `parts` are the bound operands of the call's neighbourhood, such as a and b in `a & b`.
        """
        for models in _models_among(parts):
            if models.data is data and models.predicate == self:
                return models
        return models_of(self.bind(data, Run()))


@dataclass(frozen=True)
class MaxDim(CorePredicate):
    """A core's local model has at most `n` dimensions; under PreDeCon, `n` preferred columns.

    Parameters
    ----------
    n : int
        The most dimensions: the lambda of PreDeCon and 4C.
    of : PreDeCon, FourC, COPAC, ERiC or another LocalBall, optional
        The predicate whose models are meant. By default, the one in the call's neighbourhood.

    Notes
    -----
    It costs nothing if the call's neighbourhood has fitted those models.

    Examples
    --------
    >>> line = [[0, 0], [1, 0], [2, 0]]
    >>> square = [[9, 0], [9, 1], [10, 0], [10, 1]]
    >>> gd.cluster(line + square, gd.FourC(1.5), gd.MinPoints(2) & gd.MaxDim(1)).labels
    array([ 0,  0,  0, -1, -1, -1, -1])
    """

    n: int
    of: LocalNeighborhood | None = None

    def __post_init__(self) -> None:
        checks.whole("The number of dimensions (max_dim)", self.n, least=0)
        if not isinstance(self.of, LocalNeighborhood | None):
            raise TypeError(f"of must be such as FourC(eps), not {checks.brief(self.of)}.")

    def bind(self, data: Data, weights: Array | None) -> Cores:
        return self.bind_beside([], data, weights)

    def bind_beside(self, parts: list[Neighborhoods], data: Data, weights: Array | None) -> Cores:
        """Bind, with the models from `parts`: the bound operands of the call's neighbourhood."""
        found = _models_among(parts) if self.of is None else [self.of.reuse_or_fit(parts, data)]
        if len(found) != 1:
            raise ValueError(
                f"MaxDim needs one local model of the objects, and finds {len(found)}. Use it "
                "beside one neighbourhood such as FourC(eps), or name the model: "
                "MaxDim(n, of=FourC(eps))."
            )
        return Gated(found[0].dims <= self.n)  # The cores are simply the rows of this mask.


def models_of(bound: Neighborhoods) -> LocalModels:
    """The models behind a bound `LocalNeighborhood`."""
    (models,) = _models_among([bound])
    return models


def _models_among(parts: list[Neighborhoods]) -> list[LocalModels]:
    """The models behind these parts. A predicate that occurs twice in a formula counts once."""
    found: list[LocalModels] = []
    for part in parts:
        if part.space is None:
            continue
        models = part.space.view(LocalModels)  # type: ignore[type-abstract]
        if models is not None and all(models.predicate != other.predicate for other in found):
            found.append(models)
    return found


def euclidean(data: Data, run: Run) -> Vectors:
    """The objects as dense Euclidean points, whose distances count in the run's statistics."""
    values = densified(read_rows(data))
    space = Vectors(Minkowski(2).fitted(values), values, data)
    calls = space.calls
    run.counters.append(lambda: calls.value)
    return space


def column_names(data: Data, key: Key | None, d: int) -> list[Any]:
    """What the user calls each of the d columns that are clustered: by default, its position."""
    if key is None:
        names = data.names or []
    elif callable(key):
        names = []
    elif isinstance(key, list | tuple):
        names = list(key)
    else:
        names = [key]
    return names if len(set(names)) == len(names) == d else list(range(d))


def _check_points(space: Vectors, last: Data) -> None:
    """Refuse points whose floats would overflow, round or vanish in a local model.

    `last` has the objects of the space's last rows: all rows in a fit, and the new ones in
    `predict`. Only those are checked for overflow, since earlier rows have been checked before.
    """
    points = space.points[space.n - last.n :]
    if max(points.max(initial=0), -points.min(initial=0)) > _LARGEST_COORDINATE:
        huge = np.flatnonzero(abs(points).max(axis=1) > _LARGEST_COORDINATE)
        refuse(last, huge, f"has a number beyond {_LARGEST_COORDINATE:g}. Scale the columns down.")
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
