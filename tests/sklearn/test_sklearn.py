import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rapidfuzz
from rapidfuzz.distance import Levenshtein
from scipy import sparse
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.model_selection import GridSearchCV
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


def checks_that_cannot_hold(estimator):
    if vars(estimator).get("core") is None:
        return {}
    reason = "It shuffles the rows and compares labels, but clusters are numbered by row."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [DBSCAN(), OPTICS(), HDBSCAN(), GDBSCAN(), GDBSCAN(gd.Ball(0.5), gd.MinPoints(3))],
    expected_failed_checks=checks_that_cannot_hold,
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
    assert vars(ours).keys() == vars(theirs).keys() | {"result_", "eps_"}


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
    assert model.predict(X[:2]).tolist() == [-3, -2]
    assert model.predict(X[:2], scores=True).labels.tolist() == [-3, -2]


def test_hdbscan_gives_scores_and_memberships_for_every_row():
    X = np.vstack([[[np.nan, 0], [np.inf, 0]], APART])
    model, wanted = HDBSCAN().fit(X), gd.hdbscan(APART)
    labels, strengths, outlier_scores = model.predict(X, scores=True)
    np.testing.assert_equal(labels, model.labels_)
    np.testing.assert_equal(strengths, model.probabilities_)
    np.testing.assert_equal(outlier_scores, np.append([np.nan, 1], wanted.outlier_scores))
    vectors = model.membership_vectors()
    assert np.isnan(vectors[0]).all() and not vectors[1].any()
    np.testing.assert_equal(vectors[2:], wanted.membership_vectors())


@pytest.mark.parametrize(
    "estimator",
    [
        DBSCAN(2, min_samples=2),
        DBSCAN(2, min_samples=2, metric="levenshtein"),
        pytest.param(
            DBSCAN(2, min_samples=2, metric=Levenshtein.distance),
            marks=pytest.mark.skipif(
                rapidfuzz.__version__.startswith("3."), reason="its functions have no pickles"
            ),
        ),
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


def test_the_components_of_a_frame_of_records_are_its_rows():
    frame = pd.DataFrame({"x": [0, 9, 1], "kind": list("aab")})
    model = GDBSCAN(gd.Ball(1, key="x"), gd.MinPoints(2)).fit(frame)
    assert model.components_.to_dict("list") == {"x": [0, 1], "kind": ["a", "b"]}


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


def test_a_single_cluster_keeps_only_the_rows_within_epsilon():
    model = HDBSCAN(4, 1, allow_single_cluster=True, cluster_selection_epsilon=3.0)
    model.fit([[0], [1], [3], [7], [15], [31]])
    assert model.labels_.tolist() == model.result_.labels.tolist() == [-1] * 6


@pytest.mark.parametrize(
    ("epsilon", "single", "wanted"),
    [
        (2.5, False, [0, 0, 1, 1, 2, 2, 3, 3]),
        (5, False, [0, 0, 0, 0, 1, 1, 2, 2]),
        (16, False, [0, 0, 0, 0, 1, 1, 2, 2]),
        (17, False, [0, 0, 0, 0, 0, 0, 1, 1]),
        (99, False, [0, 0, 0, 0, 0, 0, 1, 1]),
        (99, True, [0] * 8),
    ],
)
def test_clusters_born_below_epsilon_merge(epsilon, single, wanted):
    X = np.cumsum([0, 1, 4, 1.25, 16, 1.5, 64, 1.75])[:, None]
    model = HDBSCAN(2, 1, epsilon, allow_single_cluster=single)
    assert model.fit_predict(X).tolist() == wanted


@pytest.mark.parametrize("seed", range(150))
def test_hdbscan_selects_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    # No two gaps are equal. Powers of two have exact lambdas, so epsilon may equal one.
    gaps = rng.permutation(2.0 ** np.arange(rng.integers(6, 30)))
    X = np.cumsum(gaps)[:, None] if seed % 2 else rng.normal(size=(40, 2)) * gaps[0]
    options = {
        "min_cluster_size": int(rng.integers(2, 6)),
        "min_samples": 1,
        "allow_single_cluster": bool(rng.integers(3)),
        "cluster_selection_method": str(rng.choice(["eom", "leaf"])),
        "cluster_selection_epsilon": rng.choice([0, gaps[0] / 2, gaps[1], gaps[2] * 1.5]),
        "max_cluster_size": [None, 4, 12][rng.integers(3)],
        "copy": True,
    }
    ours = HDBSCAN(**options).fit(X)
    try:
        theirs = cluster.HDBSCAN(**options).fit(X)
    except (TypeError, KeyError, DeprecationWarning):
        pytest.skip("scikit-learn fails as it merges clusters below epsilon")
    assert ((ours.labels_ < 0) == (theirs.labels_ < 0)).all()
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    np.testing.assert_allclose(ours.probabilities_, theirs.probabilities_)


@pytest.mark.parametrize("holder", [np.array, sparse.csr_array])
def test_rows_of_zeros_are_unlike_each_other_under_cosine(holder):
    X = np.vstack([np.zeros((6, 2)), [[9, k] for k in range(6)], [[k, 11] for k in range(6)]])
    wanted = [-1] * 6 + [0] * 6 + [1] * 6
    model = HDBSCAN(3, metric="cosine", store_centers="medoid").fit(holder(X))
    assert model.labels_.tolist() == wanted
    assert model.result_.predict(holder([[0.0, 0], [1, 12]])).tolist() == [-1, 1]
    options = {"min_samples": 3, "metric": "cosine", "cluster_method": "dbscan", "eps": 0.1}
    ours, theirs = (kind(**options).fit(holder(X)) for kind in (OPTICS, cluster.OPTICS))
    assert ours.labels_.tolist() == theirs.labels_.tolist() == wanted
    np.testing.assert_allclose(ours.core_distances_, theirs.core_distances_)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (DBSCAN(1), APART),
        (DBSCAN(0.15, metric="haversine"), ANGLES),
        (HDBSCAN(max_cluster_size=50), APART),
        (HDBSCAN(metric="cosine"), np.vstack([APART, np.zeros((2, 2))])),
    ],
)
def test_the_result_of_an_estimator_is_saved_whole(model, X, tmp_path):
    model.fit(X).result_.save(tmp_path / "result")
    loaded = gd.load(tmp_path / "result")
    assert loaded.labels.tolist() == model.labels_.tolist()
    assert loaded.predict(X[:50]).tolist() == model.result_.predict(X[:50]).tolist()


