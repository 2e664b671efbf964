"""The metric and the space of strings. rapidfuzz gives the reference distance of every pair.

`StringMetric` is what a name such as "levenshtein" stands for. It binds to the user's objects as a
`StringSpace`, which measures pairs of rows and gives the indexes the strings as arrays.

Two kinds of string get a treatment of their own. An *emptied* string is one that a key has cleaned
down to nothing, and it is near no other (see `gdbscan.emptied`). An *outlier* is far longer than
the rest, and is measured by a prefix (see `outliers`).
"""

import functools
import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Hamming, Levenshtein

from gdbscan import errors
from gdbscan.arrays import Array, Floats, Mask, Rows, first_equal, ranks
from gdbscan.data import Data
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.bounds import neighbor_lengths
from gdbscan.domains.strings.duplicates import first_equal_strings
from gdbscan.domains.strings.jaro import exact_distances, initials_of
from gdbscan.domains.strings.outliers import (
    MIN_LENGTH,
    find_outliers,
    mean_length_and_area,
    scores_against,
)
from gdbscan.domains.strings.packed import Encoded, as_words, encode
from gdbscan.domains.strings.reading import (
    holds_strings,
    look_like_packed_bits,
    read_strings,
)
from gdbscan.domains.strings.scorers import TOKEN_SET, Scorer, find_scorer
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.protocols.views import HammingView, StringView
from gdbscan.runtime import policy, rates
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import current_run

V = TypeVar("V")

SECONDS_PER_CALL = 50 * rates.SETUP
"""How long one call of rapidfuzz may take, during which Ctrl-C is not heard."""
MANY_ROWS = Tunable(5000)
"""From so many rows on, finding duplicates and taking subsets repay a kernel."""

# The attributes that `keep` deletes, since they are computed from the rows. List any new one here.
_CACHED = (
    "column",
    "encoded",
    "_compared",
    "_last_share",
    "_growing",
    "_lengths",
    "_initials",
    "_words",
)
_KERNELS = "strings", "duplicates"  # `policy` knows the kernels of `keep` and `twins` by this name.
_HANDLE_A_STRING = 0.2 * rates.PYTHON_CALL  # Seconds for one string without those kernels.
_TOKEN_LISTS = list, tuple, np.ndarray
_ROWS_PER_GROUP = 64  # So many rows of like length repay a call of their own.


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
                errors.argument("metric", "token_set")
                + " splits strings into words itself. Pass "
                + errors.wording("key=' '.join", "--as text")
                + ", or compare the tokens with "
                + errors.argument("metric", "jaccard")
                + "."
            )
        space = StringSpace(self.scorer, data)
        if self.scorer.function is Hamming.distance and look_like_packed_bits(data):
            warnings.warn(
                "'hamming' counts the bytes that differ. If these are hashes, pass "
                + errors.argument("metric", "hamming_bits")
                + " to count their bits.",
                stacklevel=2,
            )
        return space


