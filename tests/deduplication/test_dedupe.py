"""`dedupe` on strings: what a person would expect, its call, and the months after the first."""

import csv
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gdbscan as gd
from gdbscan import testing

ROOT = Path(__file__).resolve().parents[2]
with open(ROOT / "examples" / "companies.csv", encoding="utf-8") as file:
    FIRMS = [row["name"] for row in csv.DictReader(file)]


@pytest.fixture
def dirty(shared, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return __import__("dirty")


@pytest.mark.parametrize(
    ("strings", "labels"),
    [
        ([], []),
        (["a"], [-1]),
        (["same"] * 3 + ["other"] * 2, [0, 0, 0, 1, 1]),
        ([None, None, "", "", " ", " ", "?", "?", np.nan], [-1] * 9),
        (["John Smith", "Jon Smith", "Smith, John", "Jane Smith", "Ada Obi"], [0, 0, 0, -1, -1]),
        (["cat", "cot", "car", "CAT", "dog"], [0, -1, -1, 0, -1]),
        (["12 Mill Road, Leeds", "12 Mill Rd Leeds", "14 Mill Road, Leeds"], [0, 0, -1]),
        (["AB-1234", "ab1234", "AB-1235", "AC-1234"], [0, 0, -1, -1]),
        (["Lumo X550 camera", "Lumo X650 camera", "LUMO X-550 Camera"], [0, -1, 0]),
        (["Иван Петров", "Петров, Иван", "Анна Козлова"], [0, 0, -1]),
        (["北京星河科技有限公司", "北京星河科技", "上海云帆贸易有限公司"], [0, 0, -1]),
    ],
)
def test_small_lists(strings, labels):
    assert gd.dedupe(strings).labels.tolist() == labels


def test_the_example_has_nine_firms_with_duplicates():
    result = gd.dedupe(FIRMS)
    assert (result.n_clusters, (result.labels == -1).sum()) == (9, 5)


@pytest.mark.parametrize(
    ("data", "arguments"),
    [
        (FIRMS, {}),
        (np.array(FIRMS)[:, None], {}),
        (np.array(FIRMS), {"source": np.arange(40) % 3, "by": np.arange(40) % 2}),
        (pd.Series([*FIRMS, None]), {"must_link": [(0, 1)], "cannot_link": [(2, 11)]}),
        (pl.DataFrame({"name": FIRMS, "shop": [1, 2] * 20}), {"source": "shop"}),
        (pd.DataFrame({"name": FIRMS, "land": [1, 2] * 20}), {"key": "name", "by": "land"}),
        ([(name, 1) for name in FIRMS], {"key": lambda pair: pair[0]}),
    ],
)
def test_the_call_gives_the_same_labels(data, arguments):
    result = gd.dedupe(data, **arguments)
    assert result.n_clusters and "names" in result.call
    assert np.array_equal(
        eval(result.call, {"gd": gd, "data": data, **arguments}).labels, result.labels
    )


@pytest.mark.parametrize("names", [["Ann Obi", "ANN OBI"], ["Null Ltd", "NULL GmbH"]])
def test_placeholders_match_nothing(names, tmp_path):
    placeholders = ["N/A", "n/a", "#N/A", "unknown", " Unknown", "NULL", "null", "None", "(none)"]
    data = [*names, "NA", "Na", None, *placeholders * 2]
    expected = [0, 0, 1, 1] + [-1] * 19
    result = gd.dedupe(data)
    assert result.labels.tolist() == expected
    assert eval(result.call, {"gd": gd, "data": data}).labels.tolist() == expected
    in_frame = gd.dedupe(pl.DataFrame({"name": data}))
    assert in_frame.labels.tolist() == expected
    for saved in result, in_frame:
        saved.save(tmp_path / "names")
        loaded = gd.load(tmp_path / "names")
        assert loaded.ball == result.ball
        new = [names[1], "null", "n/a"]
        new = new if saved is result else pl.DataFrame({"name": new})
        assert loaded.predict(new).tolist() == [0, -1, -1]
        assert gd.dedupe(new, previous=loaded).labels.tolist() == [0, -1, -1]


def test_a_saved_result_answers_as_before(tmp_path):
    result = gd.dedupe([*FIRMS, None])
    result.save(tmp_path / "firms")
    loaded = gd.load(tmp_path / "firms")
    assert (loaded.call, loaded.ball) == (result.call, result.ball)
    assert loaded.canonical() == result.canonical()
    assert loaded.predict(["Quillbrok Paper Mills", "Unknown", None]).tolist() == [0, -1, -1]
    assert loaded.explain(0, 13) == [0, 13]


def test_ids_and_names_last_from_month_to_month(tmp_path):
    frame = pd.DataFrame({"name": FIRMS, "order": range(40)})
    result, names = None, {}
    for start in 0, 14, 28:
        batch = frame[start : start + 14]
        result = gd.dedupe(batch, key="name", previous=result)
        result.save(tmp_path / "month")
        result = pickle.loads(pickle.dumps(gd.load(tmp_path / "month")))
        assert result.to_frame().index.equals(batch.index)
        for label, record in zip(result.labels, result.canonical(), strict=True):
            assert label == -1 or names.setdefault(label, record) == record
    at_once = gd.dedupe(FIRMS[28:] + FIRMS[14:28] + FIRMS[:14])
    assert result.history.score(at_once)["pair_f"] == 1


def test_earlier_clusters_never_merge_and_never_part():
    names = ["Acme Tools", "Acme Tools", "Acme Tool", "Acme Tool", "Zeta Works", "Omega Plant"]
    first = gd.dedupe(names, cannot_link=[(0, 2)], must_link=[(4, 5)])
    later = gd.dedupe(["omega plant", "ACME TOOL", "ACME TOOLS", "Zeta Works"], previous=first)
    assert later.labels.tolist() == [2, 1, 0, 2]
    assert later.history.labels[4:].tolist() == first.labels.tolist()


def test_eps_is_the_chosen_radius_and_repr_advises_no_other():
    first = gd.dedupe([letter * 9 for letter in "abcdefghijklmnopqrstuvwxyz"])
    assert first.n_clusters == 0
    assert "eps" not in repr(first)
    for result in first, gd.dedupe(FIRMS), gd.dedupe(["Acme"], previous=first):
        assert result.eps == result.ball.eps


def test_groups_go_on_from_month_to_month():
    first = gd.dedupe(["Acme", "Acme", "Acme"], by=["nl", "nl", "de"])
    assert gd.dedupe(["Acme"] * 3, by=["de", "nl", "fr"], previous=first).labels.tolist() == [
        1,
        0,
        -1,
    ]
    with pytest.raises(ValueError, match="are in groups"):
        gd.dedupe(["Acme"], previous=first)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="row 1"):
        gd.dedupe(["a", 5])
    with pytest.raises(TypeError, match=r"gd\.load"):
        gd.dedupe(["a"], previous="last.gdbscan")


