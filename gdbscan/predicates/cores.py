"""Core predicates: when is a neighbourhood dense? `&` and `|` combine them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Mask, Rows, offsets, ranges
from gdbscan.data import Data
from gdbscan.pairs import Block
from gdbscan.predicates.gated import Gated
from gdbscan.predicates.monotone import check_monotone
from gdbscan.predicates.weights import read_weights, weight_at_least
from gdbscan.protocols.predicates import Cores, Neighborhoods
from gdbscan.protocols.spaces import Workers
from gdbscan.spaces.calls import BlockFunction


class CorePredicate(ABC):
    """The paper's MinWeight: a test of an object and its neighbourhood, which includes it."""

    @abstractmethod
    def bind(self, data: Data, weights: Array | None) -> Cores:
        """Prepare for one data set. `weights` are those of the call, if it has any."""

    def bind_beside(self, parts: list[Neighborhoods], data: Data, weights: Array | None) -> Cores:
        """`bind`, for a test that reads the bound operands of the call's neighbourhood."""
        return self.bind(data, weights)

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
    if isinstance(predicate, CorePredicate):
        return predicate
    if callable(predicate) and not isinstance(predicate, type):
        return Core(predicate)
    raise TypeError(
        "A core predicate must be such as MinPoints(5), or a function of an object and its "
        f"neighbours, not {checks.brief(predicate)}."
    )


@dataclass(frozen=True)
class MinPoints(CorePredicate):
    """A core has at least `n` neighbours, itself included. Under `weights=`, that much weight."""

    n: int

    def __post_init__(self) -> None:
        checks.whole("The number of points (min_samples)", self.n)

    def bind(self, data: Data, weights: Array | None) -> Cores:
        return weight_at_least(self.n, np.ones(data.n, np.intp) if weights is None else weights)


@dataclass(frozen=True, eq=False)
class MinWeight(CorePredicate):
    """A core's neighbours weigh at least `total`.

    `weights` is a number for each row, a column or a function; by default, those of the call.
    """

    total: float
    weights: Any = None

    def __post_init__(self) -> None:
        checks.number("The total weight (min_samples)", self.total)

    def bind(self, data: Data, weights: Array | None) -> Cores:
        if self.weights is not None:
            weights = read_weights(self.weights, data)
        if weights is None:
            raise ValueError("MinWeight needs weights: MinWeight(total, weights).")
        return weight_at_least(self.total, weights)


@dataclass(frozen=True)
class Core(CorePredicate):
    """A core is an object for which `fn(obj, neighbours)` is true.

    `neighbours` is a list in row order that includes the object; for a compiled function of
    numbers, an array.

    Args:
        monotone: Declares that more neighbours never make it false.
        batch: Whether to call `fn(objects, neighbours, starts)` for an array of answers. The
            neighbours of `objects[i]` begin at `starts[i]`, as `np.add.reduceat` takes them.
        threads: Whether several threads may call `fn` at once.
    """

    fn: Callable[..., Any]
    monotone: bool = False
    _: KW_ONLY
    batch: bool = False
    threads: bool = False

    def __post_init__(self) -> None:
        checks.function("Core's first argument", self.fn)

    def bind(self, data: Data, weights: Array | None) -> Cores:
        return _Called(self, data)


class _Called(Cores):
    def __init__(self, core: Core, data: Data) -> None:
        self._ask, self._data = BlockFunction(core.fn, data, core.batch), data
        self.threads = core.threads or self._ask.compiled
        self.monotone = self._unchecked = core.monotone

    def test(self, block: Block) -> Mask:
        if self._unchecked and len(block.neighbors) > len(block.rows) + 8:
            self._unchecked = False
            check_monotone(self._ask, block, self._data)
        return self._ask(block)

    def use_workers(self, workers: Workers) -> None:
        self._ask.use_workers(workers)


@dataclass(frozen=True)
class Combination(CorePredicate):
    first: CorePredicate
    operator: str
    second: CorePredicate

    def bind(self, data: Data, weights: Array | None) -> Cores:
        return self.bind_beside([], data, weights)

    def bind_beside(self, parts: list[Neighborhoods], data: Data, weights: Array | None) -> Cores:
        first = self.first.bind_beside(parts, data, weights)
        second = self.second.bind_beside(parts, data, weights)
        for gate, other in (first, second), (second, first):
            if self.operator == "&" and isinstance(gate, Gated) and gate.core is None:
                return Gated(gate.allowed, other)
        return _ShortCircuit(first, second, ask_if=self.operator == "&")

    def __repr__(self) -> str:
        return f"({self.first!r} {self.operator} {self.second!r})"


class _ShortCircuit(Cores):
    """The second test is asked only where the first leaves the answer open."""

    def __init__(self, first: Cores, second: Cores, ask_if: bool) -> None:
        self._first, self._second, self._ask_if = first, second, ask_if
        self.threads = first.threads and second.threads
        self.monotone = first.monotone and second.monotone

    def test(self, block: Block) -> Mask:
        passed = self._first.test(block)
        open_ = np.flatnonzero(passed == self._ask_if)
        sizes = np.diff(block.indptr)[open_]
        neighbors = block.neighbors[ranges(block.indptr[open_], sizes)]
        passed[open_] = self._second.test(Block(block.rows[open_], offsets(sizes), neighbors))
        return passed

    def use_workers(self, workers: Workers) -> None:
        self._first.use_workers(workers)
        self._second.use_workers(workers)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        first, second = self._first.merged(sets, n), self._second.merged(sets, n)
        return first and second and _ShortCircuit(first, second, self._ask_if)
