"""Turn bytes, durations, lists and objects into text, for the formats that lack such types.

The writers of CSV, JSON Lines and workbooks call this, as for rows that came from Parquet.
"""

import polars as pl


def as_text(cells: pl.Series) -> pl.Series:
    """A string for each cell. Lists and objects become JSON."""
    cells = for_json(cells)
    if not cells.dtype.is_nested():
        return cells.cast(pl.String)
    # Polars encodes only structs as JSON, so each cell is wrapped in one, which is then cut away.
    wrapped = cells.alias("_").to_frame().to_struct().struct.json_encode()
    text = wrapped.str.slice(len('{"_":')).str.head(-1)
    return text.set(cells.is_null(), None).alias(cells.name)


def for_json(cells: pl.Series) -> pl.Series:
    """With text in place of bytes and durations, at any depth."""
    if cells.dtype == pl.Binary and _is_text(cells):
        return cells.cast(pl.String)
    if not _lacks_text(cells.dtype):
        return cells
    return pl.select(_with_text(pl.lit(cells), cells.dtype)).to_series().alias(cells.name)


def inner_columns(cells: pl.Series) -> list[pl.Series]:
    """The fields of objects, or all items of lists. Single values have none."""
    if isinstance(cells.dtype, pl.Struct):
        return cells.struct.unnest().get_columns()
    if isinstance(cells.dtype, pl.List | pl.Array):
        return [cells.explode(empty_as_null=False)]
    return []


def _is_text(cells: pl.Series) -> bool:
    """Whether bytes are printable UTF-8. Some writers of Parquet do not declare their strings."""
    try:
        # The pattern matches a control character that is not white space.
        return not cells.cast(pl.String).str.contains(r"[\p{Cc}&&\S]").any()
    except pl.exceptions.PolarsError:
        return False


def _lacks_text(kind: object) -> bool:
    """Whether a type holds bytes or durations at any depth, which Polars cannot write as text."""
    if isinstance(kind, pl.List | pl.Array):
        return _lacks_text(kind.inner)
    if isinstance(kind, pl.Struct):
        return any(_lacks_text(field.dtype) for field in kind.fields)
    return isinstance(kind, pl.Binary | pl.Duration)


def _with_text(cells: pl.Expr, kind: object) -> pl.Expr:
    """These cells with hexadecimal digits for bytes and ISO 8601 for durations, at any depth."""
    if isinstance(kind, pl.Binary):
        return cells.bin.encode("hex")
    if isinstance(kind, pl.Duration):
        return cells.dt.to_string("iso")
    if isinstance(kind, pl.List | pl.Array):
        return cells.cast(pl.List(kind.inner)).list.eval(_with_text(pl.element(), kind.inner))
    if isinstance(kind, pl.Struct):
        # By number, since Polars takes a name such as * for a pattern.
        numbers = [str(at) for at in range(len(kind.fields))]
        numbered = cells.struct.rename_fields(numbers)
        fields = [
            _with_text(numbered.struct.field(number), field.dtype).alias(number)
            for number, field in zip(numbers, kind.fields, strict=True)
        ]
        changed = pl.struct(fields).struct.rename_fields([field.name for field in kind.fields])
        return pl.when(cells.is_not_null()).then(changed)
    return cells
