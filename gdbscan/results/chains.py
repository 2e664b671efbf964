"""`explain`: a chain of neighbouring cores from one row to another, in linear memory."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Rows, sample
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.combined import among, distinct
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import budget


def chain(neighborhoods: Neighborhoods, cores: Rows, a: int, b: int, either_is_core: bool) -> Rows:
    """`cores` are those of the one cluster of the distinct rows `a` and `b`."""
    between = distinct(neighborhoods, cores[(cores != a) & (cores != b)])
    rows = np.concatenate([[a, b], between])
    near = among(neighborhoods, rows)
    if either_is_core and near.test(np.array([0]), np.array([1]))[0]:
        return rows[:2]
    near.prepare()
    return rows[path(Pairs.concatenate(_links(near)), near.n, 0, 1)]


def path(edges: Pairs, n: int, a: int, b: int) -> Rows:
    """The fewest steps from `a` to `b`. Empty if there is no way."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    graph = csr_array((np.ones(edges.size, bool), (edges.p, edges.q)), shape=(n, n))
    _, towards = breadth_first_order(graph, b, directed=False)
    rows, towards = [a], towards.tolist()
    while towards[rows[-1]] >= 0:
        rows.append(towards[rows[-1]])
    return np.array(rows if rows[-1] == b else [], np.intp)


def _links(near: Neighborhoods) -> Iterator[Pairs]:
    """Pairs of neighbours that connect the rows 0 and 1 through others: all, if they are few.

    In a dense cluster, a row that lies in many searched balls is put off: its own ball has
    little that is new. Such rows get their turn only while the two are still apart.
    """
    n, room = near.n, max(4, budget(near.n) // near.n)
    sets, seen, everyone = DisjointSets(n), np.zeros(n, np.intp), np.ones(n, bool)
    waiting, most, size = sample(n, n), room, 1
    while len(waiting) and np.ptp(sets.roots(np.arange(2))):
        put_off, done, listed = [], 0, 0
        while done < len(waiting):
            rows, start = waiting[done : done + size], listed
            put_off.append(rows[seen[rows] >= most])
            asked, done = np.sort(rows[seen[rows] < most]), done + len(rows)
            for p, q, _ in coalesced(near.neighbors(asked)) if len(asked) else ():
                listed += len(p)
                pairs = Pairs(p, q).where((p != q) & (p + q > 1))
                roots = Pairs(sets.roots(pairs.p), sets.roots(pairs.q))
                keep = seen[pairs.q] < room
                new = np.flatnonzero((roots.p != roots.q) & ~keep)
                keep[new[np.unique(roots.where(new).keys(), return_index=True)[1]]] = True
                np.add.at(seen, pairs.q, 1)
                yield (pairs := pairs.where(keep))
                sets.link(pairs.p, pairs.q, everyone)
            size = max(1, min(2 * size, size * BLOCK // (listed - start + 1), 2**16))
        waiting, most, size = np.concatenate(put_off), 4 * most, 1
