"""Strings under a rapidfuzz distance."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from gdbscan.arrays import Array, Floats, Mask, Rows, first_equal, ranks
from gdbscan.data import Data
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.bounds import partner_lengths
from gdbscan.domains.strings.jaro import exact_distances, initials_of
from gdbscan.domains.strings.outliers import (
    LONG,
    find_outliers,
    mean_length_and_area,
    scores_against,
)
from gdbscan.domains.strings.packed import Encoded, encode
from gdbscan.domains.strings.scorers import TOKEN_SET, Scorer, find_scorer
from gdbscan.domains.strings.sequences import as_strings, emptied_among, holds_strings, may_reach
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.protocols.views import StringView

V = TypeVar("V")

_TOKEN_LISTS = list, tuple, np.ndarray
_BAND = 64  # rows of like length that repay a call of their own


class StringMetric(Measure):
    """A rapidfuzz distance. It has no options, and so it is no dataclass."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StringMetric) and self.scorer == other.scorer

    def __hash__(self) -> int:
        return hash(self.scorer)

    def __repr__(self) -> str:
        function = self.scorer.function
        return f"StringMetric({function.__module__}.{function.__name__})"

    def is_default_for(self, data: Data) -> bool:
        return self.scorer.function is Levenshtein.distance and holds_strings(data)

    def recognize(self, function: Callable[..., Any]) -> Measure | None:
        scorer = find_scorer(function)
        return None if scorer is None else string_metric(scorer)

    def bind(self, data: Data) -> Space:
        if self.scorer == TOKEN_SET and data.n and isinstance(data.objects[0], _TOKEN_LISTS):
            raise TypeError(
                "metric='token_set' splits strings into words itself. Pass key=' '.join, or "
                "compare the tokens with metric='jaccard'."
            )
        return StringSpace(self.scorer, data)


@functools.cache
def string_metric(scorer: Scorer) -> StringMetric:
    """The one metric of this scorer, so that a recognized function is its registered name."""
    return StringMetric(scorer)


