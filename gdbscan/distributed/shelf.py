"""What a worker keeps between tasks, and what it does in one."""

import contextlib
import pickle
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any

_MOST = 16  # a plain executor's workers never hear that a run has ended, so the oldest go

Call = tuple[str, str, tuple[Any, ...]]
"""A parcel's name, a method of its content, and the arguments."""

_shelf: dict[str, "Parcel"] = {}


class Parcel:
    """An object that travels to each worker once. It may hold lambdas."""

    def __init__(self, content: Any, threads: bool) -> None:
        self.name, self._content, self._threads = f"gdbscan-{uuid.uuid4().hex}", content, threads
        self._packed: bytes | None = None
        self._lock = threading.RLock()

    def __getstate__(self) -> tuple[str, bool, bytes]:
        return self.name, self._threads, self.pack()

    def __setstate__(self, state: tuple[str, bool, bytes]) -> None:
        self.name, self._threads, self._packed = state
        self._content, self._lock = None, threading.RLock()

    def pack(self) -> bytes:
        import cloudpickle  # type: ignore[import-untyped]

        try:
            self._packed = self._packed or cloudpickle.dumps(self._content)
        except Exception as error:
            raise TypeError(
                f"The objects or a function cannot be sent to the workers: {error}. Open files, "
                "locks and connections inside the function, or leave out executor=."
            ) from error
        return self._packed

    def unpack(self) -> None:
        if self._content is None:
            self._content = pickle.loads(self.pack())
        self._packed = None

    def call(self, method: str, *arguments: Any) -> tuple[Any, float]:
        """A method's result, and the seconds that it took."""
        with self._lock:
            self.unpack()  # only now, so that a module that the worker lacks fails a task
        with contextlib.nullcontext() if self._threads else self._lock:
            started = time.perf_counter()
            return getattr(self._content, method)(*arguments), time.perf_counter() - started


def keep(parcel: Parcel) -> None:
    _shelf.setdefault(parcel.name, parcel)


def discard(name: str) -> None:
    _shelf.pop(name, None)


def serve(calls: list[Call], parcels: Sequence[Parcel] = ()) -> list[tuple[Any, float]] | None:
    """Each call's result and seconds, or None if this worker still needs their parcels."""
    for parcel in parcels:
        keep(parcel)
    held = {parcel.name: parcel for parcel in parcels} | _shelf
    if parcels:
        for name in list(_shelf)[:-_MOST]:
            discard(name)
    if any(name not in held for name, _, _ in calls):
        return None
    return [held[name].call(method, *arguments) for name, method, arguments in calls]
