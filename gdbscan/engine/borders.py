"""The rules by which a border object picks one of the clusters that it touches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods

BorderOption = str | Callable[[Any, list[Any]], Any]


class Border(ABC):
    every_core = False
    """Whether the rule tells duplicates apart, and so must see them all."""

    @abstractmethod
    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        """Narrow the cores `q` of each border object `p` to those of one cluster."""

    def assign(self, touching: Pairs, labels: Rows) -> Pairs:
        """Give each border object `p` the label of its chosen cores, and return those pairs."""
        chosen = self.choose(touching, labels)
        labels[chosen.p] = labels[chosen.q]
        return chosen


def border_rule(option: BorderOption, neighborhoods: Neighborhoods, data: Data) -> Border | None:
    """The rule that `border=` names. There is none for DBSCAN*."""
    checks.border(option)
    if callable(option):
        return _Chosen(option, data)
    return {"nearest": _Nearest(neighborhoods), "first": _First(), "noise": None}[option]


class _First(Border):
    """The cluster with the lowest label, which the textbook's loop would have grown first."""

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        return touching.where(_is_least(touching.p, labels[touching.q]))


class _Nearest(Border):
    """The cluster of the nearest core. A tie goes to the core of lowest rank."""

    def __init__(self, neighborhoods: Neighborhoods) -> None:
        self._neighborhoods = neighborhoods

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        # Most objects touch one cluster only, and need neither distances nor ranks.
        clear, contested = _split(touching, labels)
        if self._neighborhoods.has_distances and contested.size:
            distance = contested.distance
            if distance is None:
                distance = self._neighborhoods.distances(contested.p, contested.q)
            contested = contested.where(_is_least(contested.p, distance))
        near, tied = _split(contested, labels)
        cores, which = np.unique(tied.q, return_inverse=True)
        least = tied.where(_is_least(tied.p, self._neighborhoods.rank(cores)[which]))
        return Pairs.concatenate([clear, near, least])


class _Chosen(Border):
    """The cluster of the core that the user's function returns."""

    every_core = True

    def __init__(self, function: Callable[[Any, list[Any]], Any], data: Data) -> None:
        self._function = function
        self._data = data

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        rows, indptr, cores = touching.by_row()
        chosen = [self._ask(p, cores[indptr[i] : indptr[i + 1]]) for i, p in enumerate(rows)]
        return Pairs(rows, np.array(chosen, np.intp))

    def _ask(self, row: int, cores: Rows) -> int:
        objects = self._data.boxed[cores]
        choice = self._function(self._data.objects[row], objects.tolist())
        for same in (lambda core: core is choice, lambda core: np.array_equal(core, choice)):
            for core, candidate in zip(cores, objects, strict=True):
                if same(candidate):
                    return int(core)
        raise ValueError(
            f"The border function returned {checks.brief(choice)} for {self._data.show(row)}. "
            "It must return one of the cores that it is given."
        )


def _is_least(p: Rows, values: Array) -> Mask:
    """Whether each value is the least of those with the same `p`."""
    least = np.empty(p.max(initial=0) + 1, values.dtype)
    least[p] = values
    np.minimum.at(least, p, values)
    return np.asarray(values == least[p])


def _split(pairs: Pairs, labels: Rows) -> tuple[Pairs, Pairs]:
    """The pairs of the objects that touch one cluster, and of those that touch several."""
    is_contested = np.zeros(len(labels), bool)
    is_contested[pairs.p[~_is_least(pairs.p, labels[pairs.q])]] = True
    return pairs.where(~is_contested[pairs.p]), pairs.where(is_contested[pairs.p])
