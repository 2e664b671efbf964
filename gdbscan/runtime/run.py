"""The one way to run work on threads, with progress, timing and Ctrl-C.

`Run.map` applies a function to a list of tasks. `Run.stream` serves searches, whose time and output
for a row are not known ahead: it deals the rows out in *chunks*, and sizes each chunk by the time
that the last one took. A sweep of all rows by either is a *pass*.

Work comes in short steps, between which the calling thread takes a KeyboardInterrupt. No thread
outlasts its call, which makes forks safe.
"""

import contextlib
import functools
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from gdbscan.arrays import BLOCK, Rows
from gdbscan.docstrings import documented
from gdbscan.runtime import policy
from gdbscan.runtime.progress import Progress, ProgressOption
from gdbscan.runtime.threads import blas_limit, check_n_jobs, thread_count

T = TypeVar("T")
U = TypeVar("U")

_CHUNK_SECONDS = 0.03  # A chunk of this length hides its overhead, and keeps the bar moving.
_REMOTE_CHUNK_SECONDS = 1.0  # A chunk that waits for other processes has far more overhead.
_SHORTEST_SECONDS = 0.002  # The last chunks of a pass shrink, but not below this.
_LEAST_SHARED_CHUNK = 64  # Fewer rows than this are not worth handing to a thread.
_MAX_GROWTH = 16  # One quick chunk may be luck, so the next is at most this many times larger.
_PROCESSORS = os.cpu_count() or 1  # More threads than these help only tasks that wait.

ALONE_SECONDS = policy.Tunable(0.001)
"""Work that ends sooner than this is not worth a thread."""

SHORTEST_SLICE = policy.Tunable(1 << 15)
"""A pass over fewer items of an array than this is not worth a thread."""

_entered: ContextVar["Run | None"] = ContextVar("run", default=None)


