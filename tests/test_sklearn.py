import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from rapidfuzz.distance import Levenshtein
from scipy import sparse
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.neighbors import KNeighborsTransformer, RadiusNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gdbscan as gd
from gdbscan.sklearn import DBSCAN, GDBSCAN, HDBSCAN, OPTICS

rng = np.random.default_rng(0)
BLOBS = make_blobs(300, 3, centers=5, cluster_std=1.2, random_state=0)[0]
APART = make_blobs(200, centers=[[0, 0], [9, 0], [0, 30]], random_state=0)[0]
GRID = rng.integers(9, size=(250, 3))
BITS = rng.random((200, 10)) < 0.3
ANGLES = rng.uniform(-2, 2, (300, 2))  # some first angles are no latitudes
COUNTS = sparse.csr_array(rng.poisson(0.5, (200, 6)).astype(float))  # some rows are all 0
NAMES = ["anna", "anne", "ann", "hanna", "robert", "roberta", "rupert", "roberto", "xyzzyxyzzy"]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [DBSCAN(), OPTICS(), HDBSCAN(), GDBSCAN(), GDBSCAN(gd.Ball(0.5), gd.MinPoints(3))]
)
def test_check_estimator(estimator, check):
    check(estimator)


def scaled_taxicab(a, b, scale):
    assert a.dtype == np.float64
    return np.abs(a - b).sum() * scale


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (BLOBS, {"eps": 1}),
        (BLOBS.astype(np.float32), {"eps": 1}),
        (BLOBS.tolist(), {"eps": 1, "p": 1}),
        (pd.DataFrame(BLOBS, columns=list("abc")), {"eps": 1, "n_jobs": -1}),
        (BLOBS, {"eps": 1.5, "metric": "minkowski", "p": 1}),
        (BLOBS, {"eps": 0.9, "metric": "minkowski", "metric_params": {"p": 3}}),
        (GRID, {"eps": 2, "metric": "minkowski", "p": 2, "metric_params": {"w": [2, 2, 3]}}),
        (BLOBS, {"eps": 0.3, "metric": "mahalanobis", "metric_params": {"V": np.cov(BLOBS.T)}}),
        (BLOBS, {"eps": 0.6, "metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 4)}}),
        (BLOBS, {"eps": 0.8, "metric": "chebyshev"}),
        (BLOBS, {"eps": 0.3, "metric": "canberra"}),
        (BLOBS, {"eps": 1, "metric": "nan_euclidean"}),
        (GRID, {"eps": 3**0.5, "min_samples": 7}),  # its square is below 3
        (GRID / 10, {"eps": 0.1, "min_samples": 4}),
        (GRID, {"eps": 0.0011, "metric": "correlation"}),
        (GRID[:150], {"eps": 1, "metric": scaled_taxicab, "metric_params": {"scale": 0.5}}),
        (load_iris().data, {"eps": 0.3}),
        (load_iris().data, {"eps": 0.5, "min_samples": 12}),
        (ANGLES, {"eps": 0.15, "metric": "haversine"}),
        (BITS, {"eps": 0.1, "metric": "hamming"}),
        (BITS, {"eps": 0.3, "metric": "jaccard"}),
        (COUNTS, {"eps": 0.06, "metric": "cosine"}),
        (COUNTS, {"eps": 0.5}),
        (pairwise_distances(BLOBS), {"eps": 1, "metric": "precomputed"}),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_dbscan_gives_scikit_learns_attributes(X, options, weighted):
    weights = np.random.default_rng(1).integers(-1, 6, np.shape(X)[0]) / 2 if weighted else None
    ours, theirs = (
        kind(**options).fit(X, sample_weight=weights) for kind in (DBSCAN, cluster.DBSCAN)
    )
    assert len(set(theirs.labels_)) > 1
    assert ours.labels_.tolist() == theirs.labels_.tolist()
    assert ours.core_sample_indices_.tolist() == theirs.core_sample_indices_.tolist()
    assert type(ours.components_) is type(theirs.components_)
    assert abs(ours.components_ != theirs.components_).sum() == 0
    assert vars(ours).keys() == vars(theirs).keys() | {"result_"}


@pytest.mark.parametrize(
    "graph", [RadiusNeighborsTransformer(radius=0.4), KNeighborsTransformer(n_neighbors=5)]
)
def test_sparse_distances_in_a_pipeline(graph):
    ours, theirs = (
        make_pipeline(StandardScaler(), graph, kind(0.3, metric="precomputed")).fit_predict(BLOBS)
        for kind in (DBSCAN, cluster.DBSCAN)
    )
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_samples": 0.03, "min_cluster_size": 0.1, "p": 1},
        {"predecessor_correction": False, "xi": 0.1},
        {"cluster_method": "dbscan", "eps": 1, "max_eps": 2},
    ],
)
def test_optics_gives_scikit_learns_attributes(options):
    ours, theirs = (kind(**options).fit(BLOBS) for kind in (OPTICS, cluster.OPTICS))
    for name in vars(theirs):
        if name.endswith("_"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name)


