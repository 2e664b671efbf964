"""Calling a user's function on many rows, and reading what it returns.

`PairFunction` serves metrics and `Where`, which take two objects. `BlockFunction` serves `Core`,
which takes an object and its neighbours. A function has one of three forms: plain Python,
`batch=True` (it takes arrays), or compiled by numba (it is called from a compiled loop).

A function that should return a truth value may return a count, such as `len(a & b)`. If it returns
a distance, the user has probably forgotten a comparison, so that is an error.
"""

import datetime
import functools
import inspect
import itertools
import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, sample
from gdbscan.data import Data
from gdbscan.pairs import Block
from gdbscan.protocols.spaces import Remote, Workers

NEARLY_ZERO = 1e-3
"""A distance that should be 0 stays below this after rounding, even as an arccos in float32."""

_ALONE_CHECKS = 64  # This many objects are tested with no neighbour but themselves.
_TRUTHS = {bool, np.bool_}

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""Positional and keyword arguments."""


# The arguments.


def cutoff_arguments(fn: Any, asked: bool) -> Callable[[float], Arguments] | None:
    """How to pass a cutoff to a metric's function, or None if it is to get none.

    It gets one if the user has `asked` for that, or if its parameter `cutoff` has no default. The
    result maps a cutoff to the arguments that follow the two objects. For `fn(a, b, scale=2,
    cutoff=9)`, 5 gives `((), {"cutoff": 5})`, or `((2, 5), {})` if `fn` is compiled.
    """
    try:
        parameters = dict(inspect.signature(fn).parameters)
    except ValueError:  # Some built-in functions show no signature.
        parameters = {}
    named = parameters.get("cutoff")
    if not (asked or (named and named.default is named.empty)):
        return None
    if named and named.kind != named.POSITIONAL_ONLY and not _is_compiled(fn):
        return _by_name
    # A compiled loop passes no keywords, so parameters before `cutoff` get their defaults.
    between = list(parameters.values())[2 : list(parameters).index("cutoff")] if named else []
    return functools.partial(_by_position, *(parameter.default for parameter in between))


def _by_name(cutoff: float) -> Arguments:
    return (), {"cutoff": cutoff}


def _by_position(*values: Any) -> Arguments:
    return values, {}


def _is_compiled(fn: Any) -> bool:
    numba = sys.modules.get("numba")  # Nobody has a compiled function unless it is imported.
    if numba is None or not numba.extending.is_jitted(fn):
        return False
    return not fn.targetoptions.get("forceobj")  # A function in object mode counts as Python.


# The results.


def truths(results: list[Any] | Array) -> Mask:
    """Each result as a truth value."""
    if isinstance(results, np.ndarray):
        return results.astype(bool)
    return np.fromiter(map(bool, results), bool)


def amounts(results: list[Any] | Array) -> Floats:
    """Each result as a number, with 0 in place of 1 and of anything that is no number.

    So a value other than 0 shows that the function returns more than yes and no.
    """
    if isinstance(results, np.ndarray) and results.dtype.kind in "biuf":
        values = results.astype(float)
    elif set(map(type, results)) <= _TRUTHS:
        return np.zeros(len(results))
    else:
        values = np.array([amount(result) or 0.0 for result in results])
    return np.where(values == 1, 0, values)


def amount(result: Any) -> float | None:
    """A result as a number, or None if it is something else, such as a bool, a set or a match."""
    if isinstance(result, np.ndarray) and result.size == 1:
        result = result.flat[0]
    if isinstance(result, datetime.timedelta):
        return result.total_seconds()
    if isinstance(result, np.timedelta64):
        return float(result.astype(np.int64))
    if isinstance(result, bool | complex) or not isinstance(result, numbers.Number):
        return None
    try:
        return float(result)  # type: ignore[arg-type]
    except OverflowError:  # An integer too large for a float is taken for a mask of bits.
        return None


def probe(ask: Callable[[], list[Any] | Array], count: int) -> Floats:
    """The `count` results of a call that the user's function may reject, or NaN if it raises."""
    try:
        with np.errstate(all="ignore"):
            return np.array([amount(result) for result in ask()], float)
    except Exception:
        return np.full(count, np.nan)


def _one_each(returned: Any, count: int, what: str) -> Array:
    """The result of a `batch=True` function."""
    values = np.asarray(returned)
    if values.shape != (count,):
        raise ValueError(
            f"With batch=True the function must return one value for each of the {count} {what}, "
            f"but its result has the shape {values.shape}."
        )
    return values


# The calls.


class _Function:
    """A function together with the objects, in the form that it takes them.

    That is `typed_objects` for a compiled loop, `data.stacked` (the user's own array, if there is
    one) for a batch, and else `data.boxed` (a flat array of Python objects).
    """

    def __init__(self, fn: Callable[..., Any], data: Data, batch: bool) -> None:
        self._fn = fn
        self._data = data
        self._batch = batch
        self._objects: Any = None
        if _is_compiled(fn) and not batch:
            from gdbscan.spaces.typed_objects import typed_objects

            self._objects = typed_objects(data)
        self.compiled = self._objects is not None
        if not self.compiled:
            self._objects = data.stacked if batch else data.boxed

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fn, self._data, self._batch)  # The typed form is made again.


