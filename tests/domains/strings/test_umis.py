"""examples/umis.py on real reads, against UMI-tools' directional method written out."""

import csv
import gzip
import runpy
from collections import defaultdict
from pathlib import Path

import pytest

from gdbscan.testing import reference

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[3] / "examples" / "umis.py"))


def arrow(a, b):
    errors = sum(x != y for x, y in zip(a.umi, b.umi, strict=True))
    return errors == 1 and a.reads >= 2 * b.reads - 1


def linked(a, b):
    return arrow(a, b) or arrow(b, a)


def directional(tags):
    """Each tag's root: from the most read down, a free tag takes all free ones that it reaches."""
    root = {}
    for start in sorted(tags, key=lambda tag: -tag.reads):
        if start not in root:
            root[start], waiting = start, [start]
            while waiting:
                a = waiting.pop()
                reached = [b for b in tags if b not in root and arrow(a, b)]
                root |= dict.fromkeys(reached, start)
                waiting += reached
    return root


def partition(labels):
    groups = defaultdict(set)
    for tag, label in labels.items():
        groups[label].add(tag)
    return set(map(frozenset, groups.values()))


@pytest.fixture(scope="module")
def sites(shared):
    """For each position and strand: its tags' labels, and its cores."""
    with gzip.open(shared / "data" / "dna_umis_chr19.csv.gz", "rt", newline="") as file:
        reads = [(int(r["position"]), r["strand"], r["umi"]) for r in csv.DictReader(file)]
    tags, result = EXAMPLE["molecules"](reads)
    found = defaultdict(lambda: ({}, set()))
    for tag, label, is_core in zip(tags, result.labels.tolist(), result.is_core, strict=True):
        labels, cores = found[tag.position, tag.strand]
        labels[tag] = label
        cores.update([tag] * int(is_core))
    assert sum(len(set(labels.values()) - {-1}) for labels, _ in found.values()) == (
        result.n_clusters
    )
    return list(found.values())


def test_the_result_is_that_of_the_textbook_loop(sites):
    for labels, cores in sites:
        numbers, is_core = reference(
            labels, linked, lambda tag, near: tag.reads == max(t.reads for t in near)
        )
        wanted = dict(zip(labels, numbers.tolist(), strict=True))
        peaks = [tag for tag, core in zip(labels, is_core, strict=True) if core]
        for tag in set(labels) - cores:
            if touched := [peak for peak in peaks if linked(peak, tag)]:
                wanted[tag] = wanted[max(touched, key=lambda peak: peak.reads)]
        assert cores == set(peaks)
        assert partition(labels) == partition(wanted)
        assert [tag for tag in labels if labels[tag] < 0] == [t for t in labels if wanted[t] < 0]


def test_it_differs_from_umi_tools_only_past_a_root_s_own_neighbors(sites):
    differences = defaultdict(int)
    for labels, cores in sites:
        root = directional(labels)
        roots = set(root.values())
        assert roots <= cores and len({labels[tag] for tag in roots}) == len(roots)
        for tag, label in labels.items():
            if label == labels[root[tag]]:
                continue
            assert not arrow(root[tag], tag)
            if label < 0:
                differences["noise"] += 1
            elif label in {labels[other] for other in roots}:
                differences["with another root"] += 1
            else:
                assert tag.reads == 1
                differences["in an extra cluster"] += 1
    # Each difference that docs/predicates.md names does occur, and they are rare.
    assert differences == {"noise": 8, "with another root": 12, "in an extra cluster": 5}
    assert sum(len(labels) for labels, _ in sites) == 1074
