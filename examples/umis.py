"""Count molecules from reads whose UMIs have errors, by UMI-tools' directional method.

Smith, Heger and Sudbery (2017), "UMI-tools: modeling sequencing errors in Unique Molecular
Identifiers to improve quantification accuracy".
"""

import pandas as pd

import gdbscan as gd


def absorbs(a, b):
    """Whether b has so few reads that it may be a misreading of a."""
    return a.reads >= 2 * b.reads - 1


def molecules(reads):
    """The distinct (position, strand, umi) of a table of reads, clustered into molecules."""
    umis = reads.value_counts(["position", "strand", "umi"], sort=False).reset_index(name="reads")
    near = gd.Ball(1, "hamming", key="umi") & absorbs
    return gd.cluster(umis, near, gd.MinPoints(1), priority="reads", by=["position", "strand"])


if __name__ == "__main__":
    made_up = (
        [(100, "+", "ACGTA")] * 60
        + [(100, "+", "ACGTT")] * 90  # too alike in count for either to be the other's error
        + [(100, "+", "ACGTC")] * 2
        + [(100, "+", "TCGTA"), (100, "-", "ACGTA")]
        + [(250, "+", "GGATC")] * 12
        + [(250, "+", "GGATA")]
    )
    result = molecules(pd.DataFrame(made_up, columns=["position", "strand", "umi"]))
    print(f"{len(made_up)} reads, {len(result.labels)} UMIs, {result.n_clusters} molecules")
    for cluster in result.clusters():
        spellings = ", ".join(f"{tag.umi} x{tag.reads}" for tag in cluster)
        print(f"{cluster[0].position}{cluster[0].strand}: {spellings}")
