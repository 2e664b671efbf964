"""What the user gets: columns to add to the table, and a summary of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli import files, variants
from gdbscan.cli.methods import METHODS
from gdbscan.cli.objects import Objects
from gdbscan.cli.table import Table, unique
from gdbscan.cli.terminal import count, short

_SCORES = {"probability": "probabilities", "outlier_score": "outlier_scores"}
_SHOWN, _WIDTH = 5, 76


def columns(table: Table, objects: Objects, result: gd.Clustering) -> pl.DataFrame:
    """`cluster`, `role`, for text `canonical`, and any scores. A row with no object is noise."""
    labels = np.full(table.cells.height, -1)
    labels[objects.rows] = result.labels
    roles = np.full(len(labels), "noise", object)
    roles[objects.rows] = result.roles
    added = {"cluster": pl.Series(labels), "role": pl.Series(roles.tolist(), dtype=pl.String)}
    if objects.texts is not None:
        rows, clustered = np.arange(len(labels)), labels >= 0
        rows[clustered] = objects.rows[result.representatives()][labels[clustered]]
        added["canonical"] = objects.texts.gather(rows)
    for name, attribute in _SCORES.items():
        if hasattr(result, attribute):
            scores = np.full(len(labels), np.nan)
            scores[objects.rows] = getattr(result, attribute)
            added[name] = pl.Series(scores, nan_to_null=True)
    added |= variants.columns(result, objects.columns, objects.rows, len(labels))
    return beside(table, added)


def beside(table: Table, added: dict[str, pl.Series]) -> pl.DataFrame:
    """These columns, under names that the table does not have."""
    return pl.DataFrame(dict(zip(unique(added, table.cells.columns), added.values(), strict=True)))


def summary(
    table: Table,
    objects: Objects,
    added: pl.DataFrame,
    method: str,
    advice: list[str],
    output: str | None,
    *others: str | None,
) -> Iterator[str]:
    labels, roles = added.get_columns()[:2]
    sizes = np.bincount(labels.to_numpy() + 1, minlength=1)[1:]
    left_out = ["hub", "outlier"] if method == "scan" else ["noise"]
    tally = dict.fromkeys(["core", "border", *left_out], 0) | dict(roles.value_counts().iter_rows())
    shares = ", ".join(f"{n:,} {role}" for role, n in tally.items())
    row = _unit(objects)
    yield f"{count(len(labels), row)} in {count(len(sizes), 'cluster')}: {shares}."
    yield from notes(table, objects, "Left as noise")
    yield from renamed(added)
    yield from advice
    if len(sizes):
        yield from ("", f"  cluster {row + 's':>9}" + "  spellings" * (objects.texts is not None))
        for label in np.argsort(-sizes, kind="stable")[:_SHOWN].tolist():
            yield f"{label:>9} {sizes[label]:>9,}  {_spellings(objects, added, label)}".rstrip()
        yield ""
    yield from closing(output, *others)


def notes(table: Table, objects: Objects, fate: str = "Left out") -> Iterator[str]:
    """How the file was read."""
    compared = "the lines" if table.format == "lines" else short(", ".join(objects.columns))
    if objects.kind != "nodes":
        yield f"Compared {compared} as {objects.kind}."
    if empty := table.cells.height - len(objects.rows):
        yield f"{fate}: {count(empty, 'row')} with an empty cell."
    yield from table.notes + objects.notes


def renamed(added: pl.DataFrame) -> Iterator[str]:
    for free in added.columns:
        if (name := free.rstrip("_")) != free:
            yield f"The input has a column {name!r}, so the new one is {free!r}."


def advice(objects: Objects, result: gd.Clustering, name: str, given: dict[str, Any]) -> list[str]:
    """What to try if the result tells nothing."""
    n, row, method = len(objects.rows), _unit(objects), METHODS[name]
    if n and not result.n_clusters:
        fault, remedy = f"No {row} is a core.", method.if_none
    elif n >= 20 and result.sizes.max() > 0.9 * n:
        fault, remedy = f"One cluster holds nearly every {row}.", method.if_one
    else:
        return []
    if "neighborhood" in given:
        return [f"{fault} Try a {'narrower' if result.n_clusters else 'wider'} --neighborhood."]
    if "core" in given:
        remedy = remedy.replace("smaller --min-samples", "looser --core")
        remedy = remedy.replace("larger --min-samples", "stricter --core")
    helpers = ["`gdbscan suggest` finds a radius, and `gdbscan sweep` compares several."]
    return [f"{fault} Try {remedy}.", *helpers * (name == "dbscan")]


def closing(output: str | None, *others: str | None) -> list[str]:
    return ["Pass -o FILE to write the rows."] * (output is None) + written(output, *others)


def written(*paths: str | None) -> list[str]:
    named = [path for path in paths if path not in (None, files.STREAM)]
    return [f"Wrote {', '.join(map(str, named))}."] if named else []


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
