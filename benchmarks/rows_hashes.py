"""Hashes and rows of categories under Hamming's distance, against faiss's multi-index hashing."""

from functools import partial

import numpy as np
from harness import Race
from peers import same_clusters, sklearn_on_graph

import gdbscan as gd

MIN_SAMPLES = 3


def near_duplicates(n, bits, flips):
    """A bit matrix in which a third of the rows are copies of others, with a few bits flipped."""
    rng = np.random.default_rng(0)
    matrix = rng.integers(2, size=(n, bits), dtype=np.uint8)
    copies = np.arange(n // 3)
    matrix[copies] = matrix[rng.integers(n - n // 10, n, len(copies))]
    for _ in range(flips):
        matrix[copies, rng.integers(bits, size=len(copies))] ^= rng.random(len(copies)) < 0.7
    return rng.permutation(matrix)


def as_integers(packed):
    return [int.from_bytes(row.tobytes()) for row in packed]


# For each container: how to make it from packed bytes, the way back, and the metric.
CONTAINERS = {
    "a bool matrix": (
        lambda packed: np.unpackbits(packed, axis=1).astype(bool),
        partial(np.packbits, axis=1),
        "hamming",
    ),
    "a uint8 matrix": (lambda packed: packed, lambda packed: packed, "hamming_bits"),
    "bytes": (
        lambda packed: [row.tobytes() for row in packed],
        lambda items: np.frombuffer(b"".join(items), np.uint8).reshape(len(items), -1),
        "hamming_bits",
    ),
    "a uint64 array": (
        lambda packed: packed.view(np.uint64).ravel(),
        lambda hashes: hashes.view(np.uint8).reshape(-1, 8),
        "hamming",
    ),
    "a list of integers": (
        as_integers,
        lambda items: np.array(items, np.uint64).view(np.uint8).reshape(-1, 8),
        "hamming",
    ),
}


def against_faiss(n, bits, radius, container):
    import faiss
    from scipy import sparse

    make, pack, metric = CONTAINERS[container]
    hashes = make(np.packbits(near_duplicates(n, bits, radius), axis=1))
    eps = radius / bits if container == "a bool matrix" else radius

    def peer():
        codes = pack(hashes)
        index = faiss.IndexBinaryMultiHash(bits, radius + 1, min(bits // (radius + 1), 32))
        index.add(codes)
        return index.range_search(codes, radius + 1)

    def agree(ours, found):
        starts, distances, neighbors = found
        graph = sparse.csr_array((distances + 1.0, neighbors, starts.astype(np.int64)), (n, n))
        return same_clusters(ours, sklearn_on_graph(graph, MIN_SAMPLES))

    return Race(lambda: gd.dbscan(hashes, eps, MIN_SAMPLES, metric=metric), peer, agree, target=3)


ROWS = {
    f"Hamming {radius} of {bits} bits, {n:,} hashes in {container}; faiss": partial(
        against_faiss, n, bits, radius, container
    )
    for n, bits, radius, containers in [
        (30_000, 64, 3, CONTAINERS),
        (200_000, 64, 3, CONTAINERS),
        (1_000_000, 64, 3, ["a bool matrix", "a uint64 array"]),
        (200_000, 128, 6, ["a uint8 matrix"]),
        (200_000, 256, 12, ["a bool matrix", "bytes"]),
    ]
    for container in containers
}
