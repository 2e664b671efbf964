"""What PreDeCon and 4C share: a point learns from its Euclidean ball, and then narrows it."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows
from gdbscan.domains.vectors.space import Vectors
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.cores import CorePredicate, MinPoints
from gdbscan.predicates.gated import Gated
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Answers, Cores, Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.variants.local import Local, MaxDim, Models
from gdbscan.variants.values import Values, search_order


@dataclass(frozen=True)
class Narrowing(Local):
    """`delta` tells which directions are thin, and `kappa` weighs the gaps in those."""

    eps: float
    _: KW_ONLY
    delta: float
    kappa: float = 20

    def __post_init__(self) -> None:
        checks.number("eps", self.eps, least=0)
        checks.number("delta", self.delta, least=0)
        checks.number("kappa", self.kappa, least=1)
        if self.kappa == np.inf:
            raise ValueError("kappa must be finite. A large one, such as 1e6, has the same effect.")

    @abstractmethod
    def shape(self, space: Vectors) -> tuple[int, ...]:
        """Of what one point learns."""

    @property
    def surroundings(self) -> Need:
        return Need(float(self.eps))

    def fit(self, space: Vectors, run: Run) -> Balls:
        balls = Balls(space, float(self.eps), self.index, run)
        return _Narrowed(self.model(space.points, self._learnt(balls, run), run), balls)

    def regrown(self, bound: Balls, models: Models, around: Balls, run: Run) -> Balls:
        return _Narrowed(models, around)

    def _learnt(self, balls: Balls, run: Run) -> Floats:
        """Equal points come once, and in the order of the rows, so no index changes a rounding."""
        assert isinstance(balls.space, Vectors)
        shape, values = self.shape(balls.space), Values(balls.space)
        space, counts = values.space, values.counts.astype(float)
        assert isinstance(space, Vectors)
        found = np.empty((values.n, *shape))

        def learnt(rows: Rows) -> Iterator[tuple[Rows, Floats]]:
            for block in map(Pairs.by_row, coalesced(balls.neighbors(rows))):
                yield block.rows, self.learn(space.points, block, counts[block.neighbors])

        if values.n < balls.n:
            balls = Balls(space, balls.eps, self.index, run)
        if values.n:
            balls.prepare()
        for rows, some in run.stream(learnt, search_order(space, run), balls.threads):
            found[rows] = some
        return found if values.n == len(values.of_row) else found[values.of_row]


class _Narrowed(Balls):
    """Balls under a distance that is never below the Euclidean one, whose balls propose."""

    def __init__(self, models: Space, euclidean: Balls) -> None:
        self.n, self.threads = models.n, True
        self.space, self.eps, self._wider = models, euclidean.eps, euclidean

    def prepare(self) -> None:
        self._wider.prepare()
        self.threads = self._wider.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (self.space.close(p, q, self.eps) for p, q, _ in self._wider.neighbors(rows))

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        for p, q, _ in self._wider.pairs(turns, joined):
            apart = np.flatnonzero(joined(p) != joined(q))
            yield self.space.close(p[apart], q[apart], self.eps)

    def answers(self, core: Cores, run: Run) -> Answers | None:
        return core.one_pass(self, run) if isinstance(core, Gated) else None

    def effort(self) -> float:
        return self._wider.effort()

    def take(self, rows: Rows) -> "_Narrowed":
        return _Narrowed(self.space.take(rows), self._wider.take(rows))


def dense_and_flat(min_samples: int, max_dim: int | None) -> CorePredicate:
    return MinPoints(min_samples) if max_dim is None else MinPoints(min_samples) & MaxDim(max_dim)
