"""Comparing what was found with what is right, and cutting a failing input down."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs

MOST_OBJECTS = 2000
_MOST_TRIALS = 200

Show = Callable[[int], str]


def few_enough(data: Data) -> None:
    if not 2 <= data.n <= MOST_OBJECTS:
        raise ValueError(
            f"A check tries all pairs: give 2 to {MOST_OBJECTS} objects, not {data.n}."
        )


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """What a run would report as a broken claim, a check reports as a failure."""
    try:
        yield
    except ValueError as error:
        raise AssertionError(str(error)) from error


def no_pair(wrong: Mask, complaint: Callable[[int, int], str]) -> None:
    """Fail for the first pair that the matrix marks."""
    for p, q in np.argwhere(wrong)[:1].tolist():
        raise AssertionError(complaint(p, q))


def same_pairs(
    what: str, blocks: Iterable[Pairs], wanted: Mask, show: Show, distances: Floats | None = None
) -> None:
    """Fail unless the blocks hold each wanted pair once, and nothing else."""
    counts = np.zeros(wanted.shape, np.intp)
    for p, q, distance in blocks:
        np.add.at(counts, (p, q), 1)
        if distances is not None and distance is not None:
            for i in np.flatnonzero(distance != distances[p, q])[:1]:
                raise AssertionError(
                    f"{what} gives the distance {distance[i]} for {show(p[i])} and {show(q[i])}, "
                    f"which are {distances[p[i], q[i]]} apart."
                )
    for wrong, verb in [
        (wanted & (counts == 0), "lost"),
        (~wanted & (counts > 0), "wrongly gives"),
        (counts > 1, "repeats"),
    ]:
        for p, q in np.argwhere(wrong)[:1].tolist():
            raise AssertionError(f"{what} {verb} {show(q)} as a neighbour of {show(p)}.")


def all_pairs(n: int, ask: Callable[[Rows, Rows], Array]) -> Array:
    p, q = np.indices((n, n)).reshape(2, -1)
    return np.asarray(ask(p, q)).reshape(n, n)


def shrinking(data: Data, check: Callable[[Rows], None]) -> None:
    """Check all rows. If that fails, drop as many as it can spare, and report what is left."""

    def failure(rows: Rows) -> AssertionError | None:
        try:
            with as_failure():
                check(rows)
        except AssertionError as error:
            return error
        return None

    rows = np.arange(data.n)
    if not (error := failure(rows)):
        return
    size, at = data.n // 2, 0
    for _ in range(_MOST_TRIALS):
        fewer = np.delete(rows, slice(at, at + size))
        if len(fewer) and (smaller := failure(fewer)):
            rows, error = fewer, smaller
        else:
            at += size
        if at >= len(rows):
            size, at = min(size // 2, len(rows) // 2), 0
            if not size:
                break
    listed = ", ".join(map(data.show, rows[:10])) + ", ..." * (len(rows) > 10)
    raise AssertionError(f"{error}\nIt fails on these {len(rows)} objects alone: {listed}.")
