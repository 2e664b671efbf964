"""What the checks share: the right clusters, comparisons of pairs, and shrinking a failure."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, sample
from gdbscan.data import Data
from gdbscan.engine.gdbscan import NOISE
from gdbscan.pairs import Pairs

MAX_OBJECTS = 2000
_MAX_TRIALS = 200  # Shrinking a failure repeats the check at most this often.
_MAX_LISTED = 10  # A failure lists at most this many objects.

Show = Callable[[Any], str]
"""A function that describes a row, for a message."""


def reference(
    objects: Iterable[Any],
    neighborhood: Callable[[Any, Any], Any],
    core: Callable[[Any, list[Any]], Any],
) -> tuple[Rows, Mask]:
    """Generalized DBSCAN as the textbook's loop, with no index and no shortcut.

    Parameters
    ----------
    objects : iterable
        The objects to cluster.
    neighborhood : callable
        `neighborhood(a, b)` says whether two objects are neighbours.
    core : callable
        `core(obj, neighbours)` says whether an object is a core.

    Returns
    -------
    labels, is_core : ndarray
        What `cluster(..., border="first")` must give.

    Notes
    -----
    Time and memory are quadratic in the number of objects.

    References
    ----------
    Sander, Ester, Kriegel and Xu (1998), "Density-based clustering in spatial databases: the
    algorithm GDBSCAN and its applications".

    Examples
    --------
    >>> reference([0, 1, 5], lambda a, b: abs(a - b) <= 1, lambda _, near: len(near) >= 2)
    (array([ 0,  0, -1]), array([ True,  True, False]))
    """
    items = list(objects)
    near = [
        [q for q, b in enumerate(items) if p == q or neighborhood(a, b)]
        for p, a in enumerate(items)
    ]
    is_core = np.array(
        [bool(core(a, [items[q] for q in near[p]])) for p, a in enumerate(items)], bool
    )
    labels = np.full(len(items), NOISE)
    cluster = 0
    for start in np.flatnonzero(is_core).tolist():
        if labels[start] != NOISE:
            continue
        labels[start] = cluster
        seeds = [start]
        while seeds:
            for q in near[seeds.pop()]:
                if labels[q] == NOISE:
                    labels[q] = cluster
                    if is_core[q]:
                        seeds.append(q)
        cluster += 1
    return labels, is_core


def right_clusters(near: Mask, weights: Rows, total: int) -> tuple[Rows, Mask]:
    """`reference` for a matrix of neighbours, where those of a core weigh at least `total`."""
    table = near.tolist()
    return reference(
        range(len(near)), lambda p, q: table[p][q], lambda _, rows: weights[rows].sum() >= total
    )


def half_of(n: int) -> Rows:
    """Just over half of the rows, in ascending order."""
    return np.sort(sample(n, n // 2 + 1))


def check_size(data: Data) -> None:
    if not 2 <= data.n <= MAX_OBJECTS:
        raise ValueError(f"A check tries all pairs: give 2 to {MAX_OBJECTS} objects, not {data.n}.")


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """Turn a ValueError, by which a run reports a plugin's false claim, into an AssertionError."""
    try:
        yield
    except ValueError as error:
        raise AssertionError(str(error)) from error


def assert_none(wrong: Mask, complaint: Callable[..., str]) -> None:
    """Fail if a vector or matrix marks anything. `complaint` gets the first mark's indices."""
    marks = np.argwhere(wrong)
    if len(marks):
        raise AssertionError(complaint(*marks[0].tolist()))


def assert_same_pairs(
    what: str, blocks: Iterable[Pairs], wanted: Mask, show: Show, distances: Floats | None = None
) -> None:
    """Fail unless the blocks hold each wanted pair once, and nothing else."""
    counts = np.zeros(wanted.shape, np.intp)
    for pairs in blocks:
        np.add.at(counts, (pairs.p, pairs.q), 1)
        if distances is not None and pairs.distance is not None:
            _assert_distances(what, pairs, distances, show)

    def complaint(verb: str) -> Callable[[int, int], str]:
        return lambda p, q: f"{what} {verb} {show(q)} as a neighbour of {show(p)}."

    assert_none(wanted & (counts == 0), complaint("lost"))
    assert_none(~wanted & (counts > 0), complaint("wrongly gives"))
    assert_none(counts > 1, complaint("repeats"))


def _assert_distances(what: str, pairs: Pairs, distances: Floats, show: Show) -> None:
    p, q, found = pairs.p, pairs.q, np.asarray(pairs.distance)
    assert_none(
        found != distances[p, q],
        lambda i: (
            f"{what} gives the distance {found[i]} for {show(p[i])} and {show(q[i])}, "
            f"which are {distances[p[i], q[i]]} apart."
        ),
    )


def assert_duplicates(first: Rows | None, matrix: Array, show: Show) -> None:
    """Fail unless each row of the matrix equals that of its first duplicate."""
    if first is not None:
        assert_none(
            differs(matrix, matrix[first]),
            lambda p, q: (
                f"{show(p)} and {show(first[p])} are no duplicates: {show(q)} tells them apart."
            ),
        )


def differs(a: Array, b: Array) -> Mask:
    """`a != b`, where NaN equals itself."""
    return np.asarray((a != b) & ~(np.isnan(a) & np.isnan(b)))


def all_pairs(n: int, ask: Callable[[Rows, Rows], Array]) -> Array:
    """The matrix of what `ask` says of each two rows."""
    p, q = np.indices((n, n)).reshape(2, -1)
    return np.asarray(ask(p, q)).reshape(n, n)


def check_and_shrink(data: Data, check: Callable[[Rows], None]) -> None:
    """Check all rows. If that fails, drop as many as the failure can spare, and report the rest.

    This is delta debugging (Zeller and Hildebrandt 2002): it drops ever smaller runs of rows.
    """

    def failure(rows: Rows) -> AssertionError | None:
        try:
            with as_failure():
                check(rows)
        except AssertionError as error:
            return error
        return None

    rows = np.arange(data.n)
    error = failure(rows)
    if error is None:
        return
    run_length = data.n // 2
    start = 0
    for _ in range(_MAX_TRIALS):
        fewer = np.delete(rows, slice(start, start + run_length))
        smaller_error = failure(fewer) if len(fewer) else None
        if smaller_error is None:
            start += run_length
        else:
            rows = fewer
            error = smaller_error
        if start >= len(rows):
            run_length = min(run_length, len(rows)) // 2
            start = 0
            if not run_length:
                break
    listed = ", ".join(map(data.show, rows[:_MAX_LISTED]))
    if len(rows) > _MAX_LISTED:
        listed += ", ..."
    raise AssertionError(f"{error}\nIt fails on these {len(rows)} objects alone: {listed}.")
