"""Marks for strings of which cleaning has left nothing, such as "???" without its punctuation.

Such a string equals the empty string, but says nothing about its object. Two of them must not
become neighbours, so metrics put them infinitely far from everything else. `text.py` makes the
marks, and spaces find them with `find_emptied`.

The mark is the value's class: a subclass of str, frozenset or tuple. So it is lost where a column
of NumPy, pandas or Arrow stores the value.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextvars import ContextVar
from typing import Any

import numpy as np

from gdbscan.arrays import Mask


class Emptied:
    """The base of the three kinds, for `isinstance`."""


class EmptiedString(Emptied, str):
    """What `gd.text.clean` returns for a string such as "???"."""


class EmptiedSet(Emptied, frozenset[Any]):
    """The set of words or q-grams of an emptied string."""


class EmptiedTokens(Emptied, tuple[Any, ...]):
    """The list of tokens of an emptied string."""


# The keys that have been made so far, and the rows at which cleaning emptied a string.
_watched: ContextVar[tuple[list[Any], list[int]] | None] = ContextVar("watched", default=None)


def emptied_string() -> EmptiedString:
    """The result of cleaning that left nothing. An enclosing `marking_emptied` records its row."""
    if watched := _watched.get():
        keys, rows = watched
        # The key that is being computed will be appended at this position.
        rows.append(len(keys))
    return EmptiedString()


@contextlib.contextmanager
def marking_emptied(keys: list[Any]) -> Iterator[None]:
    """While a key function fills this list, mark the keys that cleaning has left blank.

    A key such as `" ".join(sorted(clean(name).split()))` would otherwise lose the mark.
    """
    rows: list[int] = []
    token = _watched.set((keys, rows))
    try:
        yield
    finally:
        _watched.reset(token)
    for row in rows:
        keys[row] = _marked_if_blank(keys[row])


def find_emptied(objects: Iterable[Any]) -> Mask | None:
    """Which of these objects are emptied, or None if none is."""
    if not any(issubclass(kind, Emptied) for kind in set(map(type, objects))):
        return None
    return np.array([isinstance(item, Emptied) for item in objects])


def _marked_if_blank(key: Any) -> Any:
    """The emptied value of this key's kind if it holds only white space, or else the key."""
    if _is_blank(key):
        return EmptiedString()
    if isinstance(key, Set | Counter) and all(map(_is_blank, key)):
        return EmptiedSet()
    if type(key) in (list, tuple) and all(map(_is_blank, key)):
        return EmptiedTokens(key)
    return key


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()
