"""`--save`: a result that also remembers how its file was read, in `stats["command"]`."""

import contextlib
import dataclasses
import datetime
import decimal
import json
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import click
import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.job import Job
from gdbscan.cli.objects.base import Choice
from gdbscan.cli.objects.kinds import KINDS
from gdbscan.cli.options.base import only
from gdbscan.cli.options.methods import METHOD
from gdbscan.cli.remedies import in_the_commands_terms
from gdbscan.cli.results.columns import spellings
from gdbscan.cli.tables.table import fold
from gdbscan.data import is_frame
from gdbscan.saving import archive


@dataclass(frozen=True)
class Habits:
    """What reads new rows as the old ones were read."""

    choice: Choice
    """With the kind that was used, and each column by itself."""
    headers: dict[str, str] = field(default_factory=dict)
    """Each column that is needed, with its name as it was written."""
    mentioned: list[str] = field(default_factory=list)
    """The columns that the neighbourhood names."""
    numeric: dict[str, bool] = field(default_factory=dict)
    """For the fields of records, which a few new cells might not tell."""
    calls: dict[str, str] = field(default_factory=dict)
    """The text of --metric and --neighborhood."""
    spellings: list[str] | None = None
    """By label: the canonical one."""
    is_lines: bool = False
    times: list[str] = field(default_factory=list)
    """The columns whose times were kept. In the others, times count in days."""
    trims_groups: bool = False
    """Whether the group 7.0 was named 7."""


def prepare(job: Job) -> None:
    """Before the run: refuse what no file can hold, and let groups keep their values."""
    if job.method == "subclu":
        raise click.UsageError("--save keeps one clustering, and subclu makes many. Leave it out.")
    data = job.objects.data
    if isinstance(data, pl.DataFrame) and pl.Object in data.dtypes:
        raise click.UsageError(
            "--save cannot keep sets or tokens beside columns that a predicate names. "
            "Use --by and --weight for those columns, or leave out --save."
        )
    if job.objects.groups is not None:
        job.given["by"] = job.objects.by


def save(job: Job, result: gd.Clustering, path: str) -> None:
    if type(result) is gd.Clustering:
        vars(result).pop("ordering", None)  # only --plot needed that of a cut
    result.stats = result.stats | {"command": dataclasses.asdict(_habits(job, result))}
    result.save(path)


def load(path: str) -> tuple[gd.Clustering, Habits]:
    """A file holds no code, so what it asks for is made again from the options."""
    with in_the_commands_terms(np.empty(0)):
        result = gd.load(path, **_asked(path))
    if not isinstance(result, gd.Clustering):
        raise ValueError(f"{path} holds no clusters yet. Save one of its cuts or selections.")
    stored = result.stats.get("command")
    habits = _habits_of_python(result) if stored is None else _restored(stored, path)
    if habits.choice.kind == "nodes":
        raise ValueError(
            f"{path} holds a graph's clusters, and the command predicts only rows. Predict in "
            "Python, or run `gdbscan cluster` again on all edges."
        )
    return result, habits


def _habits(job: Job, result: gd.Clustering) -> Habits:
    table, objects = job.table, job.objects
    if job.network.graph:
        return Habits(Choice([], "nodes", by=[]))
    mentioned = list(filter(table.has, job.words("neighborhood")))
    own = [] if mentioned and not job.choice.column else objects.sources
    if objects.kind == "records" or any(map(table.has, job.words("core"))):
        mentioned = mentioned or own[:1]  # which makes each object a record again
    by = table.select(job.choice.by)
    written = dict(zip(table.cells.columns, table.header, strict=True))
    needed = [*own, *by, *(name if name in own else table.find(name) for name in mentioned)]
    return Habits(
        dataclasses.replace(job.choice, column=own, kind=objects.kind, by=by, weight=None),
        {name: written[name] for name in needed},
        mentioned,
        objects.types.numeric,
        {name: call.text for name, call in job.calls.items() if name != "core"},
        None if objects.texts is None else spellings(objects, result).fill_null("").to_list(),
        table.format == "lines",
        objects.types.times,
        objects.types.trims_groups,
    )


def _restored(stored: Any, path: str) -> Habits:
    with contextlib.suppress(TypeError, KeyError, ValueError):
        habits = Habits(**stored | {"choice": Choice(**stored["choice"])})
        if _fits(habits, Habits) and habits.choice.kind in (*KINDS, "nodes"):
            return habits
    raise ValueError(f"{path} has a damaged record of how its rows were read. Save it again.")


def _fits(value: Any, kind: Any) -> bool:
    """Whether what a file holds is of this annotated type."""
    if dataclasses.is_dataclass(kind):
        return all(_fits(getattr(value, f.name), f.type) for f in dataclasses.fields(kind))
    outer, inner = get_origin(kind), get_args(kind)
    if outer is UnionType:
        return any(_fits(value, one) for one in inner)
    if outer is dict:
        return type(value) is dict and all(_fits(item, inner[1]) for item in value.values())
    if outer:
        return type(value) is list and all(_fits(item, inner[0]) for item in value)
    return type(value) is kind


def _habits_of_python(result: gd.Clustering) -> Habits:
    """Of a result that `save()` wrote: what its objects show."""
    data = result._data
    if data.are_nodes:
        return Habits(Choice(kind="nodes"))
    if is_frame(data.values):
        columns = dict(zip(map(fold, map(str, data.names or ())), data.columns(), strict=True))
        numeric = {name: _type_of(column) in "iufmM" for name, column in columns.items()}
        times = [name for name, column in columns.items() if _type_of(column) in "mM"]
        return Habits(Choice(kind="records"), numeric=numeric, times=times)
    if isinstance(data.values, np.ndarray) and data.values.ndim == 1:
        return Habits(Choice(kind="hashes" if data.values.dtype == np.uint64 else "numbers"))
    if data.n and isinstance(data.values, list) and isinstance(data.values[0], str):
        return Habits(Choice(kind="text"), spellings=list(data.boxed[result.representatives()]))
    return Habits(Choice())


def _type_of(column: gd.Data) -> str:
    """NumPy's letter for the kind of value in a frame's column."""
    first = next((cell for cell in column.values if cell is not None), None)
    if column.is_categorical:
        return "O"
    if isinstance(first, datetime.date | datetime.timedelta):
        return "M"
    return "f" if isinstance(first, decimal.Decimal) else np.asarray(first).dtype.kind


def _asked(path: str) -> dict[str, Any]:
    try:
        asks, text, _ = archive.read(Path(path))
        stored = json.loads(text)["result"]["stats"].get("command") if asks else None
    except Exception:
        return {}  # `gd.load` says what is wrong with it
    if not asks:
        return {}
    if stored is None:
        raise ValueError(
            f"{path} was saved from Python with a {' and a '.join(asks)} of your own, which it "
            "cannot hold. Load it there, with gd.load."
        )
    habits, own = _restored(stored, path), {}
    if "key" in asks:
        own["key"] = habits.choice.key_of(str(habits.choice.kind))
    for option in only(METHOD, *habits.calls.keys() & asks.keys()):
        own[option.name] = option.type.convert(habits.calls[option.name], option, None).value
    return own
