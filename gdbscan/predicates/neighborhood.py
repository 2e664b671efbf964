"""A neighbourhood predicate is immutable parameters. `&` and `|` combine them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from gdbscan.checks import brief
from gdbscan.data import Data
from gdbscan.predicates.checked import Checked
from gdbscan.predicates.combined import Either, both
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.registry import registry
from gdbscan.runtime.run import Run


class Neighborhood(ABC):
    """The paper's NPred: a reflexive and symmetric relation between objects."""

    @abstractmethod
    def bind(self, data: Data, run: Run) -> Neighborhoods:
        """Prepare for one data set. Leave costly work to `Neighborhoods.prepare`."""

    def __and__(self, other: Any) -> "Neighborhood":
        return And((*_parts(self), *_parts(other)))

    def __or__(self, other: Any) -> "Neighborhood":
        return Or(self, as_neighborhood(other))

    def __rand__(self, other: Any) -> "Neighborhood":
        return as_neighborhood(other) & self

    def __ror__(self, other: Any) -> "Neighborhood":
        return as_neighborhood(other) | self

    def __bool__(self) -> bool:
        raise TypeError("Combine predicates with & and |; 'and' and 'or' would drop one of them.")


def as_neighborhood(predicate: Any) -> Neighborhood:
    if isinstance(predicate, Neighborhood):
        return predicate
    if callable(predicate) and not isinstance(predicate, type):
        where: Neighborhood = registry.lookup("neighborhood", "where")(predicate)
        return where
    raise TypeError(
        "A neighbourhood must be a predicate such as Ball(eps) or a function of two objects, "
        f"not {brief(predicate)}."
    )


def bind_checked(predicate: Neighborhood, data: Data, run: Run) -> Neighborhoods:
    """`bind`, with a check of the relation if a class from outside this package lists it."""
    bound = predicate.bind(data, run)
    is_built_in = type(bound).__module__.startswith("gdbscan.")
    return bound if is_built_in else Checked(bound, data.show, run)


@dataclass(frozen=True)
class And(Neighborhood):
    parts: tuple[Neighborhood, ...]

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return both([bind_checked(part, data, run) for part in self.parts])

    def __repr__(self) -> str:
        return f"({' & '.join(map(repr, self.parts))})"


@dataclass(frozen=True)
class Or(Neighborhood):
    first: Neighborhood
    second: Neighborhood

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return Either([bind_checked(part, data, run) for part in (self.first, self.second)])

    def __repr__(self) -> str:
        return f"({self.first!r} | {self.second!r})"


def _parts(predicate: Any) -> tuple[Neighborhood, ...]:
    return predicate.parts if isinstance(predicate, And) else (as_neighborhood(predicate),)
