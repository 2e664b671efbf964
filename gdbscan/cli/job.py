"""What `cluster`, `suggest` and `sweep` share: from their options to a call of the library."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import click

import gdbscan as gd
from gdbscan.cli.methods.catalog import METHODS
from gdbscan.cli.objects import graphs, rows
from gdbscan.cli.objects.base import Choice, Objects
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.options.base import only, take, without
from gdbscan.cli.options.calls import Call
from gdbscan.cli.options.data import GRAPH, OBJECTS
from gdbscan.cli.options.methods import METHOD
from gdbscan.cli.remedies import in_the_commands_terms
from gdbscan.cli.tables import files, formats
from gdbscan.cli.tables.table import Reading, Table

T = TypeVar("T")

SPACE = [*without(OBJECTS, "by"), *only(METHOD, "min_samples", "metric", "core", "index"), *GRAPH]
"""The options of a job that has no radius yet."""


class Job:
    given: dict[str, Any]
    """The arguments of the library's function."""
    table: Table
    objects: Objects

    def __init__(self, options: dict[str, Any], method: str = "dbscan") -> None:
        self.file, self.jobs, self.quiet = map(options.pop, ("file", "jobs", "quiet"))
        self.reading, self.choice = take(Reading, options), take(Choice, options)
        self.network, self.method = take(graphs.Network, options), method
        self.network.check(method, self.choice)
        self.calls = {name: call for name, call in options.items() if isinstance(call, Call)}
        self.given = {name: value for name, value in options.items() if value is not None}
        self.given |= {name: call.value for name, call in self.calls.items()}
        if "core" in self.given and "min_samples" in self.given:
            raise click.UsageError(
                "--core takes the place of --min-samples. "
                "Combine them: --core 'min_points(M) & ...'."
            )

    def read(self, outputs: list[str | None], overwrite_input: bool | None = None) -> None:
        """Make `table` and `objects`, unless one of the outputs could not be written."""
        sources = list(filter(None, [self.file, self.network.nodes]))
        files.check_outputs(outputs, sources, overwrite_input)
        self.table, self.objects = self._graph() if self.network.graph else self._rows()
        self.given |= self.objects.options

    def call(self, function: Callable[..., T], **more: Any) -> T:
        running = {"n_jobs": self.jobs, "progress": False if self.quiet else None}
        with in_the_commands_terms(self.table.places[self.objects.rows]):
            return function(self.objects.data, **running | self.given | more)

    def words(self, *options: str) -> list[str]:
        """The strings in the calls of these options, some of which may name columns."""
        return [word for name in options if name in self.calls for word in self.calls[name].words]

    def _graph(self) -> tuple[Table, Objects]:
        words = self.words(*self.calls) if self.calls else None
        said = self.file, self.reading, self.choice, self.network, self.method
        return graphs.gather(*said, Comparison(self._neighborhood()), words)

    def _neighborhood(self) -> Any:
        """That of the run, as far as it bears on how cells are read."""
        usual = None if "metric" in METHODS[self.method].takes else "euclidean"
        return self.given.get("neighborhood", gd.Ball(0, self.given.get("metric", usual)))

    def _rows(self) -> tuple[Table, Objects]:
        words = self.words("neighborhood", "core")
        table = formats.read(self.file, self.reading, self.choice.names, words)
        if table.default_column and not self.choice.column:
            self.choice = dataclasses.replace(self.choice, column=(table.default_column,))
        mentioned = list(filter(table.has, words))
        counted = list(filter(table.has, self.words("core")))
        comparison = Comparison(self._neighborhood(), mentioned, counted)
        objects = rows.gather(table, self.choice, comparison)
        if mentioned and self.choice.column and not any(map(table.has, self.words("neighborhood"))):
            objects.options["key"] = objects.columns  # only the core sees the other columns
        return table, objects
