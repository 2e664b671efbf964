"""The metric "jaccard", for sets, mappings to counts, lists of tokens and the rows of a matrix.

Objects have two readings. A *matrix* has a column for each element, with 0 where it is absent. A
*collection*, such as a set, a mapping to counts or a list, holds the elements themselves.

`readings` decides which is meant. This file checks the objects, and reads them as `Batch`es of
element ids, which a `SetSpace` stores and measures.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Rows, boxed, offsets
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.data.strings import has_string_series
from gdbscan.domains.sets.multisets import Batch, SetSpace, Vocabulary
from gdbscan.domains.sets.readings import matrix_width, refuse_if_misread
from gdbscan.domains.vectors.csr import canonical, row_batches
from gdbscan.emptied import Emptied
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime.run import current_run

MAX_COUNT = 2**31 - 1

_chain = itertools.chain.from_iterable


@dataclass(frozen=True)
class Jaccard(Measure):
    """The share of the elements of either object that are not in both.

    Parameters
    ----------
    multiset : bool, default False
        Whether repeats in a list and the values in a matrix count. If not, they only say that an
        element is present. The counts in a mapping always count.

    Examples
    --------
    >>> orders = [["tea", "tea", "tea"], ["tea"]]
    >>> gd.dbscan(orders, 0.5, 2, metric="jaccard").labels
    array([0, 0])
    >>> gd.dbscan(orders, 0.5, 2, metric=gd.metric("jaccard", multiset=True)).labels
    array([-1, -1])
    """

    multiset: bool = False

    def __post_init__(self) -> None:
        checks.one_of("multiset", self.multiset, (False, True))

    def bind(self, data: Data) -> Space:
        data = data.unwrapped()
        width = matrix_width(data)
        refuse_if_misread(data, width, self.multiset)
        return _JaccardSpace(data, width, self.multiset)

    def is_default_for(self, data: Data) -> bool:
        """`metric=None` means Jaccard if the first object is a set or a Counter."""
        if has_string_series(data.unwrapped()):  # Looking at one string would convert them all.
            return False
        return isinstance(first_object(data), Set | Counter)

    def read_leniently(self, data: Data) -> Data:
        """For `load`: ambiguous objects in a form that `bind` accepts.

        A saved result may hold objects that `refuse_if_misread` rejects. Lists then become sets or
        Counters, and an array becomes a sparse matrix, so that the reading is beyond doubt.
        """
        from scipy import sparse

        data = data.unwrapped()
        if isinstance(data.values, list):
            return Data(list(map(Counter if self.multiset else set, data.values)))
        return Data(sparse.csr_array(_dense_rows(data, data.values.shape[-1])))


class _JaccardSpace(SetSpace):
    """New objects are read as the first were: as rows of this width, or else as collections."""

    def __init__(self, data: Data, width: int | None, multiset: bool) -> None:
        super().__init__(functools.partial(_read_sets, width=width, multiset=multiset), data)
        self._width = width
        self._multiset = multiset
        self._was_list = isinstance(data.values, list)

    def learnt(self) -> Hashable:
        """What the distances depend on besides the two objects: for a list, which reading it got.

        Lists of 0 and 1 are the rows of a matrix only while all lists are such, so adding or
        removing an object can change the reading of the others.
        """
        if not self._was_list:
            return None
        return self._width or "collections"

    def learns_the_same_with(self, some: Callable[[], Data]) -> bool:
        """Whether all data that include the objects `some()` are sure to get this same reading."""
        if not self._was_list:
            return True
        return self._width is None and matrix_width(some().unwrapped()) is None

    def portable(self, data: Data) -> Any:
        """The objects as an array for other processes, of which any part reads as the whole did."""
        data = data.unwrapped()
        if self._width is None:
            # As sets, a few of the lists cannot be mistaken for the rows of a matrix.
            kind = Counter if self._multiset else set
            return boxed([kind(item) if _lists_tokens(item) else item for item in data.objects])
        if is_sparse(data.values) or (self._was_list and is_sparse(data.values[0])):
            return data.stacked
        table = _dense_rows(data, self._width)
        return table if self._multiset else table != 0


def _lists_tokens(item: Any) -> bool:
    return isinstance(item, list | tuple | np.ndarray) and not isinstance(item, Emptied)


# Reading the objects as multisets.


def _read_sets(
    data: Data, vocabulary: Vocabulary, width: int | None, multiset: bool
) -> list[Batch]:
    """Read the rows of a matrix of this width or, if that is None, collections."""
    data = data.unwrapped()
    if width is not None and data.n:
        return _read_matrix(data, width, multiset, vocabulary)
    return _read_collections(data, multiset, vocabulary)


def first_object(data: Data) -> Any:
    """The first of a list of objects that is not missing. None for any other container."""
    if data.are_nodes or has_string_series(data.unwrapped()):  # Listing a column takes long.
        return None
    values = data.unwrapped().values
    if not isinstance(values, list):
        return None
    return next((item for item in values if not checks.is_missing(item)), None)


def _dense_rows(data: Data, width: int) -> Array:
    """The rows as one array of truth values or floats."""
    values = data.values
    if is_frame(values):
        values = data.matrix()
        if values is None:  # Its numbers may be held as objects.
            values = np.column_stack([column.boxed for column in data.columns()])
    try:
        table = np.asarray(values)
        return table if table.dtype.kind == "b" else table.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Expected rows of {width} numbers, with 0 where an element is absent: {error}. Pass "
            + errors.wording("key=", "--column")
            + " to pick such columns, or one column of sets."
        ) from None


def _as_csr(data: Data, width: int, multiset: bool) -> Any:
    """The rows as a sparse matrix that stores no zero."""
    from scipy import sparse

    values = data.values
    if isinstance(values, list) and is_sparse(values[0]):
        values = sparse.vstack([row.reshape(1, -1) for row in values])
    if not is_sparse(values):
        values = _dense_rows(data, width)
    if values.shape[1:] != (width,):
        raise ValueError(f"Expected rows of {width} columns, not the shape {values.shape}.")
    # `canonical` copies the matrix to merge repeated entries and drop zeros. That is needless if
    # all entries are positive and only presence counts, since `Multisets.of` drops repeats too.
    is_plain = is_sparse(values) and values.format == "csr" and values.dtype.kind in "biuf"
    is_ready = is_plain and not multiset and values.data.min(initial=1) > 0
    return values if is_ready else canonical(values)


def _read_matrix(data: Data, width: int, multiset: bool, vocabulary: Vocabulary) -> list[Batch]:
    matrix = _as_csr(data, width, multiset)
    lengths = np.diff(matrix.indptr)
    is_nan = matrix.data != matrix.data
    if is_nan.any():
        row = errors.row_number(_row_of_entry(lengths, is_nan.argmax()))
        raise ValueError("Row " + row + " holds NaN. Fill it in or drop the row.")
    counts = _counts(matrix.data, lengths, 0) if multiset else None
    if width <= matrix.nnz:
        used, columns = np.arange(width), matrix.indices
    else:  # Hashed features can have far more columns than entries.
        used, columns = np.unique_inverse(matrix.indices)
    ids = vocabulary.number(used.tolist())

    def read(batch: slice) -> Batch:
        at = slice(matrix.indptr[batch.start], matrix.indptr[batch.stop])
        return Batch(lengths[batch], ids.take(columns[at]), None if counts is None else counts[at])

    return current_run().map(read, row_batches(lengths))


def _read_collections(data: Data, multiset: bool, vocabulary: Vocabulary) -> list[Batch]:
    items = data.objects
    kinds = set(map(type, items))
    if not kinds <= {set, frozenset, list, tuple, Counter}:
        items = [_collection(data, row) for row in range(data.n)]
    has_mappings = any(issubclass(kind, Mapping) for kind in kinds)
    lengths = np.fromiter(map(len, items), np.intp, data.n)
    batches = []
    for rows in row_batches(lengths):
        try:
            some = (
                [_mapping(item, multiset) for item in items[rows]] if has_mappings else items[rows]
            )
            ids = vocabulary.number(_chain(some))
        except TypeError as error:
            row = next(row for row in range(data.n) if not _all_hashable(items[row]))
            raise TypeError(
                data.show(row) + f" has an element that no set can hold ({error}). "
                "Convert it, for example to a tuple."
            ) from None
        if has_mappings:
            batches.append(_with_counts(some, ids, rows.start))
        else:
            batches.append(Batch(lengths[rows], ids, repeats=multiset))
    _refuse_nan(data, items, vocabulary)
    return batches


def _with_counts(mappings: list[Mapping[Any, Any]], ids: Array, first_row: int) -> Batch:
    """The batch of these mappings, whose keys have these ids. Keys with the count 0 are dropped."""
    sizes = np.fromiter(map(len, mappings), np.intp, len(mappings))
    counts = _counts(list(_chain(item.values() for item in mappings)), sizes, first_row)
    is_present = counts > 0
    present_before_row = offsets(is_present)[offsets(sizes)]
    return Batch(np.diff(present_before_row), ids[is_present], counts[is_present])


def _refuse_nan(data: Data, items: list[Any], vocabulary: Vocabulary) -> None:
    """Raise if an element is NaN: a set takes two NaNs as one only if they are the same object."""
    if set(map(type, vocabulary.new_ids)) <= {str, bytes, int, tuple}:
        return
    for element in vocabulary.new_ids:
        if element is not None and checks.is_missing(element):
            row = next(row for row, item in enumerate(items) if any(map(checks.is_missing, item)))
            raise ValueError(data.show(row) + " has a missing element. Leave it out.")


def _collection(data: Data, row: int) -> Any:
    """This object as a collection of elements, or an error that says why it is none."""
    item = data.objects[row]
    if isinstance(item, Emptied):
        # Text cleaning left nothing of this object. A unique element keeps it far from all others.
        return {object()}
    item = item.tolist() if isinstance(item, np.ndarray) else item
    if checks.is_missing(item):
        raise ValueError(data.show(row) + " is missing. Drop the row, or use an empty set.")
    if isinstance(item, str | bytes):
        keys = errors.wording(
            "key=gd.text.words, key=gd.text.qgrams(3), or key=set for its characters",
            "--words, --qgrams 3 or --split",
        )
        raise TypeError(
            data.show(row) + " is a string, and Jaccard compares sets. Pass " + keys + "."
        )
    if not isinstance(item, Collection):
        key = errors.wording("key= to make one of it", "--words, --qgrams 3 or --split to make one")
        raise TypeError(data.show(row) + " is no set, Counter or list. Pass " + key + ".")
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
    is_valid = (counts >= 0) & (counts <= MAX_COUNT) & (counts == counts.round())
    if not is_valid.all():
        at = is_valid.argmin()
        row = errors.row_number(first_row + _row_of_entry(lengths, at))
        raise ValueError(
            "Row " + row + f" has the count {checks.brief(values[at])}, but counts are whole "
            f"numbers from 0 to {MAX_COUNT:,}. Scale and round them, or pass sets."
        )
    return counts.astype(np.int32)


def _numbers(values: list[Any]) -> Array:
    """These values as floats, with NaN for each that is not a number."""
    numeric = int | float | np.number | np.bool_
    kinds = {kind for kind in set(map(type, values)) if issubclass(kind, numeric)}
    return np.array([value if type(value) in kinds else np.nan for value in values], np.float64)


def _row_of_entry(lengths: Rows, at: np.integer) -> int:
    """The row that has this entry, among consecutive rows of these lengths."""
    return int(np.searchsorted(np.cumsum(lengths), at, "right"))
