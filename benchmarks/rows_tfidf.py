"""TF-IDF of character 3-grams: against sparse_dot_topn, and scikit-learn's HDBSCAN."""

import os
from functools import partial

import numpy as np
from harness import Race
from inputs import column, some
from peers import same_clusters, sklearn_on_graph

import gdbscan as gd

MIN_SAMPLES = 3
MOST_NEIGHBOURS = 200  # sparse_dot_topn needs a limit. A lower one would lose pairs.


def places(n):
    """scikit-learn would drop shorter names and join runs of spaces, so those are left out."""
    names = {" ".join(name.lower().split()) for name in column("geo_cities500.csv.gz", "name")}
    return some(sorted(name for name in names if len(name) >= 3), n)


def titles(n):
    return some(column("titles_stackoverflow.csv.gz", "title"), n)


def vectorized(strings):
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer="char", ngram_range=(3, 3)).fit_transform(strings)


def top_n(rows, similarity):
    from sparse_dot_topn import sp_matmul_topn

    threshold, threads = similarity - 1e-12, os.cpu_count()
    graph = sp_matmul_topn(rows, rows.T.tocsr(), MOST_NEIGHBOURS, threshold, n_threads=threads)
    return sklearn_on_graph(graph, MIN_SAMPLES)


def from_strings(similarity):
    names = places(100_000)
    return Race(
        lambda: gd.dbscan(names, 1 - similarity, MIN_SAMPLES, metric="tfidf"),
        lambda: top_n(vectorized(names), similarity),
        same_clusters,
        target=3,
    )


def from_matrix(similarity):
    rows = vectorized(places(100_000))
    return Race(
        lambda: gd.dbscan(rows, 1 - similarity, MIN_SAMPLES, metric="cosine"),
        lambda: top_n(rows, similarity),
        same_clusters,
        target=3,
    )


def against_hdbscan(function, load):
    from sklearn.cluster import HDBSCAN
    from sklearn.metrics.pairwise import cosine_distances

    rows = vectorized(load(2000))
    peer = HDBSCAN(5, metric="cosine", copy=True)

    def agree(*_):
        """The peer's labels depend on the order of ties, so the core distances are compared."""
        ours = gd.optics(rows, 5, metric="cosine").core_distances
        return np.allclose(ours, np.sort(cosine_distances(rows))[:, 4])

    return Race(lambda: function(rows, 5, metric="cosine"), lambda: peer.fit(rows), agree, target=1)


ROWS = {
    **{
        f"TF-IDF {similarity}, 100k names as {form}; sparse_dot_topn": partial(race, similarity)
        for form, race in [("strings", from_strings), ("a matrix", from_matrix)]
        for similarity in (0.6, 0.8)
    },
    **{
        f"TF-IDF, {function.__name__} of 2,000 {load.__name__}; scikit-learn": partial(
            against_hdbscan, function, load
        )
        for function in (gd.hdbscan, gd.suggest_eps)
        for load in (places, titles)
    },
}
