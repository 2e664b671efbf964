"""`--save` and `gdbscan predict`: new rows are read as the old ones were."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command import COMPANIES, run  # noqa: F401

import gdbscan as gd

TABLE = """name,x,y,code,tags,w
Acme 12 Ltd,0,0,007,a;b,1
ACME 345 ltd.,0,1,007,A;b,2
Acme 6 Ltd,1,1,7,a;b,1
Bolt Works,9,9,7,c;d,1
Bolt Work,9,10,7,c;d,3
,,,,,1
Zyx,40,40,7,e,1
"""


def saved(run, options, content=TABLE):
    return run.rows(content, f"{options} --save m.gdbscan")


def predicted(run, content, options="", name="new.csv"):
    Path(name).write_text(content)
    done = run(f"predict m.gdbscan {name} --to csv {options}")
    assert done.status == 0, done.err
    separator = ";" if ";cluster" in done.out else ","
    return pl.read_csv(io.StringIO(done.out), separator=separator, infer_schema=False).to_dicts()


def labels(rows):
    return [int(row["cluster"]) for row in rows]


@pytest.mark.parametrize(
    "options",
    [
        "-c name --eps 2",
        "-c name --clean --metric jaro_winkler --eps 0.1",
        "-c name --mask-numbers --clean --eps 0",
        "-c name --mask-numbers --words --eps 0.1",
        "-c name --qgrams 2 --clean --eps 0.4",
        "-c name,code --eps 3",
        "-c tags --split ; --eps 0.1",
        "-c tags --split ; --clean --metric levenshtein --eps 0",
        "-c x,y --eps 1 --weight w",
        "-c x --eps 1",
        "-c x,y --as series --metric 'minkowski(p=3)' --eps 1",
        "-c x,y --eps 2 --by code",
        "-c x,y --eps 2 --by code,tags",
        "-c x,code --metric gower --eps 0.1",
        "-c name --clean --eps 3 --core 'min_weight(3, w)'",
        "--neighborhood 'ball(2, key=[X, y]) & same(code)' --core 'min_weight(3, w)'",
        "-c x,y --method hdbscan --min-cluster-size 2",
        "-c x,y --method optics",
        "-c x,y --method optics --eps 1",
    ],
)
def test_the_old_rows_get_their_own_labels_together_and_alone(run, options):
    plain, rows = run.rows(TABLE, options), saved(run, options)
    assert rows == plain and max(labels(rows)) >= 0
    new = predicted(run, TABLE)
    assert labels(new) == labels(rows)
    assert [row.get("canonical") for row in new] == [row.get("canonical") or None for row in rows]
    header, *lines = TABLE.splitlines()
    for at in (3, 5):  # alone, the code 7 looks like a number
        assert labels(predicted(run, f"{header}\n{lines[at]}\n")) == labels(rows)[at : at + 1]


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        ("id;NAME\n1;bolt wörks!\n2;=Other\n", "new.csv", ""),
        ("New firms\n\nid,name\n1,bolt wörks!\n2,=Other\n", "new.csv", ""),
        ("name,firm\nZyx,bolt wörks!\nZyx,=Other\n", "new.csv", "-c firm"),
        ('{"name": "bolt wörks!"}\n{"name": "=Other"}\n', "new.jsonl", ""),
        ("bolt wörks!\n=Other\n", "new.txt", ""),
        ("name\nbolt wörks!\n=Other\n", "new", ""),
    ],
)
def test_new_text_in_any_file(run, content, name, options):
    saved(run, "-c name --clean --eps 1")
    rows = predicted(run, content, options, name)
    assert [(row["cluster"], row["canonical"]) for row in rows] == [
        ("0", "Bolt Works"),
        ("-1", "'=Other"),
    ]


def test_columns_go_by_name_and_groups_by_value(run):
    saved(run, "-c x,y --eps 1 --by code --weight w")
    new = "Y;code;X\n10,5;7;9\n10,5;007;9\n10,5;new;9\n1,5;007;0\n"
    assert labels(predicted(run, new)) == [1, -1, -1, 0]


def test_a_cores_columns_are_not_needed(run):
    saved(run, "--neighborhood 'ball(1, key=[x, y])' --core 'min_weight(3, w)'")
    assert labels(predicted(run, "x,y\n9,11\n5,5\n")) == [1, -1]


def test_lines_whose_first_word_is_text(run):
    run.written("text one\ntext one!\n", "--eps 1 --save m.gdbscan", name="in.txt")
    assert labels(predicted(run, "text ones\nother\n", name="new.txt")) == [0, -1]


def test_a_plugins_predicate_that_no_file_can_hold(run, register):
    @dataclass
    class Plugin:
        @gd.hookimpl
        def gdbscan_neighborhoods(self):
            return {"prefix": lambda n: gd.Where(lambda a, b: a[:n] == b[:n])}

    register(Plugin())
    saved(run, "-c name --neighborhood 'prefix(4)'")
    assert labels(predicted(run, "name\nBolts\nBold\n")) == [1, -1]


def test_python_and_the_command_read_each_others_files(run):
    saved(run, "-c name --clean --eps 2", COMPANIES.read_bytes())
    assert gd.load("m.gdbscan").predict(["QUILBROOK paper mils"]).tolist() == [0]
    gd.dbscan(["1234", "1234", "1235"], 1, 2, key=gd.text.clean).save("m.gdbscan")
    assert predicted(run, "id\n1236!\n")[0]["canonical"] == "1234"
    gd.dbscan(np.array([[0, 0], [0, 1]]), 1, 2).save("m.gdbscan")
    assert labels(predicted(run, "a,b\n1,0\n5,5\n", "-c a,b")) == [0, -1]
    gd.dbscan(pl.DataFrame({"a": [0, 1], "b": "x"}), 1, 2, key="a").save("m.gdbscan")
    assert labels(predicted(run, "a\n2\n5\n")) == [0, -1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.csv in.csv", "Write one with `gdbscan cluster --save`"),
        ("cut.gdbscan in.csv", "cut off"),
        ("own.gdbscan in.csv", "with gd.load"),
        ("order.gdbscan in.csv", "no clusters yet"),
        ("m.gdbscan new.csv", "No column 'y'"),
        ("m.gdbscan new.csv -c x", "Name as many"),
        ("m.gdbscan new.csv -c x,z", "'far' in row 3"),
        ("m.gdbscan in.csv -o in.csv", "--overwrite-input"),
        ("m.gdbscan in.csv -o m.gdbscan --overwrite-input", "is the input"),
    ],
)
def test_errors(run, line, message):
    saved(run, "-c x,y --eps 1")
    Path("new.csv").write_text("x,z\n1,2\n3,far\n")
    Path("cut.gdbscan").write_bytes(Path("m.gdbscan").read_bytes()[:-30])
    gd.dbscan([1, 2], 1, metric=lambda a, b: abs(a - b)).save("own.gdbscan")
    gd.optics([1, 2]).save("order.gdbscan")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(f"predict {line}")
    assert done.status == 1 and message in done.err and done.err.count("\n") == 1
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--save in.csv --overwrite-input", "is the input"),
        ("--save out.csv", "Two outputs"),
        ("--save -", "only to a file"),
        ("--words --core 'min_weight(2, w)' --save m", "cannot keep sets"),
    ],
)
def test_save_refuses_before_the_run(run, options, message):
    assert message in run.error(TABLE, f"-c name --eps 0.5 {options}")


def test_subclu_is_refused_what_needs_one_clustering(run):
    subclu = "-c x,y --method subclu --eps 1"
    assert "makes many" in run.error(TABLE, f"{subclu} --save m")
    assert "Use points" in run.error(TABLE, f"{subclu} --plot p.png --plot-kind sizes")


def test_a_graph_is_saved_but_has_no_new_rows(run):
    rows = saved(run, "--graph --method scan", "u,v\na,b\nb,c\nc,a\nd,\n")
    assert gd.load("m.gdbscan").labels.tolist() == labels(rows) == [0, 0, 0, -1]
    assert "again on all edges" in run("predict m.gdbscan in.csv").err


@pytest.mark.parametrize(
    "options",
    [
        "snn --k 8 --shared 3",
        "predecon --eps 1 --delta 0.1",
        "4c --eps 1",
        "copac --k 9 --eps 1",
        "eric --k 9",
    ],
)
def test_the_variants_take_new_rows(run, options):
    points = np.random.default_rng(0).normal(size=(70, 2)) * [1, 0.01]
    old, new = (pl.DataFrame(part, ["x", "y"]).write_csv() for part in (points[:60], points[60:]))
    run.written(old, f"-c x,y --method {options} --save m.gdbscan")
    expected = gd.load("m.gdbscan").predict(points[60:]).tolist()
    assert labels(predicted(run, new)) == expected and max(expected) >= 0
