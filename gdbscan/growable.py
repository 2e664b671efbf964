"""Arrays that grow at their ends, so that a space is `extended` in time for the new rows only."""

import threading
import weakref
from typing import Any

import numpy as np

from gdbscan.arrays import Array


class _Room(np.ndarray):
    """Memory with space to spare. Each array that is handed out is a start of it."""

    starts: list[weakref.ref[Array]]
    """The shortest first."""
    lock: threading.Lock


def appended(array: Array, more: Array) -> Array:
    """`np.concatenate`, which writes behind `array` if it came from here and nobody uses that."""
    n, dtype = len(array) + len(more), np.result_type(array, more)
    room: Any = array.base.base if isinstance(array.base, _Room) else ()
    if n < len(room) and dtype == room.dtype:
        with room.lock:
            room.starts = [start for start in room.starts if start() is not None]
            if room.starts[-1]() is array:
                return _start(room, n, more)
    room = _Room((n + len(array) // 4, *array.shape[1:]), dtype)
    room[: len(array)], room.starts, room.lock = array, [], threading.Lock()
    return _start(room, n, more)


def with_capacity(array: Array) -> Array:
    """The same values, where `appended` need not copy them."""
    return array if isinstance(array.base, _Room) else appended(array, array[:0])


def _start(room: _Room, n: int, more: Array) -> Array:
    # NumPy makes this view the base of its own slices, so it lives as long as any of them.
    start = room[:n].view(np.ndarray)
    start[n - len(more) :] = more
    room.starts.append(weakref.ref(start))
    return start
