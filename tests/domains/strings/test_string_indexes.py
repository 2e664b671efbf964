"""Every string index finds exactly the pairs that rapidfuzz does."""

import functools
import random

import numpy as np
import pytest
from oracle import expected_dbscan, outcome
from rapidfuzz import distance as rf
from rapidfuzz import process

import gdbscan as gd
from gdbscan.domains.strings import band_blocks, bands, deletions, one_edit, space
from gdbscan.registry import registry
from gdbscan.runtime.run import SHORTEST_SLICE

FILTERS = ["deletions", "segments", "signatures", "bands"]
EDITS = [rf.Levenshtein, rf.Hamming, rf.OSA, rf.DamerauLevenshtein, rf.Indel, rf.LCSseq, rf.Prefix]
ALPHABETS = {
    "two": "ab",
    "dna": "ACGT\0",
    "latin": "abcdefghijklmnopqrstuvwxyzé ",
    "wide": "aбв\U0001f600\uf600\ud800Ł",
    "more than a byte": "".join(map(chr, range(0x4E00, 0x5200))),
}


def family(seed, n, alphabet, lengths, edits):
    """Strings that descend from each other by a few edits, so that many lie near the radius."""
    rng = random.Random(seed)
    strings = []
    for _ in range(n):
        if not strings or rng.random() < 0.15:
            text = rng.choices(alphabet, k=rng.randint(*lengths))
        else:
            text = list(rng.choice(strings))
            for _ in range(rng.randint(0, edits)):
                at = rng.randint(0, len(text))
                swapped, new = text[at : at + 2][::-1], [rng.choice(alphabet)]
                size, part = rng.choice([(0, new), (1, new), (1, []), (2, swapped)])
                text[at : at + size] = part
        strings.append("".join(text))
    return strings


def matrix(strings, scorer):
    return cached_matrix(tuple(strings), scorer)


@functools.lru_cache(8)
def cached_matrix(strings, scorer):
    strings = list(strings)
    if scorer in (rf.Jaro.distance, rf.JaroWinkler.distance):  # see the test against the textbook
        rows = np.arange(len(strings))
        balls = gd.Ball(1, scorer).bind(gd.Data(strings), gd.Run())
        distance = balls.distances(np.repeat(rows, len(rows)), np.tile(rows, len(rows)))
        return distance.reshape(len(rows), -1)
    strings = [[ord(char) + 2**17 for char in text] for text in strings]  # all of one width
    return process.cdist(strings, strings, scorer=scorer, dtype=np.float64)


def assert_finds_all_pairs(strings, scorer, eps, index):
    distance, rows = matrix(strings, scorer), np.arange(len(strings))
    balls = gd.Ball(eps, scorer, index=index).bind(gd.Data(strings), gd.Run())
    balls.prepare()
    whole = gd.Pairs.concatenate(balls.neighbors(rows))
    once = gd.Pairs.concatenate(balls.pairs(rows, lambda some: some))
    for pairs in (
        whole,
        gd.Pairs.concatenate([once, once.flipped(), gd.Pairs(rows, rows, 0 * rows)]),
    ):
        order = np.argsort(pairs.keys())
        assert np.array_equal([pairs.p[order], pairs.q[order]], np.nonzero(distance <= balls.eps))
        assert np.array_equal(pairs.distance, distance[pairs.p, pairs.q])


@pytest.mark.parametrize("index", [*FILTERS, "brute"])
@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize("module", EDITS, ids=lambda module: module.__name__.split(".")[-1])
def test_short_strings(index, alphabet, module):
    strings = family(len(alphabet), 150, ALPHABETS[alphabet], (0, 10), 2)
    for eps in (0, 1, 2.5, 3):
        assert_finds_all_pairs(strings, module.distance, eps, index)
    for eps in (0.1, 0.25, 0.3):
        assert_finds_all_pairs(strings, module.normalized_distance, eps, index)


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize("lengths", [(0, 3), (0, 10), (60, 70)])
@pytest.mark.parametrize("steps", [50, 10**6], ids=["split by position", "whole"])
def test_one_edit(alphabet, lengths, steps, inject):
    inject(overrides={one_edit.LEAST_PER_TASK: steps})
    strings = family(3, 250, ALPHABETS[alphabet], lengths, 2)
    for module in (rf.Levenshtein, rf.Hamming, rf.Indel):
        for eps in (0, 1.5):
            assert_finds_all_pairs(strings, module.distance, eps, "one_edit")
    assert_finds_all_pairs(strings, rf.Levenshtein.normalized_distance, 0.02, "one_edit")


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize("lengths", [(0, 10), (16, 16), (60, 70)])
def test_masks(alphabet, lengths):
    for n in 1, 400:
        strings = family(4, n, ALPHABETS[alphabet], lengths, 2)
        for eps in (0, 1, 2.5, 3, 39):
            assert_finds_all_pairs(strings, rf.Hamming.distance, eps, "masks")


