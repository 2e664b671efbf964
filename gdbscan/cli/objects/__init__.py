"""From a table to the `Objects` that are clustered: its `rows`, or the nodes of its `graphs`.

This module holds what goes in, an `ObjectChoice`, and what comes out. `kinds` guesses what the
columns hold, `comparison` tells what the predicates need of them, and `conversion` converts them.
A key is a function that gives what is compared of an object, such as its cleaned text.
"""

import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

import gdbscan as gd
from gdbscan import registry
from gdbscan.arrays import Rows
from gdbscan.cli.calls import parse_call
from gdbscan.emptied import EmptiedSet, EmptiedTokens
from gdbscan.errors import UsageError

KINDS = ("text", "numbers", "hashes", "series", "sets", "tokens", "records")
"""What `--as` can make of a row. The objects of `--graph` have the kind "nodes"."""


@dataclass(frozen=True)
class ObjectChoice:
    """What the user has said of the objects. Each field holds the option of its name."""

    column: Sequence[str] = ()
    kind: str | None = None
    """The value of --as."""
    clean: bool = False
    mask_numbers: bool = False
    words: bool = False
    qgrams: int | None = None
    split: str | None = None
    by: Sequence[str] = ()
    weight: str | None = None
    named_key: str | None = None
    """The text of --key."""

    def __post_init__(self) -> None:
        makes_sets = [self.words, self.qgrams is not None, self.split is not None]
        if makes_sets.count(True) > 1:
            raise ValueError("--words, --qgrams and --split each make a set. Pass only one.")
        has_flag = self.clean or self.mask_numbers or self.words or self.qgrams
        if self.named_key is not None and has_flag:
            raise UsageError(
                "--key takes the place of --clean, --mask-numbers, --words and --qgrams. "
                "Leave those out."
            )

    @property
    def names(self) -> list[str]:
        """All that the user has typed as names of columns."""
        return [*self.column, *self.by, *filter(None, [self.weight])]

    def text_key(self) -> Callable[[Any], Any] | None:
        """The function that gives what is compared of a text, or None for the text itself."""
        key = self._key_without_masking()
        if not self.mask_numbers:
            return key
        return gd.text.mask_numbers if key is None else functools.partial(_after_masking, key)

    def _key_without_masking(self) -> Callable[[Any], Any] | None:
        if self.named_key is not None:
            return parse_call(self.named_key, registry.key).value
        if self.qgrams:
            return gd.text.qgrams(self.qgrams, clean=self.clean)
        if self.words:
            return gd.text.words
        return gd.text.clean if self.clean else None

    def key_of(self, kind: str) -> Callable[[Any], Any] | None:
        """The function that gives what is compared of an object of this kind, if it needs one."""
        key = self.text_key()
        container = {"sets": frozenset, "tokens": list}.get(kind)
        if key and container:
            return functools.partial(_of_items, key, kind)
        return key or container


def is_nonempty(value: Any) -> bool:
    """Whether a key has left anything of a text. The number 0 counts as not empty."""
    return isinstance(value, numbers.Number) or bool(value)


def _after_masking(key: Callable[[Any], Any], text: str) -> Any:
    """Mask the numbers of a text, and then apply a key.

    Cleaning removes the mask # as punctuation, so a text of nothing but numbers would be left
    empty, and near no other. Such a text gets the key of "0" instead, so that all of them are
    equal.
    """
    masked = gd.text.mask_numbers(text)
    had_numbers = masked != text
    return key(masked) or key("0" if had_numbers else masked)


def _of_items(key: Callable[[Any], Any], kind: str, items: Iterable[Any]) -> Any:
    """Apply a key to each item of a set or list, and drop those of which it leaves nothing."""
    kept = list(filter(is_nonempty, map(key, items)))
    if kind == "sets":
        return frozenset(kept) or EmptiedSet()
    return kept or EmptiedTokens()


@dataclass(frozen=True)
class ColumnTypes:
    """The types that the columns were read as, by their names in `fold`ed form.

    A model keeps them, since the few cells of a new file might suggest other types.
    """

    numeric: dict[str, bool] = field(default_factory=dict)
    """Whether each holds numbers or times, and not text."""
    times: list[str] = field(default_factory=list)
    """Those whose times were kept. In the others, times count in days."""
    is_frame: bool = False
    """Whether the objects have named columns."""
    trims_groups: bool = True
    """Whether the group 7.0 is named 7."""


@dataclass(frozen=True)
class Objects:
    """The objects that a table holds, and where in it each comes from."""

    data: Any
    """What the library's function gets as its first argument."""
    arguments: dict[str, Any]
    """The library's arguments that the cells decide, such as `key`, `by` and `weights`."""
    rows: Rows
    """The table's row of each object."""
    columns: list[str]
    """The names of what is compared. Columns that are joined into one text have one name."""
    kind: str
    texts: pl.Series | None
    """The text of each of the table's rows, if the objects are text."""
    notes: list[str]
    """Lines for the summary, to which later steps add."""
    names: pl.Series | None = None
    """The names of a graph's nodes."""
    table_columns: list[str] = field(default_factory=list)
    """The table's columns that make `columns`."""
    groups: pl.Series | None = None
    """The cells of --by, as a struct for each object."""
    types: ColumnTypes = field(default_factory=ColumnTypes)
    measured: list[str] = field(default_factory=list)
    """The columns that were made the key of the predicates' metrics, if any were."""

    @property
    def group_names(self) -> pl.Series | None:
        """Each object's group as a text, which means the same in another file."""
        return None if self.groups is None else self.groups.struct.json_encode()
