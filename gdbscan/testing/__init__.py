"""For plugin authors: one line in a test holds a plugin to the definitions.

Each check takes a few dozen to a few hundred objects like the real ones, and raises an
AssertionError that shows a small counter-example.
"""

from gdbscan.testing.comparison import reference
from gdbscan.testing.indexes import check_index
from gdbscan.testing.metrics import check_metric
from gdbscan.testing.predicates import check_core, check_neighborhood

__all__ = ["check_core", "check_index", "check_metric", "check_neighborhood", "reference"]
