"""The first step of every algorithm: check a call's arguments, and bind its predicates to the data.

`bind` does it, and returns what the engine needs. It also makes the `Recipe`: the record of the
call that a result keeps for `predict` and `save`.

To *bind* a predicate is to apply it to the data, which gives a relation between rows. A call has up
to three *formulas* of predicates: its neighbourhood, `where` and `by`. Neighbours pass all three.
`recipe.predicates` lists the leaves of the formulas, and `recipe.parts` has each leaf bound.
"""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data, Key, is_series, is_sparse
from gdbscan.distributed.clients import is_collection
from gdbscan.engine.borders import BorderOption
from gdbscan.engine.constraints import Constraints
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.combined import both
from gdbscan.predicates.cores import (
    Call,
    Combination,
    CorePredicate,
    MinPoints,
    MinWeight,
    as_core,
    bind_cores,
)
from gdbscan.predicates.neighborhood import as_neighborhood, fold
from gdbscan.predicates.weights import one_of_each, read_weights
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
    """The weights by which a cluster's representative is picked: the call's, or else the core's."""
    keys: Data
    """What the call's `key` picked from the objects."""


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
    *,
    where: Any = None,
    directed: bool = False,
    priority: Any = None,
    must_link: Any = None,
    cannot_link: Any = None,
) -> Bound:
    """Check the arguments that all algorithms share, and bind both predicates to the data.

    Only the hierarchies take `where`: a further predicate, on the pairs that they may link.
    """
    neighborhood = as_neighborhood(neighborhood)
    core = as_core(core)
    checks.duplicates(duplicates)
    _refuse_mistaken_data(data, neighborhood, key)
    with run.step("bind"):
        one_way = directed or priority is not None
        recipe, keys = Recipe.bound(
            data, neighborhood, key, by, border, run, directed=one_way, where=where
        )
        data = recipe.data
        if not one_way:
            _refuse_one_way(recipe)
        recipe.directed = directed
        recipe.priority = None if priority is None else _read_priority(priority, data)
        recipe.constraints = _read_constraints(must_link, cannot_link, recipe)

        weights = None if weights is None else read_weights(weights, data)
        core, core_weights = _with_weights_read(core, data)
        recipe.core = core
        heaviness = core_weights if weights is None else weights

        formulas = recipe.bound_formulas()  # The neighbourhood is first.
        counted = _counted_rows(recipe, formulas, weights) if duplicates == "once" else None
        groups = [] if recipe.by is None else [_same_group(recipe)]
        call = Call(
            data, weights, keys, parts=recipe.parts, groups=groups, counted=counted, run=run
        )
        # `bind_cores` checks that the neighbourhood has distances, if the core test reads them.
        cores = bind_cores(core, formulas[0], call)
        neighborhoods = both(formulas)
        return Bound(data, neighborhoods, cores, weights, counted, recipe, heaviness, keys)


def _counted_rows(recipe: Recipe, formulas: list[Neighborhoods], weights: Array | None) -> Mask:
    """Under `duplicates="once"`, the one row that counts of each set of duplicates.

    Rows are duplicates if no formula tells them apart, and they agree in each array of `per_row`.
    """
    # These are the values that a predicate was given for each row, such as a list of groups.
    per_row = [array for predicate in recipe.predicates for array in predicate.listed_values()]
    compared = recipe.keys if recipe.where is None else recipe.data  # `where` sees whole objects.
    return one_of_each(formulas, compared, weights, per_row)


def at_least(min_samples: Any, weights: Any) -> CorePredicate:
    """The core predicate that `min_samples` stands for."""
    return MinPoints(min_samples) if weights is None else MinWeight(min_samples)


def _refuse_mistaken_data(data: Any, neighborhood: Any, key: Key | None) -> None:
    if is_collection(data):
        raise TypeError(
            "Only dbscan and cluster take a Dask collection. Call .compute() on it; executor= "
            "still spreads the calls of a costly metric."
        )
    leaves_metric_to_data = hasattr(neighborhood, "metric") and neighborhood.metric is None
    if key is None and leaves_metric_to_data and _is_table(data):
        raise TypeError(
            "A dict stands for its keys, but this one looks like a table. To cluster its rows, "
            "pass pandas.DataFrame(data); to cluster its values, key=data.get; and to cluster "
            "its keys, list(data)."
        )


def _same_group(recipe: Recipe) -> Neighborhoods:
    """The bound relation of `by=`. Each of the recipe's `predicates` has one of its `parts`."""
    assert recipe.by is not None
    return recipe.parts[recipe.predicates.index(recipe.by)]


