"""How many threads a run may use, the tasks that it gives them, and a cap on those of BLAS.

`thread_count` turns `n_jobs` into a number. A negative one heeds the limits that the process has.
`blas_limit` lowers BLAS's threads for the whole process, and restores them when the last run ends.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from gdbscan import checks, errors
from gdbscan.runtime import policy, rates

T = TypeVar("T")

_JOBLIB_IMPORT = 0.4 * rates.LIBRARY_IMPORT


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is None:
        return
    checks.whole("n_jobs", n_jobs, least=-(2**31))
    if n_jobs == 0:
        raise ValueError(
            errors.argument("n_jobs", 0)
            + " leaves no thread to work. Use 1 or more, or -1 for every core."
        )


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn: -1 is every usable core, -2 all but one, and None is one."""
    if n_jobs is None:
        return 1
    if n_jobs > 0:
        return int(n_jobs)
    return max(1, _usable_cores() + 1 + int(n_jobs))


def counting_wait(n_jobs: int | None) -> float:
    """The seconds that `thread_count` would wait to import joblib, less those already lost."""
    if n_jobs is None or n_jobs > 0 or "joblib" in sys.modules:
        return 0.0
    return policy.current().warm_up.unpaid(_JOBLIB_IMPORT)


def _usable_cores() -> int:
    import joblib

    # joblib heeds the affinity mask, a cgroup's quota and LOKY_MAX_CPU_COUNT.
    limits = [joblib.cpu_count()]
    openmp = os.environ.get("OMP_NUM_THREADS", "")
    if openmp.isdecimal() and int(openmp) > 0:
        limits.append(int(openmp))
    # A limit that the user set through threadpoolctl lowers every native pool, so the largest pool
    # shows it. A pool sized by a variable such as MKL_NUM_THREADS is left out, since that variable
    # is meant for one library alone.
    native = [
        pool["num_threads"]
        for pool in blas_limit.pools_as_found()
        if f"{pool['internal_api'].upper()}_NUM_THREADS" not in os.environ
    ]
    if native:
        limits.append(max(native))
    return int(min(limits))


class TaskGroup:
    """Tasks that run on a pool's threads, under the policy of the thread that made the group."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._policy = policy.current()
        self._pending: set[Future[Any]] = set()

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future = self._pool.submit(self._do, task)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def cancel(self) -> None:
        """Drop the tasks that have not begun."""
        for future in self._pending.copy():
            future.cancel()

    def _do(self, task: Callable[[], T]) -> T:
        policy.adopt(self._policy)
        return task()


class _BlasLimit:
    """Keeps BLAS to the fewest threads that any run allows, until the last run ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[int] = []  # One for each `at_most` block that is open.
        self._found: list[dict[str, Any]] = []  # The pools as they were before the first of those.
        self._limiter: Any = None  # threadpoolctl's handle, by which the limit is undone.

    def pools_as_found(self) -> list[dict[str, Any]]:
        """The native thread pools, with the sizes that the user gave them."""
        with self._lock:
            return self._found if self._limits else list(_controller().info())

    @contextlib.contextmanager
    def at_most(self, threads: int) -> Iterator[None]:
        """Limit BLAS to so many threads inside a `with` block."""
        with self._lock:
            if not self._limits:
                self._found = _controller().info()
            limits = self._limits  # Keep this very list, since a fork replaces the attribute.
            limits.append(threads)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                limits.remove(threads)
                self._apply()

    def single(self) -> contextlib.AbstractContextManager[None]:
        """Keep BLAS to one thread while a run's own threads call it."""
        return self.at_most(1)

    def reset_in_child(self) -> None:
        """The threads that held the limits or the lock do not exist after a fork."""
        self._lock = threading.Lock()
        self._limits = []
        self._apply()

    def _apply(self) -> None:
        """Set the least of the limits, but never more threads than the user gave BLAS."""
        if self._limiter is not None:
            self._limiter.restore_original_limits()
            self._limiter = None
        if self._limits:
            blas = _controller().select(user_api="blas")
            sizes = [pool["num_threads"] for pool in blas.info()]
            self._limiter = blas.limit(limits=min([*self._limits, *sizes]))


def _controller() -> Any:
    return _scan_libraries(len(sys.modules))


@functools.lru_cache(1)
def _scan_libraries(modules_loaded: int) -> Any:
    """Find the native thread pools. `modules_loaded` serves only as the key of the cache.

    The scan takes milliseconds, and only an import can change what it finds.
    """
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blas_limit.reset_in_child)
