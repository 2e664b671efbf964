"""Metrics, predicates and keys, by name. A name is looked up in a table, and never imported."""

import dataclasses
from collections.abc import Callable
from typing import Any

import rapidfuzz.distance

from gdbscan import api, text
from gdbscan.domains.strings.scorers import KNOWN
from gdbscan.predicates.measures import as_measure
from gdbscan.predicates.neighborhood import And, Neighborhood, Or
from gdbscan.protocols.spaces import Measure
from gdbscan.registry import registry
from gdbscan.results.groups import Given
from gdbscan.saving.checked import Foreign, Refused, expect

_OPERATORS: dict[type, str] = {And: "and", Or: "or", Given: "groups"}
_METHODS = str.lower, str.upper, str.casefold, str.strip, str.split
_FUNCTIONS: dict[str, Any] = {
    **{f"text.{key.__name__}": key for key in (text.clean, text.mask_numbers, text.words)},
    **{f"str.{key.__name__}": key for key in _METHODS},
    **{key.__name__: key for key in (str, float, set, frozenset, tuple, list)},
    "len": len,
    **{
        f"{module}.{form}": function
        for module, owner in vars(rapidfuzz.distance).items()
        for form in ("distance", "normalized_distance")
        if module.isalpha() and (function := getattr(owner, form, None)) in KNOWN
    },
}


def described(value: Any) -> tuple[str, dict[str, Any]]:
    if name := next((name for name, known in _FUNCTIONS.items() if known is value), None):
        return "function", {"name": name}
    if type(value) is text.qgrams:
        return "qgrams", _fields(value)
    if type(value).__module__ == "gdbscan.sklearn.metrics":
        return "estimator_metric", {"name": type(value).__name__, "options": _fields(value)}
    if type(value) in _OPERATORS:
        return _OPERATORS[type(value)], _fields(value)
    if isinstance(value, Neighborhood) and dataclasses.is_dataclass(value):
        for entry in registry.entries("neighborhood"):
            if entry.value is type(value):
                options = _fields(value)
                if not isinstance(options.get("index", ""), str):
                    options["index"] = "auto"  # an index changes only the time
                return "neighborhood", {"name": entry.name, "options": options}
    entries = registry.entries("metric")
    for entry in entries:
        if entry.value is value:
            return "metric", {"name": entry.name, "options": {}}
    if isinstance(value, Measure) and dataclasses.is_dataclass(value):
        changes = [
            (_changes(value, e.value), e.name) for e in entries if type(e.value) is type(value)
        ]
        for options, name in sorted(changes, key=lambda change: len(change[0]))[:1]:
            return "metric", {"name": name, "options": options}
    raise Foreign(value)


def _fields(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if field.init}


def _changes(value: Any, registered: Any) -> dict[str, Any]:
    fields = _fields(value).items()
    return {name: field for name, field in fields if field is not getattr(registered, name)}


def _registered(kind: str, name: str) -> None:
    if name not in [entry.name for entry in registry.entries(kind)]:
        raise Refused(
            f"The result was made with the {kind} {name[:60]!r}, which no plugin here offers. "
            "Install or register that plugin first."
        )


def _metric(name: str, options: dict[str, Any]) -> Measure:
    _registered("metric", name)
    return api.metric(name, **options)


def _estimator_metric(name: str, options: dict[str, Any]) -> Measure:
    from gdbscan.sklearn.metrics import CONVENTIONS

    return CONVENTIONS[name](**options)


def _neighborhood(name: str, options: dict[str, Any]) -> Neighborhood:
    _registered("neighborhood", name)
    expect(dataclasses.is_dataclass(registry.lookup("neighborhood", name)), "a predicate")
    if isinstance(metric := options.get("metric"), str):
        _registered("metric", metric)
    elif metric is not None:
        as_measure(metric)
    if options.get("index") not in [None, *(entry.name for entry in registry.entries("index"))]:
        options["index"] = "auto"
    return api.neighborhood(name, **options)


def _operands(*parts: Any) -> tuple[Neighborhood, ...]:
    expect(parts and all(isinstance(part, Neighborhood) for part in parts), "a predicate")
    return parts


MAKERS: dict[str, Callable[..., Any]] = {
    "function": lambda name: _FUNCTIONS[name],
    "qgrams": text.qgrams,
    "and": lambda parts: And(_operands(*parts)),
    "or": lambda first, second: Or(*_operands(first, second)),
    "groups": Given,
    "neighborhood": _neighborhood,
    "metric": _metric,
    "estimator_metric": _estimator_metric,
}
