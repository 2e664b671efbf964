"""What a plugin's predicates and metrics declare, with public names only."""

from dataclasses import dataclass
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest

import gdbscan as gd

PAIR = gd.MinPoints(2)


class Edges(gd.Neighborhood):
    reads_graph = True

    def bind(self, data, run):
        return EdgeLists(data.graph)


class EdgeLists(gd.Neighborhoods):
    def __init__(self, matrix):
        self.n = matrix.shape[0]
        self.adjacent = matrix.toarray() != 0

    def neighbors(self, rows):
        return (gd.Pairs.around(row, np.flatnonzero(self.adjacent[row])) for row in rows)


@pytest.mark.parametrize(
    "near", [Edges(), Edges() & (lambda u, v: True), gd.Where(lambda u, v: False) | Edges()]
)
def test_a_graph_predicate_gets_the_graph_from_a_matrix(near):
    matrix = nx.to_scipy_sparse_array(nx.Graph([(0, 1), (1, 2), (3, 4)]))
    result = gd.cluster(matrix, near, PAIR)
    assert result.clusters() == [{0, 1, 2}, {3, 4}]
    assert result.predict([4, 0]).tolist() == [1, 0]


def test_an_extender_gets_its_own_bound_form_and_is_asked_once():
    asked = []

    class Remainders(gd.Neighborhoods):
        def __init__(self, numbers):
            self.n = len(numbers)
            self.remainders = np.array(numbers) % 3

        def neighbors(self, rows):
            for row in rows:
                yield gd.Pairs.around(row, np.flatnonzero(self.remainders == self.remainders[row]))

    class Congruent(gd.Neighborhood):
        def bind(self, data, run):
            return Remainders(data.objects)

        def extender(self, fitted):
            asked.append(fitted.members.tolist())
            old = fitted.bound.remainders.tolist()
            return lambda new, run: fitted.among_members(Remainders(old + new.objects))

    result = gd.cluster([0, 3, 1, 4, 2], Congruent() & gd.Ball(10), PAIR)
    assert result.predict([7, 5, 6]).tolist() == [1, -1, 0]
    assert result.predict([300]).tolist() == [-1]
    assert asked == [[0, 1, 2, 3]]


def test_a_subclass_predicts_like_its_parent_only_if_it_binds_like_it():
    class Renamed(gd.Ball):
        pass

    class Halved(gd.Ball):
        def bind(self, data, run):
            return super().bind(gd.Data([x / 2 for x in data.objects]), run)

    assert gd.cluster([10, 11], Renamed(1), PAIR).predict([12, 13]).tolist() == [0, -1]
    with pytest.raises(TypeError, match="Halved cannot place"):
        gd.cluster([10, 12], Halved(1), PAIR).predict([14])


@dataclass(frozen=True)
class Length:
    metres: float


def gap(a, b):
    raise AssertionError("The registered equivalent should have been used.")


@dataclass(frozen=True)
class Lengths(gd.Measure):
    def bind(self, data):
        return gd.Metric(lambda a, b: abs(a.metres - b.metres)).bind(data)

    def is_default_for(self, data):
        return isinstance(data.objects[0], Length | str)

    def recognize(self, function):
        return self if function is gap else None

    def convert_radius(self, eps):
        return eps.metres if isinstance(eps, Length) else None


def test_a_plugin_s_metric_is_a_default_and_knows_functions_and_radii(register):
    class Plugin:
        @gd.hookimpl
        def gdbscan_metrics(self):
            return {"lengths": Lengths()}

    lengths = [Length(1), Length(2), Length(9)]
    with pytest.raises(TypeError, match="no default metric for row 0"):
        gd.dbscan(lengths, 1, 2)
    register(Plugin())
    assert gd.dbscan(lengths, 1, 2).labels.tolist() == [0, 0, -1]
    assert gd.dbscan(lengths, 1, 2, metric=gap).labels.tolist() == [0, 0, -1]
    assert gd.Ball(Length(3)) == gd.Ball(3, "lengths")
    # It claims strings too, but the built-in metrics are asked first.
    assert gd.dbscan(["cat", "cot"], 1, 2).n_clusters == 1


@pytest.mark.parametrize("total", [-2.5, 0, 0.3, 3, 2**70, np.inf, -np.inf])
@pytest.mark.parametrize(
    "values",
    [[0, 1, 2], [1.0, 2.0], [0.1, 0.2, 1.0], [-1, 2], [-0.1, 0.2, 1.0], [2**69, 1], [1e300, 1.0]],
    ids=str,
)
def test_weights_in_parts_follow_the_rule_for_the_whole(total, values):
    from gdbscan.pairs import Block
    from gdbscan.predicates.weights import WeightKinds, WeightScale, weight_at_least

    weights = np.sort(np.array(values * 3))
    halves = np.array_split(weights, 2)
    kinds = WeightKinds.of(halves[0]).plus(WeightKinds.of(halves[1]))
    scale = WeightScale.of(total, kinds)
    units = np.concatenate([scale.units(half) for half in halves]).tolist()
    whole = weight_at_least(total, weights)
    least = total - 1e-12 * abs(total) if kinds.fractions and abs(total) < np.inf else total
    rng = np.random.default_rng(0)
    for _ in range(30):
        rows = np.flatnonzero(rng.random(len(weights)) < 0.4)
        expected = sum(map(Fraction, weights[rows].tolist())) >= least
        assert (sum(units[row] for row in rows) >= scale.threshold) == expected
        assert whole.test(Block(np.array([0]), np.array([0, len(rows)]), rows))[0] == expected
