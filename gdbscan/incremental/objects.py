"""The table of the objects in an `Incremental`, in the order of their insertion.

Objects are stored one by one, so that any can be deleted. A metric or a result gets them back in
the kind of container that they came in, since the container decides how they are read.

A deleted object only stops being *live*. Its row is freed at the next *fresh start*, when all live
objects are clustered again. Equal objects share one *point*, which is a row of the metric's space.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Rows, common_type
from gdbscan.data import Data, frames, is_frame, is_sparse
from gdbscan.growable import Columns
from gdbscan.incremental.journal import shallow

NO_POINT = -1
"""The point of an object that has none yet."""

_PAST_ANY_ID = 2**62  # A larger id from the user is lowered to this, so that it fits an int64.


class _Sparse:
    """Stands for all of SciPy's sparse classes, which are read alike."""


class Container(NamedTuple):
    """A kind of container, as far as it matters for reading the objects."""

    kind: type
    """`list`, `np.ndarray`, `_Sparse`, or the class of a data frame."""
    columns: tuple[Any, ...] = ()
    """The names of a frame's columns, or of the fields of a list's tuples."""
    categorical: tuple[Any, ...] = ()
    """The names of a frame's categorical columns."""
    extension_types: Mapping[Any, Any] = {}
    """By name, an empty series for each pandas column whose type is from another library.

    Such a type may know more than its cells do, as GeoPandas' geometries know their coordinate
    system, so the empty series serves as a template to rebuild the column. A series of such a type
    has the `kind` list, and its template has the name None.
    """
    row_shape: tuple[int, ...] = ()
    """The shape of one row of an array or a sparse matrix."""

    @classmethod
    def of(cls, data: Data) -> "Container":
        values = data.values
        if is_frame(values):
            names = tuple(frames.column_names(values))
            are_categorical = map(frames.is_categorical, frames.split(values))
            categorical = tuple(itertools.compress(names, are_categorical))
            return cls(type(values), names, categorical, frames.extension_types(values))
        if data.series is not None and (types := frames.extension_types(data.series)):
            return cls(list, extension_types=types)
        if isinstance(values, list):
            are_tuples = bool(values) and isinstance(values[0], tuple)
            return cls(list, tuple(data.names or ()) if are_tuples else ())
        return cls(_Sparse if is_sparse(values) else np.ndarray, row_shape=values.shape[1:])

    def followed_by(self, other: "Container") -> "Container":
        """The container for the objects of both. Unlike lists and arrays mix as a plain list."""
        if self._layout == other._layout:
            return self._with_types_of(other) if other.extension_types else self
        has_extension_type = bool(self.extension_types or other.extension_types)
        if {self.kind, other.kind} <= {list, np.ndarray} and not has_extension_type:
            return Container(list)
        raise ValueError(f"The objects so far came as {self}, but these as {other}. Add the same.")

    def _with_types_of(self, other: "Container") -> "Container":
        """This container, with templates that can hold the cells of both."""
        types = dict(self.extension_types)
        for name, template in other.extension_types.items():
            types[name] = frames.common_extension_type(types.get(name, template), template)
        return self._replace(extension_types=types)

    def holding(self, objects: Array) -> Data:
        """These stored objects, in a container of this kind."""
        items = objects.tolist()
        if not items:
            return Data(items)
        if self._series_template is not None:
            return Data(frames.with_extension_type(items, self._series_template))
        if self.kind is list:
            data = Data(items)
            if self.columns:
                data.names = list(self.columns)
            return data
        if self.kind is np.ndarray:
            array = np.array(items)
            if array.dtype.kind == "f" and len({item.dtype for item in items}) > 1:
                # Left to choose the type, NumPy would round large integers to floats.
                array = np.array([item.tolist() for item in items], common_type(items))
            return Data(array)
        if self.kind is _Sparse:
            from scipy import sparse

            return Data(sparse.vstack([row.reshape(1, -1) for row in items], "csr"))
        columns = {name: [item[name] for item in items] for name in self.columns}
        for name, template in self.extension_types.items():
            columns[name] = frames.with_extension_type(columns[name], template)
        return Data(frames.built(self.kind, columns, self.categorical))

    @property
    def _layout(self) -> tuple[Any, ...]:
        return self.kind, self.columns, self.row_shape

    @property
    def _series_template(self) -> Any:
        """The template of a series that has an extension type, or None for any other container."""
        return self.extension_types.get(None) if self.kind is list else None

    def __str__(self) -> str:
        if self._series_template is not None:
            return f"a series of the type {self._series_template.dtype}"
        if self.kind in (list, np.ndarray):
            return "a list or an array"
        if self.kind is _Sparse:
            return f"a sparse matrix with rows of the shape {self.row_shape}"
        return f"a {self.kind.__module__.split('.')[0]} frame with the columns {list(self.columns)}"


