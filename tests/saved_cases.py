"""The results that each folder of tests/saved holds as a release wrote them, with its answers.

For a new release or format, run this file with the name of a new folder.
A released folder never changes.
"""

import datetime
import json
import sys
import zoneinfo
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
from rapidfuzz.distance import Indel
from scipy import sparse

import gdbscan as gd
from gdbscan.cli import main

SAVED = Path(__file__).parent / "saved"
WORDS = ["cat", "Cot.", "cut", "zebra", "zebras", "moose 12", "moose 7", "quill"]
NEW_WORDS = ["cit", "Zebr", "moose 345", "xylophone"]
SETS = [{1, 2, 3}, {1, 2, 3, 4}, {"a", "b"}, {"a", "b", "c"}, {9}]
LINE = np.array([0, 0, 1, 10, 11, 13, 30])
GAPS = abs(LINE[:, None] - LINE).astype(float)
STEPS = np.arange(12)
# A slanted line, an upright one and two stray points.
POINTS = np.vstack(
    [
        np.c_[STEPS**1.1 / 4, STEPS**1.1 / 4 + STEPS % 3 / 97, STEPS % 2 / 89],
        np.c_[20 + STEPS % 3 / 83, STEPS**1.2 / 5, 7 + STEPS % 2 / 79],
        [[9, -9, 3], [-8, 40, 15]],
    ]
)
NEW_POINTS = np.array([[1, 1.01, 0], [20, 2, 7], [-50, 9, -90]])
PLACES = np.array([[48.1, 11.5], [48.1, 11.6], [52.5, 13.4], [52.52, 13.4], [0, 0]])
TOKENS = np.array([[10, 20, 30], [40, 50, 60], [1, 0, 3]])
COUNTS = [[2, 1, 0, 0], [0, 0, 1, 2], [3, 1, 0, 0]]
DAYS = [datetime.datetime(2020, 1, day) for day in (1, 2, 20, 21, 30)]
PEOPLE = {
    "name": ["Ann", "ann.", "Bob", "Bobo", "Cyrus"],
    "town": list("aabbb"),
    "age": [1, 2, 30, 31, 70],
    "size": [1.5, 1.6, 2.5, 2.25, 9.0],
}
NEW_PEOPLE = {"name": ["Anna", "Bo"], "town": ["a", "c"], "age": [2, 50], "size": [1.5, 5.0]}
TABLE = """name,x,y,code,tags,w
Acme 12 Ltd,0,0,007,a;b,1
ACME 345 ltd.,0,1,007,A;b,2
Acme 6 Ltd,1,1,7,a;b,1
Bolt Works,9,9,7,c;d,1
Bolt Work,9,10,7,c;d,3
Zyx,40,40,7,e,1
"""
NEW_TABLE = "name,x,y,code,tags,w\nacme 9 ltd,0,0.5,007,a;b,1\nQuay,70,70,8,z,1\n"
COMMANDS = {
    "command-text": "-c name --mask-numbers --clean --eps 1",
    "command-sets": "-c tags --split ; --eps 0.1",
    "command-vectors": "-c x,y --eps 2 --by code --weight w",
    "command-records": "-c x,code --metric gower --eps 0.1",
    "command-predicates": "--neighborhood ball(2,key=[x,y])&same(code)",
    "command-hdbscan": "-c x,y --method hdbscan --min-cluster-size 2",
}


class Case(NamedTuple):
    call: Any
    """Makes the result."""
    new: Any = None
    """Objects to predict."""
    by: Any = None
    """Their groups."""
    own: Any = None
    """What `load` asks for."""


def gap(a, b):
    return abs(a - b)


def cliques():
    graph = nx.relabel_nodes(nx.barbell_graph(4, 1), dict(enumerate("abcdefghi")))
    for place, (u, v) in enumerate(graph.edges):
        graph[u][v]["weight"] = 5 if "e" in (u, v) else 1 + place % 2
    nx.set_node_attributes(
        graph, {node: "early" if node < "c" else "late" for node in graph}, "era"
    )
    return graph


