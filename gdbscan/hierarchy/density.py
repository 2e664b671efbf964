"""Core distances and a spanning forest, and cuts through them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.clustering import Clustering
from gdbscan.engine.gdbscan import answer, number_clusters
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.run import Run
from gdbscan.engine.textbook import Textbook
from gdbscan.predicates.ball import Balls


class Density:
    """The clusters of one core predicate at every radius up to `max_eps`."""

    core_distances: Floats
    """By row: the smallest radius at which it is a core, or infinity."""
    stats: dict[str, Any]

    def __init__(
        self,
        data: Data,
        balls: Balls,
        weights: Array | None,
        radii: Floats,
        forest: Pairs,
        run: Run,
    ) -> None:
        self.core_distances, self.max_eps, self.stats = radii, balls.eps, run.stats()
        self._data, self._balls, self._weights, self._forest = data, balls, weights, forest
        self._n_jobs = run.workers

    def cut(self, eps: float, border: BorderOption = "nearest") -> Clustering:
        """What `cluster` gives at this radius. Only the objects that are no cores are searched."""
        checks.number("eps", eps, least=0)
        if eps > self.max_eps:
            raise ValueError(
                f"eps={eps} is past max_eps={self.max_eps}. Run again with a larger one."
            )
        with Run(self._n_jobs, None) as run:
            space = self._balls.space
            before = space.calls.value
            run.counters.append(lambda: space.calls.value - before)
            balls = Balls(space, float(eps), self._balls.index, run)
            answers = _Cut(balls, self.core_distances, self._forest, run)
            labels, is_core = answer(answers, border_rule(border, balls, self._data), run)
        return Clustering(labels, is_core, self._data, balls, self._weights, run.stats())

    def _flat(self, groups: Rows) -> tuple[Any, ...]:
        """The arguments of a `Clustering` that has these groups below n, and no borders."""
        member = groups >= 0
        labels = number_clusters(groups, member)
        return labels, member, self._data, self._balls, self._weights, self.stats


class _Cut(Textbook):
    """The forest answers two of the engine's questions."""

    def __init__(self, balls: Balls, radii: Floats, forest: Pairs, run: Run) -> None:
        super().__init__(balls, Additive(np.zeros(0, np.intp), 0), run)
        self._is_core = radii <= min(balls.eps, np.finfo(float).max)
        self._edges = forest.within(balls.eps)

    def cores(self) -> Mask:
        return self._is_core

    def links(self, is_core: Mask) -> Rows:
        self.clusters.link(self._edges.p, self._edges.q, is_core)
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if not is_core.all():
            self.neighborhoods.prepare()
        return super().borders(is_core)
