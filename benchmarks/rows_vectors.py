"""Points, embeddings and places: against the dbscan package and scikit-learn, also Intel's."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from harness import Claim, Race, peak_bytes, seconds
from inputs import shared
from peers import same_clusters

import gdbscan as gd

MIN_SAMPLES = 10


def varied(n, d, clusters=40):
    """Gaussian clusters whose widths span a factor of ten, and 5% noise. The box grows with the
    number of clusters, so that the density stays."""
    rng, side = np.random.default_rng(0), 100 * (clusters / 40) ** (1 / d)
    which = rng.integers(clusters, size=n)
    points = rng.standard_normal((n, d))
    points *= np.geomspace(0.3, 3, clusters)[which, None]
    points += rng.uniform(0, side, (clusters, d))[which]
    points[::20] = rng.uniform(0, side, points[::20].shape)
    return points


def one_blob(n, d):
    """The worst case for a tree: no gaps, and every axis counts."""
    return np.random.default_rng(0).standard_normal((n, d))


def embeddings(topics, spread, decay, n=30_000, d=384):
    """Unit vectors around topics, and 10% strays. The variance falls off as in a text model's."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((topics, d))[rng.integers(topics, size=n)]
    rows += spread * rng.uniform(0.7, 1.3, (n, 1)) * rng.standard_normal((n, d))
    rows[::10] = rng.standard_normal(rows[::10].shape)
    rows = rows * np.arange(1.0, d + 1) ** -decay @ np.linalg.qr(rng.standard_normal((d, d)))[0]
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def table(name, standardize=False):
    import pandas as pd

    frame = pd.read_csv(shared(name)).select_dtypes("number")
    frame = (frame - frame.mean()) / frame.std() if standardize else frame
    return np.ascontiguousarray(frame, np.float64)


def agrees(points, eps, ours, labels, is_core, min_samples=MIN_SAMPLES):
    """The dbscan package loses up to 1% of the cores, so a direct count settles each dispute."""
    disputed = np.flatnonzero(ours.is_core != is_core)
    if len(disputed) > len(points) / 20:
        return False
    if len(disputed):
        from scipy.spatial import KDTree

        counts = KDTree(points).query_ball_point(points[disputed], eps, return_length=True)
        if not np.array_equal(counts >= min_samples, ours.is_core[disputed]):
            return False
    both = ours.is_core & is_core
    mine, theirs = ours.labels[both], labels[both]
    matches = len(np.unique(mine << 32 | theirs))
    return matches - min(len(np.unique(mine)), len(np.unique(theirs))) <= len(disputed)


def dbscan_package(points, eps):
    import dbscan

    return dbscan.DBSCAN(points, eps, MIN_SAMPLES)


def intelex(points, eps):
    from sklearnex.cluster import DBSCAN

    fit = DBSCAN(eps, min_samples=MIN_SAMPLES).fit(points)
    return fit.labels_, np.isin(np.arange(len(points)), fit.core_sample_indices_)


def against(peer, make, eps, target):
    points = make()
    return Race(
        lambda: gd.dbscan(points, eps, MIN_SAMPLES),
        lambda: peer(points, eps),
        lambda ours, theirs: agrees(points, eps, ours, *theirs),
        target,
    )


def cosine(make, eps):
    points, chord = make(), (2 * eps) ** 0.5
    return Race(
        lambda: gd.dbscan(points, eps, MIN_SAMPLES, metric="cosine"),
        lambda: intelex(points, chord),
        lambda ours, theirs: agrees(points, chord, ours, *theirs),
        target=2,
    )


def periodic(make, side, eps):
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import cKDTree

    points, metric = make() % side, gd.metric("euclidean", box=side)

    def peer():
        """The cores and their clusters. It is spared the borders."""
        n = len(points)
        tree = cKDTree(points, boxsize=side, balanced_tree=False, compact_nodes=False)
        pairs = tree.query_pairs(eps, output_type="ndarray")
        is_core = np.bincount(pairs.ravel(), minlength=n) + 1 >= MIN_SAMPLES
        p, q = pairs[is_core[pairs[:, 0]] & is_core[pairs[:, 1]]].T
        links = coo_array((np.ones(len(p), bool), (p, q)), (n, n))
        return connected_components(links, directed=False)[1], is_core

    def agree(ours, theirs):
        return np.array_equal(ours.is_core, theirs[1]) and agrees(points, eps, ours, *theirs)

    return Race(lambda: gd.dbscan(points, eps, MIN_SAMPLES, metric=metric), peer, agree, target=2)


def cities():
    from sklearn.cluster import DBSCAN

    rows = table("geo_cities500.csv.gz")
    places, population = rows[:, :2].copy(), rows[:, 2].astype(int)
    peer = DBSCAN(10 / 6371.0088, min_samples=100_000, metric="haversine", n_jobs=-1)
    return Race(
        lambda: gd.dbscan(places, 10, 100_000, metric="haversine", weights=population),
        lambda: peer.fit(np.radians(places), sample_weight=population),
        same_clusters,
        target=15,
    )


