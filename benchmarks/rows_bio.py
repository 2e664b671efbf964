"""The plugin gdbscan-bio, against scirpy. Both must be installed."""

from functools import partial

import numpy as np
from harness import Race
from inputs import column
from peers import sklearn_on_graph

import gdbscan as gd

MIN_SAMPLES = 3
AMINO_ACIDS = set("ACDEFGHIKLMNPQRSTVWY")


def with_scirpy(calculator, chains):
    """Like scirpy's own `ir_dist`, this measures each distinct sequence once."""
    distinct, inverse, counts = np.unique(chains, return_inverse=True, return_counts=True)
    graph = calculator.calc_dist_mat(distinct)
    fitted = sklearn_on_graph(graph, MIN_SAMPLES, counts)
    is_core = np.isin(np.arange(len(distinct)), fitted.core_sample_indices_)
    return fitted.labels_[inverse], is_core[inverse]


def same_clusters(ours, theirs):
    """Equal cores, an equal partition of them, and equal noise. Border rules may differ."""
    labels, is_core = theirs
    pairs = set(zip(ours.labels[is_core], labels[is_core], strict=True))
    return (
        np.array_equal(ours.is_core, is_core)
        and np.array_equal(ours.labels == -1, labels == -1)
        and len(pairs) == ours.n_clusters == labels.max() + 1
    )


def tcrdist(file, eps):
    try:
        import gdbscan_bio  # noqa: F401
        from scirpy.ir_dist.metrics import TCRdistDistanceCalculator
    except ImportError:
        raise FileNotFoundError("install scirpy and plugins/gdbscan-bio") from None

    chains = [chain for chain in column(file, "cdr3") if set(chain) <= AMINO_ACIDS]
    return Race(
        partial(gd.dbscan, chains, eps, MIN_SAMPLES, metric="tcrdist"),
        partial(with_scirpy, TCRdistDistanceCalculator(eps), chains),
        same_clusters,
        target=10,
    )


ROWS = {
    "gdbscan-bio, TCRdist of 61k CDR3 within 24; scirpy": partial(
        tcrdist, "tcr_vdjdb_beta.csv.gz", 24
    ),
    "gdbscan-bio, TCRdist of a repertoire of 75k within 12; scirpy": partial(
        tcrdist, "tcr_repertoire_immdata.csv.gz", 12
    ),
}