def test_auto_takes_masks_for_many_barcodes():
    rng = random.Random(0)
    barcodes = ["".join(rng.choices("ACGT", k=14)) for _ in range(50_000)]
    ours = gd.dbscan(barcodes, 2, 2, metric="hamming")
    assert ours.stats["index"] == "masks" and ours.n_clusters > 100
    assert outcome(ours) == outcome(gd.dbscan(barcodes, 2, 2, metric="hamming", index="deletions"))


@pytest.mark.parametrize("per_task", [7, 500])
def test_deletions_are_built_in_tasks(per_task, inject):
    inject(overrides={deletions.ENTRIES_PER_TASK: per_task})
    strings = family(3, 300, "ACGT", (0, 10), 2)
    assert_finds_all_pairs(strings, rf.Levenshtein.distance, 2, "deletions")


@pytest.mark.parametrize(("eps", "index"), [(1, "one_edit"), (1, "deletions"), (2, "deletions")])
def test_many_parts_and_partitions_find_the_pairs_of_another_index(eps, index):
    strings = family(7, 25_000, ALPHABETS["latin"], (3, 14), 2)
    rows = np.arange(len(strings))

    def keys(index, n_jobs):
        balls = gd.Ball(eps, index=index).bind(gd.Data(strings), gd.Run(n_jobs))
        balls.prepare()
        p, q, _ = gd.Pairs.concatenate(balls.pairs(rows, lambda some: some))
        some_balls = gd.Pairs.concatenate(balls.neighbors(rows[::50]))
        once = gd.Pairs(np.minimum(p, q), np.maximum(p, q))
        return np.sort(np.append(once.keys(), some_balls.keys()))

    assert np.array_equal(keys(index, 3), keys("bands", 1))


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_duplicates_are_found_on_threads(alphabet, inject):
    inject(small=0, overrides={space.MANY_ROWS: 0, SHORTEST_SLICE: 50})
    strings = family(8, 600, ALPHABETS[alphabet], (0, 6), 1)
    rows = np.random.default_rng(0).integers(600, size=900)
    picked = [strings[row] for row in rows]
    with gd.Run(3):
        twins = gd.metric("levenshtein").bind(gd.Data(strings)).twins(rows)
    assert twins.tolist() == list(map(picked.index, picked))
    distance = matrix(strings, rf.Levenshtein.distance)
    expected = expected_dbscan(distance, 1, 6, "nearest", strings)
    assert outcome(gd.dbscan(strings, 1, 6, n_jobs=3)) == expected


@pytest.mark.parametrize("module", [rf.Levenshtein, rf.Indel])
def test_tiles_without_the_matcher_of_rapidfuzz_4(module, monkeypatch):
    monkeypatch.delattr(process, "Matcher", raising=False)
    strings = family(9, 400, ALPHABETS["latin"], (0, 20), 2)
    assert_finds_all_pairs(strings, module.distance, 2, "brute")
    assert_finds_all_pairs(strings, module.normalized_distance, 0.2, "brute")


@pytest.mark.parametrize("module", [rf.Levenshtein, rf.OSA, rf.Indel])
@pytest.mark.parametrize(("alphabet", "lengths"), [("two", (9, 10)), ("latin", (0, 30))])
def test_bands_in_many_blocks(alphabet, lengths, module):
    strings = family(5, 2100, ALPHABETS[alphabet], lengths, 1)
    assert_finds_all_pairs(strings, module.distance, 2, "bands")


NEAREST_CASES = [
    ("latin", rf.Levenshtein.distance),
    ("two", rf.Indel.normalized_distance),
    ("dna", rf.DamerauLevenshtein.distance),
    ("more than a byte", rf.Levenshtein.normalized_distance),
]