def pandas_frame():
    days = pd.to_datetime(DAYS)
    columns = PEOPLE | {
        "day": days,
        "zoned": days.tz_localize(zoneinfo.ZoneInfo("Asia/Tokyo")),
        "span": days - days[0],
        "kind": pd.Categorical(["b", None, "a", "a", "b"], ["b", "a"], True),
        "count": pd.array([1, None, 3, 4, 2**60 + 1], "Int64"),
        "list": [[1], [2, 3], [], [4], [5]],
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays([list("vwxyz"), range(5)]))


def polars_frame():
    return pl.DataFrame(PEOPLE | {"day": DAYS, "gap": [1, None, 3, 4, 5]}).with_columns(
        date=pl.col("day").dt.date(),
        zoned=pl.col("day").dt.replace_time_zone("Asia/Tokyo"),
        kind=pl.col("town").cast(pl.Categorical),
        level=pl.col("town").cast(pl.Enum(["b", "a"])),
        letters=pl.col("name").str.split(""),
        point=pl.Series(PLACES),
    )


def incremental():
    live = gd.Incremental(1, 2)
    live.remove(live.add(["cab", *WORDS])[:1])
    return live.result()


def strings(eps, **options):
    return Case(lambda: gd.dbscan(WORDS, eps, 2, **options), NEW_WORDS)


def points(eps, **options):
    return Case(lambda: gd.dbscan(POINTS, eps, 3, **options), NEW_POINTS)


def people(frame, eps, **options):
    return Case(lambda: gd.dbscan(frame(PEOPLE), eps, 2, **options), frame(NEW_PEOPLE))


def dicts(columns):
    return pl.DataFrame(columns).to_dicts()


