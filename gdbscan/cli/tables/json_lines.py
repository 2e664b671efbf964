"""JSON Lines. Each object is written back as the text that it was, with more keys at its end."""

import contextlib
import dataclasses
import io
import itertools
import json
from typing import Any

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables.table import Table

MAX_DEPTH = 100  # Polars needs time that grows with its cube
MAX_GAPS = 200_000_000  # keys that lines lack, each of which becomes an empty cell
_BATCH = 1 << 16  # lines; reusing a little memory is faster than asking for much
_FIRST = 100  # lines, which show the usual keys
_SAMPLE = 100_000  # lines, whose keys are counted
_STRING = r'"(?:[^"\\]|\\.)*"'
_NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
_KINDS = {list: "a list", dict: "an object", bool: "true or false"}


def read(table: Table) -> Table:
    """From a table of lines to one of their keys."""
    lines, places = table.cells.to_series().str.strip_chars(), table.places
    _check_depth(lines, places)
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


def write(lines: pl.Series, added: pl.DataFrame, file: Any) -> None:
    for at in range(0, len(lines), _BATCH):
        _write_batch(lines.slice(at, _BATCH), added.slice(at, _BATCH), file)


def _write_batch(lines: pl.Series, added: pl.DataFrame, file: Any) -> None:
    theirs = lines.str.head(-1).alias("theirs")
    ours = added.to_struct().struct.json_encode().str.slice(1)
    parts = pl.DataFrame([theirs, ours])  # as two cells, which the writer joins by a comma
    if (bare := theirs.str.contains(r"^\{\s*$")).any():
        parts = pl.DataFrame(theirs + bare.replace_strict({True: "", False: ","}) + ours)
    parts.write_csv(file, include_header=False, quote_style="never")


def _parse(lines: pl.Series) -> pl.DataFrame:
    content = _joined(lines)
    # Finding keys and types takes four times as long as reading, so the first lines stand for all
    # that have no other key and no inner object. If a later value does not fit, Polars raises.
    with contextlib.suppress(pl.exceptions.PolarsError):
        first = _schema(lines.head(_FIRST), lines)
        known = "|".join(itertools.starmap(_as_known, first.items()))
        usual = lines.str.contains(rf'^\{{(?:[^"{{]|{known}|{_STRING}\s*[,\]}}])*$')
        if usual.any():
            telling = pl.concat([lines.head(_FIRST), lines.filter(~usual)])
            return pl.read_ndjson(content, schema=_schema(telling, lines))
    return pl.read_ndjson(content, schema=_schema(lines, lines))


def _as_known(key: str, kind: pl.DataType) -> str:
    """A pattern for this key. While its type is unknown, only null tells nothing new."""
    written = pl.escape_regex(json.dumps(key, ensure_ascii=False))
    return written + r"\s*:" + r"\s*null" * ("Null" in str(kind))


def _schema(some: pl.Series, lines: pl.Series) -> pl.Schema:
    """The keys and types of some of these lines. Each key, at any depth, will be a column."""
    keys = some.gather_every(len(some) // _SAMPLE + 1).str.extract_all(_STRING + r"\s*:")
    width = keys.explode().n_unique()
    if len(lines) * width > MAX_GAPS + lines.str.len_bytes().sum():
        raise ValueError(
            f"{len(lines):,} lines with {width:,} different keys are past the limit of "
            f"{MAX_GAPS:,} empty cells. Keep only the keys that are needed (`jq -c '{{a, b}}'`)."
        )
    return pl.scan_ndjson(_joined(some), infer_schema_length=None).collect_schema()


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
