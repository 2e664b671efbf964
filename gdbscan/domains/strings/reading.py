"""Reads the user's strings, bytes or lists of tokens as plain strings, and checks them.

Each byte or distinct token becomes one character, so the rest of this package sees only strings.
`read_strings` is the entry point, which `space` and the TF-IDF metric call.
"""

import contextlib
import numbers
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.checks import is_missing
from gdbscan.data import Data, is_frame
from gdbscan.data.strings import StringColumn, has_string_series
from gdbscan.emptied import find_emptied
from gdbscan.runtime.policy import is_small

MAX_LENGTH = 1_000_000  # One edit distance between two such strings takes half a minute.


def holds_strings(data: Data) -> bool:
    """Whether the first object is a string, bytes or a list of them, or all are missing."""
    if data.are_nodes:
        return False
    if has_string_series(data.unwrapped()):
        return True
    values = data.unwrapped().values
    if not isinstance(values, list):
        return isinstance(values, StringColumn)
    first = next((item for item in values if not is_missing(item)), "")
    if isinstance(first, list | tuple | np.ndarray):
        rows = (item for item in values if isinstance(item, list | tuple | np.ndarray))
        first = next((row[0] for row in rows if len(row)), "")
    return isinstance(first, str | bytes)


def look_like_packed_bits(data: Data) -> bool:
    """Whether the first objects look like hashes: binary data of one length, in 4-byte words.

    The metric "hamming" then warns that it counts differing bytes, and suggests "hamming_bits".
    """
    if has_string_series(data.unwrapped()):
        return False
    values = data.unwrapped().values
    if not isinstance(values, list) or not values or not isinstance(values[0], bytes):
        return False
    some = values[:32]
    octets = b"".join(some)
    # Text rarely has both a control byte below the tab and a byte past ASCII.
    is_binary = bool(octets) and min(octets) < ord("\t") and max(octets) > 127
    return is_binary and len(some[0]) % 4 == 0 and len(set(map(len, some))) == 1


def read_strings(data: Data) -> tuple[list[str] | StringColumn, StringColumn]:
    """One string for each object, twice: as a list, and as a column with all in one buffer.

    Where the data gives a column without any Python strings, that column stands for the list too.
    """
    data = data.unwrapped()
    column = _ready_column(data)
    if column is not None:
        _check_lengths(column)
        return column, column
    listed, joined = _converted(data)
    column = StringColumn.of(listed, joined)
    _check_lengths(column)
    # If text cleaning leaves nothing of an object such as "???", it returns a value of the class
    # `Emptied`, which must match no other row. The strings made from lists of tokens lack that
    # class, so such rows are looked for among the original objects.
    if listed is not data.objects:
        column.emptied = find_emptied(data.objects)
    return listed, column


def _ready_column(data: Data) -> StringColumn | None:
    """The strings as a column if that needs no Python object for each, or None to use a list."""
    if has_string_series(data):
        # `of_series` copies Arrow's buffers on threads, which gains little for a few rows.
        return None if is_small(data.n) else StringColumn.of_series(data.series)
    return data.values if isinstance(data.values, StringColumn) else None


def _check_lengths(column: StringColumn) -> None:
    if column.lengths.max(initial=0) > MAX_LENGTH:
        row = int(np.argmax(column.lengths > MAX_LENGTH))
        raise ValueError(
            "Row " + errors.row_number(row) + f" has the length {column.lengths[row]:,}, past the "
            f"limit of {MAX_LENGTH:,}. Shorten it, or compare lists of words."
        )


def _converted(data: Data) -> tuple[list[str], str]:
    """A string for each of a list of objects of one kind, and all of them joined by NULs."""
    if is_frame(data.values):
        key = errors.wording("key=", "--column")
        raise ValueError("Pass " + key + f" to pick one of the columns {data.names}.")
    if data.was_string_array_column:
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
    # A border row that is equally near two cores joins the one whose string sorts first. Sorting
    # the tokens, if they can be compared, keeps that choice independent of the order of the rows.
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
