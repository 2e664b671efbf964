"""`gdbscan dedupe` gives the function's labels, and so does the command that it prints."""

import csv
import json
import re
import shlex
import subprocess
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from command import COMPANIES, run  # noqa: F401

import gdbscan as gd
from gdbscan.cli.terminal import shell_line

FIRMS = pl.read_csv(COMPANIES, infer_schema=False).with_columns(
    id=pl.int_range(pl.len()), list=pl.int_range(pl.len()) % 3, half=pl.int_range(pl.len()) // 20
)
NAMES = FIRMS["name"].to_list()


def column(name, path="out.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def labels():
    return list(map(int, column("cluster")))


def dedupe(run, line):
    """The summary. If it has a command, that must give the same labels."""
    done = run(f"dedupe {line} -o out.csv")
    assert (done.status, done.err) == (0, "")
    printed = re.search("^  gdbscan (cluster .*)", done.out, re.MULTILINE)
    assert bool(printed) != ("--previous" in line)
    if printed:
        written = Path("out.csv").read_bytes()
        Path("out.csv").unlink()
        assert run(printed[1]).status == 0
        assert Path("out.csv").read_bytes() == written
    return done.out


def test_the_main_job(run):
    summary = dedupe(run, f"{shlex.quote(str(COMPANIES))} -c name")
    expected = gd.dedupe(NAMES)
    assert labels() == expected.labels.tolist()
    assert column("canonical") == expected.canonical()
    assert column("canonical")[NAMES.index("Quilbrook Paper Mills")] == "Quillbrook Paper Mills"
    assert f"--eps {expected.ball.eps!r} --min-samples 2 --split-chains" in summary


@pytest.mark.parametrize(
    ("options", "key", "same"),
    [
        ("-c name --by half", "name", {"by": FIRMS["half"]}),
        ("-c name --source list", "name", {"source": FIRMS["list"]}),
        ("-c name --cannot-link pairs.csv --id-column id", "name", {"cannot_link": [(0, 5)]}),
        ("-c name..orders", ["name", "city", "orders"], {}),
        ("-c name,id", ["name", "id"], {}),
        ("", FIRMS.columns, {}),
        ("--by half --source list", FIRMS.columns, {"by": "half", "source": "list"}),
        ("--by half --truth list", ["name", "city", "orders", "id"], {"by": FIRMS["half"]}),
    ],
)
def test_options_reach_the_function(run, options, key, same):
    FIRMS.write_csv("in.csv")
    Path("pairs.csv").write_text("0,5\n")
    dedupe(run, f"in.csv {options}")
    assert labels() == gd.dedupe(FIRMS[key], **same).labels.tolist()


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("in.txt", lambda path: Path(path).write_text("\n".join(NAMES), "utf-8"), ""),
        ("in.csv", FIRMS.select("name").write_csv, ""),
        ("in.parquet", FIRMS.write_parquet, "-c name"),
        ("in.jsonl", FIRMS.write_ndjson, "-c NAME"),
        ("a b's.dat", lambda path: FIRMS.write_csv(path, include_header=False), "--no-header -c 1"),
    ],
)
def test_formats(run, name, write, options):
    write(name)
    run(f"dedupe {shlex.quote(name)} {options} -o out.parquet -q")
    assert pl.read_parquet("out.parquet")["cluster"].to_list() == gd.dedupe(NAMES).labels.tolist()
    dedupe(run, f"{shlex.quote(name)} {options}")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("code,n\n10115,1\n,2\n10115,3\n80331,4\n", [0, -1, 0, -1]),
        ("code,n\nAcme,1\n", [-1]),
        ("code,n\n", []),
    ],
)
def test_digits_empty_cells_and_few_rows(run, content, expected):
    Path("in.csv").write_text(content)
    assert "Try" not in dedupe(run, "in.csv -c code")
    assert labels() == expected


def test_by_default_an_unnamed_index_and_empty_columns_are_not_compared(run):
    rows = [f'{at},"{name}",NL,,' for at, name in enumerate(NAMES)]
    Path("in.csv").write_text("\n".join([",name,land,,", *rows]), "utf-8")
    assert "cluster in.csv -c name --key" in dedupe(run, "in.csv")
    assert labels() == gd.dedupe(NAMES).labels.tolist()


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("groups", "names"),
    [
        ("Details,,Values", "name,city,orders"),
        ("Firm,Place,", "name,city,2024"),
        ("Details,Details,Values", "name,city,2024"),
        ("Firm,Place,Values", "name,city,orders"),
    ],
)
def test_a_header_of_two_rows_is_refused_until_columns_are_named(run, groups, names, suffix):
    Path("in.csv").write_text(
        f"{groups}\n{names}\n" + FIRMS[:, :3].write_csv(include_header=False), "utf-8"
    )
    book = openpyxl.Workbook()
    for row in [groups.split(","), names.split(","), *FIRMS[:, :3].rows()]:
        book.active.append(row)
    book.save("in.xlsx")
    done = run(f"dedupe in.{suffix} -o out.csv")
    assert done.status != 0 and not Path("out.csv").exists()
    assert "two rows" in done.err and "in row 2" in done.err and "--column" in done.err
    dedupe(run, f"in.{suffix} -c {names}")
    assert labels() == gd.dedupe(FIRMS[:, :3]).labels.tolist()


@pytest.mark.parametrize(
    "content",
    [
        ",city\nAcme,Leeds\nZed,York\n",
        "name,orders\nAcme,n/a\nZed,3\n",
        "name,active\nAcme,true\nZed,false\n",
        "name,founded\nAcme,1999\nZed,2004\n",
        "name,,orders\nAcme,Leeds,14\nZed,York,3\n",
    ],
)
def test_a_first_row_of_data_is_no_second_header(run, content):
    Path("in.csv").write_text(content)
    dedupe(run, "in.csv")
    assert labels() == [-1, -1]


