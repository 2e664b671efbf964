"""Files as people save them, and output that harms nothing."""

import codecs
import csv
import datetime
import gc
import gzip
import io
import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import COMPANIES, run  # noqa: F401

from gdbscan.cli.tables import delimited, files, json_lines, parquet

CLEAN = 'name,x,y\nAcmé,1.5,1200\n"Acmé, A",2.25,1200\nZed,-7.5,3\n'
SEMICOLONS = "name;x;y\nAcmé;1,5;1200\nAcmé, A;2,25;1200\nZed;-7,5;3\n"
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    **{
        f"{encoding} with a mark": ("\ufeff" + CLEAN).encode(encoding)
        for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    },
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200", 1),
    "thousands commas": CLEAN.replace("1200", '"1,200"', 1),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u00a0200,0", 1),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"')
    .replace("2.25", '"2,25"')
    .replace("-7.5", '"-7,5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "empty rows": "\n" + CLEAN.replace("\nZ", "\n\n  \n,,\nZ") + "\n\n",
    "title": "Firms, by name\n\n" + CLEAN,
    "padded title": '"Firms\nof 2024";;\n;;\n' + SEMICOLONS,
    "title that is a column's name": "Name\n" + CLEAN,
    "header's case and spaces": CLEAN.replace("name,x,y", "NAME , X,Y "),
    "spaces after separators": CLEAN.replace(",", ", ").replace(",  A", ", A"),
    "separator after each row": CLEAN.replace("\n", ",\n"),
    "separator after each row but the header": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "no-break space": CLEAN.replace(" ", "\u00a0"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(run, content):
    rows = run.rows(content, "-c name --eps 3")
    assert [(row["cluster"], row["canonical"]) for row in rows] == [
        ("0", "Acmé"),
        ("0", "Acmé"),
        ("-1", "Zed"),
    ]
    assert run.labels(content, "-c x,y --eps 0.75") == [0, 0, -1]
    assert run.labels(content, "-c x,y --eps 0.74") == [-1, -1, -1]


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (CLEAN.encode("cp1252"), "Line 2 is not utf-8", "--encoding cp1252"),
        (CLEAN.encode("utf-16-le"), "Line 2 is not utf-8", "--encoding utf-16"),
        ('name,x\na,"1,200"\nb,1200\nc,7\n', "decimal mark of '1,200'", "--decimal ."),
        ("name;x\na;1.200\nb;1200\nc;7\n", "decimal mark of '1.200'", "--decimal ,"),
        ('name\tx\n"a" b\t1\nb\t1\nc\t7\n', "Line 2 has a quoted cell", "--no-quotes"),
    ],
)
def test_an_unclear_file_names_its_option(run, content, message, remedy):
    error = run.error(content, "-c x --eps 1")
    assert message in error and remedy.split()[0] in error
    assert run.labels(content, f"-c x --eps 1 {remedy}") == [0, 0, -1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "", "empty"),
        ("in.csv", ",,\n,,\n", "No column 'x'"),
        ("in.csv", "Title\nname,x\na,1\nb, c,2\n", "Line 4 has 3 cells"),
        ("in.csv", 'name,x\na,1\n"b,2\nc,3\n', "Line 3 has a quoted cell"),
        ("in.csv", 'name,x\n"a" or "b",2\n', "Line 2 has a quoted cell"),
        ("in.csv", f"```csv\n{CLEAN}```\n", "Markdown fence"),
        ("in.csv", "x,x\n1,2\n", "2 columns are named 'x'"),
        ("in.csv", "x\n1\n\n2\nabout 3\n", "'about 3' in row 5"),
        ("in.csv", "x\n1\n2\ninf\n", "'inf' in row 4"),
        ("in.csv", "x\n1\n2\n(3)\n", "'(3)' in row 4"),
        ("in.csv", "x\n31/01/2024\n01/02/2024\n", "a date such as 2024-01-31"),
        ("in.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ("in.jsonl", '{"x": 1}\n\n{"x": 2\n', "Line 3 is not a JSON object"),
        ("in.json", '[{"x": 1}, {"x": 2}]', "Line 1 is not a JSON object"),
        ("in.jsonl", '{"x": 1, "t": [1]}\n{"t": 2}', "'t' holds a list in line 1, but a number"),
        ("in.jsonl", '{"x": 1e999}', "too large"),
        ("in.jsonl", '{"x": 1}\n{"t": ' + "[" * 900 + "]" * 900 + "}", "Line 2 is nested past"),
        ("in.parquet", CLEAN, "cannot be read as Parquet"),
        ("in.xlsx", "PK", "cannot be read as a workbook"),
        ("in.ods", "PK", "Use .xlsx or CSV"),
        ("in.csv", "x\n1\n".encode("utf-16")[:-1], "Line 2 is not utf-16"),
        ("in.txt", ">a\nACGT\n>b\nACGA\n", "looks like FASTA"),
        ("in.txt", "@a\nACGT\n+\nIIII\n", "looks like FASTQ"),
    ],
)
def test_a_bad_file_names_its_fault(run, name, content, message):
    assert message in run.error(content, "-c x --eps 1", name=name)


