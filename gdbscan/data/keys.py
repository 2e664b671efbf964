"""Picks from the objects of a `Data` what a *key* names, as in `key="name"` or `weights="size"`.

A key is a function of an object, or one or more names. A name stands for a column of a table, a
field of an object, or an attribute of a graph's node. `Data.select` wraps what is picked here.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gdbscan.checks import brief
from gdbscan.data import frames
from gdbscan.data.edge_list import has_named_nodes
from gdbscan.emptied import marking_emptied

if TYPE_CHECKING:
    from gdbscan.data.rows import Data

Key = Callable[[Any], Any] | Hashable | list[Any]
"""A function of an object, a column's name or number, or a list of columns."""

# A list of fewer strings than this, and than there are rows, is taken for names of columns even if
# one is unknown. A misspelt name is then reported as such.
_FEW_NAMES = 10


def picked(data: "Data", key: Key) -> tuple[Any, list[Any] | None]:
    """The key of each object, and the names of their fields if the keys are tuples of several."""
    if callable(key):
        return _applied(data, key), None
    # Under several levels of headers, a tuple is the name of one column.
    is_header = (
        isinstance(key, tuple) and frames.is_frame(data.values) and key in (data.names or ())
    )
    names = [key] if is_header else names_in(key)
    if (columns := _columns(data.values, names)) is not None:
        return columns, None
    if len(names) > 1 and _are_dicts_with(data, names):
        # A dict may leave out the fields that it does not know.
        keys = [tuple(map(item.get, names)) for item in data.objects]
    else:
        keys = _applied(data, _getter(names, attribute_graph(data)))
    are_named = len(names) > 1 and not all(isinstance(name, int) for name in names)
    return keys, names if are_named else None


def are_names(data: "Data", spec: Any) -> bool:
    """Whether this is a list of column names, and not a value for each row."""
    if not isinstance(spec, list | tuple) or not spec:
        return False
    known = _known_names(data)
    if all(isinstance(name, str) for name in spec):
        return len(spec) < min(data.n, _FEW_NAMES) or all(name in known for name in spec)
    # pandas allows names of any type, but a list as long as the frame holds values.
    if not frames.is_frame(data.values) or len(spec) == data.n:
        return False
    return all(isinstance(name, Hashable) and name in known for name in spec)


def attribute_graph(data: "Data") -> Any:
    """The graph that holds these objects' attributes, or None if they are no nodes of one."""
    return data.graph if data.are_nodes and has_named_nodes(data.graph) else None


def names_in(key: Any) -> list[Any]:
    """The names in a key that is no function, as a list."""
    if frames.is_series(key) or frames.is_frame(key):
        raise TypeError("key takes a column's name, not its values. Pass those as the data.")
    if isinstance(key, Mapping):
        raise TypeError("key is a mapping. To look each object up, pass its .get.")
    key = key.tolist() if hasattr(key, "tolist") else key  # It may be `frame.columns[:2]`.
    return list(key) if isinstance(key, list | tuple) else [key]


def _known_names(data: "Data") -> list[Any]:
    """The columns of a frame, or the attributes of the first node, or the first dict's keys."""
    if frames.is_frame(data.values):
        return frames.column_names(data.values)
    if attribute_graph(data) is not None and data.n:
        return list(data.graph.nodes[data.values[0]])
    return list(data.values[0]) if data.n and isinstance(data.objects[0], dict) else []


def _are_dicts_with(data: "Data", names: list[Any]) -> bool:
    are_dicts = isinstance(data.values, list) and set(map(type, data.values)) == {dict}
    return are_dicts and all(name in (data.names or []) for name in names)


def _applied(data: "Data", key: Callable[[Any], Any]) -> list[Any]:
    """The key of each object. An error in the function gets a note that names the row."""
    keys: list[Any] = []
    try:
        with marking_emptied(keys):  # A key of which text cleaning leaves nothing is marked so.
            for item in data.objects:  # `map` would swallow a StopIteration from the key.
                keys.append(key(item))
    except Exception as error:
        error.add_note(f"Raised by the key of {data.show(len(keys))}.")
        raise
    return keys


def _columns(values: Any, names: list[Any]) -> Any:
    """These columns of a frame or matrix, or None if the values have no columns."""
    if frames.is_frame(values):
        return frames.pick(values, names)
    which = names[0] if len(names) == 1 else names
    if getattr(values, "ndim", 1) != 2 or not all(isinstance(name, int) for name in names):
        return None
    width = values.shape[1]
    if not all(-width <= name < width for name in names):
        raise ValueError(f"No column {which!r}. They are numbered from 0 to {width - 1}.")
    return values[:, which]


def _getter(names: list[Any], graph: Any) -> Callable[[Any], Any]:
    """The function that picks these fields or, given their graph, these attributes of nodes."""
    get = _field if graph is None else lambda node, name: _attribute(graph, node, name)
    if len(names) == 1:
        return lambda item: get(item, names[0])
    return lambda item: tuple(get(item, name) for name in names)


def _field(item: Any, name: Any) -> Any:
    try:
        if isinstance(name, str) and not isinstance(item, Mapping | np.void):
            return getattr(item, name)
        return item[name]
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"No field {name!r} in {brief(item)}. Pass a function instead.") from error


def _attribute(graph: Any, node: Any, name: Any) -> Any:
    known = graph.nodes[node]
    if name not in known:
        raise ValueError(
            f"The node {brief(node)} has no attribute {name!r}; it has {list(known)}. "
            "Set it on every node, or pass a function of the node."
        )
    return known[name]