def documents(n, length=80, vocabulary=50_000):
    """TF-IDF rows. Half of a document's words follow Zipf's law, and half are its topic's."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, half = np.random.default_rng(0), length // 2
    words = (vocabulary ** rng.random((n, length))).astype(int) - 1
    topics = rng.integers(vocabulary, size=(n // 20, half))[rng.integers(n // 20, size=n)]
    words[:, :half] = np.take_along_axis(topics, (half ** rng.random((n, half))).astype(int), 1)
    entries = np.ones(words.size), (np.arange(n).repeat(length), words.ravel())
    return TfidfTransformer().fit_transform(sparse.csr_array(entries))


def against_scikit_learn(make, eps, metric, target):
    from sklearn.cluster import DBSCAN

    rows = make()
    return Race(
        lambda: gd.dbscan(rows, eps, MIN_SAMPLES, metric=metric),
        lambda: DBSCAN(eps, min_samples=MIN_SAMPLES, metric=metric).fit(rows),
        same_clusters,
        target,
    )


def large_balls(eps, min_samples):
    import dbscan

    points = varied(300_000, 3)
    return Race(
        lambda: gd.dbscan(points, eps, min_samples),
        lambda: dbscan.DBSCAN(points, eps, min_samples),
        lambda ours, theirs: agrees(points, eps, ours, *theirs, min_samples),
        target=2,
    )


def all_neighbours():
    points = np.random.default_rng(0).random((1_000_000, 2))

    def judge(result):
        peak = peak_bytes() / 1e6
        return f"{peak:.0f} MB", "600 MB", peak < 600, not result.labels.any()

    return Claim(lambda: gd.dbscan(points, 2, MIN_SAMPLES), judge)


def time_and_memory(millions, d, eps):
    points = varied(millions * 1_000_000, d, 40 * millions)
    work = partial(gd.dbscan, points, eps, MIN_SAMPLES)
    cores, memory = work().is_core.mean(), peak_bytes()
    return min(seconds(work) for _ in range(3)), memory, cores


def tenfold(d, eps):
    def in_new_process(millions):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(time_and_memory, millions, d, eps).result()

    def judge(_):
        time, memory, cores = np.divide(in_new_process(10), in_new_process(1))
        figure = f"{time:.1f}x time, {memory:.1f}x memory"
        return figure, "13x, 11x", time <= 13 and memory <= 11, abs(cores - 1) < 0.05

    points = varied(1_000_000, d)
    return Claim(lambda: gd.dbscan(points, eps, MIN_SAMPLES), judge)


LETTER = partial(table, "vectors_letter.csv.gz")
PROTEIN = partial(table, "vectors_protein_casp.csv.gz", standardize=True)

ROWS = {
    **{
        f"1M points in {d}-D, radius {eps}; dbscan": partial(
            against, dbscan_package, partial(varied, 1_000_000, d), eps, 3
        )
        for d, radii in [(2, [0.02, 0.3, 2]), (3, [0.2, 1, 3])]
        for eps in radii
    },
    # Each against the faster peer for it.
    **{
        f"{name}; {peer.__name__.removesuffix('_package')}": partial(against, peer, make, eps, 2)
        for name, peer, make, eps in [
            ("20k letters in 16-D", intelex, LETTER, 3),
            ("46k proteins in 9-D", dbscan_package, PROTEIN, 0.3),
            ("500k clustered in 5-D", dbscan_package, partial(varied, 500_000, 5), 0.7),
            ("100k clustered in 10-D", dbscan_package, partial(varied, 100_000, 10), 2.6),
            ("50k clustered in 20-D", dbscan_package, partial(varied, 50_000, 20), 4.2),
            ("50k of one blob in 10-D", intelex, partial(one_blob, 50_000, 10), 1.6),
            ("30k of one blob in 20-D", intelex, partial(one_blob, 30_000, 20), 3.45),
        ]
    },
    **{
        f"30k embeddings of 384 dimensions, {name}; intelex": partial(
            cosine, partial(embeddings, *shape), eps
        )
        for name, shape, eps in [
            ("100 topics", (100, 0.5, 0.4), 0.2),
            ("2,000 topics", (2000, 0.5, 0.4), 0.25),
            ("20 vague topics", (20, 1.5, 0.3), 0.58),
        ]
    },
    **{
        f"{name}; scikit-learn": partial(against_scikit_learn, make, eps, metric, target)
        for name, make, eps, metric, target in [
            ("Small: 100 points in 2-D", partial(varied, 100, 2), 15, "euclidean", 1),
            ("Small: 1,000 points in 2-D", partial(varied, 1000, 2), 1.5, "euclidean", 1),
            ("Small: 3,000 points in 3-D", partial(varied, 3000, 3), 1.5, "euclidean", 1),
            ("10k TF-IDF rows, cosine", partial(documents, 10_000), 0.3, "cosine", 2),
            ("10k TF-IDF rows, Euclidean", partial(documents, 10_000), 0.9, "euclidean", 2),
        ]
    },
    "300k points in 3-D, min_samples 2,000; dbscan": partial(large_balls, 2, 2000),
    **{
        f"200k points in a periodic box, {name}; cKDTree": partial(periodic, make, side, eps)
        for name, make, side, eps in [
            ("a gas in 3-D", partial(one_blob, 200_000, 3), 1, 0.021),
            ("clustered in 2-D", partial(varied, 200_000, 2), 80, 0.05),
        ]
    },
    "235k cities, haversine, weighted; scikit-learn": cities,
    "1M points that are all neighbours": all_neighbours,
    "1M to 10M points in 2-D at one density": partial(tenfold, 2, 0.05),
}
