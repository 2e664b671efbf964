"""The metric and the index for mixed records."""

from gdbscan.domains.records.boxes import Boxes
from gdbscan.domains.records.gower import Gower
from gdbscan.hookspecs import hookimpl
from gdbscan.indexes.base import Index
from gdbscan.spaces.base import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"gower": Gower()}


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"boxes": Boxes()}
