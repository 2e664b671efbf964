"""The metrics for whole graphs, and the index that the edit distance needs."""

from gdbscan.domains.whole_graphs.edit_space import Bounded, GraphEdit
from gdbscan.domains.whole_graphs.weisfeiler_lehman import WeisfeilerLehman
from gdbscan.hookspecs import hookimpl
from gdbscan.indexes.base import Index
from gdbscan.spaces.base import Measure


@hookimpl
def gdbscan_metrics() -> dict[str, Measure]:
    return {"weisfeiler_lehman": WeisfeilerLehman(), "graph_edit": GraphEdit()}


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"edit_bounds": Bounded()}
