"""`gdbscan cluster`."""

import os
import sys
import warnings
from typing import Any

import click

from gdbscan.cli import files, formats, models, options, pictures, results
from gdbscan.cli.job import Job
from gdbscan.cli.methods import METHODS
from gdbscan.cli.scheduler import connected
from gdbscan.cli.terminal import say

_SPREAD = ("dbscan", "optics", "hdbscan", "scan")
_EXAMPLES = """\b
Examples:
  Spellings of one name:
    gdbscan cluster firms.csv -c name --clean --metric jaro_winkler --eps 0.1 \\
        --min-samples 2 -o out.csv
  Log lines, from standard input to standard output:
    tail -5000 app.log | gdbscan cluster - --mask-numbers --eps 3 > out.csv
  Points with weights:
    gdbscan cluster towns.parquet -c x,y --eps 10 --weight people --min-samples 50000 -o out.tsv
  Clusters of different densities, with no radius to choose:
    gdbscan cluster points.csv -c x,y --method hdbscan --min-cluster-size 20 -o out.csv
  Predicates by name:
    gdbscan cluster events.csv --neighborhood 'ball(5, key=[x, y]) & ball(30, key=date)'
  Communities, hubs and outliers of a network:
    gdbscan cluster edges.csv --graph --method scan --similarity 0.5 -o nodes.csv"""


@click.command(
    params=[
        *options.OBJECTS,
        *options.METHOD,
        *options.HIERARCHY,
        *options.VARIANTS,
        *options.GRAPH,
        options.JOBS,
        options.SCHEDULER,
        *options.READING,
        *options.WRITING,
        *options.KEEPING,
    ],
    epilog=_EXAMPLES,
    short_help="Write a file's rows with their clusters.",
    no_args_is_help=True,
)
def cluster(
    method: str,
    plot: str | None,
    plot_kind: str | None,
    save: str | None,
    scheduler: str | None,
    output: str | None,
    to: str | None,
    overwrite_input: bool,
    **given: Any,
) -> None:
    """Write the rows of FILE with their cluster, role and canonical spelling.

    FILE is CSV, TSV, JSON Lines, Parquet or one string a line, perhaps gzipped; - is standard
    input. Noise is cluster -1.
    """
    job = Job(given, method)
    METHODS[method].check(method, job.given)
    if scheduler is not None and method not in _SPREAD:
        raise click.UsageError(f"--method {method} takes no --scheduler. Leave it out.")
    if output is None and not sys.stdout.isatty():
        output = files.STREAM
    if plot:
        pictures.check(plot)
    elif plot_kind:
        raise click.UsageError("--plot-kind needs a file to draw in. Add --plot FILE.")
    if save is not None and (
        save == files.STREAM or (os.path.exists(save) and not os.path.isfile(save))
    ):
        raise click.UsageError("--save writes only to a file. Name one, such as firms.gdbscan.")
    files.check_outputs([output, plot, save], job.sources, overwrite_input)

    job.read()
    table, objects = job.table, job.objects
    to = formats.output_format(output or files.STREAM, to, table)
    METHODS[method].check(method, job.given)
    kind = pictures.choose(job, plot_kind) if plot else ""
    if save:
        models.prepare(job)
    with connected(scheduler) as workers:
        result = job.call(METHODS[method].run, **workers)
    if workers and "tasks" not in getattr(result, "ordering", result).stats:
        warnings.warn("Nothing here was costly enough to send to the scheduler.", stacklevel=1)

    added = results.columns(table, objects, result)
    if plot:
        with pictures.drawing(plot) as ax:
            pictures.draw(job, result, kind, ax)
    if save:
        models.save(job, result, save)
    if output is not None:
        formats.write(table, added, output, to)
    if not job.quiet:
        advice = results.advice(objects, result, method, job.given)
        for line in results.summary(table, objects, added, method, advice, output, plot, save):
            say(line, err=files.is_standard_output(output))
