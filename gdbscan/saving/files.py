"""`save` and `load`: a result's fields, its objects, and its recipe.

The recipe holds the predicates and arguments of the call, from which a loaded result can answer
`predict` and `explain`. Each class of result declares its own fields, so none is known here.
`values` turns them into JSON and arrays, and `archive` stores those.

A function or class of the user's own is left out. The file then asks for it: `asks` maps each such
argument of `load` to the name of the type that the file could not hold. Encoding such a value
raises `Foreign`, with one of three outcomes. An argument in `_ASKED` is asked for, the core
predicate is dropped, and anything else makes `save` fail.

A file may come from anyone, so `load` checks each field. `expect(condition, what)` raises unless
the condition holds, and `load` reports that as damage. A `Refused` keeps its own message.
"""

import dataclasses
import functools
import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from gdbscan import errors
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
from gdbscan.registry import registry
from gdbscan.results.base import Result, restored, saved_class
from gdbscan.results.fields import array, expect, mapping, rows, sequence
from gdbscan.results.recipe import Recipe, with_attributes, with_snapshots
from gdbscan.saving import archive
from gdbscan.saving.checked import Foreign, Refused, hashable
from gdbscan.saving.parameters import missing_plugin
from gdbscan.saving.values import Decoder, Encoder

_ASKED = "data", "neighborhood", "metric", "key", "by", "where", "border"
_SHOWN_CHARACTERS = 200  # An error about a damaged file quotes its cause up to this length.


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a `Result` to a file, whole or not at all."""
    encode = Encoder()
    asks: dict[str, str] = {}
    recipe = result._recipe
    try:
        stored = {"result": _encoded(result, encode)}
        stored |= _write_recipe(recipe.data if recipe else result._data, recipe, encode, asks)
    except Foreign as error:
        raise TypeError(
            f"This {type(result).__name__} holds a {error}, which a file of gdbscan cannot. "
            "Pickle the result instead."
        ) from None
    archive.write(Path(path), asks, stored, encode.arrays)
    if "data" in asks:
        logging.getLogger("gdbscan").warning(
            "%s was saved without the objects, since it cannot hold a %s. Keep them for "
            "gd.load(path, data=...), or pickle the result.",
            path,
            asks["data"],
        )


def load(path: str | os.PathLike[str], **own: Any) -> Any:
    """Read the result that `save` wrote.

    A file holds no code, and nothing that it names is imported. So it leaves out your own
    functions and objects of your own classes, and they must be passed again.

    Parameters
    ----------
    path : str or path
        A file that this release or an earlier one wrote.
    **own
        What the file could not hold, as it was passed to the call: `data`, `neighborhood`,
        `metric`, `key`, `by`, `where` or `border`. An error names those that are needed. `data`
        may always be given, and then stands in for the objects in the file.

    Returns
    -------
    Result
        Of the class that was saved, such as `Clustering`, `Hierarchy` or `Ordering`.

    Raises
    ------
    ValueError
        If the file is damaged, or needs an argument or a plugin that is missing.

    Notes
    -----
    Time and memory are linear in the size of the file. No distance is measured.

    Examples
    --------
    >>> import tempfile
    >>> gap = lambda a, b: abs(a - b)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gd.dbscan([1, 2, 9], 1, 2, metric=gap).save(f"{folder}/numbers.gdbscan")
    ...     result = gd.load(f"{folder}/numbers.gdbscan", metric=gap)
    >>> result.predict([3, 7])
    array([ 0, -1])
    """
    path = Path(path)
    path.stat()  # A missing file is not a damaged one.
    try:
        asks, text, arrays = archive.read(path)
        _check_given(asks, own, path)
        # The decoder puts the arguments in `own` wherever the file has the tag "asked".
        stored = json.loads(text, object_hook=Decoder(arrays, own))
        is_data_given = own.get("data") is not None
        if is_data_given:
            stored["data"] = own["data"]
        data = _read_data(stored, is_data_given)
        recipe = None if stored["recipe"] is None else _read_recipe(stored["recipe"], data, asks)
        _check_known(stored["result"]["kind"])
        return restored(stored["result"], data, recipe)
    except Refused as refusal:
        raise ValueError(errors.details_of(refusal)) from None
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = "is cut off or damaged"
        if own:
            cause += f", or what was passed as {' or '.join(own)} does not fit it"
        raise ValueError(
            f"{path} {cause}: {str(error)[:_SHOWN_CHARACTERS]!r}. Fetch it or save it again."
        ) from error


def _check_given(asks: dict[str, str], own: dict[str, Any], path: Path) -> None:
    """Refuse a call of `load` that lacks what the file asks for, or has anything more."""
    expect(set(asks) <= set(_ASKED), "the header")
    missing = [name for name in asks if own.get(name) is None]
    if missing:
        held = ", ".join(f"{name} ({brief(asks[name])})" for name in missing)
        raise Refused(
            f"{path} holds no code and no objects of your own classes, so it lacks: {held}. Pass "
            f"what the call had: gd.load(path, {', '.join(f'{name}=...' for name in asks)})."
        )
    unwanted = own.keys() - asks.keys() - {"data"}
    if unwanted:
        wanted = f"only {', '.join(asks)}" if asks else "nothing but the path"
        raise Refused(f"{path} does not ask for {min(unwanted)}=. Pass {wanted}.")


def _check_known(kind: str) -> None:
    """Refuse a class of result that neither gdbscan nor a plugin declares."""
    if saved_class(kind) is None:
        registry.entries("metric")  # Any look-up loads all of the installed plugins.
    if saved_class(kind) is None:
        raise missing_plugin("class", kind)


def _encoded(result: Result, encode: Encoder) -> dict[str, Any]:
    return {
        name: _encoded(value, encode) if isinstance(value, Result) else encode.attempt(value)
        for name, value in result.saved_state().items()
    }


# Writing the data and the recipe.


def _write_recipe(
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
    if "neighborhood" in asks:  # If only its metric is foreign, `load` asks just for that.
        without_metric = _encoded_without_metric(predicate, encode)
        if without_metric is not None:
            del asks["neighborhood"]
            neighborhood = without_metric
            neighborhood["options"]["metric"] = encoded_or_asked("metric", predicate.metric)
    # Of a `Same`, only the column or function is stored. `_read_recipe` wraps it again.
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
            "is_split": recipe.is_split,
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


# Reading the data and the recipe.


def _read_data(stored: dict[str, Any], is_given: bool) -> Data:
    """The objects: those in the file, or those that were given to `load` in their place."""
    source = stored["data"]
    n = stored["rows"]
    is_table = isinstance(source, np.ndarray) or is_frame(source) or is_sparse(source)
    is_known = type(source) is list or is_series(source) or is_table
    expect((is_given or is_known) and type(stored["are_nodes"]) is bool, "the data")
    # The second argument says whether a sparse matrix is a graph, and not rows of features.
    data = Data(source, stored["are_nodes"] and is_sparse(source))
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


def _read_recipe(fields: dict[str, Any], data: Data, asks: dict[str, str]) -> Recipe:
    """The recipe with these stored fields. Nothing is bound until it is used."""
    # For a graph, `attributes` has the values on the nodes that keys name, and `edges` has each
    # predicate's copy of the edges. For other objects both are empty.
    attributes = mapping(fields["attributes"])
    expect(all(len(sequence(values)) == data.n for values in attributes.values()), "an attribute")
    border = fields["border"]
    if not callable(border):
        one_of("border", border, BORDERS)
    key = fields["key"]
    neighborhood = fields["neighborhood"]
    if "neighborhood" in asks:
        # The caller passed this predicate to `load`. Any lists of groups in it are copied, since
        # the caller may change them later.
        keys = with_attributes(data, attributes).select(key)
        neighborhood = with_snapshots(as_neighborhood(neighborhood), keys)
    expect(isinstance(neighborhood, Neighborhood), "the predicate")
    by = fields["by"]
    # A recipe holds `by` as a `Same` of a column or function, or as a `Given` value for each row.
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


# Files of earlier releases.


class LoadedRecipe(Recipe):
    """A recipe that also binds objects which an earlier release took, and this one refuses.

    Such objects can be read in two ways. The saved labels came from the earlier release's reading,
    so a loaded result uses that one.
    """

    @functools.cached_property
    def parts(self) -> list[Neighborhoods]:
        """The operands of the predicate, bound to the objects. If that fails, bind leniently."""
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
