"""What the sub-commands share: from their options to a table, its objects and a call."""

from collections.abc import Callable
from typing import Any, TypeVar

from gdbscan.cli import formats, graphs, options
from gdbscan.cli.calls import Call
from gdbscan.cli.objects import Choice, Objects, gather
from gdbscan.cli.remedies import in_the_commands_terms
from gdbscan.cli.table import Reading, Table

T = TypeVar("T")


class Job:
    table: Table
    objects: Objects

    def __init__(self, given: dict[str, Any], method: str = "dbscan") -> None:
        self.file, self.jobs, self.quiet = map(given.pop, ("file", "jobs", "quiet"))
        self.reading, self.choice = options.take(Reading, given), options.take(Choice, given)
        self.network, self.method = options.take(graphs.Network, given), method
        self.network.check(method, self.choice)
        self.calls = {name: call for name, call in given.items() if isinstance(call, Call)}
        self.given = {name: value for name, value in given.items() if value is not None}
        """The arguments of the library's function."""
        self.given |= {name: call.value for name, call in self.calls.items()}

    @property
    def sources(self) -> list[str]:
        return list(filter(None, [self.file, self.network.nodes]))

    def read(self) -> None:
        if self.network.graph:
            words = [word for call in self.calls.values() for word in call.words]
            arguments = self.file, self.reading, self.choice, self.network, self.method
            self.table, self.objects = graphs.gather(*arguments, words if self.calls else None)
        else:
            self._read_rows()
        self.given |= self.objects.options

    def call(self, function: Callable[..., T], **more: Any) -> T:
        running = {"n_jobs": self.jobs, "progress": False if self.quiet else None}
        with in_the_commands_terms(self.table.places[self.objects.rows]):
            return function(self.objects.data, **running | self.given | more)

    def _read_rows(self) -> None:
        calls, choice = self.calls, self.choice
        words = {name: calls[name].words for name in ("neighborhood", "core") if name in calls}
        all_words = [word for some in words.values() for word in some]
        table = self.table = formats.read(self.file, self.reading, choice.names, all_words)
        mentioned = list(filter(table.has, all_words))
        objects = self.objects = gather(table, choice, self.given.get("metric"), mentioned)
        if mentioned and choice.column and not any(map(table.has, words.get("neighborhood", []))):
            objects.options["key"] = objects.columns  # only the core sees the other columns
