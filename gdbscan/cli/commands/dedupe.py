"""`gdbscan dedupe`: run `gd.dedupe` on a file, and write the rows with their clusters.

The summary prints what was chosen as a `gdbscan cluster` command, which the user can then change.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import click
import polars as pl

import gdbscan as gd
from gdbscan.cli import models
from gdbscan.cli.calls import call_text
from gdbscan.cli.objects import cells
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
    files.check_outputs([outputs.output, outputs.report], [previous] if previous else [])
    request = _DedupeRequest(given, previous)
    outputs.read(request)
    if request.objects.groups is not None:  # As text, groups mean the same in the next file.
        request.arguments["by"] = request.objects.by
    result = request.call(gd.dedupe, source=request.sources, previous=request.previous)
    outputs.write(request, result, result, list(_choice_lines(request, result, outputs)))


class _DedupeRequest(Request):
    """A request whose objects are one column of text, or records of text."""

    def __init__(self, options: dict[str, Any], previous: str | None) -> None:
        super().__init__(options)
        self.previous: gd.Clustering | None = None
        if previous is not None:
            self.previous, self._earlier = models.load(previous)
            self._read_as_earlier(previous)

    def choose_columns(self, table: Table) -> None:
        """Leave out ids and constants. One remaining column is text, and several are records."""
        super().choose_columns(table)
        columns = table.select(self.choice.column)
        if self.previous is not None:
            self._check_groups(table.select(self.choice.by))
        elif columns or table.cells.width > 1:
            columns = self._keep_informative(table, columns or self._free_columns(table))
        kind = "records" if len(columns) > 1 else "text"
        self.choice = dataclasses.replace(self.choice, kind=kind)

    def neighborhood(self) -> Any:
        """A stand-in that tells `Request` how to read the cells. `gd.dedupe` picks the real one."""
        return gd.Ball(0, "fellegi_sunter" if self.choice.kind == "records" else None)

    def _free_columns(self, table: Table) -> list[str]:
        """The columns that no option, such as --by or --truth, names."""
        named = table.select([*self.choice.by, *self.knowledge.columns.values()])
        free = [name for name in table.cells.columns if name not in named]
        if not free:
            raise ValueError(
                f"No column is left to compare. Name one with --column. {table.listing()}"
            )
        return free

    def _keep_informative(self, table: Table, columns: list[str]) -> list[str]:
        """Drop the columns that `gd.dedupe` would ignore, and return the others.

        They are dropped from `self.choice` too, so that the review page and the printed command
        name only the columns that were compared.
        """
        kept = columns
        if len(columns) > 1:
            texts = pl.DataFrame([cells.text(table.cells[name]) for name in columns])
            filled = texts.filter(pl.any_horizontal(pl.all().is_not_null()))
            kept = list(map(str, informative_columns(gd.Data(filled))))
        if kept != columns:
            dropped = ", ".join(name for name in columns if name not in kept)
            table.notes.append(f"Did not compare {dropped}: row ids and constants tell nothing.")
        if kept != table.select(self.choice.column):
            written = dict(zip(table.cells.columns, table.header, strict=True))
            self.choice = dataclasses.replace(self.choice, column=[written[name] for name in kept])
        return kept

    def _read_as_earlier(self, path: str) -> None:
        """By default, take the columns of the earlier run."""
        earlier = self._earlier
        if earlier.choice.kind not in ("text", "records"):
            raise ValueError(f"{path} holds no strings or records. Save one with `gdbscan dedupe`.")
        recipe = self.previous._recipe if self.previous else None
        if not earlier.headers and recipe and recipe.by:
            raise ValueError(f"{path} was saved from Python with by=. Go on from it there.")
        columns = [] if earlier.is_lines else [earlier.headers[n] for n in earlier.choice.column]
        by = [earlier.headers[name] for name in earlier.choice.by]
        self.choice = dataclasses.replace(
            self.choice, column=self.choice.column or columns, by=self.choice.by or by
        )

    def _check_groups(self, by: list[str]) -> None:
        """Refuse other --by columns than before. A saved group includes its columns' names."""
        earlier = list(self._earlier.choice.by)
        if by != earlier:
            had = f"--by {','.join(earlier)}" if earlier else "no --by"
            raise ValueError(f"The run of --previous had {had}. Use columns of just those names.")


def _choice_lines(
    request: _DedupeRequest, result: gd.Deduplication, outputs: Outputs
) -> Iterator[str]:
    """The summary's lines about what was chosen."""
    ball = result.ball
    chosen = [] if ball.key is None else ["--key", call_text(ball.key, "key")]
    chosen += ["--metric", call_text(ball.metric, "metric"), "--eps", repr(ball.eps)]
    if request.previous is not None:
        yield f"Chose {shell_line(chosen)} for these rows and the earlier ones together."
        return
    is_like_option = request.file.startswith("-") and request.file != files.STREAM
    words = ["gdbscan", "cluster", f"./{request.file}" if is_like_option else request.file]
    for column in request.choice.column:
        words += ["-c", column]
    words += [*chosen, "--min-samples", "2"]
    if result.is_split:
        words.append("--split-chains")
    words += _as_typed(_REPEATED)
    if not outputs.overwrite_input:
        words += _as_typed(only(WRITING, "output", "to"))
    yield "This command gives the same clusters, and you can change it:"
    yield "  " + shell_line(words)


def _as_typed(options: list[Any]) -> Iterator[str]:
    """The words with which the user gave these options."""
    given = click.get_current_context().params
    for option in options:
        values = given[option.name] if option.multiple else [given[option.name]]
        for each in values:
            if each not in (None, False):
                yield from [option.opts[0]] if option.is_flag else [option.opts[0], each]
