"""Inputs of any size that no index was tuned on. One radius suits each at every size.

Objects come in families of skewed sizes, with duplicates, and a fifth of them stand alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from inputs import existing
from rapidfuzz.distance import Levenshtein
from scipy import sparse

import gdbscan as gd

GERMAN = Path("/usr/share/dict/ngerman")


class Kind(NamedTuple):
    make: Callable[[np.random.Generator, int], Any]
    eps: float
    metric: Any = None
    flags: str | None = ""
    """What the command needs to read it, or None if it cannot."""
    largest: int = 1_000_000


def families(rng, n):
    """The family of each object, below n."""
    members = (n // 40 + 1) * rng.random(n) ** 2
    return np.where(rng.random(n) < 0.2, np.arange(n), members.astype(int))


def german(rng, n):
    """Neighbouring entries of the dictionary, shuffled. Past its end they get a number."""
    words = existing(GERMAN, "install Debian's wngerman").read_text(encoding="utf-8").split()
    rows, start = rng.permutation(n).tolist(), int(rng.integers(len(words)))
    return [words[(start + i) % len(words)] + "123"[: i // len(words)] for i in rows]


def reads(rng, n):
    letters = rng.integers(4, size=(n, 60), dtype=np.uint8)[families(rng, n)]
    letters = np.where(rng.random((n, 60), np.float32) < 0.02, (letters + 1) % 4, letters)
    return np.frombuffer(b"ACGT", np.uint8)[letters].view("S60").ravel().astype(str).tolist()


def points(rng, n, d):
    centres = rng.standard_t(3, (n, d)) * 3 * n ** (1 / d)
    spread = rng.lognormal(-1, 0.5, (n, 1)) / d**0.5
    return (centres[families(rng, n)] + spread * rng.normal(size=(n, d))).round(2)


def embeddings(rng, n):
    values = rng.normal(size=(n, 16))[families(rng, n)] @ rng.normal(size=(16, 128))
    return (values + rng.normal(size=values.shape)).astype(np.float32)


def places(rng, n):
    centres = rng.normal([35, 10], [15, 50], (n, 2)).clip([-80, -170], [80, 170])
    return centres[families(rng, n)] + rng.normal(0, 0.02, (n, 2))


def baskets(rng, n):
    items = (50_000 * rng.random((n, 12)) ** 3).astype(int)[families(rng, n)]
    items = np.where(rng.random(items.shape) < 0.1, rng.integers(50_000, size=items.shape), items)
    return list(map(set, items.tolist()))


def network(rng, n):
    """Families are linked within, and a few hubs link them all."""
    order = np.argsort(families(rng, n))
    p = rng.integers(n, size=5 * n)
    near, hubs = (p + rng.integers(1, 9, len(p))) % n, (n * rng.random(len(p)) ** 4).astype(int)
    q = np.where(rng.random(len(p)) < 0.9, near, hubs)
    upper = sparse.triu(sparse.coo_array((rng.random(len(p)), (order[p], order[q])), (n, n)), 1)
    return (upper + upper.T).tocsr()


def records(rng, n):
    rows = zip(points(rng, n, 2).tolist(), (families(rng, n) % 7).tolist(), strict=True)
    return [{"x": x, "y": y, "sort": f"s{sort}"} for (x, y), sort in rows]


def trees(rng, n):
    seeds = families(rng, n).tolist()
    return [nx.random_labeled_tree(10 + seed % 20, seed=seed) for seed in seeds]


def edits(a, b):
    return Levenshtein.distance(a, b)


KINDS = {
    "German words": Kind(german, 2),
    "DNA reads of 60 letters": Kind(reads, 3),
    "Points in 2-D": Kind(lambda rng, n: points(rng, n, 2), 0.5),
    "Points in 12-D": Kind(lambda rng, n: points(rng, n, 12), 0.6),
    "Embeddings in 128-D": Kind(embeddings, 0.08, "cosine", "--metric cosine", 100_000),
    "Places": Kind(places, 3, "haversine", "--metric haversine"),
    "Baskets": Kind(baskets, 0.4, flags="--as sets"),
    "Nodes": Kind(network, 0.4, "shortest_path", "--graph"),
    "Mixed records": Kind(records, 0.001, "gower", "--metric gower", 100_000),
    "Whole graphs": Kind(trees, 0.3, flags=None, largest=10_000),
    "A Python metric": Kind(german, 2, gd.Metric(edits, triangle=True), None, 10_000),
}
