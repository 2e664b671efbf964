"""The user's objects, whatever holds them, as rows numbered from 0.

`Data` is a snapshot: the input is never changed, and later changes to it do not show.
"""

import copy
import functools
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

    def __init__(self, source: Any) -> None:
        self.values = _snapshot(source)
        self.n: int = len(self.values) if isinstance(self.values, list) else self.values.shape[0]

    @functools.cached_property
    def objects(self) -> list[Any]:
        """What a user's function sees, and what results show."""
        if is_frame(self.values):
            names = list(self.values.columns)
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
        """The objects of one cluster."""
        return self.boxed[rows].tolist()

    def select(self, key: Key | None) -> "Data":
        """What `key` picks from each object."""
        if key is None:
            return self
        if callable(key):
            return Data(self._apply(key))
        names = list(key) if isinstance(key, list | tuple) else [key]
        several = len(names) != 1
        if is_frame(self.values):
            for name in names:
                if name not in list(self.values.columns):
                    raise ValueError(f"No column {name!r}. There are {list(self.values.columns)}.")
            return Data(self.values[names if several else names[0]])
        if getattr(self.values, "ndim", 1) == 2 and all(isinstance(c, int) for c in names):
            return Data(self.values[:, names if several else names[0]])
        if several:
            return Data(self._apply(lambda item: tuple(_field(item, name) for name in names)))
        return Data(self._apply(lambda item: _field(item, names[0])))

    def column(self, name: str, spec: Any) -> "Data":
        """One value for each row: `spec` is a key, or those values themselves."""
        if callable(spec) or isinstance(spec, str | int) or self._names_columns(spec):
            return self.select(spec)
        values = Data(spec)
        if values.n != self.n:
            raise ValueError(f"{name} has {values.n} values for {self.n} rows. Give one a row.")
        return values

    def hashables(self) -> list[Hashable]:
        """A stand-in for each object that equals another's only if type and value do."""
        if isinstance(self.values, np.ndarray) and self.values.ndim == 1:
            return list(self.values.tolist())
        if set(map(type, self.objects)) <= {str}:
            return self.objects
        return list(map(_hashable, self.objects))

    def groups(self, name: str) -> Rows:
        """For each row, the first row with an equal value."""
        values = self.values.tolist() if isinstance(self.values, np.ndarray) else self.objects
        try:
            first = first_equal(values)
        except TypeError:
            values = [tuple(v.values() if isinstance(v, dict) else v) for v in values]
            first = first_equal(values)
        for row in np.flatnonzero(first == np.arange(self.n)).tolist():
            value = values[row]
            if any(map(is_missing, value if isinstance(value, tuple) else [value])):
                raise ValueError(f"{name} is missing in {self.show(row)}. Fill it or drop the row.")
        return first

    def _apply(self, key: Callable[[Any], Any]) -> list[Any]:
        keys: list[Any] = []
        try:
            keys.extend(map(key, self.objects))
        except Exception as error:
            error.add_note(f"Raised by the key of {self.show(len(keys))}.")
            raise
        return keys

    def _names_columns(self, spec: Any) -> bool:
        if not isinstance(spec, list | tuple) or not spec:
            return False
        if is_frame(self.values):
            columns = list(self.values.columns)
        else:
            columns = list(self.values[0]) if self.n and isinstance(self.objects[0], dict) else []
        if not all(isinstance(name, str) for name in spec):
            return False
        return len(spec) < min(self.n, 10) or all(name in columns for name in spec)


def is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "shape")


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocoo")


def _snapshot(source: Any) -> Any:
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise TypeError(f"Expected a collection of objects, such as a list, not {brief(source)}.")
    if is_sparse(source):
        return copy.deepcopy(source)
    if isinstance(source, Sized) and len(source) > MAX_OBJECTS:
        raise ValueError(f"{len(source):,} objects are past the limit of {MAX_OBJECTS:,}.")
    if is_frame(source):
        return copy.copy(source)
    if hasattr(source, "to_list") and hasattr(source, "to_numpy"):
        if not str(source.dtype).lower().startswith(("int", "uint", "float")):  # type: ignore[attr-defined]
            return source.to_list()
        source = source.to_numpy()
    if isinstance(source, np.ndarray):
        if source.dtype.kind in "OUST":
            return source.tolist()
        # A distance matrix is not copied: that would take memory quadratic in n.
        is_matrix = source.ndim == 2 and source.shape[0] == source.shape[1] > _LARGE_MATRIX
        return np.asarray(source) if is_matrix else np.array(source, order="C")
    return list(source)


def _field(item: Any, name: Any) -> Any:
    try:
        if isinstance(name, str) and not isinstance(item, Mapping | np.void):
            return getattr(item, name)
        return item[name]
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"No field {name!r} in {brief(item)}. Pass a function instead.") from error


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
