"""Models: the files that --save writes, and that `gdbscan predict` and --previous load.

A model is a saved result that also records how its input file was read, so that new rows can be
read in the same way. That record is a `ParseSettings`, kept as plain values in `stats["command"]`.
The names of its fields are part of the file format. A result that was saved from Python has no
record, and gets one that its objects imply.

So `load` gives settings of three sorts. Those of --save have `headers`. Those of a result from
Python have none, and know little more than the kind. Those of a graph have only the kind "nodes",
and are refused. A field that an older file lacks gets its default.
"""

import contextlib
import dataclasses
import datetime
import decimal
import json
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.calls import Maker, measuring, parse_call
from gdbscan.cli.columns import spellings
from gdbscan.cli.jobs import PAIR_OPTIONS, FileJob, mentioned_in
from gdbscan.cli.objects import KINDS, ColumnTypes, ObjectChoice
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.tables.table import fold
from gdbscan.cli.terminal import in_the_commands_terms
from gdbscan.data import is_frame
from gdbscan.errors import UsageError
from gdbscan.saving import archive

# By option, what makes its value from the text that was typed.
_MAKERS: dict[str, Maker] = {
    "metric": gd.metric,
    "neighborhood": gd.neighborhood,
    "where": gd.neighborhood,
}


@dataclass(frozen=True)
class ParseSettings:
    """How the clustered rows were read, so that new rows can be read in the same way."""

    choice: ObjectChoice
    """The user's options, with the kind that was used, and with lists and ranges spelt out."""
    headers: dict[str, str] = field(default_factory=dict)
    """For each needed column, by its unique name in the table, its name in the file's header."""
    mentioned: list[str] = field(default_factory=list)
    """The columns that --neighborhood and --where name. If they name none but the objects were
    records, it has one compared column, since any mention makes records of the new rows too."""
    numeric: dict[str, bool] = field(default_factory=dict)
    """Whether each field of a record held numbers or times. A few new cells might not tell."""
    calls: dict[str, str] = field(default_factory=dict)
    """The text of --metric, --neighborhood and --where."""
    spellings: list[str] | None = None
    """The canonical spelling of each cluster, or None if the objects are not text."""
    is_lines: bool = False
    """Whether the file had one string a line, and so no header."""
    times: list[str] = field(default_factory=list)
    """The columns whose times were kept. In the others, times count in days."""
    trims_groups: bool = False
    """Whether the group 7.0 was named 7."""
    measured: list[str] = field(default_factory=list)
    """The columns of --column, if the records have others too. A metric in --neighborhood or
    --where that names no key measures only these."""


class SavedModel(NamedTuple):
    """Saved clusters, and the record of how their rows were read."""

    result: gd.Clustering
    settings: ParseSettings

    def comparison(self) -> Comparison:
        """How its rows were compared. A result's recipe has the predicates of its call."""
        recipe = self.result._recipe
        if recipe is None:
            return Comparison(gd.Ball(0), mentioned=self.settings.mentioned)
        return Comparison(recipe.neighborhood, recipe.where, self.settings.mentioned)

    def types(self) -> ColumnTypes:
        """The types that its columns were read as."""
        settings = self.settings
        has_names = is_frame(self.result._data.values)
        return ColumnTypes(settings.numeric, settings.times, has_names, settings.trims_groups)


def prepare(job: FileJob) -> None:
    """Before the run: refuse what no file can hold, and change `by` in `job.arguments`.

    The groups of --by are otherwise passed as numbers, which would mean nothing in a new file.
    """
    if job.request.method.overlaps:
        raise UsageError(
            f"--save keeps one clustering, and {job.request.method_name} makes many. Leave it out."
        )
    data = job.objects.data
    if isinstance(data, pl.DataFrame) and pl.Object in data.dtypes:
        raise UsageError(
            "--save cannot keep sets or tokens beside columns that a predicate names. "
            "Use --by and --weight for those columns, or leave out --save."
        )
    if job.objects.groups is not None:
        job.arguments["by"] = job.objects.group_names


def save(job: FileJob, result: gd.Clustering, path: str) -> None:
    """Write a result with the record of how its rows were read."""
    record = dataclasses.asdict(_settings_of_job(job, result))
    # A release refuses a record with a field that it does not know. So a field that is newer than
    # the first release is left out while it has its default.
    if job.choice.named_key is None:
        del record["choice"]["named_key"]
    if not job.objects.measured:
        del record["measured"]
    result.stats = result.stats | {"command": record}
    result.save(path)


def load(path: str) -> SavedModel:
    """The clusters in a file of `--save` or of `save()`, and how to read rows for them."""
    with in_the_commands_terms(row_numbers=np.empty(0)):
        result = gd.load(path, **_missing_functions(path))
    if not isinstance(result, gd.Clustering):
        raise ValueError(f"{path} holds no clusters yet. Save one of its cuts or selections.")
    stored = result.stats.get("command")
    settings = _settings_of_objects(result) if stored is None else _restored(stored, path)
    if settings.choice.kind == "nodes":
        raise ValueError(
            f"{path} holds a graph's clusters, and the command predicts only rows. Predict in "
            "Python, or run `gdbscan cluster` again on all edges."
        )
    return SavedModel(result, settings)


