"""What the tests and the examples in the docs all take for granted."""

import math

import networkx
import numpy
import pytest

import gdbscan
from gdbscan.indexes.choice import LEAST_TRIED
from gdbscan.runtime import policy


@pytest.fixture(autouse=True)
def _conventional_names(doctest_namespace):
    doctest_namespace.update(gd=gdbscan, np=numpy, nx=networkx)


@pytest.fixture(autouse=True)
def _no_timed_trials():
    """A busy machine must not change which index a test gets. Tests of trials inject a clock."""
    with policy.using(overrides={LEAST_TRIED: math.inf}):
        yield
