"""Lets the rest of the package treat a Dask `Client` and a `concurrent.futures` executor alike.

It tells an executor's size, waits for tasks and stops them, and passes on the caller's settings.
Nothing here imports Dask's `distributed`. If the user has not imported it, there is no client.
"""

import contextlib
import os
import pickle
import sys
from concurrent.futures import Future
from typing import Any

from gdbscan.checks import brief
from gdbscan.runtime import policy

_POLL_SECONDS = 0.2  # The longest that Ctrl-C goes unheard.


def is_client(executor: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return isinstance(executor, getattr(distributed, "Client", ()))


def is_collection(data: Any) -> bool:
    """Whether this is a Dask array, series, frame or bag."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def slots(executor: Any) -> int:
    """How many tasks an executor runs at once. Anything that is no executor is refused."""
    if is_client(executor):
        return max(1, sum(executor.nthreads().values()))
    if isinstance(executor, type):
        raise TypeError(f"executor is the class {executor.__name__}. Call it, and pass the result.")
    if not callable(getattr(executor, "submit", None)):
        raise TypeError(
            f"executor must be a Dask Client or a concurrent.futures executor, not "
            f"{brief(executor)}. For threads alone, use n_jobs."
        )
    # The standard executors have no public way to tell their size.
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def awaited(future: Future[Any]) -> Any:
    """The future's result. It polls, because with Polars imported a plain wait ignores Ctrl-C."""
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(_POLL_SECONDS)
    return future.result()


def stop_if_cancelled() -> None:
    """Inside a task: end it if it has been cancelled. Dask cannot stop a running task itself."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return
    try:
        worker = distributed.get_worker()
    except ValueError:  # This thread is no worker's.
        return
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        # Unlike an error, this lets Dask run the task again if it has been asked for meanwhile.
        raise distributed.Reschedule


class CallerPolicy:
    """The caller's `Policy`, such as its memory budget, for tasks to run under.

    Another process gets only the settings that the caller has changed. `warm_up` and `overrides`
    stay behind, since they refer to the code that is loaded in one process.
    """

    def __init__(self) -> None:
        self._settings = dict(vars(policy.current()))

    def __getstate__(self) -> bytes:
        import cloudpickle  # type: ignore[import-untyped]

        defaults = vars(policy.Policy())
        changed = {
            name: value
            for name, value in self._settings.items()
            if name not in ("warm_up", "overrides") and value != defaults[name]
        }
        return bytes(cloudpickle.dumps(changed))

    def __setstate__(self, pickled: bytes) -> None:
        self._settings = pickle.loads(pickled)

    def applied(self) -> contextlib.AbstractContextManager[policy.Policy]:
        return policy.using(**self._settings)
