"""The paper's own loop (Sander et al. 1998), with its seeds taken by falling priority.

Each core that is still free starts a cluster, and takes every free object that it reaches through
free cores. Over a one-way relation the order of the seeds decides the clusters.

Invariant: whatever a taken core reaches is taken too. So no later search need pass through one,
and cores that reach each other are always taken together.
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
    """The same from the ordinary answers, since the order then decides only the border objects."""
    n = neighborhoods.n
    with run.step("index"):
        answers = best_answers(neighborhoods, core, None, run)
    with run.step("cores"):
        is_core = answers.cores()
    with run.step("links"):
        components = answers.links(is_core)
        seeds = in_seed_order(np.flatnonzero(is_core), priority, rank)
        first_turn = np.full(n, len(seeds))
        np.minimum.at(first_turn, components[seeds], np.arange(len(seeds)))
        turn = np.where(is_core, first_turn[components], len(seeds))
    with run.step("borders"):
        if len(seeds):
            for touching in answers.deciding_borders(is_core):
                np.minimum.at(turn, touching.p, turn[touching.q])
    return np.append(seeds, _FREE)[turn], is_core


def in_seed_order(cores: Rows, priority: Array, rank: Callable[[Rows], Rows]) -> Rows:
    """These ascending rows by falling priority, and then by rank."""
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
        n = self._neighborhoods.n
        is_dense = False

        def from_cores(pairs: Pairs) -> Pairs:
            pairs = Pairs(pairs.p, pairs.q).where(self._is_core[pairs.p])
            return self._contracted(pairs) if is_dense else pairs

        def contract(blocks: list[Pairs]) -> list[Pairs]:
            nonlocal is_dense
            if not is_dense:
                self._contract_around_sample()
            is_dense = True
            return [self._one_between_sets(Pairs.concatenate(map(self._contracted, blocks)))]

        buffer = PairBuffer(budget(n), compact=contract)
        if not buffer.extend(self._pass.map_pairs(from_cores)):
            return False
        pairs = buffer.concatenated()
        roots = self._mutual.all_roots(self._run)
        between_sets = pairs.renumbered(roots)
        # A set that is in no pair is a cluster by itself, and needs no place in the order.
        is_paired = np.zeros(n, bool)
        is_paired[between_sets.p] = True
        is_paired[between_sets.q] = True
        alone = np.flatnonzero(self._is_core & ~is_paired)
        self.seed_of[alone] = alone
        # Nor does a core that one of higher priority reaches, since it is taken before its turn.
        may_seed = self._is_core & is_paired[roots]
        may_seed[pairs.q[priority[pairs.p] > priority[pairs.q]]] = False
        self._grow(roots[in_seed_order(np.flatnonzero(may_seed), priority, rank)], between_sets)
        self.seed_of = self.seed_of[roots]
        return True

    def in_batches(self, seeds: Rows) -> None:
        """Grow the clusters of as many seeds at a time as the budget allows. One needs no pairs."""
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
        """Form sets all over the data. The pass alone would form them only where it has been."""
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
        # One pair for each core joins most of what all would, and a test may be costly.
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
    waiting = np.empty(len(seed_of), np.intp)
    for seed in seeds:
        if seed_of[seed] != _FREE:
            continue
        seed_of[seed] = seed
        waiting[0] = seed
        count = 1
        while count:
            count -= 1
            row = waiting[count]
            for neighbor in neighbors[starts[row] : starts[row + 1]]:
                if seed_of[neighbor] == _FREE:
                    seed_of[neighbor] = seed
                    waiting[count] = neighbor
                    count += 1
