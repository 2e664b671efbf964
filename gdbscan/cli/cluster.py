"""`gdbscan cluster`."""

import re
import sys
from typing import Any

import click

from gdbscan.cli import files, formats, graphs, options, results
from gdbscan.cli.calls import Call
from gdbscan.cli.methods import METHODS
from gdbscan.cli.objects import Choice, Objects, gather
from gdbscan.cli.table import Reading, Table
from gdbscan.cli.terminal import say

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
        *options.GRAPH,
        options.JOBS,
        *options.READING,
        *options.WRITING,
    ],
    epilog=_EXAMPLES,
    no_args_is_help=True,
)
def cluster(
    file: str,
    method: str,
    jobs: int,
    output: str | None,
    to: str | None,
    overwrite_input: bool,
    quiet: bool,
    **given: Any,
) -> None:
    """Write the rows of FILE with their cluster, role and canonical spelling.

    FILE is CSV, TSV, JSON Lines, Parquet or one string a line, perhaps gzipped; - is standard
    input. Noise is cluster -1.
    """
    reading, choice = options.take(Reading, given), options.take(Choice, given)
    network = options.take(graphs.Network, given)
    network.check(method, choice)
    calls = {name: call for name, call in given.items() if isinstance(call, Call)}
    given = {name: value for name, value in given.items() if value is not None}
    given |= {name: call.value for name, call in calls.items()}
    METHODS[method].check(method, given)
    if output is None and not sys.stdout.isatty():
        output = files.STREAM
    if output is not None:
        for source in filter(None, [file, network.nodes]):
            files.check_output(output, source, overwrite_input)

    if network.graph:
        words = [word for call in calls.values() for word in call.words] if calls else None
        table, objects = graphs.gather(file, reading, choice, network, method, words)
    else:
        table, objects = _rows(file, reading, choice, calls)
    to = formats.output_format(output or files.STREAM, to, table)
    given |= objects.options
    METHODS[method].check(method, given)

    try:
        result = METHODS[method].run(
            objects.data, n_jobs=jobs, progress=False if quiet else None, **given
        )
    except (TypeError, ValueError) as error:
        # The library counts objects from 0; the user counts the file's rows.
        places = dict(enumerate(table.places[objects.rows].tolist()))
        message = re.sub(r"(?<=\brow )\d+", lambda n: str(places.get(int(n[0]), n[0])), str(error))
        raise ValueError(message) from error

    added = results.columns(table, objects, result)
    if output is not None:
        formats.write(table, added, output, to)
    if not quiet:
        for line in results.summary(table, objects, added, output, method):
            say(line, err=files.is_standard_output(output))


def _rows(
    file: str, reading: Reading, choice: Choice, calls: dict[str, Call]
) -> tuple[Table, Objects]:
    words = {name: calls[name].words for name in ("neighborhood", "core") if name in calls}
    all_words = [word for some in words.values() for word in some]
    table = formats.read(file, reading, choice.names, all_words)
    mentioned = list(filter(table.has, all_words))
    objects = gather(table, choice, calls["metric"].value if "metric" in calls else None, mentioned)
    if mentioned and choice.column and not any(map(table.has, words.get("neighborhood", []))):
        objects.options["key"] = objects.columns  # only the core predicate sees the other columns
    return table, objects
