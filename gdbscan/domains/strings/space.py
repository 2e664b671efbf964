"""The space of strings: it holds them by row, has rapidfuzz measure them, and serves the indexes.

Two kinds of string get a treatment of their own. An *emptied* string is one that a key has cleaned
down to nothing, and it is near no other. An *outlier* is far longer than the rest, and is measured
by a prefix (see `measuring`).
"""

import functools
import operator
import sys
from typing import Any, TypeVar, cast

import numpy as np
from rapidfuzz.distance import Hamming

from gdbscan.arrays import Floats, Mask, Rows, first_equal, ranks
from gdbscan.data import Data
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.duplicates import first_equal_strings
from gdbscan.domains.strings.measuring import Measurer, find_outliers, pick, seconds_per_pair
from gdbscan.domains.strings.packed import Encoded, as_words, encode
from gdbscan.domains.strings.reading import read_strings
from gdbscan.domains.strings.scorers import Scorer
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import HammingView, StringView
from gdbscan.runtime import policy, rates
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import current_run

V = TypeVar("V")

MANY_ROWS = Tunable(5000)
"""From so many rows on, finding duplicates and taking subsets repay a kernel."""

_KERNELS = "strings", "duplicates"  # `policy` knows the kernels of `keep` and `twins` by this name.
_HANDLE_A_STRING = 0.2 * rates.PYTHON_CALL  # Seconds for one string without those kernels.


