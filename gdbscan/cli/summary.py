"""The summary that the sub-commands print: how a file was read, what was found, and what to try.

Each function returns lines, and its caller prints them. `added` is the frame of new columns that
`columns` makes: `cluster`, then `role`, and for text `canonical`. They are taken by position,
since one gets another name if the input has its usual one.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.arrays import Rows
from gdbscan.cli.jobs import FileJob
from gdbscan.cli.objects import Objects
from gdbscan.cli.options import DEFAULT_METHOD
from gdbscan.cli.tables import files
from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import count, short

_SHOWN_CLUSTERS = 5
_SHOWN_SPELLINGS = 4
_WIDTH = 76  # The characters for one cluster's spellings.
NEARLY_ALL = 0.9
"""A cluster with a larger share of the rows tells little."""
_FEW_ROWS = 20  # Fewer rows may well be one cluster.


def of_result(
    job: FileJob, result: gd.Clustering, added: pl.DataFrame, is_filled: bool
) -> Iterator[str]:
    """The summary of `gdbscan cluster`, from the columns that it has `added`.

    `is_filled` says whether --fill was applied.
    """
    objects = job.objects
    labels, roles = added.get_columns()[:2]
    sizes = np.bincount(labels.filter(labels >= 0).to_numpy())
    noise_roles = ["noise"] if is_filled else job.request.method.noise_roles
    tally = dict.fromkeys(["core", "border", *noise_roles], 0)
    tally |= dict(roles.value_counts().iter_rows())
    shares = ", ".join(f"{n:,} {role}" for role, n in tally.items())
    clusters = count(int(np.count_nonzero(sizes)), "cluster")
    yield f"{count(len(labels), _unit(objects))} in {clusters}: {shares}."
    yield from notes(job.table, objects, "Left as noise")
    yield from _renamed(added)
    if not isinstance(result, gd.Deduplication):  # A list may well have no duplicates.
        yield from _advice(job, result)
    if len(sizes):
        yield from ["", *_largest_clusters(objects, added, sizes), ""]


def _largest_clusters(objects: Objects, added: pl.DataFrame, sizes: Rows) -> Iterator[str]:
    """A table of the largest clusters, with some of their spellings."""
    heading = f"  cluster {_unit(objects) + 's':>9}"
    yield heading if objects.texts is None else heading + "  spellings"
    largest = np.argsort(-sizes, kind="stable")[:_SHOWN_CLUSTERS]
    for label in largest[sizes[largest] > 0].tolist():  # Under --previous, some are empty.
        yield f"{label:>9} {sizes[label]:>9,}  {_spellings(objects, added, label)}".rstrip()


def of_filling(job: FileJob, found: gd.Clustering, filled: gd.Clustering) -> str:
    """The line about --fill."""
    joined = count(int(np.count_nonzero(found.labels != filled.labels)), _unit(job.objects))
    return f"--fill moved {joined} from the noise to the border of a cluster."


def of_approximation(result: gd.Clustering) -> list[str]:
    """A line that says so, if an approximate index has found the neighbours."""
    if not result.stats.get("approximate"):
        return []
    line = "The clusters are approximate"
    if "recall" in result.stats:
        line += f": the index found {result.stats['recall']:.1%} of a sample's true neighbours"
    return [line + "."]


def of_scores(scores: dict[str, float]) -> str:
    """The line about --truth."""
    return "Score: " + ", ".join(f"{name} {value:.3f}" for name, value in scores.items())


def of_prediction(
    table: Table, objects: Objects, added: pl.DataFrame, n_clusters: int
) -> Iterator[str]:
    """The summary of `gdbscan predict`."""
    labels = added.to_series(0)
    joined = labels.filter(labels >= 0)
    yield (
        f"{count(len(labels), 'row')}: {len(joined):,} in {joined.n_unique():,} of "
        f"{count(n_clusters, 'cluster')}, {len(labels) - len(joined):,} noise."
    )
    yield from notes(table, objects, "Left as noise")
    yield from _renamed(added)


def notes(table: Table, objects: Objects, fate: str = "Left out") -> Iterator[str]:
    """How the file was read. `fate` says what became of the rows that have no object."""
    compared = "the lines" if table.format == "lines" else short(", ".join(objects.columns))
    if objects.kind != "nodes":
        yield f"Compared {compared} as {objects.kind}."
    if empty := table.cells.height - len(objects.rows):
        yield f"{fate}: {count(empty, 'row')} with an empty cell."
    yield from table.notes + objects.notes


def closing(output: str | None, *others: str | None) -> list[str]:
    """The last lines: which files were written, or how to get the rows."""
    hint = ["Pass -o FILE to write the rows."] if output is None else []
    return hint + written(output, *others)


def written(*paths: str | None) -> list[str]:
    """A line that names those of the outputs that are files."""
    named = [path for path in paths if path not in (None, files.STREAM)]
    return [f"Wrote {', '.join(map(str, named))}."] if named else []


def _renamed(added: pl.DataFrame) -> Iterator[str]:
    """A line for each added column that could not have its usual name."""
    for free in added.columns:
        name = free.rstrip("_")
        if name != free:
            yield f"The input has a column {name!r}, so the new one is {free!r}."


def _advice(job: FileJob, result: gd.Clustering) -> list[str]:
    """What to try if the result tells nothing."""
    n = len(job.objects.rows)
    row = _unit(job.objects)
    if n and not result.n_clusters:
        if largest := job.arguments.get("max_cluster_size"):
            return [
                f"No cluster is within --max-cluster-size {largest}. "
                f"Raise it, or try {job.request.method.if_none}."
            ]
        fault = f"No {row} is a core."
        remedy = job.request.method.if_none
    elif n >= _FEW_ROWS and result.sizes.max() > NEARLY_ALL * n:
        fault = f"One cluster holds nearly every {row}."
        remedy = job.request.method.if_one
    else:
        return []
    if "neighborhood" in job.arguments:
        return [f"{fault} Try a {'narrower' if result.n_clusters else 'wider'} --neighborhood."]
    if "core" in job.arguments:
        remedy = remedy.replace("smaller --min-samples", "looser --core")
        remedy = remedy.replace("larger --min-samples", "stricter --core")
    lines = [f"{fault} Try {remedy}."]
    if job.request.method_name == DEFAULT_METHOD:
        lines.append("`gdbscan suggest` finds a radius, and `gdbscan sweep` compares several.")
    return lines


def _unit(objects: Objects) -> str:
    return "node" if objects.kind == "nodes" else "row"


def _spellings(objects: Objects, added: pl.DataFrame, label: int) -> str:
    """As many of a cluster's spellings as fit in a line, the canonical one first."""
    if objects.texts is None:
        return ""
    members = added.to_series(0) == label
    canonical = added.to_series(2).filter(members).head(1)
    texts = pl.concat([canonical, objects.texts.filter(members)]).unique(maintain_order=True)
    shown = [short(text, _WIDTH) for text in texts.head(_SHOWN_SPELLINGS)]
    while len(" | ".join(shown)) > _WIDTH:
        shown.pop()
    more = len(texts) - len(shown)
    if more:
        shown.append(f"{more:,} more")
    return " | ".join(shown)
