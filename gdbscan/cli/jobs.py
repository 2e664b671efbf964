"""`FileJob`: the objects of an input file, ready to be handed to a function of the library.

    job = jobs.read(Request(options))
    result = job.call(gd.dbscan)

A column is mentioned if a predicate names it, as `ball(30, key=day)` does. Each object is then a
record that holds the mentioned columns beside the compared ones, those of --column.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import gdbscan as gd
from gdbscan.cli.calls import measuring, parameters_of, parts_of
from gdbscan.cli.objects import ObjectChoice, Objects, corrections, graphs, rows
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.request import Request
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import count, in_the_commands_terms
from gdbscan.errors import UsageError
from gdbscan.predicates.cores import KnownCores

T = TypeVar("T")

PAIR_OPTIONS = ("neighborhood", "where")
"""The options whose predicates say which two objects are neighbours."""
_PREDICATE_OPTIONS = (*PAIR_OPTIONS, "core")  # All that may mention columns.


class FileJob:
    """A request whose input has been read.

    Attributes
    ----------
    choice : ObjectChoice
        The request's, with the columns that were chosen by default.
    table : Table
        The rows that are written back.
    arguments : dict
        The request's arguments for the library, and those that come from files, such as `weights`
        and `must_link`. A sub-command may change them until it calls.
    truth, sources : sequence or None
        Each object's cluster under --truth, and the number of its list under --source.
    marks : list of Correction
        The verdicts of --corrections, each on a pair of `spellings`.
    """

    def __init__(
        self, request: Request, choice: ObjectChoice, table: Table, objects: Objects
    ) -> None:
        self.request = request
        self.choice = choice
        self.table = table
        self.objects = objects
        knowledge = request.knowledge
        known = knowledge.arguments(table, objects, request.reading)
        self.arguments = request.arguments | objects.arguments | known
        self.truth = knowledge.classes(table, objects)
        self.sources = knowledge.sources(table, objects)
        self.marks: list[corrections.Correction] = []
        if knowledge.corrections:
            self.marks = corrections.read(knowledge.corrections, self.spellings)
            self._add_marks_as_links()

    @functools.cached_property
    def spellings(self) -> corrections.Spellings:
        """The objects' distinct values, which the review page shows and corrections name."""
        table = self.table
        source = self.request.knowledge.source
        groups = table.select([*self.choice.by, *filter(None, [source])])
        mentioned = [table.find(name) for name in mentioned_in(self.request, table, *PAIR_OPTIONS)]
        has_source = source is not None
        return corrections.Spellings(table, self.objects, groups, mentioned, has_source)

    def call(self, function: Callable[..., T], **more: Any) -> T:
        """Call a function with the objects and the arguments. Its errors name flags and lines."""
        running = {"n_jobs": self.request.n_jobs, "progress": self.request.progress}
        arguments = running | self.arguments | more
        with in_the_commands_terms(self.table.row_numbers[self.objects.rows]):
            return function(self.objects.data, **arguments)

    def refine(self, method: Callable[..., T], **arguments: Any) -> T:
        """Call a result's method, such as `split`. Its errors name flags and lines too."""
        with in_the_commands_terms(self.table.row_numbers[self.objects.rows]):
            return method(progress=self.request.progress, **arguments)

    def suggestion(self, duplicates: str | None = None) -> gd.Suggestion:
        """Call `gd.suggest_eps` with those of the arguments that it takes."""
        taken = inspect.signature(gd.suggest_eps).parameters

        def suggest(data: Any, **arguments: Any) -> gd.Suggestion:
            return gd.suggest_eps(data, **{k: v for k, v in arguments.items() if k in taken})

        return self.call(suggest, duplicates=duplicates)

    def _add_marks_as_links(self) -> None:
        """Add the pairs of --corrections to those of --must-link and --cannot-link."""
        found = corrections.constraints(self.marks, self.spellings)
        for name, pairs in ("must_link", found.must_link), ("cannot_link", found.cannot_link):
            if name in self.arguments:
                self.arguments[name] = np.concatenate([pairs, self.arguments[name]])
            elif len(pairs):
                self.arguments[name] = pairs
        self.objects.notes.append(f"--corrections: {count(len(self.marks), 'mark')}.")


