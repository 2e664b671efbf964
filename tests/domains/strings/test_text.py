"""The ready keys for strings, and the strings that cleaning empties."""

import csv
import gzip
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import expected_dbscan, outcome
from rapidfuzz.distance import Levenshtein

import gdbscan as gd
from gdbscan.data.strings import ColumnData, StringColumn
from gdbscan.text import clean, mask_numbers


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
        ("Acme™ Acme® Hawaiʻi OʼNeil \ufffd", "acme acme hawai i o neil"),
        ("1½ 10² m² ٣٤", "1 1 2 10 2 m2 34"),
        ("a ≠ b ∉ c", "a ≠ b ∉ c"),
        ("C# F#, Apt #5 ### a#b", "c# f# apt 5 a b"),
        ("МОЙ мои\u0306 мои ёж Київ", "мой мой мои еж київ"),
        ("שָׁלוֹם", "שלום"),
        ("مُحَمَّـد أحمد علی", "محمد احمد علي"),
        ("ไม้ ไม่ தமிழ்", "ไม้ ไม่ தமிழ்"),
        ("Ɗanjuma Đặng Ǿ ❤\ufe0f", "danjuma dang o ❤"),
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
        ("std::vector Face::add node1234567890", "std::vector Face::add node#"),
        ("3 may fail on Sun hardware in March", "# may fail on Sun hardware in March"),
        ("Jan 4 10:00:01 POST 2000 bytes", "#-#-# POST # bytes"),
    ],
)
def test_mask_numbers(line, masked):
    assert gd.text.mask_numbers(line) == masked


@pytest.mark.parametrize("key", [gd.text.clean, gd.text.mask_numbers])
def test_a_ready_key_names_the_row_that_is_no_string(key):
    with pytest.raises(TypeError, match=r"(?s)Expected a string.*row 1"):
        gd.dbscan(["a", 7], 1, key=key)


def test_every_character_is_clean_after_one_cleaning():
    cleaned = clean(" ".join(map(chr, [*range(0x3400), *range(0xF900, 0x10000)])))
    assert clean(cleaned) == cleaned


@pytest.mark.parametrize(
    ("masked", "texts"),
    [
        ("#", ["fe80::1c2a:9bff", "::1", "2001:db8::", "2001:db8:0:0:0:ff00:42:8329", "10.0.0.7"]),
        ("#", ["[2001:db8::1]:443", "::ffff:10.0.0.7", "fe80::1%eth0", "FE80::A"]),
        ("#", ["00:1A:2b:3c:4d:5e", "aa-bb-cc-dd-ee-ff", "001a.2b3c.4d5e"]),
        ("#", ["1.5e-07", "-3", "123456789.5", "9:05 PM", "3f2a9c1", "a1b2c3"]),
        ("req_#", ["req_4f9a2c1e77ab", "req_abcdefabcdef", "req_123456789012", "req_0x1F"]),
        ("req_#_a", ["req_123e4567-e89b-12d3-a456-426614174000_a", "req_4f9a2c1e_a"]),
        ("txn#", ["txn4f9a2c1e77ab", "txnab12cd34ef56", "txn7"]),
        ("#-#-#", ["Mon Jan 4 10:00:01", "Tue Feb  9 23:59:59 PDT 2027", "Dec 31 00:00:00"]),
        ("#-#-#", ["Wed, 21 Oct 2015 07:28:00 GMT", "10/Oct/2000:13:55:36 -0700", "4-JAN-27"]),
        ("#-#-#", ["Friday, May 1st, 2020 at 9:05 pm", "3rd of March 2021", "Sept. 2019"]),
        ("#-#-#", ["2027-01-04T10:00:01.5Z", "2027-01-04 10:00:01+01:00", "1/4/2027"]),
    ],
)
def test_all_of_a_kind_are_masked_alike(masked, texts):
    for text in texts:
        assert mask_numbers(f"at {text}, then") == f"at {masked}, then"


def test_masked_log_lines_follow_their_templates(shared):
    with gzip.open(shared / "data/logs_loghub.csv.gz", "rt", encoding="utf-8") as file:
        lines = [(row["template_id"], mask_numbers(row["message"])) for row in csv.DictReader(file)]
    assert len({masked for template, masked in lines if template == "BGL-E88"}) == 1
    assert len({masked for _, masked in lines}) == len(set(lines))  # no two templates meet


CELLS = ["-", "???", "...", "Li", "-", " ", "Meier", "MEYER"]
LABELS = [-1] * 6 + [0, 0]


