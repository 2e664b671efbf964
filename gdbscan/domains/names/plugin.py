"""The metric for names."""

from gdbscan.domains.names.metric import Names
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"names": Names()}
