"""`gdbscan cluster`: run one of the registered methods, and write the rows with their clusters.

The command has the shared options of `cli/options.py`, and those that each `Method` declares, in
`cli/methods.py` or in a plugin. Methods may give one option different types. So its value stays
text until --method is known, and is then converted.

The options are checked twice: before the file is read, so that a mistake fails at once, and after,
since reading adds arguments. The result then passes through --split-chains, which gives `unfilled`,
and through --fill. Both results are kept, since only `unfilled` has the method's own columns.
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, cast

import click

import gdbscan as gd
from gdbscan.choosing.suggestion import NoCoresError
from gdbscan.cli import pictures, summary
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
from gdbscan.cli.terminal import flag_of
from gdbscan.errors import UsageError
from gdbscan.protocols.command import Option
from gdbscan.registry import PluginError, registry

_MOST_ADVISED = 3  # An error names the methods that take an option, if there are so few.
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
_PREFIX = "of_method_"  # It keeps the values of the methods' options apart from the shared ones.


class _WithMethodOptions(click.Command):
    """A command that also has the options of the methods that are registered when it runs."""

    def get_params(self, context: click.Context) -> list[click.Parameter]:
        declared = _declared_options()
        of_methods = [_as_click_option(by_method) for by_method in declared.values()]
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
    # `typed` has the methods' own options, still as the user typed them.
    typed = {name: given.pop(_PREFIX + name) for name in _declared_options()}
    typed = {name: text for name, text in typed.items() if text is not None}
    outputs = take(Outputs, given)
    request = Request(given, method)
    # These arguments are passed to the method too, but are not among `request.arguments` yet.
    later = [] if scheduler is None else ["executor"]
    later += request.knowledge.pair_files
    if request.knowledge.priority is not None:
        later.append("priority")
    _check_deduplication(request, split_chains, fill)
    _check_options(request, [*request.arguments, *typed, *later])
    request.arguments |= _converted(request, typed)
    if fill and request.method.overlaps:
        raise UsageError(f"--fill needs one clustering, and {method} makes many. Leave it out.")
    if plot_kind and not outputs.plot:
        raise UsageError("--plot-kind needs a file to draw in. Add --plot FILE.")

    outputs.read(request)
    _check_options(request, [*request.arguments, *later])  # Reading has added `key` and the like.
    kind = pictures.choose(request, plot_kind) if outputs.plot else ""

    unfilled = _run_method(request, scheduler)
    if split_chains or request.sources is not None:
        unfilled = request.refine(unfilled.split, source=request.sources)
    result = unfilled
    if fill:
        result = request.refine(unfilled.filled)
        request.objects.notes.append(summary.of_filling(request, unfilled, result))
    if outputs.plot:
        # The picture of a hierarchy shows what was selected in it, and so ignores --fill.
        shown = unfilled if kind == request.method.picture else result
        with pictures.drawing(outputs.plot) as ax:
            pictures.draw(request, shown, kind, ax)
    outputs.write(request, result, unfilled)


def _run_method(request: Request, scheduler: str | None) -> gd.Clustering:
    """Cluster the objects, with the workers of a Dask scheduler if one is named."""
    if request.arguments.get("eps") == "auto":
        request.arguments["eps"] = _automatic_radius(request)
    with _connected(scheduler) as workers:
        result = request.call(request.method.run, **workers)
    # OPTICS keeps the statistics of its search on the ordering. They have "tasks" only if some were
    # sent to workers.
    searched = result.ordering if request.method.picture == "reachability" else result
    if workers and "tasks" not in searched.stats:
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


def _automatic_radius(request: Request) -> float:
    """The radius for --eps auto. It is chosen as in `gd.dbscan`, but heeds --core and --where."""
    counts_once = request.arguments.get("duplicates") == "once"
    try:
        eps = request.suggestion("once" if counts_once else None).eps
    except ValueError as error:
        if not isinstance(error.__cause__, NoCoresError):
            raise
        eps = 0.0  # Only repeated values can then make a cluster.
    request.objects.notes.append(f"Chose --eps {eps!r}.")
    return eps


def _declared_options() -> dict[str, dict[str, Option]]:
    """For each name of an option, the methods that declare it, and how each does.

    An option that clashes with the command or an earlier method is left out. Only the method that
    declares it then fails, in `_check_options`.
    """
    # An option clashes if the command has its flag, or if it is a switch for one method and takes
    # a value for another.
    shared = {name for option in _SHARED for name in option.opts} | {"--help"}
    declared: dict[str, dict[str, Option]] = {}
    for entry in registry.entries("method"):
        for option in entry.value.options:
            earlier = declared.get(option.name, {}).values()
            agrees = all((other.type is bool) == (option.type is bool) for other in earlier)
            if agrees and option.flag not in shared:
                declared.setdefault(option.name, {})[entry.name] = option
    return declared


def _as_click_option(by_method: dict[str, Option]) -> click.Option:
    """One option for all methods that declare it. Its value stays text until one is chosen."""
    methods_by_help: dict[str, list[str]] = {}
    for method, option in by_method.items():
        methods_by_help.setdefault(option.help, []).append(method)
    help = " ".join(f"For {', '.join(names)}: {text}" for text, names in methods_by_help.items())
    first = next(iter(by_method.values()))
    name = _PREFIX + first.name
    if first.type is bool:
        negation = first.flag.replace("--", "--no-", 1)
        return click.Option([f"{first.flag}/{negation}", name], default=None, help=help)
    metavar = first.name[0].upper()
    if isinstance(first.type, tuple):
        metavar = f"[{'|'.join(first.type)}]"
    return click.Option([first.flag, name], metavar=metavar, help=help)


def _converted(request: Request, typed: dict[str, Any]) -> dict[str, Any]:
    """The values of the chosen method's own options, in the types that it declares."""
    values = {}
    for option in request.method.options:
        if option.name in typed:
            kind: Any = option.type
            if isinstance(kind, tuple):
                kind = click.Choice(kind, case_sensitive=False)
            parameter = click.Option([option.flag], type=kind)
            values[option.name] = parameter.type.convert(typed[option.name], parameter, None)
    return values


