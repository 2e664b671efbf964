"""Finds things by name among the plugins, which are loaded at the first look-up.

Built-ins are plugins too. A plugin that cannot be loaded costs only its own names.
"""

import dataclasses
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
from gdbscan.protocols.command import Method, Reader
from gdbscan.protocols.hooks import Hooks
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


class Kind(NamedTuple):
    """One kind of thing that plugins offer."""

    hook: str
    fits: Callable[[Any], bool]
    wanted: str
    """What a value must be, for the error about one that does not fit."""
    built_in: str | None = None
    """A plugin that offers only this kind, and is imported only when this kind is looked up."""


KINDS = {
    "metric": Kind(
        "gdbscan_metrics",
        lambda value: isinstance(value, Measure) or callable(value),
        "a gd.Metric or a function",
    ),
    "index": Kind(
        "gdbscan_indexes", lambda value: isinstance(value, Index), "an instance of gd.Index"
    ),
    "neighborhood": Kind(
        "gdbscan_neighborhoods", callable, "a function or class that makes a predicate"
    ),
    "core": Kind("gdbscan_cores", callable, "a function or class that makes a predicate"),
    "key": Kind("gdbscan_keys", callable, "a function of one object, or a class of such"),
    "method": Kind(
        "gdbscan_methods",
        lambda value: isinstance(value, Method),
        "a gd.Method",
        built_in="gdbscan.cli.methods",
    ),
    "reader": Kind(
        "gdbscan_readers",
        lambda value: isinstance(value, Reader),
        "a gd.Reader",
        built_in="gdbscan.cli.tables.formats",
    ),
}
# How like a known name an unknown one must be to pass for its misspelling. At difflib's default of
# 0.6, three letters in common make two words of five alike.
_LEAST_LIKENESS = 0.65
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
    """A plugin is faulty, or claims a name that another has.

    Examples
    --------
    >>> try:
    ...     gd.register(object(), "empty")
    ... except gd.PluginError as error:
    ...     print(error)
    The plugin 'empty' offers nothing. Mark its hooks with @gd.hookimpl.
    """


class Entry(NamedTuple):
    """One thing that a plugin offers."""

    kind: str
    name: str
    plugin: str
    value: Any


class _Plugin(NamedTuple):
    source: object
    """The module or object that has the hooks."""
    entries: list[Entry]


