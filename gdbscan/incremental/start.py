"""The totals and clusters of sites that are all new.

In dense data exact totals would take nearly all pairs. There the engine finds the clusters, and
the sites that have weight to spare. Those get a `partial` total, which is a lower bound. Once one
no longer proves a core, it is time to start afresh.
"""

import math

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import gdbscan
from gdbscan.engine.union_find import DisjointSets
from gdbscan.incremental.members import Members
from gdbscan.incremental.scale import Scale
from gdbscan.incremental.table import Table
from gdbscan.runtime.run import Run

_SPARE = 256  # neighbours that a site can lose before its bound runs out


def density(table: Table, scale: Scale, members: Members) -> float:
    """The share of all pairs that are neighbours, if `load_dense` should serve them, or else 0."""
    if not (scale.small and 0 < scale.threshold < 2**60 and table.weight.min() >= 0):
        return 0
    share = members.space.share(members.eps) if table.n > 2 * _SPARE else 0
    return share if share * table.n > 2 * _SPARE else 0


def load(table: Table, threshold: int, members: Members, run: Run) -> None:
    _add_up(table, members, run)
    cores = np.flatnonzero(is_core := table.total >= threshold)
    if members.graph.knows(cores).all():
        sets = DisjointSets(table.n)
        for p, q, _ in members.graph.balls(cores):
            sets.link(p, q, is_core)
        table.cluster[cores] = sets.roots(cores)
    else:  # the engine needs far fewer than all pairs
        all_cores = Additive(np.ones_like(cores), 1)
        table.cluster[cores] = gdbscan(members.for_engine(run).take(cores), all_cores, None, run)[0]


def load_dense(table: Table, threshold: int, members: Members, run: Run) -> None:
    balls = members.for_engine(run)

    def clustered(least: int) -> tuple[Rows, Mask]:
        return gdbscan(balls, Additive(np.minimum(table.weight, least), least), None, run)

    plenty = threshold + _SPARE * math.ceil(table.weight.mean())
    table.cluster[:], table.partial[:] = clustered(threshold)[0], clustered(plenty)[1]
    table.total[table.partial] = plenty
    _add_up(table, members, run)


def _add_up(table: Table, members: Members, run: Run) -> None:
    for p, q, _ in members.within(np.flatnonzero(~table.partial), run):
        np.add.at(table.total, p, table.weight[q])
