"""Sweeps equal `cluster` at each radius; curves and scores equal their definitions."""

import itertools
import math
import pickle
import subprocess
import sys
from collections import Counter
from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from oracle import expected
from rapidfuzz.distance import Levenshtein
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, pair_confusion_matrix

import gdbscan as gd
from gdbscan.binding import at_least, bind
from gdbscan.choosing.radii import (
    FOREST_PAIR_COST,
    FOREST_SEARCHES,
    STORED_PAIR_COST,
    cluster_at_radii,
)
from gdbscan.runtime.run import Run
from gdbscan.sklearn import DBSCAN

RADII = np.array([0, 1, 1.5, 2, 3, 4.0])


def grid(seed, n=90):
    """Whole coordinates, to give duplicates, and ties at each radius and between cores."""
    points = np.random.default_rng(seed).integers(0, 16, (n, 2)).astype(float)
    return points, cdist(points, points), list(map(tuple, points.tolist()))


def strings(seed, n=90):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abc"), rng.integers(1, 10))) for _ in range(n)]
    words = words[: n // 2] * 2 if seed % 2 else words
    return words, np.array([[Levenshtein.distance(a, b) for b in words] for a in words]), words


def labellings(data, radii, core, border="nearest", metric=None, index="auto"):
    run = gd.Run()
    bound = bind(
        data, gd.Ball(radii[-1], metric, index=index), core, None, None, None, "count", run
    )
    found = cluster_at_radii(radii, bound, border, run)
    return [(labels.tolist(), is_core.tolist()) for labels, is_core in found], run.seconds


WEIGHTS = np.random.default_rng(0).integers(0, 4, 90)
SIGNED = WEIGHTS - 1
CORES = {
    "count": (gd.MinPoints(4), lambda p, near: len(near) >= 4),
    "weight": (gd.MinWeight(6, WEIGHTS), lambda p, near: WEIGHTS[near].sum() >= 6),
    "monotone": (gd.Core(lambda p, near: len(near) > 3, True), lambda p, near: len(near) > 3),
    "signed": (gd.MinWeight(3, SIGNED), lambda p, near: SIGNED[near].sum() >= 3),
    "odd": (gd.Core(lambda p, near: len(near) % 3 == 0), lambda p, near: len(near) % 3 == 0),
}


@pytest.fixture
def sharing(inject):
    """Radii share a search wherever the budget allows, however quick a run would be."""
    inject(overrides={STORED_PAIR_COST: 0, FOREST_PAIR_COST: 0, FOREST_SEARCHES: 1.5})


@pytest.mark.parametrize("capacity", [10**6, 450, 120, 0])
@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("make", [grid, strings])
def test_each_radius_is_the_definition(inject, sharing, make, core, capacity):
    inject(pair_budget=lambda n: capacity)
    for seed, border in enumerate(["first", "nearest", "noise"]):
        data, distance, values = make(seed)
        wanted = [expected(distance <= r, CORES[core][1], border, distance, values) for r in RADII]
        assert labellings(data, RADII, CORES[core][0], border)[0] == wanted


@pytest.mark.parametrize("core", ["count", "weight", "monotone"])
def test_dense_data_takes_the_forest(inject, sharing, core):
    inject(pair_budget=lambda n: 2000)
    radii = np.append(RADII, 30)
    for seed in range(4):
        points, distance, values = grid(seed)
        found, steps = labellings(points, radii, CORES[core][0], index="brute")
        assert "tree" in steps and "pairs" not in steps and "index" not in steps
        wanted = [
            expected(distance <= r, CORES[core][1], "nearest", distance, values) for r in radii
        ]
        assert found == wanted


@pytest.mark.parametrize("largest", [0.1, 3])
def test_many_points_equal_dbscan(sharing, largest):
    points = np.random.default_rng(0).normal(size=(6000, 2)).round(2)
    radii = np.array([0.01, 0.03, 0.05, largest])
    found, steps = labellings(points, radii, gd.MinPoints(5))
    assert "pairs" in steps and "tree" not in steps
    assert [labels for labels, _ in found] == [gd.dbscan(points, r).labels.tolist() for r in radii]


def test_a_quick_index_beats_listing_dense_balls():
    points, radii = np.random.default_rng(0).uniform(size=(6000, 2)), np.array([0.01, 0.2, 0.3])
    found, steps = labellings(points, radii, gd.MinPoints(300))
    assert "tree" not in steps
    wanted = [gd.dbscan(points, eps, 300).labels.tolist() for eps in radii]
    assert [labels for labels, _ in found] == wanted


@pytest.mark.parametrize(("least", "weighted"), [(4, False), (9, True), (150, False)])
def test_widened_answers_equal_dbscan(inject, least, weighted):
    inject(overrides={STORED_PAIR_COST: 1})
    rng, radii = np.random.default_rng(least), np.geomspace(0.02, 3, 9)
    points = rng.normal(size=(6000, 2)) + 5 * rng.integers(3, size=(6000, 2))
    weights = rng.integers(0, 4, 6000) if weighted else None
    with Run() as run:
        bound = bind(
            points, gd.Ball(3), at_least(least, weights), None, None, weights, "count", run
        )
        found = cluster_at_radii(radii, bound, "nearest", run)
        for eps, (labels, is_core) in zip(radii, found, strict=True):
            want = gd.dbscan(points, eps, least, weights=weights)
            assert (labels == want.labels).all() and (is_core == want.is_core).all()
    assert len(run.choices) == 1


def test_other_spaces_equal_dbscan():
    rng, graph = np.random.default_rng(1), nx.gnm_random_graph(80, 110, seed=1)
    nx.set_edge_attributes(graph, {e: rng.integers(1, 9) / 10 for e in graph.edges}, "weight")
    sets = [set(rng.integers(0, 12, 5).tolist()) for _ in range(200)]
    radii = np.array([0.1, 0.2, 0.3, 0.5, 0.6])
    for data, metric in [
        (graph, None),
        (sets, None),
        (strings(0, 200)[0], "normalized_levenshtein"),
        (grid(0)[1] / 5, "precomputed"),
        (rng.normal(size=(200, 5)), "cosine"),
    ]:
        found = [labels for labels, _ in labellings(data, radii, gd.MinPoints(4), metric=metric)[0]]
        assert found == [gd.dbscan(data, r, 4, metric=metric).labels.tolist() for r in radii]


def test_a_costly_metric_is_asked_once_for_all_radii():
    values, options = list(range(0, 600, 3)), {"metric": lambda a, b: abs(a - b) ** 0.5}
    calls = gd.sweep(values, np.linspace(0.2, 4, 20), **options).stats["distance_calls"]
    assert calls <= 1.2 * gd.dbscan(values, 4, **options).stats["distance_calls"]


@pytest.mark.parametrize("noise", ["singletons", "class"])
@pytest.mark.parametrize("duplicates", ["count", "once"])
def test_the_table(noise, duplicates):
    points = grid(3)[0]
    truth = np.where(points[:, 1] > 13, -1, points[:, 0] // 4).astype(int)
    table = gd.sweep(points, [3, 1, 2, 1], 3, truth=truth, noise=noise, duplicates=duplicates)
    assert table.eps.tolist() == table["eps"].tolist() == [1, 2, 3] and len(table) == 3

    def scored(labels):
        return labels if noise == "class" else np.where(labels < 0, -1 - np.arange(90), labels)

    for row in table:
        result = gd.dbscan(points, row.eps, 3, duplicates=duplicates)
        (_, wrong), (missed, right) = pair_confusion_matrix(scored(truth), scored(result.labels))
        assert row == pytest.approx(
            {
                "eps": row.eps,
                "n_clusters": result.n_clusters,
                "noise": (result.labels < 0).sum(),
                "largest": result.sizes.max() / 90,
                "ari": adjusted_rand_score(scored(truth), scored(result.labels)),
                "pair_f": 2 * right / (2 * right + wrong + missed),
            }
        )
    assert table.best().ari == table.ari.max() == table.to_frame()["ari"].max()
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)


def test_truth_is_a_column_and_may_have_gaps():
    frame = pd.DataFrame({"name": ["ab", "ac", "ad", "xyz", "xyy"], "who": [*"aa", None, *"xx"]})
    table = gd.sweep(frame, [0, 1, 3], 2, key="name", truth="who")
    assert table.ari.tolist() == [0, 1, 0] and table.pair_f.tolist() == [0, 1, 0.5]


def test_an_empty_sweep():
    assert gd.sweep([], [1])[0] == {"eps": 1, "n_clusters": 0, "noise": 0, "largest": 0}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.sweep(["a"], 2), "several"),
        (lambda: gd.sweep(["a"], []), "from 1 to"),
        (lambda: gd.sweep(["a"], itertools.count()), "from 1 to"),
        (lambda: gd.sweep(["a"], [1, -1]), "0 or more"),
        (lambda: gd.sweep(["a"], [math.inf]), "finite"),
        (lambda: gd.sweep(["a"], [1], 2, core=gd.MinPoints(2)), "not both"),
        (lambda: gd.sweep(["a"], [1], truth=[1, 2]), "2 values for 1"),
        (lambda: gd.sweep(["a"], [1], truth=[None]), "missing"),
        (lambda: gd.sweep(["a"], [1]).best(), "no score"),
        (lambda: gd.sweep(["a"], [1], dbcv=True).best(), "two clusters"),
        (lambda: gd.suggest_eps(["a"] * 9), "1 distinct values"),
        (lambda: gd.suggest_eps([]), "Lower min_samples"),
        (lambda: gd.suggest_eps([0, 5], 2, max_eps=1), "max_eps"),
        (lambda: gd.suggest_eps([0, 5], core=lambda p, near: True), "monotone"),
        (lambda: gd.dbcv([0, 1], ["a", "b"], dim=1), "field|integer"),
        (lambda: gd.dbcv(np.arange(100_002), np.arange(100_002) % 2), "limit"),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("make", [grid, strings])