def test_cells_and_style_pass_through(run):
    lines = ["id;;v;id", "007;NA;ab;1.50", '1e3;"a;""b""";ab ;=A1', ';"two\r\nlines";zz;null']
    added = [";cluster;role;canonical", ";0;core;ab", ";0;core;ab", ";-1;noise;zz"]
    expected = "".join(f"{line}{more}\r\n" for line, more in zip(lines, added, strict=True))
    written = run.written("\ufeff" + "\r\n".join(lines), "-c v --eps 0")
    assert written.decode() == "\ufeff" + expected


def test_stray_quotes_and_short_rows(run):
    rows = run.rows('v,n\n5" disk,1\nother\n5" disk,3\n', "-c v --eps 0")
    assert [(row["v"], row["n"], row["cluster"]) for row in rows] == [
        ('5" disk', "1", "0"),
        ("other", "", "-1"),
        ('5" disk', "3", "0"),
    ]


def test_one_column_needs_no_quotes(run):
    rows = run.rows('name\nAcme, Inc\n""\n\n"Acme, Inc"\n', "--eps 0")
    assert [(row["name"], row["cluster"]) for row in rows] == [
        ("Acme, Inc", "0"),
        ("", "-1"),
        ("Acme, Inc", "0"),
    ]


def test_no_header(run):
    written = run.written("0 0\n0 1\n5 5\n", "--no-header --separator space -c 1,2 --eps 1")
    assert written == b"0 0 0 core\n0 1 0 core\n5 5 -1 noise\n"


def test_a_number_does_not_make_a_row_the_header(run):
    assert "No column '1'" in run.error("x,y\n5,5\n1,2\n3,4\n", "-c 1,2 --eps 1")


def test_summary_tells_what_was_doubtful(run):
    content = "Firms\nv,city\na,Oslo\n\na,OSLO\nTotal,2\n"
    assert run.labels(content, "-c v --by city --eps 0") == [-1, -1, -1]
    for note in "1 row above", "1 empty row", "Row 6 looks like", "'Oslo' and 'OSLO'":
        assert note in run.summary


@pytest.mark.parametrize("name", ["in.txt", "in.csv"])
def test_text_that_starts_as_zlib_does(run, name):
    assert run.rows("x^2\nb\n", "--eps 0", name=name)[-1]["canonical"] == "b"


def test_lines(run):
    rows = run.rows('\ufeff"a", b\r\n\r\n"a", b \rNA', "--eps 0", name="in.txt")
    assert [(row["text"], row["cluster"]) for row in rows] == [
        ('"a", b', "0"),
        ('"a", b ', "0"),
        ("NA", "-1"),
    ]
    assert "1 empty line" in run.summary


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-a", "@SUM(A1)", " =1", "＝1"])
def test_no_added_cell_is_a_formula(run, text):
    content = f"v,n\n{text},1\n{text},2\n-5,3\n"
    rows = run.rows(content, "-c v --as text --eps 0")
    assert [row["v"] for row in rows] == [text, text, "-5"]
    assert [row["canonical"] for row in rows] == ["'" + text.strip()] * 2 + ["-5"]
    first = run.written(content, "-c v --as text --eps 0", output="out.jsonl").splitlines()[0]
    assert json.loads(first)["canonical"] == text.strip()


