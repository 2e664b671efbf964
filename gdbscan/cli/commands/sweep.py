"""`gdbscan sweep`."""

import sys
from typing import Any

import click
import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.choosing.api import MAX_RADII
from gdbscan.cli.job import SPACE, Job
from gdbscan.cli.methods.catalog import METHODS
from gdbscan.cli.objects import cells
from gdbscan.cli.options.base import choice, flag, number, only, value, without
from gdbscan.cli.options.data import PLOT, READING, WRITING
from gdbscan.cli.options.methods import JOBS, METHOD
from gdbscan.cli.results import pictures, summary
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import say


def _list_or_range(text: str) -> tuple[list[float], bool]:
    """The numbers, and whether they are the ends of a range."""
    is_range = ".." in text
    parts = text.split("..", 1) if is_range else text.split(",")
    return [number(part.strip()) for part in parts], is_range


_OWN = [
    value(
        "--eps --radii radii",
        "LIST",
        "Radii such as 1,2,4 or 0.05..0.5.  [default: around what `gdbscan suggest` gives]",
        _list_or_range,
    ),
    value(
        "--steps",
        "N",
        "The most radii in a range.  [default: 20]",
        click.IntRange(2, MAX_RADII),
    ),
    value("--truth", "NAME", "A column of known clusters. Adds the scores ari and pair_f."),
    choice(
        "--noise",
        ("singletons", "class"),
        "For those scores: each noise row stands alone, or all are one.  [default: singletons]",
    ),
    flag("--dbcv", "Add a score that needs no truth. Its time is quadratic."),
    *only(METHOD, "border", "duplicates"),
]


@click.command(
    params=[*SPACE, *_OWN, PLOT, JOBS, *READING, *without(WRITING, "overwrite_input")],
    epilog="""\b
Examples:
  gdbscan sweep firms.csv -c name --clean --min-samples 2 --eps 0,1,2,3
  gdbscan sweep firms.csv -c name --clean --metric jaro_winkler --truth entity --plot sweep.png
  gdbscan sweep points.csv -c x,y --eps 0.1..2 --steps 10 --dbcv -o table.csv""",
    short_help="Compare the clusters at many radii.",
    no_args_is_help=True,
)
def sweep(
    radii: tuple[list[float], bool] | None,
    steps: int | None,
    truth: str | None,
    plot: str | None,
    output: str | None,
    to: str | None,
    **given: Any,
) -> None:
    """Show the clusters, noise and largest cluster of FILE at each of many radii."""
    if output is None and (to or not sys.stdout.isatty()):
        output = files.STREAM
    if steps is not None and radii is not None and not radii[1]:
        raise click.UsageError("--steps is for a range such as --eps 0.1..2. Leave it out.")
    if given["noise"] is not None and truth is None:
        raise click.UsageError("--noise is for the scores against known clusters. Add --truth.")
    job = Job(given)
    job.read([output, plot])
    to = formats.output_format(output, to, None)
    known = None if truth is None else _truth(job, truth)
    table = job.call(gd.sweep, radii=_radii(job, radii, steps or 20), truth=known)
    if plot:
        with pictures.drawing(plot) as ax:
            gd.plot.sweep(table, ax)
    if output is not None:
        rows = Table.of(pl.DataFrame(table.columns, nan_to_null=True), to)
        formats.write(rows, pl.DataFrame(), output, to)
    if not files.is_standard_output(output) and (output is None or not job.quiet):
        say(*repr(table).split("\n"), err=False)
    if not job.quiet:
        lines = [*summary.notes(job.table, job.objects), *_verdict(table)]
        say(*lines, *summary.written(output, plot), err=files.is_standard_output(output))


def _radii(job: Job, radii: tuple[list[float], bool] | None, steps: int) -> Any:
    if radii is None:

        def suggested(data: Any, **given: Any) -> gd.Suggestion:
            others = ("border", "dbcv", "duplicates", "noise")
            return gd.suggest_eps(data, **{k: v for k, v in given.items() if k not in others})

        try:
            return job.call(suggested).radii(steps)
        except ValueError as error:
            if "k-distance" not in str(error) and "is a core" not in str(error):
                raise
            raise ValueError(f"{error} Or give the radii with --eps.") from error
    values, is_range = radii
    if not is_range:
        return values
    low, high = sorted(values)
    if isinstance(low, int) and isinstance(high, int) and 2 < high - low < steps:
        return range(low, high + 1)
    return [float(f"{eps:.12g}") for eps in np.linspace(low, high, steps)]


def _truth(job: Job, name: str) -> list[Any]:
    if job.network.graph and job.network.nodes is None:
        raise click.UsageError("With --graph, --truth names a column of a file of --nodes.")
    labels = cells.groups(job.table.cells[job.table.find(name)]).gather(job.objects.rows)
    return [-1 if label == "-1" else label for label in labels.to_list()]


def _verdict(table: gd.Sweep) -> list[str]:
    if not table.n_clusters.any():
        return [f"No row is a core at any of these radii. Try {METHODS['dbscan'].if_none}."]
    if table.largest.min() > 0.9:
        return [f"One cluster holds nearly every row at each. Try {METHODS['dbscan'].if_one}."]
    lines = []
    for score in ("ari", "dbcv"):
        if score in table.columns and not np.isnan(table[score]).all():
            best = table.best(score)
            lines.append(f"The best {score.upper()}, {best[score]:.3f}, is at --eps {best.eps:g}.")
            if best.eps == table.eps[-1]:
                lines[-1] += " A larger radius may do better still."
    return lines
