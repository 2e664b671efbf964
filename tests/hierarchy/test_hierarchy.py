"""OPTICS and HDBSCAN against their definitions, through every way to grow the spanning forest."""

import json
import math
import random

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hierarchy_oracle import (
    core_distances,
    partition,
    spanning_weights,
    textbook_hdbscan,
    textbook_optics,
)
from oracle import outcome
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from scipy import sparse
from scipy.cluster import hierarchy as scipy_hierarchy
from scipy.spatial import distance as scipy_distance
from sklearn.cluster import cluster_optics_xi
from sklearn.metrics import adjusted_rand_score

import gdbscan as gd
from gdbscan.domains.vectors.indexes import KDTree
from gdbscan.hierarchy.candidates import CandidateEdges
from gdbscan.hierarchy.spanning import MAX_EXHAUSTIVE_ROUNDS
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.indexes.memoized import COSTLY_DISTANCE


def blobs(rng, n, d, whole=False):
    points = rng.normal(size=(n, d)) * rng.choice([0.3, 1, 3], (n, 1)) + 12 * rng.integers(
        3, size=(n, 1)
    )
    return np.round(2 * points) if whole else points


def vectors(d, whole, **options):
    def make(rng):
        points, total = blobs(rng, 300, d, whole), 0
        for column in points.T:
            total = total + (column[:, None] - column) ** 2
        return points, np.sqrt(total), options

    return make


def words(scorer, **options):
    def make(rng):
        strings = ["".join(rng.choice(list("abc"), rng.integers(1, 10))) for _ in range(300)]
        distance = process.cdist(strings, strings, scorer=scorer, dtype=float)
        return strings, distance, {"metric": scorer, **options}

    return make


def baskets(rng):
    sets = [set(rng.choice(25, rng.integers(1, 7)).tolist()) for _ in range(250)]
    return (
        sets,
        np.array([[len(a ^ b) / len(a | b) for b in sets] for a in sets]),
        {"index": "prefix"},
    )


def disjoint_sets(rng):
    """Most of these sets share nothing with any other, and some are duplicates."""
    sets = [set(rng.choice(500, rng.integers(1, 4)).tolist()) for _ in range(150)]
    sets = [sets[row] for row in rng.integers(150, size=250)] if rng.random() < 0.6 else sets
    return sets, np.array([[len(a ^ b) / len(a | b) for b in sets] for a in sets]), {}


def rounded_paths(lengths):
    """Sums that depend on the direction, and edges that add nothing to them."""

    def make(rng):
        graph = nx.barabasi_albert_graph(120, 1, seed=int(rng.integers(99)))
        graph.add_edges_from(rng.integers(120, size=(40, 2)).tolist())
        for edge in graph.edges.values():
            edge["weight"] = rng.choice(lengths)
        found = dict(nx.all_pairs_dijkstra_path_length(graph))
        distance = np.array([[found[u][v] for v in graph] for u in graph], float)
        return graph, np.minimum(distance, distance.T), {}

    return make


def roads(rng):
    graph = nx.gnm_random_graph(250, 280, seed=int(rng.integers(99)))
    for edge in graph.edges.values():
        edge["weight"] = int(rng.integers(9))
    distance = nx.floyd_warshall_numpy(graph)
    return graph, np.where(np.isinf(distance), np.nan, distance), {}


def entries(rng):
    _, distance, _ = vectors(2, True)(rng)
    p, q = np.nonzero(distance < 4)
    stored = sparse.coo_array((distance[p, q], (p, q)), distance.shape)
    return stored, np.where(distance < 4, distance, np.nan), {"metric": "precomputed"}


def matrix(dtype):
    def make(rng):
        """Its two directions differ by rounding, and some rows are infinitely far from the rest."""
        _, distance, _ = vectors(2, True)(rng)
        distance[:9, 9:] = distance[9:, :9] = np.inf
        given = (distance * rng.choice([1, 1 + 2e-7], distance.shape)).astype(dtype)
        distance = np.minimum(given, given.T).astype(float)
        return given, np.where(distance < np.inf, distance, np.nan), {"metric": "precomputed"}

    return make


def opaque(a, b, **_):
    return Levenshtein.distance(a, b)


