"""`gdbscan plugins`: a table of everything that is registered."""

import dataclasses
import inspect
from typing import Any

import click

from gdbscan.cli.calls import parameters_of
from gdbscan.cli.terminal import flag_of, say
from gdbscan.registry import KINDS, Entry, registry


@click.command(short_help="List what the plugins offer.")
def plugins() -> None:
    """List the metrics, indexes, predicates, keys, methods and readers, and the plugin of each."""
    rows = [("KIND", "NAME", "PLUGIN", "PARAMETERS")]
    for kind in KINDS:
        entries = registry.entries(kind)
        rows += [(kind, entry.name, entry.plugin, _parameters(entry)) for entry in entries]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip(), err=False)


def _parameters(entry: Entry) -> str:
    """The parameters of `name(...)`, or else a method's flags or a reader's suffixes."""
    match entry.kind:
        case "metric":
            return _defaults(entry.value)
        case "neighborhood" | "core":
            return _signature(entry.value)
        case "key" if isinstance(entry.value, type) and dataclasses.is_dataclass(entry.value):
            return _signature(entry.value)
        case "method":
            return " ".join(map(flag_of, entry.value.accepted))
        case "reader":
            return " ".join(entry.value.suffixes)
    return ""


def _signature(make: Any) -> str:
    """The parameters of a function or class, without their types."""
    parameters = inspect.signature(make).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return str(bare).removeprefix("(").removesuffix(")")


def _defaults(measure: Any) -> str:
    """Those options of a metric whose values can be typed."""
    plain = (int, float, str, tuple, type(None))
    options = parameters_of(measure).items()
    return ", ".join(f"{name}={value!r}" for name, value in options if isinstance(value, plain))