def _settings_of_job(job: FileJob, result: gd.Clustering) -> ParseSettings:
    """The record of this run."""
    table = job.table
    objects = job.objects
    if objects.kind == "nodes":
        return ParseSettings(ObjectChoice([], "nodes", by=[]))
    compared, mentioned = _compared_and_mentioned(job)
    by = table.select(job.choice.by)
    # A compared column is already under its name in the table. The others are as the user typed.
    others = [table.find(name) for name in mentioned if name not in compared]
    needed = [*compared, *by, *others]
    canonical = None
    if objects.texts is not None:
        canonical = spellings(objects, result).fill_null("").to_list()
    return ParseSettings(
        dataclasses.replace(job.choice, column=compared, kind=objects.kind, by=by, weight=None),
        headers=dict(zip(needed, table.as_written(needed), strict=True)),
        mentioned=mentioned,
        numeric=objects.types.numeric,
        calls={name: call.text for name, call in job.request.calls.items() if name != "core"},
        spellings=canonical,
        is_lines=table.format == "lines",
        times=objects.types.times,
        trims_groups=objects.types.trims_groups,
        measured=objects.measured,
    )


def _compared_and_mentioned(job: FileJob) -> tuple[list[str], list[str]]:
    """The columns that new rows are to get as --column, and as named by predicates."""
    compared = job.objects.table_columns
    mentioned = mentioned_in(job.request, job.table, *PAIR_OPTIONS)
    if mentioned:
        # Without --column, the mentioned columns only stood in for the compared ones.
        return (compared if job.choice.column else []), mentioned
    were_records = job.objects.kind == "records" or mentioned_in(job.request, job.table, "core")
    return compared, (compared[:1] if were_records else [])  # See `ParseSettings.mentioned`.


def _restored(stored: Any, path: str) -> ParseSettings:
    """The record in a file, if each field has its declared type."""
    with contextlib.suppress(TypeError, KeyError, ValueError):
        settings = ParseSettings(**stored | {"choice": ObjectChoice(**stored["choice"])})
        if _has_type(settings, ParseSettings) and settings.choice.kind in (*KINDS, "nodes"):
            return settings
    raise ValueError(f"{path} has a damaged record of how its rows were read. Save it again.")


def _has_type(value: Any, kind: Any) -> bool:
    """Whether what a file holds is of this annotated type."""
    if dataclasses.is_dataclass(kind):
        return all(_has_type(getattr(value, f.name), f.type) for f in dataclasses.fields(kind))
    outer = get_origin(kind)
    inner = get_args(kind)
    if outer is UnionType:
        return any(_has_type(value, one) for one in inner)
    if outer is dict:
        return type(value) is dict and all(_has_type(item, inner[1]) for item in value.values())
    if outer is not None:  # A list or a sequence.
        return type(value) is list and all(_has_type(item, inner[0]) for item in value)
    return type(value) is kind


def _settings_of_objects(result: gd.Clustering) -> ParseSettings:
    """The settings that a result's objects imply. A file of `save()` has no record of them."""
    data = result._data
    if data.are_nodes:
        return ParseSettings(ObjectChoice(kind="nodes"))
    if is_frame(data.values):
        columns = dict(zip(map(fold, map(str, data.names or ())), data.columns(), strict=True))
        numeric = {name: _content_of(column) != "text" for name, column in columns.items()}
        times = [name for name, column in columns.items() if _content_of(column) == "times"]
        return ParseSettings(ObjectChoice(kind="records"), numeric=numeric, times=times)
    if isinstance(data.values, np.ndarray) and data.values.ndim == 1:
        kind = "hashes" if data.values.dtype == np.uint64 else "numbers"
        return ParseSettings(ObjectChoice(kind=kind))
    if data.n and isinstance(data.values, list) and isinstance(data.values[0], str):
        canonical = list(data.boxed[result.representatives()])
        return ParseSettings(ObjectChoice(kind="text"), spellings=canonical)
    return ParseSettings(ObjectChoice())


def _content_of(column: gd.Data) -> Literal["numbers", "times", "text"]:
    """What a frame's column holds, by its first cell."""
    if column.is_categorical:
        return "text"
    first = next((cell for cell in column.values if cell is not None), None)
    if isinstance(first, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return "times"
    is_number = isinstance(first, decimal.Decimal) or np.asarray(first).dtype.kind in "iuf"
    return "numbers" if is_number else "text"


def _missing_functions(path: str) -> dict[str, Any]:
    """The functions that `gd.load` must be given, since a file holds no code.

    The file lists the ones that it lacks, such as "key" or "metric". Each is made again from the
    options that the `ParseSettings` record.
    """
    try:
        missing, text, _ = archive.read(Path(path))
        stored = json.loads(text)["result"]["stats"].get("command") if missing else None
    except Exception:
        return {}  # `gd.load` will say what is wrong with it.
    if not missing:
        return {}
    if stored is None:
        raise ValueError(
            f"{path} was saved from Python with a {' and a '.join(missing)} of your own, which it "
            "cannot hold. Load it there, with gd.load."
        )
    settings = _restored(stored, path)
    functions = {}
    if "key" in missing:
        functions["key"] = settings.choice.key_of(str(settings.choice.kind))
    for name, make in _MAKERS.items():
        if name in missing and name in settings.calls:
            functions[name] = parse_call(settings.calls[name], make).value
            if settings.measured and name != "metric":  # `ball(2)` becomes `ball(2, key=name)`.
                functions[name] = measuring(functions[name], settings.measured)
    return functions
