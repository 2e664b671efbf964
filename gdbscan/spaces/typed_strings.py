"""Strings as numba's typed list, which a kernel fills much sooner than Python does.

This module imports numba, and so is imported only for a function that numba has compiled.
"""

from typing import Any

import numpy as np
from numba.typed import List

from gdbscan.arrays import Rows
from gdbscan.data.strings import StringColumn
from gdbscan.runtime.jit import kernel

_KIND_LIMITS = [2**7, 2**8, 2**16]  # Python stores a string by its highest code point.


def typed_strings(strings: list[str]) -> Any:
    """The typed list of one string or more.

    A slice is stored as its source is, and numba's hash depends on that. So each kind of string is
    cut from a text of its own.
    """
    column = StringColumn.of(strings)
    highest = np.maximum.reduceat(column.codes, column.starts[:-1])
    kinds = np.searchsorted(_KIND_LIMITS, highest, side="right")
    texts = tuple(
        "".join(column.pick(np.flatnonzero(kinds == kind))) for kind in range(len(_KIND_LIMITS) + 1)
    )
    return _cut(texts, kinds, column.lengths.astype(np.intp))


@kernel
def _cut(texts: tuple[str, ...], kinds: Rows, lengths: Rows) -> Any:
    strings = List()
    starts = np.zeros(len(texts), np.intp)
    for i in range(len(kinds)):
        start = starts[kinds[i]]
        starts[kinds[i]] += lengths[i]
        # The sum is a copy. Views would share one count of references, for which threads contend.
        strings.append(texts[kinds[i]][start : start + lengths[i]] + "")
    return strings
