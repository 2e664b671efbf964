"""Each route of a query gives the answer of the definition, and `stats` names the one that ran."""

import copy
import pickle

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import gdbscan as gd
from gdbscan.indexes.choice import LEAST_TRIED, TRIAL_BUILDING
from gdbscan.indexes.queries import CHOOSING
from gdbscan.lookup import LONGEST_PLAIN_LIST

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abcde"), length)) for length in RNG.integers(3, 8, 900)]
KINDS = {
    "words": (WORDS, Levenshtein.distance, 1),
    "sets": (list(map(set, WORDS)), lambda a, b: len(a ^ b) / len(a | b), 0.25),
    "points": (
        RNG.integers(40, size=(900, 2)).tolist(),
        lambda a, b: np.hypot(a[0] - b[0], a[1] - b[1]),
        2,
    ),
}


def assert_right(answers, objects, members, distance, eps=np.inf, k=None):
    assert len(answers) == len(objects)
    for i in range(0, len(objects), 15):
        near = sorted((distance(objects[i], member), row) for row, member in enumerate(members))
        rows = [row for d, row in near if d <= (near[k - 1][0] if k else eps) + 1e-12]
        assert answers[i].rows.tolist() == rows
        assert np.allclose(answers[i].distances, [d for d, _ in near[: len(rows)]])


@pytest.mark.parametrize("choosing", [-1, np.inf], ids=["chosen", "at hand"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_lookup_answers_queries_of_every_kind_in_turn(kind, choosing, inject):
    inject(small=0, overrides={CHOOSING: choosing})
    objects, distance, eps = KINDS[kind]
    members, new = objects[:700], objects[700:]
    lookup = gd.Lookup(members)
    for radius in eps, 2 * eps, 0, eps:
        assert_right(lookup.within(radius, new), new, members, distance, radius)
        assert_right(lookup.within(radius, new[:1]), new[:1], members, distance, radius)
    assert_right(lookup.nearest(3, new), new, members, distance, k=3)
    lookup = pickle.loads(pickle.dumps(lookup))
    assert_right(lookup.within(eps), members, members, distance, eps)
    assert_right(lookup.nearest(4), members, members, distance, k=4)


@pytest.mark.parametrize("kind", ["words", "sets"])
def test_a_search_that_was_on_trial_still_finds_all_pairs(kind, inject):
    objects, _, eps = KINDS[kind]
    expected = gd.dbscan(objects, eps, 4, index="brute").labels
    for seed in range(4):
        # The clock jumps at random, so that any index may win.
        ticks = iter(np.random.default_rng(seed).lognormal(0, 2, 10_000).cumsum().tolist())
        overrides = {LEAST_TRIED: 0, TRIAL_BUILDING: np.inf}
        inject(small=0, clock=ticks.__next__, overrides=overrides)
        result = gd.dbscan(objects, eps, 4, n_jobs=1)
        assert "on trial" in result.stats["reason"]
        assert np.array_equal(result.labels, expected)


def test_stats_name_the_index_that_answered(inject):
    inject(small=0)
    lookup = gd.Lookup(WORDS[:700], index="deletions", max_eps=1)
    lookup.within(1, WORDS[700:701])
    assert lookup.stats["index"] == "brute"  # One new string does not repay another index.
    lookup.within(1)
    assert lookup.stats["index"] == "deletions"


def test_queries_one_at_a_time_turn_to_an_index(inject):
    inject(small=0, overrides={CHOOSING: 1e-4})
    points = RNG.random((5000, 2))
    lookup, names = gd.Lookup(points), []
    for point in points[:40]:
        lookup.within(0.01, [point])
        names.append(lookup.stats["index"])
    assert names[0] == "brute"
    assert names[-1] in ("kdtree", "grid")


def test_many_answers_behave_as_a_list(inject):
    lookup = gd.Lookup([0, 1, 5])
    plain = lookup.within(1, [0, 9, 5])
    inject(overrides={LONGEST_PLAIN_LIST: 0})
    lazy = lookup.within(1, [0, 9, 5])
    assert type(plain) is list
    assert repr([*lazy, lazy[-1], len(lazy)]) == repr([*plain, plain[-1], 3])
    for same in pickle.loads(pickle.dumps(lazy)), copy.copy(lazy), lazy[:], [] + lazy:  # noqa: RUF005
        assert repr(same) == repr(plain)
    lazy.pop(0)
    assert repr([*lazy, lazy[0], len(lazy)]) == repr([*plain[1:], plain[1], 2])
