import doctest
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import faiss
import numpy as np
import pytest
from gdbscan_faiss import HNSW, graph

import gdbscan as gd
from gdbscan.testing import check_index

CARELESS = HNSW(links=4, ef_construction=8, ef_search=2)


def topics(n, d=24, count=8, seed=0):
    """Vectors around a few directions, with a tenth of them scattered."""
    centres = np.random.default_rng(0).normal(size=(count, d))
    rng = np.random.default_rng(seed + 1)
    spread = np.where(rng.random((n, 1)) < 0.1, 2, 0.25)
    return centres[rng.integers(count, size=n)] + spread * rng.normal(size=(n, d))


X = topics(2500)


@pytest.mark.parametrize(
    ("objects", "metric"),
    [
        (topics(300), "cosine"),
        (topics(300) * 1e30 + 1e33, "euclidean"),
        (topics(300) * 1e-30, "sqeuclidean"),
        (np.random.default_rng(0).integers(5, size=(300, 3)), "euclidean"),
        (np.ones((200, 4)), "euclidean"),
        (topics(2), "cosine"),
    ],
    ids=["cosine", "huge", "tiny", "ties", "copies", "two"],
)
def test_it_passes_the_checks(objects, metric):
    check_index("hnsw", objects, metric)


@pytest.mark.parametrize("min_samples", [2, 8, 100])
@pytest.mark.parametrize("eps", [0.04, 0.1, 0.9])
def test_dbscan_is_near_the_exact_result(eps, min_samples):
    exact = gd.dbscan(X, eps, min_samples, metric="cosine", index="brute")
    result = gd.dbscan(X, eps, min_samples, metric="cosine", index="hnsw")
    assert (result.labels == exact.labels).mean() > 0.99
    assert not (result.is_core & ~exact.is_core).any()


def test_dense_neighbourhoods_are_not_listed():
    assert gd.dbscan(X, 2, 5, metric="cosine", index="hnsw").stats["distance_calls"] < 50 * len(X)


@pytest.mark.parametrize(
    "options",
    [{}, {"min_samples": 80}, {"weights": np.arange(len(X)) % 3}, {"by": np.arange(len(X)) % 2}],
    ids=["plain", "wide", "weights", "groups"],
)
def test_hdbscan_is_near_the_exact_result(options):
    exact = gd.hdbscan(X, 25, metric="cosine", index="brute", **options)
    result = gd.hdbscan(X, 25, metric="cosine", index="hnsw", **options)
    assert result.score(exact.labels)["ari"] > 0.98
    assert (result.hierarchy.core_distances >= exact.hierarchy.core_distances).all()
    assert result.stats["approximate"]


def test_no_row_is_searched_twice_under_weights():
    calls = [
        gd.hdbscan(X, 25, 10, index="hnsw", weights=weights).stats["distance_calls"]
        for weights in (None, 1 + (np.arange(len(X)) == 0))
    ]
    assert calls[1] < 1.1 * calls[0]


def test_groups_that_no_nearest_neighbour_leaves_are_joined_in_the_hierarchy():
    rng = np.random.default_rng(0)
    tight = np.repeat(rng.normal(size=(20, 8)), 60, axis=0) + rng.normal(0, 0.01, (1200, 8))
    heights = [
        gd.hdbscan(tight, 5, index=index).hierarchy.to_linkage()[-19:, 2]
        for index in ("hnsw", "brute")
    ]
    np.testing.assert_allclose(*heights, rtol=0.1)


def test_wide_groups_are_joined_at_about_their_nearest_pairs():
    rng = np.random.default_rng(0)
    blobs = np.repeat(rng.normal(size=(12, 64)), 250, axis=0) + rng.normal(0, 0.7, (3000, 64))
    ours, exact = (
        gd.hdbscan(blobs, 10, index=index).hierarchy.to_linkage()[-11:, 2]
        for index in ("hnsw", "brute")
    )
    np.testing.assert_allclose(ours, exact, rtol=0.01)


def test_the_recall_is_that_of_all_rows():
    noise = np.random.default_rng(0).normal(size=(1500, 40))
    exact = gd.Lookup(noise, index="brute").nearest(10)
    lookup = gd.Lookup(noise, index=CARELESS)
    shared = [
        np.isin(a.rows[1:], b.rows).mean() for a, b in zip(exact, lookup.nearest(10), strict=True)
    ]
    assert np.mean(shared) < 0.9
    recall = gd.hdbscan(noise, 10, index=CARELESS).stats["recall"]
    assert recall == pytest.approx(np.mean(shared), abs=0.04)


