"""The cleaning, the metric and the radius for a list of strings."""

from typing import Any

from gdbscan import text
from gdbscan.arrays import Rows
from gdbscan.predicates.ball import Ball
from gdbscan.runtime.run import Run


def choose(values: list[Any], groups: Rows | None, sources: Rows | None, run: Run) -> Ball:
    """The ball in which these strings have their duplicates."""
    return Ball(0.35, "names", key=text.without_legal_forms)
