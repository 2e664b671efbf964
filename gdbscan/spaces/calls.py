"""Calling a user's function on many rows, and reading what it returns.

`PairFunction` serves metrics and `Where`, which take two objects. `BlockFunction` serves `Core`,
which takes an object and its neighbours. A function has one of three forms: plain Python,
`batch=True` (it takes arrays), or compiled by numba (it is called from a compiled loop).
"""

import datetime
import functools
import itertools
import numbers
import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Block

Results = list[Any] | Array
"""What a function has returned for each pair, or for each row of a block."""


def is_compiled(fn: Any) -> bool:
    """Whether numba has compiled this function. One in object mode counts as Python."""
    numba = sys.modules.get("numba")  # Nobody has a compiled function unless it is imported.
    if numba is None or not numba.extending.is_jitted(fn):
        return False
    return not fn.targetoptions.get("forceobj")


class _Function:
    """A function together with the objects, in the form that it takes them."""

    def __init__(self, fn: Callable[..., Any], data: Data, batch: bool) -> None:
        self._fn = fn
        self.data = data
        self.batch = batch
        typed = None
        if is_compiled(fn) and not batch:
            from gdbscan.spaces.typed_objects import typed_objects

            typed = typed_objects(data)
        # Over objects that have no typed form, even a compiled function is called from Python.
        self.compiled = typed is not None
        if self.compiled:
            self._objects: Any = typed
        elif batch:
            self._objects = data.stacked  # This is the user's own array, if there is one.
        else:
            self._objects = data.boxed  # This is a flat array of Python objects.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fn, self.data, self.batch)  # The typed form is made again.

    def over(self, data: Data) -> Self:
        """The same function with other objects."""
        return type(self)(self._fn, data, self.batch)


class PairFunction(_Function):
    """A function of two objects."""

    def __call__(self, a: Rows, b: Rows, *more: Any, **named: Any) -> Results:
        """Call it for the objects of each `a[i]` and `b[i]`, with these further arguments."""
        if not len(a):
            return []
        if self.compiled:
            results: Array = _pair_loop()(self._fn, self._objects, a, b, *more)
            return results
        fn = self._fn
        first, second = self._objects[a], self._objects[b]
        if self.batch:
            return _one_each(fn(first, second, *more, **named), len(a), "pairs")
        pairs = zip(first.tolist(), second.tolist(), strict=True)
        # Not `map`, which would take the function's StopIteration for the end.
        if more or named:
            return [fn(x, y, *more, **named) for x, y in pairs]
        return [fn(x, y) for x, y in pairs]


class BlockFunction(_Function):
    """A function of an object and its neighbours."""

    def __call__(self, block: Block, distances: Floats | None) -> Results:
        """Call it for each row of the block. Any `distances` of the neighbours are passed last."""
        fn = self._fn
        objects = self._objects
        rows, indptr, neighbors = block
        if self.compiled:
            in_array = isinstance(objects, np.ndarray)
            near = objects.take(neighbors, axis=0) if in_array else neighbors
            loop = _block_loop(in_array, distances is not None)
            results: Floats = loop(fn, objects, rows, indptr, near, distances)
            return results
        if self.batch:
            more = () if distances is None else (distances,)
            returned = fn(objects[rows], objects[neighbors], indptr[:-1], *more)
            return _one_each(returned, len(rows), "objects")
        near = objects[neighbors].tolist()
        spans = itertools.pairwise(indptr.tolist())
        asked = zip(objects[rows].tolist(), spans, strict=True)
        if distances is None:
            return [fn(obj, near[start:stop]) for obj, (start, stop) in asked]
        return [fn(obj, near[start:stop], distances[start:stop]) for obj, (start, stop) in asked]


# The compiled loops. `item(borrowed(typed), row)` is the object of a row.


def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """A loop that calls the user's compiled function. The disk cache cannot hold such a loop."""
    import numba

    result: Callable[..., Any] = numba.njit(nogil=True)(loop)
    return result


@functools.cache
def _pair_loop() -> Callable[..., Any]:
    """A compiled loop over the pairs `a[i]`, `b[i]`."""
    from gdbscan.spaces.typed_objects import borrowed, inlined, item

    def loop(fn: Any, typed: Any, a: Rows, b: Rows, *more: Any) -> Floats:
        objects = borrowed(typed)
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

    def loop(fn: Any, typed: Any, rows: Rows, indptr: Rows, near: Any, distances: Any) -> Floats:
        objects = borrowed(typed)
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


# Reading the results.


def truths(results: Results) -> Mask:
    """Each result as a truth value."""
    if isinstance(results, np.ndarray):
        return results.astype(bool)
    return np.fromiter(map(bool, results), bool)


def telling_numbers(results: Results) -> Floats:
    """Each result as a number, with 0 in place of 1 and of anything that is no number.

    So a value other than 0 shows that the function returns more than yes and no.
    """
    if isinstance(results, np.ndarray) and results.dtype.kind in "biuf":
        values = results.astype(float)
    elif set(map(type, results)) <= {bool, np.bool_}:
        return np.zeros(len(results))
    else:
        values = np.array([_as_number(result) or 0.0 for result in results])
    return np.where(values == 1, 0, values)


def _as_number(result: Any) -> float | None:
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


def probe(ask: Callable[[], Results], count: int) -> Floats:
    """The `count` results of a call that the user's function may reject, or NaN if it raises."""
    try:
        with np.errstate(all="ignore"):
            return np.array([_as_number(result) for result in ask()], float)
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
