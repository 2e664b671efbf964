"""Eigenvectors of symmetric matrices, computed so that Ctrl-C is heard."""

import threading
from concurrent.futures import Future, wait

import numpy as np

from gdbscan.arrays import Floats

_QUICK = 700  # A matrix of up to this many rows takes a small part of a second.


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """`np.linalg.eigh`. LAPACK cannot be stopped, so a long call gets a thread that can be left."""
    if matrices.shape[-1] <= _QUICK:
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
