"""JSON Lines. Each object is written back as the text that it was, with more keys at its end."""

import dataclasses
import io
import itertools
import json
from typing import Any

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables import values
from gdbscan.cli.tables.table import Table

MAX_DEPTH = 100  # Polars needs time that grows with its cube
MAX_GAPS = 200_000_000  # keys that lines lack, each of which becomes an empty cell
_BATCH = 1 << 16  # lines; reusing a little memory is faster than asking for much
_SAMPLE = 100_000  # lines, whose keys are counted
_STRING = r'"(?:[^"\\]|\\.)*"'
_FLOAT = r"-?\d+[.eE][-+\deE]*"
_NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
_KINDS = {list: "a list", dict: "an object", bool: "true or false"}


def read(table: Table) -> Table:
    """From a table of lines to one of their keys."""
    lines, places = table.cells.to_series().str.strip_chars(), table.places
    _check_depth(lines, places)
    _check_keys(lines)
    try:
        cells = _parse(_without_nan(lines))
    except pl.exceptions.PolarsError as error:
        _find_fault(lines, places)
        raise ValueError(
            "A number is too large, or a list or an inner key holds several kinds of value "
            f"({brief(str(error))}). Mend it, or keep only the keys that are needed."
        ) from None
    changes: Any = {"cells": cells, "header": cells.columns, "format": "jsonl", "records": lines}
    return dataclasses.replace(table, **changes)


def write(table: Table, added: pl.DataFrame, file: Any) -> None:
    if table.format != "jsonl" or table.records is None:
        pl.DataFrame([*map(values.for_json, table.cells), *added]).write_ndjson(file)
        return
    for at in range(0, added.height, _BATCH):
        _write_batch(table.records.slice(at, _BATCH), added.slice(at, _BATCH), file)


def _write_batch(lines: pl.Series, added: pl.DataFrame, file: Any) -> None:
    theirs = lines.str.head(-1).alias("theirs")
    ours = added.to_struct().struct.json_encode().str.slice(1)
    parts = pl.DataFrame([theirs, ours])  # as two cells, which the writer joins by a comma
    if (bare := theirs.str.contains(r"^\{\s*$")).any():
        parts = pl.DataFrame(theirs + bare.replace_strict({True: "", False: ","}) + ours)
    parts.write_csv(file, include_header=False, quote_style="never")


def _parse(lines: pl.Series) -> pl.DataFrame:
    cells = pl.read_ndjson(_joined(lines), infer_schema_length=None)
    rounded = [column.name for column in cells if _has_large_floats(column)]
    if not rounded:
        return cells
    # One float makes floats of a key's integers. As text, the long ones keep their digits.
    marked = lines.str.replace_all(rf"({_STRING}|{_FLOAT})|(-?\d{{16,}})", "${1}\0${2}\0")
    quoted = marked.str.replace_all("\0\0", "").str.replace_all("\0", '"')
    exact = pl.read_ndjson(_joined(quoted), infer_schema_length=None)
    return cells.with_columns(exact[name] for name in rounded)


def _has_large_floats(cells: pl.Series) -> bool:
    if cells.dtype.is_float():
        return bool((cells.abs() >= 2**53).any())
    return any(map(_has_large_floats, values.inner_columns(cells)))


def _check_keys(lines: pl.Series) -> None:
    """Each key, at any depth, will be a column. Polars' time grows with their square."""
    keys = lines.gather_every(len(lines) // _SAMPLE + 1).str.extract_all(_STRING + r"\s*:")
    width = keys.explode(empty_as_null=False).n_unique()
    if len(lines) * width > MAX_GAPS + lines.str.len_bytes().sum():
        raise ValueError(
            f"{len(lines):,} lines with {width:,} different keys are past the limit of "
            f"{MAX_GAPS:,} empty cells. Keep only the keys that are needed (`jq -c '{{a, b}}'`)."
        )


def _without_nan(lines: pl.Series) -> pl.Series:
    """Python writes NaN and Infinity, which JSON lacks. Here they are empty cells."""
    if not lines.str.contains_any(_NOT_FINITE).any():
        return lines
    # Those outside strings come to stand between two NULs, of which JSON has none.
    marked = lines.str.replace_all(f"({_STRING})|({'|'.join(_NOT_FINITE)})", "${1}\0${2}\0")
    return marked.str.replace_many({"\0\0": ""} | {f"\0{word}\0": "null" for word in _NOT_FINITE})


def _joined(lines: pl.Series) -> bytes:
    lines.to_frame().write_csv(buffer := io.BytesIO(), include_header=False, quote_style="never")
    return buffer.getvalue()


def _check_depth(lines: pl.Series, places: Any) -> None:
    long = (lines.str.len_bytes() > 2 * MAX_DEPTH).arg_true()
    many = long.filter(lines.gather(long).str.count_matches(r"[\[{]") > MAX_DEPTH)
    brackets = lines.gather(many).str.replace_all(_STRING + r'|[^"\[\]{}]+', "")
    for at, own in zip(many, brackets, strict=True):
        if max(itertools.accumulate(1 if b in "[{" else -1 for b in own), default=0) > MAX_DEPTH:
            raise ValueError(
                f"Line {places[at]} is nested past the limit of {MAX_DEPTH} levels. Flatten it."
            )


def _find_fault(lines: pl.Series, places: Any) -> None:
    """Polars names neither the line nor the key."""
    first: dict[str, tuple[str, int]] = {}
    for line, place in zip(lines, places, strict=True):
        for key, value in _object(line, place).items():
            if value is not None:
                kind = _KINDS.get(type(value), "a number or text")
                if kind != (old := first.setdefault(key, (kind, place)))[0]:
                    raise ValueError(
                        f"The key {brief(key)} holds {old[0]} in line {old[1]}, but {kind} in "
                        f"line {place}. Give it one kind of value."
                    )


def _object(line: str, place: int) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(line, parse_constant=lambda _: None), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise ValueError(
        f"Line {place} is not a JSON object. JSON Lines has one whole object on each line, "
        "with no commas or brackets around them (`jq -c '.[]'` makes that from an array)."
    )
