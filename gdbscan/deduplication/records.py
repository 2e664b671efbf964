"""What `dedupe` chooses for records: which columns to compare, and at what radius.

The function and the command both call this. A row id or a constant column says nothing of which
rows are duplicates, so it is left out.
"""

import re
from collections.abc import Hashable
from typing import Any

from gdbscan.arrays import sample
from gdbscan.checks import is_missing, is_placeholder
from gdbscan.data import Data, is_frame
from gdbscan.predicates.ball import Ball

# A name whose last word marks an id, such as "id", "Row", "customer_key" or "customerId".
_NAME_OF_ID = re.compile(r"(?i:(^|[\W_])(id|uu?id|guid|index|row|key)$)|[a-z]I[dD]$")
# A counter is a number behind a fixed prefix, such as 17, 17.0 or rec-17.
_COUNTER = re.compile(r"(?P<prefix>\D*?)(?P<number>\d{1,18})(\.0)?")
_SAMPLED_ROWS = 200
_SPARSEST_COUNTER = 3  # A counter spans up to this many numbers a row, as deleted rows leave gaps.


def choose(has_sources: bool) -> Ball:
    """The ball for records. Its distance is the learnt probability that two rows do not match."""
    # A source is a list with no duplicates of its own. A row keeps only its best match in each
    # source, so a doubtful match does little harm and the radius can be wider.
    return Ball(0.9 if has_sources else 0.5, "fellegi_sunter")


def informative_columns(data: Data) -> list[Hashable]:
    """The columns without row ids and constants, as far as that leaves something to compare."""
    names = list(data.names or [])
    ids, constants = _ids_and_constants(data)
    for dropped in ids + constants, ids:  # If dropping both leaves too little, keep the constants.
        kept = [name for name in names if name not in dropped]
        # A single column is compared as a list of strings, so it must hold words.
        if len(kept) > 1 or (kept and _holds_words(_column(data, kept[0]))):
            return kept
    return names


def holds_records(data: Data) -> bool:
    """Whether the objects have several fields, by name or by position."""
    return bool(data.names) or (data.n > 0 and isinstance(data.objects[0], tuple | list))


def _ids_and_constants(data: Data) -> tuple[list[Hashable], list[Hashable]]:
    """A sample rules out most columns as either. Only the others are read in full."""
    names = list(data.names or [])
    some = data.take(sample(data.n, _SAMPLED_ROWS))
    some.names = names  # The tuples that a key has picked do not know them.
    ids, constants = [], []
    for name, sampled in zip(names, some.columns(), strict=False):
        if _is_constant(sampled):
            if _is_constant(_column(data, name)):
                constants.append(name)
        elif _is_id(name, sampled, data.n) and _is_id(name, _column(data, name), data.n):
            ids.append(name)
    return ids, constants


def _column(data: Data, name: Hashable) -> Data:
    if is_frame(data.values):
        return data.select([name])
    return data.columns()[(data.names or []).index(name)]


def _known(column: Data) -> list[str]:
    """The cells that are not missing, as text."""
    return [str(cell) for cell in column.objects if not _is_blank(cell)]


def _is_blank(cell: Any) -> bool:
    return is_missing(cell) or is_placeholder(cell) or not str(cell).strip()


def _is_constant(column: Data) -> bool:
    return len(set(_known(column))) <= 1


def _is_id(name: Hashable, column: Data, n: int) -> bool:
    """Whether all cells differ, and are named as ids or are a counter of a table's n rows."""
    cells = _known(column)
    if len(set(cells)) < column.n:
        return False
    if _NAME_OF_ID.search(str(name)):
        return True
    matches: list[Any] = [_COUNTER.fullmatch(cell) for cell in cells]
    if not all(matches) or len({match["prefix"] for match in matches}) > 1 or " " in cells[0]:
        return False
    numbers = [int(match["number"]) for match in matches]
    return max(numbers) - min(numbers) < _SPARSEST_COUNTER * n


def _holds_words(column: Data) -> bool:
    cells = [cell for cell in column.objects if not _is_blank(cell)]
    return all(isinstance(cell, str) for cell in cells) and any(map(str.isalpha, "".join(cells)))
