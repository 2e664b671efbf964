"""What `dedupe` has chosen, written as Python code for its result's `call`.

In that code the objects are `data`, and an argument that held values or a user's function goes by
its own name, as in `gd.dbscan(data, 0.45, 2, metric='names', by=by)`.
"""

import dataclasses
import inspect
from typing import Any

from gdbscan import text
from gdbscan.data import Data, Key
from gdbscan.data.keys import names_in
from gdbscan.deduplication.strings import Approach
from gdbscan.predicates.same import lists_values
from gdbscan.registry import registry


def equivalent_call(
    data: Data, key: Key | None, approach: Approach, arguments: dict[str, Any]
) -> str:
    """The ordinary call that compares `key` by this approach, with the user's other `arguments`."""
    ball = approach.ball
    options = {name: _argument(name, value, data) for name, value in arguments.items()}
    source = options.pop("source")
    eps = repr(ball.eps)
    metric = _metric(ball.metric)
    picking = _argument("key", key, data)
    cleaning = _argument("key", ball.key, data)
    if picking and cleaning:
        near = _call("gd.Ball", eps, metric, key=cleaning)
        call = _call("gd.cluster", "data", near, "gd.MinPoints(2)", key=picking, **options)
    else:
        only_key = picking or cleaning
        call = _call("gd.dbscan", "data", eps, "2", metric=metric, key=only_key, **options)
    return call + _call(".split", source=source) if approach.split else call


def continuing_call(data: Data, key: Key | None, arguments: dict[str, Any]) -> str:
    """The user's own call with `previous`, since no ordinary one keeps the earlier ids."""
    options = {name: _argument(name, value, data) for name, value in arguments.items()}
    return _call(
        "gd.dedupe", "data", key=_argument("key", key, data), **options, previous="previous"
    )


def _call(function: str, *arguments: str, **options: str | None) -> str:
    named = [f"{name}={code}" for name, code in options.items() if code is not None]
    return f"{function}({', '.join([*arguments, *named])})"


def _argument(name: str, value: Any, data: Data) -> str | None:
    """The code for an argument, or None if it was not given."""
    if value is None:
        return None
    if inspect.isfunction(value) and value.__module__ == text.__name__:
        return f"gd.text.{value.__name__}"
    if type(value) is registry.lookup("key", "without_placeholders"):
        return _call("gd.key", "'without_placeholders'", legal_forms=repr(value.legal_forms))
    if callable(value) or name in ("must_link", "cannot_link"):
        return name
    if name != "key" and lists_values(value, data):
        return name
    columns = names_in(value)
    if not all(type(column) in (str, int) for column in columns):
        return name
    return repr(value if type(value) in (str, int) else columns)


def _metric(metric: Any) -> str:
    """A registered metric by its name, with the options that differ from its defaults."""
    if isinstance(metric, str):
        return repr(metric)
    entry = next(entry for entry in registry.entries("metric") if type(entry.value) is type(metric))
    options = {field.name: getattr(metric, field.name) for field in dataclasses.fields(metric)}
    changed = {name: repr(v) for name, v in options.items() if v != getattr(entry.value, name)}
    return _call("gd.metric", repr(entry.name), **changed) if changed else repr(entry.name)
