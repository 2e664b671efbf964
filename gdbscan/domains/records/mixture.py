"""The probability that two records match, learnt without labels by EM (Winkler 1988).

Fellegi and Sunter (1969) have two classes of pairs: matches, whose cells agree with the
probabilities m, and random pairs, whose cells agree with the probabilities u. That fails where
columns depend on each other, since the members of a household would count as matches. So, as in
Winkler's model with three classes, there are also classes of related pairs. Each *shares* some
columns as matches do, and disagrees in the rest. One is added for each pattern of agreement that
is far more frequent than the model expects.

What makes one class the matches is that no column disagrees in most of its pairs.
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
    Content,
)

_RANDOM, _MATCHES, _RELATED = range(3)  # The classes. All from the third on are related.
_LEVELS = MISSING + 1
_AGREEING = NEARLY_EQUAL + 1  # The levels below this count as agreement in a pattern.

# The priors of m and u by level, and how many pairs each is worth.
_PRIOR_M = np.array([0.6, 0.01, 0.12, 0.06, 0.06, 0.04, 0.02, 0.05, 0.01, 0.03])
_PRIOR_U = np.array([0.02, 0.005, 0.005, 0.005, 0.01, 0.03, 0.1, 0.02, 0.03, 0.775])
_PRIOR_PAIRS = 10

_MOST_CLASSES = 16
_PATTERNS_TRIED = 12
_LEAST_GAIN_PER_PAIR = 0.65  # A pattern gains this if it is three times as frequent as expected.
_SMALLEST_CLASS = 0.03  # Beside the matches, a smaller one is more likely errors that go together.
_ITERATIONS = 8  # After each new class.
_MOST_DUPLICATES = 20  # A class with more pairs for each record does not tell records apart.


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


class Mixture:
    """The classes of the pairs of n records, whose columns are of these kinds.

    Attributes
    ----------
    sizes : ndarray of float
        The number of pairs in each class.
    shares : ndarray of bool
        By class and column.
    m, u : ndarray of float
        By column and level.
    """

    def __init__(self, sample: Sample, n: int, kinds: Array) -> None:
        width = sample.levels.shape[1]
        indicators = _indicators(sample.levels)
        total = max(sample.weights.sum(), 1)
        self._n, self._kinds = n, kinds
        self.shares = np.array([[False] * width, [True] * width])
        self.sizes = np.array([total, max(min(n, total), 1) / 10])
        self.m = np.tile(_PRIOR_M, (width, 1))
        self.u = _random_agreement(_counts(indicators, sample.weights[:, None])[0], sample)
        self._unshared = np.ones((2, width, MISSING))
        """By class, column and level: the likelihood ratio if it does not share the column."""

        self._iterate(sample, indicators, _ITERATIONS)
        while len(self.sizes) < _MOST_CLASSES and self._add_class(sample, indicators):
            self._iterate(sample, indicators, _ITERATIONS)
        self._iterate(sample, indicators, _ITERATIONS)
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
        kinds = self._kinds
        is_words = (kinds == Content.NAMES) | (kinds == Content.PROSE)
        for k in _RELATED + np.argsort(-self.sizes[_RELATED:]):
            shares, size = self.shares[k], self.sizes[k]
            # The more columns agree, the less one that does not can say.
            may_be = ~is_words | (kinds == Content.PROSE) & (shares.sum() >= 4)
            is_id = (kinds == Content.STAMPS) | (kinds == Content.SERIALS) & (shares.sum() >= 3)
            typos = self._counts[k, shares & is_words][:, [ONE_EDIT, NEARLY_EQUAL]].sum()
            by_chance = (size + self.sizes[_MATCHES]) * self.u[~shares, EQUAL].prod()
            if (
                may_be[~shares].all()
                and is_words[shares].any()
                and (typos >= max(3, size / 20) or is_id[~shares].all())
                and size <= _MOST_DUPLICATES * self._n
                and self.sizes[_MATCHES] <= 1.5 * by_chance + min(typos, size) / 5 + 2
            ):
                return np.asarray(~shares)
        return np.zeros(len(kinds), bool)

    def _matching_classes(self) -> Mask:
        """The matches, and smaller classes that share two names and a date: people who moved."""
        is_match = (
            ((self.shares & (self._kinds == Content.NAMES)).sum(axis=1) >= 2)
            & (self.shares & (self._kinds == Content.DATES)).any(axis=1)
            & (self.sizes <= self.sizes[_MATCHES])
        )
        is_match[_MATCHES] = True
        return np.asarray(is_match)

    def _log_odds(self, indicators: Any, rarity: Floats) -> Floats:
        """By class and pair: the log of the class's size times its likelihood ratio."""
        ratios = self._log_ratios(indicators, rarity, self.shares, self._unshared)
        return np.asarray(ratios + np.log(self.sizes)[:, None])

    def _log_ratios(
        self, indicators: Any, rarity: Floats, shares: Mask, unshared: Floats
    ) -> Floats:
        """By class and pair: the log of the likelihood ratio against a random pair."""
        shared = self.m / self.u
        shared[:, EQUAL] = self.m[:, EQUAL]  # The rarity of the value takes the place of u.
        table = np.zeros((*shares.shape, _LEVELS))
        table[:, :, :MISSING] = np.log(np.where(shares[:, :, None], shared, unshared))
        ratios = np.ascontiguousarray((indicators @ table.reshape(len(shares), -1).T).T)
        # Unlike a matrix product, this sums in one order for any number of pairs.
        for k, column in np.argwhere(shares):
            ratios[k] += rarity[:, column]
        return ratios

    def _iterate(self, sample: Sample, indicators: Any, iterations: int) -> None:
        for _ in range(iterations):
            members = _scaled_exp(self._log_odds(indicators, sample.rarity))
            members *= sample.weights / members.sum(axis=0)
            counts = self._counts = _counts(indicators, members.T)
            self.sizes = members.sum(axis=1) + 0.5
            self.m = _limited(_normalized(counts[_MATCHES] + _PRIOR_PAIRS * _PRIOR_M))
            self.u = _random_agreement((counts * ~self.shares[:, :, None]).sum(axis=0), sample)
            self._unshared[_RELATED:] = self._disagreement(counts[_RELATED:])

    def _disagreement(self, counts: Floats) -> Floats:
        """`_unshared` for related classes, which disagree in their own ways, as one street does."""
        u = _normalized(self.u[:, _AGREEING:])
        prior = 0.9 * u + 0.1 / u.shape[1]
        ratios = np.ones(counts.shape)
        ratios[:, :, _AGREEING:] = _normalized(counts[:, :, _AGREEING:] + _PRIOR_PAIRS * prior) / u
        return ratios

    def _add_class(self, sample: Sample, indicators: Any) -> bool:
        """Add the class that raises the likelihood most, if any does by more than chance would."""
        log_odds = self._log_odds(indicators, sample.rarity)
        odds = _scaled_exp(log_odds)
        explained = log_odds.max(axis=0) + np.log(odds.sum(axis=0))
        matches = sample.weights * odds[_MATCHES] / odds.sum(axis=0)
        best, best_gain = None, 3.0 + self.shares.shape[1]
        for shares, examples in _patterns(sample.levels, matches):
            unshared = self._disagreement(_counts(indicators, examples[:, None]))
            ratios = self._log_ratios(indicators, sample.rarity, shares[None], unshared)[0]
            size, gain = _best_size(ratios - explained, sample.weights, examples.sum())
            is_large = size > _SMALLEST_CLASS * self.sizes[_MATCHES]
            if is_large and gain > max(best_gain, _LEAST_GAIN_PER_PAIR * size):
                best, best_gain = (shares, unshared, size), gain
        if best is not None:
            self.shares = np.vstack([self.shares, best[0]])
            self._unshared = np.concatenate([self._unshared, best[1]])
            self.sizes = np.append(self.sizes, best[2])
        return best is not None


