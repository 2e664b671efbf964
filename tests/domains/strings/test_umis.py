"""examples/umis.py on real reads, against UMI-tools' directional method written out."""

import runpy
from pathlib import Path

import pandas as pd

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
