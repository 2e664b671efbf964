"""One-way relations, and the symmetric ones made of them, against their definitions."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from rapidfuzz.distance import Levenshtein
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.runtime.policy import using
from gdbscan.testing import check_neighborhood

N = 40
RNG = np.random.default_rng(0)
POINTS = RNG.integers(7, size=(N, 2))  # These have ties and duplicates.
TABLE = pd.DataFrame(POINTS, columns=["x", "y"]).assign(
    row=range(N), radius=RNG.choice([0, 1, 2, 3, 5, np.inf], N), kind=RNG.integers(3, size=N)
)
XY = ["x", "y"]
DISTANCES = cdist(POINTS, POINTS)
RADII = TABLE.radius.to_numpy()
KINDS = TABLE.kind.to_numpy()
LINKS = RNG.random((N, N)) < 0.07


def in_radii(distances, radii):
    return distances <= radii[:, None]


def nearest(distances, k):
    return in_radii(distances, np.sort(distances)[:, min(k, len(distances) - 1)])


def is_left(a, b):
    return a.x < b.x


BALL = gd.Ball("radius", key=XY)
NEAREST = gd.Nearest(4, key=XY)
IN_BALL = in_radii(DISTANCES, RADII)
IN_NEAREST = nearest(DISTANCES, 4)
IS_LEFT = POINTS[:, :1] < POINTS[:, 0]
SAME_KIND = KINDS[:, None] == KINDS
RELATIONS = {
    "column": (BALL, IN_BALL),
    "series": (gd.Ball(TABLE.radius[::-1], key=XY), IN_BALL),
    "tree": (gd.Ball(RADII, key=XY, index="kdtree"), IN_BALL),
    "nearest": (NEAREST, IN_NEAREST),
    "function": (gd.Where(is_left), IS_LEFT),
    "lists": (gd.Neighbors(lambda row: np.flatnonzero(LINKS[row])), LINKS),
    "pairs": (gd.Neighbors(np.argwhere(LINKS)), LINKS),
    "sparse": (gd.Neighbors(scipy.sparse.csr_array(LINKS)), LINKS),
    "different": (gd.Different("kind"), ~SAME_KIND),
    "and": (gd.Ball(3, key=XY) & is_left, (DISTANCES <= 3) & IS_LEFT),
    "grouped": (gd.Same("kind") & BALL, SAME_KIND & IN_BALL),
    "or": (NEAREST | gd.Ball(0, key="x"), IN_NEAREST | (POINTS[:, :1] == POINTS[:, 0])),
    "across": (NEAREST & gd.Different(KINDS), IN_NEAREST & ~SAME_KIND),
}


def directions(predicate, near):
    yield predicate, near
    yield predicate.reversed(), near.T
    yield predicate.symmetrized("either"), near | near.T
    yield predicate.symmetrized("both"), near & near.T


def assert_clusters(result, near, is_core):
    """Cores are linked either way, and a border object is in the neighbourhood of a core."""
    np.testing.assert_array_equal(result.is_core, is_core)
    _, components = connected_components(near[np.ix_(is_core, is_core)], directed=False)
    np.testing.assert_array_equal(result.labels[is_core], components)
    for row in np.flatnonzero(~is_core):
        assert result.labels[row] in (set(components[near[is_core, row]]) or {-1})


@pytest.mark.parametrize(
    ("name", "budget"),
    [(name, 10**6) for name in RELATIONS]
    + [(name, 0) for name in ("tree", "nearest", "lists", "and", "grouped", "or")],
)
def test_each_direction_keeps_its_definition(name, budget):
    for predicate, near in directions(*RELATIONS[name]):
        near = near | np.eye(N, dtype=bool)
        table = near.tolist()
        with using(pair_budget=lambda n: budget):
            check_neighborhood(
                predicate, TABLE, lambda a, b, table=table: table[a.row][b.row], directed=True
            )
            result = gd.cluster(TABLE, predicate, gd.MinPoints(6), directed=True)
        assert_clusters(result, near, near.sum(axis=1) >= 6)


@pytest.mark.parametrize("budget", [0, 10**7])
@pytest.mark.parametrize(
    ("metric", "index"), [("euclidean", "grid"), ("cityblock", "kdtree"), ("cosine", "auto")]
)
def test_indexes_serve_radii_of_any_size(metric, index, budget):
    rng = np.random.default_rng(1)
    points = rng.integers(1, 45, size=(500, 2)).astype(float)
    space = gd.metric(metric).bind(gd.Data(points))
    distances = space.distances(*np.indices((500, 500)).reshape(2, -1)).reshape(500, 500)
    # Each radius is just the distance of some pair, so the ball's edge is tested.
    radii = np.sort(distances)[np.arange(500), rng.geometric(0.15, 500)]
    radii[:3] = 0, 1e300, np.inf
    relations = [
        *directions(gd.Ball(radii, metric, index=index), in_radii(distances, radii)),
        *directions(gd.Nearest(5, metric, index=index), nearest(distances, 5)),
    ]
    for predicate, near in relations:
        with using(small=0, pair_budget=lambda n: budget):
            result = gd.cluster(points, predicate, gd.MinPoints(8), directed=True)
        assert_clusters(result, near, near.sum(axis=1) >= 8)


def test_strings_and_dates_have_radii():
    rng = np.random.default_rng(2)
    words = ["".join(rng.choice(list("abc"), rng.integers(3, 8))) for _ in range(120)]
    check_neighborhood(
        gd.Ball(lambda word: len(word) // 3),
        words,
        lambda a, b: Levenshtein.distance(a, b) <= len(a) // 3,
        directed=True,
    )
    days = [datetime.date(2020, 1, day) for day in (1, 3, 9)]
    spans = [datetime.timedelta(days) for days in (2, 1, 5)]
    result = gd.cluster(days, gd.Ball(spans), gd.MinPoints(2), directed=True)
    assert result.is_core.tolist() == [True, False, False]


@pytest.mark.parametrize("n", [0, 1, 2])
def test_tiny_inputs(n):
    predicates = (
        gd.Ball(np.ones(n)),
        gd.Nearest(3),
        gd.Different(),
        gd.Neighbors(np.argwhere(np.ones((n, n)))),
    )
    for predicate in predicates:
        for each in predicate, predicate.reversed(), predicate.symmetrized("both"):
            result = gd.cluster(np.arange(n), each, gd.MinPoints(1), directed=True)
            assert result.labels.tolist() == [0] * n


def test_many_duplicates_groups_and_weights():
    rng = np.random.default_rng(3)
    points = rng.integers(7, size=(600, 2))
    radii, groups, weights = rng.integers(3, size=(3, 600))
    distances = cdist(points, points)
    for relation in (
        (gd.Ball(radii), in_radii(distances, radii)),
        (gd.Nearest(20), nearest(distances, 20)),
    ):
        for predicate, near in directions(*relation):
            near = near & (groups[:, None] == groups)
            result = gd.cluster(
                points, predicate, gd.MinWeight(15), by=groups, weights=weights, directed=True
            )
            assert_clusters(result, near, near @ weights >= 15)


def test_row_order_changes_no_partition():
    order = np.random.default_rng(4).permutation(N)
    for predicate, _ in [*directions(BALL, IN_BALL), *directions(NEAREST, IN_NEAREST)]:
        labels = gd.cluster(TABLE, predicate, gd.MinPoints(7), directed=True).labels[order]
        shuffled = gd.cluster(TABLE.iloc[order], predicate, gd.MinPoints(7), directed=True).labels
        np.testing.assert_array_equal(labels[:, None] == labels, shuffled[:, None] == shuffled)


def test_a_few_huge_radii_cost_only_their_own_balls():
    rng = np.random.default_rng(5)
    points = rng.random((20_000, 2))
    radii = 10 ** rng.uniform(-6, -2, len(points))
    radii[0] = 1e9
    for near in gd.Ball(radii), gd.Ball(radii).reversed(), gd.Ball(radii).symmetrized("both"):
        result = gd.cluster(points, near, gd.MinPoints(3), directed=True)
        assert result.stats["distance_calls"] < 500 * len(points)


def test_nearest_and_its_reverse_share_one_search():
    points = np.random.default_rng(6).random((2000, 2))
    near = gd.Nearest(5, index="kdtree")
    alone = gd.cluster(points, near, gd.MinPoints(6), directed=True, n_jobs=1)
    core = gd.MinPoints(6).over(near.reversed())
    result = gd.cluster(points, near, core, directed=True, n_jobs=1)
    assert result.stats["distance_calls"] < 1.3 * alone.stats["distance_calls"]
    lists = nearest(cdist(points, points), 5)
    assert_clusters(result, lists, lists.sum(axis=0) >= 6)


@pytest.mark.parametrize("how", [None, "either", "both"])
@pytest.mark.parametrize("name", ["column", "nearest", "pairs", "different"])
def test_a_function_sees_only_what_the_built_in_operands_accept(name, how):
    guard, accepted = RELATIONS[name]
    asked = np.zeros((N, N), bool)

    def recording(a, b):
        asked[a.row, b.row] = True
        return is_left(a, b)

    formula = recording & guard
    gd.cluster(TABLE, formula.symmetrized(how) if how else formula, gd.MinPoints(4), directed=True)
    np.fill_diagonal(asked, False)
    assert asked.any() and not (asked & ~accepted).any()


def test_pairs_listed_once_are_symmetric_unless_directed():
    for pairs in np.argwhere(LINKS), scipy.sparse.coo_matrix(LINKS):
        check_neighborhood(gd.Neighbors(pairs), range(N), lambda p, q: LINKS[p, q] or LINKS[q, p])


class Successor(gd.Neighborhood):
    def bind(self, data, run):
        return Successors(data.objects)


class Successors(gd.Neighborhoods):
    def __init__(self, numbers):
        self.numbers = np.array(numbers)
        self.n = len(numbers)

    def neighbors(self, rows):
        for row in rows:
            yield gd.Pairs.around(row, np.flatnonzero(self.numbers == self.numbers[row] + 1))

    def extended(self, data):
        return Successors([*self.numbers, *data.objects])


def test_a_plugin_may_be_one_way():
    with pytest.raises(ValueError, match=r"not symmetric.*directed=True"):
        gd.cluster([1, 2, 3], Successor(), gd.MinPoints(2))
    for predicate, expected in (Successor(), [-1, 0]), (Successor().reversed(), [0, -1]):
        result = gd.cluster([1, 2, 3], predicate, gd.MinPoints(1), directed=True)
        assert result.predict([0, 4]).tolist() == expected


@pytest.mark.parametrize(
    ("name", "budget"),
    [("ball", 0), ("nearest", 0), ("nearest", 10**6), ("function", 10**6), ("across", 10**6)],
)
def test_a_new_object_joins_a_core_that_has_it_as_a_neighbour(name, budget):
    rng = np.random.default_rng(7)
    rows = pd.DataFrame(rng.random((160, 2)) * 12, columns=XY)
    rows = rows.assign(radius=2 ** rng.uniform(-3, 1, 160), kind=rng.integers(2, size=160))
    old, new = rows[:100], rows[100:]
    among_old = cdist(old[XY], old[XY])
    to_new = cdist(old[XY], new[XY])
    in_ball = in_radii(to_new, old.radius.to_numpy()), to_new <= new.radius.to_numpy()
    differ = old.kind.to_numpy()[:, None] != new.kind.to_numpy()
    is_right = old.x.to_numpy()[:, None] < new.x.to_numpy()
    # For each old and new object: is the new a neighbour of the old, and the old one of the new?
    predicate, forth, back = {
        "ball": (BALL, *in_ball),
        "nearest": (NEAREST, in_radii(to_new, np.sort(among_old)[:, 4]), nearest(to_new.T, 3).T),
        "function": (
            gd.Ball(2, key=XY) & is_left,
            (to_new <= 2) & is_right,
            (to_new <= 2) & ~is_right,
        ),
        "across": (BALL & gd.Different("kind"), in_ball[0] & differ, in_ball[1] & differ),
    }[name]
    expected = forth, back, forth | back, forth & back
    for (each, _), near in zip(directions(predicate, IN_BALL), expected, strict=True):
        result = gd.cluster(old, each, gd.MinPoints(2), directed=True)
        distances = np.where(near & result.is_core[:, None], to_new, np.inf)
        labels = np.where(distances.min(0) < np.inf, result.labels[distances.argmin(0)], -1)
        with using(pair_budget=lambda n: budget):
            np.testing.assert_array_equal(result.predict(new), labels)
        np.testing.assert_array_equal(result.predict(old), result.labels)


@pytest.mark.parametrize("name", ["series", "nearest", "sparse", "grouped", "across"])
def test_a_saved_result_binds_its_relation_again(name, tmp_path):
    for predicate, _ in directions(*RELATIONS[name]):
        result = gd.cluster(TABLE, predicate, gd.MinPoints(2), directed=True)
        result.save(tmp_path / "result")
        for again in gd.load(tmp_path / "result"), pickle.loads(pickle.dumps(result)):
            np.testing.assert_array_equal(again.labels, result.labels)
            assert repr(again.representatives()) == repr(result.representatives())


def test_a_result_keeps_its_own_radii():
    radii = np.array([1.0, 1.0, 1.0])
    result = gd.cluster([0, 1, 5], gd.Ball(radii), gd.MinPoints(2), directed=True)
    radii[:] = 100
    assert pickle.loads(pickle.dumps(result)).predict([2, 3]).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gd.Ball([1, 2]), "2 values for 40 rows"),
        (lambda: gd.Ball(-RADII, key=XY), "0 or more, unlike that of"),
        (lambda: gd.Ball(np.full(N, np.nan), key=XY), "0 or more, unlike .*nan"),
        (lambda: gd.Ball(RADII > 0, key=XY), "must be a number"),
        (lambda: gd.Ball("kind"), "holds the radii, and would be measured too"),
        (lambda: NEAREST, "directed=True"),
        (lambda: NEAREST.symmetrized("all"), "'either', 'both'"),
        (lambda: gd.Neighbors([(0, N)]), "from 0 to 39"),
        (lambda: gd.Neighbors(LINKS), "argwhere"),
        (lambda: gd.Neighbors(scipy.sparse.eye(3)), r"shape \(40, 40\)"),
        (lambda: gd.Neighbors(scipy.sparse.coo_array(([0], ([0], [1])), (N, N))), "stores zeros"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.cluster(TABLE.drop(columns="radius"), make(), gd.MinPoints(2))


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (gd.Ball(RADII, key=XY).symmetrized("both"), "radii of the new objects"),
        (BALL & gd.Different(KINDS), "keys of the new objects"),
        ((BALL & gd.Same(KINDS)).symmetrized("both"), "Pass it as by="),
        (gd.Neighbors([(0, 1)]), "cannot place new objects"),
    ],
)
def test_predict_says_what_it_lacks(predicate, message):
    result = gd.cluster(TABLE, predicate, gd.MinPoints(2), directed=True)
    with pytest.raises(TypeError, match=message):
        result.predict(TABLE)
