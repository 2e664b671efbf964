"""`save` and `load`."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from gdbscan.checks import brief
from gdbscan.collector import uncollected
from gdbscan.data import Data
from gdbscan.domains.graphs.predicates import Structural
from gdbscan.hierarchy.density import Density
from gdbscan.predicates.ball import Ball
from gdbscan.results.clustering import Clustering
from gdbscan.results.communities import Communities
from gdbscan.results.recipe import Recipe
from gdbscan.saving import archive
from gdbscan.saving.checked import Foreign, Refused, expect, rows
from gdbscan.saving.kinds import DENSITIES, FIELDS
from gdbscan.saving.recipes import read_recipe, write_recipe
from gdbscan.saving.values import Reader, Writer

_KINDS = {kind.__name__: kind for kind in FIELDS}
_ASKED = "data", "neighborhood", "metric", "key", "by", "border"


@uncollected()
def save(result: Any, path: str | os.PathLike[str]) -> None:
    write, asks, recipe = Writer(), dict[str, str](), result._recipe
    try:
        stored = {"result": _written(result, write)}
        stored |= write_recipe(recipe.data if recipe else result._data, recipe, write, asks)
    except Foreign as error:
        raise TypeError(
            f"This {type(result).__name__} holds a {error}, which a file of gdbscan cannot. "
            "Pickle the result instead."
        ) from None
    archive.write(Path(path), asks, stored, write.arrays)
    if "data" in asks:
        logging.getLogger("gdbscan").warning(
            "%s was saved without the objects, since it cannot hold a %s. Keep them for "
            "gd.load(path, data=...), or pickle the result.",
            path,
            asks["data"],
        )


@uncollected()
def load(path: str | os.PathLike[str], **own: Any) -> Any:
    """The result that `save` wrote. No code is read from the file.

    Args:
        own: The objects and functions that a file cannot hold, as they were passed to the call:
            `data`, `neighborhood`, `metric`, `key`, `by` or `border`. An error names those needed.
            `data` may always be given, and then stands in for the objects in the file.
    """
    path = Path(path)
    path.stat()  # a missing file is not a damaged one
    try:
        asks, text, arrays = archive.read(path)
        _check_given(asks, own, path)
        stored = json.loads(text, object_hook=Reader(arrays, own))
        if own.get("data") is not None:
            stored["data"], asks = own["data"], asks | {"data": ""}
        return _read(stored["result"], *read_recipe(stored, asks))
    except Refused as refusal:
        raise ValueError(str(refusal)) from None
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        theirs = f", or what was passed as {' or '.join(own)} does not fit it" * bool(own)
        raise ValueError(
            f"{path} is cut off or damaged{theirs}: {str(error)[:200]!r}. "
            "Fetch it or save it again."
        ) from error


def _check_given(asks: dict[str, str], own: dict[str, Any], path: Path) -> None:
    expect(set(asks) <= set(_ASKED), "the header")
    if missing := [name for name in asks if own.get(name) is None]:
        held = ", ".join(f"{name} ({brief(asks[name])})" for name in missing)
        raise Refused(
            f"{path} holds no code and no objects of your own classes, so it lacks: {held}. Pass "
            f"what the call had: gd.load(path, {', '.join(f'{name}=...' for name in asks)})."
        )
    for name in own.keys() - asks.keys() - {"data"}:
        wanted = f"only {', '.join(asks)}" if asks else "nothing but the path"
        raise Refused(f"{path} does not ask for {name}=. Pass {wanted}.")


def _written(result: Any, write: Writer) -> dict[str, Any]:
    kind = type(result)
    if kind not in FIELDS:
        raise TypeError(f"A {kind.__name__} cannot be saved in a file of gdbscan. Pickle it.")
    state = result.__getstate__()
    fields = [*FIELDS[kind], *["_representatives"] * (result._recipe is None)]
    for name in state.keys() - {*fields, "_data", "_recipe", "_density"}:
        raise TypeError(
            f"A file of gdbscan has no place for the attribute {name!r} of this {kind.__name__}. "
            "Delete it, or pickle the result."
        )
    written = {"kind": kind.__name__}
    for name in fields:
        value = list(state[name]) if isinstance(state[name], tuple) else state[name]
        written[name.lstrip("_")] = write.attempt(value)
    return written | ({"density": _written(result._density, write)} if kind in DENSITIES else {})


def _read(stored: dict[str, Any], data: Data, recipe: Recipe | None) -> Any:
    kind, count = _KINDS[stored["kind"]], stored.get("n_clusters", 0)
    expect(0 <= count <= data.n, "the number of clusters")
    result: Any = object.__new__(kind)
    for name, check in FIELDS[kind].items():
        setattr(result, name, check(stored[name.lstrip("_")], data.n, count))
    result._recipe = recipe
    if isinstance(result, Clustering):
        result._data, labels = data, result.labels
        expect(np.bincount(labels + 1, minlength=count + 1)[1:].all(), "a label")
        expect((labels[result.is_core] >= 0).all(), "a core's label")
        if recipe is None:
            result._representatives = rows(stored["representatives"], count, data.n)
    if isinstance(result, Communities):
        expect(recipe and isinstance(recipe.neighborhood, Structural) and recipe.edges, "the graph")
    if isinstance(result, Density):
        expect(recipe and list(map(type, recipe.predicates)) == [Ball], "the predicate")
    if kind in DENSITIES:
        expect(_KINDS[stored["density"]["kind"]] is DENSITIES[kind], "the hierarchy")
        vars(result)["_density"] = _read(stored["density"], data, recipe)
    return result
