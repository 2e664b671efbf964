"""How a saved file holds the frames, series, indexes and times of pandas.

`encode` gives a value's tag and fields, or raises `Foreign` if the format cannot hold it. On
loading, the entry of `DECODERS` for that tag gets those fields. A file may come from anyone, so a
decoder checks them: `expect`, `sequence` and `array` raise for a wrong value.
`hashable` raises for values with so many equal hashes that an index would take quadratic time.
"""

import datetime
import re
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import boxed
from gdbscan.results.fields import array, expect, sequence
from gdbscan.saving.checked import Description, Foreign, hashable

_SIMPLE_TYPES = re.compile(r"object|str|string(\[(python|pyarrow)\])?|boolean|(U?Int|Float)\d\d?")


def encode(value: Any) -> Description:
    """A frame, series, index, missing value or time of pandas."""
    kind = type(value).__name__
    if kind == "Series":
        fields = {"name": value.name, "column": _column_fields(value), "index": value.index}
        return "pandas_series", fields
    if kind == "DataFrame" and value.shape[1]:
        columns = [_column_fields(column) for _, column in value.items()]
        return "pandas_frame", {"names": value.columns, "columns": columns, "index": value.index}
    if kind.endswith("Index"):
        levels = [_column_fields(value.get_level_values(level)) for level in range(value.nlevels)]
        fields = {"names": list(value.names), "levels": levels}
        return "pandas_index", fields | _frequency(value)
    if kind in ("NAType", "NaTType"):
        return "pandas_missing", {"time": kind == "NaTType"}
    if kind in ("Timestamp", "Timedelta", "Period", "Interval"):
        import pandas

        return "pandas_time", {"column": _column_fields(pandas.Series([value]))}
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


def _column_fields(column: Any) -> dict[str, Any]:
    """The fields of a series or a level of an index. Which ones it has shows its type."""
    import pandas

    dtype = column.dtype
    cells = column.array
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"values": column.to_numpy()}
    if isinstance(dtype, pandas.ArrowDtype):
        return {"arrow": cells.__arrow_array__()}
    name = str(dtype)
    if _SIMPLE_TYPES.fullmatch(name):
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
        return {"dense": _column_fields(pandas.Series(cells.to_dense())), "fill": dtype.fill_value}
    raise Foreign(dtype)


def _index(names: Any, levels: Any, freq: str | None = None) -> Any:
    import pandas

    columns = [_column(**level) for level in sequence(levels)]
    if len(columns) != 1:
        for column in columns:
            if column.dtype == object:
                hashable(column.tolist())
        return pandas.MultiIndex.from_arrays(columns, names=sequence(names))
    index = pandas.Index(columns[0], columns[0].dtype, name=names[0], tupleize_cols=False)
    if freq is not None:
        index.freq = freq
    return index


def _column(values: Any = None, **fields: Any) -> Any:
    """The inverse of `_column_fields`, as a series."""
    import pandas

    if "arrow" in fields:
        return pandas.Series(pandas.arrays.ArrowExtensionArray(fields["arrow"]))
    if "closed" in fields:
        ends = fields["left"], fields["right"]
        return pandas.Series(pandas.arrays.IntervalArray.from_arrays(*ends, fields["closed"]))
    if "dense" in fields:
        dense = _column(**fields["dense"]).to_numpy()
        return pandas.Series(pandas.arrays.SparseArray(dense, fill_value=fields["fill"]))
    if "dtype" in fields:
        expect(_SIMPLE_TYPES.fullmatch(fields["dtype"]), "a column's type")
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


def _series(name: Any, column: Any, index: Any) -> Any:
    series = _column(**column).set_axis(index)
    series.name = name
    return series


def _frame(names: Any, columns: Any, index: Any) -> Any:
    import pandas

    columns = [_column(**column) for column in sequence(columns)]
    expect({len(column) for column in columns} == {len(index)}, "a column's length")
    return pandas.concat(columns, axis=1).set_axis(names, axis=1).set_axis(index)


def _missing(time: bool) -> Any:
    import pandas

    return pandas.NaT if time else pandas.NA


DECODERS: dict[str, Callable[..., Any]] = {
    "pandas_series": _series,
    "pandas_frame": _frame,
    "pandas_index": _index,
    "pandas_missing": _missing,
    "pandas_time": lambda column: _column(**column).iloc[0],
}
