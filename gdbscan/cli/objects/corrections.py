"""--corrections: read the file of marks that the review page writes, as must- and cannot-links.

A spelling is a distinct value of the compared columns, and a mark says that two spellings are the
same thing or different things. It names what rows hold, and never where they are, so it outlives a
new order of the input. It has each spelling twice: as text for people, and as a key, which is a
digest of the cells. A spreadsheet may damage the text, but not the key.
"""

import csv
import functools
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdbscan.arrays import Groups, Rows, first_equal
from gdbscan.checks import brief
from gdbscan.cli.objects import Objects, cells
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Table
from gdbscan.cli.tables.values import as_text
from gdbscan.cli.terminal import short
from gdbscan.engine.constraints import Constraints
from gdbscan.engine.duplicates import Duplicates
from gdbscan.pairs import Pairs
from gdbscan.protocols.command import Reading
from gdbscan.results.chains import path as shortest_path

_COLUMNS = ["verdict", "a", "b"]
_VERDICTS = ("same", "different")
_LONGEST_TEXT = 1000  # A longer one, such as an embedding, is shown cut.
_BETWEEN_CELLS = "\x1f"  # ASCII's unit separator. Saved keys depend on it.
_LISTED = 20  # The rows that an error lists.


class Spellings:
    """The distinct values of the objects, in all columns that bear on their clusters.

    Attributes
    ----------
    duplicates : Duplicates
        The objects that have each.
    texts, keys : list of str
        How each is shown, and what names it in a file.
    """

    def __init__(
        self, table: Table, objects: Objects, groups: list[str], others: list[str], has_source: bool
    ) -> None:
        """`groups` are the columns of --by and --source, and `others` those of predicates."""
        compared = dict.fromkeys([*objects.table_columns, *others])
        columns = [_text(table.cells[name]) for name in compared]
        columns += [cells.groups(table.cells[name]) for name in groups if name not in compared]
        values = _joined(columns, _BETWEEN_CELLS).gather(objects.rows)
        if has_source:
            # Equal rows of one list are different things, so each is a spelling of its own.
            values = _unique_texts(table, objects.rows).zip_with(values.is_duplicated(), values)
        self.duplicates = Duplicates.of(first_equal(values.to_list()))
        firsts = self.duplicates.firsts
        shown = _joined(columns, " | ").gather(objects.rows[firsts])
        self.texts = [short(text, _LONGEST_TEXT) for text in shown.to_list()]
        self.keys = list(map(_key, values.gather(firsts).to_list()))

    def find(self, text: str | None, key: str | None) -> int | None:
        """The spelling that has this key or, in a row that the user has typed, this text."""
        text = text or ""
        # The page puts a ' before a text that a spreadsheet would change.
        written = self._by_text.get(text, []) + self._by_text.get(text.removeprefix("'"), [])
        if key is None:
            if len(set(written)) > 1:
                raise ValueError(f"{brief(text)} fits several rows. Mark it on the review page.")
            return written[0] if written else None
        found = self._by_key.get(key.lower())
        if found is not None and written and not _may_be(text, self.texts[found]):
            raise ValueError(
                f"{brief(text)} stands beside the key of {brief(self.texts[found])}. If the text "
                "is what you mean, empty the key."
            )
        return found

    @functools.cached_property
    def _by_key(self) -> dict[str, int]:
        return {key: at for at, key in enumerate(self.keys)}

    @functools.cached_property
    def _by_text(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for at, text in enumerate(self.texts):
            found.setdefault(text.strip(), []).append(at)
        return found


def _unique_texts(table: Table, rows: Rows) -> pl.Series:
    """All cells of each of these rows, and then a number that tells wholly equal rows apart."""
    whole = _joined(list(map(_text, table.cells)), _BETWEEN_CELLS).gather(rows)
    n_earlier = whole.to_frame("row").select(pl.int_range(pl.len()).over("row")).to_series()
    return _joined([whole, n_earlier.cast(pl.String)], _BETWEEN_CELLS)


def _may_be(written: str, text: str) -> bool:
    """Whether `written` could be `text` after a spreadsheet has saved it.

    Only ASCII letters and digits are sure to survive that, so other characters may differ.
    """
    written, text = written.lstrip("' "), text.lstrip("' ").rstrip()
    return len(written) == len(text) and all(
        new == old or not (old.isascii() and old.isalnum())
        for new, old in zip(written, text, strict=True)
    )


def _text(column: pl.Series) -> pl.Series:
    return cells.text(as_text(column) if column.dtype.is_nested() else column)


def _joined(columns: list[pl.Series], separator: str) -> pl.Series:
    filled = [column.fill_null("") for column in columns]
    return pl.select(pl.concat_str(filled, separator=separator)).to_series()


def _key(value: str) -> str:
    """It starts with a letter, so that no spreadsheet reads it as a number."""
    return "k" + hashlib.blake2b(value.encode(), digest_size=8).hexdigest()


class Correction(NamedTuple):
    """One row of a file of corrections."""

    a: int
    b: int
    """Like `a`, a position among the `Spellings`."""
    verdict: str
    place: str
    """Where it is written, for an error."""


def read(paths: Sequence[str], spellings: Spellings) -> list[Correction]:
    """The marks of all these files. A contradiction among them is an error that shows its chain."""
    marks: list[Correction] = []
    for path in paths:
        try:
            marks += _marks_in(path, spellings)
        except ValueError as error:
            raise ValueError(f"In the corrections {path}: {error}") from error
    _check_consistent(marks, spellings)
    return marks


def pairs(marks: list[Correction]) -> Constraints:
    """The marks as pairs of spellings."""

    def marked(verdict: str) -> Rows:
        listed = [(mark.a, mark.b) for mark in marks if mark.verdict == verdict]
        return np.array(listed, np.intp).reshape(-1, 2)

    return Constraints(marked("same"), marked("different"))


def constraints(marks: list[Correction], spellings: Spellings) -> Constraints:
    """The marks as pairs of objects. All objects with one marked spelling are must-linked too."""
    first_object_of, spelling_of = spellings.duplicates
    same, different = pairs(marks)
    marked_spellings = np.unique([*same, *different]).astype(np.intp)
    marked = Groups(spelling_of).members(marked_spellings)
    firsts = first_object_of[spelling_of[marked]]
    copies = np.column_stack([firsts, marked])[firsts != marked]
    return Constraints(np.concatenate([first_object_of[same], copies]), first_object_of[different])


def _marks_in(path: str, spellings: Spellings) -> list[Correction]:
    table = _table(path)
    if not all(map(table.has, _COLUMNS)):
        raise ValueError(
            f"It needs the columns verdict, a and b, as --report writes them. {table.listing()}"
        )
    columns = [
        cells.text(table.column(name)) if table.has(name) else [None] * len(table.cells)
        for name in [*_COLUMNS, "key_a", "key_b"]
    ]
    marks = []
    stale: dict[int, str] = {}  # By row, a marked text that the input does not have.
    for row, *written in zip(table.row_numbers.tolist(), *columns, strict=True):
        verdict, a, b, key_a, key_b = _unwrapped(written)
        if str(verdict).lower() not in _VERDICTS:
            raise ValueError(
                f"Row {row} has the verdict {brief(verdict or '')}. Write same or different."
            )
        try:
            first, second = spellings.find(a, key_a), spellings.find(b, key_b)
        except ValueError as error:
            raise ValueError(f"In row {row}, {error}") from None
        if first is None or second is None:
            stale[row] = (a if first is None else b) or ""
        else:
            marks.append(Correction(first, second, verdict.lower(), f"row {row} of {path}"))
    if stale:
        raise ValueError(_about_stale(stale))
    return marks


def _about_stale(texts_by_row: dict[int, str]) -> str:
    """The error for marks on texts that the input does not have."""
    rows = list(texts_by_row)
    listed = ", ".join(map(str, rows[:_LISTED])) + (", ..." if len(rows) > _LISTED else "")
    return (
        f"Row {rows[0]} marks {brief(texts_by_row[rows[0]])}, which the input does not have. Use "
        "the columns of the run that was reviewed or, if the input has changed, delete these rows "
        f"here: {listed}."
    )


def _unwrapped(written: list[Any]) -> list[Any]:
    """A row's cells. Where Excel expects semicolons, it saves all of our row as its first cell."""
    if written[0] is None or any(written[1:]):
        return written
    inner = next(csv.reader(written[0].splitlines()))
    return [cell or None for cell in inner] if len(inner) == len(written) else written


def _table(path: str) -> Table:
    try:
        return formats.read(path, Reading(), _COLUMNS, [])
    except ValueError:
        # Excel saves a plain CSV in the computer's own code page. The keys are ASCII in any.
        return formats.read(path, Reading(encoding="latin-1"), _COLUMNS, [])


def _check_consistent(marks: list[Correction], spellings: Spellings) -> None:
    """Raise if a chain of marks joins two spellings that another mark parts."""
    n = len(spellings.keys)
    marked = pairs(marks)
    broken = marked.broken_by(marked.groups(n))
    if not len(broken):
        return
    a, b = broken[0].tolist()
    places = {(frozenset([mark.a, mark.b]), mark.verdict): mark.place for mark in marks}
    parting = places[frozenset([a, b]), "different"]
    texts = spellings.texts
    if a == b:
        raise ValueError(f"In {parting}, {brief(texts[a])} differs from itself. Delete that row.")
    chain = shortest_path(Pairs(*marked.must_link.T), n, a, b).tolist()
    steps = "".join(
        f" = {brief(texts[q])} ({places[frozenset([p, q]), 'same']})"
        for p, q in itertools.pairwise(chain)
    )
    raise ValueError(
        f"The corrections contradict each other: {brief(texts[a])}{steps}, but {parting} marks the "
        "two ends as different. Delete one of these rows."
    )
