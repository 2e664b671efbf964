"""`--graph` gives the functions' results, by node."""

import io
import json
import random
from pathlib import Path

import networkx as nx
import polars as pl
import pytest
from command import run  # noqa: F401

import gdbscan as gd

# ruff: noqa: F811

_rng = random.Random(0)
GRAPH = nx.relabel_nodes(nx.planted_partition_graph(4, 8, 0.7, 0.06, seed=1), "n{}".format)
GRAPH.add_edges_from([("hub", "n0"), ("hub", "n9"), ("hub", "n17"), ("leaf", "hub")])
for _, _, _edge in GRAPH.edges(data=True):
    _edge.update(weight=_rng.randint(0, 9), km=_rng.random())
for _node in GRAPH:
    GRAPH.add_node(_node, age=_rng.randrange(9), size=_rng.randrange(3), side=_rng.choice("ab"))

EDGES = nx.to_pandas_edgelist(GRAPH).to_csv(index=False)
NODES = "age,ID,size,side\n" + "".join(
    f"{a['age']},{node},{a['size']},{a['side']}\n" for node, a in GRAPH.nodes(data=True)
)
KM, THREE = gd.metric("shortest_path", weight="km"), gd.MinPoints(3)


def roles_by_node(rows, name="node"):
    return {row[name]: row["role"] for row in rows}


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ("--method scan", lambda: gd.scan(GRAPH, 0.5, 3)),
        ("--method scan --similarity 0.7", lambda: gd.scan(GRAPH, 0.7, 3)),
        ("--method scan --weight size", lambda: gd.scan(GRAPH, weights="size")),
        ("--eps 2", lambda: gd.dbscan(GRAPH, 2, 3)),
        ("--eps 4 --by side", lambda: gd.dbscan(GRAPH, 4, 3, by="side")),
        ("--eps 0.3 --length KM", lambda: gd.dbscan(GRAPH, 0.3, 3, metric=KM)),
        (
            "--eps 0.3 --metric shortest_path(weight=km)",
            lambda: gd.dbscan(GRAPH, 0.3, 3, metric=KM),
        ),
        ("--eps 0.3 --metric structural", lambda: gd.dbscan(GRAPH, 0.3, 3, metric="structural")),
        ("--neighborhood ball(2)", lambda: gd.dbscan(GRAPH, 2, 3)),
        ("--method adjacent", lambda: gd.cluster(GRAPH, gd.Adjacent(), THREE)),
        (
            "--method adjacent --hops 2 --min-samples 18",
            lambda: gd.cluster(GRAPH, gd.Adjacent(2), gd.MinPoints(18)),
        ),
        (
            "--neighborhood 'adjacent() & ball(1, key=Age)'",
            lambda: gd.cluster(GRAPH, gd.Adjacent() & gd.Ball(1, key="age"), THREE),
        ),
    ],
)
def test_methods(run, options, call):
    Path("nodes.csv").write_text(NODES)
    rows, expected = run.rows(EDGES, f"--graph --nodes nodes.csv --min-samples 3 {options}"), call()
    assert list(rows[0]) == ["age", "ID", "size", "side", "cluster", "role"]
    assert {row["ID"]: int(row["cluster"]) for row in rows} == expected.to_dict()
    assert [row["role"] for row in rows] == expected.roles.tolist()


def test_scan_names_hubs_and_outliers(run):
    roles = roles_by_node(run.rows(EDGES, "--graph --method scan --similarity 0.64"))
    assert roles == gd.scan(GRAPH, 0.64, 2).to_frame().role.to_dict()
    assert (roles["hub"], roles["leaf"]) == ("hub", "outlier")
    assert "34 nodes in " in run.summary and " hub, " in run.summary
    assert f"Read {GRAPH.size()} edges between source and target." in run.summary


@pytest.mark.parametrize(
    ("content", "options", "name"),
    [
        ("source,target,weight\n1,2,0.5\n3,2,0\n3,4,2\n", "", "in.csv"),
        ("Roads\n\nFrom;To;Length\n1;2;0,5\n\n3;2;0\n3;4;2\n", "", "in.csv"),
        ("id,b,a,m\n7,1,2,0.5\n8,3,2,0\n9,3,4,2\n", "-c b,a --length m", "in.csv"),
        ("u,v,weight\n1, 2.0,5\n2,1.0,0.5\n3,2.0,0\n3,3.0,1\n4,,\n", "", "in.csv"),
        ("1 2 0.5\n3 2 0\n3 4 2\n", "--no-header --separator space", "in.txt"),
        ("# A graph\n# FromNodeId\tToNodeId\n1\t2\n3\t2\n4\t4\n", "", "in.txt"),
    ],
)
def test_edge_lists_as_people_write_them(run, content, options, name):
    rows = run.rows(content, f"--graph --eps 1 {options}", name=name)
    assert [(row["node"], row["cluster"]) for row in rows] == list(
        zip("1234", ["0", "0", "0", "-1"], strict=True)
    )


