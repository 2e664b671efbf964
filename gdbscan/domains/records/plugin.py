"""The metric and the index for mixed records."""

from gdbscan.domains.records.boxes import Boxes
from gdbscan.domains.records.gower import Gower
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"gower": Gower()}


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"boxes": Boxes()}
