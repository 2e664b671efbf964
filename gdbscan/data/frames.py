"""Every operation that the package needs on the frames and series of pandas, Polars and Arrow.

A frame stays an object of its own library. The functions here `wrap` it in narwhals, which gives
the three libraries one interface, and go to the library itself only where narwhals falls short.
A *container* is a frame or a series. None of these libraries is imported unless the input needs it.
"""

import collections
import copy
import itertools
import sys
from numbers import Real
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows, boxed, common_type
from gdbscan.checks import is_missing

# A value from one of these libraries is no frame or series, so narwhals need not be imported.
_NOT_TABULAR = {"builtins", "collections", "numpy", "scipy", "networkx", "igraph", "gdbscan"}
_LARGEST_EXACT_INTEGER = 2**53  # A float holds every integer up to this one.


class Record(dict[Any, Any]):
    """A row of a data frame: `record["name"]` or `record.name`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"No column {name!r} among {list(self)}.") from None


def is_frame(value: Any) -> bool:
    return _may_be_tabular(value) and _narwhals().dependencies.is_into_dataframe(value)


def is_series(value: Any) -> bool:
    return _may_be_tabular(value) and _narwhals().dependencies.is_into_series(value)


def readable(source: Any) -> Any:
    """Convert a lazy frame, a batch, an index or a library's own array to a frame or series."""
    if not _may_be_tabular(source):
        return source
    if _is_a(source, "pyarrow", "Array"):
        return sys.modules["pyarrow"].chunked_array([source])
    if _is_a(source, "pyarrow", "RecordBatch"):
        return sys.modules["pyarrow"].Table.from_batches([source])
    if _is_a(source, "pyarrow", "RecordBatchReader"):
        return source.read_all()
    if _is_a(source, "pandas", "MultiIndex"):
        return source.to_list()
    if _is_a(source, "pandas", "Index") or _is_a(source, "pandas.api.extensions", "ExtensionArray"):
        return sys.modules["pandas"].Series(source)
    if _is_a(source, "polars", "LazyFrame"):
        return source.collect()
    if _is_a(source, "narwhals", "DataFrame", "LazyFrame", "Series"):
        return readable(source.to_native())
    if hasattr(type(source), "columns") and not is_frame(source):
        raise TypeError(
            f"This {type(source).__name__} is lazy or of an unknown library. Compute it, and pass "
            "a pandas, Polars or Arrow table."
        )
    return source


def copied(container: Any) -> Any:
    """A frame or series that later changes to this one do not reach."""
    if _is_pandas(container):
        return copy.copy(container)
    # Polars and Arrow data never change, but may share memory with a NumPy array that does.
    arrow: Any = sys.modules.get("pyarrow")
    if _is_a(container, "pyarrow", "Table"):
        return arrow.Table.from_arrays(
            list(map(copied, container.columns)), schema=container.schema
        )
    if _is_a(container, "pyarrow", "ChunkedArray"):
        return arrow.chunked_array(
            [arrow.concat_arrays([c]) for c in container.chunks], container.type
        )
    return take(container, np.arange(len(container))) if len(container) else container


def column_names(frame: Any) -> list[Any]:
    return list(frame.columns if _is_pandas(frame) else wrap(frame).columns)


def split(frame: Any) -> list[Any]:
    """A series for each column."""
    if _is_pandas(frame):  # narwhals refuses repeated names, which do no harm to vectors.
        return [series for _, series in frame.items()]
    return [series.to_native() for series in wrap(frame).iter_columns()]


def pick(frame: Any, names: list[Any]) -> Any:
    """The series of one name, or the frame of several."""
    picked = select(frame, names)
    return split(picked)[0] if len(names) == picked.shape[1] == 1 else picked


def select(frame: Any, names: list[Any]) -> Any:
    """The frame of these columns."""
    known = column_names(frame)
    for name in names:
        if name not in known:
            raise ValueError(f"No column {name!r}. There are {known}.")
    if _is_pandas(frame):  # pandas' column names need not be strings.
        return frame[names]
    return wrap(frame).select(names).to_native()