@documented
class Run:
    """The threads, progress and statistics of one call. `bind` and `build` methods get one.

    Parameters
    ----------
    {n_jobs}
    {progress}

    Attributes
    ----------
    notes : dict
        Further entries for the result's `stats`, such as an approximate index's "recall".

    Examples
    --------
    >>> gd.Run(n_jobs=2).map(abs, [-1, -2, 3])
    [1, 2, 3]
    """

    def __init__(self, n_jobs: int | None = -1, progress: ProgressOption = False) -> None:
        check_n_jobs(n_jobs)
        self.n_jobs = n_jobs
        self.progress = Progress(progress)
        self.seconds: dict[str, float] = {}
        self.choices: list[tuple[str, str]] = []
        """Each index that was built, and why."""
        self.counters: list[Callable[[], int]] = []
        """Each gives the distance calls that one metric has had."""
        self.waiters = self.tasks = 0
        """With an executor: the threads that may wait on it at once, and the tasks it has had."""
        self.pool: Any = None
        """With an executor: its `Workers`."""
        self.notes: dict[str, Any] = {}
        """Further entries for `stats`."""
        self._sizes: dict[object, int] = {}  # The last size of chunk, for each remote producer.
        self._step = "neighbours"
        self._scope: contextlib.ExitStack | None = None
        self._threads: ThreadPoolExecutor | None = None

    @functools.cached_property
    def workers(self) -> int:
        """How many threads may work at once."""
        return thread_count(self.n_jobs)

    def __enter__(self) -> "Run":
        self._scope = contextlib.ExitStack()
        self._scope.callback(self.progress.close)
        self._scope.callback(_entered.reset, _entered.set(self))
        if self.n_jobs != -1:
            self._scope.enter_context(blas_limit.at_most(self.workers))
        return self

    def __exit__(self, *_: object) -> None:
        scope = self._scope
        self._scope = self._threads = None
        if scope is not None:
            scope.close()

    def at_end(self, action: Callable[[], object]) -> None:
        """Do this when the call ends, or at once if the run is not in a `with` block."""
        if self._scope is None:
            action()
        else:
            self._scope.callback(action)

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Name and time a step."""
        self._step, started = name, time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started

    def stats(self) -> dict[str, Any]:
        """The index and the reason for it, the distance calls, and the seconds of each step."""
        reasons = dict(reversed(self.choices))
        stats = {
            "index": ", ".join(reversed(reasons)) or None,
            "reason": "; ".join(reversed(reasons.values())) or "no predicate needed an index",
            "distance_calls": sum(count() for count in self.counters),
            "seconds": dict(self.seconds),
        }
        if self.tasks:
            stats["tasks"] = self.tasks
        return stats | self.notes

    def stream(
        self, produce: Callable[[Rows], Iterable[T]], rows: Rows, threads: bool
    ) -> Iterator[T]:
        """Everything that `produce(chunk)` yields for chunks of `rows`, in no fixed order.

        A producer bounds its own memory and time by yielding often: it is resumed only as
        fast as its results are taken.
        """
        self.progress.expect(len(rows))
        if self.waiters:
            yield from self._stream_remotely(produce, rows, threads)
            return
        chunks = _Chunks(produce, rows, _LEAST_SHARED_CHUNK if threads else 1, _CHUNK_SECONDS)
        # A pass starts on the calling thread, so that a short pass never starts another thread.
        deadline = time.perf_counter() + ALONE_SECONDS()
        while chunks.left:
            if threads and time.perf_counter() > deadline and self.workers > 1:
                break
            yield from self._on_this_thread(chunks)
        if chunks.left:
            # More threads than processors would only take turns, unless the producer waits.
            at_once = min(self.workers, _PROCESSORS) if chunks.keeps_busy else self.workers
            with blas_limit.single():  # The threads of BLAS would only compete with ours.
                yield from self._on_threads(chunks, at_once, share=2 * at_once)

    def map(self, function: Callable[[T], U], items: Sequence[T], rows: int = 0) -> list[U]:
        """`function` of each item, on threads. Each call should be short and release the GIL.

        For the progress bar, the items together stand for so many `rows`.
        """
        results: dict[int, U] = {}
        waiting = deque(enumerate(items))

        def work(reports: bool = False) -> None:
            try:
                for i, item in _drained(waiting):
                    results[i] = function(item)
                    if reports:
                        self.progress.leave(rows * len(waiting) // len(items), self._step)
            finally:
                waiting.clear()  # After an error or Ctrl-C, the other threads stop too.

        if rows:
            self.progress.expect(rows)
        # The calling thread works too, so a short pass does not wait for the others to start.
        n_threads = min(self.workers, len(items), _PROCESSORS) if len(items) > 1 else 1
        if n_threads == 1:
            work(reports=rows > 0)
        else:
            with self._pool(self.workers) as submit:
                helpers = [submit(work) for _ in range(n_threads - 1) if waiting]
                work(reports=rows > 0)
                for helper in helpers:
                    if not helper.cancel():
                        helper.result()
        if rows:
            self.progress.leave(0, self._step)
        return [results[i] for i in range(len(items))]

    def map_slices(self, function: Callable[[slice], U], n: int) -> list[U]:
        """`map` over one or more consecutive slices of n items, for a quick pass over arrays."""
        if n <= SHORTEST_SLICE():  # A small call is spared counting the cores.
            return [function(slice(0, n))]
        size = min(max(n // (4 * self.workers), SHORTEST_SLICE()), BLOCK // 4)
        starts = range(0, n, size)
        return self.map(function, [slice(start, min(start + size, n)) for start in starts])

    def _stream_remotely(
        self, produce: Callable[[Rows], Iterable[T]], rows: Rows, threads: bool
    ) -> Iterator[T]:
        """`stream` for a producer that sends its work to an executor, and waits for it."""
        # A round trip is slow, so a pass starts with the size that the last of its kind found.
        # Producers that are made from the same code are of one kind.
        kind = getattr(produce, "__code__", None)
        size = self._sizes.get(kind, 1 if threads else self.waiters)
        chunks = _Chunks(produce, rows, 1, _REMOTE_CHUNK_SECONDS, size)
        if threads:  # Many chunks run at once, since each may make many short trips.
            yield from self._on_threads(chunks, self.waiters, share=self.waiters // 8)
        while chunks.left:
            yield from self._on_this_thread(chunks)
        self._sizes[kind] = chunks.size

    def _on_this_thread(self, chunks: "_Chunks[T]") -> Iterator[T]:
        """The results of the next chunk."""
        job = chunks.next(share=1)
        while found := job.resume():
            yield from found
        self._finish(chunks, job)

    def _on_threads(self, chunks: "_Chunks[T]", workers: int, share: int) -> Iterator[T]:
        """The results of all chunks that are left, from so many threads.

        A chunk takes at most about `1 / share` of the rows that are left when it starts.
        """
        with self._pool(workers if self.waiters else self.workers) as submit:
            running: dict[Future[list[T]], _ChunkTask[T]] = {}
            while running or chunks.left:
                while chunks.left and len(running) <= workers:
                    job = chunks.next(share)
                    running[submit(job.resume)] = job
                for future in wait(running, 0.2, FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if found := future.result():
                        running[submit(job.resume)] = job
                        yield from found
                    else:
                        self._finish(chunks, job)

    def _finish(self, chunks: "_Chunks[T]", job: "_ChunkTask[T]") -> None:
        chunks.learn(job)
        self.progress.advance(job.size, self._step)

    @contextlib.contextmanager
    def _pool(self, workers: int) -> Iterator[Callable[[Callable[[], Any]], Future[Any]]]:
        """Gives a function that submits a task. Those not begun by the end are cancelled.

        The passes of the calling thread share one pool. A pass that starts within a task gets a new
        pool, since it must not wait for the threads of the pool that it runs on.
        """
        current = policy.current()
        pending: set[Future[Any]] = set()

        def submit(task: Callable[[], Any]) -> Future[Any]:
            future = threads.submit(_under, current, task)
            pending.add(future)
            future.add_done_callback(pending.discard)
            return future

        with contextlib.ExitStack() as scope:
            if self._scope is not None and _entered.get() is self and workers == self.workers:
                threads = self._threads = self._threads or _new_pool(workers, self._scope)
            else:
                threads = _new_pool(workers, scope)
            try:
                yield submit
            finally:
                for future in pending.copy():
                    future.cancel()


def current_run() -> Run:
    """The run of the call under way, or else a new run with one thread."""
    return _entered.get() or Run(n_jobs=1)


def _new_pool(workers: int, scope: contextlib.ExitStack) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(workers, "gdbscan")
    scope.callback(pool.shutdown, wait=False)
    return pool


def _under(current: policy.Policy, task: Callable[[], T]) -> T:
    """Do a task on a pool's thread, under the policy of the thread that submitted it."""
    policy.adopt(current)
    return task()


