"""The record of a clustering call, from which a result can search for neighbours again later.

`predict`, `explain`, `split` and `filled` all need the call's data, predicates and options. A
`Recipe` holds them, but no index. These terms are used:

- A *formula* is a neighbourhood predicate, which may combine others with `&` and `|`. A call has up
  to three: the neighbourhood itself, `where` and `by`.
- The *predicates* of a recipe are the operands of all those `&` and `|`, in one flat list.
- To *bind* a predicate is to apply it to the data, which gives a relation between row numbers.
  The *parts* are the bound predicates. Pickles and files leave them out, since binding the same
  data again gives the same relation.
- The *keys* are what the call's `key` picks from each object, such as one column.

The user may change a graph after the call. So a recipe keeps a snapshot of what was read of it: the
node attributes that keys name, and the edges that each predicate needs.

To read the clustered objects, take `data` to count or show them, and `objects` to apply a key to
them, since it has the snapshot. `fitted_inputs` gives what each predicate was bound to.
"""

import copy
import dataclasses
import functools
import pickle
from typing import Any, Self

import numpy as np

from gdbscan.arrays import Array, Rows, ranks
from gdbscan.data import Data, Key, is_sparse
from gdbscan.data.order import sort_keys
from gdbscan.engine.borders import BorderOption
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.combined import Either, both
from gdbscan.predicates.cores import CorePredicate
from gdbscan.predicates.directions import allowing_one_way
from gdbscan.predicates.neighborhood import (
    Neighborhood,
    as_neighborhood,
    bind_checked,
    fold,
    operands,
    snapshot,
)
from gdbscan.predicates.precomputed import is_matrix
from gdbscan.predicates.same import Given, Same
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