SPACES = {
    **{
        f"{kind} {index}": vectors(d, whole, index=index)
        for kind, d, whole in [("lattice", 2, True), ("points", 5, False)]
        for index in ["brute", "kdtree", "grid", "blocks", "pivots", "vptree", "mtree"]
    },
    "words": words(Levenshtein.distance),
    "words signatures": words(Levenshtein.distance, index="signatures"),
    "normalized": words(Levenshtein.normalized_distance),
    "opaque": words(opaque),
    "opaque pivots": words(opaque, index="pivots"),
    "sets": baskets,
    "disjoint_sets": disjoint_sets,
    "roads": roads,
    "tenths": rounded_paths([0.1, 0.2, 0.3, 0.7, 1.1, 4.3]),
    "specks": rounded_paths([0, 1e-18, 0.1, 0.3, 0.3, 2.7, 2.7, 9.1]),
    "entries": entries,
    "matrix": matrix(np.float64),
    "matrix of float32": matrix(np.float32),
}


def assert_textbook(data, distance, options, min_samples, max_eps):
    core = core_distances(distance, lambda p, near: len(near) >= min_samples, max_eps)
    ordering = gd.optics(data, min_samples, max_eps=max_eps, **options)
    assert ordering.core_distances.tolist() == core
    found = ordering.order, ordering.reachability, ordering.predecessor
    assert [part.tolist() for part in found] == list(textbook_optics(distance, core, max_eps))

    result = gd.hdbscan(data, 6, min_samples, max_eps=max_eps, **options)
    weights = [weight for *_, weight in result.hierarchy.to_networkx().edges(data="weight")]
    assert sorted(weights) == spanning_weights(distance, core, max_eps)
    return ordering, result, core


def settings_for(space):
    """Pairs of `min_samples` and the share of pairs within `max_eps`. Each index gets all four."""
    halves = {"lattice": [(4, 1), (15, 0.2)], "points": [(1, 1), (4, 0.02)]}
    return halves.get(space.split()[0], halves["lattice"] + halves["points"])


@pytest.mark.parametrize(
    ("space", "min_samples", "share"),
    [(space, *setting) for space in SPACES for setting in settings_for(space)],
)
def test_order_tree_selection_and_cuts(space, min_samples, share):
    data, distance, options = SPACES[space](np.random.default_rng(min_samples))
    max_eps = math.inf if share == 1 else float(np.nanquantile(distance, share, method="higher"))
    ordering, result, core = assert_textbook(data, distance, options, min_samples, max_eps)
    for method in ("eom", "leaf"):
        labels, probabilities, scores = textbook_hdbscan(distance, core, max_eps, 6, method)
        selected = result.hierarchy.select(cluster_selection_method=method)
        assert selected.labels.tolist() == labels
        assert selected.probabilities == pytest.approx(probabilities)
        assert selected.outlier_scores == pytest.approx(scores)
    for eps in np.quantile([c for c in core if c < math.inf], [0.2, 0.8], method="higher"):
        wanted = outcome(gd.dbscan(data, eps, min_samples, **options))
        assert outcome(ordering.cut(eps)) == outcome(result.hierarchy.cut(eps)) == wanted


