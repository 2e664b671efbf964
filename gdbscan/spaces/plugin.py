"""The metrics that belong to no domain."""

from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.spaces import Measure
from gdbscan.spaces.precomputed import Precomputed


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"precomputed": Precomputed()}
