"""The loop of GDBSCAN (Sander et al. 1998) as the paper writes it, with seeds in a given order.

This serves `cluster(..., priority=...)`. An object is "free" until a cluster takes it. The cores
are visited by falling priority. Each one that is still free is a "seed": it starts a cluster, and
takes every free object that it reaches through free cores. Over a one-way relation, where q may be
a neighbour of p without the reverse, this order decides the clusters.

Invariant: whatever a taken core reaches is taken too. So no later search need pass through one, and
cores that reach each other are always taken together.

There are three routes:

1. Over a symmetric relation the ordinary engine finds the clusters, and the order decides only the
   borders.
2. A one-way relation is listed once. If its pairs outgrow the memory budget, cores that reach each
   other are contracted into one set.
3. If the pairs between sets still do not fit, the seeds search outwards a batch at a time.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple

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

_FREE = -1  # The seed of a row that no cluster has taken.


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
    order = _SeedOrder(priority, rank)
    grow = _grow_symmetric if neighborhoods.symmetric else _grow_one_way
    seed_of, is_core = grow(neighborhoods, core, order, run)
    labels = number_clusters(seed_of, is_core)
    if keeps_borders:
        labels = np.where(seed_of == _FREE, NOISE, labels[seed_of])
    return labels, is_core


def in_seed_order(cores: Rows, priority: Array, rank: Callable[[Rows], Rows]) -> Rows:
    """These ascending rows by falling priority, and then by rank."""
    # The sort is reversed as a whole, so the rank is negated to come out rising.
    return cores[np.lexsort((-rank(cores), priority[cores]))[::-1]]


class _SeedOrder(NamedTuple):
    priority: Array
    rank: Callable[[Rows], Rows]

    def sorted(self, is_seed: Mask) -> Rows:
        return in_seed_order(np.flatnonzero(is_seed), self.priority, self.rank)


def _grow_symmetric(
    neighborhoods: Neighborhoods, core: Cores, order: _SeedOrder, run: Run
) -> tuple[Rows, Mask]:
    """Route 1: the seed of each row, and whether the row is a core."""
    with run.step("index"):
        answers = best_answers(neighborhoods, core, None, run)
    with run.step("cores"):
        is_core = answers.cores()
    with run.step("links"):
        components = answers.links(is_core)
        seeds = order.sorted(is_core)
        # A row's turn is the position in `seeds` of the seed that takes it.
        never = len(seeds)
        turn_of_component = np.full(neighborhoods.n, never)
        np.minimum.at(turn_of_component, components[seeds], np.arange(len(seeds)))
        turn = np.where(is_core, turn_of_component[components], never)
    with run.step("borders"):
        if len(seeds):
            for touching in answers.deciding_borders(is_core):
                np.minimum.at(turn, touching.p, turn[touching.q])
    return np.append(seeds, _FREE)[turn], is_core


def _grow_one_way(
    neighborhoods: Neighborhoods, core: Cores, order: _SeedOrder, run: Run
) -> tuple[Rows, Mask]:
    """Route 2, or else 3: the seed of each row, and whether the row is a core."""
    with run.step("index"):
        neighborhoods.prepare()
    with run.step("cores"):
        is_core = find_cores(neighborhoods, core, run)
    with run.step("links"):
        contraction = _Contraction(neighborhoods, core, is_core, run)
        pairs = contraction.pairs_from_cores()
        if pairs is None:
            return _grow_in_batches(neighborhoods, order.sorted(is_core), is_core, run), is_core
        return _grow_sets(pairs, contraction.sets.all_roots(run), is_core, order), is_core


# Route 2: one pass over all pairs.


class _Contraction:
    """Lists the pairs that start at a core. To make them fit, it joins cores in `sets`."""

    def __init__(self, neighborhoods: Neighborhoods, core: Cores, is_core: Mask, run: Run) -> None:
        self._neighborhoods = neighborhoods
        self._is_core = is_core
        self._run = run
        self._pass = Textbook(neighborhoods, core, run)
        self._has_been_full = False  # From then on, pairs are contracted as they are found.
        self.sets = self._pass.clusters
        """Sets of cores that reach each other. The pass skips the pairs within one."""

    def pairs_from_cores(self) -> Pairs | None:
        """The pairs, except some within a set. It is None if they do not fit even so."""
        buffer = PairBuffer(budget(self._neighborhoods.n), compact=self._make_room)
        fits = buffer.extend(self._pass.map_pairs(self._from_cores))
        return buffer.concatenated() if fits else None

    def _from_cores(self, pairs: Pairs) -> Pairs:
        pairs = Pairs(pairs.p, pairs.q).where(self._is_core[pairs.p])
        return self._contract(pairs) if self._has_been_full else pairs

    def _make_room(self, blocks: list[Pairs]) -> list[Pairs]:
        """Contract the pairs of a full buffer, and keep one from each set to each other."""
        if not self._has_been_full:
            self._contract_around_sample()
            self._has_been_full = True
        pairs = Pairs.concatenate(map(self._contract, blocks))
        keys = pairs.renumbered(self.sets.all_roots(self._run)).keys()
        _, firsts = np.unique(keys, return_index=True)
        return [pairs.where(firsts)]

    def _contract_around_sample(self) -> None:
        """Contract random cores with their neighbours, until one budget of pairs has been listed.

        The pass over all pairs can then skip pairs even in the regions that it has not reached yet.
        """
        cores = np.flatnonzero(self._is_core)
        shuffled = cores[sample(len(cores), len(cores))]
        pairs_left = budget(self._neighborhoods.n)
        for pairs in lists(self._neighborhoods, shuffled, self._run):
            self._contract(pairs)
            pairs_left -= pairs.size
            if pairs_left < 0:
                return

    def _contract(self, pairs: Pairs) -> Pairs:
        """Join the cores of those pairs that hold both ways, and return the pairs between sets."""
        pairs = self._between_sets(pairs)
        # Only the last pair into each core is tested the other way. That joins most of what all
        # pairs would, and a test may be costly.
        last_pair = np.full(self._neighborhoods.n, -1)
        last_pair[pairs.q] = np.arange(pairs.size)
        tried = pairs.where(last_pair[self._is_core & (last_pair >= 0)])
        if tried.size:
            mutual = tried.where(self._neighborhoods.test(tried.q, tried.p))
            self.sets.link(mutual.p, mutual.q, self._is_core)
        return self._between_sets(pairs)

    def _between_sets(self, pairs: Pairs) -> Pairs:
        return pairs.where(self.sets.roots(pairs.p) != self.sets.roots(pairs.q))


def _grow_sets(pairs: Pairs, roots: Rows, is_core: Mask, order: _SeedOrder) -> Rows:
    """The seed of each row, over these pairs from cores. Rows with one root count as one node."""
    between_sets = pairs.renumbered(roots)
    is_paired = np.zeros(len(roots), bool)
    is_paired[between_sets.p] = True
    is_paired[between_sets.q] = True
    # Sorting is spared for two kinds of core. One whose set is in no pair is its own seed. One that
    # a core of higher priority reaches is taken before its turn.
    seed_of = np.full(len(roots), _FREE)
    alone = np.flatnonzero(is_core & ~is_paired)
    seed_of[alone] = alone
    may_seed = is_core & is_paired[roots]
    may_seed[pairs.q[order.priority[pairs.p] > order.priority[pairs.q]]] = False
    _grow(roots[order.sorted(may_seed)], between_sets, seed_of)
    return seed_of[roots]


# Route 3: searches outwards from the seeds.


def _grow_in_batches(neighborhoods: Neighborhoods, seeds: Rows, is_core: Mask, run: Run) -> Rows:
    """The seed of each row. As many seeds search at a time as the memory budget allows.

    A batch doubles after a success, and shrinks after an overflow. A single seed stores no pairs,
    so it always succeeds.
    """
    seed_of = np.full(neighborhoods.n, _FREE)
    count = 1
    while len(seeds):
        batch = seeds[:count]
        reached = _reach(neighborhoods, batch, is_core, seed_of, run)
        buffer = PairBuffer(budget(neighborhoods.n))
        if count == 1:
            seed_of[batch] = batch
            for pairs in reached:
                seed_of[pairs.q] = batch[0]
        elif buffer.extend(reached):
            _grow(batch, buffer.concatenated(), seed_of)
        reached.close()  # After an overflow, this stops the search.
        count = max(count // 4, 1) if buffer.overflowed else 2 * count
        seeds = seeds[seed_of[seeds] == _FREE]
    return seed_of


def _reach(
    neighborhoods: Neighborhoods, seeds: Rows, is_core: Mask, seed_of: Rows, run: Run
) -> Generator[Pairs, None, None]:
    """The pairs that lead from these seeds, through free cores, to free objects, breadth first."""
    is_unseen = seed_of == _FREE
    is_unseen[seeds] = False
    frontier = seeds
    while len(frontier):
        new_cores = [np.empty(0, np.intp)]
        for pairs in lists(neighborhoods, frontier, run):
            pairs = Pairs(pairs.p, pairs.q).where(seed_of[pairs.q] == _FREE)
            new = np.unique(pairs.q[is_unseen[pairs.q]])
            is_unseen[new] = False
            new_cores.append(new[is_core[new]])
            yield pairs
        frontier = np.sort(np.concatenate(new_cores))


# The paper's loop, which routes 2 and 3 share.


def _grow(seeds: Rows, pairs: Pairs, seed_of: Rows) -> None:
    """Let each seed in turn take what it reaches over these pairs, and note that in `seed_of`."""
    by_core = Groups(pairs.p, len(seed_of))
    _take_reached(pairs.q[by_core.rows], by_core.starts, seeds, seed_of)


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
