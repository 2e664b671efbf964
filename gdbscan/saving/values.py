"""Values as JSON. An object with the member "$" stands for a value of the kind that it names.

Only exact types are written: a subclass may hold more than its base shows.
"""

import datetime
import decimal
import fractions
import math
import re
import uuid
import zoneinfo
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from gdbscan.arrays import Array, boxed
from gdbscan.data import Record, is_graph, is_sparse
from gdbscan.data.graph import Graph
from gdbscan.emptied import EmptiedSet, EmptiedString, EmptiedTokens
from gdbscan.saving import arrow, frames, networks, parameters
from gdbscan.saving.checked import Foreign, expect, hashable, sequence

_PLAIN = {type(None), bool, int, str}
_DTYPE = re.compile(r"[<|]([biufcMm]\d\d?(\[\w{1,8}\])?|[SU][1-9]\d{0,8})")
_EXPONENT = 1000  # of a decimal, which may be turned into an integer
_COLLECTIONS: dict[type, str] = {tuple: "tuple", set: "set", frozenset: "frozenset"}
_MAPPINGS: dict[type, str] = {
    dict: "dict",
    Counter: "counter",
    Record: "record",
    OrderedDict: "ordered_dict",
}
_EMPTIED: dict[type, type] = {EmptiedString: str, EmptiedSet: frozenset, EmptiedTokens: tuple}
_TEXTS = {
    decimal.Decimal: "decimal",
    datetime.date: "date",
    datetime.time: "time",
    uuid.UUID: "uuid",
}


