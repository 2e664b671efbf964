"""The DBSCAN family: against the time that ELKI 0.7.1 and R's dbscan report for themselves.

Neither time includes starting the program or reading the file, and ELKI's leaves out building its
index. A peer that takes over a few seconds runs once.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROUNDS, peak_megabytes, seconds, verdict

import gdbscan as gd

JARS = [Path("/usr/share/java/elki.jar"), Path("/usr/share/java/trove-3.jar")]
KD_TREE = "-db.index tree.spatial.kd.SmallMemoryKDTree"
R_STAR_TREE = (
    "-db.index tree.spatial.rstarvariants.rstar.RStarTreeFactory -pagefile.pagesize 1024 "
    "-spatial.bulkstrategy SortTileRecursiveBulkSplit"
)
R_SCRIPT = """
x <- as.matrix(read.table("points.txt")); library(dbscan)
cat(system.time(found <- sNNclust(x, k = 20, eps = 10, minPts = 12))[["elapsed"]])
write(found$cluster - 1, "labels.txt")
"""


@dataclass(frozen=True)
class Reported:
    """A race against a peer that returns its own seconds, and its result."""

    ours: Callable
    peer: Callable
    agree: Callable
    target: float

    def measure(self):
        ours, memory = self.ours(), peak_megabytes()
        theirs, result = self.peer()
        if theirs < 2:
            theirs = min(theirs, self.peer()[0])
        mine = min(seconds(self.ours) for _ in range(ROUNDS))
        cells = f"{mine:.3f} s", f"{theirs:.3f} s", f"{theirs / mine:.1f}x", f"{self.target:g}x"
        met, right = theirs / mine >= self.target, self.agree(ours, result)
        return [*cells, verdict(met), memory, verdict(right)]


def flats(n, d, rotated=True):
    """Three lines, three planes and a tenth of noise. ELKI's parser takes few digits."""
    rng, parts = np.random.default_rng(0), []
    for dim in (1, 1, 1, 2, 2, 2):
        axes = np.linalg.qr(rng.normal(size=(d, d)))[0] if rotated else rng.permutation(np.eye(d))
        along = rng.uniform(-0.5, 0.5, (n * 3 // 20, dim))
        parts.append(
            rng.uniform(0.2, 0.8, d) + along @ axes[:dim] + rng.normal(0, 5e-4, (len(along), d))
        )
    parts.append(rng.random((n - sum(map(len, parts)), d)))
    return rng.permutation(np.vstack(parts)).round(9)


def run(command, points, folder):
    np.savetxt(Path(folder, "points.txt"), points, "%.9f")
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def elki(points, algorithm, options):
    """Its seconds, and for each cluster its name and rows."""
    if not all(jar.exists() for jar in JARS):
        raise FileNotFoundError("install Debian's elki")
    # The k-d tree is ELKI's quickest index here, but it loses neighbours under PreDeCon.
    index = R_STAR_TREE if "PreDeCon" in algorithm else KD_TREE
    line = (
        f"java -Xmx2g -cp {':'.join(map(str, JARS))} "
        "de.lmu.ifi.dbs.elki.application.KDDCLIApplication -dbc.in points.txt -time "
        f"-dbc.filter FixedDBIDsFilter -dbc.startid 0 {index} -evaluator NoAutomaticEvaluation "
        f"-resulthandler ResultWriter -out out -algorithm clustering.{algorithm} {options}"
    )
    with tempfile.TemporaryDirectory() as folder:
        log = run(line.split(), points, folder)
        texts = {path.stem: path.read_text() for path in Path(folder, "out").iterdir()}
    clusters = {
        name: list(map(int, re.findall(r"(?m)^ID=(\d+)", text))) for name, text in texts.items()
    }
    milliseconds = re.findall(r"\.runtime: (\d+) ms", log)[-1]
    return int(milliseconds) / 1000, [rows for rows in clusters.values() if rows]


def r_snn(points):
    if not shutil.which("Rscript"):
        raise FileNotFoundError("put Rscript, with the package dbscan, on the path")
    with tempfile.TemporaryDirectory() as folder:
        log = run(["Rscript", "-e", R_SCRIPT], points, folder)
        labels = np.array(Path(folder, "labels.txt").read_text().split(), int)
    return float(log), [np.flatnonzero(labels == label) for label in np.unique(labels)]


def same_partition(ours, clusters, least=0):
    """Each of their groups holds the cores of just one cluster, or only noise.

    ELKI's SNN drops a cluster of fewer than `least` rows, so those are not compared.
    """
    seen = np.flatnonzero(ours.sizes < least).tolist()
    dropped = np.isin(ours.labels, seen)
    for rows in clusters:
        rows = np.asarray(rows)[~dropped[rows]]
        labels, is_core = ours.labels[rows], ours.is_core[rows]
        seen += set(labels[is_core].tolist())
        if len(set(labels[is_core])) > 1 or (labels == -1).any() == is_core.any():
            return False
    return sorted(seen) == list(range(ours.n_clusters))


def same_subspace_clusters(ours, clusters):
    def cores(result, rows):
        return frozenset(np.asarray(rows)[result.is_core[rows]].tolist())

    return sum(result.n_clusters for result in ours.values()) == len(clusters) and all(
        {
            cores(result, np.flatnonzero(result.labels == label))
            for label in range(result.n_clusters)
        }
        <= {cores(result, rows) for rows in clusters}
        for result in ours.values()
    )


def against_elki(call, shape, algorithm, options, agree=same_partition):
    points = flats(*shape)
    return Reported(partial(call, points), partial(elki, points, algorithm, options), agree, 5)


def against_r():
    points = flats(100_000, 2)
    return Reported(lambda: gd.snn(points, 20, 10, 12), partial(r_snn, points), same_partition, 10)


def ball_rows(n, d, eps):
    ball, size = f"-dbscan.epsilon {eps} -dbscan.minpts 10", f"{n // 1000}k x {d}"
    return {
        f"PreDeCon, {size}, ELKI": partial(
            against_elki,
            partial(gd.predecon, eps=eps, min_samples=10, delta=1e-5, max_dim=d - 1),
            (n, d, False),
            "subspace.PreDeCon",
            f"{ball} -predecon.delta 1e-5 -predecon.lambda {d - 1}",
        ),
        f"4C, {size}, ELKI": partial(
            against_elki,
            partial(gd.four_c, eps=eps, min_samples=10, max_dim=2),
            (n, d),
            "correlation.FourC",
            f"{ball} -pca.filter.delta 0.1 -predecon.lambda 2",
        ),
        f"LSDBC, {size}, ELKI": partial(
            against_elki,
            partial(gd.lsdbc, k=20, alpha=2),
            (n, d),
            "gdbscan.LSDBC",
            "-lsdbc.k 20 -lsdbc.alpha 2",
        ),
    }


ROWS = {
    "SNN, 100k x 2, R sNNclust": against_r,
    "SNN, 20k x 5, ELKI": partial(
        against_elki,
        partial(gd.snn, k=20, shared=10, min_samples=10, mutual=False, border="first"),
        (20_000, 5),
        "SNNClustering",
        "-sharedNearestNeighbors 20 -snn.epsilon 10 -snn.minpts 10",
        partial(same_partition, least=10),
    ),
    **ball_rows(20_000, 5, 0.04),
    **ball_rows(100_000, 3, 0.015),
    "COPAC, 20k x 5, ELKI": partial(
        against_elki,
        partial(gd.copac, k=30, eps=0.003, min_samples=20),
        (20_000, 5),
        "correlation.COPAC",
        "-copac.knn 30 -dbscan.epsilon 0.003 -dbscan.minpts 20",
    ),
    "ERiC, 20k x 5, ELKI": partial(
        against_elki,
        partial(gd.eric, k=30, min_samples=20, tau=0.003),
        (20_000, 5),
        "correlation.ERiC",
        "-eric.k 30 -ericdf.delta 0.1 -ericdf.tau 0.003 -dbscan.minpts 20",
    ),
    "SUBCLU, 20k x 4, ELKI": partial(
        against_elki,
        partial(gd.subclu, eps=0.002, min_samples=300),
        (20_000, 4, False),
        "subspace.SUBCLU",
        "-subclu.epsilon 0.002 -subclu.minpts 300",
        same_subspace_clusters,
    ),
}