@pytest.mark.parametrize(
    "space", ["words", "normalized", "sets", "disjoint_sets", "lattice kdtree", "opaque"]
)
@pytest.mark.parametrize("min_samples", [1, 5])
def test_expanding_radii_and_tight_budgets(space, min_samples, monkeypatch, inject):
    radii = []

    def step(self, rows, above, probe, whole_balls=False):
        everyone = np.arange(self.space.n)
        needed = np.array(
            [probe(self.space.within(row, everyone, math.inf)) for row in rows[:, None]]
        )
        eps = min(needed[needed > above], default=math.inf)
        if len(radii) % 4 == 3 or eps >= self.need.eps:
            radii.append(None)
            return self.widest, self.need.eps
        radii.append(eps := float(np.median(needed[needed >= eps])))
        search = self.widest_choice.build(self.space, gd.Need(eps), self.run)
        return search, min(eps, self.need.eps)

    monkeypatch.setattr(ExpandingSearch, "step", step)
    inject(pair_budget=lambda n: n // 8)
    assert_textbook(*SPACES[space](np.random.default_rng(7)), min_samples, math.inf)
    assert any(radii)


@pytest.mark.parametrize("space", ["points kdtree", "lattice grid", "specks"])
def test_candidate_edges_are_few_where_balls_are_too_many_to_keep(space, monkeypatch, inject):
    data, distance, options = SPACES[space](np.random.default_rng(3))
    added, add = [], CandidateEdges.add
    inject(pair_budget=lambda n: 5 * n)
    monkeypatch.setattr(
        CandidateEdges, "add", lambda *args: (added.append(args[1].size), add(*args))
    )
    assert_textbook(data, distance, options, 40, math.inf)
    assert sum(added) < 20 * len(distance) or space == "specks"


def test_ties_and_far_parts_are_not_listed(monkeypatch):
    made, new = [], gd.Pairs.within
    monkeypatch.setattr(
        gd.Pairs, "within", lambda *args: (made.append(args[0].size), new(*args))[1]
    )
    halves = nx.path_graph(1000)
    nx.set_edge_attributes(
        halves, {edge: 1e6 if 500 in edge else 1 for edge in halves.edges}, "weight"
    )
    disjoint_sets = [{row} for row in range(4000)]
    for method, data, highest in [
        (gd.hdbscan, nx.star_graph(1000), 2),
        (gd.hdbscan, halves, 1e6 + 1),
        (gd.optics, halves, 1e6 + 1),
        (gd.hdbscan, disjoint_sets, 1),
        (gd.optics, disjoint_sets, 1),
    ]:
        made.clear()
        result = method(data, 5)
        assert getattr(result, "hierarchy", result).core_distances.max() == highest
        assert 0 < sum(made) < 50 * len(data)


def test_many_strings_go_through_the_filters():
    rng = random.Random(0)
    strings = list({"".join(rng.choices("ACGT", k=rng.randint(6, 8))) for _ in range(14_000)})
    brute = gd.hdbscan(strings, 5, index="brute")
    heights = brute.hierarchy.to_linkage()[:, 2]
    for index in "auto", "signatures":
        result = gd.hdbscan(strings, 5, index=index)
        assert "brute" not in result.stats["index"]
        assert np.array_equal(result.hierarchy.to_linkage()[:, 2], heights)
        assert outcome(result) == outcome(brute)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine", "haversine"])
@pytest.mark.parametrize("scale", [1, 1e-7])
def test_the_tree_agrees_with_brute_force_under_each_norm(metric, scale):
    points = blobs(np.random.default_rng(1), 1500, 2, whole=True) * scale
    tree, brute = (gd.optics(points, 4, metric=metric, index=i) for i in ("kdtree", "brute"))
    assert np.array_equal(tree.order, brute.order)
    assert np.array_equal(tree.reachability, brute.reachability)


@pytest.mark.parametrize("kind", ["weights", "fractions", "function", "both", "either"])
def test_other_core_predicates(kind):
    rng = np.random.default_rng(2)
    points, distance, _ = vectors(2, True)(rng)
    mass, colour = rng.integers(4, size=300) ** 3, {tuple(p): int(p.sum()) % 7 for p in points}
    mixed = gd.Core(lambda p, near: len({colour[tuple(q)] for q in near}) >= 6, monotone=True)

    def colours(near):
        return len({colour[tuple(points[q])] for q in near}) >= 6

    core, rule = {
        "weights": (gd.MinWeight(400, mass), lambda near: mass[near].sum() >= 400),
        "fractions": (gd.MinWeight(3, mass / 8), lambda near: mass[near].sum() >= 24),
        "function": (mixed, colours),
        "both": (gd.MinPoints(12) & mixed, lambda near: len(near) >= 12 and colours(near)),
        "either": (gd.MinPoints(12) | mixed, lambda near: len(near) >= 12 or colours(near)),
    }[kind]
    for max_eps in (5, math.inf):
        wanted = core_distances(distance, lambda p, near: rule(near), max_eps)
        ordering = gd.optics(points, core=core, max_eps=max_eps)
        assert ordering.core_distances.tolist() == wanted
        assert ordering.order.tolist() == textbook_optics(distance, wanted, max_eps)[0]
        assert outcome(ordering.cut(4)) == outcome(gd.cluster(points, gd.Ball(4), core))


def test_an_index_that_needs_no_radius_serves_alone():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 200))[rng.integers(40, size=5000)] + rng.normal(size=(5000, 200))
    result = gd.hdbscan(rows / np.arange(1, 201) ** 0.4, 25)
    assert (result.stats["index"], result.n_clusters) == ("blocks", 40)


