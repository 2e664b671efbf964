"""faiss's HNSW graph over the rows of a matrix. It gives row numbers, and never distances.

The graph holds the points as 16-bit floats, which halves the memory that a search reads. They are
first centred and scaled, so that this range suits them whatever their units.

The graph is the same for any number of threads: faiss builds it deterministically, and the batches
in which it gets the points have a fixed size.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import faiss
import numpy as np
from numpy.typing import NDArray

import gdbscan as gd

T = TypeVar("T")
Rows = NDArray[np.intp]
Floats = NDArray[np.float64]

NONE = -1
"""What faiss puts in place of a row where it has found too few."""

_BATCH = 2048  # Rows for one call of faiss. It takes under a second, after which Ctrl-C is heard.
# A search that descends from the top layer keeps this many times as many candidates as one that
# starts at its own row, to reach a similar recall.
_DESCENT = 4
_FARTHEST = 6e4  # Scaled coordinates are clipped to this, since 16-bit floats end at 65,504.


class Graph:
    """The graph over `points`, which have the shape (n, d)."""

    def __init__(self, points: Floats, links: int, ef_construction: int, run: gd.Run) -> None:
        self.n, dimensions = points.shape
        # Medians, unlike means and ranges, are not thrown off by a few points that lie far out.
        sample = points[:: self.n // _BATCH + 1] if self.n else np.zeros((1, dimensions))
        self._centre = np.median(sample, axis=0)
        offsets = abs(sample - self._centre).max(axis=1, initial=0)
        self._spread = float(np.median(offsets[offsets > 0])) if offsets.any() else 1.0

        # The type stubs of faiss lack several of the attributes that are used here.
        self._index = cast(Any, faiss.index_factory(dimensions, f"HNSW{links},SQfp16"))
        self._index.hnsw.efConstruction = ef_construction

        def add_up_to(rows: Rows) -> Iterator[None]:
            while (start := self._index.ntotal) <= rows[-1]:
                batch = self._scaled(points[start : start + _BATCH])
                yield _on_threads(run.workers, self._index.add, batch)

        # The run hands out rows in batches of its own, to show progress. `add_up_to` catches up
        # with each of those in batches of the fixed size.
        for _ in run.stream(add_up_to, np.arange(self.n), threads=False):
            pass

    def near_points(self, points: Floats, k: int, ef: int) -> Rows:
        """About the k nearest rows of each point, in k columns. `ef` is HNSW's `ef_search`."""
        options = _keeping(max(_DESCENT * ef, k))
        _, rows = _on_threads(1, self._index.search, self._scaled(points), k, params=options)
        return rows

    def near_rows(self, rows: Rows, points: Floats, k: int, ef: int) -> Rows:
        """`near_points` for the `points` of the graph's own `rows`.

        Each search starts at the row itself, in the lowest layer. That is quicker than a descent
        from the top, which may also end in the wrong region.
        """
        queries = self._scaled(points)
        starts = rows.astype(np.int32)
        to_starts = np.zeros(len(rows), np.float32)
        distances = np.empty((len(rows), k), np.float32)
        found = np.empty((len(rows), k), np.int64)
        options = _keeping(max(ef, k))
        # faiss offers this search only with pointers for its arguments.
        arrays: list[NDArray[Any]] = [queries, starts, to_starts, distances, found]
        x, *buffers = map(faiss.swig_ptr, arrays)
        _on_threads(1, self._index.search_level_0, len(rows), x, k, *buffers, params=options)
        return found

    def scan(self, queries: Floats, points: Floats, k: int, run: gd.Run) -> Rows:
        """The true k nearest of all `points` for each query, by comparing every pair."""
        scaled = self._scaled(queries)
        heap = _on_threads(1, faiss.ResultHeap, len(queries), k)

        def compare(start: int) -> None:
            batch = self._scaled(points[start : start + _BATCH])
            distances, rows = faiss.knn(scaled, batch, min(k, len(batch)))
            heap.add_result(distances, rows + start)

        for start in range(0, len(points), _BATCH):
            _on_threads(run.workers, compare, start)
        _on_threads(1, heap.finalize)
        return heap.I

    def links(self) -> gd.Pairs:
        """Each link of each layer. Two rows may be linked several times, and either way round."""
        # faiss keeps all links in one array. The slots of row i begin at `starts[i]`, and unused
        # slots hold NONE.
        heads = faiss.vector_to_array(self._index.hnsw.neighbors)
        starts = faiss.vector_to_array(self._index.hnsw.offsets).astype(np.intp)
        slots = np.flatnonzero(heads != NONE)
        tails = starts.searchsorted(slots, "right") - 1
        return gd.Pairs(tails, heads[slots].astype(np.intp))

    def _scaled(self, points: Floats) -> NDArray[np.float32]:
        scaled = (points - self._centre) / self._spread
        return np.ascontiguousarray(scaled.clip(-_FARTHEST, _FARTHEST, out=scaled), np.float32)


def _keeping(candidates: int) -> faiss.SearchParametersHNSW:
    """The options of a search that keeps this number of candidates."""
    options = faiss.SearchParametersHNSW()
    options.efSearch = candidates
    return options


def _on_threads(count: int, function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a function of faiss with `count` OpenMP threads, and leave faiss's setting as it was.

    OpenMP keeps a pool for each calling thread, which would hang a forked child. So a call on
    several threads is made from a short-lived one, whose pool ends with it.
    """

    def call() -> T:
        before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(count)
        try:
            return function(*args, **options)
        finally:
            faiss.omp_set_num_threads(before)

    if count == 1:
        return call()
    with ThreadPoolExecutor(1) as caller:
        return caller.submit(call).result()