def parquet_of(table):
    pq.write_table(pa.table(table), content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("in.txt", "=1+1\n", "", {"text": "'=1+1"}),
        ("in.txt", "-1.5e3\n", "", {"text": "-1.5e3"}),
        ("in.jsonl", '{"x": 1, "@k": "=1+1"}', "-c x", {"'@k": "'=1+1"}),
        ("in.pq", {"x": [-1], "=k": ["=1+1"]}, "-c x", {"x": "-1", "'=k": "'=1+1"}),
        ("in.pq", {"x": [1], "k": pd.Categorical(["=1+1"])}, "-c x", {"k": "'=1+1"}),
        ("in.pq", {"x": [1], "k": [b"=1+1"]}, "-c x", {"k": "'=1+1"}),
        ("in.csv", "u,v\n=1+1,\n", "--graph", {"node": "'=1+1"}),
        ("in.tsv", "x\t=k\n1\t=1+1\n", "-c x", {"=k": "=1+1"}),
    ],
)
def test_only_cells_of_a_csv_stay_formulas(run, name, content, options, expected):
    content = parquet_of(content) if name == "in.pq" else content
    assert run.rows(content, f"{options} --eps 1", name=name)[0].items() >= expected.items()


def test_excels_unicode_text(run):
    content = "name\tn\r\nZoë\t1\r\n".encode("utf-16")
    written = run.written(content, "-c name --eps 0", name="in.txt")
    assert written.decode() == "\ufeffname,n,cluster,role,canonical\r\nZoë,1,-1,noise,Zoë\r\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_with_no_mark(run, encoding):
    content = "Ann\nAnne\nBob\n".encode(encoding)
    assert "--encoding" in run.error(content, "--eps 1", name="in.txt")
    other = "utf-16-be" if encoding == "utf-16-le" else "utf-16-le"
    assert "--encoding" in run.error(content, f"--eps 1 --encoding {other}", name="in.txt")
    assert run.labels(content, f"--eps 1 --encoding {encoding}", name="in.txt") == [0, 0, -1]


def test_nuls_that_belong_there(run):
    assert run.labels("a\0\na\n", "--eps 1 --encoding utf-8", name="in.txt") == [0, 0]


