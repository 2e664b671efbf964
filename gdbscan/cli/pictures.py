"""--plot: choose the kind of picture that suits a result, draw it, and write its file.

The functions of `gd.plot` do the drawing. `choose` runs before the clustering, so that a picture
that cannot be drawn fails early.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

import gdbscan as gd
from gdbscan.cli.jobs import FileJob
from gdbscan.cli.objects import numerals
from gdbscan.cli.tables import files
from gdbscan.data.coordinates import is_longitude_first
from gdbscan.errors import UsageError
from gdbscan.plot.canvas import Axes
from gdbscan.plot.clusters import MAX_LAID_OUT

KINDS = ("tree", "reachability", "graph", "points", "sizes")
_NAMING_COLUMNS = 8  # A row that has no text is named by this many of its cells.


@contextlib.contextmanager
def drawing(path: str) -> Iterator[Axes]:
    """Axes to draw on. The figure is then written to this file, whole or not at all."""
    from matplotlib.figure import Figure

    figure = Figure((8, 5.5), dpi=130, layout="constrained")
    yield figure.subplots()
    with files.writing(path) as file, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(file, format=Path(path).suffix[1:].lower())
    # Matplotlib warns of each letter by itself.
    if any("missing from" in str(warning.message) for warning in caught):
        warnings.warn(
            "The plot's font lacks some letters. Set another font.family in a matplotlibrc file.",
            stacklevel=1,
        )


def choose(job: FileJob, asked: str | None) -> str:
    """The kind of picture that was asked for, or else the first that can show this job.

    For a reachability plot, this also sets a default `max_eps` in `job.arguments`.
    """
    objects = job.objects
    method = job.request.method
    kinds = [method.picture] if method.picture else []
    if objects.kind == "nodes" and len(objects.rows) <= MAX_LAID_OUT:
        kinds.append("graph")
    if objects.kind == "numbers":
        kinds.append("points")
    if not method.overlaps:  # The bars are named after representatives.
        kinds.append("sizes")
    elif not kinds:
        raise UsageError(
            f"--plot draws {job.request.method_name} only from columns of numbers. Leave it out."
        )
    if asked is not None and asked not in kinds:
        raise UsageError(
            f"--plot-kind {asked} cannot show {len(objects.rows):,} rows of {objects.kind} under "
            f"--method {job.request.method_name}. Use {' or '.join(kinds)}."
        )
    kind = asked or kinds[0]
    if kind == "reachability" and "max_eps" in method.accepted:
        job.arguments.setdefault("max_eps", math.inf)  # The plot shows what lies above a cut.
    return kind


def draw(job: FileJob, result: Any, kind: str, ax: Axes) -> None:
    """Draw a result in the kind of picture that `choose` gave."""
    objects = job.objects
    if kind == "tree":
        gd.plot.condensed_tree(result, ax)
    elif kind == "reachability":
        gd.plot.reachability(result.ordering, result, ax, eps=job.arguments.get("eps"))
    elif kind == "graph":
        gd.plot.graph(objects.data, result, ax)
    elif kind == "points":
        gd.plot.points(_coordinates(job), result, ax)
    else:
        gd.plot.sizes(result, ax, names=_names(job))


def _coordinates(job: FileJob) -> pl.DataFrame:
    """The points as named columns of numbers."""
    data = job.objects.data
    columns = job.objects.columns
    if not isinstance(data, pl.DataFrame):
        data = data.astype(float) if data.dtype == object else data
        axes = data.reshape(-1, len(columns)).T
        data = pl.DataFrame(dict(zip(columns, axes, strict=True)))
    are_places = job.arguments.get("metric") == gd.metric("haversine")
    if are_places and not is_longitude_first(columns):
        columns = columns[::-1]  # The longitude goes across.
    shown = (data[name] for name in columns)
    return pl.DataFrame([numerals.days(c) if c.dtype.is_temporal() else c for c in shown])


def _names(job: FileJob) -> Any:
    """Each object as the file spells it."""
    objects = job.objects
    if objects.names is not None:
        return objects.names
    if objects.texts is not None:
        return objects.texts.gather(objects.rows)
    shown = [name for name in objects.columns if name in job.table.cells]
    shown = shown or job.table.cells.columns
    rows = job.table.cells[objects.rows, shown[:_NAMING_COLUMNS]].iter_rows()
    return [", ".join(map(str, row)) for row in rows]