def _check_options(request: Request, given: list[str]) -> None:
    """Refuse an option that the method does not take, and the lack of one that it needs.

    `given` has the names of the library's arguments, such as `min_samples`, and not flags.
    """
    name = request.method_name
    method = request.method
    declared = _declared_options()
    for declaration in method.options:
        if name not in declared.get(declaration.name, {}):
            raise PluginError(
                f"The option {declaration.flag} of the method {name!r} clashes with another of "
                "that name. Rename it in its plugin."
            )
    # The options for text and groups become arguments only when the file is read.
    chosen = request.choice
    coming = {"key": chosen.text_key(), "by": chosen.by, "weights": chosen.weight}
    for option in method.required:
        if option not in given and not coming.get(option):
            raise UsageError(f"--method {name} needs {_flags_for(option)}.")
    for option in given:
        if option not in method.accepted:
            methods = registry.entries("method")
            others = [entry.name for entry in methods if option in entry.value.accepted]
            choices = " or ".join(f"--method {other}" for other in sorted(others))
            advice = f", or use {choices}" if 0 < len(others) <= _MOST_ADVISED else ""
            raise UsageError(
                f"--method {name} takes no {_flags_for(option)}. Leave it out{advice}."
            )


def _flags_for(option: str) -> str:
    if option == "key":
        return "--key, --clean, --mask-numbers, --words or --qgrams"
    return flag_of(option)


@contextlib.contextmanager
def _connected(address: str | None) -> Iterator[dict[str, Any]]:
    """The arguments that send a call to the workers of a Dask scheduler, if one is named."""
    if address is None:
        yield {}
        return
    if not address.strip():
        raise UsageError("--scheduler needs an address, such as tcp://HOST:8786.")
    try:
        from distributed import Client
    except ImportError:
        raise click.ClickException("--scheduler needs Dask: pip install 'gdbscan[dask]'.") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise click.ClickException(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`."
        ) from error
    with client:
        if not client.nthreads():
            warnings.warn("The scheduler has no worker yet. Tasks wait for one.", stacklevel=1)
        yield {"executor": client}
