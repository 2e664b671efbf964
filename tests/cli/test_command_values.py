"""The command hears what cells and their types say, as the library does."""

import datetime as dt
import io
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from command import run  # noqa: F401

import gdbscan as gd

T = 1_700_000_000_000_000_000
FORMATS = ["csv", "jsonl", "parquet"]


def as_file(frame, format):
    buffer = io.BytesIO()
    getattr(frame, "write_" + format.replace("jsonl", "ndjson"))(buffer)
    return buffer.getvalue()


def labels(run, columns, options, format="csv"):
    """Those of `cluster`, which `predict` must repeat."""
    name = f"in.{format}"
    content = as_file(pl.DataFrame(columns), format)
    found = run.labels(content, f"{options} --save m.gdbscan", name=name)
    assert predicted(run, name) == found
    return found


def predicted(run, name, model="m.gdbscan"):
    done = run(f"predict {model} {name} -o new.jsonl")
    assert done.status == 0, done.err
    return [json.loads(line)["cluster"] for line in Path("new.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "options",
    [
        "-c lon,lat --metric haversine --eps 10",
        "-c lat,lon --metric haversine --eps 10",
        "--neighborhood 'ball(10, haversine, key=[lon, lat])'",
        "-c lon,lat --neighborhood 'ball(10, haversine)'",
    ],
)
def test_haversine_goes_by_the_names_of_columns(run, options):
    assert labels(run, {"lon": [11.5, 11.6], "lat": [48.1, 48.1]}, options) == [0, 0]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "options", ["-c t --eps 10", "-c t,x --eps 10", "--neighborhood 'ball(10, key=t)'"]
)
def test_large_integers_keep_their_digits(run, options, format):
    columns = {"t": [T, T + 100, T + 127, T + 129], "x": [0.5] * 4}
    assert labels(run, columns, options, format) == [-1, -1, 0, 0]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("options", ["-c x --eps 1 --by id", "--neighborhood 'same(id)'"])
def test_large_integers_are_separate_groups(run, options, format):
    columns = {"id": [2**60, 2**60 + 1, 2**60 + 1, None], "x": [0] * 4}
    assert labels(run, columns, options, format) == [-1, 0, 0, -1]


def test_large_keys_of_json_stay_apart_beside_a_float(run):
    content = "".join(f'{{"id": {id}, "x": 0}}\n' for id in (2**60, 2**60 + 1, 2**60 + 1, 0.5))
    for options in "-c x --eps 1 --by id", "--neighborhood 'same(id)'":
        assert run.labels(content, options, name="in.jsonl") == [-1, 0, 0, -1]


def test_a_whole_number_names_one_group_however_it_is_stored(run):
    columns = {"x": [0] * 5, "g": ["7", "7.0", "007", "7.1", "7.10"]}
    assert labels(run, columns, "-c x --by g --eps 0") == [0, 0, -1, -1, -1]


@pytest.mark.parametrize(
    "options",
    ["--eps 1 --plot p.png", "--method predecon --eps 9 --delta 1", "--method subclu --eps 1"],
)
def test_dates_serve_where_plain_numbers_are_needed(run, options):
    assert run.labels("day\n2024-01-01\n2024-01-02\n2024-03-01\n", options) == [0, 0, -1]


def test_integers_that_floats_would_merge_are_refused(run):
    assert "no float tells apart" in run.error(f"t\n{T}\n{T + 1}\n0.5\n", "--as numbers --eps 0")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "hashes", [[0b1111, 0b0111, 2**40], [2**64 - 1, 2**64 - 1 - 2**50, 2**64 - 8]]
)
def test_hashes_differ_in_bits(run, hashes, format):
    columns = {"hash": pl.Series(hashes, dtype=pl.UInt64)}
    options = "-c hash --metric hamming --eps 1"
    if format != "parquet":
        content = as_file(pl.DataFrame(columns), format)
        assert "--as hashes" in run.error(content, options, name=f"in.{format}")
        options += " --as hashes"
    assert labels(run, columns, options, format) == [0, 0, -1]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_short_integers_differ_in_digits_in_every_format(run, dtype, format):
    columns = {"zip": pl.Series([10115, 10116, 20095]).cast(dtype)}
    assert labels(run, columns, "-c zip --metric hamming --eps 1", format) == [0, 0, -1]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("first", [12345678901234567890, 92345678901234567890])
def test_codes_of_twenty_digits_differ_in_digits(run, first, format):
    columns = {"code": [str(first), str(first + 10**12), str(first + 1111)]}
    assert labels(run, columns, "-c code --metric hamming --eps 1", format) == [0, 0, -1]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("values", [[4294967295, 2147483647], [-(2**62), -(2**62) + 2**40]])
