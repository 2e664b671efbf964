"""The probability that two records match, learnt without labels by EM (Winkler 1988).

The metric "fellegi_sunter" passes in a `Sample` of pairs. In each column, a pair has a *level* of
agreement from `agreement.py`, such as `EQUAL` or `ONE_EDIT`.

Fellegi and Sunter (1969) have two classes of pairs. Among *matches*, each level has the probability
m, and among random pairs the probability u. That fails where columns depend on each other, since
the members of a household would count as matches. So, as in Winkler's model with three classes,
there are also classes of *related* pairs. Each of those *shares* some columns, in which it agrees
as matches do. In the rest it agrees only as random pairs do, and has its own mix of the levels of
disagreement. A *pattern* is the set of columns in which a pair agrees. A related class is added for
each pattern that is far more frequent than the model expects.

`_limited` caps the m of disagreement, so that EM cannot turn the matches into a class of relatives.
The constants below are heuristic, and a change to any of them changes the distances.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, first_equal_rows
from gdbscan.domains.records.agreement import (
    BARELY_SIMILAR,
    DIFFERENT,
    EQUAL,
    HALF_SIMILAR,
    MISSING,
    NEARLY_EQUAL,
    ONE_DIGIT,
    ONE_EDIT,
    OTHER_NUMBER,
    SIMILAR,
    SWAPPED,
)
from gdbscan.domains.records.cells import Content

_RANDOM, _MATCHES, _RELATED = range(3)  # The classes. All from the third on are related.
_LEVELS = MISSING + 1
_AGREEING = NEARLY_EQUAL + 1  # The levels below this count as agreement in a pattern.

# The priors of m and u, in the order of the levels. The last level, `MISSING`, has no probability.
_PRIORS = {
    EQUAL: (0.6, 0.02),
    SWAPPED: (0.01, 0.005),
    ONE_EDIT: (0.12, 0.005),
    NEARLY_EQUAL: (0.06, 0.005),
    SIMILAR: (0.06, 0.01),
    HALF_SIMILAR: (0.04, 0.03),
    BARELY_SIMILAR: (0.02, 0.1),
    ONE_DIGIT: (0.05, 0.02),
    OTHER_NUMBER: (0.01, 0.03),
    DIFFERENT: (0.03, 0.775),
}
_PRIOR_M, _PRIOR_U = np.array([_PRIORS[level] for level in range(MISSING)]).T
_PRIOR_PAIRS = 10  # Each prior is worth so many pairs.
_FIRST_MATCHES = 10  # EM starts from one match for so many records.
_ITERATIONS = 8  # EM takes so many steps at the start, after each new class, and at the end.

# When to add a related class.
_MOST_CLASSES = 16
_PATTERNS_TRIED = 12  # Only the commonest patterns are candidates.
_LEAST_GAIN = 3.0  # The log-likelihood must rise by this, and by 1 more for each column.
_LEAST_GAIN_PER_PAIR = 0.65  # A pattern gains this if it is three times as frequent as expected.
_SMALLEST_CLASS = 0.03  # Beside the matches, a smaller one is more likely errors that go together.
_LEAST_MATCH = 0.01  # A pair that stands for fewer matches than this counts for no pattern.
_LEAST_LOG_ODDS = -12  # A pair with lower odds of being in a new class is left out of its size.
_GREATEST_LOG_RATIO = 100  # This cap keeps the exponential from overflowing.

# When a related class is really the duplicates: see `Mixture.incidental`.
_MOST_DUPLICATES = 20  # A class with more pairs for each record does not tell records apart.
_COLUMNS_AGAINST_PROSE = 4  # So many shared columns outweigh prose that disagrees.
_COLUMNS_AGAINST_SERIALS = 3  # So many show that a serial number is only the id of a row.
_FEWEST_TYPOS = 3  # Duplicates have so many typing errors at least,
_PAIRS_PER_TYPO = 20  # and one in so many pairs.
# The supposed matches may exceed the number that chance explains
_EXCESS_FACTOR = 1.5  # by this factor,
_EXCESS_PAIRS = 2  # by so many pairs more,
_TYPOS_PER_EXCESS_PAIR = 5  # and by one pair for so many typing errors.

# The most that matches may disagree in a column: see `_limited`.
_MOST_SIMILAR = 0.4  # This share may be only partly similar.
_MOST_ONE_DIGIT = 0.25  # This share may differ in one digit.
# The share that may be wholly wrong is the least of three caps. Two are a base plus a multiple of
# another share, since cells are seldom wrong where few are mistyped, or few are wrong elsewhere.
_MOST_WRONG = 0.2
_WRONG_WITHOUT_TYPOS, _WRONG_PER_TYPO = 0.03, 0.75
_WRONG_IN_ONE_COLUMN, _WRONG_PER_WRONG_ELSEWHERE = 0.05, 1.5


class Sample(NamedTuple):
    """Pairs of records that stand for all pairs."""

    levels: Array
    """By pair and column."""
    rarity: Floats
    """By pair and column: where the cells are equal, minus the log of the chance of that."""
    weights: Floats
    """How many pairs each stands for."""
    unit: float
    """The weight of one random pair."""

    def merged(self) -> "Sample":
        """The same sample with one pair for all that look alike, as most random pairs do."""
        first = first_equal_rows(np.hstack([self.levels, self.rarity]))
        kept = np.flatnonzero(first == np.arange(len(first)))
        weights = np.bincount(first, self.weights)[kept].astype(float)
        return Sample(self.levels[kept], self.rarity[kept], weights, self.unit)


class Mixture:
    """The classes of the pairs of n records, whose columns are of these kinds.

    Its steps take the pairs' levels in one-hot form, as `indicators`. A product with that matrix
    then sums a table of levels over each pair's columns.

    Attributes
    ----------
    sizes : ndarray of float
        The number of pairs in each class.
    is_shared : ndarray of bool
        By class and column: whether the class agrees in that column as matches do.
    m, u : ndarray of float
        By column and level.
    """

    def __init__(self, sample: Sample, n: int, kinds: Array) -> None:
        width = sample.levels.shape[1]
        indicators = _indicators(sample.levels)
        total = max(sample.weights.sum(), 1)
        self._n, self._kinds = n, kinds
        self._is_words = (kinds == Content.PROSE) | (kinds == Content.NAMES)
        self._pairs_by_level: Floats
        """By class, column and level: the pairs, as of the latest step of EM."""
        self.is_shared = np.array([[False] * width, [True] * width])
        self.sizes = np.array([total, max(min(n, total), 1) / _FIRST_MATCHES])
        self.m = np.tile(_PRIOR_M, (width, 1))
        self.u = _random_agreement(_counts(indicators, sample.weights[:, None])[0], sample)
        self._unshared_ratios = np.ones((2, width, MISSING))
        """By class, column and level: the likelihood ratio if it does not share the column."""

        self._iterate(sample, indicators)
        while len(self.sizes) < _MOST_CLASSES and self._add_class(sample, indicators):
            self._iterate(sample, indicators)
        self._iterate(sample, indicators)  # The final classes get a second round to converge.
        self._is_match = self._matching_classes()

    def distances(self, levels: Array, rarity: Floats) -> Floats:
        """The probability that each pair is no match."""
        odds = _scaled_exp(self._log_odds(_indicators(levels), rarity))
        others = sum(odds[~self._is_match])
        return np.asarray(others / (others + sum(odds[self._is_match])))

    def incidental(self) -> Mask:
        """Columns in which duplicates agree only by chance, such as a time of entry.

        The duplicates then form a related class, whose typing errors give it away. A column of
        names is never incidental: it is all that tells the members of a household apart.
        """
        for k in _RELATED + np.argsort(-self.sizes[_RELATED:]):
            may_be_duplicates = self._may_ignore_unshared(k) and self._looks_like_duplicates(k)
            if may_be_duplicates and self._explains_matches(k):
                return np.asarray(~self.is_shared[k])
        return np.zeros(len(self._kinds), bool)

    def _may_ignore_unshared(self, k: int) -> bool:
        """Whether all columns that class k does not share are of a kind that may be incidental."""
        is_shared = self.is_shared[k]
        may_ignore = ~self._is_words
        if is_shared.sum() >= _COLUMNS_AGAINST_PROSE:
            may_ignore |= self._kinds == Content.PROSE
        return bool(may_ignore[~is_shared].all())

    def _looks_like_duplicates(self, k: int) -> bool:
        """Whether class k is small, shares words, and has typos or differs only in ids of rows."""
        is_shared, size = self.is_shared[k], self.sizes[k]
        if size > _MOST_DUPLICATES * self._n or not self._is_words[is_shared].any():
            return False
        is_row_id = self._kinds == Content.STAMPS
        if is_shared.sum() >= _COLUMNS_AGAINST_SERIALS:
            is_row_id |= self._kinds == Content.SERIALS
        has_typos = self._typos(k) >= max(_FEWEST_TYPOS, size / _PAIRS_PER_TYPO)
        return bool(has_typos or is_row_id[~is_shared].all())

    def _explains_matches(self, k: int) -> bool:
        """Whether the supposed matches may be just pairs of class k that agree fully by chance."""
        size, matches = self.sizes[k], self.sizes[_MATCHES]
        by_chance = (size + matches) * self.u[~self.is_shared[k], EQUAL].prod()
        for_typos = min(self._typos(k), size) / _TYPOS_PER_EXCESS_PAIR
        return bool(matches <= _EXCESS_FACTOR * by_chance + for_typos + _EXCESS_PAIRS)

    def _typos(self, k: int) -> float:
        """The typing errors of class k in the columns of words that it shares."""
        by_level = self._pairs_by_level[k, self.is_shared[k] & self._is_words]
        return float(by_level[:, [ONE_EDIT, NEARLY_EQUAL]].sum())

    def _matching_classes(self) -> Mask:
        """The matches, and smaller classes that share two names and a date: people who moved."""
        is_match = (
            ((self.is_shared & (self._kinds == Content.NAMES)).sum(axis=1) >= 2)
            & (self.is_shared & (self._kinds == Content.DATES)).any(axis=1)
            & (self.sizes <= self.sizes[_MATCHES])
        )
        is_match[_MATCHES] = True
        return np.asarray(is_match)

    def _log_odds(self, indicators: Any, rarity: Floats) -> Floats:
        """By class and pair: the log of the class's size times its likelihood ratio."""
        ratios = self._log_ratios(indicators, rarity, self.is_shared, self._unshared_ratios)
        return np.asarray(ratios + np.log(self.sizes)[:, None])

    def _log_ratios(
        self, indicators: Any, rarity: Floats, is_shared: Mask, unshared: Floats
    ) -> Floats:
        """By class and pair: the log of the likelihood ratio against a random pair."""
        shared = self.m / self.u
        shared[:, EQUAL] = self.m[:, EQUAL]  # The rarity of the value takes the place of u.
        table = np.zeros((*is_shared.shape, _LEVELS))
        table[:, :, :MISSING] = np.log(np.where(is_shared[:, :, None], shared, unshared))
        ratios = np.ascontiguousarray((indicators @ table.reshape(len(is_shared), -1).T).T)
        # A matrix product might sum in another order for another number of pairs. This loop never
        # does, so a pair's distance does not depend on the pairs that are measured with it.
        for k, column in np.argwhere(is_shared):
            ratios[k] += rarity[:, column]
        return ratios

    def _iterate(self, sample: Sample, indicators: Any) -> None:
        """Steps of EM: spread each pair over the classes, and estimate all parameters from that."""
        for _ in range(_ITERATIONS):
            members = _scaled_exp(self._log_odds(indicators, sample.rarity))
            members *= sample.weights / members.sum(axis=0)
            counts = self._pairs_by_level = _counts(indicators, members.T)
            self.sizes = members.sum(axis=1) + 0.5  # Half a pair keeps each logarithm finite.
            self.m = _limited(_normalized(counts[_MATCHES] + _PRIOR_PAIRS * _PRIOR_M))
            self.u = _random_agreement((counts * ~self.is_shared[:, :, None]).sum(axis=0), sample)
            self._unshared_ratios[_RELATED:] = self._disagreement(counts[_RELATED:])

    def _disagreement(self, counts: Floats) -> Floats:
        """`_unshared_ratios` for related classes, from their counts by class, column and level.

        Each class disagrees in its own way. Neighbours in one street have similar addresses.
        """
        u = _normalized(self.u[:, _AGREEING:])
        prior = 0.9 * u + 0.1 / u.shape[1]  # A tenth of the prior is spread evenly.
        ratios = np.ones(counts.shape)  # The levels of agreement keep the ratio of a random pair.
        ratios[:, :, _AGREEING:] = _normalized(counts[:, :, _AGREEING:] + _PRIOR_PAIRS * prior) / u
        return ratios

    def _add_class(self, sample: Sample, indicators: Any) -> bool:
        """Add the class that raises the likelihood most, if any does by more than chance would."""
        log_odds = self._log_odds(indicators, sample.rarity)
        odds = _scaled_exp(log_odds)
        # This is the log of each pair's total odds under the classes so far.
        explained = log_odds.max(axis=0) + np.log(odds.sum(axis=0))
        matches = sample.weights * odds[_MATCHES] / odds.sum(axis=0)
        best, best_gain = None, _LEAST_GAIN + self.is_shared.shape[1]
        for pattern, examples in _patterns(sample.levels, matches):
            unshared = self._disagreement(_counts(indicators, examples[:, None]))
            ratios = self._log_ratios(indicators, sample.rarity, pattern[None], unshared)[0]
            size, gain = _best_size(ratios - explained, sample.weights, examples.sum())
            is_large = size > _SMALLEST_CLASS * self.sizes[_MATCHES]
            if is_large and gain > max(best_gain, _LEAST_GAIN_PER_PAIR * size):
                best, best_gain = (pattern, unshared, size), gain
        if best is None:
            return False
        pattern, unshared, size = best
        self.is_shared = np.vstack([self.is_shared, pattern])
        self._unshared_ratios = np.concatenate([self._unshared_ratios, unshared])
        self.sizes = np.append(self.sizes, size)
        return True