def test_the_curve_is_the_kth_distance_among_distinct_values(make):
    data, distance, values = make(1)
    first = [values.index(value) for value in set(values)]
    assert len(first) < len(values)
    for rows, options in [(first, {}), (range(90), {"duplicates": "count"})]:
        kth = np.sort(distance[np.ix_(rows, rows)])[:, 3]
        assert gd.suggest_eps(data, 4, **options).curve.tolist() == sorted(kth)


def test_the_knee_parts_clusters_from_noise_whatever_the_outliers():
    rng = np.random.default_rng(0)
    blobs = [rng.uniform(at, at + 1, (300, 2)) for at in (0, 4, 8)]
    points = np.concatenate([*blobs, rng.uniform(-10, 20, (60, 2)), [[1e9, 0]]])
    eps = gd.suggest_eps(points)
    assert np.sort(gd.dbscan(points, eps).sizes)[-3:] == pytest.approx([300] * 3, abs=5)
    assert eps == eps.eps < 1 and 0.9 < eps.share < 0.96
    assert len(eps.radii()) == 20 and 1.99 * eps < eps.radii()[-1] < 4 * eps
    assert pickle.loads(pickle.dumps(eps)).curve.tolist() == eps.curve.tolist()


@pytest.mark.parametrize(
    ("file", "column", "truth", "metric", "key", "least"),
    [
        ("names_patent_assignees.csv", "person_name", "leuven_id", "normalized_levenshtein",
         gd.text.clean, 0.8),
        ("titles_dblp_acm.csv.gz", "title", "entity_id", "jaccard", gd.text.words, 0.7),
    ],
)  # fmt: skip
def test_the_radius_for_real_names_is_near_the_best(
    shared, file, column, truth, metric, key, least
):
    frame = pd.read_csv(shared / "data" / file, keep_default_na=False)
    result = gd.dbscan(frame[column], "auto", 2, metric=metric, key=key)
    assert result.score(frame[truth])["pair_f"] > least