def _patterns(levels: Array, matches: Floats) -> Iterator[tuple[Mask, Floats]]:
    """The commonest patterns of agreement among the supposed matches, each with its pairs."""
    pairs = np.flatnonzero(matches > 0.01)
    agrees = levels[pairs] < _AGREEING
    first = first_equal_rows(agrees)
    counts = np.bincount(first, matches[pairs] * ~agrees.all(axis=1))
    for pattern in np.argsort(-counts, kind="stable")[:_PATTERNS_TRIED]:
        if counts[pattern]:
            examples = np.zeros(len(levels))
            examples[pairs] = matches[pairs] * (first == pattern)
            yield agrees[pattern], examples


def _best_size(log_ratios: Floats, weights: Floats, size: float) -> tuple[float, float]:
    """The likeliest size of a new class, and the gain in log-likelihood."""
    matters = log_ratios + np.log(size) > -12
    ratios, weights = np.exp(np.minimum(log_ratios[matters], 100)), weights[matters]
    for _ in range(_ITERATIONS):
        size = (weights * size * ratios / (1 + size * ratios)).sum()
    return size, (weights * np.log1p(size * ratios)).sum() - size


def _limited(m: Floats) -> Floats:
    """These m-probabilities, with what exceeds the limits moved to the levels of agreement."""
    # Cells are seldom wholly wrong where few are mistyped, or few are wrong in the other columns.
    wrong = m[:, [OTHER_NUMBER, DIFFERENT]].sum(axis=1, keepdims=True)
    elsewhere = (wrong.sum() - wrong) / max(len(m) - 1, 1)
    typos = (m[:, ONE_EDIT] + m[:, ONE_DIGIT]).mean()
    for levels, limit in [
        ([SIMILAR, HALF_SIMILAR, BARELY_SIMILAR], 0.4),
        ([ONE_DIGIT], 0.25),
        (
            [OTHER_NUMBER, DIFFERENT],
            np.minimum(min(0.03 + 0.75 * typos, 0.2), 0.05 + 1.5 * elsewhere),
        ),
    ]:
        m[:, levels] *= np.minimum(1, limit / m[:, levels].sum(axis=1, keepdims=True))
    rest = 1 - m[:, _AGREEING:].sum(axis=1, keepdims=True)
    m[:, :_AGREEING] = rest * _normalized(m[:, :_AGREEING])
    return m


def _random_agreement(counts: Floats, sample: Sample) -> Floats:
    """The u-probabilities."""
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
