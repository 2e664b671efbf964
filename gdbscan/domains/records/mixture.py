"""The probability that two records match, learnt without labels by EM (Winkler 1988).

Fellegi and Sunter (1969) have two classes of pairs: matches, whose cells agree with the
probabilities m, and random pairs, whose cells agree with the probabilities u. That fails where
columns depend on each other, since the members of a household would count as matches. So, as in
Winkler's model with three classes, there are also classes of related pairs. Each *shares* some
columns as matches do, and disagrees in the rest. One is added for each pattern of agreement that
is far more frequent than the model expects.

What makes one class the matches is that no column disagrees in most of its pairs.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask
from gdbscan.domains.records import agreement
from gdbscan.domains.records.agreement import EQUAL, MISSING, NEARLY_EQUAL

_LEVELS = MISSING + 1
_AGREEING = NEARLY_EQUAL + 1  # The levels below this count as agreement in a pattern.

# The priors of m and u by level, and how many pairs each is worth.
_PRIOR_M = np.array([0.6, 0.01, 0.12, 0.06, 0.06, 0.04, 0.02, 0.05, 0.01, 0.03])
_PRIOR_U = np.array([0.02, 0.005, 0.005, 0.005, 0.01, 0.03, 0.1, 0.02, 0.03, 0.775])
_PRIOR_PAIRS = 10

# The largest share of the matches that each group of levels may have in one column.
_LIMITS = [
    ([agreement.SIMILAR, agreement.HALF_SIMILAR, agreement.BARELY_SIMILAR], 0.4),
    ([agreement.ONE_DIGIT], 0.25),
    ([agreement.OTHER_NUMBER, agreement.DIFFERENT], 0.2),
]

_MOST_CLASSES = 16
_PATTERNS_TRIED = 24
_LEAST_GAIN_PER_PAIR = 0.65  # A pattern gains this if it is three times as frequent as expected.
_ITERATIONS = 8  # After each new class.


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
    """The classes of pairs. Class 0 holds the random pairs, and class 1 the matches.

    Attributes
    ----------
    sizes : ndarray of float
        The number of pairs in each class.
    shares : ndarray of bool
        By class and column.
    m, u : ndarray of float
        By column and level.
    """

    def __init__(self, sample: Sample, n: int) -> None:
        width = sample.levels.shape[1]
        self._total = max(sample.weights.sum(), 1)
        self._unit = sample.unit
        self.shares = np.array([[False] * width, [True] * width])
        self.sizes = np.array([self._total, min(n, self._total) / 10])
        indicators = _indicators(sample.levels)
        self.m = np.tile(_PRIOR_M, (width, 1))
        counts = (indicators.T @ sample.weights).reshape(width, _LEVELS)[:, :MISSING]
        self.u = _normalized(counts + _PRIOR_PAIRS * _PRIOR_U * self._unit)
        self._disagreement = np.ones((2, width, MISSING))
        """By class, column and level: the odds against u, in a column that it does not share."""

        self._iterate(sample, indicators, 2 * _ITERATIONS)
        while len(self.sizes) < _MOST_CLASSES and self._add_class(sample, indicators):
            self._iterate(sample, indicators, _ITERATIONS)
        self._iterate(sample, indicators, 2 * _ITERATIONS)

    def distances(self, levels: Array, rarity: Floats) -> Floats:
        """The probability that each pair is no match."""
        odds = _scaled_exp(self._log_odds(_indicators(levels), rarity, self.shares))
        others = odds[:, 0] + odds[:, 2:].sum(axis=1)
        return np.asarray(others / (others + odds[:, 1]))

    def _log_odds(self, indicators: Array, rarity: Floats, shares: Mask) -> Floats:
        """By pair and class: the log of the class's size times its likelihood ratio."""
        ratios = np.where(shares[:, :, None], self._shared_ratios(), self._disagreement)
        table = np.zeros((*shares.shape, _LEVELS))
        table[:, :, :MISSING] = np.log(ratios)
        scores = indicators @ table.reshape(len(shares), -1).T
        # Unlike a matrix product, this sums in one order for any number of pairs.
        return np.asarray(scores + np.einsum("pc,kc->pk", rarity, shares * 1.0) + np.log(self.sizes))

    def _shared_ratios(self) -> Floats:
        ratios = self.m / self.u
        ratios[:, EQUAL] = self.m[:, EQUAL]  # The rarity of the value takes the place of u.
        return ratios

    def _iterate(self, sample: Sample, indicators: Array, iterations: int) -> None:
        for _ in range(iterations):
            members = _scaled_exp(self._log_odds(indicators, sample.rarity, self.shares))
            members *= (sample.weights / members.sum(axis=1))[:, None]
            counts = (indicators.T @ members).T.reshape(*self.shares.shape, _LEVELS)[:, :, :MISSING]
            self.sizes = members.sum(axis=0) + 0.5
            self.m = _limited(_normalized(counts[1] + _PRIOR_PAIRS * _PRIOR_M))
            unshared = (counts * ~self.shares[:, :, None]).sum(axis=0)
            self.u = _normalized(unshared + _PRIOR_PAIRS * _PRIOR_U * self._unit)
            # Related pairs disagree in their own way, as the addresses of one street do.
            u = _normalized(self.u[:, _AGREEING:])
            own = _normalized(counts[2:, :, _AGREEING:] + _PRIOR_PAIRS * _mean(u))
            self._disagreement[2:, :, _AGREEING:] = own / u

    def _add_class(self, sample: Sample, indicators: Array) -> bool:
        """Add the class that raises the likelihood most, if any does by more than chance would."""
        levels, rarity, weights, _ = sample
        width = levels.shape[1]
        log_odds = self._log_odds(indicators, rarity, self.shares)
        members = _normalized(_scaled_exp(log_odds))
        explained = log_odds.max(axis=1) - np.log(members.max(axis=1))
        best, best_gain = None, 3.0 + width
        for shares, examples in self._patterns(levels, weights * members[:, 1]):
            disagreement = np.ones((width, MISSING))
            counts = (indicators.T @ examples).reshape(width, _LEVELS)[:, _AGREEING:MISSING]
            u = _normalized(self.u[:, _AGREEING:])
            disagreement[:, _AGREEING:] = _normalized(counts + _PRIOR_PAIRS * _mean(u)) / u
            table = np.zeros((width, _LEVELS))
            table[:, :MISSING] = np.log(np.where(shares[:, None], self._shared_ratios(), disagreement))
            log_ratio = indicators @ table.ravel() + rarity @ shares - explained
            size, gain = _best_size(np.exp(np.minimum(log_ratio, 100)), weights, examples.sum())
            if gain > max(best_gain, _LEAST_GAIN_PER_PAIR * size):
                best, best_gain = (shares, disagreement, size), gain
        if best is not None:
            self.shares = np.vstack([self.shares, best[0]])
            self._disagreement = np.concatenate([self._disagreement, [best[1]]])
            self.sizes = np.append(self.sizes, best[2])
        return best is not None

    def _patterns(self, levels, matches):
        """The patterns of agreement that most of the supposed matches have, and those pairs."""
        rows = np.flatnonzero(matches > 0.01)
        agrees = (levels[rows] < _AGREEING) | (levels[rows] == MISSING) & (self.u[:, EQUAL] < 0)
        packed = np.packbits(agrees, axis=1)
        _, first, which = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
        counts = np.bincount(which, matches[rows])
        for pattern in np.argsort(-counts, kind="stable")[:_PATTERNS_TRIED]:
            if not agrees[first[pattern]].all():
                examples = np.zeros(len(levels))
                examples[rows] = matches[rows] * (which == pattern)
                yield agrees[first[pattern]], examples


