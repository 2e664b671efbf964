"""The metric "names": TF-IDF, which forgives typing errors and heeds numbers.

TF-IDF suits long names, whose words come and go. Edit distance suits short ones, in which one typo
spoils most q-grams. The distance is never less than that of TF-IDF. So TF-IDF is its lower bound,
whose index proposes the pairs, and this file only corrects their distances.
"""

import copy
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows, boxed, first_equal, ranks
from gdbscan.data import Data
from gdbscan.domains.sets.tfidf import TfIdf
from gdbscan.emptied import EmptiedString
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space

_MAX_COMPARED = 1000  # Edits are counted in so many characters, since their cost is quadratic.
_NUMBER = re.compile(r"\d+")
_NO_NUMBERS: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Names(Measure):
    """A distance from 0 to 1 between spellings of names, addresses and titles.

    Let c be the cosine similarity of two strings' q-grams under TF-IDF, with a space at each end
    and around each number. Let e be their normalized OSA similarity, with their words either joined
    or sorted, whichever is higher. The distance is 1 less e³, where e³ is kept between c² and c.
    A missing or blank string is 1 from every other.

    Parameters
    ----------
    numbers : bool, default True
        Whether two strings whose digits differ are 1 apart, unless one only lacks some of the
        other's numbers.
    q : int, default 3
        The length of the q-grams. A typo spoils fewer short ones, but they are slower to search.

    Examples
    --------
    >>> gd.dbscan(["canon x550", "cannon x 550", "canon x650"], 0.5, 2, metric="names").labels
    array([ 0,  0, -1])
    """

    numbers: bool = True
    q: int = 3

    def __post_init__(self) -> None:
        checks.one_of("numbers", self.numbers, (False, True))
        TfIdf(self.q)  # This checks q.

    def bind(self, data: Data) -> Space:
        return _NameSpace(self, data)


class _Forms(NamedTuple):
    """The forms in which names are compared. Each is an array with an object for each row."""

    text: Array
    joined: Array
    """The words without spaces."""
    ordered: Array
    """The same, with the words sorted."""
    digits: Array
    """All digits, as one string."""
    numbers: Array
    """The multiset of the runs of digits."""


