"""The metrics and indexes for rows of numbers."""

from gdbscan.domains.vectors.space import Euclidean
from gdbscan.hookspecs import hookimpl
from gdbscan.spaces.base import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"euclidean": Euclidean()}
