"""Core distances and a spanning forest, and cuts through them."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import LARGEST, Floats, Mask, Rows
from gdbscan.binding import Bound
from gdbscan.domains.vectors.days import DURATIONS, in_days, is_in_days
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import answer, number_clusters
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.results.chains import path
from gdbscan.results.clustering import Clustering, Result
from gdbscan.results.predictor import Predictor
from gdbscan.results.reach import Reach
from gdbscan.runtime.run import Run


class Density(Result):
    """The clusters of one core predicate at every radius up to `max_eps`."""

    core_distances: Floats
    """By row: the smallest radius at which it is a core, or infinity."""
    stats: dict[str, Any]

    def __init__(self, bound: Bound, radii: Floats, forest: Pairs, stats: dict[str, Any]) -> None:
        self.core_distances, self.stats = radii, stats
        self._recipe, self._heaviness, self._forest = bound.recipe, bound.heaviness, forest

    @property
    def max_eps(self) -> float:
        return float(self._recipe.neighborhood.eps)  # type: ignore[attr-defined]

    def cut(self, eps: float, border: BorderOption = "nearest") -> Clustering:
        """What `cluster` gives at this radius. Only the objects that are no cores are searched.

        For dates, `eps` is a timedelta or a number of days.
        """
        widest = self._widest
        if isinstance(eps, DURATIONS) and is_in_days(widest.space):
            eps = in_days(eps)
        checks.number("eps", eps, least=0)
        if eps > widest.eps:
            raise ValueError(
                f"eps={eps} is past max_eps={self.max_eps}. Run again with a larger one."
            )
        with Run(self._recipe.n_jobs, None) as run:
            recipe = self._recipe.at(min(eps, self.max_eps), border, run)
            data, balls = recipe.data, recipe.neighborhoods()
            assert isinstance(balls, Balls)
            calls, before = balls.space.calls, balls.space.calls.value
            run.counters.append(lambda: calls.value - before)
            answers = _Cut(balls, self.core_distances, self._forest, run)
            labels, is_core = answer(answers, border_rule(border, balls, data), run)
        return Clustering(labels, is_core, data, recipe, self._heaviness, run.stats())

    @property
    def _widest(self) -> Balls:
        (balls,) = self._recipe.parts
        assert isinstance(balls, Balls)
        return balls


class Flat(Clustering):
    """Clusters at unlike radii from one `Density`. All members count as cores: none is a border."""

    def __init__(self, density: Density, groups: Rows) -> None:
        """`groups` has a number below n for each row, or -1."""
        labels, recipe = number_clusters(groups, groups >= 0), density._recipe
        super().__init__(
            labels, groups >= 0, recipe.data, recipe, density._heaviness, density.stats
        )
        self._density = density

    def _reach(self) -> Reach:
        raise NotImplementedError

    @functools.cached_property
    def _predictor(self) -> Predictor:
        everyone = np.ones(len(self.labels), bool)
        return Predictor(self._density._recipe, self.labels, everyone, self._reach())

    def _has_eps(self) -> bool:
        return False

    def _chain(self, a: int, b: int) -> Rows:
        return path(self._density._forest, len(self.labels), a, b)


class _Cut(Textbook):
    """The forest answers two of the engine's questions."""

    def __init__(self, balls: Balls, radii: Floats, forest: Pairs, run: Run) -> None:
        super().__init__(balls, Additive(np.zeros(0, np.intp), 0), run)
        self._is_core = radii <= min(balls.eps, LARGEST)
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