def _drained(items: deque[T]) -> Iterator[T]:
    """The items of a queue that other threads take from too."""
    with contextlib.suppress(IndexError):
        while True:
            yield items.popleft()


class _ChunkTask(Generic[T]):
    """One chunk's producer."""

    def __init__(self, produce: Callable[[Rows], Iterable[T]], rows: Rows) -> None:
        self.size = len(rows)
        self.seconds = 0.0
        self.busy_seconds = 0.0  # The part of `seconds` that was spent on a processor.
        # This expression puts off even the call of `produce` until a thread resumes it.
        self._items = (item for chunk in [rows] for item in produce(chunk))

    def resume(self) -> list[T]:
        """The next item, or none at the end."""
        started = time.perf_counter()
        busy_before = time.thread_time()
        found = list(itertools.islice(self._items, 1))
        self.busy_seconds += time.thread_time() - busy_before
        self.seconds += time.perf_counter() - started
        return found


class _Chunks(Generic[T]):
    """Deals out rows in chunks that grow or shrink towards a fixed duration."""

    def __init__(
        self,
        produce: Callable[[Rows], Iterable[T]],
        rows: Rows,
        least: int,
        seconds: float,
        size: int | None = None,
    ) -> None:
        self._produce = produce
        self._rows = rows
        self._least = least
        self._seconds = seconds
        self._shortest = 1  # So many rows take `_SHORTEST_SECONDS`.
        self.size = size or least
        self.left = len(rows)
        self.keeps_busy = False
        """Whether the last chunk spent most of its time on a processor, and not in waiting."""

    def next(self, share: int) -> _ChunkTask[T]:
        """The next chunk: at most a share of what is left, so that threads end together."""
        start = len(self._rows) - self.left
        # The second term keeps the last chunks from dwindling to single rows.
        fair = self.left // share + len(self._rows) // (8 * share) + 1
        size = min(self.size, self.left, max(fair, self._shortest))
        self.left -= size
        return _ChunkTask(self._produce, self._rows[start : start + size])

    def learn(self, job: _ChunkTask[T]) -> None:
        """Size the next chunks by the time that this one took."""
        self.keeps_busy = job.busy_seconds > 0.8 * job.seconds
        rows_per_second = job.size / (job.seconds + 1e-9)
        self._shortest = int(rows_per_second * _SHORTEST_SECONDS)
        size = min(rows_per_second * self._seconds, _MAX_GROWTH * job.size)
        self.size = max(self._least, int(size))