def _is_table(data: Any) -> bool:
    """Whether this is a dict from names to columns of one length."""
    if not isinstance(data, dict) or is_sparse(data):  # SciPy's DOK matrices are dicts.
        return False
    if not all(isinstance(name, str) for name in data):
        return False
    if not all(isinstance(v, list) or is_series(v) or getattr(v, "ndim", 0) for v in data.values()):
        return False
    lengths = set(map(len, data.values()))
    return len(lengths) == 1 and min(lengths) > 1


def _refuse_one_way(recipe: Recipe) -> None:
    remedy = "Use .symmetrized('either') or .symmetrized('both')"
    if recipe.where is None:  # A hierarchy takes neither of these options.
        remedy += ", or pass " + errors.argument("directed", True) + " or "
        remedy += errors.wording("priority= to cluster", "--priority")
    for predicate, part in zip(recipe.predicates, recipe.parts, strict=True):
        if not part.symmetric:
            raise ValueError(
                f"The neighbourhood {checks.brief(predicate)} is one-way, and not symmetric: "
                "b can be a neighbour of a although a is none of b. " + remedy + "."
            )


def _read_priority(spec: Any, data: Data) -> Array:
    """A number for each row, from a function, a column, or the numbers themselves."""
    column = data.column("priority", spec)
    values = column.values
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
    if is_numeric and not np.isnan(values).any():
        return np.asarray(values)
    if set(map(type, column.objects)) <= {int}:
        return read_weights(column.objects, data)  # It keeps integers that floats would round.
    for row, value in enumerate(column.objects):
        if not isinstance(value, numbers.Real | np.bool_) or value != value:
            raise ValueError(
                "A priority must be a number, unlike that of " + column.show(row) + "."
            )
    return np.array(column.objects, np.float64)


def _read_constraints(must_link: Any, cannot_link: Any, recipe: Recipe) -> Constraints | None:
    """The constraints, or None if there are none. A contradiction is an error."""
    data = recipe.data
    constraints = Constraints(
        read_pairs("must_link", must_link, data.n), read_pairs("cannot_link", cannot_link, data.n)
    )
    if not any(map(len, constraints)):
        return None
    constraints.check(data.n, data.show)
    if recipe.by is not None:
        crossing = constraints.must_link[~_same_group(recipe).test(*constraints.must_link.T)]
        if len(crossing):
            a, b = map(data.show, crossing[0])
            raise ValueError(
                errors.argument("must_link")
                + " joins "
                + a
                + " and "
                + b
                + ", which "
                + errors.argument("by")
                + " puts in two groups. Drop the pair, or mend the groups."
            )
    return constraints


def read_pairs(name: str, spec: Any, n: int) -> Rows:
    """Pairs of row numbers as an array of the shape (m, 2)."""
    if spec is None:
        return np.empty((0, 2), np.intp)
    try:
        pairs = np.array(spec if hasattr(spec, "__array__") else list(map(tuple, spec)))
    except (TypeError, ValueError):
        pairs = np.array(None)  # Its shape is refused below.
    if pairs.ndim and not len(pairs):
        return np.empty((0, 2), np.intp)
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu":
        raise ValueError(
            errors.argument(name) + " takes pairs of row numbers, such as [(0, 4), (2, 7)], "
            f"not {checks.brief(spec)}."
        )
    outside = pairs[(pairs < 0) | (pairs >= n)]
    if len(outside):
        raise ValueError(
            errors.argument(name) + f" names the row {outside[0]}, but there are {n:,} rows. "
            "Give their positions, counted from 0, and not their labels."
        )
    return pairs.astype(np.intp)


def narrowing(recipe: Recipe, run: Run) -> Callable[[float], Neighborhoods] | None:
    """A function that gives the call's neighbourhoods cut at a smaller radius, or None.

    `engine/constraints.py` uses it to list short links first. It needs a plain `Ball` that an index
    can search, and no `|`.
    """
    has_union = fold(
        recipe.neighborhood, operand=lambda _: False, all_of=any, any_of=lambda _: True
    )
    balls = next((part for part in recipe.parts if part.has_distances), None)
    if has_union or type(balls) is not Balls or balls.calls_function:
        return None

    def within(eps: float) -> Neighborhoods:
        smaller = Balls(balls.space, eps, "auto", Run(run.n_jobs))
        return recipe.neighborhoods([smaller if part is balls else part for part in recipe.parts])

    return within


def _with_weights_read(core: CorePredicate, data: Data) -> tuple[CorePredicate, Array | None]:
    """The predicate with each `MinWeight`'s own weights read into an array, and the first array."""
    if type(core) is MinWeight and core.weights is not None:
        weights = read_weights(core.weights, data)
        return MinWeight(core.total, weights), weights
    if isinstance(core, Combination):
        first, left = _with_weights_read(core.first, data)
        second, right = _with_weights_read(core.second, data)
        return Combination(first, core.operator, second), right if left is None else left
    return core, None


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
