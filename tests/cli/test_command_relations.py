"""One-way relations, constraints, restrictions, filling and scores equal the Python calls."""

import io
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
import pytest
from command import run  # noqa: F401

import gdbscan as gd

rng = np.random.default_rng(0)


def rows(n):
    kind = rng.integers(3, size=n)
    x, y = rng.normal(4 * kind, 1, (2, n))
    return pl.DataFrame(
        {
            "id": [f"r{row}" for row in range(n)],
            "x": x,
            "y": y,
            "r": rng.uniform(0.2, 1.2, n),
            "day": rng.integers(20, size=n),
            "site": rng.choice(["north", "south"], n),
            "seed": rng.random(n) < 0.4,
            "kind": kind,
        }
    )


OLD, NEW = rows(90), rows(30)
CSV = OLD.write_csv()
XY = ["x", "y"]
NEAR = gd.Nearest(3, key=XY)
BALL = gd.Ball(0.8, key=XY)
THREE = gd.MinPoints(3)
WEEK = gd.Ball(7, key="day")


def cluster(neighborhood, core=THREE, **options):
    return lambda: gd.cluster(OLD, neighborhood, core, **options)


CALLS = {
    "--neighborhood 'nearest(3)' --directed": cluster(NEAR, directed=True),
    "--neighborhood 'nearest(3)' --priority r": cluster(NEAR, priority="r"),
    "--neighborhood 'nearest(3).reversed()' --directed": cluster(NEAR.reversed(), directed=True),
    "--neighborhood 'symmetrized(nearest(3), both)'": cluster(NEAR.symmetrized("both")),
    "--neighborhood 'ball(r)' --directed": cluster(gd.Ball("r", key=XY), directed=True),
    "--neighborhood 'ball(R).symmetrized(either)'": cluster(
        gd.Ball("r", key=XY).symmetrized("either")
    ),
    "--neighborhood 'ball(0.8, key=[x, y]) & different(site)'": cluster(
        BALL & gd.Different("site")
    ),
    "--neighborhood 'nearest(3)' --directed --core 'min_points(4).over(reversed(nearest(3)))'": (
        cluster(NEAR, gd.MinPoints(4).over(NEAR.reversed()), directed=True)
    ),
    "--eps 0.8 --core 'known_cores(seed) & min_points(2)'": cluster(
        BALL, gd.MinPoints(2) & OLD["seed"].to_numpy()
    ),
    "--eps 0.8 --core 'min_distinct(2, site)'": cluster(BALL, gd.MinDistinct(2, "site")),
    "--eps 0.8 --core 'min_density(2, 0.5)'": cluster(BALL, gd.MinDensity(2, 0.5)),
    "--eps 0.8 --where 'ball(7, key=day)'": cluster(BALL & WEEK),
    "--neighborhood 'ball(0.8) & ball(7, key=day)'": cluster(BALL & WEEK),
    "--eps 0.8 --core 'min_points(2).over(ball(0.5) & same(site))'": cluster(
        BALL, gd.MinPoints(2).over(gd.Ball(0.5, key=XY) & gd.Same("site"))
    ),
    "--eps 0.5 --fill": lambda: gd.dbscan(OLD, 0.5, 3, key=XY).filled(),
    "--method hdbscan --fill": lambda: gd.hdbscan(OLD, 5, 3, key=XY).filled(),
    "--method hdbscan --by site": lambda: gd.hdbscan(OLD, 5, 3, key=XY, by="site"),
    "--method hdbscan --where 'ball(7, key=day)'": lambda: gd.hdbscan(
        OLD, 5, 3, key=XY, where=WEEK
    ),
    "--method optics --by site --where 'ball(7, key=day) & ball(1.5, manhattan)'": lambda: (
        gd.optics(OLD, 3, key=XY, by="site", where=WEEK & gd.Ball(1.5, "manhattan", key=XY)).xi()
    ),
    "--method optics --eps 0.8 --where 'ball(7, key=day)'": cluster(BALL & WEEK),
}


def labels_in(path):
    return pl.read_csv(path)["cluster"].to_list()


@pytest.mark.parametrize("options", CALLS)
def test_clusters_and_predictions_equal_those_of_python(run, options):
    expected = CALLS[options]()
    assert expected.n_clusters > 1
    line = f"-c x,y {options} --save model"
    assert run.labels(CSV, line, default="--min-samples 3") == expected.labels.tolist()
    NEW.drop("seed", "kind").write_csv("new.csv")
    done = run("predict model new.csv -o placed.csv")
    assert (done.status, done.err) == (0, "")
    assert labels_in("placed.csv") == expected.predict(NEW).tolist()