@pytest.mark.parametrize("name", ["in.csv", "in.txt"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16", "utf-8"])
def test_excel_gets_the_mark_that_it_needs(run, name, encoding):
    option = "--encoding cp1252" * (encoding != "utf-8")  # which a mark overrules
    written = run.written("name\nZoë\n".encode(encoding), f"--eps 0 {option}", name=name)
    assert written.startswith(codecs.BOM_UTF8) == (encoding != "utf-8")
    assert "\nZoë," in written.decode()


@pytest.mark.parametrize("last", ["", '1,5" disk,b'], ids=["RFC 4180", "a bare quote"])
def test_any_cells_pass_through(run, inject, last):
    inject(overrides={delimited.BATCH: 7})
    rng = random.Random(0)
    texts = ["".join(rng.choices('ab é,;"\r\n', k=rng.randrange(5))) for _ in range(600)]
    rows = [["x", "a", "b"], *(["1", *texts[at : at + 2]] for at in range(0, 600, 2))]
    csv.writer(content := io.StringIO()).writerows(rows)
    written = run.written(content.getvalue() + last, "-c x --eps 0").decode()
    rows += [last.split(",")] if last else []
    assert [row[:3] for row in csv.reader(io.StringIO(written, newline=""))] == rows


@pytest.mark.parametrize("first", [2**53, -(2**60), 2**64])
def test_long_integers_beside_a_float(run, first):
    keys = [first, first + 1, first, 0.1234567890123456]
    lines = [{"x": 1, "k": key, "in": {"k": [key]}, "f": 1e20} for key in keys]
    arguments = "\n".join(map(json.dumps, lines)), "-c x --by k --eps 0"
    frame = pl.read_parquet(run.written(*arguments, name="in.jsonl", output="out.pq"))
    assert frame["cluster"].to_list() == [0, -1, 0, -1]
    assert frame["k"].to_list() == list(map(str, keys))
    assert frame["in"][1] == {"k": [str(first + 1)]}
    assert frame["f"].dtype == pl.Float64


def test_parquet_keeps_its_metadata(run):
    frame = pd.DataFrame({"x": [1, 1], "id": pd.array([2**60 + 1, None], "Int64")}, ["b", "a"])
    table = pa.Table.from_pandas(frame)
    table = table.replace_schema_metadata(table.schema.metadata | {b"geo": b"{}"})
    run.written(parquet_of(table), "-c x --eps 0", name="in.pq", output="out.pq")
    pd.testing.assert_frame_equal(pd.read_parquet("out.pq")[["x", "id"]], frame)
    assert pq.read_schema("out.pq").metadata[b"geo"] == b"{}"


UUID = "12345678-1234-5678-1234-567812345678"
INDIA, MINUTE = pa.timestamp("us", "+05:30"), datetime.timedelta(minutes=1)
# A value, its type, and the value in JSON.
TYPED = {
    "binary": (b"\xff\0", pa.binary(), "ff00"),
    "undeclared text": ("é".encode(), pa.binary(), "é"),
    "uuid": (uuid.UUID(UUID).bytes, pa.uuid(), UUID),
    "duration": (MINUTE, pa.duration("us"), "PT1M"),
    "offset": (0, INDIA, "1970-01-01T00:00:00+00:00"),
    "inner offset": ([0], pa.list_(INDIA), ["1970-01-01T00:00:00+00:00"]),
    "array": ([b"\xff"], pa.list_(pa.binary(), 1), ["ff"]),
    "struct": ({"*": [MINUTE]}, pa.struct({"*": pa.list_(pa.duration("ms"))}), {"*": ["PT1M"]}),
    "map": ([(1, b"\xff")], pa.map_(pa.int8(), pa.binary()), [{"key": 1, "value": "ff"}]),
    "json": ("{}", pa.json_(), "{}"),
    "long decimal": (10**45, pa.decimal256(50, 0), str(10**45)),
}


@pytest.mark.parametrize(("value", "kind", "expected"), TYPED.values(), ids=TYPED)
def test_types_that_other_formats_lack(run, value, kind, expected):
    content = parquet_of({"x": [1, 1], "v": pa.array([value, None], kind)})

    def written(output):
        return io.BytesIO(run.written(content, "-c x --eps 0", name="in.pq", output=output))

    assert pq.read_table(written("out.pq"))["v"] == pq.read_table("in.pq")["v"]
    assert [json.loads(line)["v"] for line in written("out.jsonl")] == [expected, None]
    for frame in (
        pd.read_csv(written("o.csv"), dtype=str),
        pd.read_excel(written("o.xlsx"), dtype=str),
    ):
        text, missing = frame["v"]
        assert pd.isna(missing)
        if kind == INDIA:
            assert pd.Timestamp(text) == pd.Timestamp(expected)
        else:
            assert (text if isinstance(expected, str) else json.loads(text)) == expected


@pytest.mark.parametrize(
    "column",
    [
        pa.array([2**31 - 1], pa.date32()),
        pa.array([[2**63 - 1]], pa.list_(pa.timestamp("us"))),
        pa.array(pd.Series(pd.period_range("2024", periods=1, freq="M"))),
    ],
)
def test_types_that_only_parquet_holds(run, column):
    arguments = parquet_of({"x": [1], "v": column}), "-c x --eps 0"
    assert "Write Parquet" in run.error(*arguments, name="in.pq")
    run.written(*arguments, name="in.pq", output="out.pq")
    assert pq.read_table("out.pq")["v"] == pq.read_table("in.pq")["v"]


def test_an_earlier_result_is_kept(run):
    rows = run.rows("v,cluster,Role\na,7,boss\na,8,clerk\n", "-c v --eps 0")
    assert rows[1] == {
        "v": "a",
        "cluster": "8",
        "Role": "clerk",
        "cluster_": "0",
        "role_": "core",
        "canonical": "a",
    }
    assert "the new one is 'cluster_'" in run.summary


READERS = {
    "csv": pl.read_csv,
    "tsv": lambda content: pl.read_csv(content, separator="\t"),
    "jsonl": pl.read_ndjson,
    "parquet": pl.read_parquet,
}


@pytest.mark.parametrize("first", [*READERS, "csv.gz", "jsonl.gz", "parquet.gz"])
@pytest.mark.parametrize("second", READERS)
def test_from_each_format_to_each(run, first, second):
    between = run.written(CLEAN, "-c name --eps 0", output=f"a.{first}")
    assert between.startswith(b"\x1f\x8b") == first.endswith(".gz")
    written = run.written(between, "-c x,y --eps 1", name=f"b.{first}", output=f"c.{second}")
    frame = READERS[second](io.BytesIO(written))
    assert frame["name"].to_list() == ["Acmé", "Acmé, A", "Zed"]
    assert frame["cluster_"].to_list() == [0, 0, -1]


def test_json_objects_keep_their_text(run):
    lines = ['{"v": "ab", "n": 1.50, "m": NaN}', '{"n":12345678901234567890123,"v":"ab"}', "{ }"]
    written = run.written("\n".join(lines), "-c v --eps 0", name="in.jsonl", output="out.jsonl")
    found = ',"cluster":0,"role":"core","canonical":"ab"}'
    assert written.decode().splitlines() == [
        lines[0][:-1] + found,
        lines[1][:-1] + found,
        '{ "cluster":-1,"role":"noise","canonical":null}',
    ]


def test_keys_and_types_that_first_appear_late(run, inject):
    inject(overrides={json_lines.BATCH: 64})
    lines = [{"v": f"a{i}", "n": i} for i in range(500)] + [{"n": 0.5, "v": 1, "v2": 'x":"'}]
    content = "\n".join(map(json.dumps, lines))
    last = run.rows(content, "-c n --eps 0.5", name="in.jsonl")[-1]
    assert last == {"v": "1", "n": "0.5", "v2": 'x":"', "cluster": "0", "role": "core"}
    written = run.written(content, "-c n --eps 0.5", name="in.jsonl", output="out.jsonl")
    assert list(map(json.loads, written.splitlines())) == [
        line
        | ({"cluster": 0, "role": "core"} if line["n"] <= 1 else {"cluster": -1, "role": "noise"})
        for line in lines
    ]


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ({"k": None}, {"k": 2}),
        ({"k": []}, {"k": ["a"]}),
        ({"k": {"a": 1}}, {"k": {"a": 1, "x": 2}}),
        ({"k": {"a": 1}}, {"a": 2}),
        ({"k": "a"}, {'"k': 2}),
        ({"k": 1}, {"k": 1.5}),
        ({"k": [1]}, {"k": [2**64 + 1]}),
        ({"k": [{"a": 1}]}, {"k": [{"a": 0.5}]}),
        ({"k": 1}, {"k": 'a "NaN": NaN'}),
    ],
)
def test_no_late_value_is_lost(run, early, late):
    content = "\n".join(json.dumps({"x": 1} | line) for line in [early] * 150 + [late])
    written = run.written(content, "-c x --eps 0", name="in.jsonl", output="out.parquet")
    assert pl.read_parquet(written).row(-1, named=True).items() >= late.items()


