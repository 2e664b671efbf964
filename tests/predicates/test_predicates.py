"""What a user's functions see, and the errors for those that break a rule."""

import collections
import json
import math
from decimal import Decimal

import numpy as np
import pytest
from oracle import expected, outcome

import gdbscan as gd

PAIR = gd.MinPoints(2)


def close(a, b):
    return abs(a - b) <= 1


def test_bare_functions_are_where_and_core():
    result = gd.cluster([0, 1, 2, 9], close, lambda p, near: sum(near) >= 3)
    assert outcome(result) == ([0, 0, 0, 1], [False, True, True, True])
    even = gd.Same(lambda x: x % 2)
    assert gd.cluster([0, 1, 2, 3], close & even, PAIR).n_clusters == 0
    assert gd.cluster([0, 1, 8, 9], close | even, PAIR).n_clusters == 1


@pytest.mark.parametrize("symmetrize", ["either", "both"])
@pytest.mark.parametrize("batch", [False, True])
def test_a_one_way_rule_made_symmetric(symmetrize, batch):
    def rule(a, b):
        assert np.ndim(a) == np.ndim(b) == batch
        return (a - b <= 2) & (b - a <= 5)

    x = np.random.default_rng(0).integers(400, size=150)
    near = abs(x[:, None] - x) <= {"either": 5, "both": 2}[symmetrize]
    result = gd.cluster(x, gd.Where(rule, symmetrize=symmetrize, batch=batch), gd.MinPoints(4))
    assert outcome(result) == expected(near, lambda p, near: len(near) >= 4)


def test_a_batch_of_objects_is_an_array_of_them():
    same_length = gd.Where(
        lambda a, b: np.char.str_len(a.astype(str)) == [*map(len, b)], batch=True
    )
    assert gd.cluster(["a", "bb", "c"], same_length, PAIR).labels.tolist() == [0, -1, 0]
    near = gd.Metric(lambda a, b: abs(a - b).sum(axis=1), batch=True)
    assert gd.dbscan(np.array([[0, 0], [5, 5], [0, 1]]), 1, 2, metric=near).labels.tolist() == [
        0,
        -1,
        0,
    ]
    with pytest.raises(ValueError, match="one value for each"):
        gd.cluster([1, 2, 3], gd.Where(lambda a, b: True, batch=True), PAIR)


