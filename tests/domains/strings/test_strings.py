"""The kinds of string and their metrics."""

import functools
import math
import pickle
import random
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import expected_dbscan, outcome
from rapidfuzz import distance as rf
from rapidfuzz import fuzz, process

import gdbscan as gd
from gdbscan.domains.strings import measuring
from gdbscan.domains.strings.scorers import KNOWN, TOKEN_SET
from gdbscan.runtime.run import SHORTEST_SLICE


def token_set(a, b):
    a, b = " ".join(a.split()), " ".join(b.split())
    score = Fraction(fuzz.token_set_ratio(a, b) / 100).limit_denominator(10**5)
    return float(1 - score) if a.split() or b.split() else 0


def jaro(a, b, prefix_weight=0):
    reach, free, matched = max(max(len(a), len(b)) // 2 - 1, 0), list(b), []
    for i, char in enumerate(a):
        window = range(max(i - reach, 0), min(i + reach + 1, len(b)))
        if (j := next((j for j in window if free[j] == char), None)) is not None:
            free[j] = None
            matched.append(char)
    if not (m := len(matched)):
        return float(a != b)
    partners = [char for char, left in zip(b, free, strict=True) if left is None]
    t = sum(x != y for x, y in zip(matched, partners, strict=True)) // 2
    similarity = (Fraction(m, len(a)) + Fraction(m, len(b)) + Fraction(m - t, m)) / 3
    if similarity > Fraction(7, 10):
        similarity += rf.Prefix.similarity(a[:4], b[:4]) * prefix_weight * (1 - similarity)
    return float(1 - similarity)


def jaro_winkler(a, b):
    return jaro(a, b, Fraction(1, 10))


TEXTBOOK = {
    rf.Jaro.distance: jaro,
    rf.Jaro.normalized_distance: jaro,
    rf.JaroWinkler.distance: jaro_winkler,
    rf.JaroWinkler.normalized_distance: jaro_winkler,
}
METRICS = {
    "levenshtein": rf.Levenshtein.distance,
    "normalized_levenshtein": rf.Levenshtein.normalized_distance,
    "hamming": rf.Hamming.distance,
    "damerau_levenshtein": rf.DamerauLevenshtein.distance,
    "osa": rf.OSA.distance,
    "indel": rf.Indel.distance,
    "jaro_winkler": jaro_winkler,
    "token_set": token_set,
}
WORDS = ["".join(random.Random(seed).choices("abcé ", k=seed % 9)) for seed in range(140)]


def assert_as_defined(data, metric, function):
    distance = np.array([[function(a, b) for b in WORDS] for a in WORDS], float)
    values = None if isinstance(metric, functools.partial) else WORDS
    radii = np.quantile(distance[distance > 0], [0.01, 0.05], method="lower")
    for eps in (0, *radii, math.inf):
        m = int(np.median((distance <= eps).sum(axis=1))) + 1
        for options in ({}, {"by": lambda word: 0}):
            result = gd.dbscan(data, eps, m, metric=metric, **options)
            assert outcome(result) == expected_dbscan(distance, eps, m, values=values)


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_by_name(name):
    assert_as_defined(WORDS, name, METRICS[name])


@pytest.mark.parametrize(
    "function",
    [
        rf.Jaro.distance,
        rf.JaroWinkler.normalized_distance,
        rf.LCSseq.distance,
        rf.Indel.normalized_distance,
        rf.Postfix.normalized_distance,
        functools.partial(rf.Levenshtein.distance, weights=(2, 2, 1)),
    ],
)
def test_any_rapidfuzz_distance(function):
    assert_as_defined(WORDS, function, TEXTBOOK.get(function, function))


@pytest.mark.parametrize("name", ["levenshtein", "damerau_levenshtein", "jaro_winkler"])
@pytest.mark.parametrize(
    "form",
    [
        lambda word: word.encode("latin-1"),
        lambda word: bytearray(word, "latin-1"),
        lambda word: [3 * char for char in word],
        lambda word: np.array([ord(char) for char in word]),
    ],
    ids=["bytes", "bytearray", "words", "numbers"],
)
def test_bytes_and_tokens(form, name):
    assert_as_defined(list(map(form, WORDS)), name, METRICS[name])


def test_bytes_and_lists_of_words_default_to_levenshtein():
    assert gd.dbscan([b"ab", b"\xffb", b"xyz"], 1, 2).labels.tolist() == [0, 0, -1]
    lines = ["", "disk full", "disk nearly full", "no route to host"]
    assert gd.dbscan(lines, 1, 2, key=str.split).labels.tolist() == [-1, 0, 0, -1]


def test_tokens_are_compared_by_value_and_need_no_order():
    tokens = [["a"], [97], [(0, -1)], [(0, -2)], [None], [(0, -1)]]
    assert gd.dbscan(tokens, 0, 2, metric="levenshtein").labels.tolist() == [-1, -1, 0, -1, -1, 0]


def test_more_tokens_than_fit_in_two_bytes():
    lines = np.arange(72_000).reshape(-1, 9).tolist()
    lines += [[*lines[row][:8], -1] for row in (0, 6200, 7999)]  # 6200 falls among the surrogates
    labels = gd.dbscan(lines, 1, 2, metric="levenshtein").labels
    assert np.flatnonzero(labels >= 0).tolist() == [0, 6200, 7999, 8000, 8001, 8002]


@pytest.mark.parametrize("key", [None, gd.text.clean, gd.text.mask_numbers])
@pytest.mark.parametrize("metric", [None, "normalized_levenshtein", "token_set"])
@pytest.mark.parametrize(
    "data",
    [
        ["a", None, "b"],
        ["a", math.nan, "b"],
        ["a", pd.NA, "b"],
        np.array(["a", np.float32("nan"), "b"], object),
        pd.Series(["a", None, "b"], index=[7, 8, 9]),
        pl.Series(["a", None, "b"]),
    ],
)
def test_a_missing_value_names_its_row(data, metric, key):
    with pytest.raises(ValueError, match=r"row 1 \(.*\) is missing"):
        gd.dbscan(data, 1, metric=metric, key=key)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([None, "a"], ValueError, "row 0 .* is missing"),
        (["a", 7], TypeError, r"row 1 \(7\) is not a string.*key=str"),
        (["a", b"a"], TypeError, "row 1 .* is not a string"),
        ([["a"], "a"], TypeError, "row 1 .* is not a list of tokens"),
        ([1, 2], TypeError, "row 0 .* is not a string"),
        ([["a"], [["a"]]], TypeError, "row 1 .* cannot be hashed"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), ValueError, "key="),
        (["a", "b" * 1_000_001], ValueError, "Row 1 .* limit of 1,000,000"),
        ([b"a", b"b\0" * 500_001], ValueError, "Row 1 .* limit of 1,000,000"),
    ],
    ids=range(9),
)
def test_what_is_no_list_of_strings(data, error, message):
    with pytest.raises(error, match=message):
        gd.dbscan(data, 1, metric="levenshtein")


