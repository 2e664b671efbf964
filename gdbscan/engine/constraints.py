"""Clusters under must-link and cannot-link constraints (Wagstaff et al. 2001; Ruiz et al. 2007).

Must-linked rows are joined first. Then links between cores, and after them border objects, are
taken nearest first, and one that would join a forbidden pair is skipped.

The order of the links matters only in a cluster that would hold a forbidden pair. So the ordinary
clusters are found first, and `kruskal.py` grows only those "disputed" ones again.

`constrained` is the entry point. A link is a pair of neighbouring cores. A row is "named" if it
occurs in a constraint.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Mask, Rows
from gdbscan.engine.borders import Border
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.engine.kruskal import ConstrainedSets, Kruskal, Relation
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers
from gdbscan.runtime.run import Run


class Constraints(NamedTuple):
    """Pairs of rows, each as an array of the shape (m, 2)."""

    must_link: Rows
    cannot_link: Rows

    def groups(self, n: int) -> DisjointSets:
        """The sets of rows that `must_link` joins."""
        sets = DisjointSets(n)
        p, q = np.ascontiguousarray(self.must_link.T)
        sets.link(p, q, np.ones(n, bool))
        return sets

    def named(self, n: int) -> Mask:
        """Which rows occur in a constraint."""
        is_named = np.zeros(n, bool)
        is_named[self.must_link] = True
        is_named[self.cannot_link] = True
        return is_named

    def broken_by(self, sets: DisjointSets) -> Rows:
        """The pairs of `cannot_link` that lie in one of these sets."""
        roots = sets.roots(self.cannot_link)
        return self.cannot_link[roots[:, 0] == roots[:, 1]]

    def check(self, n: int, show: Callable[[int], str]) -> None:
        """Raise if a chain of must-links joins a forbidden pair."""
        broken = self.broken_by(self.groups(n))
        if not len(broken):
            return
        a, b = broken[0].tolist()
        parted = errors.argument("cannot_link") + " parts " + show(a) + " from "
        if a == b:
            raise ValueError(parted + "itself. Drop that pair.")
        steps = [errors.row_number(row) for row in self._chain(a, b)]
        chain: str = steps[0]
        for step in steps[1:]:
            chain = chain + " - " + step
        raise ValueError(
            "The constraints contradict each other: "
            + parted
            + show(b)
            + ", but "
            + errors.argument("must_link")
            + " joins them through the rows "
            + chain
            + ". Drop one of these pairs."
        )

    def _chain(self, a: int, b: int) -> list[int]:
        """The rows on a shortest path of must-links from a to b."""
        partners = defaultdict(list)
        for p, q in self.must_link.tolist():
            partners[p].append(q)
            partners[q].append(p)
        towards_b = {b: b}
        waiting = deque([b])
        while a not in towards_b:
            row = waiting.popleft()
            for partner in partners[row]:
                if partner not in towards_b:
                    towards_b[partner] = row
                    waiting.append(partner)
        chain = [a]
        while chain[-1] != b:
            chain.append(towards_b[chain[-1]])
        return chain


def constrained(
    answers: Answers, relation: Relation, constraints: Constraints, border: Border | None, run: Run
) -> tuple[Rows, Mask]:
    """Each row's cluster, and whether it is a core.

    `answers.borders` must list each duplicate of a core, since constraints can tell duplicates
    apart.
    """
    n = relation.neighborhoods.n
    with run.step("cores"):
        is_core = answers.cores()

    with run.step("links"):
        clusters = _linked(answers.links(is_core), is_core, relation, constraints, run)
        roots = clusters.sets.roots(np.arange(n))
        labels = number_clusters(roots, is_core)
        # The label passes through the root to the rows that are must-linked to a core.
        labels[roots[is_core]] = labels[is_core]
        labels = labels[roots]

    with run.step("borders"):
        if border is not None and is_core.any():
            is_named = constraints.named(n)
            choices = _assign_unnamed(answers.borders(is_core), border, is_named, labels)
            _assign_named(border.in_order(choices, labels, relation.rank), roots, clusters, labels)

    _label_groups_without_cores(constraints.must_link, roots, labels)
    return labels, is_core


def _linked(
    components: Rows, is_core: Mask, relation: Relation, constraints: Constraints, run: Run
) -> ConstrainedSets:
    """The sets after all links, from the `components` that the cores form without constraints."""
    n = len(is_core)
    cores = np.flatnonzero(is_core)
    # One core of each component is its leader. Linking each core to it rebuilds the component.
    some_core = np.empty(n, np.intp)
    some_core[components[cores]] = cores
    leaders = some_core[components[cores]]

    unconstrained = constraints.groups(n)
    unconstrained.link(cores, leaders, is_core)
    broken = constraints.broken_by(unconstrained)
    if not len(broken):
        return ConstrainedSets(unconstrained, constraints.cannot_link)

    is_disputed = np.isin(unconstrained.roots(cores), unconstrained.roots(broken[:, 0]))
    sets = constraints.groups(n)
    sets.link(cores[~is_disputed], leaders[~is_disputed], is_core)
    is_named = constraints.named(n)
    Kruskal(relation, cores[is_disputed], sets, constraints.cannot_link, is_named, run).link()
    return ConstrainedSets(sets, constraints.cannot_link)


def _assign_unnamed(blocks: Iterable[Pairs], border: Border, is_named: Mask, labels: Rows) -> Pairs:
    """Label the unnamed border rows by the border rule. Return the pairs of those still unlabelled.

    The pairs have a border row `p` and a core `q`.
    """
    is_undecided = is_named & (labels == NOISE)
    left = []
    for touching in coalesced(blocks):
        border.assign(touching.where(~is_named[touching.p]), labels)
        left.append(touching.where(is_undecided[touching.p]))
    return Pairs.concatenate(left)


def _assign_named(choices: Pairs, roots: Rows, clusters: ConstrainedSets, labels: Rows) -> None:
    """Label each must-linked group, or lone named row, by the first of its choices that is allowed.

    `choices` has pairs of a border row `p` and a core `q`, in order of preference.
    """
    for group, cluster in zip(roots[choices.p].tolist(), roots[choices.q].tolist(), strict=True):
        if labels[group] == NOISE and clusters.join(group, cluster):
            labels[group] = labels[cluster]
    unlabelled = np.flatnonzero(labels == NOISE)
    labels[unlabelled] = labels[roots[unlabelled]]


def _label_groups_without_cores(must_link: Rows, roots: Rows, labels: Rows) -> None:
    """Make a new cluster of each must-linked group that has joined none."""
    is_left = np.zeros(len(labels), bool)
    is_left[must_link] = True
    is_left &= labels == NOISE
    labels[is_left] = labels.max() + 1 + number_clusters(roots, is_left)[is_left]
