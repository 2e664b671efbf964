"""pandas and Polars, column by column. Their own file readers never see a stranger's bytes."""

import datetime
import re
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.saving.checked import Foreign, array, expect, hashable, sequence

_DEPTH = 8  # of lists in a Polars column, whose native code recurses through them
_CELLS = {type(None), bool, int, float, str, bytes, datetime.date, datetime.time}
_PANDAS = re.compile(r"object|str|string|boolean|(U?Int|Float)\d\d?")
_POLARS = re.compile(r"String|Binary|Boolean|Null|Categorical|Date|Time|(U?Int|Float)\d+")


def described(value: Any) -> tuple[str, dict[str, Any]]:
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if library == "polars" and kind == "Series":
        return "polars_series", _polars_fields(value)
    if library == "polars" and kind == "DataFrame":
        return "polars_frame", {"columns": value.get_columns()}
    if library == "pandas" and kind == "Series":
        fields = {"name": value.name, "column": _column(value), "index": value.index}
        return "pandas_series", fields
    if library == "pandas" and kind == "DataFrame" and value.shape[1]:
        columns = [_column(column) for _, column in value.items()]
        return "pandas_frame", {"names": value.columns, "columns": columns, "index": value.index}
    if library == "pandas" and kind.endswith("Index"):
        levels = [_column(value.get_level_values(level)) for level in range(value.nlevels)]
        return "pandas_index", {"names": list(value.names), "levels": levels}
    if library == "pandas" and kind in ("NAType", "NaTType"):
        return "pandas_missing", {"time": kind == "NaTType"}
    if library == "pandas" and kind in ("Timestamp", "Timedelta"):
        import pandas

        return "pandas_time", {"column": _column(pandas.Series([value]))}
    raise Foreign(value)


def _column(column: Any) -> dict[str, Any]:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"values": column.to_numpy()}
    if _PANDAS.fullmatch(str(dtype)):
        return {"values": column.tolist(), "dtype": str(dtype)}
    if str(dtype) == "category":
        codes = np.array(column.array.codes)
        return {"values": codes, "categories": dtype.categories, "ordered": bool(dtype.ordered)}
    if zone := getattr(dtype, "tz", None):
        zone = getattr(zone, "key", None) or zone.utcoffset(None)
        if zone is not None:
            return {"values": np.array(column.array.tz_convert(None)), "zone": zone}
    raise Foreign(dtype)


def _pandas_index(names: Any, levels: Any) -> Any:
    import pandas

    columns = [_pandas_column(**level) for level in sequence(levels)]
    if len(columns) != 1:
        for column in columns:
            hashable(column.tolist() if column.dtype == object else [])
        return pandas.MultiIndex.from_arrays(columns, names=sequence(names))
    return pandas.Index(columns[0], columns[0].dtype, name=names[0], tupleize_cols=False)


def _pandas_column(
    values: Any, dtype: Any = None, categories: Any = None, ordered: Any = None, zone: Any = None
) -> Any:
    import pandas

    if dtype is not None:
        expect(_PANDAS.fullmatch(dtype), "a column's type")
        return pandas.Series(np.fromiter(sequence(values), object, len(values)), dtype=dtype)
    column = pandas.Series(array(values, "biufcMm", None))
    if categories is not None:
        hashable(categories.tolist())
        return pandas.Series(pandas.Categorical.from_codes(values, categories, ordered))
    if zone is None:
        return column
    zone = zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else datetime.timezone(zone)
    return column.dt.tz_localize("UTC").dt.tz_convert(zone)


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


def _polars_fields(series: Any) -> dict[str, Any]:
    dtype = series.dtype
    inner = dtype.inner if type(dtype).__name__ == "Array" else dtype
    cells = series if inner is dtype else series.explode()
    if re.fullmatch(r"(U?Int|Float)(8|16|32|64)", str(inner)) and not cells.null_count():
        return {"name": series.name, "values": series.to_numpy(), "dtype": None}
    values = (series.to_physical() if dtype.is_temporal() else series).to_list()
    return {"name": series.name, "values": values, "dtype": _polars_name(dtype)}


def _polars_name(dtype: Any, depth: int = 0) -> list[Any]:
    kind = type(dtype).__name__
    if kind == "List" and depth < _DEPTH:
        return [kind, _polars_name(dtype.inner, depth + 1)]
    if kind == "Enum":
        return [kind, dtype.categories.to_list()]
    if kind in ("Datetime", "Duration") and not depth:
        return [kind, dtype.time_unit, *([dtype.time_zone] if kind == "Datetime" else [])]
    if _POLARS.fullmatch(kind):
        return [kind]
    raise Foreign(dtype)


def _polars_type(kind: str, *options: Any, depth: int = 0) -> Any:
    import polars

    if kind == "List" and depth < _DEPTH:
        return polars.List(_polars_type(*options[0], depth=depth + 1))
    plain = _POLARS.fullmatch(kind) and not options
    expect(plain or kind in ("Enum", "Datetime", "Duration"), "a column's type")
    return getattr(polars, kind)(*options)


def _polars_series(name: str, values: Any, dtype: Any) -> Any:
    import polars

    try:
        if dtype is None:
            return polars.Series(name, array(values, "iuf", *[None] * values.ndim))
        kind = _polars_type(*sequence(dtype))
        expect(_are_cells(sequence(values), _DEPTH), "a cell")
        if kind.is_temporal():
            return polars.Series(name, sequence(values), polars.Int64).cast(kind)
        return polars.Series(name, sequence(values), kind)
    except polars.exceptions.PanicException as error:
        raise ValueError("a column is wrong") from error


def _are_cells(values: list[Any], depth: int) -> bool:
    inner = [cell for value in values if type(value) is list for cell in value]
    plain = set(map(type, values)) <= {*_CELLS, list}
    return plain and (not inner or (depth > 0 and _are_cells(inner, depth - 1)))


def _polars_frame(columns: Any) -> Any:
    import polars

    expect(all(type(column) is polars.Series for column in sequence(columns)), "a column")
    expect(len(set(map(len, columns))) <= 1, "a column's length")
    return polars.DataFrame(columns)


MAKERS: dict[str, Callable[..., Any]] = {
    "pandas_series": _pandas_series,
    "pandas_frame": _pandas_frame,
    "pandas_index": _pandas_index,
    "pandas_missing": _pandas_missing,
    "pandas_time": lambda column: _pandas_column(**column).iloc[0],
    "polars_series": _polars_series,
    "polars_frame": _polars_frame,
}
