"""The metric for mixed records."""

from gdbscan.domains.records.gower import Gower
from gdbscan.hookspecs import hookimpl
from gdbscan.spaces.base import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"gower": Gower()}
