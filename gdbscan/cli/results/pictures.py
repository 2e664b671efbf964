"""`--plot`: which picture suits a result, and its file."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import polars as pl

import gdbscan as gd
from gdbscan.cli.job import Job
from gdbscan.cli.objects import numerals
from gdbscan.cli.tables import files
from gdbscan.domains.vectors.coordinates import is_longitude_first
from gdbscan.plot.canvas import Axes
from gdbscan.plot.clusters import MAX_LAID_OUT

_OWN = {"hdbscan": "tree", "optics": "reachability"}


@contextlib.contextmanager
def drawing(path: str) -> Iterator[Axes]:
    from matplotlib.figure import Figure

    figure = Figure((8, 5.5), dpi=130, layout="constrained")
    yield figure.subplots()
    with files.writing(path) as file, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(file, format=Path(path).suffix[1:].lower())
    if any("missing from" in str(warning.message) for warning in caught):  # one for each letter
        warnings.warn(
            "The plot's font lacks some letters. Set another font.family in a matplotlibrc file.",
            stacklevel=1,
        )


def choose(job: Job, asked: str | None) -> str:
    """The first kind that can show this job, unless another was asked for."""
    objects, kinds = job.objects, [_OWN[job.method]] if job.method in _OWN else []
    if objects.kind == "nodes" and len(objects.rows) <= MAX_LAID_OUT:
        kinds.append("graph")
    if objects.kind == "numbers":
        kinds.append("points")
    if job.method != "subclu":  # whose clusters have no representatives
        kinds.append("sizes")
    elif not kinds:
        raise click.UsageError("--plot draws subclu only from columns of numbers. Leave it out.")
    if asked not in (None, *kinds):
        raise click.UsageError(
            f"--plot-kind {asked} cannot show {len(objects.rows):,} rows of {objects.kind} under "
            f"--method {job.method}. Use {' or '.join(kinds)}."
        )
    if (asked or kinds[0]) == "reachability":
        job.given.setdefault("max_eps", math.inf)  # to show what lies above a cut
    return asked or kinds[0]


def draw(job: Job, result: Any, kind: str, ax: Axes) -> None:
    objects = job.objects
    if kind == "tree":
        gd.plot.condensed_tree(result, ax)
    elif kind == "reachability":
        gd.plot.reachability(result.ordering, result, ax, eps=job.given.get("eps"))
    elif kind == "graph":
        gd.plot.graph(_named(objects.data, objects.names), result, ax)
    elif kind == "points":
        gd.plot.points(_coordinates(job), result, ax)
    else:
        gd.plot.sizes(result, ax, names=_names(job))


def _coordinates(job: Job) -> pl.DataFrame:
    data, columns = job.objects.data, job.objects.columns
    if not isinstance(data, pl.DataFrame):
        data = data.astype(float) if data.dtype == object else data
        data = pl.DataFrame(dict(zip(columns, data.reshape(-1, len(columns)).T, strict=True)))
    if job.given.get("metric") == gd.metric("haversine") and not is_longitude_first(columns):
        columns = columns[::-1]  # the longitude goes across
    shown = (data[name] for name in columns)
    return pl.DataFrame([numerals.days(c) if c.dtype.is_temporal() else c for c in shown])


def _named(graph: Any, names: Any) -> Any:
    import networkx

    if isinstance(graph, networkx.Graph):
        return graph
    named = networkx.empty_graph(names)
    named.add_edges_from(zip(names[graph.row], names[graph.col], strict=True))
    return named


def _names(job: Job) -> Any:
    """Each object as the file spells it."""
    objects = job.objects
    if objects.names is not None:
        return objects.names
    if objects.texts is not None:
        return objects.texts.gather(objects.rows)
    shown = [name for name in objects.columns if name in job.table.cells]
    rows = job.table.cells[objects.rows, shown[:8] or job.table.cells.columns[:8]].iter_rows()
    return [", ".join(map(str, row)) for row in rows]
