"""The one door to numba, which is imported only when a loop first needs it.

Kernels release the GIL and never use fastmath or numba's own threads, which are unsafe under
concurrent calls and after a fork. The disk cache notices edits to a kernel's own file only.
"""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

SMALL = 3000
"""Up to this many objects, "auto" avoids indexes that would wait for the compiler."""

_PATIENCE = 0.3  # seconds: about as long as numba takes to start
_LONG = 100_000  # loop steps that take about that long to interpret
_unregistered: list[Callable[..., Any]] = []


def jitable(function: F) -> F:
    """Let kernels call this plain function."""
    _unregistered.append(function)
    return function


def kernel(function: F) -> F:
    """Compile this function at its first call."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return _run(function, args)

    return cast(F, call)


def tiered(function: F) -> F:
    """Interpret this loop over its first argument until it has had enough work to compile."""
    spent = 0.0

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal spent
        if len(args[0]) > _LONG or spent > _PATIENCE:
            spent = math.inf
            return _run(function, args)
        started = time.perf_counter()
        result = function(*args)
        spent += time.perf_counter() - started
        return result

    return cast(F, call)


def startup_cost(n: int) -> float:
    """Seconds that a compiled index adds to its estimate, so that small inputs do not wait."""
    return 1.0 if n <= SMALL else 0.0


def _run(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        return _compile(function)(*args)
    except SystemError as error:  # how numba passes on a Ctrl-C that meets it making the result
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        raise (cause if isinstance(cause, KeyboardInterrupt) else error) from None


@functools.cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    import numba
    from numba.extending import register_jitable

    for helper in _unregistered[:]:
        register_jitable(error_model="numpy", forceinline=True)(helper)
        with contextlib.suppress(ValueError):  # another thread was quicker
            _unregistered.remove(helper)
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
        compiled.enable_caching()
    return cast(Callable[..., Any], compiled)
