"""The metric "tfidf" against its definition."""

import math
from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances

import gdbscan as gd
from gdbscan import testing
from gdbscan.testing.metrics import distance_matrix


def names(n, seed=0, letters="abcde é"):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), rng.integers(0, 12))) for _ in range(n)]


def defined(old, new=(), q=3, pad=False):
    """The distances among the old and the new strings, under the weights of the old."""

    def grams(text):
        text = f" {text} " if pad else text
        return Counter([text[at : at + q] for at in range(len(text) - q + 1)] or [text])

    def unit(text):
        weights = {
            gram: count * (math.log((1 + len(old)) / (1 + frequencies[gram])) + 1)
            for gram, count in grams(text).items()
        }
        return {gram: weight / math.hypot(*weights.values()) for gram, weight in weights.items()}

    frequencies = Counter(gram for text in old for gram in grams(text))
    rows = [unit(text) for text in [*old, *new]]
    return np.array([[1 - sum(x[g] * y.get(g, 0) for g in x) for y in rows] for x in rows])


def bound(strings, **options):
    return gd.metric("tfidf", **options).bind(gd.Data(strings))


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("q", [1, 2, 3, 5, 32])
def test_old_and_new_strings_are_as_far_apart_as_defined(q, pad):
    old = [*names(30), "", "", "a\0", "a", "ab" * 200, "ab" * 150 + "😀"]
    new = [*names(10, 1, "abcxy漢"), old[0], "xyxyx"]
    space = bound(old, q=q, pad=pad).extended(gd.Data(new)).extended(gd.Data(new[::-1]))
    expected = defined(old, new + new[::-1], q, pad)
    np.testing.assert_allclose(distance_matrix(space), expected, atol=1e-13)


def test_it_is_scikit_learn_s_where_no_string_is_short():
    strings = [name + "end" for name in names(50, letters="abcD")] * 2
    rows = TfidfVectorizer(analyzer="char", ngram_range=(3, 3), lowercase=False)
    expected = cosine_distances(rows.fit_transform(strings))
    np.testing.assert_allclose(distance_matrix(bound(strings)), expected, atol=1e-13)


def test_no_order_of_rows_changes_a_bit_and_equal_strings_are_0_apart():
    strings = names(40) * 2
    order = np.random.default_rng(0).permutation(80)
    d = distance_matrix(bound(strings))
    assert (distance_matrix(bound([strings[i] for i in order])) == d[np.ix_(order, order)]).all()
    assert not d.diagonal(40).any()


def test_it_passes_the_checks():
    testing.check_metric("tfidf", names(60))


def test_emptied_strings_match_nothing():
    result = gd.dbscan(["?", "!", "", "", "Ab", "ab"], 0.9, 2, metric="tfidf", key=gd.text.clean)
    assert result.labels.tolist() == [-1, -1, 0, 0, 1, 1]
    assert result.predict(["?", "AB"]).tolist() == [-1, 1]
    assert gd.dbscan(["?", "!"], 0.9, 2, metric="tfidf", key=gd.text.clean).n_clusters == 0


def test_unseen_q_grams_count_against_a_match_also_after_loading(tmp_path):
    result = gd.dbscan(["acme tools", "acme tools", "apex"], 0.3, 2, metric="tfidf")
    result.save(tmp_path / "model")
    for model in result, gd.load(tmp_path / "model"):
        assert model.predict(["acme tool", "acme tools of zanzibar"]).tolist() == [0, -1]


def test_groups_share_the_weights_of_all_rows():
    strings, groups = names(80), np.arange(80) % 3
    d = np.where(groups[:, None] == groups, defined(strings).round(12), 9)
    labels = gd.dbscan(strings, 0.61, 2, metric="tfidf", by=groups).labels
    assert (labels == gd.dbscan(d, 0.61, 2, metric="precomputed").labels).all()


@pytest.mark.parametrize(
    ("objects", "options", "message"),
    [
        (["a", None], {}, "missing"),
        ([["a", "b"]], {}, "Join its words"),
        ([1, 2], {}, "not a string"),
        (["a"], {"q": 0}, "q must"),
        (["a"], {"q": 33}, "limit of 32"),
    ],
)
def test_bad_input_is_refused(objects, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bound(objects, **options)


def test_incremental_weighs_by_the_live_strings():
    strings = names(60)
    live = gd.Incremental(0.61, 2, metric="tfidf")
    live.add(strings[:30])
    live.add(strings[30:])
    live.remove(range(50, 60))
    fresh = gd.dbscan(defined(strings[:50]).round(12), 0.61, 2, metric="precomputed")
    assert (live.result().labels == fresh.labels).all()


def test_dask_is_refused_even_if_no_sampled_distance_shows_the_learning():
    bag = pytest.importorskip("dask.bag").from_sequence(["abc", "def", "ghi"] * 2, npartitions=2)
    with pytest.raises(ValueError, match="no worker has"):
        gd.dbscan(bag, 0.4, 2, metric="tfidf")


def test_a_hierarchy_is_that_of_the_distances():
    strings = names(120)
    d = distance_matrix(bound(strings))
    ours, plain = gd.hdbscan(strings, 3, metric="tfidf"), gd.hdbscan(d, 3, metric="precomputed")
    assert (ours.labels == plain.labels).all()