def test_pythons_words_for_no_number(run):
    content = "\n".join(json.dumps({"x": float(x)}) for x in ["1", "nan", "-inf", "inf", "1"])
    assert run.labels(content, "-c x --eps 0", name="in.jsonl") == [0, -1, -1, -1, 0]


def test_series_that_are_empty_short_or_have_a_gap(run):
    series = [[], [1, 2], None, [1, None, 2], [1, 2, None], [None], [5, 5]]
    content = "\n".join(json.dumps({"s": one}) for one in series)
    assert run.labels(content, "-c s --eps 0", name="in.jsonl") == [-1, 0, -1, -1, 0, -1, -1]


@pytest.mark.parametrize("name", ["*", "^.*$"])
@pytest.mark.parametrize("options", ["-c '{}'", "-c '{},y' --by y", "-c '{}' --split /"])
def test_a_name_that_polars_takes_for_a_pattern(run, name, options):
    options = options.format(name) + " --eps 0 --save m"
    assert run.labels(f"{name},y\n1,5\n1,5\n2,5\n", options) == [0, 0, -1]
    assert run("predict m in.csv").out.splitlines()[1].startswith("1,5,0")


def test_many_columns_of_one_name(run):
    assert run.labels("x" + ",0" * 2000 + "\n1\n1\n", "-c x --eps 0") == [0, 0]