@functools.cache
def string_metric(scorer: Scorer) -> StringMetric:
    """The one metric of this scorer, so that a recognized function is its registered name."""
    return StringMetric(scorer)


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
    emptied: Rows | None = None
    _is_outlier: Mask | None = None  # None if the data had no outlier.
    _last_share: tuple[float, float] | None = None  # The last radius and answer of `share`.

    def __init__(self, scorer: Scorer, data: Data) -> None:
        super().__init__(data.n)
        strings, column = read_strings(data)
        self._data: Data = data
        self._rows: Rows | None = None  # In a subset, these are its rows of the data.
        self.scorer = scorer
        self.strings = strings
        self.triangle = scorer.triangle
        self.is_ratio = scorer.normalized
        self.column = column
        if column.emptied is not None:
            self.emptied = np.where(column.emptied, np.arange(self.n), -1)
        if column.lengths.max(initial=0) >= MIN_LENGTH():
            self._is_outlier = find_outliers(self._lengths)
        length = max(len(column.codes) - 1, 0) / max(self.n, 1)
        area = length**2  # This is the size of a typical pair's table of edits.
        if self._is_outlier is not None:
            length, area = mean_length_and_area(self._lengths, self._is_outlier)
        # A pair takes rapidfuzz a step for each 3 characters, and for each 80 cells of that table.
        self.cost = scorer.slowness * rates.OPERATION * (1 + length / 3 + area / 80)

    @property
    def is_text(self) -> bool:
        """Whether the objects are known to be text, whose characters new rows cannot change.

        Lists of tokens are not: the character that stands for a token depends on all the others.
        Only the subclass `GrowingStrings`, which takes in new rows, ever says True.
        """
        return False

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
        return _pick(self.strings, rows)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self._is_outlier is None:
            scores = self._paired_scores(p, q, cutoff)
        else:
            scores = self._scores_with_outliers(p, q, cutoff, self._is_outlier)
        distance = self._from_scores(scores, p, q)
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
        if self.scorer.is_edit_distance and hasattr(
            process, "Matcher"
        ):  # It came with rapidfuzz 4.
            blocks.append(self._matched(rows, others, eps))
        else:
            for group, fitting in self._by_length(rows, others, eps):
                blocks.append(self._tile(group, fitting, eps))
        return blocks[0] if len(blocks) == 1 else Pairs.concatenate(blocks)

    def share(self, eps: float) -> float:
        """An estimate of the fraction of all pairs that are within eps."""
        # Each filter asks for the same radius, so the last answer is kept.
        if self._last_share is None or self._last_share[0] != eps:
            self._last_share = eps, super().share(eps)
        return self._last_share[1]

    def within_groups(self, groups: Rows, eps: float) -> Space | None:
        """A space in which only strings of one group are neighbours, if eps is at most one edit.

        Each string gets its group's number as a prefix, which changes no distance within a group.
        Each hexadecimal digit is written twice, in a character that occurs nowhere else, so strings
        of two groups are at least two edits apart.
        """
        if self.scorer.max_edits(eps) > 1 or self.emptied is not None:
            return None
        if not all(map(str.isascii, self.strings)):
            return None
        numbers = np.arange(groups.max() + 1)[:, None]
        places = np.arange(len(f"{groups.max():x}"))
        # Each place has 16 characters of its own, above ASCII.
        digits = 128 + 16 * places + numbers // 16**places % 16
        # Viewing a row of code points as NumPy's text type makes one string of it.
        prefixes = digits.repeat(2, axis=1).astype(np.uint32).view(f"U{2 * len(places)}")
        strings = map(operator.add, _pick(prefixes.ravel().tolist(), groups), self.strings)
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
        for cached in _CACHED:
            vars(self).pop(cached, None)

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
        return ranks(sorted(range(len(rows)), key=self.pick(rows).__getitem__))

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position among them of the first equal string."""
        if self.emptied is None and _repay_kernels(rows) and self.encoded.exact:
            return first_equal_strings(self.encoded, rows, current_run())
        strings = self.pick(rows)
        if self.emptied is None:
            return first_equal(strings)
        return first_equal(zip(strings, self.emptied[rows].tolist(), strict=True))

    @functools.cached_property
    def _growing(self) -> Space:
        from gdbscan.domains.strings.growing import GrowingStrings  # It imports this file.

        data = self._data.unwrapped()
        return GrowingStrings(self, data if self._rows is None else Data(data.boxed[self._rows]))

    @functools.cached_property
    def _lengths(self) -> Rows:
        return self.column.lengths.astype(np.intp)

    @functools.cached_property
    def _compared(self) -> list[str] | StringColumn:
        """The strings as rapidfuzz must get them."""
        return self.scorer.prepared(cast(list[str], self.strings))

    @functools.cached_property
    def _initials(self) -> Array | None:
        """Each string's first characters for Winkler's bonus, or None for any other scorer."""
        return initials_of(self.strings) if self.scorer.prefix_weight else None

    @functools.cached_property
    def _words(self) -> HammingView:
        """The strings packed into machine words, for the index "masks"."""
        return as_words(self.encoded, self.emptied)

    def _by_length(self, rows: Rows, others: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        """Groups of rows of like length, each with the others whose lengths fit."""
        if self.scorer.is_edit_distance and len(rows) >= 2 * _ROWS_PER_GROUP:
            lengths, theirs = self._lengths[rows], self._lengths[others]
            least, _ = neighbor_lengths(self.scorer, eps, lengths.max(), lengths.max())
            if least > lengths.min():
                for group in np.array_split(np.argsort(lengths), len(rows) // _ROWS_PER_GROUP):
                    least, most = neighbor_lengths(
                        self.scorer, eps, lengths[group[0]], lengths[group[-1]]
                    )
                    yield rows[group], others[(theirs >= least) & (theirs <= most)]
                return
        yield rows, others

    def _matched(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """`within`, by rapidfuzz's `Matcher`, which sorts by length and fills no matrix."""
        self.calls.value += len(rows) * len(others)
        matcher = process.Matcher(self._prepared(others), scorer=self.scorer.function)
        found = matcher.within(self._prepared(rows), score_cutoff=self.scorer.score_cutoff(eps))
        p = np.repeat(rows, np.diff(found.indptr))
        return Pairs(p, others[found.indices], self.scorer.distances(found.scores)).within(eps)

    def _tile(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """`within`, by one call of rapidfuzz."""
        self.calls.value += len(rows) * len(others)
        scores = process.cdist(
            self._prepared(rows),
            self._prepared(others),
            scorer=self.scorer.function,
            score_cutoff=self.scorer.score_cutoff(eps),
            dtype=self.scorer.score_type(eps),
        ).ravel()
        at = np.flatnonzero(self.scorer.passing(scores, eps))
        i = at // len(others)
        j = at - i * len(others)  # This is quicker than a remainder.
        p, q = rows[i], others[j]
        return Pairs(p, q, self._from_scores(scores[at], p, q)).within(eps)

    def _paired_scores(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """rapidfuzz's score of each `p[i]` and `q[i]`."""
        step = int(SECONDS_PER_CALL / self.cost) + 1
        if len(p) > step:
            parts = (slice(at, at + step) for at in range(0, len(p), step))
            return np.concatenate([self._paired_scores(p[part], q[part], cutoff) for part in parts])
        return process.cpdist(
            self._prepared(p),
            self._prepared(q),
            scorer=self.scorer.function,
            score_cutoff=self.scorer.score_cutoff(cutoff),
            dtype=np.float64,
        )

    def _scores_with_outliers(self, p: Rows, q: Rows, cutoff: float, is_outlier: Mask) -> Floats:
        """`_paired_scores`, in which each outlier meets all of its short partners at once."""
        scores = np.empty(len(p))
        alike = is_outlier[p] == is_outlier[q]
        scores[alike] = self._paired_scores(p[alike], q[alike], cutoff)
        long = np.where(is_outlier[p], p, q)
        short = np.where(is_outlier[p], q, p)
        for row in np.unique(long[~alike]).tolist():
            at = np.flatnonzero((long == row) & ~alike)
            scores[at] = scores_against(
                self.scorer, self._compared[row], self._prepared(short[at]), cutoff
            )
        return scores

    def _from_scores(self, scores: Array, p: Rows, q: Rows) -> Floats:
        """rapidfuzz's scores as distances. Those of Jaro are recomputed as exact ratios."""
        if not self.scorer.is_jaro or not len(scores):
            return self.scorer.distances(scores)
        return exact_distances(scores, p, q, self._lengths, self._initials)

    def _prepared(self, rows: Rows) -> list[str]:
        return _pick(self._compared, rows)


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


def _pick(strings: list[str] | StringColumn, rows: Rows) -> list[str]:
    if isinstance(strings, StringColumn):
        return strings.pick(rows)
    return [strings[row] for row in rows.tolist()]
