"""The metrics and the indexes for records."""

from gdbscan.domains.records.boxes import Boxes
from gdbscan.domains.records.columns import ColumnIndexes
from gdbscan.domains.records.fellegi_sunter import FellegiSunter, SharedKeys
from gdbscan.domains.records.fields import Fields
from gdbscan.domains.records.gower import Gower
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"gower": Gower(), "fellegi_sunter": FellegiSunter(), "fields": Fields()}


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"boxes": Boxes(), "blocking": SharedKeys(), "columns": ColumnIndexes()}
