"""The k least sums that a search has met so far, for each of its rows."""

from gdbscan.arrays import Floats
from gdbscan.runtime.jit import jitable


@jitable
def push(heaps: Floats, i: int, value: float) -> None:
    """Put a smaller value in place of `heaps[i, 0]`, which is the largest of that row."""
    at, k = 0, heaps.shape[1]
    while 2 * at + 1 < k:
        child = 2 * at + 1
        child += heaps[i, min(child + 1, k - 1)] > heaps[i, child]
        if heaps[i, child] <= value:
            break
        heaps[i, at], at = heaps[i, child], child
    heaps[i, at] = value