def _patterns(levels: Array, matches: Floats) -> Iterator[tuple[Mask, Floats]]:
    """The commonest patterns of agreement among the supposed matches, except full agreement.

    `matches` says how many matches each pair stands for. Each pattern comes with a copy of it that
    is 0 for the pairs of other patterns.
    """
    pairs = np.flatnonzero(matches > _LEAST_MATCH)
    agrees = levels[pairs] < _AGREEING
    first = first_equal_rows(agrees)
    counts = np.bincount(first, matches[pairs] * ~agrees.all(axis=1))
    for pattern in np.argsort(-counts, kind="stable")[:_PATTERNS_TRIED]:
        if counts[pattern]:
            examples = np.zeros(len(levels))
            examples[pairs] = matches[pairs] * (first == pattern)
            yield agrees[pattern], examples


def _best_size(log_ratios: Floats, weights: Floats, size: float) -> tuple[float, float]:
    """The likeliest size of a new class, by EM from this guess, and the gain in log-likelihood.

    `log_ratios` says for each pair how much likelier it is in that class than in the model so far.
    With the ratio r, a pair's odds of being in the class are `size * r`. Each step of EM turns
    those odds into probabilities, and adds them up to the next size. The class multiplies each
    pair's likelihood by `1 + size * r`, and the gain is the log of that, less `size` for the pairs
    that the class adds to the model.
    """
    matters = log_ratios + np.log(size) > _LEAST_LOG_ODDS
    ratios = np.exp(np.minimum(log_ratios[matters], _GREATEST_LOG_RATIO))
    weights = weights[matters]
    for _ in range(_ITERATIONS):
        size = (weights * size * ratios / (1 + size * ratios)).sum()
    return size, (weights * np.log1p(size * ratios)).sum() - size


