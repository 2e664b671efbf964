"""Core predicates, which say when a neighbourhood is dense: the MinWeight of Sander et al. (1998).

A `CorePredicate` holds only parameters. Binding it to a data set gives the `Cores` that the engine
asks. A run binds through `bind_cores`, and a predicate overrides the first of these methods that
gives it all that it needs:

- `bind` gets the objects and their weights.
- `bind_beside` also gets the bound neighbourhoods.
- `bind_in` gets the whole `Call`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Mask
from gdbscan.data import Data, is_series
from gdbscan.engine.cores_first import cores_of
from gdbscan.engine.formulas import Gated, ShortCircuit
from gdbscan.predicates.combined import both
from gdbscan.predicates.core_function import FunctionCores
from gdbscan.predicates.directions import allowing_one_way
from gdbscan.predicates.neighborhood import (
    Neighborhood,
    as_neighborhood,
    listed_values,
    snapshot,
)
from gdbscan.predicates.weights import one_of_each, read_weights, weight_at_least
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run
from gdbscan.spaces.calls import BlockFunction

# What error messages call the first argument of `MinPoints` and of `MinWeight`.
_NUMBER_OF_POINTS = "The number of points (" + errors.argument("min_samples") + ")"
_TOTAL_WEIGHT = "The total weight (" + errors.argument("min_samples") + ")"


class Call(NamedTuple):
    """All that a core predicate may need of the call that binds it."""

    data: Data
    weights: Array | None
    keys: Data
    """What the call's `key` picks from each object, which is what neighbourhoods see."""
    parts: list[Neighborhoods]
    """The bound operands of the call's neighbourhood."""
    groups: list[Neighborhoods]
    """The bound `by=`, if the call has one."""
    counted: Mask | None
    """Under `duplicates="once"`, the rows that count. Otherwise None, and all rows count."""
    run: Run


class CorePredicate(ABC):
    """A test of an object and its neighbourhood, which includes the object.

    Only `bind` is required. `a & b` and `a | b` ask `b` only where `a` leaves the answer open.

    Examples
    --------
    >>> class NotAlone(gd.CorePredicate):
    ...     def bind(self, data, weights):
    ...         return gd.MinPoints(2).bind(data, None)
    >>> gd.cluster([1, 2, 9], gd.Ball(1), NotAlone()).is_core
    array([ True,  True, False])

    References
    ----------
    Sander, Ester, Kriegel and Xu (1998), "Density-based clustering in spatial databases: the
    algorithm GDBSCAN and its applications".
    """

    # With these, NumPy and pandas leave `mask & core` to `__rand__`.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @abstractmethod
    def bind(self, data: Data, weights: Array | None) -> Cores:
        """Apply the predicate to one data set. `weights` are those of the call, if it has any."""

    def bind_beside(self, parts: list[Neighborhoods], data: Data, weights: Array | None) -> Cores:
        """`bind`, for a test that reads the bound operands of the call's neighbourhood."""
        return self.bind(data, weights)

    def bind_in(self, call: Call) -> Cores:
        """`bind`, for a test that needs more of the call than `bind_beside` gets."""
        return self.bind_beside(call.parts, call.data, call.weights)

    def over(self, neighborhood: Any) -> "CorePredicate":
        """The same test on another neighbourhood than the one that links the cores.

        Parameters
        ----------
        neighborhood : Neighborhood or callable
            It may be one-way. The call's `key`, `by` and `duplicates` apply to it too.

        Returns
        -------
        CorePredicate
            A test whose answer no radius of the linking neighbourhood changes.

        Examples
        --------
        >>> crowded = gd.MinPoints(3).over(gd.Ball(1))
        >>> gd.cluster([1, 2, 3, 6, 20], gd.Ball(4), crowded).labels
        array([ 0,  0,  0,  0, -1])
        """
        return Over(self, as_neighborhood(neighborhood))

    def __and__(self, other: Any) -> "CorePredicate":
        return Combination(self, "&", as_core(other))

    def __or__(self, other: Any) -> "CorePredicate":
        return Combination(self, "|", as_core(other))

    def __rand__(self, other: Any) -> "CorePredicate":
        return as_core(other) & self

    def __ror__(self, other: Any) -> "CorePredicate":
        return as_core(other) | self

    def __bool__(self) -> bool:
        raise TypeError("Combine predicates with & and |; 'and' and 'or' would drop one of them.")


