"""Seconds for each feature through the function, the estimator and the command, on fresh inputs.

Give parts of features' names to run only those. All calls run warm in one process, so the command's
time includes reading and writing a Parquet file, but not starting Python. The labels of the
interfaces are compared. A feature that needs a plugin is skipped without it.
"""

import importlib.util
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import dirty
import fresh
import made_records
import numpy as np
import polars as pl
from harness import seconds, verdict
from scipy import sparse

import gdbscan as gd
from gdbscan.cli import main
from gdbscan.sklearn import DBSCAN, GDBSCAN, HDBSCAN

SMALL = 300
SEED = 20270105
XY = ["x", "y"]


class Feature(NamedTuple):
    make: Callable[[np.random.Generator, int], pl.DataFrame]
    large: int
    function: Callable[[pl.DataFrame], Any]
    estimator: Callable[[pl.DataFrame], Any] | None
    """It fits an estimator, where the feature has one."""
    command: str
    plugin: str = "gdbscan"


# Inputs.


def events(rng, n):
    x, y = fresh.points(rng, n, 2).T
    return pl.DataFrame(
        {
            "x": x,
            "y": y,
            "day": rng.integers(365, size=n),
            "user": rng.integers(50, size=n),
            "reach": rng.uniform(0.2, 0.8, n),
        }
    )


def names(rng, n):
    addresses = dirty.made(dirty.addresses, n, 0.3, 3, seed=SEED)[0]
    return pl.DataFrame(
        {"name": [text.strip() for text in addresses]}
    )  # As the command reads them.


def people(rng, n):
    columns = ["given", "family", "street", "town", "phone"]
    frame, _ = made_records.corrupted(made_records.households, columns, n, seed=SEED)
    return pl.DataFrame(frame)


def umis(rng, n):
    reads = [read[:12] for read in fresh.reads(rng, n)]
    return pl.DataFrame({"umi": reads}).group_by("umi").len("reads").sort("umi")


def receptors(rng, n):
    letters = rng.integers(20, size=(n, 8))[fresh.families(rng, n)]
    letters = np.where(rng.random(letters.shape) < 0.1, (letters + 1) % 20, letters)
    middles = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)[letters].view("S8").ravel()
    return pl.DataFrame({"cdr3": [f"CASS{middle.decode()}QYF" for middle in middles]})


def edges(rng, n):
    upper = sparse.triu(fresh.network(rng, n))
    return pl.DataFrame({"source": upper.row, "target": upper.col})


def embeddings(rng, n):
    return pl.DataFrame({"vector": fresh.embeddings(rng, n)})


# The features.


def reverse_nearest():
    near = gd.Nearest(10)
    return near, gd.MinPoints(11).over(near.reversed())


def directional(frame):
    import gdbscan_bio

    return gdbscan_bio.directional(frame["umi"], weights=frame["reads"])


