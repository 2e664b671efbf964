"""`gdbscan suggest` and `gdbscan sweep`, which help to choose a radius.

They call `gd.suggest_eps` and `gd.sweep` on the objects that `jobs.read` makes of the file. Each
sub-command below follows the list of its own options.
"""

import decimal
import sys
from typing import Any, NamedTuple

import click
import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.choosing.sweep import MAX_RADII
from gdbscan.cli import jobs, pictures, summary
from gdbscan.cli.jobs import FileJob
from gdbscan.cli.options import (
    JOBS,
    METHOD,
    PLOT,
    READING,
    SCORING,
    WITHOUT_RADIUS,
    WRITING,
    choice,
    flag,
    number,
    only,
    value,
    without,
)
from gdbscan.cli.request import Request
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import count, say
from gdbscan.errors import UsageError

_STEPS = 20  # The radii in a range, by default.
_DIGITS = 3  # The significant digits of a suggested radius.

_OF_SUGGEST = [
    choice(
        "--duplicates",
        ("once", "count"),
        "Count each distinct value once, or every row.  [default: once; with --weight, count]",
    ),
    value("--max-eps", "E", "Where the curve stops. It saves time.", number),
]


@click.command(
    params=[*WITHOUT_RADIUS, *_OF_SUGGEST, PLOT, JOBS, *READING, *only(WRITING, "quiet")],
    epilog="""\b
Examples:
  gdbscan suggest firms.csv -c name --clean --metric normalized_levenshtein --min-samples 2
  gdbscan suggest points.csv -c x,y --min-samples 10 --plot curve.png""",
    no_args_is_help=True,
)
def suggest(plot: str | None, **given: Any) -> None:
    """Print a first --eps for FILE, which is what `--eps auto` takes.

    For points it is the knee of the k-distance curve, and for text, sets and records the radius at
    which the clusters are most stable. Only the number goes to standard output.
    """
    request = Request(given)
    files.check_outputs([plot], request.inputs)
    job = jobs.read(request)
    suggestion = job.call(gd.suggest_eps)
    if plot:
        with pictures.drawing(plot) as ax:
            gd.plot.k_distance(suggestion, ax)
    # Round up, so that every core at the suggested radius is still one at the printed number.
    eps = float(decimal.Context(_DIGITS, decimal.ROUND_UP).create_decimal(repr(suggestion.eps)))
    things = count(len(suggestion.curve), _counted_unit(job))
    lines = [
        *summary.notes(job.table, job.objects),
        f"Try --eps {eps:g}, where {suggestion.share:.0%} of {things} are cores.",
        " ".join(["`gdbscan sweep` shows the clusters around it.", *summary.written(plot)]),
    ]
    if not request.quiet:
        say(*lines)
    say(f"{eps:g}", err=False)


def _counted_unit(job: FileJob) -> str:
    """What each point of the k-distance curve stands for."""
    if job.objects.kind == "nodes":
        return "node"
    default = "count" if "weights" in job.arguments else "once"
    return "row" if job.arguments.get("duplicates", default) == "count" else "distinct value"


class _Swept(NamedTuple):
    """The value of sweep's --eps or --similarity."""

    values: list[float]
    is_range: bool
    """Whether the values are the two ends of a range, and not a list."""


def _list_or_range(text: str) -> _Swept:
    is_range = ".." in text
    parts = text.split("..", 1) if is_range else text.split(",")
    return _Swept([number(part.strip()) for part in parts], is_range)


_OF_SWEEP = [
    value(
        "--eps --radii radii",
        "LIST",
        "Radii such as 1,2,4 or 0.05..0.5.  [default: around what `gdbscan suggest` gives]",
        _list_or_range,
    ),
    value(
        "--similarity --similarities similarities",
        "LIST",
        "With --graph, sweep SCAN at similarities such as 0.3,0.5 or 0.1..0.9 in place of radii.",
        _list_or_range,
    ),
    value(
        "--steps",
        "N",
        "The most radii in a range.  [default: 20]",
        click.IntRange(2, MAX_RADII),
    ),
    *SCORING,
    flag("--dbcv", "Add a score that needs no truth. Its time is quadratic."),
    *only(METHOD, "border", "duplicates"),
]