def as_core(predicate: Any) -> CorePredicate:
    """The predicate itself, `Core` for a function, or `KnownCores` for an array."""
    if isinstance(predicate, CorePredicate):
        return predicate
    if callable(predicate) and not isinstance(predicate, type):
        return Core(predicate)
    if isinstance(predicate, list) or is_series(predicate) or getattr(predicate, "shape", None):
        return KnownCores(predicate)
    raise TypeError(
        "A core predicate must be such as MinPoints(5), a function of an object and its "
        f"neighbours, or a boolean array, not {checks.brief(predicate)}."
    )


def bind_cores(core: CorePredicate, neighborhoods: Neighborhoods, call: Call) -> Cores:
    """The test of these neighbourhoods, with the call's workers and its rule for duplicates."""
    cores = core.bind_in(call)
    if cores.needs_distances and not neighborhoods.has_distances:
        raise ValueError(
            "The core predicate reads distances, but its neighbourhood has none. Put a Ball in "
            "the neighbourhood, or test another one: core.over(Ball(eps))."
        )
    if call.run.pool is not None:
        cores.use_workers(call.run.pool)
    # Under `duplicates="once"`, `counting` makes the test see only the rows that count.
    return cores if call.counted is None else cores.counting(call.counted)


@dataclass(frozen=True)
class MinPoints(CorePredicate):
    """A core has at least `n` neighbours, itself included.

    Parameters
    ----------
    n : int
        DBSCAN's MinPts. Under the call's `weights=`, the neighbours must weigh this much.

    Notes
    -----
    Counting stops at `n`, so no neighbourhood needs to be listed whole.

    Examples
    --------
    >>> gd.cluster([1, 2, 3, 9], gd.Ball(1), gd.MinPoints(3)).is_core
    array([False,  True, False, False])
    """

    n: int

    def __post_init__(self) -> None:
        checks.whole(_NUMBER_OF_POINTS, self.n)

    def bind(self, data: Data, weights: Array | None) -> Cores:
        return weight_at_least(self.n, np.ones(data.n, np.intp) if weights is None else weights)


@dataclass(frozen=True, eq=False)
class MinWeight(CorePredicate):
    """A core's neighbours, itself included, weigh at least `total`.

    Parameters
    ----------
    total : float
        The least weight. A sum of fractions may fall short of it by a relative 1e-12.
    weights : callable, column, or a number for each row, optional
        The weight of each object. By default, the call's `weights=`.

    Notes
    -----
    Adding stops at `total`. With a negative weight, each neighbourhood is listed whole.

    Examples
    --------
    >>> gd.cluster([1, 2, 9], gd.Ball(1), gd.MinWeight(5, [1, 1, 7])).is_core
    array([False, False,  True])
    """

    total: float
    weights: Any = None

    def __post_init__(self) -> None:
        checks.number(_TOTAL_WEIGHT, self.total)

    def bind(self, data: Data, weights: Array | None) -> Cores:
        if self.weights is not None:
            weights = read_weights(self.weights, data)
        if weights is None:
            raise ValueError("MinWeight needs weights: MinWeight(total, weights).")
        return weight_at_least(self.total, weights)


