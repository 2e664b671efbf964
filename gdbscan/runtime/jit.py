"""The one door to numba, which is imported only when a loop first needs it.

Kernels release the GIL and never use fastmath or numba's own threads, which are unsafe under
concurrent calls and after a fork.
"""

import contextlib
import functools
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from gdbscan import errors
from gdbscan.runtime import atomics, policy, rates

F = TypeVar("F", bound=Callable[..., Any])

NUMBA = "numba"
"""The key of numba itself in a `WarmUp`."""

_IMPORT_SECONDS = 0.3 * rates.COMPILER_START  # What one loop must lose to be worth importing numba.
_LONG_LOOP = 100_000  # So many steps take about that long to interpret.
_SHORT_LOOP = 3000  # Once numba is loaded, so many steps repay loading one more kernel.
_IMPORTED_AT = time.time()
_unregistered: list[Callable[..., Any]] = []
_borrowing: set[Callable[..., Any]] = set()
_starting = threading.RLock()
_held_for_fork: list[Any] = []

watchers: list[Callable[[], None]] = []
"""Each is called when a kernel is about to be compiled, because the disk cache lacks it."""


def jitable(function: F) -> F:
    """Let kernels call this plain function."""
    _unregistered.append(function)
    return function


def borrowing(function: F) -> F:
    """`jitable` for a hot function that makes no array, and so need not count references to any.

    Where a function has loops, numba's counting stays in: an atomic step for each array and call.
    A `kernel` may be borrowing too.
    """
    _borrowing.add(function)
    return jitable(function)


def kernel(function: F) -> F:
    """Compile this function at its first call."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return _run(function, args)

    return cast(F, call)


def tiered(function: F) -> F:
    """Interpret this loop over its first argument until it has had enough work to compile.

    No other thread runs a loop while it is interpreted, so the loop may use `atomics`.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        current = policy.current()
        steps = len(args[0])
        with _starting:
            if _has_started():
                current.warm_up.charge(function, _IMPORT_SECONDS * steps / _SHORT_LOOP)
            if steps <= _LONG_LOOP and current.warm_up.wait(function, _IMPORT_SECONDS):
                started = current.clock()
                result = function(*args)
                current.warm_up.charge(function, current.clock() - started)
                return result
            current.warm_up.finish(function)
        return _run(function, args)

    return cast(F, call)


def prefers_kernel(n: int) -> bool:
    """Whether a step over n rows should take its kernel, and not its twin in NumPy."""
    return not policy.is_small(n) or _has_started()


def _has_started() -> bool:
    return not policy.current().warm_up.wait(NUMBA)


@jitable
def popcount(x: np.uint64) -> int:
    # The compiler knows this idiom, and emits one instruction.
    x = x - ((x >> np.uint64(1)) & np.uint64(0x5555555555555555))
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((x * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@jitable
def trailing_zeros(x: np.uint64) -> int:
    """The position of the lowest bit that is set, or 64."""
    return popcount(~x & (x - np.uint64(1)))


def _run(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    if policy.JIT_IS_DISABLED:
        return _interpret(function, args)
    policy.current().warm_up.finish(NUMBA)
    try:
        result = _compile(function)(*args)
    except SystemError as error:  # how numba passes on Ctrl-C, or what another signal raises
        cause: BaseException = error
        while isinstance(cause, SystemError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None
    return tuple(map(_plain, result)) if type(result) is tuple else _plain(result)


def _interpret(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        with np.errstate(all="ignore"):  # Compiled arithmetic wraps around in silence.
            return function(*args)
    except NotImplementedError as error:  # SIMD operations exist only in compiled code.
        raise RuntimeError(
            "This index needs numba's compiler, which NUMBA_DISABLE_JIT turns off. Unset that "
            "variable, or use " + errors.argument("index", "auto") + "."
        ) from error


def _plain(value: Any) -> Any:
    """A cached kernel's arrays have copies of NumPy's dtypes, on which `ufunc.at` is slow."""
    return value.view(value.dtype.type) if isinstance(value, np.ndarray) else value


@functools.cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    with _starting:
        import numba
        from numba.extending import register_jitable

        from gdbscan.runtime.compile_cache import KernelCache

        while _unregistered:
            helper = _unregistered[-1]
            counts_references = helper not in _borrowing
            register_jitable(error_model="numpy", forceinline=True, _nrt=counts_references)(helper)
            _unregistered.remove(helper)
        atomics.register()
        _watch_compiler()
        options = {"_nrt": False} if function in _borrowing else {}
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with contextlib.suppress(RuntimeError):  # With no writable folder, each process compiles.
            compiled._cache = KernelCache(function, _IMPORTED_AT)
        return cast(Callable[..., Any], compiled)


@functools.cache
def _watch_compiler() -> None:
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"].py_func.__module__.startswith("gdbscan."):
                for watcher in watchers[:]:
                    watcher()

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Listener())


def _before_fork() -> None:
    """Wait for other threads' imports and compilations, whose locks a child would inherit shut."""
    for name, module in list(sys.modules.items()):
        is_ours = name.partition(".")[0] in ("gdbscan", "numba", "scipy")
        if is_ours and getattr(getattr(module, "__spec__", None), "_initializing", False):
            importlib.import_module(name)
    _starting.acquire()
    if locks := sys.modules.get("numba.core.compiler_lock"):
        locks.global_compiler_lock.acquire()
        _held_for_fork.append(locks.global_compiler_lock)


def _after_fork() -> None:
    if _held_for_fork:
        _held_for_fork.pop().release()
    _starting.release()


if hasattr(os, "register_at_fork"):
    # The handler that is registered last runs first. That of logging takes a lock which numba's
    # import needs, so ours must have waited for that import by then.
    importlib.import_module("logging")
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