def test_a_predicate_that_never_holds():
    never = gd.Core(lambda p, near: False, monotone=True)
    for options in ({"core": never}, {"min_samples": 99}):
        assert gd.optics(range(40), **options).order.tolist() == list(range(40))
        assert gd.hdbscan(range(40), allow_single_cluster=True, **options).n_clusters == 0


@pytest.mark.parametrize("seed", range(8))
def test_shuffling_changes_no_partition_and_weights_equal_repeats(seed):
    rng = np.random.default_rng(seed)
    points, counts = blobs(rng, 150, 2, whole=True), rng.choice([1, 1, 2, 9], 150)
    options = {"cluster_selection_method": ["eom", "leaf"][seed % 2]}
    weighted = gd.hdbscan(points, 8, 4, weights=counts, **options)
    rows = rng.permutation(np.repeat(np.arange(150), counts))
    repeated = gd.hdbscan(points[rows], 8, 4, **options)
    assert partition(repeated.labels) == partition(weighted.labels[rows])
    assert repeated.probabilities == pytest.approx(weighted.probabilities[rows])
    once = gd.hdbscan(points[rows], 8, 4, duplicates="once", **options)
    distinct, inverse = np.unique(points[rows], axis=0, return_inverse=True)
    assert partition(once.labels) == partition(
        gd.hdbscan(distinct, 8, 4, **options).labels[inverse]
    )


@pytest.mark.parametrize("seed", range(12))
def test_xi_follows_scikit_learn(seed):
    ordering = gd.optics(blobs(np.random.default_rng(seed), 400, 2, seed % 3 == 0), 6)
    for xi in (0.02, 0.1, 0.3):
        with np.errstate(all="ignore"):
            _, ranges = cluster_optics_xi(
                reachability=ordering.reachability, predecessor=ordering.predecessor,
                ordering=ordering.order, min_samples=6, xi=xi,
            )  # fmt: skip
        valleys = ordering.xi(xi)
        assert len(valleys.ranges) == len(ranges)
        plot = ordering.reachability[ordering.order]
        for (start, end), theirs in zip(valleys.ranges, ranges.tolist(), strict=True):
            # On the last way up, we leave out what lies steeply above the valley's rim.
            trimmed = end < theirs[1] and np.all(np.diff(plot[end:]) >= 0)
            assert [start, end] == theirs or (trimmed and (1 - xi) * plot[end + 1] > plot[start])


@pytest.mark.parametrize("whole", [False, True])
def test_xi_is_the_same_however_a_count_is_spelled(whole):
    points = blobs(np.random.default_rng(0), 400, 2, whole)
    wanted = gd.optics(points, 6, max_eps=2).xi().ranges.tolist()
    spellings = [{"core": gd.MinPoints(6)}]
    spellings += [{"min_samples": 6 * w, "weights": np.full(400, w)} for w in (1, 0.1, 1000)]
    if not whole:
        spellings.append({"core": gd.Core(lambda p, near: len(near) >= 6, monotone=True)})
    for options in spellings:
        assert gd.optics(points, max_eps=2, **options).xi().ranges.tolist() == wanted


def test_xi_counts_equal_rows_under_a_combined_core():
    core = gd.MinPoints(5) & gd.MinPoints(3)
    assert gd.optics(np.repeat(np.arange(50), 8), core=core).min_pts == 8


@pytest.mark.parametrize(("scale", "weight"), [(-1010, 0), (-1010, 200), (1000, -200)])
def test_units_change_no_cluster(scale, weight):
    _, distance, _ = vectors(2, False)(np.random.default_rng(0))
    wanted = gd.hdbscan(distance, 5, metric="precomputed")
    weights = np.full(300, 2.0**weight)
    found = gd.hdbscan(distance * 2.0**scale, 5 * weights[0], metric="precomputed", weights=weights)
    assert found.labels.tolist() == wanted.labels.tolist()
    assert found.probabilities == pytest.approx(wanted.probabilities)


