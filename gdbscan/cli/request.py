"""`Request`: from a sub-command's options, by way of the input file, to a call of the library.

A call is the text of an option such as --metric or --neighborhood (see `calls`). A column is
mentioned if a call names it, as `ball(30, key=day)` does. Each object is then a record that holds
the mentioned columns beside those of --column.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

import gdbscan as gd
from gdbscan.arrays import Rows
from gdbscan.cli.calls import ParsedCall, parameters_of
from gdbscan.cli.objects import ObjectChoice, Objects, corrections, graphs, rows
from gdbscan.cli.objects.comparison import Comparison, measuring, parts_of
from gdbscan.cli.objects.knowledge import Knowledge
from gdbscan.cli.options import DEFAULT_METHOD, take
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import count, flag_of, in_the_commands_terms
from gdbscan.errors import UsageError
from gdbscan.predicates.cores import KnownCores
from gdbscan.protocols.command import Method, Reading
from gdbscan.registry import registry

T = TypeVar("T")


class Request:
    """One run of a sub-command that reads objects from a file and hands them to the library.

    Make it from the parsed options, `read` the file, and then `call` any function of the library:

        request = Request(options)
        request.read([output])
        result = request.call(gd.dbscan)

    The options of the groups READING, OBJECTS and GRAPH say how to read, and all others that were
    given become that function's `arguments`. `read` adds those that come from files, such as `key`,
    `weights` and `must_link`. A sub-command may change `arguments` until it calls.

    A subclass, as in `gdbscan dedupe`, may override `choose_columns` and `neighborhood`.
    """

    table: Table
    """The rows that are written back. This and the next four exist only after `read`."""
    objects: Objects
    truth: list[Any] | None
    """The known cluster of each object, or None without --truth."""
    sources: Rows | None
    """A number for the list that each object comes from, or None without --source."""
    marks: list[corrections.Correction]
    """The verdicts of --corrections, each on a pair of `spellings`."""
    measured: Sequence[str] = ()
    """The columns that were made the key of the predicates' metrics, if any were."""

    def __init__(self, options: dict[str, Any], method_name: str = DEFAULT_METHOD) -> None:
        self.method_name = method_name
        self.method: Method = registry.lookup("method", method_name)
        self.file: str = options.pop("file")
        self.jobs: int = options.pop("jobs")
        self.quiet: bool = options.pop("quiet")
        self.progress = False if self.quiet else None
        # `take` removes a dataclass's fields from `options`. What is left becomes `arguments`.
        self.reading = take(Reading, options)
        self.choice = take(ObjectChoice, options)
        self.graph_choice = take(graphs.GraphChoice, options)
        self.graph_choice.check(method_name, self.method, self.choice)
        self.knowledge = take(Knowledge, options)
        if self.graph_choice.graph:
            self._check_knowledge_of_nodes()
        noise = options.pop("noise", None)
        if noise is not None and self.knowledge.truth is None:
            raise UsageError("--noise is for the scores against known clusters. Add --truth.")
        self.noise: str = noise or "singletons"
        self.calls = {name: call for name, call in options.items() if isinstance(call, ParsedCall)}
        self.arguments = {name: value for name, value in options.items() if value is not None}
        self.arguments |= {name: call.value for name, call in self.calls.items()}
        if "core" in self.arguments and "min_samples" in self.arguments:
            raise UsageError(
                "--core takes the place of --min-samples. "
                "Combine them: --core 'min_points(M) & ...'."
            )

    def read(self, outputs: list[str | None], overwrite_input: bool | None = None) -> None:
        """Make `table` and `objects`, unless one of the outputs could not be written."""
        sources = list(filter(None, [self.file, self.graph_choice.nodes]))
        files.check_outputs(outputs, sources, overwrite_input)
        files.check_outputs(
            outputs, [*self.knowledge.pair_files.values(), *self.knowledge.corrections]
        )
        read = self._read_graph if self.graph_choice.graph else self._read_rows
        self.table, self.objects = read()
        known, notes = self.knowledge.arguments(self.table, self.objects, self.reading)
        self.arguments |= self.objects.options | known
        self.objects.notes.extend(notes)
        self.truth = self.knowledge.classes(self.table, self.objects)
        self.sources = self.knowledge.sources(self.table, self.objects)
        self.marks = []
        if self.knowledge.corrections:
            self._correct()

    @functools.cached_property
    def spellings(self) -> corrections.Spellings:
        """The objects' distinct values, which the review page shows and corrections name."""
        table = self.table
        source = self.knowledge.source
        groups = table.select([*self.choice.by, *filter(None, [source])])
        mentioned = map(table.find, filter(table.has, self.words("neighborhood", "where")))
        return corrections.Spellings(table, self.objects, groups, [*mentioned], source is not None)

    def call(self, function: Callable[..., T], **more: Any) -> T:
        """Call a function with the objects and the arguments. Its errors name flags and lines."""
        running = {"n_jobs": self.jobs, "progress": self.progress}
        with in_the_commands_terms(self.table.row_numbers[self.objects.rows]):
            return function(self.objects.data, **running | self.arguments | more)

    def refine(self, method: Callable[..., T], **arguments: Any) -> T:
        """Call a result's method, such as `split`. Its errors name flags and lines too."""
        with in_the_commands_terms(self.table.row_numbers[self.objects.rows]):
            return method(progress=self.progress, **arguments)

    def suggestion(self, duplicates: str | None = None) -> gd.Suggestion:
        """Call `gd.suggest_eps` with those of the arguments that it takes."""
        taken = inspect.signature(gd.suggest_eps).parameters

        def suggest(data: Any, **arguments: Any) -> gd.Suggestion:
            return gd.suggest_eps(data, **{k: v for k, v in arguments.items() if k in taken})

        return self.call(suggest, duplicates=duplicates)

    def words(self, *options: str) -> list[str]:
        """The strings in the calls of these options, some of which may name columns."""
        return [word for name in options if name in self.calls for word in self.calls[name].words]

    def choose_columns(self, table: Table) -> None:
        """Complete `choice` from the table: by default a metric or a reader names the columns."""
        of_metric = list(parameters_of(self.arguments.get("metric")).get("columns", ()))
        of_reader = [table.default_column] if table.default_column else []
        columns = self.choice.column or of_metric or of_reader
        self.choice = dataclasses.replace(self.choice, column=columns)

    def neighborhood(self) -> Any:
        """That of --neighborhood, or else a ball that only carries the metric to `Comparison`."""
        metric = self.arguments.get("metric", "euclidean" if self.method.reads_points else None)
        return self.arguments.get("neighborhood", gd.Ball(0, metric))

    def _check_knowledge_of_nodes(self) -> None:
        if self.graph_choice.nodes is None and self.knowledge.columns:
            flag = flag_of(next(iter(self.knowledge.columns)))
            raise UsageError(f"With --graph, {flag} names a column of a file of --nodes.")
        if self.knowledge.corrections:
            raise UsageError("--corrections is for rows. For nodes, use --must-link and its like.")

    def _correct(self) -> None:
        """Add the pairs of --corrections to those of --must-link and --cannot-link."""
        self.marks = corrections.read(self.knowledge.corrections, self.spellings)
        found = corrections.constraints(self.marks, self.spellings)
        for name, pairs in found._asdict().items():
            if len(pairs):
                from_file = self.arguments.get(name, pairs[:0])
                self.arguments[name] = np.concatenate([pairs, from_file])
        self.objects.notes.append(f"--corrections: {count(len(self.marks), 'mark')}.")

    def _comparison(self, mentioned: list[str], counted: list[str]) -> Comparison:
        """What the predicates ask of the columns. `counted` are those that --core mentions."""
        # A `KnownCores` predicate may name a column of true and false that marks the cores.
        known = parts_of(self.arguments.get("core"), KnownCores)
        masks = [part.mask for part in known if isinstance(part.mask, str)]
        where = self.arguments.get("where")
        return Comparison(self.neighborhood(), mentioned, counted, where, masks)

    def _read_graph(self) -> tuple[Table, Objects]:
        use = graphs.GraphUse(
            self.method_name,
            self.method.counts_edges,
            "edge_weight" in self.method.accepted,
            self._comparison([], []),
            self.words(*self.calls) if self.calls else None,
        )
        return graphs.gather(self.file, self.reading, self.choice, self.graph_choice, use)

    def _read_rows(self) -> tuple[Table, Objects]:
        words = self.words("neighborhood", "where", "core")
        names = [*self.choice.names, *self.knowledge.columns.values()]
        table = formats.read(self.file, self.reading, names, words)
        self.choose_columns(table)
        mentioned = list(filter(table.has, words))
        counted = list(filter(table.has, self.words("core")))
        names_columns = any(map(table.has, self.words("neighborhood")))
        if any(map(table.has, self.words("where"))) and not (self.choice.column or names_columns):
            raise ValueError(f"Name what to cluster with --column. {table.listing()}")
        comparison = self._comparison(mentioned, counted)
        if any(operand.predicate.reads_graph for operand in comparison.operands):
            raise UsageError("This metric or predicate is for a list of edges. Add --graph.")
        radii = [operand.radii for operand in comparison.operands if operand.radii]
        for name in [*comparison.masks, *radii]:
            table.find(name)  # This refuses a misspelt name, which would pass for a plain word.
        objects = rows.gather(table, self.choice, comparison)
        if mentioned and self.choice.column:
            self._measure_only(objects, names_columns)
        return table, objects

    def _measure_only(self, objects: Objects, names_columns: bool) -> None:
        """Make the metrics measure just the columns of --column, and not the mentioned ones too.

        This changes `objects.options`. `names_columns` says whether --neighborhood mentions any
        column. If it does not, the `key` of the whole call picks the columns for it. If it does,
        that key would hide the mentioned ones, so `measuring` gives each of its metrics a key
        instead. The metrics of --where and --core get their keys in this second way in both cases.
        """
        options = objects.options
        if not names_columns:
            options["key"] = objects.columns
        if objects.data.columns == objects.columns:  # The records have no other columns.
            return
        self.measured = objects.columns
        given = self.arguments | options
        predicates = ["where", "core", "neighborhood"] if names_columns else ["where", "core"]
        for name in predicates:
            if name in given:
                options[name] = measuring(given[name], objects.columns)
