"""Columns of every ordinary type come back from a file with their values and their types."""

import collections
import datetime
import uuid
import zoneinfo
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest

import gdbscan as gd

NANOSECONDS = [1_700_000_000_123_456_789, None, -1]
PRICES = [Decimal("1.10"), None, Decimal("-123456789012345678901234567890.05")]
# The first and the last are one hour apart, and read the same on a clock in Berlin.
TIMES = pd.to_datetime(["2026-10-25 00:30", None, "2026-10-25 01:30"], utc=True)
ARROW = {
    "int": pa.array([2**63 + 1, None, 0], pa.uint64()),
    "float": pa.array([0.1, 2, -0.0], pa.float32()),
    "half": pa.array([0.5, None, 1], pa.float16()),
    "bool": pa.array([True, None, False]),
    "null": pa.nulls(3),
    "text": pa.chunked_array([["a"], [None, "é"]]),
    "view": pa.array(["a" * 20, None, ""], pa.string_view()),
    "binary": pa.array([b"\0\xff", None, b"ab"], pa.binary(2)),
    "decimal": pa.array(PRICES, pa.decimal128(38, 2)),
    "zoned": pa.array(NANOSECONDS, pa.timestamp("ns", "Europe/Berlin")),
    "date": pa.array([1, 2, 3], pa.date32()),
    "time": pa.array([1000, None, 3000], pa.time64("ns")),
    "duration": pa.array(NANOSECONDS, pa.duration("ns")),
    "levels": pa.DictionaryArray.from_arrays([2, None, 0], ["c", "b", "a"], ordered=True),
    "codes": pa.chunked_array([pa.array(part).dictionary_encode() for part in ([7], [9, 7])]),
    "list": pa.array([NANOSECONDS, None, []], pa.list_(pa.timestamp("ns"))),
    "tags": pa.array([["a"], None, ["b", "a"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
    "vector": pa.array([[0, 0], [1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2))[1:],
    "gaps": pa.array([[1, None], None, [5, 6]], pa.list_(pa.int8(), 2)),
    "struct": pa.array([{"$": PRICES[0], "b": [1]}, None, {"$": None, "b": None}]),
    "map": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.date32())),
    "uuid": pa.array([uuid.UUID(int=5).bytes, None, bytes(16)], pa.uuid()),
}
PANDAS = {
    "zone by name": TIMES.tz_convert("Europe/Berlin"),
    "zone of dateutil": TIMES.tz_convert(dateutil.tz.gettz("Europe/Berlin")),
    "offset": TIMES.tz_convert("+05:30"),
    "utc": TIMES,
    "period": pd.PeriodIndex(["2020Q1", None, "2021Q3"], freq="Q-MAR"),
    "interval": pd.IntervalIndex.from_breaks([0, 1.5, 2, 3], "left"),
    "bins": pd.cut([1, 5, 9], 2),
    "sparse": pd.arrays.SparseArray([0, 0, 3]),
    "python strings": pd.array(["a", None, ""], "string[python]"),
    "arrow strings": pd.array(["a", None, ""], "string[pyarrow]"),
    "objects": [PRICES[0], uuid.UUID(int=1), pd.Period("2020-01")],
} | {name: pd.arrays.ArrowExtensionArray(cells) for name, cells in ARROW.items() if name != "view"}
POLARS = {
    "decimal": pl.Series(PRICES, dtype=pl.Decimal(38, 2)),
    "wide": pl.Series([2**100, None, 0], dtype=pl.Int128),
    "object": pl.Series([{1}, None, {2, "a"}], dtype=pl.Object),
    "texts": pl.Series([["a", "b"], None, ["c", None]], dtype=pl.Array(pl.String, 2)),
    "grid": pl.Series(np.arange(12).reshape(3, 2, 2)),
    "dates": pl.Series([[datetime.date(2020, 1, 2)], None, []]),
    "clocks": pl.Series([[datetime.time(1, 2)], None, []]),
    "levels in a struct": pl.Series([{"a": "x"}, None, {"a": None}]).cast(
        pl.Struct({"a": pl.Enum(["y", "x"])})
    ),
} | {name: pl.Series(cells) for name, cells in ARROW.items() if name != "codes"}


@pytest.fixture
def reloaded(tmp_path):
    def objects(source, **own):
        gd.cluster(source, gd.Same([0, 0, 1]), gd.MinPoints(2)).save(tmp_path / "result")
        loaded = gd.load(tmp_path / "result", **own)._data
        return loaded.values if loaded.series is None else loaded.series

    return objects


@pytest.mark.parametrize("name", ARROW)
def test_arrow(name, reloaded):
    table = pa.table({"x": [1, 2, 3], name: ARROW[name]}, metadata={"geo": "{}"})
    if name == "codes":
        table = table.unify_dictionaries()
    assert reloaded(table).equals(table, check_metadata=True)
    column = reloaded(ARROW[name])
    assert column.type == ARROW[name].type and column.to_pylist() == ARROW[name].to_pylist()


@pytest.mark.parametrize("name", PANDAS)
def test_pandas(name, reloaded):
    frame = pd.DataFrame({"x": [1, 2, 3], name: PANDAS[name]})
    frame.index = pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo")
    copy = reloaded(frame)
    if name == "zone of dateutil":
        frame[name] = frame[name].dt.tz_convert(zoneinfo.ZoneInfo("Europe/Berlin"))
    if name in ("codes", "uuid"):  # pandas cannot compare these itself
        assert copy[name].dtype == frame[name].dtype
        assert pa.array(copy[name]).to_pylist() == ARROW[name].to_pylist()
    else:
        pd.testing.assert_frame_equal(copy, frame, check_exact=True)


@pytest.mark.parametrize("name", POLARS)
def test_polars(name, reloaded):
    frame = pl.DataFrame({"x": [1, 2, 3], name: POLARS[name]})
    copy = reloaded(frame)
    assert copy.schema == frame.schema and copy.rows() == frame.rows()
    if name != "object":
        polars.testing.assert_frame_equal(copy, frame, check_exact=True)


def test_structured_arrays(reloaded):
    fields = [("name", "U5"), ("code", "S2"), ("at", "f4", (2,)), ("day", "M8[D]"), ("any", "O")]
    table = np.array([("é", b"a", (1, 2), "2020-01-02", None)] * 3, fields)
    copy = reloaded(table)
    assert copy.dtype == table.dtype and (copy == table).all()
    assert [row.tolist()[0] for row in reloaded(list(table))] == ["é"] * 3


def test_other_values(reloaded):
    values = [
        [uuid.UUID(int=7), bytearray(b"a"), collections.OrderedDict(b=1, a=2)],
        [np.array(["a", "bc"]), np.bytes_(b"a"), pa.scalar(1.5)],
        [
            pd.Interval(1, 2),
            pd.Period("2020-01"),
            TIMES.tz_convert("Europe/Berlin")[2].to_pydatetime(),
        ],
    ]
    copy = reloaded(values)
    assert repr(copy[:2]) == repr(values[:2]) and copy[2][:2] == values[2][:2]
    assert copy[2][2].isoformat() == "2026-10-25T02:30:00+01:00"
    assert str(copy[2][2].tzinfo) == "Europe/Berlin"


def test_objects_that_are_left_out_are_reported(reloaded, caplog):
    objects = [range(1), range(2), range(3)]
    assert reloaded(objects, data=objects) == objects
    assert "saved without the objects, since it cannot hold a range" in caplog.text


def test_the_objects_may_be_given_though_the_file_holds_them(reloaded, caplog):
    assert reloaded(["a", "b", "c"], data=["x", "y", "z"]) == ["x", "y", "z"]
    assert not caplog.text
    with pytest.raises(ValueError, match="data has 1 objects, but 3"):
        reloaded(["a", "b", "c"], data=["x"])


@pytest.mark.parametrize("key", [gd.text.clean, gd.text.words])
def test_what_cleaning_has_emptied_stays_near_nothing(key, tmp_path):
    gd.dbscan([key(text) for text in ("-", "?", "ab", "ab")], 0, 1).save(tmp_path / "result")
    objects = gd.load(tmp_path / "result").canonical()
    assert list(map(type, objects)) == [type(key(text)) for text in ("-", "?", "ab", "ab")]
