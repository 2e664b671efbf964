"""`directed=True` and `priority=`, against their definitions over all pairs."""

import numpy as np
import pandas as pd
import pytest

import gdbscan as gd
from gdbscan.engine.cores_first import ARCS_PER_SUBSET
from gdbscan.runtime.policy import using
from gdbscan.sklearn import GDBSCAN

BUDGETS = [lambda n: 10**6, lambda n: 40, lambda n: 0]


def numbered(owners, is_core):
    numbers = {}
    for row in np.flatnonzero(is_core):
        numbers.setdefault(owners[row], len(numbers))
    return [numbers.get(owner, -1) for owner in owners]


def grown(near, is_core, seeds):
    """The paper's loop: each row's seed."""
    owners = [None] * len(near)
    for seed in seeds:
        if is_core[seed] and owners[seed] is None:
            owners[seed] = seed
            waiting = [seed]
            while waiting:
                for row in np.flatnonzero(near[waiting.pop()]):
                    if owners[row] is None:
                        owners[row] = seed
                        waiting += [row] if is_core[row] else []
    return owners


def case(seed):
    """Whole numbers with ties and duplicates, in two groups, and a one-way rule within a ball."""
    rng = np.random.default_rng(seed)
    n = [0, 1, 2, 30, 70][seed % 5]
    frame = pd.DataFrame(rng.integers(1, [40, 5, 3, 4], (n, 4)), columns=["x", "mass", "g", "w"])
    x, mass, g, w = frame.to_numpy().T
    gaps = abs(x[:, None] - x)
    near = (gaps <= 3) & (mass[:, None] > mass) & (g[:, None] == g) | np.eye(n, dtype=bool)
    predicate = gd.Ball(3, key="x") & (lambda a, b: a.mass > b.mass)
    least = [1, 4, 6][seed % 3]
    return frame, predicate, gd.MinPoints(least), near, gaps, near @ w >= least


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("border", ["nearest", "first", "noise", lambda obj, cores: cores[-1]])
def test_directed_is_its_definition(border, budget):
    for seed in range(15):
        frame, predicate, core, near, gaps, is_core = case(seed)
        links = (near | near.T) & is_core & is_core[:, None]
        wanted = numbered(grown(links, is_core, range(len(near))), is_core)
        for row in np.flatnonzero(~is_core):
            cores = np.flatnonzero(near[:, row] & is_core)
            if len(cores) and border != "noise":
                by_gap_and_value = 100 * gaps[row] + frame.x.to_numpy()
                order = {"nearest": by_gap_and_value, "first": np.array(wanted)}.get(border)
                wanted[row] = wanted[cores[-1 if order is None else order[cores].argmin()]]
        with using(pair_budget=budget):
            options = {"by": "g", "weights": "w", "border": border}
            result = gd.cluster(frame, predicate, core, directed=True, **options)
        assert result.is_core.tolist() == is_core.tolist()
        assert result.labels.tolist() == wanted


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("border", ["nearest", "noise"])
def test_priority_is_the_paper_s_loop(border, budget):
    for seed in range(30):
        frame, predicate, core, near, gaps, is_core = case(seed)
        if seed % 4 == 0:
            predicate = gd.Ball(1, key="x")
            near = (gaps <= 1) & np.equal.outer(frame.g.to_numpy(), frame.g.to_numpy())
            is_core = near @ frame.w.to_numpy() >= core.n
        seeds = sorted(range(len(near)), key=lambda row: (-frame.w[row], frame.x[row], row))
        wanted = np.array(numbered(grown(near, is_core, seeds), is_core), int)
        if border == "noise":
            wanted[~is_core] = -1
        priority = ["w", lambda row: row.w, frame.w.to_numpy(np.uint8), frame.w / 2][seed // 8]
        with using(pair_budget=budget):
            options = {"by": "g", "weights": "w", "border": border}
            result = gd.cluster(frame, predicate, core, priority=priority, **options)
        assert result.is_core.tolist() == is_core.tolist()
        assert result.labels.tolist() == wanted.tolist()


@pytest.mark.parametrize("form", [int, str, lambda x: (x,), lambda x: [0, x]])
def test_ties_in_priority_go_by_value_in_any_order(form):
    arrows = [(form(1), form(3)), (form(2), form(3))]
    for order in [1, 2, 3], [2, 3, 1], [3, 2, 1]:
        objects = list(map(form, order))
        result = gd.cluster(
            objects, lambda *pair: pair in arrows, gd.MinPoints(1), priority=[0] * 3
        )
        labels = dict(zip(order, result.labels, strict=True))
        assert labels[1] == labels[3] != labels[2]


@pytest.mark.parametrize("border", ["nearest", "first", lambda obj, cores: cores[0]])
def test_border_objects_that_many_cores_reach_need_no_budget(border):
    x = np.random.default_rng(0).permutation(300)
    reaches = gd.Ball(90) & gd.Where(lambda a, b: (a % 2 == 0) & (b % 2 == 1), batch=True)
    wanted = gd.cluster(x, reaches, gd.MinPoints(2), directed=True, border=border)
    with using(pair_budget=lambda n: 0):
        result = gd.cluster(x, reaches, gd.MinPoints(2), directed=True, border=border)
    assert wanted.n_clusters == 150 and wanted.labels.min() == 0
    assert result.labels.tolist() == wanted.labels.tolist()


def test_a_relation_that_says_it_is_one_way_needs_an_option():
    class Next(gd.Neighborhood, gd.Neighborhoods):
        n = 3
        symmetric = False

        def bind(self, data, run):
            return self

        def neighbors(self, rows):
            return (gd.Pairs.around(row, [min(row + 1, 2)]) for row in rows)

    with pytest.raises(ValueError, match=r"one-way.*symmetrized.*directed=True"):
        gd.cluster([1, 2, 3], Next(), gd.MinPoints(2))
    assert gd.cluster([1, 2, 3], Next(), gd.MinPoints(2), directed=True).n_clusters == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priority": [1, np.nan, 2]}, "priority must be a number.*row 1"),
        ({"priority": [1, 2, "high"]}, "priority must be a number.*row 2"),
        ({"priority": [1, 2]}, "2 values for 3 rows"),
        ({"priority": abs, "must_link": [(0, 1)]}, "alone decides"),
        ({"priority": abs, "border": max}, "alone decides"),
        ({"directed": "yes"}, "directed"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gd.cluster([1, 2, 3], gd.Ball(1), gd.MinPoints(1), **options)


def test_the_estimator_passes_its_options_on():
    words = ["rain", "rainbow", "bow"]
    estimator = GDBSCAN(lambda a, b: a in b, gd.MinPoints(1), directed=True)
    assert estimator.fit_predict(words).tolist() == [0, 0, 0]
    assert estimator.fit_predict(words, cannot_link=[(0, 2)]).tolist() == [0, 1, 1]
    assert estimator.set_params(priority=len).fit_predict(words).tolist() == [0, 1, 2]


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("border", ["nearest", "first", lambda obj, cores: cores[-1]])
def test_duplicates_under_radii_of_their_own(border, budget):
    rng = np.random.default_rng(0)
    x = rng.integers(150, size=600)
    radii = rng.integers(4, size=150)[x]
    near = abs(x[:, None] - x) <= radii[:, None]
    is_core = near.sum(axis=1) >= 22
    links = (near | near.T) & is_core & is_core[:, None]
    wanted = numbered(grown(links, is_core, range(len(x))), is_core)
    for row in np.flatnonzero(~is_core & near[is_core].any(axis=0)):
        cores = np.flatnonzero(near[:, row] & is_core)
        orders = {"nearest": 1000 * abs(x - x[row]) + x, "first": np.array(wanted)}
        wanted[row] = wanted[cores[orders[border][cores].argmin() if border in orders else -1]]
    with using(pair_budget=budget):
        result = gd.cluster(x, gd.Ball(radii), gd.MinPoints(22), directed=True, border=border)
    assert result.labels.tolist() == wanted


@pytest.mark.parametrize("small", [0, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_dense_relations_are_counted_in_subsets_and_contracted(seed, small, inject):
    inject(small=small, pair_budget=lambda n: 30 * n, overrides={ARCS_PER_SUBSET: 1})
    rng = np.random.default_rng(seed)
    n = 900
    x = rng.normal(size=n) + 6 * rng.integers(3, size=n)
    radii = rng.choice([0.002, 0.6, 1.5], n, p=[0.02, 0.49, 0.49])
    radii[0] = 20
    weights = rng.integers(3, size=n)
    priority = rng.random(n)
    near = abs(x[:, None] - x) <= radii[:, None]
    is_core = near @ weights >= 4
    result = gd.cluster(x, gd.Ball(radii), gd.MinPoints(4), weights=weights, priority=priority)
    assert result.is_core.tolist() == is_core.tolist()
    assert result.labels.tolist() == numbered(grown(near, is_core, np.argsort(-priority)), is_core)
