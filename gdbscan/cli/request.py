"""`Request`: what the user has asked of a sub-command, before any file is read.

It sorts the options into groups that say how to read the input, and `arguments` for the library.
`jobs.read` then reads the input that a request names.
"""

from typing import Any

import gdbscan as gd
from gdbscan.cli.calls import ParsedCall
from gdbscan.cli.objects import ObjectChoice
from gdbscan.cli.objects.graphs import GraphChoice
from gdbscan.cli.objects.knowledge import Knowledge
from gdbscan.cli.options import DEFAULT_METHOD, take
from gdbscan.cli.terminal import flag_of
from gdbscan.errors import UsageError
from gdbscan.protocols.command import Method, Reading
from gdbscan.registry import registry


class Request:
    """The options of one run of a sub-command that clusters the objects in a file.

    Attributes
    ----------
    calls : dict
        By option, what was typed as a call, such as `ball(30, key=day)` for --where.
    arguments : dict
        The options that were given and are in no group, with the values of the `calls`.
    """

    def __init__(self, options: dict[str, Any], method_name: str = DEFAULT_METHOD) -> None:
        rest = dict(options)  # `pop` and `take` remove from it what is not for the library.
        self.method_name = method_name
        self.method: Method = registry.lookup("method", method_name)
        self.file: str = rest.pop("file")
        self.n_jobs: int = rest.pop("jobs")
        self.quiet: bool = rest.pop("quiet")
        self.progress = False if self.quiet else None
        self.reading = take(Reading, rest)
        self.choice = take(ObjectChoice, rest)
        self.graph_choice = take(GraphChoice, rest)
        self.knowledge = take(Knowledge, rest)
        self.calls = {name: call for name, call in rest.items() if isinstance(call, ParsedCall)}
        self.arguments = {name: value for name, value in rest.items() if value is not None}
        self.arguments |= {name: call.value for name, call in self.calls.items()}
        self._check()

    @property
    def inputs(self) -> list[str]:
        """The files that hold the objects."""
        return list(filter(None, [self.file, self.graph_choice.nodes]))

    @property
    def neighborhood(self) -> Any:
        """That of --neighborhood, or else a ball that only tells which metric will be used."""
        metric = self.arguments.get("metric", "euclidean" if self.method.reads_points else None)
        return self.arguments.get("neighborhood", gd.Ball(0, metric))

    def words(self, *options: str) -> list[str]:
        """The strings in the calls of these options, some of which may name columns."""
        return [word for name in options if name in self.calls for word in self.calls[name].words]

    def _check(self) -> None:
        graph, knowledge = self.graph_choice, self.knowledge
        graph.check(self.method_name, self.method, self.choice)
        if graph.graph and graph.nodes is None and knowledge.columns:
            flag = flag_of(next(iter(knowledge.columns)))
            raise UsageError(f"With --graph, {flag} names a column of a file of --nodes.")
        if graph.graph and knowledge.corrections:
            raise UsageError("--corrections is for rows. For nodes, use --must-link and its like.")
        if "core" in self.arguments and "min_samples" in self.arguments:
            raise UsageError(
                "--core takes the place of --min-samples. "
                "Combine them: --core 'min_points(M) & ...'."
            )