def with_columns(container: Any, added: dict[str, Any]) -> Any:
    """A frame with these columns appended. A name that is taken gets a trailing underscore.

    A series first becomes a frame with the one column "object".
    """
    frame = (
        wrap(container).alias("object").to_frame().to_native()
        if is_series(container)
        else container
    )
    taken, columns = column_names(frame), {}
    for name, values in added.items():
        while name in taken:
            name += "_"
        columns[name] = values
    if _is_pandas(frame):
        return frame.assign(**columns)
    nw, table = _narwhals(), wrap(frame)
    extra = nw.from_dict(columns, backend=table.implementation)
    return nw.concat([table, extra], how="horizontal").to_native()


def built(kind: type, columns: dict[Any, list[Any]], categorical: tuple[Any, ...]) -> Any:
    """A frame of the class `kind`, in which the columns named in `categorical` are categorical."""
    library = kind.__module__.partition(".")[0]
    if library == "polars":  # Its categories are strings, which are read as categories anyway.
        return kind(columns, strict=False)  # A column may mix integers and floats.
    if library == "pyarrow":
        arrays = {name: sys.modules[library].array(cells) for name, cells in columns.items()}
        encoded = {name: arrays[name].dictionary_encode() for name in categorical}
        return sys.modules[library].table(arrays | encoded)
    return kind(columns).astype(dict.fromkeys(categorical, "category"))


def extension_types(container: Any) -> dict[Any, Any]:
    """By name, an empty copy of each pandas column whose type another library has defined.

    Such a column may know more than its cells do, as GeoPandas' geometries know their coordinate
    system. The name of a series is None here.
    """
    if not _is_pandas(container):
        return {}
    is_one_column = container.ndim == 1
    dtypes = [(None, container.dtype)] if is_one_column else container.dtypes.items()
    return {
        name: (container if is_one_column else container[name]).iloc[:0].copy()
        for name, dtype in dtypes
        if type(dtype).__module__.partition(".")[0] not in ("numpy", "pandas")
    }


def common_extension_type(first: Any, second: Any) -> Any:
    """An empty series whose type holds the cells of both of these empty series.

    The library that defines their types raises if it has no such type.
    """
    return sys.modules["pandas"].concat([first, second])


def with_extension_type(cells: list[Any], empty: Any) -> Any:
    """These cells as a series with the class and the type of the series `empty`."""
    # Taking the position -1 gives a missing cell, so this makes a blank array of the right type.
    array = empty.array.take(np.full(len(cells), -1), allow_fill=True)
    array[:] = boxed(cells)
    return type(empty)(array)


def take(container: Any, rows: Rows) -> Any:
    """These rows of a frame or series."""
    if _is_a(container, "pyarrow", "Table"):  # Arrow's own `take` does not know every type.
        return sys.modules["pyarrow"].concat_tables([container.slice(row, 1) for row in rows])
    return container.iloc[rows] if _is_pandas(container) else wrap(container)[rows].to_native()


def index_of(container: Any) -> Any:
    """The labels of the rows, which only pandas has, or None."""
    return container.index if _is_pandas(container) else None


def records(frame: Any) -> list[Record]:
    names = column_names(frame)
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Rename or drop all but one.")
    rows = zip(*(wrap(series).to_list() for series in split(frame)), strict=True)
    return [Record(cells) for cells in map(zip, itertools.repeat(names), rows)]


def is_categorical(series: Any) -> bool:
    """Whether its values are codes. Categories that are ordered numbers are measured as numbers."""
    if not isinstance(wrap(series).dtype, _narwhals().Categorical | _narwhals().Enum):
        return False
    if not _narwhals().is_ordered_categorical(wrap(series)):
        return True
    cells = (cell for cell in wrap(series).to_list() if not is_missing(cell))
    return not isinstance(next(cells, None), Real)


def holds_times(series: Any) -> bool:
    nw = _narwhals()
    return isinstance(wrap(series).dtype, nw.Date | nw.Datetime | nw.Duration)


