import itertools
import random

import numpy as np
import pandas as pd
import pytest
from Bio.Align import PairwiseAligner, substitution_matrices
from gdbscan_bio.reduced import ReducedAlphabet

import gdbscan as gd
from gdbscan.testing import check_index, check_metric

BLOSUM62 = substitution_matrices.load("BLOSUM62")
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def families(n, alphabet, lengths, indels=True):
    """Sequences, most of which are a few edits from an earlier one."""
    rng = random.Random(n)
    found = []
    for _ in range(n):
        if not found or rng.random() < 0.2:
            found.append("".join(rng.choices(alphabet, k=rng.choice(lengths))))
            continue
        letters = list(rng.choice(found))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(max(len(letters), 1))
            letters[at : at + 1] = rng.choices(alphabet, k=rng.choice([0, 1, 2]) if indels else 1)
        found.append("".join(letters))
    return found


CDR3 = families(70, AMINO_ACIDS, range(19))
READS = families(70, "ACGTACGTN", [9], indels=False)


def tcrdist(a, b, dist_weight=3, gap_penalty=4, ntrim=3, ctrim=2):
    short, long = sorted([a, b], key=len)
    gap = min(6, 3 + (len(short) - 5) // 2)
    facing = long[:gap] + long[gap + len(long) - len(short) :]
    pairs = list(zip(short, facing, strict=True))[ntrim : max(len(short) - ctrim, 0)]
    mismatches = sum(min(4, 4 - BLOSUM62[x][y]) for x, y in pairs if x != y)
    return dist_weight * mismatches + gap_penalty * (len(long) - len(short))


def bases(a, b):
    return sum(x != y and "N" not in (x, y) for x, y in zip(a, b, strict=True))


def all_distances(metric, sequences):
    p, q = np.triu_indices(len(sequences), 1)
    return metric.bind(gd.Data(sequences)).distances(p, q).tolist()


@pytest.mark.parametrize(
    ("definition", "options", "sequences"),
    [
        (tcrdist, {}, CDR3),
        (tcrdist, {"dist_weight": 1, "gap_penalty": 8, "ntrim": 0, "ctrim": 0}, CDR3),
        (tcrdist, {"ntrim": 7, "ctrim": 5}, CDR3),
        (bases, {}, READS),
    ],
)
def test_sums_over_columns_follow_their_definitions(definition, options, sequences):
    metric = gd.metric(definition.__name__, **options)
    check_metric(metric, sequences)
    check_index("brute", sequences, metric)
    wanted = [definition(a, b, **options) for a, b in itertools.combinations(sequences, 2)]
    assert all_distances(metric, sequences) == wanted


@pytest.mark.parametrize("eps", [0, 2.5, 24, 254, 255, 400])
@pytest.mark.parametrize(
    ("metric", "sequences"),
    [
        (gd.metric("tcrdist"), families(1100, AMINO_ACIDS, range(30))),
        (gd.metric("tcrdist", dist_weight=70), families(1100, AMINO_ACIDS, range(8, 18))),
        (gd.metric("bases"), families(700, "ACGTN", [600], indels=False)),
    ],
    ids=["tcrdist", "costs past a byte", "sums past a byte"],
)
def test_the_compiled_scan_finds_just_the_pairs_within(metric, sequences, eps):
    space = metric.bind(gd.Data(sequences))
    rows, others = np.arange(300)[::-1], np.arange(250, 330)
    wanted = space.close(np.repeat(rows, len(others)), np.tile(others, len(rows)), eps)
    found = space.within(rows, others, eps)
    assert sorted(zip(*found, strict=True)) == sorted(zip(*wanted, strict=True))


def aligner_for(cost, alphabet, gap):
    """Biopython's global alignment, whose score is then minus the distance."""
    scores = substitution_matrices.Array(alphabet, 2)
    for x, y in itertools.product(alphabet, repeat=2):
        scores[x, y] = -cost(x, y)
    return PairwiseAligner(mode="global", substitution_matrix=scores, gap_score=-gap)


def blosum_cost(x, y):
    return (BLOSUM62[x][x] + BLOSUM62[y][y]) / 2 - BLOSUM62[x][y]


def listed_cost(x, y):
    return 0 if x == y else {"AG": 0.3, "CT": 0.1, "AN": 0}.get("".join(sorted(x + y)), 1)


SUBSTITUTIONS = [
    (AMINO_ACIDS, blosum_cost, {"gap": 6}),
    ("ACGTN", listed_cost, {"matrix": {"AG": 0.3, "tc": 0.1, "AN": 0}, "gap": 0.7}),
]


@pytest.mark.parametrize(("alphabet", "cost", "options"), SUBSTITUTIONS)
def test_substitution_is_a_global_alignment(alphabet, cost, options):
    sequences = list(filter(None, families(60, alphabet, range(1, 14))))
    metric = gd.metric("substitution", **options)
    check_metric(metric, [*sequences, ""])
    check_index("reduced_alphabet", [*sequences, ""], metric)
    score = aligner_for(cost, alphabet, options["gap"]).score
    wanted = [-score(a, b) for a, b in itertools.combinations(sequences, 2)]
    assert all_distances(metric, sequences) == pytest.approx(wanted, abs=1e-12)


def test_the_index_spares_most_alignments():
    sequences = families(2500, AMINO_ACIDS, range(10, 18))
    space = gd.metric("substitution").bind(gd.Data(sequences))
    search = ReducedAlphabet().build(space, gd.Need(8), gd.Run())
    n_found = sum(pairs.size for pairs in search.within(np.arange(space.n), 8))
    assert space.n < n_found <= space.calls.value < space.n**2 / 50
    assert "reduced_alphabet" in gd.dbscan(sequences, 8, metric="substitution").stats["index"]


@pytest.mark.parametrize(
    "metric", ["tcrdist", "bases", gd.metric("substitution", matrix={"AG": 0.5})]
)
def test_a_saved_result_predicts_from_any_container(metric, tmp_path):
    frame = pd.DataFrame({"sequence": ["ACGTACGT", "acgtacgt", "TTTTTTTT"]})
    gd.dbscan(frame, 0, 2, metric=metric).save(tmp_path / "saved")
    loaded = gd.load(tmp_path / "saved")
    assert loaded.predict(frame[::-1]).tolist() == [-1, 0, 0]
    assert gd.dbscan(frame["sequence"], 0, 2, metric=metric).labels.tolist() == [0, 0, -1]
    assert gd.dbscan([], 1, metric=metric).n_clusters == 0


@pytest.mark.parametrize(
    ("metric", "bad", "message"),
    [
        ("tcrdist", "CASS_F", r"row 1 \('CASS_F'\) has '_'"),
        ("tcrdist", "Cé", "has 'É'"),
        ("tcrdist", None, "row 1 .* is none"),
        ("tcrdist", "A" * 101, "row 1 .* is longer"),
        ("bases", "ACG", "one length, but row 0 .* and row 1"),
        ("substitution", "AC1", "has '1'"),
    ],
)
def test_a_bad_sequence_is_named(metric, bad, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.dbscan(["ACGT", bad], 1, metric=metric)


def test_new_reads_must_have_the_old_length():
    with pytest.raises(ValueError, match="Cut the new reads"):
        gd.dbscan(["ACGT", "ACGT"], 1, 2, metric="bases").predict(["ACG"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tcrdist", {"gap_penalty": 0.5}, "whole number"),
        ("substitution", {"gap": 0}, "above 0"),
        ("substitution", {"matrix": "BLOSUM63"}, "Choose from .*BLOSUM62"),
        ("substitution", {"matrix": "SCHNEIDER"}, "codons"),
        ("substitution", {"matrix": {"AA": 1}}, "two different letters"),
        ("substitution", {"matrix": {"AG": -1}}, "0 or more"),
        ("substitution", {"matrix": {"AG": 1, "GA": 2}}, "two costs"),
    ],
)
def test_a_bad_option_is_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        gd.dbscan(["ACGT"], 1, metric=gd.metric(name, **options))
