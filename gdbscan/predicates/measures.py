"""From what a user passes as `metric=` to a measure, and from there to a space.

Nothing here knows a kind of object. The registered metrics are asked in turn, built-in ones first.
"""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.checks import brief, is_missing
from gdbscan.data import Data, Key
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.registry import registry
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import Metric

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


def bind_space(metric: MetricOption, data: Data, run: Run) -> Space:
    """The space of these objects under this metric, as a part of this run."""
    measure = _default(data)[1] if metric is None else as_measure(metric)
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
    return _default(data)[0]


def converted_radius(eps: Any, metric: MetricOption) -> tuple[Any, MetricOption]:
    """A radius such as a timedelta as a number, and the metric in whose units that is.

    Without a metric, the radius picks one. A radius that no metric converts comes back as it is.
    """
    if isinstance(eps, numbers.Real) and not isinstance(eps, np.timedelta64):
        return eps, metric
    candidates = _registered() if metric is None else [(metric, as_measure(metric))]
    for option, measure in candidates:
        radius = measure.convert_radius(eps)
        if radius is not None:
            return radius, option
    return eps, metric


def _registered() -> Iterator[tuple[str, Measure]]:
    """Each registered measure with its name, built-in ones first."""
    for entry in registry.entries("metric"):
        if isinstance(entry.value, Measure):
            yield entry.name, entry.value


def _recognized(function: Callable[..., Any]) -> Measure | None:
    """A registered metric's faster equivalent of this function, if there is one."""
    for _, measure in _registered():
        equivalent = measure.recognize(function)
        if equivalent is not None:
            return equivalent
    return None


def _default(data: Data) -> tuple[str, Measure]:
    for name, measure in _registered():
        if measure.is_default_for(data):
            return name, measure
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