class PairFunction(_Function):
    """A function of two objects, asked about arrays of rows."""

    def __call__(self, a: Rows, b: Rows, *more: Any, **named: Any) -> list[Any] | Array:
        if not len(a):
            return []
        if self.compiled:
            results: Array = _pair_loop()(self._fn, self._objects, a, b, *more)
            return results
        fn = self._fn
        first, second = self._objects[a], self._objects[b]
        if self._batch:
            return _one_each(fn(first, second, *more, **named), len(a), "pairs")
        pairs = zip(first.tolist(), second.tolist(), strict=True)
        # Not `map`, which would take the function's StopIteration for the end.
        if more or named:
            return [fn(x, y, *more, **named) for x, y in pairs]
        return [fn(x, y) for x, y in pairs]


class BlockFunction(_Function):
    """A test of an object and its neighbours, asked about a block."""

    def __init__(self, fn: Callable[..., Any], data: Data, batch: bool, distances: bool) -> None:
        super().__init__(fn, data, batch)
        self._takes_distances = distances
        self._returns_counts = False  # True once its numbers have been accepted as counts.
        self._remote: Remote | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fn, self._data, self._batch, self._takes_distances)

    def use_workers(self, workers: Workers) -> None:
        """Make the calls on these workers from now on."""
        self._remote = workers.remote(self, self.compiled)

    def __call__(self, block: Block) -> Mask:
        def part_of_block(at: slice) -> tuple[Block]:
            ends = block.indptr[at.start : at.stop + 1]
            entries = slice(ends[0], ends[-1])
            part = Block(block.rows[at], ends - ends[0], block.neighbors[entries])
            distances = None if block.distances is None else block.distances[entries]
            return (part.with_distances(distances),)

        if not len(block.rows):
            return np.zeros(0, bool)
        if self._remote:
            return np.concatenate(self._remote.map("_test", len(block.rows), part_of_block))
        return self._test(block)

    def _test(self, block: Block) -> Mask:
        results = self._call(block)
        if not self._returns_counts:
            values = amounts(results)
            if values.any():
                self._refuse_measure(block.rows, results, values)
                self._returns_counts = True
        return truths(results)

    def _refuse_measure(self, rows: Rows, results: list[Any] | Array, values: Floats) -> None:
        """Raise unless the function's numbers are counts that can serve as truth values.

        Such a count is whole and not negative. When sampled objects are tested with no neighbour
        but themselves, it must be 0 or 1 for all of them, and 0 for at least one. So
        `len(neighbours)` fails: it is never 0, and would make every object a core.
        """
        some = sample(self._data.n, _ALONE_CHECKS)
        block = Block(some, np.arange(len(some) + 1), some).with_distances(np.zeros(len(some)))
        alone = probe(lambda: self._call(block), len(some))
        is_count = (values >= 0) & (values == np.floor(values))
        if not (is_count.all() and (alone == 0).any() and np.isin(alone, (0, 1)).all()):
            i = np.flatnonzero(values)[0]
            raise ValueError(
                f"The core predicate's function gave {results[i]} for "
                + self._data.show(rows[i])
                + ", which is no truth value. Compare it with a threshold, as in "
                "len(neighbours) >= 5."
            )

    def _call(self, block: Block) -> list[Any] | Array:
        fn = self._fn
        objects = self._objects
        rows, indptr, neighbors = block
        # A copy keeps a function that sorts its distances from changing those of the next test.
        distances = np.array(block.distances) if self._takes_distances else None
        if self.compiled:
            in_array = isinstance(objects, np.ndarray)
            near = objects.take(neighbors, axis=0) if in_array else neighbors
            loop = _block_loop(in_array, self._takes_distances)
            results: Floats = loop(fn, objects, rows, indptr, near, distances)
            return results
        if self._batch:
            more = () if distances is None else (distances,)
            returned = fn(objects[rows], objects[neighbors], indptr[:-1], *more)
            return _one_each(returned, len(rows), "objects")
        near = objects[neighbors].tolist()
        spans = itertools.pairwise(indptr.tolist())
        asked = zip(objects[rows].tolist(), spans, strict=True)
        if distances is None:
            return [fn(obj, near[a:b]) for obj, (a, b) in asked]
        return [fn(obj, near[a:b], distances[a:b]) for obj, (a, b) in asked]


def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """A loop that calls the user's compiled function. The disk cache cannot hold such a loop."""
    import numba

    result: Callable[..., Any] = numba.njit(nogil=True)(loop)
    return result


@functools.cache
def _pair_loop() -> Callable[..., Any]:
    """A compiled loop over the pairs `a[i]`, `b[i]`."""
    from gdbscan.spaces.typed_objects import borrowed, inlined, item

    def loop(fn: Any, held: Any, a: Rows, b: Rows, *more: Any) -> Floats:
        objects = borrowed(held)
        results = np.empty(len(a))
        for i in range(len(a)):
            results[i] = inlined(fn(item(objects, a[i]), item(objects, b[i]), *more))
        return results

    return _compiled(loop)


@functools.cache
def _block_loop(in_array: bool, takes_distances: bool) -> Callable[..., Any]:
    """A compiled loop over a block. numba drops the branches that these two constants rule out.

    If the objects are `in_array`, `near` holds the neighbours themselves, and else their rows.
    """
    from gdbscan.spaces.typed_objects import borrowed, item

    def loop(fn: Any, held: Any, rows: Rows, indptr: Rows, near: Any, distances: Any) -> Floats:
        objects = borrowed(held)
        results = np.empty(len(rows))
        for i in range(len(rows)):
            span = slice(indptr[i], indptr[i + 1])
            neighbors = near[span] if in_array else [item(objects, q) for q in near[span]]
            if takes_distances:
                results[i] = fn(item(objects, rows[i]), neighbors, distances[span])
            else:
                results[i] = fn(item(objects, rows[i]), neighbors)
        return results

    return _compiled(loop)
