"""Clusters under must-link and cannot-link constraints (Wagstaff et al. 2001; Ruiz et al. 2007).

Must-linked rows are joined first. Then links between cores, and after them border objects, are
taken nearest first, and one that would join a forbidden pair is skipped.

The order of the links matters only in a cluster that would hold a forbidden pair. So the ordinary
clusters are found first, and only those "disputed" ones are grown again, by Kruskal's algorithm.

`constrained` is the entry point. A link is a pair of neighbouring cores. It is "open" while its
rows lie in two sets that may still be joined. A row is "named" if it occurs in a constraint, and
its "rank" is its place in the order of the objects by value, which breaks ties.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Mask, Rows, first_equal_in_all, pack, sample_pairs, unpack
from gdbscan.engine.borders import Border, lengths_of
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.protocols.predicates import Answers, Neighborhoods
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

# A sample of 2 n pairs picks the radius of each round. Each sampled pair stands for n / 4 of all
# n**2 / 2, so the radius of the 8th shortest admits about 2 n links, which is a round's share.
_SAMPLES_PER_ROW = 2
_SAMPLES_PER_ROUND = 8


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


class Relation(NamedTuple):
    """The neighbourhoods, with what it takes to list their pairs nearest first."""

    neighborhoods: Neighborhoods
    rank: Callable[[Rows], Rows]
    """The order by value of some ascending rows, as the numbers from 0."""
    within: Callable[[float], Neighborhoods] | None
    """The same relation, cut at a smaller distance, if an index can search that."""


def constrained(
    answers: Answers, relation: Relation, constraints: Constraints, border: Border | None, run: Run
) -> tuple[Rows, Mask]:
    """Each row's cluster, and whether it is a core.

    `answers.borders` must list each duplicate of a core, since constraints can tell duplicates
    apart.
    """
    n = relation.neighborhoods.n
    rows = np.arange(n)
    with run.step("cores"):
        is_core = answers.cores()

    with run.step("links"):
        clusters = _linked(answers.links(is_core), is_core, relation, constraints, run)
        roots = clusters.sets.roots(rows)
        labels = number_clusters(roots, is_core)
        label_of_root = np.full(n, NOISE)
        label_of_root[roots[is_core]] = labels[is_core]
        labels = label_of_root[roots]

    with run.step("borders"):
        # Rows that no constraint names follow the border rule. The others choose in turn.
        is_named = np.zeros(n, bool)
        is_named[np.concatenate(constraints)] = True
        is_undecided = is_named & (labels == NOISE)
        if border is not None and is_core.any():
            choices = []
            for touching in coalesced(answers.borders(is_core)):
                border.assign(touching.where(~is_named[touching.p]), labels)
                choices.append(touching.where(is_undecided[touching.p]))
            ordered = border.in_order(Pairs.concatenate(choices), labels, relation.rank)
            _place(ordered, roots, clusters, label_of_root)
            labels[is_undecided] = label_of_root[roots[is_undecided]]

    # Must-linked rows that have joined no core are a cluster by themselves.
    is_left = np.zeros(n, bool)
    is_left[constraints.must_link] = True
    is_left &= labels == NOISE
    labels[is_left] = labels.max() + 1 + number_clusters(roots, is_left)[is_left]
    return labels, is_core


class _Clusters:
    """Disjoint sets, of which some may not be joined.

    `forbidden` maps the root of a set to the roots of the sets that it must stay apart from.
    """

    def __init__(self, sets: DisjointSets, cannot_link: Rows) -> None:
        self.sets = sets
        self.forbidden: dict[int, set[int]] = defaultdict(set)
        for a, b in sets.roots(cannot_link).tolist():
            self.forbidden[a].add(b)
            self.forbidden[b].add(a)
        self._cannot_link = cannot_link

    def join(self, p: int, q: int) -> bool:
        """Join the sets of two rows unless that is forbidden, and say whether they are one now."""
        parent = self.sets.parent
        p = int(find(parent, p))
        q = int(find(parent, q))
        if q in self.forbidden.get(p, ()):
            return False
        if p != q:
            union(parent, self.sets.size, p, q)
            root, absorbed = (p, q) if parent[p] == p else (q, p)
            for other in self.forbidden.pop(absorbed, ()):
                self.forbidden[other].remove(absorbed)
                self.forbidden[other].add(root)
                self.forbidden[root].add(other)
        return True

    def join_in_order(self, p: Rows, q: Rows) -> None:
        """`join` for each `p[i]` and `q[i]` in turn.

        A link of a set without constraints is never skipped, and forbids nothing. So a kernel
        takes all of those first, and few links are left.
        """
        is_constrained = np.zeros(len(self.sets.parent), bool)
        is_constrained[list(self.forbidden)] = True
        is_left = _join_unconstrained(p, q, is_constrained, self.sets.parent, self.sets.size)
        # Of the links between the same two sets, only the first can change anything.
        keys = pack(self.sets.roots(p[is_left]), self.sets.roots(q[is_left]))
        _, firsts = np.unique(keys, return_index=True)
        p, q = unpack(keys[np.sort(firsts)])
        for a, b in zip(p.tolist(), q.tolist(), strict=True):
            self.join(a, b)

    def settled(self) -> Rows:
        """A number for each row. Two rows with one number are joined already, or never can be.

        A search skips such pairs. Sets that all forbid each other form a clique, and share the
        number of its first set. Cliques are formed greedily, from the largest set down.
        """
        numbers = np.arange(len(self.sets.parent))
        roots = self.sets.roots(numbers)
        sizes = np.bincount(roots)
        cliques: dict[int, set[int]] = {}  # The roots in each clique, by its first root.
        for root in sorted(self.forbidden, key=lambda root: -sizes[root]):
            others = self.forbidden[root]
            fitting = (other for other in others if other in cliques and cliques[other] <= others)
            first = max(fitting, key=sizes.__getitem__, default=root)
            cliques.setdefault(first, set()).add(root)
            numbers[root] = first
        return numbers[roots]

    def open_test(self) -> Callable[[Rows, Rows], Mask]:
        """A function that tells which pairs of rows lie in two sets that may be joined now."""
        roots = self.sets.roots(np.arange(len(self.sets.parent)))
        a, b = roots[self._cannot_link.T]
        forbidden = np.unique([pack(a, b), pack(b, a)])

        def is_open(p: Rows, q: Rows) -> Mask:
            keys = pack(roots[p], roots[q])
            # The remainder keeps the index in bounds for a key that is past all forbidden ones.
            found = forbidden[forbidden.searchsorted(keys) % len(forbidden)]
            return np.asarray((roots[p] != roots[q]) & (found != keys))

        return is_open


@tiered
def _join_unconstrained(p: Rows, q: Rows, is_constrained: Mask, parent: Rows, size: Rows) -> Mask:
    """Take each link of which one set has no constraint, and return a mask of the links left.

    `is_constrained` marks roots. Such a root stays the root of its set, so the marks stay right.
    """
    is_left = np.zeros(len(p), np.bool_)
    for i in range(len(p)):
        a = find(parent, p[i])
        b = find(parent, q[i])
        if a == b:
            continue
        if is_constrained[a] and is_constrained[b]:
            is_left[i] = True
            continue
        if is_constrained[b] or (not is_constrained[a] and size[a] < size[b]):
            a, b = b, a
        parent[b] = a
        size[a] += size[b]
    return is_left


# Links.


def _linked(
    components: Rows, is_core: Mask, relation: Relation, constraints: Constraints, run: Run
) -> _Clusters:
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
        return _Clusters(unconstrained, constraints.cannot_link)

    is_disputed = np.isin(unconstrained.roots(cores), unconstrained.roots(broken[:, 0]))
    sets = constraints.groups(n)
    sets.link(cores[~is_disputed], leaders[~is_disputed], is_core)
    _Kruskal(relation, cores[is_disputed], sets, constraints, run).link()
    return _Clusters(sets, constraints.cannot_link)


class _Kruskal:
    """Links some cores nearest first, in rounds that each hold a bounded number of pairs.

    Links of one length go by the lower rank of their two rows, and then by the higher. Once a
    round has tried a link, its ends are joined or forbidden for good, so no later round keeps it.
    """

    def __init__(
        self,
        relation: Relation,
        cores: Rows,
        sets: DisjointSets,
        constraints: Constraints,
        run: Run,
    ) -> None:
        self._relation = relation
        self._run = run
        self._by_rank = cores[np.argsort(relation.rank(cores))]
        self._rank = np.full(len(sets.parent), -1)
        self._rank[self._by_rank] = np.arange(len(cores))
        if relation.neighborhoods.symmetric:
            cores = self._without_duplicates(sets, constraints)
        self._cores = cores
        self._clusters = _Clusters(sets, constraints.cannot_link)

    def link(self) -> None:
        """Join the cores in the sets that were given."""
        for neighborhoods in self._widening():
            # Search among the cores alone if the relation allows that, and else among all rows.
            subset = neighborhoods.take(self._cores) if neighborhoods.symmetric else None
            searched = subset or neighborhoods
            rows = self._cores if subset else np.arange(neighborhoods.n)
            searched.prepare()
            is_complete = False
            while not is_complete:
                links, is_complete = self._shortest(self._open_links(searched, rows))
                self._clusters.join_in_order(self._by_rank[links.p], self._by_rank[links.q])

    def _without_duplicates(self, sets: DisjointSets, constraints: Constraints) -> Rows:
        """Join the duplicates that no constraint names, and return one core of each set.

        Kruskal's algorithm would join them anyway, by their links of length 0.
        """
        rows = self._by_rank
        twins = self._relation.neighborhoods.twins(rows)
        if twins is None:
            return np.sort(rows)
        is_named = np.isin(rows, np.concatenate(constraints))
        # A named row's key is its own position, so that none is joined. All other rows share one
        # key, the position of the first of them.
        keys = np.where(is_named, np.arange(len(rows)), is_named.argmin())
        firsts = rows[first_equal_in_all([twins, keys])]
        sets.link(rows, firsts, self._rank >= 0)
        return np.sort(rows[firsts == rows])

    def _widening(self) -> Iterator[Neighborhoods]:
        """The relation cut at growing radii, and then whole.

        In dense data the short links settle most long ones, which then need not be listed.
        """
        whole, _, within = self._relation
        if within is not None:
            p, q = sample_pairs(len(self._cores), _SAMPLES_PER_ROW * len(self._cores))
            links = Pairs(p, q).renumbered(self._cores)
            links = links.where(whole.test(links.p, links.q))
            lengths = whole.distances(links.p, links.q)
            longest = lengths.max(initial=0)
            while True:
                is_open = self._clusters.open_test()
                open_lengths = np.sort(lengths[is_open(links.p, links.q)])
                if len(open_lengths) <= 2 * _SAMPLES_PER_ROUND:
                    break
                radius = float(open_lengths[_SAMPLES_PER_ROUND])
                if radius == longest:
                    break
                yield within(radius)
        yield whole

    def _open_links(self, searched: Neighborhoods, rows: Rows) -> Iterator[Pairs]:
        """The open links, as pairs of ranks. Row i of `searched` is the row `rows[i]`."""
        settled = self._clusters.settled()[rows]
        is_open = self._clusters.open_test()
        is_asked = np.zeros(len(self._rank), bool)
        is_asked[self._cores] = True

        def search(positions: Rows) -> Iterator[Pairs]:
            # `pairs` takes a function from rows to numbers, and may skip pairs with equal numbers.
            for pairs in coalesced(searched.pairs(positions, settled.__getitem__)):
                p = rows[pairs.p]
                q = rows[pairs.q]
                pairs = pairs.where(is_asked[p] & is_asked[q] & is_open(p, q))
                ends = self._rank[rows[[pairs.p, pairs.q]]]
                yield Pairs(ends.min(axis=0), ends.max(axis=0), lengths_of(pairs, searched))

        return self._run.stream(search, np.arange(searched.n), searched.threads)

    def _shortest(self, blocks: Iterator[Pairs]) -> tuple[Pairs, bool]:
        """As many of the first links as the budget holds, in order, and whether that is all."""
        n = len(self._cores)
        count = max(budget(n) // 4, n)  # The buffer holds twice this, and sorting copies it.
        last: Pairs | None = None  # Once links have been dropped: the last that was kept.

        def shortest_half(kept: list[Pairs]) -> list[Pairs]:
            nonlocal last
            links = _in_order(Pairs.concatenate(kept)).where(slice(count))
            last = links.where(slice(-1, None))
            return [links]

        buffer = PairBuffer(2 * count, compact=shortest_half)
        for links in blocks:
            if last is not None:
                lengths = np.asarray(links.distance)
                wins_tie = (lengths == last.longest) & (links.keys() < last.keys())
                links = links.where((lengths < last.longest) | wins_tie)
            buffer.add(links)
        return _in_order(buffer.concatenated()), last is None


def _in_order(links: Pairs) -> Pairs:
    """By length, and then by their ends. Lengths rarely tie, and one sort is quicker than two."""
    links = links.where(np.argsort(np.asarray(links.distance)))
    lengths = np.asarray(links.distance)
    if (lengths[1:] == lengths[:-1]).any():
        return links.where(np.lexsort((links.keys(), lengths)))
    return links


# Borders.


def _place(choices: Pairs, roots: Rows, clusters: _Clusters, label_of_root: Rows) -> None:
    """Give each set of rows without a core the label of its first choice that is allowed.

    `choices` has pairs of a border row `p` and a core `q`, in order of preference.
    """
    for group, cluster in zip(roots[choices.p].tolist(), roots[choices.q].tolist(), strict=True):
        if label_of_root[group] == NOISE and clusters.join(group, cluster):
            label_of_root[group] = label_of_root[cluster]
