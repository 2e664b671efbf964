"""When a process turns to the compiler: once doing without it has cost as much as it does.

Compiled code is quick, but its first use in a process waits: for numba to start, and then for the
kernels to load from the disk cache or, if they are not there, to compile. SciPy, rapidfuzz and
BLAS are slower, but ready. So a run takes compiled code only if that saves more than the wait.

Time that a run loses by doing without is *charged* to the code, and taken off its wait. This is the
break-even rule for ski rental (Karlin et al. 1988): a process loses at most twice the wait.

A *key* names some compiled code. It is a function, or a tuple such as an index's `warm_up_key`.
"""

import contextlib
import math
import os
from collections.abc import Hashable, Iterable, Iterator

from gdbscan.runtime import cache_folders, rates

JIT_IS_DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
"""Whether the user has turned the compiler off. Every input then counts as small."""

_LOADING = 0.02  # To load kernels from the cache takes this share of the time to compile them.


class WarmUp:
    """One process's account of the compiled code that it has loaded, and of the time it has lost.

    Attributes
    ----------
    has_started : bool
        Whether numba is in use, so that no code waits for its start.
    """

    def __init__(self) -> None:
        self.has_started = False
        self._loaded: set[Hashable] = set()
        self._unrecorded: set[Hashable] = set()  # These are loaded, but may yet have to compile.
        self._lost: dict[Hashable, float] = {}
        self._total_lost = 0.0

    def wait(self, key: Hashable, compiling: float = rates.COMPILE_INDEX) -> float:
        """The seconds that this code would wait to start, less those charged to it so far.

        `compiling` is how long it takes to compile, if the cache lacks it.
        """
        if JIT_IS_DISABLED:
            return math.inf
        if key in self._loaded:
            return 0.0
        starting = 0.0 if self.has_started else self.unpaid(rates.COMPILER_START)
        loading = _LOADING * compiling if self.is_cached(key) else compiling
        return starting + max(0.0, loading - self._lost.get(key, 0.0))

    def unpaid(self, seconds: float) -> float:
        """What is left of a wait that all code shares, such as an import, after all losses."""
        return max(0.0, seconds - self._total_lost)

    def charge(self, key: Hashable, seconds: float) -> None:
        """Record time that this code would have saved."""
        self.charge_all([key], seconds)

    def charge_all(self, keys: Iterable[Hashable], seconds: float) -> None:
        """Record time that any one of these pieces of code would have saved."""
        self._total_lost += seconds
        for key in set(keys):
            self._lost[key] = self._lost.get(key, 0.0) + seconds

    def finish(self, key: Hashable) -> None:
        """Record that this code is in use, and so costs no more waiting."""
        if key not in self._loaded:
            self.has_started = True
            self._loaded.add(key)
            self._unrecorded.add(key)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Tell later processes of the code that is in use, if this `with` block runs to its end.

        Kernels compile at their first call, which Ctrl-C or an error may prevent.
        """
        try:
            yield
        except BaseException:
            self._loaded -= self._take_unrecorded()
            raise
        for key in self._take_unrecorded():
            cache_folders.record(_name(key))

    def _take_unrecorded(self) -> set[Hashable]:
        keys = self._unrecorded.copy()  # Other threads may add to the set.
        self._unrecorded -= keys
        return keys

    def is_cached(self, key: Hashable) -> bool:
        """Whether the disk cache holds this code."""
        return cache_folders.is_recorded(_name(key))


def _name(key: Hashable) -> str:
    """A name for the key that is the same in every process."""
    if isinstance(key, tuple):
        return "-".join(map(_name, key))
    if isinstance(key, str | int):
        return str(key)
    named = key if hasattr(key, "__name__") else type(key)
    return f"{named.__module__}.{named.__name__}"