@pytest.mark.parametrize(
    "key",
    [
        clean,
        lambda cell: clean(cell).upper(),
        lambda cell: " ".join(sorted(clean(cell).split())),
        lambda cell: mask_numbers(clean(clean(cell))),
        lambda cell: list(clean(cell)),
    ],
)
def test_emptied_cells_are_noise(key):
    result = gd.dbscan(CELLS, 2, 2, key=key)
    assert result.labels.tolist() == LABELS
    assert result.canonical()[:6] == CELLS[:6]
    assert result.predict(["!", "meier"]).tolist() == [-1, 0]


def test_a_key_may_clean_the_fields_of_a_record():
    frame = pd.DataFrame({"first": CELLS, "last": "?"})
    result = gd.dbscan(frame, 2, 2, key=lambda row: f"{clean(row.first)} {clean(row.last)}")
    assert result.labels.tolist() == LABELS


def test_a_string_that_was_empty_is_like_any_other():
    assert gd.dbscan(["", "", "-", "a"], 1, 2, key=clean).labels.tolist() == [0, 0, -1, 0]


MANY = [*np.random.default_rng(0).choice(["-", "?", "", "a", "ab", "b!", "abc", "xyz1"], 40)]
MANY += [f"{i:b}" for i in range(40)]


def distances(cells):
    keys = list(map(clean, cells))
    distance = np.array([[Levenshtein.distance(a, b) for b in keys] for a in keys], float)
    lost = [cell in ("-", "?") for cell in cells]
    distance[lost] = distance[:, lost] = np.inf
    np.fill_diagonal(distance, 0)
    return distance


@pytest.mark.parametrize(
    "index",
    [
        "brute",
        "one_edit",
        "deletions",
        "segments",
        "signatures",
        "bands",
        "vptree",
        "mtree",
        "pivots",
    ],
)
def test_every_index_keeps_emptied_cells_apart(index):
    distance = distances(MANY)
    for m in (1, 2, 8):
        result = gd.dbscan(MANY, 1, m, key=clean, index=index)
        assert outcome(result) == expected_dbscan(distance, 1, m, values=list(map(clean, MANY)))
    lookup = gd.Lookup(MANY, key=clean, index=index, max_eps=1)
    for row, found in enumerate(lookup.within(1)):
        assert sorted(found.rows) == np.flatnonzero(distance[row] <= 1).tolist()
    assert not len(lookup.within(1, ["-"])[0].rows)
    assert gd.dbscan(["-", "-"], 1, 2, key=clean, index=index).n_clusters == 0


@pytest.mark.parametrize("metric", ["levenshtein", "hamming", "jaro_winkler", "token_set"])
def test_no_radius_reaches_an_emptied_cell(metric):
    lost = [True, True, True, False, True, True, False, False]
    for options in ({}, {"by": [0] * 8}, {"duplicates": "once"}):
        result = gd.dbscan(CELLS, math.inf, 2, metric=metric, key=clean, **options)
        assert (result.labels < 0).tolist() == lost


def test_hierarchies_leave_emptied_cells_out():
    ordering = gd.optics(MANY, 3, key=clean)
    assert np.array_equal(ordering.core_distances, np.sort(distances(MANY))[:, 2])
    assert outcome(ordering.cut(1)) == outcome(gd.dbscan(MANY, 1, 3, key=clean))
    result = gd.hdbscan(MANY, 3, key=clean)
    assert (result.labels[np.isin(MANY, ["-", "?"])] == -1).all()
    assert result.predict(["..."]).tolist() == [-1]
    assert gd.suggest_eps(MANY, 3, key=clean) < math.inf


@pytest.mark.parametrize("start", [0, 1, 4])
def test_emptied_cells_that_come_one_by_one(start):
    live = gd.Incremental(2, 2, key=clean)
    live.add(CELLS[:start])
    for cell in CELLS[start:]:
        live.add([cell])
    assert (live.result().labels < 0).tolist() == [label < 0 for label in LABELS]


def test_emptied_cells_after_saving(tmp_path):
    gd.dbscan([*CELLS, "li"], 2, 2, key=clean).save(tmp_path / "result")
    assert gd.load(tmp_path / "result").predict(["-", "Lu"]).tolist() == [-1, 0]


def test_a_column_of_strings_keeps_the_mark():
    parts = [StringColumn.of(list(map(clean, cells))) for cells in (CELLS[:6], CELLS[6:])]
    column = pickle.loads(pickle.dumps(StringColumn.concatenate(parts).take(np.arange(8))))
    assert gd.dbscan(list(column), 2, 2).labels.tolist() == LABELS
    balls = gd.Ball(2, gd.metric("levenshtein")).bind(ColumnData(column), gd.Run())
    assert not balls.test(np.array([0, 0]), np.array([1, 3])).any()


def test_many_emptied_cells_are_not_compared():
    cells = ["-"] * 5000 + [f"{i:x}" for i in range(300)]
    assert gd.dbscan(cells, 1, 2, key=clean).stats["distance_calls"] < 200_000
