"""Costly calls on an executor's workers, while the one engine runs on the caller.

The engine's threads each ask for a block of calls and wait. Couriers pack what is waiting into
tasks that are long enough to hide an executor's overhead. The executor schedules and retries them.
"""

import collections
import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from gdbscan.distributed import clients, shelf
from gdbscan.runtime.run import Run
from gdbscan.spaces.calls import POOL

_TASK_SECONDS = 0.25  # Dask spends a few milliseconds on a task
_SHARE_SECONDS = 0.005  # less work than this is not worth waking an idle worker for
_LINGER_SECONDS = 0.003  # for the threads that the last task has just woken to fill the next
_MOST_THREADS = 256


@contextlib.contextmanager
def employing(executor: Any, run: Run) -> Iterator["Pool | None"]:
    """Send the calls of all that is bound meanwhile to this executor, if there is one."""
    pool = None if executor is None else Pool(executor, run)
    token = POOL.set(pool)
    try:
        yield pool
        if pool:
            pool.succeeded = True
    finally:
        POOL.reset(token)
        if pool:
            pool.close()


class _Piece(NamedTuple):
    errand: "Errand"
    method: str
    arguments: tuple[Any, ...]
    size: int
    room: float
    """The seconds of a task that it takes up."""
    result: Future[Any]


class Pool:
    def __init__(self, executor: Any, run: Run) -> None:
        self.slots, self.succeeded = clients.slots(executor), False
        self.undo = contextlib.ExitStack()
        self._client = executor if clients.is_client(executor) else None
        self._executor = self._client.get_executor(pure=False) if self._client else executor
        self._run, self._closed = run, False
        # Two for each worker, so that its next task is there when one ends.
        self._couriers = ThreadPoolExecutor(min(2 * self.slots, _MOST_THREADS), "gdbscan")
        self._lock = threading.Lock()
        self._waiting: collections.deque[_Piece] = collections.deque()
        self._tasks: set[Future[Any]] = set()

    @property
    def idle(self) -> int:
        return self.slots - len(self._tasks) - len(self._waiting)

    def errand(self, owner: Any, threads: bool) -> "Errand":
        """The way to `owner` on the workers. `threads` lets several of a worker's call it."""
        self._run.waiters = min(32 * self.slots, _MOST_THREADS)
        errand = Errand(self, shelf.Parcel(owner, threads))
        self.undo.callback(errand.end)
        return errand

    def deliver(self, parcel: shelf.Parcel) -> None:
        if self._client:
            clients.deliver(self._client, parcel)
            self.undo.callback(self._withdraw, self._client, parcel.name)
        self.undo.callback(shelf.discard, parcel.name)  # the workers may be our own threads

    def send(self, pieces: list[_Piece]) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._waiting += pieces
            for _ in pieces:
                self._couriers.submit(self._carry)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for piece in self._waiting:
                piece.result.cancel()
            self._waiting.clear()
            for task in self._tasks:
                task.cancel()
        self._couriers.shutdown(wait=False, cancel_futures=True)
        if self._client and self._client.status == "running":
            self._executor.shutdown(wait=False)  # ends our own tasks, not the client
        self.undo.close()
        self._client = self._executor = None

    def _carry(self) -> None:
        if 0 < sum(piece.room for piece in self._waiting.copy()) < _TASK_SECONDS / 2:
            time.sleep(_LINGER_SECONDS)
        pieces = list[_Piece]()
        with self._lock:
            fair = sum(piece.room for piece in self._waiting) / self.slots
            room = min(max(fair, _TASK_SECONDS / 5), _TASK_SECONDS)
            while self._waiting and (not pieces or self._waiting[0].room <= 2 * room):
                pieces.append(self._waiting.popleft())
                room -= pieces[-1].room
        if not pieces:
            return
        calls = [(piece.errand.parcel.name, piece.method, piece.arguments) for piece in pieces]
        try:
            served = self._ask(calls) or self._ask(calls, list({p.errand.parcel for p in pieces}))
            for piece, (result, seconds) in zip(pieces, served, strict=True):
                piece.errand.learn(piece.method, piece.size, seconds)
                piece.result.set_result(result)
        except BaseException as error:
            for piece in pieces:
                piece.result.set_exception(error)

    def _ask(self, *arguments: Any) -> Any:
        with self._lock:
            if self._closed:
                raise CancelledError
            task = self._executor.submit(shelf.serve, *arguments)
            self._tasks.add(task)
            self._run.tasks += 1
        try:
            return task.result()
        finally:
            with self._lock:
                self._tasks.remove(task)

    @staticmethod
    def _withdraw(client: Any, name: str) -> None:
        if client.status == "running":
            with contextlib.suppress(OSError):  # a worker that died has nothing left to drop
                client.unregister_worker_plugin(name)


class Errand:
    """Calls one object's methods on the workers. A result that outlives the run calls them here."""

    def __init__(self, pool: Pool, parcel: shelf.Parcel) -> None:
        self.parcel, self.is_away = parcel, True
        self._pool, self._delivered, self._lock = pool, False, threading.Lock()
        self._pace: dict[str, tuple[float, float]] = {}  # recent items, and their seconds

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy has no workers

    def map(self, method: str, size: int, cut: Callable[[slice], tuple[Any, ...]]) -> list[Any]:
        """The method's results for consecutive slices of `size` items. `cut` gives arguments."""
        if not self.is_away:
            return [self.parcel.call(method, *cut(slice(0, size)))[0]]
        with self._lock:
            if not self._delivered:
                self._pool.deliver(self.parcel)
                self._delivered = True
        results, start = [], 0
        while start < size:
            # The pace is trusted only for a multiple of the items that showed it.
            items, seconds = self._pace.get(method, (0, 0))
            stop = size if seconds > _TASK_SECONDS else min(size, start + int(64 * items) + 1)
            expected = (stop - start) * seconds / max(items, 1)
            shares = min(self._pool.idle, int(expected / _SHARE_SECONDS))
            if shares > 1:  # as many tasks for each, so that they end together
                shares *= math.ceil(expected / shares / _TASK_SECONDS)
            count = min(stop - start, max(shares, math.ceil(expected / _TASK_SECONDS), 1))
            room = _TASK_SECONDS if count > 1 else expected
            ends = [start + (stop - start) * i // count for i in range(count + 1)]
            pieces = [
                _Piece(self, method, cut(slice(a, b)), b - a, room, Future())
                for a, b in itertools.pairwise(ends)
            ]
            self._pool.send(pieces)
            results += [clients.awaited(piece.result) for piece in pieces]
            start = stop
        return results

    def learn(self, method: str, size: int, seconds: float) -> None:
        items, spent = self._pace.get(method, (0, 0))
        kept = 0.5 if spent > 8 * _TASK_SECONDS else 1
        self._pace[method] = kept * items + size, kept * spent + seconds

    def end(self) -> None:
        # After an error, threads that are still running must not turn to the caller's copy.
        self.is_away = not self._pool.succeeded
        self.parcel.unpack()
