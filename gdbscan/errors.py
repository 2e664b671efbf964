"""Messages that keep their parts, so that Python and the command can each use their own terms.

The command names a flag where Python names an argument, and counts a file's lines where Python
counts rows. Errors stay plain `ValueError`s and `TypeError`s, whose message is a `Details`:

>>> from gdbscan import errors
>>> error = ValueError("Row " + errors.row_number(0) + " is past " + errors.argument("max_eps", 2))
>>> print(error)
Row 0 is past max_eps=2
>>> errors.details_of(error).parts
('Row ', Row(number=0), ' is past ', Argument(name='max_eps', value=2))

Join the parts with `+`. An f-string keeps only Python's wording.
"""

from typing import Any, NamedTuple


class UsageError(ValueError):
    """Options that do not go together. The command then exits with the status 2."""


class Row(NamedTuple):
    """The number of a row, counted from 0."""

    number: int


class Argument(NamedTuple):
    """The name of an argument, and its value unless that is None."""

    name: str
    value: Any


class Wording(NamedTuple):
    """A phrase as the command puts it."""

    command: str


Part = str | Row | Argument | Wording


class Details(str):
    """A message in Python's terms, with the `parts` from which the command words its own."""

    parts: tuple[Part, ...]

    def __new__(cls, text: str, *parts: Part) -> "Details":
        details = super().__new__(cls, text)
        details.parts = parts or (str(text),)
        return details

    def __add__(self, other: str) -> "Details":
        return Details(f"{self}{other}", *self.parts, *_as_details(other).parts)

    def __radd__(self, other: str) -> "Details":
        return _as_details(other) + self


def row_number(row: Any) -> Details:
    """The number of a row, which the command replaces with that of its line in the file."""
    return Details(str(row), Row(int(row)))


def argument(name: str, value: Any = None) -> Details:
    """`max_eps` or `index='auto'`, which the command words as `--max-eps` or `--index auto`.

    A name for which the command has no flag stays as it is, and so does one that has its own parts.
    """
    if isinstance(name, Details):
        return name
    shown = repr(value) if isinstance(value, str) else value
    return Details(name if value is None else f"{name}={shown}", Argument(name, value))


def wording(python: str, command: str) -> Details:
    """A phrase that differs between the two, such as `key=` and `--column`."""
    return Details(python, Wording(command))


def details_of(error: BaseException) -> Details:
    """An error's message with its parts, for the command or for an error that quotes it."""
    if len(error.args) == 1 and isinstance(error.args[0], Details):
        return error.args[0]
    return Details(str(error))


def _as_details(text: str) -> Details:
    return text if isinstance(text, Details) else Details(text)
