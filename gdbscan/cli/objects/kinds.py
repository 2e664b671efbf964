"""Guess the kind of the objects (text, numbers, sets and so on) when --as does not say.

`rows.gather` calls `guess`, which goes by how the cells look and by what the metric accepts. To
learn whether it accepts a kind, some of the user's own rows are read as that kind and the metric
is bound to them. So a plugin's metric needs to declare nothing, and never sees made-up objects.

A trial may prove nothing. `takes` is false for every kind if there is no metric or only a plain
function, and true for every kind if the metric checks nothing. The cells' looks then decide.

A hash is an integer that is compared by its bits. A code, such as 007, is compared by its digits.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.objects import cells, numerals
from gdbscan.cli.objects.conversion import CellReader, is_typed_as_codes
from gdbscan.cli.tables.table import Table

_Takes = Callable[[str], bool]
"""Whether the metric is known to accept the cells as objects of this kind."""

_TRIED_TOGETHER = 100  # The first rows, on which a metric is tried.
_TRIED_ALONE = 5  # These are tried one by one too, so that one bad cell rules no kind out.
_SHORTEST_HASH = len(str(2**32 - 1))  # In digits: most hashes of 32 bits are as long.
_LONGEST_HASH = len(str(2**64 - 1))
# A pair that differs in more digits than bits suggests hashes. But 9999 and 10001 are such a pair
# too, because of the carry. So the digits must exceed the bits by more than this.
_LONGEST_CARRY = 4


def guess(reader: CellReader, frame: pl.DataFrame) -> str:
    """The kind of object in the compared columns `frame`, under the user's metric if any."""
    measure = reader.comparison.measure
    takes = functools.cache(lambda kind: _accepts(reader, frame, kind))
    has_text_key = reader.choice.text_key() is not None
    separator = reader.choice.split
    first = frame.to_series()
    if separator is not None or isinstance(first.dtype, pl.List | pl.Array):
        return _of_lists(cells.lists(first.head(_TRIED_TOGETHER), separator), has_text_key, takes)
    if measure is not None and measure.skips_missing:
        return "records"
    if has_text_key:
        needs_records = frame.width > 1 and not takes("text") and takes("records")
        return "records" if needs_records else "text"
    if frame.width > 1:
        return _of_columns(frame, takes)
    return _of_column(reader.table, first, measure is not None, takes)


def _of_lists(lists: pl.Series, has_text_key: bool, takes: _Takes) -> str:
    """The kind of one column whose cells are lists, or are cut by --split."""
    if _is_for_sets(takes):  # Even [1, 2, 3] is a set under Jaccard's distance.
        return "sets"
    if not has_text_key and numerals.looks_numeric(lists.explode()):
        return "series"
    needs_order = takes("tokens") and not takes("sets")  # As an edit distance does.
    return "tokens" if needs_order else "sets"


def _of_column(table: Table, column: pl.Series, has_metric: bool, takes: _Takes) -> str:
    """The kind of one column of single values. The metric decides first, and then the looks."""
    if _is_for_text(takes):
        return _text_or_hashes(table, column, takes)
    if _is_for_sets(takes):
        raise ValueError("This metric compares sets. Make them with --words, --qgrams or --split.")
    if has_metric:
        return _under_other_metric(column, takes)
    if _looks_like_series(column, needs_brackets=True):
        return "series"
    is_quantity = numerals.looks_numeric(column) and not is_typed_as_codes(table, column)
    return "numbers" if is_quantity else "text"


def _under_other_metric(column: pl.Series, takes: _Takes) -> str:
    """The kind of a column under a metric that is not known to be for text or for sets."""
    if _looks_like_series(column, needs_brackets=False):
        return "series"
    if numerals.looks_numeric(column):
        return "numbers"
    needs_numbers = not takes("text") and takes("numbers")  # Then even 007 is a number.
    return "numbers" if needs_numbers else "text"


def _text_or_hashes(table: Table, column: pl.Series, takes: _Takes) -> str:
    """The kind of a column under a metric for text. Hamming's also compares integers' bits."""
    if not takes("hashes"):
        return "text"
    if table.format == "parquet" and column.dtype == pl.UInt64:
        return "hashes"
    if _could_be_hashes(column):
        raise ValueError(
            f"The long integers in the column {column.name!r} may be hashes or codes. Pass --as "
            "hashes to count the bits that differ, or --as text to count the digits."
        )
    return "text"