def test_auto_never_chooses_it():
    stats = gd.hdbscan(X, 25, metric="cosine").stats
    assert "hnsw" not in stats["reason"] and "approximate" not in stats


@pytest.mark.parametrize("index", ["hnsw", CARELESS])
def test_a_result_stays_marked(index, tmp_path):
    result = gd.hdbscan(X, 25, metric="cosine", index=index)
    result.save(tmp_path / "topics.gdbscan")
    loaded = gd.load(tmp_path / "topics.gdbscan")
    cuts = result.hierarchy.cut(0.1), loaded.hierarchy.cut(0.1)
    for each in result, loaded, pickle.loads(pickle.dumps(result)), result.filled(), *cuts:
        assert each.stats["approximate"] and each.stats["recall"] == result.stats["recall"]
        assert "approximate" in repr(each)
    assert loaded.predict(X[:50]).tolist() == result.labels[:50].tolist()


@pytest.mark.parametrize(
    "algorithm", [lambda **o: gd.dbscan(X, 0.1, **o), lambda **o: gd.hdbscan(X, 25, **o)]
)
def test_predict_searches_the_graph_once_that_pays(algorithm):
    built = []

    class Free(HNSW):
        def cost(self, space, need):
            return 0

        def build(self, space, need, run):
            built.append(space.n)
            return super().build(space, need, run)

    new = topics(5000, seed=1)
    result = algorithm(metric="cosine", index=Free())
    exact = algorithm(metric="cosine", index="brute").predict(new)
    for _ in range(2):
        assert (result.predict(new) == exact).mean() > 0.98
        assert len(built) == 2


def careless_distances(n_jobs):
    return gd.hdbscan(X, 25, index=CARELESS, n_jobs=n_jobs).hierarchy.to_linkage()[:, 2].tolist()


def test_threads_change_nothing_and_no_setting_is_changed():
    before = faiss.omp_get_max_threads()
    assert careless_distances(1) == careless_distances(2) == careless_distances(5)
    assert faiss.omp_get_max_threads() == before


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_works_after_a_fork():
    in_parent = careless_distances(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(careless_distances, [2]).get(120) == in_parent


def test_ctrl_c_does_not_wait_for_a_long_call_of_faiss():
    released = threading.Event()
    returned = threading.Event()

    def long_call():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)
        returned.set()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            graph._in_background(2, long_call)
        assert not returned.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, before)


def test_few_rows():
    assert gd.dbscan(np.empty((0, 3)), 1, index="hnsw").n_clusters == 0
    for n in 1, 2, 4:
        assert gd.hdbscan(X[:n], 5, index="hnsw").labels.tolist() == [-1] * n
        assert gd.dbscan(X[:n], np.inf, 1, index="hnsw").labels.tolist() == [0] * n


def test_a_far_outlier_costs_no_recall():
    assert gd.hdbscan(np.vstack([X, X[:1] * 1e12]), 25, index="hnsw").stats["recall"] > 0.95


@pytest.mark.parametrize(("objects", "metric"), [(["a", "b"], None), (X[:9], "manhattan")])
def test_other_metrics_are_refused(objects, metric):
    with pytest.raises(ValueError, match="Euclidean or the cosine"):
        gd.dbscan(objects, 1, metric=metric, index="hnsw")


@pytest.mark.parametrize("value", [1, 2.5, "16"])
def test_bad_options_are_named(value):
    with pytest.raises(ValueError, match="links must be a whole number"):
        HNSW(links=value)


def test_being_installed_does_not_load_faiss():
    code = "import sys, gdbscan; gdbscan.dbscan([1, 2], 1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gdbscan_faiss" in loaded and "faiss" not in loaded


def test_by_name_from_the_command(tmp_path):
    np.savetxt(tmp_path / "vectors.csv", X[:300, :3], delimiter=",", header="x,y,z", comments="")
    command = [sys.executable, "-m", "gdbscan", "cluster", tmp_path / "vectors.csv"]
    options = ["-cx", "-cy", "-cz", "--index=hnsw", "--metric=cosine", "--eps=0.1"]
    done = subprocess.run(command + options, capture_output=True, text=True, check=True)
    assert len(done.stdout.splitlines()) == 301
    assert "approximate" in done.stderr.lower()


def test_the_examples_run():
    readme = Path(__file__).parents[1] / "README.md"
    in_readme = doctest.testfile(str(readme), module_relative=False, optionflags=doctest.ELLIPSIS)
    in_source = doctest.testmod(sys.modules["gdbscan_faiss"])
    for outcome in in_readme, in_source:
        assert outcome.attempted and not outcome.failed
