"""Every built-in passes the checks for plugin authors, and each check catches a broken plugin."""

import math
import random

import networkx as nx
import numpy as np
import pytest
from oracle import paper_gdbscan
from scipy import sparse

import gdbscan as gd
from gdbscan.registry import registry
from gdbscan.testing import check_core, check_index, check_metric, check_neighborhood, reference

pytestmark = pytest.mark.slow

_rng = random.Random(0)
NUMBERS = [_rng.randrange(200) for _ in range(60)]
WORDS = ["".join(_rng.choices("ab c", k=_rng.randint(0, 7))) for _ in range(60)]
POINTS = np.random.default_rng(0).integers(9, size=(60, 2)).astype(float)
SETS = [set(_rng.sample(range(12), _rng.randint(0, 5))) for _ in range(60)]
GRAPH = nx.gnm_random_graph(50, 120, seed=0)
MATRIX = abs(np.subtract.outer(NUMBERS, NUMBERS))
SMALL_GRAPHS = [nx.gnm_random_graph(4, edges % 6, seed=edges) for edges in range(8)]

# By the plugin that offers the metric. A new built-in with no entry here fails the test.
METRIC_DATA = {
    "gdbscan.spaces": MATRIX,
    "gdbscan.domains.strings": WORDS,
    "gdbscan.domains.names": WORDS,
    "gdbscan.domains.vectors": POINTS + 1,
    "gdbscan.domains.sets": SETS,
    "gdbscan.domains.graphs": GRAPH,
    "gdbscan.domains.whole_graphs": SMALL_GRAPHS,
    "gdbscan.domains.records": [
        {"n": n, "word": w[:1]} for n, w in zip(NUMBERS, WORDS, strict=True)
    ],
}
FIELDS = gd.Fields({"n": "euclidean", "word": ("osa", 9)})
RECORDS = METRIC_DATA["gdbscan.domains.records"][:40]
SPACES = [
    (WORDS[:40], None, [0, 1]),
    (WORDS[:40], "hamming", [1, 2]),
    (WORDS[:40], "token_set", [0, 0.3]),
    (WORDS[:40], "tfidf", [0, 0.6]),
    (WORDS[:40], "names", [0, 0.6]),
    (RECORDS, "gower", [0, 0.3]),
    (RECORDS, "fellegi_sunter", [0, 0.9]),
    (RECORDS, FIELDS, [0, 1]),
    (POINTS, None, None),
    (SETS[:40], None, [0, 0.5, 0.75]),
    (GRAPH, None, [1, 2]),
    (GRAPH, "structural", [0.4, 0.6]),
    (SMALL_GRAPHS, None, None),
    (SMALL_GRAPHS, "graph_edit", None),
    (MATRIX, "precomputed", [0, 12]),
    (sparse.coo_array(MATRIX * (MATRIX < 20)), "precomputed", [0, 12]),
    (sparse.random_array((60, 400), density=0.01, rng=0, format="csr"), None, None),
]


def built_in(kind):
    return {e.name: e for e in registry.entries(kind) if e.plugin.startswith("gdbscan.")}


@pytest.mark.parametrize("name", built_in("metric"))
def test_built_in_metrics_pass(name):
    objects = METRIC_DATA[built_in("metric")[name].plugin]
    if name in ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"):
        objects = np.random.default_rng(0).random((40, 12)) < 0.5
    if name == "tfidf":
        objects = WORDS
    if name == "days":
        objects = np.array(NUMBERS, "datetime64[D]")
    metric = FIELDS if name == "fields" else name
    assert check_metric(metric, objects) is None


@pytest.mark.parametrize("name", built_in("index"))
def test_built_in_indexes_pass(name):
    served = 0
    for objects, metric, radii in SPACES:
        try:
            check_index(name, objects, metric, radii)
            served += 1
        except ValueError as error:
            assert "cannot serve" in str(error)
    assert served


