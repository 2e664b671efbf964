"""Sends costly calls, such as those of a user's metric, to the workers of `executor=`.

The engine runs on the caller as usual. Each of its threads requests a block of calls from a
`RemoteObject`, and waits. The `Pool`'s dispatcher threads batch the waiting requests into *tasks*,
which are long enough to hide the executor's overhead. The executor schedules the tasks, and retries
them. It runs a fixed number at once, one in each of its *slots*.

Three steps give a task its size, all by the estimated seconds:

1. `_Pace.next_round` says how many of a block's items are requested now, and how long they take.
2. `RemoteObject._requests` cuts those into slices, if they are too long for one task or if slots
   are idle. Each slice is one request.
3. `Pool._next_batch` joins short requests, also of different threads, into the *batch* of one task.
"""

import collections
import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from gdbscan.distributed import clients, workers
from gdbscan.distributed.spaces import RemoteSpace
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

_TASK_SECONDS = 0.25  # The length to aim at, which hides Dask's overhead for a task.
_LEAST_BATCH_SECONDS = _TASK_SECONDS / 5  # A batch may take this much, even past its fair share.
_LEAST_SPLIT_SECONDS = 0.005  # Less work is not worth waking an idle worker for.
_SHORT_QUEUE_SECONDS = _TASK_SECONDS / 2
_LINGER_SECONDS = 0.003  # With a short queue, a dispatcher waits this long for more.
_REMEMBERED_SECONDS = 8 * _TASK_SECONDS  # Past this much, a pace halves the weight of older calls.
_MOST_THREADS = 256
_WAITERS_PER_SLOT = 32  # The engine gets this many threads for each slot, to keep the queue filled.
_MOST_EXTRAPOLATION = 64  # At first, a request has at most this many times the items timed so far.
# Indexes size their blocks by a space's cost. A remote space claims to be this many times cheaper
# than it is, so that a block outlasts a round trip.
_BLOCK_GROWTH = 25

_Arguments = Callable[[slice], tuple[Any, ...]]  # A method's arguments for a slice of the items.


@contextlib.contextmanager
def employing(executor: Any, run: Run) -> Iterator[None]:
    """Give the run a pool of this executor's workers, if there is one, for the `with` block."""
    if executor is None:
        yield
        return
    pool = Pool(executor, run)
    run.pool = pool
    try:
        yield
        pool.succeeded = True
    finally:
        run.pool = None
        pool.close()
    if not run.tasks:
        reason = pool.why_unused
        run.notes["executor"] = f"unused: {reason}"
        logging.getLogger("gdbscan").warning("executor= was given no work: %s.", reason)


class _QueuedCall(NamedTuple):
    """A call on `size` items that waits for a task."""

    remote: "RemoteObject"
    call: workers.MethodCall
    size: int
    seconds: float
    """How much of a task it takes up."""
    result: Future[Any]


