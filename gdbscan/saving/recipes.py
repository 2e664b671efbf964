"""A result's data and recipe in a file. What is the user's own is left out, and asked for by name.

`asks` maps each argument that `load` must be given to the type that the file could not hold.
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
from gdbscan.predicates.neighborhood import Neighborhood, as_neighborhood, map_operands
from gdbscan.predicates.same import Given, Same, with_own_values
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.results.fields import array, expect, mapping, rows, sequence
from gdbscan.results.recipe import Recipe, with_attributes, with_snapshots
from gdbscan.saving.checked import Foreign, Refused, hashable
from gdbscan.saving.values import Encoder

# Writing.


def write_recipe(
    data: Data, recipe: Recipe | None, encode: Encoder, asks: dict[str, str]
) -> dict[str, Any]:
    """The members of result.json other than the result. What is left out is added to `asks`."""

    def encoded_or_asked(name: str, value: Any) -> Any:
        try:
            return encode.attempt(value)
        except Foreign as error:
            asks[name] = str(error)
            return {"$": "asked", "name": name}

    source = encoded_or_asked("data", data.values if data.series is None else data.series)
    written = {"rows": data.n, "data": source, "are_nodes": data.are_nodes}
    if recipe is None:
        return written | {"recipe": None}
    predicate: Any = recipe.neighborhood
    neighborhood = encoded_or_asked("neighborhood", predicate)
    if "neighborhood" in asks:
        without_metric = _encoded_without_metric(predicate, encode)
        if without_metric is not None:
            del asks["neighborhood"]
            neighborhood = without_metric
            neighborhood["options"]["metric"] = encoded_or_asked("metric", predicate.metric)
    by = recipe.by.key if isinstance(recipe.by, Same) else recipe.by
    try:
        core = encode.attempt(recipe.core)
    except Foreign:
        core = None  # No later question needs it, so `load` does not ask for it.
    return written | {
        "recipe": {
            "neighborhood": neighborhood,
            "key": encoded_or_asked("key", recipe.key),
            "by": encoded_or_asked("by", by),
            "where": encoded_or_asked("where", recipe.where),
            "core": core,
            "directed": bool(recipe.directed),
            "priority": encode.attempt(recipe.priority),
            "constraints": encode.attempt(recipe.constraints and list(recipe.constraints)),
            "border": encoded_or_asked("border", recipe.border),
            "attributes": encode.attempt(recipe.attributes),
            "edges": encode.attempt(recipe.edges),
        }
    }


def _encoded_without_metric(predicate: Any, encode: Encoder) -> Any:
    """The predicate, if its metric is all that stands in the way, and else None."""
    if not _has_metric(predicate):
        return None
    try:
        return encode.attempt(dataclasses.replace(predicate, metric=None))
    except Foreign:
        return None


def _has_metric(predicate: Any) -> bool:
    if not dataclasses.is_dataclass(predicate):
        return False
    return any(field.name == "metric" for field in dataclasses.fields(predicate))


# Reading.


def read_data(stored: dict[str, Any], is_given: bool) -> Data:
    """The objects: those in the file, or those that were given to `load` in their place."""
    source = stored["data"]
    n = stored["rows"]
    is_table = isinstance(source, np.ndarray) or is_frame(source) or is_sparse(source)
    is_known = type(source) is list or is_series(source) or is_table
    expect((is_given or is_known) and type(stored["are_nodes"]) is bool, "the data")
    data = Data(source, stored["are_nodes"] and is_sparse(source))
    if is_given and data.n != n:
        raise Refused(f"data has {data.n:,} objects, but {brief(n)} were clustered. Pass those.")
    expect(data.n == n, "the number of rows")
    data.are_nodes = stored["are_nodes"]
    data.graph = None  # The recipe has the edges as they were when they were clustered.
    if data.are_nodes:
        hashable(data.values)
    if is_frame(data.values):
        hashable(data.names)
    return data


def read_recipe(fields: dict[str, Any], data: Data, asks: dict[str, str]) -> Recipe:
    """The recipe with these stored fields. Nothing is bound until it is used."""
    attributes = mapping(fields["attributes"])
    expect(all(len(sequence(values)) == data.n for values in attributes.values()), "an attribute")
    border = fields["border"]
    if not callable(border):
        one_of("border", border, BORDERS)
    key = fields["key"]
    neighborhood = fields["neighborhood"]
    if "neighborhood" in asks:
        keys = with_attributes(data, attributes).select(key)
        neighborhood = with_snapshots(as_neighborhood(neighborhood), keys)
    expect(isinstance(neighborhood, Neighborhood), "the predicate")
    by = fields["by"]
    if by is not None and not isinstance(by, Given):
        by = with_own_values(Same(by), with_attributes(data, attributes))
    edges = sequence(fields["edges"])
    recipe = LoadedRecipe(
        data, neighborhood, key, by, border, series=data.series, attributes=attributes, edges=edges
    )
    _read_format_2(recipe, fields, asks)
    expect(len(edges) in (0, len(recipe.predicates)), "the number of predicates")
    expect(all(graph is None or _node_count(graph) == data.n for graph in edges), "a graph")
    return recipe


def _read_format_2(recipe: Recipe, fields: dict[str, Any], asks: dict[str, str]) -> None:
    """Set the fields that a file of format 1 does not have."""
    n = recipe.data.n
    recipe.core = fields.get("core")
    expect(isinstance(recipe.core, CorePredicate | None), "the core predicate")
    recipe.where = fields.get("where")
    if "where" in asks:
        recipe.where = with_snapshots(as_neighborhood(recipe.where), recipe.objects)
    expect(isinstance(recipe.where, Neighborhood | None), "the restriction")
    recipe.directed = fields.get("directed", False)
    expect(type(recipe.directed) is bool, "the direction")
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


# Files of earlier releases.


class LoadedRecipe(Recipe):
    """It also binds objects that an earlier release took, and that today's refuses as ambiguous.

    The file's labels have settled how they are read, so a loaded result reads them that way again.
    """

    @functools.cached_property
    def parts(self) -> list[Neighborhoods]:
        try:
            return super().parts
        except (TypeError, ValueError):
            fields = self.__getstate__()
            fields["neighborhood"] = map_operands(self.neighborhood, _with_lenient_metric)
            return Recipe(**fields).parts


def _with_lenient_metric(predicate: Any) -> Any:
    if not _has_metric(predicate):
        return predicate
    return dataclasses.replace(predicate, metric=_LenientMeasure(predicate.metric))


@dataclasses.dataclass(frozen=True)
class _LenientMeasure(Measure):
    """A metric that falls back on `read_leniently` for objects that it refuses."""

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
