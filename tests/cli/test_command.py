"""The command's options give the function's results."""

import csv
import io
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from command import COMPANIES, run  # noqa: F401

import gdbscan as gd

FIRMS = COMPANIES.read_text(encoding="utf-8")
ROWS = list(csv.DictReader(io.StringIO(FIRMS)))
NAMES, CITIES, ORDERS = ([row[name] for row in ROWS] for name in ("name", "city", "orders"))


def test_main_job(run):
    rows = run.rows(FIRMS, "--column name --clean --metric jaro_winkler --eps 0.1")
    expected = gd.dbscan(NAMES, 0.1, 2, metric="jaro_winkler", key=gd.text.clean)
    assert list(rows[0]) == ["name", "city", "orders", "cluster", "role", "canonical"]
    assert [{name: row[name] for name in ROWS[0]} for row in rows] == ROWS
    assert [int(row["cluster"]) for row in rows] == expected.labels.tolist()
    assert [row["role"] for row in rows] == expected.roles.tolist()
    assert [row["canonical"] for row in rows] == expected.canonical()
    assert "40 rows in 9 clusters: 35 core, 0 border, 5 noise." in run.summary
    assert "5  Quillbrook Paper Mills | " in run.summary


@pytest.mark.parametrize(
    ("options", "same"),
    [
        ("--by city", {"by": CITIES}),
        ("--by city,orders", {"by": list(zip(CITIES, ORDERS, strict=True))}),
        ("--weight orders --min-samples 20.5", {"weights": map(int, ORDERS), "min_samples": 20.5}),
        ("--duplicates once", {"duplicates": "once"}),
        ("--metric hamming --index brute --jobs 1", {"metric": "hamming"}),
    ],
)
def test_options_reach_the_function(run, options, same):
    labels = run.labels(FIRMS, f"-c name --eps 2 {options}")
    assert labels == gd.dbscan(NAMES, 2, **{"min_samples": 2} | same).labels.tolist()
    assert labels != gd.dbscan(NAMES, 2, 2).labels.tolist()


@pytest.mark.parametrize(("border", "label"), [("nearest", 1), ("first", 0), ("noise", -1)])
def test_border(run, border, label):
    points = "x\n-3\n-2\n-1\n0\n5\n9\n11\n12\n13\n"
    assert run.labels(points, f"--eps 5 --min-samples 4 --border {border}")[4] == label


def test_mask_numbers_comes_before_clean(run):
    lines = "Took 10.5 s\ntook 7 s\nfailed 7 s\n"
    assert run.labels(lines, "--eps 0 --mask-numbers --clean", name="app.log") == [0, 0, -1]


@pytest.mark.parametrize("columns", ["-c x -c y -c z", "-c x,y,z", "--columns x..z", "-c X..y,Z"])
def test_numeric_columns(run, columns):
    points = np.random.default_rng(0).normal(size=(200, 3))
    content = pl.DataFrame(points, ["x", "y", "z"]).with_row_index().write_csv()
    rows = run.rows(content, f"{columns} --eps 0.4")
    assert [int(row["cluster"]) for row in rows] == gd.dbscan(points, 0.4, 2).labels.tolist()
    assert "canonical" not in rows[0]


@pytest.mark.parametrize(
    ("cells", "options", "labels"),
    [
        ("99 100 190", "", [0, 0, -1]),
        ("99 100 190", "--as text", [-1, 0, 0]),
        ("99 100 190", "--metric levenshtein", [-1, 0, 0]),
        ("99 100 190", "--metric hamming", [-1, 0, 0]),
        ("099 100 190", "", [-1, 0, 0]),
        ("099 100 190", "--as numbers", [0, 0, -1]),
        ("099 100 190", "--metric euclidean", [0, 0, -1]),
        ("2024-01-31 2024-02-01 2024-03-01", "", [0, 0, -1]),
        ("2024-01-31T12:00Z 2024-02-01T13:00:00+01:00 2024-02-02T12:00:01Z", "", [0, 0, -1]),
    ],
)
def test_text_or_numbers(run, cells, options, labels):
    assert run.labels("\n".join(["v", *cells.split()]), f"--eps 1 {options}") == labels


@pytest.mark.parametrize(
    ("metric", "eps", "measure"),
    [
        ("minkowski(p=3)", 3, gd.metric("minkowski", p=3)),
        ("hamming", 0.5, "hamming"),
        ("haversine(radius=50)", 3, gd.metric("haversine", radius=50)),
        ("gower", 0.1, "gower"),
    ],
)
def test_metrics_over_several_columns(run, metric, eps, measure):
    frame = pl.DataFrame(np.random.default_rng(0).integers(40, size=(60, 2)), ["a", "b"])
    if metric == "gower":
        frame = frame.with_columns(b="kind " + (pl.col("b") % 20).cast(pl.String))
    labels = run.labels(frame.write_csv(), f"-c a,b --metric '{metric}' --eps {eps}")
    assert labels == gd.dbscan(frame, eps, 2, metric=measure).labels.tolist()
    assert max(labels) > 0


