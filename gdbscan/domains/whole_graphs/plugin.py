"""The metrics for whole graphs, and the index that the edit distance needs."""

from gdbscan.domains.whole_graphs.edit_distance import Bounded, GraphEdit
from gdbscan.domains.whole_graphs.weisfeiler_lehman import WeisfeilerLehman
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"weisfeiler_lehman": WeisfeilerLehman(), "graph_edit": GraphEdit()}


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"edit_bounds": Bounded()}