def test_a_one_way_relation_needs_its_flag(run):
    assert "--directed or" in run.error(CSV, "-c x,y --neighborhood 'nearest(3)'")
    assert "takes no --directed" in run.error(CSV, "-c x,y --method hdbscan --directed")
    assert "takes no --priority" in run.error(CSV, "-c x,y --method hdbscan --priority r")


def test_a_one_way_operand_passes_over_empty_cells(run):
    table = "x,tag\n0,\n2,\n3,a\n,a\n50,\n52,\n"
    options = "--neighborhood 'nearest(1, key=x) | same(tag)'"
    assert "one-way" in run.error(table, options)
    assert run.labels(table, options + " --directed") == [0, 0, 0, 0, 1, 1]


def test_a_model_with_empty_cells_still_measures_only_the_chosen_column(run):
    options = "-c x --neighborhood 'ball(1) | ball(1, key=t)' --save model"
    assert run.labels("x,t\n0,10\n1,20\n50,\n", options) == [0, 0, -1]
    Path("new.csv").write_text("x,t\n2,90\n")
    assert run("predict model new.csv -o placed.csv").status == 0
    assert labels_in("placed.csv") == [0]


def test_a_metric_of_graphs_needs_their_flag(run):
    assert "Add --graph" in run.error("a,b\n1,2\n2,1\n", "-c a,b --metric structural --eps 0.5")


def test_cells_that_say_nothing_usable(run):
    table = "x,p,s\n0,1,YES\n1,,\n2,3,{}\n"
    assert "Row 3 has no priority" in run.error(table, "-c x --eps 1 --priority p")
    known = "-c x --eps 1 --core 'known_cores(s)'"
    assert "row 4 of the column 's'" in run.error(table.format("maybe"), known)
    assert "No column 'q'" in run.error(table, "-c x --neighborhood 'ball(q)' --directed")
    assert "--column" in run.error(table, "--eps 1 --where 'same(s)'")
    assert run.labels(table.format("0.0"), known) == [0, 0, -1]


LINE = "Survey\nid,x\na,0\nb,1\n\ngap,\nc,2\nd,3\ne,10\nf,11\n"
"""A title, an empty row and a row with no object set three numberings apart."""


@pytest.mark.parametrize(
    ("must", "cannot", "more"),
    [
        ("8,9\n", "3,8\n4,6\n", ""),
        ("left;right\n8.0;9.0\n", "Apart\nleft,right\n3,8\n", ""),
        ("d\te\n", "one,other\na,d\n", "--id-column ID"),
    ],
)
def test_pairs(run, must, cannot, more):
    Path("must.txt").write_text(must)
    Path("cannot.csv").write_text(cannot)
    options = f"-c x --eps 1 --must-link must.txt --cannot-link cannot.csv {more} --save model"
    found = run.labels(LINE, options)
    expected = gd.dbscan([0, 1, 2, 3, 10, 11], 1, 2, must_link=[(3, 4)], cannot_link=[(0, 3)])
    assert found[:2] + found[3:] == expected.labels.tolist()
    assert found[0] != found[4] == found[5]
    assert "--must-link: 1 pair," in run.summary
    Path("new.csv").write_text("x\n-1\n12\n")
    assert run("predict model new.csv -o placed.csv").status == 0
    assert labels_in("placed.csv") == expected.predict([-1, 12]).tolist()


@pytest.mark.parametrize(
    ("pairs", "more", "words"),
    [
        (
            "0,1\n3,4\n",
            "",
            "The first pair has '0', which is no row number. Count as a spreadsheet",
        ),
        ("a,b\n3,\n4,7\n", "", "Row 2 has an empty cell"),
        ("3,4,7\n", "", "3 columns"),
        ("3,6\n", "", "Row 6 of the input has an empty cell"),
        ("a,z\n", "--id-column id", "'z', which is no value of the column 'id'"),
        ("3,7\n", "--cannot-link pairs.csv", "row 7"),
        ("3,7\n", "--save pairs.csv", "is the input file"),
    ],
)
def test_faulty_pairs(run, pairs, more, words):
    Path("pairs.csv").write_text(pairs)
    assert words in run.error(LINE, f"-c x --eps 1 --must-link pairs.csv {more}")


