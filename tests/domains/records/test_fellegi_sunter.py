"""The learnt metric finds duplicates but not relatives, in any order and container."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gdbscan as gd
from gdbscan.domains.records import agreement
from gdbscan.domains.records.cells import TextColumn, Values
from gdbscan.runtime import policy
from gdbscan.runtime.warm_up import WarmUp
from gdbscan.testing import check_index, check_metric

sys.path.append(str(Path(__file__).resolve().parents[3] / "benchmarks"))
from made_records import corrupted, firms, households, people, products

PERSON = ["given", "family", "born", "street", "town", "zip"]
TABLES = {
    people: PERSON,
    households: PERSON,
    firms: ["name", "street"],
    products: ["title", "brand", "kind", "price"],
}


def pairs(labels):
    labels = np.asarray(labels)
    return np.triu((labels[:, None] == labels) & (labels >= 0), 1)


def pair_f(result, truth):
    found, true = pairs(result.labels), pairs(pd.factorize(np.asarray(truth))[0])
    return 2 * (found & true).sum() / (found.sum() + true.sum())


@pytest.mark.parametrize(
    ("first", "second", "levels"),
    [
        (["Ann-Marie", "12"], ["ANNMARIE", "21"], ["EQUAL", "ONE_DIGIT"]),
        (["Martha", ""], ["Marhta", "x"], ["ONE_EDIT", "MISSING"]),
        (["Jones", "Martha"], ["Marta", "Jones"], ["SWAPPED", "SWAPPED"]),
        (["12 Old Kent Road", "a"], ["75 Old Kent Road", "b"], ["OTHER_NUMBER", "DIFFERENT"]),
        (["Ward, Laura", "a|b"], ["Laura Ward", "A | B"], ["NEARLY_EQUAL", "EQUAL"]),
    ],
)
def test_levels_of_agreement(first, second, levels):
    rows = np.arange(2)
    columns = [TextColumn(list(cells), rows) for cells in zip(first, second, strict=True)]
    parts = [column.values(column.idf(rows)) for column in columns]
    cells = np.column_stack([column.cells for column in columns])
    cells[:, 1] += np.where(cells[:, 1] < 0, 0, len(parts[0].hashes))
    found = agreement.compare(cells, Values.concatenate(parts), rows[:1], rows[1:])
    assert found[0].tolist() == [getattr(agreement, level) for level in levels]


def test_a_short_job_gets_the_levels_of_the_kernel_without_compiling(monkeypatch):
    rng = np.random.default_rng(0)
    words = ["", "", "a", "ann", "nan", "anna", "marlow", "marlowe", "harlow road", "12", "13"]
    rows = np.arange(300)
    texts = [[" ".join(rng.choice(words, rng.integers(1, 4))) for _ in rows] for _ in range(4)]
    columns = [TextColumn(column, rows) for column in texts]
    parts = [column.values(column.idf(rows)) for column in columns]
    values = Values.concatenate(parts)
    cells = rng.integers(len(values.hashes), size=(300, 4))
    cells[rng.random(cells.shape) < 0.1] = -1
    p, q = rng.integers(300, size=(2, 8000))
    with policy.using(small=0, eager=True):
        expected = agreement.compare(cells, values, p, q)
    assert len(np.unique(expected)) == agreement.MISSING + 1

    monkeypatch.setattr(WarmUp, "is_cached", lambda self, key: False)
    with policy.using(eager=False, warm_up=WarmUp()) as first_run:
        assert np.array_equal(agreement.compare(cells, values, p, q), expected)
        assert gd.dedupe([("", None), ("?", "")]).n_clusters == 0
        assert not first_run.warm_up.has_started


@pytest.mark.parametrize("maker", TABLES)
def test_duplicates_are_found_and_a_clean_table_has_next_to_none(maker):
    table, truth = corrupted(maker, TABLES[maker], 1000, seed=1)
    assert pair_f(gd.dedupe(table), truth) > 0.9
    table, _ = corrupted(maker, TABLES[maker], 1000, copies=0, seed=1)
    assert gd.dedupe(table).n_clusters <= 3


@pytest.mark.parametrize(("name", "least"), [("febrl3", 0.995), ("chicago_sites", 0.9)])
def test_public_tables(name, least, shared):
    table = pd.read_csv(shared / "data" / f"records_{name}.csv.gz")
    truth = table.pop("entity_id")
    assert pair_f(gd.dedupe(table), truth) >= least


def test_no_order_or_container_changes_the_partition():
    table, _ = corrupted(households, PERSON, 300)
    wanted = pairs(gd.dedupe(table).labels)
    order = np.random.default_rng(0).permutation(len(table))
    shuffled = gd.dedupe(table.iloc[order, ::-1]).labels
    assert (pairs(shuffled[np.argsort(order)]) == wanted).all()
    dicts = [row.dropna().to_dict() for _, row in table.iterrows()]
    for same in pl.from_pandas(table), dicts, table.assign(born=pd.to_datetime(table["born"])):
        assert (pairs(gd.dedupe(same).labels) == wanted).all()


def test_columns_that_do_not_identify_are_left_out():
    table, truth = corrupted(people, PERSON, 600)
    rng = np.random.default_rng(0)
    more = table.assign(n=range(600), country="NZ", channel=rng.choice(["web", "shop"], 600))
    more["entered"] = pd.to_datetime(rng.integers(10**9, size=600), unit="s")
    for same in more, more.to_dict("records"):
        result = gd.dedupe(same)
        assert repr([*PERSON, "channel", "entered"]) in result.call
        assert pair_f(result, truth) > 0.97


def test_blank_records_match_nothing_and_copies_always_do():
    rows = [(None, ""), (None, ""), ("a", 1), ("A", 1.0), ("b", 2)]
    assert gd.dedupe(rows).labels.tolist() == [-1, -1, 0, 0, -1]


def test_the_index_is_exact_where_blocks_are_dropped():
    table, _ = corrupted(households, PERSON, 60)
    assert check_metric("fellegi_sunter", table.to_dict("records")) is None
    assert check_index("blocking", table, "fellegi_sunter", [0, 0.5, 0.99]) is None
    table, _ = corrupted(people, ["given", "family", "sex"], 1000)
    found, scanned = (
        gd.dbscan(table, 0.9999, 3, metric="fellegi_sunter", index=name)
        for name in ("blocking", "brute")
    )
    assert found.labels.tolist() == scanned.labels.tolist()
    assert found.stats["distance_calls"] < 100_000


def test_a_saved_result_places_new_records(tmp_path):
    table, _ = corrupted(people, PERSON, 300)
    result = gd.dedupe(table)
    result.save(tmp_path / "people.gdbscan")
    members = result.labels >= 0
    new = table[members].assign(town=lambda rows: rows["town"] + "x")
    predicted = gd.load(tmp_path / "people.gdbscan").predict(new)
    assert (predicted == result.labels[members]).mean() > 0.97