@pytest.mark.parametrize(("alphabet", "scorer"), NEAREST_CASES)
def test_bands_find_the_nearest_of_new_strings(alphabet, scorer):
    old = family(2, 1200, ALPHABETS[alphabet], (0, 14), 3)
    new = [*family(2, 20, ALPHABETS[alphabet], (0, 14), 2), "", "Ω" + old[0], old[1] * 9]
    numbered = ([[ord(char) + 2**17 for char in text] for text in some] for some in (new, old))
    d = process.cdist(*numbered, scorer=scorer, dtype=np.float64)
    kth = np.sort(d)[:, 4]
    space = gd.Ball(1, scorer).bind(gd.Data(old), gd.Run()).space
    search = bands.Bands().build(space, gd.Need(np.inf, 5), gd.Run())
    search = search.extended(space.extended(gd.Data(new)))
    rows = np.arange(len(new)) + len(old)

    p, q, distance = gd.Pairs.concatenate(search.nearest(rows, 5, np.inf))
    assert sorted(zip(p - len(old), q, strict=True)) == list(
        map(tuple, np.argwhere(d <= kth[:, None]))
    )
    assert np.array_equal(distance, d[p - len(old), q])
    p, q, distance = gd.Pairs.concatenate(search.any_nearest(rows, 5, np.inf))
    assert len(set(zip(p, q, strict=True))) == len(p)
    for i, row in enumerate(rows):
        assert np.array_equal(np.sort(distance[p == row])[:5], np.sort(d[i])[:5])
        assert distance[p == row].max() == kth[i]


@pytest.mark.parametrize(("alphabet", "scorer"), NEAREST_CASES)
@pytest.mark.parametrize("max_eps", [2, np.inf])
def test_hierarchies_by_bands_are_those_of_a_scan(alphabet, scorer, max_eps):
    strings = [*family(4, 300, ALPHABETS[alphabet], (0, 14), 2), gd.text.clean("-")]
    for method, read in (gd.hdbscan, "labels"), (gd.optics, "reachability"):
        ours, theirs = (
            getattr(method(strings, 4, metric=scorer, index=index, max_eps=max_eps), read)
            for index in ("bands", "brute")
        )
        assert np.array_equal(ours, theirs)


def test_bands_with_too_little_memory(inject):
    inject(overrides={band_blocks.MAX_HEIGHT: 20, band_blocks.MAX_TABLE_BYTES: 0})
    strings = family(5, 300, ALPHABETS["more than a byte"], (0, 40), 3)
    assert_finds_all_pairs(strings, rf.Levenshtein.normalized_distance, 0.3, "bands")


@pytest.mark.parametrize("per_task", [2000, 10**6])
@pytest.mark.parametrize("lengths", [(31, 34), (64, 66), (150, 151)])
def test_one_edit_takes_long_strings_a_window_at_a_time(lengths, per_task, inject):
    inject(overrides={one_edit.LEAST_PER_TASK: per_task})
    strings = family(6, 400, "ab", lengths, 1)
    assert_finds_all_pairs(strings, rf.Levenshtein.distance, 1, "one_edit")


def test_one_edit_hands_over_when_the_pairs_are_too_many(inject):
    inject(pair_budget=lambda n: n)
    assert_finds_all_pairs(family(3, 300, "ab", (0, 6), 2), rf.Levenshtein.distance, 1, "one_edit")


@pytest.mark.parametrize("index", FILTERS)
@pytest.mark.parametrize(
    ("alphabet", "lengths"),
    [*((name, (58, 70)) for name in ALPHABETS), ("dna", (120, 135)), ("wide", (120, 135))],
)
def test_strings_around_a_machine_word(index, alphabet, lengths):
    strings = family(1, 50, ALPHABETS[alphabet], lengths, 3)
    for eps in (1, 2) if index == "deletions" else (1, 2, 7, 70):
        assert_finds_all_pairs(strings, rf.Levenshtein.distance, eps, index)
        for module in (rf.OSA, rf.Indel, rf.Hamming)[: 3 if index == "bands" else 1]:
            assert_finds_all_pairs(strings, module.distance, eps, index)
    for eps in (0.01,) if index == "deletions" else (0.05, 0.5, 1):
        assert_finds_all_pairs(strings, rf.Levenshtein.normalized_distance, eps, index)


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize("lengths", [(0, 5), (4, 20), (55, 75)])
@pytest.mark.parametrize("scorer", [rf.Jaro.distance, rf.JaroWinkler.distance])
def test_jaro(alphabet, lengths, scorer):
    strings = family(2, 90, ALPHABETS[alphabet], lengths, 3)
    on_the_threshold = np.unique(matrix(strings, scorer))[[1, 5, 11]]
    for eps in (0, 0.1, 0.2, 0.29, 0.3, 0.5, 0.7, 1, *on_the_threshold):
        assert_finds_all_pairs(strings, scorer, eps, "signatures")


