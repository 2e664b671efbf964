"""The outputs of `gdbscan cluster` and `gdbscan dedupe`: rows, model, review page and summary.

A sub-command calls `check` before it reads the input and `prepare` before it clusters, so that what
cannot be written fails early. It calls `write` with the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import gdbscan as gd
from gdbscan.cli import columns, models, report, summary
from gdbscan.cli.jobs import FileJob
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

    def __post_init__(self) -> None:
        self.output = files.or_piped(self.output)

    def check(self, request: Request) -> None:
        """Refuse a path that cannot be written, or whose file the run needs."""
        if self.save is not None and files.is_stream(self.save):
            raise UsageError("--save writes only to a file. Name one, such as firms.gdbscan.")
        if self.report is not None:
            self._check_report(request)
        others = [self.plot, self.save, self.report]
        files.check_overwriting(self.output, request.inputs, self.overwrite_input)
        files.check_outputs(others, request.inputs)
        knowledge = request.knowledge
        lists_of_pairs = [*knowledge.pair_files.values(), *knowledge.corrections]
        files.check_outputs([self.output, *others], lists_of_pairs)

    def prepare(self, job: FileJob) -> None:
        """Settle the format `to`, and refuse rows that it or the model could not hold."""
        self.to = formats.output_format(self.output, self.to, job.table)
        if self.save:
            models.prepare(job)

    def write(
        self,
        job: FileJob,
        result: gd.Clustering,
        unfilled: gd.Clustering,
        chosen: Sequence[str] = (),
    ) -> None:
        """Write each output that was asked for, and print the summary.

        `unfilled` is the result before --fill. `chosen` has the summary's lines about what the
        sub-command chose.
        """
        scores = []
        if job.truth is not None:
            noise = job.request.knowledge.noise_rule
            scores.append(summary.of_scores(result.score(job.truth, noise=noise)))
        job.objects.notes.extend(summary.of_approximation(unfilled))
        added = columns.of_result(job.table, job.objects, result, unfilled)
        if self.report:
            notes = [*summary.notes(job.table, job.objects), *chosen, *scores]
            report.write(job, result, notes, self.report)
        if self.save:
            models.save(job, result, self.save)
        if self.output is not None:
            formats.write(job.table, added, self.output, str(self.to))
        lines = scores
        if not job.request.quiet:
            found = summary.of_result(job, result, added, is_filled=result is not unfilled)
            closing = summary.closing(self.output, self.plot, self.save, self.report)
            lines = [*found, *chosen, *scores, *closing]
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
