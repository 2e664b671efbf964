"""The one door to numba, which is imported only when a loop first needs it.

A *kernel* is a loop that numba compiles and Python calls. `kernel` declares one that is always
compiled, and `tiered` one that is interpreted while its work is slight. `jitable` and `borrowing`
declare the helpers that kernels call. Whether a kernel is worth its wait is for `policy.py` to say.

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
from gdbscan.runtime.warm_up import JIT_IS_DISABLED

F = TypeVar("F", bound=Callable[..., Any])

_INTERPRETED_STEP = 3 * rates.PYTHON_CALL  # One step of a `tiered` loop makes a few calls.
# Division by zero raises nothing, and no time goes into a wrapper that only C would call.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORTED_AT = time.time()
_unregistered: list[Callable[..., Any]] = []  # The helpers that numba has not been told of yet.
_borrowing: set[Callable[..., Any]] = set()  # The functions that count no references.
_starting = threading.RLock()  # It is held to set numba up, and to interpret a `tiered` loop.
_held_for_fork: list[Any] = []  # This has numba's compiler lock while a fork is under way.

watchers: list[Callable[[], None]] = []
"""Each is called when a kernel is about to be compiled, because the disk cache lacks it."""


def jitable(function: F) -> F:
    """Let kernels call this plain function."""
    _unregistered.append(function)
    return function


def borrowing(function: F) -> F:
    """`jitable` for a hot function that makes no array, and so need not count references to any.

    In a function with loops, numba does not optimize that counting away, and each call pays an
    atomic step for each array. This decorator turns the counting off. It may be applied to a
    `kernel` too.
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
    """Interpret this loop over its first argument until compiling it would save time.

    No other thread runs a loop while it is interpreted, so the loop may use `atomics`.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        current = policy.current()
        steps = len(args[0])
        with _starting:
            if steps * _INTERPRETED_STEP < policy.wait(function, steps, rates.COMPILE_LOOP):
                started = current.clock()
                result = function(*args)
                current.warm_up.charge(function, current.clock() - started)
                return result
            current.warm_up.finish(function)
        return _run(function, args)

    return cast(F, call)


@jitable
def popcount(x: np.uint64) -> int:
    """How many bits are set."""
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
    """Call the compiled form of a kernel."""
    if JIT_IS_DISABLED:
        return _interpret(function, args)
    policy.current().warm_up.has_started = True
    try:
        result = _compile(function)(*args)
    except SystemError as error:  # numba wraps Ctrl-C in this, and what other signals raise.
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
    """The same value, but an array gets NumPy's own dtype object.

    The arrays that a cached kernel returns have copies of the dtypes, on which `ufunc.at` is slow.
    """
    return value.view(value.dtype.type) if isinstance(value, np.ndarray) else value


@functools.cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    """numba's dispatcher for a kernel. It compiles, or loads, at each call with new types."""
    with _starting:
        import numba
        from numba.core import entrypoints

        from gdbscan.runtime.compile_cache import KernelCache

        # numba would load other packages' extensions at its first call, with no lock. They change
        # tables that a second thread, which is compiling by then, may be iterating over.
        entrypoints.init_all()
        _register_helpers()
        atomics.register()
        _watch_compiler()
        # `_nrt` is numba's option for counting references.
        counting = {"_nrt": False} if function in _borrowing else {}
        compiled = numba.njit(nogil=True, **_OPTIONS, **counting)(function)
        with contextlib.suppress(RuntimeError):  # numba caches no code that has no source file.
            compiled._cache = KernelCache(function, _IMPORTED_AT)
        return cast(Callable[..., Any], compiled)


def _register_helpers() -> None:
    """Tell numba of the `jitable` functions that have been declared since the last call."""
    from numba.extending import register_jitable

    while _unregistered:
        helper = _unregistered[-1]
        register_jitable(forceinline=True, _nrt=helper not in _borrowing, **_OPTIONS)(helper)
        _unregistered.remove(helper)


@functools.cache
def _watch_compiler() -> None:
    """Have numba tell the `watchers` when it starts to compile one of our kernels."""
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