class Pool:
    """The queue of one run's requests, and its dispatchers. It implements the protocol `Workers`.

    Attributes
    ----------
    slots : int
        How many tasks the executor runs at once.
    succeeded : bool
        Whether the run has ended with no error.
    why_unused : str
        What to tell the user if no task is sent.
    """

    def __init__(self, executor: Any, run: Run) -> None:
        self.slots = clients.slots(executor)
        self.succeeded = False
        self.why_unused = "there was no call of a costly metric, of Where or of Core to send"
        self._client = executor if clients.is_client(executor) else None
        # A client's `get_executor` will not do: it fails a task if the worker dies just after it
        # has handed over the result.
        self._submit: Any = (
            partial(executor.submit, pure=False) if self._client else executor.submit
        )
        self._run = run
        self._closed = False
        self._cleanup = contextlib.ExitStack()
        # Each slot has two dispatchers, so that its next task is waiting when one ends.
        self._dispatchers = ThreadPoolExecutor(min(2 * self.slots, _MOST_THREADS), "gdbscan")
        self._lock = threading.Lock()
        self._queue: collections.deque[_QueuedCall] = collections.deque()
        self._running: set[Any] = set()  # The futures of the tasks.

    @property
    def idle(self) -> int:
        """The slots that have no task, and none that waits for them."""
        return self.slots - len(self._running) - len(self._queue)

    def spread(self, space: Space) -> Space:
        """A space with the same distances, which the workers compute if that pays."""
        own = space.on_workers(self)  # A space may have its own way to use the workers.
        if own is not None:
            return own
        is_cheap = space.threads and space.cost < rates.PYTHON_CALL
        if space.suits_workers and not is_cheap:
            return RemoteSpace.around(space, self)
        self.why_unused = (
            "this metric is faster on the caller's threads than by way of a worker. "
            "To spread it, pass a Dask collection"
        )
        return space

    def remote(self, target: Any, threads: bool) -> "RemoteObject":
        """Send `target` to the workers. With `threads`, several of a worker's may call it."""
        self._run.waiters = min(_WAITERS_PER_SLOT * self.slots, _MOST_THREADS)
        remote = RemoteObject(self, workers.Broadcast(target, threads))
        self._cleanup.callback(remote.end)
        return remote

    def register(self, broadcast: workers.Broadcast) -> None:
        """Put an object in the caches of a Dask client's workers for this run.

        A plain executor's workers get it later, when `_dispatch` finds that one lacks it.
        """
        if self._client:
            workers.register(self._client, broadcast)
            self._cleanup.callback(workers.unregister, self._client, broadcast.name)
        self._cleanup.callback(workers.evict, broadcast.name)  # The workers may be our threads.

    def enqueue(self, requests: list[_QueuedCall]) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._queue += requests
            for _ in requests:
                self._dispatchers.submit(self._dispatch)

    def close(self) -> None:
        """Cancel all of this run's work, and take its objects from the workers."""
        with self._lock:
            self._closed = True
            for request in self._queue:
                request.result.cancel()
            self._queue.clear()
            running = list(self._running)
        self._dispatchers.shutdown(wait=False, cancel_futures=True)
        if not self._client:
            for task in running:
                task.cancel()
        elif running and self._client.status == "running":  # Any other has cancelled them itself.
            self._client.cancel(running)
        self._cleanup.close()
        self._client = self._submit = None

    def _dispatch(self) -> None:
        """Run one task, and hand its results to the threads that wait for them."""
        batch = self._next_batch()
        if not batch:
            return
        calls = [request.call for request in batch]
        try:
            results = self._run_task(calls, [])
            if results is None:  # The worker lacks an object, so the task is sent again with them.
                results = self._run_task(calls, list({each.remote.broadcast for each in batch}))
            for request, (result, seconds) in zip(batch, results, strict=True):
                request.remote.record(request.call.method, request.size, seconds)
                request.result.set_result(result)
        except BaseException as error:
            for request in batch:
                request.result.set_exception(error)

    def _next_batch(self) -> list[_QueuedCall]:
        """Take one slot's fair share of the queue, up to about the length of a task."""
        if 0 < sum(request.seconds for request in self._queue.copy()) < _SHORT_QUEUE_SECONDS:
            time.sleep(_LINGER_SECONDS)
        batch: list[_QueuedCall] = []
        with self._lock:
            fair_share = sum(request.seconds for request in self._queue) / self.slots
            seconds_left = min(max(fair_share, _LEAST_BATCH_SECONDS), _TASK_SECONDS)
            # A request joins the batch if at least half of it fits.
            while self._queue and (not batch or self._queue[0].seconds <= 2 * seconds_left):
                batch.append(self._queue.popleft())
                seconds_left -= batch[-1].seconds
        return batch

    def _run_task(
        self, calls: list[workers.MethodCall], broadcasts: list[workers.Broadcast]
    ) -> Any:
        with self._lock:
            if self._closed:
                raise CancelledError
            is_on_dask = self._client is not None
            task = self._submit(workers.run_calls, calls, broadcasts)
            self._running.add(task)
            self._run.tasks += 1
        try:
            return task.result()
        finally:
            with self._lock:
                self._running.remove(task)
            if is_on_dask:  # An error's traceback would keep the task on the scheduler.
                task.release()