def _of_columns(frame: pl.DataFrame, takes: _Takes) -> str:
    """The kind of several columns: one point, one joined text, or a record."""
    numeric = [column for column in frame if numerals.looks_numeric(column)]
    words = [column for column in frame if numerals.looks_like_words(column)]
    look_like_points = bool(numeric) and not words
    if look_like_points and takes("sets"):
        preferred = ["numbers", "records"]  # It may check nothing, so text would pass a trial.
    elif len(numeric) == frame.width:
        preferred = ["numbers", "text", "records"]
    else:
        preferred = ["text", "numbers", "records"]  # Some column holds words or codes.
    for kind in preferred:
        if takes(kind):
            return kind

    # The metric has told nothing.
    if look_like_points:
        return "numbers"
    fractional = [column.name for column in numeric if numerals.has_fractions(column)]
    if words and fractional:
        raise ValueError(
            f"The column {words[0].name!r} holds text, and {fractional[0]!r} numbers. Leave one "
            "out, pass --metric gower to compare each in its own way, or --as text to join them."
        )
    return "text"


# Trying the metric.


def _is_for_text(takes: _Takes) -> bool:
    """Its refusal of sets shows that the metric does check what it is given."""
    return takes("text") and not takes("sets")


def _is_for_sets(takes: _Takes) -> bool:
    """Its refusal of text shows that the metric does check what it is given."""
    return takes("sets") and not takes("text")


def _accepts(reader: CellReader, frame: pl.DataFrame, kind: str) -> bool:
    """Whether the metric can be bound to some of the user's rows, read as this kind."""
    measure = reader.comparison.measure
    # A plain function checks nothing when it is bound, so binding it would tell nothing.
    if measure is None or (isinstance(measure, gd.Metric) and measure.prepare is None):
        return False
    filled = frame.filter(pl.any_horizontal(pl.all().is_not_null())).head(_TRIED_TOGETHER)
    for rows in [filled, *filled.head(_TRIED_ALONE).iter_slices(1)]:
        try:
            with warnings.catch_warnings(action="ignore"):  # The run itself will give them.
                data = gd.Data(_objects(reader, rows, kind))
                if data.n:
                    measure.bind(data)
                    return True
        except Exception:  # A plugin may refuse in any way.
            continue
    return False


def _objects(reader: CellReader, frame: pl.DataFrame, kind: str) -> Any:
    """What the metric would see of these rows if they were of this kind."""
    first = frame.to_series()
    if kind == "text" and isinstance(first.dtype, pl.List | pl.Array):
        frame = cells.tokens(cells.lists(first, None)).list.join(" ").to_frame()
    converted = reader.convert_compared(frame, kind).drop_nulls()
    if kind == "records":
        return converted
    data = reader.to_objects(converted, kind)
    key = reader.choice.key_of(kind)
    return list(map(key, data)) if key else data


# How the cells look.


def _looks_like_series(column: pl.Series, needs_brackets: bool) -> bool:
    """Whether most cells hold several numbers, such as `[1, 2]` or, without brackets, `1 2`."""
    if column.dtype != pl.String:
        return False
    sample = numerals.sample_of(column.head(100))
    items = cells.lists(sample, None)
    several = sample.str.starts_with("[")
    if not needs_brackets:
        is_single = sample.str.contains("|".join([*numerals.WRITTEN.values(), numerals.ISO_DATE]))
        several |= (items.list.len() > 1) & ~is_single
    return several.sum() * 2 > len(sample) and numerals.looks_numeric(items.explode())


def _could_be_hashes(column: pl.Series) -> bool:
    """Whether these may be hashes, which differ in bits, as well as codes, which differ in digits.

    Only the values count, so that each file format gives the same answer.
    """
    written = numerals.plain(cells.text(column)).drop_nulls()
    values = numerals.integers(written)
    if values is None or written.is_empty():
        return False
    are_bit_strings = written.str.contains("^[01]+$").all()  # Their digits are their bits.
    if are_bit_strings or written.str.contains(numerals.LEADING_ZERO).any():
        return False
    digits = values.cast(pl.String).str.strip_prefix("-").str.len_bytes().to_numpy()
    # Over half of all 64-bit hashes have fewer than 20 digits. So if every cell has 20, these are
    # taken for codes, unless two of them look like near hashes.
    if (digits == _LONGEST_HASH).all():
        return _has_pair_near_only_in_bits(values.head(numerals.SAMPLE))
    return bool(digits.max() >= _SHORTEST_HASH)


def _has_pair_near_only_in_bits(values: pl.Series) -> bool:
    """Whether two of these equally long integers differ in far fewer bits than digits."""
    numbers = values.to_numpy()
    bits = np.unpackbits(numbers.view(np.uint8).reshape(len(numbers), -1), axis=1)
    digits = np.array([list(str(number)) for number in numbers])
    for row in range(len(numbers)):
        bits_apart = (bits != bits[row]).sum(axis=1)
        digits_apart = (digits != digits[row]).sum(axis=1)
        if (digits_apart - bits_apart > _LONGEST_CARRY).any():
            return True
    return False
