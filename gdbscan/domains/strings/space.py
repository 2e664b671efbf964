"""Strings under a rapidfuzz distance."""

import functools
import sys
from dataclasses import dataclass

import numpy as np
from rapidfuzz import process

from gdbscan.arrays import Floats, Mask, Rows, first_equal, ranks
from gdbscan.data import Data
from gdbscan.domains.strings.column import StringColumn
from gdbscan.domains.strings.packed import Encoded, encode
from gdbscan.domains.strings.scorers import TOKEN_SET, Scorer
from gdbscan.domains.strings.sequences import as_strings, emptied_among
from gdbscan.engine.pairs import Pairs
from gdbscan.spaces.base import Measure, Space

_TOKEN_LISTS = list, tuple, np.ndarray


@dataclass(frozen=True)
class StringMetric(Measure):
    scorer: Scorer

    def bind(self, data: Data) -> Space:
        if self.scorer == TOKEN_SET and data.n and isinstance(data.objects[0], _TOKEN_LISTS):
            raise TypeError(
                "metric='token_set' splits strings into words itself. Pass key=' '.join, or "
                "compare the tokens with metric='jaccard'."
            )
        return StringSpace(self.scorer, data)


class StringSpace(Space):
    sifts = False
    emptied: Rows | None = None
    """If cleaning has emptied some strings: a number of its own for each, and -1 for the rest.

    Rows with unlike numbers are infinitely far apart, and no radius makes them neighbours.
    """
    _share = -1.0, 0.0

    def __init__(self, scorer: Scorer, data: Data) -> None:
        super().__init__(data.n)
        strings, joined = as_strings(data)
        self._data: Data = data
        self._rows: Rows | None = None  # of the data, in a subset
        self.scorer, self.triangle, self.strings = scorer, scorer.triangle, strings
        self.is_ratio = scorer.normalized
        if (is_emptied := emptied_among(data, strings)) is not None:
            self.emptied = np.where(is_emptied, np.arange(self.n), -1)
        self._compared = scorer.prepared(strings)
        self._joined: str | None = joined
        length = len(joined) / max(self.n, 1)
        self.cost = scorer.slowness * 1e-9 * (1 + length / 3 + length**2 / 80)

    @functools.cached_property
    def encoded(self) -> Encoded:
        """The strings as arrays, for the indexes."""
        joined, self._joined = self._joined, None
        return encode(self.strings, joined or "\0".join(self.strings))

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        step = int(0.05 / self.cost) + 1  # so that Ctrl-C is heard between long strings
        if len(p) > step:
            parts = (slice(at, at + step) for at in range(0, len(p), step))
            return np.concatenate([self.measure(p[part], q[part], cutoff) for part in parts])
        scores = process.cpdist(
            self._at(p),
            self._at(q),
            scorer=self.scorer.function,
            score_cutoff=self.scorer.score_cutoff(cutoff),
            dtype=np.float64,
        )
        distance = self.scorer.distances(scores)
        if self.emptied is not None:
            distance[self.emptied[p] != self.emptied[q]] = np.inf
        return distance

    def close(self, p: Rows, q: Rows, eps: float) -> Pairs:
        return super().close(p, q, min(eps, sys.float_info.max))

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        return super().test(p, q, min(eps, sys.float_info.max))

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.emptied is None:
            return self._compare(rows, others, eps)
        own, theirs = self.emptied[rows], self.emptied[others]
        pairs = self._compare(rows[own < 0], others[theirs < 0], eps)
        _, i, j = np.intersect1d(own[own >= 0], theirs[theirs >= 0], return_indices=True)
        itself = Pairs(rows[own >= 0][i], others[theirs >= 0][j], np.zeros(len(i)))
        return Pairs.concatenate([pairs, itself])

    def _compare(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        self.calls.value += len(rows) * len(others)
        matcher = process.Matcher(self._at(others), scorer=self.scorer.function)
        found = matcher.within(self._at(rows), score_cutoff=self.scorer.score_cutoff(eps))
        distance = self.scorer.distances(found.scores)
        pairs = Pairs(np.repeat(rows, np.diff(found.indptr)), others[found.indices], distance)
        return pairs.within(eps)

    def share(self, eps: float) -> float:
        if self._share[0] != eps:  # each filter asks in turn
            self._share = eps, super().share(eps)
        return self._share[1]

    def keep(self, rows: Rows) -> None:
        self.strings = _pick(self.strings, rows)
        self._rows = rows if self._rows is None else self._rows[rows]
        if self.emptied is not None:
            self.emptied = self.emptied[rows] if (self.emptied[rows] >= 0).any() else None
        self._compared, self._joined = self.scorer.prepared(self.strings), None
        vars(self).pop("encoded", None)
        vars(self).pop("_share", None)
        vars(self).pop("_growing", None)

    def extended(self, data: Data) -> Space:
        return self._growing.extended(data)

    def rank(self, rows: Rows) -> Rows:
        return ranks(sorted(range(len(rows)), key=_pick(self.strings, rows).__getitem__))

    def twins(self, rows: Rows) -> Rows:
        strings = _pick(self.strings, rows)
        if self.emptied is None:
            return first_equal(strings)
        return first_equal(zip(strings, self.emptied[rows].tolist(), strict=True))

    @functools.cached_property
    def _growing(self) -> Space:
        from gdbscan.domains.strings.growing import GrowingStrings  # a subclass

        own = self._data.unwrapped()
        return GrowingStrings(self, own if self._rows is None else Data(own.boxed[self._rows]))

    def _at(self, rows: Rows) -> list[str]:
        return _pick(self._compared, rows)


def _pick(strings: list[str] | StringColumn, rows: Rows) -> list[str]:
    if isinstance(strings, StringColumn):
        return strings.pick(rows)
    return [strings[row] for row in rows.tolist()]
