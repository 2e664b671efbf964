"""The loop of GDBSCAN (Sander et al. 1998) as the paper writes it, with seeds in a given order.

This serves `cluster(..., priority=...)`. An object is "free" until a cluster takes it. The cores
are visited by falling priority. Each one that is still free is a "seed": it starts a cluster, and
takes every free object that it reaches through free cores. Over a one-way relation, where q may be
a neighbour of p without the reverse, this order decides the clusters.

Invariant: whatever a taken core reaches is taken too. So no later search need pass through one, and
cores that reach each other are always taken together.

There are three routes. A symmetric relation uses the ordinary engine. A one-way relation is listed
once, and if its pairs outgrow the memory budget, cores that reach each other are contracted into
one set. If the pairs between sets still do not fit, the seeds search outwards a batch at a time.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Array, Groups, Mask, Rows, sample
from gdbscan.engine.cores_first import find_cores
from gdbscan.engine.gdbscan import NOISE, best_answers, number_clusters
from gdbscan.engine.textbook import Textbook, lists
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

_FREE = -1


def by_priority(
    neighborhoods: Neighborhoods,
    core: Cores,
    priority: Array,
    rank: Callable[[Rows], Rows],
    keeps_borders: bool,
    run: Run,
) -> tuple[Rows, Mask]:
    """Each row's cluster, and whether it is a core. `rank` orders rows of equal priority."""
    if neighborhoods.n == 0:
        return np.empty(0, np.intp), np.empty(0, bool)
    grow = _seeds_if_symmetric if neighborhoods.symmetric else _seeds_if_one_way
    seed_of, is_core = grow(neighborhoods, core, priority, rank, run)
    labels = number_clusters(seed_of, is_core)
    if keeps_borders:
        labels = np.where(seed_of == _FREE, NOISE, labels[seed_of])
    return labels, is_core


def _seeds_if_one_way(
    neighborhoods: Neighborhoods,
    core: Cores,
    priority: Array,
    rank: Callable[[Rows], Rows],
    run: Run,
) -> tuple[Rows, Mask]:
    """The core that starts each row's cluster, and whether the row is a core."""
    with run.step("index"):
        neighborhoods.prepare()
    with run.step("cores"):
        is_core = find_cores(neighborhoods, core, run)
    with run.step("links"):
        growth = _Growth(neighborhoods, core, is_core, run)
        if not growth.from_all_pairs(priority, rank):
            growth.in_batches(in_seed_order(np.flatnonzero(is_core), priority, rank))
    return growth.seed_of, is_core


def _seeds_if_symmetric(
    neighborhoods: Neighborhoods,
    core: Cores,
    priority: Array,
    rank: Callable[[Rows], Rows],
    run: Run,
) -> tuple[Rows, Mask]:
    """The core that starts each row's cluster, and whether the row is a core.

    The ordinary engine finds the clusters, and the order of the seeds decides only the borders.
    """
    n = neighborhoods.n
    with run.step("index"):
        answers = best_answers(neighborhoods, core, None, run)
    with run.step("cores"):
        is_core = answers.cores()
    with run.step("links"):
        components = answers.links(is_core)
        seeds = in_seed_order(np.flatnonzero(is_core), priority, rank)
        # A row's step is the position in `seeds` of its cluster's seed, or len(seeds) for noise.
        first_step = np.full(n, len(seeds))
        np.minimum.at(first_step, components[seeds], np.arange(len(seeds)))
        step = np.where(is_core, first_step[components], len(seeds))
    with run.step("borders"):
        if len(seeds):
            for touching in answers.deciding_borders(is_core):
                np.minimum.at(step, touching.p, step[touching.q])
    return np.append(seeds, _FREE)[step], is_core


def in_seed_order(cores: Rows, priority: Array, rank: Callable[[Rows], Rows]) -> Rows:
    """These ascending rows by falling priority, and then by rank."""
    # The sort is reversed as a whole, so the rank is negated to come out rising.
    return cores[np.lexsort((-rank(cores), priority[cores]))[::-1]]


