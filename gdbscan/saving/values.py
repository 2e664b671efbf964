"""Any value as JSON and arrays, and back. `files` uses the `Encoder` and the `Decoder`.

A value that JSON lacks becomes an object whose member "$" is a tag, such as {"$": "set", "items":
[1]}. The other members are the arguments of that tag's decoder. A value that has no tag, such as
an object of the user's own class, raises `Foreign`.

To add a kind of value, give it a case in `_encode` and an entry in `_DECODERS`, and list it in
docs/format.md. Only exact types are written: a subclass may hold more than its base shows.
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
from itertools import chain, pairwise
from typing import Any

import numpy as np

from gdbscan.arrays import Array, boxed, offsets
from gdbscan.data import Record, is_graph, is_sparse
from gdbscan.data.graph import Graph
from gdbscan.emptied import EmptiedSet, EmptiedString, EmptiedTokens
from gdbscan.results.fields import expect, rows, sequence
from gdbscan.saving import arrow_values, graph_values, pandas_values, parameters, polars_values
from gdbscan.saving.checked import MOST_COLLISIONS, Description, Foreign, hashable

_PLAIN = {type(None), bool, int, str}
# NumPy's codes for little-endian numbers, times and strings, such as <f8, <M8[ns] and <U12.
_DTYPE = re.compile(r"[<|]([biufcMm]\d\d?(\[\w{1,8}\])?|[SU][1-9]\d{0,8})")
_LARGEST_EXPONENT = 1000  # A decimal may be turned into an integer of this many digits.
_MOST_AXES = 32
_COLLECTIONS: dict[type, str] = {tuple: "tuple", set: "set", frozenset: "frozenset"}
_MAPPINGS: dict[type, str] = {
    dict: "dict",
    Counter: "counter",
    Record: "record",
    OrderedDict: "ordered_dict",
}
# What a key leaves of a text that it has emptied, and the plain type of each.
_EMPTIED: dict[type, type] = {EmptiedString: str, EmptiedSet: frozenset, EmptiedTokens: tuple}
# These are written as their `str`. Only a float that is not finite gets here.
_TEXTS = {
    float: "float",
    fractions.Fraction: "fraction",
    decimal.Decimal: "decimal",
    datetime.date: "date",
    datetime.time: "time",
    uuid.UUID: "uuid",
}
_LIBRARY_ENCODERS = {
    "pandas": pandas_values.encode,
    "polars": polars_values.encode,
    "pyarrow": arrow_values.encode,
}


# Writing.


class Encoder:
    """Turns values into JSON, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._size = 0  # The bytes of `arrays`, which the file holds end to end.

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
        tag, fields = _encode(value)
        return {"$": tag, **{name: self(field) for name, field in fields.items()}}

    def attempt(self, value: Any) -> Any:
        """Encode a value. If it is `Foreign`, forget the arrays of its parts before raising."""
        count = len(self.arrays)
        size = self._size
        try:
            return self(value)
        except (Foreign, RecursionError) as error:  # The second is for a value that holds itself.
            del self.arrays[count:]
            self._size = size
            if isinstance(error, Foreign):
                raise
            raise Foreign(value) from None

    def _list(self, items: list[Any]) -> Any:
        """Encode a list. Plain values, and collections of them, need no call for each item."""
        if _are_plain(items):
            return items
        kind, *others = set(map(type, items))
        if others or kind not in (list, *_COLLECTIONS):
            return list(map(self, items))
        members = list(chain.from_iterable(items))
        if not _are_plain(members):
            return list(map(self, items))
        if kind is list:
            return items
        # An object of JSON for each collection would be several times as slow to write and read.
        sizes = self._array(np.fromiter(map(len, items), np.int64, len(items)))
        return {"$": "collections", "kind": _COLLECTIONS[kind], "items": members, "sizes": sizes}

    def _array(self, values: Array) -> dict[str, Any]:
        dtype = values.dtype.newbyteorder("<")
        if not _DTYPE.fullmatch(dtype.str):
            raise Foreign(values)
        if values.size:
            stored = np.ascontiguousarray(values, dtype)
        else:
            stored = np.zeros(_padding(values.shape), "u1")
        start = self._size
        self.arrays.append(stored)
        self._size += stored.nbytes
        return {"$": "array", "dtype": dtype.str, "shape": list(values.shape), "start": start}


def _padding(shape: Iterable[int]) -> int:
    """The bytes that an empty array takes in the file: the product of its lengths other than 0.

    If it took none, a small file could claim a shape such as (10**12, 0), and so that many rows.
    """
    return math.prod(length for length in shape if length)


def _are_plain(items: list[Any]) -> bool:
    """Whether JSON holds all of these as they are."""
    kinds = set(map(type, items))
    floats = (item for item in items if type(item) is float) if float in kinds else ()
    return kinds <= {*_PLAIN, float} and all(map(math.isfinite, floats))


