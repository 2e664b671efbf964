"""The metrics that belong to no domain."""

from gdbscan.hookspecs import hookimpl
from gdbscan.spaces.base import Measure
from gdbscan.spaces.precomputed import Precomputed


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"precomputed": Precomputed()}
