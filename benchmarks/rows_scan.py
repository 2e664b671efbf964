"""SCAN against release 0.2.0, which stands in for ppSCAN: that is in no registry.

The release takes no arrays of edges, so its time for those includes SciPy's to make a matrix of
them. Run as a script, this file is the process in which the release works.
"""

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
from harness import peak_megabytes, seconds, verdict
from inputs import earlier_release
from rows_graphs import adjacency, ends, nearest_towns

import gdbscan as gd

SIMILARITIES = 0.2, 0.4, 0.6
MIN_SAMPLES = 5
TARGET = 3


def timed(graph, convert):
    """The least seconds and the labels at each similarity."""

    def scan(similarity):
        return gd.scan(convert(graph), similarity, MIN_SAMPLES).labels

    results = []
    for similarity in SIMILARITIES:
        labels = scan(similarity)
        rounds = 3 if len(labels) > 100_000 else 15
        results.append((min(seconds(partial(scan, similarity)) for _ in range(rounds)), labels))
    return results


def as_matrix(graph):
    return adjacency(*graph.T) if isinstance(graph, np.ndarray) else graph


def in_release(graph):
    done = subprocess.run(
        [sys.executable, __file__],
        input=pickle.dumps(graph),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": earlier_release()},
        check=True,
    )
    return pickle.loads(done.stdout)


@dataclass(frozen=True)
class AgainstRelease:
    edges: np.ndarray

    def measure(self):
        import pandas as pd

        # With nodes numbered by their first mention, both forms have the same rows.
        edges = pd.factorize(self.edges.ravel())[0].reshape(-1, 2)
        cases = {}
        for form, graph in {"matrix": as_matrix(edges), "edge array": edges}.items():
            both = zip(SIMILARITIES, in_release(graph), timed(graph, lambda g: g), strict=True)
            for similarity, (theirs, their_labels), (ours, labels) in both:
                cases[f"{similarity}, {form}"] = [
                    f"{ours:.4f} s",
                    f"{theirs:.4f} s",
                    f"{theirs / ours:.1f}x",
                    f"{TARGET}x",
                    verdict(theirs / ours >= TARGET),
                    peak_megabytes(),
                    verdict(np.array_equal(labels, their_labels)),
                ]
        return cases


def network(name):
    return AgainstRelease(np.transpose(list(ends(f"graph_{name}"))))


def towns():
    from scipy import sparse

    return AgainstRelease(np.transpose(sparse.triu(nearest_towns()).coords))


ROWS = {
    "SCAN, Facebook pages, 171k edges; 0.2.0": partial(network, "facebook_pages"),
    "SCAN, GitHub, 289k edges; 0.2.0": partial(network, "github"),
    "SCAN, HEP-PH, 118k edges; 0.2.0": partial(network, "ca_hepph"),
    "SCAN, each town's 36 nearest, 5M edges; 0.2.0": towns,
}

if __name__ == "__main__":
    pickle.dump(timed(pickle.load(sys.stdin.buffer), as_matrix), sys.stdout.buffer)