def test_other_formats_keep_numbers(run):
    frame, parquet = pl.DataFrame({"source": [7, 8], "target": [8, 7]}), io.BytesIO()
    frame.write_parquet(parquet)
    for content, name in [(parquet.getvalue(), "in.parquet"), (frame.write_ndjson(), "in.jsonl")]:
        lines = run.written(content, "--graph --eps 1", name=name, output="out.jsonl").splitlines()
        assert list(map(json.loads, lines)) == [
            {"node": node, "cluster": 0, "role": "core"} for node in (7, 8)
        ]


def test_names_are_text_and_near_misses_are_told(run):
    rows = run.rows("source,target\n007,Ann\n7,ann\n", "--graph --eps 1")
    assert [row["node"] for row in rows] == ["007", "Ann", "7", "ann"]
    assert "'Ann' and 'ann' in the column 'node' are separate nodes." in run.summary


def test_a_list_of_nodes_adds_lone_ones(run):
    Path("nodes.txt").write_text("c\nb\na\n")
    assert run.labels("u,v\na,b\n", "--graph --eps 1 --nodes nodes.txt") == [-1, 0, 0]


@pytest.mark.parametrize("options", ["--eps 1", "--method scan", "--neighborhood adjacent"])
def test_no_edges(run, options):
    assert run.written("source,target\n", f"--graph {options}") == b"node,cluster,role\n"


@pytest.mark.parametrize(
    ("edges", "nodes", "options", "message"),
    [
        ("a,b\nb,c\n", "", "--graph --eps 1", "--no-header"),
        ("u,v\na,b\n", "", "--graph --eps 1 -c u", "two columns"),
        ("u,v\na,b\n", "", "--method scan", "Add --graph"),
        ("u,v\na,b\n", "", "--graph --similarity 0.5", "use --method scan"),
        ("u,v\na,b\n", "", "--graph --eps 1 --clean", "no --as, --clean"),
        ("u,v,w\na,b,1\n", "", "--graph --eps 1 --weight w", "use --length"),
        ("u,v,w\na,b,1\n", "", "--graph --method scan --length w", "takes no --length"),
        ("u,v,w\na,b,1\n", "", "--graph --eps 1 --length km", "No column 'km'"),
        ("u,v,weight,length\na,b,1,2\n", "", "--graph --eps 1", "Name one with --length"),
        (
            "u,v,weight\na,b,1\nb,c,-2\n",
            "",
            "--graph --eps 1",
            "row 3 of the column 'weight' is -2",
        ),
        ("u,v,weight\na,b,\n", "", "--graph --eps 1", "row 2 of the column 'weight' is empty"),
        ("u,v\na,b\n", "id\na\n", "--graph --eps 1", "Row 2 of the edges names 'b'"),
        ("u,v\na,b\n", "id\na\nb\na\n", "--graph --eps 1", "Rows 2 and 4 of the nodes"),
        ("u,v\na,b\n", "who\na\nb\n", "--graph --eps 1", "--node-column"),
        (
            "u,v\na,b\n",
            "id,w\na,1\nb,\n",
            "--graph --eps 1 --weight w",
            "Row 3 of the nodes has no",
        ),
        ("u,v\na,b\n", "id\na\nb\n", "--graph --eps 1 -o nodes.csv", "The output is the input"),
    ],
)
def test_bad_input(run, edges, nodes, options, message):
    Path("nodes.csv").write_text(nodes)
    assert message in run.error(edges, options + " --nodes nodes.csv" * bool(nodes))


@pytest.mark.parametrize("name", ["edge_length", "len"])
def test_a_name_that_contains_a_word_for_length_holds_the_lengths(run, name):
    assert run.labels(f"u,v,{name}\na,b,1\nb,c,9\n", "--graph --eps 1") == [0, 0, -1]


def test_a_cost_may_or_may_not_be_the_length(run):
    edges = "u,v,cost\na,b,1\nb,c,9\n"
    counting = "--metric 'shortest_path(weight=None)'"
    message = run.error(edges, "--graph --eps 1")
    assert "--length" in message and counting in message
    assert run.labels(edges, "--graph --eps 1 --length cost") == [0, 0, -1]
    assert run.labels(edges, f"--graph --eps 1 {counting}") == [0, 0, 0]
    assert run.labels("u,v,time\na,b,2024-01-31\nb,c,2024-02-01\n", "--graph --eps 1") == [0, 0, 0]


@pytest.mark.parametrize("name", [int, "n{}".format], ids=["integers", "text"])
def test_ties_of_scan_go_by_the_nodes_names_and_not_by_the_order_of_rows(run, name):
    graph = nx.relabel_nodes(nx.circulant_graph(40, [1, 2]), name)  # All nodes are alike.
    labels = gd.scan(graph, "auto", 2).to_dict()
    assert len(set(labels.values())) > 1
    lines = [f"{u},{v}\n" for u, v in graph.edges]
    random.Random(0).shuffle(lines)
    rows = run.rows("u,v\n" + "".join(lines), "--graph --method scan --similarity auto")
    found = {row["node"]: row["cluster"] for row in rows}
    matched = {(label, found[str(node)]) for node, label in labels.items()}
    assert len(matched) == len(set(labels.values())) == len(set(found.values()))