@click.command(
    params=[
        *WITHOUT_RADIUS,
        *_OF_SWEEP,
        PLOT,
        JOBS,
        *READING,
        *without(WRITING, "overwrite_input"),
    ],
    epilog="""\b
Examples:
  gdbscan sweep firms.csv -c name --clean --min-samples 2 --eps 0,1,2,3
  gdbscan sweep firms.csv -c name --clean --metric jaro_winkler --truth entity --plot sweep.png
  gdbscan sweep points.csv -c x,y --eps 0.1..2 --steps 10 --dbcv -o table.csv
  gdbscan sweep edges.csv --graph --similarity 0.1..0.9 --steps 9""",
    short_help="Compare the clusters at many radii.",
    no_args_is_help=True,
)
def sweep(
    radii: _Swept | None,
    similarities: _Swept | None,
    steps: int | None,
    plot: str | None,
    output: str | None,
    to: str | None,
    **given: Any,
) -> None:
    """Show the clusters, noise and largest cluster of FILE at each of many radii."""
    if output is None and (to or not sys.stdout.isatty()):
        output = files.STREAM
    swept = radii or similarities
    if steps is not None and swept is not None and not swept.is_range:
        raise UsageError("--steps is for a range such as --eps 0.1..2. Leave it out.")
    if similarities and (radii or given["metric"] or given["index"]):
        raise UsageError("--similarity takes the place of --eps, --metric and --index.")
    request = Request(given, "scan") if similarities else Request(given)
    files.check_outputs([output, plot], request.inputs)
    job = jobs.read(request)
    to = formats.output_format(output, to, None)
    values = _values(job, swept, steps or _STEPS)
    scoring = {"truth": job.truth, "noise": request.knowledge.noise_rule}
    if similarities:
        weight = job.arguments.pop("edge_weight", None)
        table = job.call(gd.sweep, similarities=values, weight=weight, **scoring)
    else:
        table = job.call(gd.sweep, radii=values, **scoring)
    if plot:
        with pictures.drawing(plot) as ax:
            gd.plot.sweep(table, ax)
    if output is not None:
        rows = Table.of(pl.DataFrame(table.columns, nan_to_null=True), to)
        formats.write(rows, pl.DataFrame(), output, to)
    is_also_shown = not request.quiet and not files.is_standard_output(output)
    if output is None or is_also_shown:
        say(*repr(table).split("\n"), err=False)
    if not request.quiet:
        lines = [*summary.notes(job.table, job.objects), *_verdict(table, request.method)]
        say(*lines, *summary.written(output, plot), err=files.is_standard_output(output))


def _values(job: FileJob, swept: _Swept | None, steps: int) -> Any:
    """The values of a list, of a range, or else radii around the suggested one."""
    if swept is None:
        return _suggested_radii(job, steps)
    if not swept.is_range:
        return swept.values
    low, high = sorted(swept.values)
    # 0..5 means whole numbers, as for edits. A range as short as 0..1 or 1..3 means fractions.
    if isinstance(low, int) and isinstance(high, int) and 2 < high - low < steps:
        return range(low, high + 1)
    # Rounding turns 0.30000000000000004 into the 0.3 that the user would type.
    return [float(f"{eps:.12g}") for eps in np.linspace(low, high, steps)]


def _suggested_radii(job: FileJob, steps: int) -> Any:
    try:
        return job.suggestion().radii(steps)
    except ValueError as error:
        # If the input is at fault, this trial raises the real error. Only if it passes would --eps
        # help.
        job.call(gd.sweep, radii=[0], dbcv=False)
        raise ValueError(f"{error} Or give the radii with --eps.") from error


def _verdict(table: gd.Sweep, method: gd.Method) -> list[str]:
    """Lines that name the best radius by each score, or say what to try if no radius is of use."""
    is_scan = table.parameter == "similarity"
    if not table.n_clusters.any():
        tried = "similarities" if is_scan else "radii"
        return [f"No row is a core at any of these {tried}. Try {method.if_none}."]
    if table.largest.min() > summary.NEARLY_ALL:
        return [f"One cluster holds nearly every row at each. Try {method.if_one}."]
    lines = []
    for score in ("ari", "dbcv"):
        if score in table.columns and not np.isnan(table[score]).all():
            best = table.best(score)
            at = f"--{table.parameter} {best[table.parameter]:g}"
            lines.append(f"The best {score.upper()}, {best[score]:.3f}, is at {at}.")
            if not is_scan and best.eps == table.eps[-1]:
                lines[-1] += " A larger radius may do better still."
    return lines
