"""Hamming's distance in every container, held to a count of the positions that differ."""

import numpy as np
import pandas as pd
import pytest

import gdbscan as gd
from gdbscan import testing
from gdbscan.indexes.masks import COMPARE_A_WORD, Masks
from gdbscan.runtime import policy

N = 240


def mutated(columns, symbols, seed=0):
    """Rows that are a few changes away from one of a few others."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(symbols, size=(12, columns))[rng.integers(12, size=N)]
    changed = rng.random(rows.shape) < 2 / columns
    return np.where(changed, rng.integers(symbols, size=rows.shape), rows)


def packed(bits):
    return np.packbits(bits.astype(bool), axis=1)


def integers(bits):
    return [int.from_bytes(row.tobytes()) for row in packed(bits)]


def letters(rows):
    return ["".join(map(chr, row + 65)) for row in rows]


# The columns, the symbols, the container, the metric, and whether the distance is a fraction.
CASES = {
    "bool": (64, 2, lambda x: x.astype(bool), "hamming", True),
    "floats": (70, 2, lambda x: x.astype(float), "hamming", True),
    "signs": (20, 2, lambda x: 2 * x - 1, "hamming", True),
    "categories": (40, 7, lambda x: pd.DataFrame(x + 100), "hamming", True),
    "bytes as categories": (12, 256, lambda x: x, "hamming", True),
    "integers": (64, 2, integers, "hamming", False),
    "signed": (32, 2, lambda x: packed(x).view(np.int32).ravel(), "hamming", False),
    "long integers": (256, 2, integers, "hamming", False),
    "packed": (128, 2, packed, "hamming_bits", False),
    "words": (128, 2, lambda x: packed(x).view(np.uint64), "hamming_bits", False),
    "bytes": (72, 2, lambda x: list(map(bytes, packed(x))), "hamming_bits", False),
    "hex": (64, 2, lambda x: [bytes(row).hex() for row in packed(x)], "hamming_bits", False),
    "counted bool": (50, 2, lambda x: x.astype(bool), "hamming_bits", False),
    "letters": (40, 4, letters, "hamming", False),
    "many letters": (9, 900, letters, "hamming", False),
}


def prepared(case):
    columns, symbols, contain, metric, is_fraction = CASES[case]
    rows = mutated(columns, symbols)
    unit = columns if is_fraction else 1
    return contain(rows), metric, (rows[:, None] != rows).sum(axis=2) / unit, unit


@pytest.fixture(params=[0.0, 1.0], ids=["scan", "masks"])
def plan(request):
    with policy.using(overrides={COMPARE_A_WORD: request.param}):
        yield


@pytest.mark.parametrize("case", CASES)
def test_every_container_gives_the_clusters_of_the_definition(case, plan):
    objects, metric, d, unit = prepared(case)
    for eps in 0, 3 / unit:
        expected = gd.dbscan(d, eps, 4, metric="precomputed")
        for index in "masks", "brute":
            result = gd.dbscan(objects, eps, 4, metric=metric, index=index)
            assert np.array_equal(result.is_core, (d <= eps).sum(axis=1) >= 4)
            assert np.array_equal(result.labels[result.is_core], expected.labels[expected.is_core])
            assert np.array_equal(result.labels < 0, expected.labels < 0)


@pytest.mark.parametrize("case", ["bool", "bytes", "many letters"])
def test_hierarchies_are_those_of_the_matrix(case):
    objects, metric, d, _ = prepared(case)
    result = gd.hdbscan(objects, 5, metric=metric, index="masks")
    assert np.array_equal(result.labels, gd.hdbscan(d, 5, metric="precomputed").labels)


@pytest.mark.parametrize("case", ["signs", "long integers", "bytes"])
def test_new_rows_search_the_same_tables(case, plan):
    objects, metric, d, unit = prepared(case)
    space = gd.metric(metric).bind(gd.Data(objects[:200]))
    search = Masks().build(space, gd.Need(3 / unit), gd.Run(1))
    search = search.extended(space.extended(gd.Data(objects[200:])))
    found = gd.Pairs.concatenate(search.within(np.arange(200, N), 3 / unit))
    p, q = np.nonzero(d[200:, :200] <= 3 / unit)
    assert sorted(zip(*found, strict=True)) == list(zip(p + 200, q, d[p + 200, q], strict=True))


def test_a_new_row_may_hold_a_value_that_no_old_one_does():
    result = gd.dbscan([[0, 1, 1, 0], [0, 1, 1, 1]], 1 / 4, 2, metric="hamming")
    assert result.predict([[0, 1, 1, 0.5], [0, 1, 3, 2], [0, 1, 1, -1]]).tolist() == [0, -1, 0]


@pytest.mark.parametrize("case", ["categories", "packed", "hex"])
def test_the_spaces_keep_the_protocol(case):
    objects, metric, _, _ = prepared(case)
    testing.check_metric(gd.metric(metric), objects[:30])


def test_ambiguous_calls_name_both_readings():
    octets = packed(mutated(64, 2))
    with pytest.raises(ValueError, match=r"pass 3 / 8.*hamming_bits"):
        gd.dbscan(octets, 3, metric="hamming")
    with pytest.raises(ValueError, match="decimal or hexadecimal"):
        gd.dbscan(list(map(str, range(20, 40))), 1, metric="hamming_bits")
    with pytest.warns(UserWarning, match="hamming_bits"):
        gd.dbscan(octets, 3 / 64, metric="hamming")
    with pytest.warns(UserWarning, match="hamming_bits"):
        gd.dbscan(list(map(bytes, octets)), 3, metric="hamming")


@pytest.mark.parametrize(
    ("hashes", "complaint"),
    [
        ([b"ab", b"abc"], "2 bytes long"),
        (["ff", None], "2 digits long"),
        (["ff", "fg"], "not hexadecimal"),
        ([1.0, 2.5], "no integer"),
    ],
)
def test_bad_hashes_are_shown(hashes, complaint):
    with pytest.raises(ValueError, match=f"row 1 .* {complaint}"):
        gd.dbscan(hashes, 1, metric="hamming_bits")
