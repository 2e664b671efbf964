"""The parameters of predicates and metrics, under names such as `neighborhood__eps`.

Predicates are immutable, so to set a parameter is to make a changed copy.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from gdbscan.predicates.neighborhood import And


def nested(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each parameter within this one, at any depth."""
    for field, inner in _parameters(value).items():
        yield f"{name}__{field}", inner
        yield from nested(f"{name}__{field}", inner)


def replaced(name: str, value: Any, changes: dict[str, Any]) -> Any:
    """A copy of the parameter `name`. The keys of `changes` are relative to it."""
    known = _parameters(value)
    own, deeper = split(changes)
    for field in own.keys() | deeper.keys():
        if field not in known:
            raise ValueError(
                f"Invalid parameter {field!r} for {name}={value!r}. "
                f"Valid parameters are: {list(known)}."
            )
    for field, inner in deeper.items():
        own[field] = replaced(f"{name}__{field}", own.get(field, known[field]), inner)
    if isinstance(value, And):
        return And(tuple((known | own).values()))
    return dataclasses.replace(value, **own)


def split(changes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The changes of whole parameters and, by parameter, the changes within it."""
    whole: dict[str, Any] = {}
    within: dict[str, dict[str, Any]] = {}
    for path, value in changes.items():
        name, _, rest = path.partition("__")
        if rest:
            within.setdefault(name, {})[rest] = value
        else:
            whole[name] = value
    return whole, within


def _parameters(value: Any) -> dict[str, Any]:
    if isinstance(value, And):
        return {str(place): part for place, part in enumerate(value.parts)}
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {}
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if field.init}