def test_the_printed_words_reach_a_shell_unchanged():
    words = ["a b", "it's", "$(echo x)", "`echo x`", "two\nlines é", "\x1b[2J", "*", ""]
    line = shell_line(["printf", r"%s\0", *words])
    assert line.isprintable()
    assert subprocess.check_output(["bash", "-c", line]).decode().split("\0")[:-1] == words


def test_truth(run):
    FIRMS.with_columns(firm=gd.dedupe(NAMES).labels).write_csv("in.csv")
    assert "pair_f 1.000" in dedupe(run, "in.csv -c name --truth firm")


@pytest.mark.parametrize("by", ["", "--by all"])
def test_three_months(run, by):
    def month(names, options):
        pl.DataFrame({"name": names, "all": "x"}).write_csv("in.csv")
        dedupe(run, f"in.csv {options} --save m.gdbscan --report review.html")
        return list(zip(labels(), column("canonical"), strict=True))

    first = dict(zip(NAMES, month(NAMES, f"-c name {by}"), strict=True))
    new = max(labels()) + 1
    names = ["PELLUCINE OPTICS", "ULMSTEAD GLASSWORKS", "Vexmoor Tea", "Vexmoor Tea", "Oxby"]
    second = month(names, "--previous m.gdbscan")
    assert second[0] == first["Pellucine Optics"]
    assert second[1:] == [
        (new, "Ulmstead Glassworks"),
        *[(new + 1, "Vexmoor Tea")] * 2,
        (-1, "Oxby"),
    ]
    assert month(["vexmoor tea"], "--previous m.gdbscan") == [second[2]]
    run("predict m.gdbscan in.csv -o out.csv")
    assert (labels(), column("canonical")) == ([new + 1], ["Vexmoor Tea"])


def test_records_keep_their_ids(run):
    FIRMS.write_csv("in.csv")
    dedupe(run, "in.csv -c name,city --save m.gdbscan --report review.html")
    first = labels()
    FIRMS.reverse().write_csv("in.csv")
    dedupe(run, "in.csv --previous m.gdbscan --report review.html")
    assert max(first) > 0
    assert all(old in (-1, new) for old, new in zip(first, labels()[::-1], strict=True))


def test_equal_rows_of_one_source_are_marked_apart(run):
    rows = ["Editorial,a,1", "Editorial,a,2", "Editorial,b,3", "Foreword,b,4"]

    def write(rows):
        Path("in.csv").write_text("\n".join(["title,list,id", *rows]))

    write(rows)
    dedupe(run, "in.csv -c title --source list --report review.html")
    text = Path("review.html").read_text(encoding="utf-8")
    page = json.loads(re.search(r'id="data">(.*?)</script>', text)[1])
    keys = dict(zip(page["rows"], page["keys"], strict=True))
    Path("marks.csv").write_text(f"verdict,a,b,key_a,key_b\nsame,,,{keys[3]},{keys[5]}\n")
    write(rows[::-1])
    dedupe(run, "in.csv -c title --source list --corrections marks.csv")
    by_id = dict(zip(column("id"), labels(), strict=True))
    assert by_id["2"] == by_id["4"] != by_id["1"] == by_id["3"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dedupe in.csv --by name..gap", "No column is left to compare."),
        ("dedupe in.csv -c name --source gap", "Row 2 has no source in the column 'gap'."),
        ("dedupe in.csv --previous m.gdbscan --by city", "had no --by"),
        ("dedupe in.csv --previous m.gdbscan -o m.gdbscan", "is the input file"),
        ("dedupe in.csv --previous in.csv", "in.csv"),
        ("cluster in.csv -c name --eps 1 --source list --fill", "--fill would join"),
        ("cluster in.csv -c name --method hdbscan --split-chains", "takes no --split-chains"),
        ("cluster in.csv -c orders --method subclu --eps auto", "takes no --eps auto"),
    ],
)
def test_errors(run, line, message):
    FIRMS.with_columns(gap=None).write_csv("in.csv")
    gd.dbscan(NAMES, 1).save("m.gdbscan")
    done = run(line)
    assert done.status and message in done.err


@pytest.mark.parametrize(
    ("options", "call"),
    [
        (
            "-c name --key sorted_words --metric tfidf --eps auto",
            lambda: gd.dbscan(NAMES, "auto", 2, metric="tfidf", key=gd.text.sorted_words),
        ),
        (
            "-c name --key without_legal_forms --eps 13 --split-chains",
            lambda: gd.dbscan(NAMES, 13, 2, key=gd.text.without_legal_forms).split(),
        ),
        ("-c name --eps auto --min-samples 50", lambda: gd.dbscan(NAMES, "auto", 50)),
    ],
)
def test_the_parts_by_themselves(run, options, call):
    assert run.labels(FIRMS.write_csv(), options) == call().labels.tolist()


def test_fields_names_its_columns_and_keeps_digits_as_text(run):
    content = "id,name,zip\n1,Acme,10115\n2,Acme,10116\n3,Acme,8033x\n"
    metric = "--metric 'fields(columns={name: jaro_winkler, zip: normalized_levenshtein})'"
    assert run.labels(content, f"{metric} --eps 0.2") == [0, 0, -1]


def test_a_report_cannot_go_to_standard_output(run):
    Path("in.csv").write_text("name\nAcme\nAcme Inc\n")
    done = run("dedupe in.csv --report -")
    assert done.status == 2 and "only to a file" in done.err
