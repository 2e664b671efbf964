"""`save` and `load`: a result's fields, its objects, and its recipe.

The recipe holds the predicates and arguments of the call, from which a loaded result can answer
`predict` and `explain`. Each class of result declares its own fields, so none is known here.
`recipes` lays out the rest, `values` turns it all into JSON and arrays, and `archive` stores those.

A function or class of the user's own is left out. The file then asks for it: `asks` maps each such
argument of `load` to the name of the type that the file could not hold. For any other value that
it cannot hold, encoding raises `Foreign` and `save` fails.

A file may come from anyone, so `load` checks each field. `expect(condition, what)` raises unless
the condition holds, and `load` reports that as damage. A `Refused` keeps its own message.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any

from gdbscan import errors
from gdbscan.checks import brief
from gdbscan.registry import registry
from gdbscan.results.base import Result, restored, saved_class
from gdbscan.results.fields import expect
from gdbscan.saving import archive, recipes
from gdbscan.saving.checked import Foreign, Refused
from gdbscan.saving.parameters import missing_plugin
from gdbscan.saving.values import Decoder, Encoder

_ASKED = "data", "neighborhood", "metric", "key", "by", "where", "border"
_SHOWN_CHARACTERS = 200  # An error about a damaged file quotes its cause up to this length.


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a `Result` to a file, whole or not at all."""
    encode = Encoder()
    writer = recipes.RecipeWriter(encode)
    recipe = result._recipe
    try:
        stored: dict[str, Any] = {"result": _encoded(result, encode)}
        stored |= writer.data_fields(recipe.data if recipe else result._data)
        stored["recipe"] = writer.recipe_fields(recipe) if recipe else None
    except Foreign as error:
        raise TypeError(
            f"This {type(result).__name__} holds a {error}, which a file of gdbscan cannot. "
            "Pickle the result instead."
        ) from None
    archive.write(Path(path), writer.asks, stored, encode.arrays)
    if "data" in writer.asks:
        logging.getLogger("gdbscan").warning(
            "%s was saved without the objects, since it cannot hold a %s. Keep them for "
            "gd.load(path, data=...), or pickle the result.",
            path,
            writer.asks["data"],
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
        data = recipes.read_data(stored, own.get("data"))
        fields = stored["recipe"]
        recipe = None if fields is None else recipes.read_recipe(fields, data, asks)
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
