"""How a saved file names metrics, predicates and keys.

`values` calls `encode` for what it does not know itself, and gets a tag with its fields. On loading
it calls the entry of `DECODERS` for that tag. A name is looked up in the registry or in a table
here, and is never imported, so a file cannot run code.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import rapidfuzz.distance

from gdbscan import api, text
from gdbscan.predicates.cores import Combination, CorePredicate
from gdbscan.predicates.measures import as_measure
from gdbscan.predicates.neighborhood import And, Neighborhood, Or
from gdbscan.predicates.same import Given
from gdbscan.protocols.spaces import Measure
from gdbscan.registry import key, registry
from gdbscan.results.fields import expect
from gdbscan.saving.checked import Description, Foreign, Refused

_OPERATORS: dict[type, str] = {And: "and", Or: "or", Given: "groups", Combination: "cores"}

# Four of scikit-learn's metrics have the tag "estimator_metric". This maps the name that a file
# has for each to its name in the registry.
_ESTIMATOR_METRICS = {
    "Radians": "sklearn_haversine",
    "Powered": "sklearn_minkowski",
    "Mismatches": "sklearn_hamming",
    "LoneZeros": "sklearn_cosine",
}
_SHOWN_CHARACTERS = 60  # A name from a file is cut to this length in a message.


def _known_functions() -> dict[str, Any]:
    """The functions that the format names."""
    functions: dict[str, Any] = {}
    for function in text.clean, text.mask_numbers, text.words:
        functions[f"text.{function.__name__}"] = function
    for method in str.lower, str.upper, str.casefold, str.strip, str.split:
        functions[f"str.{method.__name__}"] = method
    for builtin in str, float, set, frozenset, tuple, list, len:
        functions[builtin.__name__] = builtin
    for name, module in vars(rapidfuzz.distance).items():
        if name.isalpha() and inspect.ismodule(module) and "distance" in vars(module):
            functions[f"{name}.distance"] = module.distance
            functions[f"{name}.normalized_distance"] = module.normalized_distance
    return functions


_FUNCTIONS = _known_functions()


# Writing.


def encode(value: Any) -> Description:
    """The tag and fields of a named function, predicate, metric or key. Others raise `Foreign`."""
    for name, function in _FUNCTIONS.items():
        if function is value:
            return "function", {"name": name}
    if type(value) is text.qgrams:
        return "qgrams", _fields(value)
    if type(value) in _OPERATORS:
        return _OPERATORS[type(value)], _fields(value)
    description = _as_predicate(value) or _as_metric(value) or _as_key(value)
    if description is None:
        raise Foreign(value)
    return description


def _as_predicate(value: Any) -> Description | None:
    if not (isinstance(value, Neighborhood | CorePredicate) and dataclasses.is_dataclass(value)):
        return None
    kind = "neighborhood" if isinstance(value, Neighborhood) else "core"
    for entry in registry.entries(kind):
        if entry.value is type(value):
            options = _fields(value)
            if kind == "neighborhood" and not isinstance(options.get("index", ""), str):
                options["index"] = "auto"  # An index changes only the time.
            return kind, {"name": entry.name, "options": options}
    return None


def _as_metric(value: Any) -> Description | None:
    for name, registered in _ESTIMATOR_METRICS.items():
        if type(value) is type(registry.lookup("metric", registered)):
            return "estimator_metric", {"name": name, "options": _fields(value)}
    entries = registry.entries("metric")
    for entry in entries:
        if entry.value is value:
            return "metric", {"name": entry.name, "options": {}}
    # A metric with other options is written as the changes from the nearest registered one.
    alike = [entry for entry in entries if type(entry.value) is type(value)]
    if not (alike and isinstance(value, Measure) and dataclasses.is_dataclass(value)):
        return None
    closest = min(alike, key=lambda entry: len(_changes(value, entry.value)))
    return "metric", {"name": closest.name, "options": _changes(value, closest.value)}


def _as_key(value: Any) -> Description | None:
    for entry in registry.entries("key"):
        if entry.value is value and not isinstance(value, type):
            return "key", {"name": entry.name, "options": {}}
        if entry.value is type(value) and dataclasses.is_dataclass(value):
            return "key", {"name": entry.name, "options": _fields(value)}
    return None


def _fields(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if field.init}


def _changes(value: Any, registered: Any) -> dict[str, Any]:
    """The options that turn the registered metric into this one."""
    fields = _fields(value).items()
    return {name: field for name, field in fields if field is not getattr(registered, name)}


# Reading.


def _names(kind: str) -> list[str]:
    return [entry.name for entry in registry.entries(kind)]


def _check_registered(kind: str, name: str) -> None:
    if name not in _names(kind):
        raise missing_plugin(kind, name)


def missing_plugin(kind: str, name: str) -> Refused:
    """The error for a file that names a thing which is not registered."""
    return Refused(
        f"The result was made with the {kind} {name[:_SHOWN_CHARACTERS]!r}, which no plugin here "
        "offers. Install or register that plugin first."
    )


def _metric(name: str, options: dict[str, Any]) -> Measure:
    _check_registered("metric", name)
    return api.metric(name, **options)


def _key(name: str, options: dict[str, Any]) -> Callable[[Any], Any]:
    _check_registered("key", name)
    return key(name, **options)


def _neighborhood(name: str, options: dict[str, Any]) -> Neighborhood:
    _check_registered("neighborhood", name)
    expect(dataclasses.is_dataclass(registry.lookup("neighborhood", name)), "a predicate")
    metric = options.get("metric")
    if isinstance(metric, str):
        _check_registered("metric", metric)
    elif metric is not None:
        as_measure(metric)  # This raises if the value is no metric.
    if options.get("index") not in [None, *_names("index")]:
        options["index"] = "auto"  # An index from a missing plugin changed only the time.
    return api.neighborhood(name, **options)


def _core(name: str, options: dict[str, Any]) -> CorePredicate | None:
    """A result needs no core predicate to answer, so one from a missing plugin is left out."""
    if name not in _names("core"):
        return None
    expect(dataclasses.is_dataclass(registry.lookup("core", name)), "a core predicate")
    return api.core(name, **options)


def _cores(first: Any, operator: str, second: Any) -> CorePredicate | None:
    if first is None or second is None:
        return None
    are_cores = isinstance(first, CorePredicate) and isinstance(second, CorePredicate)
    expect(are_cores and operator in ("&", "|"), "a core predicate")
    return Combination(first, operator, second)


def _operands(*parts: Any) -> tuple[Neighborhood, ...]:
    expect(parts and all(isinstance(part, Neighborhood) for part in parts), "a predicate")
    return parts


DECODERS: dict[str, Callable[..., Any]] = {
    "function": lambda name: _FUNCTIONS[name],
    "qgrams": text.qgrams,
    "and": lambda parts: And(_operands(*parts)),
    "or": lambda first, second: Or(*_operands(first, second)),
    "groups": Given,
    "neighborhood": _neighborhood,
    "core": _core,
    "cores": _cores,
    "metric": _metric,
    "estimator_metric": lambda name, options: _metric(_ESTIMATOR_METRICS[name], options),
    "key": _key,
}
