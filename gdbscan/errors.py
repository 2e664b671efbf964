"""Errors that carry their parts, so that each interface can word them in its own terms.

They stay plain `ValueError`s and `TypeError`s. The command names a flag where Python names an
argument, and counts a file's lines where Python counts rows.
"""

from typing import NamedTuple, TypeVar

E = TypeVar("E", bound=Exception)


class Details(NamedTuple):
    cause: str
    """What is wrong. It continues a sentence whose subject is the row, or else the argument."""
    remedy: str
    """What to do about it, in Python."""
    argument: str | None = None
    """The argument that is at fault, if it is the subject."""
    row: int | None = None
    """The row that is at fault, counted from 0."""
    shown: str = ""
    """That row's object, in short."""
    hint: str | None = None
    """A name for the kind of remedy, by which another interface looks up its own."""

    def message(self) -> str:
        subject = self.argument if self.row is None else f"row {self.row} ({self.shown})"
        return " ".join(part for part in (subject, self.cause, self.remedy) if part)


def explained(kind: type[E], details: Details) -> E:
    """An error of this kind, with these details as its message."""
    error = kind(details.message())
    vars(error)["details"] = details
    return error


def details_of(error: BaseException) -> Details | None:
    details = vars(error).get("details")
    return details if isinstance(details, Details) else None
