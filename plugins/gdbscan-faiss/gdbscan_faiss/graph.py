"""An HNSW graph over the rows of a matrix, built by faiss. It gives row numbers, never distances.

HNSW (Malkov and Yashunin 2020) inserts every row by a search, which is slow. Here only the upper
layers are built that way, over a sample of the rows. The base layer links each row to its nearest
rows, which NN-descent (Dong et al. 2011) finds several times sooner.

The graph holds the points as 16-bit floats, which halves the memory that a search reads. They are
first centred and scaled, so that this range suits them whatever their units.

The graph is the same for any number of threads, since faiss builds both parts deterministically.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar, cast

import faiss
import numpy as np
from numpy.typing import NDArray

import gdbscan as gd

T = TypeVar("T")
Rows = NDArray[np.intp]
Floats = NDArray[np.float64]
Links = NDArray[np.int32]
"""A line of rows for each row. Short lines end in NONE."""

NONE = -1
"""What faiss puts in place of a row where it has found too few."""

_SCANNED = 4096  # The rows that a scan multiplies with its queries at a time.
_BATCH = 256  # The rows that are converted at a time. They stay in the processor's cache.
_SAMPLE = 512  # The rows from which the centre and the scale are taken.
_TREES = 4  # NN-descent starts from the leaves of this many random trees.
_MOST_ROUNDS = 20
_SETTLED = 0.4  # It stops after a round that changes the nearest rows of less than this share.
_THINNING = 5  # The upper layers hold about one row for this many that they leave out.
_UPPER_LAYERS = "HNSW16,SQfp16"  # In faiss's terms: M is 16, and the points are 16-bit floats.
# A search that descends from the upper layers keeps this many times as many candidates as one that
# starts at its own row, to reach a similar recall.
_DESCENT = 4
_FARTHEST = 6e4  # Scaled coordinates are clipped to this, since 16-bit floats end at 65,504.


class Graph:
    """The graph over `points`, which have the shape (n, d). The options are those of `HNSW`."""

    def __init__(self, points: Floats, links: int, ef_construction: int, run: gd.Run) -> None:
        self.n = len(points)
        self.links = links
        self._scaled = _Scaling(points)
        self._storage = _stored(points, self._scaled, run)
        self._nearest, distances = _nn_descent(self._storage, links, run.workers)

        self._upper_rows = _covering_sample(self._nearest[:, :_THINNING])
        self._upper = cast(Any, faiss.index_factory(self._storage.d, _UPPER_LAYERS))
        self._upper.hnsw.efConstruction = ef_construction
        _in_background(run.workers, self._upper.add, self._scaled(points[self._upper_rows]))
        tails, heads = _links_of(self._upper)
        self.long_links = gd.Pairs(self._upper_rows[tails], self._upper_rows[heads])
        """The links of the upper layers. Two rows may be linked several times, either way round."""

        others = _other_links(self._nearest, distances, self.long_links)
        self._base = _single_layer(self._storage, np.hstack([self._nearest, others]))

    def near_rows(self, rows: Rows, points: Floats, k: int, ef: int) -> Rows:
        """About the k nearest rows of each of the graph's own `rows`, in k columns.

        `points` holds the points of all rows. `ef` is HNSW's `ef_search`.
        """
        if k <= 1 + self.links:  # The row itself and its links are enough.
            return np.column_stack([rows, self._nearest[rows, : k - 1]])
        return self._search_from(rows, self._scaled(points[rows]), k, ef)

    def near_points(self, points: Floats, k: int, ef: int) -> Rows:
        """`near_rows` for new points. Each search starts where the upper layers lead it."""
        queries = self._scaled(points)
        _, entries = _on_threads(1, self._upper.search, queries, 1, params=_keeping(_DESCENT * ef))
        return self._search_from(self._upper_rows[entries[:, 0]], queries, k, _DESCENT * ef)

    def scan(self, queries: Floats, k: int, run: gd.Run) -> Rows:
        """The true k nearest rows of each query, by comparing it with every row."""
        scaled = self._scaled(queries)

        def nearest_in_batch(start: int) -> tuple[NDArray[np.float32], Rows]:
            batch = self._storage.reconstruct_n(start, min(_SCANNED, self.n - start))
            distances, rows = faiss.knn(scaled, batch, min(k, len(batch)))
            return distances, rows + start

        found = run.map(partial(_on_threads, 1, nearest_in_batch), range(0, self.n, _SCANNED))
        distances, rows = (np.hstack(parts) for parts in zip(*found, strict=True))
        return np.take_along_axis(rows, distances.argsort(axis=1, kind="stable")[:, :k], axis=1)

    def _search_from(self, starts: Rows, queries: NDArray[np.float32], k: int, ef: int) -> Rows:
        """Search the base layer for the k nearest rows of each query, from its row in `starts`."""
        stored = _on_threads(1, self._storage.reconstruct_batch, starts)
        to_starts = np.square(queries - stored).sum(axis=1)
        distances = np.empty((len(starts), k), np.float32)
        found = np.empty((len(starts), k), np.int64)
        options = _keeping(max(ef, k))
        # faiss offers this search only with pointers for its arguments.
        arrays: list[NDArray[Any]] = [queries, starts.astype(np.int32), to_starts, distances, found]
        x, *buffers = map(faiss.swig_ptr, arrays)
        _on_threads(1, self._base.search_level_0, len(starts), x, k, *buffers, params=options)
        return found


class _Scaling:
    """Turns points into 32-bit floats near the origin, whose typical largest coordinate is 1."""

    def __init__(self, points: Floats) -> None:
        n, dimensions = points.shape
        sample = points[:: n // _SAMPLE + 1] if n else np.zeros((1, dimensions))
        # Medians, unlike means and ranges, are not thrown off by a few points that lie far out.
        self._centre = np.median(sample, axis=0)
        offsets = abs(sample - self._centre).max(axis=1, initial=0)
        self._spread = float(np.median(offsets[offsets > 0])) if offsets.any() else 1.0

    def __call__(self, points: Floats) -> NDArray[np.float32]:
        scaled = points - self._centre
        scaled /= self._spread
        scaled.clip(-_FARTHEST, _FARTHEST, out=scaled)
        return np.ascontiguousarray(scaled, np.float32)


# The steps of a build.


def _stored(points: Floats, scaled: _Scaling, run: gd.Run) -> Any:
    """A flat index that holds the scaled points as 16-bit floats."""
    storage = cast(Any, faiss.index_factory(points.shape[1], "SQfp16"))
    # `add` would copy all earlier rows as it grows, so the threads fill the array in place.
    storage.ntotal = len(points)
    storage.codes.resize(storage.ntotal * storage.code_size)
    codes = faiss.rev_swig_ptr(storage.codes.data(), storage.codes.size())
    codes = codes.reshape(storage.ntotal, storage.code_size)

    def encode(start: int) -> None:
        batch = slice(start, start + _BATCH)
        codes[batch] = storage.sa_encode(scaled(points[batch]))

    run.map(partial(_on_threads, 1, encode), range(0, len(points), _BATCH))
    return storage


def _nn_descent(storage: faiss.Index, k: int, threads: int) -> tuple[Links, NDArray[np.float32]]:
    """About the k nearest other rows of each row, nearest first, and their squared distances."""
    shape = storage.ntotal, k
    if storage.ntotal < 2:
        return np.full(shape, NONE, np.int32), np.zeros(shape, np.float32)
    descent = cast(Any, faiss).DeterministicNNDescent()
    descent.K = k  # The nearest rows that each row keeps.
    descent.R = k  # The reverse neighbours that it also compares in a round.
    descent.ntrees = _TREES
    # One call for each step, so that little work goes on after Ctrl-C.
    _in_background(threads, descent.init, storage)
    for _ in range(_MOST_ROUNDS):
        changed = _in_background(threads, descent.round, storage)
        if changed < _SETTLED * storage.ntotal:
            break
    nearest = faiss.vector_to_array(descent.ids)
    distances = faiss.vector_to_array(descent.dis)
    return nearest.reshape(shape), distances.reshape(shape)


def _covering_sample(nearest: Links) -> Rows:
    """The rows of the upper layers: those that come before all their nearest in a random order.

    Unlike a plain sample, this one has a row in each group that no link of
    `nearest` leaves, so the upper layers join all such groups.
    """
    ranks = np.random.default_rng(0).permutation(len(nearest))
    ranks_of_nearest = np.where(nearest == NONE, len(nearest), ranks[nearest])
    return np.flatnonzero(ranks < ranks_of_nearest.min(axis=1))


def _other_links(nearest: Links, distances: NDArray[np.float32], long_links: gd.Pairs) -> Links:
    """Up to k more links for each row of the base layer, beside those to its k `nearest`.

    They are first its long links, which lead a search out of a dense group. Then come the
    rows that have it among their nearest, since a search may have no other way to reach them.
    """
    n, k = nearest.shape
    kth_distances = distances[:, -1].copy()
    # A row that is nearer than its neighbour's k-th is among that one's nearest already.
    is_one_way = (nearest != NONE) & (distances >= kth_distances[nearest])
    tails = np.concatenate([long_links.p, nearest[is_one_way]])
    heads = np.concatenate([long_links.q, is_one_way.nonzero()[0]])

    order = np.argsort(tails, kind="stable")
    tails, heads = tails[order], heads[order]
    counts = np.bincount(tails, minlength=n)
    starts = np.cumsum(counts) - counts
    slots = np.arange(len(tails)) - starts[tails]  # They count from 0 in each row.
    fits = slots < k
    others = np.full((n, k), NONE, np.int32)
    others[tails[fits], slots[fits]] = heads[fits]
    return others


# faiss's HNSW index. It keeps the links of all rows and layers in the array `neighbors`. The slots
# of row i begin at `offsets[i]`, and unused slots hold NONE. Its type stubs lack these attributes.


def _links_of(index: Any) -> tuple[Rows, Rows]:
    """The two ends of each link, in every layer."""
    heads = faiss.vector_to_array(index.hnsw.neighbors)
    offsets = faiss.vector_to_array(index.hnsw.offsets).astype(np.intp)
    slots = np.flatnonzero(heads != NONE)
    tails = offsets.searchsorted(slots, "right") - 1
    return tails, heads[slots].astype(np.intp)


def _single_layer(storage: faiss.Index, links: Links) -> Any:
    """An HNSW index over a filled storage, whose only layer has these links."""
    n, width = links.shape
    index = cast(Any, faiss).IndexHNSW(storage, width // 2)  # A base layer has 2 M slots a row.
    faiss.copy_array_to_vector(links.ravel(), index.hnsw.neighbors)
    faiss.copy_array_to_vector(np.arange(n + 1, dtype=np.uint64) * width, index.hnsw.offsets)
    faiss.copy_array_to_vector(np.ones(n, np.int32), index.hnsw.levels)
    index.hnsw.max_level = 0
    index.hnsw.entry_point = 0
    index.ntotal = n
    return index


def _keeping(candidates: int) -> faiss.SearchParametersHNSW:
    """The options of a search that keeps this number of candidates."""
    options = faiss.SearchParametersHNSW()
    options.efSearch = candidates
    return options


# Threads.


def _on_threads(count: int, function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a function of faiss with `count` OpenMP threads, and leave faiss's setting as it was."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(count)
    try:
        return function(*args, **options)
    finally:
        faiss.omp_set_num_threads(before)


def _in_background(count: int, function: Callable[..., T], *args: Any) -> T:
    """`_on_threads` for a long call. It is made from a short-lived thread, while this one waits.

    So Ctrl-C is heard at once, though the call itself runs to its end. And OpenMP's pool of
    threads, which would hang a forked child, ends with the thread that started it.
    """
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(_on_threads(count, function, *args))
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=call, daemon=True)  # The process need not wait for it to exit.
    thread.start()
    thread.join()
    return outcome.result()
