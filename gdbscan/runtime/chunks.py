"""Dealing out the rows of a search in *chunks* that each take about the same time.

A row's time is not known ahead. So the first chunk is small, and each later one is sized by the
speed of the last that ended. `Run.stream` runs the chunks, on one thread or several.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from gdbscan.arrays import Rows

T = TypeVar("T")

_SHORTEST_SECONDS = 0.002  # The last chunks shrink, but not below this.
_MAX_GROWTH = 16  # One quick chunk may be luck, so the next is at most this many times larger.
_BUSY_SHARE = 0.8  # A chunk is busy if it spends more than this share of its time on a processor.


class TimedChunk(Generic[T]):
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


class ChunkDealer(Generic[T]):
    """Cuts `rows` into chunks of about `seconds` each. `least` is the smallest size to aim for."""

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

    def deal(self, parts: int = 1) -> TimedChunk[T]:
        """The next chunk: at most about 1 / `parts` of what is left, so threads end together."""
        # The second term keeps the last chunks from dwindling to single rows.
        fair_size = self.rows_left // parts + len(self._rows) // (8 * parts) + 1
        size = min(self.size, self.rows_left, max(fair_size, self._shortest_size))
        start = len(self._rows) - self.rows_left
        self.rows_left -= size
        return TimedChunk(self._produce, self._rows[start : start + size])

    def learn(self, ended: TimedChunk[T]) -> None:
        """Size the next chunks by the time that this one took."""
        self.is_busy = ended.processor_seconds > _BUSY_SHARE * ended.seconds
        rows_per_second = ended.size / (ended.seconds + 1e-9)
        self._shortest_size = int(rows_per_second * _SHORTEST_SECONDS)
        size = min(rows_per_second * self._seconds, _MAX_GROWTH * ended.size)
        self.size = max(self._least, int(size))
