"""What runs on the workers of `executor=`: a cache of objects, and the task that calls them.

An object, such as a metric with its data, is wrapped in a `Broadcast`, and travels to each worker
once. Later tasks only name it. The caller's `Pool` submits `run_calls` as each of its tasks.
"""

import contextlib
import pickle
import threading
import time
import uuid
from typing import Any, NamedTuple

from gdbscan.distributed.clients import CallerPolicy

# A plain executor's workers never hear that a run has ended, so the oldest objects are dropped.
_CACHE_SIZE = 16

_cache: dict[str, "Broadcast"] = {}


class MethodCall(NamedTuple):
    """One call of a method of the broadcast object that has this name."""

    name: str
    method: str
    arguments: tuple[Any, ...]


class Timed(NamedTuple):
    result: Any
    seconds: float


class Broadcast:
    """An object that is sent to each worker once. It may hold lambdas.

    Unless `threads` is true, only one thread of a process is let into it at a time.

    On the caller it holds the object, and from the first sending on also its pickle. On a worker it
    holds only the pickle until the first call, and then only the object.
    """

    def __init__(self, target: Any, threads: bool) -> None:
        self.name = f"gdbscan-{uuid.uuid4().hex}"
        self._target = target
        self._threads = threads
        self._policy = CallerPolicy()
        self._pickled: bytes | None = None
        self._lock = threading.RLock()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.name, self._threads, self._policy, self.serialize()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.name, self._threads, self._policy, self._pickled = state
        self._target = None
        self._lock = threading.RLock()

    def serialize(self) -> bytes:
        """The object's pickle, which is kept for the next worker."""
        import cloudpickle  # type: ignore[import-untyped]

        try:
            self._pickled = self._pickled or cloudpickle.dumps(self._target)
        except Exception as error:
            raise TypeError(
                f"The objects or a function cannot be sent to the workers: {error}. Open files, "
                "locks and connections inside the function, or leave out executor=."
            ) from error
        return self._pickled

    def deserialize(self) -> None:
        """Hold the object itself, and free its pickle."""
        if self._target is None:
            self._target = pickle.loads(self.serialize())
        self._pickled = None

    def call(self, method: str, arguments: tuple[Any, ...]) -> Timed:
        with self._lock:
            # The object is unpickled here and not on arrival, so that a module which the worker
            # lacks fails a task, whose error reaches the caller.
            self.deserialize()
        if self._threads:
            return self._timed(method, arguments)
        with self._lock:
            return self._timed(method, arguments)

    def _timed(self, method: str, arguments: tuple[Any, ...]) -> Timed:
        with self._policy.applied():
            started = time.perf_counter()
            result = getattr(self._target, method)(*arguments)
            return Timed(result, time.perf_counter() - started)


def cached_names() -> list[str]:
    """The names of the objects that this process holds, from the oldest to the newest."""
    return list(_cache)


def cache(broadcast: Broadcast) -> Broadcast:
    """Keep the object, unless this process has it already. Return the one that is kept."""
    return _cache.setdefault(broadcast.name, broadcast)


def evict(name: str) -> None:
    _cache.pop(name, None)


def run_calls(calls: list[MethodCall], broadcasts: list[Broadcast]) -> list[Timed] | None:
    """The task: make these calls, or return None if this worker must first get their objects."""
    arrived = {broadcast.name: cache(broadcast) for broadcast in broadcasts}
    held = _cache | arrived  # With this copy, the task keeps its objects even if they are evicted.
    if broadcasts:
        for name in cached_names()[:-_CACHE_SIZE]:
            evict(name)
    if any(call.name not in held for call in calls):
        return None
    return [held[call.name].call(call.method, call.arguments) for call in calls]


def register(client: Any, broadcast: Broadcast) -> None:
    """Have Dask's scheduler hand this object to each worker, also to those that start later."""
    from distributed import WorkerPlugin

    class CachePlugin(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            cache(broadcast)

        def teardown(self, worker: Any) -> None:
            evict(broadcast.name)

    broadcast.serialize()  # If this fails, our message says more than Dask's.
    client.register_plugin(CachePlugin(), name=broadcast.name)


def unregister(client: Any, name: str) -> None:
    if client.status == "running":
        with contextlib.suppress(OSError):  # A worker that died has nothing left to drop.
            client.unregister_worker_plugin(name)
