import random
from collections import Counter

import pandas as pd
import pytest
from gdbscan_bio import directional

import gdbscan as gd


def molecules_by_definition(reads, is_near):
    """For each (group, UMI), the one that starts its molecule."""
    counts = Counter(reads)
    seed_of = {}
    for seed in sorted(counts, key=lambda tag: (-counts[tag], tag[1])):
        reached = [] if seed in seed_of else [seed]
        seed_of.setdefault(seed, seed)
        for a in reached:
            for b in counts.keys() - seed_of.keys():
                if a[0] == b[0] and counts[a] >= 2 * counts[b] - 1 and is_near(a[1], b[1]):
                    seed_of[b] = seed
                    reached.append(b)
    return seed_of


@pytest.mark.parametrize("eps", [0, 1, 2])
@pytest.mark.parametrize(("metric", "unread"), [("hamming", ""), ("bases", "N")])
def test_the_rule_of_umi_tools(eps, metric, unread):
    def is_near(a, b):
        return sum(x != y and unread not in (x, y) for x, y in zip(a, b, strict=True)) <= eps

    rng = random.Random(eps)
    reads = [
        (rng.randrange(4), "".join(rng.choices("ACGTN", [9, 5, 2, 1, 0.3], k=5)))
        for _ in range(1200)
    ]
    groups, umis = map(list, zip(*reads, strict=True))
    seed_of = molecules_by_definition(reads, is_near)
    wanted, _ = pd.factorize(pd.Series([seed_of[read] for read in reads]))
    assert directional(umis, eps, metric=metric, by=groups).labels.tolist() == wanted.tolist()


def test_the_most_frequent_umi_names_a_molecule_and_is_saved(tmp_path):
    result = directional(["ACGA", "ACGT", "ACCA", "TCGT"], weights=[9, 100, 2, 90])
    assert result.canonical() == ["ACGT", "ACGT", "ACGT", "TCGT"]
    result.save(tmp_path / "saved")
    assert gd.load(tmp_path / "saved").labels.tolist() == [0, 0, 0, 1]


def test_a_pattern_picks_the_umi_and_the_cell():
    reads = ["AAcGGGGtt", "AAtGGGGa", "AAcGGGA", "ATcGGGG", "AAcGGGG"]
    groups = pd.DataFrame({"gene": list("aaaab"), "strand": "+"})
    result = directional(reads, by=groups, barcode_pattern="CCXNNNN")
    assert result.labels.tolist() == [0, 0, 0, 1, 2]
    assert directional(reads, barcode_pattern="XXXNNNN").labels.tolist() == [0] * 5


@pytest.mark.parametrize("pattern", [None, "CN"])
def test_no_reads_make_no_molecules(pattern):
    assert directional([], barcode_pattern=pattern).n_clusters == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"barcode_pattern": "CC"}, "must have an N"),
        ({"barcode_pattern": "NNNN"}, "row 1 .* has fewer"),
        ({"by": "ab"}, "a value for each"),
        ({"weights": [1, -1]}, "0 or more"),
        ({"metric": "bases"}, r"row 0 \('ACGT'\) and row 1"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        directional(["ACGT", "ACG"], **options)
