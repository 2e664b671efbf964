"""Random formulas of every neighbourhood and core predicate, against their definitions.

`test_differential.py` says how to run these long, with bounds checking.
"""

import math
import os

import numpy as np
import pytest
from hierarchy_oracle import core_distances, spanning_weights
from oracle import expected, outcome

import gdbscan as gd
from gdbscan.runtime.policy import WarmUp
from gdbscan.runtime.run import ALONE_SECONDS

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("GDBSCAN_SEEDS", "0:36").split(":")))

OBJECTS = {
    "manhattan": lambda rng: rng.integers(7, size=2).tolist(),
    "levenshtein": lambda rng: "".join(rng.choice(list("abc"), rng.integers(1, 6))),
    "jaccard": lambda rng: set(rng.choice(7, rng.integers(1, 5)).tolist()),
}


class Case:
    """Random objects, and predicates over their row numbers, each with its definition."""

    def __init__(self, metric, seed, inject):
        self.rng = rng = np.random.default_rng(seed)
        self.n = n = int(rng.choice([2, 9, 20, 45]))
        self.rows = list(range(n))
        self.objects = [OBJECTS[metric](rng) for _ in self.rows]
        self.measured = {"metric": metric, "key": self.objects.__getitem__}
        space = gd.metric(metric).bind(gd.Data(self.objects))
        self.distance = space.distances(*np.indices((n, n)).reshape(2, -1)).reshape(n, n)
        self.groups = rng.integers(3, size=n)
        self.itself = np.eye(n, dtype=bool)
        # The kernels and their twins in NumPy take turns, with and without room for the pairs.
        inject(
            small=[3000, 0][seed % 2],
            warm_up=WarmUp(),
            pair_budget=lambda n, room=[10**6, 40, 0][seed % 3]: room,
            overrides={ALONE_SECONDS: -1 if seed % 4 == 3 else 1},
        )

    def radii(self, size=None):
        return np.quantile(self.distance, self.rng.random(size) ** 2, method="lower")

    def ball(self):
        eps = float(self.radii())
        return gd.Ball(eps, **self.measured), self.distance <= eps

    def simple_neighborhood(self):
        """A predicate, and the matrix of whether q is in the neighbourhood of p."""
        rng, group = self.rng, self.groups.__getitem__
        k = int(rng.integers(1, min(self.n, 5)))
        among_nearest = self.distance <= np.sort(self.distance)[:, [k]]
        radii = self.radii(self.n)
        listed = np.triu(rng.random((self.n, self.n)) < 0.1)
        arbitrary = rng.random((self.n, self.n)) < 0.3
        same = np.equal.outer(self.groups, self.groups)
        choices = [
            self.ball(),
            (gd.Ball(radii, **self.measured), self.distance <= radii[:, None]),
            (gd.Nearest(k, **self.measured), among_nearest),
            (gd.MutualNearest(k, **self.measured), among_nearest & among_nearest.T),
            (gd.Same(group), same),
            (gd.Different(group), ~same),
            (gd.Neighbors(np.argwhere(listed | listed.T)), listed | listed.T),
            (gd.Where(lambda p, q: bool(arbitrary[p, q])), arbitrary),
        ]
        predicate, near = choices[rng.integers(len(choices))]
        return predicate, near | self.itself

    def neighborhood(self, depth):
        if not depth:
            return self.simple_neighborhood()
        a, near = self.neighborhood(depth - 1)
        b, other = self.simple_neighborhood()
        choices = [
            lambda: (a & b, near & other),
            lambda: (b & a, near & other),
            lambda: (a | b, near | other),
            lambda: (a.reversed(), near.T),
            lambda: (a.symmetrized("either"), near | near.T),
            lambda: (a.symmetrized("both"), near & near.T),
        ]
        return choices[self.rng.integers(len(choices))]()

    def simple_core(self, near):
        """A core predicate, and which rows pass it under these neighbourhoods."""
        rng = self.rng
        least = int(rng.integers(1, 5))
        known = rng.random(self.n) < 0.6
        n_groups = np.array([len(set(self.groups[row])) for row in near])
        other, other_near = self.simple_neighborhood()
        ball, in_ball = self.ball()
        density = (np.exp(-(self.distance**2) / 2) * in_ball).sum(axis=1)
        farthest = (self.distance * in_ball).max(axis=1)
        spread_out = gd.Core(lambda p, near, gaps: gaps.max() > 0.5, distances=True)
        choices = [
            (gd.MinPoints(least), near.sum(axis=1) >= least),
            (gd.MinDistinct(least, self.groups.__getitem__), n_groups >= least),
            (gd.Core(lambda p, near: len(near) % 2 == 0), near.sum(axis=1) % 2 == 0),
            (gd.MinPoints(1) & known, known),
            (gd.MinPoints(least).over(other), other_near.sum(axis=1) >= least),
            (gd.MinDensity(least + 0.001, 1).over(ball), density >= least + 0.001),
            (spread_out.over(ball), farthest > 0.5),
        ]
        return choices[rng.integers(len(choices))]

    def core(self, near):
        (a, first), (b, second) = self.simple_core(near), self.simple_core(near)
        return [(a, first), (a & b, first & second), (a | b, first | second)][self.rng.integers(3)]


