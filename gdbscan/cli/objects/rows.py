"""An object for each row of a table. A row with an empty cell has none."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from gdbscan.cli.objects import cells, kinds
from gdbscan.cli.objects.base import Choice, Objects
from gdbscan.cli.tables.table import Table, fold


def gather(
    table: Table,
    choice: Choice,
    metric: Any = None,
    mentioned: Sequence[str] = (),
    numeric: Mapping[str, bool] | None = None,
) -> Objects:
    """`mentioned` are the columns that predicates name. They make each object a record.

    `numeric` says, by folded name, which of a record's fields are numbers. Else their cells do.
    """
    columns = table.select(choice.column) or list(dict.fromkeys(map(table.find, mentioned)))
    if not columns and table.cells.width != 1:
        raise ValueError(f"Name what to cluster with --column. {table.listing()}")
    frame = pl.DataFrame([table.cells[name] for name in columns or table.cells.columns])
    kind = choice.kind or ("records" if mentioned and not choice.column else None)
    key = choice.key()
    kind = kind or kinds.guess(frame, metric, choice.split, is_text=key is not None)
    if key and kind in ("numbers", "series"):
        raise ValueError(
            f"Only text can be cleaned, masked or cut into words, not {kind}. Pass --as text."
        )

    def field_of(column: pl.Series) -> pl.Series:
        return cells.values(table, column, (numeric or {}).get(fold(column.name)))

    if kind == "records":
        own = pl.DataFrame(list(map(field_of, frame)))
    else:
        own = _read(table, frame, kind, choice.split)
    named = {name: table.find(name) for name in mentioned}
    extra = {name: field_of(table.cells[c]) for name, c in named.items() if c not in frame}
    by = [cells.text(table.cells[name]) for name in table.select(choice.by)]
    weights = [cells.numbers(table, table.cells[table.find(w)]) for w in [choice.weight] if w]
    needed = [*own, *extra.values(), *by, *weights]
    filled = np.logical_and.reduce([column.is_not_null().to_numpy() for column in needed])

    options: dict[str, Any] = {}
    groups = pl.DataFrame(by).filter(filled).to_struct() if by else None
    if groups is not None:
        options["by"] = groups.rank("dense").to_numpy()
    if weights:
        options["weights"] = weights[0].filter(filled).to_numpy()
    key = choice.key_of(kind)
    if mentioned or kind == "records":
        fields = {column.name: _keyed(column.filter(filled), key) for column in own}
        fields |= {name: fields[column] for name, column in named.items() if column in fields}
        data = pl.DataFrame(fields | {name: c.filter(filled) for name, c in extra.items()})
    else:
        data = _plain(own.filter(filled), kind)
        options |= {"key": key} if key else {}
    texts = own.to_series() if kind == "text" else None
    notes = [note for column in by for note in cells.alike(column, "groups")]
    rows = np.flatnonzero(filled)
    return Objects(
        data, options, rows, own.columns, kind, texts, notes, sources=frame.columns, groups=groups
    )


def _read(table: Table, frame: pl.DataFrame, kind: str, split: str | None) -> pl.DataFrame:
    """The columns that are compared. Several columns make one text, series or set."""
    name = " ".join(frame.columns)
    if kind == "numbers":
        return pl.DataFrame([cells.numbers(table, column) for column in frame])
    if kind == "text":
        joined = pl.concat_str(list(map(cells.text, frame)), separator=" ", ignore_nulls=True)
        return pl.select(joined.replace("", None).alias(name))
    if frame.width == 1:
        lists = cells.lists(frame.to_series(), split)
    else:
        lists = pl.select(pl.concat_list(list(map(cells.text, frame)))).to_series()
    lists = lists.alias(name)
    return (cells.series(table, lists) if kind == "series" else cells.tokens(lists)).to_frame()


def _plain(frame: pl.DataFrame, kind: str) -> Any:
    if kind == "numbers":
        return frame.to_numpy(order="c") if frame.width > 1 else frame.to_series().to_numpy()
    column = frame.to_series()
    if kind == "series" and (lengths := column.list.len()).n_unique() == 1:
        return column.explode().to_numpy().reshape(-1, lengths[0])
    return column.to_list()


def _keyed(column: pl.Series, key: Callable[[Any], Any] | None) -> pl.Series:
    if key is None or column.dtype.is_numeric():
        return column
    keys = list(map(key, column.to_list()))
    return pl.Series(column.name, keys, pl.String if set(map(type, keys)) <= {str} else pl.Object)
