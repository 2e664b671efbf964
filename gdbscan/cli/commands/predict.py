"""`gdbscan predict`."""

import dataclasses
import re
from typing import Any

import click
import polars as pl

import gdbscan as gd
from gdbscan.cli.objects import rows
from gdbscan.cli.objects.base import Objects, Types
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.options.base import only, take, value
from gdbscan.cli.options.data import OBJECTS, READING, WRITING
from gdbscan.cli.remedies import in_the_commands_terms
from gdbscan.cli.results import columns, models, summary
from gdbscan.cli.results.models import Habits
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Reading, Table, unique
from gdbscan.cli.terminal import count, say
from gdbscan.data import is_frame

_OWN = [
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
    params=[*_OWN, *READING, *WRITING],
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
    result, habits = models.load(model)
    if split is not None:
        habits = dataclasses.replace(habits, choice=dataclasses.replace(habits.choice, split=split))
    table, objects = _read(file, take(Reading, given), result, habits, list(column))
    _allow_gaps(result, objects)
    to = formats.output_format(output, to, table)

    with in_the_commands_terms(table.places[objects.rows]):
        labels = result.predict(objects.data, by=objects.by, progress=False if quiet else None)
    added = columns.of_prediction(table, objects, labels, habits.spellings)
    if output is not None:
        formats.write(table, added, output, to)
    if not quiet:
        lines = summary.of_prediction(table, objects, added, result.n_clusters)
        say(*lines, *summary.closing(output), err=files.is_standard_output(output))


def _comparison(result: gd.Clustering, mentioned: list[str]) -> Comparison:
    recipe = result._recipe
    return Comparison(gd.Ball(0) if recipe is None else recipe.neighborhood, mentioned)


def _allow_gaps(result: gd.Clustering, objects: Objects) -> None:
    """Let the operands of `a | b` pass over the empty cells of the old rows and the new."""
    frames = [
        data for data in (result._data.values, objects.data) if isinstance(data, pl.DataFrame)
    ]
    gapped = [column.name for frame in frames for column in frame if column.has_nulls()]
    comparison = _comparison(result, [])
    if result._recipe is not None and len(comparison.operands) > 1:
        near = comparison.around_gaps(gapped, objects.columns)
        if near is not None:
            result._recipe = dataclasses.replace(result._recipe, neighborhood=near)


def _read(
    file: str, reading: Reading, result: gd.Clustering, habits: Habits, named: list[str]
) -> tuple[Table, Objects]:
    choice, headers = habits.choice, habits.headers
    comparison = _comparison(result, habits.mentioned)
    types = Types(habits.numeric, habits.times, is_frame(result._data.values), habits.trims_groups)
    if not headers:  # saved from Python
        table = formats.read(file, reading, named, [])
        every = table.cells.columns if choice.kind == "records" else []
        usual = [table.default_column] if table.default_column else every
        choice = dataclasses.replace(choice, column=named or usual)
        return table, rows.gather(table, choice, comparison, types if types.is_frame else None)

    # One column may come as lines of text, unless the first of them has its name.
    names = [] if habits.is_lines else list(headers.values())
    words = [*names, *re.findall(r"\w+", " ".join(names))]
    table = formats.read(file, reading, named + names * (len(names) > 1), words)
    alone = table.cells.width == len(headers) == 1 and (habits.is_lines or table.format == "lines")
    own = table.cells.columns if alone and not named else table.select(named)
    old = choice.column or [name for name in headers if name not in choice.by]
    if table.default_column and not own and len(old) == 1:
        own = [table.default_column]
    if own and len(own) != len(old):
        raise ValueError(
            f"The clusters were made from {count(len(old), 'column')}, {', '.join(old)}. "
            f"Name as many with --column, not {len(own)}."
        )
    found = dict(zip(old, own, strict=False))
    try:
        found |= {name: table.find(headers[name]) for name in headers if name not in found}
    except ValueError as error:
        raise ValueError(f"{error} If they have other names, give those with --column.") from None

    # Under their old names. The other columns stay, since they may show the decimal mark.
    others = [name for name in table.cells.columns if name not in found.values()]
    found |= zip(unique(others, list(found)), others, strict=True)
    cells = pl.DataFrame({name: table.cells[new] for name, new in found.items()})
    view = dataclasses.replace(table, cells=cells, header=cells.columns)
    try:
        return table, rows.gather(view, choice, comparison, types)
    except ValueError as error:
        raise ValueError(re.sub(r", or pass --as text .*", ".", str(error))) from error
