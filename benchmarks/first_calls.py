"""The wait for the compiler: each fast path's first call, in a new process with an empty cache.

The process takes the compiler at once. `first_runs.py` times what a user waits for by default.

Give parts of paths' names to run only those.
"""

import os
import sys
import tempfile
from functools import partial

import numpy as np
from fresh import KINDS
from harness import in_new_process, seconds, verdict

import gdbscan as gd

LIMIT = 4
WORDS, READS = "German words", "DNA reads of 60 letters"
PLANE, SPACE, WIDE = "Points in 2-D", "Points in 12-D", "Embeddings in 128-D"

PATHS = {
    **{
        f"dbscan, {name}": (name, 50_000, partial(gd.dbscan, eps=kind.eps, metric=kind.metric))
        for name, kind in KINDS.items()
    },
    "dbscan, one edit": (WORDS, 200_000, partial(gd.dbscan, eps=1)),
    "dbscan, four edits": (WORDS, 20_000, partial(gd.dbscan, eps=4)),
    "dbscan, Jaro-Winkler": (WORDS, 20_000, partial(gd.dbscan, eps=0.1, metric="jaro_winkler")),
    "dbscan, Hamming": (READS, 50_000, partial(gd.dbscan, eps=3, metric="hamming")),
    "scan": ("Nodes", 50_000, gd.scan),
    **{f"hdbscan, {name}": (name, 10_000, gd.hdbscan) for name in (WORDS, "Baskets")},
    **{f"hdbscan, {name}": (name, 20_000, gd.hdbscan) for name in (PLANE, SPACE, WIDE)},
    "hdbscan, Nodes": ("Nodes", 20_000, partial(gd.hdbscan, metric="shortest_path")),
    "optics": (PLANE, 50_000, lambda data: gd.optics(data).xi()),
    "sweep": (PLANE, 50_000, partial(gd.sweep, radii=[0.1, 0.2, 0.5])),
    "snn": (PLANE, 50_000, partial(gd.snn, k=10, shared=4, min_samples=4)),
    "lsdbc": (PLANE, 50_000, partial(gd.lsdbc, k=10, alpha=2)),
    "predecon": (PLANE, 50_000, partial(gd.predecon, eps=0.5, min_samples=5, delta=0.01)),
    "four_c": (PLANE, 50_000, partial(gd.four_c, eps=0.5, min_samples=5)),
    "copac": (PLANE, 20_000, partial(gd.copac, k=10, eps=0.01, min_samples=5)),
    "eric": (PLANE, 20_000, partial(gd.eric, k=10, min_samples=5)),
}


def wait(name):
    kind, n, call = PATHS[name]
    data = KINDS[kind].make(np.random.default_rng(0), min(n, KINDS[kind].largest))
    return seconds(partial(call, data)) - seconds(partial(call, data))


if __name__ == "__main__":
    print(f"| Path | Wait | Within {LIMIT} s |\n|---|---|---|")
    for name in PATHS:
        if any(part in name for part in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as cache:
                os.environ["NUMBA_CACHE_DIR"] = cache
                waited = in_new_process(wait, name)
            print(f"| {name} | {waited:.1f} s | {verdict(waited <= LIMIT)} |", flush=True)
