"""What the tests and the examples in the docs all take for granted."""

import math
import os

import networkx
import numpy
import pytest

import gdbscan
from gdbscan.indexes.choice import LEAST_TRIED
from gdbscan.runtime import policy

os.environ["GDBSCAN_COMPILE"] = "always"  # The same for the processes that tests start.


class SteadyWarmUp(policy.WarmUp):
    """numba and SciPy have started, and the cache holds every short loop but no index."""

    def __init__(self):
        super().__init__()
        self.has_started = True

    def unpaid(self, seconds):
        return 0.0

    def is_cached(self, key):
        return callable(key)


@pytest.fixture(autouse=True)
def _conventional_names(doctest_namespace):
    doctest_namespace.update(gd=gdbscan, np=numpy, nx=networkx)


@pytest.fixture(autouse=True)
def _steady_routes():
    """Neither a busy machine, the disk cache nor an earlier test may change a test's route.

    Inputs that are not small take the compiler, and small ones avoid it. Tests of trials inject a
    clock.
    """
    with policy.using(eager=True, warm_up=SteadyWarmUp(), overrides={LEAST_TRIED: math.inf}):
        yield
