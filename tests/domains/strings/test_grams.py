"""The count filter on q-grams loses no pair, even where every edit spoils all that it can."""

import numpy as np
import pytest
from rapidfuzz import process
from rapidfuzz.distance import OSA, Hamming, Indel, Levenshtein

import gdbscan as gd


def mutants(alphabet):
    """Edits lie far apart, so that no two spoil the same q-gram."""
    rng = np.random.default_rng(0)
    strings = ["", alphabet[0]]
    for founder in rng.choice(list(alphabet), (8, 200)):
        for edits in range(9):
            letters = founder.tolist()
            for at in range(20 * edits, 0, -20):
                changes = [], ["?", letters[at + 1]], [letters[at + 1], letters[at]]
                letters[at : at + 2] = changes[rng.integers(3)] or [letters[at]]
            strings.append("".join(letters))
    return strings


@pytest.mark.parametrize(
    "alphabet", ["ACGT", "".join(map(chr, range(300, 700)))], ids=["few", "many"]
)
@pytest.mark.parametrize(
    ("scorer", "eps"),
    [
        (Levenshtein.distance, 6),
        (Levenshtein.normalized_distance, 0.03),
        (OSA.distance, 4),
        (Indel.distance, 7),
        (Hamming.distance, 5),
    ],
)
def test_long_strings_keep_all_neighbours(alphabet, scorer, eps):
    strings = mutants(alphabet)
    lookup = gd.Lookup(strings, scorer, index="signatures", max_eps=eps)
    is_near = process.cdist(strings, strings, scorer=scorer, dtype=float) <= eps + 1e-12
    found = [sorted(one.rows) for one in lookup.within(eps)]
    assert found == [np.flatnonzero(row).tolist() for row in is_near]
    assert lookup.stats["distance_calls"] < len(strings) ** 2 / 4
