"""`gdbscan suggest`, `gdbscan sweep`, `--plot`, and errors in the command's own terms."""

import io
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command import COMPANIES, run  # noqa: F401

import gdbscan as gd
from gdbscan import errors
from gdbscan.cli import pictures

NAMES = pl.read_csv(COMPANIES)["name"]
FIRMS = f"{COMPANIES} -c name --clean --min-samples 2"
POINTS = "x,y,kind\n0,0,a\n0,1,a\n1,,a\n1,1,\n9,9,b\n9,10,b\n30,30,-1\n50,50,-1\n"
EDGES = "u,v\na,b\nb,c\nc,a\nc,d\n"


def swept(run, line):
    done = run(f"sweep {line}")
    assert done.status == 0, done.err
    return pl.read_csv(io.StringIO(done.out))


def test_suggest_prints_a_radius_no_smaller_than_the_function_s(run):
    done = run(f"suggest {FIRMS} --metric jaro_winkler")
    knee = gd.suggest_eps(NAMES, 2, metric="jaro_winkler", key=gd.text.clean)
    assert knee <= float(done.out) < knee * 1.01
    assert f"{len(knee.curve)} distinct values" in done.err
    assert run(f"suggest {FIRMS} --duplicates count -q")[1:] == (
        f"{gd.suggest_eps(NAMES, 2, key=gd.text.clean, duplicates='count'):g}\n",
        "",
    )


@pytest.mark.parametrize(
    ("option", "radii"),
    [
        ("--eps 3,1", [1, 3]),
        ("--eps 0..4", [0, 1, 2, 3, 4]),
        ("--eps 0..1 --steps 3", [0, 0.5, 1]),
        ("--eps 0.1..0.4 --steps 4", [0.1, 0.2, 0.3, 0.4]),
        ("", gd.suggest_eps(NAMES, 2, key=gd.text.clean).radii().tolist()),
    ],
)
def test_sweep_is_the_functions(run, option, radii):
    table = gd.sweep(NAMES, radii, 2, key=gd.text.clean)
    assert swept(run, f"{FIRMS} {option}").to_dicts() == list(table)


def test_sweep_scores_the_rows_that_have_an_object_and_a_truth(run):
    Path("in.csv").write_text(POINTS)
    done = run("sweep in.csv -c x,y --min-samples 2 --eps 0,1,15 --truth Kind --dbcv -o t.jsonl")
    table = pl.read_ndjson("t.jsonl")
    assert table["ari"][1] == 1 and table["pair_f"].to_list() == [0, 1, 0.5]
    assert table["dbcv"].is_null().to_list() == [True, False, True]
    for line in ["1 row with an empty cell", "best ARI, 1.000, is at --eps 1.", "Wrote t.jsonl"]:
        assert line in done.out


def test_sweep_of_a_graph_and_with_a_core(run):
    Path("in.csv").write_text(EDGES)
    Path("nodes.csv").write_text("node,team,size\na,x,1\nb,x,1\nc,x,1\nd,y,-9\n")
    line = "in.csv --graph --nodes nodes.csv --core 'min_weight(3, size)' --truth team"
    table = swept(run, f"{line} --eps 0,1,2")
    assert table["noise"].to_list() == [4, 1, 4] and table["ari"][1] == 1
    assert "give the radii with --eps" in run(f"sweep {line}").err


def test_a_terminal_gets_a_table(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    done = run(f"sweep {FIRMS} --eps 1,2")
    assert done.out.startswith(repr(gd.sweep(NAMES, [1, 2], 2, key=gd.text.clean)))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("cluster --eps 0.1", "`gdbscan suggest`"),
        ("cluster --eps 0.1 --core 'min_points(3)'", "a looser --core"),
        ("cluster --neighborhood 'ball(0.1)'", "a wider --neighborhood"),
        ("sweep --eps 0.1,0.2", "a larger --eps"),
        ("sweep --eps 100,200", "a smaller --eps"),
    ],
)
def test_advice(run, options, advice):
    Path("in.csv").write_text(POINTS)
    assert advice in run(f"{options} in.csv -c x,y").err


