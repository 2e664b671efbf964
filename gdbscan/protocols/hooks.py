"""The hooks of a plugin. Each hands over objects by name; none runs inside a loop over data."""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("gdbscan")
hookimpl = pluggy.HookimplMarker("gdbscan")


class Hooks:
    """What a plugin may implement. It marks each of its functions with `@gd.hookimpl`."""

    @hookspec
    def gdbscan_metrics(self) -> Mapping[str, Any]:
        """Each value is a `Metric`, another `Measure`, or a function of two objects."""
        raise NotImplementedError

    @hookspec
    def gdbscan_indexes(self) -> Mapping[str, Any]:
        """Each value is an `Index`. `index="auto"` weighs them all."""
        raise NotImplementedError

    @hookspec
    def gdbscan_neighborhoods(self) -> Mapping[str, Callable[..., Any]]:
        """Each value makes a neighbourhood predicate from its parameters."""
        raise NotImplementedError

    @hookspec
    def gdbscan_cores(self) -> Mapping[str, Callable[..., Any]]:
        """Each value makes a core predicate from its parameters."""
        raise NotImplementedError

    @hookspec
    def gdbscan_keys(self) -> Mapping[str, Callable[..., Any]]:
        """Each value is a function of one object, or a dataclass whose instances are such.

        `gd.key` and the command's `--key` find it by name, and a saved result records that name.
        """
        raise NotImplementedError

    @hookspec
    def gdbscan_methods(self) -> Mapping[str, Any]:
        """Each value is a `Method`: an algorithm that the command's `--method` can name."""
        raise NotImplementedError

    @hookspec
    def gdbscan_readers(self) -> Mapping[str, Any]:
        """Each value is a `Reader`: a file format that the command's `--format` can name."""
        raise NotImplementedError
