"""Reads records as columns, for the three metrics on records.

Records may be the rows of a data frame or of a structured array, or a list of dicts or tuples.
`read_table` and `read_columns` keep the cells as they are. `read_texts` turns them into text.
"""

import collections
import datetime
import decimal
import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gdbscan.arrays import Rows, first_equal
from gdbscan.checks import is_missing
from gdbscan.data import Data, frames, is_frame


def read_table(data: Data) -> dict[Hashable, Data]:
    """The columns by name, or by position if the records are tuples."""
    values = data.values
    if is_frame(values) or (isinstance(values, np.ndarray) and values.dtype.names):
        return dict(zip(_unique_names(data), data.columns(), strict=True))
    table: dict[Hashable, list[Any]] = {}
    for row, record in enumerate(data.objects):
        if not isinstance(record, Mapping | list | tuple | np.ndarray):
            # A series of plain values is a table of one column.
            if data.series is not None:
                return {0: data.columns()[0]}
            raise TypeError(data.show(row) + " is no record. Pass a data frame, dicts or tuples.")
        for name, cell in record.items() if isinstance(record, Mapping) else enumerate(record):
            if name not in table:
                table[name] = [None] * data.n
            table[name][row] = cell
    return {name: Data(cells) for name, cells in table.items()}


def read_columns(data: Data, names: list[Hashable]) -> dict[Hashable, Data]:
    """These columns of new records."""
    table = read_table(data)
    absent = [name for name in names if name not in table]
    # A dict may leave out what it does not know.
    may_omit = not is_frame(data.values) and table.keys() <= set(names)
    if absent and not may_omit:
        raise ValueError(f"No column {absent[0]!r}. There are {list(table)}.")
    return {name: table.get(name) or Data([None] * data.n) for name in names}


def distinct_texts(column: Data) -> tuple[list[str], Rows]:
    """The distinct cells as text, with "" for a missing one, and which of them each row has."""
    cells = column.values
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype != object:
        distinct, which = np.unique_inverse(cells)
        return list(map(as_text, distinct if cells.dtype.kind == "M" else distinct.tolist())), which
    cells = column.objects
    try:
        first = first_equal(cells)
    except TypeError:  # Lists cannot be hashed.
        first = first_equal(map(as_text, cells))
    is_first = first == np.arange(column.n)
    firsts = itertools.compress(cells, is_first.tolist())
    texts = [cell if type(cell) is str else as_text(cell) for cell in firsts]
    return texts, (np.cumsum(is_first) - 1)[first]


def read_texts(data: Data) -> dict[Hashable, tuple[list[str], Rows]]:
    """`distinct_texts` of each column. Arrow finds those of a frame's strings many times sooner."""
    if not is_frame(data.values):
        return {name: distinct_texts(column) for name, column in read_table(data).items()}
    texts = {}
    for name, series in zip(_unique_names(data), frames.split(data.values), strict=True):
        texts[name] = frames.distinct_strings(series) or distinct_texts(
            Data(frames.cells_in(series))
        )
    return texts


def _unique_names(data: Data) -> list[Hashable]:
    names = data.names or []
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Rename or drop all but one.")
    return names


def as_text(cell: Any) -> str:
    """A cell as it would be typed, so that 60601.0 is "60601", and a midnight is its date."""
    if isinstance(cell, str):
        return cell
    if type(cell) in (int, datetime.date):
        return str(cell)
    if is_missing(cell):
        return ""
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    if isinstance(cell, datetime.datetime):
        utc = cell.astimezone(datetime.UTC) if cell.tzinfo else cell
        return utc.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, float | np.floating | decimal.Decimal):
        return str(float(cell)).removesuffix(".0")
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