FEATURES = {
    "dedupe of names": Feature(names, 50_000, gd.dedupe, None, "dedupe"),
    "dedupe of records": Feature(people, 50_000, gd.dedupe, None, "dedupe"),
    "TF-IDF": Feature(
        names,
        50_000,
        lambda f: gd.dbscan(f["name"], 0.2, 2, metric="tfidf"),
        lambda f: DBSCAN(0.2, min_samples=2, metric="tfidf", n_jobs=-1).fit(f["name"]),
        "cluster -c name --metric tfidf --eps 0.2 --min-samples 2",
    ),
    'eps="auto"': Feature(
        events,
        200_000,
        lambda f: gd.dbscan(f[XY], "auto"),
        lambda f: DBSCAN("auto", n_jobs=-1).fit(f[XY]),
        "cluster -c x,y --eps auto",
    ),
    "RNN-DBSCAN": Feature(
        events,
        200_000,
        lambda f: gd.cluster(f[XY], *reverse_nearest(), directed=True),
        lambda f: GDBSCAN(*reverse_nearest(), directed=True, n_jobs=-1).fit(f[XY]),
        "cluster -c x,y --directed --neighborhood nearest(10)"
        " --core min_points(11).over(nearest(10).reversed())",
    ),
    "A radius for each row": Feature(
        events,
        200_000,
        lambda f: gd.cluster(f[XY], gd.Ball(f["reach"]).symmetrized("both"), gd.MinPoints(5)),
        lambda f: GDBSCAN(gd.Ball(f["reach"]).symmetrized("both"), n_jobs=-1).fit(f[XY]),
        "cluster -c x,y --neighborhood ball(reach).symmetrized(both)",
    ),
    "MinDistinct": Feature(
        events,
        200_000,
        lambda f: gd.cluster(f, gd.Ball(0.5, key=XY), gd.MinDistinct(3, "user")),
        lambda f: GDBSCAN(gd.Ball(0.5, key=XY), gd.MinDistinct(3, "user"), n_jobs=-1).fit(f),
        "cluster -c x,y --eps 0.5 --core min_distinct(3,user)",
    ),
    "MinDensity": Feature(
        events,
        200_000,
        lambda f: gd.cluster(f[XY], gd.Ball(0.5), gd.MinDensity(4, 0.3)),
        lambda f: GDBSCAN(gd.Ball(0.5), gd.MinDensity(4, 0.3), n_jobs=-1).fit(f[XY]),
        "cluster -c x,y --eps 0.5 --core min_density(4,0.3)",
    ),
    "filled": Feature(
        events,
        200_000,
        lambda f: gd.dbscan(f[XY], 0.5).filled(),
        None,
        "cluster -c x,y --eps 0.5 --fill",
    ),
    "split": Feature(
        names,
        50_000,
        lambda f: gd.dbscan(f["name"], 2, 2).split(),
        None,
        "cluster -c name --eps 2 --min-samples 2 --split-chains",
    ),
    "HDBSCAN with where": Feature(
        events,
        50_000,
        lambda f: gd.hdbscan(f, 10, key=XY, where=gd.Ball(30, key="day")),
        None,
        "cluster -c x,y --method hdbscan --min-cluster-size 10 --where ball(30,key=day)",
    ),
    "HDBSCAN with max_cluster_size": Feature(
        events,
        200_000,
        lambda f: gd.hdbscan(f[XY], 10, max_cluster_size=100),
        lambda f: HDBSCAN(10, max_cluster_size=100, n_jobs=-1).fit(f[XY]),
        "cluster -c x,y --method hdbscan --min-cluster-size 10 --max-cluster-size 100",
    ),
    'SCAN "auto"': Feature(
        edges,
        100_000,
        lambda f: gd.scan(f, "auto"),
        None,
        "cluster --graph --method scan --similarity auto",
    ),
    "Directional UMIs": Feature(
        umis,
        500_000,
        directional,
        None,
        "cluster -c umi --weight reads --method directional",
        "gdbscan_bio",
    ),
    "TCRdist": Feature(
        receptors,
        50_000,
        lambda f: gd.dbscan(f["cdr3"], 12, 3, metric="tcrdist"),
        lambda f: DBSCAN(12, min_samples=3, metric="tcrdist", n_jobs=-1).fit(f["cdr3"]),
        "cluster -c cdr3 --metric tcrdist --eps 12 --min-samples 3",
        "gdbscan_bio",
    ),
    "HDBSCAN by hnsw": Feature(
        embeddings,
        50_000,
        lambda f: gd.hdbscan(f["vector"].to_numpy(), 10, metric="cosine", index="hnsw"),
        lambda f: HDBSCAN(10, metric="cosine", algorithm="hnsw", n_jobs=-1).fit(
            f["vector"].to_numpy()
        ),
        "cluster -c vector --method hdbscan --min-cluster-size 10 --metric cosine --index hnsw",
        "gdbscan_faiss",
    ),
}


def command_labels(line, source, output):
    verb, *options = line.split()
    if main([verb, str(source), *options, "--quiet", "--output", str(output)]):
        raise RuntimeError(f"The command failed: {line}")
    return pl.read_parquet(output, columns=["cluster"])["cluster"].to_numpy()


def measure(feature, n):
    """The cells of one row: the seconds of each interface, and whether their labels agree."""
    frame = feature.make(np.random.default_rng(SEED), n)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        frame.write_parquet(source)
        calls = [
            lambda: feature.function(frame).labels,
            feature.estimator and (lambda: feature.estimator(frame).labels_),
            lambda: command_labels(feature.command, source, output),
        ]
        labels = [call() for call in calls if call]  # This also warms them up.
        times = [f"{min(seconds(call), seconds(call)):.2g}" if call else "" for call in calls]
    return [*times, verdict(all(np.array_equal(labels[0], other) for other in labels[1:]))]


if __name__ == "__main__":
    print("| Feature | Rows | Function | Estimator | Command | Labels agree |")
    print("|---" * 6 + "|")
    for name, feature in FEATURES.items():
        is_wanted = any(part in name for part in sys.argv[1:] or [""])
        if is_wanted and importlib.util.find_spec(feature.plugin):
            for n in SMALL, feature.large:
                print(f"| {name} | {n:,} |", " | ".join(measure(feature, n)), "|", flush=True)