def _mean(u):
    return (u + 1 / u.shape[1] / 10) / 1.1


def _best_size(ratios: Floats, weights: Floats, size: float) -> tuple[float, float]:
    """The likeliest size of a new class, and the gain in log-likelihood."""
    counts = ratios * size > 1e-6
    ratios, weights = ratios[counts], weights[counts]
    for _ in range(_ITERATIONS):
        size = weights @ (size * ratios / (1 + size * ratios))
    return size, weights @ np.log1p(size * ratios) - size


def _indicators(levels: Array) -> Array:
    """A sparse matrix with a row for each pair, and a column for each level of each column."""
    from scipy import sparse

    pairs, width = levels.shape
    columns = (levels + np.arange(width, dtype=np.int32) * _LEVELS).ravel()
    starts = np.arange(pairs + 1, dtype=np.int32) * width
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (pairs, width * _LEVELS))


def _limited(m: Floats) -> Floats:
    """These probabilities, with what exceeds a limit moved to the levels of agreement."""
    for levels, limit in _LIMITS:
        m[:, levels] *= np.minimum(1, limit / m[:, levels].sum(axis=1, keepdims=True))
    rest = 1 - m[:, _AGREEING:].sum(axis=1, keepdims=True)
    m[:, :_AGREEING] = rest * _normalized(m[:, :_AGREEING])
    return m


def _normalized(counts: Floats) -> Floats:
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def _scaled_exp(logs: Floats) -> Floats:
    """The exponentials, scaled so that the largest in each row is 1."""
    return np.asarray(np.exp(logs - logs.max(axis=1, keepdims=True)))
