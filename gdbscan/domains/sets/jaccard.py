"""The metric, and how it reads sets, mappings to counts, lists of tokens and rows of a matrix."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Rows, batches, boxed, offsets
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.domains.sets.packed import Batch, Vocabulary
from gdbscan.domains.sets.readings import check_lists, check_matrix
from gdbscan.domains.sets.space import SetSpace
from gdbscan.emptied import Emptied
from gdbscan.protocols.spaces import Measure, Space

MAX_COUNT = 2**31 - 1

_chain = itertools.chain.from_iterable


@dataclass(frozen=True)
class Jaccard(Measure):
    """The share of the elements of either object that are not in both.

    Counts in a mapping always count. With `multiset`, so do repeats in a list and the values in a
    matrix; without it these only say that an element is present.
    """

    multiset: bool = False

    def __post_init__(self) -> None:
        checks.one_of("multiset", self.multiset, (False, True))

    def bind(self, data: Data) -> Space:
        data = data.unwrapped()
        width = matrix_width(data)
        if isinstance(data.values, list):
            if width is None:
                check_lists(data.values, self.multiset)
        elif width is not None and not is_sparse(data.values) and not self.multiset:
            table = data.matrix() if is_frame(data.values) else data.values
            if table is not None:
                check_matrix(table)
        return _JaccardSpace(data, width, self.multiset)

    def is_default_for(self, data: Data) -> bool:
        return isinstance(first_object(data), Set | Counter)


class _JaccardSpace(SetSpace):
    """New objects are read as the first were: as rows of this width, or else as collections."""

    def __init__(self, data: Data, width: int | None, multiset: bool) -> None:
        super().__init__(functools.partial(_read, width, multiset), data)
        self._width = width
        self._multiset = multiset
        self._was_list = isinstance(data.values, list)

    def learnt(self) -> Hashable:
        # Lists of 0 and 1 are the rows of a matrix only while all lists are such.
        if not self._was_list:
            return None
        return self._width or "collections"

    def learns_the_same_with(self, some: Callable[[], Data]) -> bool:
        if not self._was_list:
            return True
        return self._width is None and matrix_width(some().unwrapped()) is None

    def portable(self, data: Data) -> Any:
        data = data.unwrapped()
        if self._width is None:
            # As sets, a few of the lists cannot be mistaken for the rows of a matrix.
            kind = Counter if self._multiset else set
            return boxed([kind(item) if _lists_tokens(item) else item for item in data.objects])
        if is_sparse(data.values) or (self._was_list and is_sparse(data.values[0])):
            return data.stacked
        table = _dense(data, self._width)
        return table if self._multiset else table != 0


def first_object(data: Data) -> Any:
    """The first of a list of objects that is not missing. None for nodes, arrays and frames."""
    values = None if data.are_nodes else data.unwrapped().values
    if not isinstance(values, list):
        return None
    return next((item for item in values if not checks.is_missing(item)), None)


def _lists_tokens(item: Any) -> bool:
    return isinstance(item, list | tuple | np.ndarray) and not isinstance(item, Emptied)


def _read(width: int | None, multiset: bool, data: Data, vocabulary: Vocabulary) -> Iterator[Batch]:
    data = data.unwrapped()
    if width is not None and data.n:
        return _read_matrix(data, width, multiset, vocabulary)
    return _read_collections(data, multiset, vocabulary)


def matrix_width(data: Data) -> int | None:
    """The number of columns, if the objects are rows of a matrix."""
    values = data.values
    if not isinstance(values, list):
        return values.shape[1] if len(values.shape) == 2 else None
    if values and all(map(is_sparse, values)):
        return int(values[0].shape[-1])
    # As tokens, equally long lists of 0 and 1 would nearly all be the same set.
    for row in values:
        listed = isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1)
        if not listed or not 0 < len(row) == len(values[0]):
            return None
        try:
            if not {0, 1}.issuperset(row.tolist() if isinstance(row, np.ndarray) else row):
                return None
        except TypeError:
            return None
    return len(values[0]) if values else None


def _dense(data: Data, width: int) -> Array:
    """The rows as one array of truth values or floats."""
    values = data.values
    if is_frame(values) and (values := data.matrix()) is None:  # numbers may be held as objects
        values = np.column_stack([column.boxed for column in data.columns()])
    try:
        table = np.asarray(values)
        return table if table.dtype.kind == "b" else table.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Expected rows of {width} numbers, with 0 where an element is absent: {error}. "
            "Pass key= to pick such columns, or one column of sets."
        ) from None


def _read_matrix(data: Data, width: int, multiset: bool, vocabulary: Vocabulary) -> Iterator[Batch]:
    from scipy import sparse

    values = data.values
    if isinstance(values, list) and is_sparse(values[0]):
        values = sparse.vstack([row.reshape(1, -1) for row in values])
    if not is_sparse(values):
        values = _dense(data, width)
    if values.shape[1:] != (width,):
        raise ValueError(f"Expected rows of {width} columns, not the shape {values.shape}.")
    matrix = sparse.csr_array(values, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    lengths = np.diff(matrix.indptr)
    for at in np.flatnonzero(matrix.data != matrix.data)[:1]:
        raise ValueError(f"Row {_owner(lengths, at)} holds NaN. Fill it in or drop the row.")
    counts = _counts(matrix.data, lengths, 0) if multiset else None
    few = width <= matrix.nnz  # hashed features can have far more columns than entries
    used, columns = (np.arange(width), matrix.indices) if few else np.unique_inverse(matrix.indices)
    ids = vocabulary.number(used.tolist())
    for batch in batches(lengths):
        at = slice(matrix.indptr[batch.start], matrix.indptr[batch.stop])
        yield Batch(lengths[batch], ids[columns[at]], None if counts is None else counts[at])


def _read_collections(data: Data, multiset: bool, vocabulary: Vocabulary) -> Iterator[Batch]:
    items = data.objects
    kinds = set(map(type, items))
    if not kinds <= {set, frozenset, list, tuple, Counter}:
        items = [_collection(data, row) for row in range(data.n)]
    counted = any(issubclass(kind, Mapping) for kind in kinds)
    lengths = np.fromiter(map(len, items), np.intp, data.n)
    for batch in batches(lengths):
        some = items[batch]
        try:
            if counted:
                some = [_mapping(item, multiset) for item in some]
            ids = vocabulary.number(_chain(some))
        except TypeError as error:
            row = next(row for row in range(data.n) if not _all_hashable(items[row]))
            raise TypeError(
                f"{data.show(row)} has an element that no set can hold ({error}). "
                "Convert it, for example to a tuple."
            ) from None
        if not counted:
            yield Batch(lengths[batch], ids, repeats=multiset)
            continue
        sizes = np.fromiter(map(len, some), np.intp, len(some))
        counts = _counts(list(_chain(item.values() for item in some)), sizes, batch.start)
        present = counts > 0
        yield Batch(np.diff(offsets(present)[offsets(sizes)]), ids[present], counts[present])
    _refuse_nan(data, items, vocabulary)


def _refuse_nan(data: Data, items: list[Any], vocabulary: Vocabulary) -> None:
    """Whether two NaNs are one element would depend on how they were made."""
    if set(map(type, vocabulary.ids)) <= {str, bytes, int, tuple}:
        return
    for element in vocabulary.ids:
        if element is not None and checks.is_missing(element):
            row = next(row for row, item in enumerate(items) if any(map(checks.is_missing, item)))
            raise ValueError(f"{data.show(row)} has a missing element. Leave it out.")


def _collection(data: Data, row: int) -> Any:
    item = data.objects[row]
    if isinstance(item, Emptied):
        return {object()}  # an element of its own, so that it shares nothing with any other
    item = item.tolist() if isinstance(item, np.ndarray) else item
    if checks.is_missing(item):
        raise ValueError(f"{data.show(row)} is missing. Drop the row, or use an empty set.")
    if isinstance(item, str | bytes):
        raise TypeError(
            f"{data.show(row)} is a string, and Jaccard compares sets. "
            "Pass key=gd.text.words, key=gd.text.qgrams(3), or key=set for its characters."
        )
    if not isinstance(item, Collection):
        raise TypeError(
            f"{data.show(row)} is no set, Counter or list. Pass key= to make one of it."
        )
    return item


def _mapping(item: Any, multiset: bool) -> Mapping[Any, Any]:
    if isinstance(item, dict | Mapping):
        return item
    return Counter(item) if multiset else dict.fromkeys(item, 1)


def _all_hashable(item: Any) -> bool:
    try:
        set(item)
    except TypeError:
        return False
    return True


def _counts(values: Any, lengths: Rows, first_row: int) -> Array:
    """These values as integers. They belong to rows of these lengths, from `first_row` on."""
    counts = values if isinstance(values, np.ndarray) else _numbers(values)
    counts = counts.astype(np.float64)
    for at in np.flatnonzero(~((counts >= 0) & (counts <= MAX_COUNT) & (counts == counts.round()))):
        raise ValueError(
            f"Row {first_row + _owner(lengths, at)} has the count {checks.brief(values[at])}, but "
            f"counts are whole numbers from 0 to {MAX_COUNT:,}. Scale and round them, or pass sets."
        )
    return counts.astype(np.int32)


def _numbers(values: list[Any]) -> Array:
    """NaN stands for whatever is no number."""
    numeric = int | float | np.number | np.bool_
    kinds = {kind for kind in set(map(type, values)) if issubclass(kind, numeric)}
    return np.array([value if type(value) in kinds else np.nan for value in values], np.float64)


def _owner(lengths: Rows, at: np.integer) -> int:
    return int(np.searchsorted(np.cumsum(lengths), at, "right"))
