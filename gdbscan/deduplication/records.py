"""What `dedupe` chooses for several columns: which to compare, and in what ball."""

import re
from collections.abc import Hashable
from typing import Any

from gdbscan.arrays import sample
from gdbscan.checks import is_missing
from gdbscan.data import Data, is_frame
from gdbscan.predicates.ball import Ball

_NAME_OF_ID = re.compile(r"(?i:(^|[\W_])(id|uu?id|guid|index|row|key)$)|[a-z]I[dD]$")
_COUNTED = re.compile(r"(\D*?)(\d{1,18})(\.0)?")
_SAMPLED_ROWS = 200
_SPARSEST_COUNTER = 3  # Deleted rows leave gaps.


def choose(has_sources: bool) -> Ball:
    """The ball for records. Its metric learns the rest, as the probability of no match."""
    # With sources a row keeps only its best match in each, so a doubtful one does little harm.
    return Ball(0.9 if has_sources else 0.5, "fellegi_sunter")


def telling_columns(data: Data) -> list[Hashable]:
    """The columns but for row ids and those with one value, which tell no two things apart."""
    names = list(data.names or [])
    # A few rows show that most columns are neither, and spare a look at all of their cells.
    some = data.take(sample(data.n, _SAMPLED_ROWS))
    some.names = names  # The tuples that a key has picked do not know them.
    ids: list[Hashable] = []
    constant: list[Hashable] = []
    for name, column in zip(names, some.columns(), strict=False):
        cells = _known(column)
        if len(set(cells)) <= 1:
            constant += [name] if len(set(_known(_column(data, name)))) <= 1 else []
        elif len(set(cells)) == some.n and _may_be_id(name, cells, data.n):
            cells = _known(_column(data, name))
            ids += [name] if len(set(cells)) == data.n and _may_be_id(name, cells, data.n) else []
    for dropped in ids + constant, ids:
        kept = [name for name in names if name not in dropped]
        # One column is compared as strings are, and so must hold some.
        if len(kept) > 1 or (kept and _holds_words(_column(data, kept[0]))):
            return kept
    return names


def holds_records(data: Data) -> bool:
    """Whether the objects have several fields, by name or by position."""
    return bool(data.names) or (data.n > 0 and isinstance(data.objects[0], tuple | list))


def _column(data: Data, name: Hashable) -> Data:
    if is_frame(data.values):
        return data.select([name])
    return data.columns()[(data.names or []).index(name)]


def _known(column: Data) -> list[str]:
    """The cells that are not missing, as text."""
    return [str(cell) for cell in column.objects if not is_missing(cell) and str(cell).strip()]


def _may_be_id(name: Hashable, cells: list[str], n: int) -> bool:
    """Whether these distinct cells are named as ids, or count n rows behind one prefix."""
    if _NAME_OF_ID.search(str(name)):
        return True
    matches: list[Any] = [_COUNTED.fullmatch(cell) for cell in cells]
    if not all(matches) or len({match[1] for match in matches}) > 1 or " " in cells[0]:
        return False
    numbers = [int(match[2]) for match in matches]
    return max(numbers) - min(numbers) < _SPARSEST_COUNTER * n


def _holds_words(column: Data) -> bool:
    cells = [cell for cell in column.objects if not is_missing(cell)]
    return all(isinstance(cell, str) for cell in cells) and any(map(str.isalpha, "".join(cells)))