@pytest.mark.parametrize(
    "options",
    [
        {"min_cluster_size": 10},
        {"min_cluster_size": 8, "max_cluster_size": 60},
        {"cluster_selection_method": "leaf"},
        {"allow_single_cluster": True, "min_cluster_size": 150},
        {"metric": "manhattan", "min_cluster_size": 10},
        {"alpha": 1.3},
    ],
)
def test_hdbscan_gives_scikit_learns_clusters_where_no_edges_tie(options):
    options |= {"min_samples": 1, "store_centers": "both", "copy": True}
    ours, theirs = (kind(**options).fit(APART) for kind in (HDBSCAN, cluster.HDBSCAN))
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    np.testing.assert_allclose(ours.probabilities_, theirs.probabilities_)
    for name in "centroids_", "medoids_":
        np.testing.assert_allclose(*(np.sort(getattr(m, name), axis=0) for m in (ours, theirs)))
    for size in 1, 5:
        cuts = [model.dbscan_clustering(0.5, size) for model in (ours, theirs)]
        assert adjusted_rand_score(*cuts) == 1 and ((cuts[0] < 0) == (cuts[1] < 0)).all()


@pytest.mark.parametrize("name", ["DBSCAN", "OPTICS", "HDBSCAN"])
def test_a_matrix_that_only_scikit_learn_takes(name):
    options = {"metric": "precomputed"} | ({"copy": False} if name == "HDBSCAN" else {})
    matrix = pairwise_distances(APART) + 0.1 * np.eye(len(APART))
    kept = matrix.copy()
    with pytest.warns(UserWarning, match="diagonal must be 0.*scikit-learn's own code"):
        ours = globals()[name](**options).fit(matrix)
    assert ours.result_ is None and (matrix == kept).all()
    assert (ours.labels_ == getattr(cluster, name)(**options).fit_predict(matrix)).all()


def test_the_dendrogram_follows_each_fit():
    ours = HDBSCAN()
    for X in APART, BLOBS:
        tree = ours.fit(X)._single_linkage_tree_
        theirs = cluster.HDBSCAN(copy=True).fit(X)._single_linkage_tree_
        assert tree.dtype == theirs.dtype and np.allclose(tree["value"], theirs["value"])


def test_hdbscan_sets_rows_aside_that_are_not_finite():
    X = np.vstack([[[np.nan, 0], [np.inf, 0]], APART])
    model = HDBSCAN().fit(X)
    assert model.labels_.tolist() == [-3, -2, *gd.hdbscan(APART).labels]
    np.testing.assert_equal(model.probabilities_[:2], [np.nan, 0])
    assert model.dbscan_clustering(1)[:2].tolist() == [-3, -2]


@pytest.mark.parametrize(
    "estimator",
    [
        DBSCAN(2, min_samples=2),
        DBSCAN(2, min_samples=2, metric="levenshtein"),
        DBSCAN(2, min_samples=2, metric=Levenshtein.distance),
        DBSCAN(2, min_samples=2, metric=gd.metric("osa")),
        OPTICS(min_samples=2, cluster_method="dbscan", eps=2),
        GDBSCAN(gd.Ball(2), gd.MinPoints(2)),
    ],
)
@pytest.mark.parametrize(
    "holder", [list, iter, np.array, pd.Series, pd.DataFrame, lambda x: np.array(x)[:, None]]
)
def test_strings(estimator, holder):
    model = pickle.loads(pickle.dumps(clone(estimator).fit(holder(NAMES))))
    assert model.labels_.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, -1]


def test_objects_of_other_kinds():
    assert DBSCAN(0.5, min_samples=2).fit([{1, 2}, {1}, {3}]).components_ == [{1, 2}, {1}]
    by_length = DBSCAN(1, min_samples=2, metric=lambda a, b: abs(len(a) - len(b)))
    assert by_length.fit_predict([[1], [1, 2], [0] * 9]).tolist() == [0, 0, -1]
    assert DBSCAN(1, min_samples=3).fit_predict(nx.path_graph(3)).tolist() == [0, 0, 0]
    table = pd.DataFrame({"age": [1, 2, None, 50], "kind": list("aaab")})
    assert DBSCAN(0.1, min_samples=2, metric="gower").fit_predict(table).tolist() == [0, 0, 0, -1]
    grouped = GDBSCAN(gd.Same("kind"), lambda row, near: len(near) > 1).fit(table)
    assert grouped.labels_.tolist() == [0, 0, 0, -1]
    assert grouped.feature_names_in_.tolist() == ["age", "kind"]


def test_strings_in_a_pipeline_have_medoids_and_predictions():
    lower = FunctionTransformer(lambda names: [name.lower() for name in names])
    model = HDBSCAN(3, 2, store_centers="medoid")
    make_pipeline(lower, model).fit([name.upper() for name in NAMES])
    assert model.medoids_ == ["anna", "robert"]
    assert model.result_.predict(["robbert"]).tolist() == [1]
