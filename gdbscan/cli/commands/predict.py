"""`gdbscan predict`."""

import dataclasses
import re
from typing import Any

import click
import polars as pl

from gdbscan.cli.objects import rows
from gdbscan.cli.objects.base import Objects
from gdbscan.cli.options.base import only, take, value
from gdbscan.cli.options.data import OBJECTS, READING, WRITING
from gdbscan.cli.remedies import in_the_commands_terms
from gdbscan.cli.results import columns, models, summary
from gdbscan.cli.results.models import Habits
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Reading, Table, unique
from gdbscan.cli.terminal import count, say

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
    table, objects = _read(file, take(Reading, given), habits, list(column))
    to = formats.output_format(output, to, table)

    with in_the_commands_terms(table.places[objects.rows]):
        labels = result.predict(objects.data, by=objects.by, progress=False if quiet else None)
    added = columns.of_prediction(table, objects, labels, habits.spellings)
    if output is not None:
        formats.write(table, added, output, to)
    if not quiet:
        lines = summary.of_prediction(table, objects, added, result.n_clusters)
        say(*lines, *summary.closing(output), err=files.is_standard_output(output))


def _read(file: str, reading: Reading, habits: Habits, named: list[str]) -> tuple[Table, Objects]:
    choice, headers = habits.choice, habits.headers
    if not headers:  # saved from Python
        table = formats.read(file, reading, named, [])
        every = table.cells.columns if choice.kind == "records" else []
        return table, rows.gather(table, dataclasses.replace(choice, column=named or every))

    # One column may come as lines of text, unless the first of them has its name.
    names = [] if habits.is_lines else list(headers.values())
    words = [*names, *re.findall(r"\w+", " ".join(names))]
    table = formats.read(file, reading, named + names * (len(names) > 1), words)
    alone = table.cells.width == len(headers) == 1 and (habits.is_lines or table.format == "lines")
    own = table.cells.columns if alone and not named else table.select(named)
    old = choice.column or [name for name in headers if name not in choice.by]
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
        return table, rows.gather(view, choice, None, habits.mentioned, habits.numeric)
    except ValueError as error:
        raise ValueError(re.sub(r", or pass --as text .*", ".", str(error))) from error