def read(request: Request) -> FileJob:
    """Read the input of a request, as a graph or as rows."""
    if request.graph_choice.graph:
        return _of_graph(request)
    table = read_table(request)
    return of_rows(request, table, with_default_columns(request, table), request.neighborhood)


def read_table(request: Request) -> Table:
    """The cells of the request's file. The columns that the user has named show its header."""
    names = [*request.choice.names, *request.knowledge.columns.values()]
    words = request.words(*_PREDICATE_OPTIONS)
    return formats.read(request.file, request.reading, names, words)


def with_default_columns(request: Request, table: Table) -> ObjectChoice:
    """The request's choice. Without --column, a metric or the file's reader may name columns."""
    of_metric = list(parameters_of(request.arguments.get("metric")).get("columns", ()))
    of_reader = [table.default_column] if table.default_column else []
    return dataclasses.replace(
        request.choice, column=request.choice.column or of_metric or of_reader
    )


def of_rows(request: Request, table: Table, choice: ObjectChoice, neighborhood: Any) -> FileJob:
    """The job with an object for each row, whose cells are read as `neighborhood` needs them."""
    _check_something_is_compared(request, table, choice)
    comparison = Comparison(
        neighborhood,
        request.arguments.get("where"),
        mentioned=mentioned_in(request, table, *_PREDICATE_OPTIONS),
        core_columns=mentioned_in(request, table, "core"),
        core_flags=_core_flags(request),
    )
    if any(operand.predicate.reads_graph for operand in comparison.operands):
        raise UsageError("This metric or predicate is for a list of edges. Add --graph.")
    radius_columns = filter(None, [operand.radius_column for operand in comparison.operands])
    for name in [*comparison.core_flags, *radius_columns]:
        table.find(name)  # This refuses a misspelt name, which would pass for a plain word.
    objects = rows.gather(table, choice, comparison)
    if comparison.mentioned and choice.column:
        objects = _with_default_key(request, table, objects)
    return FileJob(request, choice, table, objects)


def mentioned_in(request: Request, table: Table, *options: str) -> list[str]:
    """The columns that the calls of these options name, as they spell them."""
    return list(filter(table.has, request.words(*options)))


def _check_something_is_compared(request: Request, table: Table, choice: ObjectChoice) -> None:
    """--where only narrows a neighbourhood, so its columns do not say what to cluster."""
    if choice.column or mentioned_in(request, table, "neighborhood"):
        return
    if mentioned_in(request, table, "where"):
        raise ValueError(f"Name what to cluster with --column. {table.listing()}")


def _of_graph(request: Request) -> FileJob:
    where = request.arguments.get("where")
    use = graphs.GraphUse(
        request.method_name,
        request.method,
        Comparison(request.neighborhood, where, core_flags=_core_flags(request)),
        has_calls=bool(request.calls),
        words=request.words(*request.calls),
    )
    choice = request.choice
    table, objects = graphs.gather(request.file, request.reading, choice, request.graph_choice, use)
    return FileJob(request, choice, table, objects)


def _core_flags(request: Request) -> list[str]:
    """The columns of true and false by which --core marks the cores."""
    known = parts_of(request.arguments.get("core"), KnownCores)
    return [part.mask for part in known if isinstance(part.mask, str)]


def _with_default_key(request: Request, table: Table, objects: Objects) -> Objects:
    """The same records, with the compared columns as the key of each metric that has none.

    Under `-c name --where 'same(day)'` a record has a name and a day, but only the name is to be
    measured. So the call gets `key=["name"]`. That key does not reach --where and --core, and would
    hide the columns that --neighborhood mentions. In those, `ball(2)` becomes `ball(2, key=name)`.
    """
    compared = objects.columns
    arguments = dict(objects.arguments)
    keyed_options = list(_PREDICATE_OPTIONS)
    if not mentioned_in(request, table, "neighborhood"):
        arguments["key"] = compared
        keyed_options.remove("neighborhood")
    if objects.data.columns == compared:  # There is no other column that a metric could measure.
        return dataclasses.replace(objects, arguments=arguments)
    for option, predicate in (request.arguments | objects.arguments).items():
        if option in keyed_options:
            arguments[option] = measuring(predicate, compared)
    return dataclasses.replace(objects, arguments=arguments, measured=compared)
