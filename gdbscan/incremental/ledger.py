"""The objects in the order of their coming, and the containers that they came in."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Rows, common_type
from gdbscan.data import Data, frames, is_frame, is_sparse
from gdbscan.incremental.table import Table, shallow

NOWHERE = -1
"""The site of an object that has none yet."""


class Form(NamedTuple):
    """A kind of container, and its columns or the shape of its rows."""

    kind: Any
    columns: tuple[Any, ...] = ()
    categorical: tuple[Any, ...] = ()
    """The names of a frame's categorical columns."""

    @classmethod
    def of(cls, data: Data) -> "Form":
        values = data.values
        if is_frame(values):
            names = tuple(frames.column_names(values))
            are_categorical = map(frames.is_categorical, frames.split(values))
            return cls(type(values), names, tuple(itertools.compress(names, are_categorical)))
        if isinstance(values, list):
            are_tuples = bool(values) and isinstance(values[0], tuple)
            return cls(list, tuple(data.names or ()) if are_tuples else ())
        return cls("sparse" if is_sparse(values) else np.ndarray, values.shape[1:])

    def followed_by(self, other: "Form") -> "Form":
        if (self.kind, self.columns) == (other.kind, other.columns):
            return self
        if {self.kind, other.kind} <= {list, np.ndarray}:
            return Form(list)
        raise ValueError(f"The objects so far came as {self}, but these as {other}. Add the same.")

    def holding(self, objects: Array) -> Data:
        items = objects.tolist()
        if not items:
            return Data(items)
        if self.kind is list:
            data = Data(items)
            if self.columns:
                data.names = list(self.columns)
            return data
        if self.kind is np.ndarray:
            array = np.array(items)
            if array.dtype.kind == "f" and len({item.dtype for item in items}) > 1:
                array = np.array([item.tolist() for item in items], common_type(items))
            return Data(array)
        if self.kind == "sparse":
            from scipy import sparse

            return Data(sparse.vstack([row.reshape(1, -1) for row in items], "csr"))
        columns = {name: [item[name] for item in items] for name in self.columns}
        return Data(frames.built(self.kind, columns, self.categorical))

    def __str__(self) -> str:
        if self.kind in (list, np.ndarray):
            return "a list or an array"
        if self.kind == "sparse":
            return f"a sparse matrix with rows of the shape {self.columns}"
        return f"a {self.kind.__module__.split('.')[0]} frame with the columns {list(self.columns)}"


class Ledger:
    """A row for each object since the last fresh start, removed or not."""

    def __init__(self) -> None:
        rows, objects = np.empty(0, np.intp), np.empty(0, object)
        self.table = Table(
            id=rows, item=objects, key=objects, weight=rows, site=rows, live=np.empty(0, bool)
        )
        self.size = self.ids = 0
        """How many objects are live, and how many there have ever been."""
        self.form = self.key_form = Form(list)

    def appended(self, data: Data, keys: Data, weights: Array) -> "Ledger":
        new = shallow(self)
        new.form, new.key_form = Form.of(data), Form.of(keys)
        if self.size:
            new.form = self.form.followed_by(new.form)
            new.key_form = self.key_form.followed_by(new.key_form)
        new.size, new.ids = self.size + data.n, self.ids + data.n
        columns: dict[str, Any] = {
            "item": data.boxed,
            "key": keys.boxed,
            "weight": weights,
            "live": True,
        }
        new.table = self.table.appended(
            data.n, id=np.arange(self.ids, new.ids), site=NOWHERE, **columns
        )
        return new

    def compacted(self) -> "Ledger":
        new, live = shallow(self), self.live()
        names = "id", "item", "key", "weight", "site", "live"
        new.table = Table(**{name: getattr(self.table, name)[live] for name in names})
        return new

    def live(self) -> Rows:
        return np.flatnonzero(self.table.live)

    def keys(self, rows: Rows) -> Data:
        return self.key_form.holding(self.table.key[rows])

    def rows(self, ids: Any) -> Rows:
        """The row of each id. One id may stand alone."""
        ids = ids if np.iterable(ids) and not isinstance(ids, str) else [ids]
        if not (isinstance(ids, np.ndarray) and ids.dtype.kind == "i"):
            for value in (ids := list(ids)):
                checks.whole("An id, as add() returns it,", value, least=0)
            ids = [min(value, 2**62) for value in ids]
        ids, table = np.array(ids, np.intp).ravel(), self.table
        rows = table.id[:-1].searchsorted(ids)
        right = (table.id[rows] == ids) & table.live[rows] if table.n else np.zeros(len(ids), bool)
        if np.count_nonzero(right) < len(ids):
            wrong = ids[right.argmin()]
            why = "is removed already" if 0 <= wrong < self.ids else "was never given out"
            raise ValueError(f"The id {wrong} {why}. Pass ids that add() returned.")
        return rows
