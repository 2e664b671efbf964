"""The user's objects, whatever holds them, as rows numbered from 0.

`Data` is a snapshot: the input is never changed, and later changes to it do not show.
"""

import collections
import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows, boxed, first_equal
from gdbscan.checks import brief, is_missing

MAX_OBJECTS = 2**31 - 1  # indexes hold row numbers in 32 bits
_LARGE_MATRIX = 2000

Key = Callable[[Any], Any] | Hashable | list[Any]
"""A function of an object, a column's name or number, or a list of columns."""


class Record(dict[Any, Any]):
    """A row of a data frame: `record["name"]` or `record.name`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"No column {name!r} among {list(self)}.") from None


class Data:
    """Objects by row. `values` is a list, a numeric array, a sparse matrix or a data frame."""

    graph: Any
    """The NetworkX graph or adjacency matrix that has a node for each row, or None.

    It is the user's own, so only `bind` may read it.
    """
    are_nodes: bool
    """Whether the objects are that graph's nodes, and not their keys."""
    is_boxed_column = False
    """Whether the source was an array of one column, in which each row is a list of one string."""

    def __init__(self, source: Any, expects_graph: bool = False) -> None:
        _check_size(source)
        is_matrix = expects_graph and is_sparse(source)
        self.are_nodes = is_matrix or is_graph(source)
        self.graph = source if self.are_nodes else None
        self.values: Any = list(range(source.shape[0])) if is_matrix else _snapshot(source)
        self.n: int = len(self.values) if isinstance(self.values, list) else self.values.shape[0]
        if isinstance(source, np.ndarray) and source.shape[1:] == (1,) and self.n:
            self.is_boxed_column = isinstance(source[0, 0], str | bytes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"graph": None}

    @functools.cached_property
    def objects(self) -> list[Any]:
        """What a user's function sees, and what results show."""
        if is_frame(self.values):
            names = list(self.values.columns)
            _check_distinct(names)
            rows = zip(*(self.values[name].to_list() for name in names), strict=True)
            return [Record(zip(names, row, strict=True)) for row in rows]
        if is_sparse(self.values):
            return list(self.values.tocsr())
        return self.values if isinstance(self.values, list) else list(self.values)

    @functools.cached_property
    def boxed(self) -> Array:
        """The objects in a flat array, so that rows can index them."""
        return boxed(self.objects)

    @property
    def stacked(self) -> Array:
        """What a `batch=True` function sees a part of: numbers as they are, the rest boxed."""
        return self.values if isinstance(self.values, np.ndarray) else self.boxed

    def show(self, row: Any) -> str:
        return f"row {row} ({brief(self.objects[row])})"

    def collect(self, rows: Rows) -> Any:
        """The objects of one cluster: a list or, as NetworkX has it, a set of nodes."""
        objects = self.boxed[rows].tolist()
        return set(objects) if self.are_nodes else objects

    def followed_by(self, other: "Data") -> "Data":
        """These objects, and then the other's."""
        if isinstance(self.values, np.ndarray):
            with contextlib.suppress(ValueError):  # rows of other shapes stay objects
                return Data(np.concatenate([self.values, other.values]))
        return Data(self.objects + other.objects)

    def unwrapped(self) -> "Data":
        """A frame of one column stands for that column."""
        is_column = is_frame(self.values) and self.values.shape[1] == 1
        return self.select(self.values.columns[0]) if is_column else self

    def select(self, key: Key | None) -> "Data":
        """What `key` picks from each object. A node's fields are its attributes."""
        if key is None:
            return self
        keys = self._select(key)
        keys.graph = self.graph
        return keys

    def _select(self, key: Key) -> "Data":
        if callable(key):
            return Data(self._apply(key))
        names = _names(key)
        several = len(names) != 1
        if is_frame(self.values):
            for name in names:
                if name not in list(self.values.columns):
                    raise ValueError(f"No column {name!r}. There are {list(self.values.columns)}.")
            return Data(self.values[names if several else names[0]])
        if getattr(self.values, "ndim", 1) == 2 and all(isinstance(c, int) for c in names):
            width = self.values.shape[1]
            if not all(-width <= column < width for column in names):
                raise ValueError(f"No column {key!r}. They are numbered from 0 to {width - 1}.")
            return Data(self.values[:, names if several else names[0]])
        field = self._attribute if self._has_attributes else _field
        if several:
            return Data(self._apply(lambda item: tuple(field(item, name) for name in names)))
        return Data(self._apply(lambda item: field(item, names[0])))

    def column(self, name: str, spec: Any) -> "Data":
        """One value for each row: `spec` is a key, those values themselves, or a dict by node."""
        if type(spec).__name__ == "NodeDataView":  # NetworkX's pairs of a node and its value
            spec = dict(spec)
        if callable(spec) or isinstance(spec, str | int | np.integer) or self._names_columns(spec):
            return self.select(spec)
        if self.graph is not None:
            spec = self._by_node(name, spec)
        elif isinstance(spec, Mapping):
            raise TypeError(f"{name} is a mapping. To look each object up, pass its .get.")
        values = Data(spec)
        if values.n != self.n:
            raise ValueError(f"{name} has {values.n} values for {self.n} rows. Give one a row.")
        return values

    def hashables(self) -> list[Hashable]:
        """A stand-in for each object that equals another's only if type and value do."""
        if isinstance(self.values, np.ndarray) and self.values.ndim == 1:
            return list(self.values.tolist())
        if isinstance(self.values, np.ndarray) and self.values.dtype.kind in "iuf":
            return [row.tobytes() for row in self.values + 0]  # adding 0 makes -0.0 into 0.0
        if set(map(type, self.objects)) <= {str}:
            return self.objects
        return list(map(_hashable, self.objects))

    def groups(self, name: str) -> Rows:
        """For each row, the first row with an equal value."""
        values = self.values.tolist() if isinstance(self.values, np.ndarray) else self.objects
        try:
            first = first_equal(values)
        except TypeError:
            values = list(map(_frozen, values))
            first = first_equal(values)
        for row in np.flatnonzero(first == np.arange(self.n)).tolist():
            value = values[row]
            if any(map(is_missing, value if isinstance(value, tuple) else [value])):
                raise ValueError(f"{name} is missing in {self.show(row)}. Fill it or drop the row.")
        return first

    def _apply(self, key: Callable[[Any], Any]) -> list[Any]:
        keys: list[Any] = []
        try:
            for item in self.objects:  # `map` would take the key's StopIteration for the end
                keys.append(key(item))
        except Exception as error:
            error.add_note(f"Raised by the key of {self.show(len(keys))}.")
            raise
        return keys

    def _names_columns(self, spec: Any) -> bool:
        if not isinstance(spec, list | tuple) or not spec:
            return False
        if is_frame(self.values):
            columns = list(self.values.columns)
        elif self._has_attributes and self.n:
            columns = list(self.graph.nodes[self.values[0]])
        else:
            columns = list(self.values[0]) if self.n and isinstance(self.objects[0], dict) else []
        if not all(isinstance(name, str) for name in spec):
            return False
        return len(spec) < min(self.n, 10) or all(name in columns for name in spec)

    @property
    def _has_attributes(self) -> bool:
        return self.are_nodes and is_graph(self.graph)

    def _attribute(self, node: Any, name: Any) -> Any:
        known = self.graph.nodes[node]
        if name not in known:
            raise ValueError(
                f"The node {brief(node)} has no attribute {name!r}; it has {list(known)}. "
                "Set it on every node, or pass a function of the node."
            )
        return known[name]

    def _by_node(self, name: str, spec: Any) -> Any:
        """Values in the order of the nodes, where `spec` says which node has which."""
        nodes = list(self.graph) if is_graph(self.graph) else list(range(self.n))
        if isinstance(spec, Mapping):
            for node in nodes:
                if node not in spec:
                    raise ValueError(f"{name} has no value for the node {brief(node)}. Add one.")
            return [spec[node] for node in nodes]
        if hasattr(spec, "iloc") and list(spec.index) != nodes and set(spec.index) == set(nodes):
            raise ValueError(
                f"{name} is labelled by the nodes, but in another order than the graph's. Pass "
                "its .to_dict() to match by node, or its .to_numpy() to match by position."
            )
        return spec