def _encode(value: Any) -> Description:
    """The tag and fields of a value that is neither JSON nor a plain array, or else `Foreign`."""
    kind = type(value)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind], {"items": list(value)}
    if kind in _EMPTIED:
        return "emptied", {"value": _EMPTIED[kind](value)}
    if kind in _MAPPINGS:
        return _MAPPINGS[kind], {"keys": list(value), "values": list(value.values())}
    if kind is decimal.Decimal and not _has_small_exponent(value):
        raise Foreign(value)
    if kind in _TEXTS:
        return _TEXTS[kind], {"text": str(value)}
    if kind in (bytes, bytearray):
        return kind.__name__, {"text": value.hex()}
    if kind is complex:
        return "complex", {"real": value.real, "imag": value.imag}
    if kind is datetime.datetime:
        return "datetime", {
            "text": value.isoformat(),
            "zone": pandas_values.zone_name(value.tzinfo),
        }
    if kind is datetime.timedelta:
        return "timedelta", {"microseconds": value // datetime.timedelta(microseconds=1)}
    if isinstance(value, np.generic):
        return "scalar", {"array": np.array(value)}
    if kind is np.ndarray:
        return _encode_compound_array(value)
    if kind is Graph or is_graph(value) or is_sparse(value):
        return graph_values.encode(value)
    library = kind.__module__.partition(".")[0]  # Asking this imports no optional library.
    return _LIBRARY_ENCODERS.get(library, parameters.encode)(value)


def _encode_compound_array(value: Array) -> Description:
    """A structured array, or one of objects."""
    if value.dtype.names:
        names = list(value.dtype.names)
        columns = [value[name] for name in names]
        return "structured", {"names": names, "columns": columns, "ndim": value.ndim}
    if value.ndim == 1:
        return "objects", {"items": value.tolist()}
    if not value.size:
        raise Foreign(value)
    return "objects", {"items": value.ravel().tolist(), "shape": list(value.shape)}


# Reading.


class Decoder:
    """The `object_hook` of `json.loads`. Its arrays take no more bytes in all than the file has.

    Where the file could not hold a value, such as the user's metric, it has the tag "asked" and the
    name of an argument of `load`. `given` has those arguments. A file may come from anyone, so each
    decoder checks its fields: `expect`, `sequence`, `mapping`, `array` and `rows` raise for a wrong
    value, and `hashable` for items with so many equal hashes that a set would take quadratic time.
    """

    def __init__(self, arrays: bytes, given: dict[str, Any]) -> None:
        self._bytes = arrays
        self._bytes_left = len(arrays)
        self._decoders = _DECODERS.copy()
        self._decoders.update(array=self._array, asked=lambda name: given[name])

    def __call__(self, fields: dict[str, Any]) -> Any:
        return self._decoders[fields.pop("$")](**fields) if "$" in fields else fields

    def _array(self, dtype: str, shape: list[int], start: int) -> Array:
        expect(_DTYPE.fullmatch(dtype) and len(shape) <= _MOST_AXES, "an array's type")
        expect(all(type(size) is int and size >= 0 for size in (start, *shape)), "an array's shape")
        count = math.prod(shape)
        stored = np.dtype(dtype)
        self._bytes_left -= count * stored.itemsize if count else _padding(shape)
        expect(self._bytes_left >= 0, "an array's size")
        # Booleans are read as bytes, since NumPy assumes that each is 0 or 1.
        flat = np.frombuffer(self._bytes, "u1" if stored.kind == "b" else stored, count, start)
        return flat.astype(stored.newbyteorder("=")).reshape(shape)


def _mapping(kind: Callable[[dict[Any, Any]], Any]) -> Callable[..., Any]:
    return lambda keys, values: kind(dict(zip(hashable(keys), sequence(values), strict=True)))


def _collections(kind: str, items: list[Any], sizes: Array) -> list[Any]:
    """A list of tuples or sets, from their items end to end and the size of each."""
    (make,) = (make for make, name in _COLLECTIONS.items() if name == kind)
    sizes = rows(sizes, None, len(sequence(items)) + 1)
    expect(sizes.sum() == len(items), "a collection's size")
    starts = offsets(sizes)
    if make is not tuple:
        for large in np.flatnonzero(sizes > MOST_COLLISIONS).tolist():
            hashable(items[starts[large] : starts[large + 1]])
    return [make(items[start:stop]) for start, stop in pairwise(starts.tolist())]


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(zoneinfo.ZoneInfo(zone))


def _decimal(text: str) -> decimal.Decimal:
    number = decimal.Decimal(text)
    expect(_has_small_exponent(number), "a decimal")
    return number


def _has_small_exponent(number: decimal.Decimal) -> bool:
    return abs(number.adjusted()) <= _LARGEST_EXPONENT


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


_DECODERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda items: tuple(sequence(items)),
    "collections": _collections,
    "set": lambda items: set(hashable(items)),
    "frozenset": lambda items: frozenset(hashable(items)),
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
    **graph_values.DECODERS,
    **pandas_values.DECODERS,
    **polars_values.DECODERS,
    **arrow_values.DECODERS,
    **parameters.DECODERS,
}
