"""From what a user passes as `metric=` to a space."""

import numbers
from collections import Counter
from collections.abc import Set
from typing import Any

import numpy as np

from gdbscan.checks import brief, is_missing
from gdbscan.data import Data, Key, is_graph
from gdbscan.domains.strings.scorers import find_scorer
from gdbscan.domains.strings.space import StringMetric
from gdbscan.domains.vectors.days import TIMES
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
        return self.metric is not None and as_measure(self.metric).reads_graph

    def reads_all_columns(self) -> bool:
        return self.key is None

    def follows_edges(self, data: Data) -> bool:
        if self.metric is None:
            return data.are_nodes and self.key is None
        return self.reads_graph


def bind_space(metric: MetricOption, data: Data, run: Run) -> Space:
    """The space of these objects, with its calls counted in the run's statistics."""
    space = as_measure(default_metric(data) if metric is None else metric).bind(data)
    calls = space.calls
    run.counters.append(lambda: calls.value)
    return space


def as_measure(metric: MetricOption) -> Measure:
    if isinstance(metric, str):
        metric = registry.lookup("metric", metric)
    if isinstance(metric, Metric):
        find_scorer(metric.fn)  # refuses a similarity
    if isinstance(metric, Measure):
        return metric
    if callable(metric):
        scorer = find_scorer(metric)
        return StringMetric(scorer) if scorer else Metric(metric)
    raise TypeError(f"metric must be a name, a Metric or a function, not {brief(metric)}.")


def default_metric(data: Data) -> str:
    """The name of the metric that suits the first object."""
    if data.are_nodes:
        return "shortest_path"
    data = data.unwrapped()
    if isinstance(data.values, np.ndarray) and data.values.dtype.kind in "mM":
        return "days"
    if not isinstance(data.values, list):
        return "euclidean"
    row = next((row for row, item in enumerate(data.values) if not is_missing(item)), None)
    if row is None:
        return "levenshtein"
    first = data.values[row]
    if is_graph(first):
        return "weisfeiler_lehman"
    if isinstance(first, TIMES):
        return "days"
    if isinstance(first, Set | Counter):
        return "jaccard"
    if isinstance(first, list | tuple | np.ndarray):
        rows = (item for item in data.values if isinstance(item, list | tuple | np.ndarray))
        first = next((item[0] for item in rows if len(item)), "")
    if isinstance(first, str | bytes):
        return "levenshtein"
    if isinstance(first, numbers.Number | np.bool_):
        return "euclidean"
    raise TypeError(
        f"There is no default metric for {data.show(row)}. Pass metric= with a function of two "
        "objects, or key= to pick strings or numbers from them."
    )
