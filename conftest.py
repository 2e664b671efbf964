"""The names that the examples in docstrings take for granted."""

import networkx
import numpy
import pytest

import gdbscan


@pytest.fixture(autouse=True)
def _conventional_names(doctest_namespace):
    doctest_namespace.update(gd=gdbscan, np=numpy, nx=networkx)
