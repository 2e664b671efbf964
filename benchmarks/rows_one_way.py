"""UMIs by priority, against UMI-tools' directional rule in plain Python with rapidfuzz."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np
import pandas as pd
from harness import Race
from rapidfuzz.distance import Hamming

import gdbscan as gd


def simulated_reads(n_reads, n_positions, length=10, copies=10, error_rate=0.005):
    """Reads of molecules with about `copies` reads each, and with some letters misread."""
    rng = np.random.default_rng(0)
    n_molecules = n_reads // copies
    share = rng.exponential(size=n_molecules)
    molecule = rng.choice(n_molecules, n_reads, p=share / share.sum())
    letters = rng.integers(4, size=(n_molecules, length), dtype=np.uint8)[molecule]
    is_misread = rng.random(letters.shape) < error_rate
    letters[is_misread] += rng.integers(1, 4, is_misread.sum(), dtype=np.uint8)
    umis = np.frombuffer(b"ACGT", np.uint8)[letters % 4].view(f"S{length}").ravel().astype(str)
    positions = rng.integers(n_positions, size=n_molecules)[molecule]
    return pd.DataFrame({"position": positions, "umi": umis})


def absorbs(a, b):
    return a.reads >= 2 * b.reads - 1


def by_priority(reads, n_jobs=-1):
    umis = reads.value_counts(sort=False).reset_index(name="reads")
    near = gd.Ball(1, "hamming", key="umi") & absorbs
    result = gd.cluster(umis, near, gd.MinPoints(1), priority="reads", by="position", n_jobs=n_jobs)
    return umis, result.labels


def directional(counts):
    """The molecules at one position. Ties in count go by the UMI."""
    errors_of = {umi: [] for umi in counts}
    umis = list(counts)
    for i, a in enumerate(umis):
        for b in umis[:i]:
            if Hamming.distance(a, b, score_cutoff=1) <= 1:
                if counts[a] >= 2 * counts[b] - 1:
                    errors_of[a].append(b)
                if counts[b] >= 2 * counts[a] - 1:
                    errors_of[b].append(a)
    taken = set()
    for root in sorted(umis, key=lambda umi: (-counts[umi], umi)):
        if root not in taken:
            taken.add(root)
            molecule = [root]
            for umi in molecule:
                errors = [error for error in errors_of[umi] if error not in taken]
                taken.update(errors)
                molecule += errors
            yield molecule


def in_plain_python(reads):
    by_position = defaultdict(Counter)
    for position, umi in zip(reads["position"].tolist(), reads["umi"].tolist(), strict=True):
        by_position[position][umi] += 1
    return {position: list(directional(counts)) for position, counts in by_position.items()}


def same_molecules(ours, theirs):
    umis, labels = ours
    found = defaultdict(set)
    for position, umi, label in zip(umis["position"], umis["umi"].tolist(), labels, strict=True):
        found[label].add((position, umi))
    return set(map(frozenset, found.values())) == {
        frozenset((position, umi) for umi in molecule)
        for position, molecules in theirs.items()
        for molecule in molecules
    }


def against_plain_python(n_positions):
    reads = simulated_reads(1_000_000, n_positions)
    return Race(partial(by_priority, reads), partial(in_plain_python, reads), same_molecules, 10)


ROWS = {
    f"UMIs by priority, 1M reads at {n:,} positions; plain Python": partial(against_plain_python, n)
    for n in (100, 1000, 20_000)
}