@pytest.mark.parametrize("n", [2, 10, 400])
@pytest.mark.parametrize("group", [None, 8, 100])
def test_a_one_way_rule_is_an_error_that_shows_the_objects(n, group):
    by = group and (lambda x: x // group)
    with pytest.raises(ValueError, match=r"not symmetric.*row \d+ \(\d+\) and row.*symmetrize="):
        gd.cluster(range(n), lambda a, b: b == a + 1, PAIR, by=by)
    with pytest.raises(ValueError, match=r"not symmetric.*from row \d+ \(\d+\) to row"):
        gd.dbscan(range(n), 1, 2, metric=lambda a, b: 1 if b == a + 1 else 5, by=by)


def test_a_one_way_filter_is_an_error():
    with pytest.raises(ValueError, match="not symmetric"):
        gd.cluster([*range(0, 600, 3), 1], gd.Ball(1) & (lambda a, b: a < b), PAIR)


def test_a_function_is_asked_once_for_each_pair_and_again_for_those_it_accepts():
    asked = collections.Counter()

    def near(a, b):
        asked[a, b] += 1
        return close(a, b)

    result = gd.cluster(range(200), near, lambda p, near: len(near) >= 3)
    assert not any(a == b for a, b in asked)
    assert asked.total() == result.stats["distance_calls"]
    assert asked.total() <= 200 * 199 / 2 + 199 + 2 * 128  # the last are the spot check


def test_functions_see_the_objects_themselves():
    objects = [object() for _ in range(7)]
    seen = {}

    def core(obj, near):
        seen[obj] = near
        return obj is not objects[2]

    def border(obj, cores):
        assert (obj, cores) == (objects[2], [objects[1], objects[3]])
        return cores[1]

    result = gd.cluster(objects, close, core, key=objects.index, border=border)
    assert seen == {obj: objects[max(row - 1, 0) : row + 2] for row, obj in enumerate(objects)}
    assert result.labels.tolist() == [0, 0, 1, 1, 1, 1, 1]


def test_a_border_function_may_return_a_copy_but_no_stranger():
    points = np.array([[0, 0], [1, 0], [2, 0], [3, 0], [4, 0]])
    arguments = points, gd.Ball(1), lambda p, near: p[0] != 2
    result = gd.cluster(*arguments, border=lambda p, cores: np.max(cores, axis=0))
    assert result.labels.tolist() == [0, 0, 1, 1, 1]
    for stranger in (None, points[0], "x"):
        with pytest.raises(ValueError, match=r"row 2 .*one of the cores"):
            gd.cluster(*arguments, border=lambda p, cores, stranger=stranger: stranger)


def test_the_second_core_test_is_asked_only_where_the_first_leaves_it_open():
    asked = []

    def second(p, near):
        asked.append(p)
        return True

    gd.cluster([0, 1, 5], close, PAIR & second)
    gd.cluster([0, 1, 5], close, PAIR | second)
    assert asked == [0, 1, 5]


class Failure(Exception):
    pass


def fail(*_):
    raise Failure


@pytest.mark.parametrize(
    "options",
    [
        {"neighborhood": fail},
        {"neighborhood": gd.Neighbors(fail)},
        {"neighborhood": gd.Ball(1, fail)},
        {"neighborhood": gd.Where(lambda a, b: a + b == 597 and fail(), threads=True)},
        {"core": fail},
        {"core": gd.Core(fail, threads=True)},
        *({name: fail} for name in ("key", "by", "weights", "border", "progress")),
    ],
)
def test_an_exception_reaches_the_caller(options):
    with pytest.raises(Failure):
        gd.cluster(range(300), **{"neighborhood": close, "core": gd.MinPoints(3), **options})


def test_stop_iteration_in_a_core_test_is_not_taken_for_the_end():
    with pytest.raises(RuntimeError) as caught:
        gd.cluster([0, 1], close, lambda p, near: next(q for q in near if q > p))
    assert isinstance(caught.value.__cause__, StopIteration)


@pytest.mark.parametrize("bad", [math.nan, -1])
def test_a_distance_that_is_none_names_both_rows(bad):
    with pytest.raises(ValueError, match=r"gave (nan|-1) for row [12] .* and row [12] "):
        gd.dbscan([0, 10, 20], 1, metric=lambda a, b: bad if a + b == 30 else 5)


@pytest.mark.parametrize("form", [list, set, iter, np.array, dict.fromkeys, lambda rows: rows * 2])
def test_listed_neighbours_come_in_any_collection(form, budget):
    lists = [[1], [0, 1, 2], [1], []]
    result = gd.cluster(list("abcd"), gd.Neighbors(lambda row: form(lists[row])), gd.MinPoints(3))
    assert outcome(result) == ([0, 0, 0, -1], [False, True, False, False])


def test_one_pair_listed_one_way_is_found(budget):
    def listed(row):
        return [(row - 1) % 900, (row + 1) % 900, *[3] * (row == 700)]

    with pytest.raises(ValueError, match=r"row 700 \(700\) lists row 3 \(3\), which does not"):
        gd.cluster(range(900), gd.Neighbors(listed), PAIR)


@pytest.mark.parametrize("rows", [None, 1, [2], [-1], [0.5], ["a"], [True, False], [[0, 1]]])
def test_listed_neighbours_must_be_rows(rows):
    with pytest.raises(ValueError, match="row numbers from 0 to 1"):
        gd.cluster(["a", "b"], gd.Neighbors(lambda row: rows), PAIR)


def test_decimal_weights_as_a_database_gives_them():
    weights = [Decimal("0.1"), Decimal("0.7"), Decimal("0.79")]
    assert gd.dbscan([0, 1, 5], 1, 0.8, weights=weights).labels.tolist() == [0, 0, -1]


@pytest.mark.parametrize("bad", [math.nan, math.inf, None, "1", [1, 2], 1j, Decimal("NaN")])
def test_a_weight_that_is_no_finite_number_names_its_row(bad):
    with pytest.raises(ValueError, match=r"finite number.* row 1 "):
        gd.dbscan([0, 1, 2], 1, weights=[1.0, bad, 1.0])


@pytest.mark.parametrize("missing", [None, math.nan, np.datetime64("NaT"), Decimal("NaN")])
def test_a_missing_group_names_its_row(missing):
    with pytest.raises(ValueError, match="missing in row 1 "):
        gd.dbscan([0, 1, 2], 1, by=["a", missing, "a"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"eps": -1}, ValueError, "eps must be 0 or more"),
        ({"eps": math.nan}, ValueError, "eps must be"),
        ({"eps": "1"}, TypeError, "eps must be a number"),
        ({"min_samples": 0}, ValueError, "min_samples.* 1 or more"),
        ({"min_samples": 2.5}, ValueError, "min_samples.* whole number"),
        ({"min_samples": math.inf}, ValueError, "min_samples.* whole number"),
        ({"min_samples": True}, TypeError, "min_samples.* a number"),
        ({"min_samples": math.nan, "weights": [1, 1]}, ValueError, "min_samples.* a number"),
        ({"weights": [1]}, ValueError, "1 values for 2 rows"),
        ({"by": [1, 2, 3]}, ValueError, "3 values for 2 rows"),
        ({"border": "last"}, ValueError, "'nearest', 'first', 'noise'"),
        ({"duplicates": False}, ValueError, "'count', 'once'"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"n_jobs": 1.5}, ValueError, "n_jobs"),
        ({"progress": "yes"}, ValueError, "progress"),
        ({"metric": 2}, TypeError, "metric must be"),
        ({"index": 2}, TypeError, "index must be"),
        ({"index": "brut", "by": [0, 0]}, ValueError, "Did you mean 'brute'"),
    ],
)
def test_bad_parameters(options, error, message):
    with pytest.raises(error, match=message):
        gd.dbscan(["a", "b"], **{"eps": 1, **options})


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: gd.cluster([1], PAIR, gd.Ball(1)), TypeError, "A neighbourhood must be"),
        (lambda: gd.cluster([1], gd.Ball, PAIR), TypeError, "A neighbourhood must be"),
        (lambda: gd.cluster([1], gd.Ball(1), 5), TypeError, r"MinPoints\(5\)"),
        (lambda: gd.cluster([1], gd.Ball(1), gd.MinWeight(5)), ValueError, "needs weights"),
        (lambda: gd.Ball(1) and gd.Same(), TypeError, "with & and"),
        (lambda: PAIR or PAIR, TypeError, "with & and"),
        (lambda: gd.Ball(1) & PAIR, TypeError, "A neighbourhood must be"),
        (lambda: gd.Where(close, symmetrize=True), ValueError, "'either', 'both'"),
        (lambda: gd.Where("close"), TypeError, "must be a function"),
        (lambda: gd.Neighbors([[0]]), TypeError, "must be a function"),
        (lambda: gd.Core(3), TypeError, "must be a function"),
    ],
)
def test_misused_predicates(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_a_predicate_serves_any_number_of_data_sets():
    near, core = gd.Ball(1) & gd.Same(len), PAIR | gd.MinWeight(4, len)
    assert gd.cluster(["a", "b", "ab"], near, core).labels.tolist() == [0, 0, -1]
    assert gd.cluster(["x", "long"], near, core).labels.tolist() == [-1, 0]


@pytest.mark.parametrize("name", ["3clusters", "single-link", "rbf-similarity"])
def test_the_labels_of_elki(name, shared):
    folder = shared / "reference"
    cases = json.loads((folder / "cases.json").read_text())
    case = next(case for case in cases if case["id"] == f"gdbscan-{name}")
    points = np.loadtxt(folder / case["data"], delimiter=",", skiprows=1)[:, :-1]
    given = case["parameters"]

    def near(a, b):
        squared = ((a - b) ** 2).sum(axis=1)
        if "eps" in given:
            return np.sqrt(squared) <= given["eps"]
        return np.exp(-squared / (2 * given["sigma"] ** 2)) >= given["min_similarity"]

    theirs = np.loadtxt(folder / case["labels"], int)
    for core in (gd.MinPoints(given["min_pts"]), lambda p, near: len(near) >= given["min_pts"]):
        result = gd.cluster(points, gd.Where(near, batch=True), core)
        assert result.is_core.sum() == case["n_core"]
        assert np.array_equal(result.labels < 0, theirs < 0)
        assert np.array_equal(result.labels[:, None] == result.labels, theirs[:, None] == theirs)


@pytest.mark.parametrize("name", ["key", "by", "weights", "metric"])
def test_stop_iteration_is_not_taken_for_the_end_of_the_rows(name):
    with pytest.raises(StopIteration):
        gd.dbscan([1, 1, 5, 1], 1, **{name: lambda *xs: next(x for x in xs if 5 not in xs)})


@pytest.mark.parametrize(
    "keys",
    [
        [{0, 8}, {8, 0}, {0}],
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"b": 1, "a": 2}],
        [[[1]], [[1]], 3],
        [["a", "b"], ["a", "b"], "ab"],
    ],
)
def test_unhashable_groups_are_equal_as_in_python(keys):
    assert gd.cluster(keys, gd.Same(), PAIR).labels.tolist() == [0, 0, -1]


@pytest.mark.parametrize("name", ["by", "weights"])
def test_a_dict_is_not_taken_for_its_keys(name):
    with pytest.raises(TypeError, match=r"mapping.*\.get"):
        gd.dbscan([10, 11], 1, 5, **{name: {10: 1, 11: 1}})


def test_the_default_metric_is_found_without_making_objects_of_an_arrow_column():
    import pyarrow

    from gdbscan.predicates.measures import default_metric

    data = gd.Data(pyarrow.array(["ab", "ac"] * 2000))
    assert gd.metric(default_metric(data)) == gd.metric("levenshtein")
    assert "values" not in vars(data)