def test_the_parameters_of_predicates_are_nested():
    model = GDBSCAN()
    assert model.get_params()["neighborhood__eps"] == 0.5 and model.get_params()["core__n"] == 5
    assert "core__n" not in model.get_params(deep=False)
    model.set_params(neighborhood__eps=1, core__n=2, border="first")
    assert (model.neighborhood, model.core, model.border) == (gd.Ball(1), gd.MinPoints(2), "first")

    near = gd.Ball(1, gd.metric("minkowski", p=3)) & (gd.Same(0) | gd.Ball(2))
    model.set_params(
        neighborhood__0__metric__p=4, neighborhood=near, neighborhood__1__second__eps=5
    )
    wanted = repr(gd.Ball(1, gd.metric("minkowski", p=4)) & (gd.Same(0) | gd.Ball(5)))
    assert repr(model.neighborhood) == wanted and near.parts[0].metric.p == 3
    assert repr(model.set_params(**model.get_params()).neighborhood) == wanted
    with pytest.raises(ValueError, match=r"'radius' for neighborhood=Ball.*'eps'"):
        GDBSCAN().set_params(neighborhood__radius=1)
    with pytest.raises(ValueError, match="Invalid parameter 'near'"):
        GDBSCAN().set_params(near__eps=1)


def test_a_grid_search_over_the_radius():
    def score(pipeline, X):
        return -abs(pipeline[-1].result_.n_clusters - 3) - (pipeline[-1].labels_ < 0).mean()

    grid = {"gdbscan__neighborhood__eps": [0.001, 0.3, 50]}
    rows = np.arange(len(APART))
    pipeline = make_pipeline(StandardScaler(), GDBSCAN())
    search = GridSearchCV(pipeline, grid, scoring=score, cv=[(rows, rows)]).fit(APART)
    assert search.best_estimator_[-1].neighborhood == gd.Ball(0.3)


