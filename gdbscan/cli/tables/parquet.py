"""Read and write Parquet, for `formats`.

Arrow reads the file and writes its rows back, since Polars changes types and drops metadata. The
rest of the command sees a copy of the cells in the nearest types that Polars knows.
"""

import dataclasses
import uuid
from typing import Any

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables import values
from gdbscan.cli.tables.table import Table, unique
from gdbscan.cli.terminal import short
from gdbscan.protocols.command import Reading
from gdbscan.runtime.policy import Tunable

MAX_CELLS = Tunable(500_000_000)
"""The most cells that are read. A small file can hold billions of equal ones."""
_MARK = b"PAR1"
_MAX_DAYS = 90_000_000  # Counted from 1970, this is near the end of Polars' calendar.
_PER_DAY = {"day": 1, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
# A map from strings to these Arrow types can be written as a JSON object.
_JSON_VALUES = ("string", "large_string", "int", "uint", "float", "double", "bool")


def recognizes(content: bytes) -> bool:
    """Whether these bytes start and end as Parquet does."""
    return content.startswith(_MARK) and content.endswith(_MARK)


def read(content: bytes, reading: Reading) -> Table:
    """The cells in types that Polars knows, with the Arrow table kept for writing back."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_size(file.metadata.num_rows, len(file.schema_arrow))
        stored = file.read()
        stored.validate(full=True)  # Polars trusts what it is given.
        columns = list(map(_for_polars, stored.columns))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = short(str(error).partition("\n")[0], 120)
        raise ValueError(
            f"The input cannot be read as Parquet ({reason}). Fetch it again, or name its --format."
        ) from None
    header = stored.column_names
    names = header if len(set(header)) == len(header) else unique(header)
    table = Table.of(pl.DataFrame(dict(zip(names, columns, strict=True))), "parquet")
    metadata = {
        key.decode(errors="replace"): value.decode(errors="replace")
        for key, value in (stored.schema.metadata or {}).items()
    }
    return dataclasses.replace(table, header=header, original=stored, metadata=metadata)


def write(table: Table, added: pl.DataFrame, file: Any) -> None:
    """Write the rows with the added columns. Those from Parquet keep their types and metadata."""
    stored = table.original_in("parquet")
    if stored is None:
        pl.DataFrame([*table.cells, *added]).write_parquet(file)
        return
    import pyarrow.parquet as pq

    for column in added:
        stored = stored.append_column(column.name, column.to_arrow())
    pq.write_table(stored, file, compression="zstd")


def check_convertible(table: Table) -> None:
    """Refuse the columns that no other format could show."""
    faults = [(column.name, "endless dates") for column in table.cells if _has_far_dates(column)]
    stored = table.original_in("parquet")
    for field in [] if stored is None else stored.schema:
        # Arrow knows this type only once pandas is imported. Its numbers mean nothing alone.
        if "pandas.period" in f"{field.type} {field.metadata}":
            faults.append((field.name, "pandas' periods"))
    if faults:
        name, fault = faults[0]
        raise ValueError(
            f"The column {brief(name)} has {fault}, which only Parquet can hold. "
            "Write Parquet, or change that column."
        )


def _has_far_dates(cells: pl.Series) -> bool:
    """Whether a date is too large for Polars to print. Databases store "infinity" in that way."""
    if cells.dtype in (pl.Date, pl.Datetime):
        per_day = _PER_DAY[getattr(cells.dtype, "time_unit", "day")]
        return bool((cells.to_physical().cast(pl.Float64).abs() > _MAX_DAYS * per_day).any())
    return any(map(_has_far_dates, values.inner_columns(cells)))


def _is_known_zone(zone: str) -> bool:
    try:
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(zone)
    except pl.exceptions.PolarsError:
        return False
    return True


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_CELLS():
        raise ValueError(
            f"{height:,} rows of {width:,} columns are past the limit of {MAX_CELLS():,} cells. "
            "Keep only the columns that are needed, or call gdbscan from Python."
        )


def _for_polars(column: Any) -> pl.Series:
    """An Arrow column as a series. UUIDs become their usual text."""
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        stored = column.cast(column.type.storage_type).to_pylist()
        texts = [None if cell is None else str(uuid.UUID(bytes=cell)) for cell in stored]
        return pl.Series(texts, dtype=pl.String)
    kind = _known_type(column.type)
    return pl.Series(column if kind == column.type else column.cast(kind))


def _known_type(kind: Any) -> Any:
    """The nearest Arrow type that Polars can read, and write as text."""
    import pyarrow as pa

    def known(field: Any) -> Any:
        return field.with_type(_known_type(field.type)).remove_metadata()

    if isinstance(kind, pa.BaseExtensionType):
        return _known_type(kind.storage_type)
    if isinstance(kind, pa.TimestampType) and kind.tz and not _is_known_zone(kind.tz):
        return pa.timestamp(kind.unit, "UTC")
    if isinstance(kind, pa.Decimal256Type):
        return pa.string()
    if isinstance(kind, pa.MapType):
        is_object = kind.key_type == pa.string() and str(kind.item_type).startswith(_JSON_VALUES)
        entry = pa.struct([known(kind.key_field), known(kind.item_field)])
        return kind if is_object else pa.list_(entry)
    if isinstance(kind, pa.FixedSizeListType):
        return pa.list_(known(kind.value_field), kind.list_size)
    if isinstance(kind, pa.ListType | pa.LargeListType):
        return pa.large_list(known(kind.value_field))
    if isinstance(kind, pa.StructType):
        return pa.struct(list(map(known, kind)))
    return kind
