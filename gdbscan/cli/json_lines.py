"""JSON Lines. Each object is written back as the text that it was, with more keys at its end."""

import io
import json
from typing import Any

import polars as pl

from gdbscan.arrays import Array

_BATCH = 1 << 16  # lines; reusing a little memory is faster than asking for much
_VALUE = r"""":\s*(?:"(?:[^"\\]|\\.)*|-?[0-9]{1,18}(?:(\.)[0-9]+)?)"""


def read(lines: pl.Series, places: Array) -> pl.DataFrame:
    # Python writes NaN and Infinity, which JSON lacks. Here they are empty cells.
    if odd := lines.str.contains_any(["NaN", "Infinity"]).arg_true().to_list():
        lines = lines.clone().scatter(odd, [json.dumps(_object(lines[i], places[i])) for i in odd])
    try:
        # Finding keys and types is slow, so one line stands for all that differ only in values.
        shapes = pl.first().str.replace_all(_VALUE, '":$1').is_first_distinct()
        distinct = lines.to_frame().lazy().filter(shapes).collect(engine="streaming").to_series()
        schema = pl.scan_ndjson(_joined(distinct), infer_schema_length=None).collect_schema()
        batches = (lines.slice(at, _BATCH) for at in range(0, len(lines), _BATCH))
        return pl.concat(pl.read_ndjson(_joined(batch), schema=schema) for batch in batches)
    except pl.exceptions.PolarsError:
        for line, place in zip(lines, places, strict=True):
            _object(line, place)
        raise ValueError(
            "A key holds a list or an object in some lines, and another kind of value in others. "
            "Give it one kind."
        ) from None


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


def _joined(lines: pl.Series) -> bytes:
    lines.to_frame().write_csv(buffer := io.BytesIO(), include_header=False, quote_style="never")
    return buffer.getvalue()


def _object(line: str, place: int) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(line, parse_constant=lambda _: None), dict):
            return value
    except ValueError:
        pass
    raise ValueError(
        f"Line {place} is not a JSON object. JSON Lines has one whole object on each line, "
        "with no commas or brackets around them (`jq -c '.[]'` makes that from an array)."
    )