def flat_estimators(eps, metric="euclidean"):
    return [
        DBSCAN(eps, min_samples=2, metric=metric),
        OPTICS(min_samples=2, cluster_method="dbscan", eps=eps, metric=metric),
    ]


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("frame", FRAMES)
def test_frames_keep_their_names_and_types(frame):
    table = frame({"x": [0, 1, 9, 10], "y": [0.0, 0, 0, 0]})
    for model in *flat_estimators(1), HDBSCAN(2), GDBSCAN(gd.Ball(1), gd.MinPoints(2)):
        assert model.fit_predict(table).tolist() == [0, 0, 1, 1]
        assert model.feature_names_in_.tolist() == ["x", "y"]
        if not isinstance(model, OPTICS):
            assert model.result_.predict(frame({"y": [0.0], "x": [9]})).tolist() == [1]
            assert model.result_.predict(np.array([[9, 0]])).tolist() == [1]


@pytest.mark.parametrize("frame", FRAMES)
def test_longitude_may_come_first(frame):
    degrees = {"lon": [11.5, 11.6, 0], "lat": [48.1, 48.1, 0]}
    radians = frame({name: np.radians(column) for name, column in degrees.items()})
    for model in flat_estimators(10 / 6371, "haversine"):
        assert model.fit_predict(radians).tolist() == [0, 0, -1]
    model = GDBSCAN(gd.Ball(10, "haversine"), gd.MinPoints(2))
    assert model.fit_predict(frame(degrees)).tolist() == [0, 0, -1]


def test_categories_are_no_numbers_to_gower():
    codes = pd.Series(pd.Categorical([10115, 10117, 99999]))
    for model in (
        *flat_estimators(0.3, "gower")[:1],
        GDBSCAN(gd.Ball(0.3, "gower"), gd.MinPoints(2)),
    ):
        assert model.fit_predict(codes.to_frame("zip")).tolist() == [-1] * 3


@pytest.mark.parametrize(
    "holder",
    [
        lambda t: [[cell] for cell in t],
        lambda t: [[cell, 0.5] for cell in t],
        lambda t: np.array(t)[:, None],
        *(lambda t, frame=frame: frame({"t": t, "x": [0.5] * len(t)}) for frame in FRAMES),
    ],
)
def test_large_integers_keep_their_digits(holder):
    X = holder([17 * 10**17 + step for step in (0, 1, 100, 101, 127, 129)])
    for model in *flat_estimators(10), HDBSCAN(2), GDBSCAN(gd.Ball(10), gd.MinPoints(2)):
        assert model.fit_predict(X).tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("model", [DBSCAN(1), GDBSCAN()])
def test_a_series_of_weights_is_matched_by_label(model):
    table = pd.DataFrame({"x": [0, 10, 20], "w": [5, 1, 1]}, list("abc"))
    labels = model.fit_predict(table.iloc[::-1][["x"]], sample_weight=table["w"])
    assert labels.tolist() == [-1, -1, 0]


