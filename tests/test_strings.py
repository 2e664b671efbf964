"""The kinds of string, their metrics, and the ready keys."""

import functools
import math
import random
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import expected_dbscan, outcome
from rapidfuzz import distance as rf
from rapidfuzz import fuzz

import gdbscan as gd


def token_set(a, b):
    score = Fraction(fuzz.token_set_ratio(a, b) / 100).limit_denominator(1000)
    return float(1 - score) if a.split() or b.split() else 0


METRICS = {
    "levenshtein": rf.Levenshtein.distance,
    "normalized_levenshtein": rf.Levenshtein.normalized_distance,
    "hamming": rf.Hamming.distance,
    "damerau_levenshtein": rf.DamerauLevenshtein.distance,
    "osa": rf.OSA.distance,
    "indel": rf.Indel.distance,
    "jaro_winkler": rf.JaroWinkler.distance,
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
    assert_as_defined(WORDS, function, function)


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


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("  Müller-Lüdenscheidt,  GmbH & Co. ", "muller ludenscheidt gmbh co"),
        ("Mu\u0308ller\u00a0\tAG\n", "muller ag"),
        ("STRAßE Ørsted Łódź İzmir Æon", "strasse orsted lodz izmir aeon"),
        ("ﬁrma ＡＢＣ soft\u00adware", "firma abc software"),
        ("O’Neil O'Neil O`Neil", "o neil o neil o neil"),
        ("ΟΔΌΣ οδός", "οδοσ οδοσ"),
        ("किताब 한국어 がっこう 東京", "किताब 한국어 がっこう 東京"),
        ("C++ 3M $5", "c++ 3m $5"),
        ("?!", ""),
    ],
)
def test_clean(text, cleaned):
    assert gd.text.clean(text) == gd.text.clean(cleaned) == cleaned


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("took 12 ms, 0.5 s or 1,024 ticks.", "took # ms, # s or # ticks."),
        ("10.0.0.1:8080 at 12:30:01.5", "# at #"),
        ("2024-01-31 code -5 blk_-42 blk_42", "#-#-# code # blk_# blk_#"),
        ("0xDEADbeef 3f2a9c1be4 deadbeef", "# # deadbeef"),
        ("id 123e4567-e89b-12d3-a456-426614174000!", "id #!"),
        ("eth0 added a facade", "eth# added a facade"),
    ],
)
def test_mask_numbers(line, masked):
    assert gd.text.mask_numbers(line) == masked


@pytest.mark.parametrize("key", [gd.text.clean, gd.text.mask_numbers])
def test_a_ready_key_names_the_row_that_is_no_string(key):
    with pytest.raises(TypeError, match=r"(?s)Expected a string.*row 1"):
        gd.dbscan(["a", 7], 1, key=key)


def test_token_set_refuses_lists_of_tokens():
    lists = [["acme", "ltd"], ["ltd", "acme"]]
    with pytest.raises(TypeError, match=r"key=' '\.join"):
        gd.dbscan(lists, 0, 2, metric="token_set")
    assert gd.dbscan(lists, 0, 2, metric="token_set", key=" ".join).n_clusters == 1