def _limited(m: Floats) -> Floats:
    """Cap the m-probabilities of disagreement, and move the excess to the levels of agreement.

    It changes `m` in place, and returns it.
    """
    wrong = m[:, [OTHER_NUMBER, DIFFERENT]].sum(axis=1, keepdims=True)
    elsewhere = (wrong.sum() - wrong) / max(len(m) - 1, 1)
    typos = (m[:, ONE_EDIT] + m[:, ONE_DIGIT]).mean()
    by_typos = _WRONG_WITHOUT_TYPOS + _WRONG_PER_TYPO * typos
    by_other_columns = _WRONG_IN_ONE_COLUMN + _WRONG_PER_WRONG_ELSEWHERE * elsewhere
    most_wrong = np.minimum(min(_MOST_WRONG, by_typos), by_other_columns)
    for levels, limit in [
        ([SIMILAR, HALF_SIMILAR, BARELY_SIMILAR], _MOST_SIMILAR),
        ([ONE_DIGIT], _MOST_ONE_DIGIT),
        ([OTHER_NUMBER, DIFFERENT], most_wrong),
    ]:
        m[:, levels] *= np.minimum(1, limit / m[:, levels].sum(axis=1, keepdims=True))
    rest = 1 - m[:, _AGREEING:].sum(axis=1, keepdims=True)
    m[:, :_AGREEING] = rest * _normalized(m[:, :_AGREEING])
    return m


def _random_agreement(counts: Floats, sample: Sample) -> Floats:
    """The u-probabilities, from the counts of unshared columns by column and level."""
    return _normalized(counts + _PRIOR_PAIRS * _PRIOR_U * sample.unit)


def _indicators(levels: Array) -> Any:
    """A sparse matrix with a row for each pair, and a column for each level of each column."""
    from scipy import sparse

    pairs, width = levels.shape
    columns = (levels + np.arange(width, dtype=np.int32) * _LEVELS).ravel()
    starts = np.arange(pairs + 1, dtype=np.int32) * width
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (pairs, width * _LEVELS))


def _counts(indicators: Any, members: Floats) -> Floats:
    """By class, column and level: the pairs, from their weights by pair and class."""
    counts = (indicators.T @ members).T.reshape(members.shape[1], -1, _LEVELS)
    return np.asarray(counts[:, :, :MISSING])


def _normalized(counts: Floats) -> Floats:
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def _scaled_exp(logs: Floats) -> Floats:
    """The exponentials, scaled so that each pair's largest is 1."""
    return np.asarray(np.exp(logs - logs.max(axis=0)))
