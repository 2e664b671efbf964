"""The predicates that `.reversed()` and `.symmetrized()` make of a one-way neighbourhood.

In a one-way relation, q may be a neighbour of p without the reverse. These classes hold only the
parameters, and `one_way.py` has the searches. A "formula" is a predicate built with `&` and `|`,
and its "operands" are the simple predicates in it.

A result keeps the `snapshot` of a predicate, which has its own copy of any per-row values. For
`predict`, `extender` returns a function that relates new objects to the clustered (`fitted`) ones.
With `fitted.outgoing`, a new object looks in its own neighbourhood. Without it, it looks for the
rows that have it in theirs.
"""

import dataclasses
from dataclasses import dataclass

from gdbscan import checks
from gdbscan.data import Data
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.combined import Either, both
from gdbscan.predicates.neighborhood import (
    Derived,
    Extend,
    Fitted,
    Neighborhood,
    bind_checked,
    fold,
    map_operands,
    operands,
)
from gdbscan.predicates.one_way import BothWays, EitherWay, reverse
from gdbscan.predicates.radii import VariableBalls
from gdbscan.predicates.same import Given
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


@dataclass(frozen=True)
class Reversed(Derived):
    """q is a neighbour of p if p is one of q under `inner`.

    A formula is reversed operand by operand. Its built-in operands thus still filter the pairs
    before a user's function sees them.
    """

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return reverse(bind_checked(self.inner, data, run), run)

    def bind_one_way(self, data: Data, run: Run) -> Neighborhoods:
        return reverse(self.inner.bind_one_way(data, run), run)

    def extender(self, fitted: Fitted) -> Extend:
        # Reversing the bound relation again gives back what `inner` bound.
        inner = unchecked(reverse(fitted.bound, Run()))
        return self.inner.extender(fitted._replace(bound=inner, outgoing=not fitted.outgoing))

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
        inner = self._joined([part.bind_one_way(data, run) for part in operands(self.inner)])
        if inner.symmetric:
            return inner
        if self.how == "either":
            return EitherWay(inner, run)
        return inner.mutual() if isinstance(inner, VariableBalls) else BothWays(inner, run)

    def extender(self, fitted: Fitted) -> Extend:
        predicates = operands(self.inner)
        if any(isinstance(predicate, Given) for predicate in predicates):
            raise TypeError(
                "predict cannot take a list of groups inside symmetrized(). Pass it as by=."
            )
        # The bound formula has hidden its operands, so they are bound again.
        parts = [unchecked(part.bind_one_way(fitted.data, Run())) for part in predicates]
        directions = [
            [
                predicate.extender(fitted._replace(bound=part, k=0, outgoing=outgoing))
                for predicate, part in zip(predicates, parts, strict=True)
            ]
            for outgoing in (False, True)
        ]

        def extend(new: Data, run: Run) -> Neighborhoods:
            sides = [self._joined([each(new, run) for each in side]) for side in directions]
            return Either(sides) if self.how == "either" else both(sides)

        return extend

    def snapshot(self, data: Data) -> Neighborhood:
        inner = map_operands(self.inner, lambda part: part.snapshot(data))
        return dataclasses.replace(self, inner=inner)

    def reversed(self) -> Neighborhood:
        return self

    def __repr__(self) -> str:
        return f"{self.inner!r}.symmetrized({self.how!r})"

    def _joined(self, parts: list[Neighborhoods]) -> Neighborhoods:
        """The formula, with these relations as its operands."""
        remaining = iter(parts)
        return fold(self.inner, lambda _: next(remaining), both, Either)
