"""examples/umis.py on real reads, against UMI-tools' directional method written out."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gdbscan as gd
from gdbscan.predicates.grouped import ONE_SEARCH_FROM
from gdbscan.runtime.policy import using

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[3] / "examples" / "umis.py"))


def directional(counts):
    """From the most read down, a free UMI takes all that it reaches, less those taken before."""

    def is_error_of(a, b):
        errors = sum(x != y for x, y in zip(a, b, strict=True))
        return errors == 1 and counts[a] >= 2 * counts[b] - 1

    taken = set()
    for root in sorted(counts, key=lambda umi: (-counts[umi], umi)):
        if root not in taken:
            reached = [root]
            for a in reached:
                reached += [b for b in counts if b not in reached and is_error_of(a, b)]
            yield set(reached) - taken
            taken.update(reached)


def test_the_molecules_are_those_of_umi_tools(shared):
    reads = pd.read_csv(shared / "data" / "dna_umis_chr19.csv.gz")
    wanted = {
        frozenset((*site, umi) for umi in molecule)
        for site, umis in reads.groupby(["position", "strand"])["umi"]
        for molecule in directional(umis.value_counts().to_dict())
    }
    assert len(wanted) == 878
    for table in reads, reads.sample(frac=1, random_state=0):
        found = {
            frozenset((tag.position, tag.strand, tag.umi) for tag in cluster)
            for cluster in EXAMPLE["molecules"](table).clusters()
        }
        assert found == wanted


@pytest.mark.parametrize("metric", ["hamming", "levenshtein", "osa", "indel"])
@pytest.mark.parametrize("eps", [0, 1, 2])
def test_one_search_for_all_groups_finds_the_same_clusters(metric, eps):
    rng = np.random.default_rng(0)
    umis = ["".join(rng.choice(list("AC"), rng.integers(5))) for _ in range(600)]
    groups = rng.integers(40, size=600)
    near = gd.Ball(eps, metric)
    one_way = near & (lambda a, b: a < b)

    def results():
        return [
            gd.cluster(umis, near, gd.MinPoints(3), by=groups),
            gd.cluster(umis, one_way, gd.MinPoints(2), by=groups, directed=True),
            gd.cluster(umis, one_way, gd.MinPoints(1), by=groups, priority=len),
        ]

    with using(overrides={ONE_SEARCH_FROM: 0}):
        found = results()
    for result, wanted in zip(found, results(), strict=True):
        assert result.labels.tolist() == wanted.labels.tolist()
    if metric != "osa":  # A swap is two edits.
        assert (found[-1].stats["index"] is not None) == (eps < 2)
