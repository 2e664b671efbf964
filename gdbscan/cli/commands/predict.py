"""`gdbscan predict`: label the rows of a new file by the clusters of a saved model.

The model records how its own rows were read (see `cli/models.py`). The new file's columns are
matched to the old ones and read in the same way, and then go to `Clustering.predict`.
"""

import dataclasses
import inspect
import re
from typing import Any

import click
import polars as pl

import gdbscan as gd
from gdbscan.cli import columns, models, summary
from gdbscan.cli.models import ParseSettings
from gdbscan.cli.objects import ColumnTypes, Objects, cells, rows
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.options import OBJECTS, READING, WRITING, only, take, value
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Table, unique
from gdbscan.cli.terminal import count, in_the_commands_terms, say
from gdbscan.data import is_frame
from gdbscan.protocols.command import Reading

_OF_PREDICT = [
    click.Argument(["model"], type=click.Path(exists=True, dir_okay=False)),
    value(
        "-c --column --columns",
        "NAMES",
        "The columns to compare, in the old ones' order.  [default: those of the same names]",
        multiple=True,
    ),
    *only(OBJECTS, "split"),
]


@click.command(
    params=[*_OF_PREDICT, *READING, *WRITING],
    epilog="""\b
Examples:
  gdbscan cluster firms.csv -c name --clean --eps 2 --min-samples 2 --save firms.gdbscan
  gdbscan predict firms.gdbscan new.csv -o out.csv
  echo 'Quilbrook Paper Mils' | gdbscan predict firms.gdbscan - -o -""",
    short_help="Label new rows by saved clusters.",
    no_args_is_help=True,
)
def predict(
    model: str,
    file: str,
    column: tuple[str, ...],
    split: str | None,
    output: str | None,
    to: str | None,
    overwrite_input: bool,
    quiet: bool,
    **given: Any,
) -> None:
    """Write the rows of FILE with the cluster that each would join in MODEL.

    MODEL is a file of `gdbscan cluster --save`. FILE's rows are read and cleaned as those were.
    They make no new clusters, and those that join none are -1.
    """
    output = files.or_piped(output)
    files.check_outputs([output], [file], overwrite_input)
    files.check_outputs([output], [model])
    result, settings = models.load(model)
    if split is not None:
        choice = dataclasses.replace(settings.choice, split=split)
        settings = dataclasses.replace(settings, choice=choice)
    table, objects = _read(file, take(Reading, given), result, settings, list(column))
    _allow_gaps(result, objects)
    to = formats.output_format(output, to, table)

    with in_the_commands_terms(table.row_numbers[objects.rows]):
        predicted = _predicted(result, objects, quiet)
    added = columns.of_prediction(table, objects, predicted, settings.spellings)
    if output is not None:
        formats.write(table, added, output, to)
    if not quiet:
        lines = summary.of_prediction(table, objects, added, result.n_clusters)
        say(*lines, *summary.closing(output), err=files.is_standard_output(output))


def _predicted(result: Any, objects: Objects, quiet: bool) -> dict[str, gd.Column]:
    """Each object's cluster, and its scores if the result can tell them, as HDBSCAN's can."""
    options = {"by": objects.by, "progress": False if quiet else None}
    if "scores" not in inspect.signature(result.predict).parameters:
        return {"cluster": gd.Column(result.predict(objects.data, **options), int, missing=-1)}
    labels, strengths, outlier_scores = result.predict(objects.data, scores=True, **options)
    return {
        "cluster": gd.Column(labels, int, missing=-1),
        "probability": gd.Column(strengths, float),
        "outlier_score": gd.Column(outlier_scores, float),
    }


def _comparison(result: gd.Clustering, mentioned: list[str]) -> Comparison:
    """How the model compares rows."""
    recipe = result._recipe
    if recipe is None:
        return Comparison(gd.Ball(0), mentioned)
    return Comparison(recipe.neighborhood, mentioned, where=recipe.where)


def _allow_gaps(result: gd.Clustering, objects: Objects) -> None:
    """Let the operands of `a | b` pass over the empty cells of the old rows and the new.

    This replaces the recipe of `result`, the record of its call, from which `predict` works.
    """
    frames = [
        data for data in (result._data.values, objects.data) if isinstance(data, pl.DataFrame)
    ]
    gapped = [column.name for frame in frames for column in frame if column.has_nulls()]
    comparison = _comparison(result, [])
    if result._recipe is not None and len(comparison.operands) > 1:
        guarded = comparison.around_gaps(gapped, objects.columns)
        if guarded is not None:
            result._recipe = dataclasses.replace(result._recipe, neighborhood=guarded)


def _read(
    file: str, reading: Reading, result: gd.Clustering, settings: ParseSettings, named: list[str]
) -> tuple[Table, Objects]:
    """The new rows, and their objects. `named` is the value of --column."""
    comparison = _comparison(result, settings.mentioned)
    types = ColumnTypes(
        settings.numeric, settings.times, is_frame(result._data.values), settings.trims_groups
    )
    if not settings.headers:  # It was saved from Python, and so records no columns.
        table = formats.read(file, reading, named, [])
        choice = dataclasses.replace(
            settings.choice, column=named or _usual_columns(table, settings)
        )
        return table, rows.gather(table, choice, comparison, types if types.is_frame else None)

    old_names = [] if settings.is_lines else list(settings.headers.values())
    words = [*old_names, *re.findall(r"\w+", " ".join(old_names))]
    # A single column may come as lines of text, unless the first of them has its name.
    expected = named + old_names if len(old_names) > 1 else named
    table = formats.read(file, reading, expected, words)
    renamed = _under_old_names(table, _matched_columns(table, settings, named))
    try:
        return table, rows.gather(renamed, settings.choice, comparison, types)
    except ValueError as error:
        # The model has settled the kind, so this command has no --as.
        raise ValueError(str(error).replace(cells.OR_AS_TEXT, "")) from error


def _usual_columns(table: Table, settings: ParseSettings) -> list[str]:
    """The columns to compare if neither the user nor the model names any."""
    if table.default_column:
        return [table.default_column]
    return table.cells.columns if settings.choice.kind == "records" else []


def _matched_columns(table: Table, settings: ParseSettings, named: list[str]) -> dict[str, str]:
    """For each column that the model needs, the new table's column that stands for it."""
    headers = settings.headers
    old = settings.choice.column or [name for name in headers if name not in settings.choice.by]
    has_no_name = settings.is_lines or table.format == "lines"
    if named:
        new = table.select(named)
    elif has_no_name and table.cells.width == len(headers) == 1:
        new = table.cells.columns
    elif table.default_column and len(old) == 1:
        new = [table.default_column]
    else:
        new = []
    if new and len(new) != len(old):
        raise ValueError(
            f"The clusters were made from {count(len(old), 'column')}, {', '.join(old)}. "
            f"Name as many with --column, not {len(new)}."
        )
    matched = dict(zip(old, new, strict=False))
    unmatched = [name for name in headers if name not in matched]
    try:
        return matched | {name: table.find(headers[name]) for name in unmatched}
    except ValueError as error:
        raise ValueError(f"{error} If they have other names, give those with --column.") from None


def _under_old_names(table: Table, matched: dict[str, str]) -> Table:
    """The table with the model's names. Other columns stay: they may show the decimal mark."""
    others = [name for name in table.cells.columns if name not in matched.values()]
    sources = matched | dict(zip(unique(others, list(matched)), others, strict=True))
    renamed = pl.DataFrame({name: table.cells[source] for name, source in sources.items()})
    return dataclasses.replace(table, cells=renamed, header=renamed.columns)