def test_long_integers_need_a_choice_in_every_format(run, values, format):
    options = "-c v --metric hamming --eps 1"
    content = as_file(pl.DataFrame({"v": values}), format)
    message = run.error(content, options, name=f"in.{format}")
    assert "--as hashes" in message and "--as text" in message
    assert labels(run, {"v": values}, f"{options} --as hashes", format) == [0, 0]
    assert labels(run, {"v": values}, f"{options} --as text", format) == [-1, -1]


def test_hashes_on_request_and_with_a_sign(run):
    assert run.labels("h\n-1\n-2\n0\n", "--as hashes --metric hamming --eps 1") == [0, 0, -1]
    assert run.labels("h\n-1\n-2\n0\n", "--as hashes --eps 1") == [0, 0, -1]


@pytest.mark.parametrize("code", ["0400000000000007", "1" * 15 + "0", "1" * 19 + "0"])
def test_codes_and_binary_digits_differ_in_characters(run, code):
    other = code[:3] + str(1 - int(code[3])) + code[4:]
    assert run.labels(f"v\n{code}\n{other}\n", "--metric hamming --eps 1") == [0, 0]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("options", ["-c t --eps {}", "--neighborhood 'ball({}, key=t)'"])
def test_nanoseconds_count(run, options, format):
    times = pl.Series([T, T + 100, T + 127, T + 129]).cast(pl.Datetime("ns"))
    found = labels(run, {"t": times}, options.format(10 / 86_400e9), format)
    assert found == [-1, -1, 0, 0]


def test_times_exactly_a_radius_apart_are_near(run):
    times = [dt.datetime(2024, 1, 1) + dt.timedelta(minutes=144 * i) for i in range(30)]
    assert labels(run, {"t": times}, "--eps 0.1") == [0] * 30


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("options", ["--eps 0.01", "--metric gower --eps 0.2"])
def test_zoned_times_are_instants(run, options, format):
    start = dt.datetime(2026, 10, 25, 0, 55, tzinfo=dt.UTC)
    times = pl.Series([start + dt.timedelta(minutes=m) for m in (0, 10, 60)])
    columns = {"t": times.dt.convert_time_zone("Europe/Berlin")}
    assert labels(run, columns, f"-c t {options}", format) == [0, 0, -1]


def test_times_with_and_without_a_zone_are_refused(run):
    content = "t\n2026-01-01 12:00+02:00\n2026-01-01 12:00\n"
    assert "'2026-01-01 12:00' has none" in run.error(content, "--eps 0")


def test_zones_as_people_write_them(run):
    times = ["2026-01-01 12:00+02:00", "2026-01-01 15:30:00 +0530", "2026-01-01T10:00Z"]
    content = "\n".join(["t", *times, "2026-01-01 10:00:00 UTC", "2026-01-01 12:00+01"])
    assert run.labels(content, "--eps 0") == [0, 0, 0, 0, -1]


@pytest.mark.parametrize("options", ["-c t,x", "-c t --metric euclidean", "-c t"])
@pytest.mark.parametrize("start", [dt.timedelta(0), dt.date(2024, 1, 1)])
def test_times_and_durations_count_in_days(run, start, options):
    columns = {"t": [start + dt.timedelta(days) for days in (0, 1, 3)], "x": [1] * 3}
    assert labels(run, columns, f"{options} --eps 1", "parquet") == [0, 0, -1]


def test_one_leading_zero_among_many_rows_makes_codes(run):
    content = "zip\n1067\n01067\n" + "".join(f"{10_000 + i}\n" for i in range(1000))
    assert set(run.labels(content, "--eps 0")) == {-1}


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.String])
def test_typed_codes_are_categories(run, dtype):
    columns = {"zip": pl.Series(["10115", "10117", "99999"], dtype=dtype), "n": [1] * 3}
    assert labels(run, columns, "-c zip,n --metric gower --eps 0.3", "parquet") == [-1] * 3


def test_pandas_categories_of_numbers_are_codes(run):
    frame = pd.DataFrame({"zip": pd.Categorical([10115, 10117, 99999]), "n": 1})
    options = "-c zip,n --metric gower --eps 0.3"
    assert run.labels(frame.to_parquet(), options, name="in.parquet") == [-1] * 3


