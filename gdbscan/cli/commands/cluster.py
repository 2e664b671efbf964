"""`gdbscan cluster`."""

import warnings
from typing import Any

import click

from gdbscan.cli.job import Job
from gdbscan.cli.methods.catalog import METHODS
from gdbscan.cli.methods.scheduler import connected
from gdbscan.cli.options.base import NEW_FILE, choice, value
from gdbscan.cli.options.data import GRAPH, OBJECTS, PLOT, READING, WRITING
from gdbscan.cli.options.methods import COMMUNITIES, HIERARCHY, JOBS, METHOD, VARIANTS
from gdbscan.cli.results import columns, models, pictures, summary
from gdbscan.cli.tables import files, formats
from gdbscan.cli.terminal import say

_SPREAD = ("dbscan", "optics", "hdbscan", "scan")
_SCHEDULER = value(
    "--scheduler",
    "ADDRESS",
    "A running Dask scheduler, whose workers make the calls of a costly metric or predicate.",
)
_KEEPING = [
    PLOT,
    choice(
        "--plot-kind",
        ("tree", "reachability", "graph", "points", "sizes"),
        "The picture. By default the first of these that suits the method and the rows.",
    ),
    value("--save", "MODEL", "Keep the clusters for `gdbscan predict` or gd.load.", NEW_FILE),
]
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
        *(*OBJECTS, *METHOD, *HIERARCHY, *VARIANTS, *GRAPH, *COMMUNITIES),
        *(JOBS, _SCHEDULER, *READING, *WRITING, *_KEEPING),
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

    FILE is CSV, TSV, JSON Lines, Parquet, Excel, FASTA, FASTQ or one string a line, perhaps
    gzipped; - is standard input. Noise is cluster -1.
    """
    job, output = Job(given, method), files.or_piped(output)
    METHODS[method].check(method, job.given)
    if scheduler is not None and method not in _SPREAD:
        raise click.UsageError(f"--method {method} takes no --scheduler. Leave it out.")
    if plot_kind and not plot:
        raise click.UsageError("--plot-kind needs a file to draw in. Add --plot FILE.")
    if save is not None and files.is_stream(save):
        raise click.UsageError("--save writes only to a file. Name one, such as firms.gdbscan.")

    job.read([output, plot, save], overwrite_input)
    METHODS[method].check(method, job.given)  # which now has the objects' own options
    to = formats.output_format(output, to, job.table)
    kind = pictures.choose(job, plot_kind) if plot else ""
    if save:
        models.prepare(job)
    with connected(scheduler) as workers:
        result = job.call(METHODS[method].run, **workers)
    if workers and "tasks" not in getattr(result, "ordering", result).stats:
        warnings.warn("Nothing here was costly enough to send to the scheduler.", stacklevel=1)

    added = columns.of_result(job.table, job.objects, result)
    if plot:
        with pictures.drawing(plot) as ax:
            pictures.draw(job, result, kind, ax)
    if save:
        models.save(job, result, save)
    if output is not None:
        formats.write(job.table, added, output, to)
    if not job.quiet:
        lines = [*summary.of_result(job, result, added), *summary.closing(output, plot, save)]
        say(*lines, err=files.is_standard_output(output))