class _Pace(NamedTuple):
    """The items of a method's recent calls, and the seconds that they took."""

    items: float = 0
    seconds: float = 0

    def after(self, items: int, seconds: float) -> "_Pace":
        """The pace with one more call."""
        if self.seconds > _REMEMBERED_SECONDS:
            return _Pace(self.items / 2 + items, self.seconds / 2 + seconds)
        return _Pace(self.items + items, self.seconds + seconds)

    def next_round(self, waiting: int) -> tuple[int, float]:
        """How many of the waiting items to request now, and the seconds that they should take."""
        count = waiting
        if self.seconds <= _TASK_SECONDS:  # The pace is still uncertain, so only some are sent.
            count = min(waiting, int(_MOST_EXTRAPOLATION * self.items) + 1)
        return count, count * self.seconds / max(self.items, 1)


class RemoteObject:
    """Calls one object's methods on the workers while it `is_active`.

    A result may use the object after the run has ended. Those calls are made in this process.
    """

    def __init__(self, pool: Pool, broadcast: workers.Broadcast) -> None:
        self.broadcast = broadcast
        self.is_active = True
        self._pool = pool
        self._is_registered = False
        self._lock = threading.Lock()
        self._paces: dict[str, _Pace] = collections.defaultdict(_Pace)  # By method.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # It is unpickled as None, since a copy has no workers.

    def cost(self, seconds: float) -> float:
        """The `Space.cost` of a call that takes this long in one process."""
        return seconds / _BLOCK_GROWTH + rates.PAIR if self.is_active else seconds

    def map(self, method: str, size: int, arguments: _Arguments) -> list[Any]:
        """The method's results for consecutive slices of `size` items, with `arguments(slice)`."""
        if not self.is_active:
            return [self.broadcast.call(method, arguments(slice(0, size))).result]
        with self._lock:
            if not self._is_registered:
                self._pool.register(self.broadcast)
                self._is_registered = True
        results: list[Any] = []
        start = 0
        while start < size:
            count, seconds = self._paces[method].next_round(size - start)
            requests = self._requests(method, arguments, range(start, start + count), seconds)
            self._pool.enqueue(requests)
            results += [clients.awaited(request.result) for request in requests]
            start += count
        return results

    def record(self, method: str, items: int, seconds: float) -> None:
        """Learn from a finished call."""
        self._paces[method] = self._paces[method].after(items, seconds)

    def end(self) -> None:
        """Once the run has ended, let later calls go to the object on the caller."""
        # After an error, threads that are still running must not turn to the caller's copy.
        if self._pool.succeeded:
            self.is_active = False
        self.broadcast.deserialize()  # This frees the pickle that was kept for the workers.

    def _requests(
        self, method: str, arguments: _Arguments, items: range, seconds: float
    ) -> list[_QueuedCall]:
        """A request for each slice of these items, which take so many seconds in all."""
        helpers = max(min(self._pool.idle, int(seconds / _LEAST_SPLIT_SECONDS)), 1)
        # The idle slots that help each get the same number of slices, so that they end together.
        slices_each = max(math.ceil(seconds / helpers / _TASK_SECONDS), 1)
        n_slices = min(len(items), helpers * slices_each)
        # Each of several slices claims a whole task, so that no batch joins them again.
        claimed_seconds = _TASK_SECONDS if n_slices > 1 else seconds
        bounds = [items.start + len(items) * i // n_slices for i in range(n_slices + 1)]
        requests = []
        for first, stop in itertools.pairwise(bounds):
            call = workers.MethodCall(self.broadcast.name, method, arguments(slice(first, stop)))
            requests.append(_QueuedCall(self, call, stop - first, claimed_seconds, Future()))
        return requests