def test_no_order_of_rows_changes_the_partition(dirty):
    strings = dirty.made(dirty.people, 600, 0.6, 4).strings
    result, backwards = gd.dedupe(strings), gd.dedupe(strings[::-1])
    assert result.score(backwards.labels[::-1])["pair_f"] == 1


@pytest.mark.parametrize(("name", "floor"), [("patents", 0.94), ("Abt-Buy, source", 0.88)])
def test_floors_on_public_sets(dirty, name, floor):
    strings, truth, source, _ = dirty.PUBLIC[name]()
    assert gd.dedupe(strings, source=source).score(truth)["pair_f"] >= floor


@pytest.mark.parametrize("maker", ["people", "addresses"])
def test_duplicates_are_found_and_none_is_made_up(dirty, maker):
    strings, truth, _, _ = dirty.made(getattr(dirty, maker), 600, 0.7, 5)
    assert gd.dedupe(strings).score(truth)["pair_f"] > 0.9
    assert gd.dedupe(dirty.made(getattr(dirty, maker), 600).strings).n_clusters <= 3


def test_the_metric_keeps_the_protocol():
    testing.check_metric("names", [*map(gd.text.clean, FIRMS), "x 550", "x550", "x 650", "x 550 2"])


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("N.V. Acme", "acme"),
        ("Acme & Co., Ltd.", "acme"),
        ("AG Motors", "ag motors"),
        ("Ltd", "ltd"),
    ],
)
def test_legal_forms(name, short):
    assert gd.key("without_legal_forms")(name) == short


def test_placeholders_in_records_are_missing_cells():
    def records(gap):
        return [
            ("Ann Obi", "ann@x.org", "Leeds"),
            ("ANN OBI", "ann@x.org", "Leeds"),
            ("Tom Berg", "tom@y.org", "Hull"),
            ("Eva Roth", "eva@z.org", "Bath"),
            ("Raj Patel", gap, gap),
            ("Mia Wong", gap, gap),
            (gap, gap, gap),
            (gap, gap, gap),
        ]

    for gap in None, "n/a", " Unknown", "(NULL)":
        result = gd.dedupe(records(gap))
        assert result.labels.tolist() == [0, 0] + [-1] * 6
        assert result.predict([("Ann Obi", "ann@x.org", gap), (gap,) * 3]).tolist() == [0, -1]


def test_a_column_that_is_constant_but_for_placeholders_is_not_compared():
    frame = pl.DataFrame({"name": FIRMS, "land": ["NL", "n/a"] * 20})
    assert gd.dedupe(frame).labels.tolist() == gd.dedupe(FIRMS).labels.tolist()
