"""How a saved file holds the frames and series of Polars.

A column is stored as the name of its type, and its cells in a *plain* type: numbers, strings, lists
and dicts, with times as whole numbers. Polars' own file readers never see the file's bytes.

`encode` gives a value's tag and fields, or raises `Foreign` if the format cannot hold it. On
loading, the entry of `DECODERS` for that tag gets those fields. A file may come from anyone, so a
decoder checks them: `expect`, `sequence` and `array` raise for a wrong value.
"""

import datetime
import re
from collections.abc import Callable
from typing import Any

from gdbscan.results.fields import array, expect, sequence
from gdbscan.saving.checked import MAX_DEPTH, MAX_WIDTH, Description, Foreign

_NUMPY_TYPES = re.compile(r"(U?Int|Float)(8|16|32|64)")
_PLAIN_CELLS = {type(None), bool, int, float, str, bytes, datetime.date, datetime.time}
_SIMPLE_TYPES = re.compile(r"String|Binary|Boolean|Null|Categorical|Date|Time|(U?Int|Float)\d+")


def encode(value: Any) -> Description:
    """A frame or series of Polars."""
    kind = type(value).__name__
    if kind == "Series":
        return "polars_series", _column_fields(value)
    if kind == "DataFrame":
        return "polars_frame", {"columns": value.get_columns()}
    raise Foreign(value)


def _column_fields(series: Any) -> dict[str, Any]:
    """The fields of a series. Numbers with no null are an array, whose `dtype` is then None."""
    import polars

    dtype = series.dtype
    if dtype == polars.Object:
        return {"name": series.name, "values": series.to_list(), "dtype": ["Object"]}
    if _has_only_numbers(series):
        return {"name": series.name, "values": series.to_numpy(), "dtype": None}
    name = _type_name(dtype)
    try:
        _, plain_type = _named_types(*name)
        plain = _as_plain(series, plain_type)
        _as_typed(plain, dtype)  # This raises now if the column could not be loaded again.
    except (ValueError, polars.exceptions.PolarsError) as error:
        raise Foreign(dtype) from error
    return {"name": series.name, "values": plain.to_list(), "dtype": name}


def _has_only_numbers(series: Any) -> bool:
    """Whether each cell is a number, or a vector of a fixed size, with no null anywhere."""
    is_vector = type(series.dtype).__name__ == "Array"
    numbers = series.explode(empty_as_null=True) if is_vector else series
    return bool(_NUMPY_TYPES.fullmatch(str(numbers.dtype))) and not numbers.null_count()


def _type_name(dtype: Any) -> list[Any]:
    """A type as a list of its class's name and its arguments."""
    kind = type(dtype).__name__
    if kind == "List":
        return [kind, _type_name(dtype.inner)]
    if kind == "Array":
        return [kind, _type_name(dtype.inner), dtype.size]
    if kind == "Struct":
        return [kind, *([field.name, _type_name(field.dtype)] for field in dtype.fields)]
    if kind == "Map":
        return [kind, _type_name(dtype.key), _type_name(dtype.value)]
    if kind == "Extension":
        return [kind, dtype.ext_name(), _type_name(dtype.ext_storage()), dtype.ext_metadata()]
    if kind == "Enum":
        return [kind, dtype.categories.to_list()]
    if kind == "Decimal":
        return [kind, dtype.precision, dtype.scale]
    if kind == "Datetime":
        return [kind, dtype.time_unit, dtype.time_zone]
    if kind == "Duration":
        return [kind, dtype.time_unit]
    if _SIMPLE_TYPES.fullmatch(kind):
        return [kind]
    raise Foreign(dtype)


def _named_types(kind: str, *options: Any, depth: int = 0, width: int = 1) -> tuple[Any, Any]:
    """The type that `_type_name` gave this name, and the plain type that its cells are saved in.

    For example, ("Datetime", "us", None) gives that Datetime type and Int64. `depth` counts the
    types around this one, and `width` how many of its values one cell has.
    """
    import polars

    if kind == "Array":
        width *= options[1]
    elif kind == "Struct":
        width *= len(options)
    expect(depth <= MAX_DEPTH and 0 <= width <= MAX_WIDTH, "a column's type")

    def inner(name: Any) -> tuple[Any, Any]:
        return _named_types(*name, depth=depth + 1, width=width)

    if kind in ("List", "Array"):
        own, plain = inner(options[0])
        return getattr(polars, kind)(own, *options[1:]), polars.List(plain)
    if kind == "Struct":
        fields = {name: inner(field) for name, field in options}
        own = polars.Struct({name: own for name, (own, _) in fields.items()})
        return own, polars.Struct({name: plain for name, (_, plain) in fields.items()})
    if kind == "Map":
        (key, plain_key), (value, plain_value) = map(inner, options)
        entry = polars.Struct({"key": plain_key, "value": plain_value})
        return polars.Map(key, value), polars.List(entry)
    if kind == "Extension":
        name, storage, metadata = options
        own, plain = inner(storage)
        return polars.Extension(name, own, metadata), plain
    is_simple = _SIMPLE_TYPES.fullmatch(kind) and not options
    expect(is_simple or kind in ("Enum", "Decimal", "Datetime", "Duration"), "a column's type")
    own = getattr(polars, kind)(*options)
    if kind in ("Enum", "Categorical", "Decimal"):
        return own, polars.String
    return own, polars.Int64 if own.is_temporal() else own


def _as_plain(series: Any, plain: Any) -> Any:
    is_extension = type(series.dtype).__name__ == "Extension"
    return (series.ext.storage() if is_extension else series).cast(plain)


def _as_typed(plain: Any, dtype: Any) -> Any:
    if type(dtype).__name__ == "Extension":
        return plain.cast(dtype.ext_storage()).ext.to(dtype)
    return plain.cast(dtype)


def _series(name: str, values: Any, dtype: Any) -> Any:
    import polars

    try:
        if dtype is None:
            any_shape = [None] * values.ndim
            return polars.Series(name, array(values, "iuf", *any_shape))
        if dtype == ["Object"]:
            return polars.Series(name, sequence(values), polars.Object)
        own, plain = _named_types(*sequence(dtype))
        cell_types = _cell_types(sequence(values))
        # Files of release 0.2.0 hold the dates and times within lists as objects, not as numbers.
        has_times = not cell_types.isdisjoint({datetime.date, datetime.time})
        return _as_typed(polars.Series(name, values, own if has_times else plain), own)
    except polars.exceptions.PanicException as error:
        raise ValueError("a column is wrong") from error


def _cell_types(values: list[Any]) -> set[type]:
    """The types of the cells within these lists and dicts, which must be simple ones."""
    found: set[type] = set()
    for _ in range(2 * MAX_DEPTH + 1):  # A map is a list of dicts, and so two levels.
        found.update(map(type, values))
        in_lists = [cell for value in values if type(value) is list for cell in value]
        in_dicts = [cell for value in values if type(value) is dict for cell in value.values()]
        values = in_lists + in_dicts
    expect(not values and found <= {*_PLAIN_CELLS, list, dict}, "a cell")
    return found


def _frame(columns: Any) -> Any:
    import polars

    expect(all(type(column) is polars.Series for column in sequence(columns)), "a column")
    expect(len(set(map(len, columns))) <= 1, "a column's length")
    return polars.DataFrame(columns)


DECODERS: dict[str, Callable[..., Any]] = {
    "polars_series": _series,
    "polars_frame": _frame,
}
