"""Clustering over a one-way relation, in which q may be a neighbour of p without the reverse.

This serves `cluster(..., directed=True)`. Two cores are linked if either is in the other's
neighbourhood, and a border object is one that is in a core's neighbourhood. So the neighbourhoods
of the cores give both the links and the borders, and no reverse search is needed.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows, batches
from gdbscan.engine.borders import Border
from gdbscan.engine.cores_first import find_cores
from gdbscan.engine.gdbscan import best_answers, number_clusters
from gdbscan.engine.textbook import Textbook, lists
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

# Listing one row's neighbourhood costs about this many times its share of a pass over all pairs,
# which can skip the pairs that are linked already.
_LIST_COST = 4


def directed_answers(
    neighborhoods: Neighborhoods, core: Cores, border: Border | None, run: Run
) -> Answers:
    """`best_answers` for a one-way relation."""

    def direct(searched: Neighborhoods, test: Cores, run: Run) -> Answers:
        # The border rule works on the original row numbers, which collapsing duplicates changes.
        return Directed(searched, test, border if searched is neighborhoods else None, run)

    return best_answers(neighborhoods, core, border, run, direct)


class Directed(Textbook):
    """The cores, links and borders of a one-way relation.

    The pass that links the cores also keeps their pairs with border objects. If those outgrow the
    memory budget, the cores are searched again. Given the `border` rule, one such search is enough,
    since only the best pair so far of each border object need be kept.

    `Textbook` supplies `rows` (all row numbers), `clusters` (the union-find of the cores) and
    `pairs`.
    """

    def __init__(
        self, neighborhoods: Neighborhoods, core: Cores, border: Border | None, run: Run
    ) -> None:
        neighborhoods.prepare()
        super().__init__(neighborhoods, core, run)
        self._border = border
        self._capacity = max(budget(len(self.rows)), len(self.rows))  # In pairs.
        self._kept = PairBuffer(budget(len(self.rows)))  # From a core `p` to a border object `q`.
        # For each border object, the number of cores that have it as a neighbour.
        self._cores_touched = np.zeros(len(self.rows), np.intp)

    def cores(self) -> Mask:
        return find_cores(self.neighborhoods, self.core, self.run)

    def links(self, is_core: Mask) -> Rows:
        for pairs in self._from_cores(is_core):
            linked = self.clusters.link(pairs.p, pairs.q, is_core)
            to_borders = pairs.where(~linked)
            np.add.at(self._cores_touched, to_borders.q, 1)
            self._kept.add(to_borders)
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if not self._kept.overflowed:
            yield self._from_borders(self._kept.concatenated())
            return
        # A block must have all the cores of its border objects. So the objects are split into
        # batches that fit in memory, and the cores are searched again for each batch.
        borders = np.flatnonzero(self._cores_touched)
        for batch in batches(self._cores_touched[borders], self._capacity):
            is_asked = np.zeros(len(self.rows), bool)
            is_asked[borders[batch]] = True
            yield Pairs.concatenate(self._touching(is_core, is_asked))

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        """As `borders`, but it may leave out the pairs that cannot win under the border rule."""
        border = self._border
        if border is None or not self._kept.overflowed:
            return self.borders(is_core)
        labels = number_clusters(self.clusters.roots(self.rows), is_core)

        def best_so_far(blocks: list[Pairs]) -> list[Pairs]:
            return [border.best(Pairs.concatenate(blocks), labels)]

        # One pair for each object fills half of this buffer at most, so it never overflows.
        best = PairBuffer(2 * self._capacity, compact=best_so_far)
        best.extend(self._touching(is_core, ~is_core))
        return iter([best.concatenated()])

    def _from_cores(self, is_core: Mask) -> Iterator[Pairs]:
        """Each core `p` with each `q` in its neighbourhood, except some that are linked by then."""
        cores = np.flatnonzero(is_core)
        if _LIST_COST * len(cores) < len(self.rows):
            return lists(self.neighborhoods, cores, self.run)
        return (pairs.where(is_core[pairs.p]) for pairs in self.pairs())

    def _touching(self, is_core: Mask, is_asked: Mask) -> Iterator[Pairs]:
        """Search again for the cores `q` of these border objects `p`."""
        for pairs in self._from_cores(is_core):
            yield self._from_borders(pairs.where(is_asked[pairs.q]))

    def _from_borders(self, pairs: Pairs) -> Pairs:
        """These pairs, flipped. They are measured first: the way back may have no distance."""
        if pairs.distance is None and self.neighborhoods.has_distances:
            pairs = pairs._replace(distance=self.neighborhoods.distances(pairs.p, pairs.q))
        return pairs.flipped()