class _NameSpace(Space):
    """Names under the distance that `Names` defines."""

    is_ratio = True  # A radius is widened by a rounding error.
    diameter = 1  # This is the largest distance, which very many pairs have.
    tiles = False  # A search should not measure a pair twice for the sake of whole rectangles.
    suits_workers = False  # It measures in compiled code, so an executor would gain nothing.
    lower_bound: Space

    def __init__(self, metric: Names, data: Data) -> None:
        super().__init__(data.n)
        strings = _read(data)
        self._metric = metric
        self.lower_bound = TfIdf(metric.q, pad=True).bind(Data(strings))
        self.cost = 2 * self.lower_bound.cost
        self._forms = _forms_of(strings)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        return self._from_bound(p, q, self.lower_bound.measure(p, q, cutoff), cutoff)

    def refine(self, candidates: Pairs, cutoff: float) -> Pairs:
        """The distances of pairs that an index has found, from their distances under TF-IDF."""
        p, q, bounds = candidates
        if bounds is None:
            return super().refine(candidates, cutoff)
        self.calls.value += len(p)
        return Pairs(p, q, self._from_bound(p, q, bounds, cutoff))

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        return self.refine(self.lower_bound.within(rows, others, eps), eps).within(eps)

    def keep(self, rows: Rows) -> None:
        self.lower_bound = self.lower_bound.take(rows)
        self._forms = _Forms(*(form[rows] for form in self._forms))

    def extended(self, data: Data) -> Self:
        strings = _read(data)
        space = copy.copy(self)
        space.n += data.n
        space.lower_bound = self.lower_bound.extended(Data(strings))
        old_and_new = zip(self._forms, _forms_of(strings), strict=True)
        space._forms = _Forms(*map(np.concatenate, old_and_new))
        return space

    def learnt(self) -> Hashable:
        """What TF-IDF has taken from the names as a whole. Equal values mean equal distances."""
        return self.lower_bound.learnt()

    def rank(self, rows: Rows) -> Rows:
        """The alphabetical order of these rows. It breaks ties."""
        return ranks(sorted(range(len(rows)), key=self._forms.text[rows].tolist().__getitem__))

    def twins(self, rows: Rows) -> Rows:
        """For each row, the position of its first duplicate. A blank name is nobody's."""
        strings = self._forms.text[rows].tolist()
        return first_equal([text or row for text, row in zip(strings, rows.tolist(), strict=True)])

    def _from_bound(self, p: Rows, q: Rows, bounds: Floats, cutoff: float) -> Floats:
        """The distances of pairs that are this far apart under TF-IDF."""
        distance = np.array(bounds, float)
        at = np.flatnonzero((bounds <= cutoff) & (bounds < 1) & (p != q))
        if self._metric.numbers:
            differ = self._numbers_differ(p[at], q[at])
            distance[at[differ]] = 1
            at = at[~differ]
        if len(at):
            joined, ordered = self._forms.joined, self._forms.ordered
            p, q = p[at], q[at]
            e = np.maximum(_similarity(joined[p], joined[q]), _similarity(ordered[p], ordered[q]))
            # In the terms of `Names`, `least` is 1 - c and `most` is 1 - c².
            least = distance[at]
            most = least * (2 - least)
            distance[at] = np.clip(1 - e * e * e, least, most)
        return distance

    def _numbers_differ(self, p: Rows, q: Rows) -> Mask:
        """Whether the digits differ, and neither name's numbers are a subset of the other's."""
        digits, numbers = self._forms.digits, self._forms.numbers
        differ = digits[p] != digits[q]
        a, b = numbers[p[differ]], numbers[q[differ]]
        differ[differ] = ~((a < b) | (b < a))
        return np.asarray(differ)


def _similarity(a: Array, b: Array) -> Any:
    return process.cpdist(a.tolist(), b.tolist(), scorer=OSA.normalized_similarity, dtype=float)


def _read(data: Data) -> list[str]:
    """The strings with single spaces, also around each number. A blank one is near no other."""
    data = data.as_column()
    read: dict[Any, str] = {}
    strings = []
    for row, text in enumerate(data.objects):
        if not isinstance(text, str):
            if not checks.is_missing(text):
                raise TypeError(data.show(row) + " is no string. Convert it with str().")
            text = ""
        if text not in read:
            # "x550  b" becomes "x 550 b".
            spaced = _NUMBER.sub(r" \g<0> ", text) if _NUMBER.search(text) else text
            spaced = " ".join(spaced.split())
            read[text] = (text if spaced == text else spaced) or EmptiedString()
        strings.append(read[text])
    return strings


def _forms_of(strings: list[str]) -> _Forms:
    """The forms of these strings, computed once for each distinct one."""
    firsts, rows = np.unique(first_equal(strings), return_inverse=True)
    distinct = boxed(strings)[firsts].tolist()
    joined = [text.replace(" ", "")[:_MAX_COMPARED] for text in distinct]
    ordered = ["".join(sorted(text.split()))[:_MAX_COMPARED] for text in distinct]
    found = [_NUMBER.findall(text) or () for text in distinct]
    digits = ["".join(numbers) for numbers in found]
    sets = [_multiset(numbers) if numbers else _NO_NUMBERS for numbers in found]
    return _Forms(*(boxed(form)[rows] for form in (distinct, joined, ordered, digits, sets)))


def _multiset(numbers: Any) -> frozenset[Any]:
    """A set in which each repeat of a number is an element of its own.

    ["7", "7", "9"] becomes {"7", ("7", 1), "9"}, so that `<` compares multisets.
    """
    elements = frozenset(numbers)
    if len(elements) == len(numbers):
        return elements
    return elements | {(n, k) for n, count in Counter(numbers).items() for k in range(1, count)}