COMBINED = (gd.Ball(2, key="name") & gd.Same("town")) | gd.Ball(1, key="age")
SHAPES = [nx.path_graph(3), nx.path_graph(3), nx.cycle_graph(4), nx.cycle_graph(4), cliques()]
CASES = {
    "empty": Case(lambda: gd.dbscan([], 1)),
    "strings": strings(1, key=gd.text.clean, weights=[1, 2**70, 1, 1, 3, 1, 1, 1]),
    "masked": strings(0, key=gd.text.mask_numbers),
    "words": strings(0.7, key=gd.text.words),
    "qgrams": strings(0.6, key=gd.text.qgrams(2), border="first"),
    "rapidfuzz": strings(0.4, metric=Indel.normalized_distance, key=str.upper),
    "string-array": Case(lambda: gd.dbscan(np.array(WORDS), 1, 2), NEW_WORDS),
    "sets": Case(lambda: gd.dbscan(SETS, 0.4, 2), [{1, 2, 4, 3}, {0}]),
    "multisets": Case(
        lambda: gd.dbscan(
            list(map(Counter, WORDS)), 0.51, 2, metric=gd.metric("jaccard", multiset=True)
        ),
        list(map(Counter, NEW_WORDS)),
    ),
    "numbers": Case(lambda: gd.dbscan(LINE.tolist(), 1, 2, duplicates="once"), [2, 12, 99]),
    "own-metric": Case(lambda: gd.dbscan(LINE, 1, 2, metric=gap), [2, 99], own={"metric": gap}),
    "days": Case(lambda: gd.dbscan(DAYS, 1, 2), [datetime.datetime(2020, 1, 22)]),
    "points": points(1, weights=np.arange(26) % 3 / 2),
    "minkowski": points(1, metric=gd.metric("minkowski", p=3)),
    "seuclidean": points(0.8, metric=gd.metric("seuclidean", V=[1, 2, 3])),
    "mahalanobis": points(0.3, metric="mahalanobis", border="noise"),
    "haversine": Case(lambda: gd.dbscan(PLACES, 10, 2, metric="haversine"), PLACES + 0.01),
    "groups": points(2, by=np.arange(26) % 2)._replace(by=[1, 0, 0]),
    "sparse": Case(
        lambda: gd.dbscan(sparse.csr_matrix(POINTS), 0.01, 3, metric="cosine"),
        sparse.csr_matrix(NEW_POINTS),
    ),
    "matrix": Case(lambda: gd.dbscan(GAPS, 1, 2, metric="precomputed"), GAPS[2:]),
    "sparse-matrix": Case(
        lambda: gd.dbscan(sparse.coo_array(GAPS * (GAPS < 3)), 1, 2, metric="precomputed")
    ),
    "dicts": people(dicts, 1, key="age", by="town"),
    "pandas": Case(
        lambda: gd.dbscan(pandas_frame(), 2, 2, key=["age", "size"], by="town", weights="age"),
        pd.DataFrame(NEW_PEOPLE),
    ),
    "pandas-gower": people(
        pd.DataFrame, 0.3, metric=gd.metric("gower", categorical=["town"], weights={"age": 2})
    ),
    "pandas-series": Case(lambda: gd.dbscan(pd.Series(WORDS, list("stuvwxyz")), 1, 2), NEW_WORDS),
    "polars": Case(
        lambda: gd.cluster(polars_frame(), COMBINED, gd.MinWeight(3, "age")),
        pl.DataFrame(NEW_PEOPLE),
    ),
    "polars-gower": people(pl.DataFrame, 0.3, metric="gower"),
    "polars-series": Case(lambda: gd.dbscan(pl.Series("word", WORDS), 1, 2), NEW_WORDS),
    "paths": Case(lambda: gd.dbscan(cliques(), 2, 2, by="era")),
    "adjacent": Case(
        lambda: gd.cluster(nx.adjacency_matrix(cliques()), gd.Adjacent(), gd.MinPoints(4))
    ),
    "mutual": Case(lambda: gd.cluster(POINTS, gd.MutualNearest(3), gd.MinPoints(3))),
    "scan": Case(lambda: gd.scan(cliques(), 0.75, 3)),
    "weisfeiler-lehman": Case(lambda: gd.dbscan(SHAPES, 0.1, 2), [nx.cycle_graph(4)]),
    "graph-edit": Case(
        lambda: gd.dbscan(SHAPES[:4], 1, 2, metric=gd.metric("graph_edit", cap=3)),
        [nx.path_graph(4)],
    ),
    "hdbscan": Case(lambda: gd.hdbscan(POINTS, 4, weights=1 + np.arange(26) % 2), NEW_POINTS),
    "hdbscan-strings": Case(lambda: gd.hdbscan(WORDS, 2, duplicates="once"), NEW_WORDS),
    "hierarchy": Case(lambda: gd.hdbscan(POINTS, 4).hierarchy),
    "cut": Case(lambda: gd.hdbscan(POINTS, 4).hierarchy.cut(1), NEW_POINTS),
    "ordering": Case(lambda: gd.optics(POINTS, 3, max_eps=30)),
    "xi": Case(lambda: gd.optics(POINTS, 3).xi(0.3), NEW_POINTS),
    "incremental": Case(incremental, NEW_WORDS),
    "snn": Case(lambda: gd.snn(POINTS, 6, 3, 3)),
    "lsdbc": Case(lambda: gd.lsdbc(POINTS, 4, 1)),
    "predecon": Case(lambda: gd.predecon(POINTS, 1, 3, delta=0.01)),
    "four-c": Case(lambda: gd.four_c(POINTS, 1.5, 3)),
    "copac": Case(lambda: gd.copac(POINTS, 9, 0.5, 3)),
    "eric": Case(lambda: gd.eric(POINTS, 9, 3)),
    # Later releases refuse these as ambiguous.
    "jaccard-array": Case(
        lambda: gd.dbscan(TOKENS, 0.1, 2, metric="jaccard"), np.array([[7, 8, 9], [0, 0, 1]])
    ),
    "jaccard-lists": Case(
        lambda: gd.dbscan(COUNTS, 0.3, 2, metric="jaccard"), [[0, 1, 2, 2], [9, 8, 7, 6]]
    ),
    "repeated-entries": Case(
        lambda: gd.dbscan(
            sparse.coo_array(([0.3, 0.3], ([0, 0], [1, 1])), (3, 3)), 0.5, 2, metric="precomputed"
        )
    ),
    "categories": Case(
        lambda: gd.dbscan(pd.DataFrame({"a": pd.Categorical([1, 2, 9]), "b": 0}), 1, 2),
        np.array([[3, 0], [5, 0]]),
    ),
    "haversine-x-y": Case(
        lambda: gd.dbscan(pd.DataFrame(PLACES, columns=["x", "y"]), 10, 2, metric="haversine"),
        PLACES + 0.01,
    ),
    "subclu": Case(lambda: gd.subclu(POINTS, 1, 3)[0, 1]),
    "directed": Case(
        lambda: gd.cluster(
            LINE, gd.Nearest(2), gd.MinPoints(3).over(gd.Nearest(2).reversed()), directed=True
        ),
        [2, 12],
    ),
    "priority": Case(
        lambda: gd.cluster(LINE, gd.Ball(LINE / 5 + 1), gd.MinPoints(1), priority=LINE)
    ),
    "constraints": Case(
        lambda: gd.dbscan(LINE, 2, 2, must_link=[(0, 3)], cannot_link=[(3, 5)]), [1, 13]
    ),
    "where": Case(
        lambda: gd.hdbscan(LINE, 2, where=gd.Different(LINE % 2), core=gd.MinDensity(1.1, 5))
    ),
    "auto": Case(lambda: gd.scan(cliques(), "auto", weight="weight")),
}
FIELDS = [
    *("labels", "is_core", "n_clusters", "roles", "probabilities", "outlier_scores", "selected"),
    *("ranges", "ids", "cluster_ids", "preferred", "dimensionality", "centers", "directions"),
    *("parents", "core_distances", "order", "reachability", "predecessor", "options"),
]


