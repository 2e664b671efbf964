"""A fresh start in dense data, where exact totals would take nearly all pairs.

The engine finds the clusters, and the sites that have weight to spare. Those get a `partial`
total, which is a lower bound. Once one no longer proves a core, it is time to start afresh.
"""

import math

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import gdbscan
from gdbscan.incremental.members import Queries
from gdbscan.incremental.scale import Scale
from gdbscan.incremental.table import Table

_SPARE = 256  # neighbours that a site can lose before its bound runs out


def density(table: Table, scale: Scale, queries: Queries) -> float:
    """The share of all pairs that are neighbours, if `load` should serve them, or else 0."""
    if not (scale.small and 0 < scale.threshold < 2**60 and table.weight.min() >= 0):
        return 0
    members = queries.members
    share = members.space.share(members.eps) if table.n > 2 * _SPARE else 0
    return share if share * table.n > 2 * _SPARE else 0


def load(table: Table, threshold: int, queries: Queries) -> None:
    """Fill in the totals and clusters of sites that are all new."""
    balls = queries.members.for_engine(queries.run)

    def clustered(least: int) -> tuple[Rows, Mask]:
        return gdbscan(balls, Additive(np.minimum(table.weight, least), least), None, queries.run)

    plenty = threshold + _SPARE * math.ceil(table.weight.mean())
    table.cluster[:], table.partial[:] = clustered(threshold)[0], clustered(plenty)[1]
    table.total[table.partial] = plenty
    for p, q, _ in queries(np.flatnonzero(~table.partial)):
        np.add.at(table.total, p, table.weight[q])