class Writer:
    """Turns values into JSON, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.size = 0

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN or kind is np.str_ or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return self._list(value)
        if kind is dict and "$" not in value and set(map(type, value)) <= {str}:
            return {name: self(item) for name, item in value.items()}
        if kind is np.ndarray and value.dtype.kind not in "OVT":
            return self._array(value)
        tag, fields = _described(value)
        return {"$": tag, **{name: self(field) for name, field in fields.items()}}

    def attempt(self, value: Any) -> Any:
        """The same, but a `Foreign` value leaves no arrays behind."""
        count, size = len(self.arrays), self.size
        try:
            return self(value)
        except (Foreign, RecursionError) as error:
            self.arrays[count:], self.size = [], size
            raise error if isinstance(error, Foreign) else Foreign(value) from None

    def _list(self, items: list[Any]) -> list[Any]:
        """The usual data is checked in bulk: plain values, or collections of them."""
        if _are_plain(items):
            return items
        kind, *others = set(map(type, items))
        if others or kind not in (list, *_COLLECTIONS) or not _are_plain([*chain(*items)]):
            return list(map(self, items))
        tag = _COLLECTIONS.get(kind)
        return [{"$": tag, "items": tuple(item)} for item in items] if tag else items

    def _array(self, array: Array) -> dict[str, Any]:
        dtype, start = array.dtype.newbyteorder("<"), self.size
        if not _DTYPE.fullmatch(dtype.str):
            raise Foreign(array)
        # An empty array pays a byte for each of its rows, or it could claim any number of them.
        padding = np.zeros(math.prod(filter(None, array.shape)) * (not array.size), "u1")
        self.arrays.append(np.ascontiguousarray(array, dtype) if array.size else padding)
        self.size += self.arrays[-1].nbytes
        return {"$": "array", "dtype": dtype.str, "shape": list(array.shape), "start": start}


def _are_plain(items: list[Any]) -> bool:
    kinds = set(map(type, items))
    floats = (item for item in items if type(item) is float) if float in kinds else ()
    return kinds <= {*_PLAIN, float} and all(map(math.isfinite, floats))


def _described(value: Any) -> tuple[str, dict[str, Any]]:
    kind = type(value)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind], {"items": list(value)}
    if kind in _EMPTIED:
        return "emptied", {"value": _EMPTIED[kind](value)}
    if kind in _MAPPINGS:
        return _MAPPINGS[kind], {"keys": list(value), "values": list(value.values())}
    if kind is decimal.Decimal and not _is_modest(value):
        raise Foreign(value)
    if kind in _TEXTS or kind is float:
        return _TEXTS.get(kind, "float"), {"text": str(value)}
    if kind in (bytes, bytearray):
        return kind.__name__, {"text": value.hex()}
    if kind is complex:
        return "complex", {"real": value.real, "imag": value.imag}
    if kind is fractions.Fraction:
        return "fraction", {"text": str(value)}
    if kind is datetime.datetime:
        return "datetime", {"text": value.isoformat(), "zone": frames.zone_name(value.tzinfo)}
    if kind is datetime.timedelta:
        return "timedelta", {"microseconds": value // datetime.timedelta(microseconds=1)}
    if isinstance(value, np.generic):
        return "scalar", {"array": np.array(value)}
    if kind is np.ndarray and value.dtype.names:
        columns = [value[name] for name in value.dtype.names]
        return "structured", {
            "names": list(value.dtype.names),
            "columns": columns,
            "ndim": value.ndim,
        }
    if kind is np.ndarray and value.ndim == 1:
        return "objects", {"items": value.tolist()}
    if kind is np.ndarray and value.size:
        return "objects", {"items": value.ravel().tolist(), "shape": list(value.shape)}
    if is_sparse(value) or is_graph(value) or kind is Graph:
        return networks.described(value)
    if kind.__module__.partition(".")[0] in ("pandas", "polars"):
        return frames.described(value)
    if kind.__module__.partition(".")[0] == "pyarrow":
        return arrow.described(value)
    return parameters.described(value)


class Reader:
    """The `object_hook` of `json.loads`. No byte of the arrays is handed out twice."""

    def __init__(self, arrays: bytes, given: dict[str, Any]) -> None:
        self._bytes, self._left = arrays, len(arrays)
        self._makers = _MAKERS.copy()
        self._makers.update(array=self._array, asked=lambda name: given[name])

    def __call__(self, fields: dict[str, Any]) -> Any:
        return self._makers[fields.pop("$")](**fields) if "$" in fields else fields

    def _array(self, dtype: str, shape: list[int], start: int) -> Array:
        expect(_DTYPE.fullmatch(dtype) and len(shape) <= 32, "an array's type")
        expect(all(type(size) is int and size >= 0 for size in (start, *shape)), "an array's shape")
        count, stored = math.prod(shape), np.dtype(dtype)
        self._left -= count * stored.itemsize or math.prod(filter(None, shape))
        expect(self._left >= 0, "an array's size")
        array = np.frombuffer(self._bytes, "u1" if stored.kind == "b" else stored, count, start)
        return array.astype(stored.newbyteorder("=")).reshape(shape)


def _mapping(kind: Callable[[dict[Any, Any]], Any]) -> Callable[..., Any]:
    return lambda keys, values: kind(dict(zip(hashable(keys), sequence(values), strict=True)))


def _set(kind: Callable[[Iterable[Any]], Any]) -> Callable[..., Any]:
    return lambda items: kind(hashable(items))


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(zoneinfo.ZoneInfo(zone))


def _decimal(text: str) -> decimal.Decimal:
    expect(_is_modest(number := decimal.Decimal(text)), "a decimal")
    return number


def _is_modest(number: decimal.Decimal) -> bool:
    return abs(number.adjusted()) <= _EXPONENT


def _emptied(value: Any) -> Any:
    (kind,) = (kind for kind, base in _EMPTIED.items() if type(value) is base)
    return kind(value)


def _objects(items: list[Any], shape: list[int] | None = None) -> Array:
    flat = boxed(sequence(items))
    expect(shape is None or len(flat), "an array's size")
    return flat if shape is None else flat.reshape(shape)


def _structured(names: list[str], columns: list[Array], ndim: int) -> Array:
    (shape,) = {column.shape[:ndim] for column in sequence(columns)}
    expect(all(type(column) is np.ndarray for column in columns), "a field")
    fields = list(zip(sequence(names), columns, strict=True))
    table = np.empty(shape, [(name, column.dtype, column.shape[ndim:]) for name, column in fields])
    for name, column in fields:
        table[name] = column
    return table


def _scalar(array: Array) -> Any:
    expect(type(array) is np.ndarray and array.ndim == 0, "a scalar")
    return array[()]


_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda items: tuple(sequence(items)),
    "set": _set(set),
    "frozenset": _set(frozenset),
    **{tag: _mapping(kind) for kind, tag in _MAPPINGS.items()},
    "float": lambda text: {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}[text],
    "decimal": _decimal,
    "date": lambda text: datetime.date.fromisoformat(text),
    "time": lambda text: datetime.time.fromisoformat(text),
    "bytes": lambda text: bytes.fromhex(text),
    "bytearray": lambda text: bytearray.fromhex(text),
    "uuid": lambda text: uuid.UUID(text),
    "structured": _structured,
    "emptied": _emptied,
    "complex": complex,
    "fraction": lambda text: fractions.Fraction(*map(int, text.split("/"))),
    "datetime": _datetime,
    "timedelta": lambda microseconds: datetime.timedelta(microseconds=microseconds),
    "scalar": _scalar,
    "objects": _objects,
    **networks.MAKERS,
    **frames.MAKERS,
    **arrow.MAKERS,
    **parameters.MAKERS,
}