class Registry:
    """The plugins of this process, and what they offer. Several threads may use it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._plugins: dict[str, _Plugin] = {}
        self._failures: dict[str, str] = {}
        self._loaded = False
        self._on_demand: dict[str, list[Entry]] = {}  # By kind, the entries of `Kind.built_in`.
        # A forked child must not inherit the lock from a thread that it does not have.
        if hasattr(os, "register_at_fork"):
            release = self._lock.release
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=release, after_in_child=release
            )

    def register(self, plugin: object, name: str | None = None) -> str:
        """Add a plugin to this process. An installed one needs an entry point instead.

        Parameters
        ----------
        plugin : module, class or object
            It has functions that are marked with `@gd.hookimpl`.
        name : str, optional
            By default the plugin's own. Giving a name again replaces that plugin, so a notebook's
            cell can be run twice.

        Returns
        -------
        str
            The name under which it is registered.

        Raises
        ------
        PluginError
            If it is faulty, or claims a name that another plugin has. Nothing is then added.

        Examples
        --------
        >>> class Gaps:
        ...     @gd.hookimpl
        ...     def gdbscan_metrics(self):
        ...         return {"length_gap": lambda a, b: abs(len(a) - len(b))}
        >>> gd.register(Gaps)
        'Gaps'
        >>> gd.dbscan(["ab", "cd", "efgh"], 0, 2, metric="length_gap").labels
        array([ 0,  0, -1])
        >>> gd.unregister(Gaps)
        """
        with self._lock:
            self._load()
            name = name or self._name_of(plugin)
            name = name or self._unused(getattr(plugin, "__name__", type(plugin).__name__))
            entries = _read(plugin, name)
            others = [entry for entry in self._loaded_entries() if entry.plugin != name]
            for new in entries:
                rivals = [old for old in others if (old.kind, old.name) == (new.kind, new.name)]
                _refuse_clash([*rivals, new])
            self._plugins[name] = _Plugin(plugin, entries)
            return name

    def unregister(self, plugin: object) -> None:
        """Remove a plugin, and all that it offers.

        Parameters
        ----------
        plugin : module, class, object or str
            The plugin as it was registered, or its name.

        Examples
        --------
        >>> class Initials:
        ...     @gd.hookimpl
        ...     def gdbscan_keys(self):
        ...         return {"initial": lambda word: word[:1]}
        >>> gd.unregister(gd.register(Initials))
        """
        with self._lock:
            self._load()
            name = plugin if isinstance(plugin, str) else self._name_of(plugin)
            if name is None or name not in self._plugins:
                raise PluginError(f"No plugin {plugin!r} is registered.")
            del self._plugins[name]

    def entries(self, kind: str | None = None) -> list[Entry]:
        """What is registered of this kind, or of all kinds. Built-ins come first."""
        with self._lock:
            self._load()
            for each in KINDS if kind is None else [kind]:
                self._load_on_demand(each)
            return [entry for entry in self._loaded_entries() if kind in (None, entry.kind)]

    def failures(self) -> dict[str, str]:
        """The installed plugins that could not be loaded, and why."""
        with self._lock:
            self._load()
            return dict(self._failures)

    def lookup(self, kind: str, name: str) -> Any:
        """The value of this kind and name. The error for an unknown name lists the close ones."""
        entries = self.entries(kind)
        claims = [entry for entry in entries if entry.name == name]
        if claims:
            _refuse_clash(claims)
            return claims[0].value
        known = sorted({entry.name for entry in entries})
        close = difflib.get_close_matches(name.lower(), known, cutoff=_LEAST_LIKENESS)
        advice = f"Choose from {known}."
        if close:
            advice = f"Did you mean {' or '.join(map(repr, close))}?"
        raise ValueError(" ".join([f"Unknown {kind} {name!r}.", advice, *self._failures.values()]))

    def _loaded_entries(self) -> list[Entry]:
        lists = [*self._on_demand.values(), *(each.entries for each in self._plugins.values())]
        return [entry for entries in lists for entry in entries]

    def _load(self) -> None:
        """Read the built-in plugins and the installed ones, once."""
        if self._loaded:
            return
        from importlib.metadata import entry_points

        for module in map(importlib.import_module, _BUILT_IN):
            name = module.__name__.removesuffix(".plugin")
            self._plugins[name] = _Plugin(module, _read(module, name))
        self._loaded = True  # A plugin may look names up while it is imported.
        try:
            for point in entry_points(group="gdbscan"):
                self._load_installed(self._unused(point.name), point.load)
        except KeyboardInterrupt:  # The next look-up starts again.
            self._loaded = False
            self._plugins.clear()
            self._failures.clear()
            raise
        for message in self._failures.values():
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _load_on_demand(self, kind: str) -> None:
        """Read the command's built-in plugin for this kind, if it has one.

        These are loaded late, since they import click and Polars, which a run in Python never
        needs.
        """
        module = KINDS[kind].built_in
        if module is not None and kind not in self._on_demand:
            self._on_demand[kind] = _read(importlib.import_module(module), "gdbscan.cli")

    def _load_installed(self, name: str, load: Callable[[], object]) -> None:
        try:
            plugin = load()
            self._plugins[name] = _Plugin(plugin, _read(plugin, name))
        except (Exception, SystemExit) as error:
            self._failures[name] = (
                f"The plugin {name!r} failed to load ({type(error).__name__}: {error}). "
                "Repair or uninstall it."
            )

    def _name_of(self, plugin: object) -> str | None:
        return next((name for name, old in self._plugins.items() if old.source is plugin), None)

    def _unused(self, name: str) -> str:
        """This name, with a number after it if a plugin has it already."""
        candidate = name
        number = 1
        while candidate in self._plugins or candidate in self._failures:
            number += 1
            candidate = f"{name} ({number})"
        return candidate


def _read(plugin: object, name: str) -> list[Entry]:
    """Call a plugin's hooks. It has a manager to itself, so that its faults stay its own."""
    manager = pluggy.PluginManager("gdbscan")
    manager.add_hookspecs(Hooks)
    try:
        manager.register(plugin() if isinstance(plugin, type) else plugin, name)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        hooks = ", ".join(kind.hook for kind in KINDS.values())
        raise PluginError(f"{error}. The hooks are {hooks}.") from None
    entries = []
    for kind in KINDS:
        hook = KINDS[kind].hook
        for offered in getattr(manager.hook, hook)():
            if not isinstance(offered, Mapping):
                raise PluginError(f"{hook} of the plugin {name!r} must return a dict by name.")
            entries += [_checked(Entry(kind, word, name, value)) for word, value in offered.items()]
    if not entries:
        raise PluginError(f"The plugin {name!r} offers nothing. Mark its hooks with @gd.hookimpl.")
    return entries


def _checked(entry: Entry) -> Entry:
    """Refuse an entry of the wrong type.

    It would otherwise fail far from its cause, since "auto" asks every index in every run.
    """
    kind = KINDS[entry.kind]
    if not (kind.fits(entry.value) and isinstance(entry.name, str)):
        raise PluginError(
            f"The {entry.kind} {entry.name!r} of the plugin {entry.plugin!r} must be "
            f"{kind.wanted}, named by a string."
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


def key(name: str, /, *args: Any, **options: Any) -> Callable[[Any], Any]:
    """Return the registered key of this name: a function of one object, to pass as `key=`.

    A saved result records such a key by its name, and so loads without being given it again.

    Parameters
    ----------
    name : str
        One of the keys that `gdbscan plugins` lists.
    *args, **options
        The parameters of a key that has some, such as the length for "qgrams".

    Returns
    -------
    callable

    Examples
    --------
    >>> sorted(gd.key("qgrams", 2)("abc"))
    ['ab', 'bc']
    """
    found: Callable[..., Any] = registry.lookup("key", name)
    is_class = isinstance(found, type) and dataclasses.is_dataclass(found)
    if is_class:
        made: Callable[[Any], Any] = found(*args, **options)
        return made
    if args or options:
        raise ValueError(f"The key {name!r} has no parameters. Give only its name.")
    return found