@pytest.mark.parametrize("column", ["day", "vector", "n"])
def test_parquet_keeps_its_types(run, column):
    frame = pl.DataFrame(
        {
            "day": [datetime.date(2024, 1, day) for day in (1, 2, 9)] + [None],
            "vector": pl.Series([[0, 0], [0, 1], [5, 5], None], dtype=pl.Array(pl.Float32, 2)),
            "n": [1, 2, 9, float("nan")],
        },
        strict=False,
    )
    frame.write_parquet(content := io.BytesIO())
    arguments = content.getvalue(), f"-c {column} --eps 1"
    written = pl.read_parquet(run.written(*arguments, name="in.pq", output="out.pq"))
    assert written.drop("cluster", "role").equals(frame)
    assert written["cluster"].to_list() == [0, 0, -1, -1]
    assert json.loads(run.rows(*arguments, name="in.pq")[1]["vector"]) == [0, 1]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_output_never_replaces_the_input_by_accident(run, link):
    Path("in.csv").touch()
    if link:
        link("in.csv", "same.csv")
    output = "same.csv" if link else "./in.csv"
    assert "--overwrite-input" in run.error(CLEAN, "-c name --eps 1", output=output)
    assert Path("in.csv").read_bytes() == CLEAN.encode()
    assert b"canonical" in run.written(CLEAN, "-c name --eps 1 --overwrite-input", output=output)


def test_a_private_output_stays_private(run):
    Path("out.csv").touch(0o600)
    run.written(CLEAN, "-c name --eps 1")
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("output", "message"), [("nowhere/out.csv", "no folder nowhere"), ("new/", "no file name")]
)
def test_an_output_that_cannot_be(run, output, message):
    assert message in run.error(CLEAN, "-c name --eps 1", output=output)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_input_past_the_limit(run, inject, pack):
    inject(overrides={files.MAX_BYTES: 100})
    assert "limit of 100 bytes" in run.error(pack(b"a\n" * 51), "--eps 1")
    assert run.labels(pack(b"a\n" * 50), "--eps 1") == [0] * 49


def test_cells_past_the_limit(run, inject):
    content = "\n".join(json.dumps({"x": 1, "in": {f"k{i}": 1}}) for i in range(20_000))
    assert "with 20,002 different keys" in run.error(content, "-c x --eps 1", name="in.jsonl")
    content = run.written(CLEAN, "-c x --eps 1", output="out.pq")
    inject(overrides={parquet.MAX_CELLS: 14})
    assert "3 rows of 5 columns" in run.error(content, "-c x --eps 1", name="in.pq")


@pytest.mark.parametrize(
    "option",
    ["-o o.csv", "-o o.csv.gz", "-o o.jsonl", "-o o.pq", "-o o.xlsx", "--save m", "--plot p.svg"],
)
def test_a_full_disk_leaves_the_old_file(run, option):
    line = f"cluster {COMPANIES} -c name --eps 1 {option}"
    assert run(line).status == 0
    old = (path := Path(option.split()[1])).read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        done = run(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    if path.suffix == ".xlsx":
        gc.collect()  # openpyxl's abandoned writer flushes when it is collected, which needs room.
    assert done.status == 1 and done.err.startswith(f"Error: {path}: File too large.")
    assert path.read_bytes() == old and os.listdir() == [path.name]


def test_ctrl_c_while_waiting_for_input(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    line = [sys.executable, "-m", "gdbscan", "cluster", pipe, "--eps", "1"]
    old = signal.signal(signal.SIGINT, signal.default_int_handler)  # not inherited as ignored
    child = subprocess.Popen(line, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, old)
    with child, open(pipe, "wb"):
        time.sleep(0.1)  # from opening to reading
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130


def process(*arguments, **options):
    line = [sys.executable, "-m", "gdbscan", "cluster", "--eps", "0", "--min-samples", "2"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([*line, *arguments], timeout=120, **streams | options)


def test_standard_streams_in_an_ascii_locale():
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = process("-", input=gzip.compress("é\né\n".encode()), env=os.environ | locale)
    assert done.stdout.decode() == "text,cluster,role,canonical\n" + "é,0,core,é\n" * 2
    assert done.stderr.startswith(b"2 rows in 1 cluster") and b"\r" not in done.stderr


def test_redirected_input_is_not_replaced(run, monkeypatch):
    (path := Path("in.txt")).write_text("a\n")
    with path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        done = run("cluster - --eps 0 -o in.txt")
    assert done.status == 1 and "is the input file" in done.err and path.read_text() == "a\n"


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = process("-", input=b"a\n", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_terminal_gets_only_the_summary(run, monkeypatch):
    Path("in.txt").write_text("a\x1b[2J\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    done = run("cluster in.txt --eps 1")
    assert "Pass -o FILE" in done.out and "\x1b" not in done.out
    assert run("cluster in.txt --eps 1 -o - --to tsv").out.endswith("\t-1\tnoise\ta\\x1b[2J\n")
