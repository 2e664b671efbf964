"""Reads the user's strings, bytes or lists of tokens as plain strings, and checks them.

Each byte or distinct token becomes one character, so the rest of this package sees only strings.
`as_strings` is the entry point, which `space` and the TF-IDF metric call. It also returns the
strings *joined* by NULs, because a search in one long text is far quicker than a loop in Python.
"""

import contextlib
import numbers
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Mask
from gdbscan.checks import is_missing
from gdbscan.data import Data, is_frame
from gdbscan.data.strings import StringColumn
from gdbscan.emptied import find_emptied

MAX_LENGTH = 1_000_000  # One edit distance between two such strings takes half a minute.

# From this mean length on, taking the length of each string is quicker than searching their text.
_LONG = 50


def holds_strings(data: Data) -> bool:
    """Whether the first object is a string, bytes or a list of them, or all are missing."""
    if data.are_nodes:
        return False
    values = data.unwrapped().values
    if not isinstance(values, list):
        return isinstance(values, StringColumn)
    first = next((item for item in values if not is_missing(item)), "")
    if isinstance(first, list | tuple | np.ndarray):
        rows = (item for item in values if isinstance(item, list | tuple | np.ndarray))
        first = next((row[0] for row in rows if len(row)), "")
    return isinstance(first, str | bytes)


def look_like_packed_bits(data: Data) -> bool:
    """Whether the first objects look like hashes: binary data of one length, in 4-byte words."""
    values = data.unwrapped().values
    if not isinstance(values, list) or not values or not isinstance(values[0], bytes):
        return False
    some = values[:32]
    octets = b"".join(some)
    is_binary = bool(octets) and min(octets) < ord("\t") and max(octets) > 127
    return is_binary and len(some[0]) % 4 == 0 and len(set(map(len, some))) == 1


def as_strings(data: Data) -> tuple[Any, str]:
    """One string for each object, in a list or a column, and all of them joined by NULs."""
    if isinstance(data.values, StringColumn):
        return data.values, data.values.joined()
    strings, joined = _converted(data.unwrapped())
    if len(joined) > MAX_LENGTH and _may_be_too_long(strings, joined):
        for row, string in enumerate(strings):
            if len(string) > MAX_LENGTH:
                raise ValueError(
                    "Row " + errors.row_number(row) + f" has the length {len(string):,}, past the "
                    f"limit of {MAX_LENGTH:,}. Shorten it, or compare lists of words."
                )
    return strings, joined


def _may_be_too_long(strings: list[str], joined: str) -> bool:
    """A quick test that is true if any string is past `MAX_LENGTH`, and seldom otherwise."""
    if len(joined) > _LONG * len(strings):
        return max(map(len, strings)) > MAX_LENGTH
    some_hold_nuls = joined.count("\0") >= len(strings)
    return some_hold_nuls or may_reach(MAX_LENGTH, joined)


def may_reach(length: int, joined: str) -> bool:
    """A quick test that is true if any of the joined strings is this long, and holds no NUL."""
    # Cut into steps of half that length, the text would have a whole step inside such a string.
    step = length // 2
    starts = range(0, len(joined) - step + 1, step)
    return any(joined.find("\0", at, at + step) < 0 for at in starts)


def emptied_among(data: Data, strings: list[str] | StringColumn) -> Mask | None:
    """Which objects a key has cleaned down to nothing (see `gdbscan.emptied`), or None."""
    if isinstance(strings, StringColumn):
        return strings.emptied
    objects = data.unwrapped().objects
    if objects is strings and all(strings):  # This is much quicker than a look at each type.
        return None
    return find_emptied(objects)


def _converted(data: Data) -> tuple[list[str], str]:
    """`as_strings` for a list of objects, which must all be of one kind."""
    if is_frame(data.values):
        key = errors.wording("key=", "--column")
        raise ValueError("Pass " + key + f" to pick one of the columns {data.names}.")
    if data.is_boxed_column:
        raise ValueError(
            "The array has one column, so each string would be a single token. Pass its .ravel()."
        )
    items = data.objects
    try:
        return items, "\0".join(items)  # This is the quickest check that all are strings.
    except TypeError:
        pass

    kinds = list(map(_kind, items))
    for row, item in enumerate(items):
        if is_missing(item):
            raise ValueError(data.show(row) + " is missing. Drop the row, or fill it in.")
    for row, kind in enumerate(kinds):
        if kind is None or kind != kinds[0]:
            wanted = f"{kinds[0]} like row " + errors.row_number(0) if row else "a string"
            remedy = errors.wording("Convert it, for example with key=str", "Pass --as text")
            raise TypeError(data.show(row) + " is not " + wanted + ". " + remedy + ".")
    if kinds[0] == "bytes":
        strings = [item.decode("latin-1") for item in items]
    else:
        tokens = _alphabet(data)
        strings = ["".join(map(tokens.__getitem__, item)) for item in items]
    return strings, "\0".join(strings)


def _alphabet(data: Data) -> dict[Hashable, str]:
    """A character for each distinct token. rapidfuzz would compare tokens by their hashes."""
    distinct: dict[Any, None] = {}
    for row, item in enumerate(data.objects):
        try:
            distinct.update(dict.fromkeys(item))
        except TypeError:
            raise TypeError(
                data.show(row) + " has a token that cannot be hashed. Use strings or tuples."
            ) from None
    if len(distinct) > sys.maxunicode:
        raise ValueError(f"{len(distinct):,} distinct tokens are past the limit of 1,114,111.")
    tokens = list(distinct)
    # Where tokens have an order, ties between cores follow it.
    with contextlib.suppress(TypeError):
        tokens = sorted(tokens, key=_by_kind)
    return {token: chr(code) for code, token in enumerate(tokens, 1)}


def _by_kind(token: Any) -> tuple[int, Any]:
    """Numbers, then strings, then the rest, so that no token's presence reorders two others."""
    if isinstance(token, numbers.Real):
        return 0, token
    if isinstance(token, str):
        return 1, token
    return 2, token


def _kind(item: Any) -> str | None:
    """The kind of this object as a message names it, or None if it is no sequence."""
    if isinstance(item, str):
        return "a string"
    if isinstance(item, bytes | bytearray):
        return "bytes"
    return "a list of tokens" if isinstance(item, Sequence | np.ndarray) else None