@pytest.mark.parametrize("rounds", [0, 1, 2])
@pytest.mark.parametrize("space", ["lattice brute", "normalized"])
def test_kruskal_may_finish_what_boruvka_began(space, rounds, inject):
    inject(overrides={MAX_EXHAUSTIVE_ROUNDS: rounds})
    assert_textbook(*SPACES[space](np.random.default_rng(5)), 2, math.inf)


def test_long_strings_are_not_measured_again_in_each_round():
    rng = random.Random(0)
    lines = [""]
    for length in (2, 4, 8, 16, 32, 64):  # families within families
        lines = [line + "".join(rng.choices("abcdef", k=192 // length)) for line in lines * 3]
    result = gd.hdbscan(lines, 3, metric="normalized_levenshtein", index="brute")
    assert result.stats["distance_calls"] < 1.7 * len(lines) ** 2


class Scan(gd.Search):
    """A plugin's search. It lists pairs without distances, and says that it compares them all."""

    finds_minimum_edges = exhaustive = True

    def __init__(self, space, asked):
        super().__init__(space)
        self.asked = asked

    def within(self, rows, eps):
        yield self.space.within(rows, np.arange(self.n), eps)

    def pairs(self, positions, eps, joined):
        self.asked.add("pairs")
        return (pairs._replace(distance=None) for pairs in super().pairs(positions, eps, joined))

    def minimum_edges(self, rows, forest, run):
        self.asked.add("minimum_edges")
        return map(forest.best_edges, self.within(rows, forest.bounds.max()))


class Scanning(gd.Index):
    def __init__(self):
        self.asked = set()

    def cost(self, space, need):
        return space.n**2 * space.cost

    def build(self, space, need, run):
        return Scan(space, self.asked)


@pytest.mark.parametrize(("rounds", "route"), [(0, "pairs"), (math.inf, "minimum_edges")])
def test_a_plugins_exhaustive_search_takes_either_route(rounds, route, inject):
    inject(overrides={MAX_EXHAUSTIVE_ROUNDS: rounds})
    points, distance, options = vectors(2, True, index=Scanning())(np.random.default_rng(5))
    assert_textbook(points, distance, options, 2, math.inf)
    assert options["index"].asked == {route}


def test_a_plugins_metric_converts_the_radius_of_a_cut():
    class Metres(gd.Measure):
        def bind(self, data):
            return gd.metric("euclidean").bind(data)

        def convert_radius(self, eps):
            return 1000 * float(eps.removesuffix("km")) if isinstance(eps, str) else None

    ordering = gd.optics([0, 900, 5000], 2, metric=Metres())
    assert ordering.cut("1km").labels.tolist() == [0, 0, -1]


@pytest.mark.parametrize("max_eps", [-1, np.int64(-1), math.nan, "1", None, True])
def test_a_bad_max_eps_is_named(max_eps):
    with pytest.raises((TypeError, ValueError), match=r"^max_eps must be"):
        gd.optics(range(9), max_eps=max_eps)


def test_xi_leaves_out_a_far_outlier_at_the_end():
    valleys = gd.optics([*range(10), *range(100, 110), 9000], 3).xi()
    assert valleys.labels.tolist() == [0] * 10 + [1] * 10 + [-1]


def test_cases():
    for seed in range(5):
        x = np.random.default_rng(seed).permutation([0, 1, 2, 5, 8, 9, 10])
        assert sorted(map(sorted, gd.hdbscan(x, 3, 1).clusters())) == [[0, 1, 2], [8, 9, 10]]
    x = np.array([0.0, 1, 2, 50, 51, 52])
    matrix = abs(x[:, None] - x)
    assert gd.hdbscan(matrix, 3, metric="precomputed").labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert np.array_equal(matrix, abs(x[:, None] - x))
    assert gd.hdbscan(x, 2, 3).labels.tolist() == [0, 0, 0, 1, 1, 1]
    ordering = gd.optics(x, 3)
    assert ordering.core_distances.tolist() == [2, 1, 2, 2, 1, 2]
    assert ordering.cut(0.5).labels.tolist() == [-1] * 6
    assert ordering.cut(1).labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert gd.optics([0, 1, 2, 3], 3).cut(1).labels.tolist() == [0] * 4
    x = [0, 1, 2, 6, 7, 8, 100, 101, 102, 106, 107, 108]
    assert gd.hdbscan(x, 3, 1).sizes.tolist() == [3] * 4
    assert gd.hdbscan(x, 3, 1, cluster_selection_epsilon=10).sizes.tolist() == [6, 6]


def test_a_single_cluster():
    x = [*range(10), 50]
    assert gd.hdbscan(x, 3, 1).n_clusters == 0
    result = gd.hdbscan(x, 3, 1, allow_single_cluster=True)
    assert result.labels.tolist() == [0] * 11
    assert result.hierarchy.select(cluster_selection_epsilon=5).labels.tolist() == [0] * 10 + [-1]
    assert result.hierarchy.select(12).n_clusters == 0


@pytest.mark.parametrize("data", [[], [1.0], ["a"] * 2, ["a"] * 5000, np.zeros((0, 2))])
def test_degenerate_input(data):
    result, ordering = gd.hdbscan(data, 2), gd.optics(data, 2)
    assert result.labels.tolist() == [-1] * len(data)
    assert np.isfinite(result.outlier_scores).all()
    assert ordering.order.tolist() == list(range(len(data)))
    assert ordering.cut(0).n_clusters == ordering.xi().n_clusters == (len(data) > 1)


def test_exports():
    points = blobs(np.random.default_rng(3), 200, 2)
    result = gd.hdbscan(points, 10, 1)
    assert scipy_hierarchy.is_valid_linkage(linkage := result.hierarchy.to_linkage())
    assert linkage == pytest.approx(scipy_hierarchy.linkage(points, "single"))
    tree = result.condensed_tree()
    assert nx.is_arborescence(tree)
    for cluster, label in tree.nodes(data="label"):
        rows = [r for c in {cluster} | nx.descendants(tree, cluster) for r in tree.nodes[c]["rows"]]
        assert len(rows) == tree.nodes[cluster]["size"]
        assert label < 0 or sorted(rows) == np.flatnonzero(result.labels == label).tolist()


@pytest.mark.parametrize("method", [gd.optics, gd.hdbscan])
def test_refusals(method):
    with pytest.raises(ValueError, match=r"monotone=True.*sweep"):
        method(range(9), core=lambda p, near: True)
    with pytest.raises(ValueError, match=r"row 1 .* negative"):
        method(range(3), weights=[1, -1, 1])
    with pytest.raises(ValueError, match="not both"):
        method(range(9), min_samples=3, core=gd.MinPoints(3))
    with pytest.raises(ValueError, match="not symmetric"):
        method(range(50), metric=lambda a, b: abs(a - b) + (a == b + 1))
    with pytest.raises(ValueError, match="past max_eps"):
        result = method(range(9), max_eps=1)
        getattr(result, "hierarchy", result).cut(2)


@pytest.mark.parametrize("method", [gd.optics, gd.hdbscan])
def test_radii_for_dates_may_be_durations(method):
    def cut(data, eps, **options):
        result = method(data, 2, **options)
        return getattr(result, "hierarchy", result).cut(eps).labels.tolist()

    times = np.datetime64("2024-05-01") + np.array([0, 2, 4, 9, 60, 61], "m8[h]")
    hours = pd.Timedelta("2h")
    assert cut(times, hours) == cut(times, hours, max_eps=2 * hours) == [0, 0, 0, -1, 1, 1]
    with pytest.raises(TypeError, match="eps must be a number"):
        cut(range(9), hours)


@pytest.mark.parametrize("size", [10**30, 1e300])
def test_a_size_past_all_rows_leaves_noise(size):
    for options in ({}, {"min_samples": 2}, {"min_samples": 2, "weights": [3] * 9}):
        assert gd.hdbscan(range(9), size, **options).labels.tolist() == [-1] * 9


@pytest.mark.parametrize("k", [65, 700])
@pytest.mark.parametrize("whole", [False, True])
def test_core_distances_for_a_large_count(k, whole):
    points = np.unique(blobs(np.random.default_rng(k), 2500, 3, whole), axis=0)
    wanted = np.sort(scipy_distance.cdist(points, points))[:, k - 1]
    for max_eps in (math.inf, np.median(wanted) + 1e-9):
        found = gd.hdbscan(points, k, max_eps=max_eps, index="kdtree").hierarchy.core_distances
        assert found == pytest.approx(np.where(wanted <= max_eps, wanted, np.inf), rel=1e-14)


def test_a_bare_function_is_asked_about_each_pair_once():
    calls = gd.hdbscan(range(300), metric=lambda a, b: abs(a - b)).stats["distance_calls"]
    assert 300 * 299 / 2 <= calls < 300 * 299 / 2 + 300 * 8


def test_a_costly_metric_is_asked_about_no_pair_twice(inject):
    inject(overrides={COSTLY_DISTANCE: 0})
    rng = np.random.default_rng(0)  # in many dimensions, pivots rule out little
    points = rng.normal(size=(30, 40))[rng.integers(30, size=300)] + rng.normal(size=(300, 40)) / 9
    found = gd.optics(points.tolist(), metric=math.dist, index="pivots")
    assert found.stats["distance_calls"] < 300 * 299 / 2 + 300 * 8
    assert found.order.tolist() == gd.optics(points.tolist(), metric=math.dist).order.tolist()


def test_reference_cases(shared):
    folder, checked = shared / "reference", 0
    cases = json.loads((folder / "cases.json").read_text())
    for case in cases["cases"] if isinstance(cases, dict) else cases:
        given = case["parameters"]
        if not (
            case["algorithm"] in ("hdbscan", "hdbscan-cut", "optics-cut")
            or given.get("variant") == "sklearn"
        ):
            continue
        points = pd.read_csv(folder / case["data"]).drop(columns="truth").to_numpy()
        wanted, keep = np.loadtxt(folder / case["labels"], int), np.ones(len(points), bool)
        keep[case.get("ambiguous_rows", [])] = False
        if case["algorithm"] == "hdbscan":
            result = gd.hdbscan(
                points, given["min_cluster_size"], given["min_pts"],
                cluster_selection_method=given["method"],
                cluster_selection_epsilon=given["epsilon"],
            )  # fmt: skip
            labels = result.labels
            if "glosh" in case["id"]:
                scores = json.loads((folder / case["details"]).read_text())["glosh"]
                assert result.outlier_scores[keep] == pytest.approx(
                    np.array(scores)[keep], abs=1e-6
                )
        elif case["algorithm"] == "hdbscan-cut":
            linkage = gd.hdbscan(points, given["min_pts"]).hierarchy.to_linkage()
            labels = scipy_hierarchy.fcluster(linkage, given["n_clusters"], "maxclust")
        else:
            ordering = gd.optics(points, given["min_pts"], max_eps=given["max_eps"] or math.inf)
            result = ordering.xi(given["xi"]) if "xi" in given else ordering.cut(given["eps"])
            labels, keep = result.labels, keep if "xi" in given else result.is_core
        assert partition(labels[keep]) == partition(wanted[keep]), case["id"]
        checked += 1
    assert checked == 12


def test_football_conferences(shared):
    truth = pd.read_csv(shared / "data" / "graph_football_labels.csv", index_col="node")["label"]
    graph = nx.from_pandas_edgelist(pd.read_csv(shared / "data" / "graph_football_edges.csv"))
    labels = gd.hdbscan(graph, metric="structural").labels
    singletons = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
    assert adjusted_rand_score(truth[list(graph)], singletons) > 0.87


def test_an_estimate_for_one_radius_is_not_reused_for_another():
    rows = gd.Data(np.random.default_rng(0).normal(size=(4000, 64)))
    tree, need = KDTree(), gd.Need(12.0)
    fresh, used = (gd.metric("euclidean").bind(rows) for _ in range(2))
    assert tree.cost(used, gd.Need(0)) < tree.cost(used, need) == tree.cost(fresh, need)