@pytest.mark.parametrize("last", ["99999", "SW1A"])
@pytest.mark.parametrize(
    "options",
    [
        "--metric 'gower(categorical=[zip])' --eps 0.3",
        "--metric 'gower(categorical=zip, weights={zip: 2})' --eps 0.3",
        "--neighborhood 'ball(0.3, gower(categorical=[zip]))'",
        "--neighborhood 'same(name) & same(zip)'",
    ],
)
def test_columns_that_are_named_as_categories(run, options, last):
    columns = {"name": ["Ann"] * 4, "zip": ["10115", "10115", "10117", last]}
    assert labels(run, columns, f"-c name,zip {options}") == [0, 0, -1, -1]


@pytest.mark.parametrize("options", ["", "--metric levenshtein", "--clean"])
def test_a_name_and_a_number_are_one_text(run, options):
    columns = {"name": ["Meyer", "Meier", "Meyer"], "zip": [10115, 10115, 80331]}
    assert labels(run, columns, f"-c name,zip --eps 1 {options}") == [0, 0, -1]


def test_measurements_are_not_joined_to_text_unasked(run):
    assert "--metric gower" in run.error("x,kind\n0.5,a\n0.7,b\n", "-c x,kind --eps 1")


@pytest.mark.parametrize("format", FORMATS)
def test_truth_values_are_numbers(run, format):
    columns = {"a": [True, True, False], "b": [True, True, True], "c": [False, True, False]}
    assert labels(run, columns, "-c a..c --metric jaccard --eps 0.4", format) == [0, 0, -1]


@pytest.mark.parametrize(
    "options",
    [
        "-c name --clean --eps 2",
        "-c name --clean --mask-numbers --eps 2",
        "-c name --words --eps 0.5",
        "-c name --qgrams 2 --clean --eps 0.5",
        "-c name --split / --clean --eps 0.5",
        "-c name --split / --clean --metric levenshtein --eps 1",
        "--clean --neighborhood 'ball(2, key=name)'",
        "--clean --neighborhood 'same(name)'",
    ],
)
def test_what_cleaning_empties_is_noise(run, options):
    assert labels(run, {"name": ["-", "???", "...", "Li", "-"]}, options) == [-1] * 5


def test_lines_of_nothing_but_numbers_are_equal_when_masked_and_cleaned(run):
    assert run.labels("v\n10.0.0.1\n7\n-\n", "--mask-numbers --clean --eps 0") == [0, 0, -1]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "options",
    [
        "-c first,last,born --metric gower --eps 0.1",
        "-c first,last,born --metric gower --eps 0.1 --clean",
        "--neighborhood 'ball(0.1, gower, key=[last, born])'",
        "--neighborhood 'ball(1, key=last) | ball(0, key=born)'",
        "--neighborhood 'same(born) | same(first) & same(last)'",
    ],
)
def test_an_empty_cell_leaves_the_other_columns_to_compare(run, options, format):
    columns = {
        "id": range(4),
        "first": ["Ann", "Ann", "Bob", None],
        "last": ["Meyer", "Meyer", "Smith", None],
        "born": [dt.date(1980, 1, 2), None, None, None],
    }
    assert labels(run, columns, options, format) == [0, 0, -1, -1]


def test_gower_skips_gaps_among_numbers(run):
    columns = {"x": [0, 0, 9], "y": [1, None, 5]}
    assert labels(run, columns, "-c x,y --metric gower --eps 0.1") == [0, 0, -1]


@pytest.mark.parametrize("by", ["", "--by g"])
def test_either_predicate_over_gaps_is_the_definition(run, by):
    rng = random.Random(0)

    def column(limit):
        return [rng.randrange(limit) if rng.random() < 0.7 else None for _ in range(300)]

    x, y, z, g = column(900), column(20), column(30), [i % 2 for i in range(300)]

    def near(p, q):
        def within(values, eps):
            return None not in (values[p], values[q]) and abs(values[p] - values[q]) <= eps

        together = not by or g[p] == g[q]
        return p == q or (together and (within(x, 1) or (within(y, 0) and within(z, 1))))

    options = f"--neighborhood 'ball(1, key=x) | same(y) & ball(1, key=z)' {by}"
    expected = gd.cluster(range(300), near, gd.MinPoints(2)).labels.tolist()
    assert labels(run, {"x": x, "y": y, "z": z, "g": g}, options) == expected
    assert max(expected) > 10


@pytest.mark.parametrize(("old", "new"), list(itertools.product(["1", ""], ["1", ""])))
def test_gaps_in_only_the_old_rows_or_the_new(run, old, new):
    options = "--neighborhood 'ball(0, key=x) | ball(1, key=name)' --save m.gdbscan"
    assert run.labels(f"name,x\nAnn,{old}\nAnne,{old}\n", options) == [0, 0]
    Path("new.csv").write_text(f"name,x\nAnna,{new}\nZoe,{new}\n")
    assert predicted(run, "new.csv") == [0, 0 if old and new else -1]


