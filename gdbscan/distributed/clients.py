"""The few things that a Dask `Client` does differently from a plain executor."""

import contextlib
import os
import sys
from concurrent.futures import Future
from typing import Any

from gdbscan.checks import brief
from gdbscan.distributed import shelf


def is_client(executor: Any) -> bool:
    distributed = sys.modules.get("distributed")  # nobody has a client unless it is imported
    return isinstance(executor, getattr(distributed, "Client", ()))


def is_collection(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def slots(executor: Any) -> int:
    """How many tasks it runs at once."""
    if is_client(executor):
        return max(1, sum(executor.nthreads().values()))
    if isinstance(executor, type):
        raise TypeError(f"executor is the class {executor.__name__}. Call it, and pass the result.")
    if not callable(getattr(executor, "submit", None)):
        raise TypeError(
            f"executor must be a Dask Client or a concurrent.futures executor, not "
            f"{brief(executor)}. For threads alone, use n_jobs."
        )
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def awaited(future: Future[Any]) -> Any:
    """Its result. Once Polars is imported, a wait with no time limit is deaf to Ctrl-C."""
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(0.2)
    return future.result()


def stop_if_cancelled() -> None:
    """Dask cannot stop a task that nobody waits for any more, so the task must look."""
    if distributed := sys.modules.get("distributed"):
        try:
            worker = distributed.get_worker()
        except ValueError:  # this thread is no worker's
            return
        if worker.state.tasks[worker.get_current_task()].state == "cancelled":
            raise distributed.Reschedule  # no error, in case it is wanted again meanwhile


def deliver(client: Any, parcel: shelf.Parcel) -> None:
    """Have the scheduler hand this parcel to each worker, also to those that start later."""
    from distributed import WorkerPlugin

    class Delivery(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            shelf.keep(parcel)

        def teardown(self, worker: Any) -> None:
            shelf.discard(parcel.name)

    parcel.pack()
    client.register_plugin(Delivery(), name=parcel.name)
