"""`gdbscan plugins`."""

import dataclasses
import inspect

import click

from gdbscan.cli.terminal import say
from gdbscan.registry import KINDS, Entry, registry


@click.command(short_help="List the metrics, indexes and predicates.")
def plugins() -> None:
    """List the metrics, indexes and predicates, and the plugin that offers each."""
    rows = [("KIND", "NAME", "PLUGIN", "PARAMETERS")]
    for kind in KINDS:
        entries = registry.entries(kind)
        rows += [(kind, entry.name, entry.plugin, _parameters(entry)) for entry in entries]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip(), err=False)


def _parameters(entry: Entry) -> str:
    """What can be set in `name(...)`, with the defaults that can be typed."""
    if entry.kind in ("neighborhood", "core"):
        parameters = inspect.signature(entry.value).parameters.values()
        return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))[1:-1]
    if entry.kind == "index" or not dataclasses.is_dataclass(entry.value):
        return ""
    values = {f.name: getattr(entry.value, f.name) for f in dataclasses.fields(entry.value)}
    plain = (int, float, str, tuple, type(None))
    return ", ".join(f"{name}={v!r}" for name, v in values.items() if isinstance(v, plain))
