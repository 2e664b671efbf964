"""From what a user passes as `metric=` to a measure, to a space, and to a relation in that space.

Nothing here knows a kind of object. The registered metrics are asked in turn, built-in ones first.
"""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Floats, Rows
from gdbscan.checks import brief, is_missing
from gdbscan.data import Data, Key
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.registry import Entry, registry
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import FunctionSpace, Metric

MetricOption = Any
"""A registered name, a `Measure`, a rapidfuzz distance, a function of two objects, or None."""


class MetricNeighborhood(Neighborhood):
    """The base of predicates that measure the `key` of each object by a `metric`."""

    metric: MetricOption
    key: Key | None

    @property
    def reads_graph(self) -> bool:  # type: ignore[override]
        # A function sees only two objects, and so no graph.
        return isinstance(self.metric, str | Measure) and as_measure(self.metric).reads_graph

    def reads_all_columns(self) -> bool:
        return self.key is None

    def follows_edges(self, data: Data) -> bool:
        if self.metric is None:
            return data.are_nodes and self.key is None
        return self.reads_graph


class InSpace(Neighborhoods):
    """The base of bound relations whose distances, ties and duplicates are those of a space."""

    has_distances = True
    needs_check = False
    space: Space

    def __init__(self, space: Space, run: Run) -> None:
        self.n = space.n
        self.threads = space.threads
        self.space = space
        self._run = run

    @property
    def calls_function(self) -> bool:  # type: ignore[override]
        return self.space.view(FunctionSpace) is not None

    def distances(self, p: Rows, q: Rows) -> Floats:
        # A pair that has no distance gives NaN, and counts as infinitely far.
        return np.fmin(self.space.distances(p, q), np.inf)

    def rank(self, rows: Rows) -> Rows:
        return self.space.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        return self.space.twins(rows)


def bind_space(metric: MetricOption, data: Data, run: Run) -> Space:
    """The space of these objects under this metric, as a part of this run."""
    measure = _default(data).value if metric is None else as_measure(metric)
    return in_run(measure.bind(data), run)


def in_run(space: Space, run: Run) -> Space:
    """The space with its calls counted in the run's statistics, and made by the run's workers."""
    calls = space.calls
    run.counters.append(lambda: calls.value)
    return space if run.pool is None else run.pool.spread(space)


def as_measure(metric: MetricOption) -> Measure:
    """The measure that a name or a function stands for."""
    if isinstance(metric, str):
        metric = registry.lookup("metric", metric)
    if isinstance(metric, Metric):
        _recognized(metric.fn)  # This refuses a function that is known to be a similarity.
    if isinstance(metric, Measure):
        return metric
    if callable(metric):
        return _recognized(metric) or Metric(metric)
    raise TypeError(f"metric must be a name, a Metric or a function, not {brief(metric)}.")


def default_metric(data: Data) -> str:
    """The name of the metric that `metric=None` means for these objects."""
    return _default(data).name


def converted_radius(eps: Any, metric: MetricOption) -> tuple[Any, MetricOption]:
    """A radius such as a timedelta as a number, and the metric in whose units that is.

    Without a metric, the radius picks one. A radius that no metric converts comes back as it is.
    """
    if isinstance(eps, numbers.Real) and not isinstance(eps, np.timedelta64):
        return eps, metric
    if metric is not None:
        radius = as_measure(metric).convert_radius(eps)
        return (eps if radius is None else radius), metric
    for entry in _registered():
        radius = entry.value.convert_radius(eps)
        if radius is not None:
            return radius, entry.name
    return eps, None


def _registered() -> list[Entry]:
    """The registry's entries whose value is a measure, built-in ones first."""
    return [entry for entry in registry.entries("metric") if isinstance(entry.value, Measure)]


def _recognized(function: Callable[..., Any]) -> Measure | None:
    """A registered metric's faster equivalent of this function, if there is one."""
    for entry in _registered():
        equivalent = entry.value.recognize(function)
        if equivalent is not None:
            return equivalent
    return None


def _default(data: Data) -> Entry:
    for entry in _registered():
        if entry.value.is_default_for(data):
            return entry
    data = data.unwrapped()
    row = next((row for row, item in enumerate(data.objects) if not is_missing(item)), 0)
    remedy = errors.wording(
        "metric= with a function of two objects, or key=", "--metric, or --column"
    )
    raise TypeError(
        "There is no default metric for "
        + data.show(row)
        + ". Pass "
        + remedy
        + " to pick strings or numbers from them."
    )
