"""`gdbscan suggest` and `gdbscan sweep`."""

import decimal
import sys
from typing import Any

import click
import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli import cells, files, formats, options, pictures, results
from gdbscan.cli.job import Job
from gdbscan.cli.methods import METHODS
from gdbscan.cli.table import Table
from gdbscan.cli.terminal import count, say

_SPACE = [
    *options.without(options.OBJECTS, "by"),
    *options.only(options.METHOD, "min_samples", "metric", "core", "index"),
    *options.only(options.GRAPH, "graph", "length", "nodes", "node_column"),
]


@click.command(
    params=[
        *_SPACE,
        *options.SUGGESTING,
        options.PLOT,
        options.JOBS,
        *options.READING,
        *options.only(options.WRITING, "quiet"),
    ],
    epilog="""\b
Examples:
  gdbscan suggest firms.csv -c name --clean --metric normalized_levenshtein --min-samples 2
  gdbscan suggest points.csv -c x,y --min-samples 10 --plot curve.png""",
    no_args_is_help=True,
)
def suggest(plot: str | None, **given: Any) -> None:
    """Print a first --eps for FILE: the knee of its k-distance curve.

    Only the number goes to standard output.
    """
    job = _prepared(given, None, plot)
    suggestion = job.call(gd.suggest_eps)
    if plot:
        with pictures.drawing(plot) as ax:
            gd.plot.k_distance(suggestion, ax)
    # Rounded up, so that what is a core at the knee is one at the printed radius.
    eps = float(decimal.Context(3, decimal.ROUND_UP).create_decimal(repr(suggestion.eps)))
    if not job.quiet:
        counted = job.given.get("duplicates", "count" if "weights" in job.given else "once")
        unit = "node" if job.network.graph else "row" if counted == "count" else "distinct value"
        things = count(len(suggestion.curve), unit)
        for line in results.notes(job.table, job.objects):
            say(line)
        say(f"The knee is at --eps {eps:g}, where {suggestion.share:.0%} of {things} are cores.")
        say(f"`gdbscan sweep` shows the clusters around it.{f' Wrote {plot}.' * bool(plot)}")
    say(f"{eps:g}", err=False)


@click.command(
    params=[
        *_SPACE,
        *options.SWEEPING,
        *options.only(options.METHOD, "border", "duplicates"),
        options.PLOT,
        options.JOBS,
        *options.READING,
        *options.without(options.WRITING, "overwrite_input"),
    ],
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
    steps: int,
    truth: str | None,
    plot: str | None,
    output: str | None,
    to: str | None,
    **given: Any,
) -> None:
    """Show the clusters, noise and largest cluster of FILE at each of many radii."""
    if output is None and (to or not sys.stdout.isatty()):
        output = files.STREAM
    job = _prepared(given, output, plot)
    to = formats.output_format(output or files.STREAM, to, None)
    known = None if truth is None else _truth(job, truth)
    table = job.call(gd.sweep, radii=_radii(job, radii, steps), truth=known)
    if plot:
        with pictures.drawing(plot) as ax:
            gd.plot.sweep(table, ax)
    if output is not None:
        frame = pl.DataFrame(table.columns, nan_to_null=True)
        formats.write(Table(frame[:, :1], ["eps"], np.empty(0), to), frame[:, 1:], output, to)
    if not files.is_standard_output(output) and (output is None or not job.quiet):
        for line in repr(table).split("\n"):
            say(line, err=False)
    if not job.quiet:
        lines = [*results.notes(job.table, job.objects), *_verdict(table)]
        for line in [*lines, *results.written(output, plot)]:
            say(line, err=files.is_standard_output(output))


def _prepared(given: dict[str, Any], output: str | None, plot: str | None) -> Job:
    job = Job(given)
    METHODS["dbscan"].check("dbscan", {k: k for k in ("core", "min_samples") if k in job.given})
    if plot:
        pictures.check(plot)
    files.check_outputs([output, plot], job.sources)
    job.read()
    return job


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
    labels = cells.text(job.table.cells[job.table.find(name)]).gather(job.objects.rows)
    return [-1 if label in ("-1", "-1.0") else label for label in labels.to_list()]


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