@pytest.mark.parametrize(
    ("similarity", "instead"),
    [
        (fuzz.token_set_ratio, "'token_set'"),
        (fuzz.ratio, "Indel.normalized_distance"),
        (fuzz.WRatio, "1 - fuzz.WRatio"),
        (rf.JaroWinkler.similarity, "JaroWinkler.distance"),
        (rf.Levenshtein.normalized_similarity, "Levenshtein.normalized_distance"),
        (functools.partial(rf.JaroWinkler.similarity, prefix_weight=0.2), "JaroWinkler.distance"),
    ],
)
def test_a_similarity_is_refused_with_its_distance(similarity, instead):
    with pytest.raises(ValueError, match=f"is a similarity.*metric=.*{instead}"):
        gd.dbscan(["a", "b"], 0.5, metric=similarity)


def test_unequal_costs_of_insertion_and_deletion_are_asymmetric():
    metric = functools.partial(rf.Levenshtein.distance, weights=(1, 2, 1))
    with pytest.raises(ValueError, match="not symmetric"):
        gd.dbscan(["a", "ab"], 1, metric=metric)


def test_token_set_refuses_lists_of_tokens():
    lists = [["acme", "ltd"], ["ltd", "acme"]]
    with pytest.raises(TypeError, match=r"key=' '\.join"):
        gd.dbscan(lists, 0, 2, metric="token_set")
    assert gd.dbscan(lists, 0, 2, metric="token_set", key=" ".join).n_clusters == 1


def matrix_of(strings, metric, eps=math.inf, **options):
    """The distances that a lookup finds, and infinity for the rest."""
    distance = np.full((len(strings), len(strings)), np.inf)
    for row, found in enumerate(gd.Lookup(strings, metric, max_eps=eps, **options).within(eps)):
        distance[row, found.rows] = found.distances
    return distance


def drawn(alphabet, n, shortest, longest):
    rng = random.Random(n)
    return ["".join(rng.choices(alphabet, k=rng.randint(shortest, longest))) for _ in range(n)]


@pytest.mark.parametrize("function", [rf.Jaro.distance, rf.JaroWinkler.distance])
def test_jaro_has_the_value_of_the_textbook(function):
    strings = ["ccaggc", "ccata", *drawn("acgŁ\0", 70, 0, 9), *drawn("abcdefgh", 8, 50, 200)]
    expected = np.array([[TEXTBOOK[function](a, b) for b in strings] for a in strings])
    assert expected[0, 1] == 0.3  # a similarity of exactly 0.7 has no bonus
    for eps in (0.25, 0.3, 1):
        for index in ("brute", "signatures"):
            found = matrix_of(strings, function, eps, index=index)
            assert np.array_equal(found, np.where(expected <= eps, expected, np.inf))


@pytest.mark.parametrize("index", ["brute", "words"])
def test_token_set_splits_at_any_white_space(index):
    strings = [f"b{space}a" for space in " \t\x1c\x85\xa0\u2003\u3000"] + ["a b"]
    assert not matrix_of(strings, "token_set", 0, index=index).any()


