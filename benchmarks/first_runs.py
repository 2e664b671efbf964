"""Whole processes, from the interpreter's start to labels, with the compile cache empty and full.

Give parts of rows' names to run only those. The labels of both sides are compared.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import seconds, verdict
from inputs import words
from rows_vectors import varied
from sklearn.metrics import adjusted_rand_score

ROUNDS = 3
AGREEMENT = 0.97  # Peers settle ties and border objects by the order of rows.


class Job(NamedTuple):
    make: partial
    ours: str
    peer: str
    """Each is a program that turns `X` into `labels`."""
    target: float
    """With an empty cache. With a full one it is 1."""


def ours(call):
    return f"import gdbscan as gd; labels = gd.{call}.labels"


def scikit_learn(estimator):
    return f"from sklearn.cluster import DBSCAN, HDBSCAN; labels = {estimator}.fit_predict(X)"


def dbscan_package(eps):
    return f"import dbscan; labels = dbscan.DBSCAN(X, {eps}, 10)[0]"


JARO_WINKLER = """
from rapidfuzz import distance, process
X = X.tolist()
X = process.cdist(X, X, scorer=distance.JaroWinkler.distance, score_cutoff=0.1001, workers=-1)
"""

JOBS = {
    "DBSCAN, 20k points; scikit-learn": Job(
        partial(varied, 20_000, 2),
        ours("dbscan(X, 0.3, 10)"),
        scikit_learn("DBSCAN(0.3, min_samples=10, n_jobs=-1)"),
        1,
    ),
    "Jaro-Winkler, 10k words; rapidfuzz and scikit-learn": Job(
        partial(words, 10_000),
        ours("dbscan(X.tolist(), 0.1001, 2, metric='jaro_winkler')"),
        JARO_WINKLER + scikit_learn("DBSCAN(0.1001, min_samples=2, metric='precomputed')"),
        1,
    ),
    "HDBSCAN, 20k points in 10-D; scikit-learn": Job(
        partial(varied, 20_000, 10),
        ours("hdbscan(X, 10)"),
        scikit_learn("HDBSCAN(10, n_jobs=-1, copy=False)"),
        1,
    ),
    **{
        f"DBSCAN, 1M {name} points; the dbscan package": Job(
            partial(varied, 1_000_000, 2), ours(f"dbscan(X, {eps}, 10)"), dbscan_package(eps), 0.6
        )
        for name, eps in [("sparse", 0.02), ("dense", 0.3)]
    },
}


def run(program, folder, name, cache=None, when="auto"):
    """Run a program in a new process. With no `cache`, it gets an empty one."""
    script = f"import numpy as np; X = np.load('X.npy')\n{program}\nnp.save({name!r}, labels)"
    cache = cache or tempfile.mkdtemp(dir=folder)
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "GDBSCAN_COMPILE": when}
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)


def measure(job, folder):
    np.save(folder / "X.npy", np.array(job.make()))
    run(job.ours, folder, "compiled", cache="full", when="always")
    sides = [
        partial(run, job.ours, folder, "empty"),
        partial(run, job.ours, folder, "full", cache="full"),
        partial(run, job.peer, folder, "peer"),
    ]
    empty, full, peer = np.min([list(map(seconds, sides)) for _ in range(ROUNDS)], axis=0)
    labels = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    agree = all(np.array_equal(labels[name], labels["compiled"]) for name in ("empty", "full"))
    agree &= adjusted_rand_score(labels["peer"], labels["compiled"]) >= AGREEMENT
    return [
        *(f"{time:.2f} s" for time in (empty, full, peer)),
        f"{peer / empty:.2f}x of {job.target:g}x",
        f"{peer / full:.2f}x of 1x",
        verdict(agree),
    ]


if __name__ == "__main__":
    print("| Work; peer | Empty cache | Full cache | Peer | Empty | Full | Results agree |")
    print("|---" * 7 + "|")
    for name, job in JOBS.items():
        if any(part in name for part in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as folder:
                print("|", " | ".join([name, *measure(job, Path(folder))]), "|", flush=True)
