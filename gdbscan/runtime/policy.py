"""The settings by which a run picks its route. None of them changes a result.

Tests reach a route on small inputs by injecting a policy: `with using(pair_budget=...)`.
"""

import contextlib
import dataclasses
import math
import os
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from gdbscan.arrays import BLOCK
from gdbscan.runtime import rates

T = TypeVar("T")

JIT_IS_DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
"""Whether the user has turned the compiler off. Every input then takes the small ones' route."""


class WarmUp:
    """When small inputs turn to the compiler: once doing without it has cost as much as it does.

    This is the break-even rule for ski rental, so a process loses at most twice the wait. A key
    names some compiled code, such as a kernel or an index.
    """

    def __init__(self) -> None:
        self._lost: dict[Hashable, float] = {}

    def wait(self, key: Hashable, start: float = rates.COMPILER_START) -> float:
        """The part of the `start` seconds that doing without this code has not yet cost."""
        if JIT_IS_DISABLED:
            return math.inf
        return max(0.0, start - self._lost.get(key, 0.0))

    def charge(self, key: Hashable, seconds: float) -> None:
        """Record time that the compiled code would have saved."""
        self._lost[key] = self._lost.get(key, 0.0) + seconds

    def finish(self, key: Hashable) -> None:
        """Record that this code is loaded, and so costs no more waiting."""
        self._lost[key] = math.inf


def _linear_budget(n: int) -> int:
    return 8 * (BLOCK + n)


@dataclasses.dataclass(frozen=True)
class Policy:
    pair_budget: Callable[[int], int] = _linear_budget
    """How many pairs a run over n rows may keep. Past that, it searches for them again."""
    small: int = sys.maxsize if JIT_IS_DISABLED else 3000
    """Up to this many rows, an input does not wait for the compiler."""
    clock: Callable[[], float] = time.perf_counter
    """Times whatever decides a route."""
    warm_up: WarmUp = dataclasses.field(default_factory=WarmUp)
    overrides: Mapping["Tunable[Any]", Any] = dataclasses.field(default_factory=dict)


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
    """Whether n rows are too few to wait for the compiler."""
    return n <= current().small
