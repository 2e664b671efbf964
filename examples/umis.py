"""Count molecules from reads whose UMIs have errors, by UMI-tools' directional count rule."""

from collections import Counter
from typing import NamedTuple

import gdbscan as gd


class Tag(NamedTuple):
    position: int
    strand: str
    umi: str
    reads: int


def absorbs(a, b):
    return a.reads >= 2 * b.reads - 1


def is_peak(tag, near):
    return all(other.reads <= tag.reads for other in near)


def most_read(tag, cores):
    return max(cores, key=lambda core: core.reads)


def molecules(reads):
    """The distinct (position, strand, umi) of these reads, and their clustering."""
    tags = [Tag(*read, count) for read, count in Counter(reads).items()]
    near = gd.Ball(1, "hamming", key="umi") & gd.Where(absorbs, symmetrize="either")
    return tags, gd.cluster(tags, near, is_peak, by=["position", "strand"], border=most_read)


if __name__ == "__main__":
    made_up = Counter(
        {
            (100, "+", "ACGTA"): 60,
            (100, "+", "ACGTT"): 90,  # too alike in count for either to be the other's error
            (100, "+", "ACGTC"): 2,
            (100, "+", "TCGTA"): 1,
            (100, "-", "ACGTA"): 1,
            (250, "+", "GGATC"): 12,
            (250, "+", "GGATA"): 1,
        }
    )
    tags, result = molecules(made_up.elements())
    print(f"{made_up.total()} reads, {len(tags)} tags, {result.n_clusters} molecules")
    for cluster in result.clusters():
        spellings = ", ".join(f"{tag.umi} x{tag.reads}" for tag in cluster)
        print(f"{cluster[0].position}{cluster[0].strand}: {spellings}")
