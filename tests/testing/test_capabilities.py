"""A plugin uses each capability by public names alone, and the checks catch a false one."""

import copy
import random
from collections import defaultdict

import networkx as nx
import numpy as np
import pytest

import gdbscan as gd
from gdbscan.testing import check_index, check_metric

_rng = random.Random(0)
NUMBERS = [_rng.randrange(200) for _ in range(40)]
WORDS = ["".join(_rng.choices("abc", k=_rng.randint(1, 6))) for _ in range(40)]
POINTS = np.random.default_rng(0).integers(9, size=(40, 2)).astype(float)
SETS = [set(_rng.sample(range(12), _rng.randint(1, 5))) for _ in range(40)]
GRAPH = nx.gnm_random_graph(40, 90, seed=0)


def by_first_axis(view, eps):
    x = view.points[:, 0]
    reach = view.limit(eps) ** (1 / view.power) * (1 + 1e-9)
    return lambda row: np.flatnonzero(abs(x - x[row]) <= reach)


def by_length(view, eps):
    lengths = np.array([len(string) for string in view.strings])
    return lambda row: np.flatnonzero(abs(lengths - lengths[row]) <= view.max_edits(eps))


def by_shared_element(view, eps):
    sets = np.split(view.elements, view.indptr[1:-1])
    postings = defaultdict(list)
    for row, elements in enumerate(sets):
        for element in elements:
            postings[element].append(row)
    return lambda row: np.unique([other for e in sets[row] for other in postings[e]])


def by_adjacency(view, eps):
    def candidates(row):
        node = view.nodes[row]
        near = [node, *view.heads[view.indptr[node] : view.indptr[node + 1]]]
        return np.flatnonzero(np.isin(view.nodes, near))

    return candidates


class Filter(gd.Index):
    """A view proposes candidates, and the space decides."""

    def __init__(self, kind, propose):
        self.kind, self.propose = kind, propose

    def refusal(self, space, need):
        return None if space.view(self.kind) else "it needs another kind of object"

    def cost(self, space, need):
        return 0

    def build(self, space, need, run):
        candidates = self.propose(space.view(self.kind), need.eps)

        class Search(gd.Search):
            def within(self, rows, eps):
                for row in rows:
                    yield space.within(np.array([row]), candidates(row), eps)

        return Search(space)


@pytest.mark.parametrize(
    ("kind", "propose", "objects", "metric", "eps"),
    [
        (gd.PointView, by_first_axis, POINTS, "euclidean", 1),
        (gd.PointView, by_first_axis, POINTS + 1, "cosine", 0.001),
        (gd.StringView, by_length, WORDS, "levenshtein", 1),
        (gd.SetView, by_shared_element, SETS, "jaccard", 0.5),
        (gd.GraphView, by_adjacency, GRAPH, "structural", 0.5),
    ],
)
def test_a_plugin_indexes_built_in_objects(kind, propose, objects, metric, eps):
    index = Filter(kind, propose)
    check_index(index, objects, metric, [eps])
    ours = gd.dbscan(objects, eps, 3, metric=metric, index=index)
    brute = gd.dbscan(objects, eps, 3, metric=metric, index="brute")
    assert ours.n_clusters and ours.labels.tolist() == brute.labels.tolist()
    assert ours.stats["distance_calls"] < len(objects) ** 2
    with pytest.raises(ValueError, match="another kind"):
        gd.dbscan(NUMBERS, 1, metric=lambda a, b: abs(a - b), index=index)


class Shortcuts(gd.Index):
    """A scan with each shortcut for hierarchies, one of which may be wrong."""

    def __init__(self, fault):
        self.fault = fault

    def cost(self, space, need):
        return 0

    def build(self, space, need, run):
        fault, everyone = self.fault, np.arange(space.n)

        class Search(gd.Search):
            finds_minimum_edges = True

            def within(self, rows, eps):
                yield space.within(rows, everyone, eps)

            def any_nearest(self, rows, k, eps):
                return self.nearest(rows, k - (fault == "any_nearest"), eps)

            def kth_distances(self, k, eps, run):
                return np.zeros(space.n) if fault == "kth_distances" else None

            def minimum_edges(self, rows, forest, run):
                others = everyone[::2] if fault == "minimum_edges" else everyone
                yield forest.best_edges(space.within(rows, others, forest.bounds.max()))

            def skeleton(self, core, eps, ties, run):
                pairs = space.within(everyone, everyone, eps)
                return iter([pairs.where(pairs.p + pairs.q < 30) if fault == "skeleton" else pairs])

        return Search(space)


@pytest.mark.parametrize("fault", ["any_nearest", "kth_distances", "minimum_edges", "skeleton"])
def test_check_index_catches_a_wrong_shortcut_for_hierarchies(fault):
    check_index(Shortcuts(None), NUMBERS, radii=[40])
    with pytest.raises(AssertionError, match=fault):
        check_index(Shortcuts(fault), NUMBERS, radii=[40])


class Line(gd.Space):
    is_pairwise = True

    def __init__(self, data):
        super().__init__(data.n)
        self.x = np.array(data.objects, float)

    def measure(self, p, q, cutoff):
        return abs(self.x[p] - self.x[q])

    def keep(self, rows):
        self.x = self.x[rows]

    def extended(self, data):
        space = copy.copy(self)
        space.x = np.append(self.x, data.objects)
        space.n = len(space.x)
        return space


class ScaledByAll(Line):
    def __init__(self, data):
        super().__init__(data)
        self.x /= self.x.sum()


class NarrowView(Line):
    def view(self, kind):
        if kind is not gd.PointView:
            return super().view(kind)
        return gd.PointView(self.x[:, None], 1, lambda eps: eps / 2, np.asarray)


class SmallDiameter(Line):
    diameter = 10


class RoundedInTransit(Line):
    def portable(self, data):
        return self.x // 10


class ShiftsNewObjects(Line):
    def extended(self, data):
        return super().extended(gd.Data([x + 1 for x in data.objects]))


def measure_of(space):
    return type("Plugin", (gd.Measure,), {"bind": lambda self, data: space(data)})()


@pytest.mark.parametrize(
    ("space", "complaint"),
    [
        (ScaledByAll, "is_pairwise or learnt"),
        (NarrowView, "PointView rules out"),
        (SmallDiameter, "diameter"),
        (RoundedInTransit, "portable"),
        (ShiftsNewObjects, "extended"),
    ],
)
def test_check_metric_catches_a_false_capability(space, complaint):
    check_metric(measure_of(Line), NUMBERS)
    with pytest.raises(AssertionError, match=complaint):
        check_metric(measure_of(space), NUMBERS)


def test_check_metric_catches_a_graph_that_is_read_but_not_kept():
    class Degrees(Line):
        def __init__(self, data):
            super().__init__(gd.Data([degree for _, degree in data.graph.degree]))

    with pytest.raises(AssertionError, match="graph_snapshot"):
        check_metric(measure_of(Degrees), GRAPH)