@pytest.mark.parametrize(
    ("metric", "other", "indexes"),
    [
        ("normalized_levenshtein", "abcdefghXY", ["deletions", "segments", "signatures", "bands"]),
        (rf.Indel.normalized_distance, "abcdefghXY", ["deletions", "segments", "signatures"]),
        (rf.Hamming.normalized_distance, "abcdefghXY", ["deletions", "signatures"]),
        ("jaro_winkler", "XYZdefghij", ["signatures"]),
        ("token_set", "abcdefghXY", ["words"]),
    ],
)
def test_a_ratio_forgives_the_radius_its_last_bits(metric, other, indexes):
    for index in ["brute", *indexes]:
        for eps, clusters in (1 - 0.8, 1), (0.2 - 1e-12, 0):
            result = gd.dbscan(["abcdefghij", other], eps, 2, metric=metric, index=index)
            assert result.n_clusters == clusters


@pytest.mark.parametrize(
    "metric",
    [*METRICS, rf.Indel.normalized_distance, rf.LCSseq.distance, rf.OSA.normalized_distance],
)
def test_outliers_have_their_distances(metric, inject):
    inject(overrides={measuring.SHORTEST_OUTLIER: 40})
    long = [*drawn("abc ", 3, 90, 120), "a" * 90, "b" * 50 + "a" * 50, "c" * 90 + "ba" + "c" * 9]
    strings = [*drawn("abcd", 50, 0, 6), *long, long[0][1:]]
    function = METRICS.get(metric, metric)
    expected = np.array([[function(a, b) for b in strings] for a in strings], float)
    for eps in (1, np.median(expected[-1]), math.inf):
        found = matrix_of(strings, metric, eps, index="brute")
        assert np.array_equal(found, np.where(expected <= eps, expected, np.inf))


@pytest.mark.parametrize("run", [gd.hdbscan, gd.optics, gd.suggest_eps, gd.dbscan])
def test_one_huge_string_is_not_scanned_for_each_word(run, monkeypatch):
    cells = []
    cdist, cpdist = process.cdist, process.cpdist

    def tile(a, b, **options):
        cells.append(sum(map(len, a)) * sum(map(len, b)))
        return cdist(a, b, **options)

    def paired(a, b, **options):
        cells.append(sum(len(x) * len(y) for x, y in zip(a, b, strict=True) if x != y))
        return cpdist(a, b, **options)

    monkeypatch.delattr(process, "Matcher", raising=False)  # Every tile then goes to `cdist`.
    monkeypatch.setattr(process, "cdist", tile)
    monkeypatch.setattr(process, "cpdist", paired)
    run([*drawn("abcdefgh", 400, 3, 9), "abcdefg" * 140_000], 3)
    assert 0 < sum(cells) < 50_000_000  # one scan of it for each word would take 2e9


@pytest.mark.parametrize("kind", ["string", "large_string", "string_view", "dictionary"])
def test_strings_in_arrow(kind):
    pa = pytest.importorskip("pyarrow")
    column = pa.array(WORDS)
    column = column.dictionary_encode() if kind == "dictionary" else column.cast(kind)
    expected = outcome(gd.dbscan(WORDS, 1, 3))
    for data in (column, pa.chunked_array([column[:9], column[9:]]), pa.table({"a": column})):
        assert outcome(gd.dbscan(data, 1, 3)) == expected
    with pytest.raises(ValueError, match=r"key= .*\['a', 'b'\]"):
        gd.dbscan(pa.table({"a": column, "b": column}), 1, metric="levenshtein")


def test_every_scorer_survives_a_pickle():
    for scorer in [*KNOWN.values(), TOKEN_SET]:
        assert pickle.loads(pickle.dumps(scorer)) == scorer


@pytest.mark.parametrize("extra", ["", "\0", "é", "\U0001f600"])
@pytest.mark.parametrize("container", ["sliced", "chunked", "large", "pandas", "polars"])
def test_arrow_strings_are_read_without_python_objects(container, extra, inject):
    pa = pytest.importorskip("pyarrow")
    inject(small=0, overrides={SHORTEST_SLICE: 16})
    strings = ["", *drawn("abc" + extra, 150, 0, 6), ""]
    if container in ("pandas", "polars"):
        library = pytest.importorskip(container)
        options = {"dtype": "string[pyarrow]"} if container == "pandas" else {}
        series = library.Series(strings, **options)
    else:
        series = {
            "sliced": pa.array(["dropped", *strings])[1:],
            "chunked": pa.chunked_array([strings[:40], [], strings[40:]], pa.string()),
            "large": pa.array(strings, pa.large_string()),
        }[container]
    data = gd.Data(series)
    with gd.Run(2):
        space = gd.metric("levenshtein").bind(data)
    assert "values" not in vars(data)
    assert list(space.view(gd.StringView).strings) == strings
    assert np.array_equal(gd.dbscan(series, 1, 8).labels, gd.dbscan(strings, 1, 8).labels)


def test_a_missing_string_in_a_large_arrow_column_is_named(inject):
    pa = pytest.importorskip("pyarrow")
    inject(small=0)
    with pytest.raises(ValueError, match=r"row 1 .*is missing"):
        gd.dbscan(pa.array(["a", None, "b"]), 1)
