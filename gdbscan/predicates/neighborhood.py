"""The base class of neighbourhood predicates, and the formulas that `&` and `|` make of them.

A `Neighborhood` holds only parameters. Binding it to a data set gives the `Neighborhoods` that the
engine searches. A "formula" is a tree of `And` and `Or`, and its "operands" are the predicates at
its leaves. The functions at the end of this file walk such trees.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.checks import brief
from gdbscan.data import Data
from gdbscan.predicates.checked import Checked
from gdbscan.predicates.combined import Either, Subset, among, both
from gdbscan.predicates.one_way import reverse
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.registry import registry
from gdbscan.runtime.run import Run

T = TypeVar("T")

Extend = Callable[[Data, Run], Neighborhoods]
"""From new objects to a relation whose rows are `Fitted.members` and then those objects.

Only the new objects are asked for their neighbours.
"""


class Fitted(NamedTuple):
    """What `Neighborhood.extender` is told about the clustered objects.

    Attributes
    ----------
    bound : Neighborhoods
        What `bind` returned.
    data : Data
        The objects that `bind` saw.
    members : ndarray of int
        The rows that a new object may join, such as the cores, in ascending order.
    eps : float
        Neighbours that are farther away than this may be left out.
    k : int
        If not 0, only the k nearest members and their ties are needed.
    grouped : bool
        Whether those k are the nearest within the new object's group, and not among all members.
    outgoing : bool
        For a one-way relation: whether a new object asks for the members in its own neighbourhood.
        By default it asks for the members that have it in theirs.

    Examples
    --------
    >>> class Parity(gd.Neighborhood):
    ...     def bind(self, data, run):
    ...         return gd.Same(lambda x: x % 2).bind(data, run)
    ...     def extender(self, fitted):
    ...         def extend(new, run):
    ...             everyone = gd.Data(fitted.data.objects + new.objects)
    ...             return fitted.among_members(self.bind(everyone, run))
    ...         return extend
    >>> gd.cluster([1, 3, 4], Parity(), gd.MinPoints(2)).predict([7, 8])
    array([ 0, -1])
    """

    bound: Neighborhoods
    data: Data
    members: Rows
    eps: float = math.inf
    k: int = 0
    grouped: bool = False
    outgoing: bool = False

    def among_members(self, extended: Neighborhoods) -> Neighborhoods:
        """Narrow a relation over all fitted and new objects to the members and the new ones."""
        return Subset(extended, self.members_and_new(extended.n))

    def members_and_new(self, n: int) -> Rows:
        """The members, and then the new rows of a relation that has been extended to n rows."""
        return np.append(self.members, np.arange(self.bound.n, n))


class Neighborhood(ABC):
    """A reflexive relation between objects: the NPred of Sander et al.

    It must be symmetric too, unless the call has `directed=True` or a `priority`.

    Only `bind` is required. `a & b` holds where both predicates do, and `a | b` where either does.
    A subclass that replaces its parent's `bind` inherits neither `extender` nor `graph_snapshot`.

    Attributes
    ----------
    reads_graph : bool
        Whether `bind` reads `data.graph`. A sparse matrix is then taken as a graph's edges, and
        the objects are its nodes.

    Examples
    --------
    >>> class SameLength(gd.Neighborhood):
    ...     def bind(self, data, run):
    ...         return gd.Same(len).bind(data, run)
    >>> gd.cluster(["ab", "cd", "efg"], SameLength(), gd.MinPoints(2)).labels
    array([ 0,  0, -1])

    References
    ----------
    Sander, Ester, Kriegel and Xu (1998), "Density-based clustering in spatial databases: the
    algorithm GDBSCAN and its applications".
    """

    reads_graph = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # These methods depend on what `bind` returns. If one was written beside a `bind` that this
        # class has replaced, it would be wrong here, so it goes back to the default.
        for method in "bind_one_way", "extender", "graph_snapshot":
            inherited_from = next(base for base in cls.__mro__ if method in vars(base))
            written_for = vars(inherited_from).get("bind")
            if written_for is not None and written_for is not cls.bind:
                setattr(cls, method, getattr(Neighborhood, method))

    @abstractmethod
    def bind(self, data: Data, run: Run) -> Neighborhoods:
        """Apply the predicate to one data set. Leave costly work to `Neighborhoods.prepare`."""

    def bind_one_way(self, data: Data, run: Run) -> Neighborhoods:
        """`bind`, where the relation need not be symmetric. Few predicates need their own."""
        bound = self.bind(data, run)
        return Checked(bound, data.show, run, one_way=True) if bound.needs_check else bound

    def extender(self, fitted: Fitted) -> Extend:
        """A function that relates new objects to the fitted ones, for `predict`.

        A result asks once and keeps the function, which may therefore keep an index. By default
        it calls `Neighborhoods.extended` on what `bind` returned.
        """
        if not fitted.bound.can_extend:
            raise TypeError(
                f"{type(self).__name__} cannot place new objects: it knows only the rows that it "
                "was given, and has no rule for others. Cluster the old and the new objects "
                "together."
            )

        def extend(new: Data, run: Run) -> Neighborhoods:
            rows = fitted.members_and_new(fitted.bound.n + new.n)
            extended = fitted.bound.extended(new)
            if not (fitted.bound.symmetric or fitted.outgoing):
                # A new object asks for the members that have it as a neighbour.
                extended = reverse(Checked(extended, show=str, run=run, one_way=True), run)
            return among(extended, rows)

        return extend

    def own_key(self) -> Any:
        """What it picks from each object, or None for all. By default, its attribute `key`."""
        return getattr(self, "key", None)

    def listed_values(self) -> list[Array]:
        """The per-row arrays that it was given. Duplicates must be equal in these too."""
        return []

    def reads_all_columns(self) -> bool:
        """Whether new rows must have every column that the fitted rows had."""
        return False

    def follows_edges(self, data: Data) -> bool:
        """Whether only the edges of a graph relate these objects, so that new ones need theirs."""
        return self.reads_graph

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> Any:
        """What a result must keep as `data.graph` to bind this again, or None if nothing.

        The user may change the graph after the call, so the default is a copy.
        """
        return graph.copy()

    def snapshot(self, data: Data) -> "Neighborhood":
        """The predicate that a result keeps: with its own copy of any values for each row."""
        return self

    def reversed(self) -> "Neighborhood":
        """The relation in which q is a neighbour of p if p is one of q here.

        Returns
        -------
        Neighborhood
            A symmetric relation is its own reverse.

        Examples
        --------
        >>> popular = gd.Nearest(1).reversed()
        >>> gd.cluster([0, 2, 3, 9], popular, gd.MinPoints(3), directed=True).is_core
        array([False,  True,  True, False])
        """
        # The class is looked up by name, since its module imports this one.
        turned: Neighborhood = registry.lookup("neighborhood", "reversed")(self)
        return turned

    def symmetrized(self, how: str) -> "Neighborhood":
        """The symmetric relation that this one gives, whose functions may then be one-way.

        Parameters
        ----------
        how : {"either", "both"}
            Whether one direction suffices, or both must hold.

        Returns
        -------
        Neighborhood
            It needs no `directed=True`.

        Examples
        --------
        >>> near = gd.Ball([1, 1, 9]).symmetrized("both")
        >>> gd.cluster([0, 1, 5], near, gd.MinPoints(2)).labels
        array([ 0,  0, -1])
        """
        symmetric: Neighborhood = registry.lookup("neighborhood", "symmetrized")(self, how)
        return symmetric

    def __and__(self, other: Any) -> "Neighborhood":
        return And((*_conjuncts(self), *_conjuncts(other)))

    def __or__(self, other: Any) -> "Neighborhood":
        return Or(self, as_neighborhood(other))

    def __rand__(self, other: Any) -> "Neighborhood":
        return as_neighborhood(other) & self

    def __ror__(self, other: Any) -> "Neighborhood":
        return as_neighborhood(other) | self

    def __bool__(self) -> bool:
        raise TypeError("Combine predicates with & and |; 'and' and 'or' would drop one of them.")


@dataclass(frozen=True)
class And(Neighborhood):
    """The intersection of predicates, which `a & b` makes."""

    parts: tuple[Neighborhood, ...]

    @property
    def reads_graph(self) -> bool:  # type: ignore[override]
        return any(part.reads_graph for part in self.parts)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return both([bind_checked(part, data, run) for part in self.parts])

    def reversed(self) -> Neighborhood:
        return And(tuple(part.reversed() for part in self.parts))

    def __repr__(self) -> str:
        return f"({' & '.join(map(repr, self.parts))})"


@dataclass(frozen=True)
class Or(Neighborhood):
    """The union of two predicates, which `a | b` makes."""

    first: Neighborhood
    second: Neighborhood

    @property
    def reads_graph(self) -> bool:  # type: ignore[override]
        return self.first.reads_graph or self.second.reads_graph

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return Either([bind_checked(part, data, run) for part in (self.first, self.second)])

    def reversed(self) -> Neighborhood:
        return Or(self.first.reversed(), self.second.reversed())

    def __repr__(self) -> str:
        return f"({self.first!r} | {self.second!r})"


def as_neighborhood(predicate: Any) -> Neighborhood:
    """The predicate itself, or `Where` for a function of two objects."""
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
    """`bind`, with a check of the relation unless its class is known to get it right."""
    bound = predicate.bind(data, run)
    return Checked(bound, data.show, run) if bound.needs_check else bound


def fold(
    predicate: Neighborhood,
    operand: Callable[[Neighborhood], T],
    all_of: Callable[[list[T]], T],
    any_of: Callable[[list[T]], T],
) -> T:
    """Evaluate a formula from left to right, with `all_of` for `&` and `any_of` for `|`."""
    if isinstance(predicate, And):
        return all_of([fold(inner, operand, all_of, any_of) for inner in predicate.parts])
    if isinstance(predicate, Or):
        sides = predicate.first, predicate.second
        return any_of([fold(inner, operand, all_of, any_of) for inner in sides])
    return operand(predicate)


def operands(predicate: Neighborhood) -> list[Neighborhood]:
    """The operands of all `&` and `|` in a formula, from left to right."""
    if isinstance(predicate, And):
        return [operand for part in predicate.parts for operand in operands(part)]
    if isinstance(predicate, Or):
        return operands(predicate.first) + operands(predicate.second)
    return [predicate]


def listed_values(predicate: Neighborhood) -> list[Array]:
    """`Neighborhood.listed_values` of all operands of a formula."""
    return [values for operand in operands(predicate) for values in operand.listed_values()]


def snapshot(predicate: Neighborhood, data: Data) -> Neighborhood:
    """The same formula, with the `Neighborhood.snapshot` of each operand."""
    return map_operands(predicate, lambda operand: operand.snapshot(data))


def map_operands(
    predicate: Neighborhood, change: Callable[[Neighborhood], Neighborhood]
) -> Neighborhood:
    """The same formula, with each operand changed."""
    return fold(predicate, change, lambda parts: And(tuple(parts)), lambda parts: Or(*parts))


def _conjuncts(predicate: Any) -> tuple[Neighborhood, ...]:
    return predicate.parts if isinstance(predicate, And) else (as_neighborhood(predicate),)
