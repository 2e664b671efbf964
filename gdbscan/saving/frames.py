"""How a saved file holds the tables and columns of pandas, Polars and Arrow.

`values` calls the entry of `ENCODERS` for a value's library, which gives a tag and its fields, and
on loading the entry of `DECODERS` for that tag. A column is stored as the name of its type, and its
cells in a plain type: numbers, strings, lists and dicts, with times as whole numbers.

A file may come from anyone, so those libraries' own file readers never see its bytes. Nor are
Arrow's record batches used: they may be compressed, or claim any number of nulls, so a small file
could ask for any amount of memory. The decoders check what they are given: `expect`, `sequence` and
`array` raise for a wrong value, and `hashable` for values with very many equal hashes. An encoder
raises `Foreign` for a value that the format cannot hold.
"""

import datetime
import re
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import boxed
from gdbscan.results.fields import array, expect, sequence
from gdbscan.saving.checked import MAX_DEPTH, MAX_WIDTH, Description, Foreign, hashable

_POLARS_CELLS = {type(None), bool, int, float, str, bytes, datetime.date, datetime.time}
_SIMPLE_PANDAS_TYPES = re.compile(
    r"object|str|string(\[(python|pyarrow)\])?|boolean|(U?Int|Float)\d\d?"
)
_SIMPLE_POLARS_TYPES = re.compile(
    r"String|Binary|Boolean|Null|Categorical|Date|Time|(U?Int|Float)\d+"
)


# pandas.


def _encode_pandas(value: Any) -> Description:
    """A frame, series, index, missing value or time of pandas."""
    kind = type(value).__name__
    if kind == "Series":
        fields = {"name": value.name, "column": _pandas_fields(value), "index": value.index}
        return "pandas_series", fields
    if kind == "DataFrame" and value.shape[1]:
        columns = [_pandas_fields(column) for _, column in value.items()]
        return "pandas_frame", {"names": value.columns, "columns": columns, "index": value.index}
    if kind.endswith("Index"):
        levels = [_pandas_fields(value.get_level_values(level)) for level in range(value.nlevels)]
        fields = {"names": list(value.names), "levels": levels}
        return "pandas_index", fields | _frequency(value)
    if kind in ("NAType", "NaTType"):
        return "pandas_missing", {"time": kind == "NaTType"}
    if kind in ("Timestamp", "Timedelta", "Period", "Interval"):
        import pandas

        return "pandas_time", {"column": _pandas_fields(pandas.Series([value]))}
    raise Foreign(value)