@dataclasses.dataclass(eq=False, repr=False)
class Recipe:
    """The arguments of a call, from which its neighbourhoods can be bound again."""

    data: Data
    neighborhood: Neighborhood
    key: Key | None = None
    by: Neighborhood | None = None
    border: BorderOption = "nearest"
    n_jobs: int | None = -1
    series: Any = None
    """The pandas, Polars or Arrow series that held the objects, if one did."""
    attributes: dict[Any, list[Any]] = dataclasses.field(default_factory=dict)
    """For each attribute of a graph's nodes that a key names, its value in each row."""
    edges: list[Any] = dataclasses.field(default_factory=list)
    """The `graph_snapshot` of each of `predicates`, if the input was a graph."""
    core: CorePredicate | None = None
    """None if it is not known, as in a file that could not hold it."""
    directed: bool = False
    """Whether the neighbourhood may be one-way, as it also may under a `priority`."""
    priority: Array | None = None
    """A value for each row, by which the seeds of clusters were taken."""
    constraints: tuple[Rows, Rows] | None = None
    """The pairs of `must_link` and those of `cannot_link`, each of shape (m, 2)."""
    where: Neighborhood | None = None
    """The pairs that a hierarchy may link. Like `by`, it is given the objects, not their keys."""
    is_split: bool = False
    """Whether `split` has cut the clusters."""

    @classmethod
    def bound(
        cls,
        source: Any,
        neighborhood: Neighborhood,
        key: Key | None,
        by: Any,
        border: BorderOption,
        run: Run,
        *,
        core: CorePredicate | None = None,
        directed: bool = False,
        priority: Array | None = None,
        constraints: tuple[Rows, Rows] | None = None,
        where: Any = None,
    ) -> tuple[Self, Data]:
        """The recipe of a call with its `parts` bound, and the keys of its objects."""
        where = None if where is None else as_neighborhood(where)
        data = Data(source, neighborhood.reads_graph or (where is not None and where.reads_graph))
        keys = data.select(key)
        recipe = cls(
            data,
            snapshot(neighborhood, keys),
            key,
            by=None if by is None else Same(by).snapshot(data, "by"),
            where=None if where is None else snapshot(where, data),
            border=border,
            n_jobs=run.n_jobs,
            series=data.series,
            core=core,
            directed=directed,
            priority=priority,
            constraints=constraints,
        )
        recipe.keys = keys
        inputs = recipe.with_inputs(data, keys)
        recipe.parts = [recipe._bind(predicate, seen, run) for predicate, seen in inputs]
        if data.graph is not None:
            own_keys = [predicate.own_key() for predicate in recipe.predicates]
            recipe.attributes = _read_attributes(data, [key, *own_keys])
            recipe.edges = [
                predicate.graph_snapshot(unchecked(part), data.graph)
                for predicate, part in zip(recipe.predicates, recipe.parts, strict=True)
            ]
        return recipe, keys

    @property
    def predicates(self) -> list[Neighborhood]:
        """The operands of the neighbourhood, then those of `where`, and then `by`."""
        return [predicate for formula in self._formulas for predicate in operands(formula)]

    @property
    def separates_neighbors(self) -> bool:
        """Whether a core's neighbour may be noise, or a core of another cluster."""
        return self.is_split or self.constraints is not None

    @property
    def _formulas(self) -> list[Neighborhood]:
        formulas = self.neighborhood, self.where, self.by
        return [formula for formula in formulas if formula is not None]

    @functools.cached_property
    def parts(self) -> list[Neighborhoods]:
        """Each of `predicates`, bound."""
        run = Run(self.n_jobs)
        inputs = self.fitted_inputs()
        edges = self.edges or [None] * len(inputs)
        return [
            self._bind(predicate, _with_graph(data, graph), run)
            for (predicate, data), graph in zip(inputs, edges, strict=True)
        ]

    @property
    def objects(self) -> Data:
        """`data`, from which keys can pick the attributes of nodes again."""
        return with_attributes(self.data, self.attributes)

    @functools.cached_property
    def keys(self) -> Data:
        """What the call's `key` picks from each object."""
        return self.objects.select(self.key)

    def with_inputs(self, data: Data, keys: Data) -> list[tuple[Neighborhood, Data]]:
        """Each of `predicates` with its input: the keys, or the objects for `where` and `by`."""
        keyed = operands(self.neighborhood)
        others = self.predicates[len(keyed) :]
        return [(each, keys) for each in keyed] + [(each, data) for each in others]

    def fitted_inputs(self) -> list[tuple[Neighborhood, Data]]:
        """Each of `predicates` with its input from the clustered objects."""
        objects = self.objects
        # Without a key, `bound` has set `keys` to `data`, whose graph the user may have changed.
        return self.with_inputs(objects, objects if self.key is None else self.keys)

    def compared(self) -> list[Data]:
        """What each operand of the neighbourhood picks from the keys, by a key of its own.

        A `Given` is a list of groups, and picks nothing. If all are such, the keys stand in.
        """
        _, keys = self.fitted_inputs()[0]
        picking = [each for each in operands(self.neighborhood) if not isinstance(each, Given)]
        return [keys.select(predicate.own_key()) for predicate in picking] or [keys]

    def bound_formulas(self, parts: list[Neighborhoods] | None = None) -> list[Neighborhoods]:
        """One relation for each formula, built from `parts`, which default to the recipe's."""
        if parts is None:
            # Balls are copied, so that an index that is built on them does not stay in the recipe.
            parts = [copy.copy(part) if isinstance(part, Balls) else part for part in self.parts]
        # `fold` visits the operands in the order of `predicates`, so each takes the next part.
        remaining = iter(parts)
        return [fold(each, lambda _: next(remaining), both, Either) for each in self._formulas]

    def neighborhoods(self, parts: list[Neighborhoods] | None = None) -> Neighborhoods:
        """The whole relation: the intersection of `bound_formulas`."""
        return both(self.bound_formulas(parts))

    def rank_by_value(self, rows: Rows) -> Rows:
        """The rank of each of these ascending rows when sorted by value, and then by row.

        Ties are broken by this rank, so that the order of the input does not change a result. The
        values are those that are measured or, if no predicate has distances, the keys.
        """
        if not len(rows):
            return rows
        if any(part.has_distances for part in self.parts):
            columns = self._measured_columns(rows)
        else:
            columns = sort_keys(self.keys.take(rows))
        return ranks(np.lexsort([rows, *reversed(columns)]))

    def _measured_columns(self, rows: Rows) -> list[Array]:
        """Arrays by which these rows sort as the values do that the predicates measure."""
        columns: list[Array] = []
        for (predicate, data), part in zip(self.fitted_inputs(), self.parts, strict=True):
            # A row of precomputed distances is no value: it changes with the order of the input.
            if part.has_distances and not is_matrix(part):
                values = data.select(predicate.own_key())
                if is_sparse(values.values):  # `sort_keys` has none for sparse rows.
                    columns.append(part.rank(rows))
                else:
                    columns += sort_keys(values.take(rows))
        return columns

    def marked_as_split(self) -> Self:
        """A copy with `is_split` set. `copy.copy` would lose the parts, through `__getstate__`."""
        recipe = object.__new__(type(self))
        vars(recipe).update(vars(self), is_split=True)
        return recipe

    def at(self, eps: float, border: BorderOption, run: Run) -> Self:
        """A copy with another radius and border rule. The neighbourhood must be one `Ball`."""
        ball = self.neighborhood
        balls, *others = self.parts
        assert isinstance(ball, Ball) and isinstance(balls, Balls)
        ball = dataclasses.replace(ball, eps=eps)
        recipe = dataclasses.replace(self, neighborhood=ball, border=border)
        recipe.keys = self.keys
        recipe.parts = [Balls(balls.space, balls.space.radius(eps), balls.index, run), *others]
        return recipe

    def _bind(self, predicate: Neighborhood, data: Data, run: Run) -> Neighborhoods:
        if self.directed or self.priority is not None:
            predicate = allowing_one_way(predicate)
        return bind_checked(predicate, data, run)

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        # The core predicate is only a record, so a lambda in it must not stop the pickle.
        try:
            pickle.dumps(self.core)
        except Exception:
            state["core"] = None
        return state


def with_attributes(data: Data, attributes: dict[Any, list[Any]]) -> Data:
    """The same nodes, in a graph that has these attributes and no edges."""
    if not attributes:
        return data
    import networkx

    rows = zip(*attributes.values(), strict=True)
    records = (dict(zip(attributes, row, strict=True)) for row in rows)
    graph = networkx.Graph()
    graph.add_nodes_from(zip(data.values, records, strict=True))
    return Data(graph)


def _read_attributes(data: Data, keys: list[Any]) -> dict[Any, list[Any]]:
    """Each node's value of every attribute that one of these keys names."""
    names: list[Any] = []
    for key in keys:
        names += key if isinstance(key, list | tuple) else [key]
    names = [name for name in names if name is not None and np.ndim(name) == 0]
    return data.node_attributes(names)


def _with_graph(data: Data, graph: Any) -> Data:
    """The same objects with this snapshot as their graph, if there is one."""
    if graph is None:
        return data
    data = copy.copy(data)
    data.graph = graph
    return data
