"""The metric "jaccard", for sets, mappings to counts, lists of tokens and the rows of a matrix."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import boxed
from gdbscan.data import Data, is_sparse
from gdbscan.domains.sets.reading import (
    dense_rows,
    first_object,
    matrix_width,
    read_sets,
    refuse_if_misread,
)
from gdbscan.domains.sets.space import SetSpace
from gdbscan.emptied import Emptied
from gdbscan.protocols.spaces import Measure, Space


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
        return isinstance(first_object(data), Set | Counter)

    def read_leniently(self, data: Data) -> Data:
        from scipy import sparse

        data = data.unwrapped()
        if isinstance(data.values, list):
            return Data(list(map(Counter if self.multiset else set, data.values)))
        return Data(sparse.csr_array(dense_rows(data, data.values.shape[-1])))


class _JaccardSpace(SetSpace):
    """New objects are read as the first were: as rows of this width, or else as collections."""

    def __init__(self, data: Data, width: int | None, multiset: bool) -> None:
        super().__init__(functools.partial(read_sets, width=width, multiset=multiset), data)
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
        table = dense_rows(data, self._width)
        return table if self._multiset else table != 0


def _lists_tokens(item: Any) -> bool:
    return isinstance(item, list | tuple | np.ndarray) and not isinstance(item, Emptied)