class StringSpace(Space):
    """Strings under one scorer.

    Attributes
    ----------
    strings : list of str, or StringColumn
        One for each row. A large series or subset stays a column, with no Python object for each
        string. `pick` reads either form.
    emptied : ndarray of int, or None
        If cleaning has emptied some strings: a number of its own for each, and -1 for the rest.
        Rows with unlike numbers are infinitely far apart, and no radius makes them neighbours.
    """

    is_pairwise = True  # A distance depends on its two strings alone.
    suits_workers = False  # rapidfuzz runs on threads, so `executor=` would gain nothing.
    rejects_cheaply = False  # In `within`, a far pair is not much cheaper than a near one.

    def __init__(self, scorer: Scorer, data: Data) -> None:
        super().__init__(data.n)
        strings, column = read_strings(data)
        self.scorer = scorer
        self.strings = strings
        self.column = column
        self.emptied: Rows | None = None
        if column.emptied is not None:
            self.emptied = np.where(column.emptied, np.arange(self.n), -1)
        self.triangle = scorer.triangle
        self.is_ratio = scorer.normalized
        self._is_outlier = find_outliers(column)  # This is None if there is no outlier.
        self.cost = seconds_per_pair(scorer, column, self._is_outlier)
        self._data: Data = data
        self._rows: Rows | None = None  # In a subset, these are its rows of the data.

    @functools.cached_property
    def column(self) -> StringColumn:
        """The strings in one buffer. `__init__` sets it, so this runs only after `keep`."""
        if isinstance(self.strings, StringColumn):
            return self.strings
        return StringColumn.of(self.strings)

    @functools.cached_property
    def encoded(self) -> Encoded:
        """The strings as bytes, for the indexes."""
        return encode(self.column)

    def pick(self, rows: Rows) -> list[str]:
        """These rows as Python's strings."""
        return pick(self.strings, rows)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distance = self._measurer.paired(p, q, cutoff, self._is_outlier)
        if self.emptied is not None:
            distance[self.emptied[p] != self.emptied[q]] = np.inf
        return distance

    # Even an infinite radius does not take in the infinite distance of an emptied string.

    def close(self, p: Rows, q: Rows, eps: float) -> Pairs:
        return super().close(p, q, min(eps, sys.float_info.max))

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        return super().test(p, q, min(eps, sys.float_info.max))

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        # An emptied string pairs only with itself. The pairs of an outlier go through the base
        # class, which calls `measure`. rapidfuzz compares the remaining rows and others in bulk.
        blocks = []
        if self.emptied is not None:
            blocks.append(_same_number(self.emptied, rows, others))
            rows, others = rows[self.emptied[rows] < 0], others[self.emptied[others] < 0]
        is_outlier = self._is_outlier
        if is_outlier is not None:
            blocks.append(super().within(rows[is_outlier[rows]], others, eps))
            rows = rows[~is_outlier[rows]]
            blocks.append(super().within(rows, others[is_outlier[others]], eps))
            others = others[~is_outlier[others]]
        for some, fitting in self._measurer.tiles(rows, others, eps):
            self.calls.value += len(some) * len(fitting)
            blocks.append(self._measurer.within(some, fitting, eps))
        return blocks[0] if len(blocks) == 1 else Pairs.concatenate(blocks)

    def share(self, eps: float) -> float:
        """An estimate of the fraction of all pairs that are within eps."""
        if eps not in self._shares:  # Each filter asks for the same radius.
            self._shares[eps] = super().share(eps)
        return self._shares[eps]

    def within_groups(self, groups: Rows, eps: float) -> Space | None:
        """A space in which only strings of one group are neighbours, if eps is at most one edit.

        Each string gets its group's prefix, which changes no distance within a group.
        """
        if self.scorer.max_edits(eps) > 1 or self.emptied is not None:
            return None
        if not all(map(str.isascii, self.strings)):
            return None
        prefixes = pick(_group_prefixes(groups.max() + 1), groups)
        strings = map(operator.add, prefixes, self.strings)
        space = StringSpace(self.scorer, Data(list(strings)))
        space.calls = self.calls
        return space

    def keep(self, rows: Rows) -> None:
        """Narrow this space, which is a shallow copy, to these rows."""
        self.strings = self.column.take(rows) if _repay_kernels(rows) else self.pick(rows)
        self._rows = rows if self._rows is None else self._rows[rows]
        if self.emptied is not None:
            self.emptied = self.emptied[rows] if (self.emptied[rows] >= 0).any() else None
        if self._is_outlier is not None:
            self._is_outlier = self._is_outlier[rows]
        self._forget_cached()

    def view(self, kind: type[V]) -> V | None:
        if kind is StringView:
            return cast(V, StringView(cast(list[str], self.strings), self.scorer.max_edits))
        if kind is HammingView and self.scorer.function is Hamming.distance:
            return cast(V, self._words)
        return super().view(kind)

    def portable(self, data: Data) -> Any:
        """The objects in the form in which they are sent to other processes."""
        data = data.unwrapped()
        is_text = data.n and isinstance(data.objects[0], str)
        return StringColumn.of(data.objects) if is_text else data.stacked

    def extended(self, data: Data) -> Space:
        """This space with more rows, as a `GrowingStrings`, which need not reread the old ones."""
        return self._growing.extended(data)

    def rank(self, rows: Rows) -> Rows:
        """The place of each of these rows in sorted order, by which ties are broken."""
        strings = self.pick(rows)
        return ranks(sorted(range(len(strings)), key=strings.__getitem__))

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position among them of the first equal string."""
        if self.emptied is None and _repay_kernels(rows) and self.encoded.exact:
            return first_equal_strings(self.encoded, rows, current_run())
        strings = self.pick(rows)
        if self.emptied is None:
            return first_equal(strings)
        return first_equal(zip(strings, self.emptied[rows].tolist(), strict=True))

    def _forget_cached(self) -> None:
        """Drop the values of all cached properties, once the rows have changed."""
        for name in _CACHED_PROPERTIES:
            vars(self).pop(name, None)

    @functools.cached_property
    def _growing(self) -> Space:
        from gdbscan.domains.strings.growing import GrowingStrings  # It imports this file.

        data = self._data.unwrapped()
        return GrowingStrings(self, data if self._rows is None else Data(data.boxed[self._rows]))

    @functools.cached_property
    def _measurer(self) -> Measurer:
        return Measurer(self.scorer, self.strings, self.cost)

    @functools.cached_property
    def _shares(self) -> dict[float, float]:
        """The answers of `share` so far, by radius."""
        return {}

    @functools.cached_property
    def _words(self) -> HammingView:
        """The strings packed into machine words, for the index "masks"."""
        return as_words(self.encoded, self.emptied)


_CACHED_PROPERTIES = [
    name
    for name, value in vars(StringSpace).items()
    if isinstance(value, functools.cached_property)
]


def _group_prefixes(count: int) -> list[str]:
    """So many strings of one length, without ASCII, that are two edits or more from each other.

    Each is a number whose hexadecimal digits are written twice.
    """
    numbers = np.arange(count)[:, None]
    places = np.arange(len(f"{count - 1:x}"))
    # Each place has 16 characters of its own.
    digits = 128 + 16 * places + numbers // 16**places % 16
    # Viewing a row of code points as NumPy's text type makes one string of it.
    prefixes = digits.repeat(2, axis=1).astype(np.uint32).view(f"U{2 * len(places)}")
    return list(prefixes.ravel().tolist())


def _same_number(emptied: Rows, rows: Rows, others: Rows) -> Pairs:
    """Each emptied row with itself, if it is also among the others."""
    rows, others = rows[emptied[rows] >= 0], others[emptied[others] >= 0]
    _, i, j = np.intersect1d(emptied[rows], emptied[others], return_indices=True)
    return Pairs(rows[i], others[j], np.zeros(len(i)))


def _repay_kernels(rows: Rows) -> bool:
    """Whether a step over these rows should take a kernel, and leave Python's strings alone."""
    n = len(rows)
    without = n * _HANDLE_A_STRING
    return n >= MANY_ROWS() and policy.compiles(_KERNELS, n, without, 2 * rates.COMPILE_LOOP)
