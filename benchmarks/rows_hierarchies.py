"""HDBSCAN and OPTICS. The peers remove equal edges one at a time, so a few labels may differ."""

import math
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import Claim, Race, peak_bytes, seconds
from inputs import column, earlier_release, some, words
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

import gdbscan as gd

SIZE, MIN_SAMPLES = 25, 10


def blobs(n, d, centres=30):
    rng = np.random.default_rng(0)
    which, spread = rng.integers(centres, size=n), rng.uniform(0.5, 3, centres)
    points = (
        rng.uniform(0, 100, (centres, d))[which] + rng.normal(size=(n, d)) * spread[which, None]
    )
    noise = rng.random(n) < 0.05
    points[noise] = rng.uniform(0, 100, (noise.sum(), d))
    return points


def embeddings(n, d=384):
    """Unit vectors around topics, with a spectrum that falls as that of text embeddings does."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100, d))[rng.integers(100, size=n)] + rng.normal(size=(n, d))
    points = (points / np.arange(1, d + 1) ** 0.4) @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    return points / np.linalg.norm(points, axis=1, keepdims=True)


INPUTS = {
    "400k points in 2-D": partial(blobs, 400_000, 2),
    "100k points in 10-D": partial(blobs, 100_000, 10),
    "20k embeddings": partial(embeddings, 20_000),
}


def alike(ours, labels, least=0.99):
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(ours.labels, labels) > least


def same_weight(ours, weights):
    return math.isclose(ours.hierarchy.to_linkage()[:, 2].sum(), np.sum(weights), rel_tol=1e-6)


def hdbscan_rs(points, size=SIZE, min_samples=MIN_SAMPLES):
    from hdbscan_rs import HDBSCAN

    return HDBSCAN(min_cluster_size=size, min_samples=min_samples).fit_predict(points)


def fast_hdbscan(points):
    from fast_hdbscan import HDBSCAN

    return HDBSCAN(min_cluster_size=SIZE, min_samples=MIN_SAMPLES - 1).fit_predict(points)


def quitefastmst(points):
    from quitefastmst import mst_euclid

    return mst_euclid(points, M=MIN_SAMPLES - 1)[0]


def scikit_learn(points):
    from sklearn.cluster import HDBSCAN

    return HDBSCAN(SIZE, MIN_SAMPLES, algorithm="brute", n_jobs=-1, copy=False).fit_predict(points)


def on_points(source, peer, target):
    points = INPUTS[source]()
    return Race(
        partial(gd.hdbscan, points, SIZE, MIN_SAMPLES), partial(peer, points), alike, target
    )


def places(n):
    name = "geo_cities500.csv.gz"
    rows = np.array([column(name, "latitude"), column(name, "longitude")], float).T
    return np.random.default_rng(0).permutation(rows)[:n]


def against_tree_alone(make):
    points = make()
    ours = partial(gd.hdbscan, points, SIZE, MIN_SAMPLES)
    return Race(ours, partial(quitefastmst, points), same_weight, target=2)


def titles():
    """Stack Overflow's titles under all-MiniLM-L6-v2, which are embedded once and kept."""
    kept = Path(tempfile.gettempdir()) / "gdbscan-benchmark-titles.npy"
    if not kept.exists():
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise FileNotFoundError("install sentence-transformers") from None
        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        np.save(kept, model.encode(column("titles_stackoverflow.csv.gz", "title")))
    return np.load(kept)


def in_earlier_release(objects, *sizes, **options):
    """The best seconds and the labels of release 0.2.0."""
    folder = earlier_release()
    script = (
        "import pickle, sys, timeit, gdbscan\n"
        "points = pickle.load(sys.stdin.buffer)\n"
        f"call = lambda: gdbscan.hdbscan(points, *{sizes}, **{options}).labels\n"
        "labels = call()\n"
        "pickle.dump((min(timeit.repeat(call, number=1, repeat=3)), labels), sys.stdout.buffer)"
    )
    done = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(objects),
        cwd=folder,
        env=os.environ | {"PYTHONPATH": folder},
    )
    return pickle.loads(done)


def against_earlier_release(make, target, *sizes, **options):
    objects = make()
    ours = partial(gd.hdbscan, objects, *sizes, **options)
    earlier, labels = in_earlier_release(objects, *sizes, **options)

    def judge(result):
        ratio = earlier / min(seconds(ours) for _ in range(3))
        return f"{ratio:.1f}x", f"{target}x", ratio >= target, np.array_equal(result.labels, labels)

    return Claim(ours, judge)


def place_names(n):
    return some(column("names_places_europe.csv.gz", "name"), n)


def large_count(count=500):
    points = blobs(40_000, 2)
    peer = partial(hdbscan_rs, points, count, count)
    return Race(partial(gd.hdbscan, points, count), peer, alike, target=2)


def small(n, d, before):
    """After so many earlier calls."""
    from sklearn.cluster import HDBSCAN

    points = blobs(n, d, 10)
    for _ in range(before):
        gd.hdbscan(points)
    peer = partial(HDBSCAN(SIZE, MIN_SAMPLES, copy=False).fit_predict, points)
    return Race(partial(gd.hdbscan, points, SIZE, MIN_SAMPLES), peer, alike, target=1)


def against_matrix(data, distances, target, **options):
    """Whole-number distances tie everywhere, so only the trees can be compared."""
    from sklearn.cluster import HDBSCAN

    return Race(
        partial(gd.hdbscan, data, 5, **options),
        lambda: HDBSCAN(5, metric="precomputed", copy=distances is np.asarray).fit(distances(data)),
        lambda ours, theirs: same_weight(ours, theirs._single_linkage_tree_["value"]),
        target,
    )


