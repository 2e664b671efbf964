"""The outputs of `gdbscan cluster` and `gdbscan dedupe`: rows, model, review page and summary.

A sub-command calls `Outputs.read` before it clusters, so that a bad path fails early, and
`Outputs.write` afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import gdbscan as gd
from gdbscan.cli import columns, models, report, summary
from gdbscan.cli.request import Request
from gdbscan.cli.tables import files, formats
from gdbscan.cli.terminal import say
from gdbscan.errors import UsageError


@dataclass
class Outputs:
    """Where a result goes. Each field holds the option of its name."""

    output: str | None
    to: str | None
    overwrite_input: bool
    save: str | None
    report: str | None
    plot: str | None = None
    """Only its path is checked here. The sub-command draws the picture."""

    def read(self, request: Request) -> None:
        """Read the input, unless an output would fail after the work is done."""
        if self.save is not None and files.is_stream(self.save):
            raise UsageError("--save writes only to a file. Name one, such as firms.gdbscan.")
        if self.report is not None:
            self._check_report(request)
        self.output = files.or_piped(self.output)
        request.read([self.output, self.plot, self.save, self.report], self.overwrite_input)
        self.to = formats.output_format(self.output, self.to, request.table)
        if self.save:
            models.prepare(request)

    def write(
        self,
        request: Request,
        result: gd.Clustering,
        unfilled: gd.Clustering,
        choice: Sequence[str] = (),
    ) -> None:
        """Write each output that was asked for, and print the summary.

        `unfilled` is the result before --fill. `choice` has the summary's lines about what the
        sub-command chose.
        """
        scores = []
        if request.truth is not None:
            scores.append(summary.of_scores(result.score(request.truth, noise=request.noise)))
        request.objects.notes.extend(summary.of_approximation(unfilled))
        added = columns.of_result(request.table, request.objects, result, unfilled)
        if self.report:
            notes = [*summary.notes(request.table, request.objects), *choice, *scores]
            report.write(request, result, notes, self.report)
        if self.save:
            models.save(request, result, self.save)
        if self.output is not None:
            formats.write(request.table, added, self.output, str(self.to))
        lines = scores
        if not request.quiet:
            lines = [*summary.of_result(request, result, added, result is not unfilled)]
            lines += [*choice, *scores]
            lines += summary.closing(self.output, self.plot, self.save, self.report)
        say(*lines, err=files.is_standard_output(self.output))

    def _check_report(self, request: Request) -> None:
        if files.is_stream(str(self.report)):
            raise UsageError("--report writes only to a file. Name one, such as review.html.")
        if request.graph_choice.graph:
            raise UsageError("--report shows rows, not the nodes of a --graph. Try --plot.")
        if request.method.overlaps:
            raise UsageError(
                f"--report shows one clustering, and {request.method_name} makes many. "
                "Leave it out."
            )