def has_nanoseconds(series: Any) -> bool:
    """Whether some of these times are finer than the microseconds that Python's `datetime` has."""
    if getattr(wrap(series).dtype, "time_unit", None) != "ns":
        return False
    cells = cells_in(series)
    return isinstance(cells, np.ndarray) and bool((cells.view(np.int64) % 1000).any())


def objects_in(series: Any) -> Array | list[Any]:
    """Numbers in an array, and anything else as the objects that its own library gives."""
    column = wrap(series)
    numbers = None if column.dtype.is_boolean() else _numbers(column)
    if numbers is None or (column.dtype.is_integer() and column.null_count()):
        return list(column.to_list())
    return np.array(numbers)


def cells_in(series: Any) -> Array | list[Any]:
    """An array of numbers or times (in UTC, if zoned), or a list with None for what is missing."""
    column, nw = wrap(series), _narwhals()
    array = _numbers(column)
    if isinstance(column.dtype, nw.Datetime | nw.Duration):
        array = column.to_numpy()
    elif isinstance(column.dtype, nw.Date) and not column.null_count():
        array = np.asarray(column.to_numpy(), "datetime64[D]")
    # NaN and NaT, which are unequal to themselves, are missing too.
    if array is not None and not column.null_count() and not (array != array).any():
        return array
    # Strings skip `is_missing`, which is slow beside a test of the type.
    cells = column.to_list()
    return [cell if type(cell) is str or not is_missing(cell) else None for cell in cells]


def has_string_type(series: Any) -> bool:
    """Whether the series has a type for strings alone, so that Arrow can read it in bulk."""
    holds_objects = _is_pandas(series) and series.dtype == object
    return not holds_objects and isinstance(wrap(series).dtype, _narwhals().String)


def distinct_strings(series: Any) -> tuple[list[str], Rows] | None:
    """A column's distinct strings, and each row's position among them. A missing one is "".

    It is None if the column is empty, or fails `has_string_type`.
    """
    column = wrap(series)
    if not has_string_type(series) or not len(column):
        return None
    strings = column.fill_null("").to_arrow()
    if _is_a(strings, "pyarrow", "ChunkedArray"):
        strings = strings.combine_chunks()
    encoded = strings.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.intp)


def matrix(frame: Any) -> Array | None:
    """The frame as one array of numbers, with NaN where missing, or None if it has other types."""
    if _is_pandas(frame) and len(types := set(frame.dtypes)) == 1:
        (dtype,) = types
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return frame.to_numpy()  # This makes no copy, which matters for a distance matrix.
    columns = []
    for series in split(frame):
        if (numbers := _numbers(wrap(series))) is None:
            return None
        columns.append(numbers)
    table = np.empty((frame.shape[0], len(columns)), common_type(columns))
    for position, numbers in enumerate(columns):
        table[:, position] = numbers
    return table


def wrap(container: Any) -> Any:
    """The narwhals frame or series."""
    return _narwhals().from_native(container, eager_only=True, allow_series=True)


def _numbers(column: Any) -> Array | None:
    """A narwhals series of numbers or truth values, with NaN for the missing. Otherwise None."""
    dtype, nw = column.dtype, _narwhals()
    if dtype.is_float():
        return column.to_numpy()
    if isinstance(dtype, nw.Unknown) and _is_pandas(column.to_native()):
        # narwhals does not know pandas' sparse columns.
        array = column.to_numpy()
        return array if array.dtype.kind in "biuf" else None
    if not (dtype.is_integer() or dtype.is_boolean()):
        return None
    if not column.null_count() and not isinstance(dtype, nw.Int128 | nw.UInt128):
        return column.to_numpy()
    cells = [np.nan if is_missing(cell) else cell for cell in column.to_list()]
    would_round = any(abs(cell) > _LARGEST_EXACT_INTEGER for cell in cells)
    return np.array(cells, object if would_round else np.float64)


def _may_be_tabular(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] not in _NOT_TABULAR


def _is_pandas(value: Any) -> bool:
    return _is_a(value, "pandas", "DataFrame", "Series")


def _is_a(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without importing the module. If that is not imported, it has no instances."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def _narwhals() -> Any:
    import narwhals

    return narwhals