def by_priority(near, is_core, seeds):
    """The paper's loop with its seeds in this order. Clusters are numbered by their first core."""
    owners = np.full(len(near), -1)
    for seed in seeds:
        waiting = [seed] if is_core[seed] and owners[seed] < 0 else []
        while waiting:
            reached = np.flatnonzero(near[waiting.pop()] & (owners < 0))
            owners[reached] = seed
            waiting += reached[is_core[reached]].tolist()
    numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners[is_core]))}
    return [numbers.get(owner, -1) for owner in owners]


@pytest.mark.parametrize("metric", OBJECTS)
def test_formulas_of_predicates(metric, inject):
    for seed in SEEDS:
        case = Case(metric, seed, inject)
        neighborhood, near = case.neighborhood(depth=seed % 4)
        core, is_core = case.core(near)
        n_jobs = 1 + seed % 3

        # Cores are linked either way, but only a core's own neighbours become its borders.
        links = near & is_core[:, None]
        links = links | links.T
        for border in "first", "noise":
            options = {"border": border, "n_jobs": n_jobs}
            wanted = expected(links, lambda p, _, is_core=is_core: is_core[p], border)
            found = gd.cluster(case.rows, neighborhood, core, directed=True, **options)
            assert outcome(found) == wanted, (seed, neighborhood, core)

        priority = case.rng.permutation(case.n)
        found = gd.cluster(case.rows, neighborhood, core, priority=priority, n_jobs=n_jobs)
        wanted = by_priority(near, is_core, np.argsort(-priority)), is_core.tolist()
        assert outcome(found) == wanted, (seed, neighborhood, core)

        both = near & near.T
        core, is_core = case.core(both)
        found = gd.cluster(case.rows, neighborhood.symmetrized("both"), core, border="first")
        wanted = expected(both, lambda p, _, is_core=is_core: is_core[p], "first")
        assert outcome(found) == wanted, (seed, neighborhood, core)


@pytest.mark.parametrize("metric", OBJECTS)
def test_hierarchies_where_a_formula_holds(metric, inject):
    for seed in SEEDS[::5]:
        case = Case(metric, seed, inject)
        neighborhood, near = case.neighborhood(depth=seed % 3)
        least = 1 + seed % 4
        distance = np.where(near & near.T, case.distance, math.inf)
        core = core_distances(distance, lambda p, near, m=least: len(near) >= m, 1e9)
        where = neighborhood.symmetrized("both")
        found = gd.hdbscan(case.rows, 2, least, where=where, **case.measured)
        weights = sorted(w for *_, w in found.hierarchy.to_networkx().edges(data="weight"))
        assert weights == spanning_weights(distance, core, 1e9), (seed, neighborhood)
