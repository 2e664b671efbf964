"""The indexes that belong to no domain."""

from gdbscan.hookspecs import hookimpl
from gdbscan.indexes.base import Index
from gdbscan.indexes.brute import Brute
from gdbscan.indexes.entries import Entries
from gdbscan.indexes.matrix import Matrix
from gdbscan.indexes.metric.mtree import MTree
from gdbscan.indexes.metric.pruning import PivotTable
from gdbscan.indexes.metric.vptree import VPTree


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {
        "brute": Brute(),
        "entries": Entries(),
        "matrix": Matrix(),
        "pivots": PivotTable(),
        "vptree": VPTree(),
        "mtree": MTree(),
    }