@dataclass(frozen=True)
class Core(CorePredicate):
    """A core is an object for which `fn(obj, neighbours)` is true.

    Parameters
    ----------
    fn : callable
        `neighbours` is a list in row order that includes the object. For a compiled function of
        numbers, it is an array.
    monotone : bool, default False
        Declares that more neighbours never make `fn` false. The claim is spot-checked.
    batch : bool, default False
        Whether to call `fn(objects, neighbours, starts)` for an array of answers. The neighbours
        of `objects[i]` begin at `starts[i]`, as `np.add.reduceat` takes them.
    threads : bool, default False
        Whether several threads may call `fn` at once.
    distances : bool, default False
        Whether `fn` takes one more argument, last: an array with the distance of each neighbour.

    Notes
    -----
    Each neighbourhood is listed whole, and costs one call. A monotone `fn` may be shown growing
    parts of it instead, until one passes.

    Examples
    --------
    >>> is_peak = gd.Core(lambda x, near: x == max(near))
    >>> gd.cluster([1, 2, 3, 9], gd.Ball(1), is_peak).is_core
    array([False, False,  True,  True])
    """

    fn: Callable[..., Any]
    monotone: bool = False
    _: KW_ONLY
    batch: bool = False
    threads: bool = False
    distances: bool = False

    def __post_init__(self) -> None:
        checks.function("Core's first argument", self.fn)

    def bind(self, data: Data, weights: Array | None) -> Cores:
        function = BlockFunction(self.fn, data, self.batch)
        return FunctionCores(function, self.monotone, self.distances, self.threads)


@dataclass(frozen=True, eq=False)
class KnownCores(CorePredicate):
    """The cores are given, with a truth value for each row. A series is aligned by its labels."""

    mask: Any

    def bind(self, data: Data, weights: Array | None) -> Cores:
        column = data.column("The mask of cores", self.mask)
        values = column.values
        if not (isinstance(values, np.ndarray) and values.dtype == bool and values.ndim == 1):
            for row, value in enumerate(column.objects):
                if not isinstance(value, bool | np.bool_):
                    raise TypeError(
                        "A mask of cores must hold True or False for each row, unlike "
                        + column.show(row)
                        + ". For a list of rows, pass np.isin(np.arange(n), rows)."
                    )
        # A `Gated` with no test behind it makes cores of just the rows in its mask.
        return Gated(np.array(values, bool))


class _NeedsCall(CorePredicate):
    """A predicate that overrides `bind_in`. Outside a run, the other two ways make up a call."""

    def bind(self, data: Data, weights: Array | None) -> Cores:
        return self.bind_beside([], data, weights)

    def bind_beside(self, parts: list[Neighborhoods], data: Data, weights: Array | None) -> Cores:
        call = Call(data, weights, keys=data, parts=parts, groups=[], counted=None, run=Run())
        return self.bind_in(call)


@dataclass(frozen=True)
class Over(_NeedsCall):
    """`core.over(neighborhood)`. Binding it finds the cores."""

    core: CorePredicate
    neighborhood: Neighborhood

    def bind_in(self, call: Call) -> Cores:
        predicate = snapshot(self.neighborhood, call.keys)
        tested = allowing_one_way(predicate).bind(call.keys, call.run)
        if call.counted is not None:  # Rows are duplicates by what this neighbourhood sees.
            listed = listed_values(predicate)
            counted = one_of_each([tested, *call.groups], call.keys, call.weights, listed)
            call = call._replace(counted=counted)
        neighborhoods = both([tested, *call.groups])
        cores = bind_cores(self.core, neighborhoods, call)
        # The cores are found here and now, so the engine sees only a fixed mask.
        return Gated(cores_of(neighborhoods, cores, call.run))

    def __repr__(self) -> str:
        return f"{self.core!r}.over({self.neighborhood!r})"


@dataclass(frozen=True)
class Combination(_NeedsCall):
    """`first & second` or `first | second`. `second` is asked only where the answer is open."""

    first: CorePredicate
    operator: str
    second: CorePredicate

    def bind_in(self, call: Call) -> Cores:
        first = self.first.bind_in(call)
        second = self.second.bind_in(call)
        if self.operator == "|":
            return ShortCircuit(first, second, ask_if=False)
        # The engine looks behind the mask of a `Gated`, and still finds the other test's fast path.
        for one, other in (first, second), (second, first):
            if isinstance(one, Gated) and one.core is None:  # This operand is only a mask.
                return Gated(one.allowed, other)
        return ShortCircuit(first, second, ask_if=True)

    def __repr__(self) -> str:
        return f"({self.first!r} {self.operator} {self.second!r})"
