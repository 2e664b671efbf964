"""From a call's arguments to two predicates that are bound to its data."""

from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Mask, first_equal, first_equal_in_all, run_starts
from gdbscan.data import Data, Key
from gdbscan.domains.graphs.predicates import expects_graph
from gdbscan.engine.protocols import Cores, Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.predicates.combined import both
from gdbscan.predicates.cores import CorePredicate, MinPoints, MinWeight, as_core
from gdbscan.predicates.neighborhood import as_neighborhood
from gdbscan.predicates.same import Same
from gdbscan.predicates.weights import read_weights


class Bound(NamedTuple):
    data: Data
    neighborhoods: Neighborhoods
    cores: Cores
    weights: Array | None
    counted: Mask | None
    """Under `duplicates="once"`, the rows that count."""


def bind(
    data: Any,
    neighborhood: Any,
    core: Any,
    key: Key | None,
    by: Any,
    weights: Any,
    duplicates: str,
    run: Run,
) -> Bound:
    neighborhood, core = as_neighborhood(neighborhood), as_core(core)
    checks.one_of("duplicates", duplicates, ("count", "once"))
    with run.step("bind"):
        data = Data(data, expects_graph(neighborhood))
        keys = data.select(key)
        parts = [neighborhood.bind(keys, run)]
        if by is not None:
            parts.append(Same(by).bind(data, run))
        weights = None if weights is None else read_weights(weights, data)
        cores = core.bind(data, weights)
        if duplicates == "count":
            return Bound(data, both(parts), cores, weights, None)
        counted = _one_of_each(parts, keys, weights)
        return Bound(data, both(parts), cores.counting(counted), weights, counted)


def at_least(min_samples: Any, weights: Any) -> CorePredicate:
    return MinPoints(min_samples) if weights is None else MinWeight(min_samples)


def _one_of_each(parts: list[Neighborhoods], keys: Data, weights: Array | None) -> Mask:
    """Of the rows with one value in one group, the first of the heaviest."""
    rows = np.arange(keys.n)
    twins = [part.twins(rows) for part in parts]
    if not parts[0].has_distances:  # a whole group is twins, yet of many values
        twins.append(None)
    first = first_equal_in_all([first_equal(keys.hashables()) if t is None else t for t in twins])
    if weights is None:
        return np.asarray(first == rows)
    order = np.lexsort((-weights.astype(float), first))
    counted = np.zeros(keys.n, bool)
    counted[order[run_starts(first[order])]] = True
    return counted
