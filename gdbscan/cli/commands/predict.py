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
from gdbscan.cli.models import ParseSettings, SavedModel
from gdbscan.cli.objects import Objects, cells, rows
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.objects.gaps import skipping_gaps
from gdbscan.cli.options import OBJECTS, READING, WRITING, only, take, value
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Table, unique
from gdbscan.cli.terminal import count, in_the_commands_terms, say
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
    files.check_overwriting(output, [file], overwrite_input)
    files.check_outputs([output], [model])
    saved = models.load(model)
    if split is not None:
        choice = dataclasses.replace(saved.settings.choice, split=split)
        saved = saved._replace(settings=dataclasses.replace(saved.settings, choice=choice))
    result, settings = saved
    # A result that was saved from Python records no columns.
    read = _read_as_recorded if settings.headers else _read_unrecorded
    table, objects = read(file, take(Reading, given), list(column), saved)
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
    options = {"by": objects.group_names, "progress": False if quiet else None}
    if "scores" not in inspect.signature(result.predict).parameters:
        return {"cluster": gd.Column(result.predict(objects.data, **options), int, missing=-1)}
    labels, strengths, outlier_scores = result.predict(objects.data, scores=True, **options)
    return {
        "cluster": gd.Column(labels, int, missing=-1),
        "probability": gd.Column(strengths, float),
        "outlier_score": gd.Column(outlier_scores, float),
    }


def _allow_gaps(result: gd.Clustering, objects: Objects) -> None:
    """Let a row with an empty cell still match by the other side of a neighbourhood `a | b`.

    The result predicts by its recipe, the record of its call, so the neighbourhood is changed
    there. Under a single predicate, the rows that lack a needed cell are left out already.
    """
    recipe = result._recipe
    if recipe is None or len(Comparison(recipe.neighborhood, recipe.where).operands) == 1:
        return
    old_and_new = result._data.values, objects.data
    frames = [data for data in old_and_new if isinstance(data, pl.DataFrame)]
    gapped = [column.name for frame in frames for column in frame if column.has_nulls()]
    neighborhood = skipping_gaps(recipe.neighborhood, gapped, objects.columns)
    if neighborhood is not None:
        result._recipe = dataclasses.replace(recipe, neighborhood=neighborhood)


def _read_unrecorded(
    file: str, reading: Reading, named: list[str], model: SavedModel
) -> tuple[Table, Objects]:
    """The new rows and their objects, for a model without columns. `named` is --column."""
    table = formats.read(file, reading, names=named, words=[])
    if not named and table.default_column:
        named = [table.default_column]
    elif not named and model.settings.choice.kind == "records":
        named = table.cells.columns
    choice = dataclasses.replace(model.settings.choice, column=named)
    types = model.types()
    return table, rows.gather(table, choice, model.comparison(), types if types.is_frame else None)


def _read_as_recorded(
    file: str, reading: Reading, named: list[str], model: SavedModel
) -> tuple[Table, Objects]:
    """The new rows and their objects, read as the model's rows were. `named` is --column."""
    settings = model.settings
    old_names = [] if settings.is_lines else list(settings.headers.values())
    words = [*old_names, *re.findall(r"\w+", " ".join(old_names))]
    # For a file of unknown format, any `names` make it a table, but `words` only if its first line
    # has one. A single old column is only among the words, since it may come as plain lines.
    names = named + old_names if len(old_names) > 1 else named
    table = formats.read(file, reading, names=names, words=words)
    renamed = _under_old_names(table, _matched_columns(table, settings, named))
    try:
        return table, rows.gather(renamed, settings.choice, model.comparison(), model.types())
    except ValueError as error:
        # The model has settled the kind, so this command has no --as.
        raise ValueError(str(error).replace(cells.OR_AS_TEXT, "")) from error


def _matched_columns(table: Table, settings: ParseSettings, named: list[str]) -> dict[str, str]:
    """For each column that the model needs, the new table's column that stands for it."""
    matched = _matched_by_position(table, settings, named)
    try:
        for name, written in settings.headers.items():
            if name not in matched:
                matched[name] = table.find(written)
    except ValueError as error:
        raise ValueError(f"{error} If they have other names, give those with --column.") from None
    return matched


def _matched_by_position(table: Table, settings: ParseSettings, named: list[str]) -> dict[str, str]:
    """The new column for each compared old one, or nothing if they must be matched by name."""
    # A run without --column compared the columns that its predicates named.
    not_grouping = [name for name in settings.headers if name not in settings.choice.by]
    old = settings.choice.column or not_grouping
    either_is_lines = settings.is_lines or table.format == "lines"
    both_have_one_column = table.cells.width == 1 and len(settings.headers) == 1
    if named:
        new = table.select(named)
    elif either_is_lines and both_have_one_column:  # Plain lines have no name to match.
        new = table.cells.columns
    elif table.default_column and len(old) == 1:  # A plugin's reader says what to compare.
        new = [table.default_column]
    else:
        return {}
    if len(new) != len(old):
        raise ValueError(
            f"The clusters were made from {count(len(old), 'column')}, {', '.join(old)}. "
            f"Name as many with --column, not {len(new)}."
        )
    return dict(zip(old, new, strict=True))


def _under_old_names(table: Table, matched: dict[str, str]) -> Table:
    """The table with the model's names. Other columns stay: they may show the decimal mark."""
    others = [name for name in table.cells.columns if name not in matched.values()]
    free_names = unique(others, taken=list(matched))
    sources = matched | dict(zip(free_names, others, strict=True))
    renamed = pl.DataFrame({name: table.cells[source] for name, source in sources.items()})
    return dataclasses.replace(table, cells=renamed, header=renamed.columns)
