"""How a saved file holds a result's objects and its recipe: the arguments of the call.

A loaded result needs both to answer `predict` and `explain`. To save one more field of `Recipe`,
add it to `RecipeWriter.recipe_fields`, to `_read_later_fields` and to docs/format.md.

Encoding a function or class of the user's own raises `Foreign`. The file then *asks* for that
argument, and the user passes it to `load`. A file may come from anyone, so the readers check each
field: `expect(condition, what)` raises unless the condition holds, which `load` reports as damage.

A file of an earlier release may hold objects that are now refused. `LoadedRecipe` still binds them.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.checks import BORDERS, brief, one_of
from gdbscan.data import Data, is_frame, is_graph, is_series, is_sparse
from gdbscan.data.graph import Graph
from gdbscan.predicates.cores import CorePredicate
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.predicates.neighborhood import Neighborhood, as_neighborhood, map_operands, snapshot
from gdbscan.predicates.same import Given, Same
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.results.fields import array, expect, mapping, rows, sequence
from gdbscan.results.recipe import Recipe, with_attributes
from gdbscan.saving.checked import Foreign, Refused, hashable
from gdbscan.saving.values import Encoder


class RecipeWriter:
    """Turns the objects and the recipe into JSON.

    Attributes
    ----------
    asks : dict
        For each argument that has been left out, the name of the type that could not be held.
    """

    def __init__(self, encode: Encoder) -> None:
        self.asks: dict[str, str] = {}
        self._encode = encode.attempt

    def data_fields(self, data: Data) -> dict[str, Any]:
        source = self._or_asked("data", data.values if data.series is None else data.series)
        return {"rows": data.n, "data": source, "are_nodes": data.are_nodes}

    def recipe_fields(self, recipe: Recipe) -> dict[str, Any]:
        neighborhood = self._neighborhood(recipe.neighborhood)
        # Of a `Same`, only the column or function is stored. `read_recipe` wraps it again.
        by = recipe.by.key if isinstance(recipe.by, Same) else recipe.by
        core = self._or_none(recipe.core)  # No later question needs it, so it is not asked for.
        return {
            "neighborhood": neighborhood,
            "key": self._or_asked("key", recipe.key),
            "by": self._or_asked("by", by),
            "where": self._or_asked("where", recipe.where),  # The pairs that a hierarchy may link.
            "core": core,
            "directed": bool(recipe.directed),  # Whether neighbourhoods may be one-way.
            "is_split": recipe.is_split,  # Whether the result's `split` has cut the clusters.
            "priority": self._encode(recipe.priority),  # It ranks the rows as seeds of clusters.
            "constraints": self._encode(recipe.constraints and list(recipe.constraints)),
            "border": self._or_asked("border", recipe.border),
            "attributes": self._encode(recipe.attributes),
            "edges": self._encode(recipe.edges),
        }

    def _neighborhood(self, predicate: Any) -> Any:
        """If only the predicate's metric is foreign, the file asks just for that."""
        if (whole := self._or_none(predicate)) is not None:
            return whole
        if _has_metric(predicate):
            fields = self._or_none(dataclasses.replace(predicate, metric=None))
            if fields is not None:  # A predicate's JSON has its arguments by name in "options".
                fields["options"]["metric"] = self._or_asked("metric", predicate.metric)
                return fields
        return self._or_asked("neighborhood", predicate)

    def _or_asked(self, name: str, value: Any) -> Any:
        try:
            return self._encode(value)
        except Foreign as error:
            self.asks[name] = str(error)
            return {"$": "asked", "name": name}

    def _or_none(self, value: Any) -> Any:
        try:
            return self._encode(value)
        except Foreign:
            return None


def _has_metric(predicate: Any) -> bool:
    if not dataclasses.is_dataclass(predicate):
        return False
    return any(field.name == "metric" for field in dataclasses.fields(predicate))


def read_data(stored: dict[str, Any], given: Any) -> Data:
    """The objects: those in the file, or those that were `given` to `load` in their place."""
    is_given = given is not None
    source = given if is_given else stored["data"]
    n = stored["rows"]
    is_table = isinstance(source, np.ndarray) or is_frame(source) or is_sparse(source)
    is_known = type(source) is list or is_series(source) or is_table
    expect((is_given or is_known) and type(stored["are_nodes"]) is bool, "the data")
    data = Data(source, expects_graph=stored["are_nodes"] and is_sparse(source))
    if is_given and data.n != n:
        raise Refused(f"data has {data.n:,} objects, but {brief(n)} were clustered. Pass those.")
    expect(data.n == n, "the number of rows")
    data.are_nodes = stored["are_nodes"]
    data.graph = None  # The recipe has the edges as they were when they were clustered.
    # Nodes and column names become keys of dicts. This refuses them if very many have one hash.
    if data.are_nodes:
        hashable(data.values)
    if is_frame(data.values):
        hashable(data.names)
    return data


