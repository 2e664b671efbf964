"""`gdbscan suggest`."""

import decimal
from typing import Any

import click

import gdbscan as gd
from gdbscan.cli.job import SPACE, Job
from gdbscan.cli.options.base import choice, number, only, value
from gdbscan.cli.options.data import PLOT, READING, WRITING
from gdbscan.cli.options.methods import JOBS
from gdbscan.cli.results import pictures, summary
from gdbscan.cli.terminal import count, say

_OWN = [
    choice(
        "--duplicates",
        ("once", "count"),
        "Count each distinct value once, or every row.  [default: once; with --weight, count]",
    ),
    value("--max-eps", "E", "Where the curve stops. It saves time.", number),
]


@click.command(
    params=[*SPACE, *_OWN, PLOT, JOBS, *READING, *only(WRITING, "quiet")],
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
    job = Job(given)
    job.read([plot])
    suggestion = job.call(gd.suggest_eps)
    if plot:
        with pictures.drawing(plot) as ax:
            gd.plot.k_distance(suggestion, ax)
    # Rounded up, so that what is a core at the knee is one at the printed radius.
    eps = float(decimal.Context(3, decimal.ROUND_UP).create_decimal(repr(suggestion.eps)))
    counted = job.given.get("duplicates", "count" if "weights" in job.given else "once")
    unit = "node" if job.network.graph else "row" if counted == "count" else "distinct value"
    things = count(len(suggestion.curve), unit)
    lines = [
        *summary.notes(job.table, job.objects),
        f"The knee is at --eps {eps:g}, where {suggestion.share:.0%} of {things} are cores.",
        " ".join(["`gdbscan sweep` shows the clusters around it.", *summary.written(plot)]),
    ]
    if not job.quiet:
        say(*lines)
    say(f"{eps:g}", err=False)