class _Growth:
    """The clusters as they grow. `seed_of` has the core that started each row's cluster."""

    def __init__(self, neighborhoods: Neighborhoods, core: Cores, is_core: Mask, run: Run) -> None:
        self.seed_of = np.full(neighborhoods.n, _FREE)
        self._neighborhoods = neighborhoods
        self._is_core = is_core
        self._run = run
        self._pass = Textbook(neighborhoods, core, run)
        self._mutual = self._pass.clusters
        """Sets of cores that reach each other. The pass skips the pairs within one."""

    def from_all_pairs(self, priority: Array, rank: Callable[[Rows], Rows]) -> bool:
        """Grow every cluster from one pass over the pairs, and say whether those fit the budget."""
        pairs = self._pairs_from_cores()
        if pairs is None:
            return False
        self._grow_sets(pairs, priority, rank)
        return True

    def _pairs_from_cores(self) -> Pairs | None:
        """The pairs that start at a core, contracted if need be. None if they still do not fit."""
        is_dense = False  # Whether the buffer has been full, after which all pairs are contracted.

        def from_cores(pairs: Pairs) -> Pairs:
            pairs = Pairs(pairs.p, pairs.q).where(self._is_core[pairs.p])
            return self._contracted(pairs) if is_dense else pairs

        def contract(blocks: list[Pairs]) -> list[Pairs]:
            nonlocal is_dense
            if not is_dense:
                self._contract_around_sample()
            is_dense = True
            return [self._one_between_sets(Pairs.concatenate(map(self._contracted, blocks)))]

        buffer = PairBuffer(budget(self._neighborhoods.n), compact=contract)
        return buffer.concatenated() if buffer.extend(self._pass.map_pairs(from_cores)) else None

    def _grow_sets(self, pairs: Pairs, priority: Array, rank: Callable[[Rows], Rows]) -> None:
        """Grow every cluster over these pairs, with each contracted set as one node."""
        roots = self._mutual.all_roots(self._run)
        between_sets = pairs.renumbered(roots)
        # A set that is in no pair is a cluster by itself, and needs no place in the order.
        is_paired = np.zeros(len(roots), bool)
        is_paired[between_sets.p] = True
        is_paired[between_sets.q] = True
        alone = np.flatnonzero(self._is_core & ~is_paired)
        self.seed_of[alone] = alone
        # A core that one of higher priority reaches needs no place either, since it is taken before
        # its turn.
        may_seed = self._is_core & is_paired[roots]
        may_seed[pairs.q[priority[pairs.p] > priority[pairs.q]]] = False
        self._grow(roots[in_seed_order(np.flatnonzero(may_seed), priority, rank)], between_sets)
        self.seed_of = self.seed_of[roots]

    def in_batches(self, seeds: Rows) -> None:
        """Grow the clusters of as many seeds at a time as the memory budget allows.

        A batch doubles after a success, and shrinks after an overflow. A single seed stores no
        pairs, so it always succeeds.
        """
        count = 1
        while len(seeds):
            buffer = PairBuffer(budget(self._neighborhoods.n))
            if count == 1:
                self.seed_of[seeds[0]] = seeds[0]
                for pairs in self._reach(seeds[:1]):
                    self.seed_of[pairs.q] = seeds[0]
            elif buffer.extend(self._reach(seeds[:count])):
                self._grow(seeds[:count], buffer.concatenated())
            count = max(count // 4, 1) if buffer.overflowed else 2 * count
            seeds = seeds[self.seed_of[seeds] == _FREE]

    def _contract_around_sample(self) -> None:
        """Contract random cores with their neighbours, until one budget of pairs has been listed.

        The pass over all pairs can then skip pairs even in the regions that it has not reached yet.
        """
        cores = np.flatnonzero(self._is_core)
        left = budget(len(self._is_core))
        for pairs in lists(self._neighborhoods, cores[sample(len(cores), len(cores))], self._run):
            self._contracted(pairs)
            left -= pairs.size
            if left < 0:
                return

    def _contracted(self, pairs: Pairs) -> Pairs:
        """Join the cores of those pairs that hold both ways, and return the pairs between sets."""
        pairs = self._between_sets(pairs)
        # Only the last pair into each core is tested the other way. That joins most of what all
        # pairs would, and a test may be costly.
        last_pair = np.full(len(self._is_core), -1)
        last_pair[pairs.q] = np.arange(pairs.size)
        tried = pairs.where(last_pair[self._is_core & (last_pair >= 0)])
        if tried.size:
            p, q, _ = tried.where(self._neighborhoods.test(tried.q, tried.p))
            self._mutual.link(p, q, self._is_core)
        return self._between_sets(pairs)

    def _between_sets(self, pairs: Pairs) -> Pairs:
        return pairs.where(self._mutual.roots(pairs.p) != self._mutual.roots(pairs.q))

    def _one_between_sets(self, pairs: Pairs) -> Pairs:
        """One of these pairs for each two sets and each direction."""
        keys = pairs.renumbered(self._mutual.all_roots(self._run)).keys()
        return pairs.where(np.unique(keys, return_index=True)[1])

    def _reach(self, seeds: Rows) -> Iterator[Pairs]:
        """The pairs that lead from these seeds, through free cores, to free objects."""
        is_unseen = self.seed_of == _FREE
        is_unseen[seeds] = False
        frontier = seeds
        while len(frontier):
            found = [np.empty(0, np.intp)]
            for pairs in lists(self._neighborhoods, frontier, self._run):
                pairs = Pairs(pairs.p, pairs.q).where(self.seed_of[pairs.q] == _FREE)
                new = np.unique(pairs.q[is_unseen[pairs.q]])
                is_unseen[new] = False
                found.append(new[self._is_core[new]])
                yield pairs
            frontier = np.sort(np.concatenate(found))

    def _grow(self, seeds: Rows, pairs: Pairs) -> None:
        """Let each seed in turn take what it reaches over these pairs."""
        by_core = Groups(pairs.p, len(self.seed_of))
        _take_reached(pairs.q[by_core.rows], by_core.starts, seeds, self.seed_of)


@tiered
def _take_reached(neighbors: Rows, starts: Rows, seeds: Rows, seed_of: Rows) -> None:
    """Search depth first from each free seed in turn, and write it to `seed_of` of all it takes.

    Row r leads to `neighbors[starts[r] : starts[r + 1]]`, which is empty unless r is a core.
    """
    stack = np.empty(len(seed_of), np.intp)
    for seed in seeds:
        if seed_of[seed] != _FREE:
            continue
        seed_of[seed] = seed
        stack[0] = seed
        count = 1
        while count:
            count -= 1
            row = stack[count]
            for neighbor in neighbors[starts[row] : starts[row + 1]]:
                if seed_of[neighbor] == _FREE:
                    seed_of[neighbor] = seed
                    stack[count] = neighbor
                    count += 1