def read_recipe(fields: dict[str, Any], data: Data, asks: dict[str, str]) -> Recipe:
    """The recipe with these stored fields. Nothing is bound until it is used."""
    # For a graph, `attributes` has the values on the nodes that keys name, and `edges` has each
    # predicate's copy of the edges. For other objects both are empty. `with_attributes` puts those
    # values back on the nodes, so that a key can pick them.
    attributes = mapping(fields["attributes"])
    expect(all(len(sequence(values)) == data.n for values in attributes.values()), "an attribute")
    border = fields["border"]
    if not callable(border):
        one_of("border", border, BORDERS)
    key = fields["key"]
    neighborhood = fields["neighborhood"]
    if "neighborhood" in asks:
        keys = with_attributes(data, attributes).select(key)
        neighborhood = _own_copy(neighborhood, keys)
    expect(isinstance(neighborhood, Neighborhood), "the predicate")
    by = _read_by(fields["by"], data, attributes)
    edges = sequence(fields["edges"])
    recipe = LoadedRecipe(
        data, neighborhood, key, by, border, series=data.series, attributes=attributes, edges=edges
    )
    _read_later_fields(recipe, fields, asks)
    expect(len(edges) in (0, len(recipe.predicates)), "the number of predicates")
    expect(all(graph is None or _node_count(graph) == data.n for graph in edges), "a graph")
    return recipe


def _own_copy(predicate: Any, data: Data) -> Neighborhood:
    """A predicate that was passed to `load`, safe from the caller's later changes.

    For example, `Same([0, 0, 1])` holds the caller's list, with a value for each row of `data`.
    """
    return snapshot(as_neighborhood(predicate), data)


def _read_by(by: Any, data: Data, attributes: dict[Any, list[Any]]) -> Neighborhood | None:
    """`by=` as a recipe holds it: a `Same` of a column or function, or `Given` values by row."""
    if by is None or isinstance(by, Given):
        return by
    return Same(by).snapshot(with_attributes(data, attributes))  # A list becomes `Given`.


def _read_later_fields(recipe: Recipe, fields: dict[str, Any], asks: dict[str, str]) -> None:
    """Set the fields that a file of format 1 does not have."""
    n = recipe.data.n
    recipe.core = fields.get("core")
    expect(isinstance(recipe.core, CorePredicate | None), "the core predicate")
    recipe.where = fields.get("where")
    if "where" in asks:
        recipe.where = _own_copy(recipe.where, recipe.objects)
    expect(isinstance(recipe.where, Neighborhood | None), "the restriction")
    recipe.directed = fields.get("directed", False)
    expect(type(recipe.directed) is bool, "the direction")
    recipe.is_split = fields.get("is_split", False)
    expect(type(recipe.is_split) is bool, "the mark of a split")
    if fields.get("priority") is not None:
        recipe.priority = array(fields["priority"], "biufO", n)
    if fields.get("constraints") is not None:
        must_link, cannot_link = fields["constraints"]
        recipe.constraints = _pairs(must_link, n), _pairs(cannot_link, n)


def _pairs(pairs: Array, n: int) -> Rows:
    expect(pairs.shape[1:] == (2,), "the constraints")
    return rows(pairs.ravel(), None, n).reshape(-1, 2)


def _node_count(graph: Any) -> int | None:
    if isinstance(graph, Graph):
        return graph.n
    if is_sparse(graph):
        return int(graph.shape[0])
    return len(graph) if is_graph(graph) else None


class LoadedRecipe(Recipe):
    """A recipe that also binds objects which an earlier release took, and this one refuses.

    An example is a sparse matrix of distances that stores one entry twice. A new call refuses it as
    ambiguous, but the earlier release took the least value. The saved labels came from that
    reading, so a loaded result keeps to it.
    """

    @functools.cached_property
    def parts(self) -> list[Neighborhoods]:
        """The operands of the predicate, bound to the objects. If that fails, bind leniently."""
        try:
            return super().parts
        except (TypeError, ValueError):
            fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
            fields["neighborhood"] = map_operands(self.neighborhood, _with_lenient_metric)
            return Recipe(**fields).parts


def _with_lenient_metric(predicate: Any) -> Any:
    if not _has_metric(predicate):
        return predicate
    return dataclasses.replace(predicate, metric=_LenientMeasure(predicate.metric))


@dataclasses.dataclass(frozen=True)
class _LenientMeasure(Measure):
    """A metric that reads the objects which it refuses in the way that an earlier release did.

    Each metric's `read_leniently` converts them so, or gives None if it has no such reading.
    """

    metric: Any

    def bind(self, data: Data) -> Space:
        measure = as_measure(default_metric(data) if self.metric is None else self.metric)
        try:
            return measure.bind(data)
        except (TypeError, ValueError):
            as_read_then = measure.read_leniently(data)
            if as_read_then is None:
                raise
        return measure.bind(as_read_then)