def test_text_columns_are_joined(run):
    rows = run.rows("first,last\nAda,Byron\nAda Byron,\nAda,King\n", "-c first,last --eps 0")
    assert [row["cluster"] for row in rows] == ["0", "0", "-1"]
    assert rows[1]["canonical"] == "Ada Byron"


@pytest.mark.parametrize("options", ["-c name", "-c n", "-c name --by n", "-c name --weight n"])
def test_an_empty_cell_is_counted_noise(run, options):
    rows = run.rows("id,name,n\n1, ,\n2,ab,1\n3,,\n4,ab,1\n", f"{options} --eps 5")
    assert [(row["id"], row["role"]) for row in rows] == list(
        zip("1234", ["noise", "core"] * 2, strict=True)
    )
    assert "2 rows with an empty cell" in run.summary


@pytest.mark.parametrize("content", ["a,b\n", "a,b\n,1\n"])
@pytest.mark.parametrize(
    "options", ["-c a", "-c a,b --as numbers", "-c a --as series", "-c a --by b"]
)
def test_no_objects(run, content, options):
    assert run.labels(content, f"{options} --eps 1") == [-1] * (content.count("\n") - 1)


@dataclass(frozen=True)
class Totals(gd.Measure):
    scale: float = 1

    def bind(self, data):
        totals = [float(np.sum(series)) for series in data.objects]
        return gd.Metric(lambda a, b: self.scale * abs(a - b)).bind(gd.Data(totals))


class Plugin:
    @gd.hookimpl
    def gdbscan_metrics(self):
        return {
            "totals": Totals(),
            "odd-items": lambda a, b: len(a ^ b),
            "broken": lambda a, b: 1 / 0,
        }

    @gd.hookimpl
    def gdbscan_neighborhoods(self):
        return {"prefix": lambda length=1: gd.Same(lambda text: text[:length])}

    @gd.hookimpl
    def gdbscan_cores(self):
        return {"mixed": lambda of, *, n: gd.Core(lambda p, near: len({q[of] for q in near}) >= n)}


@pytest.fixture
def plugin(register):
    register(Plugin(), "trial")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b,c\n1,2,3\n3,2,2\n9,9,9\n", "-c a..c"),
        ("a,b,c\n1,2,3\n3,4,\n1,,5\n", "-c a..c --as series"),
        ('s,t\n1 2 3,a\n"[3, 4]",b\n9;9,c\n', "-c s"),
        ("s,t\n1/2/3,a\n3/4,b\n,c\n", "-c s --split /"),
    ],
)
def test_series_under_a_plugins_metric(run, plugin, content, options):
    assert run.labels(content, f"{options} --metric totals --eps 1") == [0, 0, -1]
    assert run.labels(content, f"{options} --metric 'totals(scale=2)' --eps 1") == [-1, -1, -1]


def test_sets_by_a_separator(run, plugin):
    baskets = "milk, tea\nTea,milk,\nmilk tea\n"
    options = "--split , --clean --metric odd-items --eps 0"
    assert run.labels(baskets, options, name="in.txt") == [0, 0, -1]


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ("--words", gd.text.words),
        ("--qgrams 2", gd.text.qgrams(2)),
        ("--qgrams 2 --clean --metric jaccard", gd.text.qgrams(2, clean=True)),
        ("--split space", lambda name: set(name.split())),
    ],
)
def test_sets_from_text(run, options, key):
    expected = gd.dbscan(NAMES, 0.4, 2, key=key).labels.tolist()
    assert run.labels(FIRMS, f"-c name --eps 0.4 {options}") == expected


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('{"s": ["a", "b"]}\n{"s": ["b", "a"]}\n{"s": []}', ""),
        ('{"s": [1, 2]}\n{"s": [2, 1]}\n{"s": [1, 3]}', "--metric jaccard"),
        ('{"s": "1 2"}\n{"s": "2 1"}\n{"s": "1"}', "--split space --metric jaccard"),
        ('{"s": "ab c"}\n{"s": "ab  c"}\n{"s": "c ab"}', "--split space --metric levenshtein"),
        ('{"s": "[1, 2]"}\n{"s": "[1.0,2]"}\n{"s": "[2, 1]"}', ""),
        ('{"s": "1 2"}\n{"s": "1.0 2"}\n{"s": "2 1"}', "--metric euclidean"),
        ('{"s": "a", "t": "b"}\n{"s": "b", "t": "a"}\n{"s": "a"}', "-c t --as sets"),
    ],
)
def test_cells_that_are_lists(run, content, options):
    assert run.labels(content, f"-c s --eps 0 {options}", name="in.jsonl") == [0, 0, -1]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ("-c name --neighborhood prefix", [0, 0, 0, 0]),
        ("-c name --neighborhood 'prefix(length=2)'", [0, 0, 1, 1]),
        ("-c name --neighborhood 'prefix(3) | ball(1, hamming)'", [0, 0, 1, 1]),
        ("--neighborhood 'ball(1, key=[x, y]) & ball(3, key=DAY)'", [0, -1, 0, -1]),
        ("--neighborhood 'ball(1, totals(scale=0.1), key=x) & same(city)'", [-1, 0, 0, 0]),
        ("--neighborhood 'ball(0, key=name)' --clean", [-1, -1, 0, 0]),
        ("-c name --eps 1 --core 'mixed(city, n=2)'", [0, 0, -1, -1]),
        ("-c x,y --eps 1 --core 'min_points(3) & min_weight(1, y)'", [0, 0, 0, -1]),
    ],
)
def test_predicates_by_name(run, plugin, options, labels):
    content = (
        "name,city,x,y,day\naax,A,0,0,2024-01-01\naay,B,0,1,2024-03-01\n"
        "abbb,B,1,0,2024-01-04\nabbB,B,9,9,2024-01-01\n"
    )
    assert run.labels(content, options) == labels


