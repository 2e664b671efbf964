"""How much longer "auto" takes than the quickest index, on each kind of fresh input.

Give parts of kinds' names to run only those. An index is stopped once it has lost.
"""

import contextlib
import math
import signal
import sys
from functools import partial

import numpy as np
from fresh import KINDS
from harness import in_new_process, seconds

import gdbscan as gd
from gdbscan.registry import registry

CALLS = {
    "dbscan": (50_000, lambda data, eps, **options: gd.dbscan(data, eps, **options)),
    "half the radius": (50_000, lambda data, eps, **options: gd.dbscan(data, eps / 2, **options)),
    "three times": (20_000, lambda data, eps, **options: gd.dbscan(data, 3 * eps, **options)),
    "hdbscan": (10_000, lambda data, eps, **options: gd.hdbscan(data, **options)),
}


def within(patience, call):
    """Its seconds, or infinity if it is slower than that or the index refuses."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, patience)
    # A signal that meets a lock becomes a RuntimeError.
    with contextlib.suppress(TimeoutError, ValueError, RuntimeError):
        try:
            return seconds(call)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return math.inf


def cell(kind, n, call):
    n = min(n, kind.largest) // (4 if isinstance(kind.metric, gd.Metric) else 1)
    data = kind.make(np.random.default_rng(1), n)
    run = partial(call, data, kind.eps, metric=kind.metric)
    chosen, times = run().stats["index"], {}
    auto = min(seconds(run) for _ in range(3))
    for entry in registry.entries("index"):
        named = partial(run, index=entry.name)
        within(0.3 + auto, named)  # loads its kernels
        times[entry.name] = min(within(1.2 * auto, named) for _ in range(2))
    best = min(times, key=times.get)
    if best == chosen or times[best] > auto / 1.2:
        return chosen
    return f"{chosen}: {auto / times[best]:.1f} times {best}"


def row(name):
    return [cell(KINDS[name], *call) for call in CALLS.values()]


if __name__ == "__main__":
    print("| Input |", " | ".join(CALLS), "|\n" + "|---" * (len(CALLS) + 1) + "|")
    for name in KINDS:
        if any(part in name for part in sys.argv[1:] or [""]):
            print(f"| {name} |", " | ".join(in_new_process(row, name)), "|", flush=True)
