"""Validation of parameters. Each check raises an error that names the parameter and its value."""

import math
import numbers
import re
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from gdbscan import errors

BORDERS, DUPLICATES = ("nearest", "first", "noise"), ("count", "once")

# "NA" and "N. A." may be a name or initials, so the slash is required.
_PLACEHOLDER = re.compile(r"\W*(n/a|unknown|null|none)\W*", re.IGNORECASE)

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60
brief = _brief.repr
"""A repr that is short enough for a message, with control characters escaped."""


def number(name: str, value: Any, least: float = -math.inf) -> None:
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, numbers.Real):
        raise TypeError(errors.argument(name) + f" must be a number, not {brief(value)}.")
    if value < least or value != value:
        wanted = "a number" if least == -math.inf else f"{least:g} or more"
        raise ValueError(errors.argument(name) + f" must be {wanted}, not {value}.")


def whole(name: str, value: Any, least: int = 1) -> None:
    number(name, value, least)
    if value == math.inf or value % 1:
        raise ValueError(errors.argument(name) + f" must be a whole number, not {value}.")


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse any other value. Only strings are compared by `==`, so 1 is not taken for True."""
    value = bool(value) if isinstance(value, np.bool_) else value
    if not any(
        value is choice or (isinstance(value, str) and value == choice) for choice in choices
    ):
        listed = ", ".join(map(repr, choices))
        raise ValueError(errors.argument(name) + f" must be one of {listed}, not {brief(value)}.")


def border(value: Any) -> None:
    if not callable(value):
        one_of("border, unless a function (obj, cores),", value, BORDERS)


def duplicates(value: Any) -> None:
    one_of("duplicates", value, DUPLICATES)


def function(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(errors.argument(name) + f" must be a function, not {brief(value)}.")


def is_missing(value: Any) -> bool:
    """Whether this is None, NaN, NaT or pandas' NA."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, numbers.Number | np.datetime64 | np.timedelta64) and bool(
        value != value
    )


def is_placeholder(value: Any) -> bool:
    """Whether this is a string such as "n/a" or "(None)", which stands for a missing value."""
    return isinstance(value, str) and _PLACEHOLDER.fullmatch(value) is not None