def zone_name(zone: Any) -> str | None:
    """The IANA name of a time zone of zoneinfo, pytz or dateutil, if it has one."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def _frequency(index: Any) -> dict[str, str]:
    """The field `freq` of an index of regular times, if the frequency can be rebuilt from its name.

    One with a custom list of holidays cannot, and is left out.
    """
    is_regular = getattr(index, "freq", None) is not None and index.dtype.kind in "mM"
    return {"freq": index.freqstr} if is_regular and index.freq == index.freqstr else {}


def _pandas_fields(column: Any) -> dict[str, Any]:
    """The fields of a series or a level of an index. Which ones it has shows its type."""
    import pandas

    dtype = column.dtype
    cells = column.array
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"values": column.to_numpy()}
    if isinstance(dtype, pandas.ArrowDtype):
        return {"arrow": cells.__arrow_array__()}
    name = str(dtype)
    if _SIMPLE_PANDAS_TYPES.fullmatch(name):
        if name == "string" and dtype != pandas.StringDtype():
            name = f"string[{dtype.storage}]"
        return {"values": column.tolist(), "dtype": name}
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = np.array(cells.codes)
        return {"values": codes, "categories": dtype.categories, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pandas.DatetimeTZDtype):
        zone = zone_name(dtype.tz) or dtype.tz.utcoffset(None)
        if zone is not None:
            fields = {"values": np.array(cells.tz_convert(None)), "zone": zone}
            if hasattr(dtype.tz, "localize"):  # Only the zones of pytz have that method.
                fields["pytz"] = True
            return fields
    if isinstance(dtype, pandas.PeriodDtype):
        return {"values": cells.asi8, "period": cells.freqstr}
    if isinstance(dtype, pandas.IntervalDtype):
        return {"left": cells.left, "right": cells.right, "closed": cells.closed}
    if isinstance(dtype, pandas.SparseDtype):
        return {"dense": _pandas_fields(pandas.Series(cells.to_dense())), "fill": dtype.fill_value}
    raise Foreign(dtype)


def _pandas_index(names: Any, levels: Any, freq: str | None = None) -> Any:
    import pandas

    columns = [_pandas_column(**level) for level in sequence(levels)]
    if len(columns) != 1:
        for column in columns:
            hashable(column.tolist() if column.dtype == object else [])
        return pandas.MultiIndex.from_arrays(columns, names=sequence(names))
    index = pandas.Index(columns[0], columns[0].dtype, name=names[0], tupleize_cols=False)
    if freq is not None:
        index.freq = freq
    return index


def _pandas_column(values: Any = None, **fields: Any) -> Any:
    """The inverse of `_pandas_fields`, as a series."""
    import pandas

    if "arrow" in fields:
        return pandas.Series(pandas.arrays.ArrowExtensionArray(fields["arrow"]))
    if "closed" in fields:
        ends = fields["left"], fields["right"]
        return pandas.Series(pandas.arrays.IntervalArray.from_arrays(*ends, fields["closed"]))
    if "dense" in fields:
        dense = _pandas_column(**fields["dense"]).to_numpy()
        return pandas.Series(pandas.arrays.SparseArray(dense, fill_value=fields["fill"]))
    if "dtype" in fields:
        expect(_SIMPLE_PANDAS_TYPES.fullmatch(fields["dtype"]), "a column's type")
        return pandas.Series(boxed(sequence(values)), dtype=fields["dtype"])
    column = pandas.Series(array(values, "biufcMm", None))
    if "categories" in fields:
        hashable(fields["categories"].tolist())
        return pandas.Series(pandas.Categorical.from_codes(values, **fields))
    if "period" in fields:
        return pandas.Series(pandas.PeriodIndex.from_ordinals(values, freq=fields["period"]))
    if "zone" in fields:
        zone = fields["zone"]
        zone = zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else datetime.timezone(zone)
        if fields.get("pytz") and isinstance(zone, zoneinfo.ZoneInfo):
            zone = zone.key  # For a name, pandas 2 takes pytz again.
        return column.dt.tz_localize("UTC").dt.tz_convert(zone)
    expect(not fields, "a column")
    return column


def _pandas_series(name: Any, column: Any, index: Any) -> Any:
    series = _pandas_column(**column).set_axis(index)
    series.name = name
    return series


def _pandas_frame(names: Any, columns: Any, index: Any) -> Any:
    import pandas

    columns = [_pandas_column(**column) for column in sequence(columns)]
    expect({len(column) for column in columns} == {len(index)}, "a column's length")
    return pandas.concat(columns, axis=1).set_axis(names, axis=1).set_axis(index)


def _pandas_missing(time: bool) -> Any:
    import pandas

    return pandas.NaT if time else pandas.NA


# Polars.


def _encode_polars(value: Any) -> Description:
    """A frame or series of Polars."""
    kind = type(value).__name__
    if kind == "Series":
        return "polars_series", _polars_fields(value)
    if kind == "DataFrame":
        return "polars_frame", {"columns": value.get_columns()}
    raise Foreign(value)


def _polars_fields(series: Any) -> dict[str, Any]:
    """The fields of a series. Numbers with no null are an array, whose `dtype` is then None."""
    import polars

    dtype = series.dtype
    if dtype == polars.Object:
        return {"name": series.name, "values": series.to_list(), "dtype": ["Object"]}
    inner = dtype.inner if type(dtype).__name__ == "Array" else dtype
    cells = series if inner is dtype else series.explode(empty_as_null=True)
    if re.fullmatch(r"(U?Int|Float)(8|16|32|64)", str(inner)) and not cells.null_count():
        return {"name": series.name, "values": series.to_numpy(), "dtype": None}
    name = _polars_name(dtype)
    try:
        _, plain_type = _polars_types(*name)
        plain = _as_plain(series, plain_type)
        _as_typed(plain, dtype)  # This raises now if the column could not be loaded again.
    except (ValueError, polars.exceptions.PolarsError) as error:
        raise Foreign(dtype) from error
    return {"name": series.name, "values": plain.to_list(), "dtype": name}


def _polars_name(dtype: Any) -> list[Any]:
    """A type as a list of its class's name and its arguments."""
    kind = type(dtype).__name__
    if kind == "List":
        return [kind, _polars_name(dtype.inner)]
    if kind == "Array":
        return [kind, _polars_name(dtype.inner), dtype.size]
    if kind == "Struct":
        return [kind, *([field.name, _polars_name(field.dtype)] for field in dtype.fields)]
    if kind == "Map":
        return [kind, _polars_name(dtype.key), _polars_name(dtype.value)]
    if kind == "Extension":
        return [kind, dtype.ext_name(), _polars_name(dtype.ext_storage()), dtype.ext_metadata()]
    if kind == "Enum":
        return [kind, dtype.categories.to_list()]
    if kind == "Decimal":
        return [kind, dtype.precision, dtype.scale]
    if kind == "Datetime":
        return [kind, dtype.time_unit, dtype.time_zone]
    if kind == "Duration":
        return [kind, dtype.time_unit]
    if _SIMPLE_POLARS_TYPES.fullmatch(kind):
        return [kind]
    raise Foreign(dtype)


