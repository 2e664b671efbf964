"""The approximate index of the plugin gdbscan-faiss, which must be installed."""

import importlib.util
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import Race, peak_megabytes, verdict
from inputs import column
from sklearn.metrics import adjusted_rand_score

import gdbscan as gd

SIZE, MIN_SAMPLES = 25, 10
TEXTS = {
    "titles_stackoverflow.csv.gz": "title",
    "titles_dblp_acm.csv.gz": "title",
    "logs_loghub.csv.gz": "message",
    "names_products_abt_buy.csv": "title",
    "names_patent_assignees.csv": "person_name",
    "names_places_europe.csv.gz": "name",
}


def require(module):
    if importlib.util.find_spec(module) is None:
        raise FileNotFoundError(f"install {module.replace('_', '-')}")


def texts():
    """100k distinct titles, logs and names under all-MiniLM-L6-v2, embedded once and kept."""
    kept = Path(tempfile.gettempdir()) / "gdbscan-benchmark-texts.npy"
    if not kept.exists():
        require("sentence_transformers")
        from sentence_transformers import SentenceTransformer

        distinct = {text.lower(): None for source in TEXTS.items() for text in column(*source)}
        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        np.save(kept, model.encode(list(distinct)[:100_000]))
    return np.load(kept)


def hdbscan(points, index):
    return gd.hdbscan(points, SIZE, MIN_SAMPLES, metric="cosine", index=index)


def fast_hdbscan(points):
    """Under the cosine distance it is approximate too, through pynndescent."""
    from fast_hdbscan import HDBSCAN

    return HDBSCAN(min_cluster_size=SIZE, min_samples=MIN_SAMPLES - 1, metric="cosine").fit(points)


def real_embeddings():
    require("gdbscan_faiss")
    points = texts()

    def is_near_exact(ours, _):
        return adjusted_rand_score(hdbscan(points, "auto").labels, ours.labels) >= 0.98

    ours = partial(hdbscan, points, "hnsw")
    return Race(ours, partial(fast_hdbscan, points), is_near_exact, target=2)


class Million:
    """One run over vectors around 100 topics, with a spectrum that falls as that of texts does."""

    def measure(self, n=1_000_000, d=384):
        require("gdbscan_faiss")
        rng = np.random.default_rng(0)
        centres = rng.standard_normal((100, d), np.float32)
        topics = rng.integers(len(centres), size=n)
        points = rng.standard_normal((n, d), np.float32)
        for topic, centre in enumerate(centres):
            points[topics == topic] += centre
        points /= np.arange(1, d + 1, dtype=np.float32) ** 0.4
        started = time.perf_counter()
        result = hdbscan(points, "hnsw")
        seconds = f"{time.perf_counter() - started:.0f} s"
        memory = peak_megabytes()
        # The exact result would take hours. It leaves the rim of each topic as noise, so only the
        # clustered rows are held to the topics.
        is_clustered = result.labels != -1
        ari = adjusted_rand_score(topics[is_clustered], result.labels[is_clustered])
        figure = (
            f"recall {result.stats['recall']:.2f}; {is_clustered.mean():.0%} are clustered, "
            f"at an ARI of {ari:.3f} to the topics"
        )
        return [seconds, "", figure, "it finishes", "yes", memory, verdict(ari >= 0.95)]


ROWS = {
    "HDBSCAN by hnsw, 100k real embeddings; fast_hdbscan": real_embeddings,
    "HDBSCAN by hnsw, 1M made embeddings": Million,
}
