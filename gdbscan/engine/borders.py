"""The rules by which a border object picks one of the clusters that it touches.

A border object is no core, but "touches" at least one: it has a core as a neighbour. It is
"contested" if it touches cores of several clusters. `border_rule` turns the option `border=` into a
`Border`, which the engine and `predict` apply.

Throughout, `touching` holds pairs of a border object `p` and a core `q`, and `labels` has the
cluster of each row. A core's "rank" is its place in the order of the objects by value, which breaks
ties in a way that does not depend on the order of the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run

BorderOption = str | Callable[[Any, list[Any]], Any]


class Border(ABC):
    """A rule for border objects. A new rule needs only `choose`."""

    every_core = False
    """Whether the rule must see every core that an object touches, duplicates included."""

    def __init__(self, neighborhoods: Neighborhoods) -> None:
        self._neighborhoods = neighborhoods

    @abstractmethod
    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        """Narrow the cores `q` of each border object `p` to those of one cluster."""

    def assign(self, touching: Pairs, labels: Rows) -> Pairs:
        """Write the label of its chosen cores into `labels` for each `p`. Return those pairs."""
        chosen = self.choose(touching, labels)
        labels[chosen.p] = labels[chosen.q]
        return chosen

    def assign_all(self, blocks: Iterable[Pairs], labels: Rows, run: Run) -> None:
        """`assign` for each block, on threads. Blocks share no `p`, and cores keep their labels."""
        may_share = self._neighborhoods.threads and not (self.every_core or is_small(len(labels)))
        at_once = run.workers if may_share else 1
        blocks = coalesced(blocks)
        while some := list(islice(blocks, at_once)):
            run.map(lambda touching: self.assign(touching, labels), some)

    def best(self, touching: Pairs, labels: Rows) -> Pairs:
        """Keep the one pair of each `p` that could still win if more of its cores turn up later."""
        chosen = self.choose(touching, labels)
        return chosen.where(np.unique(chosen.p, return_index=True)[1])

    def in_order(self, touching: Pairs, labels: Rows, rank: Callable[[Rows], Rows]) -> Pairs:
        """Sort all pairs by preference: those with the chosen cluster first, then by distance.

        Under cannot-link constraints, an object joins the first cluster that is not forbidden to
        it.
        """
        touching = self._nearest_first(touching, rank)
        label_chosen = np.empty_like(labels)
        chosen = self.choose(touching, labels)
        label_chosen[chosen.p] = labels[chosen.q]
        is_second_best = labels[touching.q] != label_chosen[touching.p]
        return touching.where(np.argsort(is_second_best, kind="stable"))

    def _nearest_first(self, touching: Pairs, rank: Callable[[Rows], Rows]) -> Pairs:
        """These pairs by distance, then by the rank of the core, and then by `rank` of `p`."""
        borders, which = np.unique(touching.p, return_inverse=True)
        lengths = lengths_of(touching, self._neighborhoods)
        order = np.lexsort((rank(borders)[which], self._core_ranks(touching), lengths))
        return touching.where(order)

    def _core_ranks(self, touching: Pairs) -> Rows:
        cores, which = np.unique(touching.q, return_inverse=True)
        return self._neighborhoods.rank(cores)[which]


def lengths_of(pairs: Pairs, neighborhoods: Neighborhoods) -> Floats:
    """The distances of these pairs of neighbours. In a relation that has none, they are all 0."""
    if not (neighborhoods.has_distances and pairs.size):
        return np.zeros(pairs.size)
    return neighborhoods.distances(pairs.p, pairs.q) if pairs.distance is None else pairs.distance


def deciding(blocks: list[Pairs], components: Rows, run: Run) -> Iterator[Pairs]:
    """Thin out touching pairs to those that a border rule needs. The blocks may be in any order.

    A contested object keeps all its pairs, and any other keeps one. `components` has a number for
    each row, which the cores of one cluster share.
    """
    some_core = np.full(len(components), -1)
    is_contested = np.zeros(len(components), bool)

    # Threads may write to one item at once. Whichever value stays will do.
    def note_core(pairs: Pairs) -> None:
        some_core[pairs.p] = pairs.q

    def note_contested(pairs: Pairs) -> None:
        is_other_cluster = components[pairs.q] != components[some_core[pairs.p]]
        is_contested[pairs.p[is_other_cluster]] = True

    def uncontested(part: slice) -> Pairs:
        borders = part.start + np.flatnonzero((some_core[part] >= 0) & ~is_contested[part])
        return Pairs(borders, some_core[borders])

    run.map(note_core, blocks)
    run.map(note_contested, blocks)
    yield Pairs.concatenate(run.map(lambda pairs: pairs.where(is_contested[pairs.p]), blocks))
    yield from run.map_slices(uncontested, len(components))


def border_rule(option: BorderOption, neighborhoods: Neighborhoods, data: Data) -> Border | None:
    """The rule that `border=` names. There is none for DBSCAN*."""
    checks.border(option)
    if callable(option):
        return _Chosen(neighborhoods, option, data)
    if option == "noise":
        return None
    return _NearestCore(neighborhoods) if option == "nearest" else _First(neighborhoods)


class _First(Border):
    """The cluster with the lowest label, which the textbook's loop would have grown first."""

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        return touching.where(_is_least(touching.p, labels[touching.q]))


class _NearestCore(Border):
    """The cluster of the nearest core. A tie goes to the core of lowest rank."""

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        # Most objects touch one cluster only, and need neither distances nor ranks.
        clear, contested = _split(touching, labels)
        near, tied = _split(self._nearest(contested), labels)
        return Pairs.concatenate([clear, near, self._lowest(tied)])

    def best(self, touching: Pairs, labels: Rows) -> Pairs:
        return self._lowest(self._nearest(touching))

    def in_order(self, touching: Pairs, labels: Rows, rank: Callable[[Rows], Rows]) -> Pairs:
        return self._nearest_first(touching, rank)

    def _nearest(self, touching: Pairs) -> Pairs:
        return touching.where(_is_least(touching.p, lengths_of(touching, self._neighborhoods)))

    def _lowest(self, touching: Pairs) -> Pairs:
        return touching.where(_is_least(touching.p, self._core_ranks(touching)))


class _Chosen(Border):
    """The cluster of the core that the user's function returns."""

    every_core = True

    def __init__(
        self, neighborhoods: Neighborhoods, function: Callable[[Any, list[Any]], Any], data: Data
    ) -> None:
        super().__init__(neighborhoods)
        self._function = function
        self._data = data

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        rows, indptr, cores = touching.by_row()
        chosen = [self._ask(p, cores[indptr[i] : indptr[i + 1]]) for i, p in enumerate(rows)]
        return Pairs(rows, np.array(chosen, np.intp))

    def _ask(self, row: int, cores: Rows) -> int:
        objects = self._data.boxed[cores]
        choice = self._function(self._data.objects[row], objects.tolist())
        # Identity goes first, since equal objects may be cores of different clusters.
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
