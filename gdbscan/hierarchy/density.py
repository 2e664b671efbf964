"""The base classes of the results of OPTICS and HDBSCAN, and their cuts at one radius.

A `Density` holds each row's core distance (the smallest radius at which it is a core) and a minimum
spanning forest under mutual reachability. At a radius, the cores are the rows whose core distance
is within it, and the forest's edges up to that weight link them. A `FlatClustering` is a set of
clusters that were picked from a `Density`, each at its own radius.

The mutual reachability of two rows is the greatest of their distance and their core distances. A
result's *recipe* keeps the data and the predicates of its call, so that it can search again.

Invariant: a cut at a radius equals `cluster` at that radius, border objects included.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import LARGEST, Floats, Mask, Rows
from gdbscan.binding import Bound
from gdbscan.data import Data
from gdbscan.docstrings import documented
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import NOISE, answer, number_clusters
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.measures import MetricOption, converted_radius, default_metric
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results import fields
from gdbscan.results.base import Result
from gdbscan.results.chains import path
from gdbscan.results.clustering import Clustering
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run, current_run


def widest_ball(max_eps: Any, metric: MetricOption, index: str | Index) -> Ball:
    """The neighbourhood that bounds a hierarchy. An error about its radius names `max_eps`."""
    eps, metric = converted_radius(max_eps, metric)
    checks.number("max_eps", eps, least=0)
    return Ball(eps, metric, index=index)


def _forest_field(value: Any, n: int, n_clusters: int) -> Pairs:
    """A saved forest, which must have no cycle, and its edges in order of weight."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    p, q, weights = value
    size = len(weights)
    forest = Pairs(
        fields.rows(p, size, n), fields.rows(q, size, n), fields.scores_field(weights, size, 0)
    )
    adjacency = csr_array((np.ones(size), (p, q)), shape=(n, n))
    n_components = connected_components(adjacency, directed=False)[0]
    is_sorted = (weights[:-1] <= weights[1:]).all()
    fields.expect(n_components == n - size and is_sorted, "the spanning forest")
    return forest