def _polars_types(kind: str, *options: Any, depth: int = 0, width: int = 1) -> tuple[Any, Any]:
    """The type that `_polars_name` gave this name, and the plain type that its cells are saved in.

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
        return _polars_types(*name, depth=depth + 1, width=width)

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
    is_simple = _SIMPLE_POLARS_TYPES.fullmatch(kind) and not options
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


def _polars_series(name: str, values: Any, dtype: Any) -> Any:
    import polars

    try:
        if dtype is None:
            return polars.Series(name, array(values, "iuf", *[None] * values.ndim))
        if dtype == ["Object"]:
            return polars.Series(name, sequence(values), polars.Object)
        own, plain = _polars_types(*sequence(dtype))
        cell_types = _polars_cells(sequence(values))
        # Files of release 0.2.0 hold the dates and times within lists as objects, not as numbers.
        has_times = not cell_types.isdisjoint({datetime.date, datetime.time})
        return _as_typed(polars.Series(name, values, own if has_times else plain), own)
    except polars.exceptions.PanicException as error:
        raise ValueError("a column is wrong") from error


def _polars_cells(values: list[Any]) -> set[type]:
    """The types of the cells within these lists and dicts, which must be simple ones."""
    found: set[type] = set()
    for _ in range(2 * MAX_DEPTH + 1):  # A map is a list of dicts, and so two levels.
        found.update(map(type, values))
        in_lists = [cell for value in values if type(value) is list for cell in value]
        in_dicts = [cell for value in values if type(value) is dict for cell in value.values()]
        values = in_lists + in_dicts
    expect(not values and found <= {*_POLARS_CELLS, list, dict}, "a cell")
    return found


def _polars_frame(columns: Any) -> Any:
    import polars

    expect(all(type(column) is polars.Series for column in sequence(columns)), "a column")
    expect(len(set(map(len, columns))) <= 1, "a column's length")
    return polars.DataFrame(columns)


# Arrow.


def _encode_arrow(value: Any) -> Description:
    """An Arrow table, array or scalar."""
    import pyarrow as pa

    try:
        if isinstance(value, pa.Table):
            columns = [_arrow_cells(column) for column in value.columns]
            return "arrow_table", {"schema": bytes(value.schema.serialize()), "columns": columns}
        if isinstance(value, pa.Array | pa.ChunkedArray):
            schema = bytes(pa.schema([("", value.type)]).serialize())
            return "arrow_array", {"schema": schema, "column": _arrow_cells(value)}
        if isinstance(value, pa.Scalar):
            return "arrow_scalar", {"column": pa.repeat(value, 1)}
    except pa.ArrowException as error:
        raise Foreign(getattr(value, "type", value)) from error
    raise Foreign(value)


def _arrow_cells(column: Any) -> Any:
    """A column as an array of numbers, a list of plain cells, or indices and a dictionary."""
    import pyarrow as pa

    kind = column.type
    is_vector = pa.types.is_fixed_size_list(kind) and kind.list_size and not column.null_count
    is_encoded = pa.types.is_dictionary(kind)
    is_extension = isinstance(kind, pa.BaseExtensionType)
    # Only these three kinds are joined into one array. The strings of others may not fit one.
    if isinstance(column, pa.ChunkedArray) and (is_vector or is_encoded or is_extension):
        column = column.combine_chunks()
    if is_encoded:
        return {
            "indices": _arrow_cells(column.indices),
            "dictionary": _arrow_cells(column.dictionary),
        }
    if is_extension:
        return _arrow_cells(column.storage)
    if is_vector:
        flat = column.flatten()
        if _are_numbers(flat):
            return flat.to_numpy().reshape(len(column), kind.list_size)
    plain = column.cast(_arrow_plain_type(kind))
    plain.cast(kind)  # This raises now if the column could not be loaded again.
    return plain.to_numpy() if _are_numbers(plain) else plain.to_pylist()


def _are_numbers(column: Any) -> bool:
    from pyarrow import types

    is_numeric = types.is_integer(column.type) or types.is_floating(column.type)
    return is_numeric and not column.null_count


def _arrow_plain_type(kind: Any, depth: int = 0, width: int = 1) -> Any:
    """The plain type that the cells of this type are saved in, such as int64 for a timestamp.

    `depth` counts the types around this one, and `width` how many of its values one cell has.
    """
    import pyarrow as pa

    types = pa.types
    if types.is_fixed_size_list(kind):
        width *= kind.list_size
    elif types.is_fixed_size_binary(kind):
        width *= kind.byte_width
    elif types.is_struct(kind):
        width *= kind.num_fields
    if depth > MAX_DEPTH or width > MAX_WIDTH:
        raise Foreign(kind)

    def plain(field: Any) -> Any:
        return field.with_type(_arrow_plain_type(field.type, depth + 1, width))

    if types.is_dictionary(kind):
        return _arrow_plain_type(kind.value_type, depth + 1, width)
    if isinstance(kind, pa.BaseExtensionType):
        return _arrow_plain_type(kind.storage_type, depth + 1, width)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if types.is_struct(kind):
        return pa.struct(map(plain, kind))
    if types.is_map(kind):
        return pa.map_(plain(kind.key_field), plain(kind.item_field))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.large_list(plain(kind.value_field))
    return kind


def _arrow_column(cells: Any, kind: Any) -> Any:
    """The inverse of `_arrow_cells`."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        indices = _arrow_column(cells["indices"], kind.index_type)
        dictionary = _arrow_column(cells["dictionary"], kind.value_type)
        return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=kind.ordered)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_arrow_column(cells, kind.storage_type))
    if type(cells) is list:
        return pa.array(cells, _arrow_plain_type(kind)).cast(kind)
    if pa.types.is_fixed_size_list(kind):
        expect(kind.list_size > 0, "a column's type")
        flat = array(cells, "iuf", None, kind.list_size).reshape(-1)
        return pa.FixedSizeListArray.from_arrays(pa.array(flat, kind.value_type), type=kind)
    return pa.array(array(cells, "iuf", None), _arrow_plain_type(kind)).cast(kind)


def _arrow_table(schema: bytes, columns: Any) -> Any:
    import pyarrow as pa

    fields = pa.ipc.read_schema(pa.py_buffer(schema))
    pairs = zip(sequence(columns), fields.types, strict=True)
    table = pa.Table.from_arrays([_arrow_column(*pair) for pair in pairs], schema=fields)
    table.validate(full=True)
    return table


ENCODERS = {"pandas": _encode_pandas, "polars": _encode_polars, "pyarrow": _encode_arrow}
"""By the package that defines a value's class."""

DECODERS: dict[str, Callable[..., Any]] = {
    "pandas_series": _pandas_series,
    "pandas_frame": _pandas_frame,
    "pandas_index": _pandas_index,
    "pandas_missing": _pandas_missing,
    "pandas_time": lambda column: _pandas_column(**column).iloc[0],
    "polars_series": _polars_series,
    "polars_frame": _polars_frame,
    "arrow_table": _arrow_table,
    "arrow_array": lambda schema, column: _arrow_table(schema, [column]).column(0),
    "arrow_scalar": lambda column: column[0],
}
