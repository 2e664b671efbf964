"""The indexes that belong to no domain."""

from gdbscan.indexes.brute import Brute
from gdbscan.indexes.masks import Masks
from gdbscan.indexes.metric.mtree import MTree
from gdbscan.indexes.metric.pivot_table import PivotTable
from gdbscan.indexes.precomputed import Entries, Matrix
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Index


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {
        "brute": Brute(),
        "entries": Entries(),
        "matrix": Matrix(),
        "masks": Masks(),
        **dict.fromkeys(["pivots", "vptree"], PivotTable()),
        "mtree": MTree(),
    }
