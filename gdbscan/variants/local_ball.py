"""The base classes of PreDeCon and 4C, in which a point learns a model from its Euclidean ball.

A first pass gives each point's ball to the variant's `learn`, which sums it up, for example as a
covariance matrix. Its `model` turns the summaries into `LocalModels`, which define a new distance.

Invariant: that distance is never below the Euclidean one. So the second pass, which clusters, finds
a point's neighbours by searching its Euclidean ball again and measuring what it holds.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import cast

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows
from gdbscan.docstrings import documented
from gdbscan.domains.vectors.space import Vectors
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.cores import CorePredicate, MinPoints
from gdbscan.predicates.queries import NewBalls
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.variants.local import LocalModels, LocalNeighborhood, MaxDim
from gdbscan.variants.nearest import DistinctValues


@documented
@dataclass(frozen=True)
class LocalBall(LocalNeighborhood):
    """The base of variants in which a point learns from its Euclidean ball, and then narrows it.

    A subclass defines `summary_shape`, `learn` and `model`. The distance of its models must never
    be below the Euclidean one. Then the Euclidean indexes find its neighbours, and `MaxDim` and
    `predict` work with it.

    Parameters
    ----------
    eps : float
        The radius of the ball from which a point learns, and of its neighbourhood.
    {key}
    {index}

    Notes
    -----
    A run searches every Euclidean ball twice: to learn, and to cluster.

    Examples
    --------
    Here a gap counts for more, the fewer points lie around its ends.

    >>> class Scaled(gd.LocalModels):
    ...     def measure(self, p, q, cutoff):
    ...         scale = np.maximum(self.scale[p], self.scale[q])
    ...         return np.linalg.norm(self.gaps(p, q), axis=1) * scale
    >>> class ScaledBall(gd.LocalBall):
    ...     def summary_shape(self, d):
    ...         return ()
    ...     def learn(self, points, block, counts):
    ...         return np.add.reduceat(counts, block.indptr[:-1])
    ...     def model(self, points, summaries, run):
    ...         models = Scaled(points, np.ones(len(points), int))
    ...         models.scale = 1 + 1 / summaries
    ...         return models
    >>> gd.cluster([0, 1, 2, 3, 10, 13], ScaledBall(4), gd.MinPoints(2)).labels
    array([ 0,  0,  0,  0, -1, -1])
    """

    eps: float

    def __post_init__(self) -> None:
        checks.number("eps", self.eps, least=0)

    @abstractmethod
    def summary_shape(self, d: int) -> tuple[int, ...]:
        """The shape of what `learn` gives for one point in d columns."""

    @property
    def surroundings(self) -> Need:
        return Need(float(self.eps))

    def fit(self, space: Vectors, run: Run) -> Balls:
        balls = _EuclideanBalls(space, float(self.eps), self.index, run)
        models = self.model(space.points, self._summaries(space, balls, run), run)
        return _NarrowedBalls(models, balls)

    def extended_balls(
        self, fitted: Balls, models: LocalModels, around: NewBalls, run: Run
    ) -> Balls:
        """For `predict`. `around` has the Euclidean balls of the new points."""
        return _NarrowedBalls(models, around)

    def _summaries(self, space: Vectors, balls: "_EuclideanBalls", run: Run) -> Floats:
        """What each point learns from its ball.

        Equal points are searched once, and each ball is summed in the order of its rows. So the
        rounding is the same under every index.
        """
        values = DistinctValues(space)
        has_duplicates = values.n < space.n
        if has_duplicates:
            balls = _EuclideanBalls(values.space, balls.eps, self.index, run)
        order = balls.search_order()
        points = cast(Vectors, values.space).points
        counts = values.counts.astype(float)

        def summarize(rows: Rows) -> Iterator[tuple[Rows, Floats]]:
            for pairs in coalesced(balls.neighbors(rows)):
                block = pairs.by_row()
                yield block.rows, self.learn(points, block, counts[block.neighbors])

        summaries = np.empty((values.n, *self.summary_shape(space.d)))
        for rows, found in run.stream(summarize, order, balls.threads):
            summaries[rows] = found
        return summaries[values.of_row] if has_duplicates else summaries


@dataclass(frozen=True)
class WeightedBall(LocalBall):
    """What PreDeCon and 4C share: `delta` finds thin directions, and `kappa` weighs gaps there."""

    _: KW_ONLY
    delta: float
    kappa: float = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("delta", self.delta, least=0)
        checks.number("kappa", self.kappa, least=1)
        if self.kappa == np.inf:
            raise ValueError("kappa must be finite. A large one, such as 1e6, has the same effect.")


class _EuclideanBalls(Balls):
    """The balls from which the points learn."""

    def search_order(self) -> Rows:
        """Build the index, and return all rows in the order in which it answers quickest."""
        if not self.n:
            return np.arange(0)
        self.prepare()
        return self._search.arranged(np.arange(self.n))


class _NarrowedBalls(Balls):
    """Balls under the distance of local models, which is never below the Euclidean one.

    So the Euclidean balls of the same radius hold all neighbours, and serve as the index.
    """

    def __init__(self, models: Space, euclidean: Balls | NewBalls) -> None:
        self.n = models.n
        self.threads = True
        self.space = models
        self.eps = euclidean.eps
        self._euclidean = euclidean

    def prepare(self) -> None:
        self._euclidean.prepare()
        self.threads = self._euclidean.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (self.space.close(p, q, self.eps) for p, q, _ in self._euclidean.neighbors(rows))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        """One share of all pairs, but for those that `joined` has in one cluster already."""
        for p, q, _ in self._euclidean.pairs(positions, joined):
            apart = np.flatnonzero(joined(p) != joined(q))
            yield self.space.close(p[apart], q[apart], self.eps)

    def answers(self, core: Cores, run: Run) -> None:
        # An index may find cores and links by itself, but it would do so for the Euclidean balls.
        return None

    def effort(self) -> float:
        return self._euclidean.effort()

    def take(self, rows: Rows) -> "_NarrowedBalls":
        euclidean = self._euclidean.take(rows)
        assert euclidean is not None
        return _NarrowedBalls(self.space.take(rows), euclidean)


def dense_and_flat(min_samples: int, max_dim: int | None) -> CorePredicate:
    """The core predicate of PreDeCon and 4C."""
    return MinPoints(min_samples) if max_dim is None else MinPoints(min_samples) & MaxDim(max_dim)
