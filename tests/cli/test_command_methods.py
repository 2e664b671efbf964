"""`--method optics` and `hdbscan` give what the functions give."""

import csv
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from command import run  # noqa: F401

import gdbscan as gd

rng = np.random.default_rng(0)
POINTS = np.concatenate([rng.normal(at, wide, (40, 2)) for at, wide in [(0, 1), (4, 0.3), (20, 2)]])
WEIGHTS = rng.integers(1, 4, len(POINTS))
TABLE = "x,y,w\n" + "".join(f"{x},{y},{w}\n" for (x, y), w in zip(POINTS, WEIGHTS, strict=True))


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ("hdbscan", lambda: gd.hdbscan(POINTS, 5, 2)),
        ("hdbscan --min-cluster-size 30", lambda: gd.hdbscan(POINTS, 30, 2)),
        ("hdbscan --max-cluster-size 20", lambda: gd.hdbscan(POINTS, 5, 2, max_cluster_size=20)),
        ("hdbscan --max-eps 0.5", lambda: gd.hdbscan(POINTS, 5, 2, max_eps=0.5)),
        ("hdbscan --weight w", lambda: gd.hdbscan(POINTS, 5, 2, weights=WEIGHTS)),
        ("hdbscan --core 'min_points(9)'", lambda: gd.hdbscan(POINTS, 5, 9)),
        (
            "hdbscan --cluster-selection-method leaf --cluster-selection-epsilon 0.6",
            lambda: gd.hdbscan(
                POINTS, 5, 2, cluster_selection_method="leaf", cluster_selection_epsilon=0.6
            ),
        ),
        (
            "hdbscan --min-cluster-size 70 --allow-single-cluster",
            lambda: gd.hdbscan(POINTS, 70, 2, allow_single_cluster=True),
        ),
        ("optics", lambda: gd.optics(POINTS, 2).xi()),
        ("optics --xi 0.3 --min-cluster-size 9", lambda: gd.optics(POINTS, 2).xi(0.3, 9)),
        ("optics --eps 0.5", lambda: gd.dbscan(POINTS, 0.5, 2)),
        (
            "optics --eps 0.7 --min-samples 6 --border noise",
            lambda: gd.dbscan(POINTS, 0.7, 6, border="noise"),
        ),
    ],
)
def test_methods(run, options, call):
    labels = run.labels(TABLE, f"-c x,y --method {options}")
    assert labels == call().labels.tolist() and max(labels) >= 0


def test_hdbscan_adds_its_scores_and_none_for_an_empty_cell(run):
    *rows, empty = run.rows(TABLE + "1,,1\n", "-c x,y --method hdbscan")
    result = gd.hdbscan(POINTS, 5, 2)
    assert [float(row["probability"]) for row in rows] == result.probabilities.tolist()
    assert [float(row["outlier_score"]) for row in rows] == result.outlier_scores.tolist()
    assert (empty["cluster"], empty["probability"], empty["outlier_score"]) == ("-1", "", "")


def test_the_advice_names_a_size_limit_that_leaves_no_cluster(run):
    options = "-c x,y --method hdbscan --min-cluster-size 30 --max-cluster-size 31"
    assert max(run.labels(TABLE, options)) == -1
    assert "No cluster is within --max-cluster-size 31. Raise it" in run.summary
    assert "is a core" not in run.summary


def test_predict_adds_the_scores_of_hdbscan(run):
    run.rows(TABLE, "-c x,y --method hdbscan --save model")
    Path("new.csv").write_text("x,y\n0.5,0.5\n9,9\n1,\n")
    *rows, empty = csv.DictReader(run("predict model new.csv").out.splitlines())
    wanted = gd.hdbscan(POINTS, 5, 2).predict([[0.5, 0.5], [9, 9]], scores=True)
    for name, values in zip(["cluster", "probability", "outlier_score"], wanted, strict=True):
        assert [float(row[name]) for row in rows] == values.tolist()
    assert (empty["cluster"], empty["probability"]) == ("-1", "")


@pytest.mark.parametrize("method", ["hdbscan", "optics"])
def test_a_graph_by_its_lengths(run, method):
    graph = nx.barbell_graph(6, 1)
    graph.edges[5, 6]["weight"] = graph.edges[6, 7]["weight"] = 9
    edges = "".join(f"{u},{v},{w}\n" for u, v, w in graph.edges(data="weight", default=1))
    rows = run.rows("u,v,length\n" + edges, f"--graph --method {method} --min-samples 3")
    labels = {int(row["node"]): int(row["cluster"]) for row in rows}
    assert [labels[node] for node in range(13) if node != 6] == [0] * 6 + [1] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--eps 1 --min-cluster-size 5", "or use --method hdbscan or --method optics"),
        ("--method hdbscan --eps 1", "takes no --eps"),
        ("--method snn --k 3 --shared 1 --by w", "takes no --by"),
        ("--eps 1 --xi 0.1", "use --method optics"),
        ("--method optics --eps 1 --xi 0.1", "Pass only one"),
        ("--method optics --border first", "pass --eps"),
        ("--method optics --core 'min_points(2)' --min-samples 2", "takes the place of"),
    ],
)
def test_options_that_do_not_go_together(run, options, message):
    assert message in run.error(TABLE, f"-c x,y {options}")


def test_advice_names_the_methods_own_options(run):
    run.rows(TABLE, "-c x,y --method hdbscan --min-cluster-size 100")
    assert "--allow-single-cluster" in run.summary and "--eps" not in run.summary


@pytest.mark.parametrize(
    "options",
    ["--eps 1", "--neighborhood 'ball(1)'", "--eps 1 --metric 'shortest_path(weight=length)'"],
)
def test_the_shortest_of_repeated_edges_counts(run, options):
    edges = "u,v,length\na,b,5\nb,a,1\na,b,3\nb,c,2\n"
    assert run.labels(edges, f"--graph {options}") == [0, 0, -1]
