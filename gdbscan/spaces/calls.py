"""The three forms of a user's function: plain, `batch=True`, and compiled by numba."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, sample
from gdbscan.data import Data, is_frame
from gdbscan.pairs import Block
from gdbscan.spaces.truth import amounts, probe, truths

_ALONE_CHECKS = 64

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

POOL: ContextVar[Any] = ContextVar("pool", default=None)
"""The `distributed.pool.Pool` of the call that is binding its predicates, if it has an executor."""


def errand_for(owner: Any, threads: bool) -> Any:
    """The way to this object's methods on the executor's workers, or None if there are none."""
    pool = POOL.get()
    return pool and pool.errand(owner, threads)


def cost_away(seconds: float) -> float:
    """What indexes are told of a call on a worker. They size blocks by it, and these must be
    longer than a round trip."""
    return seconds / 25 + 1e-7


def cutoff_arguments(fn: Any, asked: bool) -> Callable[[float], Arguments] | None:
    """From a cutoff to what follows the two objects in a call, if the function takes one."""
    try:
        parameters = dict(inspect.signature(fn).parameters)
    except ValueError:  # some built-in functions show no signature
        parameters = {}
    named = parameters.get("cutoff")
    if not (asked or (named and named.default is named.empty)):
        return None
    if named and named.kind != named.POSITIONAL_ONLY and not _is_compiled(fn):
        return _by_name
    # A compiled loop passes no keywords, so the parameters on the way get their defaults.
    between = list(parameters.values())[2 : list(parameters).index("cutoff")] if named else []
    return functools.partial(_by_position, *(parameter.default for parameter in between))


def _by_name(cutoff: float) -> Arguments:
    return (), {"cutoff": cutoff}


def _by_position(*values: Any) -> Arguments:
    return values, {}


def _is_compiled(fn: Any) -> bool:
    numba = sys.modules.get("numba")  # nobody has a compiled function unless it is imported
    if numba is None or not numba.extending.is_jitted(fn):
        return False
    return not fn.targetoptions.get("forceobj")


def _typed_objects(data: Data) -> Any:
    """The objects in a form that compiled code can index, or None if they have none."""
    from numba.typed import List

    if isinstance(data.values, np.ndarray):
        return data.values if data.values.dtype.isnative else None
    if is_frame(data.values):  # compiled code can read no record, only its numbers
        table = data.matrix()
        return None if table is None or table.dtype == object else np.ascontiguousarray(table)
    kinds = {(type(item), *_layout(item)) for item in data.objects}
    if len(kinds) != 1:
        return None
    if isinstance(data.objects[0], str | np.ndarray):
        return List(data.objects)
    values = np.array(data.objects) if isinstance(data.objects[0], int | float) else None
    return None if values is None or values.dtype == object else values


def _one_each(returned: Any, count: int, what: str) -> Array:
    """The result of a `batch=True` function."""
    values = np.asarray(returned)
    if values.shape != (count,):
        raise ValueError(
            f"With batch=True the function must return one value for each of the {count} {what}, "
            f"but its result has the shape {values.shape}."
        )
    return values


class _Function:
    def __init__(self, fn: Callable[..., Any], data: Data, batch: bool) -> None:
        self._fn, self._data, self._batch = fn, data, batch
        typed = _typed_objects(data) if _is_compiled(fn) and not batch else None
        self.compiled = typed is not None
        self._objects: Any = typed if self.compiled else data.stacked if batch else data.boxed

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fn, self._data, self._batch)  # a typed list has no pickle


class PairFunction(_Function):
    """A function of two objects, asked about arrays of rows."""

    def __call__(self, a: Rows, b: Rows, *more: Any, **named: Any) -> list[Any] | Array:
        if not len(a):
            return []
        if self.compiled:
            results: Array = _compiled(_each_pair)(self._fn, self._objects, a, b, *more)
            return results
        fn, first, second = self._fn, self._objects[a], self._objects[b]
        if self._batch:
            return _one_each(fn(first, second, *more, **named), len(a), "pairs")
        pairs = zip(first.tolist(), second.tolist(), strict=True)
        # Not `map`, which would take the function's StopIteration for the end.
        if more or named:
            return [fn(x, y, *more, **named) for x, y in pairs]
        return [fn(x, y) for x, y in pairs]


class BlockFunction(_Function):
    """A test of an object and its neighbours, asked about a block."""

    def __init__(self, fn: Callable[..., Any], data: Data, batch: bool) -> None:
        super().__init__(fn, data, batch)
        self._counts = False
        self._errand = errand_for(self, self.compiled)

    def use_workers(self, workers: Any) -> None:
        """Make the calls on these workers from now on."""
        self._errand = workers.remote(self, self.compiled)

    def __call__(self, block: Block) -> Mask:
        def cut(part: slice) -> tuple[Block]:
            ends = block.indptr[part.start : part.stop + 1]
            return (Block(block.rows[part], ends - ends[0], block.neighbors[ends[0] : ends[-1]]),)

        if not len(block.rows):
            return np.zeros(0, bool)
        if self._errand:
            return np.concatenate(self._errand.map("_test", len(block.rows), cut))
        return self._test(block)

    def _test(self, block: Block) -> Mask:
        results = self._call(block)
        if not self._counts and (values := amounts(results)).any():
            self._refuse_measure(block.rows, results, values)
            self._counts = True
        return truths(results)

    def _refuse_measure(self, rows: Rows, results: list[Any] | Array, values: Floats) -> None:
        """A number is a truth value only if it counts neighbours of a kind that can be absent."""
        some = sample(self._data.n, _ALONE_CHECKS)
        alone = probe(lambda: self._call(Block(some, np.arange(len(some) + 1), some)), len(some))
        is_count = (values >= 0) & (values == np.floor(values))
        if not (is_count.all() and (alone == 0).any() and np.isin(alone, (0, 1)).all()):
            i = np.flatnonzero(values)[0]
            raise ValueError(
                f"The core predicate's function gave {results[i]} for {self._data.show(rows[i])}, "
                "which is no truth value. Compare it with a threshold, as in len(neighbours) >= 5."
            )

    def _call(self, block: Block) -> list[Any] | Array:
        fn, objects, (rows, indptr, neighbors) = self._fn, self._objects, block
        if self.compiled:
            loop = _each_array if isinstance(objects, np.ndarray) else _each_list
            results: Floats = _compiled(loop)(fn, objects, *block)
            return results
        if self._batch:
            returned = fn(objects[rows], objects[neighbors], indptr[:-1])
            return _one_each(returned, len(rows), "objects")
        near, spans = objects[neighbors].tolist(), itertools.pairwise(indptr.tolist())
        asked = zip(objects[rows].tolist(), spans, strict=True)
        return [fn(obj, near[a:b]) for obj, (a, b) in asked]


@functools.cache
def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """A loop that calls the user's compiled function. The disk cache cannot hold such a loop."""
    import numba

    result: Callable[..., Any] = numba.njit(nogil=True)(loop)
    return result


def _each_pair(fn: Any, objects: Any, a: Rows, b: Rows, *more: Any) -> Floats:
    results = np.empty(len(a))
    for i in range(len(a)):
        results[i] = fn(objects[a[i]], objects[b[i]], *more)
    return results


def _each_array(fn: Any, objects: Array, rows: Rows, indptr: Rows, neighbors: Rows) -> Floats:
    results, near = np.empty(len(rows)), objects[neighbors]
    for i in range(len(rows)):
        results[i] = fn(objects[rows[i]], near[indptr[i] : indptr[i + 1]])
    return results


def _each_list(fn: Any, objects: Any, rows: Rows, indptr: Rows, neighbors: Rows) -> Floats:
    results = np.empty(len(rows))
    for i in range(len(rows)):
        results[i] = fn(
            objects[rows[i]], [objects[q] for q in neighbors[indptr[i] : indptr[i + 1]]]
        )
    return results


def _layout(item: Any) -> tuple[Any, ...]:
    if not isinstance(item, np.ndarray):
        return ()
    return item.dtype, item.ndim, item.flags.c_contiguous, item.flags.writeable
