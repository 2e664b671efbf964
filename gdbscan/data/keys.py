"""Picks from the objects what the argument `key=` names, for `Data.select` and `Data.column`.

A name stands for a column of a table, a field of an object, or an attribute of a graph's node.
`by_node` reads the other form that an argument such as `weights=` may take for a graph: a dict.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from gdbscan.checks import brief
from gdbscan.data import frames

Key = Callable[[Any], Any] | Hashable | list[Any]
"""A function of an object, a column's name or number, or a list of columns."""


def names_in(key: Any) -> list[Any]:
    """The names in a key that is no function, as a list."""
    if frames.is_series(key) or frames.is_frame(key):
        raise TypeError("key takes a column's name, not its values. Pass those as the data.")
    if isinstance(key, Mapping):
        raise TypeError("key is a mapping. To look each object up, pass its .get.")
    key = key.tolist() if hasattr(key, "tolist") else key  # It may be `frame.columns[:2]`.
    return list(key) if isinstance(key, list | tuple) else [key]


def columns(values: Any, names: list[Any]) -> Any:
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


def getter(names: list[Any], graph: Any) -> Callable[[Any], Any]:
    """The function that picks these fields or, given their graph, these attributes of nodes."""
    get = _field if graph is None else lambda node, name: _attribute(graph, node, name)
    if len(names) == 1:
        return lambda item: get(item, names[0])
    return lambda item: tuple(get(item, name) for name in names)


def by_node(name: str, spec: Any, nodes: list[Any]) -> Any:
    """The values of a dict `spec` in the order of the nodes. Any other `spec` is returned as it is.

    `name` is the argument that `spec` was passed as, for the message.
    """
    if isinstance(spec, Mapping):
        for node in nodes:
            if node not in spec:
                raise ValueError(f"{name} has no value for the node {brief(node)}. Add one.")
        return [spec[node] for node in nodes]
    return spec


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
