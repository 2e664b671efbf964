"""A result's data and recipe. What is the user's own is left out, and asked for by name."""

import dataclasses
from typing import Any

from gdbscan.checks import BORDERS, brief, one_of
from gdbscan.data import Data, is_frame, is_graph, is_series, is_sparse
from gdbscan.data.graph import Graph
from gdbscan.predicates.neighborhood import Neighborhood, as_neighborhood
from gdbscan.predicates.same import Same
from gdbscan.results.graphs import with_attributes
from gdbscan.results.groups import Given, with_own_values
from gdbscan.results.recipe import Recipe, with_snapshots
from gdbscan.saving.checked import Foreign, Refused, expect, hashable, mapping, sequence
from gdbscan.saving.earlier import LoadedRecipe
from gdbscan.saving.values import Writer


def write_recipe(
    data: Data, recipe: Recipe | None, write: Writer, asks: dict[str, str]
) -> dict[str, Any]:
    def stored(name: str, value: Any) -> Any:
        try:
            return write.attempt(value)
        except Foreign as error:
            asks[name] = str(error)
            return {"$": "asked", "name": name}

    source = stored("data", data.values if data.series is None else data.series)
    written = {"rows": data.n, "data": source, "are_nodes": data.are_nodes}
    if recipe is None:
        return written | {"recipe": None}
    near = stored("neighborhood", recipe.neighborhood)
    if "neighborhood" in asks and (rest := _without_metric(recipe.neighborhood, write)):
        del asks["neighborhood"]
        near = rest
        near["options"]["metric"] = stored("metric", recipe.neighborhood.metric)  # type: ignore[attr-defined]
    by = recipe.by.key if isinstance(recipe.by, Same) else recipe.by
    return written | {
        "recipe": {
            "neighborhood": near,
            "key": stored("key", recipe.key),
            "by": stored("by", by),
            "border": stored("border", recipe.border),
            "attributes": write.attempt(recipe.attributes),
            "edges": write.attempt(recipe.edges),
        }
    }


def _without_metric(predicate: Any, write: Writer) -> Any:
    """The predicate, if its metric is all that stands in the way."""
    if dataclasses.is_dataclass(predicate) and "metric" in vars(predicate):
        try:
            return write.attempt(dataclasses.replace(predicate, metric=None))  # type: ignore[type-var]
        except Foreign:
            pass
    return None


def read_recipe(stored: dict[str, Any], asks: dict[str, str]) -> tuple[Data, Recipe | None]:
    source, n = stored["data"], stored["rows"]
    known = (
        type(source) is list or is_sparse(source) or is_series(source) or hasattr(source, "shape")
    )
    expect(("data" in asks or known) and type(stored["are_nodes"]) is bool, "the data")
    data = Data(source, stored["are_nodes"])
    if "data" in asks and data.n != n:
        raise Refused(f"data has {data.n:,} objects, but {brief(n)} were clustered. Pass those.")
    expect(data.n == n, "the number of rows")
    data.are_nodes, data.graph = stored["are_nodes"], None
    if data.are_nodes:
        hashable(data.values)
    if is_frame(data.values):
        hashable(data.names)
    if (fields := stored["recipe"]) is None:
        return data, None

    attributes, edges, border = mapping(fields["attributes"]), fields["edges"], fields["border"]
    expect(all(len(sequence(values)) == n for values in attributes.values()), "an attribute")
    if not callable(border):
        one_of("border", border, BORDERS)
    near, key, by = fields["neighborhood"], fields["key"], fields["by"]
    if "neighborhood" in asks:
        near = with_snapshots(as_neighborhood(near), with_attributes(data, attributes).select(key))
    if by is not None and not isinstance(by, Given):
        by = with_own_values(Same(by), with_attributes(data, attributes))
    expect(isinstance(near, Neighborhood), "the predicate")
    recipe = LoadedRecipe(data, near, key, by, border, -1, data.series, attributes, sequence(edges))
    expect(len(edges) in (0, len(recipe.predicates)), "the number of predicates")
    expect(all(part is None or _nodes(part) == n for part in edges), "a graph")
    return data, recipe


def _nodes(graph: Any) -> int | None:
    if isinstance(graph, Graph):
        return graph.n
    return len(graph) if is_graph(graph) else graph.shape[0] if is_sparse(graph) else None