@pytest.mark.parametrize(
    ("content", "options", "drawn"),
    [
        (POINTS, "cluster -c x,y --eps 1", "points"),
        (POINTS, "cluster -c x --eps 1", "points"),
        (POINTS, "cluster -c y,x --eps 200 --metric haversine", "points"),
        (POINTS, "cluster -c x,y --eps 1 --plot-kind sizes", "sizes"),
        (POINTS, "cluster -c kind --eps 0", "sizes"),
        (POINTS, "cluster -c kind --words --eps 0", "sizes"),
        (POINTS, "cluster --neighborhood 'ball(1, key=x) & same(kind)'", "sizes"),
        (POINTS, "cluster -c x,y --method hdbscan", "condensed_tree"),
        (POINTS, "cluster -c x,y --method optics", "reachability"),
        (POINTS, "cluster -c x,y --method optics --eps 1", "reachability"),
        (EDGES, "cluster --graph --method scan", "graph"),
        (EDGES, "cluster --graph --neighborhood adjacent", "graph"),
        (EDGES, "cluster --graph --eps 1 --plot-kind sizes", "sizes"),
        (POINTS, "suggest -c x,y", "k_distance"),
        (POINTS, "sweep -c x,y", "sweep"),
    ],
)
def test_the_plot_suits_the_job(run, monkeypatch, content, options, drawn):
    calls, draw = [], getattr(gd.plot, drawn)
    monkeypatch.setattr(gd.plot, drawn, lambda *args, **more: calls.append(draw(*args, **more)))
    Path("in.csv").write_text(content)
    done = run(f"{options} in.csv --min-samples 2 --plot p.svg")
    assert done.status == 0 and "Wrote p.svg" in done.err and "Warning" not in done.err
    assert len(calls) == 1 and "</svg>" in Path("p.svg").read_text()


@pytest.mark.filterwarnings("always")
def test_letters_that_the_font_lacks_get_one_warning(run):
    done = run.cluster("name\n東京都\n東京都\n", "--eps 0 --plot p.PNG")
    assert done.err.count("Warning") == 1 and Path("p.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_large_graph_is_drawn_as_sizes(run, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_LAID_OUT", 3)
    assert "Use sizes" in run.error(EDGES, "--graph --eps 1 --plot p.png --plot-kind graph")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster --eps 1 --plot p.gif", ".png, .svg or .pdf"),
        ("cluster --eps 1 --plot no/p.png", "no folder"),
        ("cluster --eps 1 --plot p.png -o ./p.png", "Two outputs"),
        ("cluster --eps 1 --plot-kind points", "Add --plot"),
        ("cluster --eps 1 --plot p.png --plot-kind tree", "Use points or sizes"),
        ("cluster --eps -1", "--eps must be 0 or more"),
        ("cluster --eps 1 -j 0", "--jobs 0"),
        ("cluster --eps 1 --metric cosine --index vptree", "Use --index auto"),
        ("cluster --method optics --eps 2 --max-eps 1", "--eps 2 is past --max-eps 1"),
        ("cluster --method hdbscan --min-cluster-size 1", "--min-cluster-size must be"),
        ("suggest --min-samples 50", "Lower --min-samples"),
        ("suggest --min-samples 2 --core 'min_points(2)'", "takes the place of"),
        ("sweep --eps 1,x", "'x' is not a number"),
        ("sweep --eps 1 --truth knd", "Did you mean 'kind'"),
        ("sweep --eps 1 -o in.csv", "is the input"),
    ],
)
def test_errors(run, line, message):
    Path("in.csv").write_text(POINTS.replace("0,0,", "2,2,"))
    done = run(f"{line} in.csv -c x,y")
    assert done.status and message in done.err and done.err.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_without_matplotlib_nothing_is_run(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "gdbscan[plot]" in run.error(POINTS, "-c x,y --eps 1 --plot p.png")


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (["a"], {"metric": "jaccard"}),
        (np.ones(2), {"metric": "jaccard"}),
        ([1, 2], {"metric": "levenshtein"}),
        ([["a"], ["b"]], {"metric": "token_set"}),
        (pl.DataFrame({"a": ["x"], "b": ["y"]}), {"metric": "levenshtein"}),
        (pl.DataFrame({"a": ["x"], "b": ["y"]}), {}),
        ([object()], {}),
        (["a"], {"metric": "weisfeiler_lehman"}),
        (["a"], {"metric": "shortest_path"}),
        ([1, 2], {"weights": [1, -1]}),
    ],
)
def test_no_remedy_is_left_in_python(data, options):
    with pytest.raises((TypeError, ValueError)) as caught:
        gd.hdbscan(data, **options)
    parts = errors.details_of(caught.value).parts
    message = "".join(part for part in parts if isinstance(part, str))
    assert "=" not in message and "gd." not in message and "networkx." not in message


def test_only_the_parts_of_an_error_are_reworded(run, register):
    def refuse(text):
        quoted = "A cell's 'max_eps' and \"it's min_samples\" in row 0, key=x, against "
        raise ValueError(
            quoted
            + errors.argument("min_samples")
            + (", " + errors.argument("index", "auto"))
            + (", " + errors.argument("flagless", 2))
            + (", " + errors.wording("key=", "--column"))
            + (" in row " + errors.row_number(1))
        )

    class Refusing:
        @gd.hookimpl
        def gdbscan_keys(self):
            return {"refuse": refuse}

    register(Refusing)
    assert run.error("v\na\n\nb\n", "--key refuse --eps 1").startswith(
        "Error: A cell's 'max_eps' and \"it's min_samples\" in row 0, key=x, against "
        "--min-samples, --index auto, flagless=2, --column in row 4"
    )