def is_graph(value: Any) -> bool:
    networkx = sys.modules.get("networkx")  # nobody has a graph unless it is imported
    return isinstance(value, getattr(networkx, "Graph", ()))


def is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "shape")


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocoo")


def _check_size(source: Any) -> None:
    is_scalar = isinstance(source, np.ndarray) and not source.ndim
    if is_scalar or isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise TypeError(f"Expected a collection of objects, such as a list, not {brief(source)}.")
    n = source.shape[0] if is_sparse(source) else len(source) if isinstance(source, Sized) else 0  # type: ignore[attr-defined]
    if n > MAX_OBJECTS:
        raise ValueError(f"{n:,} objects are past the limit of {MAX_OBJECTS:,}. Split the data.")


def _snapshot(source: Any) -> Any:
    if is_sparse(source):
        return copy.deepcopy(source)
    if is_frame(source):
        return copy.copy(source)
    if hasattr(source, "to_list") and hasattr(source, "to_numpy"):
        if not str(source.dtype).lower().startswith(("int", "uint", "float")):
            return source.to_list()
        source = source.to_numpy()
    if isinstance(source, np.ndarray):
        if source.dtype.kind in "OUST" or _has_masked_cells(source):
            return source.tolist()
        # A distance matrix is not copied: that would take memory quadratic in n.
        is_matrix = source.ndim == 2 and source.shape[0] == source.shape[1] > _LARGE_MATRIX
        return np.asarray(source) if is_matrix else np.array(source, order="C")
    return list(source)


def _has_masked_cells(array: Array) -> bool:
    """If so, `tolist` makes them None, which is missing to every metric."""
    return hasattr(array, "mask") and not array.dtype.names and np.ma.is_masked(array)


def _names(key: Any) -> list[Any]:
    if hasattr(key, "to_frame") and not hasattr(key, "get_loc"):
        raise TypeError("key takes a column's name, not its values. Pass those as the data.")
    if isinstance(key, Mapping):
        raise TypeError("key is a mapping. To look each object up, pass its .get.")
    key = key.tolist() if hasattr(key, "tolist") else key  # such as `frame.columns[:2]`
    return list(key) if isinstance(key, list | tuple) else [key]


def _check_distinct(columns: list[Any]) -> None:
    for name, count in collections.Counter(columns).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Rename or drop all but one.")


def _field(item: Any, name: Any) -> Any:
    try:
        if isinstance(name, str) and not isinstance(item, Mapping | np.void):
            return getattr(item, name)
        return item[name]
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"No field {name!r} in {brief(item)}. Pass a function instead.") from error


def _frozen(value: Any) -> Any:
    """A hashable stand-in. Equal sets and dicts give equal ones, whatever their order."""
    if isinstance(value, Record | np.ndarray | list | tuple):
        return tuple(map(_frozen, value.values() if isinstance(value, Record) else value))
    if isinstance(value, Mapping):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    return frozenset(value) if isinstance(value, set) else value


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return dict, frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list, *map(_hashable, value)
    if isinstance(value, set):
        value = frozenset(value)
    return type(value), value if isinstance(value, Hashable) else id(value)
