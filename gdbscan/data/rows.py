"""`Data` gives the rest of the package one view of the user's objects, as rows numbered from 0.

Every public function wraps its input in a `Data`, and metrics and predicates are bound to that.
Its methods come under four headings: the objects in several forms, a new `Data` of some rows or
fields, reading an argument that has a value for each row, and telling which objects are equal.

A `Data` is in one of three states, which `graph` and `are_nodes` tell apart:

- Ordinary objects have no `graph`.
- The nodes of a graph have it, and `are_nodes` is true. Their fields are the nodes' attributes.
- What `select` picked from nodes keeps the `graph`, but `are_nodes` is false.

In any state `values` is the container, and `objects`, `boxed` and `stacked` are made from it.
Objects that came as a series also keep a copy of that, in `series`.
"""

import contextlib
import functools
import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import (
    Array,
    Rows,
    boxed,
    common_type,
    first_equal,
    first_equal_in_all,
    first_equal_rows,
)
from gdbscan.checks import brief, is_missing
from gdbscan.data import frames
from gdbscan.data.alignment import aligned, by_node
from gdbscan.data.containers import check_size, is_graph, is_igraph, is_sparse, snapshot
from gdbscan.data.edge_list import EdgeList, has_named_nodes, read_edges
from gdbscan.data.equality import all_by_type_and_value, all_by_value, row_stand_ins
from gdbscan.data.frames import is_frame, is_series, records
from gdbscan.data.keys import Key, are_names, attribute_graph, picked


