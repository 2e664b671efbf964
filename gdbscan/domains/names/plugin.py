"""The metric for names, and a key for them."""

from typing import Any

from gdbscan.domains.names.metric import Names
from gdbscan.domains.names.placeholders import WithoutPlaceholders
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"names": Names()}


@hookimpl
def gdbscan_keys() -> dict[str, Any]:
    return {"without_placeholders": WithoutPlaceholders}