def most_stable_radius(words, distance):
    """The rule in the manual, from the components at every radius."""
    rows = Counter(words)
    values = list(rows)
    radii = sorted({distance(a, b) for a in values for b in values})
    partitions = {}
    for radius in radii:
        edges = [(a, b) for a in values for b in values if distance(a, b) <= radius]
        partition = set(map(frozenset, nx.connected_components(nx.Graph(edges))))
        if partition not in partitions.values():
            partitions[radius] = partition

    def span(part):
        birth = min(radius for radius in partitions if part in partitions[radius])
        later = [r for r in partitions if r > birth and part not in partitions[r]]
        return min(later, default=birth) - birth

    scores = {}
    for radius, partition in partitions.items():
        sizes = {part: sum(rows[value] for value in part) for part in partition}
        if any(
            n > 0.6 * len(words) and len(p) > max(0.6 * len(rows), 10) for p, n in sizes.items()
        ):
            break
        stability = sum(span(part) * (n if n > 1 else Fraction(1, 6)) for part, n in sizes.items())
        pairs = [n * (n - 1) // 2 for n in sizes.values()]
        scores[radius] = stability * (1 - Fraction(max(pairs), 3 * max(sum(pairs), 1)))
    return max(scores, key=scores.get)


@pytest.mark.parametrize("seed", range(12))
def test_strings_get_the_most_stable_radius_in_any_order(seed):
    rng = np.random.default_rng(seed)
    stems = rng.choice(list("abcdefgh"), (3 + seed, 9))
    rows = stems[rng.integers(len(stems), size=40)]
    rows[rng.random(rows.shape) < 0.03 * (1 + seed % 5)] = "x"
    words = ["".join(row) for row in rows]
    expected = most_stable_radius(words, Levenshtein.distance)
    assert gd.suggest_eps(words, 2) == gd.suggest_eps(words[::-1], 2) == expected
    assert gd.suggest_eps(words, 2, metric=lambda a, b: Levenshtein.distance(a, b)) == expected
    values, counts = np.unique(words, return_counts=True)
    assert gd.suggest_eps(values, 1, weights=counts) == expected


def test_auto_is_the_suggested_radius(tmp_path):
    words = ["Meier", "Meyer", "Meyers", "Okafor", "Okaforr", "Lindqvist"]
    points = np.random.default_rng(0).normal(size=(200, 2))
    for data, options in (words, {}), (points, {}), (words, {"by": [0, 0, 0, 1, 1, 1]}):
        eps = gd.suggest_eps(data, 2, **options)
        result = gd.dbscan(data, "auto", 2, **options)
        assert result.eps == eps > 0
        assert result.labels.tolist() == gd.dbscan(data, eps, 2, **options).labels.tolist()
    assert gd.dbscan(iter(words), "auto", 2).labels.tolist() == [0, 0, 0, 1, 1, -1]
    result.save(tmp_path / "model")
    assert gd.load(tmp_path / "model").eps == result.eps
    assert DBSCAN("auto", min_samples=2).fit(points).eps_ == gd.suggest_eps(points, 2)
    assert DBSCAN("auto", min_samples=2).fit_predict(words).tolist() == [0, 0, 0, 1, 1, -1]


@pytest.mark.parametrize(("words", "labels"), [([], []), (["a"], [-1]), (["a"] * 3, [0, 0, 0])])
def test_auto_serves_too_few_values_for_a_curve(words, labels):
    assert gd.dbscan(words, "auto", 2).labels.tolist() == labels


def paper_dbcv(distance, labels, dim):
    clusters = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    core, inner, sparseness = {}, [], []

    def reach(p, q):
        return max(core[p], core[q], distance[p, q])

    for rows in clusters:
        for p in rows:
            core[p] = np.mean([distance[p, q] ** -dim for q in rows if q != p]) ** (-1 / dim)
        edges = sorted(itertools.combinations(rows, 2), key=lambda e: (reach(*e), distance[e]))
        graph = nx.Graph((p, q, {"weight": rank}) for rank, (p, q) in enumerate(edges))
        tree = nx.minimum_spanning_tree(graph)
        inner.append([p for p in tree if tree.degree[p] > 1])
        sparseness.append(max(reach(*edge) for edge in tree.subgraph(inner[-1]).edges))
    total = 0
    for rows, own, sparse in zip(clusters, inner, sparseness, strict=True):
        apart = min(reach(p, q) for other in inner if other is not own for p in own for q in other)
        total += len(rows) * (apart - sparse) / max(apart, sparse)
    return total / len(labels)


@pytest.mark.parametrize(("dim", "gap"), [(2, 8), (3, 3), (5, 0)])
def test_dbcv_is_the_papers_in_any_row_order(dim, gap):
    rng = np.random.default_rng(dim)
    labels = rng.integers(-1, 3, 100)
    points = rng.normal(size=(100, dim)) + gap * labels[:, None]
    wanted = pytest.approx(paper_dbcv(cdist(points, points), labels, dim))
    assert gd.dbcv(points, labels) == gd.dbcv(points.tolist(), labels * 7) == wanted
    assert gd.dbcv(points[::-1], labels[::-1]) == wanted
    assert gd.dbcv(cdist(points, points), labels, metric="precomputed", dim=dim) == wanted


def test_dbcv_of_equal_values_parts_and_one_cluster():
    assert gd.dbcv(["a", "a", "b", "b", "b", "c"], [0, 0, 1, 1, 1, -1]) == pytest.approx(5 / 6)
    assert gd.dbcv(nx.Graph([(0, 1), (2, 3)]), [0, 0, 1, 1]) == 1
    assert math.isnan(gd.dbcv([1, 2, 3], [0, 0, 0]))


def test_dbcv_finds_the_radius_of_the_truth():
    rng, truth = np.random.default_rng(0), np.arange(150) % 3
    points = rng.normal(size=(150, 2)) + 12 * truth[:, None]
    table = gd.sweep(points, [0.2, 0.4, 3, 50], truth=truth, dbcv=True)
    assert table.best("dbcv") == table.best("ari") == table[2]
    assert table[2].dbcv == gd.dbcv(points, gd.dbscan(points, 3))


def test_scores_need_no_heavy_import():
    code = (
        "import sys, gdbscan as gd; gd.sweep(['a', 'b'], [1], truth=[0, 0]);"
        "assert not {'matplotlib', 'pandas', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_series_of_labels_is_aligned_with_the_rows():
    frame = pd.DataFrame({"x": [0, 1, 2, 10, 11, 13]}, index=[*"abcde", "labels"])
    labels = pd.Series([0, 0, 0, 1, 1, 1], frame.index, "Int64")
    assert gd.dbcv(frame, labels.iloc[[0, 3, 1, 4, 2, 5]]) == gd.dbcv(frame, labels.tolist()) > 0.5
