"""Dates and durations, in whatever holds them."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import outcome

import gdbscan as gd

pytestmark = pytest.mark.slow

DATES = pd.to_datetime(["2020-02-28", "2020-03-01", "2020-03-03", "2020-03-06"])
CONTAINERS = [
    DATES,
    DATES.tz_localize("Asia/Tokyo"),
    DATES.to_frame(),
    list(DATES.date),
    pl.Series(list(DATES.date)),
    *(DATES.to_numpy().astype(unit) for unit in ("M8[D]", "M8[ns]")),
    list(DATES.to_numpy()),
    DATES - DATES[0],
    (DATES - DATES[0]).to_numpy(),
]


@pytest.mark.parametrize("dates", CONTAINERS)
def test_eps_is_days_or_a_duration(dates):
    for eps in 2, dt.timedelta(2), pd.Timedelta("48h"), np.timedelta64(2, "D"):
        assert gd.dbscan(dates, eps, 2).labels.tolist() == [0, 0, 0, -1]
    assert gd.dbscan(dates, dt.timedelta(2, microseconds=-1), 2).n_clusters == 0


@pytest.mark.parametrize("index", ["auto", "brute", "grid", "kdtree"])
def test_a_gap_of_exactly_eps_is_near(index):
    minutes = np.random.default_rng(0).integers(20_000, size=4000)
    times = np.datetime64("2024-05-01T07:13:01.000003") + minutes.astype("m8[m]")
    ours = gd.dbscan(times, dt.timedelta(minutes=7), 4, index=index)
    assert ours.n_clusters > 10 and outcome(ours) == outcome(gd.dbscan(minutes, 7, 4))


def test_time_zones_count_elapsed_time():
    berlin = ZoneInfo("Europe/Berlin")  # its clocks skip from 2 to 3 on this day
    times = [dt.datetime(2024, 3, 31, hour, 30, tzinfo=berlin) for hour in (1, 3, 5)]
    assert gd.dbscan(times, dt.timedelta(hours=1), 2).labels.tolist() == [0, 0, -1]


def test_a_column_of_dates_is_saved_and_predicts(tmp_path):
    frame = pd.DataFrame({"date": DATES, "x": 0})
    near = gd.Ball(1, key="x") & gd.Ball(dt.timedelta(2), key="date")
    gd.cluster(frame, near, gd.MinPoints(2)).save(tmp_path / "result")
    assert gd.load(tmp_path / "result").predict(frame).tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize(
    ("data", "eps", "message"),
    [
        ([DATES[0], pd.NaT], 1, "row 1 .* missing"),
        (np.array(["2020", "NaT"], "M8[D]"), 1, "row 1 .* missing"),
        ([DATES[0], DATES[0].tz_localize("UTC")], 1, "row 1 .* with a time zone, but row 0"),
        ([DATES[0], dt.timedelta(1)], 1, "row 1 .* a duration, but row 0"),
        (["2020-01-01"], dt.timedelta(1), "row 0 .* no date.*to_datetime"),
        ([1, 2], np.timedelta64(1, "ns"), "row 0 .* no date"),
        (DATES, np.timedelta64(1, "M"), "no fixed length"),
        (DATES, dt.timedelta(-1), "0 or more"),
    ],
)
def test_bad_input_names_its_cause(data, eps, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.dbscan(data, eps)


@pytest.mark.parametrize("far", [[], [10**17 + 1]])
def test_nanoseconds_count(far):
    times = np.datetime64("2026-01-01", "ns") + np.array([0, 100, 127, 129, *far], "m8[ns]")
    index = pd.DatetimeIndex(times)
    for data in times, index, list(index), index - index[0], pl.Series(times), list(times):
        for eps in np.timedelta64(2, "ns"), pd.Timedelta(2):
            assert gd.dbscan(data, eps, 2).labels.tolist() == [-1, -1, 0, 0] + [-1] * len(far)
        assert gd.dbscan(data, pd.Timedelta(1), 2).n_clusters == 0


def test_new_times_may_be_finer_or_coarser_but_not_of_another_kind():
    coarse = np.array(["2026-01-01"] * 2, "M8[s]")
    fine = coarse + np.array([2, 3], "m8[ns]")
    assert gd.dbscan(coarse, pd.Timedelta(2), 2).predict(fine).tolist() == [0, -1]
    assert gd.dbscan(fine, pd.Timedelta(2), 2).predict(coarse).tolist() == [0, 0]
    for other in DATES.tz_localize("Asia/Tokyo"), DATES - DATES[0]:
        with pytest.raises(TypeError, match="Make them alike"):
            gd.dbscan(DATES, 2, 2).predict(other)
