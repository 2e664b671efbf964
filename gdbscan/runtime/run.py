"""`Run`: the threads, progress and statistics of one call.

`Run.map` applies a function to a list of tasks. `Run.stream` serves searches, whose time and output
for a row are not known ahead, and which therefore get their rows in chunks. A sweep of all rows by
either is a *pass*.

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
from gdbscan.runtime.threads import TaskGroup, blas_limit, check_n_jobs, counting_wait, thread_count

T = TypeVar("T")
U = TypeVar("U")

_CHUNK_SECONDS = 0.03  # A chunk of this length hides its overhead, and keeps the bar moving.
_REMOTE_CHUNK_SECONDS = 1.0  # A chunk that waits for other processes has far more overhead.
_LEAST_SHARED_CHUNK = 64  # Fewer rows than this are not worth handing to a thread.
_SHORTEST_SECONDS = 0.002  # The last chunks shrink, but not below this.
_MAX_GROWTH = 16  # One quick chunk may be luck, so the next is at most this many times larger.
_BUSY_SHARE = 0.8  # A chunk is busy if it spends more than this share of its time on a processor.
_PROCESSORS = os.cpu_count() or 1  # More threads than these help only tasks that wait.

ALONE_SECONDS = policy.Tunable(0.001)
"""Work that ends sooner than this is not worth a thread."""

SHORTEST_SLICE = policy.Tunable(1 << 15)
"""A pass over fewer items of an array than this is not worth a thread."""

_entered: ContextVar["Run | None"] = ContextVar("run", default=None)


class _TimedChunk(Generic[T]):
    """The items of `produce(rows)`, made one at a time by whichever thread asks, and timed."""

    def __init__(self, produce: Callable[[Rows], Iterable[T]], rows: Rows) -> None:
        self.size = len(rows)
        self.seconds = 0.0
        self.processor_seconds = 0.0
        self._items = _lazily(produce, rows)

    def resume(self) -> list[T]:
        """A list of the next item, or an empty list at the end."""
        started = time.perf_counter()
        processor_started = time.thread_time()
        found = list(itertools.islice(self._items, 1))
        self.processor_seconds += time.thread_time() - processor_started
        self.seconds += time.perf_counter() - started
        return found


def _lazily(produce: Callable[[Rows], Iterable[T]], rows: Rows) -> Iterator[T]:
    """Put off even the call of `produce` until the first item is asked for."""
    yield from produce(rows)


class _ChunkDealer(Generic[T]):
    """Cuts `rows` into chunks of about `seconds` each. `least` is the smallest size to aim for.

    The first chunk is small, and each later one is sized by the speed of the last that ended.
    """

    def __init__(
        self, produce: Callable[[Rows], Iterable[T]], rows: Rows, least: int, seconds: float
    ) -> None:
        self._produce = produce
        self._rows = rows
        self._least = least
        self._seconds = seconds
        self._shortest_size = 1  # So many rows take `_SHORTEST_SECONDS`.
        self.size = least
        """The number of rows that the next chunk should have."""
        self.rows_left = len(rows)
        self.is_busy = False
        """Whether the last chunk spent most of its time on a processor, and not in waiting."""

    def deal(self, parts: int = 1) -> _TimedChunk[T]:
        """The next chunk: at most about 1 / `parts` of what is left, so threads end together."""
        # The second term keeps the last chunks from dwindling to single rows.
        fair_size = self.rows_left // parts + len(self._rows) // (8 * parts) + 1
        size = min(self.size, self.rows_left, max(fair_size, self._shortest_size))
        start = len(self._rows) - self.rows_left
        self.rows_left -= size
        return _TimedChunk(self._produce, self._rows[start : start + size])

    def learn(self, ended: _TimedChunk[T]) -> None:
        """Size the next chunks by the time that this one took."""
        self.is_busy = ended.processor_seconds > _BUSY_SHARE * ended.seconds
        rows_per_second = ended.size / (ended.seconds + 1e-9)
        self._shortest_size = int(rows_per_second * _SHORTEST_SECONDS)
        size = min(rows_per_second * self._seconds, _MAX_GROWTH * ended.size)
        self.size = max(self._least, int(size))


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
        self.notes: dict[str, Any] = {}

        # `distributed/pool.py` sets these three if the call has an `executor=`.
        self.pool: Any = None
        """The executor's `Workers`."""
        self.waiters = 0
        """How many threads may wait on the executor at once."""
        self.tasks = 0
        """How many tasks the executor has had."""

        self._remote_chunk_sizes: dict[object, int] = {}  # By the code of the producer.
        self._step = "neighbours"
        # These two exist only inside `with run:`, and the threads only once a pass needs them.
        self._cleanup: contextlib.ExitStack | None = None
        self._threads: ThreadPoolExecutor | None = None

    @functools.cached_property
    def workers(self) -> int:
        """How many threads may work at once."""
        return thread_count(self.n_jobs)

    def __enter__(self) -> "Run":
        self._cleanup = contextlib.ExitStack()
        if _entered.get() is None:  # A run within another leaves this to the outer one.
            self._cleanup.enter_context(policy.current().warm_up.recording())
        self._cleanup.callback(self.progress.close)
        self._cleanup.callback(_entered.reset, _entered.set(self))
        if self.n_jobs != -1:
            self._cleanup.enter_context(blas_limit.at_most(self.workers))
        return self

    def __exit__(self, kind: Any = None, error: Any = None, traceback: Any = None) -> None:
        cleanup = self._cleanup
        self._cleanup = self._threads = None
        if cleanup is not None:
            cleanup.__exit__(kind, error, traceback)

    def at_end(self, action: Callable[[], object]) -> None:
        """Do this when the call ends, or at once if the run is not in a `with` block."""
        if self._cleanup is None:
            action()
        else:
            self._cleanup.callback(action)

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Name and time a step."""
        self._step = name
        started = time.perf_counter()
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
        dealer = _ChunkDealer(produce, rows, _LEAST_SHARED_CHUNK if threads else 1, _CHUNK_SECONDS)
        # A pass starts on the calling thread, so that a short pass never starts another thread.
        deadline = time.perf_counter() + ALONE_SECONDS()
        # Counting the cores may take an import. That waits until working alone has cost as much.
        wait = counting_wait(self.n_jobs) if threads else 0.0
        while dealer.rows_left:
            if threads and time.perf_counter() > deadline + wait and self.workers > 1:
                break
            yield from self._next_on_this_thread(dealer)
        if wait:
            overtime = time.perf_counter() - deadline
            policy.current().warm_up.charge(thread_count, min(max(overtime, 0.0), wait))
        if dealer.rows_left:
            # More threads than processors would only take turns, unless the producer waits.
            at_once = min(self.workers, _PROCESSORS) if dealer.is_busy else self.workers
            # The threads of BLAS would only compete with ours.
            with blas_limit.single(), self._task_group(self.workers) as tasks:
                yield from self._rest_on_threads(dealer, tasks, at_once, parts=2 * at_once)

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
            with self._task_group(self.workers) as tasks:
                helpers = [tasks.submit(work) for _ in range(n_threads - 1) if waiting]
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
        dealer = _ChunkDealer(produce, rows, 1, _REMOTE_CHUNK_SECONDS)
        # A round trip is slow, so a pass starts with the size that the same code last arrived at.
        code = getattr(produce, "__code__", None)
        dealer.size = self._remote_chunk_sizes.get(code, 1 if threads else self.waiters)
        if threads:  # Many chunks run at once, since each may make many short trips.
            with self._task_group(self.waiters) as tasks:
                yield from self._rest_on_threads(dealer, tasks, self.waiters, self.waiters // 8)
        while dealer.rows_left:
            yield from self._next_on_this_thread(dealer)
        self._remote_chunk_sizes[code] = dealer.size

    def _next_on_this_thread(self, dealer: _ChunkDealer[T]) -> Iterator[T]:
        """The results of the next chunk."""
        chunk = dealer.deal()
        while found := chunk.resume():
            yield from found
        self._finish(dealer, chunk)

    def _rest_on_threads(
        self, dealer: _ChunkDealer[T], tasks: TaskGroup, at_once: int, parts: int
    ) -> Iterator[T]:
        """The results of all chunks that are left. So many, and one more, are under way at once."""
        running: dict[Future[list[T]], _TimedChunk[T]] = {}
        while running or dealer.rows_left:
            while dealer.rows_left and len(running) <= at_once:
                chunk = dealer.deal(parts)
                running[tasks.submit(chunk.resume)] = chunk
            for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                chunk = running.pop(future)
                if found := future.result():
                    running[tasks.submit(chunk.resume)] = chunk
                    yield from found
                else:
                    self._finish(dealer, chunk)

    def _finish(self, dealer: _ChunkDealer[T], chunk: _TimedChunk[T]) -> None:
        dealer.learn(chunk)
        self.progress.advance(chunk.size, self._step)

    @contextlib.contextmanager
    def _task_group(self, size: int) -> Iterator[TaskGroup]:
        """The tasks of one pass, on a pool of so many threads.

        The passes of the calling thread share one pool. A pass that starts within a task gets a new
        pool, since it must not wait for the threads of the pool that it runs on.
        """
        with contextlib.ExitStack() as this_pass:
            if self._cleanup is not None and _entered.get() is self and size == self.workers:
                self._threads = self._threads or _new_pool(size, closed_by=self._cleanup)
                tasks = TaskGroup(self._threads)
            else:
                tasks = TaskGroup(_new_pool(size, closed_by=this_pass))
            this_pass.callback(tasks.cancel)
            yield tasks


def current_run() -> Run:
    """The run of the call under way, or else a new run with one thread."""
    return _entered.get() or Run(n_jobs=1)


def _new_pool(size: int, closed_by: contextlib.ExitStack) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(size, "gdbscan")
    closed_by.callback(pool.shutdown, wait=False)
    return pool


def _drained(items: deque[T]) -> Iterator[T]:
    """The items of a queue that other threads take from too."""
    with contextlib.suppress(IndexError):
        while True:
            yield items.popleft()
