"""Eigenvectors of symmetric matrices, computed so that Ctrl-C still stops the program.

A call of LAPACK cannot be interrupted, and takes many seconds for a large matrix. Such a call runs
on a daemon thread, which is abandoned if the waiting thread gets a KeyboardInterrupt.
"""

import threading
from concurrent.futures import Future, wait

import numpy as np

from gdbscan.arrays import Floats

_MAX_QUICK_ROWS = 700  # A matrix of up to this many rows takes a small part of a second.


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """The ascending eigenvalues and the eigenvectors, as `np.linalg.eigh` returns them."""
    if matrices.shape[-1] <= _MAX_QUICK_ROWS:
        return np.linalg.eigh(matrices)
    result: Future[tuple[Floats, Floats]] = Future()

    def solve() -> None:
        try:
            result.set_result(np.linalg.eigh(matrices))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=solve, daemon=True).start()
    while not result.done():
        wait([result], 0.1)  # On Windows, a wait with no timeout cannot be interrupted.
    return result.result()
