"""How a result's neighbourhoods were made: the data, the predicate, `key`, `by` and `border`.

A recipe keeps each bound part of the predicate, but no index. Pickles and files leave the bound
parts out too: binding the same data again learns the same metric.
"""

import copy
import dataclasses
import functools
from typing import Any, Self, TypeVar

from gdbscan.data import Data, Key
from gdbscan.engine.borders import BorderOption
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.combined import Either, both
from gdbscan.predicates.neighborhood import And, Neighborhood, Or, bind_checked, fold
from gdbscan.predicates.same import Same
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results import graphs
from gdbscan.results.groups import Given, bind_groups, with_own_values
from gdbscan.runtime.run import Run

T = TypeVar("T")


@dataclasses.dataclass(eq=False, repr=False)
class Recipe:
    data: Data
    neighborhood: Neighborhood
    key: Key | None = None
    by: Neighborhood | None = None
    border: BorderOption = "nearest"
    n_jobs: int | None = -1
    series: Any = None
    """The pandas, Polars or Arrow series that held the objects, if one did."""
    attributes: dict[Any, list[Any]] = dataclasses.field(default_factory=dict)
    """The attributes of a graph's nodes that keys name."""
    edges: list[Any] = dataclasses.field(default_factory=list)
    """By part, what it read of a graph, which the user may change at any time."""

    @classmethod
    def bound(
        cls,
        source: Any,
        neighborhood: Neighborhood,
        key: Key | None,
        by: Any,
        border: BorderOption,
        run: Run,
    ) -> tuple[Self, Data]:
        """The recipe of a call with its parts bound, and the keys of its objects."""
        data = Data(source, neighborhood.reads_graph)
        keys = data.select(key)
        neighborhood = with_snapshots(neighborhood, keys)
        by = None if by is None else with_own_values(Same(by), data, "by")
        recipe = cls(data, neighborhood, key, by, border, run.n_jobs, data.series)
        recipe.keys = keys
        recipe.parts = [_bind(*pair, run) for pair in recipe.seeing(data, keys)]
        if data.graph is not None:
            named = [key, *(getattr(part, "key", None) for part in recipe.predicates)]
            recipe.attributes = graphs.read_attributes(data, named)
            pairs = zip(recipe.predicates, recipe.parts, strict=True)
            recipe.edges = [graphs.edges_read(*pair, data) for pair in pairs]
        return recipe, keys

    @property
    def predicates(self) -> list[Neighborhood]:
        """The operands of all `&` and `|`, in order, and then `by`."""
        found: list[Neighborhood] = []
        fold(self.neighborhood, found.append, lambda _: None, lambda _: None)
        return found if self.by is None else [*found, self.by]

    def seeing(self, data: Data, keys: Data) -> list[tuple[Neighborhood, Data]]:
        """Each of `predicates` with what it sees of these objects."""
        return [(part, data if part is self.by else keys) for part in self.predicates]

    @property
    def objects(self) -> Data:
        """`data`, from which keys can pick the attributes of nodes again."""
        return graphs.with_attributes(self.data, self.attributes)

    @functools.cached_property
    def keys(self) -> Data:
        return self.objects.select(self.key)

    def compared(self) -> list[Data]:
        """What each operand of the neighbourhood looks at in the objects."""
        operands = [part for part in self.predicates if part is not self.by]
        keys = [getattr(part, "key", None) for part in operands if not isinstance(part, Given)]
        seen = self.objects if self.key is None else self.keys  # not the user's own graph
        return [seen.select(key) for key in keys or [None]]

    @functools.cached_property
    def parts(self) -> list[Neighborhoods]:
        """Each of `predicates`, bound."""
        data, run = self.objects, Run(self.n_jobs)
        pairs = self.seeing(data, self.keys)
        return [
            _bind(*graphs.with_edges(*pair, edges), run)
            for pair, edges in zip(pairs, self.edges or [None] * len(pairs), strict=True)
        ]

    def operands(self, parts: list[Neighborhoods] | None = None) -> list[Neighborhoods]:
        """The neighbourhood and `by`, put together from these parts or from copies of its own."""
        if parts is None:  # an index then goes with the copy that built it
            parts = [copy.copy(part) if isinstance(part, Balls) else part for part in self.parts]
        left = iter(parts)
        return [fold(self.neighborhood, lambda _: next(left), both, Either), *left]

    def neighborhoods(self, parts: list[Neighborhoods] | None = None) -> Neighborhoods:
        return both(self.operands(parts))

    def at(self, eps: float, border: BorderOption, run: Run) -> Self:
        """The recipe of one ball, at another radius."""
        ball, (balls,) = self.neighborhood, self.parts
        assert isinstance(ball, Ball) and isinstance(balls, Balls)
        ball = dataclasses.replace(ball, eps=eps)
        recipe = dataclasses.replace(self, neighborhood=ball, border=border)
        recipe.keys = self.keys
        recipe.parts = [Balls(balls.space, balls.space.radius(eps), balls.index, run)]
        return recipe

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def with_snapshots(predicate: Neighborhood, keys: Data) -> Neighborhood:
    """The predicate, with its own copy of each list of groups."""
    return fold(predicate, lambda part: with_own_values(part, keys), _and, _or)


def _bind(predicate: Neighborhood, data: Data, run: Run) -> Neighborhoods:
    if type(predicate) is Same:
        return bind_groups(predicate, data)
    return bind_checked(predicate, data, run)


def _and(parts: list[Neighborhood]) -> Neighborhood:
    return And(tuple(parts))


def _or(parts: list[Neighborhood]) -> Neighborhood:
    return Or(*parts)
