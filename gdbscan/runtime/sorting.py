"""Sorting on threads, by NumPy's vectorized routines, which release the GIL."""

from gdbscan.arrays import Array
from gdbscan.runtime.run import SHORTEST_SLICE, Run


def sort(keys: Array, run: Run) -> None:
    """Sort a flat array of numbers in place. For an order of rows, sort `pack(key, row)`.

    This is quicksort with exact medians: the array is halved until each thread has a part.
    """
    parts = [keys]
    while len(parts) < run.workers and len(parts[0]) > 2 * SHORTEST_SLICE():
        parts = [half for halves in run.map(_halves, parts) for half in halves]
    run.map(lambda part: part.sort(), parts)


def _halves(keys: Array) -> tuple[Array, Array]:
    middle = len(keys) // 2
    keys.partition(middle)
    return keys[:middle], keys[middle:]
