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
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdbscan.arrays import Groups, first_equal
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
        compared = dict.fromkeys([*objects.sources, *others])
        columns = [_text(table.cells[name]) for name in compared]
        columns += [cells.groups(table.cells[name]) for name in groups if name not in compared]
        values = _joined(columns, _BETWEEN_CELLS).gather(objects.rows)
        if has_source:
            # Equal rows of one list are different things. Their other cells tell them apart.
            whole = _joined(list(map(_text, table.cells)), _BETWEEN_CELLS).gather(objects.rows)
            # Rows that are equal in every cell are numbered 0, 1, 2, ... among themselves.
            repeat = whole.to_frame("row").select(pl.int_range(pl.len()).over("row")).to_series()
            numbered = _joined([whole, repeat.cast(pl.String)], _BETWEEN_CELLS)
            # Only a value that occurs more than once is replaced by its whole row and that number.
            values = numbered.zip_with(values.is_duplicated(), values)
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
    _check(marks, spellings)
    return marks


def pairs(marks: list[Correction]) -> Constraints:
    """The marks as pairs of spellings."""
    listed = [[mark[:2] for mark in marks if mark.verdict == verdict] for verdict in _VERDICTS]
    return Constraints(*(np.array(some, np.intp).reshape(-1, 2) for some in listed))


def constraints(marks: list[Correction], spellings: Spellings) -> Constraints:
    """The marks as pairs of objects. All objects with one marked spelling are must-linked too."""
    firsts, sets = spellings.duplicates  # Each spelling's first object, and each object's spelling.
    same, different = pairs(marks)
    marked = Groups(sets).members(np.unique([*same, *different]).astype(np.intp))
    originals = firsts[sets[marked]]
    copies = np.column_stack([originals, marked])[originals != marked]
    must_link = np.concatenate([firsts[same], copies])
    return Constraints(must_link, firsts[different])


def _marks_in(path: str, spellings: Spellings) -> Iterator[Correction]:
    table = _table(path)
    if not all(map(table.has, _COLUMNS)):
        raise ValueError(
            f"It needs the columns verdict, a and b, as --report writes them. {table.listing()}"
        )
    columns = [
        cells.text(table.cells[table.find(name)]) if table.has(name) else [None] * len(table.cells)
        for name in [*_COLUMNS, "key_a", "key_b"]
    ]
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
            yield Correction(first, second, verdict.lower(), f"row {row} of {path}")
    if stale:
        row, text = next(iter(stale.items()))
        listed = ", ".join(map(str, list(stale)[:_LISTED]))
        if len(stale) > _LISTED:
            listed += ", ..."
        raise ValueError(
            f"Row {row} marks {brief(text)}, which the input does not have. Use the columns of the "
            f"run that was reviewed or, if the input has changed, delete these rows here: {listed}."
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


def _check(marks: list[Correction], spellings: Spellings) -> None:
    """Raise if a chain of marks joins two spellings that another mark parts."""
    n = len(spellings.keys)
    marked = pairs(marks)
    broken = marked.broken_by(marked.groups(n))
    if not len(broken):
        return
    a, b = broken[0].tolist()
    places = {(frozenset(mark[:2]), mark.verdict): mark.place for mark in marks}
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
