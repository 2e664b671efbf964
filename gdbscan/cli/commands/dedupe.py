"""`gdbscan dedupe`: run `gd.dedupe` on a file, and write the rows with their clusters.

The summary prints what was chosen as a `gdbscan cluster` command, which the user can then change.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import click
import polars as pl

import gdbscan as gd
from gdbscan.checks import brief, is_placeholder
from gdbscan.cli import jobs, models
from gdbscan.cli.calls import parameters_of
from gdbscan.cli.jobs import FileJob
from gdbscan.cli.models import ParseSettings, SavedModel
from gdbscan.cli.objects import ObjectChoice, cells, numerals
from gdbscan.cli.options import (
    JOBS,
    KEEPING,
    LINKING,
    OBJECTS,
    OLD_FILE,
    READING,
    SCORING,
    WRITING,
    only,
    take,
    value,
    without,
)
from gdbscan.cli.outputs import Outputs
from gdbscan.cli.request import Request
from gdbscan.cli.tables import files
from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import shell_line
from gdbscan.deduplication.records import informative_columns
from gdbscan.registry import registry

_COLUMN = value(
    "-c --column --columns",
    "NAMES",
    "The column of names, or the columns of records: a list a,b or a range a..z. May be repeated."
    "  [default: all that no other option names]",
    multiple=True,
)
_PREVIOUS = value(
    "--previous",
    "MODEL",
    "The --save of an earlier file. Its clusters keep their ids and names.",
    OLD_FILE,
)
_KNOWN = only(LINKING, "source", "corrections", "must_link", "cannot_link", "id_column")
_REPEATED = [*only(OBJECTS, "by"), *_KNOWN, *SCORING, *without(READING, "file")]
"""The options that mean the same to `gdbscan cluster`."""


@click.command(
    params=[_COLUMN, _PREVIOUS, *_REPEATED, *only(READING, "file"), JOBS, *WRITING, *KEEPING],
    epilog="""\b
Examples:
  Spellings of one name, or records of one person:
    gdbscan dedupe firms.csv -c name -o out.csv
    gdbscan dedupe people.xlsx -o out.xlsx
  Two lists, of which neither has duplicates of its own:
    gdbscan dedupe products.csv -c title --source shop -o out.csv
  Review the clusters in a browser, and apply the marks that you download there:
    gdbscan dedupe firms.csv -c name --report review.html
    gdbscan dedupe firms.csv -c name --corrections corrections.csv -o out.csv --save may.gdbscan
  The next file, with the same ids:
    gdbscan dedupe june.csv --previous may.gdbscan -o out.csv --save june.gdbscan""",
    short_help="Find the duplicates in a file, with nothing to tune.",
    no_args_is_help=True,
)
def dedupe(previous: str | None, **given: Any) -> None:
    """Write the rows of FILE with a cluster for those that stand for the same thing.

    It chooses the cleaning, the metric and the radius, and prints them as a `gdbscan cluster`
    command that you can change. A row with no duplicate is cluster -1.

    FILE is CSV, TSV, JSON Lines, Parquet, Excel or one string a line, perhaps gzipped; - is
    standard input.
    """
    outputs = take(Outputs, given)
    request = Request(given)
    earlier = None if previous is None else _load_earlier(previous)
    if earlier:
        request.choice = _defaulting_to(earlier.settings, request.choice)
    outputs.check(request)
    files.check_outputs([outputs.output, outputs.report], [previous] if previous else [])

    job = _read(request, earlier)
    outputs.prepare(job)
    if job.objects.groups is not None:  # As text, groups mean the same in the next file.
        job.arguments["by"] = job.objects.group_names
    result = job.call(gd.dedupe, source=job.sources, previous=earlier.result if earlier else None)
    chosen = _options_of(result.ball)
    if earlier is None:
        command = _equivalent_command(job, chosen, result.is_split, outputs)
        lines = ["This command gives the same clusters, and you can change it:", f"  {command}"]
    else:
        lines = [f"Chose {shell_line(chosen)} for these rows and the earlier ones together."]
    outputs.write(job, result, result, lines)


# The columns.


def _read(request: Request, earlier: SavedModel | None) -> FileJob:
    """Read the file. One column is text, and several are records of text."""
    table = jobs.read_table(request)
    choice = jobs.with_default_columns(request, table)
    if earlier is not None:
        _check_groups(table.select(choice.by), earlier.settings)
    elif choice.column or table.cells.width > 1:
        named = table.select(choice.column)
        if not named:
            _check_single_header(table)
        kept = _informative(table, named or _free_columns(request, table))
        if kept != named:  # The review page and the printed command name only what was compared.
            choice = dataclasses.replace(choice, column=table.as_written(kept))
    are_records = len(table.select(choice.column)) > 1
    choice = dataclasses.replace(choice, kind="records" if are_records else "text")
    # This ball only tells how to read the cells. `gd.dedupe` chooses the real one.
    ball = gd.Ball(0, "fellegi_sunter" if are_records else None)
    return jobs.of_rows(request, table, choice, ball)


def _check_single_header(table: Table) -> None:
    """Refuse a table whose first row seems to hold the columns' names, below those of their groups.

    It might be data too, so the user must say. A name in --column shows which row is the header.
    """
    has_found_header = table.has_header and table.format in ("csv", "tsv", "xlsx")
    if not has_found_header or table.cells.height < 2:
        return
    columns = list(map(cells.text, table.cells))
    first_row = pl.Series([column[0] for column in columns], dtype=pl.String)
    is_year = first_row.str.contains(r"^(19|20)\d\d$")
    is_word = first_row.str.contains(r"^[\W_]*\p{L}")
    if not (is_word | is_year).all():
        return
    for at, column in enumerate(columns):
        if column[0] is None or is_placeholder(column[0]):
            continue
        # A group's name spans columns: the cells to its right are empty, or repeat it.
        to_the_left = [name.strip() for name in table.header[:at]]
        is_spanned = any(to_the_left) and table.header[at].strip() in ("", to_the_left[-1])
        is_text = not numerals.looks_numeric(column.head(1))
        heads_numbers = is_text and numerals.looks_numeric(column.slice(1))
        if is_spanned or heads_numbers:
            raise ValueError(
                f"The header seems to have two rows: {brief(column[0])} in row "
                f"{table.row_numbers[0]} looks like a column's name. Keep one row of names, or "
                "name the columns to compare with --column."
            )


def _free_columns(request: Request, table: Table) -> list[str]:
    """The columns that no option, such as --by or --truth, names."""
    named = table.select([*request.choice.by, *request.knowledge.columns.values()])
    free = [name for name in table.cells.columns if name not in named]
    if not free:
        raise ValueError(f"No column is left to compare. Name one with --column. {table.listing()}")
    return free


def _informative(table: Table, columns: list[str]) -> list[str]:
    """Those of these columns that `gd.dedupe` would compare. The table's notes name the others."""
    if len(columns) == 1:
        return columns
    texts = pl.DataFrame([cells.text(table.cells[name]) for name in columns])
    filled = texts.filter(pl.any_horizontal(pl.all().is_not_null()))
    informative = informative_columns(gd.Data(filled))
    if dropped := [name for name in columns if name not in informative]:
        table.notes.append(
            f"Did not compare {', '.join(dropped)}: row ids and constants tell nothing."
        )
    return [name for name in columns if name in informative]