class StringSpace(Space):
    is_pairwise = True
    suits_workers = False
    rejects_cheaply = False
    emptied: Rows | None = None
    """If cleaning has emptied some strings: a number of its own for each, and -1 for the rest.

    Rows with unlike numbers are infinitely far apart, and no radius makes them neighbours.
    """
    _is_outlier: Mask | None = None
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
        if may_reach(LONG, joined):
            self._is_outlier = find_outliers(self._lengths)
        length = len(joined) / max(self.n, 1)
        area = length**2  # of the table of edit distances for a typical pair
        if self._is_outlier is not None:
            length, area = mean_length_and_area(self._lengths, self._is_outlier)
        self.cost = scorer.slowness * 1e-9 * (1 + length / 3 + area / 80)

    @functools.cached_property
    def encoded(self) -> Encoded:
        """The strings as arrays, for the indexes."""
        joined, self._joined = self._joined, None
        return encode(self.strings, joined or "\0".join(self.strings))

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self._is_outlier is None:
            scores = self._paired_scores(p, q, cutoff)
        else:
            scores = self._scores_with_outliers(p, q, cutoff, self._is_outlier)
        distance = self._from_scores(scores, p, q)
        if self.emptied is not None:
            distance[self.emptied[p] != self.emptied[q]] = np.inf
        return distance

    def close(self, p: Rows, q: Rows, eps: float) -> Pairs:
        return super().close(p, q, min(eps, sys.float_info.max))

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        return super().test(p, q, min(eps, sys.float_info.max))

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        blocks = []
        if self.emptied is not None:
            blocks.append(_same_number(self.emptied, rows, others))
            rows, others = rows[self.emptied[rows] < 0], others[self.emptied[others] < 0]
        if (is_outlier := self._is_outlier) is not None:
            blocks.append(super().within(rows[is_outlier[rows]], others, eps))
            rows = rows[~is_outlier[rows]]
            blocks.append(super().within(rows, others[is_outlier[others]], eps))
            others = others[~is_outlier[others]]
        blocks += [self._tile(*band, eps) for band in self._by_length(rows, others, eps)]
        return blocks[0] if len(blocks) == 1 else Pairs.concatenate(blocks)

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
        if self._is_outlier is not None:
            self._is_outlier = self._is_outlier[rows]
        for cached in ("encoded", "_share", "_growing", "_lengths", "_initials"):
            vars(self).pop(cached, None)

    def view(self, kind: type[V]) -> V | None:
        if kind is StringView:
            return cast(V, StringView(cast(list[str], self.strings), self.scorer.max_edits))
        return super().view(kind)

    def portable(self, data: Data) -> Any:
        data = data.unwrapped()
        is_text = data.n and isinstance(data.objects[0], str)
        return StringColumn.of(data.objects) if is_text else data.stacked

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

    @functools.cached_property
    def _lengths(self) -> Rows:
        if isinstance(self.strings, StringColumn):
            return self.strings.lengths.astype(np.intp)
        return np.fromiter(map(len, self.strings), np.intp, self.n)

    @functools.cached_property
    def _initials(self) -> Array | None:
        return initials_of(self.strings) if self.scorer.prefix_weight else None

    def _by_length(self, rows: Rows, others: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        """Bands of the rows, each with the others that their lengths do not rule out."""
        if self.scorer.edits and len(rows) >= 2 * _BAND:
            own, theirs = self._lengths[rows], self._lengths[others]
            least, _ = partner_lengths(self.scorer, eps, own.max(), own.max())
            if least > own.min():
                for band in np.array_split(np.argsort(own), len(rows) // _BAND):
                    least, most = partner_lengths(self.scorer, eps, own[band[0]], own[band[-1]])
                    yield rows[band], others[(theirs >= least) & (theirs <= most)]
                return
        yield rows, others

    def _tile(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        self.calls.value += len(rows) * len(others)
        scores = process.cdist(
            self._at(rows),
            self._at(others),
            scorer=self.scorer.function,
            score_cutoff=self.scorer.score_cutoff(eps),
            dtype=self.scorer.score_type(eps),
        ).ravel()
        at = np.flatnonzero(self.scorer.passing(scores, eps))
        lines = at // len(others)
        p, q = rows[lines], others[at - lines * len(others)]
        return Pairs(p, q, self._from_scores(scores[at], p, q)).within(eps)

    def _paired_scores(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        step = int(0.05 / self.cost) + 1  # so that Ctrl-C is heard between long strings
        if len(p) > step:
            parts = (slice(at, at + step) for at in range(0, len(p), step))
            return np.concatenate([self._paired_scores(p[part], q[part], cutoff) for part in parts])
        return process.cpdist(
            self._at(p),
            self._at(q),
            scorer=self.scorer.function,
            score_cutoff=self.scorer.score_cutoff(cutoff),
            dtype=np.float64,
        )

    def _scores_with_outliers(self, p: Rows, q: Rows, cutoff: float, is_outlier: Mask) -> Floats:
        scores = np.empty(len(p))
        alike = is_outlier[p] == is_outlier[q]
        scores[alike] = self._paired_scores(p[alike], q[alike], cutoff)
        long = np.where(is_outlier[p], p, q)
        short = np.where(is_outlier[p], q, p)
        for row in np.unique(long[~alike]).tolist():
            at = np.flatnonzero((long == row) & ~alike)
            scores[at] = scores_against(
                self.scorer, self._compared[row], self._at(short[at]), cutoff
            )
        return scores

    def _from_scores(self, scores: Array, p: Rows, q: Rows) -> Floats:
        if self.scorer.prefix_weight is None or not len(scores):
            return self.scorer.distances(scores)
        return exact_distances(scores, p, q, self._lengths, self._initials)

    def _at(self, rows: Rows) -> list[str]:
        return _pick(self._compared, rows)


def _same_number(emptied: Rows, rows: Rows, others: Rows) -> Pairs:
    """Each emptied row with itself, if it is also among the others."""
    rows, others = rows[emptied[rows] >= 0], others[emptied[others] >= 0]
    _, i, j = np.intersect1d(emptied[rows], emptied[others], return_indices=True)
    return Pairs(rows[i], others[j], np.zeros(len(i)))


def _pick(strings: list[str] | StringColumn, rows: Rows) -> list[str]:
    if isinstance(strings, StringColumn):
        return strings.pick(rows)
    return [strings[row] for row in rows.tolist()]
