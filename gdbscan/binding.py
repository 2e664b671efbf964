"""From a call's arguments to two predicates that are bound to its data."""

from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Mask, first_equal, first_equal_in_all, run_starts
from gdbscan.data import Data, Key, is_series
from gdbscan.distributed.clients import is_collection
from gdbscan.engine.borders import BorderOption
from gdbscan.predicates.combined import both
from gdbscan.predicates.cores import Combination, CorePredicate, MinPoints, MinWeight, as_core
from gdbscan.predicates.neighborhood import as_neighborhood
from gdbscan.predicates.weights import read_weights
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run


class Bound(NamedTuple):
    """A call's predicates, ready for the engine, and what its result must remember."""

    data: Data
    neighborhoods: Neighborhoods
    cores: Cores
    weights: Array | None
    counted: Mask | None
    """Under `duplicates="once"`, the rows that count."""
    recipe: Recipe
    heaviness: Array | None
    """What picks representatives: `weights`, or else those of the core predicate."""


def bind(
    data: Any,
    neighborhood: Any,
    core: Any,
    key: Key | None,
    by: Any,
    weights: Any,
    duplicates: str,
    run: Run,
    border: BorderOption = "nearest",
) -> Bound:
    """Check the arguments that all algorithms share, and bind both predicates to the data."""
    neighborhood = as_neighborhood(neighborhood)
    core = as_core(core)
    checks.duplicates(duplicates)
    if is_collection(data):
        raise TypeError(
            "Only dbscan and cluster take a Dask collection. Call .compute() on it; executor= "
            "still spreads the calls of a costly metric."
        )
    if key is None and getattr(neighborhood, "metric", "") is None and _is_table(data):
        raise TypeError(
            "A dict stands for its keys, but this one looks like a table. To cluster its rows, "
            "pass pandas.DataFrame(data); to cluster its values, key=data.get; and to cluster "
            "its keys, list(data)."
        )
    with run.step("bind"):
        recipe, keys = Recipe.bound(data, neighborhood, key, by, border, run)
        data = recipe.data
        parts = recipe.operands()
        weights = None if weights is None else read_weights(weights, data)
        core, own_weights = _with_weights_read(core, data)
        cores = core.bind_beside(recipe.parts, data, weights)
        if run.pool is not None:
            cores.use_workers(run.pool)
        counted = None if duplicates == "count" else one_of_each(parts, keys, weights)
        cores = cores if counted is None else cores.counting(counted)
        heaviness = own_weights if weights is None else weights
        return Bound(data, both(parts), cores, weights, counted, recipe, heaviness)


def at_least(min_samples: Any, weights: Any) -> CorePredicate:
    """The core predicate that `min_samples` stands for."""
    return MinPoints(min_samples) if weights is None else MinWeight(min_samples)


def _is_table(data: Any) -> bool:
    """Whether this is a dict from names to columns of one length."""
    if not isinstance(data, dict) or not all(isinstance(name, str) for name in data):
        return False
    if not all(isinstance(v, list) or is_series(v) or getattr(v, "ndim", 0) for v in data.values()):
        return False
    lengths = set(map(len, data.values()))
    return len(lengths) == 1 and min(lengths) > 1


def _with_weights_read(core: CorePredicate, data: Data) -> tuple[CorePredicate, Array | None]:
    """The same predicate, and the weights of its first `MinWeight` that has its own."""
    if type(core) is MinWeight and core.weights is not None:
        weights = read_weights(core.weights, data)
        return MinWeight(core.total, weights), weights
    if isinstance(core, Combination):
        first, left = _with_weights_read(core.first, data)
        second, right = _with_weights_read(core.second, data)
        return Combination(first, core.operator, second), right if left is None else left
    return core, None


def one_of_each(parts: list[Neighborhoods], keys: Data, weights: Array | None) -> Mask:
    """Of the rows with one value in one group, the first of the heaviest."""
    rows = np.arange(keys.n)
    firsts = [part.twins(rows) for part in parts]
    # Without distances, all rows of a group are duplicates to the relation, whatever their values.
    if any(first is None for first in firsts) or not parts[0].has_distances:
        firsts.append(first_equal(keys.hashables()))
    first = first_equal_in_all([first for first in firsts if first is not None])
    if weights is None:
        return np.asarray(first == rows)
    order = np.lexsort((-weights.astype(float), first))
    counted = np.zeros(keys.n, bool)
    counted[order[run_starts(first[order])]] = True
    return counted


def core_or_count(core: Any, min_samples: float | None, default: float, weights: Any) -> Any:
    """The core predicate of a call that takes either `core` or `min_samples`."""
    if core is None:
        return at_least(default if min_samples is None else min_samples, weights)
    if min_samples is not None:
        raise ValueError(
            "Pass "
            + errors.argument("min_samples")
            + " or core, not both: "
            + "core=gd.MinPoints(m) & ... has both."
        )
    return core