class Data:
    """The user's objects by row, whatever container they came in. `bind` methods get one.

    It is a snapshot: the input is never changed, and later changes to it do not show.

    Parameters
    ----------
    source : sequence, array, series, data frame, sparse matrix or graph
        The objects.
    expects_graph : bool, default False
        Whether the source is a graph in any case, so that the objects are its nodes. A sparse
        matrix is then an adjacency matrix, and a frame, an array or a list holds edges.

    Attributes
    ----------
    n : int
        The number of rows.
    values : list, ndarray, sparse matrix or data frame
        The objects in their own form. `objects` has them as a list.

    Examples
    --------
    >>> data = gd.Data([{"name": "Ann", "age": 31}, {"name": "Bo", "age": 47}])
    >>> data.n, data.select("age").objects
    (2, [31, 47])
    """

    graph: Any
    """The NetworkX graph, adjacency matrix or `EdgeList` that has a node for each row, or None.

    It is the user's own, so only `bind` may read it. An `EdgeList` has `to_networkx()`.
    """
    are_nodes: bool
    """Whether the objects are that graph's nodes themselves, and not what `key` picked of them."""
    was_string_array_column = False
    """Whether the source was an array of strings with the shape (n, 1), for readers of strings.

    `values` no longer shows that, since it has each row as a list of one string.
    """
    series: Any = None
    """A copy of the pandas, Polars or Arrow series that held the objects, if one did."""
    index: Any = None
    """The labels of the rows, if pandas held them."""

    def __init__(self, source: Any, expects_graph: bool = False) -> None:
        source = frames.readable(source)
        holds_edges = expects_graph and not is_graph(source) and not is_sparse(source)
        if holds_edges or is_igraph(source) or isinstance(source, EdgeList):
            self._hold_edge_list(read_edges(source))
        elif expects_graph and is_sparse(source):
            self._hold_adjacency_matrix(source)
        else:
            self._hold_objects(source)

    def _hold_edge_list(self, edges: EdgeList) -> None:
        self.graph = edges
        self.are_nodes = True
        self.values = edges.names
        self.n: int = len(self.values)

    def _hold_adjacency_matrix(self, matrix: Any) -> None:
        check_size(matrix)
        self.graph = matrix
        self.are_nodes = True
        self.n = matrix.shape[0]  # The property `values` lists the nodes on demand.

    def _hold_objects(self, source: Any) -> None:
        """Take a snapshot of a collection of objects, or of a NetworkX graph's nodes."""
        check_size(source)
        self.are_nodes = is_graph(source)
        self.graph = source if self.are_nodes else None
        self.index = frames.index_of(source)
        if is_series(source):
            self.series = frames.copied(source)
            # A metric may read such strings in bulk, so the property `values` lists them on demand.
            if frames.has_string_type(source):
                self.n = len(source)
                return
        self.values = snapshot(source)
        self.n = len(self.values) if isinstance(self.values, list) else self.values.shape[0]
        if isinstance(source, np.ndarray) and source.shape[1:] == (1,) and self.n:
            self.was_string_array_column = isinstance(source[0, 0], str | bytes)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the user's graph, though `are_nodes` stays as it is."""
        return vars(self) | {"graph": None}

    # The objects in several forms.

    @functools.cached_property
    def values(self) -> Any:
        """The objects in their own form. Two kinds are listed only on demand, here.

        Those are the strings of a series, and the nodes of an adjacency matrix.
        """
        return list(range(self.n)) if self.series is None else snapshot(self.series)

    @functools.cached_property
    def objects(self) -> list[Any]:
        """What a user's function sees, and what results show."""
        if is_frame(self.values):
            return records(self.values)
        if is_sparse(self.values):
            return list(self.values.tocsr())
        return self.values if isinstance(self.values, list) else list(self.values)

    @functools.cached_property
    def names(self) -> list[Any] | None:
        """The names of the objects' fields, or None if they have none.

        They are the columns of a frame or a structured array, the keys of dicts, the fields of
        named tuples, or the several fields that `key` picked.
        """
        values = self.values
        if is_frame(values):
            return frames.column_names(values)
        if isinstance(values, np.ndarray):
            return list(values.dtype.names) if values.dtype.names else None
        if not isinstance(values, list) or not values:
            return None
        if all(isinstance(item, Mapping) for item in values):
            return list(dict.fromkeys(itertools.chain.from_iterable(values)))
        fields = getattr(values[0], "_fields", None) if isinstance(values[0], tuple) else None
        if fields and all(getattr(item, "_fields", None) == fields for item in values):
            return list(fields)
        return None

    @property
    def is_categorical(self) -> bool:
        """Whether the objects came as a categorical, enum or dictionary-encoded series."""
        return self.series is not None and frames.is_categorical(self.series)

    def columns(self) -> list["Data"]:
        """The columns that `names` names, in that order. Unnamed objects are one column.

        The `values` of a frame's column or a series are an array of numbers, truth values,
        datetime64 (in UTC, if zoned) or timedelta64 where nothing is missing. Otherwise they are
        a list, with None for what is missing.
        """
        if is_frame(self.values):
            return list(map(_typed, frames.split(self.values)))
        if self.names is None:
            return [self if self.series is None else _typed(self.series)]
        if isinstance(self.values, np.ndarray) and self.values.dtype.names:
            return [Data(self.values[name]) for name in self.names]
        if self.n and isinstance(self.objects[0], Mapping):
            cells: Any = ([item.get(name) for item in self.objects] for name in self.names)
        else:
            cells = ([item[i] for item in self.objects] for i in range(len(self.names)))
        return [Data([None if is_missing(cell) else cell for cell in each]) for each in cells]

    def matrix(self) -> Array | None:
        """A frame's numbers and truth values as one array, not to be written to.

        It is None if this is no frame, or if a column has another type. Missing cells are NaN.
        Where no NumPy type holds all the integers exactly, it is an array of Python's numbers.
        """
        return frames.matrix(self.values) if is_frame(self.values) else None

    @functools.cached_property
    def boxed(self) -> Array:
        """The objects in a flat array, so that rows can index them."""
        return boxed(self.objects)

    @property
    def stacked(self) -> Array:
        """The array whose rows a `batch=True` function gets: `values` if an array, else `boxed`."""
        return self.values if isinstance(self.values, np.ndarray) else self.boxed

    def show(self, row: Any) -> str:
        """This row and its object, for a message."""
        return "row " + errors.row_number(row) + f" ({brief(self.objects[row])})"

    # A new `Data` of some rows or fields.

    def take(self, rows: Rows) -> "Data":
        """The objects of these rows, in the same kind of container. It has no graph."""
        if is_frame(self.values):
            return Data(frames.take(self.values, rows))
        if self.series is not None:
            return Data(frames.take(self.series, rows))
        if is_sparse(self.values):
            return Data(self.values.tocsr()[rows])
        if isinstance(self.values, np.ndarray):
            return Data(self.values[rows])
        return Data(self.boxed[rows].tolist())

    def followed_by(self, other: "Data") -> "Data":
        """These objects, and then the other's."""
        if isinstance(self.values, np.ndarray):
            with contextlib.suppress(TypeError, ValueError):  # Unlike rows are joined as objects.
                added = other.matrix() if is_frame(other.values) else other.values
                arrays = [self.values, np.asarray(added)]
                if common_type(arrays).kind not in "OUS":
                    return Data(np.concatenate(arrays))
        return Data(self.objects + other.objects)

    def unwrapped(self) -> "Data":
        """The column of a frame that has only one, and otherwise this same data."""
        is_column = self.series is None and is_frame(self.values) and self.values.shape[1] == 1
        return self.select(frames.column_names(self.values)) if is_column else self

    def as_column(self) -> "Data":
        """These values as a flat column, for the package's own use.

        A table of one column becomes that column. Times keep their nanoseconds, which they would
        lose as Python's objects.
        """
        column = self.unwrapped()
        if isinstance(column.values, np.ndarray) and column.values.shape[1:] == (1,):
            return column.select(0)
        if column.series is not None and frames.has_nanoseconds(column.series):
            return _typed(column.series)
        return column

    def select(self, key: Key | None) -> "Data":
        """What `key` picks from each object. A node's fields are its attributes."""
        if key is None:
            return self
        values, names = picked(self, key)
        keys = Data(values)
        if names is not None:
            keys.names = names
        keys.graph = self.graph
        keys.index = self.index
        return keys

    # Reading an argument that has a value for each row.

    def column(self, name: str, spec: Any) -> "Data":
        """Read the argument `name`, such as "weights", which gives one value for each row.

        `spec` is what the user passed: a key, the values themselves, or a dict by node.
        """
        if type(spec).__name__ == "NodeDataView":  # NetworkX lists pairs of a node and its value.
            spec = dict(spec)
        if name == "weights" and self.are_nodes and self.graph is not None:
            self._check_weighs_nodes(spec)
        if callable(spec) or isinstance(spec, str | int | np.integer) or self.names_columns(spec):
            return self.select(spec).as_column()
        if self.graph is not None:  # A dict may then have a value for each node.
            spec = by_node(name, spec, self._nodes())
        elif isinstance(spec, Mapping):
            raise TypeError(f"{name} is a mapping. To look each object up, pass its .get.")
        if isinstance(spec, set | frozenset):
            raise TypeError(f"{name} is a set, which has no order. Pass a list.")
        values = Data(self.in_row_order(name, spec))
        if values.n != self.n:
            raise ValueError(f"{name} has {values.n} values for {self.n} rows. Give one a row.")
        return values.as_column()

    def names_columns(self, spec: Any) -> bool:
        """Whether this is a list of column names, and not a value for each row."""
        return are_names(self, spec)

    def in_row_order(self, name: str, values: Any) -> Any:
        """These values, aligned by label if both they and the rows have labels."""
        if frames.index_of(values) is None:
            return values
        labels = self._nodes() if has_named_nodes(self.graph) else self.index
        return values if labels is None else aligned(name, values, labels, self.values)

    def node_attributes(self, names: list[Any]) -> dict[Any, list[Any]]:
        """For each of these attributes that the first node has, its value on every node."""
        if not names or not self.n or attribute_graph(self) is None:
            return {}
        nodes = self.graph.nodes
        return {
            name: [attributes.get(name) for attributes in nodes.values()]
            for name in nodes[self.values[0]]
            if name in names
        }

    def _nodes(self) -> list[Any]:
        """The graph's node for each row, even if `values` holds what a key picked of them."""
        if isinstance(self.graph, EdgeList):
            return self.graph.names
        return list(self.graph if is_graph(self.graph) else range(self.n))

    def _check_weighs_nodes(self, spec: Any) -> None:
        """Catch a user who passes `weights`, which is for nodes, but means the edges' `weight`."""
        if spec is not True and not isinstance(spec, str):
            return
        if self.n and (spec is True or not self.node_attributes([spec])):
            raise ValueError(
                f"The node {brief(self.values[0])} has no attribute {spec!r}. weights= says how "
                f"many objects each node stands for. To weigh the edges, pass weight={spec!r} to "
                "scan, Structural or gd.metric."
            )

    # Which objects are equal.

    def hashables(self) -> list[Hashable]:
        """A stand-in for each object that equals another's only if type and value do.

        This finds duplicates, which no user's function may be able to tell apart. `groups` has the
        looser rule.
        """
        if isinstance(self.values, np.ndarray) and self.values.ndim == 1:
            return list(self.values.tolist())
        if isinstance(self.values, np.ndarray) and self.values.dtype.kind in "iuf":
            return [row.tobytes() for row in self.values + 0]  # Adding 0 turns -0.0 into 0.0.
        return all_by_type_and_value(self.objects)

    def groups(self, name: str) -> Rows:
        """For each row, the first row with an equal value.

        This serves `by=` and `Same`, for which 1 equals 1.0, unlike in `hashables`.
        A missing value is an error, which calls these values by the argument's `name`.
        """
        if is_frame(self.values) and self.values.shape[1]:  # Rows must agree in every column.
            columns = (Data(series) for series in frames.split(self.values))
            return first_equal_in_all([column.groups(name) for column in columns])
        has_times = self.series is not None and frames.holds_times(self.series)
        data = _typed(self.series) if has_times else self
        is_array = isinstance(data.values, np.ndarray)
        if is_array and data.values.ndim == 1 and data.values.dtype.kind in "iu":
            return first_equal_rows(data.values[:, None])  # No integer is missing.
        stand_ins = row_stand_ins(data.values) if is_array else all_by_value(data.objects)
        first = first_equal(stand_ins)
        distinct_rows = np.flatnonzero(first == np.arange(self.n))
        self._check_none_missing(name, stand_ins, distinct_rows)
        return first

    def _check_none_missing(self, name: str, stand_ins: list[Any], rows: Rows) -> None:
        for row in rows.tolist():
            value = stand_ins[row]
            if any(map(is_missing, value if isinstance(value, tuple) else [value])):
                raise ValueError(
                    f"{name} is missing in " + self.show(row) + ". Fill it or drop the row."
                )


def _typed(series: Any) -> Data:
    """A series as `Data`: an array for numbers or times with none missing, and otherwise a list."""
    column = Data(frames.cells_in(series))
    column.series = series
    return column