class Density(Result):
    """The clusters of one core predicate at every radius up to `max_eps`.

    This is the base of `Hierarchy` and `Ordering`.
    """

    core_distances: Floats
    """By row: the smallest radius at which it is a core, or infinity."""
    _recipe: Recipe

    # The attributes that a file stores, each with the function that checks it on loading.
    saved_fields = Result.saved_fields | {
        "core_distances": fields.scores_field,
        "_forest": _forest_field,
        "_heaviness": fields.weights_field,
    }

    def __init__(self, bound: Bound, core: Floats, forest: Pairs, stats: dict[str, Any]) -> None:
        self.core_distances = core
        self.stats = stats
        self._forest = forest
        self._recipe = bound.recipe
        self._heaviness = bound.heaviness  # The weights that pick a cluster's representative.

    @property
    def max_eps(self) -> float:
        """The largest radius at which it can be cut."""
        return float(self._ball.eps)

    @documented
    def cut(self, eps: float, border: BorderOption = "nearest") -> Clustering:
        """Return the clusters at one radius, exactly as `dbscan` or `cluster` gives them.

        The call's `by` and `where` hold here too.

        Parameters
        ----------
        eps : float or timedelta
            The radius, at most `max_eps`. For dates, a timedelta or a number of days.
        {border}

        Returns
        -------
        Clustering
            A label and a role for each row.

        Notes
        -----
        The spanning forest gives the cores and their clusters in linear time. Only the objects
        that are no cores are searched, to find the border objects among them.

        Examples
        --------
        >>> gd.optics([0, 1, 2, 10, 12, 14], min_samples=3).cut(1).labels
        array([ 0,  0,  0, -1, -1, -1])
        """
        eps = self._checked_radius(eps)
        with Run(self._recipe.n_jobs, None) as run:
            recipe = self._recipe.at(min(eps, self.max_eps), border, run)
            near = recipe.neighborhoods()
            balls = recipe.parts[0]
            assert isinstance(balls, Balls)
            # The space's counter includes the distance calls that built the forest. The cut reports
            # only those made from here on.
            calls = balls.space.calls
            calls_before = calls.value
            run.counters.append(lambda: calls.value - calls_before)
            answers = _ForestAnswers(near, balls.eps, self.core_distances, self._forest, run)
            labels, is_core = answer(answers, border_rule(border, near, recipe.data), run)
        # A cut of an approximate forest is approximate too.
        marks = {name: self.stats[name] for name in ("approximate", "recall") if name in self.stats}
        stats = run.stats() | marks
        return Clustering(labels, is_core, recipe.data, recipe, self._heaviness, stats)

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        """Load the attributes from a file, whose neighbourhood must be a plain `Ball`."""
        super().restore(stored, data, recipe)
        fields.expect(recipe and type(recipe.neighborhood) is Ball, "the predicate")

    def _checked_radius(self, eps: Any) -> Any:
        """The radius of a cut as a number in the metric's units, or an error if it is too large."""
        if not isinstance(eps, int | float):  # The metric may convert it, as it does a timedelta.
            metric = self._ball.metric
            if metric is None:
                metric = default_metric(self._recipe.keys)
            eps, _ = converted_radius(eps, metric)
        checks.number("eps", eps, least=0)
        # The bound radius is `max_eps`, widened by a rounding error if the distances are ratios.
        if eps > self._widest.eps:
            raise ValueError(
                errors.argument("eps", eps)
                + " is past "
                + errors.argument("max_eps", self.max_eps)
                + ". Run again with a larger one."
            )
        return eps

    @property
    def _ball(self) -> Ball:
        """The call's neighbourhood, with the radius `max_eps`."""
        assert isinstance(self._recipe.neighborhood, Ball)
        return self._recipe.neighborhood

    @property
    def _widest(self) -> Balls:
        """`_ball` bound to the objects, which gives it a `space` that measures them."""
        balls = self._recipe.parts[0]
        assert isinstance(balls, Balls)
        return balls


class FlatClustering(Clustering):
    """Clusters that are taken from one `Density`, each at its own radius.

    All members count as cores, so there are no border objects. This is the base of `Selection` and
    `Valleys`, each of which has a `_predictor` of its own.
    """

    def __init__(self, density: Density, groups: Rows) -> None:
        """`groups` has a number below n for each row, or -1 for noise."""
        is_member = groups != NOISE
        labels = number_clusters(groups, is_member, current_run())
        recipe = density._recipe
        super().__init__(labels, is_member, recipe.data, recipe, density._heaviness, density.stats)
        self._density = density

    @property
    def eps(self) -> None:
        """None, since no single radius made these clusters."""
        return None

    def _chain(self, a: int, b: int) -> Rows:
        """For `explain`: the rows that link a to b, which here is their path in the forest."""
        return path(self._density._forest, len(self.labels), a, b)


class _ForestAnswers(Textbook):
    """A cut's answers to the three questions that `engine.gdbscan.answer` asks in turn.

    The cores and their links follow from the forest. Only the borders need the base class's search.
    """

    def __init__(
        self, near: Neighborhoods, eps: float, core: Floats, forest: Pairs, run: Run
    ) -> None:
        unused_core_test = Additive(np.zeros(0, np.intp), 0)
        super().__init__(near, unused_core_test, run)
        # A row whose core distance is infinite is no core, even at an infinite radius.
        self._is_core = core <= min(eps, LARGEST)
        self._edges = forest.within(eps)

    def cores(self) -> Mask:
        return self._is_core

    def links(self, is_core: Mask) -> Rows:
        self.clusters.link(self._edges.p, self._edges.q, is_core)
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        # The index is built only now, and only if some row could be a border object.
        if not is_core.all():
            self.neighborhoods.prepare()
        return super().borders(is_core)