class ObjectTable:
    """A row for each object that was inserted. Deleted ones stay until the next fresh start.

    Attributes
    ----------
    table : Columns
        For each row: its ascending `id`, the `item` itself, the `key` that is measured, its
        `weight`, the `point` that stands for it, and whether it is `live`.
    size : int
        The number of live objects.
    next_id : int
        The first id that has never been given out.
    """

    def __init__(self) -> None:
        numbers, objects = np.empty(0, np.intp), np.empty(0, object)
        flags = np.empty(0, bool)
        self.table = Columns(
            id=numbers, item=objects, key=objects, weight=numbers, point=numbers, live=flags
        )
        self.size = 0
        self.next_id = 0
        self._item_container = Container(list)
        self._key_container = Container(list)

    def appended(self, data: Data, keys: Data, weights: Array) -> "ObjectTable":
        """A copy that also has these objects."""
        new = shallow(self)
        new._item_container = Container.of(data)
        new._key_container = Container.of(keys)
        if self.size:
            new._item_container = self._item_container.followed_by(new._item_container)
            new._key_container = self._key_container.followed_by(new._key_container)
        new.size = self.size + data.n
        new.next_id = self.next_id + data.n
        new.table = self.table.appended(
            data.n,
            id=np.arange(self.next_id, new.next_id),
            item=data.boxed,
            key=keys.boxed,
            weight=weights,
            point=NO_POINT,
            live=True,
        )
        return new

    def compacted(self) -> "ObjectTable":
        """A copy without the deleted objects."""
        new = shallow(self)
        new.table = self.table.selected(self.live_rows())
        return new

    def live_rows(self) -> Rows:
        return np.flatnonzero(self.table.live)

    def items(self, rows: Rows) -> Data:
        return self._item_container.holding(self.table.item[rows])

    def keys(self, rows: Rows) -> Data:
        return self._key_container.holding(self.table.key[rows])

    def rows_of(self, ids: Any) -> Rows:
        """The row of each of the user's ids, which must be live. One id may stand alone."""
        ids = _read_ids(ids)
        table = self.table
        rows = table.id[:-1].searchsorted(ids)  # Without the last id, no row is past the end.
        is_live = np.zeros(len(ids), bool)
        if table.n:
            is_live = (table.id[rows] == ids) & table.live[rows]
        if np.count_nonzero(is_live) < len(ids):
            wrong = ids[is_live.argmin()]
            why = "is removed already" if 0 <= wrong < self.next_id else "was never given out"
            raise ValueError(f"The id {wrong} {why}. Pass ids that add() returned.")
        return rows


def _read_ids(ids: Any) -> Rows:
    """One id or an iterable of them, as an array."""
    if isinstance(ids, str) or not np.iterable(ids):
        ids = [ids]
    if not (isinstance(ids, np.ndarray) and ids.dtype.kind == "i"):
        ids = list(ids)
        for value in ids:
            checks.whole("An id, as add() returns it,", value, least=0)
        ids = [min(value, _PAST_ANY_ID) for value in ids]
    return np.array(ids, np.intp).ravel()
