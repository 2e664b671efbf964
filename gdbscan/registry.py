"""Finds things by name among the plugins, which are loaded at the first look-up.

Built-ins are plugins too. A plugin that cannot be loaded costs only its own names.
"""

import difflib
import importlib
import os
import pkgutil
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pluggy

from gdbscan import domains
from gdbscan.protocols.hooks import Hooks
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure

KINDS = {
    "metric": "gdbscan_metrics",
    "index": "gdbscan_indexes",
    "neighborhood": "gdbscan_neighborhoods",
    "core": "gdbscan_cores",
}
_BUILT_IN = (
    "gdbscan.spaces.plugin",
    "gdbscan.indexes.plugin",
    "gdbscan.predicates.plugin",
    "gdbscan.variants.plugin",
    *(
        f"{domain.name}.plugin"
        for domain in pkgutil.iter_modules(domains.__path__, "gdbscan.domains.")
    ),
)


class PluginError(ValueError):
    """A plugin is faulty, or claims a name that another has."""


class Entry(NamedTuple):
    kind: str
    name: str
    plugin: str
    value: Any


class Registry:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._plugins: dict[str, tuple[object, list[Entry]]] = {}
        self._failures: dict[str, str] = {}
        self._loaded = False
        if hasattr(os, "register_at_fork"):  # or a child could inherit another thread's lock
            release = self._lock.release
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=release, after_in_child=release
            )

    def register(self, plugin: object, name: str | None = None) -> str:
        """Add a module or object with `@hookimpl` functions, and return its name.

        Giving a `name` again replaces that plugin, so a notebook's cell can be run twice.
        """
        with self._lock:
            self._load()
            if name is None:
                name = next((key for key, (old, _) in self._plugins.items() if old is plugin), None)
            name = name or self._free(getattr(plugin, "__name__", type(plugin).__name__))
            entries = _read(plugin, name)
            others = [entry for entry in self.entries() if entry.plugin != name]
            for new in entries:
                _refuse_clash([entry for entry in others if entry[:2] == new[:2]] + [new])
            self._plugins[name] = plugin, entries
            return name

    def unregister(self, plugin: object) -> None:
        """Remove a plugin, given itself or its name."""
        with self._lock:
            self._load()
            names = [key for key, (old, _) in self._plugins.items() if plugin in (key, old)]
            if not names:
                raise PluginError(f"No plugin {plugin!r} is registered.")
            del self._plugins[names[0]]

    def entries(self, kind: str | None = None) -> list[Entry]:
        """Everything that is registered, built-ins first."""
        with self._lock:
            self._load()
            found = [entry for _, entries in self._plugins.values() for entry in entries]
        return [entry for entry in found if kind in (None, entry.kind)]

    def failures(self) -> dict[str, str]:
        """The installed plugins that could not be loaded, and why."""
        with self._lock:
            self._load()
            return dict(self._failures)

    def lookup(self, kind: str, name: str) -> Any:
        entries = self.entries(kind)
        if claims := [entry for entry in entries if entry.name == name]:
            _refuse_clash(claims)
            return claims[0].value
        known = sorted({entry.name for entry in entries})
        close = difflib.get_close_matches(name.lower(), known)
        advice = f"Did you mean {' or '.join(map(repr, close))}?" if close else ""
        failed = "".join(f" {message}" for message in self._failures.values())
        raise ValueError(f"Unknown {kind} {name!r}. {advice or f'Choose from {known}.'}{failed}")

    def _load(self) -> None:
        if self._loaded:
            return
        from importlib.metadata import entry_points

        for module in map(importlib.import_module, _BUILT_IN):
            name = module.__name__.removesuffix(".plugin")
            self._plugins[name] = module, _read(module, name)
        self._loaded = True  # a plugin may look names up while it is imported
        try:
            for point in entry_points(group="gdbscan"):
                self._load_installed(self._free(point.name), point.load)
        except KeyboardInterrupt:  # the next look-up starts again
            self._loaded, self._plugins, self._failures = False, {}, {}
            raise
        for message in self._failures.values():
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _load_installed(self, name: str, load: Callable[[], object]) -> None:
        try:
            plugin = load()
            self._plugins[name] = plugin, _read(plugin, name)
        except (Exception, SystemExit) as error:
            self._failures[name] = (
                f"The plugin {name!r} failed to load ({type(error).__name__}: {error}). "
                "Repair or uninstall it."
            )

    def _free(self, name: str) -> str:
        """A name that no plugin has yet."""
        taken = [*self._plugins, *self._failures]
        candidates = (f"{name} ({number})" for number in range(2, len(taken) + 3))
        return next(free for free in (name, *candidates) if free not in taken)


def _read(plugin: object, name: str) -> list[Entry]:
    """Call a plugin's hooks. It has a manager to itself, so that its faults stay its own."""
    manager = pluggy.PluginManager("gdbscan")
    manager.add_hookspecs(Hooks)
    try:
        manager.register(plugin() if isinstance(plugin, type) else plugin, name)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise PluginError(f"{error}. The hooks are {', '.join(KINDS.values())}.") from None
    entries = []
    for kind, hook in KINDS.items():
        for offered in getattr(manager.hook, hook)():
            if not isinstance(offered, Mapping):
                raise PluginError(f"{hook} of the plugin {name!r} must return a dict by name.")
            entries += [_checked(Entry(kind, key, name, value)) for key, value in offered.items()]
    if not entries:
        raise PluginError(f"The plugin {name!r} offers nothing. Mark its hooks with @gd.hookimpl.")
    return entries


def _checked(entry: Entry) -> Entry:
    """A faulty entry would fail far from its cause: "auto" asks every index, in every run."""
    kind, name, plugin, value = entry
    fits, wanted = {
        "index": (isinstance(value, Index), "an instance of gd.Index"),
        "metric": (isinstance(value, Measure) or callable(value), "a gd.Metric or a function"),
    }.get(kind, (callable(value), "a function or class that makes a predicate"))
    if not (fits and isinstance(name, str)):
        raise PluginError(
            f"The {kind} {name!r} of the plugin {plugin!r} must be {wanted}, named by a string."
        )
    return entry


def _refuse_clash(claims: list[Entry]) -> None:
    if len(claims) > 1:
        plugins = " and ".join(repr(claim.plugin) for claim in claims)
        raise PluginError(
            f"The {claims[0].kind} {claims[0].name!r} is claimed by the plugins {plugins}. "
            "Rename it in one of them, or remove one."
        )


registry = Registry()
