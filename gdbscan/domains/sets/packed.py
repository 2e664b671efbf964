"""Multisets as arrays of numbered tokens. A set is a multiset whose counts are all 1.

Token 0 is the most frequent. An empty set holds one token that no other set has, which puts it at
0 from other empty sets and at 1 from the rest.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, offsets, ranges, run_starts
from gdbscan.growable import appended

EMPTY = 0
"""The id of what an empty set holds."""


Layers = list[dict[Hashable, int]]
"""The ids so far, each in one of a few dicts, so that new objects copy no large one."""


class Vocabulary:
    """Gives equal ids to equal elements. Those that are known keep theirs."""

    def __init__(self, known: Layers) -> None:
        self._known, self._first = known, EMPTY + 1 + sum(map(len, known))
        self.ids: dict[Hashable, int] = defaultdict(itertools.count(self._first).__next__)
        """Of the elements that are new."""

    def __len__(self) -> int:
        return self._first + len(self.ids)

    def number(self, elements: Iterable[Hashable]) -> Array:
        if not self._known:
            return np.fromiter(map(self.ids.__getitem__, elements), np.int32)
        elements = list(elements)
        asked, ids = dict.fromkeys(elements), dict[Hashable, int]()
        for layer in self._known:
            ids |= {element: layer[element] for element in asked if element in layer}
        ids |= {element: self.ids[element] for element in asked if element not in ids}
        return np.fromiter(map(ids.__getitem__, elements), np.int32)

    def layers(self) -> Layers:
        """The known ids with the new. Only layers of like size merge."""
        layers, ids = self._known, dict(self.ids)
        while layers and len(layers[-1]) <= 4 * len(ids):
            layers, ids = layers[:-1], layers[-1] | ids
        return [*layers, ids] if ids else layers


class Batch(NamedTuple):
    """Some objects as they were read: `lengths[i]` of the `ids` for each, in no order."""

    lengths: Rows
    ids: Array
    counts: Array | None = None
    """One above 0 for each id, which then occurs once in its object."""
    repeats: bool = False
    """Without `counts`: whether an id counts as often as it occurs."""


class Sets(NamedTuple):
    """In CSR form: a row has `tokens[starts[row] : starts[row + 1]]`, in ascending order."""

    starts: Rows
    tokens: Array
    counts: Array
    sizes: Rows
    """The sum of each row's counts."""

    @classmethod
    def pack(cls, batch: Batch, tokens: Rows) -> "Sets":
        """`tokens` has the token for each id."""
        rows = np.arange(len(batch.lengths))
        empty = rows[batch.lengths == 0] << 32 | tokens[EMPTY]
        keys = np.append(np.repeat(rows << 32, batch.lengths) | tokens[batch.ids], empty)
        if batch.counts is None:
            keys.sort()
            firsts = run_starts(keys)
            counts = np.diff(firsts, append=len(keys)) if batch.repeats else np.ones_like(firsts)
        else:
            firsts = np.argsort(keys)
            counts = np.append(batch.counts, np.ones_like(empty))[firsts]
        keys = keys[firsts]
        starts = np.append(np.searchsorted(keys, rows << 32), len(keys))
        sizes = np.diff(offsets(counts)[starts])
        return cls(starts, keys.astype(np.int32), counts.astype(np.int32), sizes)

    @classmethod
    def concatenate(cls, parts: Iterable["Sets"]) -> "Sets":
        none = np.empty(0, np.int32)
        nothing = cls(np.zeros(1, np.intp), none, none, np.empty(0, np.intp))
        starts, *rest = zip(nothing, *parts, strict=True)
        return cls(offsets(np.concatenate(list(map(np.diff, starts)))), *map(np.concatenate, rest))

    def followed_by(self, other: "Sets") -> "Sets":
        if not len(self.sizes):
            return other
        return Sets(*map(appended, self, other._replace(starts=other.starts[1:] + self.starts[-1])))

    def lengths(self, rows: Rows) -> Rows:
        """How many distinct tokens each of these rows has."""
        return self.starts[rows + 1] - self.starts[rows]

    def take(self, rows: Rows) -> "Sets":
        lengths = self.lengths(rows)
        at = ranges(self.starts[rows], lengths)
        return Sets(offsets(lengths), self.tokens[at], self.counts[at], self.sizes[rows])

    def owners(self) -> Rows:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.sizes)), np.diff(self.starts))


def records(values: Array, starts: Rows) -> Iterable[bytes]:
    """The bytes of each run of `values`, so that a dict can compare whole runs."""
    blob, cuts = values.tobytes(), (starts * values.strides[0]).tolist()
    return map(blob.__getitem__, map(slice, cuts, cuts[1:]))
