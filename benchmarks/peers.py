"""What several peers share: scikit-learn on a sparse graph, and how results are compared."""

import numpy as np


def sklearn_on_graph(graph, min_samples, weights=None):
    """DBSCAN where every stored entry is a neighbour. Equal values spare scikit-learn a sort."""
    from sklearn.cluster import DBSCAN

    graph.data = np.ones(len(graph.data), np.float32)
    return DBSCAN(1, min_samples=min_samples, metric="precomputed").fit(
        graph, sample_weight=weights
    )


def same_clusters(ours, theirs):
    """Equal cores, equal labels on them, and equal noise. Border rules may differ."""
    cores = theirs.core_sample_indices_
    return (
        np.array_equal(np.flatnonzero(ours.is_core), cores)
        and np.array_equal(ours.labels[cores], theirs.labels_[cores])
        and np.array_equal(ours.labels == -1, theirs.labels_ == -1)
    )
