"""Estimators with scikit-learn's parameters and attributes, for strings and objects too.

Each keeps gdbscan's own result as `result_`.
"""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("Install it with: pip install 'gdbscan[sklearn]'")
    raise

from gdbscan.sklearn.flat import DBSCAN, GDBSCAN
from gdbscan.sklearn.hierarchical import HDBSCAN, OPTICS

__all__ = ["DBSCAN", "GDBSCAN", "HDBSCAN", "OPTICS"]