def test_an_id_must_name_one_row(run):
    Path("pairs.csv").write_text("a,b\n")
    options = "-c x --eps 1 --must-link pairs.csv --id-column id"
    assert "'a' names several rows" in run.error("id,x\na,0\na,1\nb,5\n", options)


def test_the_score_is_printed_even_in_quiet(run):
    scores = gd.dbscan(OLD, 0.6, 2, key=XY).score("kind", noise="class")
    run.written(CSV, "-c x,y --eps 0.6 --truth kind --noise class -q")
    assert run.summary.count("\n") == 1
    assert all(f"{name} {value:.3f}" in run.summary for name, value in scores.items())


def test_sweep_and_suggest_within_groups(run):
    Path("in.csv").write_text(CSV)
    line = "in.csv -c x,y --min-samples 3 --by site --where 'ball(7, key=day)' -q"
    options = {"key": XY, "by": "site", "where": WEEK}
    table = pl.read_csv(io.StringIO(run(f"sweep {line} --eps 0.5,1,9").out))
    assert table["noise"].to_list() == gd.sweep(OLD, [0.5, 1, 9], 3, **options).noise.tolist()
    suggested = gd.suggest_eps(OLD, 3, **options).eps
    assert float(run(f"suggest {line}").out) == pytest.approx(suggested, rel=0.01)
    assert run(f"sweep {line}").status == 0


KARATE = nx.Graph(nx.karate_club_graph())
EDGES = "source,target,w\n" + "".join(f"{u},{v},{w}\n" for u, v, w in KARATE.edges(data="weight"))
NODES = "node,club\n" + "".join(f"{node},{club}\n" for node, club in KARATE.nodes(data="club"))
GRAPH = "--graph --nodes nodes.csv"


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ("--similarity auto", lambda: gd.scan(KARATE, "auto")),
        ("--similarity auto --fill --plot g.png", lambda: gd.scan(KARATE, "auto").filled()),
        ("--similarity auto --edge-weight w", lambda: gd.scan(KARATE, "auto", weight=True)),
        ("--similarity 0.7 --edge-weight w", lambda: gd.scan(KARATE, 0.7, weight=True)),
    ],
)
def test_scan(run, options, call):
    Path("nodes.csv").write_text(NODES)
    expected = call()
    line = f"{GRAPH} --method scan {options} --truth club --save model"
    written = run.rows(EDGES + "1,0,4\n", line, default="")
    assert [row["role"] for row in written] == expected.roles.tolist()
    assert labels_in("out.csv") == expected.labels.tolist() == gd.load("model").labels.tolist()
    assert f"ari {expected.score('club')['ari']:.3f}" in run.summary
    assert ("Their weights are in 'w'" in run.summary) == ("--edge-weight" in options)
    assert ("all edges count alike" in run.summary) != ("--edge-weight" in options)


def test_faulty_edge_weights(run):
    scan = "--graph --method scan --edge-weight w"
    assert "Rows 2 and 80 give one edge two weights" in run.error(EDGES + "1,0,9\n", scan)
    assert "weight in row 80" in run.error(EDGES + "1,9,-1\n", scan)
    assert "is for SCAN" in run.error(EDGES, "--graph --eps 1 --edge-weight w")


def test_nodes_are_paired_by_name_and_marked_as_cores(run):
    Path("nodes.csv").write_text("node,seed\na,yes\nb,\nc,\nd,yes\n")
    Path("pairs.csv").write_text("a,d\n")
    options = f"{GRAPH} --method adjacent --core 'known_cores(seed)'"
    edges = "source,target\na,b\nc,d\n"
    assert run.labels(edges, options) == [0, 0, 1, 1]
    assert run.labels(edges, options + " --must-link pairs.csv") == [0, 0, 0, 0]


@pytest.mark.parametrize("weight", [None, True])
def test_a_sweep_in_similarities(run, weight):
    Path("in.csv").write_text(EDGES)
    Path("nodes.csv").write_text(NODES)
    more = "--edge-weight w" if weight else ""
    done = run(f"sweep in.csv {GRAPH} --similarity 0.3..0.7 --steps 3 --truth club {more}")
    expected = gd.sweep(KARATE, similarities=[0.3, 0.5, 0.7], weight=weight, truth="club")
    table = pl.read_csv(io.StringIO(done.out))
    assert table.to_dict(as_series=False) == {k: v.tolist() for k, v in expected.columns.items()}
    assert f"is at --similarity {expected.best().similarity:g}." in done.err