@pytest.mark.parametrize("name", ["plates", "prepared"])
@pytest.mark.parametrize("plates", [["AB-12", "AB-13", "XY-99"], ["1999", "2999", "2000"]])
def test_a_plugin_sees_only_the_users_cells(run, register, name, plates):
    seen = []

    def checked(plate):
        seen.append(plate)
        if not (isinstance(plate, str) and len(plate) >= 4):
            raise ValueError("That is no number plate.")
        return plate

    prepared = gd.Metric(lambda a, b: sum(map(str.__ne__, a, b)), prepare=checked)

    class Plates(gd.Measure):
        def bind(self, data):
            return prepared.bind(data)

    class Plugin:
        @gd.hookimpl
        def gdbscan_metrics(self):
            return {"plates": Plates(), "prepared": prepared}

    register(Plugin())
    content = "\n".join(["plate", *plates])
    assert run.labels(content, f"--metric {name} --eps 1") == [0, 0, -1]
    assert {cell for cell in seen if isinstance(cell, str)} == set(plates)
    Path("out.csv").unlink()
    assert "no number plate" in run.error(content + "\nx", f"--metric {name} --eps 1")


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ("--method scan", "'weight', 'cost'. Under --method scan"),
        ("--method adjacent", "'weight', 'cost'"),
        ("--metric structural --eps 0.5", "'weight', 'cost'"),
        ("--neighborhood 'adjacent()'", "'weight', 'cost'"),
        ("--metric 'shortest_path(weight=cost)' --eps 1", "'weight'."),
        ("--eps 1", "'cost'."),
    ],
)
def test_the_summary_names_the_columns_of_edges_that_were_not_used(run, options, unused):
    run.written("u,v,weight,cost\na,b,1,2\nb,c,3,4\n", f"--graph {options}")
    assert f"Not used: {unused}" in run.summary
    assert ("lengths are in 'weight'" in run.summary) == ("weight" not in unused)


def test_lengths_that_name_their_unit(run):
    content = "u,v,length_m\na,b,100\nb,c,100\nc,d,2000\n"
    assert run.labels(content, "--graph --eps 150") == [0, 0, 0, -1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster in.csv --graph --metric structural --eps 1 --length w", "no --length"),
        ("sweep in.csv -c w --eps 1,2 --steps 5", "--steps is for a range"),
        ("sweep in.csv -c w --eps 1,2 --noise class", "Add --truth"),
    ],
)
def test_an_option_without_effect_is_refused(run, line, message):
    Path("in.csv").write_text("u,v,w\na,b,1\nb,c,3\n")
    done = run(line)
    assert done.status == 2 and message in done.err


def test_suggest_and_sweep_read_cells_as_cluster_does(run):
    times = T + np.cumsum(np.random.default_rng(0).integers(1, 30, 60))
    pl.DataFrame({"t": times}).write_csv("in.csv")
    table = pl.read_csv(io.StringIO(run("sweep in.csv --min-samples 2 --eps 5,10").out))
    expected = [gd.dbscan(times - T, eps, 2).n_clusters for eps in (5, 10)]
    assert table["n_clusters"].to_list() == expected
    assert float(run("suggest in.csv --min-samples 2").out) == gd.suggest_eps(times - T, 2).eps


def test_a_frame_saved_from_python_says_how_to_read_new_cells(run):
    frame = pl.DataFrame({"zip": ["10115", "10115", "A1"], "x": [0, 1, 9]})
    gd.dbscan(frame, 0.2, 2, metric="gower").save("m.gdbscan")
    Path("new.csv").write_text("zip,x\n10115,\n10117,0\n")
    assert predicted(run, "new.csv") == [0, -1]


def test_the_names_of_nodes_stay_text_in_a_spreadsheet(run):
    rows = run.rows("u,v\n=1+1,b\n", "--graph --eps 1")
    assert [row["node"] for row in rows] == ["'=1+1", "b"]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_hashes_saved_from_python_take_new_ones(run, dtype):
    gd.dbscan(np.array([15, 14, 2**40], dtype), 1, 2, metric="hamming").save("m.gdbscan")
    Path("new.csv").write_text("hash\n7\n16\n")
    assert predicted(run, "new.csv") == [0, -1]


OLD_MODELS = Path(__file__).parents[1] / "saved" / "command-0.2.0"


@pytest.mark.parametrize("name", ["dates", "records", "places", "codes", "groups"])
def test_models_of_the_command_of_0_2_0_predict(run, name):
    model = OLD_MODELS / f"{name}.gdbscan"
    assert predicted(run, OLD_MODELS / "rows.csv", model) == [0, 0, -1]
