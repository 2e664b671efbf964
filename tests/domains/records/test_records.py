"""Gower's distance reads the same values alike in every container."""

import datetime
import decimal
import enum
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import expected_dbscan, outcome

import gdbscan as gd

BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
CONTAINERS = {
    "dicts": lambda cells: [{"x": cell} for cell in cells],
    "tuples": lambda cells: [(cell,) for cell in cells],
    "pandas": lambda cells: pd.DataFrame({"x": pd.array(cells)}),
    "pandas with Arrow": lambda cells: pa.table({"x": cells}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda cells: pl.DataFrame({"x": cells}),
    "arrow": lambda cells: pa.table({"x": cells}),
}


def from_first(records, metric="gower"):
    space = (gd.metric(metric) if isinstance(metric, str) else metric).bind(gd.Data(records))
    return space.distances(np.zeros(space.n, int), np.arange(space.n)).tolist()


def autumn(minutes):
    """The clocks in Berlin go back five minutes after the first of these times."""
    start = datetime.datetime(2026, 10, 25, 0, 55, tzinfo=datetime.UTC)
    return (start + datetime.timedelta(minutes=minutes)).astimezone(BERLIN)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("gap", [[], [None]])
@pytest.mark.parametrize(
    "cell",
    [
        autumn,
        lambda i: 2**60 + i,
        lambda i: -(2**62) + i,
        lambda i: decimal.Decimal(10**20 + i),
        lambda i: i / 4,
        lambda i: datetime.date(2, 1, 1) + datetime.timedelta(i),
        lambda i: datetime.datetime(2026, 1, 1, microsecond=i),
        lambda i: datetime.timedelta(days=200, microseconds=i),
    ],
)
def test_differences_are_exact_in_every_container(cell, gap, container):
    records = CONTAINERS[container]([*map(cell, [0, 10, 60]), *gap])
    assert from_first(records) == [0, 1 / 6, 1] + [1] * len(gap)
    as_codes = gd.metric("gower", categorical=[0 if container == "tuples" else "x"])
    assert from_first(records, as_codes)[:3] == [0, 1, 1]
    found = gd.Lookup(records, "gower").within(0.5, CONTAINERS[container]([cell(15)]))[0]
    assert found.distances.tolist() == [1 / 12, 1 / 4]


def test_nanoseconds_count():
    times = np.datetime64("2026-01-01", "ns") + np.array([0, 1, 4])
    frame = pd.DataFrame({"x": times})
    for records in frame, pl.DataFrame({"x": times}), frame.to_dict("records"), list(zip(times)):
        assert from_first(records) == [0, 0.25, 1]


def test_categories_of_numbers_are_codes():
    zips = [10115, 10117, 99999, 10115]
    frame = pd.DataFrame({"zip": pd.Categorical(zips)})
    members = enum.IntEnum("Zip", {f"z{code}": code for code in zips})
    encoded = pa.table({"zip": pa.array(zips).dictionary_encode()})
    for records in frame, frame["zip"], encoded, [(members(code),) for code in zips]:
        assert from_first(records) == [0, 1, 1, 0]


def test_options_name_the_fields_that_a_key_picked():
    records = [{"zip": code, "age": 1, "id": row} for row, code in enumerate([1, 2, 99])]
    for name in "zip", 0:
        metric = gd.metric("gower", categorical=[name])
        assert gd.dbscan(records, 0.3, 2, metric=metric, key=["zip", "age"]).n_clusters == 0


def test_an_emptied_cell_equals_no_other():
    assert from_first([(gd.text.clean(name), 1) for name in ["-", "?", ""]]) == [0, 0.5, 0.5]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), "2 columns are named 'a'"),
        ([(autumn(0),), (datetime.datetime(2026, 1, 1),)], "with a zone and times without"),
        ([(1,), (datetime.date(2026, 1, 1),)], "holds numbers, but row 1"),
        (pd.DataFrame({"x": [1, np.inf]}), "row 1 has .*inf"),
        ([(1,), (10**400,)], "overflows"),
    ],
)
def test_what_cannot_be_read_is_named(records, message):
    with pytest.raises(ValueError, match=message):
        gd.dbscan(records, 0.1, metric="gower")


def test_equal_records_with_gaps_are_measured_once():
    cells = np.random.default_rng(0).integers(4, size=(5000, 2)).astype(float)
    cells[0, 0] = np.nan
    assert gd.hdbscan(cells, 5, metric="gower").stats["distance_calls"] < len(cells)


def test_records_with_nothing_known_are_no_twins():
    cells = np.random.default_rng(0).choice([0, 1, 2, np.nan], size=(300, 2))
    gaps = abs(cells[:, None] - cells) / 2
    shared = (gaps == gaps).sum(axis=2)
    distance = np.where(shared, np.nansum(gaps, axis=2) / np.maximum(shared, 1), 1)
    np.fill_diagonal(distance, 0)
    for eps, least in (0, 2), (0.25, 150):
        result = gd.dbscan(cells, eps, least, metric="gower")
        assert outcome(result) == expected_dbscan(distance, eps, least)


def test_ordered_categories_of_numbers_are_measured_by_their_values():
    def frame(ordered):
        return pd.DataFrame({"x": pd.Categorical([1, 2, 5], ordered=ordered)})

    assert from_first(frame(ordered=True)) == [0, 0.25, 1]
    assert from_first(frame(ordered=False)) == [0, 1, 1]


@pytest.mark.parametrize(("fitted_unit", "new_unit"), [("D", "ns"), ("ns", "D"), ("M", "s")])
def test_arrays_of_times_are_read_as_their_cells_are(fitted_unit, new_unit):
    times = np.datetime64("2020-03-01", "ns") + np.array([1, 5 * 10**15, 9 * 10**16])
    fitted, new = times.astype(f"M8[{fitted_unit}]"), (times - 10**15).astype(f"M8[{new_unit}]")

    def distances(as_records):
        space = gd.metric("gower").bind(gd.Data(as_records(fitted)))
        p, q = np.triu_indices(6, 1)
        return space.extended(gd.Data(as_records(new))).distances(p, q).tolist()

    wanted = distances(lambda cells: [{"at": cell} for cell in cells])
    assert 0 < min(wanted) < max(wanted) == 1
    assert distances(lambda cells: np.array(cells.view([("at", cells.dtype)]))) == wanted