def plain(value):
    """As JSON that does not depend on the versions of libraries."""
    if isinstance(value, nx.Graph):
        return plain([list(value.nodes(data=True)), list(value.edges(data=True))])
    if sparse.issparse(value):
        return plain(value.toarray())
    if isinstance(value, pd.DataFrame):
        return plain([list(value.index), value.to_dict("list")])
    if isinstance(value, pl.DataFrame):
        return plain([list(map(str, value.dtypes)), value.to_dict(as_series=False)])
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if pd.isna(value):
        return None
    if isinstance(value, float):
        return float(f"{value:.12g}")
    return value if isinstance(value, int) else str(value)


def answers(result, new=None, by=None):
    found = {name: getattr(result, name) for name in FIELDS if hasattr(result, name)}
    found["kind"] = type(result).__name__
    if isinstance(result, gd.Clustering):
        found["clusters"] = result.clusters(singletons=True)
        found["frame"] = result.to_frame()
        found["representatives"] = result.representatives()
        if result._recipe is not None:
            found["memberships"] = list(map(result.memberships, range(len(result.labels))))
    else:
        found["cut"] = result.cut(1).labels
        found["predict"] = result.cut(1).predict(NEW_POINTS)
        again = result.select(3) if isinstance(result, gd.Hierarchy) else result.xi(0.1)
        found["again"] = again.labels
    if found["kind"] in ("Selection", "Valleys"):
        density = result.hierarchy if found["kind"] == "Selection" else result.ordering
        found["cut"] = density.cut(1).labels
    if new is not None:
        found["predict"] = result.predict(new, by=by)
    return plain(found)


def predicted(model, folder):
    """The labels that the command gives the old rows, and then the new ones."""
    labels = []
    for table in TABLE, NEW_TABLE:
        (folder / "new.csv").write_text(table)
        assert not main(["predict", str(model), f"{folder}/new.csv", "-o", f"{folder}/out.csv"])
        labels += pl.read_csv(folder / "out.csv")["cluster"].to_list()
        (folder / "out.csv").unlink()
    return labels


def write(folder, scratch):
    folder.mkdir()
    given = {}
    for name, case in CASES.items():
        try:
            result = case.call()
        except (TypeError, ValueError) as error:  # Only an earlier release took this input.
            print(f"Left out {name}: {error}")
            continue
        result.save(folder / f"{name}.gdbscan")
        given[name] = answers(result, case.new, case.by)
    (scratch / "in.csv").write_text(TABLE)
    for name, options in COMMANDS.items():
        model = folder / f"{name}.gdbscan"
        files = [f"{scratch}/in.csv", "-o", f"{scratch}/{name}.csv", "--save", str(model)]
        assert not main(["cluster", *files, "--min-samples", "2", *options.split()])
        given[name] = {"command": predicted(model, scratch)}
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in given.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        write(SAVED / sys.argv[1], Path(scratch))