@pytest.mark.parametrize("holder", [np.array, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize(
    ("metric", "X"),
    [("jaccard", GRID[:40] * 10), ("hamming", GRID[:40]), ("hamming", GRID[:40, :1].astype("u8"))],
)
def test_whole_numbers_are_read_as_scikit_learn_reads_them(metric, X, holder):
    ours = DBSCAN(0.34, min_samples=3, metric=metric).fit_predict(holder(X))
    theirs = cluster.DBSCAN(0.34, min_samples=3, metric=metric)
    assert ours.tolist() == theirs.fit_predict(X != 0 if metric == "jaccard" else X).tolist()


def test_high_powers_stay_in_range():
    options = {"min_samples": 2, "metric": "minkowski"}
    assert DBSCAN(1e-5, p=100, **options).fit_predict([[0], [1e-4]]).tolist() == [-1, -1]
    assert DBSCAN(2e7, p=50, **options).fit_predict([[0], [1e7]]).tolist() == [0, 0]


ESTIMATORS = [
    DBSCAN(1),
    GDBSCAN(gd.Ball(1)),
    HDBSCAN(),
    HDBSCAN(max_cluster_size=40, cluster_selection_epsilon=0.5),
    OPTICS(),
    OPTICS(cluster_method="dbscan", eps=1),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_predict_repeats_the_fit_and_leaves_far_rows_out(estimator):
    frame = pd.DataFrame(BLOBS, columns=list("abc"))
    for X, far in (BLOBS, BLOBS[:3] + 100), (frame, frame[:3] + 100), (BLOBS[::-1], [[99] * 3]):
        labels = estimator.fit_predict(X)
        assert labels.max() > 0
        for fitted in estimator, pickle.loads(pickle.dumps(estimator)):
            assert np.array_equal(fitted.predict(X), labels)
            assert (fitted.predict(far) == -1).all()


def test_predict_takes_the_lowest_or_the_nearest_cluster_among_the_cores_within_eps():
    new = BLOBS + np.random.default_rng(1).normal(0, 0.5, BLOBS.shape)
    distance = pairwise_distances(new, BLOBS)
    dbscan = DBSCAN(1).fit(BLOBS)
    cores = dbscan.core_sample_indices_
    near = [cores[row[cores] <= 1] for row in distance]
    lowest = [min(dbscan.labels_[rows], default=-1) for rows in near]
    assert dbscan.predict(new).tolist() == lowest
    on_matrix = DBSCAN(1, metric="precomputed").fit(pairwise_distances(BLOBS))
    assert on_matrix.predict(distance).tolist() == lowest

    optics = OPTICS(cluster_method="dbscan", eps=1).fit(BLOBS)
    nearest = cores[distance[:, cores].argmin(axis=1)]
    assert np.array_equal(
        optics.predict(new), np.where(np.array(lowest) < 0, -1, optics.labels_[nearest])
    )


@pytest.mark.parametrize(
    ("X", "estimator"),
    [
        (NAMES, HDBSCAN(3)),
        (NAMES, OPTICS(min_samples=2)),
        (BITS, DBSCAN(0.3, min_samples=3, metric="jaccard")),
        (COUNTS, DBSCAN(0.05, metric="cosine")),
        (COUNTS, HDBSCAN(metric="cosine")),
        (ANGLES, HDBSCAN(metric="haversine")),
        (GRID, DBSCAN(1)),
        (np.vstack([APART, [[np.nan, 0], [np.inf, 0]]]), HDBSCAN()),
        (pairwise_distances(APART), HDBSCAN(metric="precomputed")),
        (pairwise_distances(APART), OPTICS(metric="precomputed")),
    ],
)
def test_predict_reads_its_input_as_fit_does(X, estimator):
    labels = estimator.fit_predict(X)
    assert labels.max() > 0
    assert np.array_equal(estimator.predict(X[2:]), labels[2:])


def test_a_fit_by_sklearn_cannot_predict():
    model = HDBSCAN(alpha=2.0, copy=True).fit(APART)
    with pytest.raises(ValueError, match=r"cannot predict.*alpha"):
        model.predict(APART)
    with pytest.raises(ValueError, match=r"cannot give membership vectors.*alpha"):
        model.membership_vectors()


def test_the_result_keeps_the_largest_size():
    fitted = HDBSCAN(max_cluster_size=40).fit(BLOBS)
    assert 0 < fitted.result_.sizes.max() <= 40 < HDBSCAN().fit(BLOBS).result_.sizes.max()
    assert np.array_equal(fitted.result_.hierarchy.select().labels, fitted.labels_)


def test_the_algorithm_of_hdbscan_may_name_a_registered_index():
    class Unwilling(gd.Index):
        def refusal(self, space, need):
            return "it was asked"

        cost = build = None

    class Plugin:
        @gd.hookimpl
        def gdbscan_indexes(self):
            return {"unwilling": Unwilling()}

    with pytest.raises(ValueError, match="Unknown index 'unwilling'"):
        HDBSCAN(algorithm="unwilling").fit(NAMES)
    gd.register(Plugin)
    try:
        with pytest.raises(ValueError, match="it was asked"):
            HDBSCAN(algorithm="unwilling").fit(NAMES)
    finally:
        gd.unregister(Plugin)
    assert HDBSCAN(3, algorithm="ball_tree").fit(NAMES).labels_.max() == 1