# --previous.


def _load_earlier(path: str) -> SavedModel:
    """The model of --previous, if a run of `dedupe` can go on from it."""
    result, settings = models.load(path)
    if settings.choice.kind not in ("text", "records"):
        raise ValueError(f"{path} holds no strings or records. Save one with `gdbscan dedupe`.")
    if not settings.headers and result._recipe and result._recipe.by:
        raise ValueError(f"{path} was saved from Python with by=. Go on from it there.")
    return SavedModel(result, settings)


def _defaulting_to(earlier: ParseSettings, choice: ObjectChoice) -> ObjectChoice:
    """The user's choice, in which --column and --by default to those of the earlier run."""
    columns = [] if earlier.is_lines else [earlier.headers[name] for name in earlier.choice.column]
    by = [earlier.headers[name] for name in earlier.choice.by]
    return dataclasses.replace(choice, column=choice.column or columns, by=choice.by or by)


def _check_groups(by: list[str], earlier: ParseSettings) -> None:
    """Refuse other --by columns than before. A saved group includes its columns' names."""
    earlier_by = list(earlier.choice.by)
    if by != earlier_by:
        had = f"--by {','.join(earlier_by)}" if earlier_by else "no --by"
        raise ValueError(f"The run of --previous had {had}. Use columns of just those names.")


# The choice, as a command.


def _equivalent_command(job: FileJob, chosen: list[str], is_split: bool, outputs: Outputs) -> str:
    file = job.request.file
    is_like_option = file.startswith("-") and file != files.STREAM
    words = ["gdbscan", "cluster", f"./{file}" if is_like_option else file]
    for column in job.choice.column:
        words += ["-c", column]
    words += [*chosen, "--min-samples", "2"]
    if is_split:
        words.append("--split-chains")
    words += _as_typed(_REPEATED)
    if not outputs.overwrite_input:
        words += _as_typed(only(WRITING, "output", "to"))
    return shell_line(words)


def _options_of(ball: gd.Ball) -> list[str]:
    key = [] if ball.key is None else ["--key", _call_text(ball.key, "key")]
    return [*key, "--metric", _call_text(ball.metric, "metric"), "--eps", repr(ball.eps)]


def _call_text(thing: Any, kind: str) -> str:
    """How the user would type this registered metric or key. Defaults are left out."""
    if isinstance(thing, str):
        return thing
    actual = parameters_of(thing)
    for entry in registry.entries(kind):
        # The registry holds an instance of a metric, but the class of a key.
        is_variant = bool(actual) and type(thing) in (entry.value, type(entry.value))
        if entry.value is thing or is_variant:
            defaults = parameters_of(entry.value)
            changed = [
                f"{name}={value!r}" for name, value in actual.items() if value != defaults.get(name)
            ]
            return f"{entry.name}({', '.join(changed)})" if changed else entry.name
    raise ValueError(f"{thing!r} is no registered {kind}.")


def _as_typed(options: list[Any]) -> Iterator[str]:
    """The words with which the user gave these options."""
    given = click.get_current_context().params
    for option in options:
        values = given[option.name] if option.multiple else [given[option.name]]
        for each in values:
            if each not in (None, False):
                yield option.opts[0]
                if not option.is_flag:
                    yield each