def on_strings():
    def distances(strings):
        return process.cdist(strings, strings, scorer=Levenshtein.distance, dtype=float, workers=-1)

    return against_matrix(words(15_000), distances, 3)


def on_matrix():
    from scipy.spatial.distance import pdist, squareform

    return against_matrix(squareform(pdist(blobs(8000, 3))), np.asarray, 2, metric="precomputed")


def on_two_towns(side=45):
    import networkx
    from scipy.sparse.csgraph import dijkstra

    towns, rng = (
        networkx.disjoint_union(*[networkx.grid_2d_graph(side, side)] * 2),
        np.random.default_rng(0),
    )
    networkx.set_edge_attributes(towns, {e: rng.integers(20, 200) for e in towns.edges}, "weight")
    towns.add_edge(0, side * side, weight=10**6)
    return against_matrix(
        networkx.to_scipy_sparse_array(towns), dijkstra, 2, metric="shortest_path"
    )


def many_words():
    strings = words(200_000)

    def judge(result):
        memory, cut = peak_bytes(), result.hierarchy.cut(2)
        return (
            "",
            "under 1 GB",
            memory < 1e9,
            np.array_equal(cut.labels, gd.dbscan(strings, 2).labels),
        )

    return Claim(partial(gd.hdbscan, strings, 5), judge)


def optics_against_scikit_learn():
    from sklearn.cluster import OPTICS

    points = blobs(10_000, 2)

    def ours():
        return gd.optics(points, MIN_SAMPLES).xi()

    def agree(valleys, theirs):
        return np.allclose(valleys.ordering.reachability, theirs.reachability_)

    return Race(ours, partial(OPTICS(min_samples=MIN_SAMPLES).fit, points), agree, target=100)


def optics_against_hdbscan():
    points = blobs(1_000_000, 2)

    def agree(ordering, result):
        return np.array_equal(ordering.cut(0.05).labels, result.hierarchy.cut(0.05).labels)

    peer = partial(gd.hdbscan, points, SIZE, MIN_SAMPLES)
    return Race(partial(gd.optics, points, MIN_SAMPLES), peer, agree, target=0.2)


def opaque_metric(method):
    points = blobs(4000, 5, 12)
    objects, metric = points.tolist(), gd.Metric(math.dist, triangle=True)

    def judge(result):
        ratio = len(points) * (len(points) - 1) / 2 / result.stats["distance_calls"]
        built_in = method(points, min_samples=MIN_SAMPLES)
        field = "labels" if method is gd.hdbscan else "reachability"
        right = np.allclose(getattr(result, field), getattr(built_in, field))
        return f"{ratio:.1f}x fewer calls", "5x", ratio >= 5, right

    return Claim(partial(method, objects, min_samples=MIN_SAMPLES, metric=metric), judge)


ROWS = {
    **{
        f"HDBSCAN, {source}; {name}": partial(on_points, source, peer, target)
        for source, name, peer, target in [
            *(
                (source, *peer)
                for source in list(INPUTS)[:2]
                for peer in [
                    ("hdbscan-rs", hdbscan_rs, 4),
                    ("fast_hdbscan", fast_hdbscan, 1),
                ]
            ),
            ("20k embeddings", "hdbscan-rs", hdbscan_rs, 2),
            ("20k embeddings", "scikit-learn", scikit_learn, 2),
        ]
    },
    **{
        f"Small: HDBSCAN, {n:,} points in {d}-D, {when}; scikit-learn": partial(small, n, d, before)
        for n, d in [(300, 2), (1000, 2), (3000, 12)]
        for when, before in [("first calls", 0), ("after 600 calls", 600)]
    },
    **{
        f"HDBSCAN, {name}; quitefastmst's tree alone": partial(against_tree_alone, make)
        for name, make in [
            ("123k places", partial(places, 123_000)),
            ("400k points in 2-D", INPUTS["400k points in 2-D"]),
            ("200k points in 3-D", partial(blobs, 200_000, 3)),
            ("100k points in 10-D", INPUTS["100k points in 10-D"]),
        ]
    },
    "HDBSCAN, 20k real embeddings; our 0.2.0": partial(
        against_earlier_release, titles, 2, 15, 10, metric="cosine"
    ),
    **{
        f"HDBSCAN, {n // 1000}k {name}; our 0.2.0": partial(
            against_earlier_release, partial(make, n), 3, 5
        )
        for name, make, n in [
            ("words", words, 50_000),
            ("words", words, 200_000),
            ("place names", place_names, 50_000),
        ]
    },
    "HDBSCAN, 15k words; rapidfuzz and scikit-learn": on_strings,
    "HDBSCAN, 40k points in 2-D, min_samples 500; hdbscan-rs": large_count,
    "HDBSCAN, a matrix of 8k rows; scikit-learn": on_matrix,
    "HDBSCAN, two far towns of 2k junctions; SciPy and scikit-learn": on_two_towns,
    "HDBSCAN, 200k words": many_words,
    "OPTICS, 10k points; scikit-learn": optics_against_scikit_learn,
    "OPTICS, 1M points in 2-D; our HDBSCAN": optics_against_hdbscan,
    "HDBSCAN, an opaque metric, 4k points; all pairs": partial(opaque_metric, gd.hdbscan),
    "OPTICS, an opaque metric, 4k points; all pairs": partial(opaque_metric, gd.optics),
}