def test_built_in_predicates_pass():
    neighborhoods = {
        "ball": (WORDS, 1),
        "same": (WORDS, len),
        "where": (NUMBERS, lambda a, b: abs(a - b) < 5),
        "neighbors": (NUMBERS, lambda row: [row ^ 1]),
        "mutual_nearest": (POINTS, 3),
        "adjacent": (GRAPH, 2),
        "structural": (GRAPH, 0.4),
        "different": (WORDS, len),
    }
    one_way = {"nearest": (POINTS, 3), "reversed": (POINTS, gd.Nearest(3))}
    cores = {
        "min_points": [4],
        "min_weight": [300, NUMBERS],
        "core": [lambda p, n: max(n) > p, True],
    }
    own = {
        name for name, entry in built_in("neighborhood").items() if "variants" not in entry.plugin
    }
    assert own == {*neighborhoods, *one_way, "symmetrized"}
    check_neighborhood(gd.neighborhood("symmetrized", gd.Nearest(3), "either"), POINTS)
    for name, (objects, parameter) in one_way.items():
        check_neighborhood(gd.neighborhood(name, parameter), objects, directed=True)
    for name, (objects, parameter) in neighborhoods.items():
        check_neighborhood(gd.neighborhood(name, parameter), objects)
    check_neighborhood((gd.Ball(1) | gd.Same(len)) & gd.Ball(3), WORDS)
    for name, parameters in cores.items():
        check_core(gd.core(name, *parameters), NUMBERS)


def test_the_reference_loop_is_the_paper_s():
    labels, is_core = reference(
        NUMBERS, lambda a, b: abs(a - b) <= 4, lambda p, near: len(near) >= 4
    )
    wanted = paper_gdbscan(NUMBERS, lambda p, q: MATRIX[p, q] <= 4, lambda p, near: len(near) >= 4)
    assert (labels.tolist(), is_core.tolist()) == wanted


def gap(a, b):
    return abs(a - b)


@pytest.mark.parametrize(
    ("metric", "complaint"),
    [
        (lambda a, b: gap(a, b) + (a == 7 and b == 50), r"not symmetric.*row 7 \(7\)"),
        (lambda a, b: gap(a, b) + 1, "from itself"),
        (gd.Metric(lambda a, b: gap(a, b) + ({a, b} == {7, 50}), True), "triangle"),
        (gd.Metric(gap, lower_bound=lambda a, b: 9 * ({a, b} == {7, 8})), "lower_bound"),
        (lambda a, b, cutoff: min(gap(a, b), cutoff), "cutoff"),
        (lambda a, b: math.nan if a + b == 3 else gap(a, b), "nan"),
    ],
)
def test_check_metric_catches(metric, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_metric(metric, range(60))


class Faulty(gd.Index):
    def __init__(self, fault):
        self.fault = fault

    def cost(self, space, need):
        return 0

    def build(self, space, need, run):
        fault = self.fault

        class Lazy(gd.Textbook):
            def links(self, is_core):
                return np.zeros(len(is_core), np.intp)

        class Search(gd.Search):
            def within(self, rows, eps):
                pairs = space.within(rows, np.arange(space.n), eps)
                if fault == "open ball":
                    pairs = pairs.where((pairs.distance < eps) | (pairs.distance == 0))
                yield gd.Pairs.concatenate([pairs] * (2 if fault == "twice" else 1))

            def nearest(self, rows, k, eps):
                return super().nearest(rows, k - (fault == "too few"), eps)

            def answers(self, balls, eps, core, run):
                return Lazy(balls, core, run) if fault == "one cluster" else None

        return Search(space)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("open ball", r"(?s)lost row .* these 2 objects"),
        ("twice", r"(?s)repeats .* these 1 objects"),
        ("too few", r"(?s)nearest 4 lost .* these [45] objects"),
        ("one cluster", r"(?s)shortcut is wrong.* these 2 objects"),
    ],
)
def test_check_index_catches_and_shrinks(fault, complaint):
    check_index(Faulty(None), NUMBERS, gap)
    with pytest.raises(AssertionError, match=complaint):
        check_index(Faulty(fault), NUMBERS, gap)


class Ring(gd.Neighborhood):
    def __init__(self, steps, fault=None):
        self.steps, self.fault = steps, fault

    def bind(self, data, run):
        steps, fault = self.steps, self.fault

        class Bound(gd.Neighborhoods):
            n = data.n

            def neighbors(self, rows):
                return (gd.Pairs.around(row, (row + np.array(steps)) % self.n) for row in rows)

            def test(self, p, q):
                return p == q if fault == "test" else super().test(p, q)

        return Bound()


