"""What the user has asked for, and the objects that come of it."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

import gdbscan as gd
from gdbscan.arrays import Rows
from gdbscan.emptied import EmptiedSet, EmptiedTokens


@dataclass(frozen=True)
class Choice:
    """What the user has said of the objects."""

    column: Sequence[str] = ()
    kind: str | None = None
    clean: bool = False
    mask_numbers: bool = False
    words: bool = False
    qgrams: int | None = None
    split: str | None = None
    by: Sequence[str] = ()
    weight: str | None = None

    def __post_init__(self) -> None:
        if self.words + (self.qgrams is not None) + (self.split is not None) > 1:
            raise ValueError("--words, --qgrams and --split each make a set. Pass only one.")

    @property
    def names(self) -> list[str]:
        return [*self.column, *self.by, *filter(None, [self.weight])]

    def key(self) -> Callable[[Any], Any] | None:
        """What is compared of a text."""
        last: Any = gd.text.words if self.words else gd.text.clean if self.clean else None
        if self.qgrams:
            last = gd.text.qgrams(self.qgrams, clean=self.clean)
        if self.mask_numbers and last:
            return functools.partial(_after_masking, last)
        return gd.text.mask_numbers if self.mask_numbers else last

    def key_of(self, kind: str) -> Callable[[Any], Any] | None:
        """What is compared of an object of this kind."""
        key, container = self.key(), {"sets": frozenset, "tokens": list}.get(kind)
        if key and container:
            return functools.partial(_of_items, key, kind)
        return key or container


def _after_masking(key: Callable[[Any], Any], text: str) -> Any:
    """Cleaning takes the masks for punctuation. Texts of nothing but numbers are still equal."""
    masked = gd.text.mask_numbers(text)
    return key(masked) or key(masked if masked == text else "0")


def _of_items(key: Callable[[Any], Any], kind: str, items: Iterable[Any]) -> Any:
    """An item of which the key leaves nothing is none."""
    kept = list(filter(None, map(key, items)))
    if kind == "sets":
        return frozenset(kept) or EmptiedSet()
    return kept or EmptiedTokens()


@dataclass(frozen=True)
class Types:
    """What the columns became, which a few new cells might not tell. Their names are folded."""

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
    data: Any
    options: dict[str, Any]
    """Those of `key`, `by`, `weights` and `neighborhood` that the cells decide."""
    rows: Rows
    """The table's row of each object."""
    columns: list[str]
    kind: str
    texts: pl.Series | None
    """For each of the table's rows, if the objects have a spelling."""
    notes: list[str]
    names: pl.Series | None = None
    """Of a graph's nodes."""
    sources: list[str] = field(default_factory=list)
    """The table's columns that make `columns`."""
    groups: pl.Series | None = None
    """The cells of --by, as a struct for each object."""
    types: Types = field(default_factory=Types)

    @property
    def by(self) -> pl.Series | None:
        """Each object's group as a text, which means the same in another file."""
        return None if self.groups is None else self.groups.struct.json_encode()
