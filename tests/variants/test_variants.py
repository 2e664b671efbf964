"""The variants against their definitions, written out."""

import itertools
import math
import pickle
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from oracle import expected, outcome
from rapidfuzz.distance import Levenshtein
from scipy.spatial.distance import cdist
from scipy.special import erfc

import gdbscan as gd
from gdbscan.testing import check_core, check_neighborhood
from gdbscan.variants import pca


def flats(n, d=3, seed=0, repeats=0):
    """A line, a plane, a line along a column and noise, with some rows repeated."""
    rng = np.random.default_rng(seed)
    bases = [rng.normal(size=(1, d)), rng.normal(size=(2, d)), np.eye(d)[:1], np.eye(d)]
    parts = [rng.random(d) + rng.uniform(-1, 1, (n // 4, len(b))) @ b for b in bases]
    points = np.vstack(parts) + rng.normal(0, 0.004, (n // 4 * 4, d))
    return rng.permutation(np.vstack([points, points[rng.integers(0, 12, repeats) * (n // 12)]]))


def words(n, seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list("abc"), rng.integers(3, 7))) for _ in range(n)]


def at_least(n, allowed=None):
    return lambda p, near: len(near) >= n and (allowed is None or allowed[p])


@pytest.fixture(params=["interpreted", "compiled"])
def tier(request, inject):
    """Each test runs the way of small inputs, and that of large ones."""
    if request.param == "compiled":
        inject(small=0)


def eigen(points, weights=None):
    values, vectors = np.linalg.eigh(np.cov(points.T, aweights=weights, ddof=0))
    return values[::-1], vectors.T[::-1]


def predecon_by_definition(points, eps, delta, kappa):
    balls = cdist(points, points) <= eps
    preferred = (
        np.array([((points[b] - x) ** 2).mean(0) for x, b in zip(points, balls, strict=True)])
        <= delta
    )
    one_way = np.sqrt(
        (np.where(preferred, kappa, 1)[:, None] * (points - points[:, None]) ** 2).sum(2)
    )
    return np.maximum(one_way, one_way.T), preferred.sum(1)


def four_c_by_definition(points, eps, delta, kappa):
    one_way, dims = [], []
    for x, ball in zip(points, cdist(points, points) <= eps, strict=True):
        values, vectors = eigen(points[ball] - x)
        strong = values >= delta * values[0]
        one_way.append(np.sqrt(((points - x) @ vectors.T) ** 2 @ np.where(strong, 1, kappa)))
        dims.append(strong.sum())
    return np.maximum(one_way, np.transpose(one_way)), np.array(dims)


def strong_by_definition(e, name, alpha):
    d, share = len(e), np.cumsum(e) / e.sum()
    if name == "percentage":
        return next(r for r in range(1, d + 1) if share[r - 1] >= alpha)
    if name == "relative":
        return max((r for r in range(1, d) if e[r - 1] >= alpha * e[r - 1 :].mean()), default=d)
    for r in range(1, d):
        if e[r - 1] < 0.95 * e.mean():
            break
        if share[r - 1] >= alpha + (1 - alpha) * r / d:
            return r
    return d


def offsets_by_definition(points, k, weighting=None, filter="percentage", alpha=0.85, delta=1):
    """The distances of COPAC or, with a delta, of ERiC; and the dimensionalities."""
    models, d = [], points.shape[1]
    for x, distances in zip(points, cdist(points, points), strict=True):
        near = points[distances <= np.sort(distances)[k - 1]] - x
        r = np.linalg.norm(near - (near.mean(0) if weighting == "erfc_centroid" else 0), axis=1)
        values, vectors = eigen(near, weighting and erfc(1.1630871536766736 * r / (r.max() or 1)))
        dim = strong_by_definition(values, filter, alpha) if values[0] > 0 else d
        models.append((vectors[:dim], vectors[dim:]))
    dims = np.array([len(strong) for strong, _ in models])
    one_way = np.array(
        [
            np.linalg.norm((points - x) @ weak.T, axis=1)
            for x, (_, weak) in zip(points, models, strict=True)
        ]
    )
    one_way[(dims != dims[:, None]) | (dims == d)] = np.inf
    for p, q in np.argwhere(one_way < np.inf) if delta < 1 else []:
        if np.linalg.norm(models[q][0] @ models[p][1].T, axis=1).max() > delta:
            one_way[p, q] = np.inf
    np.fill_diagonal(one_way, 0)
    return np.maximum(one_way, one_way.T), dims


BALL_VARIANTS = [
    (gd.predecon, gd.PreDeCon, predecon_by_definition, {"delta": 0.01, "kappa": 9}),
    (gd.four_c, gd.FourC, four_c_by_definition, {"delta": 0.2, "kappa": 30}),
]


@pytest.mark.parametrize(("call", "_", "definition", "options"), BALL_VARIANTS)
@pytest.mark.parametrize("repeats", [0, 5, 150])
def test_predecon_and_4c_follow_their_definitions(call, _, definition, options, repeats, tier):
    points = flats(240, repeats=repeats)
    distance, dims = definition(points, 0.4, **options)
    for max_dim, border, index in [
        (None, "nearest", "auto"),
        (1, "first", "kdtree"),
        (2, "nearest", "vptree"),
    ]:
        result = call(points, 0.4, 5, max_dim=max_dim, border=border, index=index, **options)
        assert result.n_clusters
        core = at_least(5, dims <= (max_dim or 3))
        assert outcome(result) == expected(distance <= 0.4, core, border, distance)


@pytest.mark.parametrize("total", [1, 4, 30])
def test_max_dim_bars_a_core_however_heavy_and_its_weight_still_counts(total, budget):
    points = flats(120)
    distance, dims = four_c_by_definition(points, 0.5, 0.1, 20)
    for weights in np.arange(120) % 6, (dims > 1) * 9:
        flat, heavy = gd.MaxDim(1), gd.MinWeight(total, weights)
        tests = [lambda p, near, w=weights: dims[p] <= 1 and w[near].sum() >= total] * 2
        tests.append(lambda p, near, w=weights: dims[p] <= 1 or w[near].sum() >= total)
        for core, test in zip([flat & heavy, heavy & flat, heavy | flat], tests, strict=True):
            result = gd.cluster(points, gd.FourC(0.5), core)
            assert outcome(result) == expected(distance <= 0.5, test, "nearest", distance)


def test_predecon_is_exact_on_its_thresholds(budget):
    points = np.random.default_rng(0).integers(0, 9, (150, 3)) * [1, 1, 2]
    distance, dims = predecon_by_definition(points, 2, 1, 4)
    result = gd.predecon(points, 2, 3, delta=1, kappa=4, max_dim=2)
    assert (distance == 2).any() and result.n_clusters > 1
    assert outcome(result) == expected(distance <= 2, at_least(3, dims <= 2), "nearest", distance)


PCAS = [
    {},
    {"weighting": "erfc", "filter": "relative", "alpha": 1.9},
    {"weighting": "erfc_centroid", "filter": "progressive", "alpha": 0.5},
]


@pytest.mark.parametrize(("options", "repeats"), [(PCAS[0], 0), (PCAS[1], 80), (PCAS[2], 80)])
def test_copac_and_eric_follow_their_definitions(options, repeats, tier):
    points = flats(200, 4, repeats=repeats)
    for delta, min_samples in [(1, 1), (1, 8), (0.2, 6)]:
        distance, dims = offsets_by_definition(points, 18, delta=delta, **options)
        wanted = expected(distance <= 0.05, at_least(min_samples, dims < 4), "nearest", distance)
        results = [gd.eric(points, 18, min_samples, delta=delta, tau=0.05, **options)]
        if delta == 1:
            results.append(gd.copac(points, 18, 0.05, min_samples, index="kdtree", **options))
        for result in results:
            assert result.n_clusters > 1
            assert outcome(result) == wanted
            clustered = result.labels >= 0
            assert (result.dimensionality[result.labels[clustered]] == dims[clustered]).all()


def test_slabs_lose_no_pair_far_from_the_origin_or_past_the_budget(budget, tier):
    points = np.vstack([flats(120) + 1e9, flats(120, seed=1)])
    distance, dims = offsets_by_definition(points, 12)
    wanted = expected(distance <= 0.05, at_least(5, dims < 3), "nearest", distance)
    assert outcome(gd.copac(points, 12, 0.05, 5)) == wanted


@pytest.mark.parametrize("name", pca.FILTERS)
def test_filters_follow_their_definitions(name):
    for d in (1, 2, 3, 6):
        values = -np.sort(-(np.random.default_rng(d).random((300, d)) ** 3))
        for alpha in (1.1, 1.7) if name == "relative" else (0.3, 0.85):
            wanted = [strong_by_definition(e, name, alpha) for e in values]
            assert pca.FILTERS[name](values, alpha).tolist() == wanted


def nested():
    """A line in a plane in a solid, and a line outside them, far apart in four columns."""
    rng, along = np.random.default_rng(0), np.linspace(0, 1, 40)[:, None]
    solid = np.array(list(itertools.product(range(5), range(5), range(5), [0]))) / 4
    plane = np.array(list(itertools.product(range(8), range(8), [0], [0]))) / 7 + [5, 0, 0, 0]
    inner, outer = along * [0.6, 0.8, 0, 0] + [9, 0, 0, 0], along * [0, 0, 0, 1] + 20
    points = np.vstack([inner, plane, solid, outer])
    return points + rng.normal(0, 1e-6, points.shape)


def test_eric_gives_only_the_least_parents_and_the_directions():
    result = gd.eric(nested(), 20, 20, alpha=0.95)
    assert result.dimensionality.tolist() == [1, 2, 3, 1]
    assert result.parents == [[1], [2], [-1], [-1]]
    np.testing.assert_allclose(result.directions[0], [[0.6, 0.8, 0, 0]], atol=1e-4)
    np.testing.assert_allclose(result.centers[3], [20, 20, 20, 20.5], atol=1e-4)
    assert result.directions[1].shape == (2, 4) and abs(result.directions[1][:, 2:]).max() < 1e-4


def test_a_line_where_two_planes_meet_has_both_as_parents():
    grid = np.array(list(itertools.product(range(8), range(8), [0]))) / 7 + [0, 5, 0]
    points = np.vstack([np.linspace(9, 10, 30)[:, None] * [1, 0, 0], grid, grid[:, [0, 2, 1]]])
    assert gd.eric(points, 12, 10, alpha=0.95).parents == [[1, 2], [-1], [-1]]


def test_clusters_name_their_columns_and_directions():
    along = np.linspace(0, 1, 50)
    frame = pd.DataFrame({"x": [*along, *[5] * 50], "y": [*[0] * 50, *along], "z": 1.0, "n": "a"})
    result = gd.predecon(frame, 0.1, 4, delta=1e-4, key=["x", "y", "z"])
    assert result.preferred == [("y", "z"), ("x", "z")]
    assert result.to_frame().cluster.tolist() == [0] * 50 + [1] * 50
    points = frame[["x", "y", "z"]].to_numpy()
    assert gd.predecon(points, 0.1, 4, delta=1e-4).preferred == [(1, 2), (0, 2)]
    relative = {"filter": "relative", "alpha": 1.1}
    for result in gd.four_c(points, 0.1, 4), gd.copac(points, 5, 0.1, 4, **relative):
        assert result.dimensionality.tolist() == [1, 1]
        np.testing.assert_allclose(result.directions, [[[1, 0, 0]], [[0, 1, 0]]], atol=1e-12)
    found = gd.subclu(frame[["x", "y"]], 0.001, 30)
    assert list(found) == [("x",), ("y",)] and found["x",].representatives().tolist() == [50]


@pytest.mark.parametrize(("_", "predicate", "definition", "options"), BALL_VARIANTS)
def test_a_model_is_fitted_once_among_other_predicates(
    _, predicate, definition, options, monkeypatch
):
    points, fits, fit = flats(300), [], predicate.fit
    monkeypatch.setattr(predicate, "fit", lambda *args: fits.append(1) or fit(*args))
    frame = pd.DataFrame(points, columns=list("xyz")).assign(
        side=np.arange(300) % 2, day=np.arange(300)
    )
    near = predicate(0.5, key=list("xyz"), **options)
    distance, dims = definition(points, 0.5, **options)
    apart = abs(frame.day.to_numpy() - frame.day.to_numpy()[:, None])
    wanted = expected(
        (distance <= 0.5) & (apart % 2 == 0) & (apart <= 200), at_least(3, dims <= 1), "first"
    )
    for flat in gd.MaxDim(1), gd.core("max_dim", 1, of=near):
        both = near & gd.Ball(200, key="day")
        result = gd.cluster(frame, both, gd.MinPoints(3) & flat, by="side", border="first")
        assert result.n_clusters and outcome(result) == wanted
    assert len(fits) == 2
    keyed_call = gd.cluster(frame, predicate(0.5, **options), gd.MaxDim(1), key=list("xyz"))
    assert outcome(keyed_call) == outcome(gd.cluster(frame, near, gd.MaxDim(1)))
    for none_or_two in gd.Ball(1, key="day"), near | predicate(0.4, key=list("xyz"), **options):
        with pytest.raises(ValueError, match="MaxDim needs one local model"):
            gd.cluster(frame, none_or_two, gd.MaxDim(1))


def test_the_registered_predicates_pass_the_checks(tier):
    points = flats(60, repeats=12)
    for near in [
        gd.neighborhood("snn", 6, 3),
        gd.neighborhood("snn", 6, 3, mutual=False),
        gd.neighborhood("snn", 6, 3, duplicates="once"),
        gd.neighborhood("predecon", 0.6, delta=0.02),
        gd.neighborhood("four_c", 0.6),
        gd.neighborhood("copac", 8, 0.1),
        gd.neighborhood("copac", 2, math.inf),
        gd.neighborhood("eric", 8, delta=0.3),
        gd.neighborhood("eric", 8, delta=0),
    ]:
        check_neighborhood(near, points)
    check_core(gd.core("max_dim", 1, of=gd.FourC(0.6)), points)


def snn_by_definition(objects, distance, k, shared, mutual):
    n, lists = len(objects), []
    for p in range(n):
        order = sorted(range(n), key=lambda q: (q != p, distance[p][q], q))
        lists.append({q for q in order[mutual : k + mutual] if distance[p][q] < math.inf})
    similarity = np.array([[len(a & b) + mutual for b in lists] for a in lists])
    listed = np.array([[q in own for q in range(n)] for own in lists])
    return (similarity >= shared) & (listed & listed.T | (not mutual)), -similarity


@pytest.mark.parametrize("mutual", [True, False])
def test_snn_follows_its_definition_with_ties_under_every_index(mutual):
    strings, lattice = words(150), np.random.default_rng(0).integers(0, 12, (150, 2))
    for objects, distance, indexes in [
        (strings, [[Levenshtein.distance(a, b) for b in strings] for a in strings], ["vptree"]),
        (lattice, cdist(lattice, lattice), ["kdtree", "mtree"]),
    ]:
        near, apart = snn_by_definition(objects, distance, 7, 5, mutual)
        wanted = expected(near, at_least(3), "nearest", apart)
        assert max(wanted[0]) > 1
        for index in ["auto", *indexes]:
            assert outcome(gd.snn(objects, 7, 5, 3, mutual=mutual, index=index)) == wanted


@pytest.mark.parametrize("mutual", [True, False])
def test_snn_takes_unreachable_nodes_weights_and_duplicates(mutual):
    graph = nx.disjoint_union_all([nx.barbell_graph(6, 2), nx.path_graph(3), nx.empty_graph(2)])
    near, apart = snn_by_definition(graph, nx.floyd_warshall_numpy(graph), 5, 3, mutual)
    weights = np.arange(len(graph)) % 3 / 2
    wanted = expected(near, lambda p, near: weights[near].sum() >= 1.5, "nearest", apart)
    assert outcome(gd.snn(graph, 5, 3, 1.5, mutual=mutual, weights=weights)) == wanted

    distinct = list(dict.fromkeys(words(80)))
    alone = gd.snn(distinct, 8, 5, 4, mutual=mutual).labels
    for extra in [0, 1], [3, 4] * 500:
        rows = [*range(len(distinct)), *extra]
        for metric in None, lambda a, b: Levenshtein.distance(a, b):
            repeated = [distinct[row] for row in rows]
            result = gd.snn(repeated, 8, 5, 4, mutual=mutual, metric=metric, duplicates="once")
            assert alone.max() > 0 and result.labels.tolist() == alone[rows].tolist()


@pytest.mark.parametrize("mutual", [True, False])
def test_snn_keeps_a_crowd_of_equals_together_at_the_cost_of_one(mutual):
    result = gd.snn(["CASS", "moose"] * 5000, 10, 5, 5, mutual=mutual)
    assert result.labels.tolist() == [0, 1] * 5000
    assert result.stats["distance_calls"] < 100


def lsdbc_by_definition(distance, k, factor):
    radii = np.sort(distance)[:, k]
    lists = [np.flatnonzero(row <= r) for row, r in zip(distance, radii, strict=True)]
    seeds, noise, cores = {}, set(), set()
    first_equal = (distance == 0).argmax(1)
    for seed in sorted(range(len(radii)), key=lambda p: (radii[p], first_equal[p])):
        if seed in seeds or radii[seed] == math.inf:
            continue
        if radii[lists[seed]].min() < radii[seed]:
            noise.add(seed)
            continue
        seeds[seed], waiting = seed, [seed]
        for p in waiting:
            cores.add(p)
            added = [q for q in lists[p] if q not in seeds]
            seeds |= dict.fromkeys(added, seed)
            waiting += [q for q in added if q not in noise and radii[q] <= radii[seed] * factor]
    names = list(dict.fromkeys(seeds[p] for p in sorted(cores)))
    rows = range(len(radii))
    return [names.index(seeds[p]) if p in seeds else -1 for p in rows], [p in cores for p in rows]


@pytest.mark.parametrize("capacity", [None, -500])
def test_lsdbc_follows_its_definition(capacity, tier, inject):
    if capacity:
        inject(pair_budget=lambda n: capacity)
    for points in flats(300), np.random.default_rng(0).integers(0, 9, (300, 3)):
        wanted = lsdbc_by_definition(cdist(points, points), 6, 2 ** (0.9 / 3))
        assert max(wanted[0]) > 1
        for index in "auto", "kdtree":
            assert outcome(gd.lsdbc(points, 6, 0.9, index=index)) == wanted
    strings = words(120)
    distance = np.array([[Levenshtein.distance(a, b) for b in strings] for a in strings])
    assert outcome(gd.lsdbc(strings, 4, 1, dim=2)) == lsdbc_by_definition(distance, 4, 2**0.5)
    graph = nx.disjoint_union_all([nx.barbell_graph(5, 4), nx.path_graph(3)])
    wanted = lsdbc_by_definition(nx.floyd_warshall_numpy(graph), 3, 2**0.5)
    assert outcome(gd.lsdbc(graph, 3, 1, dim=2)) == wanted


def test_lsdbc_s_weights_are_repeated_rows():
    points, weights = flats(120), np.random.default_rng(0).integers(1, 4, 120)
    rows = np.repeat(np.arange(120), weights)
    repeated = gd.lsdbc(points[rows], 7, 1).labels
    assert gd.lsdbc(points, 7, 1, weights=weights).labels[rows].tolist() == repeated.tolist()
    plain = gd.lsdbc(points, 7, 1).labels
    assert plain.max() > 1
    assert gd.lsdbc(points, 3, 1, weights=[0.5] * 120).labels.tolist() == plain.tolist()
    assert gd.lsdbc(points[rows], 7, 1, duplicates="once").labels.tolist() == plain[rows].tolist()


@pytest.mark.parametrize("border", ["nearest", "first", "noise", lambda row, cores: cores[-1]])
def test_subclu_is_dbscan_in_every_subspace(border):
    rng = np.random.default_rng(0)
    points = rng.integers(0, 90, (200, 4))
    points[:40, :3], points[40:80, 2:] = rng.integers(0, 4, (40, 3)), rng.integers(50, 55, (40, 2))
    subspaces = [s for size in range(1, 5) for s in itertools.combinations(range(4), size)]
    every = {s: gd.dbscan(points, 1.5, 7, key=list(s), border=border) for s in subspaces}
    wanted = {s: outcome(result) for s, result in every.items() if result.n_clusters}
    assert (0, 1, 2) in wanted and len(wanted) < 15
    assert {s: outcome(r) for s, r in gd.subclu(points, 1.5, 7, border=border).items()} == wanted
    assert list(gd.subclu(points, 1.5, 7, max_dim=2)) == [s for s in wanted if len(s) <= 2]


def test_results_pickle_and_subclu_s_place_new_rows():
    points = flats(200)
    for data, key in (points, None), (points.tolist(), [2, 0]), (pd.DataFrame(points[:, 1]), None):
        found = pickle.loads(pickle.dumps(gd.subclu(data, 0.03, 6, key=key)))
        assert found and all((r.predict(data) == r.labels).all() for r in found.values())
    for call in CALLS.values():
        result = call(points)
        loaded = pickle.loads(pickle.dumps(result))
        assert loaded.representatives().tolist() == result.representatives().tolist()


def test_subclu_refuses_an_endless_run_before_it_starts_on_a_size():
    with pytest.raises(ValueError, match=r"more than 5,000 sets .* size 2\. Pass max_dim=1"):
        gd.subclu(np.zeros((5, 101)), 1, 2)
    assert len(gd.subclu(np.zeros((5, 3)), 1, 2, max_subspaces=7)) == 7
    with pytest.raises(ValueError, match="max_dim=2"):
        gd.subclu(np.zeros((5, 3)), 1, 2, max_subspaces=6)


CALLS = {
    "snn": lambda points, **o: gd.snn(points, 4, 2, 3, **o),
    "predecon": lambda points, **o: gd.predecon(points, 1, 3, **{"delta": 0.1} | o),
    "four_c": lambda points, **o: gd.four_c(points, 1, 3, **o),
    "copac": lambda points, **o: gd.copac(points, 4, 0.1, 3, **o),
    "eric": lambda points, **o: gd.eric(points, 4, 3, **o),
    "lsdbc": lambda points, **o: gd.lsdbc(points, 4, 1, **o),
}


@pytest.mark.parametrize("name", CALLS)
def test_degenerate_input_has_a_defined_result(name):
    call, spreads = CALLS[name], name in ("copac", "eric")
    for empty in [], np.empty((0, 3)):
        assert call(empty).labels.tolist() == [] and gd.subclu(empty, 1, 2) == {}
    assert call(np.ones((20_000, 3))).labels.tolist() == [-spreads] * 20_000
    assert call(np.arange(9) / 4).n_clusters == (not spreads)
    assert call([(x / 4, 7, 7) for x in range(9)]).n_clusters == 1
    if name in ("predecon", "four_c"):
        assert call([[0, 0]]).labels.tolist() == [-1]
    else:
        with pytest.raises(ValueError, match=r"k=4 needs \d objects, but only 3"):
            call(np.eye(3))
    with pytest.raises(ValueError, match=r"row 1 .* missing"):
        call([[0, 0], [0, np.nan]] * 4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("predecon", {"kappa": 0.5}, "kappa must be 1 or more"),
        ("predecon", {"kappa": math.inf}, "kappa must be finite"),
        ("predecon", {"max_dim": -1}, "max_dim"),
        ("four_c", {"delta": 2}, "0 to 1"),
        ("four_c", {"key": lambda row: row * 1e200}, "Scale the columns"),
        ("copac", {"filter": "relative"}, "alpha above 1"),
        ("copac", {"alpha": 85}, "alpha from 0 to 1"),
        ("eric", {"weighting": "gauss"}, "weighting must be one of"),
        ("eric", {"key": lambda row: np.resize(row, 6000)}, "past the limit"),
        ("lsdbc", {"key": str}, "Pass dim="),
        ("lsdbc", {"weights": [-1] * 20}, "negative"),
        ("snn", {"mutual": "no"}, "mutual must be one of"),
    ],
)
def test_bad_parameters_name_their_cause(name, options, message):
    with pytest.raises(ValueError, match=message):
        CALLS[name](flats(20), **options)


@pytest.mark.parametrize("name", ["copac", "eric"])
def test_far_neighbours_take_linear_memory(name):
    points = np.random.default_rng(0).random((20_000, 1)) * [1, 2, 3]
    CALLS[name](points[:4000], index="kdtree")  # compiles
    tracemalloc.start()
    result = CALLS[name](points, index="kdtree")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.sizes.tolist() == [20_000]  # 200 million pairs of neighbours
    assert peak < 150e6


@pytest.mark.parametrize("weight", [0, 1e-9, 0.1])
def test_lsdbc_refuses_weights_that_cannot_fill_a_list(weight):
    with pytest.raises(ValueError, match=r"total weight of 6.*scale the weights up"):
        gd.lsdbc(range(20), 5, 2, weights=[weight] * 20)


@pytest.mark.parametrize("weighting", [None, "erfc"])
def test_the_compiler_changes_no_bit_of_a_local_model(weighting, inject):
    def models():
        return gd.COPAC(12, 0.1, weighting=weighting).bind(gd.Data(flats(200)), gd.Run()).space

    p, q = np.triu_indices(200)
    in_numpy = models()
    distances = in_numpy.distances(p, q)
    inject(small=0)
    compiled = models()
    assert np.array_equal(compiled.axes, in_numpy.axes)
    assert np.array_equal(compiled.distances(p, q), distances)
