"""The predicates that `.reversed()` and `.symmetrized()` make of a one-way neighbourhood.

In a one-way relation, q may be a neighbour of p without the reverse. These classes hold only the
parameters, and `one_way.py` has the searches. A "formula" is a predicate built with `&` and `|`,
and its "operands" are the simple predicates in it.

`Neighborhood` describes the methods. `extender` serves `predict`: it relates new objects to the
clustered (`fitted`) ones. With `fitted.outgoing`, a new object looks in its own neighbourhood.
Without it, it looks for the rows that have it in theirs.
"""

from dataclasses import dataclass
from typing import Any

from gdbscan import checks
from gdbscan.arrays import Array
from gdbscan.data import Data
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.combined import Either, both
from gdbscan.predicates.neighborhood import (
    Extend,
    Fitted,
    Neighborhood,
    bind_checked,
    fold,
    listed_values,
    map_operands,
    operands,
    snapshot,
)
from gdbscan.predicates.one_way import BothWays, EitherWay, reverse
from gdbscan.predicates.radii import VariableBalls
from gdbscan.predicates.same import Given
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


@dataclass(frozen=True)
class Derived(Neighborhood):
    """The base of predicates that are made from an `inner` one, and read what that reads."""

    inner: Neighborhood

    @property
    def reads_graph(self) -> bool:  # type: ignore[override]
        return self.inner.reads_graph

    def own_key(self) -> Any:
        return self.inner.own_key()

    def listed_values(self) -> list[Array]:
        return listed_values(self.inner)

    def reads_all_columns(self) -> bool:
        return any(part.reads_all_columns() for part in operands(self.inner))

    def follows_edges(self, data: Data) -> bool:
        return any(part.follows_edges(data) for part in operands(self.inner))


class _MayBeOneWay(Derived):
    """`inner` itself, but bound without a check of its symmetry."""

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return self.inner.bind_one_way(data, run)

    def extender(self, fitted: Fitted) -> Extend:
        return self.inner.extender(fitted)

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> Any:
        return self.inner.graph_snapshot(bound, graph)


def allowing_one_way(predicate: Neighborhood) -> Neighborhood:
    """The same formula, for a call that accepts one-way relations, as with `directed=True`."""
    return map_operands(predicate, _MayBeOneWay)


@dataclass(frozen=True)
class Reversed(Derived):
    """q is a neighbour of p if p is one of q under `inner`.

    `(a & b).reversed()` is `a.reversed() & b.reversed()`, so that built-in operands still filter
    the pairs before a user's function sees them. Hence `inner` is a formula only if this class is
    called by its registered name, and `snapshot` then splits it in the same way.
    """

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return reverse(bind_checked(self.inner, data, run), run)

    def bind_one_way(self, data: Data, run: Run) -> Neighborhoods:
        return reverse(self.inner.bind_one_way(data, run), run)

    def extender(self, fitted: Fitted) -> Extend:
        # `inner.extender` expects what `inner.bind` returned, so both steps of `bind` are undone:
        # the reversal, and the check. `reverse` needs a run, and an extender is given none.
        forward = reverse(fitted.bound, Run())
        as_inner_fitted = fitted._replace(bound=unchecked(forward), outgoing=not fitted.outgoing)
        return self.inner.extender(as_inner_fitted)

    def snapshot(self, data: Data) -> Neighborhood:
        return map_operands(self.inner, lambda part: part.snapshot(data).reversed())

    def reversed(self) -> Neighborhood:
        return self.inner

    def __repr__(self) -> str:
        return f"{self.inner!r}.reversed()"


@dataclass(frozen=True)
class Symmetrized(Derived):
    """The pairs that the formula `inner` accepts in "either" direction, or in "both"."""

    how: str

    def __post_init__(self) -> None:
        checks.one_of("symmetrized's argument", self.how, ("either", "both"))

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        inner = self._formula_of([part.bind_one_way(data, run) for part in operands(self.inner)])
        if inner.symmetric:
            return inner
        if self.how == "either":
            return EitherWay(inner, run)
        return inner.mutual() if isinstance(inner, VariableBalls) else BothWays(inner, run)

    def extender(self, fitted: Fitted) -> Extend:
        """Relate new objects in each direction, and combine the two relations as `how` says."""
        predicates = operands(self.inner)
        has_list_of_groups = any(isinstance(predicate, Given) for predicate in predicates)
        if has_list_of_groups:
            raise TypeError(
                "predict cannot take a list of groups inside symmetrized(). Pass it as by=."
            )
        # Each operand's extender expects that operand's own relation, which `fitted.bound` hides.
        parts = [unchecked(part.bind_one_way(fitted.data, Run())) for part in predicates]
        extend_in = self._one_way_extender(parts, fitted._replace(outgoing=False))
        extend_out = self._one_way_extender(parts, fitted._replace(outgoing=True))
        combine = Either if self.how == "either" else both
        return lambda new, run: combine([extend_in(new, run), extend_out(new, run)])

    def snapshot(self, data: Data) -> Neighborhood:
        return Symmetrized(snapshot(self.inner, data), self.how)

    def reversed(self) -> Neighborhood:
        return self

    def __repr__(self) -> str:
        return f"{self.inner!r}.symmetrized({self.how!r})"

    def _one_way_extender(self, parts: list[Neighborhoods], fitted: Fitted) -> Extend:
        """The extender of the formula `inner`, whose operands are bound as these `parts`."""
        # The k nearest under one operand need not pass the others. With k=0, all are listed.
        extends = [
            predicate.extender(fitted._replace(bound=part, k=0))
            for predicate, part in zip(operands(self.inner), parts, strict=True)
        ]
        return lambda new, run: self._formula_of([extend(new, run) for extend in extends])

    def _formula_of(self, parts: list[Neighborhoods]) -> Neighborhoods:
        """The formula `inner`, with these relations in place of its operands."""
        remaining = iter(parts)
        return fold(self.inner, lambda _: next(remaining), both, Either)