@pytest.mark.parametrize(
    ("content", "ball"), [("ab\nac\nxy\n", "1, hamming"), ("n,v\n1,ab\n2,ac\n3,xy\n", "1, key=v")]
)
def test_a_predicate_makes_a_table_only_by_naming_a_column(run, content, ball):
    assert run.labels(content, f"--neighborhood 'ball({ball})'", name="in.txt") == [0, 0, -1]


def test_plugins_lists_names_owners_and_parameters(run, plugin):
    lines = [line.split() for line in run("plugins").out.splitlines()]
    assert ["metric", "totals", "trial", "scale=1"] in lines
    assert ["core", "mixed", "trial", "of,", "*,", "n"] in lines
    assert ["index", "brute", "gdbscan.indexes"] in lines


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-c name", "--eps"),
        ("--eps 1", "--column. The columns are 'name', 'city', 'orders'."),
        ("-c nme --eps 1", "Did you mean 'name'?"),
        ("-c name --eps 0,1", "'0,1' is not a number"),
        ("-c name --eps -1", "eps must be 0 or more"),
        ("-c name --eps 1 --metric levenstein", "Did you mean 'levenshtein'"),
        ("-c name --eps 1 --metric 'totals(size=1)'", "'scale'"),
        ("-c name --eps 1 --metric totals:scale=1", "'name(1, option=2)'"),
        ("-c name --eps 1 --metric 'totals(scale=1 + x.y)'", "'name(1, option=2)'"),
        ("-c name --eps 1 --metric broken", "ZeroDivisionError"),
        ("-c name --eps 1 --index nope", "Unknown index 'nope'"),
        ("-c name --eps 1 --neighborhood prefix", "takes the place of --eps"),
        ("-c name --eps 1 --core 'min_points(2)' --min-samples 3", "place of --min-samples"),
        ("-c name,orders --eps 1 --as numbers", "row 2 of the column 'name' is not a finite"),
        ("-c name,city --eps 1 --split ,", "one --column"),
        ("-c name --eps 1 --split , --as text", "one --column"),
        ("-c name --eps 1 --as hashes", "row 2 of the column 'name' is not an integer"),
        ("-c name --eps 1 --weight city", "'Leeds' in row 2"),
        ("-c orders --eps 1 --as numbers --clean", "Only text"),
        ("-c name --eps 1 --encoding latin-99", "cp1252"),
        ("-c name --eps 1 --metric jaccard", "--words, --qgrams or --split"),
        ("-c name --eps 1 --words --qgrams 2", "only one"),
        ("-c name --eps 1 --colour", "--colour"),
    ],
)
def test_errors_are_one_line(run, plugin, options, message):
    assert message in run.error(FIRMS, options)


def test_traceback_on_request(run, plugin):
    with pytest.raises(ZeroDivisionError):
        run(f"--traceback cluster '{COMPANIES}' -c name --eps 1 --metric broken")


def test_the_librarys_errors_name_the_files_rows(run, register):
    class Faulty:
        @gd.hookimpl
        def gdbscan_metrics(self):
            return {"negative": lambda a, b: -1}

    register(Faulty())
    message = run.error("Title\nid,v\n1,\n\n2,p\n3,q\n", "-c v --eps 1 --metric negative")
    assert "row 5 ('p')" in message and "row 6 ('q')" in message


def test_interruption(run, monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(gd, "cluster", interrupted)
    done = run.cluster(FIRMS, "-c name --eps 1")
    assert (done.status, done.err.strip()) == (130, "Interrupted.")


@pytest.mark.parametrize(("eps", "advice"), [(0, "larger --eps"), (99, "smaller --eps")])
def test_summary_advises_on_a_useless_radius(run, eps, advice):
    run.written(FIRMS, f"-c name --eps {eps} --min-samples 5")
    assert advice in run.summary


def test_summary_holds_no_control_codes(run):
    cell = "\x1b[31mred\x9b\u202e\nnext"
    assert run.rows(f'v,w\n"{cell}",1\n"{cell}",2\n', "-c v --eps 0")[0]["v"] == cell
    assert r"\x1b[31mred\x9b\u202e\nnext" in run.summary


@pytest.mark.parametrize("line", ["--help", "cluster --help", "cluster -h"])
def test_help_has_examples(run, line):
    done = run(line)
    assert done.status == 0 and "Examples:" in done.out
