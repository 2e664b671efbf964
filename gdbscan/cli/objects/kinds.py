"""Guess the kind of the objects (text, numbers, sets and so on) when --as does not say.

`rows.gather` calls `guess`, which goes by how the cells look and by what the metric accepts. To
learn whether it accepts a kind, some of the user's own rows are read as that kind and the metric
is bound to them. So a plugin's metric needs to declare nothing, and never sees made-up objects.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import polars as pl

import gdbscan as gd
from gdbscan.cli.objects import ObjectChoice, cells
from gdbscan.cli.tables.table import Table

ReadAs = Callable[[pl.DataFrame, str], Any]
"""Makes objects of one kind from some rows."""
_Takes = Callable[[str], bool]
"""Whether the metric is known to accept the cells as objects of this kind."""

_TRIED_TOGETHER = 100  # The first rows, on which a metric is tried.
_TRIED_ALONE = 5  # These are tried one by one too, so that one bad cell rules no kind out.


def guess(
    table: Table,
    frame: pl.DataFrame,
    choice: ObjectChoice,
    measure: gd.Measure | None,
    read: ReadAs,
) -> str:
    """The kind of object in the compared columns `frame`, under this metric or the default."""
    # A plain function checks nothing when it is bound, so binding it would tell nothing.
    is_function = isinstance(measure, gd.Metric) and measure.prepare is None

    @functools.cache
    def takes(kind: str) -> bool:
        return measure is not None and not is_function and _accepts(measure, frame, kind, read)

    is_text = choice.text_key() is not None
    first = frame.to_series()
    if choice.split is not None or isinstance(first.dtype, pl.List | pl.Array):
        return _of_lists(cells.lists(first.head(_TRIED_TOGETHER), choice.split), is_text, takes)
    if measure is not None and measure.skips_missing:
        return "records"
    if is_text:
        needs_records = frame.width > 1 and not takes("text") and takes("records")
        return "records" if needs_records else "text"
    if frame.width > 1:
        return _of_columns(frame, takes)
    return _of_column(table, first, measure is not None, takes)


def _of_lists(lists: pl.Series, is_text: bool, takes: _Takes) -> str:
    """The kind of one column whose cells are lists, or are cut by --split."""
    if takes("sets") and not takes("text"):
        return "sets"
    if not is_text and cells.looks_numeric(lists.explode()):
        return "series"
    return "tokens" if takes("tokens") and not takes("sets") else "sets"


def _of_column(table: Table, column: pl.Series, has_metric: bool, takes: _Takes) -> str:
    """The kind of one column of single values."""
    # A metric that takes both text and sets checks nothing, and so tells nothing.
    if takes("text") and not takes("sets"):
        return _text_or_hashes(table, column, takes)
    if takes("sets") and not takes("text"):
        raise ValueError("This metric compares sets. Make them with --words, --qgrams or --split.")
    if cells.looks_like_series(column, bracketed=not has_metric):
        return "series"
    if cells.looks_numeric(column) and (has_metric or not cells.is_typed_as_codes(table, column)):
        return "numbers"
    if takes("text"):
        return "text"
    return "numbers" if takes("numbers") else "text"


def _text_or_hashes(table: Table, column: pl.Series, takes: _Takes) -> str:
    """The kind of a column under a metric for text. Hamming's also compares integers' bits."""
    if not takes("hashes"):
        return "text"
    if cells.is_typed_as_hashes(table, column):
        return "hashes"
    if cells.could_be_hashes(column):
        raise ValueError(
            f"The long integers in the column {column.name!r} may be hashes or codes. Pass --as "
            "hashes to count the bits that differ, or --as text to count the digits."
        )
    return "text"


def _of_columns(frame: pl.DataFrame, takes: _Takes) -> str:
    """The kind of several columns: one point, one joined text, or a record."""
    numeric = [column for column in frame if cells.looks_numeric(column)]
    words = [column for column in frame if cells.looks_like_words(column)]
    usual = "numbers" if numeric and not words else "text"
    # These are the kinds to try, in order. Codes such as 007 beside numbers are read as text if the
    # metric takes text, and otherwise as numbers.
    kinds = ["numbers", "text"] if len(numeric) == frame.width else ["text", "numbers"]
    # A metric that even takes sets checks nothing, so that it takes text would prove nothing.
    if usual == "numbers" and takes("sets"):
        kinds = ["numbers"]
    accepted = next(filter(takes, [*kinds, "records"]), None)
    fractional = [column.name for column in numeric if cells.has_fractions(column)]
    if accepted is None and words and fractional:
        raise ValueError(
            f"The column {words[0].name!r} holds text, and {fractional[0]!r} numbers. Leave one "
            "out, pass --metric gower to compare each in its own way, or --as text to join them."
        )
    return accepted or usual


def _accepts(measure: gd.Measure, frame: pl.DataFrame, kind: str, read: ReadAs) -> bool:
    """Whether the metric can be bound to some of the user's rows, read as this kind."""
    filled = frame.filter(pl.any_horizontal(pl.all().is_not_null())).head(_TRIED_TOGETHER)
    for rows in [filled, *filled.head(_TRIED_ALONE).iter_slices(1)]:
        try:
            with warnings.catch_warnings(action="ignore"):  # The run itself will give them.
                data = gd.Data(read(rows, kind))
                if data.n:
                    measure.bind(data)
                    return True
        except Exception:  # A plugin may refuse in any way.
            continue
    return False
