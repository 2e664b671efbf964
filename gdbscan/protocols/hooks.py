"""The four hooks. Each hands over objects by name; none runs inside a loop over data."""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("gdbscan")
hookimpl = pluggy.HookimplMarker("gdbscan")


class Hooks:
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