@pytest.mark.parametrize(
    "alphabet",
    [
        "ab ",
        "abcdefgh\0 \t",
        "abcdefgh  \xa0\x85\x1cŁ\u3000\u180e\u200b",
        ALPHABETS["more than a byte"] + " " * 300,
    ],
    ids=["two", "eight", "odd spaces", "more than a byte"],
)
def test_words(alphabet):
    strings = family(6, 130, alphabet, (0, 24), 3)
    strings += [" ".join(text.split(" ")[:0:-1]) for text in strings[:40]]

    def pairs(index, eps):
        balls = gd.Ball(eps, "token_set", index=index).bind(gd.Data(strings), gd.Run())
        balls.prepare()
        rows = np.arange(len(strings))
        whole = gd.Pairs.concatenate(balls.neighbors(rows))
        once = gd.Pairs.concatenate(balls.pairs(rows, lambda some: some))
        assert 2 * once.size + len(rows) == whole.size
        return sorted(zip(*(column.tolist() for column in whole), strict=True))

    for eps in 0, 0.1, 0.2, 0.25, 0.5, 1:
        assert pairs("words", eps) == pairs("brute", eps)


def test_auto_takes_words_for_many_names():
    strings = family(0, 5000, ALPHABETS["latin"] + "   ", (10, 30), 3)
    ours = gd.dbscan(strings, 0.1, metric="token_set")
    assert ours.stats["index"] == "words" and ours.stats["distance_calls"] < 5000**2 / 100


@pytest.mark.parametrize(("border", "n_jobs"), [("nearest", 3), ("first", 2), ("noise", 1)])
@pytest.mark.parametrize(("eps", "min_samples"), [(1, 6), (2, 30), (4, 3)])
def test_clusters_are_those_of_the_paper(eps, min_samples, border, n_jobs):
    strings = family(n_jobs, 700, "abcd", (3, 9), 2)
    distance = matrix(strings, rf.Levenshtein.distance)
    expected = expected_dbscan(distance, eps, min_samples, border, strings)
    for index in [*FILTERS, "brute"]:
        result = gd.dbscan(strings, eps, min_samples, index=index, border=border, n_jobs=n_jobs)
        assert outcome(result) == expected, index


@pytest.mark.parametrize(
    ("alphabet", "lengths", "n", "eps", "index"),
    [
        ("latin", (5, 12), 10, 1, "brute"),
        ("latin", (5, 12), 2000, 1, "brute"),
        ("dna", (10, 12), 50_000, 1, "one_edit"),
        ("latin", (8, 12), 50_000, 2, "deletions"),
        ("dna", (150, 150), 20_000, 3, "segments"),
        ("latin", (5, 12), 8000, 4, "bands"),
    ],
)
def test_auto_picks_the_index_that_suits(alphabet, lengths, n, eps, index):
    strings = family(0, n, ALPHABETS[alphabet], lengths, 3)
    assert gd.dbscan(strings, eps).stats["index"] == index


def test_auto_scans_signatures_where_strings_start_alike():
    strings = [
        "https://example.org/" * 3 + s for s in family(0, 4000, ALPHABETS["latin"], (9, 20), 3)
    ]
    assert gd.dbscan(strings, 3).stats["index"] == "signatures"


def test_filters_refuse_what_they_cannot_serve():
    with pytest.raises(ValueError, match=r"'deletions' cannot serve.*edit distance"):
        gd.dbscan(["a", "b"], 0.1, metric="jaro_winkler", index="deletions")
    with pytest.raises(ValueError, match="deletion variants"):
        gd.dbscan(["a" * 500, "b"], 100, index="deletions")
    assert set(FILTERS) < {entry.name for entry in registry.entries("index")}


def test_damerau_tells_apart_characters_with_the_same_low_byte():
    for narrow, wide in ["AŁ", "\uf600\U0001f600"]:
        strings = [f"{narrow}{narrow}x", f"{narrow}xy{wide}"]
        assert gd.dbscan(strings, 2, 2, metric="damerau_levenshtein").n_clusters == 0
        assert gd.dbscan(strings, 3, 2, metric="damerau_levenshtein").n_clusters == 1
