"""JSON Lines: one object on each line, which `formats` reads as a row with a column for each key.

Each object is written back as the text that it was, with the added columns as keys at its end.
Polars does the parsing. Each section below adds one thing to it.
"""

import contextlib
import dataclasses
import io
import itertools
import json
from typing import Any

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables import lines as text_lines
from gdbscan.cli.tables import values
from gdbscan.cli.tables.table import Table
from gdbscan.protocols.command import Reading
from gdbscan.runtime.policy import Tunable

MAX_DEPTH = 100  # Polars' time grows with the cube of the depth.
MAX_GAPS = 200_000_000  # Each key that a line lacks becomes an empty cell.
BATCH = Tunable(1 << 16)
"""How many lines are written at once. Reusing a small buffer is faster than one large one."""
_COUNTED_LINES = 100_000  # Keys are counted in at most this many lines, evenly spaced.
_TOP_LINES = 100  # The usual keys and types are learnt from this many lines at the top.
_LONGEST_PATTERN = 20_000  # In characters. A longer regular expression is slow to match.
_STRING = r'"(?:[^"\\]|\\.)*"'
_FLOAT = r"-?\d+[.eE][-+\deE]*"
# The JSON of each type of single value. An integer of 18 digits surely fits in 64 bits, and the
# word boundary keeps a longer one in a list from matching as two.
_SCALAR_PATTERNS: dict[Any, str] = {
    pl.String: _STRING,
    pl.Boolean: "true|false",
    pl.Int64: r"-?[0-9]{1,18}(?-u:\b)",
    pl.Float64: r"-?[0-9]{1,18}(?:[.eE][-+0-9eE]*)?(?-u:\b)",
}
_NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
_DESCRIPTIONS = {list: "a list", dict: "an object", bool: "true or false"}


def read(text: str, reading: Reading) -> Table:
    """A row for each line's object, and a column for each key."""
    table = text_lines.read(text, reading)
    lines = table.cells.to_series().str.strip_chars()
    row_numbers = table.row_numbers
    _check_depth(lines, row_numbers)
    try:
        cells = _parse(_without_nan(lines))
    except pl.exceptions.PolarsError as error:
        _check_each_line(lines, row_numbers)
        raise ValueError(
            "A number is too large, or a list or an inner key holds several kinds of value "
            f"({brief(str(error))}). Mend it, or keep only the keys that are needed."
        ) from None
    return dataclasses.replace(
        table, cells=cells, header=cells.columns, format="jsonl", original=lines
    )


def write(table: Table, added: pl.DataFrame, file: Any) -> None:
    """Write an object for each row, with the added columns as its last keys."""
    lines = table.original_in("jsonl")
    if lines is None:
        pl.DataFrame([*map(values.for_json, table.cells), *added]).write_ndjson(file)
        return
    size = BATCH()
    for at in range(0, added.height, size):
        _write_batch(lines.slice(at, size), added.slice(at, size), file)


def _write_batch(lines: pl.Series, added: pl.DataFrame, file: Any) -> None:
    """Write `{"a": 1}` with the added `{"cluster": 0}` as `{"a": 1,"cluster": 0}`."""
    old = lines.str.head(-1).alias("old")  # Without its closing brace.
    new = added.to_struct().struct.json_encode().str.slice(1)  # Without its opening one.
    has_no_keys = old.str.contains(r"^\{\s*$")
    if has_no_keys.any():
        comma = has_no_keys.replace_strict({True: "", False: ","})
        parts = pl.DataFrame(old + comma + new)
    else:
        parts = pl.DataFrame([old, new])  # The CSV writer puts the comma between two cells.
    parts.write_csv(file, include_header=False, quote_style="never")


def _parse(lines: pl.Series) -> pl.DataFrame:
    """The cells of these lines. No integer loses a digit."""
    cells = pl.read_ndjson(_joined(lines), schema=_schema(lines))
    rounded = [column.name for column in cells if _has_large_floats(column)]
    if not rounded:
        return cells
    # One float makes floats of a key's integers. As text, the long ones keep their digits.
    exact = pl.read_ndjson(_joined(_with_long_integers_quoted(lines)), infer_schema_length=None)
    return cells.with_columns(exact[name] for name in rounded)


def _joined(lines: pl.Series) -> bytes:
    """The lines as the bytes of one file."""
    buffer = io.BytesIO()
    lines.to_frame().write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()


# Keep what Polars would refuse or round: Python's NaN, and long integers.


def _without_nan(lines: pl.Series) -> pl.Series:
    """Python writes NaN and Infinity, which JSON lacks. Here they are empty cells."""
    if not lines.str.contains_any(_NOT_FINITE).any():
        return lines
    marked = _marked(lines, "|".join(_NOT_FINITE), outside=_STRING)
    return marked.str.replace_many({f"\0{word}\0": "null" for word in _NOT_FINITE})


def _has_large_floats(cells: pl.Series) -> bool:
    """Whether any float, at any depth, is so large that it may be a rounded integer."""
    if cells.dtype.is_float():
        return bool((cells.abs() >= 2**53).any())
    return any(map(_has_large_floats, values.inner_columns(cells)))


def _with_long_integers_quoted(lines: pl.Series) -> pl.Series:
    """An integer is long from 16 digits on. Shorter ones are below 2**53, and so fit in a float."""
    marked = _marked(lines, r"-?\d{16,}", outside=f"{_STRING}|{_FLOAT}")
    return marked.str.replace_all("\0", '"')


