"""`gdbscan cluster`: run one of the registered methods, and write the rows with their clusters.

The command has the shared options of `cli/options.py`, and those that the methods declare (see
`cli/method_options.py`). The result passes through --split-chains, which gives `unfilled`, and then
through --fill. Both are kept, since only `unfilled` has the method's own columns.
"""

import warnings
from typing import Any, cast

import click

import gdbscan as gd
from gdbscan.choosing.suggestion import NoCoresError
from gdbscan.cli import jobs, pictures, summary
from gdbscan.cli.jobs import FileJob
from gdbscan.cli.method_options import MethodOptions, check_arguments, converted
from gdbscan.cli.options import (
    DEFAULT_METHOD,
    GRAPH,
    JOBS,
    KEEPING,
    LINKING,
    METHOD,
    OBJECTS,
    PLOT,
    READING,
    SCORING,
    WRITING,
    choice,
    flag,
    take,
    value,
)
from gdbscan.cli.outputs import Outputs
from gdbscan.cli.request import Request
from gdbscan.errors import UsageError

_SCHEDULER = value(
    "--scheduler",
    "ADDRESS",
    "A running Dask scheduler, whose workers make the calls of a costly metric or predicate.",
)
_DRAWING = [
    PLOT,
    choice(
        "--plot-kind",
        pictures.KINDS,
        "The picture. By default the first of these that suits the method and the rows.",
    ),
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
    gdbscan cluster edges.csv --graph --method scan --similarity auto -o nodes.csv"""
_BEFORE_METHODS = [*OBJECTS, *METHOD]
_REFINING = [
    flag("--split-chains", "Cut clusters that only a chain holds together. --source does so too."),
    flag("--fill", "Let each noise row that can reach a cluster join the nearest."),
]
_AFTER_METHODS = [
    *LINKING,
    *_REFINING,
    *SCORING,
    *GRAPH,
    JOBS,
    _SCHEDULER,
    *READING,
    *WRITING,
    *KEEPING,
    *_DRAWING,
]
_SHARED = [*_BEFORE_METHODS, *_AFTER_METHODS]


class _WithMethodOptions(click.Command):
    """A command that also has the options of the methods that are registered when it runs."""

    def get_params(self, context: click.Context) -> list[click.Parameter]:
        """For click, which calls this to parse the command line and to write the help."""
        of_methods = MethodOptions(_SHARED).for_click()
        return [*_BEFORE_METHODS, *of_methods, *super().get_params(context)]


@click.command(
    cls=_WithMethodOptions,
    params=_AFTER_METHODS,
    epilog=_EXAMPLES,
    short_help="Write a file's rows with their clusters.",
    no_args_is_help=True,
)
def cluster(
    method: str,
    split_chains: bool,
    fill: bool,
    plot_kind: str | None,
    scheduler: str | None,
    **given: Any,
) -> None:
    """Write the rows of FILE with their cluster, role and canonical spelling.

    FILE is CSV, TSV, JSON Lines, Parquet, Excel, one string a line or a plugin's format, perhaps
    gzipped; - is standard input. Noise is cluster -1.
    """
    method_options = MethodOptions(_SHARED)
    texts = method_options.pop_texts(given)
    outputs = take(Outputs, given)
    request = Request(given, method)
    _check_deduplication(request, split_chains, fill)
    method_options.check_clashes(request)
    of_workers = [] if scheduler is None else ["executor"]
    of_files = request.knowledge.argument_names
    check_arguments(request, [*request.arguments, *texts, *of_workers, *of_files])
    request.arguments |= converted(request, texts)
    if fill and request.method.overlaps:
        raise UsageError(f"--fill needs one clustering, and {method} makes many. Leave it out.")
    if plot_kind and not outputs.plot:
        raise UsageError("--plot-kind needs a file to draw in. Add --plot FILE.")
    outputs.check(request)

    job = jobs.read(request)
    outputs.prepare(job)
    check_arguments(request, [*job.arguments, *of_workers])  # Reading has added `key` and the like.
    picture = pictures.choose(job, plot_kind) if outputs.plot else ""

    unfilled = _run_method(job, scheduler)
    if split_chains or job.sources is not None:
        unfilled = job.refine(unfilled.split, source=job.sources)
    result = unfilled
    if fill:
        result = job.refine(unfilled.filled)
        job.objects.notes.append(summary.of_filling(job, unfilled, result))
    if outputs.plot:
        # The picture of a hierarchy shows what was selected in it, and so ignores --fill.
        shown = unfilled if picture == request.method.picture else result
        with pictures.drawing(outputs.plot) as ax:
            pictures.draw(job, shown, picture, ax)
    outputs.write(job, result, unfilled)


def _run_method(job: FileJob, scheduler: str | None) -> gd.Clustering:
    """Cluster the objects, with the workers of a Dask scheduler if one is named."""
    method = job.request.method
    if job.arguments.get("eps") == "auto":
        job.arguments["eps"] = _automatic_radius(job)
    if scheduler is None:
        return cast(gd.Clustering, job.call(method.run))
    with _connected(scheduler) as client:
        if not client.nthreads():
            warnings.warn("The scheduler has no worker yet. Tasks wait for one.", stacklevel=1)
        result = job.call(method.run, executor=client)
    # OPTICS keeps the statistics of its search on the ordering. They have "tasks" only if some were
    # sent to workers.
    searched = result.ordering if method.picture == "reachability" else result
    if "tasks" not in searched.stats:
        warnings.warn("Nothing here was costly enough to send to the scheduler.", stacklevel=1)
    return cast(gd.Clustering, result)


def _check_deduplication(request: Request, split_chains: bool, fill: bool) -> None:
    """Refuse the options that come from `gdbscan dedupe` where they do not apply."""
    method = request.method_name
    given = {
        "--eps auto": request.arguments.get("eps") == "auto" and method != "optics",
        "--split-chains": split_chains,
        "--source": request.knowledge.source is not None,
        "--corrections": request.knowledge.corrections,
    }
    for name, is_given in given.items():
        if is_given and method != DEFAULT_METHOD:
            raise UsageError(f"--method {method} takes no {name}. Use --method {DEFAULT_METHOD}.")
    if fill and given["--source"]:
        raise UsageError("--fill would join rows of one --source. Leave one of them out.")


def _automatic_radius(job: FileJob) -> float:
    """The radius for --eps auto. It is chosen as in `gd.dbscan`, but heeds --core and --where."""
    counts_once = job.arguments.get("duplicates") == "once"
    try:
        eps = job.suggestion("once" if counts_once else None).eps
    except ValueError as error:
        if not isinstance(error.__cause__, NoCoresError):
            raise
        eps = 0.0  # Only repeated values can then make a cluster.
    job.objects.notes.append(f"Chose --eps {eps!r}.")
    return eps


def _connected(address: str) -> Any:
    """A client of the Dask scheduler at this address. The caller closes it."""
    if not address.strip():
        raise UsageError("--scheduler needs an address, such as tcp://HOST:8786.")
    try:
        from distributed import Client
    except ImportError:
        raise click.ClickException("--scheduler needs Dask: pip install 'gdbscan[dask]'.") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise click.ClickException(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`."
        ) from error
