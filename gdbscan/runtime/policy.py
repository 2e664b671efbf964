"""The settings by which a run picks its route. None of them changes a result.

A route is one of several ways to the same result: compiled code or NumPy, threads or none, keeping
pairs in memory or searching for them again. A `key` names some compiled code, as in `warm_up.py`.

Whether to take compiled code depends on the time that is lost without it. `warm_up.py` keeps that
account, and the functions here add the rules that depend on the size of the input:

- A job that can estimate its time without the code asks `compiles`.
- One that weighs several routes, as the choice of an index does, takes the two halves of that
  apart: it reads the `wait` of each, and calls `charge` for those that it did without.
- A short step with a *twin* in NumPy has no estimate. It asks `prefers_kernel`, and has its twin
  timed by `doing_without`.

To make compiling start sooner for all of them, change `wait`.

Tests reach a route on small inputs by injecting a policy: `with using(pair_budget=...)`.
"""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from gdbscan.arrays import BLOCK
from gdbscan.runtime import rates
from gdbscan.runtime.warm_up import JIT_IS_DISABLED, WarmUp

T = TypeVar("T")

_TWINS = "twins"  # The one key of all the short kernels that have a twin in NumPy.
_COMPILE_TWINS = 3 * rates.COMPILE_LOOP  # The seconds that are assumed for compiling them.


def _linear_budget(n: int) -> int:
    """A few pairs for each row, and a few blocks of them however few rows there are."""
    return 8 * (BLOCK + n)


@dataclasses.dataclass(frozen=True)
class Policy:
    """The settings in force. `current` gives them, and `using` changes them for a while."""

    pair_budget: Callable[[int], int] = _linear_budget
    """How many pairs a run over n rows may keep. Past that, it searches for them again."""
    small: int = sys.maxsize if JIT_IS_DISABLED else 3000
    """Up to this many rows, an input is too small for threads and kernels to gain much."""
    eager: bool = os.environ.get("GDBSCAN_COMPILE") == "always"
    """Whether an input that is not small takes compiled code at once, however long that waits."""
    clock: Callable[[], float] = time.perf_counter
    """Times whatever decides a route."""
    warm_up: WarmUp = dataclasses.field(default_factory=WarmUp)
    """What compiled code would have to wait for."""
    overrides: Mapping["Tunable[Any]", Any] = dataclasses.field(default_factory=dict)
    """Values that replace those of some `Tunable`s."""


class Tunable(Generic[T]):
    """A module's own threshold, which a policy may override. Call it for its value."""

    def __init__(self, default: T) -> None:
        self.default = default

    def __call__(self) -> T:
        value: T = current().overrides.get(self, self.default)
        return value


_DEFAULT = Policy()
_current: ContextVar[Policy] = ContextVar("policy", default=_DEFAULT)


def current() -> Policy:
    """The policy of the calling context. A run hands it on to its threads."""
    return _current.get()


def adopt(policy: Policy) -> None:
    """Make this the policy of a new thread."""
    _current.set(policy)


@contextlib.contextmanager
def using(**changes: Any) -> Iterator[Policy]:
    """Change these fields of the policy inside a `with` block. `overrides` add up."""
    outer = current()
    changes["overrides"] = {**outer.overrides, **changes.get("overrides", {})}
    policy = dataclasses.replace(outer, **changes)
    token = _current.set(policy)
    try:
        yield policy
    finally:
        _current.reset(token)


def budget(n: int) -> int:
    """How many pairs a run over n rows may keep."""
    return current().pair_budget(n)


def is_small(n: int) -> bool:
    """Whether n rows are too few for threads and kernels to gain much."""
    return n <= current().small


def wait(key: Hashable, n: int, compiling: float = rates.COMPILE_INDEX) -> float:
    """The seconds of waiting that count against using this compiled code on n rows.

    `compiling` is how long the code takes to compile, if the cache lacks it.
    """
    if current().eager and not is_small(n):
        return 0.0
    return current().warm_up.wait(key, compiling)


def charge(keys: Sequence[Hashable], n: int, seconds: float) -> None:
    """Record that a job on n rows took these seconds because it did without this compiled code.

    The seconds are taken off the `wait` of each of the keys.
    """
    warm_up = current().warm_up
    warm_up.charge_all(keys, seconds)
    if not is_small(n):
        _waive_start(warm_up, keys)


def _waive_start(warm_up: WarmUp, keys: Sequence[Hashable]) -> None:
    """Leave no wait for the compiler's start, if some of this code is in the disk cache.

    A job that is not small is seldom the last, and cached code has little else to wait for.
    """
    cached = [key for key in keys if warm_up.is_cached(key)]
    if cached:
        warm_up.charge_all(cached, rates.COMPILER_START)


def compiles(key: Hashable, n: int, without: float, compiling: float = rates.COMPILE_INDEX) -> bool:
    """Whether a job on n rows should take this compiled code, and not a route of `without` seconds.

    The answer is recorded, so the caller must follow it.
    """
    if without < wait(key, n, compiling):
        charge([key], n, without)
        return False
    current().warm_up.finish(key)
    return True


def prefers_kernel(n: int) -> bool:
    """Whether a step over n rows should take its kernel, not its twin. Once true, it stays so."""
    return current().warm_up.has_started or wait(_TWINS, n, _COMPILE_TWINS) == 0


@contextlib.contextmanager
def doing_without() -> Iterator[None]:
    """Time a twin. Once the twins have taken as long as the wait would, `prefers_kernel` holds."""
    policy = current()
    started = policy.clock()
    yield
    policy.warm_up.charge(_TWINS, policy.clock() - started)