@pytest.mark.parametrize(
    ("neighborhood", "definition", "complaint"),
    [
        (Ring([0, 1]), None, "Not symmetric"),
        (Ring([-1, 1]), None, "not its own neighbour"),
        (Ring([-1, 0, 1], "test"), None, "test says False"),
        (Ring([-1, 0, 1]), lambda a, b: gap(a, b) <= 2, r"lost row 2 \(2\)"),
        (lambda a, b: (a, b) == (3, 20), None, "not symmetric"),
    ],
)
def test_check_neighborhood_catches(neighborhood, definition, complaint):
    check_neighborhood(Ring([-1, 0, 1]), range(30))
    with pytest.raises(AssertionError, match=complaint):
        check_neighborhood(neighborhood, range(30), definition)


@pytest.mark.parametrize(
    ("core", "definition", "complaint"),
    [
        (gd.Core(lambda p, near: np.mean(near) > 100, monotone=True), None, "not monotone"),
        (gd.Core(lambda p, near, starts: p > p.mean(), batch=True), None, "alone in its block"),
        (gd.MinPoints(3), lambda p, near: len(near) > 3, "by the definition"),
    ],
)
def test_check_core_catches(core, definition, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_core(core, NUMBERS, definition)


class Parity(gd.Neighborhood):
    """Its extender binds the fitted and the new numbers together, perhaps with a mistake."""

    def __init__(self, shift=0, narrows=True):
        self.shift = shift
        self.narrows = narrows

    def bind(self, data, run):
        return gd.Same(lambda x: x % 2).bind(data, run)

    def extender(self, fitted):
        def extend(new, run):
            numbers = fitted.data.objects + [x + self.shift for x in new.objects]
            everyone = self.bind(gd.Data(numbers), run)
            return fitted.among_members(everyone) if self.narrows else everyone

        return extend


def test_an_extender_is_held_to_the_relation():
    numbers = list(range(20))
    check_neighborhood(Parity(), numbers)
    for predicate in Parity(shift=1), gd.Ball(3) & Parity(shift=1):
        with pytest.raises(AssertionError, match=r"extender (lost|wrongly gives) the member"):
            check_neighborhood(predicate, numbers)
    with pytest.raises(AssertionError, match=r"rows of `fitted\.members`"):
        check_neighborhood(Parity(narrows=False), numbers)


def test_an_extender_that_confuses_the_directions_is_caught():
    class Backwards(gd.Ball):
        def extender(self, fitted):
            return super().extender(fitted._replace(outgoing=not fitted.outgoing))

    numbers = [1, 2, 3, 5, 8, 13, 21, 34, 55, 89]
    check_neighborhood(gd.Ball(abs), numbers, directed=True)
    with pytest.raises(AssertionError, match="extender"):
        check_neighborhood(Backwards(abs), numbers, directed=True)


@pytest.mark.parametrize("predicate", [gd.Nearest(2), gd.MutualNearest(1), gd.MutualNearest(3)])
def test_a_relation_that_depends_on_all_objects_is_not_blamed_for_that(predicate):
    rng = np.random.default_rng(0)
    for n in range(2, 14):
        check_neighborhood(predicate, rng.integers(12, size=n).tolist(), directed=True)


class Lossy(gd.Index):
    """It loses one pair in `every`, and multiplies the distances of the rest by `factor`."""

    approximate = True

    def __init__(self, every, factor=1, reports=True):
        self.every, self.factor, self.reports = every, factor, reports

    def cost(self, space, need):
        return 0

    def build(self, space, need, run):
        every, factor = self.every, self.factor

        class Scan(gd.Search):
            def within(self, rows, eps):
                p, q, d = self.space.within(rows, np.arange(self.n), eps)
                yield gd.Pairs(p, q, d * factor).where((p == q) | ((p + q) % every > 0))

        if self.reports:
            run.notes["recall"] = 1 - 1 / every
        return Scan(space)


def test_an_approximate_index_may_lose_a_few_pairs_and_nothing_else():
    numbers = list(range(40))
    check_index(Lossy(25), numbers, radii=[5])
    for index, complaint in (
        (Lossy(3), "finds only"),
        (Lossy(25, factor=0.9), "gives the distance"),
        (Lossy(25, reports=False), "recall"),
    ):
        with pytest.raises(AssertionError, match=complaint):
            check_index(index, numbers, radii=[5])