def _marked(lines: pl.Series, target: str, outside: str) -> pl.Series:
    """Put a NUL on both sides of each match of `target` that is not within a match of `outside`.

    Polars' regular expressions cannot look around, or replace conditionally. So both patterns are
    matched, and both get two NULs. Those after a match of `outside` have nothing between them, and
    are removed again. Valid JSON has no NUL of its own. With @ for NUL, and NaN outside strings:

        {"NaN": NaN}  ->  {"NaN"@@: @NaN@}  ->  {"NaN": @NaN@}
    """
    marked = lines.str.replace_all(f"({outside})|({target})", "${1}\0${2}\0")
    return marked.str.replace_all("\0\0", "")


# Find the keys and types quickly.


def _schema(lines: pl.Series) -> pl.Schema:
    """The keys and types of all lines.

    Polars takes several times as long to infer them as to read. So it infers them from the first
    lines, plus those later lines that bring a new key or a new type of value. A regular expression
    that is built from the first lines' types filters out the others.
    """
    first = lines.head(_TOP_LINES)
    usual = _pattern(pl.Struct(_inferred(first, all_lines=lines)))
    if len(usual) > _LONGEST_PATTERN:
        return _inferred(lines, all_lines=lines)
    rest = lines.slice(_TOP_LINES)
    with contextlib.suppress(pl.exceptions.ComputeError):  # The pattern is nested too deeply.
        rest = rest.filter(~rest.str.contains(f"^{usual}$"))
    return _inferred(pl.concat([first, rest]), all_lines=lines)


def _inferred(some: pl.Series, all_lines: pl.Series) -> pl.Schema:
    """The keys and types of `some` lines, unless they are too many to give to `all_lines`."""
    _check_keys(some, all_lines)
    return pl.scan_ndjson(_joined(some), infer_schema_length=None).collect_schema()


def _pattern(kind: Any) -> str:
    """A regular expression for null and the JSON values of this Polars type.

    Any valid JSON that matches has this type. The pattern does not validate: it is lax about
    commas.
    """
    if isinstance(kind, pl.Struct):
        members = "|".join(map(_member_pattern, kind.fields))
        value = rf"\{{ *(?:(?:{members})[ ,]*)*\}}"
    elif isinstance(kind, pl.List):
        value = rf"\[ *(?:{_pattern(kind.inner)}[ ,]*)*\]"
    else:
        value = _SCALAR_PATTERNS.get(kind, "null")
    return f"(?:{value}|null)"


def _member_pattern(field: pl.Field) -> str:
    key = pl.escape_regex(json.dumps(field.name, ensure_ascii=False))
    return f"{key} *: *{_pattern(field.dtype)}"


# Refuse what would take too much time or memory.


def _check_depth(lines: pl.Series, row_numbers: Any) -> None:
    """Refuse deep nesting. Only long lines with many brackets need a closer look."""
    long_rows = (lines.str.len_bytes() > 2 * MAX_DEPTH).arg_true()
    n_opened = lines.gather(long_rows).str.count_matches(r"[\[{]")
    suspect_rows = long_rows.filter(n_opened > MAX_DEPTH)
    # Keep only the brackets outside strings: {"a]": [1]} becomes {[]}.
    brackets = lines.gather(suspect_rows).str.replace_all(_STRING + r'|[^"\[\]{}]+', "")
    for at, nesting in zip(suspect_rows, brackets, strict=True):
        depths = itertools.accumulate(1 if bracket in "[{" else -1 for bracket in nesting)
        if max(depths, default=0) > MAX_DEPTH:
            raise ValueError(
                f"Line {row_numbers[at]} is nested past the limit of {MAX_DEPTH} levels. "
                "Flatten it."
            )


def _check_keys(some: pl.Series, lines: pl.Series) -> None:
    """Refuse too many different keys in `some` lines. Each will be a column of all `lines`."""
    keys = some.gather_every(len(some) // _COUNTED_LINES + 1).str.extract_all(_STRING + r"\s*:")
    width = keys.explode(empty_as_null=False).n_unique()
    # The limit is on the empty cells, which are all cells less the filled ones. Each filled cell
    # takes at least a byte of text, so the number of bytes is a cheap upper bound on those.
    if len(lines) * width > MAX_GAPS + lines.str.len_bytes().sum():
        raise ValueError(
            f"{len(lines):,} lines with {width:,} different keys are past the limit of "
            f"{MAX_GAPS:,} empty cells. Keep only the keys that are needed (`jq -c '{{a, b}}'`)."
        )


# Name the line that Polars could not parse.


def _check_each_line(lines: pl.Series, row_numbers: Any) -> None:
    """Raise an error for the first faulty line, since Polars names neither the line nor the key."""
    first_seen: dict[str, tuple[str, int]] = {}  # By key, its first kind of value and that line.
    for line, number in zip(lines, row_numbers, strict=True):
        for key, value in _object(line, number).items():
            if value is None:
                continue
            kind = _DESCRIPTIONS.get(type(value), "a number or text")
            first_kind, first_number = first_seen.setdefault(key, (kind, number))
            if kind != first_kind:
                raise ValueError(
                    f"The key {brief(key)} holds {first_kind} in line {first_number}, but {kind} "
                    f"in line {number}. Give it one kind of value."
                )


def _object(line: str, number: int) -> dict[str, Any]:
    try:
        value = json.loads(line, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return value
    raise ValueError(
        f"Line {number} is not a JSON object. JSON Lines has one whole object on each line, "
        "with no commas or brackets around them (`jq -c '.[]'` makes that from an array)."
    )
