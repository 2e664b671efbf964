"""What an index sees of a spanning forest that is being grown."""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.engine.pairs import Pairs

LARGEST = float(np.finfo(float).max)
"""The heaviest edge. Rows that are infinitely far apart have none."""


class Forest(NamedTuple):
    names: Rows
    """The tree of each row, as an index into `bounds`."""
    core: Floats
    """Each row's core distance."""
    bounds: Floats
    """By name: no heavier edge out of that tree is wanted. A search lowers them as it goes."""

    def radii(self, rows: Rows) -> Floats:
        return self.bounds[self.names[rows]]

    def scouts_first(self, rows: Rows) -> tuple[Rows, Rows]:
        """One row of each tree, whose search gives it a bound, and then the others."""
        scouts = np.unique(self.names[rows], return_index=True)[1]
        return rows[scouts], np.delete(rows, scouts)

    def lighter(self, pairs: Pairs) -> Pairs:
        """The edges among these pairs that leave the tree of `p`, and are its lightest so far."""
        edges = crossing(pairs, self.names, self.core)
        trees = self.names[edges.p]
        np.minimum.at(self.bounds, trees, np.asarray(edges.distance))
        return edges.within(np.minimum(self.bounds[trees], LARGEST))


def crossing(pairs: Pairs, names: Rows, core: Floats) -> Pairs:
    """The edges that these pairs make between different trees."""
    apart = names[pairs.p] != names[pairs.q]
    return reachability(pairs if apart.all() else pairs.where(apart), core)


def reachability(pairs: Pairs, core: Floats) -> Pairs:
    """The same pairs, with their mutual reachability in place of their distance."""
    cores = np.maximum(core[pairs.p], core[pairs.q])
    return pairs._replace(distance=np.maximum(cores, np.asarray(pairs.distance)))
