"""Reads records as columns, for the three metrics on records.

Records may be the rows of a data frame or of a structured array, or a list of dicts or tuples.
`read_table` and `read_columns` keep the cells as they are. `read_texts` turns them into text.
"""

import collections
import datetime
import decimal
import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Mask, Rows, first_equal, first_equal_in_all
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


def column_key(name: Hashable, table: dict[Hashable, Data], data: Data) -> Hashable:
    """The key in `read_table(data)` of a column that the user has named."""
    if name in table or not data.n:
        return name
    # Tuples have their columns by position, but a key or their class may name them too.
    positions = {known: position for position, known in enumerate(data.names or [])}
    if name not in positions or positions[name] not in table:
        raise ValueError(f"No column {name!r}. There are {data.names or list(table)}.")
    return positions[name]


def column_weight(name: Hashable, weight: Any) -> float:
    """The weight that the user has given a column, once it is checked."""
    checks.number(f"The weight of the column {name!r}", weight, least=0)
    if weight == math.inf:
        raise ValueError(f"The weight of the column {name!r} must be finite.")
    return float(weight)


def first_equal_records(columns: Array, is_blank: Mask) -> Rows:
    """For each record, the position of the first that has the same number in every column.

    A blank record has no cell by which to compare it, and so equals no other.
    """
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    distinct_if_blank = np.where(is_blank, np.arange(len(is_blank)) + 1, 0)
    return first_equal_in_all([*codes, distinct_if_blank])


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
    if checks.is_missing(cell):
        return ""
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    if isinstance(cell, datetime.datetime):
        utc = cell.astimezone(datetime.UTC) if cell.tzinfo else cell
        return utc.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, float | np.floating | decimal.Decimal):
        return str(float(cell)).removesuffix(".0")
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
