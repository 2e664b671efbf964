"""Progress goes to the user's callback, or to a bar once a run has proved long."""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from gdbscan.checks import one_of
from gdbscan.runtime import jit
from gdbscan.runtime.policy import Tunable

ProgressOption = bool | Callable[[int, int], object] | None

QUIET_SECONDS = Tunable(2.0)
"""By default, only a run that takes longer shows a bar."""


class Progress:
    """Counts rows. Each pass over the data adds to the total, so `done` never falls."""

    def __init__(self, option: ProgressOption) -> None:
        if not callable(option):
            one_of("progress, unless a function (done, total),", option, (None, True, False))
        self._callback = option if callable(option) else None
        self._bar_due = _when_bar_is_due(option)
        self._bar: Any = None  # This is a tqdm once it is due.
        self._done = self._total = 0
        if self._bar_due < math.inf:
            jit.watchers.append(self._explain_wait)

    def expect(self, rows: int) -> None:
        """Begin a pass over so many rows."""
        self._done = self._total  # An earlier pass may have been given up.
        self._total += rows

    def advance(self, rows: int, step: str) -> None:
        """Count so many more rows as done, in the step of this name."""
        self._done = min(self._done + rows, self._total)
        if self._callback is not None:
            self._callback(self._done, self._total)
        elif self._bar is not None:
            self._bar.total = self._total
            self._bar.set_description(step, refresh=False)
            self._bar.update(self._done - self._bar.n)
        elif time.perf_counter() >= self._bar_due:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc=step, total=self._total, initial=self._done, unit="row", leave=False
            )

    def leave(self, rows: int, step: str) -> None:
        """Advance until so many rows are left."""
        self.advance(self._total - rows - self._done, step)

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            jit.watchers.remove(self._explain_wait)
        if self._bar is not None:
            self._bar.close()
        self._bar = self._callback = None
        self._bar_due = math.inf

    def _explain_wait(self) -> None:
        """Say once why the run pauses. `jit` calls its `watchers` before it compiles a kernel."""
        with contextlib.suppress(ValueError):  # Another thread may have said it.
            jit.watchers.remove(self._explain_wait)
            say = print if self._bar is None else self._bar.write
            say("Compiling for a few seconds. Later runs will not wait for this.", file=sys.stderr)


def _when_bar_is_due(option: ProgressOption) -> float:
    """The time by `perf_counter` from which a bar shows. It is infinite if none ever does."""
    if option is None and _is_watched():
        return time.perf_counter() + QUIET_SECONDS()
    return -math.inf if option and not callable(option) else math.inf


def _is_watched() -> bool:
    """Whether a person may see the output, in a notebook or a terminal."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
