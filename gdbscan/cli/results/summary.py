"""The lines that tell the user how a file was read, what was found, and what to try."""

from collections.abc import Iterator

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.job import Job
from gdbscan.cli.methods.catalog import METHODS
from gdbscan.cli.objects.base import Objects
from gdbscan.cli.tables import files
from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import count, short

_SHOWN, _WIDTH = 5, 76


def of_result(job: Job, result: gd.Clustering, added: pl.DataFrame) -> Iterator[str]:
    table, objects = job.table, job.objects
    labels, roles = added.get_columns()[:2]
    sizes = np.bincount(labels.to_numpy() + 1, minlength=1)[1:]
    left_out = ["hub", "outlier"] if job.method == "scan" else ["noise"]
    tally = dict.fromkeys(["core", "border", *left_out], 0) | dict(roles.value_counts().iter_rows())
    shares = ", ".join(f"{n:,} {role}" for role, n in tally.items())
    row = _unit(objects)
    yield f"{count(len(labels), row)} in {count(len(sizes), 'cluster')}: {shares}."
    yield from notes(table, objects, "Left as noise")
    yield from _renamed(added)
    yield from _advice(job, result)
    if len(sizes):
        yield from ("", f"  cluster {row + 's':>9}" + "  spellings" * (objects.texts is not None))
        for label in np.argsort(-sizes, kind="stable")[:_SHOWN].tolist():
            yield f"{label:>9} {sizes[label]:>9,}  {_spellings(objects, added, label)}".rstrip()
        yield ""


def of_prediction(
    table: Table, objects: Objects, added: pl.DataFrame, n_clusters: int
) -> Iterator[str]:
    labels = added.to_series(0)
    joined = labels.filter(labels >= 0)
    yield (
        f"{count(len(labels), 'row')}: {len(joined):,} in {joined.n_unique():,} of "
        f"{count(n_clusters, 'cluster')}, {len(labels) - len(joined):,} noise."
    )
    yield from notes(table, objects, "Left as noise")
    yield from _renamed(added)


def notes(table: Table, objects: Objects, fate: str = "Left out") -> Iterator[str]:
    """How the file was read."""
    compared = "the lines" if table.format == "lines" else short(", ".join(objects.columns))
    if objects.kind != "nodes":
        yield f"Compared {compared} as {objects.kind}."
    if empty := table.cells.height - len(objects.rows):
        yield f"{fate}: {count(empty, 'row')} with an empty cell."
    yield from table.notes + objects.notes


def closing(output: str | None, *others: str | None) -> list[str]:
    return ["Pass -o FILE to write the rows."] * (output is None) + written(output, *others)


def written(*paths: str | None) -> list[str]:
    named = [path for path in paths if path not in (None, files.STREAM)]
    return [f"Wrote {', '.join(map(str, named))}."] if named else []


def _renamed(added: pl.DataFrame) -> Iterator[str]:
    for free in added.columns:
        if (name := free.rstrip("_")) != free:
            yield f"The input has a column {name!r}, so the new one is {free!r}."


def _advice(job: Job, result: gd.Clustering) -> list[str]:
    """What to try if the result tells nothing."""
    n, row, method = len(job.objects.rows), _unit(job.objects), METHODS[job.method]
    if n and not result.n_clusters:
        fault, remedy = f"No {row} is a core.", method.if_none
    elif n >= 20 and result.sizes.max() > 0.9 * n:
        fault, remedy = f"One cluster holds nearly every {row}.", method.if_one
    else:
        return []
    if "neighborhood" in job.given:
        return [f"{fault} Try a {'narrower' if result.n_clusters else 'wider'} --neighborhood."]
    if "core" in job.given:
        remedy = remedy.replace("smaller --min-samples", "looser --core")
        remedy = remedy.replace("larger --min-samples", "stricter --core")
    helpers = ["`gdbscan suggest` finds a radius, and `gdbscan sweep` compares several."]
    return [f"{fault} Try {remedy}.", *helpers * (job.method == "dbscan")]


def _unit(objects: Objects) -> str:
    return "node" if objects.kind == "nodes" else "row"


def _spellings(objects: Objects, added: pl.DataFrame, label: int) -> str:
    """The canonical one first."""
    if objects.texts is None:
        return ""
    members = added.to_series(0) == label
    canonical = added.to_series(2).filter(members).head(1)
    texts = pl.concat([canonical, objects.texts.filter(members)]).unique(maintain_order=True)
    shown = [short(text, _WIDTH) for text in texts.head(4)]
    while len(" | ".join(shown)) > _WIDTH:
        shown.pop()
    more = len(texts) - len(shown)
    return " | ".join(shown + [f"{more:,} more"] * bool(more))
